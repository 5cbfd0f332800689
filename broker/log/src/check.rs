//! Checking a log's files against its batches, and rebuilding those that are derived from them.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ottla_protocol::{Offset, TopicId};
use ottla_records::BatchHeader;

use crate::epochs::Epochs;
use crate::index::{Index, IndexFile, OffsetEntry, TimeEntry};
use crate::manifest::Manifest;
use crate::producer_recovery::{TransactionReplay, read_snapshot};
use crate::read::Layout;
use crate::recovery::refuse_old_format;
use crate::segment::Segment;
use crate::view::{Cursor, Expectation, View};
use crate::{Aborted, Disk, File, Log, LogConfig, SegmentRepair, topic_id};

/// A part of a segment file.
#[derive(Debug)]
pub(crate) enum Extent {
    Intact(Range<u64>),
    Damaged { bytes: Range<u64>, offsets: Range<Offset> },
}

/// The leader epochs of a segment's batches.
#[derive(Debug, Default)]
pub(crate) struct FoundEpochs {
    pub(crate) epochs: Epochs,
    /// The last offset to which the log's history gives another epoch.
    last_mismatch: Option<Offset>,
}

impl FoundEpochs {
    pub(crate) fn record(&mut self, batch: &BatchHeader, history: &Epochs) {
        self.epochs.assign(batch.leader_epoch, batch.base_offset);
        if !history.agrees_with(batch) {
            self.last_mismatch = Some(batch.last_offset());
        }
    }
}

/// Reads one segment from end to end. Call [`Self::run`] without the log until it returns false, and then
/// [`Log::finish_check`].
#[derive(Debug)]
#[must_use]
pub struct SegmentCheck {
    pub(crate) view: View,
    pub(crate) layout: Layout,
    pub(crate) dir: PathBuf,
    pub(crate) config: LogConfig,
    /// The log's leader epochs within the segment.
    pub(crate) epochs: Epochs,
    pub(crate) transactions: TransactionReplay,
    /// Whether the transaction index was derived from intact batches only.
    pub(crate) knows_markers: bool,
    pub(crate) extents: Vec<Extent>,
    /// The transaction index, including its pending entries.
    pub(crate) aborted: Index<Aborted>,
    index_files: [IndexFile; 2],
    is_active: bool,
    cursor: Cursor,
    /// The state that the intact batches add up to.
    rebuilt: Segment,
    found_epochs: FoundEpochs,
    has_transactions: bool,
    needs_indexes: bool,
    /// The file has lost its name, or has bytes beyond its last batch.
    needs_rewrite: bool,
}

#[derive(Debug)]
pub enum CheckOutcome {
    /// The batches are intact, and so are the indexes, or the segment is no longer part of the log.
    Intact,
    /// The batches are intact. The next flush writes the indexes that were built from them.
    Reindexed,
    /// The segment has changed meanwhile, or has just been rolled. Flush the log and check it again.
    Retry,
    Damaged(Box<SegmentRepair>),
}

impl SegmentCheck {
    /// Reads about `bytes_max`, and returns whether there is more. It fails for lack of a resource, or at
    /// records of a format that is not supported.
    pub fn run(&mut self, bytes_max: u64) -> io::Result<bool> {
        let (view, start) = (self.view.clone(), self.cursor.position);
        let is_tail_damaged = match self.open_file()? {
            None => !view.is_empty(),
            Some(file) => {
                self.needs_rewrite |= !self.is_active && file.size()? > view.size;
                let mut scanner = view.resume(&*file, self.cursor)?;
                let outcome = loop {
                    let (header, follows_damage) = scanner.find_intact()?;
                    if follows_damage && matches!(view.expectation, Expectation::Ordered { .. }) {
                        refuse_old_format(&*file, self.cursor.position..view.size, &view.path)?;
                    }
                    let Some(header) = header else { break Some(follows_damage) };
                    if follows_damage {
                        self.record_damage(scanner.position(), header.base_offset);
                    }
                    self.record_batch(&header);
                    scanner.skip(&header);
                    self.cursor = scanner.cursor();
                    if self.cursor.position - start >= bytes_max {
                        break None;
                    }
                };
                // Old data must not push the tails of busy logs out of the page cache.
                if !self.is_active {
                    file.evict(start..self.cursor.position);
                }
                let Some(is_tail_damaged) = outcome else { return Ok(true) };
                is_tail_damaged
            }
        };
        if is_tail_damaged {
            self.record_damage(view.size, view.offsets.end);
        }
        self.check_indexes().map(|()| false)
    }

    /// Whether a check that has run to its end has found nothing to take in.
    pub fn is_intact(&self) -> bool {
        !self.is_damaged() && !self.needs_indexes
    }

    pub fn get_checked_bytes(&self) -> u64 {
        self.cursor.position
    }

