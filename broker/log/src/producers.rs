//! The latest batches of each idempotent producer, by which a retry is told from a new write (KIP-98, KIP-360).

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use ottla_protocol::transaction::Producer;
use ottla_protocol::wire::{Reader, WireError, Writer};
use ottla_protocol::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use ottla_records::{BatchHeader, Sequenced};
use rustc_hash::FxHashMap;

use crate::transactions::Unstable;
use crate::{Appended, Log};

pub(crate) const SNAPSHOT_EXTENSION: &str = "snapshot";
/// A producer has at most this many requests in flight, so it retries no older batch.
const BATCHES_KEPT: usize = 5;
/// A producer is forgotten early, and its retries not recognised, only after nearly this many others have written.
const KNOWN_MAX: usize = 100_000;
const SNAPSHOT_VERSION: i16 = 1;
/// The snapshot's checksum covers everything from here.
const CHECKED_FROM: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer epoch {sent} is older than {current}")]
    StaleEpoch { sent: ProducerEpoch, current: ProducerEpoch },
    #[error("sequence number {sent} is out of order: expected {expected}")]
    OutOfOrder { sent: i32, expected: i32 },
    #[error("the producer has an open transaction, and the batch is not transactional")]
    OutsideTransaction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Sent {
    last_sequence: i32,
    last_offset: Offset,
    offset_delta: i32,
    timestamp: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Known {
    pub(crate) epoch: ProducerEpoch,
    /// Oldest first, and never empty. A marker that began the epoch is there with sequence -1.
    batches: VecDeque<Sent>,
    /// When it was last seen to have written, by our clock; `None` if since the last sweep.
    idle_since: Option<Timestamp>,
    /// The first offset of its open transaction.
    pub(crate) open_since: Option<Offset>,
    /// Of its last marker.
    pub(crate) coordinator_epoch: Option<LeaderEpoch>,
    /// Only for verifications that are under way, so no snapshot has it.
    pub(crate) last_marker: Option<Offset>,
}

#[derive(Debug, Default)]
pub(crate) struct Producers {
    pub(crate) known: FxHashMap<ProducerId, Known>,
    /// The earliest batch that each unknown producer has tried, and when a sweep first saw it. Were a later one
    /// verified first and let in, that one would be lost.
    strangers: FxHashMap<ProducerId, (Sequenced, Option<Timestamp>)>,
    pub(crate) unstable: Unstable,
}

/// A producer, as DescribeProducers reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerDescription {
    pub producer: Producer,
    /// -1 if it has written nothing in this epoch.
    pub last_sequence: i32,
    pub last_timestamp: Timestamp,
    pub coordinator_epoch: Option<LeaderEpoch>,
    pub open_since: Option<Offset>,
}

/// The batch that tells how far a producer has got.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LastBatch {
    EndingAt(Offset),
    MarkerOf(ProducerEpoch),
}

impl LastBatch {
    pub(crate) fn is(self, batch: &BatchHeader) -> bool {
        match self {
            Self::EndingAt(offset) => batch.last_offset() == offset,
            Self::MarkerOf(epoch) => batch.is_control() && batch.sequenced.is_some_and(|marker| marker.epoch == epoch),
        }
    }
}

impl Known {
    fn last(&self) -> &Sent {
        self.batches.back().expect("a known producer has a batch")
    }
}

/// Sequence numbers wrap from `i32::MAX` to 0.
fn advance(sequence: i32, records: i32) -> i32 {
    sequence.wrapping_add(records) & i32::MAX
}

impl Log {
    /// Whether a producer for which the log has no state may start with `batch` (KAFKA-15591).
    ///
    /// Its state may have expired or been deleted, so any sequence number is accepted unless an earlier batch is known
    /// to be missing: the log has never held a record, or the broker has just rejected `rejected_sequence`.
    #[inline]
    pub fn check_first_sequence(&self, batch: Sequenced, rejected_sequence: Option<i32>) -> Result<(), SequenceError> {
        match if self.end_offset() == Offset(0) { Some(0) } else { rejected_sequence } {
            Some(expected) if batch.first > expected && !self.producers.known.contains_key(&batch.producer) => {
                Err(SequenceError::OutOfOrder { sent: batch.first, expected })
            }
            _ => Ok(()),
        }
    }
}

