//! One `.log` file and its indexes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_protocol::{Offset, Timestamp};
use ottla_records::BatchHeader;

use crate::gaps::Gaps;
use crate::index::{Entry, Index, IndexUpdate, OffsetEntry, TimeEntry};
use crate::{Aborted, Disk, File, LogConfig};

pub(crate) const EXTENSION: &str = "log";

/// Files are named by an offset in 20 digits.
pub(crate) fn path(dir: &Path, offset: Offset, extension: &str) -> PathBuf {
    dir.join(name(offset, extension))
}

pub(crate) fn name(offset: Offset, extension: &str) -> String {
    format!("{:020}.{extension}", offset.0)
}

/// The offset in a file's name, if the file has this extension.
pub(crate) fn offset_in(name: &str, extension: &str) -> Option<Offset> {
    let digits = name.strip_suffix(extension)?.strip_suffix('.').filter(|digits| digits.len() == 20)?;
    Offset::from_wire(digits.parse().ok()?)
}

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub(crate) base: Offset,
    /// The offset after its last batch.
    pub(crate) end: Offset,
    pub(crate) size: u64,
    /// The bytes that are known to be on the disk, or `None` if even the file's name may not be.
    pub(crate) synced: Option<u64>,
    /// The bytes that have been handed to a [`crate::WriteBack`].
    pub(crate) written_back: u64,
    /// Open only while it is being written, or has unsynced bytes.
    pub(crate) file: Option<Arc<dyn File>>,
    /// The file of a compacted segment, until a flush has given it and its indexes their names.
    pub(crate) draft: Option<Arc<dyn File>>,
    pub(crate) offsets: Index<OffsetEntry>,
    pub(crate) times: Index<TimeEntry>,
    pub(crate) aborted: Index<Aborted>,
    /// `None` if the segment was found on disk with no manifest, and has not been read yet.
    pub(crate) gaps: Option<Gaps>,
    /// If known: every transaction that began below this offset has ended by the end of the segment.
    pub(crate) decided_below: Option<Offset>,
    /// A read has failed or a file is missing, and no check has cleared the segment since.
    pub(crate) is_suspect: bool,
    /// The largest timestamp, which the time index may not have yet.
    pub(crate) latest: Option<TimeEntry>,
    /// The first batch's timestamp, from which the segment's age counts. Recovery finds it only for the active one.
    pub(crate) began: Option<Timestamp>,
    /// When a retention check first found `latest` to be in the future.
    pub(crate) future_timestamp_seen_at: Option<Timestamp>,
}

impl Segment {
    pub(crate) fn empty(base: Offset) -> Self {
        let (offsets, times, aborted) = (Index::empty(), Index::empty(), Index::empty());
        Self {
            base,
            end: base,
            gaps: Some(Gaps::default()),
            decided_below: None,
            is_suspect: false,
            size: 0,
            written_back: 0,
            synced: None,
            file: None,
            draft: None,
            offsets,
            times,
            aborted,
            latest: None,
            began: None,
            future_timestamp_seen_at: None,
        }
    }

    pub(crate) fn path(&self, dir: &Path) -> PathBuf {
        path(dir, self.base, EXTENSION)
    }

    /// All of its files. The log goes first, so that a crash cannot leave one without its indexes.
    pub(crate) fn paths(&self, dir: &Path) -> [PathBuf; 4] {
        [EXTENSION, OffsetEntry::EXTENSION, TimeEntry::EXTENSION, Aborted::EXTENSION]
            .map(|kind| path(dir, self.base, kind))
    }

    #[inline]
    pub(crate) fn open(&mut self, disk: &dyn Disk, dir: &Path) -> io::Result<&Arc<dyn File>> {
        match self.file {
            Some(ref file) => Ok(file),
            None => Ok(self.file.insert(disk.open_or_create(&path(dir, self.base, EXTENSION))?)),
        }
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced == Some(self.size)
    }

