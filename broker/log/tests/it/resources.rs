//! Exhausted descriptors, space and memory, and input that would exhaust them.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ottla_log::{
    AppendError, Compaction, Disk, Log, LogConfig, LogDir, MemoryDisk, OsDisk, ReadLimit, Resource, Retention,
    is_resource_error,
};
use ottla_protocol::{LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, Timestamp, TopicId, TopicPartition};
use ottla_records::{BatchBuilder, Sequenced, ValidBatch, batches};

use crate::{batch, config, open};

const RESOURCES: [Resource; 3] = [Resource::Descriptors, Resource::Space, Resource::Memory];
const POLICY: Compaction =
    Compaction { delete_retention: Duration::ZERO, lag_min: Duration::ZERO, lag_max: None, dirty_ratio_min: 0.0 };
const MINUTE_MS: i64 = 60_000;

fn list_sizes(disk: &MemoryDisk, extension: &str) -> Vec<u64> {
    let entries = disk.list(Path::new("t-0")).unwrap().into_iter().filter(|entry| entry.name.ends_with(extension));
    entries.map(|entry| disk.open(&Path::new("t-0").join(entry.name)).unwrap().size().unwrap()).collect()
}

fn read_all(log: &Log) -> Vec<u8> {
    let (mut all, mut offset) = (Vec::new(), log.start_offset());
    while offset < log.end_offset() {
        let bytes = log.read(offset, usize::MAX).unwrap();
        offset = batches(&bytes).last().unwrap().unwrap().header.end_offset();
        all.extend(bytes);
    }
    all
}

/// Batches that are 11 minutes apart, each from its own idempotent producer.
fn build_sparse_batches(batch_count: i64) -> impl Iterator<Item = ValidBatch<'static>> {
    (0..batch_count).map(|index| {
        let sequenced = Sequenced { producer: ProducerId(index), epoch: ProducerEpoch(0), first: 0 };
        let mut builder = BatchBuilder::new(Timestamp(index * 11 * MINUTE_MS)).sequenced(sequenced);
        builder.push(Some(&index.to_be_bytes()), Some(b"value"));
        let mut batch = builder.finish();
        batch.stamp(Offset(index), LeaderEpoch(0));
        batch
    })
}

fn open_with_short_segment_age(disk: &MemoryDisk) -> Log {
    let mut log = open(disk);
    log.reconfigure(LogConfig { segment_age: Duration::from_mins(10), ..LogConfig::default() });
    log
}

#[test]
fn a_follower_rolls_by_age_at_most_once_per_fetch() {
    let disk = MemoryDisk::default();
    let mut log = open_with_short_segment_age(&disk);
    let all: Vec<_> = build_sparse_batches(600).map(|batch| batch.bytes().to_vec()).collect();
    for (fetch_index, fetch) in all.chunks(300).enumerate() {
        log.replicate(&fetch.concat(), LeaderEpoch(0)).unwrap();
        assert_eq!(list_sizes(&disk, ".log").len(), fetch_index + 1);
    }
    assert_eq!(read_all(&log), all.concat());
}

#[test]
fn unwritten_snapshots_are_bounded_and_a_truncation_does_not_need_them() {
    let disk = MemoryDisk::default();
    let mut log = open_with_short_segment_age(&disk);
    build_sparse_batches(600).for_each(|mut batch| _ = log.append(&mut batch, LeaderEpoch(0)).unwrap());
    log.flush().unwrap();
    let snapshot_bytes: u64 = list_sizes(&disk, ".snapshot").iter().sum();
    assert!(snapshot_bytes < 2 << 20, "{snapshot_bytes} bytes of snapshots waited for the flush");
    // No snapshot is at or below this high watermark, so a truncation to it would replay from the first segment.
    assert!(log.begin_cleaning(&POLICY, Timestamp(i64::MAX), Offset(100), 1 << 20).is_none());
    log.truncate(Offset(100)).unwrap();
    assert_eq!(log.producers().count(), 100);
}

fn build_keyed_batch(offset: i64) -> ValidBatch<'static> {
    let mut builder = BatchBuilder::new(Timestamp(offset));
    // Sizes vary, so that a later write does not cover the remains of a failed one.
    builder.push(Some(&[offset as u8 % 5]), Some(&vec![7; 20 + (offset as usize * 67) % 200]));
    let mut batch = builder.finish();
    batch.stamp(Offset(offset), LeaderEpoch(offset as i32 / 10));
    batch
}

/// Repeats `operation` until it succeeds, replenishing the disk after the second failure. Returns the failure count.
fn retry(disk: &MemoryDisk, mut operation: impl FnMut() -> std::io::Result<()>) -> u64 {
    let mut failure_count = 0;
    while let Err(error) = operation() {
        assert!(is_resource_error(&error), "{error}");
        failure_count += 1;
        if failure_count == 2 {
            disk.replenish();
        }
    }
    failure_count
}

