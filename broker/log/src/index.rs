//! A segment's sparse indexes. New entries wait in memory for the next flush; older ones are searched in the file.

use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_protocol::Timestamp;

use crate::{Disk, File, is_resource_error};

const ENTRY_BYTES_MAX: usize = 34;

/// Entries are sorted by key. Offsets of 32 bits are relative to the segment's base.
pub(crate) trait Entry: Copy {
    const BYTES: usize;
    const EXTENSION: &str;
    /// Whether an index with no entry needs no file.
    const IS_OPTIONAL: bool = false;
    /// The entries that one checksum covers.
    const BLOCK_ENTRIES: usize = (64 << 10) / Self::BYTES;

    fn key(&self) -> i64;
    fn write(&self, out: &mut Vec<u8>);
    fn read(bytes: &[u8]) -> Self;

    fn encode(entries: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(entries.len() * Self::BYTES);
        entries.iter().for_each(|entry| entry.write(&mut bytes));
        bytes
    }
}

pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// A batch's last offset, and where the batch starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OffsetEntry {
    pub(crate) offset: u32,
    pub(crate) position: u32,
}

impl Entry for OffsetEntry {
    const BYTES: usize = 8;
    const EXTENSION: &str = "index";

    fn key(&self) -> i64 {
        self.offset.into()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.offset, self.position].map(u32::to_be_bytes).as_flattened());
    }

    fn read(bytes: &[u8]) -> Self {
        Self { offset: u32::from_be_bytes(field(bytes, 0)), position: u32::from_be_bytes(field(bytes, 4)) }
    }
}

/// The largest timestamp so far, and the last offset of the first batch that has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeEntry {
    pub(crate) timestamp: Timestamp,
    pub(crate) offset: u32,
}

impl Entry for TimeEntry {
    const BYTES: usize = 12;
    const EXTENSION: &str = "timeindex";

    fn key(&self) -> i64 {
        self.timestamp.0
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.timestamp.0.to_be_bytes());
        out.extend(self.offset.to_be_bytes());
    }

    fn read(bytes: &[u8]) -> Self {
        Self { timestamp: Timestamp(i64::from_be_bytes(field(bytes, 0))), offset: u32::from_be_bytes(field(bytes, 8)) }
    }
}

/// The entries of an index file that count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct IndexFile {
    pub(crate) entry_count: usize,
    /// `None` if the entries were found on disk, and have not been compared with the batches.
    pub(crate) checksum: Option<u32>,
    /// What `checksum` was at the end of each whole block, so that a search verifies only the blocks that it uses.
    pub(crate) block_checksums: Option<Arc<Vec<u32>>>,
}

impl IndexFile {
    fn empty(is_verified: bool) -> Self {
        Self { checksum: is_verified.then_some(0), ..Self::default() }
    }

