//! Getting a log onto the disk.
//!
//! A sync makes the records durable. A flush also writes all that is derived from them, and so moves the point from
//! which recovery has to read. Each is begun and finished with the log at hand, and run without it. Syncs may overlap
//! with appends, flushes and each other. A flush may not overlap with another, and neither with a truncation.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_protocol::Offset;

use crate::compaction::Swap;
use crate::index::IndexUpdate;
use crate::manifest::{self, EncodedManifest, Manifest};
use crate::producers::SNAPSHOT_EXTENSION;
use crate::segment::Segment;
use crate::truncation::Cut;
use crate::{Disk, File, Log, epochs, is_out_of_space, segment};

/// Index entries wait in memory for a flush, but no more than this in one log.
const PENDING_INDEX_BYTES_MAX: usize = 256 << 10;

#[derive(Debug)]
#[must_use]
pub struct SyncJob {
    disk: Arc<dyn Disk>,
    /// Each segment's base offset, file and size.
    segments: Vec<(Offset, Arc<dyn File>, u64)>,
    /// The directory, if it has a segment's name to sync.
    dir: Option<PathBuf>,
    end: Offset,
}

impl SyncJob {
    /// Every record below this is durable once the job has run.
    pub fn end_offset(&self) -> Offset {
        self.end
    }

    /// After a failure the log must not be used again, unless [`crate::is_resource_error`] holds.
    pub fn run(&self) -> io::Result<()> {
        self.segments.iter().try_for_each(|(_, file, _)| file.sync())?;
        self.dir.iter().try_for_each(|dir| self.disk.sync_dir(dir))
    }
}

#[derive(Debug)]
#[must_use]
pub struct Flush {
    sync: SyncJob,
    dir: PathBuf,
    cut: Option<Box<Cut>>,
    swaps: Vec<Swap>,
    /// Each segment's base offset, and the updates of its indexes.
    indexes: Vec<(Offset, [Option<IndexUpdate>; 3])>,
    epochs: Option<Vec<u8>>,
    manifest: Option<EncodedManifest>,
    snapshots: Vec<(Offset, Vec<u8>)>,
    garbage: Vec<PathBuf>,
    /// Of the log's first segment.
    first_base: Offset,
}

impl Flush {
    pub fn end_offset(&self) -> Offset {
        self.sync.end
    }

    /// After a failure the log must not be used again, unless [`crate::is_resource_error`] holds: then pass this to
    /// [`Log::abort_flush`]. So every step here must be safe to repeat.
    pub fn run(&self) -> io::Result<()> {
        let disk = &*self.sync.disk;
        self.cut.iter().try_for_each(|cut| cut.run(disk, &self.dir))?;
        self.sync.run()?;
        if !self.swaps.is_empty() {
            Manifest::remove(disk, &self.dir)?;
        }
        self.swaps.iter().try_for_each(|swap| swap.run(disk, &self.dir))?;
        self.write_derived_files(disk).or_else(|error| {
            if is_out_of_space(&error) {
                self.remove_expired_files(disk)?;
            }
            Err(error)
        })?;
        self.garbage.iter().try_for_each(|path| disk.remove(path))?;
        if self.snapshots.is_empty() && self.garbage.is_empty() { Ok(()) } else { disk.sync_dir(&self.dir) }
    }

    /// Frees the space that the retry needs. Producer snapshots go first, since a recovery must not replay from one
    /// across the segments that are removed.
    fn remove_expired_files(&self, disk: &dyn Disk) -> io::Result<()> {
        Manifest::remove(disk, &self.dir)?;
        for extension in [SNAPSHOT_EXTENSION, segment::EXTENSION] {
            let is_expired =
                |path: &&PathBuf| parse_offset(path, extension).is_some_and(|offset| offset < self.first_base);
            self.garbage.iter().filter(is_expired).try_for_each(|path| disk.remove(path))?;
            disk.sync_dir(&self.dir)?;
        }
        Ok(())
    }

