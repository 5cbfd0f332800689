//! Writing a busy log out as it grows, and giving back the pages that nobody will read.
//!
//! Left alone, the kernel gathers gigabytes of dirty pages and then stalls the writer. And a page that has just been
//! freed costs a fraction of a fresh one.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::{File, Log};

/// Ranges end on a multiple of this. It is the largest folio, and the kernel evicts only those that a range covers.
const STEP_BYTES: u64 = 2 << 20;

#[derive(Debug)]
#[must_use]
pub struct WriteBack {
    file: Arc<dyn File>,
    range: Range<u64>,
}

impl WriteBack {
    /// It makes nothing durable. After a failure the log must not be used again.
    pub fn run(&self) -> io::Result<()> {
        self.file.write_back(self.range.clone())
    }

    /// Call this after [`Self::run`], since dirty pages stay.
    pub fn evict(&self) {
        self.file.evict(self.range.clone());
    }
}

impl Log {
    #[inline]
    pub fn needs_write_back(&self) -> bool {
        self.active().size >= self.active().written_back + STEP_BYTES
    }

    pub fn begin_write_back(&mut self) -> Option<WriteBack> {
        let active = self.active_mut();
        let end = active.size - active.size % STEP_BYTES;
        let range = std::mem::replace(&mut active.written_back, end)..end;
        Some(WriteBack { file: active.file.clone().filter(|_| !range.is_empty())?, range })
    }
}
