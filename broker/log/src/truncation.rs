//! Cutting a log back, or emptying it.
//!
//! The new state is worked out by reads alone and takes effect at once. The files follow in the next flush, which
//! may be repeated after a resource error. Until it has succeeded the log takes no writes.

use std::io;
use std::path::{Path, PathBuf};

use ottla_protocol::Offset;

use crate::compaction::Cleaned;
use crate::index::Index;
use crate::manifest::Manifest;
use crate::producers::{Producers, SNAPSHOT_EXTENSION};
use crate::segment::{self, Segment};
use crate::view::{Cursor, View};
use crate::{Disk, Log};

/// The changes to the files that a truncation needs.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    snapshots: Vec<Offset>,
    /// From the back, so that a crash leaves a prefix of the log.
    removed_files: Vec<PathBuf>,
    active_segment: PathBuf,
    active_size: u64,
}

impl Cut {
    pub(crate) fn run(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        self.snapshots.iter().try_for_each(|&offset| disk.remove(&segment::path(dir, offset, SNAPSHOT_EXTENSION)))?;
        Manifest::remove(disk, dir)?;
        self.removed_files.iter().try_for_each(|path| disk.remove(path))?;
        let file = disk.open_or_create(&self.active_segment)?;
        disk.sync_dir(dir)?;
        file.truncate(self.active_size)?;
        file.sync()
    }
}

impl Log {
    /// Removes every batch that reaches `offset`. All that remains is durable on return, and so is the cut.
    ///
    /// If it meets damage below `offset`, [`Self::get_first_unproven`] says where.
    pub fn truncate(&mut self, offset: Offset) -> io::Result<()> {
        if offset < self.segments[0].base {
            return self.reset(offset);
        }
        if offset >= self.end {
            return if self.cut.is_some() { self.flush() } else { self.sync() };
        }
        self.flush()?;
        let index = self.segment_of(offset);
        let mut kept = self.read_log_prefix(index, offset)?;
        let removed_files = self.list_files(index + 1).collect();
        let snapshots = self.snapshots.split_off(self.snapshots.partition_point(|&snapshot| snapshot <= kept.end));
        kept.schedule_cut(snapshots, removed_files);
        self.change_layout();
        *self = Self { layout: self.layout.clone(), ..kept };
        self.flush()
    }

    /// The log as it would be with only the batches below `offset`, which is in the segment at `index`.
    fn read_log_prefix(&self, index: usize, offset: Offset) -> io::Result<Self> {
        let (old, view) =
            (&self.segments[index], View { expects_last_offset: false, ..self.view(&self.segments[index]) });
        let mut log = Self::blank(self.disk.clone(), self.dir.clone(), self.topic, self.config, self.start);
        let mut segment = Segment::empty(old.base);
        let mut first_damaged = (old.size > 0 && offset > old.base).then_some(old.base);
        if let Some(file) = view.try_open()? {
            let cursor;
            (segment, cursor) =
                old.read_indexed_prefix(&view, &*file, offset)?.unwrap_or((segment, Cursor::at_start(old.base)));
            let mut scanner = view.resume(&*file, cursor)?;
            first_damaged = loop {
                match scanner.find_intact()? {
                    _ if segment.end >= offset => break None,
                    (_, true) => break Some(segment.end),
                    (Some(header), false) if header.end_offset() <= offset => {
                        segment.note(&header, &self.config);
                        scanner.skip(&header);
                    }
                    (_, false) => break None,
                }
            };
        }
        let aborted = old.aborted.read_prefix(&*self.disk, &view.path, |aborted| aborted.marker < segment.end)?;
        let is_aborted_lost = aborted.is_none();
        (log.end, log.start) = (segment.end, self.start.min(segment.end));
        log.first_unproven = self.first_unproven.filter(|&unproven| unproven < log.end).or(first_damaged);
        log.segments = self.segments[..index].iter().cloned().collect();
        log.segments.push(Segment {
            aborted: aborted.unwrap_or_else(Index::unverified),
            synced: Some(segment.size),
            is_suspect: old.is_suspect,
            gaps: segment.gaps.filter(|_| old.gaps.is_some()),
            ..segment
        });
        log.snapshots = self.snapshots.iter().copied().filter(|&snapshot| snapshot <= log.end).collect();
        log.gap_end = self.gap_end.min(log.end);
        log.cleaned = self.cleaned;
        log.cleaned.below = log.cleaned.below.min(log.end);
        log.epochs = self.epochs.clone();
        log.epochs.forget_from(log.end);
        log.rebuild_producers()?;
        if is_aborted_lost && !log.active().aborted.is_verified() {
            log.reindex_segment(index)?;
        }
        Ok(log)
    }

    /// Empties the log, which then goes on from `start`. Durable on return.
    pub fn reset(&mut self, start: Offset) -> io::Result<()> {
        // The segments that a swap replaces are no longer listed, and would stay behind.
        if !self.swaps.is_empty() || self.cut.is_some() {
            self.flush()?;
        }
        self.change_layout();
        // The garbage too, since the new segment may take the name of a file in it.
        let removed_files = std::mem::take(&mut self.garbage).into_iter().chain(self.list_files(0)).collect();
        let snapshots = std::mem::take(&mut self.snapshots);
        self.segments = [Segment { synced: Some(0), ..Segment::empty(start) }].into();
        (self.start, self.end, self.gap_end, self.cleaned) = (start, start, Offset(0), Cleaned::default());
        (self.producers, self.has_partial_write, self.first_unproven) = (Producers::default(), false, None);
        self.unwritten_snapshots.clear();
        self.recent.clear();
        self.epochs.forget_from(Offset(0));
        self.schedule_cut(snapshots, removed_files);
        self.flush()
    }

    /// Removes the batches from `offset` on, so that they can be fetched again. If compaction has passed that offset, it
    /// removes all: the leader may have dropped a tombstone whose value would stay here.
    pub fn truncate_for_refetch(&mut self, offset: Offset) -> io::Result<()> {
        if offset <= self.start.max(self.cleaned.below) { self.reset(self.start) } else { self.truncate(offset) }
    }

    /// The files of the segments from `first_index` on, the last segment's first.
    fn list_files(&self, first_index: usize) -> impl Iterator<Item = PathBuf> {
        self.segments[first_index..].iter().rev().flat_map(|segment| segment.paths(&self.dir))
    }

    fn schedule_cut(&mut self, snapshots: Vec<Offset>, removed_files: Vec<PathBuf>) {
        let (active_segment, active_size) = (self.active().path(&self.dir), self.active().size);
        self.cut = Some(Box::new(Cut { snapshots, removed_files, active_segment, active_size }));
    }
}
