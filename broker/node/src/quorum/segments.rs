//! Reading and checking the metadata log's segment files without the help of an index.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_log::{Disk, File};
use ottla_protocol::{LeaderEpoch, Offset};
use ottla_records::{Batch, BatchError, BatchHeader, HEADER_BYTES};

const READ_AHEAD_BYTES: usize = 256 << 10;
/// Eight times what Kafka reads from the metadata log. It bounds the memory that a damaged length field can claim.
const BATCH_BYTES_MAX: usize = 64 << 20;

pub(super) fn get_segment_path(dir: &Path, base_offset: Offset) -> PathBuf {
    dir.join(format!("{:020}.log", base_offset.0))
}

/// The offset and the extension of a segment's file or a producer snapshot.
pub(super) fn parse_file_name(name: &str) -> Option<(Offset, &str)> {
    let (digits, extension) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
    Some((Offset::from_wire(digits.parse().ok()?)?, extension))
}

/// Each leader epoch with its first known offset, rising in both. A batch's checksum does not cover its epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct EpochStarts(pub(super) Vec<(LeaderEpoch, Offset)>);

impl EpochStarts {
    pub(super) fn find_epoch(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0[..self.0.partition_point(|(_, start)| *start <= offset)].last().map(|(epoch, _)| *epoch)
    }

    /// `offset` must be beyond all that were recorded before.
    pub(super) fn record_epoch(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.0.last().is_none_or(|(latest, _)| *latest != epoch) {
            self.0.push((epoch, offset));
        }
    }

    pub(super) fn truncate(&mut self, end_offset: Offset) {
        self.0.retain(|(_, start)| *start < end_offset);
    }

    /// Checks the two header fields that are outside the checksum.
    pub(super) fn check_header(&self, header: &BatchHeader, expected_offset: Offset) -> Result<(), String> {
        let (base_offset, epoch) = (header.base_offset, header.leader_epoch);
        match self.find_epoch(expected_offset) {
            _ if base_offset != expected_offset => {
                Err(format!("the batch at offset {expected_offset} has base offset {base_offset}"))
            }
            Some(expected) if expected != epoch => {
                Err(format!("the batch at offset {base_offset} has leader epoch {epoch}, expected {expected}"))
            }
            _ => Ok(()),
        }
    }
}

pub(super) struct SegmentReader {
    file: Arc<dyn File>,
    pub(super) size: u64,
    buffer: Vec<u8>,
    buffer_position: u64,
}

impl SegmentReader {
    pub(super) fn open(disk: &dyn Disk, path: &Path) -> io::Result<Self> {
        let file = disk.open(path)?;
        Ok(Self { size: file.size()?, file, buffer: Vec::new(), buffer_position: 0 })
    }

    /// `len` bytes at `position`, or as many as the file has.
    fn read_bytes(&mut self, position: u64, len: usize) -> io::Result<&[u8]> {
        let remaining = self.size.saturating_sub(position) as usize;
        let len = len.min(remaining);
        if position < self.buffer_position || position + len as u64 > self.buffer_position + self.buffer.len() as u64 {
            self.buffer.resize(len.max(READ_AHEAD_BYTES).min(remaining), 0);
            self.buffer_position = position;
            self.file.read_at(&mut self.buffer, position)?;
        }
        Ok(&self.buffer[(position - self.buffer_position) as usize..][..len])
    }

    /// The batch at `position`, with its checksum verified.
    pub(super) fn read_batch(&mut self, position: u64) -> io::Result<Result<Batch<'_>, BatchError>> {
        Ok(match BatchHeader::parse(self.read_bytes(position, HEADER_BYTES)?) {
            Ok(header) if header.size > BATCH_BYTES_MAX => Err(BatchError::Length(header.size as i32)),
            Ok(header) if position + header.size as u64 > self.size => Err(BatchError::Truncated),
            Ok(header) => Batch { header, bytes: self.read_bytes(position, header.size)? }.verify(),
            Err(error) => Err(error),
        })
    }

    /// The position of the first batch after `position` whose checksum holds, or the file's size.
    pub(super) fn find_next_batch(&mut self, position: u64) -> io::Result<u64> {
        for candidate in position + 1..self.size {
            if self.read_batch(candidate)?.is_ok() {
                return Ok(candidate);
            }
        }
        Ok(self.size)
    }

    /// A power cut can leave a file's new size without its new content.
    pub(super) fn ends_in_zeros(&mut self, from_position: u64) -> io::Result<bool> {
        let position = self.size.saturating_sub(32).max(from_position);
        Ok(self.read_bytes(position, 32)?.iter().all(|&byte| byte == 0))
    }
}
