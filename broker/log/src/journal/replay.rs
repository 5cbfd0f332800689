//! Reading a journal back. It may be far larger than the memory, so it is read from end to end, twice if a
//! log lacks records.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_protocol::wire::{Reader, WireError};
use ottla_protocol::{LeaderEpoch, Offset, PartitionId, TopicId};
use ottla_records::BatchHeader;

use super::{
    APPEND, ENTRY_BYTES_MAX, FILES, FORMAT_VERSION, FRAME_BYTES, GENERATION, GROWTH_BYTES, PAGE_BYTES, SYNC_MARKER,
    VOID, checksum,
};
use crate::scan::Scanner;
use crate::{AppendError, Disk, File, Log};

/// A file that has had a turn.
pub(super) struct Turn {
    pub(super) name: &'static str,
    pub(super) file: Arc<dyn File>,
    generation: u64,
    /// Of the entry after the generation's.
    position: u64,
}

/// The older first.
pub(super) fn turns(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<Turn>> {
    open_turns(dir, |path| disk.open(path), &mut None)
}

/// Sets `damaged` to a file whose first entry is unreadable. That entry is written on its own, so it cannot be torn.
fn open_turns(
    dir: &Path,
    open: impl Fn(&Path) -> io::Result<Arc<dyn File>>,
    damaged: &mut Option<&'static str>,
) -> io::Result<Vec<Turn>> {
    let mut turns = Vec::new();
    for name in FILES {
        let file = match open(&dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let mut scanner = Scanner::new(&*file, 0..file.size()?);
        scanner.read_bad_blocks_as_zeros();
        let Some(mut first) = next_entry(&mut scanner, 0)?.map(|body| Reader::new(body, false)) else {
            // A power cut in a file's first turn can leave it as long as that entry, with nothing in it.
            if file.size()? > GROWTH_BYTES + PAGE_BYTES {
                *damaged = Some(name);
            }
            continue;
        };
        let (Ok(GENERATION), Ok(FORMAT_VERSION), Ok(generation)) = (first.u8(), first.i16(), first.i64()) else {
            let cause = format!("{} was written by a newer release", dir.join(name).display());
            return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
        };
        turns.push(Turn { name, generation: generation as u64, position: scanner.position(), file });
    }
    turns.sort_by_key(|turn| turn.generation);
    Ok(turns)
}

/// The body of the next entry, unless the file's turn ends here.
fn next_entry<'a>(scanner: &'a mut Scanner<'_>, generation: u64) -> io::Result<Option<&'a [u8]>> {
    let mut frame = Reader::new(scanner.take(FRAME_BYTES)?, false);
    let (Ok(len), Ok(stored)) = (frame.u32().map(|len| len as usize), frame.u32()) else { return Ok(None) };
    if !(1..=ENTRY_BYTES_MAX).contains(&len) {
        return Ok(None);
    }
    Ok(Some(scanner.take(len)?).filter(|body| body.len() == len && stored == checksum(generation, body)))
}

enum Entry<'a> {
    Append { after: Offset, batches: &'a [u8] },
    Void,
}

fn parse(body: &[u8]) -> Result<(PartitionId, Entry<'_>), WireError> {
    let mut body = Reader::new(body, false);
    let kind = body.u8()?;
    let partition = PartitionId { topic: TopicId(body.uuid()?), index: body.i32()? };
    match kind {
        APPEND => Ok((partition, Entry::Append { after: Offset(body.i64()?), batches: body.rest() })),
        VOID => Ok((partition, Entry::Void)),
        _ => Err(WireError::Invalid(format!("unknown journal entry {kind}"))),
    }
}

/// Shows all entries in order, each with its number. Returns a file in which a synced entry is damaged.
fn walk(
    turns: &[Turn],
    mut visit: impl FnMut(u64, PartitionId, Entry<'_>) -> io::Result<()>,
) -> io::Result<Option<&'static str>> {
    let (mut number, mut damaged) = (0, None);
    for Turn { name, file, generation, position } in turns {
        let mut scanner = Scanner::new(&**file, *position..file.size()?);
        scanner.read_bad_blocks_as_zeros();
        loop {
            let Some(body) = next_entry(&mut scanner, *generation)? else {
                // The turn ends here, unless the entry's length leads to others that show it to have been synced.
                if !has_sync_marker(&**file, scanner.position(), *generation)? {
                    break;
                }
                damaged = Some(*name);
                continue;
            };
            let (partition, entry) = parse(body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            visit(number, partition, entry)?;
            number += 1;
        }
    }
    Ok(damaged)
}

/// Whether the valid entries from `position` on include a [`SYNC_MARKER`].
fn has_sync_marker(file: &dyn File, position: u64, generation: u64) -> io::Result<bool> {
    let mut scanner = Scanner::new(file, position..file.size()?);
    scanner.read_bad_blocks_as_zeros();
    while let Some(body) = next_entry(&mut scanner, generation)? {
        if matches!(parse(body), Ok((SYNC_MARKER, Entry::Void))) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn headers(batches: &[u8]) -> impl Iterator<Item = BatchHeader> {
    ottla_records::batches(batches).map_while(|batch| Some(batch.ok()?.header))
}

/// A partition's appends that no void has followed.
struct Standing {
    first_entry: u64,
    /// From this offset to `end` the journal has every batch.
    covered_from: Offset,
    end: Offset,
}

pub(crate) struct Replay {
    turns: Vec<Turn>,
    standing: BTreeMap<PartitionId, Standing>,
    voided: BTreeSet<PartitionId>,
    damaged_file: Option<PathBuf>,
}

impl Replay {
    pub(crate) fn read(disk: &dyn Disk, dir: &Path) -> io::Result<Self> {
        Self::read_with(dir, |path| disk.open(path))
    }

    pub(crate) fn read_with(dir: &Path, open: impl Fn(&Path) -> io::Result<Arc<dyn File>>) -> io::Result<Self> {
        let (mut damaged, mut standing, mut voided) = (None, BTreeMap::new(), BTreeSet::new());
        let turns = open_turns(dir, open, &mut damaged)?;
        let damaged_entry = walk(&turns, |first_entry, partition, entry| {
            match entry {
                Entry::Append { after, batches } => {
                    let end = headers(batches).last().map_or(after, |last| last.end_offset());
                    let known = standing.entry(partition).or_insert(Standing { first_entry, covered_from: after, end });
                    if after > known.end {
                        known.covered_from = after;
                    }
                    known.end = known.end.max(end);
                }
                Entry::Void => {
                    standing.remove(&partition);
                    voided.insert(partition);
                }
            }
            Ok(())
        })?;
        Ok(Self { turns, standing, voided, damaged_file: damaged.or(damaged_entry).map(|name| dir.join(name)) })
    }

    pub(crate) fn get_damaged_file(&self) -> Option<&Path> {
        self.damaged_file.as_deref()
    }

    pub(crate) fn may_have_unflushed_gaps(&self, partition: PartitionId) -> bool {
        // With no journal, it was Kafka that ran here last.
        self.turns.is_empty() || self.voided.contains(&partition)
    }

    /// The offset below which only the segments have a partition's records, given that its log has reached `promised`.
    pub(crate) fn get_synced_below(&self, partition: PartitionId, promised: Offset) -> Offset {
        let standing = self.standing.get(&partition).filter(|standing| standing.end >= promised);
        standing.map_or(promised, |standing| standing.covered_from)
    }

    /// Appends to each log what the journal has beyond its end, as far as that follows on. Returns where each partition
    /// with appends ought to end.
    pub(crate) fn redo<'a>(
        self,
        logs: impl Iterator<Item = (PartitionId, &'a mut Log)>,
    ) -> io::Result<BTreeMap<PartitionId, Offset>> {
        let lack = |(partition, log): (PartitionId, &'a mut Log)| {
            let standing = self.standing.get(&partition)?;
            // A log that lost flushed records has no producer state to append on.
            let can_gain = (log.recovery_point()..standing.end).contains(&log.end_offset());
            can_gain.then_some((partition, (log, standing.first_entry)))
        };
        let mut lacking: BTreeMap<_, _> = logs.filter_map(lack).collect();
        if !lacking.is_empty() {
            walk(&self.turns, |number, partition, entry| match (entry, lacking.get_mut(&partition)) {
                (Entry::Append { after, batches }, Some((log, first)))
                    if number >= *first && after <= log.end_offset() =>
                {
                    let present = headers(batches).take_while(|header| header.end_offset() <= log.end_offset());
                    let missing = &batches[present.map(|header| header.size).sum()..];
                    // Damage may have hidden the entry that voided these batches.
                    let is_from_other_log = |first: BatchHeader| {
                        first.base_offset < log.end_offset() || Some(first.leader_epoch) < log.last_epoch()
                    };
                    if headers(missing).next().is_some_and(is_from_other_log) {
                        return Ok(());
                    }
                    match log.replicate(missing, LeaderEpoch(i32::MAX)) {
                        Err(AppendError::Io(error)) => Err(error),
                        // If the segment was damaged when the journal copied from it, the log stays short.
                        _ => Ok(()),
                    }
                }
                _ => Ok(()),
            })?;
        }
        Ok(self.standing.into_iter().map(|(partition, standing)| (partition, standing.end)).collect())
    }
}
