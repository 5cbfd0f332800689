//! Transactions and compaction against a plain history of all that was ever written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_log::{Cleaning, Compaction, Disk, Journal, Located, Log, LogDir, MemoryDisk, Progress, ReadLimit};
use ottla_protocol::transaction::{Marker, Outcome, Producer, Protocol};
use ottla_protocol::{LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp, TopicId, TopicPartition};
use ottla_records::{Batch, BatchBuilder, Codec, Compression, Policy, Sequenced, TimestampPolicy, ValidBatch, batches};
use proptest::prelude::*;

use crate::{config, open};

const ID: PartitionId = PartitionId { topic: TopicId::METADATA, index: 0 };
const POLICY: Compaction = Compaction {
    delete_retention: Duration::from_millis(10),
    lag_min: Duration::ZERO,
    lag_max: None,
    dirty_ratio_min: 0.5,
};
/// Producer 0 is idempotent, and the others are transactional.
const PRODUCERS: i64 = 4;

#[derive(Clone, Debug, PartialEq)]
struct Entry {
    offset: Offset,
    timestamp: Timestamp,
    key: u8,
    value: Option<Vec<u8>>,
}

fn entries(batch: Batch<'_>) -> Vec<Entry> {
    let records = batch.records().unwrap();
    let entries = records.iter().map(Result::unwrap).map(|record| Entry {
        offset: record.offset,
        timestamp: record.timestamp,
        key: record.key.unwrap()[0],
        value: record.value.map(<[u8]>::to_vec),
    });
    entries.collect()
}

/// What a `read_committed` consumer gets from `offset` on, in small fetches.
fn consume(log: &Log, mut offset: Offset) -> Vec<Entry> {
    let (end, mut seen) = (log.last_stable_offset(log.end_offset()), Vec::new());
    while offset < end {
        let range = match log.locate(offset, ReadLimit { end, bytes: 400, at_least_one: true }) {
            Located::Nothing => None,
            Located::Recent(range, _) => Some(range),
            Located::Cold(read) => read.run().unwrap(),
        };
        let Some(range) = range else { break };
        let mut aborted = log.aborted_from(offset).map_or(Vec::new(), |search| search.run_for(&range).unwrap());
        let mut aborting = BTreeSet::new();
        for batch in batches(&range.read().unwrap()) {
            let batch = batch.unwrap().verify().unwrap();
            offset = batch.header.end_offset();
            aborting.extend(aborted.extract_if(.., |aborted| aborted.first < offset).map(|aborted| aborted.producer));
            let producer = batch.header.sequenced.map(|sequenced| sequenced.producer);
            match batch.marker().unwrap() {
                Some(Marker { outcome: Outcome::Abort, producer, .. }) => drop(aborting.remove(&producer.id)),
                Some(_) => {}
                None if producer.is_some_and(|producer| aborting.contains(&producer)) => {}
                None => seen.extend(entries(batch)),
            }
        }
    }
    seen
}

fn table(entries: &[Entry]) -> BTreeMap<u8, &Entry> {
    let mut table: BTreeMap<_, _> = entries.iter().map(|entry| (entry.key, entry)).collect();
    table.retain(|_, entry| entry.value.is_some());
    table
}

/// The naive twin: every batch, as it was appended.
#[derive(Default)]
struct History(Vec<Vec<u8>>);