impl Producers {
    /// Whether a leader may append `batch`. If it has done so before, returns where.
    #[inline]
    pub(crate) fn check(&self, batch: &BatchHeader) -> Result<Option<Appended>, SequenceError> {
        let Some(Sequenced { producer, epoch, first }) = batch.sequenced else { return Ok(None) };
        // An unknown producer is for `Log::check_first_sequence`.
        let Some(known) = self.known.get(&producer) else { return Ok(None) };
        if epoch < known.epoch {
            return Err(SequenceError::StaleEpoch { sent: epoch, current: known.epoch });
        }
        if known.open_since.is_some() && !batch.is_transactional() {
            return Err(SequenceError::OutsideTransaction);
        }
        let mut batches = known.batches.iter().filter(|_| epoch == known.epoch);
        let expected = batches.clone().next_back().map_or(0, |last| advance(last.last_sequence, 1));
        if first == expected {
            return Ok(None);
        }
        let retry = (advance(first, batch.last_offset_delta), batch.last_offset_delta);
        let sent = batches.find(|sent| (sent.last_sequence, sent.offset_delta) == retry);
        let Sent { last_offset, offset_delta, timestamp, .. } =
            *sent.ok_or(SequenceError::OutOfOrder { sent: first, expected })?;
        Ok(Some(Appended { offsets: last_offset + -i64::from(offset_delta)..last_offset + 1, timestamp }))
    }

    #[inline]
    pub(crate) fn note(&mut self, batch: &BatchHeader) {
        if let Some(Sequenced { producer, epoch, first }) = batch.sequenced {
            let offset_delta = batch.last_offset_delta;
            let last_sequence = if first < 0 { -1 } else { advance(first, offset_delta) };
            let sent =
                Sent { last_sequence, last_offset: batch.last_offset(), offset_delta, timestamp: batch.max_timestamp };
            self.push(producer, epoch, sent);
        }
    }

    #[inline]
    fn push(&mut self, id: ProducerId, epoch: ProducerEpoch, sent: Sent) -> &mut Known {
        if self.known.len() >= KNOWN_MAX && !self.known.contains_key(&id) {
            self.forget_oldest();
        }
        let fresh = || Known { epoch, batches: VecDeque::with_capacity(BATCHES_KEPT), ..Known::default() };
        let producer = self.known.entry(id).or_insert_with(fresh);
        if producer.epoch != epoch {
            producer.epoch = epoch;
            producer.batches.clear();
        }
        producer.idle_since = None;
        // A marker takes no sequence number.
        if sent.last_sequence >= 0 || producer.batches.is_empty() {
            if producer.batches.len() == BATCHES_KEPT {
                producer.batches.pop_front();
            }
            producer.batches.push_back(sent);
        }
        producer
    }

    /// A tenth at a time, so that each new producer costs little.
    #[cold]
    fn forget_oldest(&mut self) {
        let mut last_writes: Vec<_> = self.known.values().map(|known| known.last().last_offset).collect();
        let (_, &mut last_gone, _) = last_writes.select_nth_unstable(KNOWN_MAX / 10);
        self.known.retain(|_, known| known.last().last_offset > last_gone || known.open_since.is_some());
    }

    pub(crate) fn next_sequence(&self, producer: Producer) -> i32 {
        let known = self.known.get(&producer.id).filter(|known| known.epoch == producer.epoch);
        known.map_or(0, |known| advance(known.last().last_sequence, 1))
    }

    /// Notes that an unknown producer has tried to write `batch`.
    pub(crate) fn expect(&mut self, batch: Sequenced) {
        let (earliest, _) = self.strangers.entry(batch.producer).or_insert((batch, None));
        if batch.epoch > earliest.epoch || batch.epoch == earliest.epoch && batch.first < earliest.first {
            *earliest = batch;
        }
    }

