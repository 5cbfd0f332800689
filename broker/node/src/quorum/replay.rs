//! Turns committed records into the image, and the image into snapshots.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ottla_metadata::{FeatureError, MetadataImage, MetadataVersion, ReplayError};
use ottla_protocol::{EpochEnd, Timestamp};
use ottla_raft::{Corrupt, Input, Membership, Raft, SnapshotId, snapshot};
use ottla_records::{Batch, batches};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};

use super::shared::Shared;
use crate::env::now;
use crate::storage::{metadata_partition, metadata_records, snapshot_name};

/// How much is replayed, at most, before an image is shown.
const PIECES_MAX: usize = 64;

pub(super) enum Command {
    Replay(Committed),
    GetRestorePoint(oneshot::Sender<RestorePoint>),
    /// Writes a snapshot unless the latest has all that was replayed. The sender is dropped when that is done.
    WriteSnapshot(oneshot::Sender<()>),
}

/// All that has been replayed, in the form in which it is stored.
#[derive(Default)]
pub(super) struct RestorePoint {
    pub(super) snapshot: Option<(SnapshotId, Bytes)>,
    /// Those after the snapshot.
    pub(super) batches: Vec<u8>,
}

impl RestorePoint {
    pub(super) fn get_start(&self) -> SnapshotId {
        self.snapshot.as_ref().map(|(id, _)| *id).unwrap_or_default()
    }
}

#[derive(Clone)]
pub(super) enum Committed {
    /// Stands for all before it.
    Snapshot(SnapshotId, Bytes),
    Batches(Bytes),
}

