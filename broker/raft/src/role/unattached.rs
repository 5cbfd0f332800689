//! A replica that knows no leader, and asks around for one.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::Role;
use crate::Raft;

#[derive(Debug)]
pub(crate) struct Unattached {
    /// When a voter stands.
    pub(super) deadline: Instant,
    /// We have just voted, and the candidate deserves its time to win.
    pub(super) awaits_winner: bool,
}

impl Role {
    pub(crate) fn unattached(deadline: Instant) -> Self {
        Self::Unattached(Unattached { deadline, awaits_winner: false })
    }
}

impl Raft {
    pub(crate) fn become_unattached(&mut self) {
        let deadline = self.soon();
        self.enter(Role::unattached(deadline));
    }

    pub(super) fn await_winner(&mut self) {
        let deadline = self.election_deadline();
        self.enter(Role::Unattached(Unattached { deadline, awaits_winner: true }));
    }

    pub(super) fn advance_unattached(&mut self) {
        if self.is_overdue() {
            if self.may_stand() {
                return self.become_prospective(None);
            }
            let deadline = self.election_deadline();
            self.enter(Role::unattached(deadline));
        }
        if self.stopping || self.synced < self.log.end().offset {
            return;
        }
        // All at once, so that a dead host among them delays nothing. Any replica's answer names the leader.
        let voters = self.free_voters().into_iter().map(|(_, address)| address);
        let servers = self.config.bootstrap_servers.iter().filter(|address| self.links.is_free(address)).cloned();
        for address in voters.chain(servers).collect::<BTreeSet<_>>() {
            self.send(address, self.fetch_request(None, Duration::ZERO));
        }
    }
}
