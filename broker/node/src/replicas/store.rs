//! The replicas' work on the log directories: making, flushing, cutting, deleting and closing logs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::join_all;
use ottla_log::{Log, LogConfig, Loss, Progress, is_out_of_space};
use ottla_protocol::{LeaderEpoch, PartitionId, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::directory::{Directory, DirectoryIndex, RETRY_INTERVAL};
use super::future::FutureReplica;
use super::{Partition, Replicas};
use crate::Lane;
use crate::env::now;

/// Jobs that mostly wait for syncs go this many at a time, which a disk takes in about the time of one.
const PARALLEL_JOBS: usize = 8;
/// The next metadata changes wait no longer than this for a deletion.
const DELETION_WAIT_MAX: Duration = Duration::from_millis(100);

/// What becomes of the files of a partition that is no longer ours.
#[derive(Clone, Copy)]
pub(super) enum Disposal {
    Delete,
    /// They are kept for a while, since this reason to be rid of them could be a mistake.
    SetAside(&'static str),
}

/// The names whose files a creation, a deletion or a handover has yet to settle. Until it has, no log of that name is
/// created, cut or moved.
#[derive(Default)]
pub(super) struct Reservations(Mutex<BTreeMap<TopicPartition, Weak<()>>>);

/// Holds names until it is dropped.
pub(super) type Reservation = Vec<Arc<()>>;

impl Reservations {
    pub(super) fn reserve<'a>(&self, names: impl IntoIterator<Item = &'a TopicPartition>) -> Reservation {
        let mut reserved = self.0.lock();
        reserved.retain(|_, token| token.strong_count() > 0);
        let reserve = |name: &TopicPartition| {
            let token = reserved.get(name).and_then(Weak::upgrade).unwrap_or_default();
            reserved.insert(name.clone(), Arc::downgrade(&token));
            token
        };
        names.into_iter().map(reserve).collect()
    }

    pub(super) fn contains(&self, name: &TopicPartition) -> bool {
        self.0.lock().get(name).is_some_and(|token| token.strong_count() > 0)
    }
}

pub(super) fn group_by_directory(partitions: Vec<Arc<Partition>>) -> BTreeMap<DirectoryIndex, Vec<Arc<Partition>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for partition in partitions {
        let at = partition.lock().directory;
        groups.entry(at).or_default().push(partition);
    }
    groups
}

impl Replicas {
    pub(super) async fn in_parallel<I: Send + 'static, T: Send + 'static>(
        &self,
        at: DirectoryIndex,
        mut items: Vec<I>,
        job: impl Fn(&Self, I) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let (share, mut threads) = (items.len().div_ceil(PARALLEL_JOBS), Vec::new());
        while !items.is_empty() {
            let (items, job) = (items.drain(..share.min(items.len())).collect::<Vec<_>>(), job.clone());
            threads
                .push(self.on_disk_in(at, move |replicas| items.into_iter().map(|item| job(replicas, item)).collect()));
        }
        join_all(threads).await.into_iter().flat_map(|results: Vec<T>| results).collect()
    }

    /// Returns the logs that it could create. It stops waiting if the directory stalls.
    pub(super) async fn create(
        &self,
        at: DirectoryIndex,
        logs: Vec<(PartitionId, TopicPartition, Option<Loss>)>,
    ) -> BTreeMap<PartitionId, Log> {
        let (replicas, reservation) = (self.clone(), self.reservations.reserve(logs.iter().map(|(_, name, _)| name)));
        let create = move |replicas: &Self, (id, name, loss): (PartitionId, TopicPartition, Option<Loss>)| {
            replicas.attempt(at, |directory| replicas.make_room(directory, &name))?;
            let mut log = replicas.attempt(at, |directory| {
                loss.iter().try_for_each(|&loss| directory.files.record_loss(&name, loss))?;
                directory.files.create(&name, id.topic, LogConfig::default())
            });
            log.iter_mut().for_each(Log::rest);
            Some((id, name, log))
        };
        let (sender, receiver) = oneshot::channel();
        self.env.spawn(Lane::Data, async move {
            let (mut created, mut unused) = (BTreeMap::new(), BTreeMap::new());
            for (id, name, log) in replicas.in_parallel(at, logs, create).await.into_iter().flatten() {
                created.extend(log.map(|log| (id, log)));
                unused.insert(id, name);
            }
            let created_ids: Vec<_> = created.keys().copied().collect();
            if sender.send(created).is_ok() {
                created_ids.iter().for_each(|id| _ = unused.remove(id));
            }
            // A later topic of the same name must not find this one's `partition.metadata`.
            let _reservation = replicas.reservations.reserve(unused.values());
            drop(reservation);
            if unused.is_empty() {
                return;
            }
            let remove = move |replicas: &Self, directory: &Directory| {
                unused
                    .values()
                    .try_for_each(|name| replicas.env.disk().remove(&directory.path().join(name.to_string())))
            };
            replicas.retry_in_directory(at, remove).await;
        });
        self.unless_stalled(at, receiver).await.and_then(Result::ok).unwrap_or_default()
    }

