//! Fetch of ordinary partitions: versions 4 to 18 for a leader, and from 15 for a follower.

use bytes::BytesMut;

use crate::leader_hint::{LeaderHint, write_endpoints};
use crate::wire::{Reader, WireError, Writer};
use crate::{
    BrokerEpoch, EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, TopicKey, by_topic, code_of, from_code,
};

const FLEXIBLE_SINCE: i16 = 12;
/// From here on, a follower names itself in a tagged field.
const REPLICA_STATE_SINCE: i16 = 15;
const REPLICA_STATE_TAG: u32 = 1;
/// The replica id with which Kafka reads a replica's whole log, whether or not that replica leads.
const REPAIR_REPLICA_ID: i32 = -3;
const DIVERGING_EPOCH_TAG: u32 = 0;
const LEADER_TAG: u32 = 1;

/// The session epoch that asks for a new session, and the one that asks for none (KIP-227).
pub const NEW_SESSION: i32 = 0;
pub const NO_SESSION: i32 = -1;

pub fn next_session_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Follower {
    pub id: NodeId,
    pub epoch: Option<BrokerEpoch>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FetchRequest {
    /// `None` is a consumer.
    pub follower: Option<Follower>,
    /// A broker reads up to the log end offset of any replica, to repair or compare its own. It acknowledges nothing.
    pub is_repair: bool,
    pub max_wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
    pub read_committed: bool,
    pub session_id: i32,
    pub session_epoch: i32,
    pub partitions: Vec<(TopicKey, i32, Position)>,
    pub forgotten: Vec<(TopicKey, i32)>,
    pub rack: Option<String>,
}

/// What a fetcher wants of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub leader_epoch: Option<LeaderEpoch>,
    pub offset: Offset,
    /// The epoch of the record before `offset`.
    pub last_epoch: Option<LeaderEpoch>,
    pub log_start_offset: Option<Offset>,
    pub max_bytes: i32,
}

impl FetchRequest {
    pub fn is_consumer(&self) -> bool {
        self.follower.is_none() && !self.is_repair
    }

    pub fn decode(body: &[u8], version: i16) -> Result<Self, WireError> {
        let mut reader = Reader::new(body, version >= FLEXIBLE_SINCE);
        let replica = if version < REPLICA_STATE_SINCE { NodeId::from_wire(reader.i32()?) } else { None };
        let mut follower = replica.map(|id| Follower { id, epoch: None });
        let (max_wait_ms, min_bytes, max_bytes) = (reader.i32()?, reader.i32()?, reader.i32()?);
        let read_committed = reader.bool()?;
        let (session_id, session_epoch) = if version >= 7 { (reader.i32()?, reader.i32()?) } else { (0, NO_SESSION) };
        let partitions = by_topic::read(&mut reader, version, |reader, topic| {
            let index = reader.i32()?;
            let position = Position {
                leader_epoch: if version >= 9 { LeaderEpoch::from_wire(reader.i32()?) } else { None },
                offset: Offset(reader.i64()?),
                last_epoch: if version >= 12 { LeaderEpoch::from_wire(reader.i32()?) } else { None },
                log_start_offset: if version >= 5 { Offset::from_wire(reader.i64()?) } else { None },
                max_bytes: reader.i32()?,
            };
            reader.skip_tags()?;
            Ok((topic, index, position))
        })?;
        let forgotten = match version {
            7.. => by_topic::read(&mut reader, version, |reader, topic| Ok((topic, reader.i32()?)))?,
            _ => Vec::new(),
        };
        let rack = if version >= 11 { reader.string()? } else { "" };
        let rack = (!rack.is_empty()).then(|| rack.to_owned());
        let mut is_repair = false;
        reader.tags(|tag, mut field| {
            if tag == REPLICA_STATE_TAG && version >= REPLICA_STATE_SINCE {
                let (id, epoch) = (field.i32()?, BrokerEpoch::from_wire(field.i64()?));
                follower = NodeId::from_wire(id).map(|id| Follower { id, epoch });
                is_repair = id == REPAIR_REPLICA_ID;
            }
            Ok(())
        })?;
        Ok(Self {
            follower,
            is_repair,
            max_wait_ms,
            min_bytes,
            max_bytes,
            read_committed,
            session_id,
            session_epoch,
            partitions,
            forgotten,
            rack,
        })
    }

    /// Appends the body. Versions 15 to 18 differ only in tagged fields that a data follower leaves out.
    pub fn encode(&self, out: &mut BytesMut) {
        let mut writer = Writer::new(out, true);
        writer.i32(self.max_wait_ms);
        writer.i32(self.min_bytes);
        writer.i32(self.max_bytes);
        writer.bool(self.read_committed);
        writer.i32(self.session_id);
        writer.i32(self.session_epoch);
        let write_position = |writer: &mut Writer<'_>, (_, index, position): &(TopicKey, i32, Position)| {
            writer.i32(*index);
            writer.i32(LeaderEpoch::to_wire(position.leader_epoch));
            writer.i64(position.offset.0);
            writer.i32(LeaderEpoch::to_wire(position.last_epoch));
            writer.i64(Offset::to_wire(position.log_start_offset));
            writer.i32(position.max_bytes);
            writer.tags(0);
        };
        by_topic::write(&mut writer, &self.partitions, |(topic, ..)| topic, write_position);
        by_topic::write(&mut writer, &self.forgotten, |(topic, _)| topic, |writer, (_, index)| writer.i32(*index));
        writer.string(self.rack.as_deref().unwrap_or_default());
        let repairer = self.is_repair.then_some(Follower { id: NodeId(REPAIR_REPLICA_ID), epoch: None });
        let replica = self.follower.or(repairer);
        writer.tags(replica.is_some().into());
        if let Some(Follower { id, epoch }) = replica {
            writer.tag(REPLICA_STATE_TAG, |field| {
                field.i32(id.0);
                field.i64(BrokerEpoch::to_wire(epoch));
                field.tags(0);
            });
        }
    }
}

