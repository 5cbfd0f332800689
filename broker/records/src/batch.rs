//! A batch's fixed header, and its checksum.

use std::borrow::Cow;

use ottla_protocol::transaction::Producer;
use ottla_protocol::wire::{Reader, WireError};
use ottla_protocol::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

use crate::{Codec, Records};

pub const HEADER_BYTES: usize = 61;
/// A batch's CRC covers its bytes from this position.
pub const CHECKSUM_END: usize = at::ATTRIBUTES;
pub(crate) const MAGIC: i8 = 2;

/// Where the fields that a broker changes start.
pub(crate) mod at {
    pub(crate) const BASE_OFFSET: usize = 0;
    pub(crate) const LENGTH: usize = 8;
    /// The length counts from here.
    pub(crate) const LEADER_EPOCH: usize = 12;
    pub(crate) const MAGIC: usize = 16;
    pub(crate) const CRC: usize = 17;
    /// The checksum covers everything from here.
    pub(crate) const ATTRIBUTES: usize = 21;
    pub(crate) const BASE_TIMESTAMP: usize = 27;
    pub(crate) const MAX_TIMESTAMP: usize = 35;
    pub(crate) const RECORD_COUNT: usize = 57;
}

pub(crate) mod attribute {
    pub(crate) const CODEC: i16 = 0b111;
    pub(crate) const LOG_APPEND_TIME: i16 = 1 << 3;
    pub(crate) const TRANSACTIONAL: i16 = 1 << 4;
    pub(crate) const CONTROL: i16 = 1 << 5;
    pub(crate) const DELETE_HORIZON: i16 = 1 << 6;
}

/// Bytes that are not a sound batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("a batch cannot be {0} bytes long")]
    Length(i32),
    #[error("the batch has magic {0}, and only magic 2 is supported")]
    Magic(i8),
    #[error("the batch's offsets are out of range")]
    Offsets,
    #[error("the batch's checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("compression codec {0} is unknown")]
    Codec(i16),
    #[error("the batch does not decompress: {0}")]
    Decompression(String),
    #[error("the batch decompresses to more than {} bytes", crate::DECOMPRESSED_BYTES_MAX)]
    Expansion,
    #[error("a record is malformed: {0}")]
    Record(#[from] WireError),
}

/// What an idempotent producer puts on its batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequenced {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    /// The sequence number of the first record; negative in a transaction's marker.
    pub first: i32,
}

impl Sequenced {
    pub fn sender(self) -> Producer {
        Producer { id: self.producer, epoch: self.epoch }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub(crate) attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    pub sequenced: Option<Sequenced>,
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the header at the start of `bytes`, which need not hold the records.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        match bytes.get(at::MAGIC).map(|&magic| magic as i8) {
            Some(MAGIC) | None => {}
            Some(magic) => return Err(BatchError::Magic(magic)),
        }
        let mut reader = Reader::new(bytes.get(..HEADER_BYTES).ok_or(BatchError::Truncated)?, false);
        let (base_offset, length, leader_epoch, _magic) = (reader.i64()?, reader.i32()?, reader.i32()?, reader.i8()?);
        let size = usize::try_from(length).map(|length| length + at::LEADER_EPOCH);
        let header = Self {
            base_offset: Offset(base_offset),
            size: size.ok().filter(|&size| size >= HEADER_BYTES).ok_or(BatchError::Length(length))?,
            leader_epoch: LeaderEpoch(leader_epoch),
            crc: reader.u32()?,
            attributes: reader.i16()?,
            last_offset_delta: reader.i32()?,
            base_timestamp: Timestamp(reader.i64()?),
            max_timestamp: Timestamp(reader.i64()?),
            sequenced: {
                let (producer, epoch, first) = (reader.i64()?, ProducerEpoch(reader.i16()?), reader.i32()?);
                ProducerId::from_wire(producer).map(|producer| Sequenced { producer, epoch, first })
            },
            record_count: reader.i32()?,
        };
        // The base offset is outside the checksum, so sums with it must be safe whatever it holds.
        if header.last_offset_delta < 0 || base_offset > i64::MAX - (1 << 32) {
            return Err(BatchError::Offsets);
        }
        Ok(header)
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + self.last_offset_delta.into()
    }

    /// The offset that follows this batch.
    pub fn end_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    pub fn codec(&self) -> Result<Codec, BatchError> {
        Codec::from_id(self.attributes & attribute::CODEC)
    }

    /// The time that the broker gave every record, if the topic asked for that.
    pub fn log_append_time(&self) -> Option<Timestamp> {
        (self.attributes & attribute::LOG_APPEND_TIME != 0).then_some(self.max_timestamp)
    }

    /// When compaction may remove the batch's tombstones, or its marker (KIP-534).
    pub fn delete_horizon(&self) -> Option<Timestamp> {
        (self.attributes & attribute::DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & attribute::TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & attribute::CONTROL != 0
    }
}

/// A whole batch. Its checksum has been looked at only if [`Self::verify`] was called.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    pub bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Reads the batch at the start of `bytes`.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        Ok(Self { header, bytes: bytes.get(..header.size).ok_or(BatchError::Truncated)? })
    }

    pub fn verify(self) -> Result<Self, BatchError> {
        let (stored, computed) = (self.header.crc, checksum(self.bytes));
        if stored == computed { Ok(self) } else { Err(BatchError::Checksum { stored, computed }) }
    }

    /// The records, decompressed if they have to be.
    pub fn records(&self) -> Result<Records<'a>, BatchError> {
        let body = match self.header.codec()? {
            Codec::None => Cow::Borrowed(self.body()),
            codec => {
                let mut plain = Vec::new();
                codec.decompress(self.body(), &mut plain)?;
                Cow::Owned(plain)
            }
        };
        Ok(Records::new(self.header, body))
    }

    pub(crate) fn body(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }
}

/// The batches in `bytes`, up to the first malformed one. A fetch may end in part of a batch, which is left out.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        let batch = Batch::parse(bytes);
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.header.size..]);
        (!matches!(batch, Err(BatchError::Truncated))).then_some(batch)
    })
}

fn checksum(batch: &[u8]) -> u32 {
    crc32c::crc32c(&batch[at::ATTRIBUTES..])
}

pub(crate) fn put<const N: usize>(batch: &mut [u8], position: usize, field: [u8; N]) {
    batch[position..position + N].copy_from_slice(&field);
}

/// Makes the length and the checksum agree with the bytes.
pub(crate) fn seal(batch: &mut [u8]) {
    let length = i32::try_from(batch.len() - at::LEADER_EPOCH).expect("batches are under 2 GiB");
    put(batch, at::LENGTH, length.to_be_bytes());
    put(batch, at::CRC, checksum(batch).to_be_bytes());
}
