//! A controller that has no peer to be repaired from.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ottla_log::{Disk, MemoryDisk};
use ottla_protocol::{LeaderEpoch, NodeId, Timestamp};
use ottla_raft::{Election, ReplicaKey, UNKNOWN_END};
use ottla_records::batches;
use ottla_settings::NodeSettings;
use tokio::time::sleep;

use super::topic;
use crate::quorum::store::{Recovered, Store};
use crate::quorum::{Quorum, raft_config, recovery};
use crate::storage::{FormatOptions, Identity, InitialVoters, StorageError, verify_metadata};
use crate::testing::{Listeners, Machine};

const DIR: &str = "/data/__cluster_metadata-0";
const FIRST_SEGMENT: &str = "/data/__cluster_metadata-0/00000000000000000000.log";
const QUORUM_STATE: &str = "/data/__cluster_metadata-0/quorum-state";
const CHECKPOINT: &str = "/data/ottla.quorum-checkpoint";
const TOPIC_COUNT: usize = 5;

fn parse_settings(overrides: &[&str]) -> NodeSettings {
    let file = "node.id=1\nprocess.roles=controller\nlisteners=CONTROLLER://node:1\nlog.dirs=/data\n\
                controller.listener.names=CONTROLLER\ncontroller.quorum.bootstrap.servers=node:1";
    NodeSettings::parse(file.as_bytes(), &overrides.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap().0
}

/// Returns once the node leads.
async fn start_node(disk: &MemoryDisk) -> (Arc<Machine>, Quorum, LeaderEpoch) {
    let (cluster_id, initial_voters) = ("ours".into(), InitialVoters::Standalone);
    let options = FormatOptions { cluster_id, initial_voters, ignore_formatted: true, ..FormatOptions::default() };
    let (machine, quorum) =
        Machine::boot(disk.clone(), Listeners::default(), parse_settings(&[]).into(), options).await;
    sleep(Duration::from_millis(100)).await;
    let epoch = quorum.status().borrow().active.expect("a sole voter leads at once");
    (machine, quorum, epoch)
}

/// Commits the topics in two epochs, and leaves the node running.
async fn start_with_topics(disk: &MemoryDisk) -> (Arc<Machine>, Quorum) {
    let (machine, quorum, epoch) = start_node(disk).await;
    let end = quorum.append(epoch, None, quorum.bootstrap_records()).unwrap().end;
    quorum.committed(epoch, end).await.unwrap();
    machine.kill();
    let (machine, quorum, epoch) = start_node(disk).await;
    for number in 0..TOPIC_COUNT as u32 {
        quorum.committed(epoch, quorum.append(epoch, None, &[topic(number)]).unwrap().end).await.unwrap();
    }
    (machine, quorum)
}

async fn create_killed_disk() -> MemoryDisk {
    let disk = MemoryDisk::default();
    start_with_topics(&disk).await.0.kill();
    disk
}

async fn count_topics(disk: &MemoryDisk) -> usize {
    let (machine, quorum, _) = start_node(disk).await;
    assert_eq!(machine.kill(), None);
    quorum.metadata().borrow().topics().count()
}

fn open_store(disk: &MemoryDisk, overrides: &[&str]) -> Result<(Store, Recovered), StorageError> {
    let settings = parse_settings(overrides);
    Store::open(Arc::new(disk.clone()), &settings, &raft_config(&settings, &Identity::load(disk, &settings)?))
}

fn read_file(disk: &MemoryDisk, path: impl AsRef<Path>) -> Vec<u8> {
    disk.read(path.as_ref()).unwrap().unwrap()
}

/// A copy of `disk` on which `path` has `content`, or is missing.
fn copy_disk_with(disk: &MemoryDisk, path: impl AsRef<Path>, content: Option<&[u8]>) -> MemoryDisk {
    let (copy, path) = (disk.after_kill(), path.as_ref());
    content.map_or_else(|| copy.remove(path), |content| copy.replace(path, content)).unwrap();
    copy
}

fn flip_bit(bytes: &[u8], bit: usize) -> Vec<u8> {
    let mut flipped = bytes.to_vec();
    flipped[bit / 8] ^= 1 << (bit % 8);
    flipped
}

/// A bit in each byte, and each shorter length.
fn generate_damage(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len()).flat_map(|position| [flip_bit(bytes, position * 8 + position % 3), bytes[..position].to_vec()])
}

fn list_files(disk: &MemoryDisk) -> Vec<PathBuf> {
    let list = |dir| disk.list(Path::new(dir)).unwrap().into_iter().filter(|it| !it.is_dir).map(move |it| (dir, it));
    list("/data").chain(list(DIR)).map(|(dir, entry)| Path::new(dir).join(entry.name)).collect()
}

/// As Kafka and earlier releases leave a directory.
fn remove_checkpoint(disk: &MemoryDisk) -> MemoryDisk {
    let state = String::from_utf8(read_file(disk, QUORUM_STATE)).unwrap().replace("ottlaChecksum", "unknown");
    copy_disk_with(&copy_disk_with(disk, CHECKPOINT, None), QUORUM_STATE, Some(state.as_bytes()))
}

