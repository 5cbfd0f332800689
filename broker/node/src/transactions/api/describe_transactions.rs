//! DescribeTransactions.

use ottla_coordinator::transaction::{Transaction, by_topic};
use ottla_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use ottla_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use ottla_protocol::{ErrorCode, Timestamp, text};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::transactions::Transactions;

pub(super) async fn handle(
    cx: &Transactions,
    call: &Call,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let mut states = Vec::new();
    for id in request.transactional_ids {
        let look_up = async {
            call.authorize(Operation::Describe, Resource::TransactionalId(&id))?;
            let hosted = cx.shard_of(&id)?;
            hosted.confirm_leadership(call.received_at).await?;
            hosted.perform(&id, |shard, _| shard.get(&id).map(state).ok_or(ErrorCode::TransactionalIdNotFound)).await
        };
        let mut state = look_up.await.unwrap_or_else(|error| TransactionState::default().with_error_code(error.code()));
        state.topics.retain(|topic| call.may(Operation::Describe, Resource::Topic(&topic.topic)));
        states.push(state.with_transactional_id(id));
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

fn state(transaction: &Transaction) -> TransactionState {
    let topics = by_topic(&transaction.partitions)
        .map(|(name, indexes)| TopicData::default().with_topic(text(name).into()).with_partitions(indexes));
    TransactionState::default()
        .with_transaction_state(text(transaction.state.name()))
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(Timestamp::to_wire(transaction.started_at))
        .with_producer_id(transaction.producer.id.0.into())
        .with_producer_epoch(transaction.producer.epoch.0)
        .with_topics(topics.collect())
}
