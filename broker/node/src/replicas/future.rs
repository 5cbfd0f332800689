//! Moving a replica to another directory (KIP-113): a future replica copies the log, and then takes its place.
//!
//! Writes go on throughout. A crash during the handover can leave the log in both directories. Neither has been
//! truncated then, so the longer has all that counted, and the next start keeps that one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ottla_log::{Lack, Located, Log, Progress, ReadLimit};
use ottla_protocol::{ErrorCode, Offset};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;
use tokio::time::{sleep, sleep_until};

use super::directory::{Directory, DirectoryIndex, RETRY_INTERVAL};
use super::store::Reservation;
use super::{Partition, Replica, Replicas, store};
use crate::Lane;
use crate::env::now;

const CHUNK_BYTES: usize = 1 << 20;
/// A handover that has not caught up with the producers after this many chunks lets the partition's syncs go on.
const HANDOVER_CHUNKS_MAX: usize = 16;
/// Between tries, while the target is full or the original cannot be read.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct FutureReplica {
    pub(super) directory: DirectoryIndex,
    /// Locked on disk threads only. `None` once it has taken over, or been closed or deleted.
    log: Mutex<Option<Log>>,
    /// The log's end and size.
    pub(super) progress: Mutex<(Offset, u64)>,
    /// It has caught up, and the controller is to take its directory for the replica's.
    pub(super) is_announced: AtomicBool,
}

impl FutureReplica {
    /// Leaves it for the next start to go on with, Kafka's too.
    pub(super) fn close(&self) -> io::Result<()> {
        self.log.lock().take().map_or(Ok(()), |mut log| log.close())
    }
}

impl Replicas {
    /// Ends any move of the replica to another directory, and starts one to `target` unless it is there.
    pub(super) async fn move_to(&self, partition: &Arc<Partition>, target: DirectoryIndex) -> Result<(), ErrorCode> {
        let closed = self.closed.lock().await;
        {
            let mut replica = partition.lock();
            if replica.is_gone() || *closed {
                return Err(replica.absence());
            }
            if replica.destination() != target && self.reservations.contains(&partition.name) {
                return Err(ErrorCode::ReplicaNotAvailable);
            }
            replica.future.take_if(|future| future.directory != target);
            if replica.future.is_some() || replica.directory == target {
                return Ok(());
            }
        }
        let log = self.create_future(partition, target).await.ok_or(ErrorCode::KafkaStorageError)?;
        self.begin_move(partition, target, log);
        Ok(())
    }

    /// After a resource error or a stall it removes what it has created, or the next start would resume the move.
    async fn create_future(&self, partition: &Partition, target: DirectoryIndex) -> Option<Log> {
        let (name, topic, unique) = (partition.name.clone(), partition.id.topic, self.env.random());
        let (replicas, (sender, receiver)) = (self.clone(), oneshot::channel());
        self.env.spawn(Lane::Data, async move {
            let log = replicas.in_directory(target, move |replicas, directory| {
                replicas.make_room(directory, &name)?;
                directory.files.create_future(&name, topic, unique)
            });
            let remove = move |replicas: &Self, directory: &Directory| {
                let (disk, path, tag) = (replicas.env.disk(), directory.path(), format!("{unique:032x}"));
                let mut created = disk.list(path)?.into_iter().filter(|entry| entry.name.contains(&tag));
                created.try_for_each(|entry| disk.remove(&path.join(entry.name)))
            };
            let is_received = log.await.is_some_and(move |log| sender.send(log).is_ok());
            if !is_received {
                replicas.retry_in_directory(target, remove).await;
            }
        });
        self.unless_stalled(target, receiver).await?.ok()
    }

