//! A limit on a rate. What is used goes first and is paid for afterwards, since a request or a batch cannot be split.

use std::time::{Duration, Instant};

/// The longest wait that the protocol can name.
const DEBT_MAX: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Debug)]
pub struct Bucket {
    per_second: f64,
    /// For how long what goes unused is saved up.
    burst: Duration,
    /// What has been used and not paid for.
    used: f64,
    as_of: Instant,
}

impl Bucket {
    pub fn new(per_second: f64, burst: Duration, now: Instant) -> Self {
        Self { per_second, burst, used: 0.0, as_of: now }
    }

    pub fn per_second(&self) -> f64 {
        self.per_second
    }

    pub fn set_rate(&mut self, per_second: f64, now: Instant) {
        self.pay(now);
        self.per_second = per_second;
    }

    /// Returns the debt after it.
    pub fn spend(&mut self, amount: f64, now: Instant) -> Duration {
        self.pay(now);
        self.used += amount;
        self.debt(now)
    }

    /// How long until more may be used.
    pub fn debt(&mut self, now: Instant) -> Duration {
        self.pay(now);
        let owed = if self.used > 0.0 { self.used / self.per_second } else { 0.0 };
        Duration::try_from_secs_f64(owed).unwrap_or(DEBT_MAX).min(DEBT_MAX).saturating_sub(self.burst)
    }

    /// Whether a new one would be no different.
    pub(crate) fn is_settled(&mut self, now: Instant) -> bool {
        self.pay(now);
        self.used == 0.0
    }

    fn pay(&mut self, now: Instant) {
        let paid = now.saturating_duration_since(self.as_of).as_secs_f64() * self.per_second;
        (self.used, self.as_of) = ((self.used - paid).max(0.0), now.max(self.as_of));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_waits_out_each_debt_gets_the_rate_and_one_burst() {
        let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
        let (mut bucket, mut now, mut total) = (Bucket::new(1000.0, Duration::from_secs(1), start), start, 0.0);
        while now - start < Duration::from_secs(100) {
            let amount = random.f64() * 3000.0;
            (now, total) = (now + bucket.spend(amount, now), total + amount);
        }
        assert!((total - 1000.0 * ((now - start).as_secs_f64() + 1.0)).abs() < 1.0);
    }
}
