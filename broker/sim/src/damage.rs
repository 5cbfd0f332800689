//! What bit rot, a bad block or a careless command does to one file.

use std::path::{Path, PathBuf};

use ottla_log::{Disk, MemoryDisk};
use ottla_records::batches;

const BLOCK_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    Delete,
    Empty,
    Truncate,
    /// For a segment, that leaves only intact batches.
    DropLastBatch,
    ZeroBlock,
    FlipBit,
    /// This and the next are outside a batch's CRC.
    FlipBaseOffset,
    FlipLeaderEpoch,
}

impl Damage {
    pub const ALL: [Self; 8] = {
        use Damage::*;
        [Delete, Empty, Truncate, DropLastBatch, ZeroBlock, FlipBit, FlipBaseOffset, FlipLeaderEpoch]
    };

    /// Changes the file in place, so that a process that has it open sees the damage.
    pub fn apply(self, disk: &MemoryDisk, path: &Path, rng: &mut fastrand::Rng) {
        let mut bytes = disk.read(path).ok().flatten().expect("the file is readable");
        let sizes = batches(&bytes).map_while(Result::ok).map(|batch| batch.bytes.len());
        let starts: Vec<_> = sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size))).collect();
        let (position, batch_start) = (rng.usize(..bytes.len().max(1)), rng.choice(&starts).copied().unwrap_or(0));
        let mut flip_bit =
            |bytes: &mut [u8], at: usize| bytes.get_mut(at).into_iter().for_each(|it| *it ^= 1 << rng.u8(..8));
        match self {
            Self::Delete => return disk.remove(path).expect("the disk works"),
            Self::Empty => bytes.clear(),
            Self::Truncate => bytes.truncate(position),
            Self::DropLastBatch => bytes.truncate(starts.last().copied().unwrap_or(position)),
            Self::ZeroBlock => {
                bytes.iter_mut().skip(position / BLOCK_BYTES * BLOCK_BYTES).take(BLOCK_BYTES).for_each(|it| *it = 0);
            }
            Self::FlipBit => flip_bit(&mut bytes, position),
            Self::FlipBaseOffset => flip_bit(&mut bytes, batch_start + 7),
            Self::FlipLeaderEpoch => flip_bit(&mut bytes, batch_start + 15),
        }
        let overwrite = || {
            let file = disk.open(path)?;
            file.write_at(&bytes, 0)?;
            file.truncate(bytes.len() as u64)?;
            file.sync()
        };
        overwrite().expect("the disk works");
    }
}

/// All files in and below `dir`.
pub fn list_files(disk: &MemoryDisk, dir: &Path) -> Vec<PathBuf> {
    let entries = disk.list(dir).unwrap_or_default().into_iter();
    entries
        .flat_map(|it| if it.is_dir { list_files(disk, &dir.join(it.name)) } else { vec![dir.join(it.name)] })
        .collect()
}
