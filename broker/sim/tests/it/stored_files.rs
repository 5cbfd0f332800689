//! Damage to the files of a partition's replica, and replicas that have lost records.

use std::path::Path;
use std::time::Duration;

use ottla_log::Disk;
use ottla_protocol::{ErrorCode, NodeId, Offset};
use ottla_sim::{Acks, Damage, Failure, Plan, Sim, list_files};
use tokio::time::sleep;

use crate::scene::*;

const FIRST_SEGMENT: &str = "/data/t-0/00000000000000000000.log";
const SMALL_SEGMENTS: (&str, &str) = ("internal.segment.bytes", "1000");

fn create_plan(seed: u64) -> Plan {
    Plan::new(seed).with("ottla.scrub.interval.ms=1000").with("ottla.scrub.bytes.per.second=1000000000")
}

fn create_values(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("value {index}")).collect()
}

async fn write_all(sim: &Sim, values: &[String]) {
    let mut client = sim.client();
    for value in values {
        client.write("t", value).await;
    }
}

/// Creates topic `t` with 40 records in several segments, and returns its replicas.
async fn create_filled_topic(sim: &Sim) -> [NodeId; 3] {
    sim.client().create_topic("t", 1, &[SMALL_SEGMENTS]).await;
    write_all(sim, &create_values(40)).await;
    sleep(Duration::from_secs(11)).await;
    shown(sim, "the preferred leader", |t| t.leader == Some(t.replicas[0])).await.replicas.try_into().unwrap()
}

async fn stop(sim: &Sim, broker: NodeId) {
    sim.stop(broker);
    sim.until("the broker to stop", async || !sim.is_running(broker)).await;
}

/// The records that `broker` serves, whether or not it leads.
async fn read_replica(sim: &Sim, broker: NodeId) -> Vec<(Offset, String)> {
    let mut records = Vec::new();
    let read_all = async || {
        records.clear();
        let mut next = Offset(0);
        loop {
            let Ok((fetched, end)) = sim.client().fetch(broker, ("t", 0), next).await else { return false };
            next = fetched.last().map_or(next, |(offset, _)| *offset) + 1;
            records.extend(fetched);
            if next >= end {
                return true;
            }
        }
    };
    sim.until(&format!("broker {broker} to serve its log"), read_all).await;
    records
}

