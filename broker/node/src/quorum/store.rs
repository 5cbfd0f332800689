//! The directory `__cluster_metadata-0`: the log, its snapshots and the election. All of it waits for the disk.
//!
//! The batches that are not both synced and replayed are also in memory. With the replayer's image they are all that is
//! needed to write the directory again, so a running node loses nothing to damage or to a write that fails half-way.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use ottla_log::{Disk, Log, LogConfig, Retention, is_resource_error};
use ottla_metadata::MetadataRecord;
use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch, Offset, Timestamp, TopicId};
use ottla_raft::{Answer, Config, Election, History, Membership, SnapshotId, UNKNOWN_END};
use ottla_records::{Batch, batches};
use ottla_settings::NodeSettings;

use super::checkpoint::{Checkpoint, CheckpointWriter};
use super::election;
use super::inspection::{Inspection, verify_snapshot};
use super::recovery::describe_remedy;
use super::repair::{self, Disposal};
use super::replay::RestorePoint;
use super::segments::EpochStarts;
use crate::storage::{self, StorageError, snapshot_name, snapshot_named};

/// The most that one read takes from the log or from a snapshot, whatever a peer asks for.
const READ_BYTES_MAX: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    /// Descriptors, space or memory have run out. The same call may be made again. A failed fsync is never one of these.
    #[error(transparent)]
    Exhausted(io::Error),
    /// The files do not hold what was written. The same call may be made again after [`Store::rewrite`].
    #[error("{0}")]
    Damaged(String),
    #[error(transparent)]
    Failed(io::Error),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        match error.kind() {
            _ if is_resource_error(&error) => Self::Exhausted(error),
            InvalidData | NotFound | UnexpectedEof => Self::Damaged(error.to_string()),
            _ => Self::Failed(error),
        }
    }
}

impl StoreError {
    /// An unreadable sector is damage too. If the whole disk has failed, so will the rewrite.
    pub(super) fn from_read(path: &Path, error: io::Error) -> Self {
        if is_resource_error(&error) { Self::Exhausted(error) } else { Self::damaged(path, error) }
    }

    pub(super) fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged(format!("{}: {}", path.display(), problem.to_string()))
    }
}

pub(super) struct Store {
    pub(super) disk: Arc<dyn Disk>,
    /// `metadata.log.dir`, and `__cluster_metadata-0` in it.
    pub(super) log_dir: PathBuf,
    pub(super) dir: PathBuf,
    config: LogConfig,
    retention: Retention,
    /// `None` after an operation on it has failed, until it is opened again.
    log: Option<Log>,
    /// The batches from `tail_start` to `end_offset`.
    tail: Vec<u8>,
    tail_start: Offset,
    end_offset: Offset,
    /// Records and snapshots before this offset may have been deleted.
    pub(super) oldest_offset: Offset,
    /// Rises when batches leave the end of the log, or move to another file.
    pub(super) generation: u64,
    pub(super) checkpoint: Checkpoint,
    checkpoint_writer: CheckpointWriter,
    /// A broker never votes, so a checkpoint that lags after a power cut does no harm.
    is_controller: bool,
    /// What `quorum-state` should hold.
    encoded_election: Vec<u8>,
}

/// What a node finds when it starts.
pub(super) struct Recovered {
    pub(super) election: Election,
    /// From the latest sound snapshot on.
    pub(super) history: History,
    pub(super) lost_end: Option<EpochEnd>,
    /// That snapshot, unless it is only the one from formatting.
    pub(super) snapshot: Option<(SnapshotId, Bytes)>,
    pub(super) bootstrap: Vec<MetadataRecord>,
}

impl Store {
    /// Drops what is damaged, for the leader to replace. A sole voter that has lost records fails, and changes no file.
    pub(super) fn open(
        disk: Arc<dyn Disk>,
        settings: &NodeSettings,
        raft_config: &Config,
    ) -> Result<(Self, Recovered), StorageError> {
        let directory_id = raft_config.me.key.directory.unwrap_or_default();
        let mut inspection = Inspection::read(&*disk, &settings.metadata_log_dir, directory_id)?;
        let is_sole_voter =
            inspection.is_sole_voter.unwrap_or_else(|| infer_sole_voter(&inspection.latest_membership, raft_config));
        let has_no_voters = inspection.history.membership().voters.is_none() && raft_config.static_voters.is_empty();
        if is_sole_voter && (inspection.lost_end.is_some() || has_no_voters && !inspection.damaged_snapshots.is_empty())
        {
            return Err(StorageError::damaged(&inspection.dir, describe_remedy(&inspection)));
        }
        if inspection.is_vote_unknown && !is_sole_voter {
            inspection.lost_end = Some(UNKNOWN_END);
        }
        Self::open_inspected(disk, settings, raft_config, inspection, is_sole_voter)
    }

