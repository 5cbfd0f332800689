//! Where each leader epoch starts in a log (KIP-101), which tells replicas where their logs part.

use std::io;
use std::ops::Range;
use std::path::Path;

use ottla_protocol::{EpochEnd, LeaderEpoch, Offset};
use ottla_records::BatchHeader;
use smallvec::SmallVec;

use crate::{Disk, checkpoint};

pub(crate) const FILE: &str = "leader-epoch-checkpoint";

#[derive(Clone, Debug, Default)]
pub(crate) struct Epochs {
    /// Both halves rise strictly.
    starts: SmallVec<[(LeaderEpoch, Offset); 2]>,
    /// Whether the file is out of date.
    changed: bool,
}

impl PartialEq for Epochs {
    fn eq(&self, other: &Self) -> bool {
        self.starts == other.starts
    }
}

impl Epochs {
    pub(crate) fn load(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Self>> {
        checkpoint::read(disk, &dir.join(FILE), Self::parse)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let starts = checkpoint::parse(bytes, |fields| match fields {
            [epoch, start] => Some((LeaderEpoch(epoch.parse().ok()?), Offset(start.parse().ok()?))),
            _ => None,
        })?;
        starts.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1).then(|| Self::from_starts(starts))
    }

    pub(crate) fn from_starts(starts: Vec<(LeaderEpoch, Offset)>) -> Self {
        Self { starts: starts.into(), changed: false }
    }

    pub(crate) fn starts(&self) -> &[(LeaderEpoch, Offset)] {
        &self.starts
    }

    /// The epochs that have records within `offsets`.
    pub(crate) fn slice(&self, offsets: &Range<Offset>) -> Self {
        let first = self.starts.partition_point(|&(_, start)| start <= offsets.start).saturating_sub(1);
        let end = self.starts.partition_point(|&(_, start)| start < offsets.end).max(first);
        Self { starts: self.starts[first..end].into(), changed: false }
    }

    /// Has the next flush write the file again.
    pub(crate) fn mark_changed(&mut self) {
        self.changed = true;
    }

    /// Whether each batch has the epoch that this history gives it.
    pub(crate) fn agrees_with(&self, batch: &BatchHeader) -> bool {
        batch.leader_epoch.0 < 0 || self.at(batch.last_offset()) == Some(batch.leader_epoch)
    }

    /// Replaces the epochs within `offsets` by those of the batches there, and drops others that contradict them.
    pub(crate) fn correct(&mut self, offsets: &Range<Offset>, found: &Self) {
        let (Some(&(first, _)), Some(&(last, _))) = (found.starts.first(), found.starts.last()) else { return };
        let following = self.at(offsets.end).map(|epoch| (epoch, offsets.end));
        let earlier = self.starts.iter().copied().filter(|&(epoch, start)| start < offsets.start && epoch <= first);
        let later = following.into_iter().chain(self.starts.iter().copied().filter(|&(_, start)| start > offsets.end));
        let mut starts: SmallVec<_> =
            earlier.chain(found.starts.iter().copied()).chain(later.filter(|&(epoch, _)| epoch > last)).collect();
        starts.dedup_by_key(|&mut (epoch, _)| epoch);
        *self = Self { starts, changed: true };
    }

    /// The file's new content, if it needs any.
    pub(crate) fn take_changes(&mut self) -> Option<Vec<u8>> {
        let lines = self.starts.iter().map(|(epoch, start)| format!("{epoch} {start}"));
        std::mem::take(&mut self.changed).then(|| checkpoint::render(lines))
    }

    pub(crate) fn replace_with(&mut self, other: &Self) {
        *self = Self { starts: other.starts.clone(), changed: true };
    }

    /// Notes that `offset`, which is at the log's end, belongs to `epoch`.
    #[inline]
    pub(crate) fn assign(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if epoch.0 >= 0 && self.starts.last().is_none_or(|&(latest, _)| latest != epoch) {
            // An epoch in which we led and wrote nothing leaves no trace, and the one before it may go on.
            self.starts.retain(|&mut (known, start)| known <= epoch && start < offset);
            if self.starts.last().is_none_or(|&(latest, _)| latest != epoch) {
                self.starts.push((epoch, offset));
            }
            self.changed = true;
        }
    }

    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.starts.partition_point(|&(_, start)| start <= offset);
        Some(self.starts[after.checked_sub(1)?].0)
    }

    /// The largest epoch that is not above `epoch`, and its end (KIP-279). `None` if we know no epoch that new.
    pub(crate) fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<EpochEnd> {
        let after = self.starts.partition_point(|&(known, _)| known <= epoch);
        let floor = after.checked_sub(1).map(|floor| self.starts[floor].0);
        match self.starts.get(after) {
            Some(&(_, offset)) => Some(EpochEnd { epoch: floor.unwrap_or(epoch), offset }),
            None => (floor == Some(epoch)).then_some(EpochEnd { epoch, offset: log_end }),
        }
    }

    pub(crate) fn forget_from(&mut self, end: Offset) {
        let kept = self.starts.partition_point(|&(_, start)| start < end);
        self.changed |= kept < self.starts.len();
        self.starts.truncate(kept);
    }

    pub(crate) fn forget_before(&mut self, start: Offset) {
        if let Some(covering) = self.starts.partition_point(|&(_, known)| known <= start).checked_sub(1) {
            self.changed |= self.starts[0].1 != start;
            self.starts.drain(..covering);
            self.starts[0].1 = start;
        }
    }
}
