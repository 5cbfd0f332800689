//! Whatever happens to one file of a log directory, no read returns a wrong answer, and a peer's batches repair it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_log::{
    CheckOutcome, Compaction, Disk, LoadedLog, Located, Log, LogDir, MemoryDisk, Progress, ReadLimit, SegmentRepair,
};
use ottla_protocol::transaction::{Marker, Outcome, Producer};
use ottla_protocol::{
    BrokerEpoch, LeaderEpoch, Offset, PartitionId, ProducerEpoch, ProducerId, Timestamp, TopicId, TopicPartition,
};
use ottla_records::{BatchBuilder, ValidBatch, batches};
use proptest::prelude::*;
use proptest::sample::Index;

const PRODUCER: Producer = Producer { id: ProducerId(1), epoch: ProducerEpoch(0) };
const END: Offset = Offset(60);
const ALL: ReadLimit = ReadLimit { end: END, bytes: usize::MAX, at_least_one: true };

#[derive(Clone, Copy, Debug)]
struct Scenario {
    is_compacted: bool,
    is_stopped: bool,
}

/// Several flushed segments with aborted transactions, and a tail that is in the journal unless it was stopped.
fn create_directory(Scenario { is_compacted, is_stopped }: Scenario) -> MemoryDisk {
    let (disk, name) = (MemoryDisk::default(), TopicPartition::new("t", 0));
    let dir = LogDir::load(Arc::new(disk.clone()), "".into()).unwrap().dir;
    let mut journal = dir.begin(None).unwrap();
    let mut log = dir.create(&name, TopicId::METADATA, crate::config()).unwrap();
    for offset in 0..END.0 {
        let (epoch, timestamp) = (LeaderEpoch(offset as i32 / 15), Timestamp(offset));
        let mut batch = if offset % 4 == 3 {
            let outcome = if offset % 8 == 3 { Outcome::Abort } else { Outcome::Commit };
            ValidBatch::marker(Marker { producer: PRODUCER, outcome, coordinator_epoch: epoch }, timestamp)
        } else {
            let mut batch = BatchBuilder::new(timestamp).transactional(log.next_of(PRODUCER));
            batch.push(Some(&[if offset % 3 == 0 { 0 } else { offset as u8 }]), Some(b"a value"));
            batch.finish()
        };
        batch.stamp(Offset(offset), epoch);
        log.replicate(batch.bytes(), epoch).unwrap();
        match (offset, log.locate(Offset(offset), ALL)) {
            (44, _) => log.flush().unwrap(),
            (45..50, _) => log.sync().unwrap(),
            (50.., Located::Recent(range, _)) => {
                journal.append(PartitionId { topic: TopicId::METADATA, index: 0 }, Offset(offset), &range).unwrap();
            }
            _ => {}
        }
        if offset == 44 && is_compacted {
            compact(&mut log);
        }
    }
    journal.commit().unwrap();
    if is_stopped {
        log.close().unwrap();
    }
    let (start_offset, recovery_point) = (Offset(0), log.recovery_point());
    dir.checkpoint(&[Progress { name, start_offset, high_watermark: recovery_point, recovery_point }]).unwrap();
    if is_stopped {
        dir.close(Some(BrokerEpoch(1))).unwrap();
    }
    disk
}

fn compact(log: &mut Log) {
    let (delete_retention, lag_min) = (std::time::Duration::MAX, std::time::Duration::ZERO);
    let policy = Compaction { delete_retention, lag_min, lag_max: None, dirty_ratio_min: 0.0 };
    let (size, mut cleaning) =
        (log.size(), log.begin_cleaning(&policy, Timestamp(99), log.end_offset(), 1 << 20).unwrap());
    while cleaning.run().unwrap() {
        log.advance_cleaning(&mut cleaning);
    }
    log.flush().unwrap();
    assert!(log.size() < size);
}

