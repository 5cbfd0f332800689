//! A limit on the log lines that strangers can cause, for the whole process.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Bucket;

const LINES_PER_SECOND: f64 = 100.0;
const NAME_BYTES_MAX: usize = 255;

/// Calls `log` unless there have been too many lines, with the count of those that were left out before it.
pub fn log(log: impl FnOnce(Option<u64>)) {
    static LINES: Mutex<(Option<Bucket>, u64)> = Mutex::new((None, 0));
    let now = Instant::now();
    let unlogged = {
        let (lines, unlogged) = &mut *LINES.lock();
        let lines = lines.get_or_insert_with(|| Bucket::new(LINES_PER_SECOND, Duration::from_secs(1), now));
        if !lines.debt(now).is_zero() {
            *unlogged += 1;
            return;
        }
        lines.spend(1.0, now);
        std::mem::take(unlogged)
    };
    log(Some(unlogged).filter(|&count| count > 0));
}

/// As much of a client's text as a line takes.
pub fn clip(name: &str) -> &str {
    &name[..name.floor_char_boundary(NAME_BYTES_MAX)]
}
