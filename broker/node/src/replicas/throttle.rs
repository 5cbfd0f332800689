//! Replication throttles (KIP-73), for replicas that are catching up. One that is in sync is never held back.

use std::time::{Duration, Instant};

use ottla_security::Bucket;
use ottla_settings::ThrottleRates;
use parking_lot::Mutex;

/// However slow the rate was, a new one takes effect within this time.
const RECHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Throttles {
    pub(super) leader: Throttle,
    pub(super) follower: Throttle,
    /// Between our own directories.
    pub(super) moves: Throttle,
}

impl Throttles {
    pub(super) fn set(&self, rates: ThrottleRates, now: Instant) {
        self.leader.set(rates.leader, now);
        self.follower.set(rates.follower, now);
        self.moves.set(rates.moves, now);
    }
}

#[derive(Default)]
pub(super) struct Throttle(Mutex<Option<Bucket>>);

impl Throttle {
    fn set(&self, rate: Option<u64>, now: Instant) {
        let bucket = &mut *self.0.lock();
        match rate.map(|rate| rate as f64) {
            Some(rate) => bucket.get_or_insert_with(|| Bucket::new(rate, Duration::ZERO, now)).set_rate(rate, now),
            None => *bucket = None,
        }
    }

    pub(super) fn spend(&self, bytes: usize, now: Instant) {
        if let Some(bucket) = &mut *self.0.lock() {
            bucket.spend(bytes as f64, now);
        }
    }

    /// When to ask again, unless bytes may go now.
    pub(super) fn held_until(&self, now: Instant) -> Option<Instant> {
        let debt = self.0.lock().as_mut()?.debt(now);
        (!debt.is_zero()).then(|| now + debt.min(RECHECK))
    }
}
