//! Finds out what the metadata directory can prove, and what it has lost. Nothing here writes.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use ottla_log::Disk;
use ottla_protocol::{DirectoryId, EpochEnd, LeaderEpoch, METADATA_TOPIC, Offset};
use ottla_raft::{Corrupt, Election, History, Membership, SnapshotId, UNKNOWN_END, snapshot};
use ottla_records::{Batch, BatchError, BatchHeader, batches};

use super::checkpoint::Checkpoint;
use super::election::{self, StoredElection};
use super::segments::{EpochStarts, SegmentReader, get_segment_path, parse_file_name};
pub use ottla_log::inspect::Finding;

use crate::storage::{self, StorageError, snapshot_name, snapshot_named};

/// Checks the metadata log, every snapshot, `quorum-state`, `meta.properties` and `bootstrap.checkpoint` of a log
/// directory. A torn tail that was never synced is no damage. It only reads, so the node may be running.
pub fn verify_metadata(disk: &dyn Disk, log_dir: &Path) -> Result<Vec<Finding>, StorageError> {
    let mut findings = storage::verify_root_files(disk, log_dir)?;
    let inspection = Inspection::read(disk, log_dir, storage::read_directory_id(disk, log_dir)?)?;
    for &id in inspection.snapshot_ids.iter().filter(|id| id.offset <= inspection.history.start().offset) {
        let path = inspection.dir.join(snapshot_name(id));
        let problem = disk.read(&path)?.and_then(|bytes| verify_snapshot(id, &bytes).err());
        findings.extend(problem.map(|problem| Finding::new(&path, 0, problem)));
    }
    findings.extend(inspection.findings);
    findings.dedup();
    Ok(findings)
}

/// Also checks the offsets and epochs of the batches, which loading a snapshot does not depend on.
pub(crate) fn verify_snapshot(id: SnapshotId, bytes: &[u8]) -> Result<(), String> {
    snapshot::read(bytes).map_err(|error| error.to_string())?;
    let epochs = EpochStarts(vec![(id.epoch, Offset(0))]);
    let mut headers = batches(bytes).map_while(Result::ok).map(|batch| batch.header);
    headers
        .try_fold(Offset(0), |offset, header| epochs.check_header(&header, offset).map(|()| header.end_offset()))
        .map(drop)
}

/// The place in the segment files at which the log has a given end offset.
#[derive(Clone, Copy, Debug)]
pub(super) struct Boundary {
    pub(super) offset: Offset,
    pub(super) segment: Offset,
    pub(super) position: u64,
}

pub(super) struct Inspection {
    /// `__cluster_metadata-0`.
    pub(super) dir: PathBuf,
    /// All that have a file, oldest first.
    pub(super) snapshot_ids: Vec<SnapshotId>,
    /// The content of the newest sound snapshot, at which `history` starts.
    pub(super) snapshot: Option<Bytes>,
    /// Those that are newer than that one.
    pub(super) damaged_snapshots: Vec<SnapshotId>,
    pub(super) history: History,
    /// The batches of `history`.
    pub(super) tail: Vec<u8>,
    /// One for the start of `history`, and one after each of its batches.
    pub(super) boundaries: Vec<Boundary>,
    /// Whether the segments are sound from their first batch to the start of `history`.
    pub(super) is_prefix_intact: bool,
    pub(super) epochs: EpochStarts,
    pub(super) election: Election,
    /// `quorum-state` is damaged, and there is no checkpoint to restore it from.
    pub(super) is_vote_unknown: bool,
    /// Where the log is known to have ended, if `history` ends before that.
    pub(super) lost_end: Option<EpochEnd>,
    /// As the checkpoint says, if it is up to date.
    pub(super) is_sole_voter: Option<bool>,
    /// As the last sound batch says, even one beyond the damage.
    pub(super) latest_membership: Membership,
    pub(super) findings: Vec<Finding>,
}

