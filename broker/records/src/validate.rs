//! The checks that a producer's batch must pass, and the changes that a leader makes to it.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::RangeInclusive;

use ottla_protocol::{LeaderEpoch, Offset, Timestamp};

use crate::batch::{HEADER_BYTES, at, attribute, put, seal};
use crate::{Batch, BatchError, BatchHeader, Codec, Compression, Records};

/// Enough to show a producer its mistake, without an answer larger than its request.
const RECORD_ERRORS_MAX: usize = 100;
/// A thread keeps no more decompression memory than this between batches.
const SCRATCH_BYTES_MAX: usize = 4 << 20;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Debug)]
pub enum TimestampPolicy {
    /// Keep the producer's times, which must lie in this range.
    Create(RangeInclusive<Timestamp>),
    /// Give every record this time.
    LogAppend(Timestamp),
}

/// What a topic asks of its batches.
#[derive(Clone, Debug)]
pub struct Policy {
    pub batch_bytes_max: usize,
    pub keys_required: bool,
    pub timestamps: TimestampPolicy,
    /// `None` keeps the producer's.
    pub compression: Option<Compression>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a compacted topic takes no record without a key")]
    NoKey,
    #[error("timestamp {timestamp} is outside the topic's range of {} to {}", .allowed.start(), .allowed.end())]
    Timestamp { timestamp: Timestamp, allowed: RangeInclusive<Timestamp> },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Malformed(#[from] BatchError),
    #[error("the batch has {size} bytes, and the topic's max.message.bytes is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("{0}")]
    Invalid(&'static str),
    /// Each with its index in the batch. Never empty.
    #[error("record {} is refused: {}", .0[0].0, .0[0].1)]
    Records(Vec<(i32, RecordError)>),
}

#[derive(Debug)]
enum Storage<'a> {
    InPlace(&'a mut [u8]),
    Owned(Vec<u8>),
}

/// A batch that a leader may append.
#[derive(Debug)]
pub struct ValidBatch<'a> {
    header: BatchHeader,
    storage: Storage<'a>,
}

impl<'a> ValidBatch<'a> {
    pub(crate) fn owned(bytes: Vec<u8>) -> Self {
        Self { header: BatchHeader::parse(&bytes).expect("we wrote this header"), storage: Storage::Owned(bytes) }
    }

    /// Checks what a producer sent for one partition. It is copied only if the topic asks for another codec.
    pub fn check(bytes: &'a mut [u8], policy: &Policy) -> Result<Self, Refusal> {
        Self::check_within(bytes, policy, &mut { usize::MAX })
    }

    /// Like [`Self::check`], for batches that share an `allowance` of bytes to decompress.
    pub fn check_within(bytes: &'a mut [u8], policy: &Policy, allowance: &mut usize) -> Result<Self, Refusal> {
        let batch = Batch::parse(bytes)?;
        check_size(batch.header.size, policy)?;
        check_header(&batch.verify()?.header, bytes.len())?;
        let (header, codec) = (batch.header, batch.header.codec()?);
        let target = policy.compression.filter(|target| target.codec != codec);

        let (latest, recompressed) = with_plain_body(&batch, codec, allowance, |plain| {
            let latest = check_records(header, plain, policy)?;
            let recompress = |target: Compression| {
                let mut copy = batch.bytes[..HEADER_BYTES].to_vec();
                target
                    .compress(plain, &mut copy)
                    .map_err(|_| Refusal::Invalid("the batch could not be recompressed"))?;
                check_size(copy.len(), policy).map(|()| copy)
            };
            Ok((latest, target.map(recompress).transpose()?))
        })?;

        let (time_bit, max_timestamp) = match policy.timestamps {
            TimestampPolicy::Create(_) => (0, latest),
            TimestampPolicy::LogAppend(now) => (attribute::LOG_APPEND_TIME, now),
        };
        let codec = target.map_or(codec, |target| target.codec);
        let attributes = header.attributes & !attribute::CODEC | codec as i16 | time_bit;
        let mut valid = Self { header, storage: recompressed.map_or(Storage::InPlace(bytes), Storage::Owned) };
        // Some producers leave the largest timestamp at -1, and retention and lookups depend on it.
        if (attributes, max_timestamp) != (header.attributes, header.max_timestamp) {
            let bytes = valid.bytes_mut();
            put(bytes, at::ATTRIBUTES, attributes.to_be_bytes());
            put(bytes, at::MAX_TIMESTAMP, max_timestamp.0.to_be_bytes());
            seal(bytes);
            valid.header = BatchHeader::parse(bytes)?;
        }
        Ok(valid)
    }

