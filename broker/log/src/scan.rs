//! Walks the batches of a segment file, or the entries of a journal.

use std::io;
use std::ops::Range;

use ottla_protocol::Offset;
use ottla_records::{Batch, BatchError, BatchHeader, CHECKSUM_END, HEADER_BYTES};

use crate::{File, is_resource_error};

/// Covers the default distance between index entries twice over.
const READ_BYTES_MIN: usize = 8 << 10;
/// More would leave the processor's cache, and be wasted on a reader that is about to stop.
const READ_BYTES_MAX: usize = 64 << 10;

/// A damaged length must not make a scanner allocate the rest of a segment, so a larger batch has its CRC checked first.
const UNCONFIRMED_BATCH_BYTES_MAX: usize = 16 << 20;
const BLOCK_BYTES: u64 = 4 << 10;

pub(crate) struct Scanner<'a> {
    file: &'a dyn File,
    /// What is left to walk.
    range: Range<u64>,
    buffer: Vec<u8>,
    buffer_position: u64,
    reads_bad_blocks_as_zeros: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScanError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the batch at byte {position} is damaged: {cause}")]
    Damaged { position: u64, cause: BatchError },
}

impl From<ScanError> for io::Error {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Io(error) => error,
            damaged @ ScanError::Damaged { .. } => Self::new(io::ErrorKind::InvalidData, damaged),
        }
    }
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(file: &'a dyn File, range: Range<u64>) -> Self {
        Self { file, range, buffer: Vec::new(), buffer_position: 0, reads_bad_blocks_as_zeros: false }
    }

    pub(crate) fn position(&self) -> u64 {
        self.range.start
    }

    /// The next `len` bytes, or as many as the range has.
    fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        let left = (self.range.end - self.range.start) as usize;
        let (len, buffered_end) = (len.min(left), self.buffer_position + self.buffer.len() as u64);
        if self.range.start + len as u64 > buffered_end {
            // Reads grow while they follow on from each other, and stay small while they skip large batches.
            let ahead = if self.range.start <= buffered_end { 2 * self.buffer.len() } else { 0 };
            let kept = buffered_end.saturating_sub(self.range.start) as usize;
            let from = self.buffer.len() - kept;
            self.buffer.copy_within(from.., 0);
            self.buffer.resize(ahead.clamp(READ_BYTES_MIN, READ_BYTES_MAX).max(len + HEADER_BYTES).min(left), 0);
            self.buffer_position = self.range.start;
            self.fill_buffer(kept).inspect_err(|_| self.buffer.truncate(kept))?;
        }
        Ok(&self.buffer[(self.range.start - self.buffer_position) as usize..][..len])
    }

    fn fill_buffer(&mut self, from: usize) -> io::Result<()> {
        let (mut rest, mut position) = (&mut self.buffer[from..], self.buffer_position + from as u64);
        let is_bad_block = |error: &io::Error| self.reads_bad_blocks_as_zeros && !is_resource_error(error);
        match self.file.read_at(rest, position) {
            Err(error) if is_bad_block(&error) => {}
            result => return result,
        }
        while !rest.is_empty() {
            let block;
            (block, rest) = rest.split_at_mut(rest.len().min((BLOCK_BYTES - position % BLOCK_BYTES) as usize));
            match self.file.read_at(block, position) {
                Err(error) if is_bad_block(&error) => block.fill(0),
                result => result?,
            }
            position += block.len() as u64;
        }
        Ok(())
    }

    /// Makes an unreadable block cost only the batches in it.
    pub(crate) fn read_bad_blocks_as_zeros(&mut self) {
        self.reads_bad_blocks_as_zeros = true;
    }

    pub(crate) fn move_to(&mut self, position: u64) {
        self.range.start = position.min(self.range.end);
        if self.range.start < self.buffer_position {
            self.buffer.clear();
            self.buffer_position = self.range.start;
        }
    }

    /// The first position at or after `from` whose bytes parse as the header of a batch within `offsets`.
    pub(crate) fn find_header(&mut self, from: u64, offsets: &Range<Offset>) -> io::Result<Option<u64>> {
        let is_header = |bytes: &[u8]| BatchHeader::parse(bytes).is_ok_and(|it| offsets.contains(&it.base_offset));
        self.move_to(from);
        loop {
            let (position, bytes) = (self.position(), self.peek(READ_BYTES_MAX)?);
            let Some(window_count) = bytes.len().checked_sub(HEADER_BYTES - 1).filter(|&count| count > 0) else {
                return Ok(None);
            };
            match bytes.windows(HEADER_BYTES).position(is_header) {
                Some(index) => return Ok(Some(position + index as u64)),
                None => self.range.start += window_count as u64,
            }
        }
    }

    /// The header that follows the batch at the current position, if it parses.
    pub(crate) fn peek_header_after(&self, header: &BatchHeader) -> io::Result<Option<BatchHeader>> {
        let position = self.position() + header.size as u64;
        if position + HEADER_BYTES as u64 > self.range.end {
            return Ok(None);
        }
        let buffered = self.buffer.get((position - self.buffer_position) as usize..).unwrap_or_default();
        if buffered.len() >= HEADER_BYTES {
            return Ok(BatchHeader::parse(buffered).ok());
        }
        let mut bytes = [0; HEADER_BYTES];
        match self.file.read_at(&mut bytes, position) {
            Err(error) if is_resource_error(&error) => Err(error),
            read => Ok(read.ok().and_then(|()| BatchHeader::parse(&bytes).ok())),
        }
    }

    /// Like [`Self::peek`], and goes on after them.
    pub(crate) fn take(&mut self, len: usize) -> io::Result<&[u8]> {
        let len = self.peek(len)?.len();
        let at = (self.range.start - self.buffer_position) as usize;
        self.range.start += len as u64;
        Ok(&self.buffer[at..][..len])
    }

    /// The header of the batch at the current position, or `None` at the end.
    pub(crate) fn header(&mut self) -> Result<Option<BatchHeader>, ScanError> {
        if self.range.is_empty() {
            return Ok(None);
        }
        let Range { start: position, end } = self.range;
        let whole = |header: BatchHeader| (position + header.size as u64 <= end).then_some(Some(header));
        let header = BatchHeader::parse(self.peek(HEADER_BYTES)?);
        header
            .and_then(|header| whole(header).ok_or(BatchError::Truncated))
            .map_err(|cause| ScanError::Damaged { position, cause })
    }

    /// The batch that `header` starts, with its checksum verified.
    pub(crate) fn batch(&mut self, header: BatchHeader) -> Result<Batch<'_>, ScanError> {
        let position = self.position();
        if header.size > UNCONFIRMED_BATCH_BYTES_MAX && !self.has_valid_checksum(&header)? {
            return Err(ScanError::Damaged { position, cause: BatchError::Length(header.size as i32) });
        }
        Batch { header, bytes: self.peek(header.size)? }
            .verify()
            .map_err(|cause| ScanError::Damaged { position, cause })
    }

    /// Reads the batch in chunks.
    fn has_valid_checksum(&self, header: &BatchHeader) -> io::Result<bool> {
        let (start, mut checksum) = (self.position(), 0);
        let mut rest = Self::new(self.file, start + CHECKSUM_END as u64..start + header.size as u64);
        while !rest.range.is_empty() {
            checksum = crc32c::crc32c_append(checksum, rest.take(READ_BYTES_MAX)?);
        }
        Ok(checksum == header.crc)
    }

    pub(crate) fn skip(&mut self, header: &BatchHeader) {
        self.range.start += header.size as u64;
    }

    /// Walks on to the end, or to a batch that is cut short.
    pub(crate) fn visit_whole_batches(&mut self, mut visit: impl FnMut(&BatchHeader)) -> io::Result<()> {
        let walked = self.seek(|batch| {
            visit(batch);
            false
        });
        match walked {
            Ok(_) | Err(ScanError::Damaged { cause: BatchError::Truncated, .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Stops at the first batch that `wanted` accepts, or at the end.
    pub(crate) fn seek(
        &mut self,
        mut wanted: impl FnMut(&BatchHeader) -> bool,
    ) -> Result<Option<BatchHeader>, ScanError> {
        while let Some(header) = self.header()? {
            if wanted(&header) {
                return Ok(Some(header));
            }
            self.skip(&header);
        }
        Ok(None)
    }
}
