//! Closes the descriptors of idle files when the process is near its limit, and reopens them on their next use.
//!
//! The kernel hands out the lowest free descriptor, so a high number means that few are left, whoever holds the rest.
//!
//! A closed file keeps a memory mapping, which takes no descriptor and keeps the inode in memory. So a writeback error
//! is not forgotten, and the next sync through a new descriptor reports it (Linux 4.16 and later). Nor can another file
//! take the inode number, by which a reopened file is checked.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};

use super::error::{add_path, is_out_of_descriptors};

/// Half of the default `vm.max_map_count`. The allocator needs mappings too.
const MAPPING_COUNT_MAX: usize = 32 << 10;
/// For each high descriptor. More than one, so that the number in use falls.
const EVICTIONS_PER_OPEN: usize = 2;
/// Bounds the search for a file that no thread is using.
const EVICTION_CANDIDATES_MAX: usize = 256;

static MAPPING_COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(super) struct DescriptorCache {
    /// A new descriptor with at least this number causes evictions.
    get_threshold: fn() -> u64,
    next_id: AtomicU64,
    /// Every handle that may be closed, by path and id.
    by_path: Mutex<BTreeMap<(OsString, u64), Weak<Handle>>>,
    /// Those of them that are open, the first opened first.
    queue: Mutex<BTreeMap<u64, Weak<Handle>>>,
}

/// An open file that may be without a descriptor while it is not in use.
#[derive(Debug)]
pub(super) struct Handle {
    cache: &'static DescriptorCache,
    id: u64,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    file: Option<Arc<fs::File>>,
    /// `None` if it must stay open: it holds a lock, or has lost its name.
    path: Option<PathBuf>,
    /// Its next path, while a rename is in progress.
    new_path: Option<PathBuf>,
    /// Its key in the queue, while it is open.
    queue_key: u64,
    /// Present once it has been closed.
    pin: Option<InodePin>,
}

/// Three quarters of the limit, which is read each time because it can change while the process runs.
fn get_process_threshold() -> u64 {
    getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit / 4 * 3)
}

pub(super) static DESCRIPTORS: DescriptorCache = DescriptorCache::new(get_process_threshold);

impl DescriptorCache {
    const fn new(get_threshold: fn() -> u64) -> Self {
        Self {
            get_threshold,
            next_id: AtomicU64::new(0),
            by_path: Mutex::new(BTreeMap::new()),
            queue: Mutex::new(BTreeMap::new()),
        }
    }

    /// Closes idle files if `descriptor`, which has just been allocated, shows that few are left.
    pub(super) fn note_allocated(&self, descriptor: RawFd) {
        if descriptor as u64 >= (self.get_threshold)() {
            (0..EVICTIONS_PER_OPEN).for_each(|_| _ = self.evict_one());
        }
    }

