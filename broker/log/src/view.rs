//! Reading a segment without its log, and checking each batch against what the log knows of it.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ottla_protocol::{LeaderEpoch, Offset};
use ottla_records::{Batch, BatchHeader};

use crate::epochs::Epochs;
use crate::gaps::Gaps;
use crate::index::{Floor, OffsetEntry};
use crate::scan::Scanner;
use crate::segment::Segment;
use crate::{Disk, File, Log, is_resource_error};

/// The leader epoch of a batch that was converted from a format that had none.
const NO_EPOCH: LeaderEpoch = LeaderEpoch(-1);

#[derive(Debug, thiserror::Error)]
#[error("segment {base} is unreadable: {cause}")]
struct SegmentError {
    base: Offset,
    cause: io::Error,
}

/// The base offset of the segment whose files caused `error`.
pub fn find_failed_segment(error: &io::Error) -> Option<Offset> {
    Some(error.get_ref()?.downcast_ref::<SegmentError>()?.base)
}

/// Names the segment at `base` as the cause of a failed read, unless a lack of resources was.
pub(crate) fn blame_segment(base: Offset, cause: impl Into<io::Error>) -> io::Error {
    let cause = cause.into();
    if is_resource_error(&cause) || find_failed_segment(&cause).is_some() {
        return cause;
    }
    // A missing file is as likely to have been removed by retention.
    let kind = if cause.kind() == io::ErrorKind::NotFound { cause.kind() } else { io::ErrorKind::InvalidData };
    io::Error::new(kind, SegmentError { base, cause })
}

/// How the fields that no CRC covers are checked: each batch's base offset and leader epoch.
#[derive(Clone, Debug)]
pub(crate) enum Expectation {
    /// They must be as recorded.
    Recorded { gaps: Gaps, epochs: Epochs },
    /// They must be in order, with no gap before a batch that ends above this offset.
    Ordered { gaps_below: Offset },
}

impl Expectation {
    /// Damage cannot remove whole batches from the middle of a file, so a gap that leaves them in order is compaction's.
    pub(crate) const IN_ORDER: Self = Self::Ordered { gaps_below: Offset(i64::MAX) };
}

/// A segment as it was at one moment.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) path: PathBuf,
    pub(crate) file: Option<Arc<dyn File>>,
    pub(crate) size: u64,
    /// From its base offset to the next segment's, or to the log end offset.
    pub(crate) offsets: Range<Offset>,
    pub(crate) expectation: Expectation,
    /// Whether the batches must reach `offsets.end`, unless a gap among them shows that the log has been compacted.
    pub(crate) expects_last_offset: bool,
}

impl Log {
    pub(crate) fn view(&self, segment: &Segment) -> View {
        let next = self.segments.get(self.segment_of(segment.base) + 1);
        let offsets = segment.base..next.map_or(self.end, |next| next.base);
        let expectation = match &segment.gaps {
            Some(gaps) => Expectation::Recorded { gaps: gaps.clone(), epochs: self.epochs.slice(&offsets) },
            None => Expectation::IN_ORDER,
        };
        let may_be_compacted = self.config.is_compacted || offsets.end <= self.cleaned.below;
        View {
            expects_last_offset: segment.gaps.is_none() && !may_be_compacted,
            disk: self.disk.clone(),
            path: segment.path(&self.dir),
            file: segment.file.as_ref().or(segment.draft.as_ref()).cloned(),
            size: segment.size,
            offsets,
            expectation,
        }
    }
}

impl View {
    pub(crate) fn blame(&self, cause: impl Into<io::Error>) -> io::Error {
        blame_segment(self.offsets.start, cause)
    }

    pub(crate) fn open(&self) -> io::Result<Arc<dyn File>> {
        self.file.clone().map_or_else(|| self.disk.open(&self.path).map_err(|error| self.blame(error)), Ok)
    }

