//! Partitions that wait for a task, so that the task's work follows change and not the number of partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Partition;

#[derive(Clone, Copy)]
pub(super) enum Work {
    Sync,
    SyncLater,
    SyncDeferred,
    WriteBack,
    Propose,
    Tend,
    Repair,
    Resolve,
}

/// For each kind of [`Work`], whether a partition is on its queue.
#[derive(Default)]
pub(super) struct Queued([AtomicBool; 8]);

pub(super) struct Queue {
    work: Work,
    partitions: Mutex<Vec<Arc<Partition>>>,
    filled: Notify,
}

impl Queue {
    pub(super) fn new(work: Work) -> Self {
        Self { work, partitions: Mutex::default(), filled: Notify::new() }
    }

    /// Does nothing to a partition that is waiting already.
    #[inline]
    pub(super) fn push(&self, partition: &Arc<Partition>) {
        if !partition.queued.0[self.work as usize].swap(true, Ordering::AcqRel) {
            self.partitions.lock().push(partition.clone());
            self.filled.notify_one();
        }
    }

    /// Waits for a partition, and takes all that are there.
    pub(super) async fn take(&self) -> Vec<Arc<Partition>> {
        loop {
            self.filled.notified().await;
            let partitions = std::mem::take(&mut *self.partitions.lock());
            for partition in &partitions {
                partition.queued.0[self.work as usize].store(false, Ordering::Release);
            }
            if !partitions.is_empty() {
                return partitions;
            }
        }
    }
}
