//! A directory's rounds of syncs. All that was written while one round ran shares the next.
//!
//! A large write is synced in its own segment. Small ones are copied to the journal, so that any number of
//! partitions cost one sync between them.
//!
//! A round never takes a partition's `maintenance` lock, which a deletion, a truncation or a segment swap may hold for
//! seconds. A sync that needs the lock, or has met a resource error, is deferred to a task of its own.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ottla_log::{FileRange, Journal, Located, ReadLimit, is_resource_error};
use ottla_protocol::{Offset, PartitionId};
use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use tokio::time::sleep;

use super::directory::{Directory, DirectoryIndex, RETRY_INTERVAL};
use super::{Partition, Replica, Replicas, store};
use crate::Lane;
use crate::env::now;

pub(super) struct Syncer {
    /// Held through a round, on a disk thread.
    turn: Mutex<Turn>,
    /// The logs that the journal's other file has entries for have been synced, so it may be written over.
    may_turn: AtomicBool,
}

struct Turn {
    journal: Journal,
    partitions: FxHashMap<PartitionId, Arc<Partition>>,
}

impl Syncer {
    pub(super) fn new(journal: Journal) -> Self {
        let turn = Mutex::new(Turn { journal, partitions: FxHashMap::default() });
        Self { turn, may_turn: AtomicBool::new(true) }
    }

    /// Commits what a resource error has left in the journal, so that its buffer does not grow meanwhile.
    fn lock_turn(&self) -> io::Result<MutexGuard<'_, Turn>> {
        let mut turn = self.turn.lock();
        turn.journal.commit().map(|()| turn)
    }

    /// Makes sure that no replay brings back what is about to be cut or deleted. The caller holds `maintenance`.
    pub(super) fn void(&self, partitions: &[Arc<Partition>]) -> io::Result<()> {
        // What is not cut loses its cover too. Most of it is synced here, without holding up the rounds.
        partitions.iter().try_for_each(|partition| sync(partition))?;
        let mut turn = self.lock_turn()?;
        for partition in partitions {
            sync(partition)?;
            turn.journal.void(partition.id);
            turn.partitions.remove(&partition.id);
            if !partition.lock().is_gone() {
                // The entry also tells a recovery that a cut may be half done, so its turn must outlast the cut.
                turn.partitions.insert(partition.id, partition.clone());
            }
        }
        turn.journal.commit()
    }

    /// Makes sure that no replay looks for a partition that is durable in another directory now.
    pub(super) fn forget(&self, partition: &Partition) -> io::Result<()> {
        let mut turn = self.lock_turn()?;
        turn.journal.void(partition.id);
        turn.partitions.remove(&partition.id);
        turn.journal.commit()
    }

    /// Returns the partitions of the journal's last turn, if this round ended it.
    fn round(&self, directory: &Directory, partitions: &[Arc<Partition>]) -> io::Result<Option<Vec<Arc<Partition>>>> {
        let turn = &mut *self.lock_turn()?;
        let mut journalled = Vec::new();
        for partition in partitions {
            // One that has outgrown the journal since is left for the next round.
            let Some((batches, offsets)) = small_debt(&partition.lock(), directory.index) else { continue };
            turn.journal.append(partition.id, offsets.start, &batches)?;
            turn.partitions.entry(partition.id).or_insert_with(|| partition.clone());
            journalled.push((partition, offsets.end));
        }
        turn.journal.commit()?;
        journalled.into_iter().for_each(|(partition, end)| partition.lock().note_durable(end));
        self.turn_if_full(turn, directory)
    }

    /// Records how far the segments of `partitions` have been synced. It is evidence for a recovery that finds less,
    /// and not worth a sync of its own. Returns what [`Self::round`] does.
    fn record_synced(
        &self,
        directory: &Directory,
        partitions: &[Arc<Partition>],
    ) -> io::Result<Option<Vec<Arc<Partition>>>> {
        let turn = &mut *self.lock_turn()?;
        for partition in partitions {
            let replica = partition.lock();
            // A cut may have voided the partition's entries already.
            let may_be_cut = replica.fetch_blocker_count > 0 || replica.integrity.incomplete.is_some();
            if replica.directory == directory.index && can_sync_in_round(&replica) && !may_be_cut {
                turn.journal.record_synced(partition.id, replica.durable);
            }
        }
        turn.journal.write()?;
        self.turn_if_full(turn, directory)
    }

    fn turn_if_full(&self, turn: &mut Turn, directory: &Directory) -> io::Result<Option<Vec<Arc<Partition>>>> {
        if !turn.journal.is_full(turn.partitions.len(), directory.headroom.for_journal())
            || !self.may_turn.swap(false, Ordering::AcqRel)
        {
            return Ok(None);
        }
        // After a resource error the next commit completes the turn.
        turn.journal.turn().or_else(|error| if is_resource_error(&error) { Ok(()) } else { Err(error) })?;
        Ok(Some(std::mem::take(&mut turn.partitions).into_values().collect()))
    }
}

