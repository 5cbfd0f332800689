//! The transaction coordinator, with a successor that must be able to go on from its journal at any point.

use std::time::Duration;

use ottla_coordinator::transaction::{Config, Context, Decision, Host, IDS_MAX, Record, Shard, State};
use ottla_protocol::ErrorCode::{self, *};
use ottla_protocol::transaction::Outcome::{self, Abort, Commit};
use ottla_protocol::transaction::Producer;
use ottla_protocol::transaction::Protocol::{self, V1, V2};
use ottla_protocol::{ProducerId, Timestamp, TopicPartition};

const ID: &str = "copier";
const TIMEOUT_MS: i32 = 1000;

#[derive(Default)]
struct Broker {
    journal: Vec<Record>,
    producer_ids: i64,
    announced: Vec<Decision>,
    is_unavailable: bool,
}

impl Host for Broker {
    fn append(&mut self, record: &Record) -> Result<(), ErrorCode> {
        if self.is_unavailable {
            return Err(CoordinatorNotAvailable);
        }
        let (key, value) = record.encode(2);
        self.journal.extend(Record::decode(&key, value.as_deref()).unwrap());
        Ok(())
    }

    fn new_producer_id(&mut self) -> Result<ProducerId, ErrorCode> {
        self.producer_ids += 1;
        Ok(ProducerId(self.producer_ids))
    }

    fn announce(&mut self, decision: Decision) {
        self.announced.push(decision);
    }
}

struct Rig {
    shard: Shard,
    broker: Broker,
    protocol: Protocol,
    wall: Timestamp,
}

impl Rig {
    /// With a producer that has begun a transaction.
    fn open(protocol: Protocol) -> (Self, Producer) {
        let mut rig = Self { shard: Shard::default(), broker: Broker::default(), protocol, wall: Timestamp(0) };
        let producer = rig.init(None).unwrap();
        rig.add(producer).unwrap();
        (rig, producer)
    }

