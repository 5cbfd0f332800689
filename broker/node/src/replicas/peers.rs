//! Reaching another broker for its records.

use bytes::Bytes;
use ottla_client::{ClientError, Connection};
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::wire::WireError;
use ottla_protocol::{ApiKey, NodeId};

use super::Replicas;
use crate::security::Callee;

/// The first with broker epochs. Every metadata version that we support has it.
const FETCH_VERSION: i16 = 15;

#[derive(Debug, thiserror::Error)]
pub(super) enum PeerError {
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error("malformed answer: {0}")]
    Malformed(#[from] WireError),
    #[error("the broker has no listener named {0}")]
    NoAddress(String),
}

impl Replicas {
    /// For those who do without the broker if it cannot be reached.
    pub(crate) async fn connect(&self, peer: NodeId) -> Option<Connection> {
        connect(self, peer).await.ok()
    }
}

pub(super) async fn connect(replicas: &Replicas, peer: NodeId) -> Result<Connection, PeerError> {
    let (image, settings) = (replicas.hosted.load().image.clone(), &replicas.settings);
    let listener = &settings.inter_broker_listener_name;
    let endpoint = image.broker(peer).and_then(|broker| broker.endpoint(listener));
    let address = endpoint.ok_or_else(|| PeerError::NoAddress(listener.clone()))?.address();
    let client_id = format!("follower-{}", settings.node_id);
    Ok(replicas.env.connect(Callee::Broker, &address, &client_id, settings.replication.socket_timeout).await?)
}

/// Returns the body of the answer.
pub(super) async fn fetch(connection: &mut Connection, request: &FetchRequest) -> Result<Bytes, PeerError> {
    let write = |out: &mut _| {
        request.encode(out);
        Ok(())
    };
    Ok(connection.exchange(ApiKey::Fetch, FETCH_VERSION, write).await?)
}
