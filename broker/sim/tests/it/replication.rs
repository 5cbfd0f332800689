//! The rules of replication that take a whole cluster to show.

use std::time::Duration;

use ottla_protocol::{ErrorCode, Offset};
use ottla_sim::{Acks, Failure, Plan};
use tokio::time::{Instant, sleep};

use crate::scene::*;

#[test]
fn a_restarted_follower_keeps_what_is_above_its_high_watermark() {
    Plan::new(1).run(async |sim| {
        let [leader, follower, other] = topic(sim).await;
        sim.kill(other);
        sim.client().write("t", "acknowledged").await;
        // Before it has heard that the record is committed.
        sim.kill(follower);
        sim.cut_power(leader);
        sim.start(follower);
        shown(sim, "the follower to lead", |t| t.leader == Some(follower)).await;
        sim.start(other);
        assert_eq!(sim.client().read("t", 0).await, ["on all", "acknowledged"]);
    });
}

#[test]
fn leaders_that_each_wrote_alone_end_up_equal() {
    Plan::new(2).run(async |sim| {
        let ([first, second, third], mut client) = (topic(sim).await, sim.client());
        sim.block(second, first);
        sim.block(third, first);
        sim.block(third, second);
        sim.block(first, second);
        sim.block(first, third);
        for value in ["first alone", "first alone again"] {
            client.write_to(first, "t", Acks::Leader, value).await.unwrap();
        }
        sim.kill(first);
        sim.until("the second to lead", async || {
            client.write_to(second, "t", Acks::Leader, "second alone").await.is_ok()
        })
        .await;
        sim.kill(second);
        shown(sim, "the third to lead", |t| t.leader == Some(third)).await;
        sim.heal().await;
        client.write("t", "on all again").await;
        assert_eq!(client.read("t", 0).await, ["on all", "on all again"]);
        assert_replicas_equal(sim);
    });
}

#[test]
fn a_deposed_leader_acknowledges_nothing() {
    Plan::new(3).run(async |sim| {
        let ([old, ..], mut client) = (topic(sim).await, sim.client());
        sim.isolate(old);
        client.write("t", "to the new leader").await;
        let unanswered = client.write_to(old, "t", Acks::All, "to the old").await;
        assert_eq!(unanswered, Err(Failure::Refused(ErrorCode::RequestTimedOut)));

        let (parked, ()) = tokio::join!(biased; client.write_to(old, "t", Acks::All, "parked"), async {
            sleep(Duration::from_millis(50)).await;
            sim.mend();
        });
        assert_eq!(parked, Err(Failure::Refused(ErrorCode::NotLeaderOrFollower)));
        sim.heal().await;
        assert_eq!(client.read("t", 0).await, ["on all", "to the new leader"]);
    });
}

#[test]
fn a_parked_write_fails_when_the_isr_shrinks_below_the_minimum() {
    Plan::new(4).with("replica.lag.time.max.ms=1000").run(async |sim| {
        let [leader, second, third] = topic(sim).await;
        sim.block(second, leader);
        sim.block(third, leader);
        let parked = sim.client().write_to(leader, "t", Acks::All, "on one").await;
        assert_eq!(parked, Err(Failure::Refused(ErrorCode::NotEnoughReplicasAfterAppend)));
    });
}

#[test]
fn a_new_leader_withholds_the_latest_offset_until_it_is_sure() {
    Plan::new(5).run(async |sim| {
        let ([leader, next, third], mut client) = (topic(sim).await, sim.client());
        sim.block(third, next);
        client.write_to(leader, "t", Acks::All, "acknowledged").await.unwrap();
        sim.kill(leader);
        let withheld = Err(Failure::Refused(ErrorCode::OffsetNotAvailable));
        sim.until("the new leader", async || client.latest(next, ("t", 0)).await == withheld).await;
        sim.mend();
        sim.until("the offset", async || client.latest(next, ("t", 0)).await != withheld).await;
        assert_eq!(client.latest(next, ("t", 0)).await, Ok(Offset(2)));
    });
}

#[test]
fn a_topic_that_was_recreated_while_a_broker_was_down_starts_empty_there() {
    Plan::new(6).run(async |sim| {
        let ([away, ..], mut client) = (topic(sim).await, sim.client());
        sim.kill(away);
        client.delete_topic("t").await;
        client.create_topic("t", 1, &[]).await;
        client.write("t", "new").await;
        sim.heal().await;
        assert_eq!(sim.client().read("t", 0).await, ["new"]);
        assert_replicas_equal(sim);
    });
}

#[test]
fn a_diverged_follower_commits_nothing() {
    Plan::new(7).run(async |sim| {
        let ([old, new, third], mut client) = (topic(sim).await, sim.client());
        sim.isolate(old);
        for value in ["doomed 1", "doomed 2"] {
            client.write_to(old, "t", Acks::Leader, value).await.unwrap();
        }
        shown(sim, "a new leader", |t| t.leader == Some(new)).await;
        client.write("t", "kept").await;
        sim.kill(third);
        shown(sim, "an ISR of one", |t| t.isr == [new]).await;
        client.write_to(new, "t", Acks::Leader, "on the new leader alone").await.unwrap();
        // The old leader's end is now the new one's, with other records. Were its fetch taken for an acknowledgement, it
        // would join the ISR with them, and the simulator would find replicas that differ below the high watermark.
        sim.mend();
        // The old leader may still answer from the metadata of its own epoch.
        shown(sim, "the old leader to rejoin", |t| t.epoch.0 > 0 && t.isr.contains(&old)).await;
        assert_eq!(log_of(sim, old), log_of(sim, new));
        assert_eq!(client.read("t", 0).await, ["on all", "kept", "on the new leader alone"]);
    });
}

#[test]
fn a_throttle_on_either_side_paces_a_move_and_no_write() {
    for side in ["leader", "follower"] {
        Plan { brokers: 1..=4, ..Plan::new(8) }.with("replica.fetch.max.bytes=10000").run(async |sim| {
            let ([leader, second, third], mut client) = (topic(sim).await, sim.client());
            for _ in 0..20 {
                client.write("t", &"x".repeat(10_000)).await;
            }
            client.set("t", &format!("{side}.replication.throttled.replicas"), "*").await;
            for broker in sim.brokers() {
                client.set_on_broker(broker, &format!("{side}.replication.throttled.rate"), "10000").await;
            }
            let new = sim.brokers().into_iter().find(|id| ![leader, second, third].contains(id)).unwrap();
            let began = Instant::now();
            client.reassign("t", 0, Some(&[leader, second, new])).await.unwrap();
            client.write("t", "meanwhile").await;
            assert!(began.elapsed() < Duration::from_secs(1));
            shown(sim, "the move", |t| t.isr.contains(&new)).await;
            assert!((18..23).contains(&began.elapsed().as_secs()), "{side}: {:?}", began.elapsed());
        });
    }
}
