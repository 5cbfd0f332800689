//! A machine's disks, each mounted at a directory of its own.

use std::io;
use std::path::Path;
use std::sync::Arc;

use ottla_log::{DirEntry, Disk, File, MemoryDisk, Space};

/// The first holds the metadata log too.
pub const MOUNTS: [&str; 3] = ["/data", "/second", "/third"];

/// In the order of [`MOUNTS`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Disks(pub(crate) [MemoryDisk; 3]);

impl Disks {
    pub(crate) fn map(&self, change: impl FnMut(&MemoryDisk) -> MemoryDisk) -> Self {
        Self(self.0.each_ref().map(change))
    }

    pub(crate) fn at(&self, path: &Path) -> &MemoryDisk {
        &self.0[MOUNTS.iter().position(|mount| path.starts_with(mount)).unwrap_or(0)]
    }
}

impl Disk for Disks {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.at(path).open(path)
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.at(path).open_or_create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.at(dir).list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.at(dir).create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert!(std::ptr::eq(self.at(from), self.at(to)), "{from:?} cannot be renamed to another disk's {to:?}");
        self.at(from).rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.at(path).remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        match dir.parent() {
            Some(_) => self.at(dir).sync_dir(dir),
            None => self.0.iter().try_for_each(|disk| disk.sync_dir(dir)),
        }
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.at(dir).space(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.at(path).lock(path)
    }
}
