//! ControllerRegistration: a controller's process announces its listeners and features (KIP-919).

use ottla_metadata::records::{Endpoint, FeatureRange, RegisterControllerRecord};
use ottla_protocol::messages::{ControllerRegistrationRequest, ControllerRegistrationResponse};
use ottla_protocol::{IncarnationId, NodeId};

use super::{Controller, error_code, error_message};
use crate::call::Call;

pub(super) async fn handle(
    cx: &Controller,
    _: &Call,
    request: ControllerRegistrationRequest,
) -> ControllerRegistrationResponse {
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
    let controller = RegisterControllerRecord {
        id: NodeId(request.controller_id),
        incarnation: IncarnationId(request.incarnation_id),
        zk_migration_ready: request.zk_migration_ready,
        endpoints: endpoints.collect(),
        features: features.collect(),
    };
    let outcome = cx.decide(|core| core.register_controller(controller)).await;
    ControllerRegistrationResponse::default()
        .with_error_code(error_code(&outcome))
        .with_error_message(error_message(&outcome))
}
