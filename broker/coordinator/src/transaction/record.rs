//! The records of `__transaction_state`: each holds all there is to know of one transactional id.

use std::collections::BTreeSet;

use bytes::{Bytes, BytesMut};
use ottla_protocol::transaction::{Outcome, Producer, Protocol};
use ottla_protocol::wire::{Reader, WireError, Writer};
use ottla_protocol::{ProducerEpoch, ProducerId, Timestamp, TopicPartition, schema};

use crate::records::{decode_value, encode_value};

const KEY_TYPE: i16 = 0;
/// Later versions may only add tagged fields, so we can read those too.
const FLEXIBLE_VERSION: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    Ongoing,
    /// Decided, while markers are being written.
    Prepare(Outcome),
    Complete(Outcome),
}

/// In the order of their numbers in the log. Kafka has two more, which it never writes there.
const STATES: [(State, &str); 6] = [
    (State::Empty, "Empty"),
    (State::Ongoing, "Ongoing"),
    (State::Prepare(Outcome::Commit), "PrepareCommit"),
    (State::Prepare(Outcome::Abort), "PrepareAbort"),
    (State::Complete(Outcome::Commit), "CompleteCommit"),
    (State::Complete(Outcome::Abort), "CompleteAbort"),
];

impl State {
    fn number(self) -> usize {
        STATES.iter().position(|&(state, _)| state == self).expect("every state is listed")
    }

    /// As Kafka spells it.
    pub fn name(self) -> &'static str {
        STATES[self.number()].1
    }

    /// Whether Kafka has a state of this name.
    pub fn is_name(name: &str) -> bool {
        STATES.iter().any(|&(_, known)| known == name) || matches!(name, "Dead" | "PrepareEpochFence")
    }
}

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: Producer,
    /// The producer id before the latest change, and the one after a pending decision that uses up the epochs.
    pub(super) previous_id: Option<ProducerId>,
    pub(super) next_id: Option<ProducerId>,
    /// The epoch before this one, if its holder may claim this one. The log has no field for it.
    pub(super) last_epoch: Option<ProducerEpoch>,
    pub timeout_ms: i32,
    pub state: State,
    pub partitions: BTreeSet<TopicPartition>,
    pub started_at: Option<Timestamp>,
    pub(super) updated_at: Timestamp,
    pub(super) protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: String,
    pub value: Option<Transaction>,
}

schema! {
    struct Value {
        producer_id: ProducerId;
        producer_epoch: ProducerEpoch;
        timeout_ms: i32;
        state: i8;
        topics: Option<Vec<Topic>>;
        updated_at: Timestamp;
        started_at: Option<Timestamp>;
        previous_id: Option<ProducerId>, versions 1.., tag 0;
        next_id: Option<ProducerId>, versions 1.., tag 1;
        client_level: i16, versions 1.., tag 2;
    }

    struct Topic {
        name: String;
        partitions: Vec<i32>;
    }
}

impl Record {
    /// None for a type of record that a later Kafka has added.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, WireError> {
        let mut key = Reader::new(key, false);
        if key.i16()? != KEY_TYPE {
            return Ok(None);
        }
        Ok(Some(Self { id: key.string()?.to_owned(), value: value.map(Transaction::decode).transpose()? }))
    }

    /// The key and the value, as a cluster at this level of `transaction.version` writes them.
    pub fn encode(&self, level: i16) -> (Bytes, Option<Bytes>) {
        let mut key = BytesMut::new();
        let mut writer = Writer::new(&mut key, false);
        writer.i16(KEY_TYPE);
        writer.string(&self.id);
        (key.freeze(), self.value.as_ref().map(|value| value.encode(level.min(FLEXIBLE_VERSION))))
    }
}

impl Transaction {
    fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let value: Value = decode_value(bytes, FLEXIBLE_VERSION)?;
        let unknown = || WireError::Invalid(format!("transaction state {} is unknown", value.state));
        let topics = value.topics.iter().flatten();
        let partitions =
            topics.flat_map(|topic| topic.partitions.iter().map(|&index| TopicPartition::new(&*topic.name, index)));
        Ok(Self {
            producer: Producer { id: value.producer_id, epoch: value.producer_epoch },
            previous_id: value.previous_id,
            next_id: value.next_id,
            last_epoch: None,
            timeout_ms: value.timeout_ms,
            state: STATES.get(value.state as usize).ok_or_else(unknown)?.0,
            partitions: partitions.collect(),
            started_at: value.started_at,
            updated_at: value.updated_at,
            protocol: Protocol::at_level(value.client_level),
        })
    }

    fn encode(&self, version: i16) -> Bytes {
        let topics = by_topic(&self.partitions).map(|(name, partitions)| Topic { name: name.to_owned(), partitions });
        let value = Value {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            timeout_ms: self.timeout_ms,
            state: self.state.number() as i8,
            topics: (self.state != State::Empty).then(|| topics.collect()),
            updated_at: self.updated_at,
            started_at: self.started_at,
            previous_id: self.previous_id,
            next_id: self.next_id,
            client_level: self.protocol.level(),
        };
        encode_value(&value, version, FLEXIBLE_VERSION)
    }
}

/// Each run of partitions of one topic: its name, and their indexes.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> impl Iterator<Item = (&'a str, Vec<i32>)> {
    let mut partitions = partitions.into_iter().peekable();
    std::iter::from_fn(move || {
        let topic = &partitions.peek()?.topic;
        let indexes = std::iter::from_fn(|| partitions.next_if(|next| next.topic == *topic).map(|next| next.index));
        Some((&**topic, indexes.collect()))
    })
}
