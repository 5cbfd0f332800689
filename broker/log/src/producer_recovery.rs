//! Deriving producer state and aborted transactions from a snapshot and the batches after it.

use std::io;
use std::path::Path;

use ottla_protocol::Offset;
use ottla_records::Batch;

use crate::index::{Floor, Index, OffsetEntry};
use crate::producers::{Producers, SNAPSHOT_EXTENSION};
use crate::view::View;
use crate::{Aborted, Disk, Log, segment};

/// `None` if the snapshot is missing or damaged.
pub(crate) fn read_snapshot(disk: &dyn Disk, dir: &Path, offset: Offset) -> io::Result<Option<Producers>> {
    let bytes = disk.read_derived(&segment::path(dir, offset, SNAPSHOT_EXTENSION))?;
    Ok(bytes.and_then(|bytes| Producers::from_snapshot(&bytes).ok()))
}

#[derive(Default)]
struct Replayed {
    aborted: Vec<Aborted>,
    first_damaged: Option<Offset>,
}

/// Applies the intact batches of a segment from offset `from` on.
fn replay(view: &View, floor: Floor<OffsetEntry>, from: Offset, producers: &mut Producers) -> io::Result<Replayed> {
    let mut replayed = Replayed::default();
    // Whether compaction explains a missing tail is for a check of the segment to decide.
    let view = &View { expects_last_offset: false, ..view.clone() };
    let Some(file) = view.try_open()? else {
        replayed.first_damaged = (!view.is_empty()).then_some(view.offsets.start.max(from));
        return Ok(replayed);
    };
    let mut scanner = view.scan_despite_index(&*file, floor)?;
    loop {
        let intact_end = scanner.cursor().end;
        let (header, follows_damage) = scanner.find_intact()?;
        if follows_damage && header.is_none_or(|header| header.base_offset > from) {
            replayed.first_damaged.get_or_insert(intact_end.max(from));
        }
        let Some(header) = header else { return Ok(replayed) };
        if header.base_offset >= from {
            producers.note(&header);
            if header.is_transactional() {
                let batch = if header.is_control() { scanner.batch(header)? } else { Batch { header, bytes: &[] } };
                replayed.aborted.extend(producers.note_transactional(batch));
            }
        }
        scanner.skip(&header);
    }
}

/// What a job needs to find the transactions that were aborted in one segment.
#[derive(Debug)]
pub(crate) struct TransactionReplay {
    /// The newest first.
    snapshots: Vec<Offset>,
    /// From the oldest of those snapshots up to the segment.
    earlier: Vec<View>,
}

impl TransactionReplay {
    /// Also returns the producers at the end of `view`.
    pub(crate) fn run(&self, view: &View, dir: &Path) -> io::Result<(Vec<Aborted>, Producers)> {
        let (mut from, mut producers) = (Offset(0), Producers::default());
        for &offset in &self.snapshots {
            if let Some(loaded) = read_snapshot(&*view.disk, dir, offset)? {
                (from, producers) = (offset, loaded);
                break;
            }
        }
        for earlier in self.earlier.iter().filter(|earlier| earlier.offsets.end > from) {
            replay(earlier, Floor::Known(None), from, &mut producers)?;
        }
        Ok((replay(view, Floor::Known(None), from, &mut producers)?.aborted, producers))
    }
}

impl Log {
    pub(crate) fn prepare_transaction_replay(&self, index: usize) -> TransactionReplay {
        let usable = &self.snapshots[..self.snapshots.partition_point(|&offset| offset <= self.segments[index].base)];
        // Two, since one may be damaged.
        let snapshots: Vec<_> = usable.iter().rev().take(2).copied().collect();
        let first = snapshots.get(1).map_or(0, |&oldest| self.segment_of(oldest));
        let earlier = self.segments[first..index].iter().map(|segment| self.view(segment)).collect();
        TransactionReplay { snapshots, earlier }
    }

    /// Loads the newest intact snapshot that is not beyond the end, and applies the batches after it. That also finds
    /// the transactions that were aborted since. It changes no file.
    pub(crate) fn rebuild_producers(&mut self) -> io::Result<()> {
        let (mut from, mut producers) = (self.segments[0].base, Producers::default());
        while let Some(index) = self.snapshots.iter().rposition(|&offset| offset <= self.end) {
            if let Some(loaded) = read_snapshot(&*self.disk, &self.dir, self.snapshots[index])? {
                (from, producers) = (self.snapshots[index], loaded);
                break;
            }
            self.discard_snapshot(index);
        }
        for index in self.segment_of(from)..self.segments.len() {
            let base = self.segments[index].base;
            // A crash took the snapshot of this roll. Without it a truncation would replay older segments, from which
            // compaction may by then have taken the markers.
            if base > from {
                self.queue_snapshot(base, producers.snapshot());
            }
            let view = self.view(&self.segments[index]);
            let segment = &mut self.segments[index];
            if !segment.aborted.is_verified() {
                let prefix = segment.aborted.read_prefix(&*self.disk, &view.path, |aborted| aborted.marker < from)?;
                segment.aborted = if base >= from { Index::empty() } else { prefix.unwrap_or_else(Index::unverified) };
            }
            if segment.size > 0 && from < view.offsets.end {
                let replayed = replay(&view, segment.offsets.floor(from - base), from, &mut producers)?;
                replayed.aborted.into_iter().for_each(|aborted| segment.aborted.push(aborted));
                segment.is_suspect |= replayed.first_damaged.is_some();
                self.first_unproven = self.first_unproven.into_iter().chain(replayed.first_damaged).min();
            }
        }
        self.producers = producers;
        Ok(())
    }

    /// The offset from which the producer state rests on damaged batches. Readers of committed transactions stop there.
    pub fn get_first_unproven(&self) -> Option<Offset> {
        self.first_unproven
    }

    /// Derives the producers and the aborted transactions again, once the damage has been repaired and flushed. It must
    /// not overlap with a flush, and may be repeated after a resource error.
    pub fn rederive_producers(&mut self) -> io::Result<()> {
        let Some(offset) = self.first_unproven else { return Ok(()) };
        self.unwritten_snapshots.retain(|&(snapshot, _)| snapshot <= offset);
        self.drop_snapshots_above(offset)?;
        self.change_layout();
        for index in self.segment_of(offset)..self.segments.len() {
            let (path, segment) = (self.segments[index].path(&self.dir), &mut self.segments[index]);
            let prefix = segment.aborted.read_prefix(&*self.disk, &path, |aborted| aborted.marker < offset)?;
            segment.is_suspect |= prefix.is_none();
            segment.aborted = prefix.unwrap_or_else(Index::unverified);
        }
        (self.first_unproven, self.has_outdated_files) = (None, true);
        self.rebuild_producers().inspect_err(|_| self.first_unproven = Some(offset))
    }

    /// Forgets a damaged snapshot. The next flush removes its file, unless it writes that snapshot again.
    pub(crate) fn discard_snapshot(&mut self, index: usize) {
        let path = segment::path(&self.dir, self.snapshots.remove(index), SNAPSHOT_EXTENSION);
        tracing::warn!(path = %path.display(), "discarding a damaged producer snapshot");
        self.garbage.push(path);
    }
}
