//! Plans for 200,000 partitions of 3 replicas on 100 brokers, and fails if one is slow or wasteful.
//!
//! The bound is what any plan must copy to bring every broker within the band of its rack: the bytes that brokers
//! lack, or those that they must shed, whichever is more.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ottla_balance::{Broker, Goal, Partition, plan};

const PARTITIONS: usize = 200_000;
const BROKERS: i32 = 100;
const RACKS: i32 = 3;
/// What the operator aims at by default.
const PERCENT: u32 = 5;

fn main() {
    println!("{:<28}{:>10}{:>10}{:>12}{:>12}{:>8}", "", "time", "moves", "copied", "bound", "ratio");
    let passed = [
        measure("90 brokers grow to 100", |rng| rng.i32(0..90)),
        measure("50 brokers grow to 100", |rng| rng.i32(0..50)),
        measure("110 brokers shrink to 100", |rng| rng.i32(0..110)),
        measure("100 brokers, skewed", |rng| rng.i32(0..100).min(rng.i32(0..150))),
    ];
    assert!(!passed.contains(&false), "a plan took over 2 s, or copies over 1.2 times the bound");
}

/// `draw` picks the broker for a replica.
fn measure(name: &str, draw: fn(&mut Rng) -> i32) -> bool {
    let mut rng = Rng::with_seed(1);
    let brokers: Vec<_> = (0..BROKERS).map(|id| Broker { id, rack: Some((id % RACKS).to_string()) }).collect();
    let partitions = (0..PARTITIONS).map(|_| {
        let in_rack = |rack| std::iter::repeat_with(|| draw(&mut rng)).find(|id| id % RACKS == rack);
        let mut replicas: Vec<_> = (0..RACKS).filter_map(in_rack).collect();
        rng.shuffle(&mut replicas);
        // From 1 MiB to 16 GiB, most of them small.
        Partition { replicas, factor: 3, bytes: (20.0 + 14.0 * rng.f64()).exp2() as u64 }
    });
    let mut partitions: Vec<_> = partitions.collect();
    let bound = least_to_copy(&partitions);

    let started = Instant::now();
    let moves = plan(&brokers, &partitions, Goal::Even { percent: PERCENT });
    let took = started.elapsed();

    let copied = moves.iter().map(|step| step.bytes).sum::<u64>() as f64;
    let (ratio, tebibytes) = (copied / bound, |bytes: f64| format!("{:.1} TiB", bytes / (1_u64 << 40) as f64));
    println!("{name:<28}{took:>10.2?}{:>10}{:>12}{:>12}{ratio:>8.3}", moves.len(), tebibytes(copied), tebibytes(bound));
    moves.into_iter().for_each(|step| partitions[step.partition].replicas = step.replicas);
    assert_eq!(least_to_copy(&partitions), 0.0, "the plan leaves a broker outside its band");
    ratio <= 1.2 && took < Duration::from_secs(2)
}

fn least_to_copy(partitions: &[Partition]) -> f64 {
    let mut held: BTreeMap<_, _> = (0..BROKERS).map(|id| (id, 0.0)).collect();
    for partition in partitions {
        partition.replicas.iter().for_each(|&id| *held.entry(id).or_default() += partition.bytes as f64);
    }
    let of_rack = |rack| {
        let members = held.iter().filter(|(id, _)| *id % RACKS == rack);
        let staying = members.clone().filter(|(id, _)| **id < BROKERS).count() as f64;
        let mean = members.clone().map(|(_, bytes)| bytes).sum::<f64>() / staying;
        let slack = mean * f64::from(PERCENT) / 100.0;
        let (lacking, surplus) = members.fold((0.0, 0.0), |(lacking, surplus), (&id, &bytes)| {
            let (low, high) = if id < BROKERS { (mean - slack, mean + slack) } else { (0.0, 0.0) };
            (lacking + (low - bytes).max(0.0), surplus + (bytes - high).max(0.0))
        });
        f64::max(lacking, surplus)
    };
    (0..RACKS).map(of_rack).sum()
}