    pub(crate) fn get_block_checksums(&self) -> &[u32] {
        self.block_checksums.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Fails if the file is missing, too short, or does not match the checksum.
    pub(crate) fn read<E: Entry>(&self, disk: &dyn Disk, segment: &Path) -> io::Result<Vec<E>> {
        if self.entry_count == 0 {
            return Ok(Vec::new());
        }
        let file = disk.open(&segment.with_extension(E::EXTENSION))?;
        let blocks = (0..self.entry_count.div_ceil(E::BLOCK_ENTRIES)).map(|block| self.read_block(&*file, block));
        Ok(blocks.collect::<io::Result<Vec<_>>>()?.concat())
    }

    /// Like [`Self::read`], with `None` for a damaged file.
    pub(crate) fn try_read<E: Entry>(&self, disk: &dyn Disk, segment: &Path) -> io::Result<Option<Vec<E>>> {
        match self.read(disk, segment) {
            Err(error) if is_resource_error(&error) => Err(error),
            entries => Ok(entries.ok()),
        }
    }

    pub(crate) fn matches(&self, bytes: &[u8]) -> bool {
        self.checksum.is_none_or(|checksum| checksum == crc32c::crc32c(bytes))
    }

    fn read_block<E: Entry>(&self, file: &dyn File, block: usize) -> io::Result<Vec<E>> {
        let (first, checksums) = (block * E::BLOCK_ENTRIES, self.get_block_checksums());
        let mut bytes = vec![0; (self.entry_count - first).min(E::BLOCK_ENTRIES) * E::BYTES];
        file.read_at(&mut bytes, (first * E::BYTES) as u64)?;
        let is_intact = |last| {
            let before = block.checked_sub(1).map_or(0, |previous| checksums[previous]);
            crc32c::crc32c_append(before, &bytes) == checksums.get(block).copied().unwrap_or(last)
        };
        if !self.checksum.is_none_or(is_intact) {
            return Err(describe_change::<E>());
        }
        Ok(bytes.chunks_exact(E::BYTES).map(E::read).collect())
    }

    /// Shows `visit` the entries in order, starting at or before the last one whose key is below `key`.
    fn visit_from<E: Entry>(
        &self,
        file: &dyn File,
        key: i64,
        mut visit: impl FnMut(E) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let first_block = search::<E>(file, self.entry_count, key - 1)?.0.saturating_sub(1) / E::BLOCK_ENTRIES;
        for block in first_block..self.entry_count.div_ceil(E::BLOCK_ENTRIES) {
            let entries = self.read_block::<E>(file, block)?;
            // The search has read entries that no checksum was applied to.
            if block == first_block && block > 0 && entries[0].key() >= key {
                return Err(describe_change::<E>());
            }
            if entries.into_iter().try_for_each(&mut visit).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    #[must_use]
    fn extend<E: Entry>(mut self, mut entries: &[E]) -> Self {
        while !entries.is_empty() {
            let room = E::BLOCK_ENTRIES - self.entry_count % E::BLOCK_ENTRIES;
            let chunk;
            (chunk, entries) = entries.split_at(room.min(entries.len()));
            self.entry_count += chunk.len();
            self.checksum = self.checksum.map(|checksum| crc32c::crc32c_append(checksum, &E::encode(chunk)));
            if let Some(checksum) = self.checksum.filter(|_| chunk.len() == room) {
                Arc::make_mut(self.block_checksums.get_or_insert_default()).push(checksum);
            }
        }
        self
    }
}

fn describe_change<E: Entry>() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the .{} file has changed", E::EXTENSION))
}

#[derive(Clone, Debug)]
pub(crate) struct Index<E> {
    written: IndexFile,
    /// The key of the last written entry.
    written_key: Option<i64>,
    pending: Vec<E>,
    last: Option<E>,
    /// Whether the file is missing, or has more in it than counts.
    stale: bool,
}

impl<E: Entry> Index<E> {
    pub(crate) fn empty() -> Self {
        Self { stale: true, ..Self::from_file(IndexFile::empty(true), None) }
    }

    pub(crate) fn from_entries(entries: impl IntoIterator<Item = E>) -> Self {
        let mut index = Self::empty();
        entries.into_iter().for_each(|entry| index.push(entry));
        index
    }

    pub(crate) fn from_file(written: IndexFile, last: Option<E>) -> Self {
        Self { written, written_key: last.map(|last| last.key()), pending: Vec::new(), last, stale: false }
    }

    /// Takes an index that no manifest describes as it is, reading only its last entry. `None` if the file is missing,
    /// or ends in part of an entry.
    pub(crate) fn open_unverified(disk: &dyn Disk, segment: &Path) -> io::Result<Option<Self>> {
        let unverified = |entry_count| IndexFile { entry_count, ..IndexFile::empty(false) };
        let file = match disk.open(&segment.with_extension(E::EXTENSION)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(E::IS_OPTIONAL.then(|| Self::from_file(unverified(0), None)));
            }
            file => file?,
        };
        let size = file.size()? as usize;
        let last = (size / E::BYTES).checked_sub(1).map(|last| read_entry(&*file, last)).transpose()?;
        Ok(size.is_multiple_of(E::BYTES).then(|| Self::from_file(unverified(size / E::BYTES), last)))
    }

    /// An empty index in place of one whose entries are not known.
    pub(crate) fn unverified() -> Self {
        Self { written: IndexFile::empty(false), ..Self::empty() }
    }

    /// The entries for as long as they rise and pass `keep`, or `None` if the file is damaged. A killed Kafka leaves
    /// zeros after them.
    pub(crate) fn read_prefix(
        &self,
        disk: &dyn Disk,
        segment: &Path,
        keep: impl Fn(&E) -> bool,
    ) -> io::Result<Option<Self>> {
        let Some(mut entries) = self.written.try_read::<E>(disk, segment)? else { return Ok(None) };
        let is_valid =
            |index: usize| keep(&entries[index]) && (index == 0 || entries[index - 1].key() < entries[index].key());
        entries.truncate((0..entries.len()).take_while(|&index| is_valid(index)).count());
        let written = IndexFile::empty(self.is_verified()).extend(&entries);
        let stale = self.stale || written != self.written;
        let mut prefix = Self { stale, ..Self::from_file(written, entries.last().copied()) };
        self.pending.iter().copied().take_while(|entry| keep(entry)).for_each(|entry| prefix.push(entry));
        Ok(Some(prefix))
    }

    /// Has the next flush cut off the entries that an interrupted one left in the file.
    pub(crate) fn check_file_size(&mut self, disk: &dyn Disk, segment: &Path) -> io::Result<()> {
        self.stale = disk.open(&segment.with_extension(E::EXTENSION))?.size()? != self.bytes() as u64;
        Ok(())
    }

    /// Fails as [`IndexFile::read`] does.
    pub(crate) fn read_all(&self, disk: &dyn Disk, segment: &Path) -> io::Result<Vec<E>> {
        Ok([self.written.read(disk, segment)?, self.pending.clone()].concat())
    }

    pub(crate) fn is_verified(&self) -> bool {
        self.written.checksum.is_some()
    }

    pub(crate) fn get_file(&self) -> &IndexFile {
        &self.written
    }

    /// The file once the pending entries are in it.
    pub(crate) fn get_flushed_file(&self) -> IndexFile {
        self.written.clone().extend(&self.pending)
    }

    pub(crate) fn push(&mut self, entry: E) {
        if self.last.is_none_or(|last| last.key() < entry.key()) {
            self.pending.push(entry);
            self.last = Some(entry);
        }
    }

    pub(crate) fn last(&self) -> Option<E> {
        self.last
    }

    pub(crate) fn bytes(&self) -> usize {
        (self.written.entry_count + self.pending.len()) * E::BYTES
    }

    pub(crate) fn pending_bytes(&self) -> usize {
        self.pending.len() * E::BYTES
    }

    /// Starts a search for the last entry whose key is at most `key`. The caller checks that entry against its batch.
    pub(crate) fn floor(&self, key: i64) -> Floor<E> {
        match self.pending.partition_point(|entry| entry.key() <= key).checked_sub(1) {
            Some(floor) => Floor::Known(Some(self.pending[floor])),
            None if self.written.entry_count == 0 => Floor::Known(None),
            None => Floor::InFile { key, entry_count: self.written.entry_count },
        }
    }

    /// Starts a walk over the entries whose key is at least `key`, if there are any.
    pub(crate) fn tail(&self, key: i64) -> Option<Tail<E>> {
        self.last.filter(|last| last.key() >= key).map(|_| Tail {
            written: self.written_key.filter(|&last| last >= key).map(|last| (self.written.clone(), last)),
            pending: self.pending[self.pending.partition_point(|entry| entry.key() < key)..].to_vec(),
        })
    }

    /// Like [`Self::floor`], but the entry is checked against the checksums.
    pub(crate) fn verified_floor(&self, key: i64) -> VerifiedFloor<E> {
        VerifiedFloor { floor: self.floor(key), file: self.written.clone() }
    }

    pub(crate) fn is_written(&self) -> bool {
        !self.stale && self.pending.is_empty()
    }

    /// What would bring the file up to date.
    pub(crate) fn update(&self, segment: &Path) -> Option<IndexUpdate> {
        (!self.is_written()).then(|| {
            let is_needless = E::IS_OPTIONAL && self.last.is_none();
            IndexUpdate {
                path: segment.with_extension(E::EXTENSION),
                position: self.written.entry_count * E::BYTES,
                bytes: E::encode(&self.pending),
                is_needless,
            }
        })
    }

    pub(crate) fn updated(&mut self, update: &IndexUpdate) {
        self.note_written(update.bytes.len() / E::BYTES);
    }

    pub(crate) fn note_all_written(&mut self) {
        self.note_written(self.pending.len());
    }

    fn note_written(&mut self, count: usize) {
        self.written_key = self.pending[..count].last().map(Entry::key).or(self.written_key);
        self.written = std::mem::take(&mut self.written).extend(&self.pending[..count]);
        self.pending = self.pending.split_off(count);
        self.stale = false;
    }
}

fn read_entry<E: Entry>(file: &dyn File, index: usize) -> io::Result<E> {
    let bytes = &mut [0; ENTRY_BYTES_MAX][..E::BYTES];
    file.read_at(bytes, (index * E::BYTES) as u64)?;
    Ok(E::read(bytes))
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Floor<E> {
    Known(Option<E>),
    InFile { key: i64, entry_count: usize },
}

impl<E: Entry> Floor<E> {
    pub(crate) fn resolve(self, disk: &dyn Disk, segment: &Path) -> io::Result<Option<E>> {
        match self {
            Self::Known(entry) => Ok(entry),
            Self::InFile { key, entry_count } => {
                Ok(search(&*disk.open(&segment.with_extension(E::EXTENSION))?, entry_count, key)?.1)
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct VerifiedFloor<E> {
    floor: Floor<E>,
    file: IndexFile,
}

impl<E: Entry> VerifiedFloor<E> {
    pub(crate) fn resolve(&self, disk: &dyn Disk, segment: &Path) -> io::Result<Option<E>> {
        let Floor::InFile { key, .. } = self.floor else { return self.floor.resolve(disk, segment) };
        let (file, mut floor) = (disk.open(&segment.with_extension(E::EXTENSION))?, None);
        let visit = |entry: E| {
            if entry.key() > key {
                return ControlFlow::Break(());
            }
            floor = Some(entry);
            ControlFlow::Continue(())
        };
        let _ = self.file.visit_from(&*file, key, visit)?;
        Ok(floor)
    }
}

/// How many of a file's first `entry_count` entries have a key of at most `key`, and the last of them.
fn search<E: Entry>(file: &dyn File, entry_count: usize, key: i64) -> io::Result<(usize, Option<E>)> {
    let (mut range, mut floor) = (0..entry_count, None);
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        let entry: E = read_entry(file, middle)?;
        if entry.key() <= key {
            (floor, range.start) = (Some(entry), middle + 1);
        } else {
            range.end = middle;
        }
    }
    Ok((range.start, floor))
}

/// The later entries of an index.
#[derive(Debug)]
pub(crate) struct Tail<E> {
    /// If some are in the file: that file, and the key of its last entry.
    written: Option<(IndexFile, i64)>,
    pending: Vec<E>,
}

impl<E: Entry> Tail<E> {
    pub(crate) fn needs_disk(&self) -> bool {
        self.written.is_some()
    }

    /// Shows `visit` the entries whose key is at least `key`, in order.
    pub(crate) fn visit(
        &self,
        disk: &dyn Disk,
        segment: &Path,
        key: i64,
        mut visit: impl FnMut(E) -> ControlFlow<()>,
    ) -> io::Result<ControlFlow<()>> {
        let mut visit = |entry: E| if entry.key() < key { ControlFlow::Continue(()) } else { visit(entry) };
        if let Some((written, _)) = self.written.as_ref().filter(|&&(_, last)| last >= key)
            && written.visit_from(&*disk.open(&segment.with_extension(E::EXTENSION))?, key, &mut visit)?.is_break()
        {
            return Ok(ControlFlow::Break(()));
        }
        Ok(self.pending.iter().copied().try_for_each(visit))
    }
}

#[derive(Debug)]
pub(crate) struct IndexUpdate {
    path: PathBuf,
    position: usize,
    bytes: Vec<u8>,
    /// Whether the index is better off with no file.
    is_needless: bool,
}

impl IndexUpdate {
    pub(crate) fn run(&self, disk: &dyn Disk) -> io::Result<()> {
        if self.is_needless { disk.remove(&self.path) } else { self.write(disk, &self.path) }
    }

    /// Writes a new index under its name with `extension` added.
    pub(crate) fn run_beside(&self, disk: &dyn Disk, extension: &str) -> io::Result<()> {
        self.write(disk, &self.path.with_added_extension(extension))
    }

    fn write(&self, disk: &dyn Disk, path: &Path) -> io::Result<()> {
        let file = disk.open_or_create(path)?;
        // Kafka takes the number of entries from the file's size.
        file.truncate(self.position as u64)?;
        file.write_at(&self.bytes, self.position as u64)?;
        file.sync()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryDisk;

    #[test]
    fn a_search_verifies_only_the_block_that_it_uses_and_is_never_wrong() {
        let (disk, segment, block) = (MemoryDisk::default(), Path::new("0.log"), TimeEntry::BLOCK_ENTRIES as i64);
        let mut index = Index::empty();
        // Written in pieces that end inside blocks and on their boundaries.
        for end in [7, block, 2 * block + 9, 3 * block + 5] {
            (0..end).for_each(|key| index.push(TimeEntry { timestamp: Timestamp(2 * key), offset: key as u32 }));
            let update = index.update(segment).unwrap();
            update.run(&disk).unwrap();
            index.updated(&update);
        }
        let find = |key| index.verified_floor(key).resolve(&disk, segment).map(|entry| entry.unwrap().offset.into());
        let keys = [0, 5, 2 * block - 1, 2 * block, 2 * block + 1, 3 * block, 5 * block, 6 * block + 8];
        assert_eq!(keys.map(|key| find(key).ok()), keys.map(|key| Some(key / 2)));

        let file = disk.open(&segment.with_extension("timeindex")).unwrap();
        file.write_at(&[1], (block as u64 + 100) * TimeEntry::BYTES as u64 + 11).unwrap();
        assert_eq!([5, 3 * block, 5 * block].map(|key| find(key).ok()), [Some(2), None, Some(5 * block / 2)]);
    }
}
