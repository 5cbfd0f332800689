//! The `.txnindex` files: which transactions were aborted, so that consumers and the cleaner can leave them out.

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;

use ottla_protocol::{Offset, ProducerId};

use crate::index::{Entry, Tail, field};
use crate::read::Layout;
use crate::scan::Scanner;
use crate::view::blame_segment;
use crate::{Disk, FileRange, Log};

/// It is listed with the segment that holds its marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that ended later began below this.
    pub(crate) stable_below: Offset,
}

impl Entry for Aborted {
    const BYTES: usize = 34;
    const EXTENSION: &str = "txnindex";
    const IS_OPTIONAL: bool = true;

    fn key(&self) -> i64 {
        self.marker.0
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(0_i16.to_be_bytes()); // The version.
        out.extend(
            [self.producer.0, self.first.0, self.marker.0, self.stable_below.0].map(i64::to_be_bytes).as_flattened(),
        );
    }

    fn read(bytes: &[u8]) -> Self {
        let [producer, first, marker, stable_below] = [2, 10, 18, 26].map(|at| i64::from_be_bytes(field(bytes, at)));
        Self {
            producer: ProducerId(producer),
            first: Offset(first),
            marker: Offset(marker),
            stable_below: Offset(stable_below),
        }
    }
}

/// The aborted transactions that ended at or after some offset.
#[derive(Debug)]
pub struct AbortedSearch {
    disk: Arc<dyn Disk>,
    layout: Layout,
    from: Offset,
    /// The segments that have any, may have some, or end the search.
    sources: Vec<Source>,
}

#[derive(Debug)]
struct Source {
    base: Offset,
    path: PathBuf,
    tail: Option<Tail<Aborted>>,
    is_verified: bool,
    decided_below: Option<Offset>,
}

impl AbortedSearch {
    /// Whether the answer for batches that this process has appended has to come from a file.
    pub fn needs_disk(&self) -> bool {
        self.sources.iter().flat_map(|source| &source.tail).any(Tail::needs_disk)
    }

    /// Those that began below `end`, for batches that this process has appended. Fails with
    /// [`io::ErrorKind::NotFound`] if the segments have changed meanwhile.
    pub fn run(&self, end: Offset) -> io::Result<Vec<Aborted>> {
        self.layout.vouch_for(self.search(self.from..end, false))
    }

    /// Those that began in or before the whole batches of `records`. If any of those is transactional, it fails at an
    /// index that has not been verified, so that the segment is checked first.
    pub fn run_for(&self, records: &FileRange) -> io::Result<Vec<Aborted>> {
        let mut scanner = Scanner::new(&*records.file, records.position..records.position + records.len as u64);
        let (mut end, mut is_transactional) = (self.from, false);
        scanner.visit_whole_batches(|batch| {
            (end, is_transactional) = (batch.end_offset(), is_transactional || batch.is_transactional());
        })?;
        // An abort is of no concern to other batches.
        self.layout.vouch_for(if is_transactional { self.overlapping(self.from..end) } else { Ok(Vec::new()) })
    }

    pub(crate) fn overlapping(&self, offsets: Range<Offset>) -> io::Result<Vec<Aborted>> {
        self.search(offsets, true)
    }

    fn search(&self, offsets: Range<Offset>, needs_verified: bool) -> io::Result<Vec<Aborted>> {
        let mut found = Vec::new();
        for Source { base, path, tail, is_verified, decided_below } in &self.sources {
            if needs_verified && !is_verified {
                return Err(blame_segment(*base, io::Error::other("its transaction index has not been verified")));
            }
            let visit = |aborted: Aborted| {
                found.extend(Some(aborted).filter(|aborted| aborted.first < offsets.end));
                if aborted.stable_below < offsets.end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            let flow = tail.as_ref().map(|tail| tail.visit(&*self.disk, path, offsets.start.0, visit));
            let flow = flow.transpose().map_err(|error| blame_segment(*base, error))?;
            if flow.is_some_and(|flow| flow.is_break()) || *decided_below >= Some(offsets.end) {
                break;
            }
        }
        Ok(found)
    }
}

impl Log {
    /// Starts a search for what a `read_committed` reader at `offset` must skip, unless there is nothing. It touches
    /// no file.
    pub fn aborted_from(&self, from: Offset) -> Option<AbortedSearch> {
        let sources = self.segments[self.segment_of(from)..].iter().filter_map(|segment| {
            let (tail, is_verified) = (segment.aborted.tail(from.0), segment.aborted.is_verified());
            let decided_below = segment.decided_below;
            (tail.is_some() || !is_verified || decided_below.is_some()).then(|| Source {
                base: segment.base,
                path: segment.path(&self.dir),
                tail,
                is_verified,
                decided_below,
            })
        });
        let mut sources: Vec<_> = sources.collect();
        while sources.pop_if(|last| last.tail.is_none() && last.is_verified).is_some() {}
        (!sources.is_empty()).then(|| AbortedSearch { disk: self.disk.clone(), layout: self.layout(), from, sources })
    }
}
