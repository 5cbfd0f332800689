//! The log and its directory against a plain list of batches, through crashes.

mod compaction;
mod damage;
mod directory;
mod model;
mod producers;
mod resources;
mod transactions;

use std::sync::Arc;

use ottla_log::{Log, LogConfig, MemoryDisk};
use ottla_protocol::{Timestamp, TopicId};
use ottla_records::{BatchBuilder, ValidBatch};

/// Small enough that a few batches roll a segment and fill an index.
fn config() -> LogConfig {
    LogConfig { segment_bytes: 900, index_interval_bytes: 150, ..LogConfig::default() }
}

fn open(disk: &MemoryDisk) -> Log {
    Log::open(Arc::new(disk.clone()), "t-0".into(), TopicId::METADATA, config()).unwrap()
}

fn batch(timestamps: &[i64]) -> ValidBatch<'static> {
    let mut builder = BatchBuilder::new(Timestamp(0));
    for &timestamp in timestamps {
        builder.push_at(Timestamp(timestamp), None, Some(b"a value"));
    }
    builder.finish()
}