impl Inspection {
    pub(super) fn read(disk: &dyn Disk, log_dir: &Path, directory_id: DirectoryId) -> Result<Self, StorageError> {
        let (dir, mut findings) = (log_dir.join(format!("{METADATA_TOPIC}-0")), Vec::new());
        // First, so that on a running node it promises nothing that the other files did not have yet.
        let checkpoint = Checkpoint::read(disk, log_dir, directory_id)?;
        let election_path = dir.join(election::FILE);
        let stored = disk.read(&election_path)?.map(|bytes| election::decode(&bytes)).transpose();
        let stored = stored.map_err(|problem| findings.push(Finding::new(&election_path, 0, problem)));
        let election = merge_elections(stored.ok().flatten(), checkpoint.as_ref());
        // Kafka does not keep the checkpoint up to date.
        let current_checkpoint =
            checkpoint.as_ref().filter(|_| stored.ok().flatten().is_none_or(|stored| stored.has_checksum));

        let names: Vec<_> = match disk.list(&dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries?.into_iter().map(|entry| entry.name).collect(),
        };
        let find_offsets = |expected| {
            let files = names.iter().filter_map(|name| parse_file_name(name));
            files.filter(move |(_, extension)| *extension == expected).map(|(offset, _)| offset)
        };
        let snapshot_ids: Vec<_> = names.iter().filter_map(|name| snapshot_named(name)).collect();
        let (mut start, mut membership, mut snapshot, mut damaged_snapshots) = Default::default();
        for &id in snapshot_ids.iter().rev() {
            let path = dir.join(snapshot_name(id));
            let Some(bytes) = disk.read(&path)? else { continue };
            match snapshot::read(&bytes).map(|contents| contents.membership) {
                Ok(found) => {
                    (start, membership, snapshot) = (id, found, Some(bytes.into()));
                    break;
                }
                Err(error @ Corrupt::KraftVersion(_)) => return Err(StorageError::damaged(&path, error)),
                Err(error) => {
                    findings.push(Finding::new(&path, 0, error));
                    Vec::push(&mut damaged_snapshots, id);
                }
            }
        }

        let mut scan = Scan::new(start, Membership::clone(&membership), current_checkpoint, election.epoch);
        for base_offset in find_offsets("log") {
            match scan.scan_segment(disk, &dir, base_offset) {
                // A running node has deleted it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome?,
            }
        }
        let mut history = History::after(start, membership);
        for batch in batches(&scan.tail).map_while(Result::ok) {
            history.push(&batch).map_err(|error| StorageError::damaged(&dir, error))?;
        }

        let end = history.end();
        let promised = checkpoint.iter().flat_map(|checkpoint| [Some(checkpoint.log_end), checkpoint.lost_end]);
        let mut lost_end = promised.flatten().chain(damaged_snapshots.iter().copied()).max().filter(|it| *it > end);
        // A producer snapshot is named by an offset that the log had when it was flushed.
        if current_checkpoint.is_none() && (scan.has_lost_batches || find_offsets("snapshot").any(|it| it > end.offset))
        {
            lost_end = Some(UNKNOWN_END);
        }
        findings.append(&mut scan.findings);
        if let Some(lost_end) = lost_end {
            findings.extend(scan.tail_finding);
            findings.push(describe_loss(&dir, scan.boundaries.last(), end, lost_end));
        }
        Ok(Self {
            is_prefix_intact: scan.is_prefix_intact && !scan.boundaries.is_empty(),
            is_vote_unknown: stored.is_err() && checkpoint.is_none(),
            is_sole_voter: current_checkpoint.map(|checkpoint| checkpoint.is_sole_voter),
            tail: scan.tail,
            boundaries: scan.boundaries,
            epochs: scan.epochs,
            latest_membership: scan.membership,
            dir,
            snapshot_ids,
            snapshot,
            damaged_snapshots,
            history,
            election,
            lost_end,
            findings,
        })
    }
}

