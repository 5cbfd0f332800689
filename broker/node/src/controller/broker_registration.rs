//! BrokerRegistration: a broker's process announces itself.

use ottla_controller::{Registration, Rejection};
use ottla_metadata::Broker;
use ottla_metadata::records::{Endpoint, FeatureRange};
use ottla_protocol::messages::{BrokerRegistrationRequest, BrokerRegistrationResponse};
use ottla_protocol::{BrokerEpoch, DirectoryId, IncarnationId};

use super::{Controller, error_code};
use crate::call::Call;
use crate::env::now;

pub(super) async fn handle(
    cx: &Controller,
    call: &Call,
    request: BrokerRegistrationRequest,
) -> BrokerRegistrationResponse {
    let kraft_version = cx.quorum.status().borrow().kraft_version;
    let outcome = cx
        .decide(|core| match request.cluster_id.as_str() {
            theirs if theirs == &*cx.cluster_id => core.register_broker(registration(&request), kraft_version, now()),
            theirs => Err(Rejection::ForeignCluster(theirs.to_owned())),
        })
        .await;
    // The response has no room for the reason.
    if let Some(rejection) = outcome.as_ref().err().filter(|rejection| **rejection != Rejection::NotController) {
        tracing::warn!(broker = request.broker_id.0, from = %call.peer.address, "registration refused: {rejection}");
    }
    BrokerRegistrationResponse::default()
        .with_error_code(error_code(&outcome))
        .with_broker_epoch(BrokerEpoch::to_wire(outcome.ok()))
}

fn registration(request: &BrokerRegistrationRequest) -> Registration {
    let endpoints = request.listeners.iter().map(|listener| Endpoint {
        name: listener.name.to_string(),
        host: listener.host.to_string(),
        port: listener.port,
        security_protocol: listener.security_protocol,
    });
    let features = request.features.iter().map(|feature| FeatureRange {
        name: feature.name.to_string(),
        min: feature.min_supported_version,
        max: feature.max_supported_version,
    });
    let broker = Broker {
        id: request.broker_id.into(),
        is_migrating_zk_broker: request.is_migrating_zk_broker,
        incarnation: IncarnationId(request.incarnation_id),
        endpoints: endpoints.collect(),
        features: features.collect(),
        rack: request.rack.as_deref().map(str::to_owned),
        log_dirs: request.log_dirs.iter().copied().map(DirectoryId).collect(),
        ..Default::default()
    };
    Registration { broker, previous_epoch: BrokerEpoch::from_wire(request.previous_broker_epoch) }
}