fn load(disk: &MemoryDisk, scenario: Scenario) -> LoadedLog {
    let mut loaded = LogDir::load(Arc::new(disk.clone()), "".into()).unwrap().logs.remove(0);
    loaded.log.reconfigure(ottla_log::LogConfig { is_compacted: scenario.is_compacted, ..crate::config() });
    loaded
}

fn list_files(disk: &MemoryDisk, dir: &Path) -> Vec<PathBuf> {
    let entries = disk.list(dir).unwrap().into_iter();
    entries
        .flat_map(|it| if it.is_dir { list_files(disk, &dir.join(it.name)) } else { vec![dir.join(it.name)] })
        .collect()
}

/// Every answer for `offset`. `None` is an error.
#[derive(Debug, PartialEq)]
struct Answers {
    batch: Option<Vec<u8>>,
    by_time: Option<Option<Offset>>,
    is_aborted: Option<bool>,
}

fn query(log: &Log, offset: Offset) -> Answers {
    let limit = ReadLimit { bytes: 1, ..ALL };
    let aborted = log.locate(offset, limit).resolve().and_then(|records| {
        let search = log.aborted_from(offset).zip(records);
        search.map_or(Ok(Vec::new()), |(search, records)| search.run_for(&records))
    });
    let batch = log.read(offset, 1).ok();
    // Compaction takes aborted records, and a rebuilt index need not list their transaction.
    let first = batch.as_deref().and_then(|bytes| batches(bytes).next()?.ok());
    let has_record = first.is_some_and(|first| first.header.base_offset == offset && first.header.record_count > 0);
    Answers {
        batch,
        by_time: log.search(Timestamp(offset.0)).run().ok().map(|found| found.map(|found| found.offset)),
        is_aborted: aborted.ok().map(|all| has_record && all.iter().any(|it| (it.first..it.marker).contains(&offset))),
    }
}

/// Checks every segment as the scrubber does. Returns false if `fill` refuses a repair.
pub(crate) fn scrub(log: &mut Log, mut fill: impl FnMut(&mut SegmentRepair) -> bool) -> bool {
    for (base, _) in log.list_segments().collect::<Vec<_>>() {
        loop {
            let mut check = log.begin_check(base).unwrap();
            while check.run(200).unwrap() {}
            match log.finish_check(check).unwrap() {
                CheckOutcome::Intact => break,
                CheckOutcome::Reindexed | CheckOutcome::Retry => {}
                CheckOutcome::Damaged(mut repair) => match fill(&mut repair) {
                    true => log.install_repair(repair).unwrap(),
                    false => return false,
                },
            }
            log.flush().unwrap();
        }
    }
    true
}

fn copy_from(peer: &Log, repair: &mut SegmentRepair) -> bool {
    while let Some(missing) = repair.advance().unwrap() {
        let bytes = peer.read_intact(missing.start, ALL).run().unwrap().unwrap().read().unwrap();
        match repair.find_first_usable(&bytes) {
            Some(_) => repair.supply(&bytes).unwrap(),
            None => repair.advance_missing(missing.end),
        }
    }
    repair.finish().unwrap();
    repair.is_exact()
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Delete,
    Truncate,
    Zero(usize),
    Flip(u8),
    /// In the first 17 bytes of a batch, which its CRC does not cover.
    FlipHeader(usize, u8),
}

fn apply(disk: &MemoryDisk, path: &Path, damage: Damage, index: Index) {
    let mut bytes = disk.read(path).unwrap().unwrap();
    // The journal's zeros are of no interest.
    let position = index.index(bytes.len().clamp(1, 1500));
    let sizes = batches(&bytes).map_while(Result::ok).map(|batch| batch.bytes.len());
    let batch_start =
        sizes.scan(0, |end, size| Some(std::mem::replace(end, *end + size))).filter(|&it| it <= position).last();
    match damage {
        Damage::Delete => return disk.remove(path).unwrap(),
        Damage::Truncate => bytes.truncate(batch_start.filter(|_| position.is_multiple_of(2)).unwrap_or(position)),
        Damage::Zero(count) => bytes.iter_mut().skip(position).take(count).for_each(|byte| *byte = 0),
        Damage::Flip(bit) => bytes.get_mut(position).into_iter().for_each(|byte| *byte ^= 1 << bit),
        Damage::FlipHeader(at, bit) => {
            bytes.get_mut(batch_start.unwrap_or(0) + at).into_iter().for_each(|it| *it ^= 1 << bit)
        }
    }
    disk.replace(path, &bytes).unwrap();
}

