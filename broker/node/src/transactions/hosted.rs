//! One shard of the transaction coordinator: its timers, and the requests that wait for a transaction to complete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_coordinator::transaction::{Context, Decision, Host, Record, Shard};
use ottla_metadata::features::TRANSACTION_VERSION;
use ottla_protocol::transaction::Protocol;
use ottla_protocol::wire::WireError;
use ottla_protocol::{ErrorCode, ProducerId, TRANSACTIONS_TOPIC};
use ottla_records::{Batch, BatchBuilder};
use tokio::sync::watch;
use tokio::time::timeout_at;

use super::{Services, markers};
use crate::Lane;
use crate::env::now;
use crate::hosting::{self, Coordinator, LoadError, RETRY_PAUSE, client_error};

/// Longest wait for a write to `__transaction_state`, or for a marker, to replicate.
pub(super) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A producer's next transaction usually finds the markers of its last under way. Told to try again, it would back off
/// for many times as long as they take, so it is kept waiting, up to this long.
const COMPLETION_WAIT_MAX: Duration = Duration::from_millis(500);

pub(super) type Hosted = hosting::Hosted<Active>;

pub(super) struct Active {
    pub(super) shard: Shard,
    /// The ids whose markers are under way. Dropping a sender wakes those who wait.
    ending: BTreeMap<String, watch::Sender<()>>,
    /// When the chores are next done.
    alarm: Instant,
    expire_at: Instant,
}

impl Coordinator for Active {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Services = Services;
    type Loader = Shard;

    fn replay(shard: &mut Shard, batch: &Batch<'_>) -> Result<(), LoadError> {
        // A producer can add any partition to its transaction, and so have a marker written here.
        for record in batch.records()?.iter().filter(|_| !batch.header.is_control()) {
            let record = record?;
            Record::decode(record.key.ok_or(WireError::Null)?, record.value)?
                .into_iter()
                .for_each(|record| shard.replay(record));
        }
        Ok(())
    }

    fn activate(shard: Shard, hosted: &Arc<Hosted>) -> Self {
        let expire_at = now() + hosted.services.settings.transactions.id_expiration_check_interval;
        let mut active = Self { shard, ending: BTreeMap::new(), alarm: now(), expire_at };
        active.step(hosted, |shard, cx| shard.activate(cx));
        active
    }

    fn do_chores(&mut self, hosted: &Arc<Hosted>) -> Instant {
        let is_stuck = self.step(hosted, Shard::tick).is_err();
        if self.expire_at <= now() {
            // What cannot be deleted now is still too old next time.
            let _ = self.step(hosted, Shard::expire);
            self.expire_at = now() + hosted.services.settings.transactions.id_expiration_check_interval;
        }
        let next_timeout = if is_stuck { Some(now() + RETRY_PAUSE) } else { self.next_timeout(hosted) };
        self.alarm = next_timeout.into_iter().fold(self.expire_at, Ord::min);
        self.alarm
    }
}

impl Active {
    fn step<T>(&mut self, hosted: &Arc<Hosted>, operation: impl FnOnce(&mut Shard, &mut Context<'_>) -> T) -> T {
        let Services { env, config, metadata, .. } = &*hosted.services;
        let level = metadata.borrow().feature_level(TRANSACTION_VERSION);
        let host = &mut Broker { hosted, level, ending: &mut self.ending };
        operation(
            &mut self.shard,
            &mut Context { config, wall: env.wall_clock(), protocol: Protocol::at_level(level), host },
        )
    }

    fn next_timeout(&self, hosted: &Hosted) -> Option<Instant> {
        self.shard.wake_at().map(|at| now() + at.since(hosted.services.env.wall_clock()))
    }

    pub(super) fn complete(&mut self, hosted: &Arc<Hosted>, id: &str) -> Result<(), ErrorCode> {
        self.step(hosted, |shard, cx| shard.complete(cx, id))?;
        self.ending.remove(id);
        Ok(())
    }
}

impl Hosted {
    /// Runs `operation` for a transactional id, and returns once all that it may have seen or written is committed.
    pub(super) async fn perform<T>(
        self: &Arc<Self>,
        id: &str,
        operation: impl Fn(&mut Shard, &mut Context<'_>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let deadline = (now() + COMPLETION_WAIT_MAX).into();
        let result = loop {
            let (result, ending) = {
                let mut active = self.active()?;
                let result = active.step(self, |shard, cx| {
                    operation(shard, cx).or_else(|refusal| shard.back_refusal(cx, id, refusal).and(Err(refusal)))
                });
                if let Some(earlier) = active.next_timeout(self).filter(|at| *at < active.alarm) {
                    active.alarm = earlier;
                    self.move_alarm();
                }
                let is_early = matches!(result, Err(ErrorCode::ConcurrentTransactions));
                (result, active.ending.get(id).filter(|_| is_early).map(watch::Sender::subscribe))
            };
            let Some(mut ending) = ending else { break result };
            if timeout_at(deadline, ending.changed()).await.is_err() {
                break result;
            }
        };
        self.committed().await.and(result)
    }
}

struct Broker<'a> {
    hosted: &'a Arc<Hosted>,
    /// Of `transaction.version`.
    level: i16,
    ending: &'a mut BTreeMap<String, watch::Sender<()>>,
}

impl Host for Broker<'_> {
    fn append(&mut self, record: &Record) -> Result<(), ErrorCode> {
        let ((key, value), hosted) = (record.encode(self.level), self.hosted);
        let mut batch = BatchBuilder::new(hosted.services.env.wall_clock());
        batch.push(Some(&key), value.as_deref());
        hosted.replicas.append(&hosted.partition, hosted.epoch, batch.finish()).map(drop).map_err(client_error)
    }

    fn new_producer_id(&mut self) -> Result<ProducerId, ErrorCode> {
        let Services { env, producer_ids, .. } = &*self.hosted.services;
        producer_ids.take().inspect_err(|_| {
            let producer_ids = producer_ids.clone();
            env.spawn(Lane::Data, async move { producer_ids.stock().await });
        })
    }

    fn announce(&mut self, decision: Decision) {
        self.ending.insert(decision.id.clone(), watch::Sender::new(()));
        self.hosted.services.env.spawn(Lane::Data, markers::carry_out(self.hosted.clone(), decision));
    }
}
