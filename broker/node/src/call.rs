//! One request as a handler sees it, and the tables that route it there.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use ottla_metadata::acls::Acls;
use ottla_protocol::frame::{self, Header, RequestParts};
use ottla_protocol::wire::WireError;
use ottla_protocol::{ApiKey, ErrorCode, Request, VersionRange};
use ottla_security::{Operation, Principal, Resource, Subject};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::env::now;
use crate::rejected_batches::RejectedBatches;
use crate::security::{Security, Throttle};

/// Enough to commit offsets for 100,000 partitions at once.
const FIELDS_MAX: usize = 1 << 19;

/// The other end of a connection.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    /// The name of the listener that it reached, in upper case.
    pub(crate) listener: Arc<str>,
    pub(crate) address: IpAddr,
    /// Never sent to: `changed()` fails once the connection has closed.
    pub(crate) open: watch::Receiver<()>,
    /// Set by the first login, or at once on a listener without SASL.
    subject: OnceLock<Subject>,
    pub(crate) throttle: Arc<Throttle>,
    pub(crate) rejected_batches: Arc<Mutex<RejectedBatches>>,
}

impl Peer {
    pub(crate) fn new(listener: Arc<str>, address: IpAddr, open: watch::Receiver<()>) -> Self {
        Self {
            listener,
            address,
            open,
            subject: OnceLock::new(),
            throttle: Arc::default(),
            rejected_batches: Arc::default(),
        }
    }

    #[cfg(test)]
    pub(crate) fn anonymous(listener: &str, open: &watch::Sender<()>) -> Self {
        let peer = Self::new(listener.into(), std::net::Ipv4Addr::LOCALHOST.into(), open.subscribe());
        peer.identify(&Security::default(), Principal::anonymous());
        peer
    }

    /// Only the first time counts.
    pub(crate) fn identify(&self, security: &Security, principal: Principal) -> &Subject {
        self.subject.get_or_init(|| security.subject(principal, self.address))
    }

    pub(crate) fn subject(&self) -> &Subject {
        self.subject.get().expect("only ApiVersions is served before a login")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) peer: Peer,
    pub(crate) header: Header,
    pub(crate) client_id: String,
    /// Header and body, as an Envelope forwards them.
    pub(crate) frame: Bytes,
    pub(crate) body: Bytes,
    /// Those in force when it arrived.
    pub(crate) acls: Acls,
    pub(crate) received_at: Instant,
}

/// Why a request gets no answer. Kafka closes the connection, since it cannot know the reply's layout.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("malformed message: {0}")]
    Malformed(#[from] WireError),
    #[error("this listener does not serve {:?} version {}", .0.key, .0.version)]
    Unsupported(Header),
    #[error("the client has gone")]
    Abandoned,
    #[error("{0}")]
    Failed(String),
}

impl Call {
    pub(crate) fn parse(peer: Peer, frame: Bytes) -> Result<Self, WireError> {
        let RequestParts { header, client_id, body } = RequestParts::parse(&frame)?;
        let (client_id, body) = (client_id.to_owned(), frame.slice(frame.len() - body.len()..));
        Ok(Self { peer, header, client_id, frame, body, acls: Acls::default(), received_at: now() })
    }

    pub(crate) fn version(&self) -> i16 {
        self.header.version
    }

    pub(crate) fn decode<R: Request>(&self) -> Result<R, WireError> {
        frame::decode_within(self.body.clone(), self.version(), FIELDS_MAX)
    }

    /// For what the request names. A refusal is logged.
    pub(crate) fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), ErrorCode> {
        self.peer.subject().authorize(&self.acls, operation, resource)
    }

    /// For what is left out of a list, or where another right would do as well.
    pub(crate) fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.peer.subject().may(&self.acls, operation, resource)
    }

    /// Passes also with the same right on the whole cluster.
    pub(crate) fn authorize_unless_global(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), ErrorCode> {
        if self.may(operation, Resource::Cluster) { Ok(()) } else { self.authorize(operation, resource) }
    }

    pub(crate) fn operations(&self, resource: Resource<'_>) -> i32 {
        self.peer.subject().operations(&self.acls, resource)
    }
}

/// An API, and the versions of it that we serve.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Api {
    pub(crate) key: i16,
    pub(crate) versions: VersionRange,
}

impl Api {
    /// Every version of `R` that Kafka 4.4 defines.
    pub(crate) const fn of<R: Request>() -> Self {
        Self { key: R::KEY, versions: R::VERSIONS }
    }

    pub(crate) fn is(&self, key: ApiKey) -> bool {
        self.key == key as i16
    }

    pub(crate) fn covers(&self, header: Header) -> bool {
        self.is(header.key) && (self.versions.min..=self.versions.max).contains(&header.version)
    }
}

/// Declares what a part of the node serves, so that what is advertised and what is routed cannot differ.
///
/// Each line names a request type and an `async fn(&Context, &Call, Request) -> Response`. It gives `Context::APIS`,
/// and `Context::serve`, which returns the whole response frame. A line that ends in `needs OPERATION` is for those
/// who may do that to the cluster. Any other handler must authorize what its request names.
macro_rules! apis {
    ($context:ty { $($request:ty => $handler:path $(, needs $operation:ident)?;)* }) => {
        impl $context {
            pub(crate) const APIS: &[$crate::call::Api] = &[$($crate::call::Api::of::<$request>()),*];

            pub(crate) async fn serve(
                &self,
                call: &$crate::call::Call,
            ) -> Result<bytes::Bytes, $crate::call::CallError> {
                $(if $crate::call::Api::of::<$request>().covers(call.header) {
                    let request = call.decode::<$request>()?;
                    $(if let Err(error) = call.authorize(ottla_security::Operation::$operation, ottla_security::Resource::Cluster) {
                        let refusal = $crate::refusal::Refusable::refused(request, error.code(), call.version());
                        return Ok(call.header.response(&refusal)?);
                    })?
                    // Boxed, or every call would carry the state of the largest handler.
                    let response = Box::pin($handler(self, call, request)).await;
                    return Ok(call.header.response(&response)?);
                })*
                Err($crate::call::CallError::Unsupported(call.header))
            }
        }
    };
}

pub(crate) use apis;
