//! What is kept up as the image changes, so that routine work need not visit every partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_metadata::{MetadataImage, Partition};
use ottla_protocol::{NodeId, PartitionId};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    /// The partitions of which the broker is the preferred leader.
    pub(crate) leaders: isize,
    pub(crate) replicas: isize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Loads(BTreeMap<NodeId, Load>);

impl Loads {
    pub(crate) fn of(&self, broker: NodeId) -> Load {
        self.0.get(&broker).copied().unwrap_or_default()
    }

    pub(crate) fn add(&mut self, replicas: &[NodeId], partitions: isize) {
        for (index, broker) in replicas.iter().enumerate() {
            let load = self.0.entry(*broker).or_default();
            load.replicas += partitions;
            load.leaders += if index == 0 { partitions } else { 0 };
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) offline: BTreeSet<PartitionId>,
    /// Those whose preferred replica is in sync, yet does not lead.
    pub(crate) displaced: BTreeSet<PartitionId>,
    pub(crate) loads: Loads,
    /// Each topic's name by its [`metric_name`].
    pub(crate) names: BTreeMap<String, Arc<str>>,
}

/// Kafka's metrics write a dot as an underscore, so it lets no two topics differ only in that.
pub(crate) fn metric_name(topic: &str) -> String {
    topic.replace('.', "_")
}

impl Tally {
    pub(crate) fn update(&mut self, older: &MetadataImage, newer: &MetadataImage) {
        let changes = newer.changes_since(older);
        for gone in changes.removed {
            self.forget(gone.id, &gone.state);
            self.names.remove(&metric_name(&gone.name.topic));
        }
        for change in changes.changed {
            match older.partition(change.id) {
                Some(before) => self.forget(change.id, before),
                None if change.id.index == 0 => {
                    drop(self.names.insert(metric_name(&change.name.topic), change.name.topic))
                }
                None => {}
            }
            self.count(change.id, &change.state);
        }
    }

    fn count(&mut self, id: PartitionId, partition: &Partition) {
        self.loads.add(&partition.replicas, 1);
        let preferred = partition.preferred_leader();
        if partition.leader.is_none() {
            self.offline.insert(id);
        } else if partition.leader != preferred && preferred.is_some_and(|replica| partition.isr.contains(&replica)) {
            self.displaced.insert(id);
        }
    }

    fn forget(&mut self, id: PartitionId, partition: &Partition) {
        self.loads.add(&partition.replicas, -1);
        self.offline.remove(&id);
        self.displaced.remove(&id);
    }
}
