//! Which part of a node answers which request, on a broker's listeners and on a controller's.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use ottla_metadata::MetadataImage;
use ottla_metadata::quotas::Quota;
use ottla_protocol::fetch::FetchRequest;
use ottla_protocol::frame::{Header, RequestParts};
use ottla_protocol::produce::ProduceRequest;
use ottla_protocol::wire::WireError;
use ottla_protocol::{ApiKey, NodeId};
use ottla_security::audit;
use tokio::sync::watch;

use crate::admin::Admin;
use crate::api_versions;
use crate::call::{Api, Call, CallError, Peer};
use crate::connection::{Begun, Service};
use crate::controller::Controller;
use crate::groups::Groups;
use crate::quorum::Quorum;
use crate::replicas::{Replicas, fetch, produce};
use crate::security::api::Access;
use crate::transactions::Transactions;

/// Decoded, a request takes many times its size. The largest honest ones are a big group's assignments.
pub(crate) const REQUEST_BYTES_MAX: usize = 16 << 20;

/// What ApiVersions says of this node.
pub(crate) struct Introduction {
    pub(crate) cluster_id: String,
    pub(crate) node_id: NodeId,
    pub(crate) metadata: watch::Receiver<Arc<MetadataImage>>,
    pub(crate) quorum: Quorum,
}

impl Introduction {
    fn respond(&self, call: &Call, apis: &[&[Api]]) -> Result<Bytes, CallError> {
        let (image, kraft_version) = (self.metadata.borrow().clone(), self.quorum.status().borrow().kraft_version);
        api_versions::respond(call, &apis.concat(), &self.cluster_id, self.node_id, &image, kraft_version)
    }
}

/// Gives a service its `route`, which asks each of these parts in turn.
macro_rules! routes {
    ($service:ty, besides $own:expr, { $($field:ident: $part:ty),* }) => {
        impl $service {
            fn route<'a>(&'a self, peer: &Peer, frame: BytesMut) -> Result<Begun<'a>, CallError> {
                if frame.len() > REQUEST_BYTES_MAX {
                    let cause = format!("a request of {} bytes is over the limit of {REQUEST_BYTES_MAX}", frame.len());
                    return Err(WireError::Invalid(cause).into());
                }
                let mut call = Call::parse(peer.clone(), frame.freeze())?;
                let (Header { key, version, .. }, client_id) = (call.header, call.client_id.as_str());
                // Followers fetch the metadata log all the time.
                if key != ApiKey::Fetch {
                    tracing::debug!(api = ?key, version, client = %peer.address, client_id, "request");
                }
                Ok(Begun::Exclusive(Box::pin(async move {
                    if call.header.key == ApiKey::ApiVersions {
                        return Ok(self.introduction.respond(&call, &[$own, $(<$part>::APIS),*])?.into());
                    }
                    match self.access() {
                        Some(image) => call.acls = image.acls().clone(),
                        None if call.peer.subject().is_unrestricted() => {}
                        // Clients take a refusal as final, and try again after this.
                        None => return Err(too_early(&call)),
                    }
                    $(if covers(<$part>::APIS, call.header) {
                        return Ok(self.$field.serve(&call).await?.into());
                    })*
                    Err(CallError::Unsupported(call.header))
                })))
            }
        }
    };
}

fn too_early(call: &Call) -> CallError {
    let principal = audit::clip(call.peer.subject().principal.as_str());
    CallError::Failed(format!("{principal:?} is not in super.users, and this controller has yet to load the ACLs"))
}

fn covers(apis: &[Api], header: Header) -> bool {
    apis.iter().any(|api| api.covers(header))
}

pub(crate) struct BrokerService {
    pub(crate) introduction: Introduction,
    pub(crate) access: Access,
    pub(crate) replicas: Replicas,
    pub(crate) admin: Admin,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
}

routes!(BrokerService, besides &[produce::API, fetch::API], {
    replicas: Replicas, admin: Admin, groups: Groups, transactions: Transactions, access: Access
});

impl Service for BrokerService {
    fn begin<'a>(&'a self, peer: &'a Peer, mut frame: BytesMut) -> Result<Begun<'a>, CallError> {
        let RequestParts { header, client_id, body } = RequestParts::parse(&frame)?;
        if header.key != ApiKey::ApiVersions {
            let buckets = &self.access.env.security().buckets;
            self.replicas.with_image(|image| peer.throttle.prepare(buckets, image.quotas(), peer.subject(), client_id));
        }
        if produce::API.covers(header) {
            peer.throttle.charge(Quota::Produce, frame.len() as f64);
            let (body_start, mut request) = (frame.len() - body.len(), ProduceRequest::decode(body, header.version)?);
            match request.transactional_id.take() {
                Some(id) => self.transactions.produce(peer, header, id, request, frame.split_off(body_start)),
                None => {
                    let written = produce::write(&self.replicas, peer, header, request, &mut frame[body_start..], &[])?;
                    Ok(produce::Written::pipelined(written, &self.replicas, peer))
                }
            }
        } else if fetch::API.covers(header) {
            let request = FetchRequest::decode(body, header.version)?;
            Ok(Begun::Exclusive(Box::pin(fetch::handle(&self.replicas, peer, header, request))))
        } else {
            self.route(peer, frame)
        }
    }

    fn access(&self) -> Option<Arc<MetadataImage>> {
        Some(self.replicas.with_image(Arc::clone))
    }
}

pub(crate) struct ControllerService {
    pub(crate) introduction: Introduction,
    pub(crate) access: Access,
    pub(crate) quorum: Quorum,
    pub(crate) controller: Controller,
}

routes!(ControllerService, besides &[], { quorum: Quorum, controller: Controller, access: Access });

impl Service for ControllerService {
    fn begin<'a>(&'a self, peer: &'a Peer, frame: BytesMut) -> Result<Begun<'a>, CallError> {
        self.route(peer, frame)
    }

    fn access(&self) -> Option<Arc<MetadataImage>> {
        let is_current = self.quorum.status().borrow().caught_up;
        is_current.then(|| self.access.metadata.borrow().clone())
    }
}
