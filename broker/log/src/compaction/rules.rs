//! What becomes of each batch in a cleaning, which shows them to these rules in order from the log's start.

use std::io;

use ottla_protocol::{Offset, ProducerId, Timestamp};
use ottla_records::{Batch, BatchError, BatchHeader, Survivors};
use rustc_hash::FxHashMap;

use super::Compaction;
use super::keys::Keys;
use crate::Aborted;
use crate::producers::LastBatch;

/// The aborted transactions that reach into one segment, by producer and offset.
pub(super) struct Aborts(Vec<Aborted>);

impl Aborts {
    pub(super) fn new(mut aborted: Vec<Aborted>) -> Self {
        aborted.sort_unstable_by_key(|aborted| (aborted.producer, aborted.marker));
        Self(aborted)
    }

    /// The one that `batch` belongs to, or ends.
    pub(super) fn find(&self, batch: &BatchHeader) -> Option<Aborted> {
        let (producer, offset) = (batch.sequenced.filter(|_| batch.is_transactional())?.producer, batch.base_offset);
        let next = self.0.partition_point(|aborted| (aborted.producer, aborted.marker) < (producer, offset));
        self.0.get(next).copied().filter(|aborted| aborted.producer == producer && aborted.first <= offset)
    }

    pub(super) fn contain(&self, batch: &BatchHeader) -> bool {
        self.find(batch).is_some()
    }
}

pub(super) enum Verdict {
    Keep,
    Replace(Vec<u8>),
    Drop,
}

#[derive(Debug)]
pub(super) struct Rules {
    pub(super) keys: Keys,
    last_batches: FxHashMap<ProducerId, LastBatch>,
    last_stable_offset: Offset,
    now: Timestamp,
    /// For the tombstones and markers that become spent in this cleaning.
    new_horizon: Timestamp,
    /// Each producer whose current transaction had a batch, and whether one stays.
    pub(super) transactions: FxHashMap<ProducerId, bool>,
    pub(super) latest_horizon: Option<Timestamp>,
}

impl Rules {
    pub(super) fn new(
        keys: Keys,
        last_batches: FxHashMap<ProducerId, LastBatch>,
        last_stable_offset: Offset,
        now: Timestamp,
        policy: &Compaction,
    ) -> Self {
        let retention = policy.delete_retention.as_millis().try_into().unwrap_or(i64::MAX);
        let new_horizon = Timestamp(now.0.saturating_add(retention));
        Self {
            keys,
            last_batches,
            last_stable_offset,
            now,
            new_horizon,
            transactions: FxHashMap::default(),
            latest_horizon: None,
        }
    }

    pub(super) fn judge(&mut self, batch: Batch<'_>, aborts: &Aborts) -> io::Result<Verdict> {
        let header = batch.header;
        if header.base_offset >= self.keys.offsets.end {
            return Ok(Verdict::Keep);
        }
        let sieved = if header.is_control() { self.sieve_marker(batch) } else { self.sieve_records(batch, aborts) };
        let (survivors, has_spent) = sieved.map_err(io::Error::other)?;
        let stays = !survivors.is_empty() || self.is_landmark(&header);
        if let Some(sequenced) = header.sequenced.filter(|_| header.is_transactional() && !header.is_control()) {
            *self.transactions.entry(sequenced.producer).or_default() |= stays;
        }
        let horizon = has_spent.then(|| header.delete_horizon().unwrap_or(self.new_horizon));
        self.latest_horizon = self.latest_horizon.max(horizon);
        let stamp = horizon.filter(|_| header.delete_horizon().is_none());
        Ok(match stays {
            false => Verdict::Drop,
            true if survivors.is_whole() && stamp.is_none() => Verdict::Keep,
            true => Verdict::Replace(survivors.encode(stamp)?),
        })
    }

    fn is_past_horizon(&self, batch: &BatchHeader) -> bool {
        batch.delete_horizon().is_some_and(|horizon| horizon <= self.now)
    }

    /// Also tells whether a tombstone stays that has done its work here, and is now only for readers who are behind.
    fn sieve_records<'a>(&self, batch: Batch<'a>, aborts: &Aborts) -> Result<(Survivors<'a>, bool), BatchError> {
        let header = batch.header;
        if aborts.contain(&header) {
            return Ok((batch.emptied(), false));
        }
        let (is_past_horizon, mut has_tombstone) = (self.is_past_horizon(&header), false);
        let survivors = batch.sieve(|record| {
            let is_newest = record.key.is_some_and(|key| !self.keys.is_superseded(key, record.offset));
            let stays = is_newest && (record.value.is_some() || !is_past_horizon);
            has_tombstone |= stays && record.value.is_none();
            stays
        })?;
        // A checkpoint that claims too much must not start the clock of a tombstone whose key we never looked for.
        let has_worked = header.end_offset() > self.keys.offsets.start || header.delete_horizon().is_some();
        Ok((survivors, has_tombstone && has_worked))
    }

    /// A marker is spent once its transaction has no batch left, but a reader who saw one still needs it for a while.
    fn sieve_marker<'a>(&mut self, batch: Batch<'a>) -> Result<(Survivors<'a>, bool), BatchError> {
        let Some(marker) = batch.marker()? else { return Ok((batch.sieve(|_| true)?, false)) };
        match self.transactions.remove(&marker.producer.id) {
            None if self.is_past_horizon(&batch.header) => Ok((batch.emptied(), false)),
            has_batch => Ok((batch.sieve(|_| true)?, has_batch != Some(true))),
        }
    }

    /// Whether a batch's header must stay even with no record: a new replica learns a producer's epoch and sequence
    /// number from its last one, and a consumer reaches the end of the log only by way of a batch that ends there.
    fn is_landmark(&self, batch: &BatchHeader) -> bool {
        let last = batch.sequenced.and_then(|sequenced| self.last_batches.get(&sequenced.producer));
        batch.end_offset() == self.last_stable_offset || last.is_some_and(|last| last.is(batch))
    }
}
