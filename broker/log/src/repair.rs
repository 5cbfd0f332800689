//! Rewriting a damaged segment from its intact batches and another replica's.
//!
//! Offsets that no replica has are filled with batches that hold no record. So readers pass them, followers reach the
//! log end offset, and no offset is used twice. The new segment replaces the old one as a compacted segment does.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use ottla_protocol::transaction::{Marker, Outcome, Producer};
use ottla_protocol::{LeaderEpoch, Offset, ProducerEpoch, Timestamp};
use ottla_records::{Batch, BatchHeader, MARKER_BYTES, ValidBatch, batches};

use crate::check::{Extent, FoundEpochs};
use crate::compaction::{Draft, Swap};
use crate::gaps::Gaps;
use crate::scan::Scanner;
use crate::segment::{self, Segment};
use crate::view::{Expectation, View};
use crate::{Aborted, AppendError, Log, SegmentCheck};

/// The bytes that could not be repaired are kept in a file that is named by their first offset.
pub(crate) const DAMAGED_EXTENSION: &str = "damaged";

/// Call [`Self::advance`], and [`Self::supply`] or [`Self::skip_to`] with what it asks for, until it asks for nothing.
/// Then call [`Self::finish`] and [`Log::install_repair`]. After any error, call [`Self::discard`].
#[derive(Debug)]
pub struct SegmentRepair {
    check: SegmentCheck,
    /// What is left to write.
    extents: VecDeque<Extent>,
    swap: Swap,
    draft: Option<Draft>,
    finished: Option<Segment>,
    found_epochs: FoundEpochs,
    lost: Vec<Range<Offset>>,
    free_bytes_min: u64,
}

impl SegmentRepair {
    pub(crate) fn new(mut check: SegmentCheck) -> Self {
        Self {
            extents: std::mem::take(&mut check.extents).into(),
            swap: Swap::of_segment(check.view.offsets.start),
            check,
            draft: None,
            finished: None,
            found_epochs: FoundEpochs::default(),
            lost: Vec::new(),
            free_bytes_min: 0,
        }
    }

    /// Makes a write fail rather than leave less than `free_bytes_min` on the disk.
    pub fn set_reserve(&mut self, free_bytes_min: u64) {
        self.free_bytes_min = free_bytes_min;
    }

    /// The offsets that have yet to be supplied or skipped.
    pub fn list_missing(&self) -> impl Iterator<Item = Range<Offset>> {
        self.extents.iter().filter_map(|extent| match extent {
            Extent::Damaged { offsets, .. } if !offsets.is_empty() => Some(offsets.clone()),
            _ => None,
        })
    }

    /// Whether the next missing offsets have no damaged bytes, and nothing says that they ever held records here.
    pub fn may_be_gap(&self) -> bool {
        let next = self.extents.iter().find(|it| matches!(it, Extent::Damaged { offsets, .. } if !offsets.is_empty()));
        matches!(self.check.view.expectation, Expectation::Ordered { .. })
            && matches!(next, Some(Extent::Damaged { bytes, .. }) if bytes.is_empty())
    }

    /// The offsets that were skipped.
    pub fn get_lost(&self) -> &[Range<Offset>] {
        &self.lost
    }

    pub fn is_current(&self, log: &Log) -> bool {
        self.check.layout.is_of(log) && log.find_segment(self.swap.base).is_some()
    }

    fn get_draft(&mut self) -> io::Result<&mut Draft> {
        let SegmentCheck { view, dir, config, .. } = &self.check;
        let draft = self
            .draft
            .take()
            .map_or_else(|| Draft::new(view.disk.clone(), dir, &self.swap, *config, self.free_bytes_min), Ok)?;
        Ok(self.draft.insert(draft))
    }

    fn push(&mut self, batch: Batch<'_>) -> io::Result<()> {
        self.found_epochs.record(&batch.header, &self.check.epochs);
        self.get_draft()?.push(batch)
    }

    /// Copies the intact batches up to the next missing offsets, and returns those.
    pub fn advance(&mut self) -> io::Result<Option<Range<Offset>>> {
        while let Some(extent) = self.extents.front() {
            match extent {
                Extent::Damaged { offsets, .. } if !offsets.is_empty() => return Ok(Some(offsets.clone())),
                Extent::Damaged { .. } => {}
                Extent::Intact(bytes) => {
                    let file = self.check.view.open()?;
                    let mut scanner = Scanner::new(&*file, bytes.clone());
                    scanner.read_bad_blocks_as_zeros();
                    while let Some(header) = scanner.header()? {
                        self.push(scanner.batch(header)?)?;
                        scanner.skip(&header);
                    }
                }
            }
            self.extents.pop_front();
        }
        Ok(None)
    }