    pub(super) fn open_inspected(
        disk: Arc<dyn Disk>,
        settings: &NodeSettings,
        raft_config: &Config,
        inspection: Inspection,
        is_sole_voter: bool,
    ) -> Result<(Self, Recovered), StorageError> {
        let Inspection { dir, history, tail, election, lost_end, mut epochs, .. } = inspection;
        let (log_dir, limits, start) = (settings.metadata_log_dir.clone(), &settings.metadata_log, history.start());
        inspection.findings.iter().for_each(|finding| tracing::warn!("the metadata directory is damaged: {finding}"));
        if !inspection.is_prefix_intact || epochs.find_epoch(start.offset + -1).is_none() {
            epochs = index_epochs(start, &tail);
        }
        let directory_id = raft_config.me.key.directory.unwrap_or_default();
        let checkpoint = Checkpoint { directory_id, election, log_end: history.end(), lost_end, is_sole_voter, epochs };
        if lost_end.is_some() {
            let offset = history.end().offset;
            tracing::error!(%offset, "fetching the metadata log again from the leader, and not leading until then");
            // Before the evidence of the loss is removed.
            CheckpointWriter::open(&*disk, &log_dir, &checkpoint)?;
        }

        let disposal = if lost_end.is_some() { Disposal::Quarantine } else { Disposal::Delete };
        disk.create_dir(&dir)?;
        disk.sync_dir(&log_dir)?;
        repair::remove_unfinished_snapshots(&*disk, &dir)?;
        match inspection.boundaries.last().filter(|_| inspection.is_prefix_intact) {
            Some(&end) => repair::truncate_segments(&*disk, &dir, end, disposal)?,
            None => repair::replace_segments(&*disk, &dir, start, &tail, disposal)?,
        }
        for &id in &inspection.damaged_snapshots {
            repair::dispose_file(&*disk, &dir, &snapshot_name(id), disposal)?;
        }
        let segment_bytes = limits.segment_bytes.min(i32::MAX as u64) as u32;
        let config = LogConfig { segment_bytes, segment_age: limits.segment_time, ..LogConfig::default() };
        let log = Log::open(disk.clone(), dir.clone(), TopicId::METADATA, config)?;
        if log.end_offset() != history.end().offset {
            let (found, expected) = (log.end_offset(), history.end().offset);
            return Err(StorageError::damaged(&dir, format!("the log opens with end offset {found}, not {expected}")));
        }

        let checkpoint_writer = CheckpointWriter::open(&*disk, &log_dir, &checkpoint)?;
        let Membership { kraft_version, voters } = history.membership();
        let encoded_election =
            election::encode(election, *kraft_version, voters.as_ref().unwrap_or(&raft_config.static_voters));
        // Its checksum declares the checkpoint up to date, so it is written second.
        if disk.read(&dir.join(election::FILE))?.as_ref() != Some(&encoded_election) {
            disk.replace(&dir.join(election::FILE), &encoded_election)?;
        }
        let is_bootstrap_needed = is_sole_voter && history.end().offset == Offset(0);
        let bootstrap = storage::load_bootstrap_records(&*disk, settings, is_bootstrap_needed)?;
        let store = Self {
            disk,
            log_dir,
            dir,
            config,
            retention: Retention { age: limits.retention_time, bytes: limits.retention_bytes },
            log: Some(log),
            tail,
            tail_start: start.offset,
            end_offset: history.end().offset,
            oldest_offset: Offset(0),
            generation: 0,
            checkpoint,
            checkpoint_writer,
            is_controller: settings.roles.controller,
            encoded_election,
        };
        let snapshot = inspection.snapshot.filter(|_| start.offset > Offset(0)).map(|bytes| (start, bytes));
        Ok((store, Recovered { election, history, lost_end, snapshot, bootstrap }))
    }

    /// Runs `operation` on the log, which is not used again if that fails.
    pub(super) fn use_log<T>(&mut self, operation: impl FnOnce(&mut Log) -> io::Result<T>) -> Result<T, StoreError> {
        let mut log = match self.log.take() {
            Some(log) => log,
            None => self.reopen_log()?,
        };
        let result = operation(&mut log)?;
        self.log = Some(log);
        Ok(result)
    }

