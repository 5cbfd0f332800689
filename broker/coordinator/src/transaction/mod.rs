//! The transaction coordinator (KIP-98, KIP-360, KIP-890).
//!
//! A [`Shard`] holds the transactional ids of one partition of `__transaction_state`. Like the groups' shard it runs
//! ahead of replication: its driver holds back each reply, and each [`Decision`], until the journal is committed.

mod end;
mod init;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_protocol::transaction::{Outcome, Producer, Protocol};
use ottla_protocol::{ErrorCode, ProducerEpoch, ProducerId, Timestamp, TopicPartition};

pub use self::record::{Record, State, Transaction, by_topic};

/// Some applications make up an id for each task, and each costs memory until it expires.
pub const IDS_MAX: usize = 250_000;

#[derive(Clone, Debug)]
pub struct Config {
    pub timeout_max: Duration,
    /// How long an id with no open transaction is remembered.
    pub id_expiration: Duration,
}

/// What a shard needs of its broker.
pub trait Host {
    /// Appends to the shard's partition. The error is the one that the client is to see.
    fn append(&mut self, record: &Record) -> Result<(), ErrorCode>;
    fn new_producer_id(&mut self) -> Result<ProducerId, ErrorCode>;
    /// Has the markers written, and then calls [`Shard::complete`].
    fn announce(&mut self, decision: Decision);
}

/// How a transaction ends, and who has to hear of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub id: String,
    pub producer: Producer,
    pub outcome: Outcome,
    pub protocol: Protocol,
    pub partitions: BTreeSet<TopicPartition>,
}

pub struct Context<'a> {
    pub config: &'a Config,
    pub wall: Timestamp,
    /// The cluster's, which the coordinator follows when it aborts of its own accord.
    pub protocol: Protocol,
    pub host: &'a mut dyn Host,
}

#[derive(Debug, Default)]
pub struct Shard {
    transactions: BTreeMap<String, Transaction>,
    /// Of the open transactions.
    deadlines: BTreeSet<(Timestamp, String)>,
}

impl Shard {
    pub fn replay(&mut self, Record { id, value }: Record) {
        let deadline = value.as_ref().and_then(Transaction::deadline);
        let before = match value {
            Some(transaction) => self.transactions.insert(id.clone(), transaction),
            None => self.transactions.remove(&id),
        };
        if let Some(stale) = before.and_then(|before| before.deadline()) {
            self.deadlines.remove(&(stale, id.clone()));
        }
        self.deadlines.extend(deadline.map(|at| (at, id)));
    }

    /// Takes up the transactions that an earlier coordinator decided and did not complete.
    pub fn activate(&self, cx: &mut Context<'_>) {
        let decisions = self.transactions.iter().filter_map(|(id, transaction)| transaction.decision(id));
        decisions.for_each(|decision| cx.host.announce(decision));
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.transactions.get(id)
    }

    pub fn list(&self) -> impl Iterator<Item = (&str, &Transaction)> {
        self.transactions.iter().map(|(id, transaction)| (id.as_str(), transaction))
    }

    /// Adds partitions to a producer's transaction, which that begins if none is open.
    pub fn add_partitions(
        &mut self,
        cx: &mut Context<'_>,
        id: &str,
        producer: Producer,
        partitions: &[TopicPartition],
        protocol: Protocol,
    ) -> Result<(), ErrorCode> {
        let current = self.writable(id, producer)?;
        let is_open = current.state == State::Ongoing;
        if is_open && partitions.iter().all(|partition| current.partitions.contains(partition)) {
            return Ok(());
        }
        let mut next = Transaction { state: State::Ongoing, protocol, ..current.successor(cx.wall) };
        next.started_at = if is_open { current.started_at } else { Some(cx.wall) };
        next.partitions.extend(partitions.iter().cloned());
        self.write(cx, id, Some(next))
    }

    /// Whether a producer has added `partition` to its open transaction.
    pub fn verify(&self, id: &str, producer: Producer, partition: &TopicPartition) -> Result<(), ErrorCode> {
        let is_added = self.writable(id, producer)?.partitions.contains(partition);
        is_added.then_some(()).ok_or(ErrorCode::TransactionAbortable)
    }

