//! DescribeQuorum.

use ottla_protocol::messages::describe_quorum_response::{Listener, Node, PartitionData, ReplicaState, TopicData};
use ottla_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use ottla_protocol::{Offset, Timestamp};
use ottla_raft::{Description, ReplicaReport};

use super::*;
use crate::quorum::shared::now;

const DIRECTORIES_VERSION: i16 = 2;

pub(super) async fn handle(quorum: &Quorum, call: &Call, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    if metadata_partition!(request.topics, topic_name, partition_index).is_none() {
        return refuse(request, ErrorCode::UnknownTopicOrPartition);
    }
    let Some(description) = quorum.0.inspect(|raft| raft.describe(now(&quorum.0.env))) else {
        return refuse(request, ErrorCode::NotLeaderOrFollower);
    };
    let Description { leader, epoch, high_watermark, voters, observers } = description;
    let version = call.version();
    let partition = PartitionData::default()
        .with_error_message(None)
        .with_leader_id(leader.into())
        .with_leader_epoch(epoch.0)
        .with_high_watermark(Offset::to_wire(high_watermark))
        .with_current_voters(voters.iter().map(|(voter, report)| replica_state(voter.key, report, version)).collect())
        .with_observers(observers.iter().map(|(key, report)| replica_state(*key, report, version)).collect());
    let nodes = voters.iter().filter(|_| version >= DIRECTORIES_VERSION).map(|(voter, _)| {
        Node::default().with_node_id(voter.key.id.into()).with_listeners(listeners!(Listener, voter.endpoints))
    });
    DescribeQuorumResponse::default()
        .with_error_message(None)
        .with_topics(vec![TopicData::default().with_topic_name(topic_name()).with_partitions(vec![partition])])
        .with_nodes(nodes.collect())
}

fn replica_state(key: ReplicaKey, report: &ReplicaReport, version: i16) -> ReplicaState {
    ReplicaState::default()
        .with_replica_id(key.id.into())
        .with_replica_directory_id(directory_of(Some(key).filter(|_| version >= DIRECTORIES_VERSION)))
        .with_log_end_offset(Offset::to_wire(report.log_end))
        .with_last_fetch_timestamp(Timestamp::to_wire(report.last_fetch))
        .with_last_caught_up_timestamp(Timestamp::to_wire(report.last_caught_up))
}

fn refuse(request: DescribeQuorumRequest, error: ErrorCode) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let refused = PartitionData::default().with_partition_index(partition.partition_index);
            refused.with_error_code(error.code()).with_error_message(None)
        });
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_error_message(None).with_topics(topics.collect())
}
