//! The operating system's files.

use std::fs;
use std::io::{self, IoSliceMut};
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use ottla_protocol::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{Advice, FlockOperation};
use rustix::io::{Errno, ReadWriteFlags};

use super::descriptors::{DESCRIPTORS, Handle};
use super::error::{add_path, to_sync_failure};
use super::tail::Tail;
use super::{DirEntry, Disk, File, Space};

#[derive(Clone, Copy, Debug)]
pub struct OsDisk;

#[derive(Debug)]
struct OsFile {
    handle: Arc<Handle>,
    /// The kernel reports a failed writeback to one caller, and would tell the next that all is well.
    has_failed: Mutex<bool>,
    /// Of the writes through this descriptor. No other changes what a log has just appended.
    tail: Mutex<Tail>,
}

impl OsFile {
    /// With a `path`, its descriptor may be closed while it is idle.
    fn new(file: fs::File, path: Option<&Path>) -> Self {
        Self { handle: DESCRIPTORS.register(file, path), has_failed: Mutex::new(false), tail: Mutex::default() }
    }

    fn advise(&self, range: Range<u64>, advice: Advice) {
        if let Some(len) = NonZero::new(range.end.saturating_sub(range.start))
            && let Ok(file) = self.handle.get_file()
        {
            // Only a hint, so a failure does no harm.
            let _ = rustix::fs::fadvise(&file, range.start, Some(len), advice);
        }
    }

    fn wait_for_disk(&self, wait: impl FnOnce(&fs::File) -> io::Result<()>) -> io::Result<()> {
        let mut has_failed = self.has_failed.lock();
        if *has_failed {
            return Err(io::Error::other("an earlier write to this file has failed"));
        }
        wait(&*self.handle.get_file()?).inspect_err(|_| *has_failed = true).map_err(to_sync_failure)
    }
}

fn open(path: &Path, create: bool) -> io::Result<OsFile> {
    Ok(OsFile::new(DESCRIPTORS.open_file(path, create)?, Some(path)))
}

impl OsDisk {
    /// For a file that is another process's, or on a volume that is mounted read-only.
    pub(crate) fn open_to_read(path: &Path) -> io::Result<impl File + use<>> {
        fs::File::open(path).map(|file| OsFile::new(file, None))
    }

    /// Closes idle files if the number of `descriptor`, which the caller has just opened, is near the process's limit.
    pub fn note_descriptor(descriptor: BorrowedFd<'_>) {
        DESCRIPTORS.note_allocated(descriptor.as_raw_fd());
    }
}

impl Disk for OsDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(open(path, false)?))
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(open(path, true)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let describe = |entry: fs::DirEntry| {
            let kind = entry.file_type()?;
            let is_dir = kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
            Ok(DirEntry { name: entry.file_name().to_string_lossy().into_owned(), is_dir })
        };
        let mut entries: Vec<_> = add_path(
            dir,
            add_path(dir, DESCRIPTORS.run_evicting(|| fs::read_dir(dir)))?.map(|entry| describe(entry?)).collect(),
        )?;
        entries.sort();
        Ok(entries)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        add_path(dir, fs::create_dir_all(dir))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        add_path(from, DESCRIPTORS.rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        DESCRIPTORS.detach(path)?;
        match if path.is_dir() { DESCRIPTORS.run_evicting(|| fs::remove_dir_all(path)) } else { fs::remove_file(path) }
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => add_path(path, result),
        }
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        // The parent of a bare name is empty.
        let dir = Path::new(".").join(dir);
        add_path(
            &dir,
            DESCRIPTORS.run_evicting(|| fs::File::open(&dir)).and_then(|dir| dir.sync_all().map_err(to_sync_failure)),
        )
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        let stats = add_path(dir, rustix::fs::statvfs(dir).map_err(io::Error::from))?;
        Ok(Space { total: stats.f_blocks * stats.f_frsize, free: stats.f_bavail * stats.f_frsize })
    }

    fn lock(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = DESCRIPTORS.open_file(path, true)?;
        // The JVM takes fcntl locks, which do not see flock's.
        let locked = rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive);
        let locked = locked.map_err(|errno| match errno {
            Errno::AGAIN | Errno::ACCESS => io::Error::new(io::ErrorKind::WouldBlock, "locked by another process"),
            errno => errno.into(),
        });
        add_path(path, locked)?;
        // Closing the descriptor would release the lock.
        Ok(Arc::new(OsFile::new(file, None)))
    }
}

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.handle.get_file()?.metadata()?.len())
    }

    fn modified(&self) -> Option<Timestamp> {
        Some(Timestamp(self.handle.get_file().ok()?.metadata().ok()?.mtime() * 1000))
    }

    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        self.handle.get_file()?.read_exact_at(buffer, position)
    }

    fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        if self.tail.lock().read_at(buffer, position) {
            return Ok(());
        }
        let (file, wanted) = (self.handle.get_file()?, buffer.len());
        match rustix::io::preadv2(&file, &mut [IoSliceMut::new(buffer)], position, ReadWriteFlags::NOWAIT) {
            Ok(read) if read == wanted => Ok(()),
            Ok(_) | Err(Errno::AGAIN) => Err(io::ErrorKind::WouldBlock.into()),
            // tmpfs and some overlays cannot tell.
            Err(Errno::OPNOTSUPP) => file.read_exact_at(buffer, position),
            Err(errno) => Err(errno.into()),
        }
    }

    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.handle.get_file()?.write_all_at(bytes, position)?;
        self.tail.lock().note_write(bytes, position);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        *self.tail.lock() = Tail::default();
        self.handle.get_file()?.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.wait_for_disk(fs::File::sync_data)
    }

    #[expect(unsafe_code, reason = "rustix has no sync_file_range")]
    fn write_back(&self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() {
            return Ok(()); // To the kernel, a length of zero means the rest of the file.
        }
        let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE | libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        let (start, len) = (range.start as i64, (range.end - range.start) as i64);
        self.wait_for_disk(|file| {
            // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
            let status = unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, flags) };
            if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        })
    }

    fn prefetch(&self, range: Range<u64>) {
        self.advise(range, Advice::WillNeed);
    }

    fn evict(&self, range: Range<u64>) {
        self.advise(range, Advice::DontNeed);
    }

    fn get_descriptor(&self) -> io::Result<Arc<fs::File>> {
        self.handle.get_file()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_been_cut_off_cannot_be_read() {
        let dir = tempfile::tempdir().unwrap();
        let file = open(&dir.path().join("log"), true).unwrap();
        file.write_at(b"first second", 0).unwrap();
        file.truncate(6).unwrap();
        file.read_cached_at(&mut [0; 6], 6).unwrap_err();
    }

    #[test]
    fn a_file_that_has_failed_once_never_syncs_again() {
        let dir = tempfile::tempdir().unwrap();
        let file = open(&dir.path().join("log"), true).unwrap();
        file.sync().unwrap();
        file.wait_for_disk(|_| Err(Errno::IO.into())).unwrap_err();
        file.sync().unwrap_err();
    }
}
