//! The file that says a log may lack committed records. It outlives the evidence, which recovery removes.

use std::io;
use std::path::Path;

use ottla_protocol::Offset;

use crate::{Disk, checkpoint};

pub(crate) const FILE: &str = "ottla.incomplete";

/// How a log falls short of what it is known to have held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    /// The batches from this offset on are missing, or follow damage.
    pub intact_below: Offset,
    /// Offsets below this have been given to records.
    pub expected_end: Offset,
}

impl Loss {
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        Self {
            intact_below: self.intact_below.min(other.intact_below),
            expected_end: self.expected_end.max(other.expected_end),
        }
    }

    /// `None` if the file is missing or damaged.
    pub(crate) fn read(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Self>> {
        let entries = checkpoint::read(disk, &dir.join(FILE), |bytes| {
            checkpoint::parse_checksummed(bytes, checkpoint::parse_offsets)
        })?;
        Ok(entries
            .and_then(|mut entries| entries.pop())
            .map(|[intact_below, expected_end]| Self { intact_below, expected_end }))
    }

    /// Records this in the log directory `dir`, durably.
    pub fn write(self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        let line = format!("{} {}", self.intact_below, self.expected_end);
        disk.replace(&dir.join(FILE), &checkpoint::render_checksummed([line].into_iter()))
    }

    pub fn remove(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        disk.remove(&dir.join(FILE))?;
        disk.sync_dir(dir)
    }
}
