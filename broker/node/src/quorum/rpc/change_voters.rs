//! AddRaftVoter and RemoveRaftVoter.

use std::time::Duration;

use ottla_protocol::messages::add_raft_voter_request::Listener;
use ottla_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use ottla_raft::{Change, KRAFT_VERSIONS, Voter};

use super::*;
use crate::quorum::voters::VoterError;

/// Below what a forwarding broker waits, so that the caller hears why a change was not made.
const PATIENCE_MAX: Duration = Duration::from_secs(3);

pub(super) async fn add(quorum: &Quorum, _: &Call, request: AddRaftVoterRequest) -> AddRaftVoterResponse {
    let outcome = async {
        let key = parse_key(quorum, request.cluster_id.as_ref(), request.voter_id, request.voter_directory_id)?;
        let listeners = request.listeners.iter().map(|at| (&at.name, &at.host, at.port));
        let endpoints = storable_endpoints(listeners).ok_or(VoterError::Malformed)?;
        let voter = quorum.examine(Voter { key, endpoints, kraft_versions: KRAFT_VERSIONS }).await?;
        let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64).min(PATIENCE_MAX);
        quorum.change(Change::Add(voter), timeout, request.ack_when_committed).await
    };
    let (code, message) = report(outcome.await);
    AddRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

pub(super) async fn remove(quorum: &Quorum, _: &Call, request: RemoveRaftVoterRequest) -> RemoveRaftVoterResponse {
    let outcome = async {
        let key = parse_key(quorum, request.cluster_id.as_ref(), request.voter_id, request.voter_directory_id)?;
        quorum.change(Change::Remove(key), PATIENCE_MAX, true).await
    };
    let (code, message) = report(outcome.await);
    RemoveRaftVoterResponse::default().with_error_code(code).with_error_message(message)
}

fn parse_key(quorum: &Quorum, cluster: Option<&StrBytes>, id: i32, directory: Uuid) -> Result<ReplicaKey, VoterError> {
    quorum.0.check_cluster_id(cluster).map_err(|_| VoterError::OtherCluster)?;
    replica_key(BrokerId(id), directory).filter(|key| key.directory.is_some()).ok_or(VoterError::Malformed)
}

fn report(outcome: Result<(), VoterError>) -> (i16, Option<StrBytes>) {
    outcome.err().map_or((0, None), |error| (error.code().code(), Some(error.to_string().into())))
}

/// Asks the leader to make `me` a voter, or first to remove the `earlier` disk of this node.
pub(in crate::quorum) async fn send(
    shared: &Shared,
    leader: &Address,
    me: &Voter,
    earlier: Option<ReplicaKey>,
) -> Result<(), RpcError> {
    let mut connection = shared.connect(leader).await?;
    connection.set_timeout(PATIENCE_MAX + shared.settings.quorum.request_timeout);
    if let Some(earlier) = earlier {
        let request = RemoveRaftVoterRequest::default()
            .with_cluster_id(shared.own_cluster_id())
            .with_voter_id(earlier.id.0)
            .with_voter_directory_id(directory_of(Some(earlier)));
        from_code(connection.send(&request).await?.error_code)?;
    }
    let request = AddRaftVoterRequest::default()
        .with_cluster_id(shared.own_cluster_id())
        .with_timeout_ms(PATIENCE_MAX.as_millis() as i32)
        .with_voter_id(me.key.id.0)
        .with_voter_directory_id(directory_of(Some(me.key)))
        .with_listeners(listeners!(Listener, me.endpoints));
    Ok(from_code(connection.send(&request).await?.error_code)?)
}
