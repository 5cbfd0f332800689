//! Sizes, times and counts, as people write and read them.

use std::time::{Duration, SystemTime};

use indicatif::{BinaryBytes, HumanCount};
use jiff::SignedDuration;
use ottla_protocol::Timestamp;

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    let usable = Duration::from_millis(1)..Duration::from_hours(1_000_000);
    duration.filter(|it| usable.contains(it)).ok_or("expected a duration such as 500ms, 30s, 15m or 48h")
}

pub(crate) fn parse_bytes(text: &str) -> Result<u64, &'static str> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit.trim().trim_end_matches('B') {
        "" => Some(1),
        "k" | "K" => Some(1_000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(1 << 20),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    let bytes = scale.and_then(|scale| digits.parse::<u64>().ok()?.checked_mul(scale));
    bytes.filter(|&bytes| bytes > 0).ok_or("expected a number of bytes such as 50000000, 50MB or 50MiB")
}

pub(crate) fn now() -> Timestamp {
    Timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
}

pub(crate) fn bytes(bytes: u64) -> String {
    BinaryBytes(bytes).to_string()
}

pub(crate) fn duration(duration: Duration) -> String {
    let rounded = if duration.as_secs() > 0 { Duration::from_secs(duration.as_secs()) } else { duration };
    format!("{:#}", SignedDuration::try_from(rounded).unwrap_or(SignedDuration::MAX))
}

/// In UTC.
pub(crate) fn time(time: Timestamp) -> String {
    jiff::Timestamp::from_millisecond(time.0).map_or_else(|_| time.to_string(), |time| time.to_string())
}

/// Such as "1 topic" or "1,024 topics".
pub(crate) fn count(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

pub(crate) fn list(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_never_guessed() {
        assert_eq!(["50", "50MB", "50 MiB", "2Gi"].map(parse_bytes), [50, 50_000_000, 50 << 20, 2 << 30].map(Ok));
        assert!(["", "0", "1.5MB", "50mb", "99999999999GiB"].map(parse_bytes).iter().all(Result::is_err));
        assert_eq!(parse_duration("1m30s"), Ok(Duration::from_secs(90)));
        assert!(["30", "0s", "-5s", "9999999999h"].map(parse_duration).iter().all(Result::is_err));
    }
}
