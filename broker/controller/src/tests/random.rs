//! Random histories, against a model that knows which replicas really hold every committed record.

use std::collections::BTreeSet;

use ottla_protocol::NodeId;

use super::{Cluster, list, nodes};
use crate::Rejection;

const SEEDS: u64 = 450;
const STEPS: usize = 80;

fn next_command(cluster: &Cluster, random: &mut fastrand::Rng) -> String {
    let (_, partition) = cluster.partition().unwrap();
    let broker = random.i32(1..=4);
    match (random.u8(..17), partition.leader) {
        (14 | 15, _) => {
            let mut brokers = nodes("1,2,3,4");
            random.shuffle(&mut brokers);
            format!("move {}", list(&brokers[..random.usize(1..=4)]))
        }
        (16, _) => "cancel".into(),
        (0 | 1, _) => format!("kill {broker}"),
        (2, _) => format!("{} {broker}", ["mute", "unmute", "stop"][random.usize(..3)]),
        (3..=5, _) => format!("start {broker}"),
        (6, _) => format!("start {broker} {}", ["unclean", "blank"][random.usize(..2)]),
        (7, _) => "failover".into(),
        (8, _) => format!("set t min.insync.replicas={}", random.u8(1..=4)),
        (9..=12, Some(leader)) => {
            let isr = partition.replicas.iter().copied().filter(|&id| id == leader || random.u8(..4) > 0);
            format!("isr {}", list(&isr.collect::<Vec<_>>()))
        }
        _ => format!("wait {}", random.u32(..5000)),
    }
}

#[test]
fn only_a_complete_replica_is_elected_cleanly_and_one_always_is_if_it_can_be() {
    for seed in 0..SEEDS {
        let has_elr = seed % 3 > 0;
        let (mut cluster, mut random) =
            (Cluster::new(if has_elr { "" } else { "elr=0" }), fastrand::Rng::with_seed(seed));
        let mut history = vec!["start 1,2,3,4".to_owned(), "create t 1,2,3,4".to_owned()];
        history.iter().for_each(|command| drop(cluster.run(command).unwrap()));
        let mut complete = BTreeSet::from_iter(nodes("1,2,3,4"));
        for _ in 0..STEPS {
            let (_, before) = cluster.partition().unwrap();
            let command = next_command(&cluster, &mut random);
            let done = matches!(cluster.run(&command), Ok(_) | Err(Rejection::NewLeader));
            let (_, after) = cluster.partition().unwrap();
            match command.split(' ').collect::<Vec<_>>()[..] {
                ["start", broker, _] if done => drop(complete.remove(&nodes(broker)[0])),
                ["isr", isr] if done => complete.extend(nodes(isr)),
                _ => {}
            }
            complete.retain(|id| after.replicas.contains(id));
            history.push(command);
            let context = || format!("seed {seed}: {after:?} after {}", history.join("; "));

            let candidates = || after.isr.iter().chain(&after.elr);
            let is_last_resort = !has_elr && matches!(after.isr[..], [last] if !complete.contains(&last));
            if is_last_resort || after.recovering && after.leader.is_some_and(|leader| !complete.contains(&leader)) {
                let awaited = before.isr.iter().chain(&before.elr).any(|id| complete.contains(id));
                assert!(!awaited, "an unclean election with a complete replica to wait for; {}", context());
                complete = after.isr.iter().copied().collect();
            }
            let active = |id: &NodeId| cluster.standby.broker(*id).unwrap().is_active();
            assert!(candidates().all(|id| complete.contains(id)), "a candidate lacks records; {}", context());
            let is_a_memory = !has_elr && after.leader.is_none();
            assert!(is_a_memory || after.isr.iter().all(active), "an inactive broker is in the ISR; {}", context());
            assert_eq!(after.leader.is_some(), candidates().any(active), "{}", context());
            assert!(after.leader == before.leader || after.leader_epoch > before.leader_epoch, "{}", context());
            assert_eq!(cluster.controller.offline_partitions(), usize::from(after.leader.is_none()));

            // The leader commits a record whenever it may.
            if after.isr.len() >= after.min_isr(cluster.controller.settings.min_insync_replicas(&cluster.standby, "t"))
            {
                complete.retain(|id| after.isr.contains(id));
            }
        }
    }
}
