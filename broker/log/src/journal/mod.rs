//! A redo journal, so that small writes to any number of partitions share one sync.
//!
//! Two files take turns. Each starts with an entry that gives its generation, and every checksum is seeded with that,
//! so what an earlier turn left behind ends the replay just as a torn write does.
//!
//! | Entry | Fields after the length, the CRC32C and the kind |
//! |---|---|
//! | 0, generation | format version, generation |
//! | 1, append | topic id, partition, the log's end offset before these batches, the batches if any |
//! | 2, void | topic id, partition: its earlier appends are not to be replayed |
//!
//! After each sync comes a void of the zero topic id. It tells damage to what was synced from a torn last write.

mod replay;

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use ottla_protocol::wire::Writer;
use ottla_protocol::{Offset, PartitionId, TopicId, Uuid};

pub(crate) use self::replay::Replay;
use crate::{Disk, File, FileRange};

const FILES: [&str; 2] = ["0.journal", "1.journal"];
const FORMAT_VERSION: i16 = 1;
const GENERATION: u8 = 0;
const APPEND: u8 = 1;
const VOID: u8 = 2;
const SYNC_MARKER: PartitionId = PartitionId { topic: TopicId(Uuid::nil()), index: 0 };
/// The length and the checksum.
const FRAME_BYTES: usize = 8;
/// Generous for an entry's body. A longer one is what an earlier turn left behind.
const ENTRY_BYTES_MAX: usize = 2 * Journal::BATCHES_BYTES_MAX;
/// Every log of a turn is synced after it. So that this costs a record no more among many logs than among few, a turn
/// is this long for each of them.
const TURN_BYTES_EACH: u64 = 32 << 10;
const TURN_BYTES_MIN: u64 = 32 << 20;
/// To write a part of a page that has left the cache, the kernel would first read it.
const PAGE_BYTES: u64 = 4 << 10;
/// Overwriting costs half as much to sync as growing a file does, so it grows by zeros, this far ahead. A round waits
/// for them, so a longer step shows in the p99 of a light load.
const GROWTH_BYTES: u64 = 32 << 10;

#[derive(Debug)]
pub struct Journal {
    /// Each with its size. The generation's parity picks the one in use.
    files: [(Arc<dyn File>, u64); 2],
    generation: u64,
    position: u64,
    uncommitted: BytesMut,
    /// Whether a commit has written entries and could not start their sync.
    needs_sync: bool,
    /// Whether all entries so far are synced, and none says so yet.
    needs_sync_marker: bool,
}

impl Journal {
    /// For one entry. Beyond this, writing the bytes twice costs more than a sync of their own.
    pub const BATCHES_BYTES_MAX: usize = 64 << 10;

    /// Starts afresh in `dir`. All that was journalled there before must be durable elsewhere.
    pub(crate) fn create(disk: &dyn Disk, dir: &Path) -> io::Result<Self> {
        Self::discard(disk, dir)?;
        let create = |name: &str| {
            let file = disk.open_or_create(&dir.join(name))?;
            file.truncate(0).and_then(|()| file.sync()).map(|()| (file, 0))
        };
        let files = [create(FILES[0])?, create(FILES[1])?];
        disk.sync_dir(dir)?;
        let mut journal = Self {
            files,
            generation: 0,
            position: 0,
            uncommitted: BytesMut::new(),
            needs_sync: false,
            needs_sync_marker: false,
        };
        journal.turn()?;
        Ok(journal)
    }

    /// Removes the older file first: replayed alone, it could bring back what the newer one has voided.
    pub(crate) fn discard(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        let turns = replay::turns(disk, dir)?;
        // After a kill, the disk itself may still have the newer file for the older.
        turns.iter().try_for_each(|turn| turn.file.sync())?;
        turns.iter().try_for_each(|turn| disk.remove(&dir.join(turn.name)).and_then(|()| disk.sync_dir(dir)))
    }

    /// Whether it is time for [`Self::turn`], when this one has entries for so many logs. The two files never shrink, so
    /// they grow beyond their least only as far as `room_bytes`.
    pub fn is_full(&self, logs: usize, room_bytes: u64) -> bool {
        self.position >= (TURN_BYTES_EACH * logs as u64).min(room_bytes / 2).max(TURN_BYTES_MIN)
    }

