//! Vote.

use ottla_protocol::messages::{VoteRequest, VoteResponse, vote_request, vote_response};
use ottla_protocol::{ApiKey, EpochEnd, Offset, code_of};
use ottla_raft::{Answer, Vote};

use super::*;

const PRE_VOTE_VERSION: i16 = 2;

pub(super) async fn handle(quorum: &Quorum, call: &Call, request: VoteRequest) -> VoteResponse {
    let Response { leadership, answer } = match parse(&quorum.0, &request) {
        Ok(vote) => quorum.0.ask(Request::Vote(vote)).await,
        Err(error) => return VoteResponse::default().with_error_code(error.code()),
    };
    let partition = vote_response::PartitionData::default()
        .with_error_code(code_of(&answer))
        .with_leader_id(leader_id(&leadership))
        .with_leader_epoch(leadership.epoch.0)
        .with_vote_granted(answer == Ok(Answer::Vote { granted: true }));
    let leader = leader_for(quorum, call, &leadership).filter(|_| call.version() >= 1);
    VoteResponse::default()
        .with_topics(vec![
            vote_response::TopicData::default().with_topic_name(topic_name()).with_partitions(vec![partition]),
        ])
        .with_node_endpoints(node_endpoints!(vote_response::NodeEndpoint, leader))
}

fn parse(shared: &Shared, request: &VoteRequest) -> Result<Vote, ErrorCode> {
    shared.check_cluster_id(request.cluster_id.as_ref())?;
    let partition =
        metadata_partition!(request.topics, topic_name, partition_index).ok_or(ErrorCode::InvalidRequest)?;
    Ok(Vote {
        epoch: LeaderEpoch(partition.replica_epoch),
        candidate: replica_key(partition.replica_id, partition.replica_directory_id)
            .ok_or(ErrorCode::InvalidRequest)?,
        voter: replica_key(request.voter_id, partition.voter_directory_id),
        log_end: EpochEnd { epoch: LeaderEpoch(partition.last_offset_epoch), offset: Offset(partition.last_offset) },
        pre_vote: partition.pre_vote,
    })
}

pub(super) async fn send(shared: &Shared, connection: &mut Connection, vote: &Vote) -> Result<Response, RpcError> {
    if vote.pre_vote && connection.version::<VoteRequest>()? < PRE_VOTE_VERSION {
        return Err(ClientError::Unsupported(ApiKey::Vote).into());
    }
    let partition = vote_request::PartitionData::default()
        .with_replica_epoch(vote.epoch.0)
        .with_replica_id(vote.candidate.id.into())
        .with_replica_directory_id(directory_of(Some(vote.candidate)))
        .with_voter_directory_id(directory_of(vote.voter))
        .with_last_offset_epoch(vote.log_end.epoch.0)
        .with_last_offset(vote.log_end.offset.0)
        .with_pre_vote(vote.pre_vote);
    let request =
        VoteRequest::default().with_cluster_id(shared.own_cluster_id()).with_voter_id(id_of(vote.voter)).with_topics(
            vec![vote_request::TopicData::default().with_topic_name(topic_name()).with_partitions(vec![partition])],
        );
    let response = connection.send(&request).await?;
    from_code(response.error_code)?;
    let partition =
        metadata_partition!(response.topics, topic_name, partition_index).ok_or(RpcError::OtherPartition)?;
    let nodes = response.node_endpoints.iter().map(|node| (node.node_id, &node.host, node.port.into()));
    Ok(Response {
        leadership: shared.leadership(partition.leader_epoch, partition.leader_id, nodes),
        answer: from_code(partition.error_code).map(|()| Answer::Vote { granted: partition.vote_granted }),
    })
}
