use std::path::Path;
use std::sync::Arc;

use ottla_log::{Disk, FileRange, Journal, Loaded, Located, Log, LogDir, MemoryDisk, ReadLimit};
use ottla_protocol::{BrokerEpoch, LeaderEpoch, Offset, PartitionId, TopicId, TopicPartition};

use crate::batch;

const ID: PartitionId = PartitionId { topic: TopicId::METADATA, index: 0 };
const EPOCH: Option<BrokerEpoch> = Some(BrokerEpoch(9));

fn load(disk: &MemoryDisk) -> Loaded {
    LogDir::load(Arc::new(disk.clone()), "".into()).unwrap()
}

/// A registered broker's directory, with one log whose three records are durable only in the journal.
fn journalled() -> (MemoryDisk, LogDir, Journal, Log) {
    let disk = MemoryDisk::default();
    let dir = load(&disk).dir;
    let mut journal = dir.begin(EPOCH).unwrap();
    let mut log = dir.create(&TopicPartition::new("t", 0), ID.topic, crate::config()).unwrap();
    for _ in 0..3 {
        append(&mut log, &mut journal);
    }
    (disk, dir, journal, log)
}

fn append(log: &mut Log, journal: &mut Journal) {
    let after = log.append(&mut batch(&[1]), LeaderEpoch(0)).unwrap().offsets.start;
    let limit = ReadLimit { end: log.end_offset(), bytes: usize::MAX, at_least_one: true };
    let Located::Recent(range, _) = log.locate(after, limit) else { panic!("the batch was just written") };
    journal.append(ID, after, &range).unwrap();
    journal.commit().unwrap();
}

fn outcome(disk: &MemoryDisk) -> (Vec<i64>, Option<BrokerEpoch>) {
    let loaded = load(&disk.after_power_cut(|_| 0));
    (loaded.logs.iter().map(|loaded| loaded.log.end_offset().0).collect(), loaded.whole_since)
}

#[test]
fn the_journal_restores_what_the_segment_lost_across_a_turn() {
    let (disk, _, mut journal, mut log) = journalled();
    journal.turn().unwrap();
    append(&mut log, &mut journal);
    assert_eq!(outcome(&disk), (vec![4], EPOCH));
}

#[test]
fn a_replay_goes_on_from_wherever_the_segment_ends() {
    // The entries cross pages, and the reads of a scan.
    for synced in [0, 1, 150, 299, 300] {
        let (disk, _, mut journal, mut log) = journalled();
        for count in 0..300 {
            if count == 200 {
                journal.turn().unwrap();
            }
            append(&mut log, &mut journal);
            if count + 1 == synced {
                log.sync().unwrap();
            }
        }
        assert_eq!(outcome(&disk), (vec![303], EPOCH), "synced after {synced}");
    }
}

#[test]
fn a_replay_stops_at_a_gap_and_the_directory_is_not_whole() {
    let (disk, _, mut journal, mut log) = journalled();
    log.append(&mut batch(&[1]), LeaderEpoch(0)).unwrap();
    append(&mut log, &mut journal);
    assert_eq!(outcome(&disk), (vec![3], None));
}

#[test]
fn a_short_turn_hides_the_long_one_that_it_overwrites() {
    for end in [2, 30, 100] {
        let (disk, _, mut journal, mut log) = journalled();
        (0..300).for_each(|_| append(&mut log, &mut journal));
        log.sync().unwrap();
        journal.void(ID);
        journal.turn().unwrap();
        log.truncate(Offset(1)).unwrap();
        journal.turn().unwrap();
        (1..end).for_each(|_| append(&mut log, &mut journal));
        assert_eq!(outcome(&disk), (vec![end], EPOCH));
    }
}

#[test]
fn a_turn_begins_with_a_write_that_cannot_be_torn() {
    const SECTOR_BYTES: usize = 512;
    let (disk, _, mut journal, mut log) = journalled();
    (0..50).for_each(|_| append(&mut log, &mut journal));
    journal.turn().unwrap();
    let file = || disk.read("ottla.journal/1.journal".as_ref()).unwrap().unwrap();
    let before = file();
    journal.turn().unwrap();
    assert!(file()[..SECTOR_BYTES] != before[..SECTOR_BYTES]);
    assert!(file()[SECTOR_BYTES..] == before[SECTOR_BYTES..]);
}

#[test]
fn a_turn_is_longer_among_many_logs_if_there_is_room() {
    let (disk, _, mut journal, _) = journalled();
    let batches = FileRange { file: disk.open_or_create("batches".as_ref()).unwrap(), position: 0, len: 64 << 10 };
    batches.file.write_at(&vec![1; batches.len], 0).unwrap();
    assert!(!journal.is_full(1, 0));
    (0..512).for_each(|_| journal.append(ID, Offset(3), &batches).unwrap());
    journal.commit().unwrap();
    assert_eq!([1, 1000, 2000].map(|logs| journal.is_full(logs, 1 << 30)), [true, true, false]);
    assert!(journal.is_full(2000, 64 << 20));
}

#[test]
fn a_power_cut_at_any_point_of_recovery_loses_nothing() {
    let (disk, ..) = journalled();
    for changes in 0.. {
        let disk = disk.after_power_cut(|_| 0);
        disk.fail_after(changes);
        let finished = LogDir::load(Arc::new(disk.clone()), "".into()).and_then(|it| it.dir.begin(EPOCH)).is_ok();
        assert_eq!(outcome(&disk), (vec![3], EPOCH), "cut after {changes} changes");
        if finished {
            break;
        }
    }
}

