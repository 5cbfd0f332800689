//! When a refused connection is evidence that a broker has died.

use std::time::Duration;

use ottla_protocol::NodeId;
use ottla_sim::{Plan, Sim};
use tokio::time::{Instant, sleep};

use crate::scene::*;

/// Has a firewall reject the controllers' connections to the brokers, for long enough that no probe was answered lately.
async fn reject_probes(sim: &Sim) {
    for controller in (101..=103).map(NodeId) {
        sim.brokers().into_iter().for_each(|broker| sim.reject_connections(controller, broker));
    }
    sleep(Duration::from_secs(30)).await;
}

/// How long partition `t-0` takes to get a leader other than `old_leader`.
async fn measure_failover(sim: &Sim, old_leader: NodeId) -> Duration {
    let started_at = Instant::now();
    shown(sim, "another leader", |t| t.leader.is_some_and(|leader| leader != old_leader)).await;
    started_at.elapsed()
}

#[test]
fn a_firewall_that_rejects_probes_fences_no_live_broker() {
    for stop_node in [Sim::kill, Sim::cut_power, Sim::stop] {
        Plan::new(1).run(async |sim| {
            topic(sim).await;
            reject_probes(sim).await;
            let before = shown(sim, "a full ISR", |t| t.isr.len() == 3).await;
            stop_node(sim, sim.active_controllers()[0]);
            sleep(Duration::from_secs(15)).await;
            assert_eq!(sim.active_controllers().len(), 1);
            assert_eq!(shown(sim, "an answer", |_| true).await.epoch, before.epoch);
        });
    }
}

#[test]
fn a_dead_broker_behind_a_firewall_is_fenced_before_its_session_timeout() {
    Plan::new(2).run(async |sim| {
        let [leader, ..] = topic(sim).await;
        reject_probes(sim).await;
        sim.kill(leader);
        let elapsed = measure_failover(sim, leader).await;
        assert!(elapsed < Duration::from_secs(2), "the failover took {elapsed:?}");
    });
}

#[test]
fn a_killed_broker_is_fenced_at_once_even_if_the_controller_dies_with_it() {
    for (kills_controller, uptime_seconds) in [(false, 0), (true, 0), (true, 100)] {
        Plan::new(3).run(async |sim| {
            let [leader, ..] = topic(sim).await;
            sleep(Duration::from_secs(uptime_seconds)).await;
            sim.active_controllers().into_iter().filter(|_| kills_controller).for_each(|id| sim.kill(id));
            sim.kill(leader);
            let elapsed = measure_failover(sim, leader).await;
            assert!(elapsed < Duration::from_millis(500), "the failover took {elapsed:?}");
        });
    }
}
