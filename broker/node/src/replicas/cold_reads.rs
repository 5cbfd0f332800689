//! Keeps readers of old data from taking the disk threads and the descriptors that writes depend on.

use std::sync::{Arc, Weak};

use ottla_log::{File, FileRange};
use ottla_protocol::ErrorCode;
use ottla_settings::ConnectionLimits;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{Partition, Replicas};

/// Enough to keep a disk's queue full, and well below the threads that a host has.
const PARALLEL_MAX: usize = 12;
/// A read fails with `NotFound` if retention, compaction or a move replaces its segment after it was located. It is
/// located again up to this many times.
pub(super) const RELOCATIONS_MAX: usize = 8;

pub(super) struct ColdReads {
    threads: Semaphore,
    /// The files that replies have been given. Each stays open until its reply has been sent.
    lent: Mutex<Vec<Weak<dyn File>>>,
    lent_max: usize,
}

impl ColdReads {
    pub(super) fn new(limits: &ConnectionLimits) -> Self {
        // Half of the descriptors that connections leave over, by default.
        let lent_max = limits.count.map_or(0, |connections| connections / 6).clamp(128, 1 << 14);
        Self { threads: Semaphore::new(PARALLEL_MAX), lent: Mutex::default(), lent_max }
    }

    pub(super) fn may_lend(&self) -> bool {
        let mut lent = self.lent.lock();
        if lent.len() >= self.lent_max {
            lent.retain(|file| file.strong_count() > 0);
        }
        lent.len() < self.lent_max
    }

    pub(super) fn lend(&self, records: &FileRange) {
        // One that its log holds open takes no descriptor of its own.
        if Arc::strong_count(&records.file) == 1 {
            self.lent.lock().push(Arc::downgrade(&records.file));
        }
    }
}

impl Replicas {
    /// Runs `read` on a disk thread. A read on a stalled directory fails, and gives its permit to the other directories.
    pub(super) async fn run_cold_read<T: Send + 'static>(
        &self,
        partition: &Partition,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ErrorCode> {
        let at = partition.lock().directory;
        let run = async {
            let _permit = self.cold_reads.threads.acquire().await;
            self.env.on_disk_in(self.directory(at).path(), read).await
        };
        self.unless_stalled(at, run).await.ok_or(ErrorCode::KafkaStorageError)
    }
}