/// Syncs a log's own files. The caller holds `maintenance`, so that no cut gets in between.
pub(super) fn sync(partition: &Partition) -> io::Result<()> {
    let replica = partition.lock();
    // What follows a gap has not counted, so a log that is being deleted can do without it.
    if replica.log.has_unflushed_gap() && !replica.is_gone() {
        drop(replica);
        return store::flush(partition);
    }
    let job = replica.log.begin_sync();
    drop(replica);
    job.run()?;
    let mut replica = partition.lock();
    replica.log.finish_sync(&job);
    if !replica.is_gone() {
        replica.note_durable(job.end_offset());
    }
    Ok(())
}

/// [`sync`] without `maintenance`. Returns false if the sync has to be deferred.
fn try_sync(replicas: &Replicas, at: DirectoryIndex, partition: &Partition) -> bool {
    let replica = partition.lock();
    if replica.directory != at || !can_sync_in_round(&replica) {
        return false;
    }
    let (job, generation) = (replica.log.begin_sync(), replica.log_generation);
    drop(replica);
    let run = |_: &Directory| {
        let outcome = job.run();
        let mut replica = partition.lock();
        let is_current = replica.log_generation == generation && !replica.is_gone();
        match outcome {
            Ok(()) if is_current => {
                replica.log.finish_sync(&job);
                replica.note_durable(job.end_offset());
                Ok(())
            }
            // A deletion or a move has renamed the partition's directory.
            Err(error) if !is_current && error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    };
    replicas.attempt(at, run).is_some()
}

fn can_sync_in_round(replica: &Replica) -> bool {
    replica.has_log() && !replica.is_changing_directory && !replica.log.has_unflushed_gap()
}

impl Replicas {
    /// Waits until all that has been written to `partition` counts, unless its sync is deferred or its disk hangs.
    pub(super) async fn wait_for_sync(&self, partition: &Partition) {
        let mut rounds = self.sync_rounds.subscribe();
        let is_pending = |replica: &Replica| {
            replica.owes_sync() && !replica.is_sync_deferred && !self.directory(replica.directory).is_stalled()
        };
        while is_pending(&partition.lock()) && rounds.changed().await.is_ok() {}
    }

    fn defer_sync(&self, at: DirectoryIndex, partition: &Arc<Partition>) {
        partition.lock().is_sync_deferred = true;
        self.directory(at).to_sync_deferred.push(partition);
    }
}

pub(super) async fn run(replicas: Replicas, at: DirectoryIndex) {
    loop {
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for partition in replicas.directory(at).to_sync.take().await {
            let replica = partition.lock();
            // Whatever touches a partition during a round queues it again, though that round may pay for it.
            let share = (replica.owes_sync() && !replica.is_sync_deferred)
                .then(|| if small_debt(&replica, at).is_some() { &mut small } else { &mut large });
            drop(replica);
            share.into_iter().for_each(|share| share.push(partition.clone()));
        }
        let began = (!small.is_empty() || !large.is_empty()).then(now);
        tokio::join!(biased; journal(&replicas, at, small), sync_segments(&replicas, at, large.clone()));
        if let Some(began) = began {
            replicas.directory(at).sync_times.record(now() - began);
        }
        replicas.sync_rounds.send_replace(());
        if !large.is_empty() {
            let record = move |_: &Replicas, directory: &Directory| directory.syncer().record_synced(directory, &large);
            if let Some(partitions) = replicas.in_directory(at, record).await.flatten() {
                replicas.env.spawn(Lane::Data, retire_turn(replicas.clone(), at, partitions));
            }
        }
    }
}

async fn sync_segments(replicas: &Replicas, at: DirectoryIndex, partitions: Vec<Arc<Partition>>) {
    let sync = move |replicas: &Replicas, partition: Arc<Partition>| (try_sync(replicas, at, &partition), partition);
    for (is_synced, partition) in replicas.in_parallel(at, partitions, sync).await {
        if !is_synced {
            replicas.defer_sync(at, &partition);
        }
        replicas.step(&partition, |_, _| ());
    }
}

pub(super) async fn run_deferred(replicas: Replicas, at: DirectoryIndex) {
    loop {
        let partitions = replicas.directory(at).to_sync_deferred.take().await;
        let failed = replicas.maintain(partitions.clone(), sync).await;
        if !failed.is_empty() || partitions.iter().any(|partition| partition.lock().is_changing_directory) {
            sleep(RETRY_INTERVAL).await;
        }
        partitions.iter().for_each(|partition| replicas.step(partition, |replica, _| replica.is_sync_deferred = false));
    }
}

/// What a replica owes, if that suits the journal of this directory.
fn small_debt(replica: &Replica, at: DirectoryIndex) -> Option<(FileRange, Range<Offset>)> {
    if replica.directory != at || !can_sync_in_round(replica) {
        return None;
    }
    let (after, end) = (replica.durable, replica.log.end_offset());
    match replica.log.locate(after, ReadLimit { end, bytes: Journal::BATCHES_BYTES_MAX, at_least_one: false }) {
        Located::Recent(batches, reached) if reached == end && replica.owes_sync() => Some((batches, after..end)),
        _ => None,
    }
}

async fn journal(replicas: &Replicas, at: DirectoryIndex, partitions: Vec<Arc<Partition>>) {
    if partitions.is_empty() {
        return;
    }
    let round = move |replicas: &Replicas| {
        (replicas.attempt(at, |directory: &Directory| directory.syncer().round(directory, &partitions)), partitions)
    };
    let (last_turn, partitions) = replicas.on_disk_in(at, round).await;
    let Some(last_turn) = last_turn else {
        // The journal may have no space to grow, and the segments need none.
        return sync_segments(replicas, at, partitions).await;
    };
    partitions.iter().for_each(|partition| replicas.step(partition, |_, _| ()));
    if let Some(partitions) = last_turn {
        replicas.env.spawn(Lane::Data, retire_turn(replicas.clone(), at, partitions));
    }
}

async fn retire_turn(replicas: Replicas, at: DirectoryIndex, mut partitions: Vec<Arc<Partition>>) {
    loop {
        // Until a handover ends, the records that count are the original's, which only the journal may cover.
        let mut unsynced = replicas.maintain(partitions.clone(), sync).await;
        unsynced.extend(partitions.into_iter().filter(|partition| {
            let replica = partition.lock();
            replica.is_changing_directory && !replica.is_gone()
        }));
        unsynced.sort_by_key(|partition| partition.id);
        unsynced.dedup_by_key(|partition| partition.id);
        if unsynced.is_empty() {
            return replicas.directory(at).syncer().may_turn.store(true, Ordering::Release);
        }
        partitions = unsynced;
        sleep(RETRY_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests;
