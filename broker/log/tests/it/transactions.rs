use ottla_log::{Log, MemoryDisk, Verification};
use ottla_protocol::transaction::{Marker, Outcome, Producer, Protocol};
use ottla_protocol::{LeaderEpoch, ProducerEpoch, ProducerId, Timestamp};
use ottla_records::{BatchBuilder, Sequenced};

use crate::open;

fn sequenced(epoch: i16, first: i32) -> Sequenced {
    Sequenced { producer: ProducerId(7), epoch: ProducerEpoch(epoch), first }
}

fn verify(log: &mut Log, epoch: i16, first: i32) -> Option<Verification> {
    log.begin_verification(sequenced(epoch, first), Protocol::V1).unwrap()
}

/// The offset, or the refusal.
fn send(log: &mut Log, epoch: i16, first: i32, verified: Option<Verification>) -> String {
    let mut builder = BatchBuilder::new(Timestamp(0)).transactional(sequenced(epoch, first));
    builder.push(None, None);
    let appended = log.append_transactional(&mut builder.finish(), LeaderEpoch(0), verified);
    appended.map_or_else(|error| error.to_string(), |appended| appended.offsets.start.to_string())
}

fn abort(log: &mut Log, epoch: i16, coordinator_epoch: i32, protocol: Protocol) -> String {
    let marker = Marker {
        producer: Producer::new(7, epoch),
        outcome: Outcome::Abort,
        coordinator_epoch: LeaderEpoch(coordinator_epoch),
    };
    let appended = log.append_marker(marker, protocol, Timestamp(0), LeaderEpoch(0));
    appended.map_or_else(|error| error.to_string(), |appended| appended.offsets.start.to_string())
}

#[test]
fn a_write_that_is_overtaken_by_its_abort_opens_no_transaction() {
    let log = &mut open(&MemoryDisk::default());
    let overtaken = verify(log, 0, 0);
    abort(log, 0, 0, Protocol::V1);
    assert_eq!(send(log, 0, 0, overtaken), "the transaction is not open in this partition");
    assert_eq!(send(log, 0, 0, None), "the transaction is not open in this partition");
    let verified = verify(log, 0, 0);
    assert_eq!(send(log, 0, 0, verified), "1");
    assert_eq!((verify(log, 0, 1), send(log, 0, 1, None)), (None, "2".into()));
}

#[test]
fn an_unknown_producer_begins_with_the_earliest_batch_that_it_tried() {
    let log = &mut open(&MemoryDisk::default());
    let (first, second) = (verify(log, 0, 4), verify(log, 0, 5));
    assert_eq!(send(log, 0, 5, second), "sequence number 5 is out of order: expected 4");
    assert_eq!(send(log, 0, 4, first), "0");

    let log = &mut open(&MemoryDisk::default());
    let verified = log.begin_verification(sequenced(0, 4), Protocol::V2).unwrap();
    assert_eq!(send(log, 0, 4, verified), "sequence number 4 is out of order: expected 0");
}

#[test]
fn markers_of_old_transactions_and_old_coordinators_are_refused_after_a_restart_too() {
    let disk = MemoryDisk::default();
    let log = &mut open(&disk);
    assert_eq!([abort(log, 1, 5, Protocol::V2), abort(log, 1, 5, Protocol::V2)], ["0", "1"]);
    let verified = verify(log, 1, 0);
    send(log, 1, 0, verified);
    log.close().unwrap();
    let log = &mut open(&disk.after_power_cut(|_| 0));
    assert_eq!(abort(log, 1, 5, Protocol::V2), "producer epoch 1 is older than 1");
    assert_eq!(abort(log, 2, 4, Protocol::V2), "coordinator epoch 4 is older than 5");
    assert_eq!(abort(log, 2, 5, Protocol::V2), "3");
}