    /// By name, since the log's own descriptor outlives a deletion.
    fn open_file(&mut self) -> io::Result<Option<Arc<dyn File>>> {
        let named = View { file: None, ..self.view.clone() }.try_open()?;
        self.needs_rewrite |= named.is_none() && self.view.size > 0;
        Ok(named.or_else(|| self.view.file.clone()))
    }

    fn record_damage(&mut self, end_position: u64, end_offset: Offset) {
        let rebuilt = &mut self.rebuilt;
        self.extents.push(Extent::Damaged { bytes: rebuilt.size..end_position, offsets: rebuilt.end..end_offset });
        (rebuilt.size, rebuilt.end) = (end_position, end_offset);
    }

    fn record_batch(&mut self, header: &BatchHeader) {
        let bytes = self.rebuilt.size..self.rebuilt.size + header.size as u64;
        match self.extents.last_mut() {
            Some(Extent::Intact(previous)) => previous.end = bytes.end,
            _ => self.extents.push(Extent::Intact(bytes)),
        }
        self.rebuilt.note(header, &self.config);
        self.found_epochs.record(header, &self.epochs);
        self.has_transactions |= header.is_transactional();
    }

    /// Whether batches are missing or unreadable, or the offset of one has moved within a gap.
    fn is_damaged(&self) -> bool {
        let has_other_gaps = matches!(&self.view.expectation, Expectation::Recorded { gaps, .. }
            if Some(gaps) != self.rebuilt.gaps.as_ref());
        has_other_gaps || self.needs_rewrite || self.extents.iter().any(|it| matches!(it, Extent::Damaged { .. }))
    }

    fn check_indexes(&mut self) -> io::Result<()> {
        let (disk, path, [offsets, times]) = (&*self.view.disk, &self.view.path, &self.index_files);
        self.needs_indexes |= offsets.try_read::<OffsetEntry>(disk, path)?.is_none()
            || times.try_read::<TimeEntry>(disk, path)?.is_none();
        let is_aborted_intact =
            self.aborted.is_verified() && self.aborted.get_file().try_read::<Aborted>(disk, path)?.is_some();
        self.needs_indexes |= !is_aborted_intact;
        if self.needs_indexes && !self.is_damaged() {
            // An intact index is kept, since it may know of markers that were lost.
            let aborted = match (is_aborted_intact, self.has_transactions) {
                (true, _) => self.aborted.read_all(disk, path)?,
                (false, true) => {
                    let (aborted, producers) = self.transactions.run(&self.view, &self.dir)?;
                    let open_since = producers.describe().filter_map(|producer| producer.open_since);
                    self.rebuilt.decided_below = Some(open_since.fold(self.view.offsets.end, Offset::min));
                    aborted
                }
                (false, false) => Vec::new(),
            };
            self.rebuilt.aborted = Index::from_entries(aborted);
        }
        Ok(())
    }
}

impl Log {
    /// The base offset of each segment, and whether its files have been compared with its batches.
    pub fn list_segments(&self) -> impl Iterator<Item = (Offset, bool)> {
        self.segments.iter().map(|segment| (segment.base, segment.is_verified()))
    }

    /// Marks the segment at `base` for a check, after a failed read. It is not compacted meanwhile.
    /// Returns false if the log has no such segment any more.
    pub fn mark_suspect(&mut self, base: Offset) -> bool {
        self.find_segment(base).map(|index| self.segments[index].is_suspect = true).is_some()
    }

    pub fn needs_repair(&self) -> bool {
        self.first_unproven.is_some() || self.list_suspect_segments().next().is_some()
    }

    /// The base offsets of the segments that await a check or a repair.
    pub fn list_suspect_segments(&self) -> impl Iterator<Item = Offset> {
        self.segments.iter().filter(|segment| segment.is_suspect).map(|segment| segment.base)
    }

    /// `None` if no segment starts at `base`, or if its file has yet to get its name.
    pub fn begin_check(&self, base: Offset) -> Option<SegmentCheck> {
        let index = self.find_segment(base).filter(|_| self.cut.is_none())?;
        let segment = Some(&self.segments[index]).filter(|segment| segment.draft.is_none())?;
        let view = self.view(segment);
        Some(SegmentCheck {
            layout: self.layout(),
            dir: self.dir.clone(),
            config: self.config,
            epochs: self.epochs.slice(&view.offsets),
            transactions: self.prepare_transaction_replay(index),
            knows_markers: self.first_unproven.is_none_or(|offset| offset >= view.offsets.end),
            extents: Vec::new(),
            aborted: segment.aborted.clone(),
            index_files: [segment.offsets.get_file().clone(), segment.times.get_file().clone()],
            is_active: index + 1 == self.segments.len(),
            cursor: Cursor::at_start(base),
            rebuilt: Segment::empty(base),
            found_epochs: FoundEpochs::default(),
            has_transactions: false,
            needs_indexes: segment.is_suspect || !segment.is_verified(),
            needs_rewrite: false,
            view,
        })
    }

