//! Counts the records that a change of retention would delete.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use ottla_client::Address;
use ottla_client::admin::{Isolation, OffsetQuery, Outcome};
use ottla_operator_plan::live::Metadata;
use ottla_operator_plan::retention::{RecordCount, RecordQuery};
use ottla_protocol::TopicPartition;

use super::Kafka;

impl Kafka {
    /// By partition index. A query is left out unless the leader of each of its partitions has answered.
    pub(crate) async fn count_records(
        &self,
        metadata: &Metadata,
        queries: Vec<RecordQuery>,
    ) -> BTreeMap<RecordQuery, Vec<RecordCount>> {
        let list_partitions = |query: &RecordQuery| {
            let partitions = metadata.topics.get(&query.topic).into_iter().flat_map(|topic| &topic.partitions);
            let partitions = (0..).zip(partitions);
            Vec::from_iter(partitions.map(|(index, it)| (TopicPartition::new(query.topic.as_str(), index), it.leader)))
        };
        // By leader and retention. A set, because ListOffsets rejects a repeated partition.
        let mut batches = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for query in BTreeSet::from_iter(&queries) {
            for (partition, leader) in list_partitions(query) {
                batches.entry(leader).or_default().entry(query.retention_ms).or_default().push(partition);
            }
        }
        let answers = metadata.brokers.iter().filter_map(|broker| {
            let batches = batches.get(&Some(broker.id))?;
            Some(self.count_on_leader(&broker.address, batches))
        });
        let counts: BTreeMap<_, _> = join_all(answers).await.into_iter().flatten().flatten().collect();
        let results = queries.iter().filter_map(|query| {
            let partitions = list_partitions(query).into_iter();
            let found = partitions.map(|(partition, _)| counts.get(&(partition, query.retention_ms)).copied());
            Some((query.clone(), found.collect::<Option<_>>()?))
        });
        results.collect()
    }

    async fn count_on_leader(
        &self,
        address: &Address,
        partitions_by_retention: &BTreeMap<Option<u64>, Vec<TopicPartition>>,
    ) -> Outcome<Vec<((TopicPartition, Option<u64>), RecordCount)>> {
        let (mut leader, mut counts) = (self.connect(address).await?, Vec::new());
        for (&retention_ms, partitions) in partitions_by_retention {
            let starts = leader.list_offsets(partitions, OffsetQuery::Start).await?;
            let ends = leader.list_offsets(partitions, OffsetQuery::End(Isolation::Uncommitted)).await?;
            let first_retained = match retention_ms {
                Some(millis) => {
                    let cutoff = Timestamp::now().as_millisecond().saturating_sub_unsigned(millis);
                    leader.list_offsets(partitions, OffsetQuery::Time(ottla_protocol::Timestamp(cutoff))).await?
                }
                None => starts.clone(),
            };
            for (partition, offsets) in partitions.iter().zip(starts.into_iter().zip(ends).zip(first_retained)) {
                let ((Ok(Some(start)), Ok(Some(end))), Ok(first_retained)) = offsets else { continue };
                let stored = (end.0 - start.0).max(0) as u64;
                let expired = first_retained.map_or(stored, |offset| stored.min((offset.0 - start.0).max(0) as u64));
                counts.push(((partition.clone(), retention_ms), RecordCount { stored, expired }));
            }
        }
        Ok(counts)
    }
}