fn any_damage() -> impl Strategy<Value = Damage> {
    prop_oneof![
        Just(Damage::Delete),
        Just(Damage::Truncate),
        (1..300_usize).prop_map(Damage::Zero),
        (0..8_u8).prop_map(Damage::Flip),
        (prop::sample::select(&[7, 7, 7, 3, 11, 15, 16][..]), 0..8_u8)
            .prop_map(|(at, bit)| Damage::FlipHeader(at, bit)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn one_damaged_file_causes_no_wrong_answer_and_is_repaired(
        (is_compacted, is_stopped, is_segment) in any::<(bool, bool, bool)>(),
        (file, position) in any::<(Index, Index)>(),
        damage in any_damage(),
    ) {
        let scenario = Scenario { is_compacted, is_stopped };
        let (disk, peer) = (create_directory(scenario), load(&create_directory(scenario), scenario).log);
        let mut files = list_files(&disk, Path::new(""));
        files.retain(|path| path.extension().is_some_and(|extension| extension == "log") == is_segment);
        let path = file.get(&files);
        apply(&disk, path, damage, position);
        // The last batch of a crashed log has no neighbour, so a higher epoch shows only against the leader's log.
        let LoadedLog { mut log, loss, id, .. } = load(&disk, scenario);
        prop_assume!(is_stopped || !matches!(damage, Damage::FlipHeader(15, _)));
        prop_assert_eq!(id.topic, TopicId::METADATA);
        prop_assert!(loss.is_some() || log.end_offset() == END, "{:?} ends at {}", path, log.end_offset());

        if let Some(loss) = loss {
            prop_assert!(is_segment && loss.expected_end == END, "{:?}: {:?}", path, loss);
            log.truncate_for_refetch(loss.intact_below)?;
            while log.end_offset() < END {
                log.replicate(&peer.read(log.end_offset(), 500)?, LeaderEpoch(9))?;
            }
        }
        for offset in (0..END.0).map(Offset) {
            let (found, expected) = (query(&log, offset), query(&peer, offset));
            let or_error = Answers {
                batch: expected.batch.filter(|_| found.batch.is_some()),
                by_time: expected.by_time.filter(|_| found.by_time.is_some()),
                is_aborted: found.is_aborted.and(expected.is_aborted).map(|it| it && found.batch.is_some()),
            };
            prop_assert_eq!(found, or_error, "{:?} at offset {}", path, offset);
        }
        // An offset that has moved within a gap cannot be located, so the broker fetches such a log again.
        let is_repaired = scrub(&mut log, |repair| copy_from(&peer, repair));
        prop_assert!(is_repaired || is_compacted && matches!(damage, Damage::FlipHeader(7, _) | Damage::Flip(_) | Damage::Zero(_)), "{:?}", path);
        for offset in (0..END.0).map(Offset).filter(|_| is_repaired) {
            prop_assert_eq!(query(&log, offset), query(&peer, offset), "{:?} at offset {}", path, offset);
            prop_assert_eq!(log.epoch_at(offset), peer.epoch_at(offset));
        }
    }

    #[test]
    fn several_damaged_files_cause_no_panic_and_no_altered_record(
        (is_compacted, is_stopped) in any::<(bool, bool)>(),
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), any_damage()), 2..5),
    ) {
        let disk = create_directory(Scenario { is_compacted, is_stopped });
        for (file, position, damage) in edits {
            apply(&disk, file.get::<PathBuf>(&list_files(&disk, Path::new(""))), damage, position);
        }
        for loaded in LogDir::load(Arc::new(disk), "".into())?.logs {
            for offset in (loaded.log.start_offset().0..loaded.log.end_offset().0).take(70) {
                for batch in batches(&query(&loaded.log, Offset(offset)).batch.unwrap_or_default()) {
                    let header = batch?.verify()?.header;
                    prop_assert!(is_compacted || header.base_offset.0 == header.max_timestamp.0);
                }
            }
        }
    }
}

