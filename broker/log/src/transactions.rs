//! Transactions as one partition sees them: who may write in one, who may end it, and how far the log is decided.

use std::collections::{BTreeSet, VecDeque};

use ottla_protocol::transaction::{Marker, Outcome, Producer, Protocol};
use ottla_protocol::{LeaderEpoch, Offset, ProducerEpoch, Timestamp};
use ottla_records::{Batch, Sequenced, ValidBatch};

use crate::producers::{ProducerDescription, Producers};
use crate::{Aborted, AppendError, Appended, Log, SequenceError};

#[derive(Debug, thiserror::Error)]
pub enum TransactionError {
    #[error("the transaction is not open in this partition")]
    NotOpen,
    #[error("coordinator epoch {sent} is older than {current}")]
    StaleCoordinator { sent: LeaderEpoch, current: LeaderEpoch },
    #[error(transparent)]
    Append(#[from] AppendError),
}

impl From<SequenceError> for TransactionError {
    fn from(error: SequenceError) -> Self {
        Self::Append(error.into())
    }
}

/// The moment before a leader asks the coordinator whether its partition is in a transaction. A marker since then
/// makes the answer worthless: a write on the strength of it would open a transaction that nobody ends (KIP-890).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verification {
    since: Offset,
}

/// Where the transactions begin that hold the last stable offset back.
#[derive(Debug, Default)]
pub(crate) struct Unstable {
    open: BTreeSet<Offset>,
    /// Each marker that may yet be truncated, and where the oldest transaction that was open just before it began.
    ended: VecDeque<(Offset, Offset)>,
}

impl Unstable {
    pub(crate) fn begin(&mut self, first: Offset) {
        self.open.insert(first);
    }

    /// Returns the offset below which all is then decided.
    fn end(&mut self, first: Offset, marker: Offset) -> Offset {
        self.ended.extend(self.open.first().map(|&oldest| (marker, oldest)));
        self.open.remove(&first);
        self.open.first().copied().unwrap_or(marker + 1)
    }

    fn markers_below(&self, high_watermark: Offset) -> usize {
        self.ended.partition_point(|&(marker, _)| marker < high_watermark)
    }
}

impl Producers {
    /// Follows a transactional batch that [`Self::note`] has seen. Returns the transaction that it aborts.
    /// Only a marker's bytes are looked at.
    pub(crate) fn note_transactional(&mut self, batch: Batch<'_>) -> Option<Aborted> {
        let producer = batch.header.sequenced?.producer;
        let (offset, known) = (batch.header.base_offset, self.known.get_mut(&producer).expect("it has been noted"));
        if !batch.header.is_control() {
            if known.open_since.is_none() {
                known.open_since = Some(offset);
                self.unstable.begin(offset);
            }
            return None;
        }
        // Its checksum holds, so every replica has the same. The transaction stays open until it is aborted by hand.
        let marker = batch
            .marker()
            .inspect_err(|error| tracing::error!(%offset, "ignoring a malformed marker: {error}"))
            .ok()??;
        (known.coordinator_epoch, known.last_marker) = (Some(marker.coordinator_epoch), Some(offset));
        let first = known.open_since.take()?;
        let stable_below = self.unstable.end(first, offset);
        (marker.outcome == Outcome::Abort).then_some(Aborted { producer, first, marker: offset, stable_below })
    }

    fn is_in_transaction(&self, producer: Producer) -> bool {
        self.known.get(&producer.id).is_some_and(|known| known.epoch == producer.epoch && known.open_since.is_some())
    }

    fn check_marker(&self, marker: Marker, protocol: Protocol) -> Result<(), TransactionError> {
        let Some(known) = self.known.get(&marker.producer.id) else { return Ok(()) };
        let (sent, current) = (marker.producer.epoch, known.epoch);
        // Such a marker has the epoch after its transaction's, so an open one of that epoch is the next (KIP-1228).
        let is_late =
            protocol == Protocol::V2 && self.is_in_transaction(marker.producer) && sent != ProducerEpoch(i16::MAX);
        if sent < current || is_late {
            return Err(SequenceError::StaleEpoch { sent, current }.into());
        }
        match known.coordinator_epoch.filter(|&current| marker.coordinator_epoch < current) {
            Some(current) => Err(TransactionError::StaleCoordinator { sent: marker.coordinator_epoch, current }),
            None => Ok(()),
        }
    }
}

