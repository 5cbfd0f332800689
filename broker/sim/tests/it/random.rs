use ottla_sim::chaos;

#[test]
fn random_faults_lose_nothing() {
    for seed in 0..4 {
        println!("seed {seed}");
        chaos(seed);
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, again, other] = [100, 100, 101].map(chaos);
    assert!(first == again && first != other);
}