const STOPPED: Scenario = Scenario { is_compacted: false, is_stopped: true };

#[test]
fn removed_indexes_are_rebuilt_at_the_start_with_or_without_a_manifest() {
    for suffixes in [&["index"][..], &["index", "manifest"]] {
        let (disk, peer) = (create_directory(STOPPED), load(&create_directory(STOPPED), STOPPED).log);
        let is_removed = |path: &PathBuf| suffixes.iter().any(|suffix| path.to_str().unwrap().ends_with(suffix));
        list_files(&disk, Path::new("")).into_iter().filter(is_removed).for_each(|path| disk.remove(&path).unwrap());
        let log = load(&disk, STOPPED).log;
        (0..END.0).map(Offset).for_each(|offset| assert_eq!(query(&log, offset), query(&peer, offset)));
    }
}

#[test]
fn a_missing_segment_is_an_error_without_a_manifest_too() {
    let disk = create_directory(STOPPED);
    let bases: Vec<_> = load(&disk, STOPPED).log.list_segments().map(|(base, _)| base).collect();
    for name in [format!("{:020}.log", bases[2].0), "ottla.manifest".into()] {
        disk.remove(&Path::new("t-0").join(name)).unwrap();
    }
    let log = load(&disk, STOPPED).log;
    let unreadable = (0..END.0).map(Offset).filter(|&offset| log.read(offset, 1).is_err());
    assert_eq!(Vec::from_iter(unreadable), Vec::from_iter((bases[2].0..bases[3].0).map(Offset)));
}

#[test]
fn skipped_offsets_keep_their_abort_markers_and_their_damaged_bytes() {
    let (disk, segment) = (create_directory(STOPPED), Path::new("t-0/00000000000000000000.log"));
    let mut log = load(&disk, STOPPED).log;
    let marker_position = (0..3).map(|offset| log.read(Offset(offset), 1).unwrap().len() as u64).sum::<u64>();
    disk.open(segment).unwrap().write_at(&[0; 100], marker_position - 10).unwrap();
    assert!(scrub(&mut log, |repair| {
        while let Some(missing) = repair.advance().unwrap() {
            assert_eq!(missing, Offset(2)..Offset(5));
            repair.skip_to(missing.end).unwrap();
        }
        repair.finish().is_ok()
    }));
    let bytes = log.read(Offset(1), usize::MAX).unwrap();
    let describe =
        |batch: ottla_records::Batch<'_>| (batch.header.record_count, batch.marker().unwrap().map(|it| it.outcome));
    let found: Vec<_> = batches(&bytes).map(Result::unwrap).map(describe).take(5).collect();
    assert_eq!(found, [(1, None), (0, None), (1, Some(Outcome::Abort)), (0, None), (1, None)]);
    assert!(disk.read(Path::new("t-0/00000000000000000002.damaged")).unwrap().is_some());
}

