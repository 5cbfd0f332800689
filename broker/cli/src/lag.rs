//! How far consumer groups are behind.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::join_all;
use ottla_client::admin::{GroupListing, Isolation, Metadata, OffsetQuery};
use ottla_protocol::{Offset, TopicPartition};

use crate::Cluster;

pub(crate) type Offsets = BTreeMap<TopicPartition, Offset>;

pub(crate) struct GroupProgress {
    pub(crate) listing: GroupListing,
    pub(crate) committed: Offsets,
}

/// The groups of each broker, or why it did not say.
pub(crate) async fn groups_by_broker(cluster: &Cluster, metadata: &Metadata) -> Vec<Result<Vec<GroupProgress>>> {
    let answers = metadata.brokers.values().map(async |address| {
        cluster
            .at(address, async |broker| {
                let listings = broker.list_groups().await?;
                let ids: Vec<_> = listings.iter().map(|listing| listing.id.clone()).collect();
                let offsets = if ids.is_empty() { Vec::new() } else { broker.committed_offsets(&ids).await? };
                // A share group has no offsets of this kind, and one that has just gone has none at all.
                let groups = listings.into_iter().zip(offsets.into_iter().map(Result::unwrap_or_default));
                Ok(groups.map(|(listing, committed)| GroupProgress { listing, committed }).collect())
            })
            .await
    });
    join_all(answers).await
}

/// Asked after the committed offsets, so that no group seems to be ahead of its topic.
pub(crate) async fn ends<'a>(
    cluster: &Cluster,
    metadata: &Metadata,
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> Offsets {
    let partitions: BTreeSet<_> = partitions.into_iter().cloned().collect();
    cluster.known_offsets(metadata, partitions, OffsetQuery::End(Isolation::Uncommitted)).await
}

/// The lag in one partition, if both of its offsets are known.
pub(crate) fn of_partition(partition: &TopicPartition, committed: &Offsets, ends: &Offsets) -> Option<u64> {
    Some((*ends.get(partition)? - *committed.get(partition)?).max(0) as u64)
}

/// Unknown if that of any partition is, since a sum of the rest would look better than the truth.
pub(crate) fn total(committed: &Offsets, ends: &Offsets) -> Option<u64> {
    committed.keys().map(|partition| of_partition(partition, committed, ends)).sum()
}

pub(crate) fn topics(committed: &Offsets) -> BTreeSet<&str> {
    committed.keys().map(|partition| &*partition.topic).collect()
}
