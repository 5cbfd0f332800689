//! Asking a producer's coordinator before its first write to a partition in a transaction (KIP-890).

use ottla_coordinator::transaction::{Context, Shard, by_topic};
use ottla_protocol::messages::AddPartitionsToTxnRequest;
use ottla_protocol::messages::add_partitions_to_txn_request::{AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction};
use ottla_protocol::transaction::{Producer, Protocol};
use ottla_protocol::{ErrorCode, NodeId, TRANSACTIONS_TOPIC, TopicPartition, from_code, text};

use super::Transactions;
use crate::hosting::coordinator_of;

/// A producer's write, as far as its coordinator cares.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub(super) id: &'a str,
    pub(super) producer: Producer,
    pub(super) protocol: Protocol,
    /// Whether the request's version has the error TRANSACTION_ABORTABLE.
    pub(super) knows_abortable: bool,
}

impl Transactions {
    /// Checks that `partitions` are in the transaction, or under the new protocol adds them, with an outcome for each.
    pub(super) async fn vouch(&self, claim: Claim<'_>, partitions: &[TopicPartition]) -> Vec<Result<(), ErrorCode>> {
        let settings = &self.services.settings;
        if claim.protocol == Protocol::V1 && !settings.verifies_partitions(&self.services.image()) {
            return vec![Ok(()); partitions.len()];
        }
        let outcomes = match coordinator_of(&self.services.image(), TRANSACTIONS_TOPIC, claim.id) {
            None => vec![Err(ErrorCode::CoordinatorNotAvailable); partitions.len()],
            Some(coordinator) if coordinator != settings.node_id => self.ask(coordinator, claim, partitions).await,
            Some(_) if claim.protocol == Protocol::V1 => self.verify(claim.id, claim.producer, partitions).await,
            Some(_) => self.add(claim.id, claim.producer, partitions, Protocol::V2).await,
        };
        let translate = |error| match error {
            ErrorCode::ProducerFenced => ErrorCode::InvalidProducerEpoch,
            ErrorCode::TransactionAbortable if !claim.knows_abortable => ErrorCode::InvalidTxnState,
            // The coordinator has yet to hear of a partition that we lead.
            ErrorCode::UnknownTopicOrPartition | ErrorCode::OperationNotAttempted => {
                ErrorCode::CoordinatorLoadInProgress
            }
            error => error,
        };
        outcomes.into_iter().map(|outcome| outcome.map_err(translate)).collect()
    }

    async fn ask(
        &self,
        coordinator: NodeId,
        claim: Claim<'_>,
        partitions: &[TopicPartition],
    ) -> Vec<Result<(), ErrorCode>> {
        // Kafka would keep only one of two entries for a topic.
        let sorted: std::collections::BTreeSet<_> = partitions.iter().collect();
        let topics = by_topic(sorted).map(|(name, indexes)| {
            AddPartitionsToTxnTopic::default().with_name(text(name).into()).with_partitions(indexes)
        });
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(text(claim.id).into())
            .with_producer_id(claim.producer.id.0.into())
            .with_producer_epoch(claim.producer.epoch.0)
            .with_verify_only(claim.protocol == Protocol::V1)
            .with_topics(topics.collect());
        let response = self
            .coordinators
            .send(coordinator, &AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]))
            .await;
        let topics = response
            .iter()
            .flat_map(|response| &response.results_by_transaction)
            .flat_map(|result| &result.topic_results);
        let codes: std::collections::BTreeMap<_, _> = topics
            .flat_map(|topic| {
                topic
                    .results_by_partition
                    .iter()
                    .map(|each| ((topic.name.as_str(), each.partition_index), each.partition_error_code))
            })
            .collect();
        let outcome = |name: &TopicPartition| {
            codes.get(&(&*name.topic, name.index)).map_or(Err(ErrorCode::NetworkException), |&code| from_code(code))
        };
        partitions.iter().map(outcome).collect()
    }

    /// As the coordinator: whether each partition has been added.
    pub(super) async fn verify(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
    ) -> Vec<Result<(), ErrorCode>> {
        let check = |shard: &mut Shard, cx: &mut Context<'_>| {
            let outcomes: Vec<_> = partitions.iter().map(|each| shard.verify(id, producer, each)).collect();
            let refusal = outcomes.iter().find_map(|outcome| outcome.err());
            refusal.map_or(Ok(()), |refusal| shard.back_refusal(cx, id, refusal)).map(|()| outcomes)
        };
        let verify = async { self.shard_of(id)?.perform(id, check).await };
        verify.await.unwrap_or_else(|error| vec![Err(error); partitions.len()])
    }

    /// As the coordinator: adds all the partitions or none.
    pub(super) async fn add(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        protocol: Protocol,
    ) -> Vec<Result<(), ErrorCode>> {
        self.add_if(id, producer, partitions, protocol, |_| Ok(())).await
    }

    /// Adds none unless each is `authorized`.
    pub(super) async fn add_if(
        &self,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        protocol: Protocol,
        authorized: impl Fn(&TopicPartition) -> Result<(), ErrorCode>,
    ) -> Vec<Result<(), ErrorCode>> {
        let image = self.services.image();
        let exists = |name: &TopicPartition| {
            image.partition_named(&name.topic, name.index).map(drop).ok_or(ErrorCode::UnknownTopicOrPartition)
        };
        let checks: Vec<_> = partitions.iter().map(|name| authorized(name).and_then(|()| exists(name))).collect();
        if checks.iter().any(Result::is_err) {
            return checks.into_iter().map(|check| check.and(Err(ErrorCode::OperationNotAttempted))).collect();
        }
        let add = async {
            self.shard_of(id)?
                .perform(id, |shard, cx| shard.add_partitions(cx, id, producer, partitions, protocol))
                .await
        };
        vec![add.await; partitions.len()]
    }
}
