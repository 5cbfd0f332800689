//! AddPartitionsToTxn: from a producer up to version 3, and from the leaders of its partitions after that.

use futures::future::join_all;
use ottla_protocol::messages::add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction};
use ottla_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use ottla_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use ottla_protocol::transaction::{Producer, Protocol};
use ottla_protocol::{ErrorCode, TopicPartition, is_internal_topic};
use ottla_security::{Operation, Resource};

use super::{FENCED_SINCE, code_for, partitions_of};
use crate::call::Call;
use crate::transactions::Transactions;

const FROM_BROKERS_SINCE: i16 = 4;
/// Kafka's leaders send many transactions in one request. This many share their rounds of replication.
const AT_ONCE_MAX: usize = 1000;

pub(super) async fn handle(
    cx: &Transactions,
    call: &Call,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    if call.version() < FROM_BROKERS_SINCE {
        let results = results(call, &request.v3_and_below_topics, for_producer(cx, call, &request).await);
        return AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results);
    }
    if let Err(error) = call.authorize(Operation::ClusterAction, Resource::Cluster) {
        return AddPartitionsToTxnResponse::default().with_error_code(error.code());
    }
    call.peer.throttle.exempt();
    let mut answers = Vec::new();
    for transactions in request.transactions.chunks(AT_ONCE_MAX) {
        answers.extend(join_all(transactions.iter().map(|asked| for_leader(cx, call, asked))).await);
    }
    AddPartitionsToTxnResponse::default().with_results_by_transaction(answers)
}

async fn for_producer(
    cx: &Transactions,
    call: &Call,
    request: &AddPartitionsToTxnRequest,
) -> Vec<Result<(), ErrorCode>> {
    let (id, partitions) = (&request.v3_and_below_transactional_id, partitions(&request.v3_and_below_topics));
    if let Err(error) = call.authorize(Operation::Write, Resource::TransactionalId(id)) {
        return vec![Err(error); partitions.len()];
    }
    let authorize = |name: &TopicPartition| match is_internal_topic(&name.topic) {
        true => Err(ErrorCode::TopicAuthorizationFailed),
        false => call.authorize(Operation::Write, Resource::Topic(&name.topic)),
    };
    let producer = Producer::new(request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
    cx.add_if(id, producer, &partitions, Protocol::V1, authorize).await
}

async fn for_leader(cx: &Transactions, call: &Call, asked: &AddPartitionsToTxnTransaction) -> AddPartitionsToTxnResult {
    let (id, producer) = (&asked.transactional_id, Producer::new(asked.producer_id.0, asked.producer_epoch));
    let outcomes = match asked.verify_only {
        true => cx.verify(id, producer, &partitions(&asked.topics)).await,
        false => cx.add(id, producer, &partitions(&asked.topics), Protocol::V2).await,
    };
    AddPartitionsToTxnResult::default().with_transactional_id(id.clone()).with_topic_results(results(
        call,
        &asked.topics,
        outcomes,
    ))
}

fn partitions(topics: &[AddPartitionsToTxnTopic]) -> Vec<TopicPartition> {
    topics.iter().flat_map(|topic| partitions_of(&topic.name, &topic.partitions)).collect()
}

fn results(
    call: &Call,
    topics: &[AddPartitionsToTxnTopic],
    outcomes: Vec<Result<(), ErrorCode>>,
) -> Vec<AddPartitionsToTxnTopicResult> {
    let mut codes = outcomes.iter().map(|outcome| code_for(outcome, call.version() >= FENCED_SINCE));
    let results = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(&index, code)| {
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(partitions.collect())
    });
    results.collect()
}
