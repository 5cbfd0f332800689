//! Writes the batches that a node makes itself, such as metadata and offsets, and those of `ottla produce`.

use std::io;

use bytes::{BufMut, BytesMut};
use ottla_protocol::Timestamp;
use ottla_protocol::wire::Writer;

use crate::batch::{HEADER_BYTES, MAGIC, at, attribute, put, seal};
use crate::{Compression, Sequenced, ValidBatch};

/// An uncompressed batch in the making.
#[derive(Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the records so far.
    bytes: BytesMut,
    record: BytesMut,
    attributes: i16,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
    sequenced: Option<Sequenced>,
    count: i32,
}

impl BatchBuilder {
    pub fn new(timestamp: Timestamp) -> Self {
        Self {
            bytes: BytesMut::zeroed(HEADER_BYTES),
            record: BytesMut::new(),
            attributes: 0,
            base_timestamp: timestamp,
            max_timestamp: Timestamp(-1),
            sequenced: None,
            count: 0,
        }
    }

    #[must_use]
    pub fn sequenced(self, sequenced: Sequenced) -> Self {
        Self { sequenced: Some(sequenced), ..self }
    }

    #[must_use]
    pub fn transactional(self, sequenced: Sequenced) -> Self {
        Self { attributes: self.attributes | attribute::TRANSACTIONAL, ..self.sequenced(sequenced) }
    }

    /// Adds a record with the batch's timestamp.
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        self.push_at(self.base_timestamp, key, value)
    }

    /// Adds a control record, and so makes this a control batch.
    pub fn push_control(&mut self, control_type: i16, value: &[u8]) -> &mut Self {
        assert!(self.count == 0 || self.attributes & attribute::CONTROL != 0, "control records mix with no others");
        self.attributes |= attribute::CONTROL;
        let [high, low] = control_type.to_be_bytes();
        self.push(Some(&[0, 0, high, low]), Some(value))
    }

    pub fn push_at(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) -> &mut Self {
        self.push_with_headers(timestamp, key, value, std::iter::empty())
    }

    pub fn push_with_headers<'a>(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl ExactSizeIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> &mut Self {
        self.record.clear();
        let mut record = Writer::new(&mut self.record, false);
        record.i8(0);
        record.varint(timestamp.0 - self.base_timestamp.0);
        record.varint(self.count.into());
        write_pair(&mut record, key, value);
        record.varint(headers.len() as i64);
        headers.for_each(|(key, value)| write_pair(&mut record, Some(key), value));
        let mut batch = Writer::new(&mut self.bytes, false);
        batch.varint(self.record.len() as i64);
        batch.raw(&self.record);
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
        self
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size that the batch has so far, in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The batch, at offset 0 of epoch 0 until it is stamped.
    ///
    /// # Panics
    /// If it has no record.
    pub fn finish(self) -> ValidBatch<'static> {
        assert!(!self.is_empty(), "a batch needs a record");
        let last_offset_delta = self.count - 1;
        self.finish_at(last_offset_delta)
    }

    fn finish_at(mut self, last_offset_delta: i32) -> ValidBatch<'static> {
        let mut header = &mut self.bytes[..HEADER_BYTES];
        header.put_bytes(0, 16); // Base offset, length and leader epoch.
        header.put_i8(MAGIC);
        header.put_u32(0);
        header.put_i16(self.attributes);
        header.put_i32(last_offset_delta);
        header.put_i64(self.base_timestamp.0);
        header.put_i64(self.max_timestamp.0);
        header.put_i64(self.sequenced.map_or(-1, |sequenced| sequenced.producer.0));
        header.put_i16(self.sequenced.map_or(-1, |sequenced| sequenced.epoch.0));
        header.put_i32(self.sequenced.map_or(-1, |sequenced| sequenced.first));
        header.put_i32(self.count);
        seal(&mut self.bytes);
        ValidBatch::owned(self.bytes.into())
    }

    /// Like [`Self::finish`], with the records compressed.
    pub fn finish_compressed(self, compression: Compression) -> io::Result<ValidBatch<'static>> {
        let (attributes, plain) = (self.attributes | compression.codec as i16, self.finish());
        let (header, records) = plain.bytes().split_at(HEADER_BYTES);
        let mut bytes = header.to_vec();
        compression.compress(records, &mut bytes)?;
        put(&mut bytes, at::ATTRIBUTES, attributes.to_be_bytes());
        seal(&mut bytes);
        Ok(ValidBatch::owned(bytes))
    }
}

impl ValidBatch<'static> {
    /// A batch that takes `offset_count` offsets and holds no record, like those that compaction leaves.
    pub fn empty(offset_count: i32) -> Self {
        assert!(offset_count > 0, "a batch cannot take {offset_count} offsets");
        BatchBuilder::new(Timestamp(-1)).finish_at(offset_count - 1)
    }
}

fn write_pair(record: &mut Writer<'_>, key: Option<&[u8]>, value: Option<&[u8]>) {
    for field in [key, value] {
        record.varint(field.map_or(-1, |field| field.len() as i64));
        record.raw(field.unwrap_or_default());
    }
}
