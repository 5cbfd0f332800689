//! Those who wait on a replica: fetches for news, and writes for the high watermark.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ottla_protocol::{ErrorCode, Offset};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

/// Where a fetch session learns which of its slots have news.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) slots: Mutex<Vec<usize>>,
    pub(super) wake: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watcher {
    Consumer,
    Follower,
    /// A follower that may have consumers of its own.
    ServingFollower,
}

/// One slot's interest in one replica.
pub(super) struct Watch {
    inbox: Arc<Inbox>,
    slot: usize,
    watcher: Watcher,
    /// The slot is in the inbox, or about to be looked at.
    marked: AtomicBool,
}

impl Watch {
    pub(super) fn new(inbox: Arc<Inbox>, slot: usize, watcher: Watcher) -> Arc<Self> {
        Arc::new(Self { inbox, slot, watcher, marked: AtomicBool::new(false) })
    }

    /// Call this with the replica locked, when looking at it.
    pub(super) fn unmark(&self) {
        self.marked.store(false, Ordering::Relaxed);
    }

    fn mark(&self) {
        if !self.marked.swap(true, Ordering::Relaxed) {
            self.inbox.slots.lock().push(self.slot);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum News {
    /// The log has grown, which only followers can see.
    Appended,
    /// The high watermark has moved. Followers hear of it with their next records, which saves them a round trip.
    Committed,
    /// The role or the start offset has changed.
    Changed,
}

#[derive(Default)]
pub(super) struct Watchers(Vec<Arc<Watch>>);

impl Watchers {
    pub(super) fn add(&mut self, watch: Arc<Watch>) {
        self.0.push(watch);
    }

    pub(super) fn remove(&mut self, watch: &Arc<Watch>) {
        self.0.retain(|other| !Arc::ptr_eq(other, watch));
    }

    #[inline]
    pub(super) fn tell(&self, news: News) {
        for watch in self.0.iter().filter(|watch| (watch.watcher, news) != (Watcher::Consumer, News::Appended)) {
            watch.mark();
            if (watch.watcher, news) != (Watcher::Follower, News::Committed) {
                watch.inbox.wake.notify_one();
            }
        }
    }

    /// Has followers' next fetches count as acknowledgements even if they do not list this partition.
    pub(super) fn recall_followers(&self) {
        self.0.iter().filter(|watch| watch.watcher != Watcher::Consumer).for_each(|watch| watch.mark());
    }
}

/// Writes by the offset at which they end.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<(Offset, oneshot::Sender<Result<(), ErrorCode>>)>);

impl Waiters {
    pub(super) fn add(&mut self, end: Offset) -> Commit {
        let (sender, receiver) = oneshot::channel();
        // Only a producer's retry goes anywhere but last.
        self.0.insert(self.0.partition_point(|&(other, _)| other <= end), (end, sender));
        Commit(Some(receiver))
    }

    #[inline]
    pub(super) fn release(&mut self, high_watermark: Offset) {
        while let Some((_, waiter)) = self.0.pop_front_if(|(end, _)| *end <= high_watermark) {
            let _ = waiter.send(Ok(()));
        }
    }

    pub(super) fn fail(&mut self, error: ErrorCode) {
        for (_, waiter) in std::mem::take(&mut self.0) {
            let _ = waiter.send(Err(error));
        }
    }

    pub(super) fn forget_abandoned(&mut self) {
        self.0.retain(|(_, waiter)| !waiter.is_closed());
    }
}

/// A write on its way to the in-sync replicas. After an error it may still get there.
#[must_use]
pub(crate) struct Commit(Option<oneshot::Receiver<Result<(), ErrorCode>>>);

impl Commit {
    pub(super) const DONE: Self = Self(None);

    pub(crate) async fn wait(self, timeout: Duration) -> Result<(), ErrorCode> {
        self.wait_until(Instant::now() + timeout).await
    }

    pub(crate) async fn wait_until(self, deadline: Instant) -> Result<(), ErrorCode> {
        let Some(receiver) = self.0 else { return Ok(()) };
        let outcome = timeout_at(deadline, receiver).await.map_err(|_| ErrorCode::RequestTimedOut)?;
        outcome.unwrap_or(Err(ErrorCode::NotLeaderOrFollower))
    }
}
