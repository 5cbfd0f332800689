//! The format of a snapshot (KIP-630): a header, the voters, the state as records, and a footer.

use bytes::{Bytes, BytesMut};
use ottla_protocol::messages::{SnapshotFooterRecord, SnapshotHeaderRecord};
use ottla_protocol::{EpochEnd, Offset, Timestamp};
use ottla_records::{Batch, BatchBuilder};

use crate::control::{self, SNAPSHOT_FOOTER, SNAPSHOT_HEADER};
use crate::{Corrupt, Membership};

/// Well below the 8 MiB that Kafka's reader allows a batch.
const BATCH_BYTES: usize = 1 << 20;

/// The end of the log that a snapshot stands for.
pub type SnapshotId = EpochEnd;

#[derive(Debug)]
pub struct Contents<'a> {
    pub membership: Membership,
    /// Of the last record of the log that it stands for.
    pub last_timestamp: Timestamp,
    /// The batches that hold the state.
    pub state: Vec<Batch<'a>>,
}

pub fn write(
    id: SnapshotId,
    membership: &Membership,
    last_timestamp: Timestamp,
    values: impl IntoIterator<Item = Bytes>,
) -> Bytes {
    let (mut out, mut offset) = (BytesMut::new(), Offset(0));
    let mut seal = |batch: &mut BatchBuilder| {
        if !batch.is_empty() {
            let mut batch = std::mem::replace(batch, BatchBuilder::new(last_timestamp)).finish();
            batch.stamp(offset, id.epoch);
            offset = batch.header().end_offset();
            out.extend_from_slice(batch.bytes());
        }
    };
    let mut batch = BatchBuilder::new(last_timestamp);
    let header = SnapshotHeaderRecord::default().with_last_contained_log_timestamp(last_timestamp.0);
    control::push(&mut batch, SNAPSHOT_HEADER, &header);
    membership.record(&mut batch);
    seal(&mut batch);
    for value in values {
        if batch.size() + value.len() > BATCH_BYTES {
            seal(&mut batch);
        }
        batch.push(None, Some(&value));
    }
    seal(&mut batch);
    control::push(&mut batch, SNAPSHOT_FOOTER, &SnapshotFooterRecord::default());
    seal(&mut batch);
    out.freeze()
}

/// Checks every batch, and that nothing is missing at either end.
pub fn read(mut bytes: &[u8]) -> Result<Contents<'_>, Corrupt> {
    let (mut membership, mut state) = (Membership::default(), Vec::new());
    let (mut header, mut is_finished) = (None, false);
    while !bytes.is_empty() {
        let batch = Batch::parse(bytes)?.verify()?;
        bytes = &bytes[batch.bytes.len()..];
        is_finished = false;
        if !batch.header.is_control() {
            state.push(batch);
            continue;
        }
        membership = membership.after(&batch)?.unwrap_or(membership);
        for record in batch.records()?.iter() {
            let record = record?;
            is_finished = record.control_type()? == SNAPSHOT_FOOTER;
            if record.control_type()? == SNAPSHOT_HEADER && state.is_empty() {
                header = Some(control::decode::<SnapshotHeaderRecord>(&record)?);
            }
        }
    }
    let header = header.filter(|_| is_finished).ok_or(Corrupt::UnfinishedSnapshot)?;
    Ok(Contents { membership, last_timestamp: Timestamp(header.last_contained_log_timestamp), state })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(values: Vec<Bytes>) -> Bytes {
        write(SnapshotId::default(), &Membership::default(), Timestamp(7), values)
    }

    #[test]
    fn a_large_state_is_split_into_batches() {
        let bytes = sample(vec![Bytes::from(vec![1; BATCH_BYTES / 3]); 5]);
        let contents = read(&bytes).unwrap();
        assert_eq!(contents.last_timestamp, Timestamp(7));
        assert_eq!(contents.state.iter().map(|batch| batch.header.record_count).collect::<Vec<_>>(), [2, 2, 1]);
    }

    #[test]
    fn a_snapshot_cut_anywhere_is_refused() {
        let bytes = sample(vec![Bytes::from_static(b"state")]);
        assert!((0..bytes.len()).all(|len| read(&bytes[..len]).is_err()));
    }
}