    /// Sets aside what a failed move has left under the name that a new log is to have.
    pub(super) fn make_room(&self, directory: &Directory, name: &TopicPartition) -> io::Result<()> {
        let Some((id, progress)) = directory.left_behind.lock().remove(name) else { return Ok(()) };
        let _listing = directory.listing.lock();
        let set_aside = self.write_checkpoints(directory).and_then(|()| {
            let present = self.filter_present(directory, [(id, name)])?;
            directory.files.set_aside(present.into_iter(), self.env.wall_clock(), "a new log takes its name")
        });
        set_aside.inspect_err(|_| _ = directory.left_behind.lock().insert(name.clone(), (id, progress)))
    }

    /// Leaves out the logs that an earlier attempt has renamed.
    fn filter_present<'a>(
        &self,
        directory: &Directory,
        logs: impl IntoIterator<Item = (PartitionId, &'a TopicPartition)>,
    ) -> io::Result<Vec<(PartitionId, &'a TopicPartition)>> {
        let names: BTreeSet<_> = self.env.disk().list(directory.path())?.into_iter().map(|entry| entry.name).collect();
        Ok(logs.into_iter().filter(|(_, name)| names.contains(&name.to_string())).collect())
    }

    /// Runs `job` on each partition that is still here, with `maintenance` held. Returns those on which it failed.
    pub(super) async fn maintain(
        &self,
        partitions: Vec<Arc<Partition>>,
        job: fn(&Partition) -> io::Result<()>,
    ) -> Vec<Arc<Partition>> {
        let maintain = move |replicas: &Self, partition: Arc<Partition>| {
            let _maintenance = partition.maintenance.lock();
            let at = Some(partition.lock()).filter(|replica| !replica.is_gone()).map(|replica| replica.directory);
            (at.is_some_and(|at| replicas.attempt(at, |_| job(&partition)).is_none()), partition.clone())
        };
        let groups =
            group_by_directory(partitions).into_iter().map(|(at, group)| self.in_parallel(at, group, maintain));
        let outcomes = join_all(groups).await.into_iter().flatten();
        let outcomes = outcomes.inspect(|(_, partition)| self.after_maintenance(partition));
        outcomes.filter_map(|(has_failed, partition)| has_failed.then_some(partition)).collect()
    }

    pub(super) fn after_maintenance(&self, partition: &Arc<Partition>) {
        let at = self.step(partition, |replica, _| replica.directory);
        // A sync that was owed may have been paid on the way, and a round tells those who wait for it.
        self.directory(at).to_sync.push(partition);
    }

    /// Changes the end of a follower's log, unless it has left `epoch` meanwhile. Returns whether it did.
    pub(super) async fn cut(
        &self,
        partition: Arc<Partition>,
        epoch: LeaderEpoch,
        cut: impl FnOnce(&mut Log) -> io::Result<()> + Send + 'static,
    ) -> bool {
        let at = partition.lock().directory;
        let _permit = self.directory(at).cut_permits.acquire().await;
        let job = move |replicas: &Self| {
            let _maintenance = partition.maintenance.lock();
            if replicas.reservations.contains(&partition.name) {
                return None;
            }
            let following = || Some(partition.lock()).filter(|replica| replica.follows_in(epoch));
            let at = following()?.directory;
            replicas.attempt(at, |directory| directory.syncer().void(std::slice::from_ref(&partition)))?;
            let mut log = following()?.lend_log();
            let outcome = replicas.attempt(at, |_| cut(&mut log));
            let loss =
                log.get_first_unproven().map(|intact_below| Loss { intact_below, expected_end: log.end_offset() });
            if let Some(loss) = loss {
                replicas.attempt(at, |_| loss.write(&**replicas.env.disk(), log.dir()));
                replicas.mark_incomplete(&partition, Some(loss));
            }
            let mut replica = partition.lock();
            replica.go_offline_if(replicas.directory(at).is_offline());
            replica.take_back(log, now());
            replicas.to_tend.push(&partition);
            outcome
        };
        self.on_disk_in(at, job).await.is_some()
    }

