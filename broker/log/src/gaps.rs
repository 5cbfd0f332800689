//! Checksums over the offset gaps that compaction leaves in a segment.
//!
//! A batch's CRC does not cover its base offset. Without a gap, the previous batch proves that offset. After a gap,
//! only these checksums do.

use std::io;
use std::sync::Arc;

use ottla_protocol::Offset;

use crate::File;
use crate::scan::{ScanError, Scanner};

/// A read scans the batch headers of each span that it touches, and the manifest has an entry for each span.
const SPAN_BYTES_MAX: u32 = 256 << 10;

/// Consecutive batches, of which the first and the last follow a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GapSpan {
    pub(crate) first_position: u32,
    pub(crate) last_position: u32,
    /// Over the base offset of each batch that follows a gap.
    pub(crate) checksum: u32,
}

impl GapSpan {
    /// Whether the batches in `file` still have the offsets that were recorded.
    pub(crate) fn matches(&self, file: &dyn File, file_size: u64) -> io::Result<bool> {
        let mut scanner = Scanner::new(file, u64::from(self.first_position).min(file_size)..file_size);
        let (mut checksum, mut previous_end) = (0, None);
        while scanner.position() <= self.last_position.into() {
            let header = match scanner.header() {
                Ok(Some(header)) => header,
                Ok(None) | Err(ScanError::Damaged { .. }) => return Ok(false),
                Err(ScanError::Io(error)) => return Err(error),
            };
            if previous_end != Some(header.base_offset) {
                checksum = extend_checksum(checksum, header.base_offset);
            }
            previous_end = Some(header.end_offset());
            scanner.skip(&header);
        }
        Ok(checksum == self.checksum)
    }
}

fn extend_checksum(checksum: u32, base_offset: Offset) -> u32 {
    crc32c::crc32c_append(checksum, &base_offset.0.to_be_bytes())
}

/// All the gaps of one segment, by position. Most segments have none, and then this allocates nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Gaps(Option<Arc<Vec<GapSpan>>>);

impl Gaps {
    pub(crate) fn from_spans(spans: Vec<GapSpan>) -> Self {
        Self((!spans.is_empty()).then(|| Arc::new(spans)))
    }

    pub(crate) fn spans(&self) -> &[GapSpan] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Records that the batch at `position`, which is the segment's last, follows a gap.
    #[cold]
    pub(crate) fn record(&mut self, position: u32, base_offset: Offset) {
        let spans = Arc::make_mut(self.0.get_or_insert_default());
        match spans.last_mut().filter(|span| position - span.first_position < SPAN_BYTES_MAX) {
            Some(span) => (span.last_position, span.checksum) = (position, extend_checksum(span.checksum, base_offset)),
            None => spans.push(GapSpan {
                first_position: position,
                last_position: position,
                checksum: extend_checksum(0, base_offset),
            }),
        }
    }

    pub(crate) fn find_span(&self, position: u64) -> Option<GapSpan> {
        let index = self.spans().partition_point(|span| u64::from(span.last_position) < position);
        self.spans().get(index).copied().filter(|span| u64::from(span.first_position) <= position)
    }
}
