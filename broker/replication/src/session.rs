//! A follower's side of a fetch session (KIP-227): after the first request, only what has changed is sent.

use std::collections::BTreeSet;

use ottla_protocol::fetch::{NEW_SESSION, Position, next_session_epoch};
use ottla_protocol::{PartitionId, TopicKey};
use rustc_hash::FxHashMap;

/// The session's part of the next request.
#[derive(Debug, PartialEq, Eq)]
pub struct SessionStep {
    pub id: i32,
    pub epoch: i32,
    pub partitions: Vec<(TopicKey, i32, Position)>,
    pub forgotten: Vec<(TopicKey, i32)>,
}

#[derive(Debug, Default)]
pub struct FollowerSession {
    id: i32,
    epoch: i32,
    positions: FxHashMap<PartitionId, Position>,
    /// What the leader does not know yet. One without a position is to be forgotten.
    changed: BTreeSet<PartitionId>,
    /// Turns the list of a full request, or its first partitions could starve the rest.
    rotation: usize,
}

impl FollowerSession {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub fn position(&self, partition: PartitionId) -> Option<Position> {
        self.positions.get(&partition).copied()
    }

    pub fn set(&mut self, partition: PartitionId, position: Position) {
        if self.positions.insert(partition, position) != Some(position) {
            self.changed.insert(partition);
        }
    }

    pub fn forget(&mut self, partition: PartitionId) {
        if self.positions.remove(&partition).is_some() {
            self.changed.insert(partition);
        }
    }

    /// Follow this with [`Self::answered`] or [`Self::restart`].
    pub fn step(&mut self) -> SessionStep {
        let mut step = SessionStep { id: self.id, epoch: self.epoch, partitions: Vec::new(), forgotten: Vec::new() };
        let changed = std::mem::take(&mut self.changed);
        if self.epoch == NEW_SESSION {
            step.partitions.extend(self.positions.iter().map(|(id, &at)| (TopicKey::Id(id.topic), id.index, at)));
            step.partitions.sort_unstable_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
            step.partitions.rotate_left(self.rotation.checked_rem(self.positions.len()).unwrap_or(0));
            self.rotation += 1;
            return step;
        }
        for id in changed {
            match self.positions.get(&id) {
                Some(&position) => step.partitions.push((TopicKey::Id(id.topic), id.index, position)),
                None => step.forgotten.push((TopicKey::Id(id.topic), id.index)),
            }
        }
        step
    }

    /// An id of 0 means that the leader keeps no session for us.
    pub fn answered(&mut self, id: i32) {
        (self.id, self.epoch) = (id, if id == 0 { NEW_SESSION } else { next_session_epoch(self.epoch) });
    }

    /// The next request lists everything, and closes the old session if the leader still has it.
    pub fn restart(&mut self) {
        self.epoch = NEW_SESSION;
    }
}
