//! Keeps the disk from filling up, so that retention, deletions and commits always have room to work.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use ottla_log::Space;

/// The journal and a round of checkpoints fit in this with room to spare.
const RESERVE_BYTES_MIN: u64 = 256 << 20;
const RESERVE_BYTES_MAX: u64 = 2 << 30;

/// The free space below which a volume of `total_bytes` rejects producers.
pub fn compute_reserve_bytes(total_bytes: u64) -> u64 {
    (total_bytes / 20).clamp(RESERVE_BYTES_MIN.min(total_bytes / 4), RESERVE_BYTES_MAX)
}

/// Free space as it was last measured, less what has been written since.
#[derive(Default)]
pub(super) struct Headroom {
    total: AtomicU64,
    free: AtomicI64,
    reserve: AtomicI64,
    was_full: AtomicBool,
    /// A write has failed with ENOSPC or EDQUOT. A quota need not show in the free space.
    has_run_out: AtomicBool,
}

impl Headroom {
    /// Returns whether producers are refused from now on, if that has changed.
    pub(super) fn measured(&self, Space { total, free }: Space) -> Option<bool> {
        let reserve = compute_reserve_bytes(total) as i64;
        self.total.store(total, Relaxed);
        self.free.store(free as i64, Relaxed);
        self.reserve.store(reserve, Relaxed);
        Some(!self.admits_producers()).filter(|&is_full| is_full != self.was_full.swap(is_full, Relaxed))
    }

    pub(super) fn space(&self) -> Space {
        Space { total: self.total.load(Relaxed), free: self.free.load(Relaxed).max(0) as u64 }
    }

    /// The journal's growth is not spent, so it must fit in what even followers leave.
    pub(super) fn for_journal(&self) -> u64 {
        self.reserve.load(Relaxed) as u64 / 2
    }

    /// Producers are refused while less than this is free.
    pub(super) fn get_reserve_bytes(&self) -> u64 {
        self.reserve.load(Relaxed) as u64
    }

    pub(super) fn note_out_of_space(&self) {
        self.has_run_out.store(true, Relaxed);
    }

    /// Whether the disk is nearly full, or a write has run out of space since the last call.
    pub(super) fn take_pressure(&self) -> bool {
        self.has_run_out.swap(false, Relaxed) || !self.admits_producers()
    }

    pub(super) fn spend(&self, bytes: usize) {
        self.free.fetch_sub(bytes as i64, Relaxed);
    }

    pub(super) fn admits_producers(&self) -> bool {
        self.free.load(Relaxed) >= self.reserve.load(Relaxed)
    }

    /// A follower goes on for longer, since its leader has accepted the records already.
    pub(super) fn admits_followers(&self) -> bool {
        self.free.load(Relaxed) >= self.reserve.load(Relaxed) / 2
    }
}
