//! The log of one partition, and appending to it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use ottla_protocol::{EpochEnd, LeaderEpoch, Offset, Timestamp, TopicId};
use ottla_records::{Batch, BatchError, BatchHeader, ValidBatch, batches};
use smallvec::{SmallVec, smallvec};

use crate::compaction::{Cleaned, Swap};
use crate::epochs::Epochs;
use crate::manifest::WrittenManifest;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::truncation::Cut;
use crate::{Disk, SequenceError};

/// Readers that keep up find their place among this many batches, with no index and no disk.
const RECENT_BATCHES_MAX: usize = 256;
/// Limits the producer snapshots that wait for a flush, not counting the newest.
const UNWRITTEN_SNAPSHOT_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogConfig {
    /// At most `i32::MAX`, since index entries hold 32-bit positions.
    pub segment_bytes: u32,
    pub segment_age: Duration,
    pub index_bytes: u32,
    pub index_interval_bytes: u32,
    /// Whether compaction explains the gaps in a segment that has no record of them.
    pub is_compacted: bool,
}

impl Default for LogConfig {
    /// Kafka's defaults.
    fn default() -> Self {
        let week = Duration::from_hours(7 * 24);
        Self {
            segment_bytes: 1 << 30,
            segment_age: week,
            index_bytes: 10 << 20,
            index_interval_bytes: 4 << 10,
            is_compacted: false,
        }
    }
}

/// Where a batch is: just now, or since its first try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Appended {
    pub offsets: Range<Offset>,
    /// The batch's largest.
    pub timestamp: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error("the batch has {size} bytes, and the topic's segment.bytes is {limit}")]
    LargerThanSegment { size: usize, limit: u32 },
    #[error(transparent)]
    Corrupt(#[from] BatchError),
    #[error("a batch at offset {offset} does not follow the log's end, {end}")]
    Overlap { offset: Offset, end: Offset },
    /// The log must not be used again, unless [`crate::is_resource_error`] holds: then the failed write was undone.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A point between two batches of the active segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Boundary {
    /// The end offset of the log when it reached this point.
    pub(crate) offset: Offset,
    pub(crate) position: u64,
}

#[derive(Debug)]
pub struct Log {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) dir: PathBuf,
    pub(crate) topic: TopicId,
    pub(crate) config: LogConfig,
    /// By base offset, and never empty. The last is the active one. Among thousands of logs each pointer is a wait for
    /// memory, and most have one segment.
    pub(crate) segments: SmallVec<[Segment; 1]>,
    pub(crate) start: Offset,
    /// Exclusive.
    pub(crate) end: Offset,
    /// The end of the last batch that came after a gap in the offsets.
    pub(crate) gap_end: Offset,
    /// Where the latest batches start.
    pub(crate) recent: VecDeque<Boundary>,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
    /// The offsets of the producer snapshots on disk, rising. Each is written once all below it has been flushed.
    pub(crate) snapshots: Vec<Offset>,
    /// Snapshots taken at rolls, and files that are no longer part of the log. The next flush deals with both.
    pub(crate) unwritten_snapshots: Vec<(Offset, Vec<u8>)>,
    pub(crate) garbage: Vec<PathBuf>,
    /// Compacted segments that the next flush puts in place, in this order.
    pub(crate) swaps: Vec<Swap>,
    pub(crate) cleaned: Cleaned,
    /// A truncation that the files do not show yet. The log takes no writes until a flush has made it.
    pub(crate) cut: Option<Box<Cut>>,
    pub(crate) manifest: Option<WrittenManifest>,
    /// A check has rebuilt something that the next flush is to write.
    pub(crate) has_outdated_files: bool,
    /// The producer state was derived across damage at this offset, which may have hidden a transaction marker.
    pub(crate) first_unproven: Option<Offset>,
    /// Whether a failed write may have left bytes beyond the active segment's size.
    pub(crate) has_partial_write: bool,
    /// Rises before the name of a file comes to stand for other content.
    pub(crate) layout: Arc<AtomicU64>,
}

impl Log {
    /// With no segment yet.
    pub(crate) fn blank(disk: Arc<dyn Disk>, dir: PathBuf, topic: TopicId, config: LogConfig, start: Offset) -> Self {
        Self {
            disk,
            dir,
            topic,
            cut: None,
            manifest: None,
            has_outdated_files: false,
            first_unproven: None,
            config,
            segments: SmallVec::new(),
            start,
            end: start,
            gap_end: Offset(0),
            recent: VecDeque::new(),
            epochs: Epochs::default(),
            producers: Producers::default(),
            snapshots: Vec::new(),
            unwritten_snapshots: Vec::new(),
            garbage: Vec::new(),
            swaps: Vec::new(),
            cleaned: Cleaned::default(),
            has_partial_write: false,
            layout: Arc::default(),
        }
    }

