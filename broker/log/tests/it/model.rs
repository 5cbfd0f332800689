use std::time::Duration;

use ottla_log::{Located, Log, MemoryDisk, ReadLimit, Retention};
use ottla_protocol::{EpochEnd, LeaderEpoch, Offset, Timestamp};
use ottla_records::{Batch, batches};
use proptest::prelude::*;

use crate::{batch, config, open};

#[derive(Clone, Debug)]
enum Step {
    Append(Vec<i64>),
    Replicate(usize),
    NewEpoch,
    Sync,
    Flush,
    Truncate(i64),
    Expire(u64),
    PowerCut { torn_percent: usize },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => prop::collection::vec(0..50_i64, 1..4).prop_map(Step::Append),
        2 => (1..15_usize).prop_map(Step::Replicate),
        2 => Just(Step::NewEpoch),
        1 => Just(Step::Sync),
        1 => Just(Step::Flush),
        1 => (0..30_i64).prop_map(Step::Truncate),
        1 => (0..3000_u64).prop_map(Step::Expire),
        1 => (0..=100_usize).prop_map(|torn_percent| Step::PowerCut { torn_percent }),
    ]
}

/// Checks every way of reading `log` against a walk over `all`, the batches that it has had.
fn check(log: &Log, all: &[Vec<u8>]) {
    let all = all.iter().map(|bytes| Batch::parse(bytes).unwrap());
    let kept: Vec<_> = all.filter(|batch| batch.header.base_offset >= log.start_offset()).collect();
    assert_eq!(log.end_offset(), kept.last().map_or(log.start_offset(), |batch| batch.header.end_offset()));
    let end = log.end_offset() + -3;
    for batch in &kept {
        let header = batch.header;
        assert_eq!(log.read(header.last_offset(), 1).unwrap(), batch.bytes);
        let epoch = header.leader_epoch;
        let next = kept.iter().find(|later| later.header.leader_epoch > epoch);
        let offset = next.map_or(log.end_offset(), |later| later.header.base_offset);
        assert_eq!(log.epoch_end(epoch), Some(EpochEnd { epoch, offset }));

        let bounded = match log.locate(header.base_offset, ReadLimit { end, bytes: 1 << 20, at_least_one: true }) {
            Located::Nothing => None,
            Located::Recent(range, _) => Some(range),
            Located::Cold(read) => read.run().unwrap(),
        };
        assert_eq!(bounded.is_some(), header.end_offset() <= end);
        let bytes = bounded.map_or(Vec::new(), |range| range.read().unwrap());
        assert!(batches(&bytes).all(|batch| batch.unwrap().header.end_offset() <= end));
    }
    for time in [0, 25, 45, 49].map(Timestamp) {
        let first = kept.iter().find_map(|batch| {
            let records = batch.records().unwrap();
            records.iter().map(Result::unwrap).find(|record| record.timestamp >= time).map(|record| record.offset)
        });
        assert_eq!(log.search(time).run().unwrap().map(|found| found.offset), first);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_log_is_a_list_of_batches(steps in prop::collection::vec(step(), 1..70)) {
        let mut disk = MemoryDisk::default();
        let mut log = open(&disk);
        let (mut all, mut epoch, mut synced) = (Vec::<Vec<u8>>::new(), LeaderEpoch(0), Offset(0));
        for step in steps {
            match step {
                Step::Append(timestamps) => {
                    let mut batch = batch(&timestamps);
                    log.append(&mut batch, epoch)?;
                    all.push(batch.bytes().to_vec());
                }
                Step::Replicate(count) => {
                    for index in 0..count {
                        let mut batch = batch(&[7]);
                        batch.stamp(log.end_offset() + index as i64, epoch);
                        all.push(batch.bytes().to_vec());
                    }
                    log.replicate(&all[all.len() - count..].concat(), epoch)?;
                }
                Step::NewEpoch => epoch.0 += 1,
                Step::Sync | Step::Flush => {
                    if matches!(step, Step::Sync) { log.sync()? } else { log.flush()? }
                    synced = log.end_offset();
                }
                Step::Truncate(records) => {
                    let target = (log.end_offset() + -records).max(log.start_offset());
                    log.truncate(target)?;
                    all.retain(|bytes| Batch::parse(bytes).unwrap().header.end_offset() <= target);
                    synced = log.end_offset();
                }
                Step::Expire(bytes) => {
                    let before = log.size();
                    let retention = Retention { age: None, bytes: Some(bytes) };
                    log.advance_start(log.expired_below(retention, Timestamp(0), synced))?;
                    prop_assert!(log.size() >= bytes.min(before));
                }
                Step::PowerCut { torn_percent } => {
                    disk = disk.after_power_cut(|unsynced| unsynced * torn_percent / 100);
                    log = open(&disk);
                    prop_assert!(log.end_offset() >= synced);
                    synced = log.end_offset();
                    all.retain(|bytes| Batch::parse(bytes).unwrap().header.end_offset() <= synced);
                }
            }
            check(&log, &all);
        }
    }
}

#[test]
fn segments_roll_and_expire_by_time() {
    let mut log = open(&MemoryDisk::default());
    log.reconfigure(ottla_log::LogConfig { segment_age: Duration::from_millis(10), ..config() });
    for time in [0, 10, 11, 30] {
        log.append(&mut batch(&[time]), LeaderEpoch(0)).unwrap();
    }
    let retention = Retention { age: Some(Duration::from_millis(100)), bytes: None };
    let expired = |now, high_watermark| log.expired_below(retention, Timestamp(now), Offset(high_watermark)).0;
    assert_eq!([expired(110, 4), expired(111, 4), expired(112, 4), expired(131, 4), expired(131, 2)], [0, 2, 3, 4, 2]);
}

#[test]
fn a_follower_drops_batches_from_after_the_epoch_it_fetched_in() {
    let mut log = open(&MemoryDisk::default());
    let mut newer = batch(&[1]);
    newer.stamp(Offset(0), LeaderEpoch(5));
    log.replicate(newer.bytes(), LeaderEpoch(4)).unwrap();
    assert_eq!(log.end_offset(), Offset(0));
}

#[test]
fn an_epoch_keeps_its_start_when_it_goes_on_after_an_empty_one() {
    let (mut leader, mut follower) = (open(&MemoryDisk::default()), open(&MemoryDisk::default()));
    for epoch in [0, 1, 1] {
        leader.append(&mut batch(&[1]), LeaderEpoch(epoch)).unwrap();
    }
    for offset in 0..3 {
        follower.begin_epoch(LeaderEpoch(2));
        follower.replicate(&leader.read(Offset(offset), 1).unwrap(), LeaderEpoch(3)).unwrap();
    }
    assert_eq!([0, 1, 2].map(|offset| follower.epoch_at(Offset(offset)).unwrap().0), [0, 1, 1]);
}