    /// Goes on in the other file. Every log with an entry from before the previous turn must have been synced since.
    ///
    /// If all entries were committed, the turn has begun even after a resource error. [`Self::commit`] must then
    /// succeed before an entry is added.
    pub fn turn(&mut self) -> io::Result<()> {
        self.commit()?;
        (self.generation, self.position) = (self.generation + 1, 0);
        let start = self.begin(GENERATION);
        self.uncommitted.put_i16(FORMAT_VERSION);
        self.uncommitted.put_u64(self.generation);
        self.seal(start, 0);
        // On its own: a torn write must not leave the old turn half overwritten and still in force.
        self.commit()
    }

    fn begin(&mut self, kind: u8) -> usize {
        let start = self.uncommitted.len();
        self.uncommitted.put_bytes(0, FRAME_BYTES);
        self.uncommitted.put_u8(kind);
        start
    }

    fn begin_for(&mut self, kind: u8, partition: PartitionId) -> usize {
        if std::mem::take(&mut self.needs_sync_marker) {
            self.void(SYNC_MARKER);
        }
        let start = self.begin(kind);
        let mut writer = Writer::new(&mut self.uncommitted, false);
        writer.uuid(partition.topic.0);
        writer.i32(partition.index);
        start
    }

    fn seal(&mut self, start: usize, generation: u64) {
        let (mut frame, body) = self.uncommitted[start..].split_at_mut(FRAME_BYTES);
        frame.put_u32(body.len() as u32);
        frame.put_u32(checksum(generation, body));
    }

    /// Adds the batches that follow `after` in a partition's log.
    pub fn append(&mut self, partition: PartitionId, after: Offset, batches: &FileRange) -> io::Result<()> {
        assert!(batches.len <= Self::BATCHES_BYTES_MAX, "a replay would stop at {} bytes of batches", batches.len);
        let start = self.begin_for(APPEND, partition);
        self.uncommitted.put_i64(after.0);
        let batches_start = self.uncommitted.len();
        self.uncommitted.put_bytes(0, batches.len);
        let (FileRange { file, position, .. }, room) = (batches, &mut self.uncommitted[batches_start..]);
        let read = file.read_cached_at(room, *position).or_else(|_| file.read_at(room, *position));
        match read {
            Ok(()) => self.seal(start, self.generation),
            Err(_) => self.uncommitted.truncate(start),
        }
        read
    }

    /// Records that a partition's own files are synced up to `end`, so that a recovery notices if they fall short.
    pub fn record_synced(&mut self, partition: PartitionId, end: Offset) {
        let start = self.begin_for(APPEND, partition);
        self.uncommitted.put_i64(end.0);
        self.seal(start, self.generation);
    }

    /// Withdraws a partition's appends. Before its log is cut back, sync that log and commit this.
    pub fn void(&mut self, partition: PartitionId) {
        let start = self.begin_for(VOID, partition);
        self.seal(start, self.generation);
    }

    /// Makes all entries so far durable. After a failure the journal must not be used again, unless
    /// [`crate::is_resource_error`] holds. Then the entries stay, because some may be in the file already: the next commit
    /// writes the same bytes to the same position.
    pub fn commit(&mut self) -> io::Result<()> {
        self.needs_sync |= !self.uncommitted.is_empty();
        self.write()?;
        if self.needs_sync {
            self.files[self.generation as usize % 2].0.sync()?;
            (self.needs_sync, self.needs_sync_marker) = (false, true);
        }
        Ok(())
    }

    /// Writes all entries so far to the page cache. It fails as [`Self::commit`] does.
    pub fn write(&mut self) -> io::Result<()> {
        let (file, size) = &mut self.files[self.generation as usize % 2];
        if !self.uncommitted.is_empty() {
            let entry_bytes = self.uncommitted.len();
            let end = self.position + entry_bytes as u64;
            let reach = if end > *size { end + GROWTH_BYTES } else { end };
            // The first page counts as begun, since a generation's entry must overwrite nothing else.
            if reach > self.position.next_multiple_of(PAGE_BYTES).max(PAGE_BYTES) {
                self.uncommitted.put_bytes(0, (reach.next_multiple_of(PAGE_BYTES) - end) as usize);
            }
            file.write_at(&self.uncommitted, self.position).inspect_err(|_| self.uncommitted.truncate(entry_bytes))?;
            *size = (self.position + self.uncommitted.len() as u64).max(*size);
            self.position = end;
            self.uncommitted.clear();
        }
        Ok(())
    }
}

fn checksum(generation: u64, body: &[u8]) -> u32 {
    crc32c::crc32c_append(generation as u32, body)
}
