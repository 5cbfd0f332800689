//! A histogram of durations that takes two additions to record one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The upper bound of each bucket but the last, inclusive.
const BOUNDS_MICROS: [u64; 14] =
    [100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000, 2_500_000, 10_000_000];
const BUCKETS: usize = BOUNDS_MICROS.len() + 1;

#[derive(Default)]
pub(crate) struct Latency {
    counts: [AtomicU64; BUCKETS],
    sum_micros: AtomicU64,
}

/// What some [`Latency`]s have recorded together.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    pub sum: Duration,
}

impl Latency {
    #[inline]
    pub(crate) fn record(&self, duration: Duration) {
        let micros = duration.as_micros() as u64;
        self.counts[BOUNDS_MICROS.partition_point(|&bound| bound < micros)].fetch_add(1, Relaxed);
        self.sum_micros.fetch_add(micros, Relaxed);
    }
}

impl<'a> FromIterator<&'a Latency> for Histogram {
    fn from_iter<I: IntoIterator<Item = &'a Latency>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.counts.iter_mut().zip(&part.counts).for_each(|(count, more)| *count += more.load(Relaxed));
            all.sum += Duration::from_micros(part.sum_micros.load(Relaxed));
        }
        all
    }
}

impl Histogram {
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's upper bound, which the last lacks, and how many fell into it and none before.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        BOUNDS_MICROS.iter().map(|&bound| Some(Duration::from_micros(bound))).chain([None]).zip(self.counts)
    }
}

#[test]
fn a_bound_belongs_to_its_bucket() {
    let latency = Latency::default();
    [0, 100, 101, 60_000_000].into_iter().for_each(|micros| latency.record(Duration::from_micros(micros)));
    let histogram = Histogram::from_iter([&latency, &latency]);
    let filled: Vec<_> = histogram.buckets().filter(|&(_, count)| count > 0).collect();
    assert_eq!(filled, [(Some(Duration::from_micros(100)), 4), (Some(Duration::from_micros(250)), 2), (None, 2)]);
    assert_eq!(histogram.sum, 2 * Duration::from_micros(60_000_201));
}
