//! Damage and exhausted resources in the metadata directory of a node that has peers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ottla_log::{Disk, MemoryDisk, Resource};
use ottla_node::storage::verify_metadata;
use ottla_protocol::NodeId;
use ottla_sim::{Damage, Plan, Sim};
use tokio::time::{Instant, sleep};

const LOG_DIR: &str = "/data";
const METADATA_DIR: &str = "/data/__cluster_metadata-0";

/// The files whose names end in `suffix`, oldest first.
fn list_files(disk: &MemoryDisk, dir: &str, suffix: &str) -> Vec<PathBuf> {
    let entries = disk.list(Path::new(dir)).unwrap().into_iter().filter(|entry| entry.name.ends_with(suffix));
    entries.map(|entry| Path::new(dir).join(entry.name)).collect()
}

fn find_last_written_segment(disk: &MemoryDisk) -> PathBuf {
    let mut segments = list_files(disk, METADATA_DIR, ".log").into_iter();
    segments.rfind(|path| disk.open(path).unwrap().size().unwrap() > 0).unwrap()
}

/// With several segments and two snapshots on each node.
fn plan_with_snapshots(seed: u64) -> Plan {
    Plan::new(seed).with("metadata.log.max.record.bytes.between.snapshots=3000").with("metadata.log.segment.bytes=1500")
}

fn find_standby_controllers(sim: &Sim) -> [NodeId; 2] {
    let active = sim.active_controllers()[0];
    Vec::from_iter((101..=103).map(NodeId).filter(|id| *id != active)).try_into().unwrap()
}

async fn wait_until_sound(sim: &Sim, id: NodeId, case: &str) {
    let is_sound = async || verify_metadata(&sim.disk(id), Path::new(LOG_DIR)).unwrap().is_empty();
    sim.until(&format!("node {id} to repair {case}"), is_sound).await;
}

async fn wait_for_topics(sim: &Sim, topic_count: usize) {
    for index in 0..topic_count {
        let (mut client, topic) = (sim.client(), format!("topic-{index}"));
        sim.until(&topic, async || client.describe(&topic, 0).await.is_ok()).await;
    }
}

/// Damages every kind of file in every way, one at a time, on the node that `pick_victim` names.
fn sweep(seed: u64, is_running: bool, pick_victim: fn(&Sim) -> NodeId) {
    let in_partition = [".log", ".checkpoint", ".index", "-checkpoint", ".metadata", ".snapshot", "quorum-state"];
    let in_root = ["meta.properties", "bootstrap.checkpoint", "quorum-checkpoint", ".backup"];
    let kinds = in_partition.map(|it| (METADATA_DIR, it)).into_iter().chain(in_root.map(|it| (LOG_DIR, it)));
    plan_with_snapshots(seed).run(async |sim| {
        let (mut rng, mut topic_count) = (fastrand::Rng::with_seed(seed), 0);
        for (dir, suffix) in kinds {
            let has_batches = suffix == ".log" || suffix == ".checkpoint";
            for damage in Damage::ALL.into_iter().filter(|_| has_batches || rng.u8(..3) == 0).collect::<Vec<_>>() {
                sim.client().create_topic(&format!("topic-{topic_count}"), 1, &[]).await;
                topic_count += 1;
                let victim = pick_victim(sim);
                if !is_running {
                    sim.kill(victim);
                }
                let files = list_files(&sim.disk(victim), dir, suffix);
                let Some(path) = (if rng.bool() { files.last() } else { rng.choice(&files) }) else {
                    sim.heal().await;
                    continue;
                };
                damage.apply(&sim.disk(victim), path, &mut rng);
                if is_running {
                    sleep(Duration::from_secs(6)).await;
                }
                sim.heal().await;
                wait_until_sound(sim, victim, &format!("{damage:?} of {}", path.display())).await;
            }
        }
        // What the files hold, and not only what memory does.
        sim.nodes().into_iter().for_each(|id| sim.kill(id));
        sim.heal().await;
        wait_for_topics(sim, topic_count).await;
    });
}

#[test]
fn a_stopped_leader_is_repaired() {
    sweep(1, false, |sim| sim.active_controllers()[0]);
}

#[test]
fn a_stopped_follower_is_repaired() {
    sweep(2, false, |sim| find_standby_controllers(sim)[0]);
}

#[test]
fn a_stopped_observer_is_repaired() {
    sweep(3, false, |_| NodeId(1));
}

#[test]
fn a_running_leader_repairs_itself() {
    sweep(4, true, |sim| sim.active_controllers()[0]);
}

