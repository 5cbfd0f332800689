//! The control batch that ends a transaction.

use ottla_protocol::transaction::{Marker, Outcome, Producer};
use ottla_protocol::wire::{Reader, WireError};
use ottla_protocol::{LeaderEpoch, Timestamp};

use crate::{Batch, BatchBuilder, BatchError, Sequenced, ValidBatch};

pub const MARKER_BYTES: usize = 78;
const VALUE_VERSION: i16 = 0;

impl ValidBatch<'static> {
    pub fn marker(marker: Marker, timestamp: Timestamp) -> Self {
        let Producer { id: producer, epoch } = marker.producer;
        let value = [&VALUE_VERSION.to_be_bytes()[..], &marker.coordinator_epoch.0.to_be_bytes()].concat();
        let mut batch = BatchBuilder::new(timestamp).transactional(Sequenced { producer, epoch, first: -1 });
        batch.push_control(marker.outcome as i16, &value);
        batch.finish()
    }
}

impl Batch<'_> {
    /// The marker that this batch holds. Compaction may have left only its header, and then there is none.
    pub fn marker(&self) -> Result<Option<Marker>, BatchError> {
        let Some(sequenced) = self.header.sequenced.filter(|_| self.header.is_control()) else { return Ok(None) };
        let records = self.records()?;
        let Some(record) = records.iter().next().transpose()? else { return Ok(None) };
        let control_type = record.control_type()?;
        let outcome = [Outcome::Abort, Outcome::Commit].into_iter().find(|&outcome| outcome as i16 == control_type);
        let Some(outcome) = outcome else { return Ok(None) };
        let mut value = Reader::new(record.value.ok_or(WireError::Null)?, false);
        let (_version, coordinator_epoch) = (value.i16()?, LeaderEpoch(value.i32()?));
        Ok(Some(Marker { producer: sequenced.sender(), outcome, coordinator_epoch }))
    }
}
