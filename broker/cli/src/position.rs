//! A position in a partition, as the command line names it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use ottla_client::admin::{Isolation, Metadata, OffsetQuery};
use ottla_protocol::{Offset, Timestamp, TopicPartition};

use crate::exit::Misuse;
use crate::lag::Offsets;
use crate::terminal::note;
use crate::{Cluster, units};

/// Epoch seconds from 2001 to 2286. Epoch milliseconds are above this range.
const EPOCH_SECONDS: Range<i64> = 1_000_000_000..10_000_000_000;
const SYNTAX: &str = "expected start, end, an offset, +N to shift forward, -N for the last N, an age such as 15m, \
                      a time with its zone such as 2027-01-04T10:00:00Z, or @MILLISECONDS since the epoch";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    Start,
    /// So many offsets before the end.
    FromEnd(i64),
    /// So many offsets after the group's committed offset, or after the log start offset if there is none.
    Forward(i64),
    Offset(Offset),
    Time(Timestamp),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(millis) = text.strip_prefix('@') {
            return match millis.parse::<i64>() {
                Ok(number) if EPOCH_SECONDS.contains(&number) => {
                    Err("this looks like epoch seconds: @ takes milliseconds, so append 000")
                }
                Ok(millis @ 0..) => Ok(Self::Time(Timestamp(millis))),
                _ => Err(SYNTAX),
            };
        }
        Ok(match (text, text.parse::<i64>()) {
            ("start" | "earliest", _) => Self::Start,
            ("end" | "latest", _) => Self::FromEnd(0),
            (_, Ok(number)) if text.starts_with('-') => Self::FromEnd(number.saturating_neg()),
            (_, Ok(number)) if text.starts_with('+') => Self::Forward(number),
            (_, Ok(offset)) => Self::Offset(Offset(offset)),
            // The duration parser would read +15m as 15 minutes ago.
            _ if text.starts_with('+') => return Err(SYNTAX),
            _ => {
                let ago = units::parse_duration(text).map(|ago| units::now().0 - ago.as_millis() as i64);
                let time = ago.or_else(|_| text.parse().map(jiff::Timestamp::as_millisecond));
                // ListOffsets gives negative timestamps other meanings, such as the end for -1.
                Self::Time(Timestamp(time.map_err(|_| SYNTAX)?.max(0)))
            }
        })
    }
}

/// What ListOffsets returned for one partition.
pub(crate) struct LogBounds {
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    /// For a [`Position::Time`], the first record that is no older.
    offset_for_time: Option<Offset>,
}

