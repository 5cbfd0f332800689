//! A disk in memory that knows what has been synced, for tests and the simulator.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_protocol::Timestamp;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustix::io::Errno;

use super::error::is_out_of_descriptors;
use super::{DirEntry, Disk, File, Space};

const TOTAL_BYTES: u64 = 1 << 40;

#[derive(Clone, Debug)]
enum Inode {
    /// Names and inode numbers, as they are now and as they were last synced.
    Dir { live: BTreeMap<String, usize>, durable: BTreeMap<String, usize> },
    /// `live` and `durable` agree before `dirty_from`.
    File { live: Vec<u8>, durable: Vec<u8>, dirty_from: usize },
}

impl Inode {
    fn dir() -> Self {
        Self::Dir { live: BTreeMap::new(), durable: BTreeMap::new() }
    }
}

/// A resource that [`MemoryDisk::exhaust`] makes unavailable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// EMFILE, from every operation that may have to open or reopen a file.
    Descriptors,
    /// ENOSPC, from every operation that creates or grows a file. A write stores half of its bytes first.
    Space,
    /// ENOMEM, from every operation.
    Memory,
}

#[derive(Debug)]
struct Exhaustion {
    resource: Resource,
    successes_left: u64,
    /// The lowest bit says whether the next operation fails. It rotates with each operation.
    failure_mask: u64,
    failure_count: u64,
}

#[derive(Debug)]
struct State {
    /// The root is the first.
    inodes: Vec<Inode>,
    /// How many more changes succeed before the process or the power is gone.
    changes_left: u64,
    free_bytes: u64,
    exhaustion: Option<Exhaustion>,
}

/// Clones are the same disk.
#[derive(Clone, Debug)]
pub struct MemoryDisk(Arc<Mutex<State>>);

impl Default for MemoryDisk {
    fn default() -> Self {
        Self::with(vec![Inode::dir()])
    }
}

impl MemoryDisk {
    fn with(inodes: Vec<Inode>) -> Self {
        Self(Arc::new(Mutex::new(State { inodes, changes_left: u64::MAX, free_bytes: TOTAL_BYTES, exhaustion: None })))
    }

    /// Makes every change after the next `changes` fail, so that a crash can land inside a job.
    pub fn fail_after(&self, changes: u64) {
        self.0.lock().changes_left = changes;
    }

    /// Sets what [`Disk::space`] reports. `None` is an empty disk.
    pub fn leave_free(&self, bytes: Option<u64>) {
        self.0.lock().free_bytes = bytes.unwrap_or(TOTAL_BYTES);
    }

    /// After `success_count` more operations that need `resource`, fails those whose bit is set in `failure_mask`,
    /// which repeats every 64 operations.
    pub fn exhaust(&self, resource: Resource, success_count: u64, failure_mask: u64) {
        let exhaustion = Exhaustion { resource, successes_left: success_count, failure_mask, failure_count: 0 };
        self.0.lock().exhaustion = Some(exhaustion);
    }

    /// Ends [`Self::exhaust`], and returns how many operations it has failed.
    pub fn replenish(&self) -> u64 {
        self.0.lock().exhaustion.take().map_or(0, |exhaustion| exhaustion.failure_count)
    }

    /// Fails if memory or one of `resources` is exhausted.
    fn acquire(&self, resources: &[Resource]) -> io::Result<()> {
        let mut state = self.0.lock();
        let is_needed = |it: &&mut Exhaustion| it.resource == Resource::Memory || resources.contains(&it.resource);
        let Some(exhaustion) = state.exhaustion.as_mut().filter(is_needed) else { return Ok(()) };
        if let Some(successes_left) = exhaustion.successes_left.checked_sub(1) {
            exhaustion.successes_left = successes_left;
            return Ok(());
        }
        let is_failure = exhaustion.failure_mask & 1 == 1;
        exhaustion.failure_mask = exhaustion.failure_mask.rotate_right(1);
        exhaustion.failure_count += u64::from(is_failure);
        match exhaustion.resource {
            _ if !is_failure => Ok(()),
            Resource::Descriptors => Err(Errno::MFILE.into()),
            Resource::Space => Err(Errno::NOSPC.into()),
            Resource::Memory => Err(Errno::NOMEM.into()),
        }
    }

    /// The disk as the next process finds it after a kill: the page cache is intact. This one takes no more changes.
    #[must_use]
    pub fn after_kill(&self) -> Self {
        self.fail_after(0);
        Self::with(self.0.lock().inodes.clone())
    }

    /// The disk as the next boot finds it. Of `n` unsynced bytes of a file, the first `survivors(n)` were written.
    #[must_use]
    pub fn after_power_cut(&self, mut survivors: impl FnMut(usize) -> usize) -> Self {
        let next = self.after_kill();
        for inode in &mut next.0.lock().inodes {
            match inode {
                Inode::Dir { live, durable } => live.clone_from(durable),
                Inode::File { live, durable, dirty_from } => {
                    let start = (*dirty_from).min(live.len());
                    let end = (start + survivors(live.len() - start)).min(live.len());
                    durable.resize(durable.len().max(end), 0);
                    durable[start..end].copy_from_slice(&live[start..end]);
                    live.clone_from(durable);
                    *dirty_from = live.len();
                }
            }
        }
        next
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.changes_left = state.changes_left.checked_sub(1).ok_or_else(|| io::Error::other("the disk is gone"))?;
        Ok(state)
    }
}

fn not_found(path: &Path) -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, format!("{}: no such file or directory", path.display()))
}

fn names(path: &Path) -> impl Iterator<Item = String> {
    path.iter().filter(|name| *name != "/" && *name != ".").map(|name| name.to_string_lossy().into_owned())
}

