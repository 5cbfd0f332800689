//! AlterClientQuotas.

use ottla_controller::QuotaChange;
use ottla_metadata::records::QuotaEntity;
use ottla_protocol::messages::alter_client_quotas_request::EntryData;
use ottla_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};

use super::{Controller, error_code, error_message};
use crate::call::Call;
use crate::refusal::Refusable;

pub(super) async fn handle(
    cx: &Controller,
    call: &Call,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let changes: Vec<_> = request.entries.iter().map(change).collect();
    let outcomes =
        cx.decide_each(changes.len(), |core| core.alter_quotas(&changes).dry_run_if(request.validate_only)).await;
    // It has an entry for each that was asked for.
    let mut response = request.refused(0, call.version());
    for (entry, outcome) in response.entries.iter_mut().zip(outcomes) {
        (entry.error_code, entry.error_message) = (error_code(&outcome), error_message(&outcome));
    }
    response
}

fn change(asked: &EntryData) -> QuotaChange {
    let parts = asked.entity.iter().map(|part| QuotaEntity::new(&part.entity_type, part.entity_name.as_deref()));
    let mut entity: Vec<_> = parts.collect();
    entity.sort();
    QuotaChange {
        entity,
        values: asked.ops.iter().map(|op| (op.key.to_string(), (!op.remove).then_some(op.value))).collect(),
    }
}
