//! The one source of chance.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

#[derive(Clone)]
pub(crate) struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }

    pub(crate) fn bits(&self) -> u128 {
        self.0.lock().u128(..)
    }

    pub(crate) fn below(&self, limit: usize) -> usize {
        self.0.lock().usize(..limit)
    }

    pub(crate) fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub(crate) fn pick<T: Copy>(&self, among: &[T]) -> T {
        among[self.below(among.len())]
    }

    pub(crate) fn shuffled<T>(&self, mut items: Vec<T>) -> Vec<T> {
        self.0.lock().shuffle(&mut items);
        items
    }

    /// Zero does not yield.
    pub(crate) async fn pause(&self, millis: RangeInclusive<u64>) {
        let millis = self.0.lock().u64(millis);
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
    }
}