impl Log {
    /// `None` if the batch goes on with a transaction that is open here. Otherwise the coordinator has to be asked.
    pub fn begin_verification(
        &mut self,
        batch: Sequenced,
        protocol: Protocol,
    ) -> Result<Option<Verification>, SequenceError> {
        match self.producers.known.get(&batch.producer) {
            Some(known) if batch.epoch < known.epoch => {
                return Err(SequenceError::StaleEpoch { sent: batch.epoch, current: known.epoch });
            }
            Some(_) => {}
            // Each of its transactions counts from zero.
            None if protocol == Protocol::V2 => self.producers.expect(Sequenced { first: 0, ..batch }),
            None => self.producers.expect(batch),
        }
        // Under the new protocol the marker that ends this transaction fences its epoch, and one of the same epoch is
        // the last transaction's, which may well be on its way.
        let since = if protocol == Protocol::V2 { Offset(i64::MAX) } else { self.end };
        Ok((!self.producers.is_in_transaction(batch.sender())).then_some(Verification { since }))
    }

    /// [`Self::append`] for a batch in a transaction. `verified` is what the coordinator has confirmed, if it was asked.
    pub fn append_transactional(
        &mut self,
        batch: &mut ValidBatch<'_>,
        epoch: LeaderEpoch,
        verified: Option<Verification>,
    ) -> Result<Appended, TransactionError> {
        let sequenced = batch.header().sequenced.ok_or(TransactionError::NotOpen)?;
        if let Some(earlier) = self.producers.check(batch.header())? {
            return Ok(earlier);
        }
        let last_marker = self.producers.known.get(&sequenced.producer).and_then(|known| known.last_marker);
        let is_verified = verified.is_some_and(|verified| last_marker < Some(verified.since));
        if !is_verified && !self.producers.is_in_transaction(sequenced.sender()) {
            return Err(TransactionError::NotOpen);
        }
        self.producers.check_stranger(sequenced)?;
        Ok(self.append_unchecked(batch, epoch)?)
    }

    /// Ends a transaction as the leader. A repeated marker is written again, and changes nothing.
    pub fn append_marker(
        &mut self,
        marker: Marker,
        protocol: Protocol,
        now: Timestamp,
        epoch: LeaderEpoch,
    ) -> Result<Appended, TransactionError> {
        self.producers.check_marker(marker, protocol)?;
        Ok(self.append_unchecked(&mut ValidBatch::marker(marker, now), epoch)?)
    }

    /// The offset below which every transaction has a committed marker.
    #[inline]
    pub fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        let unstable = &self.producers.unstable;
        let ended = unstable.ended.get(unstable.markers_below(high_watermark)).map(|(_, oldest)| oldest);
        let first = ended.or(unstable.open.first()).into_iter().chain(&self.first_unproven).min();
        first.map_or(high_watermark, |&first| first.max(self.start).min(high_watermark))
    }

    /// Lets go of the transactions whose markers are committed. Call it now and then, on every replica.
    pub fn settle_transactions(&mut self, high_watermark: Offset) {
        let unstable = &mut self.producers.unstable;
        unstable.ended.drain(..unstable.markers_below(high_watermark));
        unstable.ended.shrink_to(2 * unstable.ended.len());
    }

    /// What a batch must carry that a coordinator writes on behalf of `producer`.
    pub fn next_of(&self, producer: Producer) -> Sequenced {
        Sequenced { producer: producer.id, epoch: producer.epoch, first: self.producers.next_sequence(producer) }
    }

    /// In no order.
    pub fn producers(&self) -> impl Iterator<Item = ProducerDescription> {
        self.producers.describe()
    }
}
