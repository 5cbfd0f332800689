//! Copying a log to another directory, until the copy can take its place (KIP-113).

use std::io;
use std::path::PathBuf;

use ottla_protocol::{LeaderEpoch, Offset};

use crate::{Located, Log, ReadLimit};

/// What a copy needs next.
#[derive(Debug)]
pub enum Lack {
    /// Retention or a truncation has taken what it has, so it must be reset to this offset.
    Everything(Offset),
    Batches(Located),
}

impl Log {
    /// It touches no file. This log must not be compacted while it is copied, or the copy could get a value and miss
    /// its tombstone.
    pub fn lack_of(&self, copy: &Self, limit: ReadLimit) -> Lack {
        let first = self.segments[0].base;
        let is_prefix = (first..=self.end).contains(&copy.end)
            && copy.start <= self.start
            && self.epoch_at(copy.end + -1).is_none_or(|epoch| copy.last_epoch() == Some(epoch));
        if is_prefix { Lack::Batches(self.locate(copy.end, limit)) } else { Lack::Everything(first) }
    }

    /// Appends the batches that [`Self::lack_of`] has located in the original.
    pub fn extend_copy(&mut self, batches: &[u8]) -> io::Result<()> {
        self.replicate(batches, LeaderEpoch(i32::MAX)).map_err(io::Error::other)
    }

    /// Moves a complete copy to `dir`, and gives it what `original` knows beyond its batches: producers whose records
    /// are gone, and the epoch that we lead in. It waits for no sync.
    pub(crate) fn take_over(&mut self, original: &mut Self, dir: PathBuf) -> io::Result<()> {
        assert_eq!(self.end, original.end, "only a complete copy takes a log's place");
        self.advance_start(original.start)?;
        self.disk.rename(&self.dir, &dir)?;
        for path in &mut self.garbage {
            *path = dir.join(path.file_name().unwrap_or_default());
        }
        (self.dir, self.config, self.cleaned) = (dir, original.config, original.cleaned);
        self.epochs.replace_with(&original.epochs);
        self.producers = std::mem::take(&mut original.producers);
        if self.size() > 0 {
            self.unwritten_snapshots.push((self.end, self.producers.snapshot()));
        }
        original.change_layout();
        Ok(())
    }
}
