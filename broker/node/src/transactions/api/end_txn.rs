//! EndTxn. It is answered once the decision is committed, and the markers follow.

use ottla_protocol::messages::{EndTxnRequest, EndTxnResponse};
use ottla_protocol::transaction::{Outcome, Producer, Protocol};
use ottla_security::{Operation, Resource};

use super::{FENCED_SINCE, code_for};
use crate::call::Call;
use crate::transactions::Transactions;

const V2_SINCE: i16 = 5;

pub(super) async fn handle(cx: &Transactions, call: &Call, request: EndTxnRequest) -> EndTxnResponse {
    let (id, producer) = (&request.transactional_id, Producer::new(request.producer_id.0, request.producer_epoch));
    let (outcome, protocol) = (Outcome::from_wire(request.committed), Protocol::v2_if(call.version() >= V2_SINCE));
    let ended = async {
        call.authorize(Operation::Write, Resource::TransactionalId(id))?;
        cx.shard_of(id)?.perform(id, |shard, cx| shard.end(cx, id, producer, outcome, protocol)).await
    }
    .await;
    let response = EndTxnResponse::default().with_error_code(code_for(&ended, call.version() >= FENCED_SINCE));
    match ended {
        Ok(heir) if protocol == Protocol::V2 => {
            response.with_producer_id(heir.id.0.into()).with_producer_epoch(heir.epoch.0)
        }
        _ => response,
    }
}
