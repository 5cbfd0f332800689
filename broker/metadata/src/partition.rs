//! One partition's replicas and leadership.

use ottla_protocol::{DirectoryId, LeaderEpoch, NodeId, PartitionEpoch, PartitionId};

use crate::records::{LeaderChange, PartitionChangeRecord, PartitionRecord};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    /// In order of preference for leading.
    pub replicas: Vec<NodeId>,
    /// Where each of `replicas` keeps its copy.
    pub directories: Vec<DirectoryId>,
    pub isr: Vec<NodeId>,
    /// Out of the ISR, yet holding all that is committed: they left while the high watermark stood still (KIP-966).
    pub elr: Vec<NodeId>,
    /// The last leader, while the partition has none.
    pub last_known_elr: Vec<NodeId>,
    pub removing_replicas: Vec<NodeId>,
    pub adding_replicas: Vec<NodeId>,
    pub leader: Option<NodeId>,
    /// The leader was elected uncleanly, and has yet to report that it has recovered (KIP-704).
    pub recovering: bool,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
}

impl Partition {
    pub fn preferred_leader(&self) -> Option<NodeId> {
        self.replicas.first().copied()
    }

    pub fn is_reassigning(&self) -> bool {
        !self.adding_replicas.is_empty() || !self.removing_replicas.is_empty()
    }

    /// How many replicas must be in sync under this `min.insync.replicas`. Those being added do not raise the cap, or
    /// moving a partition of one replica would stop its writes.
    pub fn min_isr(&self, setting: usize) -> usize {
        setting.min(self.replicas.len().saturating_sub(self.adding_replicas.len())).max(1)
    }

    /// The directory that holds `replica`'s copy.
    pub fn directory(&self, replica: NodeId) -> Option<DirectoryId> {
        self.replicas.iter().zip(&self.directories).find(|(id, _)| **id == replica).map(|(_, directory)| *directory)
    }

    /// Whether `replica` has reported that it may lack committed records, or that its directory is gone.
    pub fn is_lost(&self, replica: NodeId) -> bool {
        self.directory(replica) == Some(DirectoryId::LOST)
    }

    /// The replicas that are known to hold every committed record. Without an ELR, the last member of the ISR stays
    /// there even if it is lost.
    pub fn complete_replicas(&self) -> impl Iterator<Item = NodeId> {
        self.isr.iter().chain(&self.elr).copied().filter(|&replica| !self.is_lost(replica))
    }

    pub(crate) fn from_record(record: &PartitionRecord) -> Self {
        let mut directories = record.directories.clone();
        directories.resize(record.replicas.len(), DirectoryId::ZERO);
        Self {
            replicas: record.replicas.clone(),
            directories,
            isr: record.isr.clone(),
            elr: record.eligible_leader_replicas.clone().unwrap_or_default(),
            last_known_elr: record.last_known_elr.clone().unwrap_or_default(),
            removing_replicas: record.removing_replicas.clone(),
            adding_replicas: record.adding_replicas.clone(),
            leader: record.leader,
            recovering: record.leader_recovery_state == 1,
            leader_epoch: record.leader_epoch,
            partition_epoch: record.partition_epoch,
        }
    }

    pub fn to_record(&self, id: PartitionId) -> PartitionRecord {
        let unless_empty = |nodes: &Vec<NodeId>| (!nodes.is_empty()).then(|| nodes.clone());
        PartitionRecord {
            index: id.index,
            topic_id: id.topic,
            replicas: self.replicas.clone(),
            isr: self.isr.clone(),
            removing_replicas: self.removing_replicas.clone(),
            adding_replicas: self.adding_replicas.clone(),
            leader: self.leader,
            leader_recovery_state: self.recovering.into(),
            leader_epoch: self.leader_epoch,
            partition_epoch: self.partition_epoch,
            directories: self.directories.clone(),
            eligible_leader_replicas: unless_empty(&self.elr),
            last_known_elr: unless_empty(&self.last_known_elr),
        }
    }

    /// The epochs are in no change record: every node counts them for itself.
    pub fn apply(&mut self, change: &PartitionChangeRecord) {
        fn set<T: Clone>(field: &mut Vec<T>, value: &Option<Vec<T>>) {
            if let Some(value) = value {
                field.clone_from(value);
            }
        }
        set(&mut self.replicas, &change.replicas);
        set(&mut self.directories, &change.directories);
        self.directories.resize(self.replicas.len(), DirectoryId::ZERO);
        set(&mut self.isr, &change.isr);
        set(&mut self.elr, &change.eligible_leader_replicas);
        set(&mut self.last_known_elr, &change.last_known_elr);
        set(&mut self.removing_replicas, &change.removing_replicas);
        set(&mut self.adding_replicas, &change.adding_replicas);
        if let LeaderChange::To(leader) = change.leader {
            self.leader = leader;
            self.leader_epoch.0 = self.leader_epoch.0.wrapping_add(1);
        }
        if change.leader_recovery_state >= 0 {
            self.recovering = change.leader_recovery_state == 1;
        }
        self.partition_epoch.0 = self.partition_epoch.0.wrapping_add(1);
    }
}
