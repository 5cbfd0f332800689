//! What this process takes of the machine.

use std::fs;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub(crate) struct Usage {
    pub(crate) cpu: Duration,
    pub(crate) resident_bytes: usize,
    pub(crate) descriptors: usize,
}

impl Usage {
    /// `None` without `/proc`.
    pub(crate) fn read() -> Option<Self> {
        let pages: usize = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
        Some(Self {
            cpu: clock_gettime(ClockId::ProcessCPUTime).try_into().ok()?,
            resident_bytes: pages * rustix::param::page_size(),
            descriptors: fs::read_dir("/proc/self/fd").ok()?.count(),
        })
    }
}
