//! Finding batches by offset and by time.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_protocol::{LeaderEpoch, Offset, Timestamp};

use crate::index::{Index, OffsetEntry, TimeEntry, VerifiedFloor};
use crate::log::Boundary;
use crate::segment::Segment;
use crate::view::View;
use crate::{ColdRead, File, Log};

/// Batches in a file, ready for `sendfile`.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<dyn File>,
    pub position: u64,
    pub len: usize,
}

impl FileRange {
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.file.read_at(&mut bytes, self.position)?;
        Ok(bytes)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ReadLimit {
    /// No batch that reaches this offset is returned.
    pub end: Offset,
    pub bytes: usize,
    /// Whether the first batch is returned even if it is larger than `bytes`, so that a reader always gets on.
    pub at_least_one: bool,
}

#[derive(Debug)]
pub enum Located {
    Nothing,
    /// Whole batches that were written a moment ago, and the offset that follows them.
    Recent(FileRange, Offset),
    Cold(ColdRead),
}

impl Located {
    /// Waits for the disk if need be.
    pub fn resolve(self) -> io::Result<Option<FileRange>> {
        match self {
            Self::Nothing => Ok(None),
            Self::Recent(range, _) => Ok(Some(range)),
            Self::Cold(read) => read.run(),
        }
    }

    pub fn read(self) -> io::Result<Vec<u8>> {
        self.resolve()?.map_or(Ok(Vec::new()), |range| range.read())
    }
}

/// What the names of a log's files stood for at one moment. A job opens them later, and by then compaction or a
/// truncation may have given the names to others.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    current: Arc<AtomicU64>,
    seen: u64,
}

impl Layout {
    fn holds(&self) -> bool {
        self.current.load(Ordering::SeqCst) == self.seen
    }

    pub(crate) fn is_of(&self, log: &Log) -> bool {
        Arc::ptr_eq(&self.current, &log.layout) && self.holds()
    }

    /// Passes on what was found in the files, if they were the right ones.
    pub(crate) fn vouch_for<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        if self.holds() { outcome } else { Err(io::Error::new(io::ErrorKind::NotFound, "the segment was replaced")) }
    }
}

/// A record, as ListOffsets reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

/// A search for the first record that is at least as late as some time.
#[derive(Debug)]
pub struct TimeSearch {
    layout: Layout,
    timestamp: Timestamp,
    start: Offset,
    /// A segment may hold such a time only below the log's start, or in a batch that compaction has emptied.
    candidates: Vec<(View, VerifiedFloor<TimeEntry>, Index<OffsetEntry>)>,
}

impl TimeSearch {
    /// Fails as [`ColdRead::run`] does.
    pub fn run(self) -> io::Result<Option<Found>> {
        self.layout.vouch_for(self.find())
    }

    fn find(&self) -> io::Result<Option<Found>> {
        for (view, floor, offsets) in &self.candidates {
            let file = view.open()?;
            let offset = floor.resolve(&*view.disk, &view.path).map_err(|error| view.blame(error))?;
            let offset = offset.map_or(-1, |entry| entry.offset.into());
            let mut scanner = view.scan(&*file, offsets.floor(offset))?;
            while let Some(header) = scanner.header()? {
                // The timestamp in a header counts only once the CRC has been verified.
                let batch = scanner.batch(header)?;
                if header.max_timestamp < self.timestamp {
                    scanner.skip(&header);
                    continue;
                }
                let damaged = |error| io::Error::new(io::ErrorKind::InvalidData, error);
                for record in batch.records().map_err(damaged)?.iter() {
                    let record = record.map_err(damaged)?;
                    if record.timestamp >= self.timestamp && record.offset >= self.start {
                        let (offset, timestamp) = (record.offset, record.timestamp);
                        return Ok(Some(Found { offset, timestamp, epoch: header.leader_epoch }));
                    }
                }
                scanner.skip(&header);
            }
        }
        Ok(None)
    }
}

impl Log {
    pub(crate) fn layout(&self) -> Layout {
        Layout { current: self.layout.clone(), seen: self.layout.load(Ordering::SeqCst) }
    }

    pub(crate) fn change_layout(&mut self) {
        self.layout.fetch_add(1, Ordering::SeqCst);
    }

    /// Finds the batches from the one that holds `offset`, within one segment. It touches no file.
    pub fn locate(&self, offset: Offset, limit: ReadLimit) -> Located {
        let limit = ReadLimit { end: limit.end.min(self.end), ..limit };
        if offset >= limit.end || limit.bytes == 0 && !limit.at_least_one {
            return Located::Nothing;
        }
        // From the back, where nearly every reader is. Halving would wait for memory at each step.
        match (self.recent.iter().rposition(|boundary| boundary.offset <= offset), &self.active().file) {
            (Some(first), Some(file)) => match self.recent_span(first, limit) {
                Some(Range { start, end }) => {
                    let len = (end.position - start.position) as usize;
                    Located::Recent(FileRange { file: file.clone(), position: start.position, len }, end.offset)
                }
                None => Located::Nothing,
            },
            _ => Located::Cold(self.cold_read(offset, limit)),
        }
    }

    fn recent_span(&self, first: usize, limit: ReadLimit) -> Option<Range<Boundary>> {
        let start = self.recent[first];
        let log_end = Boundary { offset: self.end, position: self.active().size };
        let ends = self.recent.range(first + 1..).copied().chain([log_end]).enumerate();
        let fits = |&(index, end): &(usize, Boundary)| {
            let size_fits = end.position - start.position <= limit.bytes as u64 || index == 0 && limit.at_least_one;
            size_fits && end.offset <= limit.end
        };
        ends.take_while(fits).last().map(|(_, end)| start..end)
    }

    /// Reads at least one batch from `offset` on, unless that is the end, waiting for the disk if need be.
    pub fn read(&self, offset: Offset, bytes_max: usize) -> io::Result<Vec<u8>> {
        self.locate(offset, ReadLimit { end: self.end, bytes: bytes_max, at_least_one: true }).read()
    }

    pub fn max_timestamp(&self) -> Option<Timestamp> {
        self.segments.iter().filter_map(|segment| Some(segment.latest?.timestamp)).max()
    }

    pub fn search(&self, timestamp: Timestamp) -> TimeSearch {
        let late_enough =
            |segment: &&Segment| segment.latest.map_or(segment.is_suspect, |latest| latest.timestamp >= timestamp);
        let candidates = self.segments.iter().filter(late_enough);
        let candidates = candidates
            .map(|segment| (self.view(segment), segment.times.verified_floor(timestamp.0), segment.offsets.clone()));
        TimeSearch { layout: self.layout(), timestamp, start: self.start, candidates: candidates.collect() }
    }
}
