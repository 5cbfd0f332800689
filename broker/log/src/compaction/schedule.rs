//! Which part of a log may be compacted, and when that is worth doing.

use std::io;
use std::time::Duration;

use ottla_protocol::{Offset, Timestamp};

use crate::Log;
use crate::segment::Segment;

/// A topic's settings for compaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    /// How long a tombstone stays after the cleaning that first sees it.
    pub delete_retention: Duration,
    pub lag_min: Duration,
    pub lag_max: Option<Duration>,
    pub dirty_ratio_min: f64,
}

impl Compaction {
    /// A closed segment's age is forgotten with a restart, and then it may be any.
    fn is_overdue(&self, segment: &Segment, now: Timestamp) -> bool {
        self.lag_max.is_some_and(|lag| segment.size > 0 && segment.began.is_none_or(|began| now.since(began) > lag))
    }
}

impl Log {
    /// How many segments from the first are closed, flushed, decided and old enough.
    pub(super) fn cleanable_segments(&self, policy: &Compaction, now: Timestamp, last_stable_offset: Offset) -> usize {
        // Recovery and the journal then have no business with them.
        let limit = last_stable_offset.min(self.recovery_point());
        // A truncation replays from a snapshot, and must not pass through segments that may have lost their markers.
        let is_at_roll = |offset: &Offset| self.segments[self.segment_of(*offset)].base == *offset;
        let limit = self.snapshots.iter().copied().rfind(|offset| *offset <= limit && is_at_roll(offset));
        let limit = limit.unwrap_or_default();
        let is_young = |segment: &Segment| {
            !policy.lag_min.is_zero()
                && segment.latest.is_some()
                && self.get_age(segment, now).is_none_or(|age| age < policy.lag_min)
        };
        // The marker that aborts a transaction may be in any later segment.
        let is_verified = self.segments.iter().all(Segment::is_verified);
        let is_cleanable = |pair: &&[Segment]| {
            let (segment, end) = (&pair[0], pair[1].base);
            end <= limit
                && is_verified
                && !segment.is_suspect
                && segment.is_flushed()
                && (end <= self.cleaned.below || !is_young(segment))
        };
        self.segments.windows(2).take_while(is_cleanable).count()
    }

    /// The dirty share of what could be cleaned now, if a cleaning is due.
    pub fn cleaning_due(&self, policy: &Compaction, now: Timestamp, high_watermark: Offset) -> Option<f64> {
        let cleanable = &self.segments[..self.cleanable_segments(policy, now, self.last_stable_offset(high_watermark))];
        let dirty = cleanable.get(self.segment_of(self.cleaned.below)..)?;
        let bytes = |segments: &[Segment]| segments.iter().map(|segment| segment.size).sum::<u64>() as f64;
        let ratio = bytes(dirty) / bytes(cleanable).max(1.0);
        let is_due = ratio > policy.dirty_ratio_min
            || dirty.iter().any(|segment| policy.is_overdue(segment, now))
            // Otherwise a topic that has gone quiet would keep its tombstones for good.
            || !cleanable.is_empty() && self.cleaned.horizon.is_some_and(|horizon| horizon <= now);
        is_due.then_some(ratio)
    }

    /// Whether a flush would give a cleaning more to work on.
    pub fn has_unflushed_segments(&self) -> bool {
        let closed = &self.segments[..self.segments.len() - 1];
        self.recovery_point() < self.active().base && !closed.is_empty() || !closed.iter().all(Segment::is_flushed)
    }

    /// Closes the active segment if it holds a record that should have been compacted by now.
    pub fn roll_if_overdue(&mut self, policy: &Compaction, now: Timestamp) -> io::Result<()> {
        if policy.is_overdue(self.active(), now) { self.roll() } else { Ok(()) }
    }
}