    /// The partitions have been retired, and are no longer among the hosted. What is in a directory that has failed
    /// stays for the next start to find. A deletion that meets a resource error or a stall goes on in the background.
    pub(super) async fn dispose(&self, partitions: Vec<Arc<Partition>>, disposal: Disposal) {
        for (at, partitions) in group_by_directory(partitions) {
            let reservation = self.reservations.reserve(partitions.iter().map(|partition| &partition.name));
            let rename = move |replicas: &Self, directory: &Directory| {
                // A flush that is still removing files must not keep the other partitions from their checkpoints.
                partitions.iter().for_each(|partition| drop(partition.maintenance.lock()));
                let _listing = directory.listing.lock();
                let _maintenance: Vec<_> = partitions.iter().map(|partition| partition.maintenance.lock()).collect();
                let unlisted =
                    directory.syncer().void(&partitions).and_then(|()| replicas.write_checkpoints(directory));
                // The last to close a deleted file frees its blocks, and that must not be a socket thread.
                partitions.iter().for_each(|partition| partition.lock().log.rest());
                let logs = partitions.iter().map(|it| (it.id, &it.name));
                let Disposal::SetAside(why) = disposal else { return replicas.delete_logs(directory, logs, unlisted) };
                let present = unlisted.and_then(|()| replicas.filter_present(directory, logs))?;
                directory.files.set_aside(present.into_iter(), replicas.env.wall_clock(), why)
            };
            let (replicas, (sender, first_attempt)) = (self.clone(), oneshot::channel::<()>());
            let is_deletion = matches!(disposal, Disposal::Delete);
            self.env.spawn(Lane::Data, async move {
                let mut sender = Some(sender);
                while replicas.in_directory(at, rename.clone()).await.is_none() && !replicas.directory(at).is_offline()
                {
                    sender.take_if(|_| is_deletion);
                    replicas.remove_deleted_logs(at).await;
                    sleep(RETRY_INTERVAL).await;
                    if *replicas.closed.lock().await {
                        return;
                    }
                }
                drop((reservation, sender));
                replicas.remove_deleted_logs(at).await;
            });
            let wait = if is_deletion { DELETION_WAIT_MAX } else { Duration::MAX };
            self.unless_stalled(at, timeout(wait, first_attempt)).await;
        }
    }

    /// Renames `logs` for [`Self::remove_deleted_logs`]. `unlisted` is the outcome of taking them out of the journal and
    /// the checkpoints. If that ran out of space they are renamed all the same, since only their removal may free any.
    /// A crash before the retry then makes the next start report them as lost, which is safe.
    pub(super) fn delete_logs<'a>(
        &self,
        directory: &Directory,
        logs: impl IntoIterator<Item = (PartitionId, &'a TopicPartition)>,
        unlisted: io::Result<()>,
    ) -> io::Result<()> {
        if unlisted.as_ref().err().is_none_or(is_out_of_space) {
            directory.files.delete(self.filter_present(directory, logs)?.into_iter(), self.env.random())?;
        }
        unlisted
    }

    /// Removes every `*-delete` subdirectory. This may take minutes.
    pub(super) async fn remove_deleted_logs(&self, at: DirectoryIndex) {
        let _removing = self.directory(at).removing.lock().await;
        let remove = |replicas: &Self, directory: &Directory| {
            let (disk, path) = (replicas.env.disk(), directory.path());
            let mut deleted =
                disk.list(path)?.into_iter().filter(|entry| entry.is_dir && entry.name.ends_with("-delete"));
            deleted.try_for_each(|entry| disk.remove(&path.join(entry.name)))
        };
        self.retry_in_directory(at, remove).await;
    }

