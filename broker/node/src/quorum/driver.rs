//! Carries out the replica's effects, in order. All that pile up behind one sync share the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::{EpochEnd, ErrorCode, Offset};
use ottla_raft::{Answer, Effect, Election, Input, Leadership, Raft, Response, SnapshotId, Ticket};
use ottla_records::batches;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::election;
use super::peers::Peers;
use super::replay::{Command, Committed, RestorePoint};
use super::scrubber::{PASS_INTERVAL, Scrubber};
use super::shared::Shared;
use super::store::{Store, StoreError, count_bytes_before};

/// The delay after descriptors, space or memory have run out.
pub(super) const RETRY_BACKOFF: Duration = Duration::from_millis(500);

pub(super) struct Driver {
    shared: Arc<Shared>,
    store: Store,
    peers: Peers,
    replayer: mpsc::UnboundedSender<Command>,
    /// The replayer has been sent all before this offset.
    handed_on: Offset,
    /// An effect stays here until it has succeeded, and so does the sync that follows them.
    pending: VecDeque<Effect>,
    pending_sync: Option<EpochEnd>,
    /// Set from the finding of damage until the directory has been written again.
    restore_point: Option<RestorePoint>,
    scrubber: Scrubber,
    next_scrub: Instant,
}

impl Driver {
    pub(super) fn new(
        shared: Arc<Shared>,
        store: Store,
        replayer: mpsc::UnboundedSender<Command>,
        snapshot: Option<(SnapshotId, Bytes)>,
    ) -> Self {
        let mut driver = Self {
            peers: Peers::new(shared.clone()),
            shared,
            store,
            replayer,
            handed_on: Offset(0),
            pending: VecDeque::new(),
            pending_sync: None,
            restore_point: None,
            scrubber: Scrubber::default(),
            next_scrub: Instant::now() + PASS_INTERVAL,
        };
        if let Some((id, bytes)) = snapshot {
            driver.hand_on(id.offset, Committed::Snapshot(id, bytes));
        }
        driver
    }

    /// While the disk hangs or a write is delayed nothing is answered, so a leader in that state is soon replaced.
    pub(super) async fn run(mut self) {
        let (shared, mut is_delayed) = (self.shared.clone(), false);
        loop {
            // Before the effects are taken, so that those which store these snapshots are among them.
            let served = shared.inspect(Raft::get_served_snapshots);
            let is_idle = self.pending.is_empty() && self.pending_sync.is_none() && self.restore_point.is_none();
            let deadline = if is_idle { self.next_scrub } else { Instant::now() };
            self.pending.extend(timeout_at(deadline, shared.effects()).await.unwrap_or_default());
            let is_scrub_due = self.next_scrub <= Instant::now();
            let job = move || {
                let result = self.run_pending().and_then(|()| is_scrub_due.then(|| self.scrub(served)).transpose());
                (self, result)
            };
            let result;
            (self, result) = shared.env.on_disk(job).await;
            match result {
                Ok(scrub_delay) => {
                    self.next_scrub = scrub_delay.map_or(self.next_scrub, |delay| Instant::now() + delay);
                    if std::mem::take(&mut is_delayed) {
                        tracing::info!("the metadata log accepts writes again");
                    }
                }
                Err(StoreError::Exhausted(error)) => {
                    if !std::mem::replace(&mut is_delayed, true) {
                        tracing::warn!("delaying writes to the metadata log: {error}");
                    }
                    sleep(RETRY_BACKOFF).await;
                }
                Err(StoreError::Damaged(cause)) if self.restore_point.is_none() => {
                    tracing::error!("the metadata directory is damaged, and is written again from memory: {cause}");
                    let (reply, point) = oneshot::channel();
                    let _ = self.replayer.send(Command::GetRestorePoint(reply));
                    // The replayer ends only after it has halted the node.
                    let Ok(point) = point.await else { return };
                    (self.restore_point, self.next_scrub) = (Some(point), Instant::now() + PASS_INTERVAL);
                }
                Err(error) => return shared.env.halt(format!("the metadata log has failed: {error}")),
            }
        }
    }

