//! UpdateRaftVoter.

use ottla_protocol::code_of;
use ottla_protocol::messages::update_raft_voter_request::{KRaftVersionFeature, Listener};
use ottla_protocol::messages::update_raft_voter_response::CurrentLeader;
use ottla_protocol::messages::{UpdateRaftVoterRequest, UpdateRaftVoterResponse};
use ottla_raft::{Raft, UpdateVoter, Voter};

use super::*;

pub(super) async fn handle(quorum: &Quorum, call: &Call, request: UpdateRaftVoterRequest) -> UpdateRaftVoterResponse {
    let Response { leadership, answer } = match parse(&quorum.0, &request) {
        Ok(update) => quorum.0.ask(Request::UpdateVoter(update)).await,
        Err(error) => Response { leadership: quorum.0.inspect(Raft::leadership), answer: Err(error) },
    };
    let mut leader =
        CurrentLeader::default().with_leader_id(leader_id(&leadership)).with_leader_epoch(leadership.epoch.0);
    if let Some((_, address)) = leader_for(quorum, call, &leadership) {
        leader = leader.with_host(text(&address.host)).with_port(address.port.into());
    }
    UpdateRaftVoterResponse::default().with_error_code(code_of(&answer)).with_current_leader(leader)
}

fn parse(shared: &Shared, request: &UpdateRaftVoterRequest) -> Result<UpdateVoter, ErrorCode> {
    shared.check_cluster_id(request.cluster_id.as_ref())?;
    let levels = &request.k_raft_version_feature;
    if levels.min_supported_version < 0 {
        return Err(ErrorCode::InvalidRequest);
    }
    let voter = Voter {
        key: replica_key(BrokerId(request.voter_id), request.voter_directory_id).ok_or(ErrorCode::InvalidRequest)?,
        endpoints: storable_endpoints(request.listeners.iter().map(|at| (&at.name, &at.host, at.port)))
            .ok_or(ErrorCode::InvalidRequest)?,
        kraft_versions: levels.min_supported_version..=levels.max_supported_version,
    };
    Ok(UpdateVoter { epoch: LeaderEpoch(request.current_leader_epoch), voter })
}

pub(super) async fn send(
    shared: &Shared,
    connection: &mut Connection,
    update: &UpdateVoter,
) -> Result<Response, RpcError> {
    let Voter { key, endpoints, kraft_versions } = &update.voter;
    let levels = KRaftVersionFeature::default()
        .with_min_supported_version(*kraft_versions.start())
        .with_max_supported_version(*kraft_versions.end());
    let request = UpdateRaftVoterRequest::default()
        .with_cluster_id(shared.own_cluster_id())
        .with_current_leader_epoch(update.epoch.0)
        .with_voter_id(key.id.0)
        .with_voter_directory_id(directory_of(Some(*key)))
        .with_listeners(listeners!(Listener, endpoints))
        .with_k_raft_version_feature(levels);
    let UpdateRaftVoterResponse { error_code, current_leader: leader, .. } = connection.send(&request).await?;
    let nodes = [(leader.leader_id, &leader.host, leader.port)];
    Ok(done(shared.leadership(leader.leader_epoch, leader.leader_id, nodes), error_code))
}