impl Position {
    /// From here to the end of each partition. A position outside a log is clamped to it, with a warning.
    pub(crate) async fn resolve_ranges(
        self,
        cluster: &Cluster,
        partitions: &[TopicPartition],
        committed: &Offsets,
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, Range<Offset>>> {
        let bounds = self.fetch_bounds(cluster, partitions, isolation).await?;
        self.reject_timestamp(bounds.values())?;
        let ranges = bounds.into_iter().map(|(partition, bounds)| {
            let (offset, clamp_reason) = self.resolve_offset(&bounds, committed.get(&partition).copied());
            if let Some(reason) = clamp_reason {
                note(format!("warning: {partition}: {reason}; clamped to offset {offset}"));
            }
            (partition, offset..bounds.end)
        });
        Ok(ranges.collect())
    }

    pub(crate) async fn fetch_bounds(
        self,
        cluster: &Cluster,
        partitions: &[TopicPartition],
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, LogBounds>> {
        let mut topics: Vec<_> = partitions.iter().map(|partition| partition.topic.to_string()).collect();
        topics.dedup();
        cluster
            .retry(async || {
                let metadata = cluster.metadata_once(Some(&topics)).await?;
                let look_up = async |query| -> Result<BTreeMap<_, _>> {
                    let found = cluster.offsets(&metadata, partitions.iter().cloned(), query).await.into_iter();
                    found.map(|(it, offset)| Ok((it.clone(), offset.with_context(|| it.to_string())?))).collect()
                };
                let by_time =
                    if let Self::Time(time) = self { look_up(OffsetQuery::Time(time)).await? } else { [].into() };
                let (starts, ends) = (look_up(OffsetQuery::Start).await?, look_up(OffsetQuery::End(isolation)).await?);
                let bounds = partitions.iter().map(|partition| {
                    let (start, end) = (starts[partition].unwrap_or_default(), ends[partition].unwrap_or_default());
                    let offset_for_time = by_time.get(partition).copied().flatten();
                    (partition.clone(), LogBounds { start, end: end.max(start), offset_for_time })
                });
                Ok(bounds.collect())
            })
            .await
    }

    /// Clamping an epoch timestamp that was taken for an offset would skip the whole backlog.
    fn reject_timestamp<'a>(self, bounds: impl Iterator<Item = &'a LogBounds>) -> Result<(), Misuse> {
        let Self::Offset(offset) = self else { return Ok(()) };
        if offset.0 < EPOCH_SECONDS.start || bounds.map(|bounds| bounds.end).max() >= Some(offset) {
            return Ok(());
        }
        let millis = if EPOCH_SECONDS.contains(&offset.0) { offset.0 * 1000 } else { offset.0 };
        Err(Misuse(format!(
            "offset {offset} is past the end of every partition, and looks like a timestamp: \
             write a time as @MILLISECONDS, such as @{millis}"
        )))
    }

    /// The offset within `bounds`, and the reason if it was clamped.
    fn resolve_offset(self, bounds: &LogBounds, committed: Option<Offset>) -> (Offset, Option<String>) {
        let &LogBounds { start, end, offset_for_time } = bounds;
        let requested = match self {
            Self::Start => start,
            Self::FromEnd(count) => Offset(end.0 - count),
            Self::Forward(count) => Offset(committed.unwrap_or(start).0.saturating_add(count)),
            Self::Offset(offset) => offset,
            Self::Time(time) => match offset_for_time {
                Some(offset) => offset,
                None => return (end, Some(format!("no record is at or after {}", units::time(time)))),
            },
        };
        match self {
            _ if requested > end => (end, Some(format!("offset {requested} is past the end"))),
            Self::FromEnd(count) if requested < start => {
                (start, Some(format!("-{count} is before the log start offset")))
            }
            _ if requested < start => (start, Some(format!("offset {requested} is before the log start offset"))),
            Self::Time(time) if requested == start && start > Offset(0) => {
                (start, Some(format!("records since {} may have been deleted", units::time(time))))
            }
            _ => (requested, None),
        }
    }
}

/// Those of a topic's partitions that `indexes` names, or all if it is empty. `metadata` has the topic.
pub(crate) fn select(metadata: &Metadata, topic: &str, indexes: &[i32]) -> Result<Vec<TopicPartition>> {
    let count = metadata.topics[topic].partitions.len() as i32;
    for index in indexes {
        ensure!((0..count).contains(index), "{topic} has no partition {index}: its last is {}", count - 1);
    }
    let wanted = (0..count).filter(|index| indexes.is_empty() || indexes.contains(index));
    Ok(wanted.map(|index| TopicPartition::new(topic, index)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone() {
        assert_eq!("1970-01-01T01:00:01+01:00".parse(), Ok(Position::Time(Timestamp(1000))));
        assert!("2027-01-04T10:00:00".parse::<Position>().is_err());
        assert!("01/04/2027".parse::<Position>().is_err());
    }

    #[test]
    fn a_sign_counts_from_the_end() {
        assert_eq!(["-5", "-0"].map(str::parse), [Ok(Position::FromEnd(5)), Ok(Position::FromEnd(0))]);
        assert_eq!("0".parse(), Ok(Position::Offset(Offset(0))));
    }

    #[test]
    fn an_at_sign_takes_epoch_milliseconds() {
        assert_eq!("@1799000000000".parse(), Ok(Position::Time(Timestamp(1_799_000_000_000))));
        assert_eq!("1969-12-31T23:59:59.999Z".parse(), Ok(Position::Time(Timestamp(0))));
        for text in ["@1799000000", "@-1", "@", "@15m", "+15m", "+"] {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_clamp_has_a_reason() {
        for (text, offset_for_time, expected_offset, is_clamped) in [
            ("+1", None, 51, false),
            ("+50", None, 100, false),
            ("+51", None, 100, true),
            ("+9223372036854775807", None, 100, true),
            ("-90", None, 10, false),
            ("-91", None, 10, true),
            ("9", None, 10, true),
            ("101", None, 100, true),
            ("start", None, 10, false),
            ("end", None, 100, false),
            ("@5", Some(11), 11, false),
            ("@5", Some(10), 10, true),
            ("@5", None, 100, true),
        ] {
            let bounds =
                LogBounds { start: Offset(10), end: Offset(100), offset_for_time: offset_for_time.map(Offset) };
            let (offset, reason) = text.parse::<Position>().unwrap().resolve_offset(&bounds, Some(Offset(50)));
            assert_eq!((offset.0, reason.is_some()), (expected_offset, is_clamped), "{text}");
        }
    }

    #[test]
    fn a_large_number_is_an_offset_only_if_a_partition_has_reached_it() {
        let is_rejected = |offset, end| {
            let bounds = LogBounds { start: Offset(0), end: Offset(end), offset_for_time: None };
            Position::Offset(Offset(offset)).reject_timestamp([bounds].iter()).is_err()
        };
        assert!(is_rejected(1_799_000_000_000, 100) && is_rejected(1_799_000_000, 100));
        assert!(!is_rejected(1_799_000_000_000, 1_799_000_000_000) && !is_rejected(5000, 100));
    }
}
