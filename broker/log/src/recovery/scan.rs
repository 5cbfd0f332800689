//! Rebuilding a log's segments from its manifest and from the batches that were written after that.

use std::io;

use ottla_protocol::{LeaderEpoch, Offset};
use ottla_records::{BatchHeader, HEADER_BYTES};

use super::{Evidence, StoredLog, refuse_old_format};
use crate::epochs::Epochs;
use crate::index::{Entry, Index};
use crate::manifest::Manifest;
use crate::repair::DAMAGED_EXTENSION;
use crate::segment::{self, Segment};
use crate::view::{Cursor, Expectation, View};
use crate::{Aborted, File, Log, find_failed_segment};

/// Damage that no intact batch has followed yet.
struct TrailingDamage {
    segment_index: usize,
    position: u64,
    offset: Offset,
}

pub(super) struct Recovery {
    log: Log,
    stored: StoredLog,
    synced_below: Offset,
    /// Compaction may have taken the first batches of an epoch, so the stored epochs know best as far as they go.
    epochs_known_below: Offset,
    gaps_below: Offset,
    trailing_damage: Option<TrailingDamage>,
    has_wrong_epochs: bool,
}

impl Recovery {
    /// `log` has no segment yet.
    pub(super) fn new(log: Log, stored: StoredLog, synced_below: Offset) -> Self {
        let (epochs_known_below, gaps_below) = (Offset(0), Offset(0));
        Self {
            log,
            stored,
            synced_below,
            epochs_known_below,
            gaps_below,
            trailing_damage: None,
            has_wrong_epochs: false,
        }
    }

    pub(super) fn load_listed_segments(&mut self, manifest: Manifest, stored_epochs: &Epochs) -> io::Result<()> {
        let Manifest { checksum, end, first_unproven, epochs, segments, .. } = manifest;
        let log = &mut self.log;
        (log.segments, log.end, log.first_unproven, log.epochs) = (segments.into(), end, first_unproven, epochs);
        log.manifest = Some(log.describe_manifest(checksum, 0));
        if log.epochs != *stored_epochs {
            log.epochs.mark_changed();
            log.has_outdated_files = true;
        }
        log.epochs.forget_from(end);
        self.epochs_known_below = end;
        let last_index = log.segments.len() - 1;
        for (index, segment) in log.segments.iter_mut().enumerate() {
            let path = segment.path(&log.dir);
            let size = self.stored.has_file(segment.base, segment::EXTENSION).then(|| log.disk.open(&path)?.size());
            let size = size.transpose()?;
            segment.is_suspect |= size.unwrap_or(0) < segment.size || index < last_index && size > Some(segment.size);
            // The file is newer than the manifest, so even its name may not be durable.
            if segment.size == 0 && (size.is_none() || index == last_index && size > Some(0)) {
                *segment = Segment::empty(segment.base);
            }
        }
        let (active_base, active) = (log.active().base, &mut log.segments[last_index]);
        if self.stored.lacks_index(active) {
            if active.size == 0 {
                *active = Segment { synced: active.synced, ..Segment::empty(active_base) };
            }
        } else {
            let (disk, path) = (&*log.disk, active.path(&log.dir));
            active.offsets.check_file_size(disk, &path)?;
            active.times.check_file_size(disk, &path)?;
            if self.stored.has_file(active_base, Aborted::EXTENSION) {
                active.aborted.check_file_size(disk, &path)?;
            }
        }
        // A crash came between the manifest and the removal of these.
        let (earlier, later): (Vec<_>, Vec<_>) =
            self.stored.list_offsets(segment::EXTENSION).partition(|&base| base <= active_base);
        let unlisted = earlier.into_iter().filter(|&base| log.find_segment(base).is_none());
        let garbage: Vec<_> = unlisted.flat_map(|base| Segment::empty(base).paths(&log.dir)).collect();
        log.garbage.extend(garbage);

        let cursor = Cursor { position: log.active().size, epoch: log.last_epoch(), ..Cursor::at_start(end) };
        if self.scan_active_segment(cursor, later.first().copied())? {
            self.scan_segments(&later, Offset(0))?;
        }
        Ok(())
    }

    /// Scans from the recovery point: the lower of the checkpoint and the newest snapshot. The first can be stale after
    /// a truncation, and Kafka writes the second before it syncs, so only both together vouch.
    pub(super) fn load_unlisted_segments(
        &mut self,
        stored_epochs: Option<Epochs>,
        evidence: Evidence,
    ) -> io::Result<()> {
        let bases: Vec<_> = self.stored.list_offsets(segment::EXTENSION).collect();
        let (start, newest) = (bases.first().copied().unwrap_or_default(), self.log.snapshots.last().copied());
        self.epochs_known_below = newest.filter(|_| stored_epochs.is_some()).unwrap_or(start);
        self.gaps_below = match evidence.may_have_unflushed_gaps {
            true => Offset(i64::MAX),
            false => evidence.recovery_point.max(newest.unwrap_or_default()),
        };
        (self.log.end, self.log.epochs) = (start, stored_epochs.unwrap_or_default());
        self.log.epochs.forget_from(self.epochs_known_below);
        self.scan_segments(&bases, self.epochs_known_below.min(evidence.recovery_point))
    }

