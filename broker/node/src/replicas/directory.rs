//! The broker's log directories. Each syncs by itself, and fails by itself while the others serve (KIP-858).

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures::future::join_all;
use ottla_log::{FutureLog, LoadedLog, LogDir, MissingLogs, Progress, is_out_of_space, is_resource_error};
use ottla_protocol::{BrokerEpoch, DirectoryId, ErrorCode, PartitionId, TopicPartition};
use ottla_settings::NodeSettings;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::Replicas;
use super::queue::{Queue, Work};
use super::space::Headroom;
use super::syncer::Syncer;
use super::watchers::News;
use crate::Env;
use crate::env::now;
use crate::metrics::{DirectoryMetrics, Latency};
use crate::storage::{Identity, StorageError};

/// Between the attempts of a job that has failed with a resource error.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// Leaves most of the disk threads to the syncs.
const PARALLEL_CUTS_MAX: usize = 4;

/// A directory's place among those that the broker started with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct DirectoryIndex(pub(super) usize);

pub(super) struct Directory {
    pub(super) index: DirectoryIndex,
    pub(super) id: DirectoryId,
    pub(super) files: LogDir,
    /// Held on a disk thread while the checkpoints are written, or a partition that they list comes or goes.
    pub(super) listing: Mutex<()>,
    /// The originals of moves whose target failed as it took over. The next start decides between the two.
    pub(super) left_behind: Mutex<BTreeMap<TopicPartition, (PartitionId, Progress)>>,
    /// Checkpoints queue here, and not on disk threads.
    pub(super) checkpointing: tokio::sync::Mutex<()>,
    syncer: OnceLock<Syncer>,
    pub(super) sync_times: Latency,
    pub(super) headroom: Headroom,
    pub(super) stray_count: AtomicUsize,
    pub(super) to_sync: Queue,
    pub(super) to_sync_deferred: Queue,
    pub(super) to_write_back: Queue,
    pub(super) cut_permits: Semaphore,
    /// Held while the files of deleted logs are removed, so that this takes one disk thread.
    pub(super) removing: tokio::sync::Mutex<()>,
    is_offline: AtomicBool,
    is_stalled: AtomicBool,
    /// When a resource error was last logged.
    warned_at: Mutex<Option<Instant>>,
}

impl Directory {
    fn new(index: DirectoryIndex, id: DirectoryId, files: LogDir) -> Self {
        Self {
            index,
            id,
            files,
            listing: Mutex::default(),
            left_behind: Mutex::default(),
            checkpointing: tokio::sync::Mutex::default(),
            syncer: OnceLock::new(),
            sync_times: Latency::default(),
            headroom: Headroom::default(),
            stray_count: AtomicUsize::new(0),
            to_sync: Queue::new(Work::Sync),
            to_write_back: Queue::new(Work::WriteBack),
            to_sync_deferred: Queue::new(Work::SyncDeferred),
            cut_permits: Semaphore::new(PARALLEL_CUTS_MAX),
            removing: tokio::sync::Mutex::default(),
            is_offline: AtomicBool::new(false),
            is_stalled: AtomicBool::new(false),
            warned_at: Mutex::default(),
        }
    }

    /// From here on Kafka refuses the directory, until we have stopped cleanly.
    pub(super) fn begin(&self, promise: Option<BrokerEpoch>) -> io::Result<()> {
        self.files.begin(promise).map(|journal| _ = self.syncer.set(Syncer::new(journal)))
    }

    pub(super) fn syncer(&self) -> &Syncer {
        self.syncer.get().expect("a directory that could not begin is offline")
    }

    pub(super) fn path(&self) -> &Path {
        self.files.path()
    }

    #[inline]
    pub(super) fn is_offline(&self) -> bool {
        self.is_offline.load(Ordering::Acquire)
    }

    /// Whether its disk hangs. Unlike a failure, that ends when the disk answers.
    #[inline]
    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled.load(Ordering::Acquire)
    }

    /// Takes it offline, unless `error` is a resource error. Returns whether it went offline just now.
    fn handle_error(&self, error: &io::Error) -> bool {
        if !is_resource_error(error) {
            return !self.is_offline.swap(true, Ordering::AcqRel);
        }
        if is_out_of_space(error) {
            self.headroom.note_out_of_space();
        }
        let mut warned_at = self.warned_at.lock();
        if warned_at.is_none_or(|at| now() - at >= WARNING_INTERVAL) {
            *warned_at = Some(now());
            tracing::warn!(path = %self.path().display(), "rejecting or delaying work for lack of a resource: {error}");
        }
        false
    }
}

/// What was found in the directories.
#[derive(Default)]
pub(super) struct Found {
    pub(super) logs: Vec<(DirectoryIndex, LoadedLog)>,
    pub(super) futures: Vec<(DirectoryIndex, FutureLog)>,
    pub(super) missing: Vec<MissingLogs>,
}