    /// Writes again all that was not synced, since nothing is known of what became of it.
    fn reopen_log(&self) -> Result<Log, StoreError> {
        let inspection = Inspection::read(&*self.disk, &self.log_dir, self.checkpoint.directory_id);
        let inspection = inspection.map_err(|error| match error {
            StorageError::Io(error) => StoreError::from_read(&self.dir, error),
            error => StoreError::Damaged(error.to_string()),
        })?;
        let synced_end = self.checkpoint.log_end.offset.max(inspection.history.start().offset);
        let end = inspection.boundaries.iter().find(|boundary| boundary.offset == synced_end);
        let Some(&end) = end.filter(|_| inspection.is_prefix_intact) else {
            return Err(StoreError::damaged(&self.dir, format!("the log is not sound up to offset {synced_end}")));
        };
        repair::truncate_segments(&*self.disk, &self.dir, end, Disposal::Delete)?;
        let mut log = Log::open(self.disk.clone(), self.dir.clone(), TopicId::METADATA, self.config)?;
        append_batches(&mut log, self.get_tail_from(synced_end))?;
        Ok(log)
    }

    /// The batches in memory, from the one that holds `offset`.
    pub(super) fn get_tail_from(&self, offset: Offset) -> &[u8] {
        &self.tail[count_bytes_before(&self.tail, offset)..]
    }

    /// Frees the batches that are both synced and before `replayed_end`.
    pub(super) fn trim_tail(&mut self, replayed_end: Offset) {
        let start = replayed_end.min(self.checkpoint.log_end.offset);
        if start > self.tail_start {
            (self.tail, self.tail_start) = (self.get_tail_from(start).to_vec(), start);
        }
    }

    fn write_checkpoint(&mut self) -> io::Result<()> {
        self.checkpoint_writer.write(&*self.disk, &self.checkpoint)?;
        self.checkpoint_writer.sync()
    }

