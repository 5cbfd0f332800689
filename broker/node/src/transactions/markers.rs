//! Taking a coordinator's decision to the leaders of the transaction's partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ottla_coordinator::transaction::{Decision, by_topic};
use ottla_protocol::messages::WriteTxnMarkersRequest;
use ottla_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use ottla_protocol::transaction::{Marker, Outcome, Protocol};
use ottla_protocol::{ErrorCode, NodeId, OFFSETS_TOPIC, TopicPartition, from_code, text};
use tokio::time::{Instant, sleep};

use super::Services;
use super::hosted::{COMMIT_TIMEOUT, Hosted};

/// Most failures mean that a leader has yet to see the metadata that we have, which takes a moment.
const BACKOFF_MIN: Duration = Duration::from_millis(5);
const BACKOFF_MAX: Duration = Duration::from_millis(250);

/// Goes on until the transaction is complete, or the shard has moved and another coordinator does this.
pub(super) async fn carry_out(hosted: Arc<Hosted>, mut decision: Decision) {
    let mut backoff = BACKOFF_MIN;
    // No partition may hear of a decision that another coordinator could fail to find.
    let mut is_committed = false;
    while hosted.active().is_ok() {
        is_committed = is_committed || hosted.committed().await.is_ok();
        if is_committed {
            deliver(&hosted, &mut decision).await;
            let complete = || hosted.active()?.complete(&hosted, &decision.id);
            if decision.partitions.is_empty() && complete().is_ok() {
                return;
            }
        }
        sleep(backoff).await;
        backoff = (2 * backoff).min(BACKOFF_MAX);
    }
}

/// Tries each partition once, and takes those that need no marker any more out of the decision.
async fn deliver(hosted: &Hosted, decision: &mut Decision) {
    let (services, image) = (&hosted.services, hosted.services.image());
    let mut by_leader = BTreeMap::<NodeId, Vec<TopicPartition>>::new();
    decision.partitions.retain(|name| {
        // A deleted topic has no transaction to end.
        let Some((_, partition)) = image.partition_named(&name.topic, name.index) else { return false };
        partition.leader.into_iter().for_each(|leader| by_leader.entry(leader).or_default().push(name.clone()));
        true
    });
    let marker = Marker { producer: decision.producer, outcome: decision.outcome, coordinator_epoch: hosted.epoch };
    let deliveries = by_leader
        .into_iter()
        .map(|(leader, partitions)| services.send_markers(leader, marker, decision.protocol, partitions));
    for (partition, outcome) in join_all(deliveries).await.into_iter().flatten() {
        if outcome == Err(ErrorCode::InvalidProducerEpoch) {
            // Only a later transaction brings a later epoch, and that can have begun only after this marker.
            tracing::warn!(%partition, transaction = decision.id, "a marker was refused for its producer epoch");
        }
        if let Ok(()) | Err(ErrorCode::InvalidProducerEpoch) = outcome {
            decision.partitions.remove(&partition);
        }
    }
}

impl Services {
    /// The outcome for each partition that has one.
    async fn send_markers(
        &self,
        leader: NodeId,
        marker: Marker,
        protocol: Protocol,
        partitions: Vec<TopicPartition>,
    ) -> Vec<(TopicPartition, Result<(), ErrorCode>)> {
        if leader == self.settings.node_id {
            let outcomes = self.write_markers(partitions.iter().map(|name| (name.clone(), marker, protocol))).await;
            return partitions.into_iter().zip(outcomes).collect();
        }
        let topics = by_topic(&partitions).map(|(name, indexes)| {
            WritableTxnMarkerTopic::default().with_name(text(name).into()).with_partition_indexes(indexes)
        });
        let marker = WritableTxnMarker::default()
            .with_producer_id(marker.producer.id.0.into())
            .with_producer_epoch(marker.producer.epoch.0)
            .with_transaction_result(marker.outcome == Outcome::Commit)
            .with_coordinator_epoch(marker.coordinator_epoch.0)
            .with_transaction_version(protocol.level() as i8)
            .with_topics(topics.collect());
        let response = self.leaders.send(leader, &WriteTxnMarkersRequest::default().with_markers(vec![marker])).await;
        let topics = response.iter().flat_map(|response| &response.markers).flat_map(|marker| &marker.topics);
        let outcomes = topics.flat_map(|topic| {
            let name = |index| TopicPartition::new(topic.name.as_str(), index);
            topic.partitions.iter().map(move |each| (name(each.partition_index), from_code(each.error_code)))
        });
        outcomes.collect()
    }

    /// Writes markers to partitions that we lead, and waits until they are committed, with an outcome for each.
    pub(super) async fn write_markers(
        &self,
        markers: impl Iterator<Item = (TopicPartition, Marker, Protocol)>,
    ) -> Vec<Result<(), ErrorCode>> {
        let append = |(partition, marker, protocol): (TopicPartition, _, _)| match &*partition.topic {
            OFFSETS_TOPIC => self.groups.end_transaction(partition.index, marker, protocol),
            _ => self.replicas.append_marker(&partition, None, marker, protocol),
        };
        let (commits, deadline) = (markers.map(append).collect::<Vec<_>>(), Instant::now() + COMMIT_TIMEOUT);
        let mut outcomes = Vec::with_capacity(commits.len());
        for commit in commits {
            outcomes.push(async { commit?.wait_until(deadline).await }.await);
        }
        outcomes
    }
}
