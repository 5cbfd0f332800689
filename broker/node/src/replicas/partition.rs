//! A replica, with the locks that guard it.

use std::sync::Arc;

use ottla_protocol::{PartitionId, TopicPartition};
use parking_lot::{Mutex, MutexGuard};

use super::Replica;
use super::queue::Queued;
use crate::metrics::Traffic;

/// Locks are taken in this order: the directories' `listing`, a future's log, `maintenance`, the journal's, the replica's.
pub(super) struct Partition {
    pub(super) id: PartitionId,
    pub(super) name: TopicPartition,
    /// Held on a disk thread through a flush, a truncation, a deletion or a change of directory, which must not overlap.
    pub(super) maintenance: Mutex<()>,
    pub(super) queued: Queued,
    pub(super) traffic: Traffic,
    replica: Mutex<Replica>,
}

impl Partition {
    pub(super) fn new(id: PartitionId, name: TopicPartition, replica: Replica) -> Arc<Self> {
        Arc::new(Self {
            id,
            name,
            maintenance: Mutex::new(()),
            queued: Queued::default(),
            traffic: Traffic::default(),
            replica: Mutex::new(replica),
        })
    }

    /// To look. A change goes through [`super::Replicas::step`].
    pub(super) fn lock(&self) -> MutexGuard<'_, Replica> {
        self.replica.lock()
    }
}