    /// Runs `operation`, and again after closing an idle file for as long as it fails with EMFILE or ENFILE.
    pub(super) fn run_evicting<T>(&self, mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match operation() {
                Err(error) if is_out_of_descriptors(&error) && self.evict_one() => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn open_file(&self, path: &Path, create: bool) -> io::Result<fs::File> {
        let open = || OpenOptions::new().read(true).write(true).create(create).truncate(false).open(path);
        let file = add_path(path, self.run_evicting(open))?;
        self.note_allocated(file.as_raw_fd());
        // Or each read after a write would dirty the inode again. Only a file's owner may ask for this.
        let _ = rustix::fs::fcntl_setfl(&file, OFlags::NOATIME);
        Ok(file)
    }

    /// With no `path`, the descriptor is never closed.
    pub(super) fn register(&'static self, file: fs::File, path: Option<&Path>) -> Arc<Handle> {
        let id = self.next_id.fetch_add(1, Relaxed);
        let (file, path) = (Some(Arc::new(file)), path.map(Path::to_owned));
        let state = State { file, path: path.clone(), new_path: None, queue_key: id, pin: None };
        let handle = Arc::new(Handle { cache: self, id, state: Mutex::new(state) });
        if let Some(path) = path {
            self.by_path.lock().insert((path.into(), id), Arc::downgrade(&handle));
            self.queue.lock().insert(id, Arc::downgrade(&handle));
        }
        handle
    }

    /// Returns whether it closed a descriptor. It waits for no handle's lock.
    fn evict_one(&self) -> bool {
        for _ in 0..EVICTION_CANDIDATES_MAX {
            let Some((_, candidate)) = self.queue.lock().pop_first() else { return false };
            let Some(handle) = candidate.upgrade() else { continue };
            let Some(mut state) = handle.state.try_lock() else {
                // The handle does not know this key, so the entry stays until it is popped.
                self.queue.lock().insert(self.next_id.fetch_add(1, Relaxed), candidate);
                continue;
            };
            let Some(file) = state.file.as_ref().filter(|_| state.path.is_some()) else { continue };
            let is_idle = Arc::strong_count(file) == 1;
            if is_idle && state.pin.is_none() {
                state.pin = InodePin::new(file);
            }
            if is_idle && state.pin.is_some() {
                state.file = None;
                return true;
            }
            self.enqueue(&handle, &mut state);
        }
        false
    }

    fn enqueue(&self, handle: &Arc<Handle>, state: &mut State) {
        state.queue_key = self.next_id.fetch_add(1, Relaxed);
        self.queue.lock().insert(state.queue_key, Arc::downgrade(handle));
    }

    /// The handles of the file `path`, or of the files below the directory `path`.
    fn find_handles(&self, path: &Path) -> Vec<Arc<Handle>> {
        let append = |suffix: &str| OsString::from_iter([path.as_os_str(), suffix.as_ref()]);
        let by_path = self.by_path.lock();
        let same = by_path.range((append(""), 0)..(append(""), u64::MAX));
        // '0' is the byte after '/'.
        let below = by_path.range((append("/"), 0)..(append("0"), 0));
        same.chain(below).filter_map(|(_, handle)| handle.upgrade()).collect()
    }

    /// Opens for good the files that are about to lose their names at or below `path`, so that they stay usable.
    pub(super) fn detach(&self, path: &Path) -> io::Result<()> {
        for handle in self.find_handles(path) {
            let _open_file = match handle.get_file() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                file => Some(file?),
            };
            handle.set_path(&mut handle.state.lock(), None);
        }
        Ok(())
    }

    pub(super) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.detach(to)?;
        let handles = self.find_handles(from);
        for handle in &handles {
            let mut state = handle.state.lock();
            let rest = state.path.as_deref().and_then(|path| path.strip_prefix(from).ok());
            state.new_path = rest.map(|rest| if rest.as_os_str().is_empty() { to.to_owned() } else { to.join(rest) });
        }
        let outcome = fs::rename(from, to);
        for handle in &handles {
            let mut state = handle.state.lock();
            if let Some(new_path) = state.new_path.take().filter(|_| outcome.is_ok() && state.path.is_some()) {
                handle.set_path(&mut state, Some(new_path));
            }
        }
        outcome
    }
}

impl Handle {
    /// The descriptor stays open for as long as the result lives.
    pub(super) fn get_file(self: &Arc<Self>) -> io::Result<Arc<fs::File>> {
        let mut state = self.state.lock();
        if let Some(file) = &state.file {
            return Ok(file.clone());
        }
        // In this order, which is the one that a concurrent rename follows.
        for path in [state.path.clone(), state.new_path.clone()].into_iter().flatten() {
            let file = match self.cache.open_file(&path, false) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            if Some(get_inode(&file)?) == state.pin.as_ref().map(|pin| pin.inode) {
                self.cache.enqueue(self, &mut state);
                return Ok(state.file.insert(Arc::new(file)).clone());
            }
        }
        Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("{:?} was removed or replaced while it was closed", state.path),
        ))
    }

    fn set_path(self: &Arc<Self>, state: &mut State, path: Option<PathBuf>) {
        let mut by_path = self.cache.by_path.lock();
        if let Some(old_path) = std::mem::replace(&mut state.path, path.clone()) {
            by_path.remove(&(old_path.into(), self.id));
        }
        by_path.extend(path.map(|path| ((path.into(), self.id), Arc::downgrade(self))));
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        self.cache.queue.lock().remove(&state.queue_key);
        if let Some(path) = state.path.take() {
            self.cache.by_path.lock().remove(&(path.into(), self.id));
        }
    }
}

