//! The newest offset of each key in a stretch of the log, in bounded memory.

use std::ops::Range;

use ottla_protocol::Offset;
use ottla_records::{Batch, BatchError, BatchHeader};
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;

/// Keys are known by 128 bits of hash, as in Kafka. Nobody gains by forging a collision: whoever can write one key
/// to a partition can write the other.
type Digest = [u8; 16];

/// A slot of the table and its control byte, and half as much again while the table doubles.
const SLOT_BYTES: usize = (size_of::<(Digest, u32)>() + 1) * 3 / 2;

#[derive(Debug)]
pub(super) struct Keys {
    /// The stretch. It ends early if the memory runs out.
    pub(super) offsets: Range<Offset>,
    /// What the table's offsets count from: the first batch's base offset.
    origin: Option<Offset>,
    newest: FxHashMap<Digest, u32>,
    keys_max: usize,
}

fn digest(key: &[u8]) -> Digest {
    XxHash3_128::oneshot(key).to_le_bytes()
}

impl Keys {
    pub(super) fn new(offsets: Range<Offset>, memory_bytes: usize) -> Self {
        // The table has a power of two of slots, and fills seven in eight.
        let slots = 1_usize << (memory_bytes / SLOT_BYTES).max(8).ilog2();
        Self { offsets, origin: None, newest: FxHashMap::default(), keys_max: slots / 8 * 7 }
    }

    /// There is always room for the first batch, or cleaning could never get past it.
    pub(super) fn has_room_for(&self, batch: &BatchHeader) -> bool {
        self.origin.is_none_or(|origin| {
            self.newest.len() + batch.record_count.max(0) as usize <= self.keys_max
                && batch.last_offset() - origin <= u32::MAX.into()
        })
    }

    pub(super) fn note(&mut self, batch: Batch<'_>) -> Result<(), BatchError> {
        let origin = *self.origin.get_or_insert(batch.header.base_offset);
        for record in batch.records()?.iter() {
            let record = record?;
            if let Some(key) = record.key {
                self.newest.insert(digest(key), (record.offset - origin) as u32);
            }
        }
        Ok(())
    }

    /// Whether a record with this key follows `offset`.
    pub(super) fn is_superseded(&self, key: &[u8], offset: Offset) -> bool {
        self.origin.zip(self.newest.get(&digest(key))).is_some_and(|(origin, &newest)| offset < origin + newest.into())
    }
}
