//! When members are given up on. None of this is in the journal: a new coordinator starts every clock afresh.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ottla_protocol::ErrorCode;

use super::ConsumerGroup;
use super::draft::Draft;
use super::holding::Progress;
use crate::Context;

/// Members that are removed in one batch, whose tombstones must fit the topic's largest.
const REMOVALS_MAX: usize = 256;

/// The pause before a removal that the journal refused is tried again.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Sessions {
    by_member: BTreeMap<String, Session>,
    /// No session ends before this.
    wake_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Session {
    expires_at: Instant,
    /// When its rebalance timeout ends, while the group waits for it to act.
    due_at: Option<Instant>,
}

/// What a member has to do within its rebalance timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    None,
    New,
    /// A clock that runs goes on.
    Standing,
    /// Whatever it had, if anything.
    Unchanged,
}

impl Session {
    fn ends_at(self) -> Instant {
        self.due_at.map_or(self.expires_at, |due_at| due_at.min(self.expires_at))
    }
}

impl Sessions {
    pub(super) fn wake_by(&mut self, at: Instant) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

fn millis(timeout_ms: i32) -> Duration {
    Duration::from_millis(timeout_ms.max(0) as u64)
}

impl ConsumerGroup {
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.sessions.wake_at
    }

    pub(super) fn renew(&mut self, cx: &Context<'_>, id: &str, duty: Duty) {
        let Some(member) = self.members.get(id) else { return };
        let timeout = member
            .classic
            .0
            .as_ref()
            .map_or_else(|| cx.pace(&self.id).session_timeout, |classic| millis(classic.session_timeout_ms));
        let (running, fresh) = (
            self.sessions.by_member.get(id).and_then(|session| session.due_at),
            cx.now + millis(member.rebalance_timeout_ms),
        );
        let due_at = match duty {
            Duty::None => None,
            Duty::New => Some(fresh),
            Duty::Standing => running.or(Some(fresh)),
            Duty::Unchanged => running,
        };
        let session = Session { expires_at: cx.now + timeout, due_at };
        self.sessions.wake_by(session.ends_at());
        self.sessions.by_member.insert(id.to_owned(), session);
    }

    pub(crate) fn tick(&mut self, cx: &mut Context<'_>) {
        for id in Vec::from_iter(self.members.keys().filter(|id| !self.sessions.by_member.contains_key(*id)).cloned()) {
            self.renew(cx, &id, if self.holding(&id).progress == Progress::Revoking { Duty::New } else { Duty::None });
        }
        self.sessions.by_member.retain(|id, _| self.members.contains_key(id));
        let lost = self.sessions.by_member.iter().filter(|(_, session)| session.ends_at() <= cx.now);
        let outcome = self.remove(cx, &Vec::from_iter(lost.take(REMOVALS_MAX).map(|(id, _)| id.clone())));
        let next = self.sessions.by_member.values().map(|session| session.ends_at()).min();
        self.sessions.wake_at = if outcome.is_ok() { next } else { Some(cx.now + RETRY) };
    }

    pub(super) fn remove(&mut self, cx: &mut Context<'_>, ids: &[String]) -> Result<(), ErrorCode> {
        if !ids.is_empty() {
            let mut draft = Draft::new(self, cx);
            ids.iter().for_each(|id| draft.remove_member(id));
            draft.refresh();
            draft.commit()?;
            ids.iter().for_each(|id| _ = self.sessions.by_member.remove(id));
        }
        Ok(())
    }
}
