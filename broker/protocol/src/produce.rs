//! Produce, versions 3 to 13, as a broker reads and answers it.

use std::ops::Range;

use bytes::BytesMut;

use crate::leader_hint::{LeaderHint, write_endpoints};
use crate::wire::{Reader, WireError, Writer};
use crate::{ErrorCode, Offset, Timestamp, TopicKey, by_topic};

const FLEXIBLE_SINCE: i16 = 9;
const LEADER_TAG: u32 = 0;

#[derive(Debug)]
pub struct ProduceRequest {
    pub transactional_id: Option<String>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub partitions: Vec<ProducePartition>,
}

#[derive(Debug)]
pub struct ProducePartition {
    pub topic: TopicKey,
    pub index: i32,
    /// Where the batch lies in the request's body, so that it can be checked and stamped there.
    pub records: Range<usize>,
}

impl ProduceRequest {
    pub fn decode(body: &[u8], version: i16) -> Result<Self, WireError> {
        let mut reader = Reader::new(body, version >= FLEXIBLE_SINCE);
        let transactional_id = reader.nullable_string()?.map(str::to_owned);
        let (acks, timeout_ms) = (reader.i16()?, reader.i32()?);
        let partitions = by_topic::read(&mut reader, version, |reader, topic| {
            let (index, len) = (reader.i32()?, reader.nullable_bytes()?.map_or(0, <[u8]>::len));
            let end = body.len() - reader.rest().len();
            reader.skip_tags()?;
            Ok(ProducePartition { topic, index, records: end - len..end })
        })?;
        reader.skip_tags()?;
        Ok(Self { transactional_id, acks, timeout_ms, partitions })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Produced {
    pub base_offset: Offset,
    pub log_append_time: Option<Timestamp>,
    pub log_start_offset: Offset,
}

#[derive(Clone, Debug)]
pub struct Rejected {
    pub code: ErrorCode,
    pub message: Option<String>,
    /// Each culprit's index in its batch, and what is wrong with it.
    pub records: Vec<(i32, String)>,
}

impl From<ErrorCode> for Rejected {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None, records: Vec::new() }
    }
}

#[derive(Debug)]
pub struct ProduceAnswer {
    pub topic: TopicKey,
    pub index: i32,
    pub outcome: Result<Produced, Rejected>,
    /// With an error, from version 10 on.
    pub leader: Option<Box<LeaderHint>>,
}

/// Appends the body of a response.
pub fn encode_response(answers: &[ProduceAnswer], throttle_ms: i32, version: i16, out: &mut BytesMut) {
    let mut writer = Writer::new(out, version >= FLEXIBLE_SINCE);
    let write_answer = |writer: &mut Writer<'_>, answer: &ProduceAnswer| {
        let (produced, rejected) = (answer.outcome.as_ref().ok(), answer.outcome.as_ref().err());
        writer.i32(answer.index);
        writer.i16(rejected.map_or(0, |rejected| rejected.code.code()));
        writer.i64(Offset::to_wire(produced.map(|produced| produced.base_offset)));
        writer.i64(Timestamp::to_wire(produced.and_then(|produced| produced.log_append_time)));
        if version >= 5 {
            writer.i64(Offset::to_wire(produced.map(|produced| produced.log_start_offset)));
        }
        if version >= 8 {
            let records = rejected.map_or(&[][..], |rejected| &rejected.records);
            writer.count(records.len());
            for (index, message) in records {
                writer.i32(*index);
                writer.string(message);
                writer.tags(0);
            }
            writer.nullable_string(rejected.and_then(|rejected| rejected.message.as_deref()));
        }
        writer.tags(answer.leader.is_some().into());
        answer.leader.iter().for_each(|hint| hint.write(writer, LEADER_TAG));
    };
    by_topic::write(&mut writer, answers, |answer| &answer.topic, write_answer);
    writer.i32(throttle_ms);
    write_endpoints(&mut writer, answers.iter().filter_map(|answer| answer.leader.as_deref()));
}
