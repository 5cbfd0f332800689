//! Reads the metadata directory again and again at a bounded rate, so that damage is found while memory has the state.

use std::time::Duration;

use ottla_protocol::Offset;
use ottla_raft::SnapshotId;

use super::segments::{SegmentReader, get_segment_path};
use super::store::{Store, StoreError};
use crate::storage;

pub(super) const PASS_INTERVAL: Duration = Duration::from_secs(5);
/// Kafka's default retention of 100 MiB takes seven minutes.
const BYTES_PER_SECOND: f64 = (256 << 10) as f64;
/// Bounds how long a step through the log delays the quorum's effects.
const STEP_BYTES: u64 = 256 << 10;

/// Where a pass goes on.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Scrubber {
    #[default]
    Start,
    Log {
        generation: u64,
        segment: Offset,
        position: u64,
        offset: Offset,
    },
    /// The snapshots beyond this offset.
    Snapshots(Offset),
}

impl Scrubber {
    /// Takes one step, and returns the delay before the next. The snapshots in `served` must exist unless released.
    pub(super) fn run_step(&mut self, store: &mut Store, served: [SnapshotId; 2]) -> Result<Duration, StoreError> {
        let (start_offset, end_offset) = store.use_log(|log| Ok((log.start_offset(), log.end_offset())))?;
        let mut bytes_read = 0;
        while bytes_read < STEP_BYTES {
            match *self {
                Self::Log { offset, .. } if offset >= end_offset => *self = Self::Snapshots(Offset(0)),
                Self::Log { generation, segment, position, offset }
                    if generation == store.generation && segment >= start_offset =>
                {
                    let path = get_segment_path(&store.dir, segment);
                    let to_store_error = |error| StoreError::from_read(&path, error);
                    let mut reader = SegmentReader::open(&*store.disk, &path).map_err(to_store_error)?;
                    let (mut position, mut offset) = (position, offset);
                    // A segment that ends at its own base offset would be opened for ever, so it is read and fails.
                    let has_more = |position, size| position == 0 || position != size;
                    while offset < end_offset && bytes_read < STEP_BYTES && has_more(position, reader.size) {
                        let batch = reader.read_batch(position).map_err(to_store_error)?;
                        let header = batch.map(|batch| batch.header).map_err(|error| error.to_string());
                        let header = header
                            .and_then(|header| store.checkpoint.epochs.check_header(&header, offset).map(|()| header))
                            .map_err(|problem| StoreError::damaged(&path, format!("byte {position}: {problem}")))?;
                        (position, offset) = (position + header.size as u64, header.end_offset());
                        bytes_read += header.size as u64;
                    }
                    // The active segment may grow before the next step, but then the pass has reached the end.
                    let (segment, position) = if position == reader.size { (offset, 0) } else { (segment, position) };
                    *self = match offset < end_offset {
                        true => Self::Log { generation, segment, position, offset },
                        false => Self::Snapshots(Offset(0)),
                    };
                }
                Self::Start | Self::Log { .. } => {
                    let generation = store.generation;
                    *self = Self::Log { generation, segment: start_offset, position: 0, offset: start_offset };
                }
                Self::Snapshots(after) => {
                    let ids = store.list_snapshots()?.into_iter().chain(served);
                    let next = ids.filter(|id| id.offset > after && id.offset >= store.oldest_offset).min();
                    let Some(id) = next else {
                        *self = Self::Start;
                        store.maybe_restore_state_files()?;
                        storage::maybe_restore_root_files(&*store.disk, &store.log_dir)?;
                        return Ok(PASS_INTERVAL);
                    };
                    bytes_read += store.check_snapshot(id)? as u64;
                    *self = Self::Snapshots(id.offset);
                }
            }
        }
        Ok(Duration::from_secs_f64(bytes_read as f64 / BYTES_PER_SECOND))
    }
}