    /// Takes in a check that has run to its end. It must not overlap with a flush.
    pub fn finish_check(&mut self, check: SegmentCheck) -> io::Result<CheckOutcome> {
        let Some(index) = self.find_segment(check.view.offsets.start) else { return Ok(CheckOutcome::Intact) };
        let (is_damaged, is_active) = (check.is_damaged(), index + 1 == self.segments.len());
        if !check.layout.is_of(self) {
            return Ok(CheckOutcome::Retry);
        }
        if check.is_intact() {
            return Ok(CheckOutcome::Intact);
        }
        let segment = &mut self.segments[index];
        segment.is_suspect |= is_damaged || segment.is_verified();
        if segment.size != check.view.size || is_damaged && (is_active || !segment.is_flushed()) {
            return if is_active { self.roll() } else { Ok(()) }.map(|()| CheckOutcome::Retry);
        }
        if is_damaged {
            return Ok(CheckOutcome::Damaged(Box::new(SegmentRepair::new(check))));
        }
        let (synced, written_back, file) = (segment.synced, segment.written_back, segment.file.take());
        *segment = Segment { synced, written_back, file, ..check.rebuilt };
        if !is_active {
            segment.index_latest();
        }
        self.correct_epochs(&check.view.offsets, &check.found_epochs);
        self.has_outdated_files = true;
        self.change_layout();
        Ok(CheckOutcome::Reindexed)
    }

    /// The batches within `offsets` have the leader epochs in `found`, whatever the checkpoint file said.
    pub(crate) fn correct_epochs(&mut self, offsets: &Range<Offset>, found: &FoundEpochs) {
        if found.last_mismatch >= Some(self.start) {
            tracing::warn!(path = %self.dir.display(), "rebuilding the leader epochs from offset {}", offsets.start);
            self.epochs.correct(offsets, &found.epochs);
            self.epochs.forget_before(self.start);
        }
    }

    /// Rebuilds the indexes of the segment at `index` at once, or leaves it suspect if its batches are damaged.
    pub(crate) fn reindex_segment(&mut self, index: usize) -> io::Result<()> {
        self.segments[index].is_suspect = true;
        let Some(mut check) = self.begin_check(self.segments[index].base) else { return Ok(()) };
        while check.run(u64::MAX)? {}
        if check.is_damaged() { Ok(()) } else { self.finish_check(check).map(drop) }
    }

    /// It must not overlap with a flush, nor must [`Self::finish_file_check`].
    pub fn begin_file_check(&self) -> FileCheck {
        FileCheck {
            disk: self.disk.clone(),
            dir: self.dir.clone(),
            topic: self.topic,
            manifest_checksum: self.manifest.map(|manifest| manifest.checksum),
            // Recovery starts from the newest, and a truncation usually from the one before.
            snapshots: self.snapshots.iter().rev().take(2).copied().collect(),
        }
    }

    /// Returns the number of damaged files. The next flush writes them again.
    pub fn finish_file_check(&mut self, damaged: DamagedFiles) -> usize {
        if damaged.manifest {
            self.manifest = None;
        }
        if damaged.epochs {
            self.epochs.mark_changed();
        }
        for offset in &damaged.snapshots {
            self.snapshots.binary_search(offset).into_iter().for_each(|index| self.discard_snapshot(index));
        }
        self.has_outdated_files |= damaged.manifest || damaged.epochs;
        [damaged.topic_id, damaged.manifest, damaged.epochs].map(usize::from).iter().sum::<usize>()
            + damaged.snapshots.len()
    }
}

/// Checks the files of a log that belong to no segment.
#[derive(Debug)]
#[must_use]
pub struct FileCheck {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    topic: TopicId,
    manifest_checksum: Option<u32>,
    snapshots: Vec<Offset>,
}

#[derive(Debug, Default)]
pub struct DamagedFiles {
    topic_id: bool,
    manifest: bool,
    epochs: bool,
    snapshots: Vec<Offset>,
}

impl FileCheck {
    /// Also writes `partition.metadata` again if that is damaged.
    pub fn run(self) -> io::Result<DamagedFiles> {
        let (disk, dir, mut damaged) = (&*self.disk, &self.dir, DamagedFiles::default());
        damaged.topic_id = topic_id::restore(disk, dir, self.topic)?;
        match Manifest::read(disk, dir)?.filter(|manifest| Some(manifest.checksum) == self.manifest_checksum) {
            Some(manifest) => damaged.epochs = Epochs::load(disk, dir)?.unwrap_or_default() != manifest.epochs,
            None => damaged.manifest = self.manifest_checksum.is_some(),
        }
        for offset in self.snapshots {
            damaged.snapshots.extend(read_snapshot(disk, dir, offset)?.is_none().then_some(offset));
        }
        Ok(damaged)
    }
}
