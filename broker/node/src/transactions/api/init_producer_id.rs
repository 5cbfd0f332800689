//! InitProducerId, for idempotent and transactional producers.

use ottla_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use ottla_protocol::transaction::Producer;
use ottla_protocol::{ErrorCode, ProducerEpoch};
use ottla_security::{Operation, Resource};

use super::code_for;
use crate::call::Call;
use crate::transactions::Transactions;

const FENCED_SINCE: i16 = 4;

pub(super) async fn handle(cx: &Transactions, call: &Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let outcome = init(cx, call, &request).await;
    let producer = outcome.unwrap_or(Producer::new(-1, -1));
    InitProducerIdResponse::default()
        .with_error_code(code_for(&outcome, call.version() >= FENCED_SINCE))
        .with_producer_id(producer.id.0.into())
        .with_producer_epoch(producer.epoch.0)
}

async fn init(cx: &Transactions, call: &Call, request: &InitProducerIdRequest) -> Result<Producer, ErrorCode> {
    match &request.transactional_id {
        Some(id) => call.authorize(Operation::Write, Resource::TransactionalId(id))?,
        None if call.peer.subject().may_write_somewhere(&call.acls) => {}
        None => call.authorize(Operation::IdempotentWrite, Resource::Cluster)?,
    }
    let was = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::InvalidRequest),
        (id, epoch) => Some(Producer::new(id, epoch)),
    };
    cx.services.producer_ids.stock().await;
    match &request.transactional_id {
        None => Ok(Producer { id: cx.services.producer_ids.take()?, epoch: ProducerEpoch(0) }),
        Some(id) => {
            cx.shard_of(id)?.perform(id, |shard, cx| shard.init(cx, id, request.transaction_timeout_ms, was)).await
        }
    }
}