    /// Returns whether the checkpoints were written.
    pub(super) async fn try_checkpoint(&self, at: DirectoryIndex) -> bool {
        let write = |replicas: &Self, directory: &Directory| {
            let _listing = directory.listing.lock();
            replicas.write_checkpoints(directory)
        };
        let _turn = self.directory(at).checkpointing.lock().await;
        self.in_directory(at, write).await.is_some()
    }

    /// Returns once each of `directories` has its checkpoints, or has failed.
    pub(super) async fn checkpoint_in(&self, directories: BTreeSet<DirectoryIndex>) {
        join_all(directories.into_iter().map(async |at| {
            while !self.try_checkpoint(at).await && !self.directory(at).is_offline() {
                sleep(RETRY_INTERVAL).await;
            }
        }))
        .await;
    }

    /// The caller holds the directory's `listing`.
    pub(super) fn write_checkpoints(&self, directory: &Directory) -> io::Result<()> {
        let progress = |partition: &Arc<Partition>| {
            let replica = partition.lock();
            (replica.directory == directory.index).then(|| Progress {
                name: partition.name.clone(),
                start_offset: replica.log.start_offset(),
                // A log that is found to end below this has lost records.
                high_watermark: replica.high_watermark.min(replica.counted()),
                recovery_point: replica.log.recovery_point(),
            })
        };
        let mut listed: Vec<_> = self.hosted.load().partitions.values().filter_map(progress).collect();
        listed.extend(directory.left_behind.lock().values().map(|(_, progress)| progress.clone()));
        directory.files.checkpoint(&listed)
    }

    /// Stops serving, and leaves the directories as a clean stop of Kafka does.
    pub(crate) async fn close(&self) {
        let mut closed = self.closed.lock().await;
        *closed = true;
        let partitions: Vec<_> = self.hosted.load().partitions.values().cloned().collect();
        let retire = |partition: &Arc<Partition>| {
            let mut replica = partition.lock();
            replica.retire();
            replica.future.clone()
        };
        let futures: Vec<_> = partitions.iter().filter_map(retire).collect();
        let mut groups = group_by_directory(partitions);
        let flushes = self.online().map(|directory| {
            let (at, partitions) = (directory.index, groups.remove(&directory.index).unwrap_or_default());
            let futures = futures.iter().filter(|future| future.directory == at).cloned().collect();
            let flush = move |replicas: &Self, partition: Arc<Partition>| {
                let _maintenance = partition.maintenance.lock();
                let at = partition.lock().directory;
                replicas.attempt(at, |_| flush_with(&partition, Log::begin_close))
            };
            let close_future =
                move |replicas: &Self, future: Arc<FutureReplica>| replicas.attempt(at, |_| future.close());
            self.unless_stalled(at, async move {
                let mut outcomes = self.in_parallel(at, futures, close_future).await;
                outcomes.extend(self.in_parallel(at, partitions, flush).await);
                (at, !outcomes.contains(&None) && self.try_checkpoint(at).await)
            })
        });
        let flushed: Vec<_> = join_all(flushes).await.into_iter().flatten().collect();
        // Any journal may cover an unflushed log, since a handover involves two directories.
        if flushed.iter().any(|&(at, is_flushed)| !is_flushed && !self.directory(at).is_offline()) {
            return tracing::warn!("stopping with unflushed logs for lack of a resource: the next start recovers them");
        }
        let close = |replicas: &Self, directory: &Directory| directory.files.close(replicas.whole_epoch());
        join_all(flushed.into_iter().map(|(at, _)| self.unless_stalled(at, self.in_directory(at, close)))).await;
    }
}

/// Moves a log's recovery point to its end. The caller holds `maintenance`.
pub(super) fn flush(partition: &Partition) -> io::Result<()> {
    flush_with(partition, Log::begin_flush)
}

fn flush_with(partition: &Partition, begin: fn(&mut Log) -> ottla_log::Flush) -> io::Result<()> {
    let flush = {
        let mut replica = partition.lock();
        replica.unflushed_bytes = 0;
        begin(&mut replica.log)
    };
    let outcome = flush.run();
    let mut replica = partition.lock();
    if outcome.is_err() {
        replica.log.abort_flush(flush);
        return outcome;
    }
    replica.log.finish_flush(&flush);
    replica.note_durable(flush.end_offset());
    Ok(())
}
