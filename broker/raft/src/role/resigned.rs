//! A former leader, which tells the voters so that they need not wait for a timeout.

use std::collections::BTreeSet;
use std::time::Instant;

use ottla_protocol::Address;

use super::{Outcome, Role};
use crate::{EndEpoch, Failure, Raft, ReplicaKey, Request};

#[derive(Debug)]
pub(crate) struct Resigned {
    pub(super) deadline: Instant,
    successors: Vec<ReplicaKey>,
    told: BTreeSet<Address>,
    /// Voters that are known not to run.
    down: usize,
}

impl Raft {
    /// Whether a node that is shutting down should stay a moment, because the voters have yet to pick a successor.
    pub fn is_handing_over(&self) -> bool {
        match &self.role {
            Role::Leader(_) => true,
            Role::Resigned(resigned) => !self.blocks_majority(resigned.down + usize::from(self.is_voter())),
            _ => false,
        }
    }

    pub(crate) fn become_resigned(&mut self, successors: Vec<ReplicaKey>) {
        let deadline = if self.stopping { self.now.monotonic + self.config.timeouts.election } else { self.soon() };
        self.enter(Role::Resigned(Resigned { deadline, successors, told: BTreeSet::new(), down: 0 }));
    }

    pub(super) fn advance_resigned(&mut self) {
        if self.is_overdue() {
            return self.become_unattached();
        }
        for (_, address) in self.free_voters() {
            let Role::Resigned(Resigned { successors, told, .. }) = &self.role else { return };
            if !told.contains(&address) {
                let (epoch, leader, endpoints) = (self.election.epoch, self.id(), self.own_endpoints());
                self.send(
                    address,
                    Request::EndEpoch(EndEpoch { epoch, leader, endpoints, successors: successors.clone() }),
                );
            }
        }
    }

    pub(crate) fn on_end_epoch_outcome(&mut self, from: &Address, end: &EndEpoch, outcome: Outcome) -> bool {
        let Role::Resigned(resigned) = &mut self.role else { return true };
        let settled = end.epoch == self.election.epoch && outcome != Err(Failure::Other);
        if settled {
            resigned.told.insert(from.clone());
            resigned.down += usize::from(outcome.is_err());
        }
        settled
    }
}
