//! OffsetForLeaderEpoch: where an epoch ends, by which a consumer notices a truncation (KIP-320).

use ottla_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use ottla_protocol::messages::offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
use ottla_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::replicas::Replicas;

pub(super) async fn handle(
    cx: &Replicas,
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let is_broker = call.may(Operation::ClusterAction, Resource::Cluster);
    let topics = request.topics.into_iter().map(|topic| {
        let authorized =
            if is_broker { Ok(()) } else { call.authorize(Operation::Describe, Resource::Topic(&topic.topic)) };
        let partitions = topic.partitions.iter().map(|asked| {
            let answer = EpochEndOffset::default().with_partition(asked.partition);
            match authorized.and_then(|()| look_up(cx, &topic.topic, asked)) {
                Ok(Some(end)) => answer.with_leader_epoch(end.epoch.0).with_end_offset(end.offset.0),
                Ok(None) => answer,
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        OffsetForLeaderTopicResult::default().with_partitions(partitions.collect()).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn look_up(cx: &Replicas, topic: &str, asked: &OffsetForLeaderPartition) -> Result<Option<EpochEnd>, ErrorCode> {
    let hosted = cx.hosted.load();
    let replica = hosted.named(topic, asked.partition)?.lock();
    replica.leader(LeaderEpoch::from_wire(asked.current_leader_epoch))?;
    Ok(LeaderEpoch::from_wire(asked.leader_epoch).and_then(|epoch| replica.log.epoch_end(epoch)))
}