async fn assert_all_replicas_have(sim: &Sim, expected: &[String], case: &str) {
    sim.heal().await;
    assert_eq!(sim.client().read("t", 0).await, expected, "{case}");
    sleep(Duration::from_secs(1)).await;
    for broker in sim.brokers() {
        let values: Vec<_> = read_replica(sim, broker).await.into_iter().map(|(_, value)| value).collect();
        assert_eq!(values, expected, "{case}, on broker {broker}");
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Stopped,
    Killed,
    Running,
}

fn sweep(seed: u64, state: State) {
    create_plan(seed).run(async |sim| {
        let (replicas, mut values) = (create_filled_topic(sim).await, create_values(40));
        let mut rng = fastrand::Rng::with_seed(seed);
        let suffixes = [
            ".index",
            ".timeindex",
            ".snapshot",
            "-checkpoint",
            ".metadata",
            ".manifest",
            ".checkpoints",
            "shutdown",
            ".journal",
            "epoch",
        ];
        let cases = suffixes.map(|suffix| (suffix, *rng.choice(&Damage::ALL[..6]).unwrap()));
        let cases = cases.into_iter().chain(Damage::ALL.into_iter().flat_map(|damage| [(".log", damage); 2]));
        for (suffix, damage) in cases {
            if damage == Damage::FlipLeaderEpoch {
                // The safety rules tell records apart by their leader epoch. This test compares their values.
                sim.allow_loss();
            }
            values.push(format!("value {}", values.len()));
            write_all(sim, &values[values.len() - 1..]).await;
            let victim = replicas[rng.usize(..2)];
            match state {
                State::Stopped => stop(sim, victim).await,
                State::Killed => sim.brokers().into_iter().for_each(|broker| sim.kill(broker)),
                State::Running => sleep(Duration::from_secs(3)).await,
            }
            let mut files = list_files(&sim.disk(victim), Path::new("/data"));
            files.retain(|path| path.to_str().is_some_and(|it| it.ends_with(suffix) && !it.contains("__cluster")));
            let path = if rng.bool() { files.last() } else { rng.choice(&files) };
            let case = format!("{damage:?} of {path:?} on {state:?} broker {victim}");
            path.into_iter().for_each(|path| damage.apply(&sim.disk(victim), path, &mut rng));
            // Alone, it is the first candidate for leader.
            sim.start(victim);
            sleep(Duration::from_secs(2)).await;
            assert_all_replicas_have(sim, &values, &case).await;
        }
        assert_eq!(sim.brokers().into_iter().map(|broker| count_lost_offsets(sim, broker)).sum::<u64>(), 0);
    });
}

fn count_lost_offsets(sim: &Sim, broker: NodeId) -> u64 {
    sim.node(broker, |node| node.read_integrity_meters().lost_offsets).unwrap()
}

#[test]
fn no_damaged_file_of_a_stopped_broker_loses_a_record() {
    sweep(1, State::Stopped);
}

#[test]
fn no_damaged_file_of_a_killed_cluster_loses_a_record() {
    sweep(2, State::Killed);
}

#[test]
fn no_damaged_file_of_a_running_broker_loses_a_record() {
    sweep(3, State::Running);
}

fn replace_in_file(sim: &Sim, broker: NodeId, path: &str, old: &str, new: &str) {
    let bytes = sim.disk(broker).read(Path::new(path)).unwrap().unwrap();
    let position = bytes.windows(old.len()).position(|window| window == old.as_bytes()).unwrap();
    let file = sim.disk(broker).open(Path::new(path)).unwrap();
    file.write_at(new.as_bytes(), position as u64).and_then(|()| file.sync()).unwrap();
}

#[test]
fn a_wrong_leader_epoch_checkpoint_truncates_no_replica_with_or_without_a_manifest() {
    for has_manifest in [true, false] {
        create_plan(4).run(async |sim| {
            let [leader, ..] = create_filled_topic(sim).await;
            stop(sim, leader).await;
            replace_in_file(sim, leader, "/data/t-0/leader-epoch-checkpoint", "0 0", "1 0");
            if !has_manifest {
                sim.disk(leader).remove(Path::new("/data/t-0/ottla.manifest")).unwrap();
            }
            sim.heal().await;
            shown(sim, "the preferred leader", |t| t.leader == Some(leader)).await;
            stop(sim, leader).await;
            assert_all_replicas_have(sim, &create_values(40), "after a restart").await;
        });
    }
}

#[test]
fn a_wrong_log_start_offset_checkpoint_deletes_nothing() {
    create_plan(5).run(async |sim| {
        let [leader, ..] = create_filled_topic(sim).await;
        stop(sim, leader).await;
        replace_in_file(sim, leader, "/data/log-start-offset-checkpoint", "t 0 0", "t 0 8");
        assert_all_replicas_have(sim, &create_values(40), "after a restart").await;
    });
}

#[test]
fn the_scrubber_repairs_damage_that_nobody_reads_and_that_differs_on_every_replica() {
    create_plan(6).run(async |sim| {
        let replicas = create_filled_topic(sim).await;
        let read_segment = |broker| sim.disk(broker).read(Path::new(FIRST_SEGMENT)).unwrap();
        let intact = read_segment(replicas[0]);
        for (broker, value) in replicas.into_iter().zip(["value 2", "value 3", "value 4"]) {
            replace_in_file(sim, broker, FIRST_SEGMENT, value, "V");
        }
        sim.until("the repairs", async || replicas.into_iter().all(|broker| read_segment(broker) == intact)).await;
    });
}

#[test]
fn offsets_are_given_up_only_once_every_replica_has_answered() {
    create_plan(7).run(async |sim| {
        let [first, second, third] = create_filled_topic(sim).await;
        stop(sim, third).await;
        [first, second].into_iter().for_each(|broker| replace_in_file(sim, broker, FIRST_SEGMENT, "value 2", "V"));
        sleep(Duration::from_secs(30)).await;
        let leader = shown(sim, "a leader", |t| t.leader.is_some()).await.leader.unwrap();
        let fetch = sim.client().fetch(leader, ("t", 0), Offset(2)).await;
        assert_eq!(fetch, Err(Failure::Refused(ErrorCode::KafkaStorageError)));
        assert_all_replicas_have(sim, &create_values(40), "with the intact replica back").await;
    });
}

#[test]
fn a_sole_replica_serves_what_is_intact_and_reuses_no_offset() {
    let cases = [State::Stopped, State::Killed].map(|state| Damage::ALL.map(|damage| (state, damage)));
    for (seed, (state, damage)) in (10..).zip(cases.concat()) {
        let plan = Plan { controllers: 101..=101, brokers: 1..=1, ..create_plan(seed) };
        plan.with("default.replication.factor=1").with("min.insync.replicas=1").run(async |sim| {
            let (broker, values, case) = (NodeId(1), create_values(40), format!("{damage:?} when {state:?}"));
            sim.allow_loss();
            sim.client().create_topic("t", 1, &[SMALL_SEGMENTS]).await;
            write_all(sim, &values).await;
            if let State::Stopped = state {
                stop(sim, broker).await
            } else {
                sim.kill(broker)
            }
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut segments = list_files(&sim.disk(broker), Path::new("/data/t-0"));
            segments.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
            damage.apply(&sim.disk(broker), rng.choice(&segments).unwrap(), &mut rng);
            sim.heal().await;
            sleep(Duration::from_secs(5)).await;

            assert_eq!(sim.client().write_to(broker, "t", Acks::All, "new").await, Ok(Offset(40)), "{case}");
            let records = read_replica(sim, broker).await;
            let (old, lost_count) = (&records[..records.len() - 1], count_lost_offsets(sim, broker));
            assert!(old.iter().all(|(offset, value)| *value == values[offset.0 as usize]), "{case}: {old:?}");
            assert_eq!(old.len() as u64 + lost_count, 40, "{case}");
            let lost_max = match damage {
                Damage::Delete | Damage::Empty | Damage::Truncate | Damage::ZeroBlock => 14,
                _ => 1,
            };
            assert!(lost_count <= lost_max, "{case} lost {lost_count} records");
        });
    }
}

#[test]
fn a_blank_broker_never_leads_over_intact_ones_with_or_without_an_elr() {
    for has_elr in [false, true] {
        create_plan(8).run(async |sim| {
            if !has_elr {
                sim.client().disable_feature("eligible.leader.replicas.version").await;
            }
            let ([last, second, first], values) = (create_filled_topic(sim).await, create_values(45));
            stop(sim, first).await;
            write_all(sim, &values[40..]).await;
            stop(sim, second).await;
            stop(sim, last).await;
            sim.wipe(last);
            [last, first].into_iter().for_each(|broker| sim.start(broker));
            sleep(Duration::from_secs(30)).await;
            shown(sim, "no leader", |t| t.leader.is_none()).await;
            assert_all_replicas_have(sim, &values, "with the complete replica back").await;
        });
    }
}

/// Restores the files of a stopped broker to what `earlier` had, all but the marker of its last registration.
fn restore_backup(sim: &Sim, broker: NodeId, earlier: &ottla_log::MemoryDisk) {
    let disk = sim.disk(broker);
    disk.remove(Path::new("/data/t-0")).and_then(|()| disk.create_dir(Path::new("/data/t-0"))).unwrap();
    for path in list_files(earlier, Path::new("/data/t-0")).into_iter().chain(["/data/ottla.checkpoints".into()]) {
        disk.replace(&path, &earlier.read(&path).unwrap().unwrap()).unwrap();
    }
}

#[test]
fn a_leader_that_lost_records_without_a_trace_gives_way_and_no_follower_truncates() {
    for writes_alone in [false, true] {
        create_plan(9).run(async |sim| {
            let ([leader, second, third], values) = (create_filled_topic(sim).await, create_values(45));
            sim.allow_loss();
            stop(sim, leader).await;
            let backup = sim.disk(leader).after_kill();
            sim.disk(leader).fail_after(u64::MAX);
            sim.heal().await;
            write_all(sim, &values[40..]).await;
            sleep(Duration::from_secs(11)).await;
            for broker in [third, second, leader] {
                stop(sim, broker).await;
            }
            restore_backup(sim, leader, &backup);
            sim.start(leader);
            shown(sim, "the short replica to lead", |t| t.leader == Some(leader)).await;
            if writes_alone {
                sim.until("a write", async || sim.client().write_to(leader, "t", Acks::Leader, "x").await.is_ok())
                    .await;
            }
            sim.start(third);
            sleep(Duration::from_secs(5)).await;
            assert_all_replicas_have(sim, &values, "with all replicas back").await;
        });
    }
}

#[test]
fn a_damaged_compacted_log_is_copied_again_if_its_peers_are_compacted_differently() {
    create_plan(30).run(async |sim| {
        let ([victim, peer, _], mut client) = (topic(sim).await, sim.client());
        client.set("t", SMALL_SEGMENTS.0, SMALL_SEGMENTS.1).await;
        write_all(sim, &Vec::from_iter((0..60).map(|index| format!("key {}={index}", index % 20)))).await;
        stop(sim, victim).await;
        client.set("t", "cleanup.policy", "compact").await;
        let get_size = |broker| sim.disk(broker).read(Path::new(FIRST_SEGMENT)).unwrap().unwrap().len();
        sim.until("a compaction", async || get_size(peer) != get_size(victim)).await;
        replace_in_file(sim, victim, FIRST_SEGMENT, "key 3=3", "K");
        sim.heal().await;
        sleep(Duration::from_secs(10)).await;
        sim.heal().await;
        assert_eq!(read_replica(sim, victim).await, read_replica(sim, peer).await);
        assert_eq!(count_lost_offsets(sim, victim), 0);
    });
}

#[test]
fn a_stray_directory_is_deleted_only_if_the_metadata_proves_it_obsolete() {
    create_plan(31).with("log.retention.check.interval.ms=1000").run(async |sim| {
        let ([broker, other, _], data) = (topic(sim).await, Path::new("/data"));
        let (disk, known_topic) = (sim.disk(broker), sim.disk(other).read(&data.join("t-0/partition.metadata")));
        let unknown_topic = b"version: 0\ntopic_id: AAAAAAAAAAAAAAAAAAAABw".to_vec();
        // The tag is a time in 1970.
        let [known, unknown] = ["t-0", "u-0"].map(|name| data.join(format!("{name}.{:032x}-stray", 1)));
        for (dir, topic) in [(&known, known_topic.unwrap().unwrap()), (&unknown, unknown_topic)] {
            disk.create_dir(dir).and_then(|()| disk.replace(&dir.join("partition.metadata"), &topic)).unwrap();
        }
        sleep(Duration::from_secs(5)).await;
        assert_eq!([&known, &unknown].map(|dir| disk.list(dir).is_ok()), [true, true]);
        sim.client().delete_topic("t").await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!([&known, &unknown].map(|dir| disk.list(dir).is_ok()), [false, true]);
    });
}