    /// `None` if the file is missing.
    pub(crate) fn try_open(&self) -> io::Result<Option<Arc<dyn File>>> {
        match self.open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        }
    }

    /// Whether it has no batch, and is not expected to have any.
    pub(crate) fn is_empty(&self) -> bool {
        self.size == 0 && (!self.expects_last_offset || self.offsets.is_empty())
    }

    /// A scanner that starts at an index entry, which must agree with the batch that it points to.
    pub(crate) fn scan<'a>(&'a self, file: &'a dyn File, floor: Floor<OffsetEntry>) -> io::Result<SegmentScanner<'a>> {
        let start = Cursor::at_start(self.offsets.start);
        let Some(entry) = floor.resolve(&*self.disk, &self.path).map_err(|error| self.blame(error))? else {
            return self.resume(file, start);
        };
        let mut scanner = self.resume(file, Cursor { position: entry.position.into(), is_anchored: false, ..start })?;
        let indexed = self.offsets.start + entry.offset.into();
        let agrees = |batch: BatchHeader| match self.expectation {
            Expectation::Recorded { .. } => batch.last_offset() == indexed,
            // Kafka may give an entry the last offset of several batches that it appended at once.
            Expectation::Ordered { .. } => batch.last_offset() <= indexed,
        };
        if scanner.header()?.is_some_and(agrees) {
            return Ok(scanner);
        }
        Err(self.blame(io::Error::other(format!("the index has offset {indexed} at byte {}", entry.position))))
    }

    /// Like [`Self::scan`], but starts at the first batch if the index is damaged.
    pub(crate) fn scan_despite_index<'a>(
        &'a self,
        file: &'a dyn File,
        floor: Floor<OffsetEntry>,
    ) -> io::Result<SegmentScanner<'a>> {
        self.scan(file, floor).or_else(|error| match find_failed_segment(&error) {
            Some(_) => self.resume(file, Cursor::at_start(self.offsets.start)),
            None => Err(error),
        })
    }

    pub(crate) fn resume<'a>(&'a self, file: &'a dyn File, cursor: Cursor) -> io::Result<SegmentScanner<'a>> {
        let file_size = file.size().map_err(|error| self.blame(error))?.min(self.size);
        let scanner = Scanner::new(file, cursor.position..file_size.max(cursor.position));
        Ok(SegmentScanner { view: self, file, file_size, scanner, cursor, spans_checked_below: 0 })
    }
}

/// Where a scan has got to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    pub(crate) position: u64,
    /// The end offset of the last batch that was passed, or the segment's base offset.
    pub(crate) end: Offset,
    /// Whether `end` is the offset at `position`. It is not after a jump to an index entry or over damage.
    pub(crate) is_anchored: bool,
    pub(crate) epoch: Option<LeaderEpoch>,
    pub(crate) has_passed_gap: bool,
}

impl Cursor {
    pub(crate) fn at_start(base: Offset) -> Self {
        Self { position: 0, end: base, is_anchored: true, epoch: None, has_passed_gap: false }
    }
}

/// Its errors name the segment: see [`find_failed_segment`].
pub(crate) struct SegmentScanner<'a> {
    view: &'a View,
    file: &'a dyn File,
    /// At most the view's.
    file_size: u64,
    scanner: Scanner<'a>,
    cursor: Cursor,
    /// The gap spans that start below this position have been compared with their checksums.
    spans_checked_below: u64,
}

