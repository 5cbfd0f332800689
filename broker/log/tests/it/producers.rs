use ottla_log::{AppendError, Log, MemoryDisk};
use ottla_protocol::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};
use ottla_records::{BatchBuilder, Sequenced};

use crate::open;

/// Sends two records, and gives their first offset or the refusal.
fn send(log: &mut Log, epoch: i16, first: i32) -> String {
    let sequenced = Sequenced { producer: ProducerId(7), epoch: ProducerEpoch(epoch), first };
    let mut builder = BatchBuilder::new(Timestamp(0)).sequenced(sequenced);
    builder.push(None, None).push(None, None);
    match log.append(&mut builder.finish(), LeaderEpoch(0)) {
        Ok(appended) => appended.offsets.start.to_string(),
        Err(AppendError::Sequence(error)) => error.to_string(),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn the_last_five_batches_are_known_again_after_a_restart() {
    let disk = MemoryDisk::default();
    let mut log = open(&disk);
    for first in (0..12).step_by(2) {
        send(&mut log, 0, first);
    }
    log.close().unwrap();
    let mut log = open(&disk.after_power_cut(|_| 0));
    assert_eq!(send(&mut log, 0, 2), "2");
    assert_eq!(send(&mut log, 0, 0), "sequence number 0 is out of order: expected 12");
    assert_eq!(log.end_offset(), Offset(12));
}

#[test]
fn a_truncated_batch_is_appended_again() {
    let mut log = open(&MemoryDisk::default());
    send(&mut log, 0, 0);
    send(&mut log, 0, 2);
    log.flush().unwrap();
    log.truncate(Offset(2)).unwrap();
    assert_eq!((send(&mut log, 0, 2), log.end_offset()), ("2".into(), Offset(4)));
}

#[test]
fn sequences_wrap_and_epochs_fence() {
    let mut log = open(&MemoryDisk::default());
    assert_eq!(send(&mut log, 1, i32::MAX - 1), "0");
    assert_eq!(send(&mut log, 1, 0), "2");
    assert_eq!(send(&mut log, 2, 2), "sequence number 2 is out of order: expected 0");
    assert_eq!(send(&mut log, 2, 0), "4");
    assert_eq!(send(&mut log, 1, 2), "producer epoch 1 is older than 2");
}