    /// Adds the segments at `bases`, reading each from its last index entry below `recovery_point`.
    fn scan_segments(&mut self, bases: &[Offset], recovery_point: Offset) -> io::Result<()> {
        for (index, &base) in bases.iter().enumerate() {
            let next = bases.get(index + 1).copied();
            let found = self.open_unverified(base)?;
            if let Some(next) = next.filter(|&next| next <= recovery_point) {
                self.log.segments.push(Segment { end: next, ..found });
                self.log.end = next;
                continue;
            }
            let view = self.create_view(&found, next);
            let prefix =
                (base < recovery_point).then(|| found.read_indexed_prefix(&view, &*view.open()?, recovery_point));
            let (segment, cursor) = prefix.transpose()?.flatten().unwrap_or_else(|| {
                let epoch = self.log.last_epoch().filter(|_| self.log.end > self.epochs_known_below);
                (Segment::empty(base), Cursor { epoch, ..Cursor::at_start(base) })
            });
            self.check_epoch(cursor.end + -1, cursor.epoch.filter(|_| cursor.position > 0));
            self.log.segments.push(Segment {
                is_suspect: !found.aborted.is_written(),
                aborted: found.aborted,
                ..segment
            });
            self.log.end = cursor.end;
            let is_kept = self.scan_active_segment(cursor, next)?;
            if self.log.end <= recovery_point && self.trailing_damage.is_none() {
                let active = self.log.active_mut();
                (active.synced, active.file) = (Some(active.size), None);
            }
            if !is_kept {
                break;
            }
        }
        Ok(())
    }

    /// A segment as its files describe it, reading only the last entry of each index.
    fn open_unverified(&self, base: Offset) -> io::Result<Segment> {
        let (disk, path) = (&*self.log.disk, segment::path(&self.log.dir, base, segment::EXTENSION));
        let size = disk.open(&path)?.size()?;
        let (offsets, times) = (Index::open_unverified(disk, &path)?, Index::open_unverified(disk, &path)?);
        let aborted = Index::open_unverified(disk, &path)?;
        Ok(Segment {
            size,
            synced: Some(size),
            gaps: None,
            is_suspect: offsets.is_none() || times.is_none() || aborted.is_none(),
            latest: times.as_ref().and_then(Index::last),
            offsets: offsets.unwrap_or_else(Index::unverified),
            times: times.unwrap_or_else(Index::unverified),
            aborted: aborted.unwrap_or_else(Index::unverified),
            ..Segment::empty(base)
        })
    }

    /// The file of `segment` up to `segment.size`, with any offsets that its indexes could hold.
    fn create_view(&self, segment: &Segment, next: Option<Offset>) -> View {
        let indexable_end = segment.base + i32::MAX.into() + 1;
        View {
            disk: self.log.disk.clone(),
            path: segment.path(&self.log.dir),
            file: segment.file.clone(),
            size: segment.size,
            offsets: segment.base..next.map_or(indexable_end, |next| next.min(indexable_end)),
            expectation: Expectation::Ordered { gaps_below: self.gaps_below },
            expects_last_offset: false,
        }
    }

    /// Takes in the batches of the last segment from `cursor` on. Returns false if the log ends there, in a torn write.
    fn scan_active_segment(&mut self, cursor: Cursor, next: Option<Offset>) -> io::Result<bool> {
        let mut view = self.create_view(self.log.active(), next);
        if let Some(file) = view.try_open()? {
            view.size = file.size()?;
            if view.size > cursor.position || self.log.active().synced.is_none() {
                self.log.active_mut().file = Some(file.clone());
            }
            if view.size > cursor.position && !self.scan_batches(&view, &*file, cursor)? {
                return Ok(false);
            }
        }
        let Some(next) = next else { return Ok(true) };
        self.log.active_mut().index_latest();
        if self.log.end < next {
            // A power cut can take a whole tail and leave the next file. Below a snapshot, a gap may be compaction's.
            if self.log.manifest.is_some() || self.log.snapshots.last() < Some(&next) {
                return Ok(self.record_damage());
            }
            self.log.active_mut().gaps = None;
        }
        Ok(true)
    }