    /// Whether `batch` is the one that an unknown producer has to begin with. If so, it is a stranger no more.
    pub(crate) fn check_stranger(&mut self, batch: Sequenced) -> Result<(), SequenceError> {
        match self.strangers.get(&batch.producer).filter(|_| !self.known.contains_key(&batch.producer)) {
            Some((earliest, _)) if earliest.epoch == batch.epoch && earliest.first < batch.first => {
                Err(SequenceError::OutOfOrder { sent: batch.first, expected: earliest.first })
            }
            _ => {
                self.strangers.remove(&batch.producer);
                Ok(())
            }
        }
    }

    pub(crate) fn describe(&self) -> impl Iterator<Item = ProducerDescription> {
        self.known.iter().map(|(&id, known)| ProducerDescription {
            producer: Producer { id, epoch: known.epoch },
            last_sequence: known.last().last_sequence,
            last_timestamp: known.last().timestamp,
            coordinator_epoch: known.coordinator_epoch,
            open_since: known.open_since,
        })
    }

    pub(crate) fn last_batches(&self) -> FxHashMap<ProducerId, LastBatch> {
        let last = |known: &Known| match known.last() {
            Sent { last_sequence: 0.., last_offset, .. } => LastBatch::EndingAt(*last_offset),
            _ => LastBatch::MarkerOf(known.epoch),
        };
        self.known.iter().map(|(&id, known)| (id, last(known))).collect()
    }

    /// Forgets idle producers. Their records' timestamps cannot tell: a producer may be replaying old events.
    pub(crate) fn expire(&mut self, now: Timestamp, after: Duration) {
        let is_recent = |idle_since: &mut Option<Timestamp>| now.since(*idle_since.get_or_insert(now)) < after;
        self.known.retain(|_, producer| is_recent(&mut producer.idle_since) || producer.open_since.is_some());
        self.known.shrink_to(2 * self.known.len());
        self.strangers.retain(|_, (_, idle_since)| is_recent(idle_since));
        self.strangers.shrink_to_fit();
    }

    /// Kafka writes one batch for each producer. We write all five, so that a restart cannot turn a retry into a
    /// duplicate; Kafka reads that too, since a producer's last entry wins.
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let mut bytes = BytesMut::new();
        let mut out = Writer::new(&mut bytes, false);
        out.i16(SNAPSHOT_VERSION);
        out.u32(0);
        out.count(self.known.values().map(|producer| producer.batches.len()).sum());
        for (id, producer) in &self.known {
            for sent in &producer.batches {
                out.i64(id.0);
                out.i16(producer.epoch.0);
                out.i32(sent.last_sequence);
                out.i64(if sent.last_sequence < 0 { -1 } else { sent.last_offset.0 });
                out.i32(sent.offset_delta);
                out.i64(sent.timestamp.0);
                out.i32(LeaderEpoch::to_wire(producer.coordinator_epoch));
                out.i64(Offset::to_wire(producer.open_since));
            }
        }
        let checksum = crc32c::crc32c(&bytes[CHECKED_FROM..]);
        bytes[2..CHECKED_FROM].copy_from_slice(&checksum.to_be_bytes());
        bytes.into()
    }

    pub(crate) fn from_snapshot(bytes: &[u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(bytes, false);
        if (reader.i16()?, reader.u32()?) != (SNAPSHOT_VERSION, crc32c::crc32c(reader.rest())) {
            return Err(WireError::Invalid("its version or checksum is wrong".into()));
        }
        let mut producers = Self::default();
        for _ in 0..reader.count()? {
            let (id, epoch) = (ProducerId(reader.i64()?), ProducerEpoch(reader.i16()?));
            let sent = Sent {
                last_sequence: reader.i32()?,
                last_offset: Offset(reader.i64()?),
                offset_delta: reader.i32()?,
                timestamp: Timestamp(reader.i64()?),
            };
            let producer = producers.push(id, epoch, sent);
            producer.coordinator_epoch = LeaderEpoch::from_wire(reader.i32()?);
            producer.open_since = Offset::from_wire(reader.i64()?);
        }
        producers.known.values().filter_map(|known| known.open_since).for_each(|first| producers.unstable.begin(first));
        Ok(producers)
    }
}