    /// A refusal that would end a producer is backed by writing the id's state again. A coordinator that has been
    /// replaced without knowing it cannot commit that, and so never ends one whom only its successor has met.
    pub fn back_refusal(&self, cx: &mut Context<'_>, id: &str, refusal: ErrorCode) -> Result<(), ErrorCode> {
        use ErrorCode::*;
        if !matches!(refusal, InvalidProducerIdMapping | ProducerFenced | InvalidTxnState | TransactionAbortable) {
            return Ok(());
        }
        cx.host.append(&Record { id: id.to_owned(), value: self.transactions.get(id).cloned() })
    }

    /// When [`Self::tick`] is next due.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    /// Aborts the transactions that have been open for too long.
    pub fn tick(&mut self, cx: &mut Context<'_>) -> Result<(), ErrorCode> {
        while let Some((_, id)) = self.deadlines.first().filter(|(at, _)| *at <= cx.wall).cloned() {
            self.fence(cx, &id)?;
        }
        Ok(())
    }

    /// Forgets the ids that have long had no transaction.
    pub fn expire(&mut self, cx: &mut Context<'_>) -> Result<(), ErrorCode> {
        let is_expired = |transaction: &Transaction| {
            matches!(transaction.state, State::Empty | State::Complete(_))
                && cx.wall.since(transaction.updated_at) >= cx.config.id_expiration
        };
        let expired: Vec<_> = self.list().filter(|(_, known)| is_expired(known)).map(|(id, _)| id.to_owned()).collect();
        expired.iter().try_for_each(|id| self.write(cx, id, None))
    }

    fn known(&self, id: &str) -> Result<&Transaction, ErrorCode> {
        check_id(id)?;
        self.transactions.get(id).ok_or(ErrorCode::InvalidProducerIdMapping)
    }

    fn writable(&self, id: &str, producer: Producer) -> Result<&Transaction, ErrorCode> {
        let current = self.known(id)?;
        let is_ending = matches!(current.state, State::Prepare(_));
        // The reply to EndTxn may have given the producer an id that takes over only when the markers are written.
        current
            .check_owner(producer)
            .or_else(|error| (is_ending && current.heir() == producer).then_some(()).ok_or(error))?;
        if is_ending { Err(ErrorCode::ConcurrentTransactions) } else { Ok(current) }
    }

    fn write(&mut self, cx: &mut Context<'_>, id: &str, value: Option<Transaction>) -> Result<(), ErrorCode> {
        let record = Record { id: id.to_owned(), value };
        cx.host.append(&record)?;
        record.value.iter().filter_map(|value| value.decision(id)).for_each(|decision| cx.host.announce(decision));
        self.replay(record);
        Ok(())
    }
}

pub fn check_id(id: &str) -> Result<(), ErrorCode> {
    (1..=crate::records::STRING_BYTES_MAX).contains(&id.len()).then_some(()).ok_or(ErrorCode::InvalidRequest)
}

/// The last epoch is kept for the markers that fence the one before it.
fn is_exhausted(epoch: ProducerEpoch) -> bool {
    epoch.0 >= i16::MAX - 1
}

fn bumped(producer: Producer) -> Producer {
    Producer { epoch: ProducerEpoch(producer.epoch.0.saturating_add(1)), ..producer }
}

impl Transaction {
    fn successor(&self, now: Timestamp) -> Self {
        Self { previous_id: Some(self.producer.id), updated_at: now, ..self.clone() }
    }

    fn check_owner(&self, producer: Producer) -> Result<(), ErrorCode> {
        match (producer.id == self.producer.id, producer.epoch == self.producer.epoch) {
            (false, _) => Err(ErrorCode::InvalidProducerIdMapping),
            (true, false) => Err(ErrorCode::ProducerFenced),
            (true, true) => Ok(()),
        }
    }

    /// The producer of the next transaction.
    fn heir(&self) -> Producer {
        self.next_id.map_or(self.producer, |id| Producer { id, epoch: ProducerEpoch(0) })
    }

    /// Kafka marks a transaction that waits for an outside coordinator (KIP-939) by the largest timeout.
    fn deadline(&self) -> Option<Timestamp> {
        let started_at = self.started_at.filter(|_| self.state == State::Ongoing && self.timeout_ms < i32::MAX)?;
        Some(Timestamp(started_at.0.saturating_add(self.timeout_ms.into())))
    }

    fn decision(&self, id: &str) -> Option<Decision> {
        let State::Prepare(outcome) = self.state else { return None };
        let (producer, protocol, partitions) = (self.producer, self.protocol, self.partitions.clone());
        Some(Decision { id: id.to_owned(), producer, outcome, protocol, partitions })
    }
}