impl SegmentScanner<'_> {
    pub(crate) fn position(&self) -> u64 {
        self.cursor.position
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The header of the batch at the current position, or `None` at the end.
    pub(crate) fn header(&mut self) -> io::Result<Option<BatchHeader>> {
        let header = self.read_header()?;
        if let Expectation::Recorded { gaps, .. } = &self.view.expectation
            && let Some(span) = gaps.find_span(self.position())
            && u64::from(span.first_position) >= self.spans_checked_below
        {
            if !span.matches(self.file, self.file_size).map_err(|error| self.view.blame(error))? {
                return Err(self.fail(format_args!("the offsets from byte {} have changed", span.first_position)));
            }
            self.spans_checked_below = u64::from(span.first_position) + 1;
        }
        Ok(header)
    }

    /// [`Self::header`] without the checksums of the gaps, which one damaged batch would fail for its whole span.
    fn read_header(&mut self) -> io::Result<Option<BatchHeader>> {
        let Some(header) = self.scanner.header().map_err(|error| self.view.blame(error))? else {
            let is_dense = self.view.expects_last_offset && !self.cursor.has_passed_gap;
            if self.position() < self.view.size || is_dense && self.cursor.end < self.view.offsets.end {
                let expected = self.view.offsets.end;
                return Err(self.fail(format_args!("the file ends at offset {}, not {expected}", self.cursor.end)));
            }
            return Ok(None);
        };
        let BatchHeader { base_offset, leader_epoch, .. } = header;
        if !self.has_valid_offsets(&header)? {
            return Err(self.fail(format_args!("a batch at offset {base_offset} follows offset {}", self.cursor.end)));
        }
        if leader_epoch != NO_EPOCH && !self.has_valid_epoch(&header)? {
            return Err(self.fail(format_args!("offset {base_offset} cannot be of leader epoch {leader_epoch}")));
        }
        Ok(Some(header))
    }

    fn has_valid_offsets(&self, header: &BatchHeader) -> io::Result<bool> {
        if header.base_offset < self.cursor.end || header.end_offset() > self.view.offsets.end {
            return Ok(false);
        }
        if header.base_offset == self.cursor.end {
            return Ok(true);
        }
        let is_explained = match &self.view.expectation {
            Expectation::Recorded { gaps, .. } => gaps.find_span(self.position()).is_some(),
            Expectation::Ordered { gaps_below } => header.end_offset() <= *gaps_below,
        };
        // A base offset that has grown shows only against the next batch.
        let overlaps = |next: BatchHeader| next.base_offset < header.end_offset();
        Ok((is_explained || !self.cursor.is_anchored) && !self.peek_next(header)?.is_some_and(overlaps))
    }

    fn has_valid_epoch(&self, header: &BatchHeader) -> io::Result<bool> {
        let epoch = header.leader_epoch;
        Ok(match &self.view.expectation {
            Expectation::Recorded { epochs, .. } => epochs.at(header.last_offset()).is_none_or(|known| known == epoch),
            Expectation::Ordered { .. } if Some(epoch) == self.cursor.epoch => true,
            Expectation::Ordered { .. } if Some(epoch) < self.cursor.epoch || epoch < NO_EPOCH => false,
            Expectation::Ordered { .. } => {
                // If the next epoch is also below the previous one, the next batch is the wrong one.
                let lower_epochs = self.cursor.epoch.unwrap_or_default()..epoch;
                !self.peek_next(header)?.is_some_and(|next| lower_epochs.contains(&next.leader_epoch))
            }
        })
    }

    fn peek_next(&self, header: &BatchHeader) -> io::Result<Option<BatchHeader>> {
        self.scanner.peek_header_after(header).map_err(|error| self.view.blame(error))
    }

    fn fail(&self, cause: std::fmt::Arguments<'_>) -> io::Error {
        self.view.blame(io::Error::other(format!("at byte {}, {cause}", self.position())))
    }

    /// The batch that `header` starts, with its CRC verified.
    pub(crate) fn batch(&mut self, header: BatchHeader) -> io::Result<Batch<'_>> {
        self.scanner.batch(header).map_err(|error| self.view.blame(error))
    }

    pub(crate) fn skip(&mut self, header: &BatchHeader) {
        self.scanner.skip(header);
        let epoch = Some(header.leader_epoch).filter(|&epoch| epoch != NO_EPOCH).or(self.cursor.epoch);
        let has_passed_gap =
            self.cursor.has_passed_gap || self.cursor.is_anchored && header.base_offset > self.cursor.end;
        self.cursor = Cursor {
            position: self.scanner.position(),
            end: header.end_offset(),
            is_anchored: true,
            epoch,
            has_passed_gap,
        };
    }

    /// Stops at the first batch that `is_match` accepts, or at the end.
    pub(crate) fn seek(&mut self, is_match: impl Fn(&BatchHeader) -> bool) -> io::Result<Option<BatchHeader>> {
        while let Some(header) = self.header()? {
            if is_match(&header) {
                return Ok(Some(header));
            }
            self.skip(&header);
        }
        Ok(None)
    }

    /// Goes past any damage to the next batch that is intact, and also returns whether there was damage. The caller
    /// skips the batch. If none is left, the position stays at the end of the last intact one.
    pub(crate) fn find_intact(&mut self) -> io::Result<(Option<BatchHeader>, bool)> {
        self.scanner.read_bad_blocks_as_zeros();
        if let Some(header) = self.try_read_batch()? {
            return Ok((header, false));
        }
        let start = self.cursor;
        // The damaged batch's own length is tried before a search, which could match bytes inside a record.
        let next = self.scanner.header().ok().flatten().map(|header| start.position + header.size as u64);
        if let Some(header) = next.map(|position| self.try_position(position)).transpose()?.flatten() {
            return Ok((Some(header), true));
        }
        let mut position = start.position;
        while let Some(candidate) = self.scanner.find_header(position + 1, &(start.end..self.view.offsets.end))? {
            if let Some(header) = self.try_position(candidate)? {
                return Ok((Some(header), true));
            }
            position = candidate;
        }
        self.cursor = start;
        Ok((None, true))
    }

    fn try_position(&mut self, position: u64) -> io::Result<Option<BatchHeader>> {
        self.scanner.move_to(position);
        self.cursor = Cursor { position, is_anchored: false, ..self.cursor };
        // The damage before it took at least one offset, so a batch that leaves none has had its own zeroed.
        let intact_end = self.cursor.end;
        Ok(self.try_read_batch()?.flatten().filter(|header| header.base_offset > intact_end))
    }

    /// The outer `None` is damage, and the inner one the end of the segment.
    fn try_read_batch(&mut self) -> io::Result<Option<Option<BatchHeader>>> {
        let header = self.read_header();
        match header.and_then(|header| header.map(|header| self.batch(header).map(|_| header)).transpose()) {
            Err(error) if find_failed_segment(&error).is_some() => Ok(None),
            header => header.map(Some),
        }
    }
}
