//! The roles of a replica, and the way from each to the next.
//!
//! ```text
//! Unattached -> Prospective -> Candidate -> Leader -> Resigned -> Unattached
//!     |            ^   |           |
//!     v            |   v           |
//!     +---------> Follower <-------+
//! ```
//!
//! News of a later epoch leads from any role to Follower, or to Unattached if it names no leader. Observers know only
//! those two.

mod ballot;
mod candidate;
mod follower;
pub(crate) mod leader;
mod prospective;
mod resigned;
mod unattached;

use std::mem;
use std::time::{Duration, Instant};

use ottla_protocol::ErrorCode;

use crate::{Answer, Failure, Raft};

/// How a request of ours ended, once the news in its response has been taken in.
pub(crate) type Outcome = Result<Result<Answer, ErrorCode>, Failure>;

/// The gap between voters that stand one after the other. It should cover a round trip and a sync.
const TURN: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) enum Role {
    Unattached(unattached::Unattached),
    Prospective(prospective::Prospective),
    Candidate(candidate::Candidate),
    Leader(leader::Leader),
    Resigned(resigned::Resigned),
    Follower(follower::Follower),
}

impl Role {
    pub(crate) fn is_unattached(&self) -> bool {
        matches!(self, Self::Unattached(_))
    }
}

impl Raft {
    /// Does what is due, going on in each new role until one has nothing more to do.
    pub(crate) fn advance(&mut self) {
        self.links.resume(self.now.monotonic);
        self.maybe_finish_repair();
        loop {
            let before = mem::discriminant(&self.role);
            match self.role {
                Role::Unattached(_) => self.advance_unattached(),
                Role::Prospective(_) => self.advance_prospective(),
                Role::Candidate(_) => self.advance_candidate(),
                Role::Leader(_) => self.advance_leader(),
                Role::Resigned(_) => self.advance_resigned(),
                Role::Follower(_) => self.advance_follower(),
            }
            if mem::discriminant(&self.role) == before {
                return;
            }
        }
    }

    /// When the role next has something to do by itself.
    pub(crate) fn deadline(&self) -> Instant {
        match &self.role {
            Role::Unattached(role) => role.deadline,
            Role::Prospective(role) => role.deadline,
            Role::Candidate(role) => role.deadline,
            Role::Leader(role) => self.leader_deadline(role),
            Role::Resigned(role) => role.deadline,
            Role::Follower(role) => role.deadline,
        }
    }

    fn is_overdue(&self) -> bool {
        self.deadline() <= self.now.monotonic
    }

    fn enter(&mut self, role: Role) {
        if let Role::Leader(leader) = mem::replace(&mut self.role, role) {
            self.turn_away(leader);
        }
    }

    fn may_stand(&self) -> bool {
        (self.is_voter() || self.is_leaving())
            && !self.stopping
            && self.lost_end.is_none()
            && self.election.epoch.0 < i32::MAX
    }

    /// A random time between one and two `span`s from now.
    fn sometime_after(&mut self, span: Duration) -> Instant {
        self.now.monotonic + span + span.mul_f64(self.random.f64())
    }

    fn election_deadline(&mut self) -> Instant {
        self.sometime_after(self.config.timeouts.election)
    }

    /// When to try for leadership next. Pre-vote makes an early try harmless, and a sole voter has no rival to avoid.
    fn soon(&mut self) -> Instant {
        if self.other_voters().next().is_none() && self.may_stand() {
            self.now.monotonic
        } else {
            self.sometime_after(TURN)
        }
    }
}