    fn write_derived_files(&self, disk: &dyn Disk) -> io::Result<()> {
        self.indexes.iter().flat_map(|(_, updates)| updates).flatten().try_for_each(|update| update.run(disk))?;
        self.epochs.iter().try_for_each(|bytes| disk.stage(&self.dir.join(epochs::FILE), bytes))?;
        self.manifest.iter().try_for_each(|manifest| disk.stage(&self.dir.join(manifest::FILE), &manifest.bytes))?;
        // A snapshot vouches for all of the above, so it must not appear first.
        if !self.indexes.is_empty() || self.epochs.is_some() || self.manifest.is_some() {
            disk.sync_dir(&self.dir)?;
        }
        for (offset, bytes) in &self.snapshots {
            disk.stage(&segment::path(&self.dir, *offset, SNAPSHOT_EXTENSION), bytes)?;
        }
        Ok(())
    }
}

fn parse_offset(path: &Path, extension: &str) -> Option<Offset> {
    segment::offset_in(path.file_name()?.to_str()?, extension)
}

impl Log {
    pub fn begin_sync(&self) -> SyncJob {
        let first = self.segments.iter().rposition(|segment| segment.file.is_none()).map_or(0, |closed| closed + 1);
        let unsynced = self.segments[first..].iter().filter(|segment| !segment.is_synced());
        SyncJob {
            disk: self.disk.clone(),
            dir: unsynced.clone().any(|segment| segment.synced.is_none()).then(|| self.dir.clone()),
            segments: unsynced
                .filter_map(|segment| Some((segment.base, segment.file.clone()?, segment.size)))
                .collect(),
            end: self.end,
        }
    }

    pub fn finish_sync(&mut self, job: &SyncJob) {
        for &(base, _, size) in &job.segments {
            let index = self.segment_of(base);
            let is_active = index + 1 == self.segments.len();
            let segment = &mut self.segments[index];
            // Compaction may have put a smaller one in its place.
            if segment.base == base && size <= segment.size {
                segment.synced = segment.synced.max(Some(size));
                if !is_active && segment.is_synced() {
                    segment.file = None;
                }
            }
        }
    }

    pub fn sync(&mut self) -> io::Result<()> {
        let job = self.begin_sync();
        job.run()?;
        self.finish_sync(&job);
        Ok(())
    }

    /// Recovery reads nothing below this offset.
    pub fn recovery_point(&self) -> Offset {
        self.snapshots.last().copied().unwrap_or(self.segments[0].base)
    }

    /// Whether only a flush can make the records durable. No checksum covers a batch's offset, so recovery takes a gap
    /// beyond the recovery point for damage, and a follower of a compacted log gets gaps that are none.
    #[inline]
    pub fn has_unflushed_gap(&self) -> bool {
        self.gap_end > self.recovery_point()
    }

    /// Whether a roll, a deletion, a cleaning or a pile of index entries is waiting for a flush.
    pub fn needs_flush(&self) -> bool {
        !self.unwritten_snapshots.is_empty()
            || self.has_outdated_files
            || self.cut.is_some()
            || !self.garbage.is_empty()
            || !self.swaps.is_empty()
            || self.active().offsets.pending_bytes() + self.active().aborted.pending_bytes() > PENDING_INDEX_BYTES_MAX
    }

