//! ListOffsets: the start or end of a log, or the first record from some time on.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use ottla_log::Found;
use ottla_protocol::messages::list_offsets_request::ListOffsetsPartition;
use ottla_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use ottla_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use ottla_protocol::{ErrorCode, LeaderEpoch, Offset, Timestamp};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::replicas::Replicas;
use crate::replicas::cold_reads::RELOCATIONS_MAX;

pub(in crate::replicas) const LATEST: i64 = -1;
pub(in crate::replicas) const EARLIEST: i64 = -2;
const READ_COMMITTED: i8 = 1;
const CONSUMER: i32 = -1;
/// A tool that wants this replica's own answer, whether or not it leads.
const DEBUGGER: i32 = -2;

#[derive(Clone, Copy)]
enum Query {
    Earliest,
    Latest,
    From(Timestamp),
    MaxTimestamp,
    /// Something about tiered storage, which holds nothing.
    Tiered,
}

fn query(timestamp: i64, version: i16) -> Result<Query, ErrorCode> {
    match (timestamp, version) {
        (0.., _) => Ok(Query::From(Timestamp(timestamp))),
        (LATEST, _) => Ok(Query::Latest),
        (EARLIEST, _) | (-4, 8..) => Ok(Query::Earliest),
        (-3, 7..) => Ok(Query::MaxTimestamp),
        (-5, 9..) | (-6, 11..) => Ok(Query::Tiered),
        _ => Err(ErrorCode::UnsupportedVersion),
    }
}

pub(super) async fn handle(cx: &Replicas, call: &Call, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut mentions = BTreeMap::<_, usize>::new();
    for topic in &request.topics {
        topic
            .partitions
            .iter()
            .for_each(|asked| *mentions.entry((&topic.name, asked.partition_index)).or_default() += 1);
    }
    let mut topics = Vec::new();
    for topic in &request.topics {
        let (authorized, mut partitions) =
            (call.authorize(Operation::Describe, Resource::Topic(&topic.name)), Vec::new());
        for asked in &topic.partitions {
            let outcome = match authorized.map(|()| mentions[&(&topic.name, asked.partition_index)]) {
                Ok(1) => {
                    look_up(
                        cx,
                        &topic.name,
                        asked,
                        request.replica_id.0,
                        request.isolation_level == READ_COMMITTED,
                        call.version(),
                    )
                    .await
                }
                Ok(_) => Err(ErrorCode::InvalidRequest),
                Err(error) => Err(error),
            };
            partitions.push(answer(outcome, call.version()).with_partition_index(asked.partition_index));
        }
        topics.push(ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

fn answer(outcome: Result<Option<Found>, ErrorCode>, version: i16) -> ListOffsetsPartitionResponse {
    let answer = ListOffsetsPartitionResponse::default();
    match outcome {
        Ok(Some(Found { offset, timestamp, epoch })) => {
            let epoch = if version >= 4 { epoch.0 } else { -1 };
            answer.with_offset(offset.0).with_timestamp(timestamp.0).with_leader_epoch(epoch)
        }
        Ok(None) => answer,
        Err(ErrorCode::OffsetNotAvailable) if version < 5 => {
            answer.with_error_code(ErrorCode::LeaderNotAvailable.code())
        }
        Err(error) => answer.with_error_code(error.code()),
    }
}

async fn look_up(
    cx: &Replicas,
    topic: &str,
    asked: &ListOffsetsPartition,
    asker: i32,
    read_committed: bool,
    version: i16,
) -> Result<Option<Found>, ErrorCode> {
    let query = query(asked.timestamp, version)?;
    let mut relocations_left = RELOCATIONS_MAX;
    loop {
        let partition = cx.hosted.load().named(topic, asked.partition_index)?.clone();
        let (search, end, is_unsure) = {
            let (replica, epoch) = (partition.lock(), LeaderEpoch::from_wire(asked.current_leader_epoch));
            let leader = match asker {
                DEBUGGER => replica.check_epoch(epoch).map(|()| None)?,
                _ => Some(replica.leader(epoch)?),
            };
            let end = if asker == CONSUMER { replica.high_watermark } else { replica.log.end_offset() };
            // The last leader may have shown a higher end than we can yet, and offsets must not go back (KIP-207).
            let is_unsure = leader.is_some_and(|leader| end < leader.epoch_start());
            let end = if asker == CONSUMER { replica.visible_end(read_committed) } else { end };
            let at = |offset: Offset, epoch| {
                Ok(Some(Found { offset, timestamp: Timestamp(-1), epoch: LeaderEpoch(LeaderEpoch::to_wire(epoch)) }))
            };
            let log = &replica.log;
            let search = match query {
                Query::Earliest => return at(log.start_offset(), log.epoch_at(log.start_offset())),
                Query::Latest if is_unsure => return Err(ErrorCode::OffsetNotAvailable),
                Query::Latest => return at(end, replica.epoch()),
                Query::Tiered => return Ok(None),
                Query::From(timestamp) => Some(log.search(timestamp)),
                Query::MaxTimestamp => log.max_timestamp().map(|timestamp| log.search(timestamp)),
            };
            (search, end, is_unsure)
        };
        let found = cx.run_cold_read(&partition, move || search.map_or(Ok(None), |search| search.run())).await?;
        if relocations_left > 0 && found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            relocations_left -= 1;
            continue;
        }
        return match found.map_err(|error| cx.handle_read_error(&partition, &error))?.filter(|found| found.offset < end)
        {
            None if is_unsure => Err(ErrorCode::OffsetNotAvailable),
            found => Ok(found),
        };
    }
}