    /// The leading batches of another replica's `bytes` that can stand for missing ones. A batch of another leader
    /// epoch is from a log that has diverged.
    fn filter_usable<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = Batch<'a>> {
        let mut missing = self.list_missing().next().unwrap_or_default();
        let is_usable = move |header: BatchHeader| {
            let is_missing = missing.start <= header.base_offset && header.end_offset() <= missing.end;
            missing.start = header.end_offset();
            is_missing && self.check.epochs.at(header.last_offset()).is_none_or(|epoch| epoch == header.leader_epoch)
        };
        let intact = batches(bytes).map_while(|batch| batch.and_then(Batch::verify).ok());
        intact.scan(is_usable, |is_usable, batch| is_usable(batch.header).then_some(batch))
    }

    /// The offset at which [`Self::supply`] would start with these `bytes`, if it could use any.
    pub fn find_first_usable(&self, bytes: &[u8]) -> Option<Offset> {
        self.filter_usable(bytes).next().map(|batch| batch.header.base_offset)
    }

    /// Adds another replica's batches. Missing offsets before or between them are taken for a compaction's gaps.
    pub fn supply(&mut self, bytes: &[u8]) -> io::Result<()> {
        for batch in self.filter_usable(bytes).collect::<Vec<_>>() {
            self.push(batch)?;
            self.advance_missing(batch.header.end_offset());
        }
        Ok(())
    }

    /// Takes the missing offsets below `end` for a compaction's gap.
    pub fn advance_missing(&mut self, end: Offset) {
        if let Some(Extent::Damaged { offsets, .. }) = self.extents.front_mut() {
            offsets.start = end;
        }
    }

    /// Gives up the missing offsets below `end`, and keeps their damaged bytes in a file of their own.
    pub fn skip_to(&mut self, end: Offset) -> io::Result<()> {
        let Some(Extent::Damaged { bytes, offsets }) = self.extents.front_mut() else { return Ok(()) };
        let (lost, bytes) = (offsets.start..end, std::mem::take(bytes));
        let may_hide_marker = !self.check.knows_markers && !self.is_one_data_batch(&bytes)?;
        self.save_damaged_bytes(lost.start, bytes)?;
        let mut markers = self.list_abort_markers(&lost, may_hide_marker)?.into_iter().peekable();
        let mut offset = lost.start;
        while offset < end {
            let next_epoch = self.check.epochs.starts().iter().map(|&(_, start)| start).find(|&start| start > offset);
            let mut batch = match markers.next_if(|&(marker, _)| marker == offset) {
                Some((_, producer)) => create_abort_marker(producer),
                None => {
                    let next_marker = markers.peek().map(|&(marker, _)| marker);
                    create_filler(offset, next_epoch.into_iter().chain(next_marker).fold(end, Offset::min))
                }
            };
            batch.stamp(
                offset,
                self.check.epochs.at(offset).or(self.found_epochs.epochs.at(offset)).unwrap_or_default(),
            );
            self.push(Batch { header: *batch.header(), bytes: batch.bytes() })?;
            offset = batch.header().end_offset();
        }
        self.advance_missing(end);
        self.lost.push(lost);
        Ok(())
    }

    /// The abort markers to write within `lost`, by offset.
    fn list_abort_markers(
        &mut self,
        lost: &Range<Offset>,
        may_hide_marker: bool,
    ) -> io::Result<Vec<(Offset, Producer)>> {
        if may_hide_marker {
            // A transaction that is open here may have been aborted, and the producer's next commit would expose it.
            let view = self.view_draft()?;
            let (_, producers) = self.check.transactions.run(&view, &self.check.dir)?;
            let mut open: Vec<_> = producers.describe().filter(|producer| producer.open_since.is_some()).collect();
            open.sort_by_key(|producer| producer.open_since);
            return Ok((lost.start.0..lost.end.0).map(Offset).zip(open.into_iter().map(|it| it.producer)).collect());
        }
        // Without its marker, a consumer would take the producer's later transactions for aborted too. The index does
        // not have the producer's epoch, and the lowest fences nobody.
        let aborted = self.read_aborted()?.into_iter().flatten().filter(|aborted| lost.contains(&aborted.marker));
        Ok(aborted.map(|it| (it.marker, Producer { id: it.producer, epoch: ProducerEpoch(0) })).collect())
    }

    /// Whether the damaged `bytes` have the length that their header gives, which is not that of a marker.
    fn is_one_data_batch(&self, bytes: &Range<u64>) -> io::Result<bool> {
        let Some(file) = self.check.view.try_open()? else { return Ok(false) };
        let header = Scanner::new(&*file, bytes.clone()).header().ok().flatten();
        Ok(header.is_some_and(|it| it.size as u64 == bytes.end - bytes.start && it.size != MARKER_BYTES))
    }

    /// The batches that have been written so far.
    fn view_draft(&mut self) -> io::Result<View> {
        let (file, size) = self.get_draft()?.write_out()?;
        Ok(View { file: Some(file), size, expectation: Expectation::IN_ORDER, ..self.check.view.clone() })
    }

    fn save_damaged_bytes(&self, offset: Offset, bytes: Range<u64>) -> io::Result<()> {
        const CHUNK_BYTES: usize = 64 << 10;
        let SegmentCheck { view, dir, .. } = &self.check;
        let Some(source) = view.try_open()? else { return Ok(()) };
        let bytes = bytes.start..bytes.end.min(source.size()?);
        if bytes.is_empty() {
            return Ok(());
        }
        let target = view.disk.open_or_create(&segment::path(dir, offset, DAMAGED_EXTENSION))?;
        let mut scanner = Scanner::new(&*source, bytes.clone());
        scanner.read_bad_blocks_as_zeros();
        for position in (0..bytes.end - bytes.start).step_by(CHUNK_BYTES) {
            target.write_at(scanner.take(CHUNK_BYTES)?, position)?;
        }
        target.sync()
    }

    /// The entries of the old transaction index, unless that is damaged too.
    fn read_aborted(&self) -> io::Result<Option<Vec<Aborted>>> {
        let SegmentCheck { view, aborted, .. } = &self.check;
        aborted.get_file().try_read(&*view.disk, &view.path)
    }

    /// Makes the new segment durable, under a temporary name.
    pub fn finish(&mut self) -> io::Result<()> {
        let view = self.view_draft()?;
        let aborted = match self.read_aborted()?.filter(|_| self.check.aborted.is_verified()) {
            Some(aborted) => aborted,
            None => self.check.transactions.run(&view, &self.check.dir)?.0,
        };
        let mut draft = self.draft.take().expect("the draft has been created");
        aborted.into_iter().for_each(|aborted| draft.push_aborted(aborted));
        self.finished = Some(draft.finish()?);
        Ok(())
    }

    /// Whether the finished segment has the size and the gaps of the original. If it does not, another replica has
    /// compacted those offsets differently, and mixing the two logs could bring back a deleted key.
    pub fn is_exact(&self) -> bool {
        let has_same_gaps = |gaps: &Gaps| match &self.check.view.expectation {
            Expectation::Recorded { gaps: recorded, .. } => gaps == recorded,
            Expectation::Ordered { .. } => true,
        };
        self.finished.as_ref().is_some_and(|it| it.size == self.check.view.size && it.gaps.iter().all(has_same_gaps))
    }

    /// Removes the files of a repair that was not installed.
    pub fn discard(self) -> io::Result<()> {
        self.swap.discard(&*self.check.view.disk, &self.check.dir)
    }
}

