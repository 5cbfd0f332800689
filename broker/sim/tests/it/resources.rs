//! Exhausted descriptors, space and memory, a hung disk among several, and reads that race with deletions.

use std::path::Path;
use std::time::Duration;

use ottla_log::{Disk, Resource};
use ottla_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_protocol::messages::{BrokerId, ListOffsetsRequest};
use ottla_protocol::{ErrorCode, NodeId, text};
use ottla_sim::{Acks, Failure, MOUNTS, Plan, Sim, Workload};
use tokio::time::{Instant, sleep};

use crate::scene::*;

const SECOND: &str = MOUNTS[1];
const THIRD: &str = MOUNTS[2];
const RESOURCES: [Resource; 3] = [Resource::Descriptors, Resource::Space, Resource::Memory];

/// New replicas go to [`SECOND`], which does not hold the metadata log.
fn create_plan(seed: u64) -> Plan {
    Plan { directories: 3, ..Plan::new(seed) }.with(format!("cordoned.log.dirs={}", MOUNTS[0]))
}

async fn wait_for_layout(sim: &Sim, broker: NodeId, topic: &str, expected: &str) {
    let mut client = sim.client();
    sim.until(expected, async || client.directories(broker, topic).await.is_ok_and(|found| found == expected)).await;
}

fn has_files(sim: &Sim, broker: NodeId, mount: &str, prefix: &str) -> bool {
    let entries = sim.disk_at(broker, mount).list(Path::new(mount));
    entries.map_or(true, |entries| entries.iter().any(|entry| entry.name.starts_with(prefix)))
}

#[test]
fn an_exhausted_resource_rejects_writes_and_takes_no_directory_offline() {
    create_plan(1).run(async |sim| {
        let ([leader, follower, _], mut client) = (topic(sim).await, sim.client());
        for resource in RESOURCES {
            sim.disk_at(leader, SECOND).exhaust(resource, 0, u64::MAX);
            let rejected = client.write_to(leader, "t", Acks::All, "rejected").await;
            assert_eq!(rejected, Err(Failure::Refused(ErrorCode::KafkaStorageError)));
            sim.mend();
            sim.disk_at(follower, SECOND).exhaust(resource, 0, u64::MAX);
            client.write_to(leader, "t", Acks::Leader, "delayed").await.unwrap();
            sleep(Duration::from_secs(2)).await;
            assert!(sim.disk_at(follower, SECOND).replenish() > 0);
            client.write("t", "accepted").await;
        }
        assert_eq!(client.read("t", 0).await.join(" "), format!("on all{}", " delayed accepted".repeat(3)));
        assert_eq!(shown(sim, "all in sync", |t| t.isr.len() == 3).await.epoch.0, 0);
        assert_replicas_equal(sim);
    });
}

#[test]
fn an_exhausted_resource_delays_a_start() {
    create_plan(6).run(async |sim| {
        let [broker, ..] = topic(sim).await;
        for (resource, mount) in RESOURCES.into_iter().flat_map(|resource| MOUNTS.map(|mount| (resource, mount))) {
            sim.kill(broker);
            sim.disk_at(broker, mount).exhaust(resource, 0, u64::MAX);
            sim.start(broker);
            sleep(Duration::from_secs(2)).await;
            sim.heal().await;
            wait_for_layout(sim, broker, "t", "/data: /second:0 /third:").await;
        }
    });
}

#[test]
fn a_full_disk_delays_a_creation_and_still_deletes_a_topic() {
    create_plan(2).run(async |sim| {
        let ([broker, ..], mut client) = (topic(sim).await, sim.client());
        [SECOND, THIRD].iter().for_each(|mount| sim.disk_at(broker, mount).exhaust(Resource::Space, 0, u64::MAX));
        client.create_topic("new", 1, &[]).await;
        client.delete_topic("t").await;
        sim.until("the files to be removed", async || !has_files(sim, broker, SECOND, "t-0")).await;
        wait_for_layout(sim, broker, "new", "/data: /second: /third:").await;

        // The same name, while the deletion has yet to reach the journal and the checkpoints.
        client.create_topic("t", 1, &[]).await;
        sim.mend();
        client.write("new", "first").await;
        client.write("t", "second").await;
        sim.heal().await;
        assert_replicas_equal(sim);
        assert_eq!(client.read("t", 0).await, ["second"]);
    });
}

