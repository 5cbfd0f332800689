//! One shard of the group coordinator: its timers, and the requests that wait on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ottla_coordinator::{Context, Journal, Record, Reply, Shard, Ticket};
use ottla_protocol::wire::WireError;
use ottla_protocol::{ErrorCode, OFFSETS_TOPIC};
use ottla_records::{Batch, BatchBuilder, ValidBatch};
use tokio::sync::oneshot;

use super::Services;
use crate::env::now;
use crate::hosting::{self, Coordinator, LoadError, RETRY_PAUSE, client_error};

pub(super) type Hosted = hosting::Hosted<Active>;

pub(super) struct Active {
    shard: Shard,
    /// Joins and syncs. Dropping them tells their clients to look for the coordinator.
    waiting: BTreeMap<Ticket, oneshot::Sender<Reply>>,
    tickets: u64,
    /// When the chores are next done.
    alarm: Instant,
    expire_at: Instant,
    forget_topics_at: Option<Instant>,
}

impl Coordinator for Active {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Services = Services;
    type Loader = Shard;

    fn replay(shard: &mut Shard, batch: &Batch<'_>) -> Result<(), LoadError> {
        let (header, now) = (batch.header, now());
        if header.is_control() {
            batch.marker()?.into_iter().for_each(|marker| shard.end_transaction(marker.producer.id, marker.outcome));
            return Ok(());
        }
        let transaction = header.sequenced.filter(|_| header.is_transactional());
        for record in batch.records()?.iter() {
            let record = record?;
            let Some(record) = Record::decode(record.key.ok_or(WireError::Null)?, record.value)? else { continue };
            match transaction {
                Some(sequenced) => shard.replay_in_transaction(sequenced.producer, record),
                None => shard.replay(record, now),
            }
        }
        Ok(())
    }

    fn activate(mut shard: Shard, hosted: &Arc<Hosted>) -> Self {
        let now = now();
        shard.activate(now);
        let expire_at = now + hosted.services.settings.groups.offsets_retention_check_interval;
        Self { shard, waiting: BTreeMap::new(), tickets: 0, alarm: now, expire_at, forget_topics_at: Some(now) }
    }

    fn do_chores(&mut self, hosted: &Arc<Hosted>) -> Instant {
        let now = now();
        hosted.step_active(self, Shard::tick);
        if self.forget_topics_at.is_some_and(|at| at <= now) {
            let image = hosted.services.metadata.borrow().clone();
            let id_of = |name: &str| image.topic_named(name).map(|topic| topic.id);
            let outcome = hosted.step_active(self, |shard, cx| shard.forget_deleted_topics(cx, &id_of));
            self.forget_topics_at = outcome.is_err().then_some(now + RETRY_PAUSE);
        }
        if self.expire_at <= now {
            // What cannot be deleted now is still too old next time.
            let _ = hosted.step_active(self, Shard::expire);
            self.expire_at = now + hosted.services.settings.groups.offsets_retention_check_interval;
        }
        self.alarm = self.shard.wake_at().into_iter().chain(self.forget_topics_at).fold(self.expire_at, Ord::min);
        self.alarm
    }
}

impl Hosted {
    /// A shard that is still loading looks for deleted topics when it is done.
    pub(super) fn note_deleted_topics(&self) {
        if let Ok(mut active) = self.active() {
            active.forget_topics_at = Some(now());
            self.move_alarm();
        }
    }

    /// The result may rest on records that are not committed yet.
    pub(super) fn step<T>(&self, operation: impl FnOnce(&mut Shard, &mut Context<'_>) -> T) -> Result<T, ErrorCode> {
        Ok(self.step_active(&mut *self.active()?, operation))
    }

    /// Runs an operation that is answered by ticket, and returns that answer once what it rests on is committed.
    pub(super) async fn ask(
        &self,
        operation: impl FnOnce(&mut Shard, &mut Context<'_>, Ticket),
    ) -> Result<Reply, ErrorCode> {
        let (sender, receiver) = oneshot::channel();
        self.active().map(|mut active| {
            active.tickets += 1;
            let ticket = Ticket(active.tickets);
            active.waiting.insert(ticket, sender);
            self.step_active(&mut active, |shard, cx| operation(shard, cx, ticket));
        })?;
        let reply = receiver.await.map_err(|_| ErrorCode::NotCoordinator)?;
        self.committed().await.map(|()| reply)
    }

    fn step_active<T>(&self, active: &mut Active, operation: impl FnOnce(&mut Shard, &mut Context<'_>) -> T) -> T {
        let (Services { env, config, metadata, .. }, mut replies) = (&*self.services, Vec::new());
        let image = &*metadata.borrow().clone();
        let mut cx =
            Context { config, image, now: now(), wall: env.wall_clock(), journal: &mut &*self, replies: &mut replies };
        let result = operation(&mut active.shard, &mut cx);
        for (ticket, reply) in replies {
            if let Some(waiter) = active.waiting.remove(&ticket) {
                let _ = waiter.send(reply);
            }
        }
        if let Some(earlier) = active.shard.wake_at().filter(|at| *at < active.alarm) {
            active.alarm = earlier;
            self.move_alarm();
        }
        result
    }
}

impl Journal for &Hosted {
    fn append(&mut self, records: &[Record]) -> Result<(), ErrorCode> {
        let batch = batch_of(BatchBuilder::new(self.services.env.wall_clock()), records);
        self.replicas.append(&self.partition, self.epoch, batch).map(drop).map_err(client_error)
    }
}

pub(super) fn batch_of(mut batch: BatchBuilder, records: &[Record]) -> ValidBatch<'static> {
    for (key, value) in records.iter().map(Record::encode) {
        batch.push(Some(&key), value.as_deref());
    }
    batch.finish()
}
