//! BeginQuorumEpoch.

use ottla_protocol::code_of;
use ottla_protocol::messages::{BeginQuorumEpochRequest, BeginQuorumEpochResponse};
use ottla_protocol::messages::{begin_quorum_epoch_request as asked, begin_quorum_epoch_response as answered};
use ottla_raft::BeginEpoch;

use super::*;

pub(super) async fn handle(quorum: &Quorum, call: &Call, request: BeginQuorumEpochRequest) -> BeginQuorumEpochResponse {
    let Response { leadership, answer } = match parse(&quorum.0, &request) {
        Ok(begin) => quorum.0.ask(Request::BeginEpoch(begin)).await,
        Err(error) => return BeginQuorumEpochResponse::default().with_error_code(error.code()),
    };
    let partition = answered::PartitionData::default()
        .with_error_code(code_of(&answer))
        .with_leader_id(leader_id(&leadership))
        .with_leader_epoch(leadership.epoch.0);
    let leader = leader_for(quorum, call, &leadership).filter(|_| call.version() >= 1);
    BeginQuorumEpochResponse::default()
        .with_topics(vec![
            answered::TopicData::default().with_topic_name(topic_name()).with_partitions(vec![partition]),
        ])
        .with_node_endpoints(node_endpoints!(answered::NodeEndpoint, leader))
}

fn parse(shared: &Shared, request: &BeginQuorumEpochRequest) -> Result<BeginEpoch, ErrorCode> {
    shared.check_cluster_id(request.cluster_id.as_ref())?;
    let partition =
        metadata_partition!(request.topics, topic_name, partition_index).ok_or(ErrorCode::InvalidRequest)?;
    Ok(BeginEpoch {
        epoch: LeaderEpoch(partition.leader_epoch),
        leader: NodeId::from_wire(partition.leader_id.0).ok_or(ErrorCode::InvalidRequest)?,
        endpoints: request.leader_endpoints.iter().map(|at| endpoint(&at.name, &at.host, at.port)).collect(),
        voter: replica_key(request.voter_id, partition.voter_directory_id),
    })
}

pub(super) async fn send(
    shared: &Shared,
    connection: &mut Connection,
    begin: &BeginEpoch,
) -> Result<Response, RpcError> {
    let partition = asked::PartitionData::default()
        .with_voter_directory_id(directory_of(begin.voter))
        .with_leader_id(begin.leader.into())
        .with_leader_epoch(begin.epoch.0);
    let request = BeginQuorumEpochRequest::default()
        .with_cluster_id(shared.own_cluster_id())
        .with_voter_id(id_of(begin.voter))
        .with_topics(vec![asked::TopicData::default().with_topic_name(topic_name()).with_partitions(vec![partition])])
        .with_leader_endpoints(listeners!(asked::LeaderEndpoint, begin.endpoints));
    let response = connection.send(&request).await?;
    from_code(response.error_code)?;
    let partition =
        metadata_partition!(response.topics, topic_name, partition_index).ok_or(RpcError::OtherPartition)?;
    let nodes = response.node_endpoints.iter().map(|node| (node.node_id, &node.host, node.port.into()));
    Ok(done(shared.leadership(partition.leader_epoch, partition.leader_id, nodes), partition.error_code))
}
