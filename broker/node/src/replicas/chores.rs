//! What time alone brings about: lagging followers, flushes, checkpoints and retention.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_log::Retention;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::directory::{Directory, DirectoryIndex};
use super::{Partition, Replica, Replicas, cleaner, scrubber, store, strays, syncer};
use crate::Lane;
use crate::env::now;

const TICK_MIN: Duration = Duration::from_millis(250);
/// With thousands of busy partitions the visits would cost as much as the writes, so each makes the tick this much longer.
const TICK_FOR_EACH: Duration = Duration::from_micros(250);
const SPACE_CHECK: Duration = Duration::from_secs(1);
/// A log that has not been written to for this long gives back its descriptor and its memory.
const REST_AFTER: Duration = Duration::from_secs(10);
/// A recovery reads less than this faster than a flush would write the log's other files.
const FLUSH_BYTES_MIN: u64 = 1 << 20;

pub(super) fn start(replicas: &Replicas) {
    // Each directory has its own tasks, so that a hung disk delays no other.
    let start_directory = |directory: &Directory| {
        let (disk_work, queued) = mpsc::channel(1);
        replicas.env.spawn(Lane::Data, keep_up(replicas.clone(), directory.index, queued));
        replicas.env.spawn(Lane::Data, retain(replicas.clone(), directory.index));
        replicas.env.spawn(Lane::Data, watch_space(replicas.clone(), directory.index));
        replicas.env.spawn(Lane::Data, scrubber::run(replicas.clone(), directory.index));
        disk_work
    };
    replicas.env.spawn(Lane::Data, tend(replicas.clone(), replicas.directories.iter().map(start_directory).collect()));
    replicas.env.spawn(Lane::Data, sync_in_time(replicas.clone()));
    replicas.env.spawn(Lane::Data, expire_sessions(replicas.clone()));
    if replicas.settings.cleaner_enabled {
        cleaner::start(replicas);
    }
}

/// Visits the partitions that are not at rest. It never waits for the disk, since an ISR must shrink in time.
async fn tend(replicas: Replicas, disk_work: Vec<mpsc::Sender<Vec<Arc<Partition>>>>) {
    loop {
        let partitions = replicas.to_tend.take().await;
        let tick = (TICK_FOR_EACH * partitions.len() as u32).min(replicas.settings.replication.lag_time_max / 10);
        for partition in &partitions {
            replicas.step(partition, |replica, now| {
                replica.expire_recent(now);
                replica.waiters.forget_abandoned();
                replica.log.settle_transactions(replica.high_watermark);
                if !replica.is_settled() {
                    replica.watchers.recall_followers();
                }
            });
        }
        // If the disk is busy, those that need it come round again: they are not at rest.
        for (at, partitions) in store::group_by_directory(partitions) {
            let _ = disk_work[at.0].try_send(partitions);
        }
        sleep(tick.max(TICK_MIN)).await;
    }
}

/// Holds logs to their `flush.ms`.
async fn sync_in_time(replicas: Replicas) {
    loop {
        for partition in replicas.to_sync_later.take().await {
            replicas.step(&partition, |replica, now| {
                if replica.sync_deadline().is_some_and(|deadline| now >= deadline) {
                    replica.owe_sync();
                }
            });
        }
        sleep(TICK_MIN).await;
    }
}