pub(crate) struct Loaded {
    pub(super) directories: Vec<Directory>,
    pub(super) found: Found,
    pub(super) offline: watch::Sender<BTreeSet<DirectoryId>>,
    /// The broker's last registration, if every directory is here with all that counted under it (KIP-966).
    pub(crate) whole_since: Option<BrokerEpoch>,
}

/// Recovers the logs, before the broker registers and says whether they are whole.
pub(crate) async fn load(env: &Env, settings: &NodeSettings, identity: &Identity) -> Result<Loaded, StorageError> {
    let loads = identity.log_directories.iter().map(async |claimed| {
        loop {
            let (disk, path) = (env.disk().clone(), claimed.path.clone());
            match env.on_disk(move || LogDir::load(disk, path)).await {
                Err(error) if is_resource_error(&error) => {
                    tracing::warn!(path = %claimed.path.display(), "cannot load the logs yet: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
                outcome => return outcome,
            }
        }
    });
    let (mut directories, mut found, mut epochs) = (Vec::new(), Found::default(), BTreeSet::new());
    for (claimed, outcome) in identity.log_directories.iter().zip(join_all(loads).await) {
        let is_dispensable = settings.log_dirs.len() > 1 && claimed.path != settings.metadata_log_dir;
        let ottla_log::Loaded { dir, logs, futures, missing, whole_since } = match outcome {
            // Files that we do not understand are no fault of the disk, and must not be passed over.
            Err(error) if is_dispensable && error.kind() != io::ErrorKind::Unsupported => {
                tracing::error!("the log directory {} is offline: {error}", claimed.path.display());
                identity.offline.send_modify(|offline| _ = offline.insert(claimed.id));
                continue;
            }
            outcome => outcome?,
        };
        let index = DirectoryIndex(directories.len());
        directories.push(Directory::new(index, claimed.id, dir));
        found.logs.extend(logs.into_iter().map(|log| (index, log)));
        found.futures.extend(futures.into_iter().map(|future| (index, future)));
        found.missing.push(missing);
        epochs.insert(whole_since);
    }
    let whole_since = epochs.pop_first().ok_or(StorageError::NoDirectory)?;
    let whole_since = whole_since.filter(|_| epochs.is_empty() && directories.len() == settings.log_dirs.len());
    let bytes: u64 = found.logs.iter().map(|(_, LoadedLog { log, .. })| log.size()).sum();
    tracing::info!(partitions = found.logs.len(), bytes, whole = whole_since.is_some(), "loaded the logs");
    Ok(Loaded { directories, found, offline: identity.offline.clone(), whole_since })
}

impl Replicas {
    #[inline]
    pub(super) fn directory(&self, index: DirectoryIndex) -> &Directory {
        &self.directories[index.0]
    }

    pub(super) fn online(&self) -> impl Iterator<Item = &Directory> {
        self.directories.iter().filter(|directory| !directory.is_offline())
    }

    pub(crate) fn directory_metrics(&self) -> Vec<DirectoryMetrics> {
        let all = self.online().map(|directory| DirectoryMetrics {
            path: directory.path().to_owned(),
            space: directory.headroom.space(),
            admits_producers: directory.headroom.admits_producers(),
            stray_logs: directory.stray_count.load(Ordering::Relaxed),
            sync_rounds: [&directory.sync_times].into_iter().collect(),
        });
        all.collect()
    }

    /// Counts those of `log.dirs` that were offline from the start too.
    pub(crate) fn offline_directories(&self) -> usize {
        self.settings.log_dirs.len() - self.online().count()
    }

    /// Runs a job that changes a directory, on the disk thread that calls this. `None` if the directory has failed,
    /// now or before, or if the job met a resource error: then the directory stays online.
    pub(super) fn attempt<T>(&self, at: DirectoryIndex, job: impl FnOnce(&Directory) -> io::Result<T>) -> Option<T> {
        let directory = Some(self.directory(at)).filter(|directory| !directory.is_offline())?;
        let outcome = job(directory);
        if let Err(error) = &outcome
            && directory.handle_error(error)
        {
            // The kernel may have dropped what it could not write, so a restart must not claim to be whole.
            let _ = directory.files.vouch(None);
            self.announce_failure(directory, error);
        }
        outcome.ok()
    }

    /// [`Self::attempt`], for a task.
    pub(super) async fn in_directory<T: Send + 'static>(
        &self,
        at: DirectoryIndex,
        job: impl FnOnce(&Self, &Directory) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        self.on_disk_in(at, move |replicas| replicas.attempt(at, |directory| job(replicas, directory))).await
    }

    /// [`Self::in_directory`], repeated after each resource error. `None` if the directory has failed.
    pub(super) async fn retry_in_directory<T: Send + 'static>(
        &self,
        at: DirectoryIndex,
        job: impl Fn(&Self, &Directory) -> io::Result<T> + Clone + Send + 'static,
    ) -> Option<T> {
        loop {
            match self.in_directory(at, job.clone()).await {
                None if !self.directory(at).is_offline() => sleep(RETRY_INTERVAL).await,
                outcome => return outcome,
            }
        }
    }

    /// [`Self::retry_in_directory`] for each that is online, side by side.
    pub(super) async fn in_each_directory(
        &self,
        job: impl Fn(&Self, &Directory) -> io::Result<()> + Clone + Send + 'static,
    ) {
        let jobs: Vec<_> = self.online().map(|it| self.retry_in_directory(it.index, job.clone())).collect();
        join_all(jobs).await;
    }

    pub(super) async fn on_disk_in<T: Send + 'static>(
        &self,
        at: DirectoryIndex,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let replicas = self.clone();
        self.env.on_disk_in(self.directory(at).path(), move || job(&replicas)).await
    }

    /// Drops `work` if the directory is stalled, or once it is. A disk job that `work` has started still runs.
    pub(super) async fn unless_stalled<T>(&self, at: DirectoryIndex, work: impl Future<Output = T>) -> Option<T> {
        let (id, mut stalled) = (self.directory(at).id, self.env.get_stalled_directories().subscribe());
        tokio::select! {
            biased;
            _ = stalled.wait_for(|stalled| stalled.contains(&id)) => None,
            outcome = work => Some(outcome),
        }
    }

    /// If not, a stall of `directory` has the whole broker fenced.
    fn can_serve_without(&self, directory: &Directory) -> bool {
        self.directories.len() > 1 && directory.path() != self.settings.metadata_log_dir
    }

    /// The directory that the controller is to record for a replica in `at`.
    pub(super) fn get_reported_id(&self, at: DirectoryIndex) -> DirectoryId {
        let directory = self.directory(at);
        if directory.is_stalled() && self.can_serve_without(directory) { DirectoryId::LOST } else { directory.id }
    }

    /// Takes a directory offline after a failed write to the page cache, unless that was a resource error. Any lock
    /// may be held.
    pub(super) fn fail(&self, at: DirectoryIndex, error: &io::Error) -> ErrorCode {
        if self.directory(at).handle_error(error) {
            self.announce_failure(self.directory(at), error);
        }
        ErrorCode::KafkaStorageError
    }

    fn announce_failure(&self, directory: &Directory, error: &io::Error) {
        let cause = format!("the log directory {} has failed: {error}", directory.path().display());
        if directory.path() == self.settings.metadata_log_dir || self.online().next().is_none() {
            // The broker has nothing left to serve, or soon no metadata, and stopping hands its partitions over soonest.
            return self.env.halt(cause);
        }
        tracing::error!("{cause}. Its replicas are offline until the broker restarts");
        self.offline.send_modify(|offline| _ = offline.insert(directory.id));
    }
}

