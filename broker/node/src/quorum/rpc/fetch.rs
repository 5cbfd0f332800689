//! Fetch, for the metadata log.

use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::messages::{FetchRequest, FetchResponse, fetch_request as asked, fetch_response as answered};
use ottla_protocol::{EpochEnd, Offset, TopicId, code_of};
use ottla_raft::{Answer, Fetch};

use super::*;

const LEADER_ENDPOINT_VERSION: i16 = 17;
const HIGH_WATERMARK_VERSION: i16 = 18;

pub(super) async fn handle(quorum: &Quorum, call: &Call, request: FetchRequest) -> FetchResponse {
    let Response { leadership, answer } = match parse(&quorum.0, &request) {
        Ok(fetch) => quorum.0.ask(Request::Fetch(fetch)).await,
        Err(error) => return FetchResponse::default().with_error_code(error.code()),
    };
    let leader = answered::LeaderIdAndEpoch::default()
        .with_leader_id(leader_id(&leadership))
        .with_leader_epoch(leadership.epoch.0);
    let partition = answered::PartitionData::default()
        .with_error_code(code_of(&answer))
        .with_current_leader(leader)
        .with_high_watermark(-1)
        .with_records(Some(Bytes::new()));
    let partition = match answer {
        Ok(Answer::Records { batches, log_start, high_watermark }) => partition
            .with_records(Some(batches))
            .with_log_start_offset(log_start.0)
            .with_high_watermark(Offset::to_wire(high_watermark)),
        Ok(Answer::Diverged(EpochEnd { epoch, offset })) => partition
            .with_diverging_epoch(answered::EpochEndOffset::default().with_epoch(epoch.0).with_end_offset(offset.0)),
        Ok(Answer::Snapshot(EpochEnd { epoch, offset })) => {
            partition.with_snapshot_id(answered::SnapshotId::default().with_epoch(epoch.0).with_end_offset(offset.0))
        }
        _ => partition,
    };
    let topic =
        answered::FetchableTopicResponse::default().with_topic_id(TopicId::METADATA.0).with_partitions(vec![partition]);
    let leader = leader_for(quorum, call, &leadership).filter(|_| call.version() >= LEADER_ENDPOINT_VERSION);
    FetchResponse::default()
        .with_responses(vec![topic])
        .with_node_endpoints(node_endpoints!(answered::NodeEndpoint, leader))
}

/// As in Kafka, the log must be named by its id, which rules out the versions before 13.
fn parse(shared: &Shared, request: &FetchRequest) -> Result<Fetch, ErrorCode> {
    shared.check_cluster_id(request.cluster_id.as_ref())?;
    let [topic] = &request.topics[..] else { return Err(ErrorCode::InvalidRequest) };
    let [partition] = &topic.partitions[..] else { return Err(ErrorCode::InvalidRequest) };
    if topic.topic_id != TopicId::METADATA.0 || partition.partition != 0 {
        return Err(ErrorCode::InvalidRequest);
    }
    Ok(Fetch {
        epoch: LeaderEpoch(partition.current_leader_epoch),
        // Each version has one of the two, and the other reads as -1.
        replica: replica_key(request.replica_id.max(request.replica_state.replica_id), partition.replica_directory_id),
        log_end: EpochEnd { epoch: LeaderEpoch(partition.last_fetched_epoch), offset: Offset(partition.fetch_offset) },
        high_watermark: Offset::from_wire(partition.high_watermark),
        max_wait: Duration::from_millis(request.max_wait_ms.try_into().map_err(|_| ErrorCode::InvalidRequest)?),
        max_bytes: request.max_bytes.try_into().unwrap_or(0),
    })
}

pub(super) async fn send(shared: &Shared, connection: &mut Connection, fetch: &Fetch) -> Result<Response, RpcError> {
    let mut partition = asked::FetchPartition::default()
        .with_current_leader_epoch(fetch.epoch.0)
        .with_fetch_offset(fetch.log_end.offset.0)
        .with_last_fetched_epoch(fetch.log_end.epoch.0)
        .with_replica_directory_id(directory_of(fetch.replica));
    if connection.version::<FetchRequest>()? >= HIGH_WATERMARK_VERSION {
        partition.high_watermark = Offset::to_wire(fetch.high_watermark);
    }
    let request = FetchRequest::default()
        .with_cluster_id(shared.own_cluster_id())
        .with_replica_state(asked::ReplicaState::default().with_replica_id(id_of(fetch.replica)))
        .with_max_wait_ms(fetch.max_wait.as_millis() as i32)
        .with_max_bytes(fetch.max_bytes as i32)
        .with_topics(vec![
            asked::FetchTopic::default().with_topic_id(TopicId::METADATA.0).with_partitions(vec![partition]),
        ]);
    let response = connection.send(&request).await?;
    from_code(response.error_code)?;
    let topic = response.responses.iter().find(|topic| topic.topic_id == TopicId::METADATA.0);
    let partition = topic.and_then(|topic| topic.partitions.first()).ok_or(RpcError::OtherPartition)?;
    let (leader, nodes) = (&partition.current_leader, &response.node_endpoints);
    let nodes = nodes.iter().map(|node| (node.node_id, &node.host, node.port));
    Ok(Response {
        leadership: shared.leadership(leader.leader_epoch, leader.leader_id, nodes),
        answer: from_code(partition.error_code).map(|()| answer_in(partition)),
    })
}

fn answer_in(partition: &answered::PartitionData) -> Answer {
    let end =
        |epoch, offset| Some(EpochEnd { epoch: LeaderEpoch::from_wire(epoch)?, offset: Offset::from_wire(offset)? });
    let diverged = end(partition.diverging_epoch.epoch, partition.diverging_epoch.end_offset).map(Answer::Diverged);
    let snapshot = end(partition.snapshot_id.epoch, partition.snapshot_id.end_offset).map(Answer::Snapshot);
    diverged.or(snapshot).unwrap_or_else(|| Answer::Records {
        batches: partition.records.clone().unwrap_or_default(),
        log_start: Offset(partition.log_start_offset),
        high_watermark: Offset::from_wire(partition.high_watermark),
    })
}
