//! The quotas of one connection. A client that goes over one is told for how long, and is not heard meanwhile (KIP-219).

use std::time::{Duration, Instant};

use ottla_metadata::quotas::{Quota, Quotas};
use ottla_security::{Buckets, SharedBucket, Subject};
use parking_lot::Mutex;

use crate::env::now;

const METERED: [Quota; 3] = [Quota::Produce, Quota::Fetch, Quota::Request];
/// Most replies cannot tell of this wait, so it stays well within what clients give a request.
const REQUEST_PAUSE_MAX: Duration = Duration::from_secs(1);

/// Empty, and all but free, while no quota is set.
#[derive(Debug, Default)]
pub(crate) struct Throttle(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    plan: Option<Box<Plan>>,
    muted_until: Option<Instant>,
    is_exempt: bool,
    /// While the connection's task runs under a quota of time.
    running_since: Option<Instant>,
}

/// The buckets for a client id under some quotas.
#[derive(Debug)]
struct Plan {
    quotas: Quotas,
    client_id: String,
    buckets: [Option<SharedBucket>; METERED.len()],
}

impl State {
    fn bucket(&self, quota: Quota) -> Option<&SharedBucket> {
        self.plan.as_ref()?.buckets[METERED.iter().position(|&metered| metered == quota)?].as_ref()
    }

    fn charge(&mut self, quota: Quota, amount: f64) {
        let Some(bucket) = self.bucket(quota) else { return };
        let (now, pause_max) = (now(), if quota == Quota::Request { REQUEST_PAUSE_MAX } else { Duration::MAX });
        let debt = bucket.lock().spend(amount, now).min(pause_max);
        if !debt.is_zero() {
            self.muted_until = self.muted_until.max(Some(now + debt));
        }
    }

    fn charge_time(&mut self, goes_on: bool) {
        if let Some(since) = self.running_since.take() {
            self.charge(Quota::Request, 100.0 * (now() - since).as_secs_f64());
        }
        self.running_since = self.bucket(Quota::Request).filter(|_| goes_on).map(|_| now());
    }
}

impl Throttle {
    /// Finds the quotas that hold for the request that is about to begin.
    pub(crate) fn prepare(&self, buckets: &Buckets, quotas: &Quotas, subject: &Subject, client_id: &str) {
        let state = &mut *self.0.lock();
        if quotas.is_empty() || state.is_exempt {
            state.plan = None;
        } else if !state.plan.as_ref().is_some_and(|plan| plan.quotas.is(quotas) && plan.client_id == client_id) {
            let (_, user) = subject.principal.parts();
            let buckets = METERED.map(|quota| buckets.of_client(quotas, quota, user, client_id, now()));
            state.plan = Some(Box::new(Plan { quotas: quotas.clone(), client_id: client_id.to_owned(), buckets }));
        }
    }

    /// For a connection that has shown itself to be another broker's, which a default quota must not slow.
    pub(crate) fn exempt(&self) {
        *self.0.lock() = State { is_exempt: true, ..State::default() };
    }

    /// The rate and the debt, if the quota is set.
    pub(crate) fn standing(&self, quota: Quota) -> Option<(f64, Duration)> {
        let state = self.0.lock();
        let mut bucket = state.bucket(quota)?.lock();
        Some((bucket.per_second(), bucket.debt(now())))
    }

    pub(crate) fn charge(&self, quota: Quota, amount: f64) {
        self.0.lock().charge(quota, amount);
    }

    pub(crate) fn muted_until(&self) -> Option<Instant> {
        let state = &mut *self.0.lock();
        state.muted_until.take_if(|until| *until <= now());
        state.muted_until
    }

    /// What a reply says of it.
    pub(crate) fn millis(&self) -> i32 {
        let state = &mut *self.0.lock();
        state.charge_time(true);
        state.muted_until.map_or(0, |until| until.saturating_duration_since(now()).as_millis() as i32)
    }

    /// Runs a connection's task, and charges the time that its thread spends on it.
    pub(crate) async fn time<T>(&self, task: impl Future<Output = T>) -> T {
        let mut task = std::pin::pin!(task);
        std::future::poll_fn(|cx| {
            self.0.lock().charge_time(true);
            let polled = task.as_mut().poll(cx);
            self.0.lock().charge_time(false);
            polled
        })
        .await
    }
}
