//! A replica whose disk has lost records that it had acknowledged.
//!
//! Those acknowledgements may have committed the records, so until it has fetched them again the replica votes as if
//! it still had them, and is no candidate (Alagappan et al., "Protocol-Aware Recovery for Consensus-Based Storage").

use ottla_protocol::{EpochEnd, LeaderEpoch, Offset};

use crate::role::Role;
use crate::{Effect, Raft};

/// The `lost_end` of a replica that cannot tell how far its log reached, or how it voted. No candidate's log reaches it.
pub const UNKNOWN_END: EpochEnd = EpochEnd { epoch: LeaderEpoch(i32::MAX), offset: Offset(i64::MAX) };

impl Raft {
    /// Whether no other node has to hold what this replica commits.
    pub fn is_sole_voter(&self) -> bool {
        // The lost records may have added voters.
        self.lost_end.is_none() && self.is_voter() && self.voters().len() == 1
    }

    /// The shortest log that a candidate may have to get this replica's vote.
    pub(crate) fn get_required_log_end(&self) -> EpochEnd {
        self.log.end().max(self.lost_end.unwrap_or_default())
    }

    pub(crate) fn maybe_finish_repair(&mut self) {
        let Some(lost_end) = self.lost_end.filter(|_| self.synced == self.log.end().offset) else { return };
        let is_repaired = match &self.role {
            // The leader has seen our shorter log, so nothing beyond its high watermark counts on the lost records.
            Role::Follower(follower) if lost_end == UNKNOWN_END => {
                follower.high_watermark.is_some_and(|high_watermark| high_watermark <= self.synced)
            }
            // A batch of a later epoch follows all that was committed before it.
            _ => self.log.end() >= lost_end,
        };
        if is_repaired {
            self.lost_end = None;
            self.effects.push(Effect::FinishRepair);
        }
    }
}