    /// Gives the batch its place in a log. Both fields are outside the checksum.
    pub fn stamp(&mut self, base_offset: Offset, leader_epoch: LeaderEpoch) {
        self.header = BatchHeader { base_offset, leader_epoch, ..self.header };
        put(self.bytes_mut(), at::BASE_OFFSET, base_offset.0.to_be_bytes());
        put(self.bytes_mut(), at::LEADER_EPOCH, leader_epoch.0.to_be_bytes());
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.storage {
            Storage::InPlace(bytes) => bytes,
            Storage::Owned(bytes) => bytes,
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::InPlace(bytes) => bytes,
            Storage::Owned(bytes) => bytes,
        }
    }
}

fn check_size(size: usize, policy: &Policy) -> Result<(), Refusal> {
    let limit = policy.batch_bytes_max;
    if size <= limit { Ok(()) } else { Err(Refusal::TooLarge { size, limit }) }
}

fn check_header(header: &BatchHeader, sent_bytes: usize) -> Result<(), Refusal> {
    let fault = if header.size != sent_bytes {
        "a produce request takes exactly one batch for each partition"
    } else if header.base_offset != Offset(0) {
        "a producer's batch must have base offset 0"
    } else if i64::from(header.record_count) != header.end_offset().0 {
        "the batch's record count does not match its offsets"
    } else if header.is_control() {
        "producers may not write control records"
    } else if header.log_append_time().is_some() {
        "producers may not set the timestamp type to LogAppendTime"
    } else if header.delete_horizon().is_some() {
        "producers may not set a delete horizon"
    } else if header.is_transactional() && header.sequenced.is_none() {
        "a transactional batch needs a producer id"
    } else if header.sequenced.is_some_and(|sequenced| sequenced.first < 0) {
        "a batch with a producer id needs a sequence number"
    } else {
        return Ok(());
    };
    Err(Refusal::Invalid(fault))
}

fn with_plain_body<T>(
    batch: &Batch<'_>,
    codec: Codec,
    allowance: &mut usize,
    read: impl FnOnce(&[u8]) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    if codec == Codec::None {
        return read(batch.body());
    }
    if *allowance == 0 {
        return Err(BatchError::Expansion.into());
    }
    SCRATCH.with_borrow_mut(|plain| {
        let result = codec.decompress(batch.body(), plain).map_err(Refusal::from).and_then(|()| read(plain));
        *allowance = allowance.saturating_sub(plain.len());
        if plain.capacity() > SCRATCH_BYTES_MAX {
            *plain = Vec::new();
        }
        result
    })
}

/// Returns the largest timestamp.
fn check_records(header: BatchHeader, plain: &[u8], policy: &Policy) -> Result<Timestamp, Refusal> {
    const UNSET: Timestamp = Timestamp(-1);
    let (mut latest, mut errors) = (UNSET, Vec::new());
    for (index, record) in (0..).zip(Records::new(header, Cow::Borrowed(plain)).iter()) {
        let record = record?;
        if record.offset != Offset(index.into()) {
            return Err(Refusal::Invalid("the batch's records are not numbered from 0 without gaps"));
        }
        let timestamp = record.timestamp;
        latest = latest.max(timestamp);
        let error = match &policy.timestamps {
            _ if policy.keys_required && record.key.is_none() => RecordError::NoKey,
            TimestampPolicy::Create(allowed) if timestamp != UNSET && !allowed.contains(&timestamp) => {
                RecordError::Timestamp { timestamp, allowed: allowed.clone() }
            }
            _ => continue,
        };
        errors.push((index, error));
        if errors.len() == RECORD_ERRORS_MAX {
            break;
        }
    }
    if errors.is_empty() { Ok(latest) } else { Err(Refusal::Records(errors)) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::BatchBuilder;

    const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

    fn policy() -> Policy {
        let timestamps = TimestampPolicy::Create(Timestamp(0)..=Timestamp(100));
        Policy { batch_bytes_max: 1 << 20, keys_required: false, timestamps, compression: None }
    }

    fn batch(timestamps: &[i64]) -> Vec<u8> {
        let mut builder = BatchBuilder::new(Timestamp(timestamps[0]));
        for &timestamp in timestamps {
            builder.push_at(Timestamp(timestamp), None, Some(&[7; 20_000]));
        }
        builder.finish().bytes().to_vec()
    }

    fn convert(mut bytes: Vec<u8>, codec: Codec) -> Vec<u8> {
        let policy = Policy { compression: Some(Compression { codec, level: None }), ..policy() };
        ValidBatch::check(&mut bytes, &policy).unwrap().bytes().to_vec()
    }

    #[test]
    fn every_codec_converts_to_every_other_and_back() {
        let plain = batch(&[1, 9, 5, 3]);
        for (from, to) in CODECS.into_iter().flat_map(|from| CODECS.map(|to| (from, to))) {
            let converted = convert(convert(plain.clone(), from), to);
            assert_eq!(Batch::parse(&converted).unwrap().header.codec(), Ok(to));
            assert_eq!(convert(converted, Codec::None), plain);
        }
    }

    #[test]
    fn a_bare_snappy_block_is_read() {
        let plain = batch(&[1]);
        let mut bare = plain[..HEADER_BYTES].to_vec();
        bare.extend(snap::raw::Encoder::new().compress_vec(&plain[HEADER_BYTES..]).unwrap());
        put(&mut bare, at::ATTRIBUTES, (Codec::Snappy as i16).to_be_bytes());
        seal(&mut bare);
        assert_eq!(convert(bare, Codec::None), plain);
    }

    #[test]
    fn the_largest_timestamp_comes_from_the_records() {
        let mut bytes = convert(batch(&[1, 9, 5]), Codec::Lz4);
        put(&mut bytes, at::MAX_TIMESTAMP, (-1_i64).to_be_bytes());
        seal(&mut bytes);
        let valid = ValidBatch::check(&mut bytes, &policy()).unwrap();
        assert_eq!(Batch::parse(valid.bytes()).unwrap().verify().unwrap().header.max_timestamp, Timestamp(9));
    }

    #[test]
    fn log_append_time_overrides_every_record() {
        let mut bytes = batch(&[1, 900]);
        let policy = Policy { timestamps: TimestampPolicy::LogAppend(Timestamp(42)), ..policy() };
        let valid = ValidBatch::check(&mut bytes, &policy).unwrap();
        let records = Batch::parse(valid.bytes()).unwrap().verify().unwrap().records().unwrap();
        assert_eq!(records.iter().map(|record| record.unwrap().timestamp.0).collect::<Vec<_>>(), [42, 42]);
    }

    #[test]
    fn refusals_name_their_cause() {
        let refusal = |mut bytes: Vec<u8>, policy| ValidBatch::check(&mut bytes, &policy).unwrap_err().to_string();
        assert!(refusal(batch(&[1, 101]), policy()).starts_with("record 1 is refused: timestamp 101"));
        assert!(refusal(batch(&[1]), Policy { keys_required: true, ..policy() }).ends_with("without a key"));
        assert!(refusal(batch(&[1]), Policy { batch_bytes_max: 99, ..policy() }).ends_with("max.message.bytes is 99"));
        assert!(refusal(batch(&[1]).repeat(2), policy()).contains("exactly one batch"));
        let mut flipped = batch(&[1]);
        flipped[500] ^= 1;
        assert!(refusal(flipped, policy()).contains("checksum"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        /// Damage that the checksum has been made to agree with still cannot get an unreadable batch in.
        #[test]
        fn whatever_is_accepted_reads_back(codec in 0..5_usize, place in at::ATTRIBUTES..100, byte: u8) {
            let mut builder = BatchBuilder::new(Timestamp(1));
            for _ in 0..3 {
                builder.push(Some(b"key"), Some(b"value"));
            }
            let mut bytes = convert(builder.finish().bytes().to_vec(), CODECS[codec]);
            let place = place.min(bytes.len() - 1);
            bytes[place] = byte;
            seal(&mut bytes);
            if let Ok(valid) = ValidBatch::check(&mut bytes, &policy()) {
                let records = Batch::parse(valid.bytes())?.verify()?.records()?;
                prop_assert_eq!(records.iter().map(|record| record.unwrap().offset.0).collect::<Vec<_>>(), [0, 1, 2]);
            }
        }
    }
}
