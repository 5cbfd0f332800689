//! Random faults, then a healed cluster that must make progress. `RAFT_SEEDS` asks for more runs.

use ottla_raft::{Change, Input};

use crate::cluster::{Cluster, Kind, voter};

fn run(seed: u64, damages_logs: bool) {
    let kind = if seed.is_multiple_of(2) { Kind::Static } else { Kind::Dynamic };
    let voter_count = if damages_logs { 3 } else { [3, 5, 3, 1, 2][seed as usize % 5] };
    let mut cluster = Cluster::new(seed, kind, voter_count, 2);
    cluster.sync_ms_max = [2, 10, 80][seed as usize % 3];
    let nodes = cluster.nodes.len();
    for _ in 0..400 {
        let anyone = cluster.random.usize(..nodes);
        let target = cluster.leader().filter(|_| cluster.random.bool()).unwrap_or(anyone);
        match cluster.random.u8(..24) {
            0 | 1 => cluster.crash(target),
            2 => drop(cluster.isolated.insert(target)),
            3 | 4 => cluster.isolated.clear(),
            5 => cluster.loss = [0.0, 0.0, 0.05][cluster.random.usize(..3)],
            6 => cluster.take_snapshot(target),
            7 if cluster.random.u8(..4) == 0 => (0..nodes).for_each(|id| cluster.crash(id)),
            8 => {
                cluster.step(target, Input::Shutdown);
                cluster.run_for(20);
                cluster.crash(target);
            }
            9..=12 => (0..nodes).for_each(|id| cluster.start(id)),
            // A quorum that shrinks to one or two voters could have no other copy of the lost batches.
            13..=15 if damages_logs => cluster.damage_log(target),
            13..=15 if cluster.nodes[target].raft.is_some() => {
                let changes = [Change::Add(voter(anyone)), Change::Remove(voter(anyone).key), Change::MakeDynamic];
                changes.into_iter().any(|change| cluster.change(target, change).is_ok());
            }
            _ => (0..nodes).for_each(|id| _ = cluster.append(id)),
        }
        let pause = [3, 30, 400][cluster.random.usize(..3)];
        let millis = cluster.random.u64(..pause);
        cluster.run_for(millis);
    }
    (cluster.isolated, cluster.loss) = Default::default();
    (0..nodes).for_each(|id| cluster.start(id));
    cluster.run_for(5000);
    cluster.converge();
    cluster.run_until(5000, |cluster| cluster.is_repaired().then_some(()));
}

#[test]
fn nothing_committed_is_lost_and_the_quorum_recovers() {
    let seeds = std::env::var("RAFT_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        run(seed, false);
    }
}

#[test]
fn nothing_committed_is_lost_when_one_voter_at_a_time_loses_synced_batches() {
    let seeds = std::env::var("RAFT_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        run(seed, true);
    }
}
