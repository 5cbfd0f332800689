//! ListTransactions: those that this broker coordinates.

use std::collections::BTreeSet;

use ottla_coordinator::compile_pattern;
use ottla_coordinator::transaction::{State, Transaction};
use ottla_protocol::messages::list_transactions_response::TransactionState;
use ottla_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use ottla_protocol::{ErrorCode, code_of, text};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::transactions::Transactions;

pub(super) async fn handle(
    cx: &Transactions,
    call: &Call,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let listed = list(cx, call, &request).await;
    ListTransactionsResponse::default()
        .with_error_code(code_of(&listed))
        .with_unknown_state_filters(request.state_filters.into_iter().filter(|name| !State::is_name(name)).collect())
        .with_transaction_states(listed.unwrap_or_default())
}

async fn list(
    cx: &Transactions,
    call: &Call,
    request: &ListTransactionsRequest,
) -> Result<Vec<TransactionState>, ErrorCode> {
    let pattern = request
        .transactional_id_pattern
        .as_deref()
        .filter(|pattern| !pattern.is_empty())
        .map(compile_pattern)
        .transpose()
        .map_err(|_| ErrorCode::InvalidRegularExpression)?;
    let states: BTreeSet<&str> = request.state_filters.iter().map(|name| name.as_str()).collect();
    let producers: BTreeSet<i64> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let now = cx.services.env.wall_clock();
    let is_wanted = |&(id, transaction): &(&str, &Transaction)| {
        (states.is_empty() || states.contains(transaction.state.name()))
            && (producers.is_empty() || producers.contains(&transaction.producer.id.0))
            && (request.duration_filter < 0
                || now.0 - transaction.started_at.unwrap_or_default().0 > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id.as_bytes()))
            && call.may(Operation::Describe, Resource::TransactionalId(id))
    };
    let mut listed = Vec::new();
    for hosted in cx.shards.all() {
        let before = listed.len();
        match hosted.confirm_leadership(call.received_at).await.and_then(|()| hosted.active()) {
            Ok(active) => listed.extend(active.shard.list().filter(is_wanted).map(state)),
            Err(ErrorCode::NotCoordinator) => {}
            Err(error) => return Err(error),
        }
        if listed.len() > before {
            hosted.committed().await.map_err(|_| ErrorCode::CoordinatorNotAvailable)?;
        }
    }
    Ok(listed)
}

fn state((id, transaction): (&str, &Transaction)) -> TransactionState {
    TransactionState::default()
        .with_transactional_id(text(id).into())
        .with_producer_id(transaction.producer.id.0.into())
        .with_transaction_state(text(transaction.state.name()))
}