#[test]
fn a_manifest_is_ignored_once_another_program_has_run() {
    let disk = create_directory(STOPPED);
    let second_base = load(&disk, STOPPED).log.list_segments().nth(1).unwrap().0;
    // Kafka's retention, and then its clean stop.
    disk.remove(Path::new("t-0/00000000000000000000.log")).unwrap();
    disk.replace(Path::new(".kafka_cleanshutdown"), br#"{"version":0,"brokerEpoch":2}"#).unwrap();
    let LoadedLog { log, loss, .. } = load(&disk, STOPPED);
    assert_eq!((log.start_offset(), loss, log.list_suspect_segments().count()), (second_base, None, 0));
}

#[test]
fn an_unverified_transaction_index_decides_nothing() {
    let disk = create_directory(STOPPED);
    for name in ["00000000000000000000.txnindex", "ottla.manifest"] {
        disk.remove(&Path::new("t-0").join(name)).unwrap();
    }
    let mut log = load(&disk, STOPPED).log;
    assert_eq!(query(&log, Offset(0)).is_aborted, None);
    let mut check = log.begin_check(Offset(0)).unwrap();
    while check.run(u64::MAX).unwrap() {}
    log.finish_check(check).unwrap();
    // The later segments are still unverified, and are not needed.
    assert_eq!([0, 4].map(|offset| query(&log, Offset(offset)).is_aborted), [Some(true), Some(false)]);
}

#[test]
fn a_transaction_whose_unflushed_abort_marker_is_damaged_stays_aborted() {
    const KILLED: Scenario = Scenario { is_compacted: false, is_stopped: false };
    for has_peer in [true, false] {
        let (disk, peer) = (create_directory(KILLED), load(&create_directory(KILLED), KILLED).log);
        // Recovery then reads the log from its start, and the abort marker at offset 3 is its only record of that abort.
        let is_derived = |path: &PathBuf| {
            path.starts_with("t-0") && path.extension().is_none_or(|it| it != "log" && it != "metadata")
        };
        list_files(&disk, Path::new("")).into_iter().filter(is_derived).for_each(|path| disk.remove(&path).unwrap());
        let marker_position = (0..3).map(|offset| peer.read(Offset(offset), 1).unwrap().len() as u64).sum::<u64>();
        disk.open(Path::new("t-0/00000000000000000000.log")).unwrap().write_at(&[9], marker_position + 70).unwrap();

        let LoadedLog { mut log, loss, .. } = load(&disk, KILLED);
        assert_eq!((loss.unwrap().intact_below, log.last_stable_offset(END)), (Offset(3), Offset(3)));
        assert!(scrub(&mut log, |repair| match has_peer {
            true => copy_from(&peer, repair),
            false => repair
                .advance()
                .and_then(|_| repair.skip_to(Offset(4)))
                .and_then(|()| repair.advance())
                .and_then(|_| repair.finish())
                .is_ok(),
        }));
        log.rederive_producers().and_then(|()| log.flush()).unwrap();
        assert_eq!(log.last_stable_offset(END), END);
        assert_eq!(
            [0, 4, 8].map(|offset| query(&log, Offset(offset)).is_aborted),
            [Some(true), Some(false), Some(true)]
        );
    }
}

#[test]
fn the_gaps_of_a_log_that_is_no_longer_compacted_are_no_damage() {
    let scenario = Scenario { is_compacted: true, is_stopped: true };
    let (disk, peer) = (create_directory(scenario), load(&create_directory(scenario), scenario).log);
    disk.remove(Path::new("t-0/ottla.manifest")).unwrap();
    let mut log = load(&disk, STOPPED).log;
    assert!(scrub(&mut log, |_| false));
    (0..END.0).map(Offset).for_each(|offset| assert_eq!(query(&log, offset), query(&peer, offset)));
}

#[test]
fn a_crash_at_any_point_of_deleting_records_leaves_no_transaction_open() {
    for changes in 0.. {
        let disk = MemoryDisk::default();
        let dir = LogDir::load(Arc::new(disk.clone()), "".into()).unwrap().dir;
        dir.begin(None).unwrap();
        let mut log = dir.create(&TopicPartition::new("t", 0), TopicId::METADATA, crate::config()).unwrap();
        let peer = load(&create_directory(STOPPED), STOPPED).log;
        for offset in 0..4 {
            log.replicate(&peer.read(Offset(offset), 1).unwrap(), LeaderEpoch(0)).unwrap();
            if offset == 1 { log.flush() } else { log.sync() }.unwrap();
        }
        log.advance_start(Offset(4)).unwrap();
        disk.fail_after(changes);
        let is_finished = log.flush().is_ok();
        let log = load(&disk.after_kill(), STOPPED).log;
        assert!(log.producers().all(|producer| producer.open_since.is_none()), "after {changes} changes");
        if is_finished {
            break;
        }
    }
}
