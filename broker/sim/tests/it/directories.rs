//! Brokers with several log directories.

use std::path::Path;
use std::time::Duration;

use ottla_log::Disk;
use ottla_protocol::{ErrorCode, NodeId, Offset};
use ottla_sim::{Acks, Failure, MOUNTS, Plan, Sim, Workload};
use tokio::time::{Instant, sleep};

use crate::scene::*;

const DATA: &str = MOUNTS[0];
const SECOND: &str = MOUNTS[1];
const THIRD: &str = MOUNTS[2];

fn plan(seed: u64) -> Plan {
    Plan { directories: 3, ..Plan::new(seed) }
}

async fn layout(sim: &Sim, broker: NodeId, expected: &str) {
    let mut client = sim.client();
    sim.until(expected, async || client.directories(broker, "t").await.is_ok_and(|found| found == expected)).await;
}

/// Topic `t` with its one replica in the second directory of the broker that this returns.
async fn lone_replica(sim: &Sim) -> NodeId {
    let ([leader, ..], mut client) = (topic(sim).await, sim.client());
    client.reassign("t", 0, Some(&[leader])).await.unwrap();
    shown(sim, "one replica", |t| t.replicas == [leader]).await;
    client.move_to(leader, ("t", 0), SECOND).await.unwrap();
    layout(sim, leader, "/data: /second:0 /third:").await;
    leader
}

#[test]
fn new_replicas_go_to_the_emptiest_directory_that_is_not_cordoned() {
    plan(1).run(async |sim| {
        let mut client = sim.client();
        client.set_on_broker(NodeId(2), "cordoned.log.dirs", SECOND).await;
        client.create_topic("t", 6, &[]).await;
        layout(sim, NodeId(1), "/data:0,3 /second:1,4 /third:2,5").await;
        layout(sim, NodeId(2), "/data:0,2,4 /second: /third:1,3,5").await;
        for (partition, mount, refusal) in [
            (0, SECOND, ErrorCode::InvalidReplicaAssignment),
            (0, "/elsewhere", ErrorCode::LogDirNotFound),
            (6, DATA, ErrorCode::UnknownTopicOrPartition),
        ] {
            assert_eq!(client.move_to(NodeId(2), ("t", partition), mount).await, Err(Failure::Refused(refusal)));
        }
    });
}

#[test]
fn a_replica_that_is_yet_to_come_goes_where_it_was_wished() {
    Plan { brokers: 1..=4, ..plan(2) }.run(async |sim| {
        let (replicas, mut client) = (topic(sim).await, sim.client());
        let new = sim.brokers().into_iter().find(|id| !replicas.contains(id)).unwrap();
        assert_eq!(client.move_to(new, ("t", 0), THIRD).await, Err(Failure::Refused(ErrorCode::ReplicaNotAvailable)));
        client.reassign("t", 0, Some(&[new])).await.unwrap();
        layout(sim, new, "/data: /second: /third:0").await;
    });
}

#[test]
fn replicas_move_under_load_and_keep_their_leader() {
    plan(3).run(async |sim| {
        let (workload, mut client) = (Workload::start(sim, "t", 1).await, sim.client());
        sleep(Duration::from_secs(20)).await;
        let before = shown(sim, "all in sync", |t| t.isr.len() == 3).await;
        for (mount, expected) in [(THIRD, "/data: /second: /third:0"), (DATA, "/data:0 /second: /third:")] {
            for broker in sim.brokers() {
                client.move_to(broker, ("t", 0), mount).await.unwrap();
                layout(sim, broker, expected).await;
                workload.progress(sim).await;
            }
        }
        assert_eq!(shown(sim, "all in sync", |t| t.isr.len() == 3).await.epoch, before.epoch);
        let left = sim.disk_at(NodeId(1), THIRD).list(Path::new(THIRD)).unwrap();
        assert!(!left.iter().any(|entry| entry.name.starts_with("t-0")), "{left:?}");
        workload.finish(sim).await;
    });
}