#[tokio::test(start_paused = true)]
async fn any_damage_to_committed_records_stops_the_start_and_changes_nothing() {
    let disk = create_killed_disk().await;
    for content in generate_damage(&read_file(&disk, FIRST_SEGMENT)).map(Some).chain([None]) {
        let damaged = copy_disk_with(&disk, FIRST_SEGMENT, content.as_deref());
        let error = open_store(&damaged, &[]).err().expect("the store must not open").to_string();
        assert!(error.contains("at offsets") && error.contains("ottla quorum recover"), "{error}");
        assert_eq!(damaged.read(Path::new(FIRST_SEGMENT)).unwrap(), content);
        assert_ne!(verify_metadata(&damaged, Path::new("/data")).unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_checkpoint_later_batches_show_the_damage() {
    let disk = remove_checkpoint(&create_killed_disk().await);
    let segment = read_file(&disk, FIRST_SEGMENT);
    let last_batch_bytes = batches(&segment).last().unwrap().unwrap().bytes.len();
    for position in 0..segment.len() - last_batch_bytes {
        let damaged = copy_disk_with(&disk, FIRST_SEGMENT, Some(&flip_bit(&segment, position * 8 + 1)));
        assert!(open_store(&damaged, &[]).is_err(), "byte {position}");
    }
    assert_eq!(count_topics(&disk.after_kill()).await, TOPIC_COUNT);
}

#[tokio::test(start_paused = true)]
async fn a_torn_tail_is_cut() {
    let killed = create_killed_disk().await;
    let segment = read_file(&killed, FIRST_SEGMENT);
    for disk in [remove_checkpoint(&killed), killed] {
        for torn in [&segment[..30], &segment[..70], &[0; 100], &[&segment[..70], &[0; 500]].concat()] {
            let disk = copy_disk_with(&disk, FIRST_SEGMENT, Some(&[&segment, torn].concat()));
            assert_eq!(verify_metadata(&disk, Path::new("/data")).unwrap(), []);
            assert_eq!(count_topics(&disk).await, TOPIC_COUNT);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_command_in_the_error_message_starts_the_node_with_what_is_intact() {
    let disk = create_killed_disk().await;
    let segment = read_file(&disk, FIRST_SEGMENT);
    for (position, expected_count) in [(segment.len() - 5, TOPIC_COUNT - 1), (70, 0)] {
        let content = flip_bit(&segment, position * 8);
        let disk = copy_disk_with(&disk, FIRST_SEGMENT, Some(&content));
        let error = open_store(&disk, &[]).err().unwrap().to_string();
        let log_end = error.rsplit_once("--log-end ").unwrap().1.split_once('`').unwrap().0;
        recovery::recover(Arc::new(disk.clone()), &parse_settings(&[]), log_end.parse().unwrap(), Timestamp(1))
            .unwrap();
        assert_eq!(count_topics(&disk).await, expected_count);
        assert_eq!(read_file(&disk, format!("{FIRST_SEGMENT}.damaged")), content);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_clean_stop_no_one_file_is_needed() {
    let disk = MemoryDisk::default();
    let (machine, quorum) = start_with_topics(&disk).await;
    quorum.shutdown().await;
    machine.kill();
    for path in list_files(&disk) {
        let bytes = read_file(&disk, &path);
        for content in generate_damage(&bytes).step_by((bytes.len() / 16) | 1).map(Some).chain([None]) {
            let damaged = copy_disk_with(&disk, &path, content.as_deref());
            assert_eq!(count_topics(&damaged).await, TOPIC_COUNT, "{}", path.display());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_node_writes_a_damaged_log_again_even_if_the_power_fails_meanwhile() {
    for change_count in 0.. {
        let disk = MemoryDisk::default();
        let (machine, _quorum) = start_with_topics(&disk).await;
        disk.open(Path::new(FIRST_SEGMENT)).unwrap().write_at(b"damage", 100).unwrap();
        disk.fail_after(change_count);
        sleep(Duration::from_secs(6)).await;
        let has_finished = machine.kill().is_none();
        // The damage was in the page cache only.
        assert_eq!(count_topics(&disk.after_power_cut(|_| 0)).await, TOPIC_COUNT);
        if has_finished {
            assert!(change_count > 5, "the rewrite took {change_count} changes");
            return assert_eq!(count_topics(&disk.after_kill()).await, TOPIC_COUNT);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_vote_survives_any_damage_to_quorum_state() {
    let disk = create_killed_disk().await;
    let voted_for = Some(ReplicaKey { id: NodeId(2), directory: None });
    let election = Election { epoch: LeaderEpoch(9), leader: None, voted_for };
    let encoded = crate::quorum::election::encode(election, 1, &Default::default());
    open_store(&disk, &[]).unwrap().0.write_election(election, encoded.clone()).unwrap();
    for content in generate_damage(&encoded).map(Some).chain([None]) {
        let damaged = copy_disk_with(&disk, QUORUM_STATE, content.as_deref());
        assert_eq!(open_store(&damaged, &[]).unwrap().1.election, election);
    }
}

#[test]
fn a_voter_that_cannot_tell_how_it_voted_waits_for_a_leader() {
    let (disk, voters) = (MemoryDisk::default(), ["controller.quorum.voters=1@node:1,2@node:2,3@node:3"]);
    let options = FormatOptions { cluster_id: "ours".into(), ..FormatOptions::default() };
    crate::storage::format(&disk, &parse_settings(&voters), options, &mut || 2).unwrap();
    assert_eq!(open_store(&disk, &voters).unwrap().1.lost_end, None);
    let damaged = copy_disk_with(&remove_checkpoint(&disk), QUORUM_STATE, Some(b""));
    for _ in 0..2 {
        assert_eq!(open_store(&damaged, &voters).unwrap().1.lost_end, Some(UNKNOWN_END));
    }
}