    pub fn begin_flush(&mut self) -> Flush {
        // If this fails, recovery cuts the bytes off as a torn tail.
        let _ = self.truncate_partial_write();
        let mut snapshots = std::mem::take(&mut self.unwritten_snapshots);
        let mut garbage = std::mem::take(&mut self.garbage);
        if snapshots.last().map_or(self.recovery_point(), |&(offset, _)| offset) < self.end {
            snapshots.push((self.end, self.producers.snapshot()));
        }
        let newest = snapshots.last().map_or(self.recovery_point(), |&(offset, _)| offset);
        let segments = &self.segments;
        let is_needed = |offset: Offset| offset == newest || segments.binary_search_by_key(&offset, |s| s.base).is_ok();
        snapshots.retain(|&(offset, _)| is_needed(offset));
        let is_rewritten = |offset| snapshots.binary_search_by_key(&offset, |&(offset, _)| offset).is_ok();
        garbage.retain(|path| !parse_offset(path, SNAPSHOT_EXTENSION).is_some_and(is_rewritten));
        let unneeded = self.snapshots.extract_if(.., |offset| !is_needed(*offset) && *offset < newest);
        garbage.extend(unneeded.map(|offset| segment::path(&self.dir, offset, SNAPSHOT_EXTENSION)));

        // A log that was never written has no file for an index to go with.
        let has_file =
            |segment: &&Segment| segment.draft.is_none() && (segment.file.is_some() || segment.synced.is_some());
        let outdated = segments.iter().filter(has_file).filter(|segment| !segment.is_flushed());
        let indexes = outdated.map(|segment| (segment.base, segment.index_updates(&self.dir)));
        let indexes = indexes.filter(|(_, updates)| updates.iter().any(Option::is_some)).collect();
        let swaps = std::mem::take(&mut self.swaps);
        let epochs = self.epochs.take_changes();
        let (sync, first_base) = (self.begin_sync(), self.segments[0].base);
        let (dir, cut) = (self.dir.clone(), self.cut.clone());
        self.manifest.take_if(|_| cut.is_some() || !swaps.is_empty());
        let is_needed = epochs.is_some() || self.has_outdated_files || !self.may_skip_manifest();
        let is_new = |new: &EncodedManifest| self.manifest.is_none_or(|old| old.checksum != new.description.checksum);
        let manifest = is_needed.then(|| self.encode_manifest()).filter(is_new);
        self.has_outdated_files = false;
        Flush { sync, dir, cut, indexes, swaps, epochs, manifest, snapshots, garbage, first_base }
    }

    /// Leaves the work of a flush that failed with a resource error to the next one.
    pub fn abort_flush(&mut self, flush: Flush) {
        self.swaps.splice(..0, flush.swaps);
        self.garbage.splice(..0, flush.garbage);
        // It may have written some snapshots. They are garbage unless a later flush writes them again.
        let unlisted = flush.snapshots.iter().filter(|(offset, _)| !self.snapshots.contains(offset));
        self.garbage.extend(unlisted.map(|&(offset, _)| segment::path(&self.dir, offset, SNAPSHOT_EXTENSION)));
        let newer = std::mem::take(&mut self.unwritten_snapshots);
        flush.snapshots.into_iter().chain(newer).for_each(|(offset, bytes)| self.queue_snapshot(offset, bytes));
        if flush.epochs.is_some() {
            self.epochs.mark_changed();
        }
        (self.manifest, self.has_outdated_files) = (None, true);
    }

    pub fn finish_flush(&mut self, flush: &Flush) {
        self.finish_sync(&flush.sync);
        self.cut = None;
        self.manifest = flush.manifest.as_ref().map(|it| it.description).or(self.manifest);
        for (base, updates) in &flush.indexes {
            if let Ok(index) = self.segments.binary_search_by_key(base, |segment| segment.base) {
                self.segments[index].indexes_updated(updates);
            }
        }
        for swap in &flush.swaps {
            if let Ok(index) = self.segments.binary_search_by_key(&swap.base, |segment| segment.base) {
                self.segments[index].swapped_in();
            }
        }
        self.snapshots.extend(flush.snapshots.iter().map(|&(offset, _)| offset));
        self.snapshots.dedup();
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let flush = self.begin_flush();
        self.run_flush(flush)
    }

    fn run_flush(&mut self, flush: Flush) -> io::Result<()> {
        flush.run().map(|()| self.finish_flush(&flush)).inspect_err(|_| self.abort_flush(flush))
    }

    /// Begins a flush that leaves the indexes as Kafka expects to find them after a clean stop.
    pub fn begin_close(&mut self) -> Flush {
        self.active_mut().index_latest();
        self.begin_flush()
    }

    pub fn close(&mut self) -> io::Result<()> {
        let flush = self.begin_close();
        self.run_flush(flush)
    }
}
