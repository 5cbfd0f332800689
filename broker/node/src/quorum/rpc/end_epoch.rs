//! EndQuorumEpoch.

use ottla_protocol::code_of;
use ottla_protocol::messages::{EndQuorumEpochRequest, EndQuorumEpochResponse};
use ottla_protocol::messages::{end_quorum_epoch_request as asked, end_quorum_epoch_response as answered};
use ottla_raft::EndEpoch;

use super::*;

pub(super) async fn handle(quorum: &Quorum, call: &Call, request: EndQuorumEpochRequest) -> EndQuorumEpochResponse {
    let Response { leadership, answer } = match parse(&quorum.0, &request) {
        Ok(end) => quorum.0.ask(Request::EndEpoch(end)).await,
        Err(error) => return EndQuorumEpochResponse::default().with_error_code(error.code()),
    };
    let partition = answered::PartitionData::default()
        .with_error_code(code_of(&answer))
        .with_leader_id(leader_id(&leadership))
        .with_leader_epoch(leadership.epoch.0);
    let leader = leader_for(quorum, call, &leadership).filter(|_| call.version() >= 1);
    EndQuorumEpochResponse::default()
        .with_topics(vec![
            answered::TopicData::default().with_topic_name(topic_name()).with_partitions(vec![partition]),
        ])
        .with_node_endpoints(node_endpoints!(answered::NodeEndpoint, leader))
}

fn parse(shared: &Shared, request: &EndQuorumEpochRequest) -> Result<EndEpoch, ErrorCode> {
    shared.check_cluster_id(request.cluster_id.as_ref())?;
    let partition =
        metadata_partition!(request.topics, topic_name, partition_index).ok_or(ErrorCode::InvalidRequest)?;
    let by_id = partition.preferred_successors.iter().map(|id| replica_key(BrokerId(*id), Uuid::nil()));
    let by_key =
        partition.preferred_candidates.iter().map(|key| replica_key(key.candidate_id, key.candidate_directory_id));
    Ok(EndEpoch {
        epoch: LeaderEpoch(partition.leader_epoch),
        leader: NodeId::from_wire(partition.leader_id.0).ok_or(ErrorCode::InvalidRequest)?,
        endpoints: request.leader_endpoints.iter().map(|at| endpoint(&at.name, &at.host, at.port)).collect(),
        successors: by_id.chain(by_key).flatten().collect(),
    })
}

pub(super) async fn send(shared: &Shared, connection: &mut Connection, end: &EndEpoch) -> Result<Response, RpcError> {
    let successors = end.successors.iter().map(|key| {
        asked::ReplicaInfo::default()
            .with_candidate_id(key.id.into())
            .with_candidate_directory_id(directory_of(Some(*key)))
    });
    let partition = asked::PartitionData::default()
        .with_preferred_candidates(successors.collect())
        .with_leader_id(end.leader.into())
        .with_leader_epoch(end.epoch.0);
    let request = EndQuorumEpochRequest::default()
        .with_cluster_id(shared.own_cluster_id())
        .with_topics(vec![asked::TopicData::default().with_topic_name(topic_name()).with_partitions(vec![partition])])
        .with_leader_endpoints(listeners!(asked::LeaderEndpoint, end.endpoints));
    let response = connection.send(&request).await?;
    from_code(response.error_code)?;
    let partition =
        metadata_partition!(response.topics, topic_name, partition_index).ok_or(RpcError::OtherPartition)?;
    let nodes = response.node_endpoints.iter().map(|node| (node.node_id, &node.host, node.port.into()));
    Ok(done(shared.leadership(partition.leader_epoch, partition.leader_id, nodes), partition.error_code))
}