#[test]
fn a_replay_revives_nothing_that_was_truncated_or_deleted() {
    let (disk, dir, mut journal, mut log) = journalled();
    log.sync().unwrap();
    journal.void(ID);
    journal.commit().unwrap();
    log.truncate(Offset(1)).unwrap();
    assert_eq!(outcome(&disk), (vec![1], EPOCH));

    disk.fail_after(u64::MAX);
    dir.delete([(ID, &TopicPartition::new("t", 0))].into_iter(), 0).unwrap();
    assert_eq!(outcome(&disk), (vec![], EPOCH));
}

#[test]
fn a_directory_that_lost_records_does_not_pass_for_whole() {
    for (lost, is_flushed) in [("t-0", true), ("t-0/00000000000000000000.log", false)] {
        let (disk, _, mut journal, mut log) = journalled();
        log.append(&mut batch(&[1]), LeaderEpoch(0)).unwrap();
        if is_flushed { log.flush() } else { log.sync() }.unwrap();
        journal.record_synced(ID, log.end_offset());
        journal.write().unwrap();
        disk.remove(Path::new(lost)).unwrap();
        let disk = disk.after_kill();
        assert_eq!(load(&disk).whole_since, None, "{lost}");
        assert_eq!(outcome(&disk).1, None, "{lost}, at the start after that");
    }
}

#[test]
fn a_clean_stop_leaves_nothing_that_kafka_would_refuse() {
    let (disk, dir, _, mut log) = journalled();
    log.close().unwrap();
    dir.close(EPOCH).unwrap();
    let names: Vec<_> = disk.list(Path::new("")).unwrap().into_iter().map(|entry| entry.name).collect();
    assert_eq!(names, [".kafka_cleanshutdown", "ottla.cleanshutdown", "t-0"]);
    assert_eq!(outcome(&disk), (vec![3], EPOCH));
}

#[test]
fn loading_leaves_a_directory_to_kafka() {
    let (disk, dir, _, mut log) = journalled();
    log.close().unwrap();
    dir.close(EPOCH).unwrap();
    let before = disk.list(Path::new("")).unwrap();
    load(&disk);
    assert_eq!(disk.list(Path::new("")).unwrap(), before);
}

/// Has `log` follow a leader whose log is compacted.
fn replicate_at(log: &mut Log, offset: i64) {
    let mut batch = batch(&[1]);
    batch.stamp(Offset(offset), LeaderEpoch(0));
    log.replicate(batch.bytes(), LeaderEpoch(0)).unwrap();
}

#[test]
fn an_offset_that_has_grown_in_the_unflushed_tail_is_cut_off() {
    for (batch, kept) in [(3, 3), (4, 4)] {
        let (disk, .., mut log) = journalled();
        (3..5).for_each(|offset| replicate_at(&mut log, offset));
        log.sync().unwrap();
        let segment = disk.open(Path::new("t-0/00000000000000000000.log")).unwrap();
        segment.write_at(&[1], batch * log.size() / 5 + 6).and_then(|()| segment.sync()).unwrap();
        assert_eq!(outcome(&disk).0, [kept]);
    }
}

#[test]
fn the_gaps_of_a_compacted_log_outlast_a_power_cut_at_any_point_of_a_truncation() {
    for changes in 0.. {
        let (disk, _, mut journal, mut log) = journalled();
        [10, 20, 21].into_iter().for_each(|offset| replicate_at(&mut log, offset));
        assert!(log.has_unflushed_gap());
        log.flush().unwrap();
        assert!(!log.has_unflushed_gap());
        journal.void(ID);
        journal.commit().unwrap();
        disk.fail_after(changes);
        let finished = log.truncate(Offset(21)).is_ok();

        let disk = disk.after_power_cut(|_| 0);
        load(&disk).dir.begin(EPOCH).unwrap();
        let (ends, whole_since) = outcome(&disk);
        assert!(ends[0] >= 21 && whole_since == EPOCH, "cut after {changes} changes: {ends:?}, {whole_since:?}");
        if finished {
            break;
        }
    }
}

#[test]
fn only_a_synced_journal_entry_counts_as_damaged() {
    for (is_followed_by_sync, expected) in [(false, EPOCH), (true, None)] {
        let (disk, _, mut journal, mut log) = journalled();
        let path = Path::new("ottla.journal/1.journal");
        let synced_bytes = disk.read(path).unwrap().unwrap().iter().rposition(|&byte| byte != 0).unwrap() as u64;
        // One commit of several entries, whose pages a power cut may write in any order.
        (0..3).for_each(|_| journal.record_synced(ID, Offset(0)));
        journal.commit().unwrap();
        if is_followed_by_sync {
            append(&mut log, &mut journal);
        }
        let file = disk.open(path).unwrap();
        file.write_at(&[0xff], synced_bytes + 50).and_then(|()| file.sync()).unwrap();
        assert_eq!(outcome(&disk), (vec![log.end_offset().0], expected));
    }
}

#[test]
fn a_segment_that_was_created_just_before_a_kill_survives_a_later_power_cut() {
    let (disk, ..) = journalled();
    let disk = disk.after_kill();
    load(&disk).dir.begin(EPOCH).unwrap();
    assert_eq!(outcome(&disk), (vec![3], EPOCH));
}
