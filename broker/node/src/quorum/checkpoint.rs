//! The file `ottla.quorum-checkpoint`: what this replica has promised, kept apart from the files that hold it.
//!
//! A log that has lost whole batches at its end looks sound, and only this file shows that it was longer. It lies beside
//! `__cluster_metadata-0`, so it outlasts that directory too. It has two slots of checksummed JSON that are overwritten
//! in turn: a torn write leaves the one before, and an update needs no new descriptor, space or directory entry.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_log::{Disk, File};
use ottla_protocol::{DirectoryId, EpochEnd, LeaderEpoch, Offset};
use ottla_raft::{Election, Voters};
use serde_json::{Value, json};

use super::election;
use super::segments::EpochStarts;
use crate::storage::QUORUM_CHECKPOINT_FILE;

const SLOT_BYTES: usize = 2048;
/// As many as fit a slot. Batches of older epochs are checked only against their neighbours.
const EPOCH_COUNT_MAX: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Checkpoint {
    /// A file with another id is left over from before the directory was formatted again.
    pub(super) directory_id: DirectoryId,
    pub(super) election: Election,
    /// The log is durable at least this far. Nothing beyond it has been acknowledged.
    pub(super) log_end: EpochEnd,
    /// Where the log ended before it was damaged, until it has been repaired.
    pub(super) lost_end: Option<EpochEnd>,
    pub(super) is_sole_voter: bool,
    /// Holds for the offsets before `log_end`.
    pub(super) epochs: EpochStarts,
}

impl Checkpoint {
    /// `None` if the file is missing, has no sound slot, or is not of `directory_id`.
    pub(super) fn read(disk: &dyn Disk, log_dir: &Path, directory_id: DirectoryId) -> io::Result<Option<Self>> {
        let bytes = disk.read(&log_dir.join(QUORUM_CHECKPOINT_FILE))?.unwrap_or_default();
        let latest = Self::decode_latest(&bytes);
        Ok(latest.map(|(_, checkpoint)| checkpoint).filter(|checkpoint| checkpoint.directory_id == directory_id))
    }

    fn encode(&self, sequence: u64) -> Vec<u8> {
        let encode_end = |end: EpochEnd| json!([end.epoch.0, end.offset.0]);
        let latest_epochs = &self.epochs.0[self.epochs.0.len().saturating_sub(EPOCH_COUNT_MAX)..];
        let content = json!({
            "sequence": sequence,
            "directoryId": self.directory_id.to_string(),
            "election": election::to_json(self.election, 1, &Voters::default()),
            "logEnd": encode_end(self.log_end),
            "lostEnd": self.lost_end.map(encode_end),
            "soleVoter": self.is_sole_voter,
            "epochStarts": latest_epochs.iter().map(|(epoch, start)| json!([epoch.0, start.0])).collect::<Value>(),
        });
        let padded = format!("{:width$}\n", content.to_string(), width = SLOT_BYTES - 9);
        let slot = format!("{:08x}{padded}", crc32c::crc32c(padded.as_bytes()));
        assert_eq!(slot.len(), SLOT_BYTES, "{EPOCH_COUNT_MAX} epochs do not fit a slot");
        slot.into_bytes()
    }

    fn decode_latest(bytes: &[u8]) -> Option<(u64, Self)> {
        bytes.chunks_exact(SLOT_BYTES).filter_map(Self::decode).max_by_key(|(sequence, _)| *sequence)
    }

    fn decode(slot: &[u8]) -> Option<(u64, Self)> {
        let (checksum, content) = slot.split_at(8);
        if checksum != format!("{:08x}", crc32c::crc32c(content)).as_bytes() {
            return None;
        }
        let content: Value = serde_json::from_slice(content).ok()?;
        let decode_pair =
            |pair: &Value| Some((LeaderEpoch(pair[0].as_i64()?.try_into().ok()?), Offset(pair[1].as_i64()?)));
        let decode_end = |pair| decode_pair(pair).map(|(epoch, offset)| EpochEnd { epoch, offset });
        let checkpoint = Self {
            directory_id: content["directoryId"].as_str()?.parse().ok()?,
            election: election::from_json(&content["election"]).ok()?.election,
            log_end: decode_end(&content["logEnd"])?,
            lost_end: decode_end(&content["lostEnd"]),
            is_sole_voter: content["soleVoter"].as_bool()?,
            epochs: EpochStarts(content["epochStarts"].as_array()?.iter().map(decode_pair).collect::<Option<_>>()?),
        };
        Some((content["sequence"].as_u64()?, checkpoint))
    }
}