    fn run_pending(&mut self) -> Result<(), StoreError> {
        if let Some(point) = &self.restore_point {
            self.store.rewrite(point, self.handed_on)?;
            self.shared.step(Input::LogRewritten(point.get_start()));
            self.restore_point = None;
        }
        while let Some(effect) = self.pending.pop_front() {
            let is_read = matches!(effect, Effect::ServeRecords { .. } | Effect::ServeSnapshot { .. });
            // A read that fails has been answered with an error.
            let retry = (!is_read).then(|| effect.clone());
            self.apply_effect(effect).inspect_err(|_| retry.into_iter().for_each(|it| self.pending.push_front(it)))?;
        }
        if let Some(end) = self.pending_sync {
            self.store.sync(self.shared.inspect(Raft::is_sole_voter))?;
            self.pending_sync = None;
            self.shared.step(Input::Synced(end));
        }
        self.store.trim_tail(self.handed_on);
        Ok(())
    }

    fn scrub(&mut self, served: [SnapshotId; 2]) -> Result<Duration, StoreError> {
        match self.scrubber.run_step(&mut self.store, served) {
            Err(StoreError::Exhausted(_)) => Ok(PASS_INTERVAL),
            result => result,
        }
    }

    fn apply_effect(&mut self, effect: Effect) -> Result<(), StoreError> {
        match effect {
            Effect::Elect(election) => self.elect(election)?,
            Effect::Append(batches) => self.store.append(&batches)?,
            Effect::Sync(end) => self.pending_sync = Some(end),
            Effect::Truncate(offset) => {
                self.store.truncate(offset)?;
                tracing::info!(%offset, "truncated the metadata log, which differed from the leader's");
            }
            Effect::Install(id, bytes) => {
                self.store.install(id, &bytes)?;
                tracing::info!(offset = %id.offset, "installed the leader's metadata snapshot");
                self.hand_on(id.offset, Committed::Snapshot(id, bytes));
            }
            Effect::Release(oldest) => self.store.release(oldest, self.shared.env.wall_clock())?,
            Effect::Commit(end) => self.commit(end),
            Effect::Send(to, request) => self.peers.send(to, request),
            Effect::Reply(ticket, response) => self.shared.reply(ticket, response),
            Effect::ServeRecords { ticket, leadership, from, max_bytes, log_start, high_watermark } => {
                let to_answer = |batches| Answer::Records { batches, log_start, high_watermark };
                let result = self.store.read(from, max_bytes).map(|batches| batches.map(to_answer));
                self.reply_to_read(ticket, leadership, result)?;
            }
            Effect::ServeSnapshot { ticket, leadership, id, position, max_bytes } => {
                self.reply_to_read(ticket, leadership, self.store.read_snapshot(id, position, max_bytes))?;
            }
            Effect::FinishRepair => {
                self.store.finish_repair()?;
                tracing::info!("the metadata log has been repaired from the leader");
            }
            Effect::Distrust(corrupt) => tracing::warn!("ignoring an answer of the quorum's leader: {corrupt}"),
        }
        Ok(())
    }

    fn reply_to_read(
        &self,
        ticket: Ticket,
        leadership: Leadership,
        result: Result<Result<Answer, ErrorCode>, StoreError>,
    ) -> Result<(), StoreError> {
        let (answer, outcome) = match result {
            Ok(answer) => (answer, Ok(())),
            // The peer asks again, and the writes behind this read need not wait.
            Err(StoreError::Exhausted(_)) => (Err(ErrorCode::KafkaStorageError), Ok(())),
            Err(error) => (Err(ErrorCode::KafkaStorageError), Err(error)),
        };
        self.shared.reply(ticket, Response { leadership, answer });
        outcome
    }

    fn elect(&mut self, election: Election) -> Result<(), StoreError> {
        let encoded = self.shared.inspect(|raft| election::encode(election, raft.kraft_version(), raft.voters()));
        self.store.write_election(election, encoded)?;
        if let Some(leader) = election.leader {
            tracing::info!(%leader, epoch = %election.epoch, "the quorum has a leader");
        }
        Ok(())
    }

    fn commit(&mut self, end: Offset) {
        let tail = self.store.get_tail_from(self.handed_on);
        // A batch is replayed whole, or not yet.
        let committed = Bytes::copy_from_slice(&tail[..count_bytes_before(tail, end)]);
        if let Some(last) = batches(&committed).map_while(Result::ok).last() {
            self.hand_on(last.header.end_offset(), Committed::Batches(committed));
        }
    }

    fn hand_on(&mut self, end: Offset, committed: Committed) {
        self.handed_on = end;
        // The replayer ends only after it has halted the node.
        let _ = self.replayer.send(Command::Replay(committed));
    }
}