/// Does what follows from a failure. The next heartbeat tells the controller.
pub(super) async fn watch_failures(replicas: Replicas) {
    let mut offline = replicas.offline.subscribe();
    while offline.wait_for(|offline| !offline.is_empty()).await.is_ok() {
        // A step takes a replica offline if its directory is.
        replicas.hosted.load_full().partitions.values().for_each(|partition| replicas.step(partition, |_, _| ()));
        replicas.sync_rounds.send_replace(());
        // The failed disk may come back with the promise that it could not withdraw.
        let disown = |_: &Replicas, directory: &Directory| {
            let _listing = directory.listing.lock();
            directory.files.vouch(None)
        };
        let mut pending: Vec<_> = replicas.online().map(|directory| directory.index).collect();
        while let Some(at) = pending.pop() {
            let closed = replicas.closed.lock().await;
            let is_done = *closed
                || replicas.unless_stalled(at, replicas.in_directory(at, disown)).await.flatten().is_some()
                || replicas.directory(at).is_offline();
            drop(closed);
            if !is_done {
                pending.insert(0, at);
                sleep(RETRY_INTERVAL).await;
            }
        }
        let _ = offline.changed().await;
    }
}

/// Reports the replicas of a stalled directory as lost, so that the controller takes them out of the ISR and elects
/// other leaders, and as present again when the disk answers. A directory that a heartbeat has reported as failed could
/// return only with a restart.
pub(super) async fn watch_stalls(replicas: Replicas) {
    let mut receiver = replicas.env.get_stalled_directories().subscribe();
    loop {
        let stalled = receiver.borrow_and_update().clone();
        for directory in &replicas.directories {
            let is_stalled = stalled.contains(&directory.id);
            if directory.is_stalled.swap(is_stalled, Ordering::AcqRel) != is_stalled
                && replicas.can_serve_without(directory)
            {
                let hosted = replicas.hosted.load_full();
                let affected =
                    hosted.partitions.values().filter(|it| it.lock().announced_directory() == directory.index);
                for partition in affected {
                    replicas.report_directory(partition);
                    // Consumers that read from this replica must look for another.
                    replicas.step(partition, |replica, _| replica.watchers.tell(News::Changed));
                }
            }
        }
        replicas.sync_rounds.send_replace(());
        let _ = receiver.changed().await;
    }
}
