//! The way to the active controller, whichever node that is at the moment.

use std::sync::Arc;
use std::time::Duration;

use ottla_client::{ClientError, Connection};
use ottla_protocol::messages::*;
use ottla_protocol::{Address, ApiKey, ErrorCode, Request};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Env;
use crate::quorum::QuorumStatus;
use crate::security::Callee;

/// A new leader turns active within a round trip and a sync, so the first pauses are short.
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(200);
/// More are opened for a burst of calls, and closed after it.
pub(crate) const IDLE_CONNECTIONS_MAX: usize = 8;

/// A request that only the active controller answers.
pub(crate) trait ControllerRequest: Request {
    fn is_not_controller(response: &Self::Response) -> bool;
}

macro_rules! controller_requests {
    ($($request:ty),*) => {$(
        impl ControllerRequest for $request {
            fn is_not_controller(response: &Self::Response) -> bool {
                response.error_code == ErrorCode::NotController.code()
            }
        }
    )*};
}

controller_requests!(
    AllocateProducerIdsRequest,
    AlterPartitionRequest,
    AssignReplicasToDirsRequest,
    BrokerHeartbeatRequest,
    BrokerRegistrationRequest,
    ControllerRegistrationRequest,
    DescribeQuorumRequest,
    EnvelopeRequest
);

impl ControllerRequest for CreateTopicsRequest {
    fn is_not_controller(response: &Self::Response) -> bool {
        response.topics.iter().any(|topic| topic.error_code == ErrorCode::NotController.code())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ChannelError {
    /// The request may or may not have taken effect.
    #[error("no active controller answered in time")]
    TimedOut,
    #[error("the controller serves no version of {0:?} that we can send")]
    Unsupported(ApiKey),
}

/// Each call has a connection to itself, so a slow one delays no other.
#[derive(Clone)]
pub(crate) struct ControllerChannel {
    env: Env,
    status: watch::Receiver<QuorumStatus>,
    client_id: Arc<str>,
    idle: Arc<Mutex<Vec<(Address, Connection)>>>,
}

impl ControllerChannel {
    pub(crate) fn new(env: Env, status: watch::Receiver<QuorumStatus>, client_id: &str) -> Self {
        Self { env, status, client_id: client_id.into(), idle: Arc::default() }
    }

    /// Sends `request` until the active controller answers it. It may arrive more than once.
    pub(crate) async fn send<R: ControllerRequest>(
        &self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, ChannelError> {
        tokio::time::timeout(timeout, self.persist(request, timeout)).await.unwrap_or(Err(ChannelError::TimedOut))
    }

    async fn persist<R: ControllerRequest>(&self, request: &R, timeout: Duration) -> Result<R::Response, ChannelError> {
        let (mut status, mut pause) = (self.status.clone(), PAUSE_MIN);
        loop {
            let known = status.wait_for(|status| status.leader_address.is_some()).await;
            let known = known.ok().and_then(|status| Some((status.epoch, status.leader_address.clone()?)));
            let (epoch, address) = known.ok_or(ChannelError::TimedOut)?;
            let attempt = async {
                match self.exchange(&address, request, timeout).await {
                    Ok(response) if !R::is_not_controller(&response) => return Some(Ok(response)),
                    Err(ClientError::Unsupported(key)) => return Some(Err(ChannelError::Unsupported(key))),
                    Ok(_) => {}
                    Err(error) => tracing::debug!(%address, "no answer from the controller: {error}"),
                }
                tokio::time::sleep(pause).await;
                None
            };
            // A controller that hangs is not waited for once it has a successor.
            let superseded =
                async { drop(status.wait_for(|status| status.epoch > epoch && status.leader.is_some()).await) };
            tokio::select! {
                biased;
                outcome = attempt => match outcome {
                    Some(result) => return result,
                    None => pause = (pause * 2).min(PAUSE_MAX),
                },
                () = superseded => pause = PAUSE_MIN,
            }
        }
    }

    async fn exchange<R: Request>(
        &self,
        address: &Address,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, ClientError> {
        let pooled = {
            let mut idle = self.idle.lock();
            idle.retain(|(to, _)| to == address);
            idle.pop()
        };
        let mut connection = match pooled {
            Some((_, connection)) => connection,
            None => self.env.connect(Callee::Controller, address, &self.client_id, timeout).await?,
        };
        connection.set_timeout(timeout);
        let response = connection.send(request).await?;
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS_MAX {
            idle.push((address.clone(), connection));
        }
        Ok(response)
    }
}