#[test]
fn a_running_observer_repairs_itself() {
    sweep(5, true, |_| NodeId(1));
}

#[test]
fn a_damaged_voter_elects_no_leader_that_lacks_committed_metadata() {
    for (seed, damage) in (10..).zip(Damage::ALL) {
        Plan::new(seed).run(async |sim| {
            let (leader, [damaged, lagging]) = (sim.active_controllers()[0], find_standby_controllers(sim));
            sim.kill(lagging);
            sim.client().create_topic("topic-0", 1, &[]).await;
            sim.nodes().into_iter().for_each(|id| sim.kill(id));
            let disk = sim.disk(damaged);
            damage.apply(&disk, &find_last_written_segment(&disk), &mut fastrand::Rng::with_seed(seed));

            sim.start(lagging);
            // The second start finds a log that is sound, and short.
            for _ in 0..2 {
                sim.start(damaged);
                sleep(Duration::from_secs(10)).await;
                assert_eq!(sim.active_controllers(), [], "{damage:?}: only node {leader} has all that was committed");
                sim.kill(damaged);
            }
            sim.heal().await;
            wait_until_sound(sim, damaged, "its log").await;
            assert_eq!(list_files(&sim.disk(damaged), METADATA_DIR, ".damaged"), [] as [PathBuf; 0]);

            // Now it must be the one that is elected.
            sim.kill(lagging);
            sim.client().create_topic("topic-1", 1, &[]).await;
            sim.kill(leader);
            sim.start(lagging);
            sim.until("the repaired voter to lead", async || sim.active_controllers() == [damaged]).await;
            wait_for_topics(sim, 2).await;
        });
    }
}

#[test]
fn a_leader_that_reads_damage_for_a_follower_does_not_spread_it() {
    for (seed, damage) in (20..).zip(Damage::ALL) {
        for (suffix, topic_count) in [(".log", 1), (".checkpoint", 40)] {
            let plan = if suffix == ".log" { Plan::new(seed) } else { plan_with_snapshots(seed) };
            plan.run(async |sim| {
                let (leader, [_, follower]) = (sim.active_controllers()[0], find_standby_controllers(sim));
                sim.wipe(follower);
                for index in 0..topic_count {
                    sim.client().create_topic(&format!("topic-{index}"), 1, &[]).await;
                }
                let path = list_files(&sim.disk(leader), METADATA_DIR, suffix).pop().unwrap();
                damage.apply(&sim.disk(leader), &path, &mut fastrand::Rng::with_seed(seed));
                let started_at = Instant::now();
                sim.start(follower);
                sim.until("the follower", async || sim.node(follower, |it| it.readiness().is_ok()) == Some(true)).await;
                assert!(
                    started_at.elapsed() < Duration::from_secs(1),
                    "{damage:?} of {path:?} waited for the scrubber"
                );
                assert_eq!(verify_metadata(&sim.disk(follower), Path::new(LOG_DIR)).unwrap(), []);
                wait_until_sound(sim, leader, suffix).await;
                wait_for_topics(sim, topic_count).await;
            });
        }
    }
}

#[test]
fn exhausted_resources_delay_metadata_writes_and_stop_no_controller() {
    for (seed, resource) in (30..).zip([Resource::Descriptors, Resource::Space, Resource::Memory]) {
        plan_with_snapshots(seed).run(async |sim| {
            let (controllers, mut failure_count) = ([101, 102, 103].map(NodeId), 0);
            for index in 0..30 {
                // Each round fails another step of the appends, rolls, snapshots and elections.
                controllers.iter().for_each(|&id| sim.disk(id).exhaust(resource, index, u64::MAX));
                let replenish = async {
                    sleep(Duration::from_millis(if index % 5 == 0 { 4000 } else { 300 })).await;
                    failure_count += controllers.iter().map(|&id| sim.disk(id).replenish()).sum::<u64>();
                };
                let (mut client, topic) = (sim.client(), format!("topic-{index}"));
                tokio::join!(biased; client.create_topic(&topic, 4, &[]), replenish);
            }
            assert!(failure_count > 0, "no operation ran out of {resource:?}");
            sim.nodes().into_iter().for_each(|id| sim.cut_power(id));
            for id in controllers {
                assert_eq!(verify_metadata(&sim.disk(id), Path::new(LOG_DIR)).unwrap(), []);
            }
            sim.heal().await;
            wait_for_topics(sim, 30).await;
        });
    }
}