    fn scan_batches(&mut self, view: &View, file: &dyn File, cursor: Cursor) -> io::Result<bool> {
        let mut scanner = view.resume(file, cursor)?;
        loop {
            let position = scanner.position();
            match scanner.header().and_then(|header| header.map(|it| scanner.batch(it).map(|_| it)).transpose()) {
                Ok(None) => return Ok(true),
                Ok(Some(header)) => {
                    self.add_batch(&header);
                    scanner.skip(&header);
                }
                Err(error) if find_failed_segment(&error).is_none() => return Err(error),
                Err(damage) => {
                    if self.log.manifest.is_none() {
                        refuse_old_format(file, position..view.size, &view.path)?;
                    }
                    tracing::warn!(path = %view.path.display(), offset = %self.log.end, "{damage}");
                    if !self.record_damage() {
                        return Ok(false);
                    }
                    let (Some(header), _) = scanner.find_intact()? else { return Ok(true) };
                    let active = self.log.active_mut();
                    (active.size, active.end) = (scanner.position(), header.base_offset);
                    self.log.end = header.base_offset;
                    self.add_batch(&header);
                    scanner.skip(&header);
                }
            }
        }
    }

    /// Records damage at the end of the log. Returns whether later batches are worth looking for.
    fn record_damage(&mut self) -> bool {
        let (segment_index, position, offset) = (self.log.segments.len() - 1, self.log.active().size, self.log.end);
        self.trailing_damage.get_or_insert(TrailingDamage { segment_index, position, offset }).offset
            < self.synced_below
    }

    fn add_batch(&mut self, header: &BatchHeader) {
        let log = &mut self.log;
        if let Some(damage) = self.trailing_damage.take() {
            log.first_unproven.get_or_insert(damage.offset);
            log.segments[damage.segment_index].is_suspect = true;
            let last_index = log.segments.len() - 1;
            for segment in &mut log.segments[damage.segment_index..last_index] {
                // The size of the missing batches is not known. Any size beyond the intact ones makes a read fail there.
                (segment.size, segment.is_suspect) = (segment.size + HEADER_BYTES as u64, true);
                segment.synced = segment.file.is_none().then_some(segment.size);
            }
        }
        let config = log.config;
        if header.base_offset > log.end {
            // Only a check that knows the cleanup policy can tell whether compaction explains this gap.
            (log.gap_end, log.active_mut().gaps) = (header.end_offset(), None);
        }
        log.active_mut().note(header, &config);
        log.end = header.end_offset();
        if log.end > self.epochs_known_below {
            log.epochs.assign(header.leader_epoch, header.base_offset);
        } else {
            self.check_epoch(header.last_offset(), Some(header.leader_epoch));
        }
    }

    fn check_epoch(&mut self, offset: Offset, epoch: Option<LeaderEpoch>) {
        let known = self.log.epochs.at(offset);
        self.has_wrong_epochs |= known.zip(epoch).is_some_and(|(known, epoch)| epoch.0 >= 0 && known != epoch);
    }

    fn cut_at(&mut self, TrailingDamage { segment_index, position, offset }: TrailingDamage) -> io::Result<()> {
        let log = &mut self.log;
        log.segments.truncate(segment_index + 1);
        log.end = offset;
        let active = log.segments.last_mut().expect("a log has a segment");
        let later: Vec<_> = self.stored.list_offsets(segment::EXTENSION).filter(|&base| base > active.base).collect();
        later
            .iter()
            .rev()
            .flat_map(|&base| Segment::empty(base).paths(&log.dir))
            .try_for_each(|it| log.disk.remove(&it))?;
        log.disk.sync_dir(&log.dir)?;
        let file = active.open(&*log.disk, &log.dir)?;
        tracing::warn!(path = %log.dir.display(), %offset, "cutting the log where its intact batches end");
        file.truncate(position)?;
        file.sync()
    }

    pub(super) fn finish(mut self) -> io::Result<Log> {
        if let Some(damage) = self.trailing_damage.take() {
            self.cut_at(damage)?;
        }
        let Self { mut log, stored, has_wrong_epochs, .. } = self;
        if log.segments.is_empty() {
            log.segments.push(Segment::empty(log.end));
        }
        log.start = log.segments[0].base;
        log.epochs.forget_from(log.end);
        log.epochs.forget_before(log.start);
        let expired = stored.list_offsets(DAMAGED_EXTENSION).filter(|&offset| offset < log.start);
        log.garbage.extend(expired.map(|offset| segment::path(&stored.dir, offset, DAMAGED_EXTENSION)));
        let deleted = stored.entries.iter().filter(|entry| entry.name.ends_with(".deleted"));
        log.garbage.extend(deleted.map(|entry| stored.dir.join(&entry.name)));
        // Until the epochs are rebuilt, no batch can be checked against them.
        log.segments.iter_mut().filter(|_| has_wrong_epochs).for_each(|segment| segment.gaps = None);
        log.rebuild_producers()?;
        for index in 0..log.segments.len() {
            let segment = &log.segments[index];
            // A scan has just rebuilt the indexes of a segment that was never flushed.
            let is_rebuilt = segment.is_verified() && !segment.offsets.is_written() && !segment.has_written_entries();
            let is_unusable = segment.is_suspect && !segment.is_verified();
            if has_wrong_epochs || is_unusable || !is_rebuilt && stored.lacks_index(segment) {
                log.reindex_segment(index)?;
            }
        }
        log.epochs.forget_from(log.end);
        Ok(log)
    }
}
