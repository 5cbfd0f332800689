//! The file system, behind a trait so that the simulator can cut its power.

mod descriptors;
mod error;
mod memory;
mod os;
mod tail;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

pub use error::{is_out_of_space, is_resource_error};
pub use memory::{MemoryDisk, Resource};
pub use os::OsDisk;
use ottla_protocol::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DirEntry {
    pub name: String,
    pub is_dir: bool,
}

/// The bytes of a file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

/// A new, renamed or removed name survives a power cut only once its directory has been synced.
pub trait Disk: Send + Sync + Debug {
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens a file for reading and writing, making an empty one if there is none.
    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// The entries of a directory, sorted by name.
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    /// Makes a directory and any missing parents.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it. A missing one is not an error.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    fn space(&self, dir: &Path) -> io::Result<Space>;
    /// Locks a file against other processes, Java's too, for as long as the result lives.
    fn lock(&self, path: &Path) -> io::Result<Arc<dyn File>>;

    /// A whole file, or `None` if there is no such file.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let file = match self.open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(&mut bytes, 0)?;
        Ok(Some(bytes))
    }

    /// Like [`Self::read`] for a file that can be rebuilt, so an unreadable one counts as missing.
    fn read_derived(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.read(path).or_else(|error| if is_resource_error(&error) { Err(error) } else { Ok(None) })
    }

    /// Writes and syncs a whole file under another name, then renames it. The caller syncs the directory.
    fn stage(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let temporary = path.with_added_extension("tmp");
        let file = self.open_or_create(&temporary)?;
        file.truncate(0)?;
        // A partial file would keep space that has just run out.
        file.write_at(bytes, 0).inspect_err(|_| _ = self.remove(&temporary))?;
        file.sync()?;
        self.rename(&temporary, path)
    }

    /// Replaces a whole file durably. A crash leaves the old content or the new.
    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.stage(path, bytes)?;
        self.sync_dir(path.parent().unwrap_or(path))
    }
}

pub trait File: Send + Sync + Debug {
    fn size(&self) -> io::Result<u64>;
    /// When it was last written, if the disk keeps track.
    fn modified(&self) -> Option<Timestamp>;
    /// Fills all of `buffer`.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    /// Like [`Self::read_at`], but fails with [`io::ErrorKind::WouldBlock`] rather than wait for the disk.
    fn read_cached_at(&self, buffer: &mut [u8], position: u64) -> io::Result<()>;
    /// Writes all of `bytes` to the page cache. A failure may leave a prefix of them in the file.
    fn write_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes the content and size durable. After a failure the kernel may have dropped the data: never retry,
    /// unless [`is_resource_error`] holds, which means that the sync did not start.
    fn sync(&self) -> io::Result<()>;
    /// Writes a range out and waits for that, with no promise of durability.
    fn write_back(&self, range: Range<u64>) -> io::Result<()>;
    /// Hints that a range is about to be read.
    fn prefetch(&self, range: Range<u64>);
    /// Hints that the cached pages of a range will not be read again.
    fn evict(&self, range: Range<u64>);
    /// The descriptor for `sendfile`, if the file is a real one. It cannot be closed while the result lives.
    fn get_descriptor(&self) -> io::Result<Arc<std::fs::File>>;
}
