//! Letting go of a log's oldest segments and producers.

use std::io;
use std::time::Duration;

use ottla_protocol::{Offset, Timestamp};

use crate::Log;
use crate::segment::Segment;

/// A timestamp that is ahead by less than this is ordinary clock skew, and is not reported.
const CLOCK_SKEW_MAX: Duration = Duration::from_mins(1);

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
}

impl Log {
    /// The offset below which whole segments have outlived `retention`. Only committed ones can.
    pub fn expired_below(&self, retention: Retention, now: Timestamp, high_watermark: Offset) -> Offset {
        let ends = self.segments[1..].iter().map(|next| next.base).chain([self.end]);
        let (mut size, mut below) = (self.size(), self.start);
        for (segment, end) in self.segments.iter().zip(ends) {
            // One that compaction has emptied has no age, and goes with the next.
            if segment.size == 0 {
                continue;
            }
            size -= segment.size;
            let is_surplus = retention.bytes.is_some_and(|limit| size >= limit);
            let is_old = retention.age.is_some_and(|limit| self.get_age(segment, now).is_some_and(|age| age > limit));
            if end > high_watermark || !(is_surplus || is_old) {
                break;
            }
            below = below.max(end);
        }
        below
    }

    /// The time since the segment's largest timestamp. If it has none, or that is after `now`, the time since its file
    /// was last written: otherwise one record would keep this segment and all later ones for as long as it is ahead.
    pub(crate) fn get_age(&self, segment: &Segment, now: Timestamp) -> Option<Duration> {
        let latest = segment.latest.map(|latest| latest.timestamp).filter(|&latest| latest <= now);
        let get_modified = || self.view(segment).open().ok()?.modified();
        // Until its time index has been checked, the timestamp alone must not delete a segment.
        let latest = if segment.times.is_verified() { latest } else { latest.max(get_modified()) };
        latest.or_else(get_modified).or(segment.future_timestamp_seen_at).map(|time| now.since(time))
    }

    /// Warns once of each segment whose largest timestamp is after `now`, and returns how many are new. An active
    /// segment whose first timestamp is in the future never rolls by record time, so this rolls it by the wall clock.
    pub fn check_future_timestamps(&mut self, now: Timestamp) -> io::Result<usize> {
        let is_future = |timestamp: Timestamp| timestamp.since(now) > CLOCK_SKEW_MAX;
        let mut new_count = 0;
        for segment in self.segments.iter_mut().filter(|segment| segment.future_timestamp_seen_at.is_none()) {
            if let Some(latest) = segment.latest.filter(|latest| is_future(latest.timestamp)) {
                tracing::warn!(
                    path = %segment.path(&self.dir).display(),
                    timestamp = latest.timestamp.0,
                    "the segment has a future timestamp, so retention uses its file modification time"
                );
                (segment.future_timestamp_seen_at, new_count) = (Some(now), new_count + 1);
            }
        }
        let seen_at = self.active().future_timestamp_seen_at.filter(|_| self.active().began.is_some_and(is_future));
        if seen_at.is_some_and(|seen_at| now.since(seen_at) > self.config.segment_age) {
            self.roll()?;
        }
        Ok(new_count)
    }

    /// The base offset of the active segment. Raising the start offset up to this creates no file.
    pub fn get_active_base_offset(&self) -> Offset {
        self.active().base
    }

    /// Raises the start offset. The next flush removes the segments that lie wholly below it.
    pub fn advance_start(&mut self, start: Offset) -> io::Result<()> {
        let start = start.min(self.end);
        if start <= self.start {
            return Ok(());
        }
        if start == self.end {
            self.roll()?;
        }
        self.start = start;
        self.epochs.forget_before(start);
        let first_kept = self.segment_of(start);
        self.garbage.extend(self.segments.drain(..first_kept).flat_map(|segment| segment.paths(&self.dir)));
        Ok(())
    }

    /// Forgets producers that have written nothing for `after`, as far as earlier calls have seen.
    pub fn expire_producers(&mut self, now: Timestamp, after: Duration) {
        self.producers.expire(now, after);
    }
}