    pub(super) fn begin_move(&self, partition: &Arc<Partition>, directory: DirectoryIndex, log: Log) {
        tracing::info!(partition = %partition.name, to = %self.directory(directory).path().display(), "moving");
        let progress = Mutex::new((log.end_offset(), log.size()));
        let future =
            Arc::new(FutureReplica { directory, log: Mutex::new(Some(log)), progress, is_announced: false.into() });
        partition.lock().future = Some(future.clone());
        self.env.spawn(Lane::Data, Move { replicas: self.clone(), partition: partition.clone(), future }.run());
    }
}

#[derive(Clone)]
struct Move {
    replicas: Replicas,
    partition: Arc<Partition>,
    future: Arc<FutureReplica>,
}

/// A future has taken the original's place. A resource error may interrupt the steps that follow.
struct Handover {
    source: DirectoryIndex,
    /// `None` once the new log is durable.
    original: Option<Log>,
    is_complete: bool,
    /// Neither log may be truncated while both exist.
    _reservation: Reservation,
}

enum Copied {
    Some,
    /// All that was asked for.
    All,
    Nothing,
}

impl Move {
    async fn run(self) {
        let (replicas, target) = (&self.replicas, self.replicas.directory(self.future.directory));
        while self.is_wanted(&self.partition.lock()) {
            if let Some(until) = replicas.throttles.moves.held_until(now()) {
                sleep_until(until.into()).await;
                continue;
            }
            let source = replicas.directory(self.partition.lock().directory);
            let copied = if target.headroom.admits_producers() && !target.is_stalled() && !source.is_stalled() {
                // One chunk at a time for all moves, so that many take no more of the disk threads than one.
                let _turn = replicas.moving.lock().await;
                self.on_disk(Self::copy_committed).await
            } else {
                None
            };
            match copied {
                Some(Copied::Some) => {}
                Some(Copied::All) => self.finish().await,
                Some(Copied::Nothing) | None => sleep(PAUSE).await,
            }
        }
        let destination = {
            let mut replica = self.partition.lock();
            replica.future.take_if(|future| Arc::ptr_eq(future, &self.future));
            replica.destination()
        };
        if self.future.is_announced.load(Relaxed) && destination != target.index {
            replicas.report_directory(&self.partition);
        }
        // A broker that is stopping has closed the log by the time that it lets go of this.
        drop(replicas.closed.lock().await);
        let future = self.future.clone();
        let delete_unused = move |_: &_, directory: &Directory| {
            let mut log = future.log.lock();
            let Some(unused) = log.as_ref().map(Log::stand_in) else { return Ok(false) };
            match directory.files.delete_future(unused) {
                // An earlier attempt has renamed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => directory.files.sync()?,
                outcome => outcome?,
            }
            Ok(log.take().is_some())
        };
        if replicas.retry_in_directory(target.index, delete_unused).await == Some(true) {
            replicas.remove_deleted_logs(target.index).await;
        }
    }

    fn is_wanted(&self, replica: &Replica) -> bool {
        replica.future.as_ref().is_some_and(|future| Arc::ptr_eq(future, &self.future))
            && !replica.is_gone()
            && !self.replicas.directory(self.future.directory).is_offline()
    }

