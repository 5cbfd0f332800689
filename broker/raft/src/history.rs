//! The shape of the log: where each epoch ends, and where the voters changed.

use ottla_protocol::{EpochEnd, LeaderEpoch, Offset};
use ottla_records::Batch;

use crate::{Corrupt, Membership, SnapshotId, Voters};

/// The part of the log that the protocol works with: all that follows a snapshot, or the whole of a young log.
#[derive(Clone, Debug)]
pub struct History {
    /// What precedes the first record.
    start: EpochEnd,
    /// Rising in both fields. The first has the epoch of `start`, and the last is the end of the log.
    epochs: Vec<EpochEnd>,
    /// Each with the end of the batch that brought it. The first is at or before `start`.
    memberships: Vec<(Offset, Membership)>,
}

/// How another log relates to this one.
pub(crate) enum Comparison {
    Prefix,
    Diverged(EpochEnd),
    /// It ends before this one starts.
    Behind,
}

impl History {
    /// An empty log that follows `snapshot`, which is all zero if nothing came before.
    pub fn after(snapshot: SnapshotId, membership: Membership) -> Self {
        Self { start: snapshot, epochs: vec![snapshot], memberships: vec![(snapshot.offset, membership)] }
    }

    pub fn start(&self) -> EpochEnd {
        self.start
    }

    /// Compares by epoch and then by offset, which is the order of "more up to date".
    pub fn end(&self) -> EpochEnd {
        *self.epochs.last().expect("there is always the epoch of the start")
    }

    /// The latest membership, committed or not: a change applies as soon as it is appended (KIP-853).
    pub fn membership(&self) -> &Membership {
        &self.latest().1
    }

    /// Where the latest membership was recorded. Zero means that only the formatted disk has it.
    pub(crate) fn membership_end(&self) -> Offset {
        self.latest().0
    }

    /// The voters before the latest change, unless a snapshot covers that.
    pub(crate) fn previous_voters(&self) -> Option<&Voters> {
        self.memberships.iter().nth_back(1)?.1.voters.as_ref()
    }

    fn latest(&self) -> &(Offset, Membership) {
        self.memberships.last().expect("there is always the membership of the start")
    }

    /// Notes the next batch, or changes nothing if it cannot be the next.
    pub fn push(&mut self, batch: &Batch<'_>) -> Result<(), Corrupt> {
        let (end, base) = (self.end(), batch.header.base_offset);
        let new_end = EpochEnd { epoch: batch.header.leader_epoch, offset: batch.header.end_offset() };
        if base != end.offset || new_end.epoch < end.epoch {
            return Err(Corrupt::OutOfOrder { base, end: end.offset });
        }
        if let Some(membership) = self.membership().after(batch)? {
            self.memberships.push((new_end.offset, membership));
        }
        self.epochs.pop_if(|last| last.epoch == new_end.epoch);
        self.epochs.push(new_end);
        Ok(())
    }

    /// The end of the latest epoch that is not above `epoch`.
    fn end_of(&self, epoch: LeaderEpoch) -> Option<EpochEnd> {
        self.epochs.iter().rfind(|end| end.epoch <= epoch).copied()
    }

    pub(crate) fn compare(&self, other: EpochEnd) -> Comparison {
        match self.end_of(other.epoch) {
            // An empty log is a prefix of any, whatever epoch it claims.
            _ if other.offset == Offset(0) && self.start.offset == Offset(0) => Comparison::Prefix,
            _ if other.offset < self.start.offset => Comparison::Behind,
            None => Comparison::Behind,
            Some(ours) if ours.epoch == other.epoch && other.offset <= ours.offset => Comparison::Prefix,
            Some(ours) => Comparison::Diverged(ours),
        }
    }

    /// The furthest offset up to which we may agree with a leader whose epoch ends at `theirs`.
    pub(crate) fn agreement_with(&self, theirs: EpochEnd) -> Offset {
        self.end_of(theirs.epoch).map_or(self.start.offset, |ours| ours.offset).min(theirs.offset)
    }

    /// Drops all from `offset` on, changes of the voters included.
    pub(crate) fn truncate(&mut self, offset: Offset) {
        assert!((self.start.offset..=self.end().offset).contains(&offset), "cannot truncate to {offset}");
        let last = self.epochs.partition_point(|end| end.offset < offset);
        self.epochs.truncate(last + 1);
        self.epochs[last].offset = offset;
        self.memberships.retain(|(end, _)| *end <= offset);
    }

    /// Forgets what `snapshot`, which is a prefix of this log, covers.
    pub(crate) fn forget(&mut self, snapshot: SnapshotId) {
        self.start = snapshot;
        self.epochs.retain(|end| end.epoch >= snapshot.epoch);
        let covered = self.memberships.partition_point(|(end, _)| *end <= snapshot.offset);
        self.memberships.drain(..covered.saturating_sub(1));
    }
}