    /// Whether its gaps and indexes have been derived from its batches, and have checksums.
    pub(crate) fn is_verified(&self) -> bool {
        self.gaps.is_some() && self.offsets.is_verified() && self.times.is_verified() && self.aborted.is_verified()
    }

    pub(crate) fn has_written_entries(&self) -> bool {
        [self.offsets.get_file(), self.times.get_file(), self.aborted.get_file()].iter().any(|it| it.entry_count > 0)
    }

    /// Whether its files are all that they should be.
    pub(crate) fn is_flushed(&self) -> bool {
        self.is_synced() && self.offsets.is_written() && self.times.is_written() && self.aborted.is_written()
    }

    pub(crate) fn index_updates(&self, dir: &Path) -> [Option<IndexUpdate>; 3] {
        let path = self.path(dir);
        [self.offsets.update(&path), self.times.update(&path), self.aborted.update(&path)]
    }

    pub(crate) fn indexes_updated(&mut self, [offsets, times, aborted]: &[Option<IndexUpdate>; 3]) {
        offsets.iter().for_each(|update| self.offsets.updated(update));
        times.iter().for_each(|update| self.times.updated(update));
        aborted.iter().for_each(|update| self.aborted.updated(update));
    }

    /// Notes that the files of a compacted segment have their names.
    pub(crate) fn swapped_in(&mut self) {
        self.draft = None;
        self.offsets.note_all_written();
        self.times.note_all_written();
        self.aborted.note_all_written();
    }

    /// Whether an index entry can hold `offset`.
    pub(crate) fn can_index(&self, offset: Offset) -> bool {
        (0..=i32::MAX.into()).contains(&(offset - self.base))
    }

    /// Whether `batch` belongs in the next segment.
    pub(crate) fn is_full(&self, batch: &BatchHeader, config: &LogConfig) -> bool {
        // A time index keeps room for its closing entry.
        let index_bytes = self.offsets.bytes().max(self.times.bytes() + TimeEntry::BYTES) + TimeEntry::BYTES;
        let is_old = |began| batch.max_timestamp.since(began) > config.segment_age;
        !self.has_room(0, batch, config)
            || self.size > 0 && (index_bytes > config.index_bytes as usize || self.began.is_some_and(is_old))
    }

    /// Whether the offsets and the size of `batch` fit after `unwritten_bytes` of other batches.
    pub(crate) fn has_room(&self, unwritten_bytes: usize, batch: &BatchHeader, config: &LogConfig) -> bool {
        let size = self.size + unwritten_bytes as u64;
        self.can_index(batch.last_offset()) && (size == 0 || size + batch.size as u64 <= config.segment_bytes.into())
    }

    /// Accounts for a batch that the file has at `self.size`.
    #[inline]
    pub(crate) fn note(&mut self, batch: &BatchHeader, config: &LogConfig) {
        let (offset, position) = ((batch.last_offset() - self.base) as u32, self.size as u32);
        if batch.max_timestamp.0 >= 0 && self.latest.is_none_or(|latest| latest.timestamp < batch.max_timestamp) {
            self.latest = Some(TimeEntry { timestamp: batch.max_timestamp, offset });
            self.began.get_or_insert(batch.max_timestamp);
        }
        if position - self.offsets.last().map_or(0, |last| last.position) > config.index_interval_bytes {
            self.offsets.push(OffsetEntry { offset, position });
            self.index_latest();
        }
        if batch.base_offset != self.end
            && let Some(gaps) = &mut self.gaps
        {
            gaps.record(position, batch.base_offset);
        }
        (self.size, self.end) = (self.size + batch.size as u64, batch.end_offset());
    }

    /// Readers of a closed segment take its largest timestamp from the time index's last entry.
    pub(crate) fn index_latest(&mut self) {
        if let Some(latest) = self.latest {
            self.times.push(latest);
        }
    }
}