fn get_inode(file: &fs::File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// An inaccessible mapping of a file's first page.
#[derive(Debug)]
struct InodePin {
    address: usize,
    /// The device and the inode number.
    inode: (u64, u64),
}

#[expect(unsafe_code, reason = "mmap has no safe wrapper")]
impl InodePin {
    fn new(file: &fs::File) -> Option<Self> {
        let inode = get_inode(file).ok().filter(|_| MAPPING_COUNT.load(Relaxed) < MAPPING_COUNT_MAX)?;
        // SAFETY: the kernel picks an unused address, and the mapping is never accessed.
        let address =
            unsafe { libc::mmap(std::ptr::null_mut(), 1, libc::PROT_NONE, libc::MAP_PRIVATE, file.as_raw_fd(), 0) };
        (address != libc::MAP_FAILED).then(|| {
            MAPPING_COUNT.fetch_add(1, Relaxed);
            Self { address: address.expose_provenance(), inode }
        })
    }
}

#[expect(unsafe_code, reason = "munmap has no safe wrapper")]
impl Drop for InodePin {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, and nothing refers to it.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.address), 1) };
        MAPPING_COUNT.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// A cache for which every descriptor is a high one.
    fn create_cache() -> &'static DescriptorCache {
        Box::leak(Box::new(DescriptorCache::new(|| 0)))
    }

    fn create_file(cache: &'static DescriptorCache, path: &Path, content: u8) -> Arc<Handle> {
        let handle = cache.register(cache.open_file(path, true).unwrap(), Some(path));
        handle.get_file().unwrap().write_all_at(&[content], 0).unwrap();
        handle
    }

    fn read_content(handle: &Arc<Handle>) -> io::Result<u8> {
        let mut content = [0];
        handle.get_file()?.read_exact_at(&mut content, 0).map(|()| content[0])
    }

    fn is_open(handle: &Handle) -> bool {
        handle.state.lock().file.is_some()
    }

    #[test]
    fn idle_files_are_closed_with_their_inodes_pinned_and_reopen_on_use() {
        let (directory, cache) = (tempfile::tempdir().unwrap(), create_cache());
        let in_use = create_file(cache, &directory.path().join("in-use"), 0);
        let _descriptor = in_use.get_file().unwrap();
        let handles = Vec::from_iter((0..20).map(|it| create_file(cache, &directory.path().join(it.to_string()), it)));
        assert!(is_open(&in_use) && handles.iter().filter(|handle| is_open(handle)).count() == 1);
        let mappings = fs::read_to_string("/proc/self/maps").unwrap();
        assert_eq!(mappings.matches(directory.path().to_str().unwrap()).count(), 19);
        assert!(handles.iter().map(|handle| read_content(handle).unwrap()).eq(0..20));
        drop((handles, in_use));
        assert!(cache.by_path.lock().is_empty() && cache.queue.lock().is_empty());
    }

    #[test]
    fn a_closed_file_follows_renames_and_outlives_its_name() {
        let (directory, cache) = (tempfile::tempdir().unwrap(), create_cache());
        let path = |name: &str| directory.path().join(name);
        ["t-1", "t-10"].iter().for_each(|name| fs::create_dir(path(name)).unwrap());
        let names = ["t-1/cleaned", "t-1/log", "t-1/removed", "t-10/log"];
        let handles = Vec::from_iter(names.iter().zip(0..).map(|(name, it)| create_file(cache, &path(name), it)));
        cache.rename(&path("t-1/cleaned"), &path("t-1/log")).unwrap();
        cache.detach(&path("t-1/removed")).and_then(|()| fs::remove_file(path("t-1/removed"))).unwrap();
        cache.rename(&path("t-1"), &path("t-1-delete")).unwrap();
        while cache.evict_one() {}
        assert_eq!(Vec::from_iter(handles.iter().map(|handle| is_open(handle))), [false, true, true, false]);
        assert!(handles.iter().map(|handle| read_content(handle).unwrap()).eq(0..4));
    }

    #[test]
    fn a_file_that_another_process_has_replaced_is_not_reopened() {
        let (directory, cache) = (tempfile::tempdir().unwrap(), create_cache());
        let path = directory.path().join("log");
        let handle = create_file(cache, &path, 1);
        assert!(cache.evict_one());
        fs::remove_file(&path).and_then(|()| fs::write(&path, [2])).unwrap();
        assert_eq!(read_content(&handle).unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
