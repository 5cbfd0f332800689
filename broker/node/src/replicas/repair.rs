//! Repairs a damaged segment with the same batches from the other replicas.
//!
//! Offsets are given up only when every other replica has answered that it lacks them too.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ottla_log::{CheckOutcome, Loss, SegmentRepair, find_failed_segment, is_out_of_space, is_resource_error};
use ottla_protocol::{ErrorCode, Offset, PartitionId, TopicPartition};
use tokio::time::sleep;

use super::peer_reader::{PeerBatches, PeerReader, parse_headers};
use super::watchers::News;
use super::{Partition, Replica, Replicas, store};
use crate::env::now;

/// Between passes over the suspect segments.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After a failure that has cost a read of the whole segment.
const RETRY_BACKOFF: Duration = Duration::from_secs(5);

impl Replicas {
    /// A failed read harms only its reader, who tries again. The segment that caused it is checked and repaired.
    pub(super) fn handle_read_error(&self, partition: &Arc<Partition>, error: &io::Error) -> ErrorCode {
        let mark_suspect =
            |base| Some(partition.lock()).is_some_and(|mut it| it.has_log() && it.log.mark_suspect(base));
        match find_failed_segment(error) {
            Some(base) if mark_suspect(base) => self.to_repair.push(partition),
            None if error.kind() != io::ErrorKind::NotFound && !is_resource_error(error) => {
                tracing::error!(partition = %partition.name, "cannot read the log: {error}");
            }
            // Retention, compaction or a truncation has taken the file, or a resource is short. The disk is healthy.
            _ => return ErrorCode::NotLeaderOrFollower,
        }
        ErrorCode::KafkaStorageError
    }

    pub(super) fn report_lost_offsets(&self, partition: &TopicPartition, offsets: Range<Offset>) {
        self.integrity_meters.lost_offsets.fetch_add((offsets.end - offsets.start) as u64, Relaxed);
        let offsets = format_args!("{}..{}", offsets.start, offsets.end);
        tracing::error!(%partition, %offsets, "records are lost: no replica has them, and consumers skip their offsets");
    }
}

/// A repair that has begun.
struct Job {
    repair: Box<SegmentRepair>,
    missing: Vec<Range<Offset>>,
    /// The highest log start offset of any replica. What is missing below it has expired.
    log_start_offset: Offset,
}

enum Pending {
    /// A peer that may have the batches gives no answer.
    Waiting(Job),
    FailedAt(Instant),
}