impl State {
    fn find(&self, path: &Path) -> io::Result<usize> {
        names(path).try_fold(0, |parent, name| match &self.inodes[parent] {
            Inode::Dir { live, .. } => live.get(&name).copied().ok_or_else(|| not_found(path)),
            Inode::File { .. } => Err(not_found(path)),
        })
    }

    /// The entries of the directory that holds `path`, and its name there.
    fn slot(&mut self, path: &Path) -> io::Result<(&mut BTreeMap<String, usize>, String)> {
        let parent = self.find(path.parent().unwrap_or(path))?;
        match (&mut self.inodes[parent], names(path).last()) {
            (Inode::Dir { live, .. }, Some(name)) => Ok((live, name)),
            _ => Err(not_found(path)),
        }
    }

    fn find_or_create(&mut self, path: &Path, inode: Inode) -> io::Result<usize> {
        self.find(path).or_else(|_| {
            let number = self.inodes.len();
            let (entries, name) = self.slot(path)?;
            entries.insert(name, number);
            self.inodes.push(inode);
            Ok(number)
        })
    }
}

impl Disk for MemoryDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.acquire(&[Resource::Descriptors])?;
        Ok(Arc::new(MemoryFile { inode: self.0.lock().find(path)?, disk: self.clone() }))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let exists = self.0.lock().find(path).is_ok();
        self.acquire(if exists { &[Resource::Descriptors] } else { &[Resource::Descriptors, Resource::Space] })?;
        let empty = Inode::File { live: Vec::new(), durable: Vec::new(), dirty_from: 0 };
        Ok(Arc::new(MemoryFile { inode: self.change()?.find_or_create(path, empty)?, disk: self.clone() }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.acquire(&[Resource::Descriptors])?;
        let state = self.0.lock();
        let Inode::Dir { live, .. } = &state.inodes[state.find(dir)?] else { return Err(not_found(dir)) };
        let is_dir = |inode: usize| matches!(state.inodes[inode], Inode::Dir { .. });
        Ok(live.iter().map(|(name, &inode)| DirEntry { name: name.clone(), is_dir: is_dir(inode) }).collect())
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.acquire(&[Resource::Space])?;
        let (mut state, mut path) = (self.change()?, PathBuf::new());
        names(dir).try_for_each(|name| {
            path.push(name);
            state.find_or_create(&path, Inode::dir()).map(drop)
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.acquire(&[])?;
        let mut state = self.change()?;
        let inode = state.find(from)?;
        let (entries, name) = state.slot(to)?;
        entries.insert(name, inode);
        let (entries, name) = state.slot(from)?;
        entries.remove(&name);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.acquire(&[Resource::Descriptors])?;
        if let Ok((entries, name)) = self.change()?.slot(path) {
            entries.remove(&name);
        }
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.acquire(&[Resource::Descriptors])?;
        let mut state = self.change()?;
        let inode = state.find(dir)?;
        let Inode::Dir { live, durable } = &mut state.inodes[inode] else { return Err(not_found(dir)) };
        durable.clone_from(live);
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { total: TOTAL_BYTES, free: self.0.lock().free_bytes })
    }

    fn lock(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        // Only one process at a time can change this disk.
        self.open_or_create(path)
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    inode: usize,
}

impl std::fmt::Debug for MemoryFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "inode {}", self.inode)
    }
}

impl MemoryFile {
    fn content(&self) -> io::Result<MappedMutexGuard<'_, Vec<u8>>> {
        MutexGuard::try_map(self.disk.0.lock(), |state| match &mut state.inodes[self.inode] {
            Inode::File { live, .. } => Some(live),
            Inode::Dir { .. } => None,
        })
        .map_err(|_| io::ErrorKind::IsADirectory.into())
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<u8>, &mut Vec<u8>, &mut usize)) -> io::Result<()> {
        match &mut self.disk.change()?.inodes[self.inode] {
            Inode::File { live, durable, dirty_from } => edit(live, durable, dirty_from),
            Inode::Dir { .. } => return Err(io::ErrorKind::IsADirectory.into()),
        }
        Ok(())
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content()?.len() as u64)
    }

    fn modified(&self) -> Option<Timestamp> {
        None
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.disk.acquire(&[Resource::Descriptors])?;
        let (content, start) = (self.content()?, position as usize);
        buffer.copy_from_slice(content.get(start..start + buffer.len()).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.read_at(buffer, position)
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let is_growing = position + bytes.len() as u64 > self.size()?;
        let acquired = self.disk.acquire(if is_growing {
            &[Resource::Descriptors, Resource::Space]
        } else {
            &[Resource::Descriptors]
        });
        let bytes = match &acquired {
            Ok(()) => bytes,
            Err(error) if is_out_of_descriptors(error) => return acquired,
            Err(_) => &bytes[..bytes.len() / 2],
        };
        self.change(|live, _, dirty_from| {
            let range = position as usize..position as usize + bytes.len();
            *dirty_from = (*dirty_from).min(range.start);
            live.resize(live.len().max(range.end), 0);
            live[range].copy_from_slice(bytes);
        })?;
        acquired
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.acquire(&[Resource::Descriptors])?;
        self.change(|live, _, dirty_from| {
            *dirty_from = (*dirty_from).min(size as usize);
            live.resize(size as usize, 0);
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.acquire(&[Resource::Descriptors])?;
        self.change(|live, durable, dirty_from| {
            durable.truncate(*dirty_from);
            durable.extend_from_slice(&live[*dirty_from..]);
            *dirty_from = live.len();
        })
    }

    fn write_back(&self, _: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    fn prefetch(&self, _: Range<u64>) {}

    fn evict(&self, _: Range<u64>) {}

    fn get_descriptor(&self) -> io::Result<Arc<std::fs::File>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