    /// A log with this one's offsets and none of its records, to keep its place while a disk thread has it.
    #[must_use]
    pub fn stand_in(&self) -> Self {
        Self {
            segments: smallvec![Segment::empty(self.recovery_point())],
            end: self.end,
            cleaned: self.cleaned,
            ..Self::blank(self.disk.clone(), self.dir.clone(), self.topic, self.config, self.start)
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn start_offset(&self) -> Offset {
        self.start
    }

    pub fn end_offset(&self) -> Offset {
        self.end
    }

    /// The bytes in all segments.
    pub fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    pub fn config(&self) -> LogConfig {
        self.config
    }

    pub fn reconfigure(&mut self, config: LogConfig) {
        self.config = config;
    }

    /// The epoch of the record at `offset`.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.epochs.at(offset)
    }

    /// The epoch of the last record, if there is one.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.at(self.end + -1)
    }

    /// The largest epoch here that is not above `epoch`, and where it ends. An epoch from before the log's first ends
    /// where the first starts; one after the log's latest gives `None`.
    pub fn epoch_end(&self, epoch: LeaderEpoch) -> Option<EpochEnd> {
        self.epochs.end_of(epoch, self.end)
    }

    /// Notes that this replica leads from here on, so that it can tell others where earlier epochs end.
    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.epochs.assign(epoch, self.end);
    }

    /// Appends as the leader, to the page cache. A producer's retry is not appended again.
    pub fn append(&mut self, batch: &mut ValidBatch<'_>, epoch: LeaderEpoch) -> Result<Appended, AppendError> {
        if let Some(earlier) = self.producers.check(batch.header())? {
            return Ok(earlier);
        }
        self.append_unchecked(batch, epoch)
    }

    #[inline]
    pub(crate) fn append_unchecked(
        &mut self,
        batch: &mut ValidBatch<'_>,
        epoch: LeaderEpoch,
    ) -> Result<Appended, AppendError> {
        let (size, limit) = (batch.header().size, self.config.segment_bytes);
        if size > limit as usize {
            return Err(AppendError::LargerThanSegment { size, limit });
        }
        batch.stamp(self.end, epoch);
        let header = batch.header();
        if self.active().is_full(header, &self.config) {
            self.roll_to(self.end)?;
        }
        self.write(batch.bytes())?;
        self.note(header, batch.bytes());
        Ok(Appended { offsets: header.base_offset..self.end, timestamp: header.max_timestamp })
    }

    /// Appends a leader's batches as they are, to the page cache, up to the first that is unsound or incomplete.
    ///
    /// It also stops at a batch from after `epoch`, the one in which they were fetched: the sender may have truncated
    /// and refilled its file while the kernel was still sending from it (KAFKA-18723).
    ///
    /// As in Kafka, the segment's age and index size are checked once per call. The timestamps of a compacted log can
    /// be more than `segment.ms` apart from each batch to the next.
    pub fn replicate(&mut self, bytes: &[u8], epoch: LeaderEpoch) -> Result<(), AppendError> {
        // Batches that go to the same segment go in one write.
        let (mut run, mut headers) = (0..0, SmallVec::<[BatchHeader; 4]>::new());
        let mut outcome = Ok(());
        for batch in batches(bytes) {
            let header = match batch.and_then(|batch| batch.verify()) {
                Ok(batch) if batch.header.leader_epoch > epoch => break,
                Ok(batch) => batch.header,
                Err(error) => {
                    outcome = Err(error.into());
                    break;
                }
            };
            let end = headers.last().map_or(self.end, BatchHeader::end_offset);
            if header.base_offset < end {
                outcome = Err(AppendError::Overlap { offset: header.base_offset, end });
                break;
            }
            let is_full = match run.end {
                0 => self.active().is_full(&header, &self.config),
                _ => !self.active().has_room(run.len(), &header, &self.config),
            };
            if is_full {
                self.write_run(&bytes[run.clone()], &std::mem::take(&mut headers))?;
                // A gap before a new segment would look like a lost tail, so there is one only if there must be.
                let fits = self.active().size > 0 && header.last_offset() - self.end <= i32::MAX.into();
                self.roll_to(if fits { self.end } else { header.base_offset })?;
                run.start = run.end;
            }
            headers.push(header);
            run.end += header.size;
        }
        self.write_run(&bytes[run], &headers)?;
        outcome
    }

    /// Appends the batches in `bytes`, which have these `headers`. On failure none of them is in the log.
    fn write_run(&mut self, mut bytes: &[u8], headers: &[BatchHeader]) -> io::Result<()> {
        self.write(bytes)?;
        for header in headers {
            if header.base_offset > self.end {
                self.gap_end = header.end_offset();
            }
            self.note(header, &bytes[..header.size]);
            bytes = &bytes[header.size..];
        }
        Ok(())
    }

    /// Starts a new segment, unless the active one is empty.
    pub fn roll(&mut self) -> io::Result<()> {
        if self.active().size > 0 { self.roll_to(self.end) } else { Ok(()) }
    }

    fn roll_to(&mut self, base: Offset) -> io::Result<()> {
        self.truncate_partial_write()?;
        let mut next = Segment::empty(base);
        next.open(&*self.disk, &self.dir)?;
        let closed = self.active_mut();
        closed.index_latest();
        if closed.is_synced() {
            closed.file = None;
        }
        self.segments.push(next);
        self.recent.clear();
        // A truncation into the new segment then needs nothing from the older ones.
        self.queue_snapshot(self.end, self.producers.snapshot());
        Ok(())
    }

    /// Leaves a producer snapshot for the next flush. If the older unwritten ones exceed their limit they are dropped:
    /// a truncation then replays from an earlier snapshot, and the cleaner stops at that one.
    pub(crate) fn queue_snapshot(&mut self, offset: Offset, snapshot: Vec<u8>) {
        let mut total_bytes = 0;
        let is_within_limit = |(_, older): &&(Offset, Vec<u8>)| {
            total_bytes += size_of::<(Offset, Vec<u8>)>() + older.capacity();
            total_bytes <= UNWRITTEN_SNAPSHOT_BYTES_MAX
        };
        let kept_count = self.unwritten_snapshots.iter().rev().take_while(is_within_limit).count();
        self.unwritten_snapshots.drain(..self.unwritten_snapshots.len() - kept_count);
        self.unwritten_snapshots.push((offset, snapshot));
    }

    /// Writes at the end of the active segment.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.truncate_partial_write()?;
        let active = self.segments.last_mut().expect("a log has a segment");
        let position = active.size;
        active.open(&*self.disk, &self.dir)?.write_at(bytes, position).inspect_err(|_| {
            self.has_partial_write = true;
            // If this fails too, the next write, roll or flush retries it.
            let _ = self.truncate_partial_write();
        })
    }

    /// Removes the bytes of a failed write, which would read as damage at the end of a closed segment.
    #[inline]
    pub(crate) fn truncate_partial_write(&mut self) -> io::Result<()> {
        if self.cut.is_some() {
            return Err(io::Error::new(io::ErrorKind::OutOfMemory, "a truncation is waiting for a resource"));
        }
        if self.has_partial_write {
            let active = self.segments.last_mut().expect("a log has a segment");
            let size = active.size;
            active.open(&*self.disk, &self.dir)?.truncate(size)?;
            (active.synced, self.has_partial_write) = (None, false);
        }
        Ok(())
    }

    #[inline]
    fn note(&mut self, batch: &BatchHeader, bytes: &[u8]) {
        if self.recent.len() == RECENT_BATCHES_MAX {
            self.recent.pop_front();
        }
        self.recent.push_back(Boundary { offset: self.end, position: self.active().size });
        let config = self.config;
        self.active_mut().note(batch, &config);
        self.epochs.assign(batch.leader_epoch, batch.base_offset);
        self.producers.note(batch);
        if batch.is_transactional()
            && let Some(aborted) = self.producers.note_transactional(Batch { header: *batch, bytes })
        {
            self.active_mut().aborted.push(aborted);
        }
        self.end = batch.end_offset();
    }

    pub(crate) fn active(&self) -> &Segment {
        self.segments.last().expect("a log has a segment")
    }

    pub(crate) fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has a segment")
    }

    /// The index of the segment whose range holds `offset`, or of the first.
    pub(crate) fn segment_of(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    /// The index of the segment that starts at `base`.
    pub(crate) fn find_segment(&self, base: Offset) -> Option<usize> {
        self.segments.binary_search_by_key(&base, |segment| segment.base).ok()
    }

    /// Has reads of the batches below `offset` check them, as for older data.
    pub fn expire_recent(&mut self, offset: Offset) {
        self.recent.drain(..self.recent.partition_point(|boundary| boundary.offset < offset));
    }

    /// Gives back the descriptor and the memory that only a busy log needs.
    pub fn rest(&mut self) {
        self.recent = VecDeque::new();
        // A failed writeback might be forgotten with the file's last descriptor.
        self.segments.iter_mut().filter(|segment| segment.is_synced()).for_each(|segment| segment.file = None);
    }
}