pub(super) struct CheckpointWriter {
    path: PathBuf,
    /// `None` while a replacement of the file is unfinished.
    file: Option<Arc<dyn File>>,
    sequence: u64,
    /// What the file should hold.
    slots: [Vec<u8>; 2],
}

impl CheckpointWriter {
    /// Stores `checkpoint` durably, in place if the file is usable, so that a start needs no free space.
    pub(super) fn open(disk: &dyn Disk, log_dir: &Path, checkpoint: &Checkpoint) -> io::Result<Self> {
        let path = log_dir.join(QUORUM_CHECKPOINT_FILE);
        let bytes = disk.read(&path)?.filter(|bytes| bytes.len() == 2 * SLOT_BYTES).unwrap_or_default();
        let mut writer = Self { path, file: None, sequence: 0, slots: Default::default() };
        if let Some((sequence, _)) = Checkpoint::decode_latest(&bytes) {
            (writer.file, writer.sequence) = (Some(disk.open(&writer.path)?), sequence);
            writer.slots = [bytes[..SLOT_BYTES].to_vec(), bytes[SLOT_BYTES..].to_vec()];
        }
        writer.write(disk, checkpoint)?;
        writer.sync().map(|()| writer)
    }

    /// Durable on return.
    pub(super) fn replace_file(&mut self, disk: &dyn Disk, checkpoint: &Checkpoint) -> io::Result<()> {
        (self.file, self.sequence, self.slots) = (None, 1, [checkpoint.encode(0), checkpoint.encode(1)]);
        disk.replace(&self.path, &self.slots.concat())?;
        self.file = Some(disk.open(&self.path)?);
        Ok(())
    }

    pub(super) fn write(&mut self, disk: &dyn Disk, checkpoint: &Checkpoint) -> io::Result<()> {
        let Some(file) = &self.file else { return self.replace_file(disk, checkpoint) };
        let sequence = self.sequence + 1;
        let (index, slot) = (sequence as usize % 2, checkpoint.encode(sequence));
        file.write_at(&slot, (index * SLOT_BYTES) as u64)?;
        (self.sequence, self.slots[index]) = (sequence, slot);
        Ok(())
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.iter().try_for_each(|file| file.sync())
    }

    pub(super) fn is_intact(&self, disk: &dyn Disk) -> io::Result<bool> {
        Ok(disk.read(&self.path)? == Some(self.slots.concat()))
    }
}

#[cfg(test)]
mod tests {
    use ottla_log::{MemoryDisk, Resource};
    use ottla_protocol::NodeId;
    use ottla_raft::{ReplicaKey, UNKNOWN_END};

    use super::*;

    #[test]
    fn an_existing_file_is_updated_on_a_full_disk() {
        let (disk, dir) = (MemoryDisk::default(), Path::new("/"));
        for offset in (0..4).map(Offset) {
            let checkpoint =
                Checkpoint { log_end: EpochEnd { offset, ..EpochEnd::default() }, ..Checkpoint::default() };
            assert!(CheckpointWriter::open(&disk, dir, &checkpoint).unwrap().is_intact(&disk).unwrap());
            let durable = Checkpoint::read(&disk.after_power_cut(|_| 0), dir, DirectoryId::default()).unwrap();
            assert_eq!(durable, Some(checkpoint));
            disk.fail_after(u64::MAX);
            disk.exhaust(Resource::Space, 0, u64::MAX);
        }
    }

    #[test]
    fn the_largest_checkpoint_fits_a_slot_and_is_read_back() {
        let (directory_id, id) = (DirectoryId::from_random(9), NodeId(i32::MAX));
        let voted_for = Some(ReplicaKey { id, directory: Some(directory_id) });
        let checkpoint = Checkpoint {
            directory_id,
            election: Election { epoch: UNKNOWN_END.epoch, leader: Some(id), voted_for },
            log_end: UNKNOWN_END,
            lost_end: Some(UNKNOWN_END),
            is_sole_voter: false,
            epochs: EpochStarts(vec![(UNKNOWN_END.epoch, UNKNOWN_END.offset); EPOCH_COUNT_MAX]),
        };
        assert_eq!(Checkpoint::decode(&checkpoint.encode(u64::MAX)), Some((u64::MAX, checkpoint)));
    }
}
