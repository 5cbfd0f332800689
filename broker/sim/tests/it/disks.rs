//! Disks that are full, hung or damaged.

use std::path::Path;
use std::time::Duration;

use ottla_log::Disk;
use ottla_protocol::{ErrorCode, NodeId};
use ottla_sim::{Acks, Failure, Plan, Sim, Workload};
use tokio::time::{Instant, sleep};

use crate::scene::*;

#[test]
fn a_full_disk_refuses_writes_serves_the_rest_and_recovers() {
    Plan::new(1).run(async |sim| {
        let ([leader, ..], mut client) = (topic(sim).await, sim.client());
        client.create_topic("old", 1, &[]).await;
        sim.brokers().into_iter().for_each(|broker| sim.disk(broker).leave_free(Some(1 << 20)));
        sleep(Duration::from_secs(2)).await;

        let refused = client.write_to(leader, "t", Acks::All, "too much").await;
        assert_eq!(refused, Err(Failure::Refused(ErrorCode::KafkaStorageError)));
        assert_eq!(client.read("t", 0).await, ["on all"]);
        client.delete_topic("old").await;
        sim.until("the files to go", async || sim.disk(leader).list(Path::new("/data/old-0")).is_err()).await;

        sim.brokers().into_iter().for_each(|broker| sim.disk(broker).leave_free(None));
        client.write("t", "room again").await;
        assert_eq!(client.read("t", 0).await, ["on all", "room again"]);
    });
}

#[test]
fn a_broker_whose_disk_hangs_is_fenced_and_comes_back() {
    Plan::new(2).run(async |sim| {
        let ([leader, ..], began) = (topic(sim).await, Instant::now());
        sim.hang_disk(leader);
        sim.client().write("t", "on two").await;
        assert!(began.elapsed() < Duration::from_secs(18), "writes stood still for {:?}", began.elapsed());
        sim.heal().await;
        shown(sim, "the preferred leader", |t| t.leader == Some(leader)).await;
        assert_replicas_equal(sim);
    });
}

#[test]
fn a_controller_whose_disk_hangs_is_replaced() {
    Plan::new(3).run(async |sim| {
        let workload = Workload::start(sim, "t", 1).await;
        let hung = sim.active_controllers()[0];
        sim.hang_disk(hung);
        sim.client().create_topic("new", 1, &[]).await;
        assert!(sim.active_controllers().iter().any(|&active| active != hung));
        sim.heal().await;
        workload.finish(sim).await;
    });
}

const SEGMENT: &str = "/data/t-0/00000000000000000000.log";

fn flip(sim: &Sim, broker: NodeId, position: u64) {
    let (file, mut byte) = (sim.disk(broker).open(Path::new(SEGMENT)).unwrap(), [0]);
    file.read_at(&mut byte, position).unwrap();
    file.write_at(&[byte[0] ^ 1], position).unwrap();
}

async fn three_records_at_rest(sim: &Sim) -> [NodeId; 3] {
    let replicas = topic(sim).await;
    sim.client().write("t", "second").await;
    sim.client().write("t", "third").await;
    // Until then the leader takes its latest batches to be in memory.
    sleep(Duration::from_secs(11)).await;
    replicas
}

#[test]
fn a_flipped_bit_is_never_served_and_is_repaired_from_a_peer() {
    Plan::new(4).run(async |sim| {
        let [leader, follower, _] = three_records_at_rest(sim).await;
        let sound = log_of(sim, follower);
        let batch_bytes = sound.len() as u64 / 3;
        // In each batch: the offset, the length, the magic, the checksum and the record.
        for position in (0..3).flat_map(|batch| [3, 7, 9, 11, 16, 18, 70].map(|at| batch * (batch_bytes + 1) + at)) {
            flip(sim, leader, position);
            assert_eq!(sim.client().read("t", 0).await, ["on all", "second", "third"], "byte {position}");
            assert_eq!(sim.disk(leader).read(Path::new(SEGMENT)).unwrap().as_ref(), Some(&sound), "byte {position}");
        }
    });
}

#[test]
fn a_broker_that_finds_committed_records_damaged_does_not_lead_without_them() {
    Plan::new(6).run(async |sim| {
        let [leader, ..] = three_records_at_rest(sim).await;
        sim.nodes().into_iter().for_each(|id| sim.kill(id));
        flip(sim, leader, 140);
        sim.heal().await;
        assert_eq!(sim.client().read("t", 0).await, ["on all", "second", "third"]);
        assert_replicas_equal(sim);
    });
}
