//! What one member holds, and its next step towards its target.
//!
//! A member gives up what it must before it moves to the target's epoch, and gets a partition only once nobody else
//! holds that. So no partition ever has two owners, and no member waits for one that it does not need.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{PartitionId, TopicId};

pub type Partitions = BTreeSet<PartitionId>;

/// Each topic with the indexes of its partitions.
pub fn by_topic(partitions: impl IntoIterator<Item = PartitionId>) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.into_iter().for_each(|id| topics.entry(id.topic).or_default().push(id.index));
    topics.into_iter()
}

/// Numbered as in the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Stable = 0,
    /// It has yet to confirm that it has let some partitions go.
    Revoking = 1,
    /// Others still hold some of its target.
    Waiting = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holding {
    pub epoch: i32,
    /// Still accepted, since the reply that announced `epoch` may have been lost.
    pub previous_epoch: i32,
    pub progress: Progress,
    /// Each with the epoch in which it was assigned.
    pub assigned: BTreeMap<PartitionId, i32>,
    pub revoking: BTreeMap<PartitionId, i32>,
}

impl Holding {
    pub(super) const NOTHING: Self = Self {
        epoch: 0,
        previous_epoch: -1,
        progress: Progress::Stable,
        assigned: BTreeMap::new(),
        revoking: BTreeMap::new(),
    };

    pub(super) fn partitions(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub(super) fn has_reached(&self, target_epoch: i32) -> bool {
        self.progress == Progress::Stable && self.epoch == target_epoch
    }

    /// None if nothing changes. `owned` is what the member says it has, if it says.
    pub(super) fn step(
        &self,
        target_epoch: i32,
        target: &Partitions,
        owned: Option<&Partitions>,
        is_free: impl Fn(&PartitionId) -> bool,
    ) -> Option<Self> {
        let may_own =
            |held: &BTreeMap<PartitionId, i32>| held.keys().any(|id| owned.is_none_or(|owned| owned.contains(id)));
        if self.has_reached(target_epoch) || may_own(&self.revoking) {
            return None;
        }
        let (mut assigned, revoking): (BTreeMap<_, _>, _) =
            self.assigned.iter().partition(|(id, _)| target.contains(id));
        if may_own(&revoking) {
            return Some(Self { progress: Progress::Revoking, assigned, revoking, ..*self });
        }
        for id in target.iter().filter(|id| is_free(id)) {
            assigned.entry(*id).or_insert(target_epoch);
        }
        let next = Self {
            epoch: target_epoch,
            previous_epoch: if target_epoch == self.epoch { self.previous_epoch } else { self.epoch },
            progress: if assigned.len() == target.len() { Progress::Stable } else { Progress::Waiting },
            assigned,
            revoking: BTreeMap::new(),
        };
        (next != *self).then_some(next)
    }
}