/// Appends, replicates, rolls, compacts, expires and flushes. Returns the failure count.
fn run_workload(disk: &MemoryDisk, log: &mut Log) -> u64 {
    let mut failure_count = 0;
    for offset in 0..15 {
        let mut batch = build_keyed_batch(offset);
        let epoch = batch.header().leader_epoch;
        failure_count += retry(disk, || log.append(&mut batch, epoch).map(drop).map_err(std::io::Error::other));
    }
    failure_count += retry(disk, || {
        let fetch = (log.end_offset().0..30).flat_map(|offset| build_keyed_batch(offset).bytes().to_vec());
        log.replicate(&fetch.collect::<Vec<_>>(), LeaderEpoch(9)).map_err(std::io::Error::other)
    });
    failure_count += retry(disk, || log.advance_start(Offset(8)));
    failure_count += retry(disk, || log.flush());
    failure_count += retry(disk, || {
        log.flush()?;
        let mut cleaning = log.begin_cleaning(&POLICY, Timestamp(100), Offset(30), 1 << 20).unwrap();
        while cleaning.run()? {
            log.advance_cleaning(&mut cleaning);
        }
        Ok(())
    });
    failure_count + retry(disk, || log.close())
}

#[test]
fn a_resource_error_at_any_operation_changes_nothing_once_it_is_retried() {
    let reference_disk = MemoryDisk::default();
    let mut reference = open(&reference_disk);
    run_workload(&reference_disk, &mut reference);
    for (resource, failure_mask) in RESOURCES.into_iter().flat_map(|resource| [(resource, 1), (resource, u64::MAX)]) {
        for success_count in 0.. {
            let disk = MemoryDisk::default();
            let mut log = open(&disk);
            disk.exhaust(resource, success_count, failure_mask);
            let failure_count = run_workload(&disk, &mut log) + disk.replenish();
            let context = format!("{resource:?} after {success_count} operations, mask {failure_mask:x}");
            assert_eq!(read_all(&log), read_all(&reference), "{context}");
            let disk = disk.after_power_cut(|_| 0);
            assert_eq!(list_sizes(&disk, ".log").iter().sum::<u64>(), reference.size(), "{context}");
            for file in ["t-0/leader-epoch-checkpoint", "t-0/00000000000000000030.snapshot"].map(Path::new) {
                assert_eq!(disk.read(file).unwrap(), reference_disk.read(file).unwrap(), "{context}");
            }
            assert_eq!(read_all(&open(&disk)), read_all(&open(&reference_disk.after_power_cut(|_| 0))), "{context}");
            if failure_count == 0 {
                break;
            }
        }
    }
}

#[test]
fn a_failed_write_leaves_no_bytes_in_the_segment() {
    let disk = MemoryDisk::default();
    let mut log = open(&disk);
    log.append(&mut batch(&[1]), LeaderEpoch(0)).unwrap();
    disk.exhaust(Resource::Space, 0, u64::MAX);
    assert!(matches!(log.append(&mut batch(&[1; 30]), LeaderEpoch(0)), Err(AppendError::Io(_))));
    assert_eq!((log.end_offset(), list_sizes(&disk, ".log")), (Offset(1), vec![log.size()]));
}

#[test]
fn retention_frees_space_on_a_disk_that_is_too_full_to_flush() {
    let disk = MemoryDisk::default();
    let mut log = open(&disk);
    (0..30).for_each(|offset| _ = log.append(&mut build_keyed_batch(offset), LeaderEpoch(0)).unwrap());
    disk.exhaust(Resource::Space, 0, u64::MAX);
    log.advance_start(log.get_active_base_offset()).unwrap();
    assert!(is_resource_error(&log.flush().unwrap_err()));
    assert_eq!(list_sizes(&disk, ".log").len(), 1);
}

/// A closed segment of 40 batches of 100 kB each, in which only the first `unique_count` keys occur once.
fn create_large_compacted_log(disk: &MemoryDisk, unique_count: u8) -> Log {
    let mut log = open(disk);
    log.reconfigure(LogConfig::default());
    for index in 0..40 {
        let mut builder = BatchBuilder::new(Timestamp(0));
        builder.push(Some(&[unique_count.min(index)]), Some(&vec![index; 100_000]));
        log.append(&mut builder.finish(), LeaderEpoch(0)).unwrap();
    }
    log.roll().and_then(|()| log.flush()).unwrap();
    log
}

