//! Opening a log whatever state it was left in.
//!
//! What the manifest lists is taken as it is, and checked when it is read. Only the batches after that are scanned.

mod scan;
mod stored;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_protocol::{Offset, Timestamp, TopicId};

use self::scan::Recovery;
pub(crate) use self::stored::StoredLog;
use crate::epochs::Epochs;
use crate::gaps::Gaps;
use crate::index::{Floor, OffsetEntry};
use crate::producers::SNAPSHOT_EXTENSION;
use crate::segment::{self, Segment};
use crate::view::{Cursor, View};
use crate::{Disk, File, Log, LogConfig, find_failed_segment, manifest, topic_id};

/// What a log directory's checkpoints and journal say of one log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence {
    pub(crate) recovery_point: Offset,
    /// Damage below this offset cannot be a torn write, so the intact batches after it are kept.
    pub(crate) synced_below: Offset,
    /// Kafka wrote the log, or a truncation may have taken the snapshot that vouched for its gaps. Otherwise nothing
    /// after an unflushed gap has counted, and such a gap is an offset that has changed on the disk.
    pub(crate) may_have_unflushed_gaps: bool,
}

impl Evidence {
    pub(crate) const NONE: Self =
        Self { recovery_point: Offset(0), synced_below: Offset(0), may_have_unflushed_gaps: true };
}

impl Log {
    /// Opens the log in `dir`, making it if there is none. It reads every batch, and cuts the log at the first that
    /// is damaged. What remains is durable.
    pub fn open(disk: Arc<dyn Disk>, dir: PathBuf, topic: TopicId, config: LogConfig) -> io::Result<Self> {
        disk.create_dir(&dir)?;
        let stored = StoredLog::read(&*disk, dir, false)?;
        let is_new = stored.entries.is_empty();
        let needs_parent_sync = stored.named_topic.is_none();
        let mut log = Self::recover(disk, stored, topic, LogConfig { is_compacted: true, ..config }, Evidence::NONE)?;
        if needs_parent_sync {
            log.disk.sync_dir(log.dir.parent().unwrap_or(&log.dir))?;
        }
        log.drop_snapshots_above(log.end)?;
        log.verify_segments()?;
        log.config = config;
        if is_new {
            // A second copy of the topic id, not worth a sync: a power cut only leaves the log without a manifest.
            let manifest = log.encode_manifest();
            log.disk.open_or_create(&log.dir.join(manifest::FILE))?.write_at(&manifest.bytes, 0)?;
            log.manifest = Some(manifest.description);
        }
        log.sync()?;
        Ok(log)
    }

    /// Snapshots beyond the end stay, as the evidence that flushed records are missing.
    pub(crate) fn recover(
        disk: Arc<dyn Disk>,
        mut stored: StoredLog,
        topic: TopicId,
        config: LogConfig,
        evidence: Evidence,
    ) -> io::Result<Self> {
        if stored.named_topic != Some(topic) {
            topic_id::write(&*disk, &stored.dir, topic)?;
        }
        let (stored_epochs, manifest) = (Epochs::load(&*disk, &stored.dir)?, stored.manifest.take());
        let mut log = Self::blank(disk, stored.dir.clone(), topic, config, Offset(0));
        log.snapshots = stored.list_offsets(SNAPSHOT_EXTENSION).collect();
        let mut recovery = Recovery::new(log, stored, evidence.synced_below);
        match manifest {
            Some(manifest) => recovery.load_listed_segments(manifest, &stored_epochs.unwrap_or_default())?,
            None => recovery.load_unlisted_segments(stored_epochs, evidence)?,
        }
        recovery.finish()
    }

    fn verify_segments(&mut self) -> io::Result<()> {
        for index in 0..self.segments.len() {
            if !self.segments[index].is_verified() {
                self.reindex_segment(index)?;
            }
        }
        self.epochs.forget_from(self.end);
        Ok(())
    }

    pub(crate) fn drop_snapshots_above(&mut self, end: Offset) -> io::Result<()> {
        let dropped = self.snapshots.split_off(self.snapshots.partition_point(|&offset| offset <= end));
        dropped
            .iter()
            .try_for_each(|&offset| self.disk.remove(&segment::path(&self.dir, offset, SNAPSHOT_EXTENSION)))?;
        if dropped.is_empty() { Ok(()) } else { self.disk.sync_dir(&self.dir) }
    }
}

impl Segment {
    /// The segment up to and including its last indexed batch below `limit`, and the cursor after that batch. `None` if
    /// the indexes or that batch are damaged. The result has no transaction index.
    pub(crate) fn read_indexed_prefix(
        &self,
        view: &View,
        file: &dyn File,
        limit: Offset,
    ) -> io::Result<Option<(Self, Cursor)>> {
        let (disk, path) = (&*view.disk, &view.path);
        let is_below = |entry: &OffsetEntry| {
            self.base + entry.offset.into() < limit && (1..view.size).contains(&entry.position.into())
        };
        let Some(offsets) = self.offsets.read_prefix(disk, path, is_below)? else { return Ok(None) };
        let Some(last) = offsets.last() else { return Ok(None) };
        let times = self.times.read_prefix(disk, path, |entry| entry.offset <= last.offset)?;
        let read_batch = || {
            let first = view.resume(file, Cursor::at_start(self.base))?.header().ok().flatten();
            let first = self.began.or(first.and_then(|first| Timestamp::from_wire(first.max_timestamp.0)));
            let mut scanner = view.scan(file, Floor::Known(Some(last)))?;
            let header = scanner.header()?.filter(|header| header.last_offset() == self.base + last.offset.into());
            let header = header.map(|header| scanner.batch(header).map(|_| header)).transpose()?;
            header.iter().for_each(|header| scanner.skip(header));
            Ok(header.map(|header| (header, first, scanner.cursor())))
        };
        let batch = read_batch().or_else(|error| find_failed_segment(&error).map(|_| None).ok_or(error))?;
        let (Some(times), Some((header, began, cursor))) = (times, batch) else { return Ok(None) };
        // A span's checksum cannot be cut short, and a batch with a timestamp has a time index entry at or before it.
        let spans = self.gaps.as_ref().map_or(&[][..], Gaps::spans);
        if spans.last().is_some_and(|span| u64::from(span.last_position) >= cursor.position)
            || times.last().map_or(Timestamp(-1), |entry| entry.timestamp) < header.max_timestamp
        {
            return Ok(None);
        }
        let (size, end, latest, gaps) = (cursor.position, cursor.end, times.last(), self.gaps.clone());
        Ok(Some((Self { size, end, latest, began, offsets, times, gaps, ..Self::empty(self.base) }, cursor)))
    }
}

/// Records from before Kafka 0.11 are not damage, so they must not be cut off as if they were.
pub(crate) fn refuse_old_format(file: &dyn File, rest: std::ops::Range<u64>, path: &Path) -> io::Result<()> {
    let mut prefix = [0; 17];
    if rest.end - rest.start < prefix.len() as u64 || file.read_at(&mut prefix, rest.start).is_err() {
        return Ok(());
    }
    // An old message has a plausible size, a checksum where a batch has its small leader epoch, and magic 0 or 1.
    let [_, _, _, _, _, _, _, _, s0, s1, s2, s3, checksum, _, _, _, magic] = prefix;
    let size = u64::from(u32::from_be_bytes([s0, s1, s2, s3]));
    if magic < 2 && checksum != 0 && size >= 14 && size + 12 <= rest.end - rest.start {
        let cause = format!("{} holds records with magic {magic}, and only magic 2 is supported", path.display());
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    Ok(())
}