    pub(super) fn write_election(&mut self, election: Election, encoded: Vec<u8>) -> Result<(), StoreError> {
        self.checkpoint.election = election;
        self.write_checkpoint()?;
        self.disk.replace(&self.dir.join(election::FILE), &encoded)?;
        self.encoded_election = encoded;
        Ok(())
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> Result<(), StoreError> {
        self.use_log(|log| append_batches(log, bytes))?;
        self.tail.extend_from_slice(bytes);
        for Batch { header, .. } in batches(bytes).map_while(Result::ok) {
            self.checkpoint.epochs.record_epoch(header.leader_epoch, header.base_offset);
            self.end_offset = header.end_offset();
        }
        Ok(())
    }

    fn get_epoch_end(&self, offset: Offset) -> EpochEnd {
        EpochEnd { epoch: self.checkpoint.epochs.find_epoch(offset + -1).unwrap_or_default(), offset }
    }

    pub(super) fn sync(&mut self, is_sole_voter: bool) -> Result<(), StoreError> {
        self.use_log(|log| if log.needs_flush() { log.flush() } else { log.sync() })?;
        (self.checkpoint.log_end, self.checkpoint.is_sole_voter) = (self.get_epoch_end(self.end_offset), is_sole_voter);
        self.checkpoint_writer.write(&*self.disk, &self.checkpoint)?;
        if self.is_controller {
            self.checkpoint_writer.sync()?;
        }
        Ok(())
    }

    pub(super) fn truncate(&mut self, offset: Offset) -> Result<(), StoreError> {
        // First, or a crash would leave a log that is shorter than the checkpoint says.
        if offset < self.checkpoint.log_end.offset {
            self.checkpoint.log_end = self.get_epoch_end(offset);
        }
        self.write_checkpoint()?;
        self.generation += 1;
        let end_offset = self.use_log(|log| log.truncate(offset).map(|()| log.end_offset()))?;
        if end_offset != offset {
            let cause = format!("the leader's log parts from ours inside a batch, at offset {offset}");
            return Err(StoreError::Failed(io::Error::other(cause)));
        }
        self.tail.truncate(count_bytes_before(&self.tail, offset));
        self.checkpoint.epochs.truncate(offset);
        self.end_offset = offset;
        Ok(())
    }

    pub(super) fn finish_repair(&mut self) -> Result<(), StoreError> {
        self.checkpoint.lost_end = None;
        self.write_checkpoint()?;
        Ok(repair::remove_quarantined_files(&*self.disk, &self.dir)?)
    }

    /// At least one batch, no part of another, and none that is damaged. `from` must be below the end of the log.
    pub(super) fn read(&mut self, from: Offset, max_bytes: usize) -> Result<Result<Bytes, ErrorCode>, StoreError> {
        let max_bytes = max_bytes.min(READ_BYTES_MAX);
        if from < self.oldest_offset {
            return Ok(Err(ErrorCode::OffsetOutOfRange));
        }
        if from >= self.tail_start {
            let bytes = self.get_tail_from(from);
            let sizes = batches(bytes).map_while(Result::ok).map(|batch| batch.bytes.len());
            let ends = sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size) + size));
            let len = ends.enumerate().take_while(|(index, end)| *index == 0 || *end <= max_bytes).last();
            return Ok(Ok(Bytes::copy_from_slice(&bytes[..len.map_or(0, |(_, end)| end)])));
        }
        let bytes = self.use_log(|log| Ok(log.read(from, max_bytes)))?;
        let mut bytes = bytes.map_err(|error| StoreError::from_read(&self.dir, error))?;
        let (mut len, mut next_offset) = (0, from);
        for batch in batches(&bytes) {
            let header = batch.and_then(Batch::verify).map_err(|error| StoreError::damaged(&self.dir, error))?.header;
            // A reader that is no replica may ask for the middle of a batch.
            if len == 0 && (header.base_offset..header.end_offset()).contains(&from) && header.base_offset < from {
                return Ok(Err(ErrorCode::OffsetOutOfRange));
            }
            let checked = self.checkpoint.epochs.check_header(&header, next_offset);
            checked.map_err(|problem| StoreError::damaged(&self.dir, problem))?;
            (len, next_offset) = (len + header.size, header.end_offset());
        }
        if len == 0 {
            return Err(StoreError::damaged(&self.dir, format!("there is no batch at offset {from}")));
        }
        bytes.truncate(len);
        Ok(Ok(bytes.into()))
    }

    pub(super) fn list_snapshots(&self) -> io::Result<Vec<SnapshotId>> {
        Ok(self.disk.list(&self.dir)?.iter().filter_map(|entry| snapshot_named(&entry.name)).collect())
    }

    /// Returns the file's size.
    pub(super) fn check_snapshot(&self, id: SnapshotId) -> Result<usize, StoreError> {
        let path = self.dir.join(snapshot_name(id));
        let bytes = self.disk.read(&path).map_err(|error| StoreError::from_read(&path, error))?;
        let bytes = bytes.ok_or_else(|| StoreError::damaged(&path, "the file is missing"))?;
        verify_snapshot(id, &bytes).map(|()| bytes.len()).map_err(|problem| StoreError::damaged(&path, problem))
    }

    pub(super) fn read_snapshot(
        &self,
        id: SnapshotId,
        position: u64,
        max_bytes: usize,
    ) -> Result<Result<Answer, ErrorCode>, StoreError> {
        if id.offset < self.oldest_offset {
            return Ok(Err(ErrorCode::SnapshotNotFound));
        }
        // A chunk does not end with a batch, and Kafka stores a snapshot that it has fetched without checking it.
        if position == 0 {
            self.check_snapshot(id)?;
        }
        let path = self.dir.join(snapshot_name(id));
        let read_chunk = || {
            let file = self.disk.open(&path)?;
            let size = file.size()?;
            if position >= size {
                return Ok(Err(ErrorCode::PositionOutOfRange));
            }
            let mut bytes = vec![0; (size - position).min(max_bytes.min(READ_BYTES_MAX) as u64) as usize];
            file.read_at(&mut bytes, position)?;
            Ok(Ok(Answer::SnapshotChunk { id, size, position, bytes: bytes.into() }))
        };
        read_chunk().map_err(|error| StoreError::from_read(&path, error))
    }

    pub(super) fn install(&mut self, id: SnapshotId, bytes: &[u8]) -> Result<(), StoreError> {
        self.disk.replace(&self.dir.join(snapshot_name(id)), bytes)?;
        Ok(self.replace_log(id, Vec::new())?)
    }

    /// Writes the directory again from memory. `point` must end where the batches that were not replayed begin.
    pub(super) fn rewrite(&mut self, point: &RestorePoint, replayed_end: Offset) -> io::Result<()> {
        // If the volume itself has gone, its mount point must not be filled.
        self.disk.list(&self.log_dir)?;
        self.disk.create_dir(&self.dir)?;
        if let Some((id, bytes)) = &point.snapshot {
            self.disk.replace(&self.dir.join(snapshot_name(*id)), bytes)?;
        }
        self.replace_log(point.get_start(), [&point.batches, self.get_tail_from(replayed_end)].concat())?;
        self.disk.replace(&self.dir.join(election::FILE), &self.encoded_election)
    }

    fn replace_log(&mut self, start: SnapshotId, tail: Vec<u8>) -> io::Result<()> {
        self.log = None;
        self.generation += 1;
        repair::replace_segments(&*self.disk, &self.dir, start, &tail, Disposal::Delete)?;
        let log = Log::open(self.disk.clone(), self.dir.clone(), TopicId::METADATA, self.config)?;
        (self.tail_start, self.oldest_offset, self.end_offset) = (start.offset, start.offset, log.end_offset());
        self.checkpoint.epochs = index_epochs(start, &tail);
        self.checkpoint.log_end = self.get_epoch_end(self.end_offset);
        (self.log, self.tail) = (Some(log), tail);
        self.checkpoint_writer.replace_file(&*self.disk, &self.checkpoint)?;
        Ok(())
    }

    /// Lets go of what precedes `oldest`, as far as the retention settings want that.
    pub(super) fn release(&mut self, oldest: SnapshotId, now: Timestamp) -> Result<(), StoreError> {
        self.oldest_offset = self.oldest_offset.max(oldest.offset);
        let retention = self.retention;
        self.use_log(|log| {
            // Only whole segments can go, so each snapshot starts a new one.
            log.roll()?;
            log.advance_start(log.expired_below(retention, now, oldest.offset))?;
            log.flush()
        })?;
        Ok(repair::remove_snapshots_before(&*self.disk, &self.dir, oldest.offset)?)
    }

    /// Writes `quorum-state` and the checkpoint again if they differ from what was written last.
    pub(super) fn maybe_restore_state_files(&mut self) -> Result<(), StoreError> {
        if !self.checkpoint_writer.is_intact(&*self.disk)? {
            tracing::warn!(dir = %self.log_dir.display(), "restoring the quorum checkpoint, which is damaged or missing");
            self.checkpoint_writer.replace_file(&*self.disk, &self.checkpoint)?;
        }
        let path = self.dir.join(election::FILE);
        if self.disk.read(&path)?.as_ref() != Some(&self.encoded_election) {
            tracing::warn!(path = %path.display(), "restoring a file that is damaged or missing");
            self.disk.replace(&path, &self.encoded_election)?;
        }
        Ok(())
    }
}