#[test]
fn a_move_survives_a_resource_error_at_any_operation() {
    // Every operation needs memory, so that covers the ones that need a descriptor.
    for (resource, operation_count) in [(Resource::Memory, 60), (Resource::Space, 20)] {
        create_plan(3).run(async |sim| {
            let ([broker, ..], mut client) = (topic(sim).await, sim.client());
            let mut expected = vec!["on all".to_owned()];
            // Each disk is the source in one of two rounds, and the target in the other.
            for success_count in (0..operation_count).flat_map(|count| [count; 2]) {
                let (source, target, layout) = match expected.len() % 2 {
                    1 => (SECOND, THIRD, "/data: /second: /third:0"),
                    _ => (THIRD, SECOND, "/data: /second:0 /third:"),
                };
                sim.disk_at(broker, THIRD).exhaust(resource, success_count, u64::MAX);
                let _ = client.move_to(broker, ("t", 0), target).await;
                sleep(Duration::from_millis(200)).await;
                sim.mend();
                sim.until("the move to start", async || client.move_to(broker, ("t", 0), target).await.is_ok()).await;
                wait_for_layout(sim, broker, "t", layout).await;
                sim.until("the original to be removed", async || !has_files(sim, broker, source, "t-0")).await;
                expected.push(success_count.to_string());
                client.write("t", &success_count.to_string()).await;
            }
            assert_eq!(shown(sim, "all in sync", |t| t.isr.len() == 3).await.epoch.0, 0);
            sim.nodes().into_iter().for_each(|id| sim.cut_power(id));
            sim.heal().await;
            assert_eq!(client.read("t", 0).await, expected);
        });
    }
}

#[test]
fn one_hung_disk_takes_only_its_replicas_offline_until_it_answers() {
    create_plan(4).run(async |sim| {
        let (workload, mut client) = (Workload::start(sim, "t", 1).await, sim.client());
        let broker = shown(sim, "the preferred leader", |t| t.leader == Some(t.replicas[0])).await.replicas[0];
        client.create_topic("healthy", 1, &[]).await;
        client.reassign("healthy", 0, Some(&[broker])).await.unwrap();
        sim.until("the move to start", async || client.move_to(broker, ("healthy", 0), THIRD).await.is_ok()).await;
        wait_for_layout(sim, broker, "healthy", "/data: /second: /third:0").await;
        sleep(Duration::from_secs(1)).await;
        let (epoch, began) = (client.describe("healthy", 0).await.unwrap().epoch, Instant::now());

        sim.hang_disk_at(broker, SECOND);
        shown(sim, "another leader", |t| t.leader.is_some() && !t.isr.contains(&broker)).await;
        assert!(began.elapsed() < Duration::from_secs(15), "the failover took {:?}", began.elapsed());
        workload.progress(sim).await;
        client.write_to(broker, "healthy", Acks::All, "served").await.unwrap();
        client.create_topic("new", 1, &[]).await;
        wait_for_layout(sim, broker, "new", "/data: /second:offline /third:0").await;

        sim.mend();
        shown(sim, "the preferred leader", |t| t.leader == Some(broker)).await;
        workload.finish(sim).await;
        assert_eq!(client.describe("healthy", 0).await.unwrap().epoch, epoch);
    });
}

#[test]
fn list_offsets_finds_a_record_while_retention_and_moves_replace_its_segments() {
    create_plan(5).with("log.retention.check.interval.ms=20").run(async |sim| {
        let ([leader, ..], mut client) = (topic(sim).await, sim.client());
        client.set("t", "internal.segment.bytes", "200").await;
        client.set("t", "retention.bytes", "1000").await;
        let partition = ListOffsetsPartition::default().with_timestamp(0);
        let topic = ListOffsetsTopic::default().with_name(text("t").into()).with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        let change_segments = async {
            for target in [THIRD, SECOND].repeat(20) {
                let _ = client.move_to(leader, ("t", 0), target).await;
                for _ in 0..4 {
                    client.write("t", "value").await;
                }
            }
        };
        let search = async {
            let mut client = sim.client();
            loop {
                let answer = client.send(leader, &request, 5).await.unwrap().topics.remove(0).partitions.remove(0);
                assert!(answer.error_code == 0 && answer.offset >= 0, "{answer:?}");
            }
        };
        tokio::select! { biased; () = change_segments => {}, () = search => {} }
    });
}
