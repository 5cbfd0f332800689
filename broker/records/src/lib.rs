//! Kafka's record batches (magic 2): read, checked and stamped where they lie, never turned into a list of records.

mod batch;
mod builder;
mod codec;
mod marker;
mod record;
mod sieve;
mod validate;

pub use batch::{Batch, BatchError, BatchHeader, CHECKSUM_END, HEADER_BYTES, Sequenced, batches};
pub use builder::BatchBuilder;
pub use codec::{Codec, Compression, DECOMPRESSED_BYTES_MAX};
pub use marker::MARKER_BYTES;
pub use record::{Headers, Record, Records};
pub use sieve::Survivors;
pub use validate::{Policy, RecordError, Refusal, TimestampPolicy, ValidBatch};
