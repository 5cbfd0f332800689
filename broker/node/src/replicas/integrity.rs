//! What a replica knows of its own completeness, and whether it may be elected.

use std::time::{Duration, Instant};

use ottla_log::Loss;
use ottla_metadata::Partition as Described;
use ottla_protocol::{LeaderEpoch, NodeId, Offset};

/// Most repairs end sooner, and are not worth an election.
const REPAIR_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// A follower that diverges this often at one offset is refusing to truncate.
const DIVERGENCE_COUNT_MAX: u32 = 4;

/// A replica that may lack committed records at its end. It neither follows nor leads until that is resolved.
#[derive(Clone, Copy, Debug)]
pub(super) struct Incomplete {
    /// `None` if the only evidence is that a follower has more.
    pub(super) loss: Option<Loss>,
    /// The partition's leader epoch when this was found.
    pub(super) since_epoch: LeaderEpoch,
    /// No other replica has more, so this one may lead with what it has.
    pub(super) is_accepted: bool,
}

#[derive(Debug, Default)]
pub(super) struct Integrity {
    pub(super) incomplete: Option<Incomplete>,
    /// When a check found batches to be missing from a segment that has not been repaired yet.
    pub(super) damaged_since: Option<Instant>,
    /// The replica reports the LOST directory, which keeps it out of the ISR and the ELR.
    pub(super) is_withdrawn: bool,
    /// The log was loaded from disk, and has neither grown nor been compared with a leader's since.
    pub(super) is_end_unconfirmed: bool,
    /// The leader's log lacks records below this follower's high watermark.
    pub(super) refuses_truncation: bool,
    pub(super) last_unclean_election: Option<LeaderEpoch>,
    /// As a leader: each follower that has diverged, at which offset, and how many times in a row.
    divergences: Vec<(NodeId, Offset, u32)>,
}

impl Integrity {
    pub(super) fn mark_incomplete(&mut self, loss: Option<Loss>, since_epoch: LeaderEpoch, has_peers: bool) {
        let earlier = self.incomplete.and_then(|incomplete| incomplete.loss);
        let loss = earlier.into_iter().chain(loss).reduce(Loss::merge);
        self.incomplete = Some(Incomplete { loss, since_epoch, is_accepted: !has_peers });
        (self.is_withdrawn, self.is_end_unconfirmed) = (has_peers, false);
    }

    /// Whether the replica may take the leadership that `described` gives it. An unclean election overrides a loss.
    pub(super) fn may_lead(&self, described: &Described) -> bool {
        self.incomplete.is_none_or(|incomplete| {
            incomplete.is_accepted || described.recovering && described.leader_epoch > incomplete.since_epoch
        })
    }

    /// Returns whether the answer has changed.
    pub(super) fn update_withdrawal(&mut self, has_complete_peer: bool, now: Instant) -> bool {
        let is_damaged = self.damaged_since.is_some_and(|since| now - since >= REPAIR_GRACE_PERIOD);
        let is_withdrawn = self.incomplete.map_or(is_damaged && has_complete_peer, |it| !it.is_accepted);
        std::mem::replace(&mut self.is_withdrawn, is_withdrawn) != is_withdrawn
    }

    /// Returns whether `follower` keeps diverging at `offset`.
    pub(super) fn record_divergence(&mut self, follower: NodeId, offset: Offset) -> bool {
        let previous = self.divergences.extract_if(.., |(id, ..)| *id == follower).next();
        let count = previous.filter(|&(_, at, _)| at == offset).map_or(1, |(.., count)| count + 1);
        self.divergences.push((follower, offset, count));
        count >= DIVERGENCE_COUNT_MAX
    }

    pub(super) fn forget_divergences(&mut self) {
        self.divergences = Vec::new();
    }

    pub(super) fn needs_attention(&self) -> bool {
        self.incomplete.is_some() || self.damaged_since.is_some() || self.is_withdrawn
    }
}
