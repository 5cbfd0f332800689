//! UnregisterBroker and UnregisterController: the cluster forgets a node that is gone for good.

use ottla_protocol::NodeId;
use ottla_protocol::messages::{
    UnregisterBrokerRequest, UnregisterBrokerResponse, UnregisterControllerRequest, UnregisterControllerResponse,
};

use super::{Controller, error_code, error_message};
use crate::call::Call;

pub(super) async fn broker(cx: &Controller, _: &Call, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let outcome = cx.decide(|core| core.unregister_broker(request.broker_id.into())).await;
    UnregisterBrokerResponse::default()
        .with_error_code(error_code(&outcome))
        .with_error_message(error_message(&outcome))
}

pub(super) async fn controller(
    cx: &Controller,
    _: &Call,
    request: UnregisterControllerRequest,
) -> UnregisterControllerResponse {
    let outcome = cx.decide(|core| core.unregister_controller(NodeId(request.controller_id))).await;
    UnregisterControllerResponse::default()
        .with_error_code(error_code(&outcome))
        .with_error_message(error_message(&outcome))
}