/// For a directory whose checkpoint cannot tell.
fn infer_sole_voter(membership: &Membership, config: &Config) -> bool {
    let voters = membership.voters.as_ref().unwrap_or(&config.static_voters);
    let is_controller = !config.me.endpoints.is_empty();
    if voters.is_empty() {
        let is_own = |address| config.me.endpoints.values().any(|own| own == address);
        is_controller && config.bootstrap_servers.iter().all(is_own)
    } else {
        is_controller && voters.len() == 1 && voters.find(config.me.key).is_some()
    }
}

/// The epochs of a log that has the batches in `tail` after the snapshot `start`.
fn index_epochs(start: SnapshotId, tail: &[u8]) -> EpochStarts {
    let mut epochs = EpochStarts(Vec::from_iter((start.offset > Offset(0)).then(|| (start.epoch, start.offset + -1))));
    for Batch { header, .. } in batches(tail).map_while(Result::ok) {
        epochs.record_epoch(header.leader_epoch, header.base_offset);
    }
    epochs
}

/// The size of the batches in `bytes` that end at or before `offset`.
pub(super) fn count_bytes_before(bytes: &[u8], offset: Offset) -> usize {
    let before = batches(bytes).map_while(Result::ok).take_while(|batch| batch.header.end_offset() <= offset);
    before.map(|batch| batch.bytes.len()).sum()
}

fn append_batches(log: &mut Log, bytes: &[u8]) -> io::Result<()> {
    // The replica has checked the epochs already.
    log.replicate(bytes, LeaderEpoch(i32::MAX)).map_err(|error| match error {
        ottla_log::AppendError::Io(error) => error,
        error => io::Error::other(error),
    })
}