#[test]
fn the_cleaner_leaves_half_of_the_reserve_and_needs_space_only_for_what_it_writes() {
    const RESERVE_BYTES: u64 = 1_600_000;
    // The free space in batches, the keys that occur once, and the batches left if the cleaning succeeds.
    let cases = [(30, 35, None), (30, 15, Some(16)), (30, 40, Some(40)), (10, 3, Some(4)), (10, 7, None)];
    for (free_batches, unique_count, expected_count) in cases {
        let disk = MemoryDisk::default();
        let mut log = create_large_compacted_log(&disk, unique_count);
        disk.leave_free(Some(free_batches * 100_000));
        let mut cleaning = log.begin_cleaning(&POLICY, Timestamp(1), Offset(40), 1 << 20).unwrap();
        cleaning.set_reserve(RESERVE_BYTES);
        let mut clean = || -> std::io::Result<()> {
            while cleaning.run()? {
                log.advance_cleaning(&mut cleaning);
            }
            log.flush()
        };
        let outcome = clean().map_err(|error| assert!(is_resource_error(&error), "{error}"));
        let stored = read_all(&log);
        let batch_count =
            batches(&stored).filter(|batch| batch.as_ref().is_ok_and(|batch| batch.verify().is_ok())).count();
        assert_eq!(outcome.ok().map(|()| batch_count), expected_count, "room for {free_batches}, {unique_count} keys");
        assert_eq!((batch_count, list_sizes(&disk, ".cleaned")), (expected_count.unwrap_or(40), Vec::new()));
    }
}

#[test]
fn a_journal_commit_can_be_repeated_after_a_resource_error() {
    let (name, id) = (TopicPartition::new("t", 0), PartitionId { topic: TopicId::METADATA, index: 0 });
    for (resource, success_count) in RESOURCES.into_iter().flat_map(|resource| (0..12).map(move |it| (resource, it))) {
        let disk = MemoryDisk::default();
        disk.create_dir(Path::new("data")).and_then(|()| disk.sync_dir(Path::new(""))).unwrap();
        let directory = LogDir::load(Arc::new(disk.clone()), "data".into()).unwrap().dir;
        let mut journal = directory.begin(None).unwrap();
        let mut log = directory.create(&name, id.topic, LogConfig::default()).unwrap();
        // Large enough for the journal to grow for each.
        (0..4).for_each(|_| _ = log.append(&mut batch(&[1; 3000]), LeaderEpoch(0)).unwrap());
        disk.exhaust(resource, success_count, u64::MAX);
        for offset in (0..4).map(|index| Offset(index * 3000)) {
            let limit = ReadLimit { end: log.end_offset(), bytes: 1, at_least_one: true };
            let range = log.locate(offset, limit).resolve().unwrap().unwrap();
            retry(&disk, || journal.append(id, offset, &range));
            retry(&disk, || journal.commit());
        }
        let loaded = LogDir::load(Arc::new(disk.after_power_cut(|_| 0)), "data".into()).unwrap();
        assert_eq!(loaded.logs[0].log.end_offset(), Offset(12_000), "{resource:?} after {success_count} operations");
    }
}

#[test]
fn a_segment_with_a_future_timestamp_expires_by_its_file_time() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("t-0");
    let mut log = Log::open(Arc::new(OsDisk), path.clone(), TopicId::METADATA, config()).unwrap();
    let written_at = 1_000 * MINUTE_MS;
    for timestamp in [i64::MAX / 2, written_at] {
        log.append(&mut batch(&[timestamp]), LeaderEpoch(0)).unwrap();
        log.roll().unwrap();
    }
    let file = std::fs::File::options().write(true).open(path.join("00000000000000000000.log")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(written_at as u64)).unwrap();
    let retention = Retention { age: Some(Duration::from_mins(10)), bytes: None };
    let find_start = |minutes| log.expired_below(retention, Timestamp(written_at + minutes * MINUTE_MS), Offset(2));
    assert_eq!([find_start(9), find_start(11)], [Offset(0), Offset(2)]);
    let warning_counts = [0; 2].map(|_| log.check_future_timestamps(Timestamp(written_at)).unwrap());
    assert_eq!(warning_counts, [1, 0]);
}

#[test]
fn an_active_segment_that_starts_with_a_future_timestamp_rolls_by_the_wall_clock() {
    let mut log = open_with_short_segment_age(&MemoryDisk::default());
    log.append(&mut batch(&[i64::MAX / 2]), LeaderEpoch(0)).unwrap();
    for (minutes, expected_base) in [(0, 0), (9, 0), (11, 4)] {
        log.append(&mut batch(&[minutes * MINUTE_MS]), LeaderEpoch(0)).unwrap();
        log.check_future_timestamps(Timestamp(minutes * MINUTE_MS)).unwrap();
        assert_eq!(log.get_active_base_offset(), Offset(expected_base));
    }
}
