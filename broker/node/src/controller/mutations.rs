//! The quota on partitions that are created or deleted (KIP-599).

use std::time::Duration;

use ottla_controller::{PARTITIONS_PER_REQUEST_MAX, Rejection};
use ottla_metadata::quotas::Quota;
use ottla_security::SharedBucket;

use super::Controller;
use crate::call::Call;
use crate::env::now;

/// Within what a forwarding broker waits at least.
const PAUSE_MAX: Duration = Duration::from_secs(4);

pub(super) struct Mutations {
    bucket: Option<SharedBucket>,
    can_refuse: bool,
    /// Charged ahead of the decision, so that requests in flight see each other.
    reserved: f64,
}

impl Mutations {
    /// A client of a version before `refusable_since` would not know a refusal, so it is kept waiting instead.
    pub(super) async fn of(cx: &Controller, call: &Call, refusable_since: i16) -> Self {
        let (image, (_, user)) = (cx.quorum.metadata().borrow().clone(), call.peer.subject().principal.parts());
        let bucket = cx.env.security().buckets.of_client(image.quotas(), Quota::Mutation, user, &call.client_id, now());
        let debt = bucket.as_ref().map(|bucket| bucket.lock().debt(now())).filter(|debt| !debt.is_zero());
        if let Some(debt) = debt.filter(|_| call.version() < refusable_since) {
            tokio::time::sleep(debt.min(PAUSE_MAX)).await;
        }
        Self { bucket, can_refuse: call.version() >= refusable_since, reserved: 0.0 }
    }

    /// Lets one topic's change go ahead, which is expected to touch so many partitions.
    pub(super) fn admit(&mut self, partitions: i32) -> Result<(), Rejection> {
        let Some(mut bucket) = self.bucket.as_ref().filter(|_| partitions > 0).map(|bucket| bucket.lock()) else {
            return Ok(());
        };
        if self.can_refuse && !bucket.debt(now()).is_zero() {
            return Err(Rejection::Throttled);
        }
        let expected = f64::from(partitions).min(PARTITIONS_PER_REQUEST_MAX as f64);
        bucket.spend(expected, now());
        self.reserved += expected;
        Ok(())
    }

    /// Takes the number that were touched. Returns the milliseconds for which the client should ask for no more.
    pub(super) fn charge(self, partitions: usize) -> i32 {
        self.bucket.map_or(0, |bucket| bucket.lock().spend(partitions as f64 - self.reserved, now()).as_millis() as i32)
    }
}
