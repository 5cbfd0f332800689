//! A voter that stands for election in a new epoch.

use std::time::Instant;

use ottla_protocol::LeaderEpoch;

use super::Role;
use super::ballot::Tally;
use crate::{Election, Raft};

#[derive(Debug)]
pub(crate) struct Candidate {
    pub(super) deadline: Instant,
    pub(super) tally: Tally,
    pub(super) has_lost: bool,
}

impl Raft {
    pub(super) fn become_candidate(&mut self) {
        let epoch = LeaderEpoch(self.election.epoch.0 + 1);
        self.elect(Election { epoch, leader: None, voted_for: Some(self.config.me.key) });
        let deadline = self.election_deadline();
        self.enter(Role::Candidate(Candidate { deadline, tally: Tally::new(self.id()), has_lost: false }));
    }

    pub(super) fn advance_candidate(&mut self) {
        let Role::Candidate(Candidate { tally, has_lost, .. }) = &self.role else { return };
        if self.has_majority(tally) {
            return self.become_leader(tally.granted().collect());
        }
        if self.is_overdue() {
            return self.become_prospective(None);
        }
        // A split vote is plain to see, so it need not cost the whole timeout.
        if !has_lost && self.blocks_majority(tally.out_of_reach()) {
            let soon = self.soon();
            if let Role::Candidate(candidate) = &mut self.role {
                (candidate.has_lost, candidate.deadline) = (true, soon);
            }
        }
        self.canvass();
    }
}