#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error(transparent)]
    Corrupt(#[from] Corrupt),
    #[error(transparent)]
    Replay(#[from] ReplayError),
    #[error("the cluster uses a feature that this build lacks: {0}")]
    Feature(#[from] FeatureError),
}

/// All that a snapshot holds.
#[derive(Clone, Default)]
struct State {
    image: MetadataImage,
    membership: Membership,
    end: EpochEnd,
    last_timestamp: Timestamp,
}

pub(super) struct Replayer {
    shared: Arc<Shared>,
    state: State,
    bytes_since_snapshot: u64,
    last_snapshot: Instant,
    /// Held while a snapshot is being written.
    write_lock: Arc<Mutex<()>>,
    /// The latest state that a snapshot can hold, and what has been replayed since.
    stable_state: Option<(State, MetadataVersion)>,
    since_stable_state: Vec<Committed>,
}

impl Replayer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            state: State::default(),
            bytes_since_snapshot: 0,
            last_snapshot: now(),
            write_lock: Arc::default(),
            stable_state: None,
            since_stable_state: Vec::new(),
        }
    }

    pub(super) async fn run(mut self, mut receiver: mpsc::UnboundedReceiver<Command>) {
        let shared = self.shared.clone();
        loop {
            let (mut commands, mut pieces, mut requests) = (Vec::new(), Vec::new(), Vec::new());
            if receiver.recv_many(&mut commands, PIECES_MAX).await == 0 {
                return;
            }
            for command in commands {
                match command {
                    Command::Replay(piece) => pieces.push(piece),
                    request => requests.push(request),
                }
            }
            // A large snapshot takes long enough to cost an election, were it loaded on the quorum's thread.
            let replay = move || {
                let result = pieces.iter().try_for_each(|piece| self.replay(piece));
                self.since_stable_state.extend(pieces);
                (self, result)
            };
            let result;
            (self, result) = shared.env.on_disk(replay).await;
            if let Err(error) = result.and_then(|()| self.publish_image()) {
                let offset = self.state.end.offset;
                return shared.env.halt(format!("cannot use the metadata at offset {offset}: {error}"));
            }
            for request in requests {
                // Neither may overlap with the writing of a snapshot, which may have the same name.
                let guard = self.write_lock.clone().lock_owned().await;
                match request {
                    Command::GetRestorePoint(reply) => drop(reply.send(self.build_restore_point().await)),
                    Command::WriteSnapshot(reply) if self.bytes_since_snapshot > 0 => {
                        self.spawn_snapshot_write(guard, Some(reply));
                    }
                    Command::WriteSnapshot(_) | Command::Replay(_) => {}
                }
            }
        }
    }

    fn publish_image(&mut self) -> Result<(), Unusable> {
        let (shared, image) = (&self.shared, &self.state.image);
        match image.check_features() {
            Ok(()) => {
                shared.metadata.send_replace(Arc::new(image.clone()));
                shared.update(|_, _| ());
                if let Some(version) = image.metadata_version().filter(|_| !image.in_transaction()) {
                    self.stable_state = Some((self.state.clone(), version));
                    self.since_stable_state.clear();
                }
                self.snapshot_if_due();
            }
            // The log of a cluster that began on Kafka has levels that were changed for our sake later on.
            Err(_) if shared.inspect(Raft::first_high_watermark).is_none_or(|end| self.state.end.offset < end) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    async fn build_restore_point(&mut self) -> RestorePoint {
        self.bytes_since_snapshot = 0;
        let (stable_state, pieces) = (self.stable_state.clone(), self.since_stable_state.clone());
        let build = move || {
            let snapshot = stable_state.map(|(state, version)| (state.end, state.encode_snapshot(version)));
            let mut point = RestorePoint { snapshot, batches: Vec::new() };
            for piece in pieces {
                match piece {
                    Committed::Snapshot(id, bytes) => {
                        point = RestorePoint { snapshot: Some((id, bytes)), ..RestorePoint::default() }
                    }
                    Committed::Batches(bytes) => point.batches.extend_from_slice(&bytes),
                }
            }
            point
        };
        self.shared.env.on_disk(build).await
    }

    fn replay(&mut self, committed: &Committed) -> Result<(), Unusable> {
        match committed {
            Committed::Snapshot(id, bytes) => {
                let snapshot::Contents { membership, last_timestamp, state } = snapshot::read(bytes)?;
                self.state = State { image: MetadataImage::default(), membership, end: *id, last_timestamp };
                state.iter().try_for_each(|batch| self.state.apply(batch))?;
                self.bytes_since_snapshot = 0;
            }
            Committed::Batches(bytes) => {
                for batch in batches(bytes) {
                    let batch = batch.and_then(Batch::verify).map_err(Corrupt::from)?;
                    self.state.apply(&batch)?;
                    self.state.end = EpochEnd { epoch: batch.header.leader_epoch, offset: batch.header.end_offset() };
                    self.state.last_timestamp = batch.header.max_timestamp;
                }
                self.bytes_since_snapshot += bytes.len() as u64;
            }
        }
        self.state.image.advance_to(self.state.end.offset);
        Ok(())
    }

    fn snapshot_if_due(&mut self) {
        let limits = &self.shared.settings.metadata_log;
        let is_old = limits.snapshot_interval.is_some_and(|interval| now() >= self.last_snapshot + interval);
        if self.bytes_since_snapshot >= if is_old { 1 } else { limits.snapshot_bytes }
            && let Ok(guard) = self.write_lock.clone().try_lock_owned()
        {
            self.spawn_snapshot_write(guard, None);
        }
    }

    /// Does nothing in the middle of a transaction. `guard` and `reply` are dropped when the write has ended.
    fn spawn_snapshot_write(&mut self, guard: OwnedMutexGuard<()>, reply: Option<oneshot::Sender<()>>) {
        let Some((state, version)) = self.stable_state.clone().filter(|_| self.since_stable_state.is_empty()) else {
            return;
        };
        (self.bytes_since_snapshot, self.last_snapshot) = (0, now());
        let shared = self.shared.clone();
        self.shared.env.spawn_blocking(Box::new(move || {
            let (disk, path) = (shared.env.disk(), metadata_partition(&shared.settings).join(snapshot_name(state.end)));
            match disk.replace(&path, &state.encode_snapshot(version)) {
                Ok(()) => shared.step(Input::SnapshotTaken(state.end)),
                // The log still has everything, and the next snapshot is another file.
                Err(error) => {
                    tracing::warn!("cannot write a metadata snapshot: {error}");
                    // It may hold the space that the log needs.
                    let _ = disk.remove(&path.with_added_extension("tmp"));
                }
            }
            drop((guard, reply));
        }));
    }
}

impl State {
    fn encode_snapshot(&self, version: MetadataVersion) -> Bytes {
        let values = self.image.records().map(|record| record.encode(version));
        snapshot::write(self.end, &self.membership, self.last_timestamp, values)
    }

    fn apply(&mut self, batch: &Batch<'_>) -> Result<(), Unusable> {
        if !batch.header.is_control() {
            metadata_records(batch)?.iter().try_for_each(|record| self.image.replay(record))?;
        } else if let Some(membership) = self.membership.after(batch)? {
            self.membership = membership;
        }
        Ok(())
    }
}
