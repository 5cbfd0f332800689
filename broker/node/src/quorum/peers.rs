//! A connection to each peer. The replica has at most one request in flight to an address.

use std::collections::BTreeMap;
use std::sync::Arc;

use ottla_client::{ClientError, Connection};
use ottla_protocol::Address;
use ottla_raft::{Failure, Input, Request, Response};
use tokio::sync::mpsc;

use super::rpc::{self, RpcError};
use super::shared::Shared;
use crate::Lane;

pub(super) struct Peers {
    shared: Arc<Shared>,
    links: BTreeMap<Address, mpsc::UnboundedSender<Request>>,
}

impl Peers {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, links: BTreeMap::new() }
    }

    pub(super) fn send(&mut self, to: Address, request: Request) {
        let link = self.links.entry(to).or_insert_with_key(|address| {
            let (link, requests) = mpsc::unbounded_channel();
            let peer = Peer { shared: self.shared.clone(), address: address.clone(), connection: None, trouble: None };
            self.shared.env.spawn(Lane::Quorum, peer.run(requests));
            link
        });
        // The task ends only with the node.
        let _ = link.send(request);
    }
}

struct Peer {
    shared: Arc<Shared>,
    address: Address,
    connection: Option<Connection>,
    /// What went wrong last, so that it is logged once and not at every retry.
    trouble: Option<String>,
}

impl Peer {
    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<Request>) {
        while let Some(request) = self.next(&mut requests).await {
            let outcome = self.exchange(&request).await;
            let trouble = outcome.as_ref().err().map(ToString::to_string);
            match &outcome {
                Err(error @ RpcError::Refused(_)) if trouble != self.trouble => {
                    tracing::warn!(peer = %self.address, "a controller refuses our requests: {error}");
                }
                Err(error) if trouble != self.trouble => {
                    tracing::info!(peer = %self.address, "no word from a controller: {error}")
                }
                _ => {}
            }
            self.trouble = trouble;
            self.shared.step(Input::Outcome(self.address.clone(), outcome.map_err(|error| failure(&error))));
        }
    }

    /// Notices meanwhile if the peer hangs up, so that a vote is not wasted on a dead connection.
    async fn next(&mut self, requests: &mut mpsc::UnboundedReceiver<Request>) -> Option<Request> {
        if let Some(connection) = &mut self.connection {
            tokio::select! {
                biased;
                () = connection.closed() => self.connection = None,
                request = requests.recv() => return request,
            }
        }
        requests.recv().await
    }

    async fn exchange(&mut self, request: &Request) -> Result<Response, RpcError> {
        let timeout = self.shared.settings.quorum.request_timeout;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.shared.connect(&self.address).await?,
        };
        connection.set_timeout(if let Request::Fetch(fetch) = request { timeout + fetch.max_wait } else { timeout });
        let response = rpc::send(&self.shared, &mut connection, request).await;
        if matches!(response, Ok(_) | Err(RpcError::Refused(_) | RpcError::Client(ClientError::Unsupported(_)))) {
            self.connection = Some(connection);
        }
        response
    }
}

fn failure(error: &RpcError) -> Failure {
    match error {
        RpcError::Client(error) if error.is_refusal() => Failure::Refused,
        RpcError::Client(ClientError::Unsupported(_)) => Failure::Unsupported,
        RpcError::Client(_) | RpcError::Refused(_) | RpcError::OtherPartition => Failure::Other,
    }
}
