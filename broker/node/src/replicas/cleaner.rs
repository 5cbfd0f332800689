//! The cleaner: compacts one log at a time, the dirtiest first, so that it needs memory for one log's keys.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_log::{Cleaning, Compaction, find_failed_segment, is_resource_error};
use ottla_protocol::{Offset, PartitionId, TopicPartition};
use tokio::time::sleep;

use super::directory::{Directory, DirectoryIndex, RETRY_INTERVAL};
use super::{Partition, Replica, Replicas, store};
use crate::Lane;
use crate::env::now;

/// A log that could not be cleaned is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_mins(10);
/// The same after a resource error.
const RESOURCE_RETRY_AFTER: Duration = Duration::from_mins(1);
/// Kafka takes a backoff of zero, and spins.
const BACKOFF_MIN: Duration = Duration::from_millis(10);

/// Each directory has one, so that a hung disk delays no other.
struct Cleaner {
    replicas: Replicas,
    at: DirectoryIndex,
    /// Shared by all, and held through a cleaning.
    memory_permit: Arc<tokio::sync::Mutex<()>>,
    retry_at: BTreeMap<PartitionId, Instant>,
    /// What the directory's checkpoint file says, once we have written it.
    checkpointed: Option<BTreeMap<TopicPartition, Offset>>,
}

pub(super) fn start(replicas: &Replicas) {
    let memory_permit = Arc::<tokio::sync::Mutex<()>>::default();
    for at in replicas.directories.iter().map(|directory| directory.index) {
        let (memory_permit, retry_at) = (memory_permit.clone(), BTreeMap::new());
        let mut cleaner = Cleaner { replicas: replicas.clone(), at, memory_permit, retry_at, checkpointed: None };
        replicas.env.spawn(Lane::Data, async move {
            loop {
                if !cleaner.round().await {
                    let backoff = cleaner.replicas.settings.cleaner_backoff(&cleaner.replicas.hosted.load().image);
                    sleep(backoff.max(BACKOFF_MIN)).await;
                }
            }
        });
    }
}

/// `None` for a log that must not be compacted now. A move could copy a value and then miss its tombstone.
fn policy(replica: &Replica) -> Option<Compaction> {
    let settings = &replica.settings;
    (settings.compact && replica.has_log() && replica.future.is_none()).then_some(Compaction {
        delete_retention: settings.delete_retention,
        lag_min: settings.compaction_lag_min,
        lag_max: settings.compaction_lag_max,
        dirty_ratio_min: settings.dirty_ratio_min,
    })
}

