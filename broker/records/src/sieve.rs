//! Taking records out of a batch, which keeps its offsets and sequence numbers.

use std::io;

use bytes::BytesMut;
use ottla_protocol::Timestamp;
use ottla_protocol::wire::{Reader, WireError, Writer};

use crate::batch::{HEADER_BYTES, at, attribute, put, seal};
use crate::{Batch, BatchError, Codec, Compression, Record};

/// The records that are to stay in a batch.
#[derive(Debug)]
pub struct Survivors<'a> {
    batch: Batch<'a>,
    /// Encoded as they were, and not compressed.
    plain: Vec<u8>,
    count: i32,
    latest: Timestamp,
}

impl<'a> Batch<'a> {
    pub fn sieve(self, mut keep: impl FnMut(&Record<'_>) -> bool) -> Result<Survivors<'a>, BatchError> {
        let mut survivors = self.emptied();
        for record in self.records()?.with_bytes() {
            let (record, bytes) = record?;
            if keep(&record) {
                survivors.plain.extend_from_slice(bytes);
                survivors.count += 1;
                survivors.latest = survivors.latest.max(record.timestamp);
            }
        }
        Ok(survivors)
    }

    pub fn emptied(self) -> Survivors<'a> {
        Survivors { batch: self, plain: Vec::new(), count: 0, latest: Timestamp(-1) }
    }
}

impl Survivors<'_> {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether the batch has lost no record.
    pub fn is_whole(&self) -> bool {
        self.count == self.batch.header.record_count
    }

    /// The batch of these records in its old codec, with `delete_horizon` stamped on it if one is given (KIP-534).
    pub fn encode(&self, delete_horizon: Option<Timestamp>) -> io::Result<Vec<u8>> {
        let header = self.batch.header;
        let mut bytes = self.batch.bytes[..HEADER_BYTES].to_vec();
        let mut attributes = header.attributes;
        if self.is_empty() {
            attributes &= !(attribute::CODEC | attribute::DELETE_HORIZON);
            put(&mut bytes, at::BASE_TIMESTAMP, (-1_i64).to_be_bytes());
        } else {
            let compression = Compression { codec: header.codec().unwrap_or(Codec::None), level: None };
            match delete_horizon {
                // The horizon takes the place of the time from which the records count theirs.
                Some(horizon) => {
                    let plain = shift_times(&self.plain, header.base_timestamp.0.wrapping_sub(horizon.0));
                    compression.compress(&plain.map_err(io::Error::other)?, &mut bytes)?;
                    attributes |= attribute::DELETE_HORIZON;
                    put(&mut bytes, at::BASE_TIMESTAMP, horizon.0.to_be_bytes());
                }
                None => compression.compress(&self.plain, &mut bytes)?,
            }
            put(&mut bytes, at::MAX_TIMESTAMP, self.latest.0.to_be_bytes());
        }
        put(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        put(&mut bytes, at::RECORD_COUNT, self.count.to_be_bytes());
        seal(&mut bytes);
        Ok(bytes)
    }
}

/// Adds `shift` to the timestamp delta of each record.
fn shift_times(plain: &[u8], shift: i64) -> Result<BytesMut, WireError> {
    let (mut records, mut shifted) = (Reader::new(plain, false), BytesMut::with_capacity(plain.len()));
    let mut head = BytesMut::new();
    while !records.rest().is_empty() {
        let len = records.varint()? as usize;
        let mut record = Reader::new(records.take(len)?, false);
        head.clear();
        let mut writer = Writer::new(&mut head, false);
        writer.i8(record.i8()?);
        writer.varint(record.varlong()?.wrapping_add(shift));
        let mut writer = Writer::new(&mut shifted, false);
        writer.varint((head.len() + record.rest().len()) as i64);
        writer.raw(&head);
        writer.raw(record.rest());
    }
    Ok(shifted)
}