/// Flushes, puts idle logs to rest, and saves the checkpoints.
async fn keep_up(replicas: Replicas, at: DirectoryIndex, mut busy: mpsc::Receiver<Vec<Arc<Partition>>>) {
    let settings = &replicas.settings;
    let (mut flushed_at, mut checkpointed_at) = (now(), now());
    while let Some(partitions) = busy.recv().await {
        let is_periodic = now() - flushed_at >= settings.recovery_point_checkpoint_interval;
        let needs_flush = |replica: &Replica| {
            let is_due = is_periodic || is_idle(replica, now());
            replica.log.needs_flush() || is_due && replica.unflushed_bytes >= FLUSH_BYTES_MIN
        };
        let those = |wanted: &dyn Fn(&Replica) -> bool| -> Vec<_> {
            partitions.iter().filter(|partition| wanted(&partition.lock())).cloned().collect()
        };
        let (to_flush, idle) = (those(&needs_flush), those(&|replica| is_idle(replica, now())));
        let is_written = partitions.iter().any(|partition| partition.lock().written_at.is_some());
        let has_moved = !to_flush.is_empty() || !idle.is_empty();
        replicas.maintain(to_flush, store::flush).await;
        replicas.maintain(idle, rest).await;
        if is_periodic {
            flushed_at = now();
        }
        if has_moved || is_written && now() - checkpointed_at >= settings.replication.high_watermark_checkpoint_interval
        {
            replicas.try_checkpoint(at).await;
            checkpointed_at = now();
        }
    }
}

fn is_idle(replica: &Replica, now: Instant) -> bool {
    replica.written_at.is_some_and(|at| now - at >= REST_AFTER)
}

fn rest(partition: &Partition) -> io::Result<()> {
    syncer::sync(partition)?;
    let mut replica = partition.lock();
    // One whose flush has failed must be visited again.
    if is_idle(&replica, now()) && !replica.log.needs_flush() {
        replica.log.rest();
        replica.written_at = None;
    }
    Ok(())
}

async fn watch_space(replicas: Replicas, at: DirectoryIndex) {
    loop {
        sleep(SPACE_CHECK).await;
        replicas.in_directory(at, measure_space).await;
        if replicas.directory(at).headroom.take_pressure() {
            // Now, and not at the next check of retention, which may be minutes away.
            replicas.in_directory(at, expire).await;
        }
    }
}

pub(super) fn measure_space(replicas: &Replicas, directory: &Directory) -> io::Result<()> {
    let (space, path) = (replicas.env.disk().space(directory.path())?, directory.path().display());
    match directory.headroom.measured(space) {
        Some(true) => tracing::warn!(%path, free_bytes = space.free, "the disk is nearly full: refusing writes"),
        Some(false) => tracing::info!(%path, free_bytes = space.free, "the disk has room again"),
        None => {}
    }
    Ok(())
}

async fn expire_sessions(replicas: Replicas) {
    loop {
        sleep(replicas.settings.retention_check_interval).await;
        replicas.sessions.expire(now());
    }
}

async fn retain(replicas: Replicas, at: DirectoryIndex) {
    loop {
        replicas.in_directory(at, strays::delete_obsolete_strays).await;
        sleep(replicas.settings.retention_check_interval).await;
        replicas.in_directory(at, expire).await;
    }
}

fn expire(replicas: &Replicas, directory: &Directory) -> io::Result<()> {
    let producer_expiration = replicas.settings.producer_id_expiration(&replicas.hosted.load().image);
    let (wall, hosted) = (replicas.env.wall_clock(), replicas.hosted.load_full());
    for partition in hosted.partitions.values().filter(|partition| partition.lock().directory == directory.index) {
        replicas.step(partition, |replica, now| {
            if !replica.has_log() {
                return;
            }
            let retention = Retention { age: replica.settings.retention_time, bytes: replica.settings.retention_bytes };
            replica.log.expire_producers(wall, producer_expiration);
            let checked = replica.log.check_future_timestamps(wall);
            let start = replica.log.expired_below(retention, wall, replica.high_watermark);
            // The closed segments first: to expire the active one takes a new file, for which there may be no space.
            let advanced = replica.advance_start(start.min(replica.log.get_active_base_offset()), now);
            if let Err(error) = advanced.and_then(|()| replica.advance_start(start, now)).and(checked) {
                replicas.fail(replica.directory, &error);
            }
            if replica.log.needs_flush() {
                replica.written_at.get_or_insert(now);
            }
        });
    }
    Ok(())
}