/// A crash can come between the writes of the two files, and Kafka writes only `quorum-state`.
fn merge_elections(stored: Option<StoredElection>, checkpoint: Option<&Checkpoint>) -> Election {
    let stored = stored.map(|stored| stored.election).unwrap_or_default();
    match checkpoint.map(|checkpoint| checkpoint.election) {
        Some(copy) if copy.epoch > stored.epoch => copy,
        Some(copy) if copy.epoch == stored.epoch => {
            Election { leader: stored.leader.or(copy.leader), voted_for: stored.voted_for.or(copy.voted_for), ..copy }
        }
        _ => stored,
    }
}

fn describe_loss(dir: &Path, boundary: Option<&Boundary>, end: EpochEnd, lost_end: EpochEnd) -> Finding {
    let offsets = match lost_end {
        UNKNOWN_END => format!("from offset {} on", end.offset),
        _ => format!("at offsets {}..{}", end.offset, lost_end.offset),
    };
    let problem = format!("the synced records {offsets} cannot be replayed, and no sound snapshot covers them");
    match boundary {
        Some(boundary) => Finding::new(&get_segment_path(dir, boundary.segment), boundary.position, problem),
        None => Finding::new(dir, 0, problem),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The snapshot covers these batches, so the scan skips damage among them.
    Prefix,
    Tail,
    /// The tail has ended at damage. Later batches only show that it was longer.
    Remainder,
}

/// One pass over all segments.
struct Scan<'a> {
    snapshot_id: SnapshotId,
    checkpoint: Option<&'a Checkpoint>,
    election_epoch: LeaderEpoch,
    phase: Phase,
    /// Both are unknown after damage.
    next_offset: Option<Offset>,
    previous: Option<BatchHeader>,
    tail: Vec<u8>,
    boundaries: Vec<Boundary>,
    epochs: EpochStarts,
    membership: Membership,
    is_prefix_intact: bool,
    /// What ended the tail cannot be a torn write.
    has_lost_batches: bool,
    /// In the prefix.
    findings: Vec<Finding>,
    tail_finding: Option<Finding>,
}

impl<'a> Scan<'a> {
    fn new(
        snapshot_id: SnapshotId,
        membership: Membership,
        checkpoint: Option<&'a Checkpoint>,
        election_epoch: LeaderEpoch,
    ) -> Self {
        Self {
            snapshot_id,
            checkpoint,
            election_epoch,
            membership,
            phase: Phase::Prefix,
            next_offset: None,
            previous: None,
            tail: Vec::new(),
            boundaries: Vec::new(),
            epochs: EpochStarts::default(),
            is_prefix_intact: true,
            has_lost_batches: false,
            findings: Vec::new(),
            tail_finding: None,
        }
    }

    fn scan_segment(&mut self, disk: &dyn Disk, dir: &Path, segment: Offset) -> io::Result<()> {
        let path = get_segment_path(dir, segment);
        let mut reader = SegmentReader::open(disk, &path)?;
        if let Some(expected) = self.next_offset.filter(|expected| *expected != segment) {
            self.record_damage(Finding::new(
                &path,
                0,
                format!("the segment before this one ends at offset {expected}"),
            ));
        }
        if segment == self.snapshot_id.offset {
            // It overrides what the segment before it holds beyond its base offset, after an interrupted rewrite.
            self.is_prefix_intact &= self.phase != Phase::Remainder;
            self.begin_tail(segment, 0);
        }
        self.has_lost_batches |= self.phase == Phase::Prefix && segment > self.snapshot_id.offset;
        self.next_offset = Some(segment);
        let mut position = 0;
        while position < reader.size {
            match reader.read_batch(position)? {
                Ok(batch) => {
                    match self.check_header(&batch.header) {
                        Ok(()) => self.accept_batch(&batch, segment, position),
                        Err(problem) => {
                            self.has_lost_batches |= self.phase != Phase::Prefix;
                            self.maybe_drop_epoch_start(&batch.header);
                            self.record_damage(Finding::new(&path, position, problem));
                        }
                    }
                    position += batch.bytes.len() as u64;
                }
                Err(error) => {
                    let is_torn = error == BatchError::Truncated || reader.ends_in_zeros(position)?;
                    self.has_lost_batches |= self.phase == Phase::Tail && !is_torn;
                    self.record_damage(Finding::new(&path, position, error));
                    position = reader.find_next_batch(position)?;
                }
            }
        }
        Ok(())
    }

