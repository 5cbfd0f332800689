//! A voter that asks whether it could win, before it disturbs anyone with a new epoch (KIP-996).

use std::time::Instant;

use super::Role;
use super::ballot::Tally;
use crate::{Endpoints, Raft};

#[derive(Debug)]
pub(crate) struct Prospective {
    pub(super) deadline: Instant,
    pub(super) tally: Tally,
    /// Where to find the leader that we gave up on, should the others still have it.
    last_leader: Option<Endpoints>,
}

impl Raft {
    pub(super) fn become_prospective(&mut self, last_leader: Option<Endpoints>) {
        let deadline = self.election_deadline();
        self.enter(Role::Prospective(Prospective { deadline, tally: Tally::new(self.id()), last_leader }));
    }

    pub(super) fn advance_prospective(&mut self) {
        let Role::Prospective(Prospective { tally, last_leader, .. }) = &self.role else { return };
        if self.has_majority(tally) && self.may_stand() {
            return self.become_candidate();
        }
        let leader_answers = tally.rejected().any(|voter| Some(voter) == self.election.leader);
        if leader_answers || self.blocks_majority(tally.rejected().count()) || self.is_overdue() || !self.may_stand() {
            let last = self.election.leader.zip(last_leader.clone());
            if !last.is_some_and(|(leader, endpoints)| self.follow(leader, endpoints)) {
                self.become_unattached();
            }
        } else {
            self.canvass();
        }
    }
}
