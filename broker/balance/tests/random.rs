//! Random clusters, each held to what the planner promises.

use std::collections::BTreeSet;

use fastrand::Rng;
use ottla_balance::{Broker, Goal, Partition, plan};

const EVEN: Goal = Goal::Even { percent: 10 };

fn brokers(racks: &str) -> Vec<Broker> {
    (0..).zip(racks.chars()).map(|(id, rack)| Broker { id, rack: Some(rack.into()) }).collect()
}

/// Returns the bytes copied.
fn carry_out(brokers: &[Broker], partitions: &mut [Partition], goal: Goal) -> u64 {
    let moves = plan(brokers, partitions, goal);
    moves.iter().for_each(|step| partitions[step.partition].replicas.clone_from(&step.replicas));
    moves.iter().map(|step| step.bytes).sum()
}

/// Some replicas are on brokers that go, and some partitions have too many or too few.
fn random_cluster(rng: &mut Rng) -> (Vec<Broker>, Vec<Partition>) {
    let racks = rng.u8(1..=4);
    let brokers = brokers(&(0..rng.usize(3..10)).map(|_| char::from(b'a' + rng.u8(..racks))).collect::<String>());
    let (factor_min, size_bits) = (rng.usize(1..=3), rng.u32(1..36));
    let mut ids: Vec<i32> = (0..rng.i32(3..12)).collect();
    let partitions = (0..rng.usize(..120)).map(|_| {
        rng.shuffle(&mut ids);
        let bytes = rng.u64(..1 << size_bits) >> rng.u32(..8);
        Partition { replicas: ids[..rng.usize(1..=3)].to_vec(), factor: rng.usize(factor_min..=3), bytes }
    });
    (brokers, partitions.collect())
}

fn assert_even(counts: &[usize], what: &str, seed: u64) {
    let mean = counts.iter().sum::<usize>() as f64 / counts.len() as f64;
    let is_near = |&count: &usize| (count as f64 - mean).abs() <= (mean * 0.1).max(1.0) + 1e-9;
    assert!(counts.iter().all(is_near), "seed {seed}: {what} {counts:?}");
}

#[test]
fn a_plan_spreads_and_levels_and_leaves_nothing_to_do() {
    for seed in 0..1000 {
        let (brokers, mut partitions) = random_cluster(&mut Rng::with_seed(seed));
        carry_out(&brokers, &mut partitions, EVEN);
        assert_eq!(plan(&brokers, &partitions, EVEN), [], "seed {seed}");

        let racks: BTreeSet<_> = brokers.iter().map(|broker| &broker.rack).collect();
        for Partition { replicas, factor, .. } in &partitions {
            assert_eq!(BTreeSet::from_iter(replicas).len(), *factor, "seed {seed}");
            let used: BTreeSet<_> = replicas.iter().map(|&id| &brokers[id as usize].rack).collect();
            assert_eq!(used.len(), racks.len().min(*factor), "seed {seed}");
        }
        let count = |test: &dyn Fn(&[i32]) -> bool| partitions.iter().filter(|found| test(&found.replicas)).count();
        for rack in racks {
            let members = brokers.iter().filter(|broker| broker.rack == *rack);
            let held: Vec<_> = members.map(|broker| count(&|replicas| replicas.contains(&broker.id))).collect();
            assert_even(&held, "replicas", seed);
        }
        // With fewer replicas a broker may hold too little that it could lead.
        if partitions.iter().all(|partition| partition.factor == 3) {
            let led: Vec<_> = brokers.iter().map(|broker| count(&|replicas| replicas[0] == broker.id)).collect();
            assert_even(&led, "leaders", seed);
        }
    }
}

#[test]
fn planning_again_after_each_few_moves_comes_to_an_end() {
    for seed in 0..200 {
        let (brokers, mut partitions) = random_cluster(&mut Rng::with_seed(seed));
        let ended = (0..=partitions.len()).any(|_| {
            let moves = plan(&brokers, &partitions, EVEN);
            moves.iter().take(5).for_each(|step| partitions[step.partition].replicas.clone_from(&step.replicas));
            moves.is_empty()
        });
        assert!(ended, "seed {seed}");
    }
}

#[test]
fn what_is_required_copies_nothing_else() {
    for seed in 0..200 {
        let (brokers, mut partitions) = random_cluster(&mut Rng::with_seed(seed));
        let missing = partitions.iter().map(|partition| {
            let kept = partition.replicas.iter().filter(|&&id| (id as usize) < brokers.len()).count();
            partition.factor.saturating_sub(kept) as u64 * partition.bytes
        });
        assert_eq!(missing.sum::<u64>(), carry_out(&brokers, &mut partitions, Goal::Required), "seed {seed}");
    }
}

#[test]
fn bytes_are_levelled_when_counts_are_even() {
    let partition = |id, bytes| Partition { replicas: vec![id], factor: 1, bytes };
    let mut partitions: Vec<_> = (0..10).flat_map(|_| [partition(0, 1 << 30), partition(1, 0)]).collect();
    assert_eq!(carry_out(&brokers("aa"), &mut partitions, EVEN), 5 << 30);
}

#[test]
fn a_partition_too_large_to_share_stays() {
    let partitions = [Partition { replicas: vec![0], factor: 1, bytes: 1 << 40 }];
    assert_eq!(plan(&brokers("aab"), &partitions, EVEN), []);
}

#[test]
fn a_partition_with_more_replicas_than_brokers_stays() {
    let partitions = [Partition { replicas: vec![0, 1, 2], factor: 3, bytes: 1 }];
    assert_eq!(plan(&brokers("ab"), &partitions, EVEN), []);
}