    fn check_header(&self, header: &BatchHeader) -> Result<(), String> {
        let (offset, epoch) = (self.next_offset.unwrap_or(header.base_offset), header.leader_epoch);
        match self.checkpoint {
            Some(checkpoint) if offset < checkpoint.log_end.offset => checkpoint.epochs.check_header(header, offset)?,
            Some(_) if epoch > self.election_epoch => {
                return Err(format!("the batch at offset {offset} has leader epoch {epoch}, which has not begun"));
            }
            _ => EpochStarts::default().check_header(header, offset)?,
        }
        let is_first = offset == self.snapshot_id.offset;
        match if is_first { Some(self.snapshot_id.epoch) } else { self.previous.map(|it| it.leader_epoch) } {
            // Every epoch begins with a LeaderChange control record.
            Some(previous) if epoch < previous || (epoch > previous && !header.is_control()) => {
                Err(format!("the batch at offset {offset} has leader epoch {epoch}, after one of epoch {previous}"))
            }
            _ => Ok(()),
        }
    }

    /// When the first two batches of an epoch disagree about it and no checkpoint decides, either may be the damaged one.
    fn maybe_drop_epoch_start(&mut self, rejected: &BatchHeader) {
        let Some(previous) = self.previous.filter(|it| it.is_control() && it.leader_epoch != rejected.leader_epoch)
        else {
            return;
        };
        let is_confirmed = self.checkpoint.is_some_and(|checkpoint| {
            previous.base_offset < checkpoint.log_end.offset
                && checkpoint.epochs.find_epoch(previous.base_offset).is_some()
        });
        if self.phase == Phase::Tail && !self.tail.is_empty() && !is_confirmed {
            self.tail.truncate(self.tail.len() - previous.size);
            self.boundaries.pop();
            self.epochs.truncate(previous.base_offset);
        }
    }

    fn accept_batch(&mut self, batch: &Batch<'_>, segment: Offset, position: u64) {
        let (header, start) = (batch.header, self.snapshot_id);
        (self.next_offset, self.previous) = (Some(header.end_offset()), Some(header));
        if header.base_offset >= start.offset
            && let Ok(Some(membership)) = self.membership.after(batch)
        {
            self.membership = membership;
        }
        if self.phase == Phase::Prefix && header.base_offset == start.offset {
            self.begin_tail(segment, position);
        }
        let end_position = position + header.size as u64;
        match self.phase {
            Phase::Prefix if header.end_offset() <= start.offset => {
                self.epochs.record_epoch(header.leader_epoch, header.base_offset);
                if header.end_offset() == start.offset {
                    // A crash can come between storing a leader's snapshot and dropping the log that it replaces.
                    self.is_prefix_intact &= header.leader_epoch == start.epoch;
                    self.begin_tail(segment, end_position);
                }
            }
            Phase::Tail => {
                self.epochs.record_epoch(header.leader_epoch, header.base_offset);
                self.tail.extend_from_slice(batch.bytes);
                self.boundaries.push(Boundary { offset: header.end_offset(), segment, position: end_position });
            }
            Phase::Prefix | Phase::Remainder => self.has_lost_batches = true,
        }
    }

    fn begin_tail(&mut self, segment: Offset, position: u64) {
        let offset = self.snapshot_id.offset;
        (self.phase, self.has_lost_batches, self.tail_finding) = (Phase::Tail, false, None);
        self.tail.clear();
        self.boundaries = vec![Boundary { offset, segment, position }];
        self.epochs.truncate(offset);
    }

    fn record_damage(&mut self, finding: Finding) {
        (self.next_offset, self.previous) = (None, None);
        match self.phase {
            Phase::Prefix => {
                self.is_prefix_intact = false;
                if self.findings.last().is_none_or(|last| last.file != finding.file) {
                    self.findings.push(finding);
                }
            }
            Phase::Tail => (self.phase, self.tail_finding) = (Phase::Remainder, Some(finding)),
            Phase::Remainder => {}
        }
    }
}
