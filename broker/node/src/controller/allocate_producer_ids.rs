//! AllocateProducerIds: a broker takes a block of ids to hand to producers.

use ottla_controller::PRODUCER_ID_BLOCK;
use ottla_protocol::BrokerEpoch;
use ottla_protocol::messages::{AllocateProducerIdsRequest, AllocateProducerIdsResponse};

use super::Controller;
use crate::call::Call;

pub(super) async fn handle(
    cx: &Controller,
    _: &Call,
    request: AllocateProducerIdsRequest,
) -> AllocateProducerIdsResponse {
    let response = AllocateProducerIdsResponse::default();
    match cx
        .decide(|core| core.allocate_producer_ids(request.broker_id.into(), BrokerEpoch(request.broker_epoch)))
        .await
    {
        Ok(first) => response.with_producer_id_start(first.0.into()).with_producer_id_len(PRODUCER_ID_BLOCK),
        Err(rejection) => response.with_error_code(rejection.code().code()),
    }
}