impl History {
    fn batches(&self) -> impl DoubleEndedIterator<Item = Batch<'_>> {
        self.0.iter().map(|bytes| Batch::parse(bytes).unwrap())
    }

    fn end(&self) -> Offset {
        self.batches().next_back().map_or(Offset(0), |last| last.header.end_offset())
    }

    /// `None` while the batch's transaction is open below `end`.
    fn outcome(&self, batch: Batch<'_>, end: Offset) -> Option<Outcome> {
        let Some(sequenced) = batch.header.sequenced.filter(|_| batch.header.is_transactional()) else {
            return Some(Outcome::Commit);
        };
        let later = self.batches().filter(|later| (batch.header.base_offset..end).contains(&later.header.base_offset));
        let mut markers = later.filter_map(|later| later.marker().unwrap());
        markers.find(|marker| marker.producer.id == sequenced.producer).map(|marker| marker.outcome)
    }

    fn last_stable_offset(&self, high_watermark: Offset) -> Offset {
        let undecided = self.batches().find(|&batch| self.outcome(batch, high_watermark).is_none());
        undecided.map_or(high_watermark, |batch| batch.header.base_offset.min(high_watermark))
    }

    fn committed(&self) -> Vec<Entry> {
        let stable = self.last_stable_offset(self.end());
        let data = self.batches().filter(|batch| !batch.header.is_control() && batch.header.base_offset < stable);
        data.filter(|&batch| self.outcome(batch, self.end()) == Some(Outcome::Commit)).flat_map(entries).collect()
    }

    /// A producer's epoch, and its next sequence number.
    fn next(&self, producer: ProducerId) -> Sequenced {
        let own = || {
            self.batches()
                .filter_map(|batch| Some((batch.header.sequenced.filter(|s| s.producer == producer)?, batch.header)))
        };
        let epoch = own().next_back().map(|(last, _)| last.epoch).unwrap_or_default();
        let last = own().rfind(|(sequenced, header)| sequenced.epoch == epoch && !header.is_control());
        Sequenced { producer, epoch, first: last.map_or(0, |(last, header)| last.first + header.record_count) }
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// Each key, and whether it gets a value.
    Append {
        producer: Option<i64>,
        records: Vec<(u8, bool)>,
        codec: Codec,
    },
    End {
        producer: i64,
        commit: bool,
        bump: bool,
    },
    Flush {
        checkpoint: bool,
    },
    /// Some turns of the current cleaning, or of a new one.
    Clean {
        turns: usize,
        memory_bytes: usize,
    },
    Wait(i64),
    Truncate(usize),
    /// The disk fails some changes into a cleaning and the flush after it.
    Crash {
        changes: u64,
        power_cut: bool,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let records = prop::collection::vec((0..12_u8, prop::bool::weighted(0.75)), 1..5);
    let codec = prop::sample::select(&[Codec::None, Codec::None, Codec::None, Codec::Snappy, Codec::Lz4]);
    prop_oneof![
        20 => (prop::option::weighted(0.7, 0..PRODUCERS), records, codec)
            .prop_map(|(producer, records, codec)| Step::Append { producer, records, codec }),
        12 => (1..PRODUCERS, any::<bool>(), any::<bool>()).prop_map(|(producer, commit, bump)| Step::End { producer, commit, bump }),
        4 => any::<bool>().prop_map(|checkpoint| Step::Flush { checkpoint }),
        5 => (1..12_usize, prop::sample::select(&[0, 1 << 20])).prop_map(|(turns, memory_bytes)| Step::Clean { turns, memory_bytes }),
        2 => (1..15_i64).prop_map(Step::Wait),
        1 => (1..12_usize).prop_map(Step::Truncate),
        2 => (0..90_u64, any::<bool>()).prop_map(|(changes, power_cut)| Step::Crash { changes, power_cut }),
    ]
}

/// A broker with one log, of which every batch is durable in the journal.
struct World {
    disk: MemoryDisk,
    dir: LogDir,
    journal: Journal,
    log: Log,
    history: History,
    cleaning: Option<Cleaning>,
    /// What any cleaning has taken for committed, and so what no truncation may take back.
    committed: Offset,
    now: Timestamp,
}

impl World {
    fn boot(disk: MemoryDisk, history: History, committed: Offset, now: Timestamp) -> Self {
        let mut loaded = LogDir::load(Arc::new(disk.clone()), "".into()).unwrap();
        let (journal, dir) = (loaded.dir.begin(None).unwrap(), loaded.dir);
        let mut log = loaded.logs.pop().map_or_else(|| open(&disk), |loaded| loaded.log);
        log.reconfigure(ottla_log::LogConfig { is_compacted: true, ..config() });
        // A crash in a swap leaves the segments unverified.
        assert!(crate::damage::scrub(&mut log, |_| false));
        let names = disk.list(log.dir()).unwrap();
        assert!(!names.iter().any(|entry| entry.name.ends_with(".swap") || entry.name.ends_with(".cleaned")));
        Self { disk, dir, journal, log, history, cleaning: None, committed, now }
    }

    fn journal(&mut self, offset: Offset) {
        let limit = ReadLimit { end: self.log.end_offset(), bytes: usize::MAX, at_least_one: true };
        let Located::Recent(range, _) = self.log.locate(offset, limit) else { panic!("it was just written") };
        self.journal.append(ID, offset, &range).unwrap();
        self.journal.commit().unwrap();
        self.history.0.push(range.read().unwrap());
    }

    fn append(&mut self, producer: Option<i64>, records: &[(u8, bool)], codec: Codec) {
        let (offset, sequenced) = (self.log.end_offset(), producer.map(|id| self.history.next(ProducerId(id))));
        let mut builder = match sequenced {
            Some(sequenced) if producer > Some(0) => BatchBuilder::new(self.now).transactional(sequenced),
            Some(sequenced) => BatchBuilder::new(self.now).sequenced(sequenced),
            None => BatchBuilder::new(self.now),
        };
        for (index, &(key, has_value)) in (0..).zip(records) {
            let value = format!("{offset}+{index}");
            builder.push_at(Timestamp(self.now.0 - index), Some(&[key]), has_value.then_some(value.as_bytes()));
        }
        let (timestamps, compression) =
            (TimestampPolicy::Create(Timestamp(0)..=self.now), Some(Compression { codec, level: None }));
        let policy = Policy { batch_bytes_max: 1 << 20, keys_required: true, timestamps, compression };
        let mut bytes = builder.finish().bytes().to_vec();
        let mut batch = ValidBatch::check(&mut bytes, &policy).unwrap();
        match sequenced.filter(|_| batch.header().is_transactional()) {
            Some(sequenced) => {
                let verified = self.log.begin_verification(sequenced, Protocol::V1).unwrap();
                self.log.append_transactional(&mut batch, LeaderEpoch(0), verified).unwrap()
            }
            None => self.log.append(&mut batch, LeaderEpoch(0)).unwrap(),
        };
        self.journal(offset);
    }

    fn end(&mut self, producer: i64, commit: bool, bump: bool) {
        let producer = Producer::new(producer, self.history.next(ProducerId(producer)).epoch.0 + i16::from(bump));
        let marker = Marker { producer, outcome: Outcome::from_wire(commit), coordinator_epoch: LeaderEpoch(0) };
        let appended = self.log.append_marker(marker, Protocol::v2_if(bump), self.now, LeaderEpoch(0)).unwrap();
        self.journal(appended.offsets.start);
    }

    fn clean(&mut self, turns: usize, memory_bytes: usize) -> std::io::Result<()> {
        if self.cleaning.is_none() {
            self.committed = self.log.end_offset();
            self.cleaning = self.log.begin_cleaning(&POLICY, self.now, self.committed, memory_bytes);
        }
        for _ in 0..turns {
            let Some(mut cleaning) = self.cleaning.take() else { break };
            if cleaning.run()? {
                self.log.advance_cleaning(&mut cleaning);
                self.cleaning = Some(cleaning);
            }
        }
        Ok(())
    }

    fn checkpoint(&self) {
        let (name, log) = (TopicPartition::new("t", 0), &self.log);
        self.dir.checkpoint_cleaning(&[(name.clone(), log.clean_below())].into()).unwrap();
        let progress = Progress {
            name,
            start_offset: Offset(0),
            high_watermark: self.committed,
            recovery_point: log.recovery_point(),
        };
        self.dir.checkpoint(&[progress]).unwrap();
    }

    fn take(mut self, step: Step) -> Self {
        match step {
            Step::Append { producer, records, codec } => self.append(producer, &records, codec),
            Step::End { producer, commit, bump } => self.end(producer, commit, bump),
            Step::Flush { checkpoint: false } => self.log.flush().unwrap(),
            Step::Flush { checkpoint: true } => {
                self.checkpoint();
                self.log.flush().unwrap();
            }
            Step::Clean { turns, memory_bytes } => {
                // A truncation has pulled the log from under it.
                self.clean(turns, memory_bytes)
                    .unwrap_or_else(|error| assert_eq!(error.kind(), std::io::ErrorKind::NotFound));
            }
            Step::Wait(ms) => self.now.0 += ms,
            Step::Truncate(batches) => {
                let settled = self.history.batches().filter(|batch| batch.header.base_offset < self.committed).count();
                self.history.0.truncate(self.history.0.len().saturating_sub(batches).max(settled));
                self.log.sync().unwrap();
                self.journal.void(ID);
                self.journal.commit().unwrap();
                self.log.truncate(self.history.end()).unwrap();
            }
            Step::Crash { changes, power_cut } => {
                self.disk.fail_after(changes);
                let _ = self.clean(usize::MAX, 1 << 20).and_then(|()| self.log.flush());
                let disk =
                    if power_cut { self.disk.after_power_cut(|unsynced| unsynced / 2) } else { self.disk.after_kill() };
                return Self::boot(disk, self.history, self.committed, self.now);
            }
        }
        self
    }

    fn check(&self, log: &Log) {
        assert_eq!(log.end_offset(), self.history.end());
        assert_eq!(log.last_stable_offset(log.end_offset()), self.history.last_stable_offset(log.end_offset()));
        let (committed, seen) = (self.history.committed(), consume(log, Offset(0)));
        assert!(seen.iter().all(|entry| committed.contains(entry)), "{seen:?} has more than {committed:?}");
        assert_eq!(table(&seen), table(&committed));
        // A tombstone is younger than its first cleaning, so it lasts at least this long.
        let is_young = |entry: &&Entry| self.now.since(entry.timestamp) < POLICY.delete_retention;
        for entry in committed.iter().filter(is_young) {
            assert!(
                seen.iter().any(|later| later.key == entry.key && later.offset >= entry.offset),
                "{entry:?} is lost"
            );
        }
        let middle = Offset(log.end_offset().0 / 2);
        let later =
            |entries: Vec<Entry>| entries.into_iter().filter(|entry| entry.offset >= middle).collect::<Vec<_>>();
        assert_eq!(later(consume(log, middle)), later(seen));
        for known in log.producers() {
            let next = self.history.next(known.producer.id);
            assert_eq!((known.producer.epoch, known.last_sequence + 1), (next.epoch, next.first));
        }
    }

    /// Ends all transactions, and cleans until nothing more can go.
    fn settle(&mut self) {
        (1..PRODUCERS).for_each(|producer| self.end(producer, true, true));
        self.cleaning = None;
        self.log.roll().unwrap();
        for _ in 0..3 {
            self.log.flush().unwrap();
            self.clean(usize::MAX, 1 << 20).unwrap();
            self.now.0 += 10;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_consumer_finds_the_newest_committed_value_of_each_key(steps in prop::collection::vec(step(), 1..120)) {
        let mut world = World::empty();
        for step in steps {
            let is_append = matches!(step, Step::Append { .. });
            world = world.take(step);
            if !is_append {
                world.check(&world.log);
            }
        }
        world.settle();
        world.check(&world.log);
        let committed = world.history.committed();
        let mut newest: Vec<_> = table(&committed).into_values().cloned().collect();
        newest.sort_by_key(|entry| entry.offset);
        prop_assert_eq!(consume(&world.log, Offset(0)), newest);

        let mut replica = open(&MemoryDisk::default());
        while replica.end_offset() < world.log.end_offset() {
            let bytes = world.log.read(replica.end_offset(), 500)?;
            prop_assert!(!bytes.is_empty(), "the end cannot be reached");
            replica.replicate(&bytes, LeaderEpoch(0))?;
        }
        world.check(&replica);
        prop_assert_eq!(replica.producers().count(), world.log.producers().count());
    }
}

impl World {
    fn empty() -> Self {
        Self::boot(MemoryDisk::default(), History::default(), Offset(0), Timestamp(100))
    }

    /// Closes the active segment, and cleans once at `time`.
    fn clean_at(&mut self, time: i64) {
        self.now = Timestamp(time);
        self.log.roll().and_then(|()| self.log.flush()).unwrap();
        self.clean(usize::MAX, 1 << 20).and_then(|()| self.log.flush()).unwrap();
    }

    /// The offsets of the records and markers in the files, committed or not.
    fn stored(&self) -> Vec<i64> {
        let (mut offsets, mut next) = (Vec::new(), Offset(0));
        while next < self.log.end_offset() {
            let bytes = self.log.read(next, 1).unwrap();
            let batch = Batch::parse(&bytes).unwrap();
            offsets.extend(batch.records().unwrap().iter().map(|record| record.unwrap().offset.0));
            next = batch.header.end_offset();
        }
        offsets
    }
}

#[test]
fn neither_an_aborted_nor_an_undecided_value_displaces_a_committed_one() {
    let mut world = World::empty();
    world.append(None, &[(1, true)], Codec::None);
    world.append(Some(1), &[(1, true)], Codec::None);
    world.end(1, false, true);
    world.clean_at(100);
    assert_eq!(world.stored(), [0, 2]);
    world.append(Some(2), &[(1, true)], Codec::None);
    world.clean_at(100);
    assert_eq!(world.stored(), [0, 2, 3]);
    world.end(2, true, true);
    world.clean_at(100);
    assert_eq!(world.stored(), [2, 3, 4]);
}

#[test]
fn a_tombstone_outlasts_its_first_cleaning_and_a_marker_its_records_by_the_delete_retention() {
    let mut world = World::empty();
    world.append(Some(1), &[(1, true)], Codec::None);
    world.end(1, true, true);
    world.append(None, &[(2, false)], Codec::None);
    // However old they are by then, the clock starts when a cleaning first finds them spent.
    for (time, stored) in [(500, &[0, 1, 2][..]), (509, &[0, 1, 2]), (510, &[0, 1])] {
        world.clean_at(time);
        assert_eq!(world.stored(), stored, "at {time}");
    }
    world.append(None, &[(1, true)], Codec::None);
    for (time, stored) in [(900, &[1, 3][..]), (909, &[1, 3]), (910, &[3])] {
        world.clean_at(time);
        assert_eq!(world.stored(), stored, "at {time}");
    }
}

#[test]
fn a_replica_that_is_built_from_an_emptied_log_knows_its_producers_and_its_end() {
    let mut world = World::empty();
    world.append(Some(0), &[(1, true), (2, true)], Codec::None);
    world.append(None, &[(1, false), (2, false)], Codec::None);
    world.clean_at(100);
    world.clean_at(110);
    assert_eq!(world.stored(), [0; 0]);

    let mut replica = open(&MemoryDisk::default());
    replica.replicate(&world.log.read(Offset(0), usize::MAX).unwrap(), LeaderEpoch(0)).unwrap();
    assert_eq!(replica.end_offset(), Offset(4));
    let sequences: Vec<_> = replica.producers().map(|known| known.last_sequence).collect();
    assert_eq!(sequences, [1]);
}

/// A log with key 1 written at time 100 and again at 200, each in a closed segment.
fn written_twice() -> World {
    let mut world = World::empty();
    for time in [100, 200] {
        world.now = Timestamp(time);
        world.append(None, &[(1, true)], Codec::None);
        world.log.roll().unwrap();
    }
    world.log.flush().unwrap();
    world
}

#[test]
fn a_read_that_was_planned_before_a_cleaning_is_told_to_look_again() {
    let mut world = written_twice();
    let limit = ReadLimit { end: Offset(2), bytes: 1, at_least_one: true };
    let Located::Cold(read) = world.log.locate(Offset(0), limit) else { panic!("the segment is closed") };
    world.clean(usize::MAX, 1 << 20).unwrap();
    world.log.flush().unwrap();
    assert_eq!(read.run().unwrap_err().kind(), std::io::ErrorKind::NotFound);
}

#[test]
fn lags_and_the_dirty_ratio_say_when_to_clean() {
    let mut world = written_twice();
    let due = |log: &Log, policy, now| log.cleaning_due(&policy, Timestamp(now), log.end_offset());
    let patient = Compaction { lag_min: Duration::from_millis(150), ..POLICY };
    assert_eq!((due(&world.log, patient, 249), due(&world.log, patient, 250)), (None, Some(1.0)));

    world.append(None, &[(2, true), (3, false)], Codec::None);
    world.log.roll().unwrap();
    world.log.flush().unwrap();
    world.clean(usize::MAX, 1 << 20).unwrap();
    world.log.flush().unwrap();
    assert_eq!((due(&world.log, POLICY, 209), due(&world.log, POLICY, 210)), (None, Some(0.0)), "the tombstone");

    world.now = Timestamp(210);
    world.clean(usize::MAX, 1 << 20).unwrap();
    world.append(None, &[(2, true)], Codec::None);
    let prompt = Compaction { lag_max: Some(Duration::from_millis(50)), ..POLICY };
    for (now, is_due) in [(260, false), (261, true)] {
        world.log.roll_if_overdue(&prompt, Timestamp(now)).unwrap();
        world.log.flush().unwrap();
        assert_eq!((due(&world.log, POLICY, now), due(&world.log, prompt, now).is_some()), (None, is_due));
    }
}

#[test]
fn a_cleaning_does_not_bring_back_what_retention_took_meanwhile() {
    let mut world = written_twice();
    let mut cleaning = world.log.begin_cleaning(&POLICY, world.now, Offset(2), 1 << 20).unwrap();
    while cleaning.run().unwrap() {
        world.log.advance_start(Offset(1)).unwrap();
        world.log.advance_cleaning(&mut cleaning);
    }
    world.log.flush().unwrap();
    let names = world.disk.list(world.log.dir()).unwrap();
    assert!(!names.iter().any(|entry| entry.name.starts_with("00000000000000000000.")), "{names:?}");
}

#[test]
fn a_transaction_is_stable_once_its_marker_is_committed() {
    let mut world = written_twice();
    world.append(Some(1), &[(1, true)], Codec::None);
    world.append(Some(2), &[(1, true)], Codec::None);
    world.end(1, true, false);
    world.end(2, false, false);
    for high_watermark in (0..=6).map(Offset) {
        assert_eq!(world.log.last_stable_offset(high_watermark), world.history.last_stable_offset(high_watermark));
        world.log.settle_transactions(high_watermark);
    }
}

#[test]
fn a_truncation_reopens_no_transaction_whose_marker_is_compacted_away() {
    let mut world = written_twice();
    world.append(Some(1), &[(1, true)], Codec::None);
    world.log.roll().unwrap();
    world.log.flush().unwrap();
    world.end(1, false, true);
    world.end(1, false, true);
    // The snapshot of this roll is never written.
    world.log.roll().unwrap();
    world.append(None, &[(3, true)], Codec::None);
    world.log.sync().unwrap();
    let mut world = World::boot(world.disk.after_kill(), world.history, world.committed, world.now);
    // Or the segments would be merged, and their snapshots go.
    world.log.reconfigure(ottla_log::LogConfig { segment_bytes: 1, ..config() });
    for _ in 0..3 {
        world.log.flush().unwrap();
        world.clean(usize::MAX, 1 << 20).unwrap();
        world.now.0 += 10;
    }
    let end = world.log.end_offset() + -1;
    world.log.truncate(end).unwrap();
    assert_eq!(world.log.last_stable_offset(end), end);
}