impl Cleaner {
    /// Cleans each log that is due. Returns whether one has more to do than fitted in memory.
    async fn round(&mut self) -> bool {
        let at = self.at;
        self.retry_at.retain(|_, retry_at| now() < *retry_at);
        let unflushed = self.replicas.on_disk_in(at, move |replicas| close_overdue_segments(replicas, at)).await;
        self.replicas.maintain(unflushed, store::flush).await;
        let mut has_more = false;
        for partition in self.due() {
            let (began, before) = (now(), partition.lock().log.clean_below());
            let outcome = self.clean_with_permit(&partition).await;
            partition.lock().is_cleaning = false;
            match outcome {
                Ok(()) => {
                    let (after, bytes) = {
                        let log = &partition.lock().log;
                        (log.clean_below(), log.size())
                    };
                    tracing::info!(partition = %partition.name, below = %after, bytes, took = ?now() - began, "compacted");
                    has_more |= after > before && self.dirtiness(&partition).is_some();
                }
                Err(error) if find_failed_segment(&error).is_some() => {
                    _ = self.replicas.handle_read_error(&partition, &error)
                }
                // Retention, a truncation or a deletion took files from under it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if is_resource_error(&error) => {
                    tracing::warn!(partition = %partition.name, "cannot compact the log yet: {error}");
                    self.retry_at.insert(partition.id, now() + RESOURCE_RETRY_AFTER);
                }
                Err(error) => {
                    tracing::error!(partition = %partition.name, "cannot compact the log: {error}");
                    self.retry_at.insert(partition.id, now() + RETRY_AFTER);
                }
            }
        }
        self.checkpoint().await;
        has_more
    }

    fn dirtiness(&self, partition: &Partition) -> Option<f64> {
        let replica = partition.lock();
        let policy =
            policy(&replica).filter(|_| replica.directory == self.at && !self.retry_at.contains_key(&partition.id))?;
        replica.log.cleaning_due(&policy, self.replicas.env.wall_clock(), replica.high_watermark)
    }

    fn due(&self) -> Vec<Arc<Partition>> {
        let hosted = self.replicas.hosted.load();
        let mut due: Vec<_> =
            hosted.partitions.values().filter_map(|each| Some((self.dirtiness(each)?, each))).collect();
        due.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        due.into_iter().map(|(_, partition)| partition.clone()).collect()
    }

    fn begin(&self, partition: &Partition) -> Option<Cleaning> {
        let memory_bytes = self.replicas.settings.cleaner_memory_bytes(&self.replicas.hosted.load().image);
        let mut replica = partition.lock();
        let (policy, wall) =
            (policy(&replica).filter(|_| replica.directory == self.at)?, self.replicas.env.wall_clock());
        let mut cleaning = replica.log.begin_cleaning(&policy, wall, replica.high_watermark, memory_bytes)?;
        cleaning.set_reserve(self.replicas.directory(self.at).headroom.get_reserve_bytes());
        replica.is_cleaning = true;
        Some(cleaning)
    }

    /// Gives the permit up early if the directory stalls.
    async fn clean_with_permit(&self, partition: &Arc<Partition>) -> io::Result<()> {
        let mut cleaning = pin!(self.clean(partition));
        loop {
            let permit = self.memory_permit.lock().await;
            if let Some(outcome) = self.replicas.unless_stalled(self.at, &mut cleaning).await {
                return outcome;
            }
            drop(permit);
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn clean(&self, partition: &Arc<Partition>) -> io::Result<()> {
        let mut cleaning = self.begin(partition);
        while let Some(job) = cleaning {
            let target = partition.clone();
            cleaning = self.replicas.on_disk_in(self.at, move |_| take_turn(&target, job)).await?;
            // At once, so that the disk holds no more than one segment twice.
            while partition.lock().log.needs_flush()
                && !self.replicas.maintain(vec![partition.clone()], store::flush).await.is_empty()
            {
                sleep(RETRY_INTERVAL).await;
            }
        }
        Ok(())
    }

    async fn checkpoint(&mut self) {
        let get_progress = |partition: &Arc<Partition>| {
            let replica = partition.lock();
            let clean_below = Some(replica.log.clean_below()).filter(|&offset| offset > Offset(0));
            clean_below.filter(|_| replica.directory == self.at).map(|offset| (partition.name.clone(), offset))
        };
        let progress: BTreeMap<_, _> =
            self.replicas.hosted.load().partitions.values().filter_map(get_progress).collect();
        if self.checkpointed.as_ref() != Some(&progress) {
            let write =
                move |_: &_, directory: &Directory| directory.files.checkpoint_cleaning(&progress).map(|()| progress);
            self.checkpointed = self.replicas.in_directory(self.at, write).await;
        }
    }
}

/// Gives the cleaning back unless it is over.
fn take_turn(partition: &Partition, mut cleaning: Cleaning) -> io::Result<Option<Cleaning>> {
    if !cleaning.run()? {
        return Ok(None);
    }
    let mut replica = partition.lock();
    if policy(&replica).is_none() {
        drop(replica);
        return cleaning.abandon().map(|()| None);
    }
    replica.log.advance_cleaning(&mut cleaning);
    Ok(Some(cleaning))
}

/// Returns the compacted logs that have closed segments to flush.
fn close_overdue_segments(replicas: &Replicas, at: DirectoryIndex) -> Vec<Arc<Partition>> {
    let (wall, mut unflushed) = (replicas.env.wall_clock(), Vec::new());
    for partition in replicas.hosted.load_full().partitions.values() {
        let mut replica = partition.lock();
        let Some(policy) = policy(&replica).filter(|_| replica.directory == at) else { continue };
        if let Err(error) = replica.log.roll_if_overdue(&policy, wall) {
            replicas.fail(replica.directory, &error);
        } else if replica.log.has_unflushed_segments() {
            // Or it would never be put to rest again, and keep its new file open.
            replica.written_at = Some(now());
            unflushed.push(partition.clone());
        }
    }
    unflushed
}
