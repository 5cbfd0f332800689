//! FetchSnapshot.

use ottla_protocol::messages::{FetchSnapshotRequest, FetchSnapshotResponse};
use ottla_protocol::messages::{fetch_snapshot_request as asked, fetch_snapshot_response as answered};
use ottla_protocol::{Offset, code_of};
use ottla_raft::{Answer, FetchSnapshot, SnapshotId};

use super::*;

pub(super) async fn handle(quorum: &Quorum, call: &Call, request: FetchSnapshotRequest) -> FetchSnapshotResponse {
    let Response { leadership, answer } = match parse(&quorum.0, &request) {
        Ok(fetch) => quorum.0.ask(Request::FetchSnapshot(fetch)).await,
        Err(error) => return FetchSnapshotResponse::default().with_error_code(error.code()),
    };
    let leader = answered::LeaderIdAndEpoch::default()
        .with_leader_id(leader_id(&leadership))
        .with_leader_epoch(leadership.epoch.0);
    let mut partition =
        answered::PartitionSnapshot::default().with_error_code(code_of(&answer)).with_current_leader(leader);
    if let Ok(Answer::SnapshotChunk { id, size, position, bytes }) = answer {
        partition = partition
            .with_snapshot_id(answered::SnapshotId::default().with_epoch(id.epoch.0).with_end_offset(id.offset.0))
            .with_size(size as i64)
            .with_position(position as i64)
            .with_unaligned_records(bytes);
    }
    let leader = leader_for(quorum, call, &leadership).filter(|_| call.version() >= 1);
    FetchSnapshotResponse::default()
        .with_topics(vec![answered::TopicSnapshot::default().with_name(topic_name()).with_partitions(vec![partition])])
        .with_node_endpoints(node_endpoints!(answered::NodeEndpoint, leader))
}

fn parse(shared: &Shared, request: &FetchSnapshotRequest) -> Result<FetchSnapshot, ErrorCode> {
    shared.check_cluster_id(request.cluster_id.as_ref())?;
    let partition = metadata_partition!(request.topics, name, partition).ok_or(ErrorCode::InvalidRequest)?;
    Ok(FetchSnapshot {
        epoch: LeaderEpoch(partition.current_leader_epoch),
        replica: replica_key(request.replica_id, partition.replica_directory_id),
        id: SnapshotId {
            epoch: LeaderEpoch(partition.snapshot_id.epoch),
            offset: Offset(partition.snapshot_id.end_offset),
        },
        // A negative position is out of range, as this one is.
        position: partition.position.try_into().unwrap_or(u64::MAX),
        max_bytes: request.max_bytes.try_into().unwrap_or(0),
    })
}

pub(super) async fn send(
    shared: &Shared,
    connection: &mut Connection,
    fetch: &FetchSnapshot,
) -> Result<Response, RpcError> {
    let partition = asked::PartitionSnapshot::default()
        .with_current_leader_epoch(fetch.epoch.0)
        .with_snapshot_id(asked::SnapshotId::default().with_epoch(fetch.id.epoch.0).with_end_offset(fetch.id.offset.0))
        .with_position(fetch.position as i64)
        .with_replica_directory_id(directory_of(fetch.replica));
    let request = FetchSnapshotRequest::default()
        .with_cluster_id(shared.own_cluster_id())
        .with_replica_id(id_of(fetch.replica))
        .with_max_bytes(fetch.max_bytes as i32)
        .with_topics(vec![asked::TopicSnapshot::default().with_name(topic_name()).with_partitions(vec![partition])]);
    let response = connection.send(&request).await?;
    from_code(response.error_code)?;
    let partition = metadata_partition!(response.topics, name, index).ok_or(RpcError::OtherPartition)?;
    let (leader, id) = (&partition.current_leader, &partition.snapshot_id);
    let nodes = response.node_endpoints.iter().map(|node| (node.node_id, &node.host, node.port.into()));
    Ok(Response {
        leadership: shared.leadership(leader.leader_epoch, leader.leader_id, nodes),
        answer: from_code(partition.error_code).map(|()| Answer::SnapshotChunk {
            id: SnapshotId { epoch: LeaderEpoch(id.epoch), offset: Offset(id.end_offset) },
            size: partition.size.cast_unsigned(),
            position: partition.position.cast_unsigned(),
            bytes: partition.unaligned_records.clone(),
        }),
    })
}