/// A batch with no record for the offsets from `start` up to `end`, or for as many as one batch can take.
fn create_filler(start: Offset, end: Offset) -> ValidBatch<'static> {
    ValidBatch::empty((end - start).try_into().unwrap_or(i32::MAX))
}

fn create_abort_marker(producer: Producer) -> ValidBatch<'static> {
    ValidBatch::marker(Marker { producer, outcome: Outcome::Abort, coordinator_epoch: LeaderEpoch(0) }, Timestamp(-1))
}

impl Log {
    /// Replaces the damaged segment, whose files the next flush then swaps. It gives `repair` back if the segment has
    /// changed meanwhile. It must not overlap with a flush.
    pub fn install_repair(&mut self, mut repair: Box<SegmentRepair>) -> Result<(), Box<SegmentRepair>> {
        let index = self.find_segment(repair.swap.base).filter(|_| repair.is_current(self));
        let Some((index, segment)) = index.zip(repair.finished.take()) else { return Err(repair) };
        self.change_layout();
        self.segments[index] = segment;
        self.correct_epochs(&repair.check.view.offsets, &repair.found_epochs);
        self.swaps.push(repair.swap);
        Ok(())
    }

    /// Takes the offsets up to `end` as the leader, so that those of lost records are not used again.
    pub fn skip_offsets(&mut self, end: Offset, epoch: LeaderEpoch) -> Result<(), AppendError> {
        while self.end < end {
            self.append_unchecked(&mut create_filler(self.end, end), epoch)?;
        }
        Ok(())
    }
}
