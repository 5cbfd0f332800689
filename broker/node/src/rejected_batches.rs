//! The idempotent batches that were recently rejected on one connection.
//!
//! A partition accepts any first sequence number from a producer for which it has no state. If a batch is rejected,
//! for instance just before this broker becomes the leader, the next one in flight would be accepted, and every retry
//! of the first would be out of order until it expired (KAFKA-15591). This record lets the later batch be rejected too.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use ottla_protocol::{ProducerEpoch, ProducerId, TopicKey};
use ottla_records::Sequenced;

use crate::env::now;

/// Batches that were in flight behind a rejected one have arrived by then.
const RETENTION: Duration = Duration::from_secs(30);
/// Bounds a connection's memory. Further rejections are not recorded.
const ENTRIES_MAX: usize = 1024;

/// The topic is hashed, because a client chooses the length of its name.
type Key = (u64, i32, ProducerId, ProducerEpoch);

#[derive(Debug, Default)]
pub(crate) struct RejectedBatches {
    /// The lowest sequence number that was rejected, and when.
    entries: BTreeMap<Key, (i32, Instant)>,
    purged_at: Option<Instant>,
}

fn build_key(topic: &TopicKey, index: i32, batch: Sequenced) -> Key {
    (BuildHasherDefault::<DefaultHasher>::new().hash_one(topic), index, batch.producer, batch.epoch)
}

impl RejectedBatches {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(crate) fn purge_expired(&mut self) {
        if !self.is_empty() && self.purged_at.is_none_or(|at| now() - at >= RETENTION / 10) {
            let now = *self.purged_at.insert(now());
            self.entries.retain(|_, (_, rejected_at)| now - *rejected_at < RETENTION);
        }
    }

    /// The lowest rejected sequence number of `batch`'s producer in the partition.
    pub(crate) fn get_sequence(&self, topic: &TopicKey, index: i32, batch: Sequenced) -> Option<i32> {
        self.entries.get(&build_key(topic, index, batch)).map(|&(sequence, _)| sequence)
    }

    pub(crate) fn record_outcome(&mut self, topic: &TopicKey, index: i32, batch: Sequenced, is_accepted: bool) {
        let key = build_key(topic, index, batch);
        if is_accepted {
            self.entries.remove(&key);
        } else if self.entries.get(&key).map_or(self.entries.len() < ENTRIES_MAX, |&(lowest, _)| batch.first <= lowest)
        {
            self.entries.insert(key, (batch.first, now()));
        }
    }
}
