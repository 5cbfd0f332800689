//! The replica behind its lock, and what the quorum's tasks and its users see of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ottla_client::{ClientError, Connection};
use ottla_metadata::records::AbortTransactionRecord;
use ottla_metadata::{MetadataImage, MetadataRecord, MetadataVersion};
use ottla_protocol::{Address, LeaderEpoch};
use ottla_raft::{Effect, Input, Now, Raft, Request, Response, Ticket};
use ottla_records::{BatchBuilder, ValidBatch};
use ottla_settings::NodeSettings;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::replay::Command;
use super::{AppendError, QuorumStatus};
use crate::Env;
use crate::security::Callee;

/// Kafka reads no larger batch from the metadata log.
const BATCH_BYTES_MAX: usize = 8 << 20;

pub(super) struct Shared {
    pub(super) env: Env,
    pub(super) settings: Arc<NodeSettings>,
    pub(super) cluster_id: String,
    pub(super) bootstrap: Vec<MetadataRecord>,
    pub(super) metadata: watch::Sender<Arc<MetadataImage>>,
    pub(super) status: watch::Sender<QuorumStatus>,
    pub(super) handing_over: watch::Sender<bool>,
    pub(super) replayer: mpsc::UnboundedSender<Command>,
    state: Mutex<State>,
    has_effects: Notify,
    alarm_moved: Notify,
}

struct State {
    raft: Raft,
    effects: Vec<Effect>,
    waiting: BTreeMap<Ticket, oneshot::Sender<Response>>,
    tickets: u64,
    /// When the timer fires next. It may be early, but never late.
    alarm: Instant,
    /// The epoch in which we aborted a transaction of an earlier leader.
    aborted_in: Option<LeaderEpoch>,
}

pub(super) fn now(env: &Env) -> Now {
    Now { monotonic: crate::env::now(), wall: env.wall_clock() }
}

impl Shared {
    pub(super) fn new(
        env: Env,
        settings: Arc<NodeSettings>,
        cluster_id: String,
        raft: Raft,
        bootstrap: Vec<MetadataRecord>,
        replayer: mpsc::UnboundedSender<Command>,
    ) -> Self {
        let (alarm, waiting) = (raft.wake_at(), BTreeMap::new());
        let shared = Self {
            env,
            settings,
            cluster_id,
            bootstrap,
            replayer,
            metadata: watch::Sender::default(),
            status: watch::Sender::default(),
            handing_over: watch::Sender::default(),
            state: Mutex::new(State { raft, effects: Vec::new(), waiting, tickets: 0, alarm, aborted_in: None }),
            has_effects: Notify::new(),
            alarm_moved: Notify::new(),
        };
        shared.update(|_, _| ());
        shared
    }

    /// The listener through which replicas reach each other.
    pub(super) fn listener(&self) -> &str {
        &self.settings.controller_listener_names[0]
    }

    pub(super) async fn connect(&self, peer: &Address) -> Result<Connection, ClientError> {
        let client_id = format!("raft-client-{}", self.settings.node_id);
        self.env.connect(Callee::Controller, peer, &client_id, self.settings.quorum.request_timeout).await
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Raft) -> T) -> T {
        look(&self.state.lock().raft)
    }

    pub(super) fn step(&self, input: Input) {
        self.update(|raft, now| raft.step(now, input));
    }

    /// Changes the replica, and tells everyone whom that concerns.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Raft, Now) -> T) -> T {
        let state = &mut *self.state.lock();
        // Read under the lock, so that time never runs backwards between steps.
        let now = now(&self.env);
        let result = change(&mut state.raft, now);
        self.publish_status(state, now);
        self.handing_over.send_if_modified(|shown| {
            let handing_over = state.raft.is_handing_over();
            std::mem::replace(shown, handing_over) != handing_over
        });
        state.effects.extend(state.raft.take_effects());
        if !state.effects.is_empty() {
            self.has_effects.notify_one();
        }
        if state.raft.wake_at() < state.alarm {
            state.alarm = state.raft.wake_at();
            self.alarm_moved.notify_one();
        }
        result
    }

    fn publish_status(&self, state: &mut State, now: Now) {
        let (image, leadership) = (self.metadata.borrow().clone(), state.raft.leadership());
        let epoch = leadership.epoch;
        let has_replayed_predecessors = state.raft.epoch_start().is_some_and(|start| start < image.end_offset());
        // Only its writer could have finished a transaction, and that one leads no more (KIP-868).
        if has_replayed_predecessors && image.in_transaction() && state.aborted_in.replace(epoch) != Some(epoch) {
            let abort = AbortTransactionRecord { reason: Some("the controller changed".to_owned()) };
            let batch = self.batch(&[abort.into()], image.metadata_version()).expect("one small record fits a batch");
            state.raft.append(now, epoch, batch).expect("this replica leads");
        }
        let raft = &state.raft;
        let status = QuorumStatus {
            epoch,
            leader: leadership.leader,
            leader_address: leadership.endpoints.get(self.listener()).cloned(),
            voters: raft.voters().clone(),
            is_voter: raft.is_voter(),
            kraft_version: raft.kraft_version(),
            high_watermark: raft.high_watermark(),
            replayed: image.end_offset(),
            caught_up: raft.first_high_watermark().is_some_and(|offset| offset <= image.end_offset()),
            active: (has_replayed_predecessors && !image.in_transaction()).then_some(epoch),
        };
        self.status.send_if_modified(|shown| {
            let is_news = *shown != status;
            *shown = status;
            is_news
        });
    }

    /// `records` must not be empty.
    pub(super) fn batch(
        &self,
        records: &[MetadataRecord],
        version: Option<MetadataVersion>,
    ) -> Result<ValidBatch<'static>, AppendError> {
        // The records that set the first version are the same in all versions.
        let version = version.unwrap_or(MetadataVersion::MAX);
        let mut batch = BatchBuilder::new(self.env.wall_clock());
        for record in records {
            if batch.push(None, Some(&record.encode(version))).size() > BATCH_BYTES_MAX {
                return Err(AppendError::TooLarge);
            }
        }
        Ok(batch.finish())
    }

    /// Puts a peer's request to the replica.
    pub(super) async fn ask(&self, request: Request) -> Response {
        let (reply, response) = oneshot::channel();
        let ticket = {
            let mut state = self.state.lock();
            state.tickets += 1;
            let ticket = Ticket(state.tickets);
            state.waiting.insert(ticket, reply);
            ticket
        };
        self.step(Input::Request(ticket, request));
        response.await.expect("a ticket is dropped only by its reply")
    }

    pub(super) fn reply(&self, ticket: Ticket, response: Response) {
        if let Some(reply) = self.state.lock().waiting.remove(&ticket) {
            let _ = reply.send(response);
        }
    }

    /// Waits until there are effects to carry out, and takes them all.
    pub(super) async fn effects(&self) -> Vec<Effect> {
        loop {
            let effects = std::mem::take(&mut self.state.lock().effects);
            if !effects.is_empty() {
                return effects;
            }
            self.has_effects.notified().await;
        }
    }

    pub(super) async fn keep_time(self: Arc<Self>) {
        loop {
            let alarm = {
                let mut state = self.state.lock();
                state.alarm = state.raft.wake_at();
                state.alarm
            };
            if tokio::time::timeout_at(alarm.into(), self.alarm_moved.notified()).await.is_err() {
                self.step(Input::TimerFired);
            }
        }
    }
}