pub(super) async fn run(replicas: Replicas) {
    let mut pending = BTreeMap::<(PartitionId, Offset), Pending>::new();
    loop {
        let partitions = replicas.to_repair.take().await;
        let mut peers = PeerReader::new(&replicas);
        for partition in partitions {
            // A cleaning that began before the damage was found writes files of the same names.
            if !partition.lock().is_cleaning {
                repair_partition(&replicas, &mut peers, &partition, &mut pending).await;
            }
            let mut replica = partition.lock();
            let is_suspect = !replica.has_log() || replica.log.needs_repair();
            replica.integrity.damaged_since.take_if(|_| !is_suspect);
            if is_suspect && !replica.is_gone() || pending.keys().any(|(id, _)| *id == partition.id) {
                replicas.to_repair.push(&partition);
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn repair_partition(
    replicas: &Replicas,
    peers: &mut PeerReader<'_>,
    partition: &Arc<Partition>,
    pending: &mut BTreeMap<(PartitionId, Offset), Pending>,
) {
    let mut earlier: BTreeMap<_, _> = pending.extract_if(.., |(id, _), _| *id == partition.id).collect();
    // An incomplete replica may yet fetch its log again.
    let replica = Some(partition.lock()).filter(|it| it.has_log() && it.integrity.incomplete.is_none());
    let suspects: Vec<_> = replica.map(|it| it.log.list_suspect_segments().collect()).unwrap_or_default();
    for base in suspects {
        let key = (partition.id, base);
        let job = match earlier.remove(&key) {
            Some(Pending::FailedAt(at)) if now() - at < RETRY_BACKOFF => Err(Some(Pending::FailedAt(at))),
            Some(Pending::Waiting(job)) if job.repair.is_current(&partition.lock().log) => Ok(job),
            Some(Pending::Waiting(job)) => {
                discard(replicas, partition, job).await;
                Err(None)
            }
            _ => begin_repair(replicas, partition, base).await,
        };
        let state = match job {
            Ok(job) => run_repair(replicas, peers, partition, base, job).await,
            Err(state) => state,
        };
        pending.extend(state.map(|state| (key, state)));
    }
    for state in earlier.into_values() {
        if let Pending::Waiting(job) = state {
            discard(replicas, partition, job).await;
        }
    }
    if is_ready_to_rederive(&partition.lock()) {
        replicas.maintain(vec![partition.clone()], rederive_producers).await;
    }
}

fn is_ready_to_rederive(replica: &Replica) -> bool {
    replica.has_log()
        && replica.integrity.incomplete.is_none()
        && replica.log.get_first_unproven().is_some()
        && replica.log.list_suspect_segments().next().is_none()
}

/// A marker may have been among the batches that were repaired.
fn rederive_producers(partition: &Partition) -> io::Result<()> {
    store::flush(partition)?;
    let mut replica = partition.lock();
    if is_ready_to_rederive(&replica) {
        replica.log.rederive_producers()?;
        // The last stable offset may have risen.
        replica.watchers.tell(News::Committed);
    }
    drop(replica);
    store::flush(partition)
}

/// The error is the segment's state if there is nothing to repair now.
async fn begin_repair(replicas: &Replicas, partition: &Arc<Partition>, base: Offset) -> Result<Job, Option<Pending>> {
    let outcome = replicas.check_segment(partition, base, None).await.ok_or(Some(Pending::FailedAt(now())))?;
    let CheckOutcome::Damaged(mut repair) = outcome else { return Err(None) };
    let missing: Vec<_> = repair.list_missing().collect();
    let mut replica = partition.lock();
    repair.set_reserve(replicas.directory(replica.directory).headroom.get_reserve_bytes() / 2);
    if replica.integrity.damaged_since.is_none() {
        let count: i64 = missing.iter().map(|offsets| offsets.end - offsets.start).sum();
        tracing::warn!(partition = %partition.name, segment = %base, missing_offset_count = count, "the segment is damaged");
        replica.integrity.damaged_since = Some(now());
        replicas.to_resolve.push(partition);
    }
    Ok(Job { repair, missing, log_start_offset: replica.log.start_offset() })
}

async fn run_repair(
    replicas: &Replicas,
    peers: &mut PeerReader<'_>,
    partition: &Arc<Partition>,
    base: Offset,
    job: Job,
) -> Option<Pending> {
    let (job, outcome) = rewrite_segment(replicas, peers, partition, job).await;
    let is_compacted = partition.lock().settings.compact;
    let may_differ = !job.repair.is_exact() && (is_compacted || job.missing.is_empty());
    let may_install = match outcome {
        Ok(false) => return Some(Pending::Waiting(job)),
        Ok(true) if may_differ && job.repair.get_lost().is_empty() => {
            let has_no_source = refetch_log(replicas, peers, partition, base).await == Some(false);
            // No replica is intact, so this is the best copy that there can be.
            let missing = job.missing.iter().filter(|_| has_no_source).cloned();
            missing.for_each(|offsets| replicas.report_lost_offsets(&partition.name, offsets));
            has_no_source
        }
        Ok(true) => true,
        Err(error) => {
            tracing::warn!(partition = %partition.name, segment = %base, "cannot repair the segment yet: {error}");
            if is_out_of_space(&error) {
                refetch_log(replicas, peers, partition, base).await;
            }
            false
        }
    };
    if may_install {
        install(replicas, partition, base, job).await;
        return None;
    }
    discard(replicas, partition, job).await;
    Some(Pending::FailedAt(now()))
}

/// Returns whether the new segment is finished. If not, it has to wait for a peer.
async fn rewrite_segment(
    replicas: &Replicas,
    peers: &mut PeerReader<'_>,
    partition: &Partition,
    mut job: Job,
) -> (Job, io::Result<bool>) {
    let (at, is_compacted) = Some(partition.lock()).map(|it| (it.directory, it.settings.compact)).unwrap();
    while let Some(missing) = { job.repair.list_missing().next() } {
        let (mut answers, mut have_all_answered) = (Vec::<PeerBatches>::new(), true);
        for peer in peers.list_peers(partition.id) {
            let answer = peers.read_intact(peer, partition.id, missing.start).await;
            let is_exact = answer.iter().any(|it| job.repair.find_first_usable(&it.bytes) == Some(missing.start));
            have_all_answered &= answer.is_some();
            answers.extend(answer);
            if is_exact {
                break;
            }
        }
        job.log_start_offset = answers.iter().map(|it| it.log_start_offset).fold(job.log_start_offset, Offset::max);
        let is_beyond =
            |it: &PeerBatches| parse_headers(&it.bytes).next().is_some_and(|it| it.base_offset >= missing.end);
        // A topic may have been compacted under an earlier policy.
        let is_gap = (is_compacted || have_all_answered && job.repair.may_be_gap()) && answers.iter().any(is_beyond);
        let usable = answers.into_iter().filter_map(|it| Some((job.repair.find_first_usable(&it.bytes)?, it.bytes)));
        let step = match usable.min_by_key(|(first, _)| *first) {
            Some((first, bytes)) if first == missing.start || is_compacted => Step::Supply(bytes),
            None if is_gap => Step::PassGap(missing.end),
            best if have_all_answered => Step::Skip(best.map_or(missing.end, |(first, _)| first)),
            _ => return (job, Ok(false)),
        };
        let outcome;
        (outcome, job) = replicas.on_disk_in(at, move |_| (step.run(&mut job.repair), job)).await;
        if let Err(error) = outcome {
            return (job, Err(error));
        }
    }
    let finish = move |_: &Replicas| {
        let outcome = job.repair.advance().and_then(|_| job.repair.finish());
        (job, outcome.map(|()| true))
    };
    replicas.on_disk_in(at, finish).await
}

/// What to do about the next missing offsets.
enum Step {
    Supply(Vec<u8>),
    PassGap(Offset),
    Skip(Offset),
}

impl Step {
    fn run(self, repair: &mut SegmentRepair) -> io::Result<()> {
        repair.advance()?;
        match self {
            Self::Supply(bytes) => return repair.supply(&bytes),
            Self::Skip(end) => return repair.skip_to(end),
            Self::PassGap(end) => repair.advance_missing(end),
        }
        Ok(())
    }
}

/// Has the log fetched again from `base` on, or all of it if it is compacted, provided that a complete peer can serve
/// all of its own. Returns whether it did, or `None` if that may yet become possible.
async fn refetch_log(
    replicas: &Replicas,
    peers: &mut PeerReader<'_>,
    partition: &Arc<Partition>,
    base: Offset,
) -> Option<bool> {
    let mut outcome = Some(false);
    for peer in peers.list_peers(partition.id) {
        let can_serve = peers.can_serve_all(peer, partition.id).await;
        let described = replicas.hosted.load().image.partition(partition.id)?.clone();
        if can_serve == Some(true) && described.isr.contains(&peer) && !described.is_lost(peer) {
            let loss = {
                let replica = partition.lock();
                let intact_below = if replica.settings.compact { replica.log.start_offset() } else { base };
                Loss { intact_below, expected_end: replica.log.end_offset() }
            };
            replicas.integrity_meters.damaged_files.fetch_add(1, Relaxed);
            replicas.mark_incomplete(partition, Some(loss));
            return Some(true);
        }
        outcome = outcome.filter(|_| can_serve == Some(false));
    }
    outcome
}

async fn install(replicas: &Replicas, partition: &Arc<Partition>, base: Offset, job: Job) {
    let (target, at) = (partition.clone(), partition.lock().directory);
    let (lost, log_start_offset) = (job.repair.get_lost().to_vec(), job.log_start_offset);
    let install = move |replicas: &Replicas| {
        let _maintenance = target.maintenance.lock();
        let outcome = replicas.step(&target, |replica, now| {
            replica.written_at.get_or_insert(now);
            if replica.has_log() { replica.log.install_repair(job.repair) } else { Err(job.repair) }
        });
        outcome.map_err(|repair| repair.discard())
    };
    if replicas.on_disk_in(at, install).await.is_err() {
        return;
    }
    tracing::warn!(partition = %partition.name, segment = %base, "repaired the segment");
    replicas.integrity_meters.damaged_files.fetch_add(1, Relaxed);
    let unexpired = lost.into_iter().map(|offsets| offsets.start.max(log_start_offset)..offsets.end);
    unexpired.filter(|it| !it.is_empty()).for_each(|offsets| replicas.report_lost_offsets(&partition.name, offsets));
    replicas.maintain(vec![partition.clone()], store::flush).await;
}

async fn discard(replicas: &Replicas, partition: &Partition, job: Job) {
    let at = partition.lock().directory;
    // The next start removes what is left.
    let _ = replicas.on_disk_in(at, move |_| job.repair.discard()).await;
}
