//! What the scrubber and the repairs have found.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub(crate) struct IntegrityMeters {
    pub(crate) checked_bytes: AtomicU64,
    pub(crate) scrub_passes: AtomicU64,
    pub(crate) damaged_files: AtomicU64,
    pub(crate) lost_offsets: AtomicU64,
}

/// The counters are since the node started.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntegrityMetrics {
    pub checked_bytes: u64,
    pub scrub_passes: u64,
    pub damaged_files: u64,
    pub lost_offsets: u64,
    /// Those that are incomplete or wait for a repair.
    pub damaged_replicas: usize,
    /// The followers whose leader lacks records below their high watermark.
    pub diverged_replicas: usize,
}

impl IntegrityMeters {
    pub(crate) fn read(&self) -> IntegrityMetrics {
        IntegrityMetrics {
            checked_bytes: self.checked_bytes.load(Relaxed),
            scrub_passes: self.scrub_passes.load(Relaxed),
            damaged_files: self.damaged_files.load(Relaxed),
            lost_offsets: self.lost_offsets.load(Relaxed),
            ..IntegrityMetrics::default()
        }
    }
}