#[test]
fn a_throttled_move_goes_on_after_a_restart_and_can_be_called_off() {
    plan(4).run(async |sim| {
        let (broker, mut client) = (lone_replica(sim).await, sim.client());
        for _ in 0..6 {
            client.write("t", &"x".repeat(600_000)).await;
        }
        client.set_on_broker(broker, "replica.alter.log.dirs.io.max.bytes.per.second", "60000").await;
        sleep(Duration::from_secs(1)).await;
        client.move_to(broker, ("t", 0), DATA).await.unwrap();
        layout(sim, broker, "/data:0-future /second:0 /third:").await;
        client.move_to(broker, ("t", 0), SECOND).await.unwrap();
        layout(sim, broker, "/data: /second:0 /third:").await;

        client.move_to(broker, ("t", 0), THIRD).await.unwrap();
        sleep(Duration::from_secs(35)).await;
        sim.stop(broker);
        sim.heal().await;
        let restarted = Instant::now();
        layout(sim, broker, "/data: /second: /third:0").await;
        assert!((5..35).contains(&restarted.elapsed().as_secs()), "{:?}", restarted.elapsed());
        assert_eq!(client.read("t", 0).await.len(), 7);
        assert!(!sim.disk(broker).list(Path::new(DATA)).unwrap().iter().any(|entry| entry.name.starts_with("t-0")));
    });
}

#[test]
fn a_failure_of_either_disk_at_any_point_of_a_move_loses_nothing() {
    for failing in [SECOND, THIRD] {
        plan(5).run(async |sim| {
            let (broker, mut client, mut written) = (lone_replica(sim).await, sim.client(), vec!["on all".to_owned()]);
            for changes in 0.. {
                sim.fail_disk(broker, failing, changes);
                let _ = client.move_to(broker, ("t", 0), THIRD).await;
                for index in 0..10 {
                    let value = format!("{changes}.{index}");
                    written.extend(client.write_to(broker, "t", Acks::All, &value).await.ok().map(|_| value));
                }
                let has_failed = client.directories(broker, "t").await.unwrap().contains("offline");
                sim.cut_power(broker);
                sim.heal().await;
                let found = client.read("t", 0).await;
                assert!(written.iter().all(|value| found.contains(value)), "{failing} failed after {changes} changes");
                if !has_failed {
                    break;
                }
                client.move_to(broker, ("t", 0), SECOND).await.unwrap();
                layout(sim, broker, "/data: /second:0 /third:").await;
            }
        });
    }
}

/// Tells `story` for several points at which the third disk can fail after a move there has taken over, and before
/// the original is gone. The record at offset 0 has been deleted, and the one at offset 1 has not.
fn with_an_original_left_behind(story: impl AsyncFn(&Sim, NodeId)) {
    let mut told = 0;
    for changes in (20..).step_by(5) {
        let (mut has_moved, mut has_taken_over) = (false, false);
        Plan { controllers: 101..=101, ..plan(10) }.run(async |sim| {
            let (broker, mut client) = (lone_replica(sim).await, sim.client());
            client.write("t", "kept").await;
            client.delete_records(broker, "t", Offset(1)).await.unwrap();
            sim.fail_disk(broker, THIRD, changes);
            let _ = client.move_to(broker, ("t", 0), THIRD).await;
            sleep(Duration::from_millis(900)).await;
            let has_log = |mount: &str| sim.disk_at(broker, mount).list(&Path::new(mount).join("t-0")).is_ok();
            (has_moved, has_taken_over) = (!has_log(SECOND), has_log(THIRD));
            if has_taken_over && !has_moved {
                story(sim, broker).await;
                told += 1;
            }
        });
        if has_moved {
            return assert!(told > 0, "the failure never came during the handover");
        }
    }
}

#[test]
fn an_original_that_a_move_has_left_behind_is_not_taken_for_a_new_topic() {
    with_an_original_left_behind(async |sim, broker| {
        let mut client = sim.client();
        client.set_on_broker(broker, "cordoned.log.dirs", DATA).await;
        client.delete_topic("t").await;
        client.create_topic("t", 1, &[]).await;
        layout(sim, broker, "/data: /second:0 /third:offline").await;
        client.write("t", "new").await;
        sim.heal().await;
        shown(sim, "its lead", |t| t.leader == Some(t.replicas[0])).await;
        assert_replicas_equal(sim);
        let found = sim.disk_at(broker, SECOND).list(Path::new(SECOND)).unwrap();
        assert_eq!(found.iter().filter(|entry| entry.name.ends_with("-stray")).count(), 1);
    });
}

