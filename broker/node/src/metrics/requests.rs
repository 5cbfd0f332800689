//! The requests of one listener, by API. Each thread counts in memory of its own.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ottla_protocol::ApiKey;

use super::{Histogram, Latency};

/// Kafka's keys are all below this.
const KEYS: usize = 128;
/// Threads beyond these share, which is slower and just as right.
const STRIPES: usize = 64;

thread_local! {
    static STRIPE: usize = {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        THREADS.fetch_add(1, Relaxed) % STRIPES
    };
}

pub(crate) struct RequestMeter {
    /// Each is made when a thread first needs it.
    stripes: [OnceLock<Box<[Latency]>>; STRIPES],
    pub(crate) connections: AtomicUsize,
}

/// Counts a connection for as long as it lives.
pub(crate) struct Connected<'a>(&'a RequestMeter);

impl Default for RequestMeter {
    fn default() -> Self {
        Self { stripes: [const { OnceLock::new() }; STRIPES], connections: AtomicUsize::new(0) }
    }
}

impl RequestMeter {
    pub(crate) fn connected(&self) -> Connected<'_> {
        self.connections.fetch_add(1, Relaxed);
        Connected(self)
    }

    /// The APIs that have been used.
    pub(super) fn read(&self) -> Vec<(ApiKey, Histogram)> {
        let stripes = || self.stripes.iter().filter_map(OnceLock::get);
        let all = (0..KEYS).filter_map(|key| {
            Some((ApiKey::try_from(key as i16).ok()?, stripes().map(|stripe| &stripe[key]).collect::<Histogram>()))
        });
        all.filter(|(_, histogram)| histogram.count() > 0).collect()
    }
}

impl Connected<'_> {
    #[inline]
    pub(crate) fn served(&self, key: u16, took: Duration) {
        let stripe = self.0.stripes[STRIPE.with(|stripe| *stripe)]
            .get_or_init(|| (0..KEYS).map(|_| Latency::default()).collect());
        stripe.get(usize::from(key)).into_iter().for_each(|latency| latency.record(took));
    }
}

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}
