//! Finding where a follower's log parts from its leader's, by leader epoch (KIP-101, KIP-279).

use std::ops::Range;

use ottla_protocol::fetch::Position;
use ottla_protocol::{EpochEnd, LeaderEpoch, Offset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// The fetcher's log is a prefix of ours.
    Follows,
    Diverges(EpochEnd),
    OutOfRange,
}

/// Where a log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEnd {
    /// Of the last record. `None` if the log has none, which retention can bring about at any offset.
    pub epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

impl LogEnd {
    /// Whether this log is the more recent of the two, as KIP-966 ranks them.
    pub fn is_after(self, other: Self) -> bool {
        match self.epoch.zip(other.epoch) {
            Some((epoch, other_epoch)) => (epoch, self.offset) > (other_epoch, other.offset),
            None => self.offset > other.offset,
        }
    }
}

/// The leader's view of a fetch position. `log` holds its offsets, and `epoch_end` looks an epoch up in it.
pub fn continuity(
    position: &Position,
    log: Range<Offset>,
    epoch_end: impl FnOnce(LeaderEpoch) -> Option<EpochEnd>,
) -> Continuity {
    if position.offset < log.start {
        return Continuity::OutOfRange;
    }
    match position.last_epoch.map(|last| (last, epoch_end(last))) {
        Some((last, Some(end))) if end.epoch < last || end.offset < position.offset => Continuity::Diverges(end),
        Some((_, None)) => Continuity::OutOfRange,
        _ if position.offset > log.end => Continuity::OutOfRange,
        _ => Continuity::Follows,
    }
}

/// Where a follower cuts its log, given the leader's answer and its own end for that epoch.
///
/// If the two epochs differ, the next fetch asks about an earlier one, until the logs agree.
pub fn truncation_point(leader: EpochEnd, own: Option<EpochEnd>) -> Offset {
    own.map_or(leader.offset, |own| own.offset.min(leader.offset))
}
