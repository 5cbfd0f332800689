//! The scrubber reads every log at a bounded rate, so that damage is found while the other replicas are intact.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ottla_log::{CheckOutcome, is_resource_error};
use ottla_protocol::Offset;
use tokio::time::sleep;

use super::directory::DirectoryIndex;
use super::{Partition, Replicas, store};

/// A disk thread reads this much at a time.
const CHUNK_BYTES: u64 = 1 << 20;
/// Opening a log's files costs about as much as reading this, which bounds the CPU among thousands of small logs.
const COST_BYTES_MIN: u64 = 256 << 10;
/// Segments that Kafka or an earlier release wrote are read this many times as fast, since compaction waits for them.
const UNVERIFIED_SPEEDUP: u64 = 8;

pub(super) async fn run(replicas: Replicas, at: DirectoryIndex) {
    let bytes_per_second = replicas.settings.scrub_bytes_per_second;
    while !replicas.directory(at).is_offline() {
        let mut partitions = list_partitions(&replicas, at);
        partitions.sort_by_key(|partition| !partition.lock().settings.compact);
        for partition in partitions {
            scrub_segments(&replicas, &partition, true, bytes_per_second.saturating_mul(UNVERIFIED_SPEEDUP)).await;
        }
        sleep(replicas.settings.scrub_interval).await;
        let mut partitions = list_partitions(&replicas, at);
        // A broker that restarts more often than a pass takes still gets to every log.
        let first_index = replicas.env.random().checked_rem(partitions.len() as u128).unwrap_or(0);
        partitions.rotate_left(first_index as usize);
        for partition in partitions {
            scrub_files(&replicas, &partition).await;
            scrub_segments(&replicas, &partition, false, bytes_per_second).await;
        }
        replicas.integrity_meters.scrub_passes.fetch_add(1, Relaxed);
    }
}

fn list_partitions(replicas: &Replicas, at: DirectoryIndex) -> Vec<Arc<Partition>> {
    replicas.hosted.load().partitions.values().filter(|partition| partition.lock().directory == at).cloned().collect()
}

async fn scrub_segments(
    replicas: &Replicas,
    partition: &Arc<Partition>,
    is_unverified_only: bool,
    bytes_per_second: u64,
) {
    let segments: Vec<_> = partition.lock().log.list_segments().collect();
    for (base, _) in segments.into_iter().filter(|&(_, is_verified)| !(is_verified && is_unverified_only)) {
        if partition.lock().log.list_suspect_segments().any(|suspect| suspect == base) {
            continue;
        }
        if let Some(CheckOutcome::Retry) = replicas.check_segment(partition, base, Some(bytes_per_second)).await
            && partition.lock().log.list_suspect_segments().next().is_none()
        {
            replicas.check_segment(partition, base, Some(bytes_per_second)).await;
        }
        if partition.lock().log.list_suspect_segments().next().is_some() {
            replicas.to_repair.push(partition);
        }
    }
}

async fn scrub_files(replicas: &Replicas, partition: &Arc<Partition>) {
    let (target, at) = (partition.clone(), partition.lock().directory);
    let check = move |_: &Replicas| -> io::Result<usize> {
        let _maintenance = target.maintenance.lock();
        let check = Some(target.lock()).filter(|it| it.has_log() && !it.log.needs_flush());
        let Some(check) = check.map(|replica| replica.log.begin_file_check()) else { return Ok(0) };
        let damaged = check.run()?;
        Ok(target.lock().log.finish_file_check(damaged))
    };
    match replicas.on_disk_in(at, check).await {
        Ok(0) => {}
        Ok(file_count) => {
            tracing::warn!(partition = %partition.name, file_count, "rewriting damaged files of the log");
            replicas.integrity_meters.damaged_files.fetch_add(file_count as u64, Relaxed);
            replicas.maintain(vec![partition.clone()], store::flush).await;
        }
        Err(error) => report_failure(partition, &error),
    }
}

fn report_failure(partition: &Partition, error: &io::Error) {
    if !is_resource_error(error) && !partition.lock().is_gone() {
        tracing::error!(partition = %partition.name, "cannot check the log: {error}");
    }
}

impl Replicas {
    /// Reads the segment at `base` from end to end, and flushes what that has rebuilt. `None` if it could not.
    pub(super) async fn check_segment(
        &self,
        partition: &Arc<Partition>,
        base: Offset,
        bytes_per_second: Option<u64>,
    ) -> Option<CheckOutcome> {
        let (at, mut check, was_verified) = {
            let replica = Some(partition.lock()).filter(|replica| replica.has_log())?;
            let was_verified = replica.log.list_segments().any(|segment| segment == (base, true));
            (replica.directory, replica.log.begin_check(base)?, was_verified)
        };
        loop {
            let (start, has_more);
            start = check.get_checked_bytes();
            (has_more, check) = self.on_disk_in(at, move |_| (check.run(CHUNK_BYTES), check)).await;
            let bytes = check.get_checked_bytes() - start;
            self.integrity_meters.checked_bytes.fetch_add(bytes, Relaxed);
            if let Some(rate) = bytes_per_second {
                sleep(Duration::from_secs_f64(bytes.max(COST_BYTES_MIN) as f64 / rate as f64)).await;
            }
            if !has_more.inspect_err(|error| report_failure(partition, error)).ok()? {
                break;
            }
        }
        if check.is_intact() {
            return Some(CheckOutcome::Intact);
        }
        let target = partition.clone();
        let finish = move |replicas: &Self| {
            let _maintenance = target.maintenance.lock();
            replicas.step(&target, |replica, now| {
                let outcome = replica.has_log().then(|| replica.log.finish_check(check))?;
                replica.written_at.get_or_insert(now);
                outcome.inspect_err(|error| _ = replicas.fail(replica.directory, error)).ok()
            })
        };
        let outcome = self.on_disk_in(at, finish).await?;
        if was_verified && matches!(outcome, CheckOutcome::Reindexed) {
            tracing::warn!(partition = %partition.name, segment = %base, "rebuilt the indexes of a segment");
            self.integrity_meters.damaged_files.fetch_add(1, Relaxed);
        }
        if matches!(outcome, CheckOutcome::Reindexed | CheckOutcome::Retry) {
            self.maintain(vec![partition.clone()], store::flush).await;
        }
        Some(outcome)
    }
}