#[test]
fn an_original_does_not_lead_while_its_successor_is_away_and_what_was_deleted_stays_so() {
    with_an_original_left_behind(async |sim, broker| {
        let mut client = sim.client();
        sim.cut_power(broker);
        sim.fail_disk(broker, THIRD, 0);
        sim.start(broker);
        sim.until("the broker", async || sim.node(broker, |node| node.readiness()) == Some(Ok(()))).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(client.describe("t", 0).await.unwrap().leader, None);
        sim.heal().await;
        client.write("t", "more").await;
        let deleted = client.fetch(broker, ("t", 0), Offset(0)).await;
        assert_eq!(deleted, Err(Failure::Refused(ErrorCode::OffsetOutOfRange)));
        assert_eq!(client.fetch(broker, ("t", 0), Offset(1)).await.unwrap().0[0].1, "kept");
    });
}

#[test]
fn a_replica_that_is_stranded_can_be_given_up_and_made_anew() {
    with_an_original_left_behind(async |sim, broker| {
        let (mut client, other) = (sim.client(), sim.brokers().into_iter().find(|&id| id != broker).unwrap());
        sim.kill(broker);
        sim.fail_disk(broker, THIRD, 0);
        sim.start(broker);
        sim.allow_loss();
        client.set("t", "unclean.leader.election.enable", "true").await;
        layout(sim, broker, "/data: /second:0 /third:offline").await;
        for target in [other, broker] {
            sim.until("the order", async || client.reassign("t", 0, Some(&[target])).await.is_ok()).await;
            shown(sim, "the move", |t| t.replicas == [target] && t.leader == Some(target)).await;
            sleep(Duration::from_secs(1)).await;
        }
        client.write("t", "anew").await;
    });
}

#[test]
fn a_failed_directory_takes_only_its_own_replicas_offline() {
    plan(6).run(async |sim| {
        let (workload, mut client) = (Workload::start(sim, "t", 3).await, sim.client());
        let broker = client.describe("t", 1).await.unwrap().leader.unwrap();
        sim.fail_disk(broker, SECOND, 0);
        layout(sim, broker, "/data:0 /second:offline /third:2").await;
        let failed = Instant::now();
        sim.until("a new leader", async || client.describe("t", 1).await.is_ok_and(|t| !t.isr.contains(&broker))).await;
        workload.progress(sim).await;
        assert!(failed.elapsed() < Duration::from_secs(13), "{:?}", failed.elapsed());
        for index in [0, 2] {
            assert!(client.describe("t", index).await.unwrap().isr.contains(&broker));
        }
        client.create_topic("new", 3, &[]).await;
        sim.until("a new topic", async || {
            client.directories(broker, "new").await.is_ok_and(|found| found.matches(char::is_numeric).count() == 3)
        })
        .await;
        sim.heal().await;
        workload.finish(sim).await;
    });
}

#[test]
fn a_broker_starts_without_a_failed_directory_and_puts_no_empty_log_in_its_place() {
    plan(7).run(async |sim| {
        let broker = lone_replica(sim).await;
        sim.kill(broker);
        sim.fail_disk(broker, SECOND, 0);
        sim.start(broker);
        layout(sim, broker, "/data: /second:offline /third:").await;
        sleep(Duration::from_secs(5)).await;
        assert_eq!(sim.node(broker, |node| node.readiness()), Some(Ok(())));
        assert_eq!(sim.client().describe("t", 0).await.unwrap().leader, None);
        sim.heal().await;
        assert_eq!(sim.client().read("t", 0).await, ["on all"]);
    });
}

#[test]
fn a_replaced_disk_is_filled_from_the_other_replicas() {
    plan(8).run(async |sim| {
        let [leader, ..] = topic(sim).await;
        sim.client().move_to(leader, ("t", 0), SECOND).await.unwrap();
        layout(sim, leader, "/data: /second:0 /third:").await;
        sim.replace_disk(leader, SECOND);
        sim.heal().await;
        shown(sim, "the preferred leader", |t| t.leader == Some(leader)).await;
        assert_replicas_equal(sim);
    });
}

#[test]
fn a_broker_stops_when_the_directory_of_its_metadata_fails() {
    plan(9).run(async |sim| {
        let broker = lone_replica(sim).await;
        sim.fail_disk(broker, DATA, 0);
        sim.until("the broker to stop", async || !sim.is_running(broker)).await;
    });
}