    async fn on_disk<T: Send + 'static>(&self, job: fn(&Self) -> Option<T>) -> Option<T> {
        let this = self.clone();
        self.replicas.env.on_disk(move || job(&this)).await
    }

    /// The controller hears first. Were it to hear later, and the broker to restart without the new directory, it would
    /// find no log where the metadata has one, and take that for a new replica.
    async fn finish(&self) {
        let (replicas, partition) = (&self.replicas, &self.partition);
        self.future.is_announced.store(true, Relaxed);
        let recorded = replicas.hosted.load().image.partition(partition.id).cloned();
        let target = replicas.directory(self.future.directory).id;
        if recorded.and_then(|it| it.directory(replicas.settings.node_id)) != Some(target) {
            let mut applied = replicas.applied();
            replicas.report_directory(partition);
            let _ = tokio::time::timeout(PAUSE, applied.changed()).await;
            return;
        }
        let turn = replicas.moving.lock().await;
        let handover = self.on_disk(Self::hand_over).await;
        drop(turn);
        let Some(mut handover) = handover else { return sleep(RETRY_INTERVAL).await };
        let source = handover.source;
        while !handover.is_complete {
            replicas.remove_deleted_logs(source).await;
            sleep(RETRY_INTERVAL).await;
            if *replicas.closed.lock().await {
                return;
            }
            let this = self.clone();
            handover = replicas.env.on_disk(move || this.resume_handover(handover)).await;
        }
        drop(handover);
        replicas.after_maintenance(partition);
        replicas.remove_deleted_logs(source).await;
    }

    /// What is not committed could be truncated, and then the copy would have to begin again.
    fn copy_committed(&self) -> Option<Copied> {
        let mut log = self.future.log.lock();
        let log = log.as_mut()?;
        let (chunk, end) = {
            let _maintenance = self.partition.maintenance.lock();
            let replica = self.partition.lock();
            let end = replica.high_watermark;
            let lack = self.is_wanted(&replica).then(|| lack_of(&replica, log, end))?;
            drop(replica);
            (self.read(lack), end)
        };
        let Some(chunk) = chunk else { return Some(Copied::Nothing) };
        self.write(&chunk, log)?;
        let is_all = log.end_offset() >= end || matches!(&chunk, Chunk::Batches(bytes) if bytes.is_empty());
        self.replicas.attempt(self.future.directory, |_| match log.begin_write_back() {
            _ if is_all || log.needs_flush() => log.flush(),
            write_back => write_back.map_or(Ok(()), |job| job.run().map(|()| job.evict())),
        })?;
        Some(if is_all { Copied::All } else { Copied::Some })
    }

    /// The caller holds `maintenance`, so that nothing is truncated meanwhile.
    fn read(&self, lack: Lack) -> Option<Chunk> {
        match lack {
            Lack::Everything(start) => Some(Chunk::Reset(start)),
            Lack::Batches(located) => {
                let unreadable = |error: &_| _ = self.replicas.handle_read_error(&self.partition, error);
                located.read().inspect_err(unreadable).ok().map(Chunk::Batches)
            }
        }
    }

    fn write(&self, chunk: &Chunk, log: &mut Log) -> Option<()> {
        self.replicas.attempt(self.future.directory, |directory| match chunk {
            Chunk::Reset(start) => log.reset(*start),
            Chunk::Batches(bytes) => {
                directory.headroom.spend(bytes.len());
                self.replicas.throttles.moves.spend(bytes.len(), now());
                log.extend_copy(bytes)
            }
        })?;
        *self.future.progress.lock() = (log.end_offset(), log.size());
        Some(())
    }

    fn lock_listings(&self, source: DirectoryIndex) -> [MutexGuard<'_, ()>; 2] {
        let target = self.future.directory;
        [source.min(target), source.max(target)].map(|at| self.replicas.directory(at).listing.lock())
    }

    fn hand_over(&self) -> Option<Handover> {
        let Self { replicas, partition, future } = self;
        let (source, target) = (partition.lock().directory, future.directory);
        // A move that was asked for during another's handover can find the replica where it is to go.
        if source == target {
            partition.lock().future.take_if(|current| Arc::ptr_eq(current, future));
            return None;
        }
        let _listings = self.lock_listings(source);
        let mut log = future.log.lock();
        let _maintenance = partition.maintenance.lock();
        if replicas.reservations.contains(&partition.name) {
            return None;
        }
        let _reservation = replicas.reservations.reserve([&partition.name]);
        self.catch_up_and_swap(log.as_mut()?)?;
        let mut handover = Handover { source, original: log.take(), is_complete: false, _reservation };
        handover.is_complete = self.advance_handover(&mut handover);
        Some(handover)
    }

    fn resume_handover(&self, mut handover: Handover) -> Handover {
        let _listings = self.lock_listings(handover.source);
        let _maintenance = self.partition.maintenance.lock();
        handover.is_complete = self.advance_handover(&mut handover);
        handover
    }

    /// Returns false if it has to be called again. The caller holds both listings and `maintenance`.
    fn advance_handover(&self, handover: &mut Handover) -> bool {
        let Self { replicas, partition, future } = self;
        let (source, target) = (replicas.directory(handover.source), replicas.directory(future.directory));
        if let Some(original) = &mut handover.original {
            let is_deleted =
                replicas.hosted.load().partitions.get(&partition.id).is_none_or(|it| !Arc::ptr_eq(it, partition));
            let arrive = |directory: &Directory| {
                directory.files.sync()?;
                store::flush(partition)?;
                replicas.write_checkpoints(directory)
            };
            let is_gone = partition.lock().is_gone();
            if !is_deleted && (is_gone || replicas.attempt(target.index, arrive).is_none()) {
                keep_in_checkpoints(source, partition, original);
                let leave_behind = |_: &_| original.sync().and_then(|()| source.syncer().forget(partition));
                return target.is_offline()
                    && (replicas.attempt(source.index, leave_behind).is_some() || source.is_offline());
            }
            source.left_behind.lock().remove(&partition.name);
            (partition.lock().is_changing_directory, handover.original) = (false, None);
            tracing::info!(partition = %partition.name, to = %target.path().display(), "moved");
        }
        let delete_original = |directory: &Directory| {
            let unlisted = replicas.write_checkpoints(directory).and_then(|()| directory.syncer().forget(partition));
            replicas.delete_logs(directory, [(partition.id, &partition.name)], unlisted)
        };
        // If the original stays behind, then once we have truncated, the longer of the two need not be the right one.
        let disown = || replicas.attempt(target.index, |_| target.files.vouch(None)).is_some() || target.is_offline();
        replicas.attempt(source.index, delete_original).is_some() || source.is_offline() && disown()
    }

    /// Leaves the original in `log`. The replica is locked only for batches that were written a moment ago.
    fn catch_up_and_swap(&self, log: &mut Log) -> Option<()> {
        for _ in 0..HANDOVER_CHUNKS_MAX {
            let mut replica = self.partition.lock();
            let end = replica.log.end_offset();
            let last = match self.is_wanted(&replica).then(|| lack_of(&replica, log, end))? {
                Lack::Batches(Located::Nothing) => Ok(Vec::new()),
                Lack::Batches(Located::Recent(batches, reached)) if reached == end => batches.read(),
                lack => {
                    drop(replica);
                    self.write(&self.read(lack)?, log)?;
                    continue;
                }
            };
            let last = last.map_err(|error| self.replicas.fail(replica.directory, &error)).ok()?;
            let files = &self.replicas.directory(self.future.directory).files;
            let promoted =
                log.extend_copy(&last).and_then(|()| files.promote(&self.partition.name, log, &mut replica.log));
            promoted.map_err(|error| self.replicas.fail(self.future.directory, &error)).ok()?;
            std::mem::swap(&mut replica.log, log);
            replica.note_moved(self.future.directory, now());
            return Some(());
        }
        None
    }
}

/// Lists an original in the checkpoints, though no replica has it any more.
fn keep_in_checkpoints(source: &Directory, partition: &Partition, original: &Log) {
    let (name, start_offset, recovery_point) =
        (partition.name.clone(), original.start_offset(), original.recovery_point());
    let progress = Progress { name: name.clone(), start_offset, high_watermark: start_offset, recovery_point };
    source.left_behind.lock().insert(name, (partition.id, progress));
}

enum Chunk {
    Reset(Offset),
    Batches(Vec<u8>),
}

fn lack_of(replica: &Replica, copy: &mut Log, end: Offset) -> Lack {
    copy.reconfigure(replica.log.config());
    replica.log.lack_of(copy, ReadLimit { end, bytes: CHUNK_BYTES, at_least_one: true })
}
