//! What differs between two images.

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use ottla_protocol::{NodeId, PartitionId, TopicPartition};

use crate::{ConfigResource, MetadataImage, Partition};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionChange {
    pub id: PartitionId,
    pub name: TopicPartition,
    /// For a removed partition, its last state.
    pub state: Arc<Partition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Act on these first: a new topic may have taken the name of one that is gone.
    pub removed: Vec<PartitionChange>,
    /// New partitions too.
    pub changed: Vec<PartitionChange>,
    /// The topics that exist and whose own settings differ.
    pub topic_configs: Vec<Arc<str>>,
    /// Whether the settings of any broker, or the cluster's defaults, differ. That may touch every topic.
    pub broker_configs: bool,
    /// The brokers whose registration is new, changed or gone.
    pub brokers: Vec<NodeId>,
}

impl MetadataImage {
    /// Skips what the two images share, so it costs by what changed if this one was replayed from `older`.
    pub fn changes_since(&self, older: &Self) -> Changes {
        let mut changes = Changes::default();
        for &id in differing(&older.partitions, &self.partitions) {
            let (image, list) =
                if self.partition(id).is_some() { (self, &mut changes.changed) } else { (older, &mut changes.removed) };
            let name = image.name_of(id).expect("a partition has a topic");
            list.push(PartitionChange { id, name, state: image.partitions[&id].clone() });
        }
        for resource in differing(&older.configs, &self.configs) {
            match resource.kind {
                ConfigResource::BROKER => changes.broker_configs = true,
                ConfigResource::TOPIC => {
                    changes.topic_configs.extend(self.topic_named(&resource.name).map(|topic| topic.name.clone()));
                }
                _ => {}
            }
        }
        changes.brokers = differing(&older.brokers, &self.brokers).copied().collect();
        changes
    }
}

fn differing<'a, K: Ord, V: PartialEq>(old: &'a OrdMap<K, V>, new: &'a OrdMap<K, V>) -> impl Iterator<Item = &'a K> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, _) | DiffItem::Remove(key, _) | DiffItem::Update { new: (key, _), .. } => key,
    })
}
