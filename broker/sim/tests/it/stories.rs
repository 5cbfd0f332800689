//! The incidents that a cluster must come through. Where a node dies, it does so by kill -9 and by a power cut.

use std::time::Duration;

use ottla_protocol::{ErrorCode, NodeId, Offset};
use ottla_sim::{Acks, Failure, Plan, Sim, Workload};
use tokio::time::sleep;

use crate::scene::*;

type Death = fn(&Sim, NodeId);
const DEATHS: [Death; 2] = [Sim::kill, Sim::cut_power];

#[test]
fn writes_go_on_when_one_broker_dies() {
    for (die, mode) in DEATHS.into_iter().flat_map(|die| [(die, "fsync"), (die, "replicated")]) {
        Plan::new(1).with(format!("ottla.durability={mode}")).run(async |sim| {
            let workload = Workload::start(sim, "t", 3).await;
            for broker in sim.brokers() {
                die(sim, broker);
                shown(sim, "a smaller ISR", |t| t.isr.len() == 2).await;
                workload.progress(sim).await;
                sim.heal().await;
            }
            workload.finish(sim).await;
        });
    }
}

#[test]
fn with_two_brokers_dead_writes_are_refused_and_reads_go_on() {
    for die in DEATHS {
        Plan::new(2).run(async |sim| {
            let ([first, second, third], mut client) = (topic(sim).await, sim.client());
            die(sim, first);
            client.write("t", "on two").await;
            die(sim, third);
            shown(sim, "an ISR of one", |t| t.isr == [second]).await;

            let refused = client.write_to(second, "t", Acks::All, "on one").await;
            assert_eq!(refused, Err(Failure::Refused(ErrorCode::NotEnoughReplicas)));
            assert_eq!(client.read("t", 0).await, ["on all", "on two"]);
            assert_eq!(sim.node(second, |node| node.gauges().under_min_isr_partitions), Some(1));
        });
    }
}

#[test]
fn a_stale_replica_leads_only_by_an_unclean_election() {
    for die in DEATHS {
        Plan::new(3).run(async |sim| {
            let ([leader, follower, stale], mut client) = (topic(sim).await, sim.client());
            die(sim, stale);
            client.write("t", "doomed 1").await;
            client.write("t", "doomed 2").await;
            die(sim, leader);
            die(sim, follower);
            sim.start(stale);
            sleep(Duration::from_secs(60)).await;
            assert_eq!(shown(sim, "an answer", |_| true).await.leader, None);

            sim.allow_loss();
            client.set("t", "unclean.leader.election.enable", "true").await;
            shown(sim, "the stale replica to lead", |t| t.leader == Some(stale)).await;
            client.write_to(stale, "t", Acks::Leader, "after").await.unwrap();
            sim.heal().await;
            assert_eq!(client.read("t", 0).await, ["on all", "after"]);
            assert_replicas_equal(sim);
        });
    }
}

#[test]
fn a_follower_that_is_cut_off_leaves_the_isr_and_rejoins() {
    for from_all in [true, false] {
        Plan::new(4).run(async |sim| {
            let [leader, _, follower] = topic(sim).await;
            if from_all {
                sim.isolate(follower)
            } else {
                sim.block(follower, leader)
            }
            sim.client().write("t", "on two").await;
            shown(sim, "a smaller ISR", |t| !t.isr.contains(&follower)).await;
            sim.heal().await;
            shown(sim, "the full ISR", |t| t.isr.len() == 3).await;
            assert_replicas_equal(sim);
        });
    }
}

#[test]
fn exactly_one_controller_takes_over() {
    for die in DEATHS {
        Plan::new(5).run(async |sim| {
            let workload = Workload::start(sim, "t", 1).await;
            for round in ["a", "b", "c"] {
                let dead = sim.active_controllers()[0];
                die(sim, dead);
                sim.client().create_topic(round, 1, &[]).await;
                assert!(matches!(sim.active_controllers()[..], [successor] if successor != dead));
                sim.heal().await;
            }
            workload.finish(sim).await;
        });
    }
}

#[test]
fn consumers_stop_at_the_high_watermark() {
    Plan::new(6).run(async |sim| {
        let ([leader, follower, _], mut client) = (topic(sim).await, sim.client());
        sim.block(follower, leader);
        client.write_to(leader, "t", Acks::Leader, "later").await.unwrap();
        assert_eq!(client.fetch(leader, ("t", 0), Offset(1)).await, Ok((vec![], Offset(1))));
        sim.mend();
        assert_eq!(client.fetch(leader, ("t", 0), Offset(1)).await, Ok((vec![(Offset(1), "later".into())], Offset(2))));
    });
}

#[test]
fn everything_is_there_after_all_nodes_die() {
    for (die, mode) in [(DEATHS[0], "fsync"), (DEATHS[1], "fsync"), (DEATHS[0], "replicated")] {
        Plan::new(7).with(format!("ottla.durability={mode}")).run(async |sim| {
            let workload = Workload::start(sim, "t", 3).await;
            for _ in 0..3 {
                sim.nodes().into_iter().for_each(|id| die(sim, id));
                sim.heal().await;
                workload.progress(sim).await;
            }
            workload.finish(sim).await;
        });
    }
}

/// The default's cost buys something, and the simulator can tell.
#[test]
#[should_panic(expected = "without all that was committed")]
fn replicated_mode_loses_records_when_all_nodes_lose_power() {
    Plan::new(8).with("ottla.durability=replicated").run(async |sim| {
        let workload = Workload::start(sim, "t", 3).await;
        sim.nodes().into_iter().for_each(|id| sim.cut_power(id));
        sim.heal().await;
        workload.finish(sim).await;
    });
}

#[test]
fn a_topic_that_asks_for_syncs_gets_them_in_replicated_mode() {
    for (setting, wait) in [(("flush.messages", "1"), 0), (("flush.ms", "100"), 500)] {
        Plan::new(8).with("ottla.durability=replicated").run(async |sim| {
            let mut client = sim.client();
            client.create_topic("t", 1, &[setting]).await;
            for value in ["a", "b", "c"] {
                client.write("t", value).await;
                sleep(Duration::from_millis(wait)).await;
            }
            sim.nodes().into_iter().for_each(|id| sim.cut_power(id));
            sim.heal().await;
            shown(sim, "a full ISR", |t| t.isr.len() == 3).await;
            assert_eq!(client.read("t", 0).await, ["a", "b", "c"]);
            assert_replicas_equal(sim);
        });
    }
}