    fn step<T>(&mut self, operation: impl FnOnce(&mut Shard, &mut Context<'_>) -> T) -> T {
        let config = &Config { timeout_max: Duration::from_secs(5), id_expiration: Duration::from_secs(60) };
        operation(
            &mut self.shard,
            &mut Context { config, wall: self.wall, protocol: self.protocol, host: &mut self.broker },
        )
    }

    fn init(&mut self, was: Option<Producer>) -> Result<Producer, ErrorCode> {
        self.step(|shard, cx| shard.init(cx, ID, TIMEOUT_MS, was))
    }

    fn add(&mut self, producer: Producer) -> Result<(), ErrorCode> {
        self.step(|shard, cx| shard.add_partitions(cx, ID, producer, &[TopicPartition::new("t", 0)], cx.protocol))
    }

    fn end(&mut self, producer: Producer, outcome: Outcome) -> Result<Producer, ErrorCode> {
        self.step(|shard, cx| shard.end(cx, ID, producer, outcome, cx.protocol))
    }

    /// Completes the one transaction that is decided, and gives its marker's epoch and outcome.
    fn write_markers(&mut self) -> (i16, Outcome) {
        let [decision] = std::mem::take(&mut self.broker.announced).try_into().unwrap();
        self.step(|shard, cx| shard.complete(cx, ID)).unwrap();
        (decision.producer.epoch.0, decision.outcome)
    }

    fn fail_over(&mut self) {
        self.shard = Shard::default();
        self.broker.announced.clear();
        self.broker.journal.iter().for_each(|record| self.shard.replay(record.clone()));
        self.step(|shard, cx| shard.activate(cx));
    }
}

#[test]
fn only_a_coordinator_that_can_write_ends_a_producer_and_that_changes_nothing() {
    let (mut rig, producer) = Rig::open(V2);
    let back = |rig: &mut Rig, id, refusal| rig.step(|shard, cx| shard.back_refusal(cx, id, refusal));
    rig.broker.is_unavailable = true;
    assert_eq!(back(&mut rig, "stranger", InvalidProducerIdMapping), Err(CoordinatorNotAvailable));
    assert_eq!(back(&mut rig, ID, ProducerFenced), Err(CoordinatorNotAvailable));
    assert_eq!(back(&mut rig, ID, ConcurrentTransactions), Ok(()));
    rig.broker.is_unavailable = false;
    back(&mut rig, "stranger", InvalidProducerIdMapping).and(back(&mut rig, ID, ProducerFenced)).unwrap();
    rig.fail_over();
    assert_eq!(rig.shard.list().count(), 1);
    assert_eq!(rig.end(producer, Commit), Ok(Producer::new(1, 1)));
}

#[test]
fn a_full_shard_serves_its_ids_and_takes_no_more() {
    let (mut rig, producer) = Rig::open(V2);
    let idle = rig.broker.journal[0].clone();
    (1..IDS_MAX).for_each(|id| rig.shard.replay(Record { id: id.to_string(), ..idle.clone() }));
    assert_eq!(rig.step(|shard, cx| shard.init(cx, "new", TIMEOUT_MS, None)), Err(PolicyViolation));
    assert_eq!(rig.step(|shard, cx| shard.init(cx, "1", TIMEOUT_MS, None)), Ok(Producer::new(producer.id.0, 1)));
}

#[test]
fn a_decision_outlives_its_coordinator_and_can_be_repeated_but_not_reversed() {
    for (protocol, epoch) in [(V1, 0), (V2, 1)] {
        let (mut rig, producer) = Rig::open(protocol);
        let heir = Producer::new(1, epoch);
        assert_eq!(rig.end(producer, Commit), Ok(heir));
        rig.fail_over();
        assert_eq!(rig.end(producer, Commit), Err(ConcurrentTransactions));
        assert_eq!(rig.end(producer, Abort), Err(InvalidTxnState));
        assert_eq!(rig.add(heir), Err(ConcurrentTransactions));
        assert_eq!(rig.write_markers(), (epoch, Commit));
        rig.fail_over();
        assert_eq!(rig.end(producer, Commit), Ok(heir));
        assert_eq!(rig.end(producer, Abort), Err(InvalidTxnState));
        assert_eq!((rig.add(heir), rig.broker.announced.len()), (Ok(()), 0));
    }
}

#[test]
fn only_the_new_protocol_aborts_a_transaction_that_never_began() {
    for (protocol, aborted) in [(V1, Err(InvalidTxnState)), (V2, Ok(Producer::new(1, 2)))] {
        let (mut rig, producer) = Rig::open(protocol);
        let producer = rig.end(producer, Commit).unwrap();
        rig.write_markers();
        assert_eq!(rig.end(producer, Abort), aborted);
    }
}

#[test]
fn a_new_producer_aborts_and_fences_the_old() {
    for protocol in [V1, V2] {
        let (mut rig, old) = Rig::open(protocol);
        assert_eq!(rig.init(None), Err(ConcurrentTransactions));
        assert_eq!(rig.write_markers(), (1, Abort));
        assert_eq!(rig.init(Some(old)), Err(ProducerFenced));
        let new = rig.init(None).unwrap();
        rig.add(new).unwrap();
        assert_eq!(
            (rig.add(old), rig.end(old, Commit), rig.init(Some(old))),
            (Err(ProducerFenced), Err(ProducerFenced), Err(ProducerFenced))
        );
        assert_eq!(rig.shard.get(ID).unwrap().state, State::Ongoing);
    }
}

#[test]
fn a_transaction_times_out_and_its_producer_recovers() {
    for protocol in [V1, V2] {
        let (mut rig, producer) = Rig::open(protocol);
        rig.fail_over();
        rig.wall = rig.shard.wake_at().unwrap();
        assert_eq!(rig.wall.0, i64::from(TIMEOUT_MS));
        rig.broker.is_unavailable = true;
        assert_eq!(rig.step(Shard::tick), Err(CoordinatorNotAvailable));
        rig.broker.is_unavailable = false;
        rig.step(Shard::tick).unwrap();
        assert_eq!(rig.end(producer, Commit), Err(ProducerFenced));
        assert_eq!((rig.write_markers(), rig.shard.wake_at()), ((1, Abort), None));
        assert_eq!(rig.end(producer, Commit), Err(ProducerFenced));
        for _retry in 0..2 {
            assert_eq!(rig.init(Some(producer)), Ok(Producer::new(1, 1)));
        }
    }
}

#[test]
fn a_commit_after_a_timeout_in_the_last_epoch_is_fenced() {
    let (mut rig, producer) = Rig::open(V2);
    let producer = Producer::new(producer.id.0, i16::MAX - 1);
    let mut ongoing = rig.broker.journal.pop().unwrap();
    ongoing.value.as_mut().unwrap().producer = producer;
    rig.broker.journal.push(ongoing);
    rig.fail_over();
    rig.wall = rig.shard.wake_at().unwrap();
    rig.step(Shard::tick).unwrap();
    rig.write_markers();
    rig.fail_over();
    assert_eq!(rig.end(producer, Commit), Err(ProducerFenced));
    assert_eq!(rig.end(producer, Abort), Ok(Producer::new(2, 0)));
}

#[test]
fn a_producer_that_uses_up_its_epochs_gets_a_new_id() {
    let (mut rig, mut producer) = Rig::open(V2);
    while producer.epoch.0 < i16::MAX - 1 {
        producer = rig.end(producer, Abort).unwrap();
        rig.write_markers();
        rig.broker.journal.clear();
    }
    rig.add(producer).unwrap();
    let heir = Producer::new(2, 0);
    assert_eq!(rig.end(producer, Commit), Ok(heir));
    rig.fail_over();
    assert_eq!(rig.add(heir), Err(ConcurrentTransactions));
    assert_eq!(rig.write_markers(), (i16::MAX, Commit));
    assert_eq!((rig.end(producer, Commit), rig.add(heir)), (Ok(heir), Ok(())));
}

#[test]
fn only_added_partitions_are_verified() {
    let (rig, producer) = Rig::open(V1);
    let verify = |index| rig.shard.verify(ID, producer, &TopicPartition::new("t", index));
    assert_eq!((verify(0), verify(1)), (Ok(()), Err(TransactionAbortable)));
}

#[test]
fn an_id_expires_only_without_an_open_transaction() {
    let (mut rig, producer) = Rig::open(V1);
    rig.wall = Timestamp(60_000);
    rig.step(Shard::expire).unwrap();
    rig.end(producer, Commit).unwrap();
    rig.write_markers();
    rig.wall = Timestamp(120_000);
    rig.step(Shard::expire).unwrap();
    rig.fail_over();
    assert_eq!(rig.add(producer), Err(InvalidProducerIdMapping));
    assert_eq!(rig.step(|shard, cx| shard.init(cx, ID, 5001, None)), Err(InvalidTransactionTimeout));
}
