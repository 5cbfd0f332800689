//! Bytes and records in and out: counted by each partition, and added up by topic when they are read.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What a partition has seen since the last reading.
#[derive(Default)]
pub(crate) struct Traffic {
    bytes_in: AtomicU64,
    records_in: AtomicU64,
    refused: AtomicU64,
    bytes_out: AtomicU64,
    replicated_bytes_out: AtomicU64,
}

/// What a topic has seen on this broker. It never falls, though partitions move away.
#[derive(Clone, Copy, Debug, Default)]
pub struct TrafficTotals {
    pub bytes_in: u64,
    pub records_in: u64,
    pub refused_batches: u64,
    /// To consumers.
    pub bytes_out: u64,
    pub replicated_bytes_out: u64,
}

impl Traffic {
    #[inline]
    pub(crate) fn note_produced(&self, bytes: usize, records: i32) {
        self.bytes_in.fetch_add(bytes as u64, Relaxed);
        self.records_in.fetch_add(records as u64, Relaxed);
    }

    pub(crate) fn note_refused(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn note_fetched(&self, bytes: usize, is_follower: bool) {
        (if is_follower { &self.replicated_bytes_out } else { &self.bytes_out }).fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn drain_into(&self, totals: &mut TrafficTotals) {
        totals.bytes_in += self.bytes_in.swap(0, Relaxed);
        totals.records_in += self.records_in.swap(0, Relaxed);
        totals.refused_batches += self.refused.swap(0, Relaxed);
        totals.bytes_out += self.bytes_out.swap(0, Relaxed);
        totals.replicated_bytes_out += self.replicated_bytes_out.swap(0, Relaxed);
    }
}
