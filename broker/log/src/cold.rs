//! Reads that need an index and may need the disk. They hand out nothing that they have not checked.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ottla_protocol::Offset;
use ottla_records::BatchHeader;

use crate::index::{Floor, OffsetEntry};
use crate::read::Layout;
use crate::view::{SegmentScanner, View};
use crate::{File, FileRange, Log, ReadLimit};

/// A read asks the disk for twice what it may return, within these bounds, so the next read finds its bytes waiting.
/// The kernel's own read-ahead can be many times that for each partition, and every sync would queue behind it.
const PREFETCH_BYTES: RangeInclusive<usize> = 128 << 10..=4 << 20;

#[derive(Debug)]
pub struct ColdRead {
    layout: Layout,
    offset: Offset,
    limit: ReadLimit,
    /// Compaction can leave a segment with nothing from `offset` on, and then the next has the answer.
    candidates: Vec<(View, Floor<OffsetEntry>)>,
    skips_damage: bool,
}

impl Log {
    pub(crate) fn cold_read(&self, offset: Offset, limit: ReadLimit) -> ColdRead {
        self.read_segments(offset, limit, 2)
    }

    /// A read for a replica that is repairing its own log. It skips damage, so a gap before its first batch means that
    /// this replica does not have those offsets.
    pub fn read_intact(&self, offset: Offset, limit: ReadLimit) -> ColdRead {
        ColdRead { skips_damage: true, ..self.read_segments(offset, limit, usize::MAX) }
    }

    fn read_segments(&self, offset: Offset, limit: ReadLimit, count_max: usize) -> ColdRead {
        // From before the batch at `offset`, so that its predecessor proves its base offset.
        let candidates = self.segments[self.segment_of(offset)..]
            .iter()
            .map(|segment| (self.view(segment), segment.offsets.floor(offset - segment.base - 1)));
        let candidates = candidates.filter(|(view, _)| !view.is_empty()).take(count_max).collect();
        ColdRead { layout: self.layout(), offset, limit, candidates, skips_damage: false }
    }
}

impl ColdRead {
    /// Whole, intact batches, which are in the page cache now.
    ///
    /// Fails with [`io::ErrorKind::InvalidData`] if the first is damaged, and with [`io::ErrorKind::NotFound`] if the
    /// segment has been removed or replaced meanwhile: locate it again.
    pub fn run(self) -> io::Result<Option<FileRange>> {
        self.layout.vouch_for(if self.skips_damage { self.find_intact() } else { self.find() })
    }

    fn find(&self) -> io::Result<Option<FileRange>> {
        for (view, floor) in &self.candidates {
            let file = view.open()?;
            let mut scanner = view.scan(&*file, *floor)?;
            let ahead = self.limit.bytes.saturating_mul(2).clamp(*PREFETCH_BYTES.start(), *PREFETCH_BYTES.end());
            file.prefetch(scanner.position()..scanner.position() + ahead as u64);
            while let Some(header) = scanner.header()? {
                if header.last_offset() >= self.offset {
                    return self.collect(&file, &mut scanner, header, SegmentScanner::header);
                }
                // In a compacted segment, a damaged offset delta would otherwise pass for a gap.
                scanner.batch(header)?;
                scanner.skip(&header);
            }
        }
        Ok(None)
    }

    fn find_intact(&self) -> io::Result<Option<FileRange>> {
        for (view, floor) in &self.candidates {
            let Some(file) = view.try_open()? else { continue };
            let mut scanner = view.scan_despite_index(&*file, *floor)?;
            while let (Some(header), _) = scanner.find_intact()? {
                if header.last_offset() >= self.offset {
                    let read_next = |scanner: &mut SegmentScanner<'_>| {
                        scanner.find_intact().map(|(next, follows_damage)| next.filter(|_| !follows_damage))
                    };
                    return self.collect(&file, &mut scanner, header, read_next);
                }
                scanner.skip(&header);
            }
        }
        Ok(None)
    }

    /// Takes the batches from `first` on while they fit and are intact.
    fn collect<'a>(
        &self,
        file: &Arc<dyn File>,
        scanner: &mut SegmentScanner<'a>,
        first: BatchHeader,
        read_next: impl Fn(&mut SegmentScanner<'a>) -> io::Result<Option<BatchHeader>>,
    ) -> io::Result<Option<FileRange>> {
        let ReadLimit { end, bytes, at_least_one } = self.limit;
        let (position, mut len, mut next) = (scanner.position(), 0, Some(first));
        if at_least_one || first.size <= bytes {
            scanner.batch(first)?;
        }
        while let Some(header) = next
            && header.end_offset() <= end
            && (len + header.size <= bytes || len == 0 && at_least_one)
            && (len == 0 || scanner.batch(header).is_ok())
        {
            len += header.size;
            scanner.skip(&header);
            // The next read starts at any damage, and reports it.
            next = read_next(scanner).unwrap_or(None);
        }
        Ok((len > 0).then(|| FileRange { file: file.clone(), position, len }))
    }
}
