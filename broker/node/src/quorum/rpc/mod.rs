//! The quorum's APIs on the wire. Each file serves one of them and sends it.

mod begin_epoch;
pub(super) mod change_voters;
mod describe;
mod end_epoch;
mod fetch;
mod fetch_snapshot;
mod update_voter;
mod vote;

use ottla_client::{ClientError, Connection};
use ottla_protocol::messages::{self, BrokerId, TopicName};
use ottla_protocol::{
    Address, DirectoryId, ErrorCode, LeaderEpoch, METADATA_TOPIC, NodeId, StrBytes, Uuid, from_code, text,
};
use ottla_raft::{Endpoints, Leadership, ReplicaKey, Request, Response};

use super::Quorum;
use super::shared::Shared;
use crate::call::{Call, apis};

const LISTENERS_MAX: usize = 64;
/// The longest name that DNS allows.
const NAME_BYTES_MAX: usize = 255;

apis!(Quorum {
    messages::FetchRequest => fetch::handle, needs ClusterAction;
    messages::VoteRequest => vote::handle, needs ClusterAction;
    messages::BeginQuorumEpochRequest => begin_epoch::handle, needs ClusterAction;
    messages::EndQuorumEpochRequest => end_epoch::handle, needs ClusterAction;
    messages::DescribeQuorumRequest => describe::handle, needs Describe;
    messages::FetchSnapshotRequest => fetch_snapshot::handle, needs ClusterAction;
    messages::AddRaftVoterRequest => change_voters::add, needs Alter;
    messages::RemoveRaftVoterRequest => change_voters::remove, needs Alter;
    messages::UpdateRaftVoterRequest => update_voter::handle, needs ClusterAction;
});

#[derive(Debug, thiserror::Error)]
pub(super) enum RpcError {
    #[error(transparent)]
    Client(#[from] ClientError),
    /// An error for the whole request, which says nothing of the quorum.
    #[error("{0:?}")]
    Refused(#[from] ErrorCode),
    #[error("the answer is not about the metadata log alone")]
    OtherPartition,
}

pub(super) async fn send(
    shared: &Shared,
    connection: &mut Connection,
    request: &Request,
) -> Result<Response, RpcError> {
    match request {
        Request::Vote(vote) => vote::send(shared, connection, vote).await,
        Request::BeginEpoch(begin) => begin_epoch::send(shared, connection, begin).await,
        Request::EndEpoch(end) => end_epoch::send(shared, connection, end).await,
        Request::Fetch(fetch) => fetch::send(shared, connection, fetch).await,
        Request::FetchSnapshot(fetch) => fetch_snapshot::send(shared, connection, fetch).await,
        Request::UpdateVoter(update) => update_voter::send(shared, connection, update).await,
    }
}

/// The one partition of the one topic in a message, if that is the metadata log. The arguments name their fields.
macro_rules! metadata_partition {
    ($topics:expr, $name:ident, $index:ident) => {
        match &$topics[..] {
            [topic] if topic.$name.as_str() == ottla_protocol::METADATA_TOPIC => match &topic.partitions[..] {
                [partition] if partition.$index == 0 => Some(partition),
                _ => None,
            },
            _ => None,
        }
    };
}

/// The `node_endpoints` of a response, whose entries are of another type in each API.
macro_rules! node_endpoints {
    ($entry:ty, $leader:expr) => {
        Vec::from_iter($leader.map(|(id, address)| {
            let entry = <$entry>::default().with_node_id(id.into());
            entry.with_host(ottla_protocol::text(&address.host)).with_port(address.port.into())
        }))
    };
}

/// Each of a list of listeners, as `(name, host, port)` in the type that an API has for that.
macro_rules! listeners {
    ($entry:ty, $endpoints:expr) => {
        Vec::from_iter($endpoints.iter().map(|(name, address)| {
            let entry = <$entry>::default().with_name(ottla_protocol::text(name));
            entry.with_host(ottla_protocol::text(&address.host)).with_port(address.port)
        }))
    };
}

use {listeners, metadata_partition, node_endpoints};

fn topic_name() -> TopicName {
    TopicName(StrBytes::from_static_str(METADATA_TOPIC))
}

fn replica_key(id: BrokerId, directory: Uuid) -> Option<ReplicaKey> {
    NodeId::from_wire(id.0).map(|id| ReplicaKey { id, directory: DirectoryId::from_wire(directory) })
}

fn id_of(key: Option<ReplicaKey>) -> BrokerId {
    BrokerId(NodeId::to_wire(key.map(|key| key.id)))
}

fn directory_of(key: Option<ReplicaKey>) -> Uuid {
    key.and_then(|key| key.directory).unwrap_or_default().0
}

fn endpoint(name: &StrBytes, host: &StrBytes, port: u16) -> (String, Address) {
    (name.to_uppercase(), Address::new(host.as_str(), port))
}

/// A voter's listeners, if every replica will be able to read the record that they become.
fn storable_endpoints<'a>(
    listeners: impl ExactSizeIterator<Item = (&'a StrBytes, &'a StrBytes, u16)>,
) -> Option<Endpoints> {
    let few = Some(listeners).filter(|listeners| listeners.len() <= LISTENERS_MAX)?;
    few.map(|(name, host, port)| (name.len().max(host.len()) <= NAME_BYTES_MAX).then(|| endpoint(name, host, port)))
        .collect()
}

fn leader_id(leadership: &Leadership) -> BrokerId {
    BrokerId(NodeId::to_wire(leadership.leader))
}

/// Where the caller finds the leader: on the listener that it used itself, if we know the leader's address there.
fn leader_for<'a>(quorum: &Quorum, call: &Call, leadership: &'a Leadership) -> Option<(NodeId, &'a Address)> {
    let address =
        leadership.endpoints.get(&*call.peer.listener).or_else(|| leadership.endpoints.get(quorum.0.listener()));
    leadership.leader.zip(address)
}

impl Shared {
    fn own_cluster_id(&self) -> Option<StrBytes> {
        Some(text(&self.cluster_id))
    }

    /// Old peers send no id.
    fn check_cluster_id(&self, theirs: Option<&StrBytes>) -> Result<(), ErrorCode> {
        if theirs.is_none_or(|id| id.as_str() == self.cluster_id) {
            Ok(())
        } else {
            Err(ErrorCode::InconsistentClusterId)
        }
    }

    /// What a response says of the quorum. `nodes` are the ids, hosts and ports that came with it.
    fn leadership<'a>(
        &self,
        epoch: i32,
        leader: BrokerId,
        nodes: impl IntoIterator<Item = (BrokerId, &'a StrBytes, i32)>,
    ) -> Leadership {
        let listed = nodes.into_iter().filter(|(id, host, _)| *id == leader && !host.is_empty());
        let addresses = listed.filter_map(|(_, host, port)| Some(Address::new(host.as_str(), port.try_into().ok()?)));
        let endpoints: Endpoints = addresses.map(|address| (self.listener().to_owned(), address)).collect();
        Leadership { epoch: LeaderEpoch(epoch), leader: NodeId::from_wire(leader.0), endpoints }
    }
}

/// The response of an API that has nothing to say but its error code.
fn done(leadership: Leadership, error_code: i16) -> Response {
    Response { leadership, answer: from_code(error_code).map(|()| ottla_raft::Answer::Done) }
}