/// A leader's records are ranges of files, and a follower's are slices of a frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched<R> {
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
    /// For `read_committed`: the producer and first offset of each aborted transaction that reaches into the records.
    pub aborted: Vec<(ProducerId, Offset)>,
    /// Where the leader's log parts from the fetcher's, if it does.
    pub diverging: Option<EpochEnd>,
    /// The replica that the consumer should read from instead (KIP-392).
    pub preferred_replica: Option<NodeId>,
    pub records: Option<R>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchAnswer<R> {
    pub topic: TopicKey,
    pub index: i32,
    pub outcome: Result<Fetched<R>, ErrorCode>,
    /// With an error, from version 16 on. A follower has no use for it, so it is not decoded.
    pub leader: Option<Box<LeaderHint>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchResponse<R> {
    /// The session's id, which is 0 if there is none.
    pub session: Result<i32, ErrorCode>,
    pub answers: Vec<FetchAnswer<R>>,
}

impl<R> FetchResponse<R> {
    /// Appends the body. `write_records` writes their length, and then the bytes or a note of where they go.
    pub fn encode(
        &self,
        throttle_ms: i32,
        version: i16,
        out: &mut BytesMut,
        mut write_records: impl FnMut(&mut Writer<'_>, &R),
    ) {
        let mut writer = Writer::new(out, version >= FLEXIBLE_SINCE);
        writer.i32(throttle_ms);
        if version >= 7 {
            writer.i16(code_of(&self.session));
            writer.i32(self.session.unwrap_or(0));
        }
        let write_answer = |writer: &mut Writer<'_>, answer: &FetchAnswer<R>| {
            let fetched = answer.outcome.as_ref().ok();
            let high_watermark = Offset::to_wire(fetched.map(|fetched| fetched.high_watermark));
            writer.i32(answer.index);
            writer.i16(code_of(&answer.outcome));
            writer.i64(high_watermark);
            writer.i64(Offset::to_wire(fetched.map(|fetched| fetched.last_stable_offset)));
            if version >= 5 {
                writer.i64(Offset::to_wire(fetched.map(|fetched| fetched.log_start_offset)));
            }
            let aborted = fetched.map_or(&[][..], |fetched| &fetched.aborted);
            writer.count(aborted.len());
            for (producer, first) in aborted {
                writer.i64(producer.0);
                writer.i64(first.0);
                writer.tags(0);
            }
            if version >= 11 {
                writer.i32(NodeId::to_wire(fetched.and_then(|fetched| fetched.preferred_replica)));
            }
            match fetched.and_then(|fetched| fetched.records.as_ref()) {
                Some(records) => write_records(writer, records),
                None => writer.count(0), // Clients take empty, and some fail on null.
            }
            let diverging = fetched.and_then(|fetched| fetched.diverging);
            writer.tags(u32::from(diverging.is_some()) + u32::from(answer.leader.is_some()));
            if let Some(EpochEnd { epoch, offset }) = diverging {
                writer.tag(DIVERGING_EPOCH_TAG, |field| {
                    field.i32(epoch.0);
                    field.i64(offset.0);
                    field.tags(0);
                });
            }
            answer.leader.iter().for_each(|hint| hint.write(writer, LEADER_TAG));
        };
        by_topic::write(&mut writer, &self.answers, |answer| &answer.topic, write_answer);
        write_endpoints(&mut writer, self.answers.iter().filter_map(|answer| answer.leader.as_deref()));
    }
}

impl<'a> FetchResponse<&'a [u8]> {
    /// Reads a body of version 15 to 18.
    pub fn decode(body: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(body, true);
        let (_throttle_ms, code, session_id) = (reader.i32()?, reader.i16()?, reader.i32()?);
        let answers = by_topic::read(&mut reader, REPLICA_STATE_SINCE, |reader, topic| {
            let (index, code, high_watermark) = (reader.i32()?, reader.i16()?, Offset(reader.i64()?));
            let (last_stable_offset, log_start_offset) = (Offset(reader.i64()?), Offset(reader.i64()?));
            let mut aborted = Vec::new();
            for _ in 0..reader.nullable_count()?.unwrap_or(0) {
                aborted.push((ProducerId(reader.i64()?), Offset(reader.i64()?)));
                reader.skip_tags()?;
            }
            let preferred_replica = NodeId::from_wire(reader.i32()?);
            let records = reader.nullable_bytes()?.filter(|records| !records.is_empty());
            let mut diverging = None;
            reader.tags(|tag, mut field| {
                if tag == DIVERGING_EPOCH_TAG {
                    let (epoch, offset) = (LeaderEpoch::from_wire(field.i32()?), Offset(field.i64()?));
                    diverging = epoch.map(|epoch| EpochEnd { epoch, offset });
                }
                Ok(())
            })?;
            let outcome = from_code(code).map(|()| Fetched {
                high_watermark,
                last_stable_offset,
                log_start_offset,
                aborted,
                diverging,
                preferred_replica,
                records,
            });
            Ok(FetchAnswer { topic, index, outcome, leader: None })
        })?;
        Ok(Self { session: from_code(code).map(|()| session_id), answers })
    }
}
