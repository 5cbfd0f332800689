//! A random cluster under random faults, all within what its durability mode promises to survive.

use std::path::Path;
use std::time::Duration;

use ottla_log::{Disk, Resource};
use ottla_protocol::{NodeId, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tokio::time::sleep;

use crate::dice::Dice;
use crate::transactions::Transactions;
use crate::{Damage, MOUNTS, Plan, Sim, Workload, list_files};

const TOPIC: &str = "orders";
const PARTITIONS: i32 = 2;
const FAULTS: usize = 12;
const SCRUB_INTERVAL: Duration = Duration::from_secs(4);
/// For this long a broker may serve a batch from the page cache without checking it.
const UNCHECKED_PERIOD: Duration = Duration::from_secs(3);

/// Panics if a rule is broken, or if the cluster does not get on once the faults have healed. Returns the run's digest.
pub fn chaos(seed: u64) -> u64 {
    let dice = Dice::new(!seed);
    let syncs = !dice.one_in(4);
    let (controllers, directories) = (if dice.one_in(2) { 1..=3 } else { 101..=103 }, dice.pick(&[1, 1, 2, 3]));
    let plan = Plan { controllers, brokers: 1..=4, directories, ..Plan::new(seed) }
        .with(format!("ottla.durability={}", if syncs { "fsync" } else { "replicated" }))
        .with(format!("replica.lag.time.max.ms={}", dice.pick(&[1000, 4000, 30_000])))
        .with(format!("num.replica.fetchers={}", dice.pick(&[1, 2])))
        .with(format!("metadata.log.max.record.bytes.between.snapshots={}", dice.pick(&[2000, 20 << 20])))
        .with(format!("ottla.scrub.interval.ms={}", SCRUB_INTERVAL.as_millis()))
        .with("ottla.scrub.bytes.per.second=100000000")
        .with("metadata.log.segment.bytes=4000")
        .with("metadata.max.retention.bytes=1")
        .with("initial.broker.registration.timeout.ms=3600000");
    plan.run(async |sim| {
        let workload = Workload::start(sim, TOPIC, PARTITIONS).await;
        let transactions = Transactions::start(sim).await;
        for _ in 0..FAULTS {
            if directories > 1 {
                move_directories(sim, &dice);
                dice.pause(0..=dice.pick(&[20, 100])).await;
            }
            strike(sim, &dice, syncs).await;
            dice.pause(0..=dice.pick(&[20, 500, 5000, 12_000])).await;
            if dice.one_in(3) {
                sim.mend();
            }
            sim.nodes().into_iter().filter(|_| dice.one_in(2)).for_each(|id| sim.start(id));
        }
        sim.heal().await;
        workload.finish(sim).await;
        transactions.finish(sim).await;
    })
}

async fn strike(sim: &Sim, dice: &Dice, syncs: bool) {
    let leader = sim.client().describe(TOPIC, 0).await.ok().and_then(|shown| shown.leader);
    let targets = [leader, sim.active_controllers().pop(), None];
    let (victim, other) = (dice.pick(&targets).unwrap_or(dice.pick(&sim.nodes())), dice.pick(&sim.nodes()));
    let mount = dice.pick(&MOUNTS[..sim.plan.directories]);
    match dice.below(24) {
        0 | 1 => sim.kill(victim),
        2 => sim.stop(victim),
        3 => sim.freeze(victim),
        4 => sim.isolate(victim),
        5 => sim.block(victim, other),
        6 => sim.hang_disk(victim),
        7 => sim.fail_disk(victim, mount, dice.below(30) as u64),
        8 => sim.weather(|weather| weather.extra_delay_ms = dice.pick(&[10, 100, 1000])),
        9 => sim.weather(|weather| weather.reset_odds = Some(dice.pick(&[10, 100]))),
        10 | 11 => move_partition(sim, dice),
        12 if syncs => sim.nodes().into_iter().for_each(|id| sim.cut_power(id)),
        13 if syncs => sim.cut_power(victim),
        14 => sim.disk_at(victim, mount).leave_free(Some(0)),
        15..=18 => exhaust_resource(sim, dice, victim, mount),
        19 => sim.hang_disk_at(victim, mount),
        20..=22 => damage_file(sim, dice, victim, mount, syncs).await,
        _ => lose_data(sim, dice, victim, mount).await,
    }
}

/// On one disk, or on all disks of the node or of the cluster. Unlike a failed disk, it gives no node a reason to stop.
fn exhaust_resource(sim: &Sim, dice: &Dice, victim: NodeId, mount: &str) {
    let resource = dice.pick(&[Resource::Descriptors, Resource::Space, Resource::Memory]);
    let nodes = if dice.one_in(4) { sim.nodes() } else { vec![victim] };
    let mounts = if dice.one_in(2) { &MOUNTS[..sim.plan.directories] } else { &[mount] };
    // Every operation fails, or a half or an eighth of them.
    let failure_mask = (0..dice.pick(&[0, 1, 3])).fold(u64::MAX, |mask, _| mask & dice.bits() as u64);
    tracing::info!(?nodes, ?mounts, ?resource, failure_mask, "exhausted");
    for (id, mount) in nodes.into_iter().flat_map(|id| mounts.iter().map(move |mount| (id, mount))) {
        sim.disk_at(id, mount).exhaust(resource, dice.below(30) as u64, failure_mask);
    }
}

fn move_partition(sim: &Sim, dice: &Dice) {
    let (mut client, index) = (sim.client(), dice.below(PARTITIONS as usize) as i32);
    let target = (!dice.one_in(4)).then(|| dice.shuffled(sim.brokers())[..3].to_vec());
    tracing::info!(index, ?target, "reassigning");
    sim.world.executor.spawn(None, async move { _ = client.reassign(TOPIC, index, target.as_deref()).await });
}

/// On every broker, so that the next fault is likely to strike a move.
fn move_directories(sim: &Sim, dice: &Dice) {
    let partitions = [(TOPIC, 0), (TOPIC, 1), (OFFSETS_TOPIC, 0), (TRANSACTIONS_TOPIC, 0)];
    for broker in sim.brokers() {
        let (mut client, partition) = (sim.client(), dice.pick(&partitions));
        let mount = dice.pick(&MOUNTS[..sim.plan.directories]);
        sim.world.executor.spawn(None, async move { _ = client.move_to(broker, partition, mount).await });
    }
}

/// One node loses what it had, while all others have it too.
async fn lose_data(sim: &Sim, dice: &Dice, victim: NodeId, mount: &str) {
    sim.heal().await;
    if dice.one_in(2) {
        sim.cut_power(victim);
    } else if mount == MOUNTS[0] {
        sim.wipe(victim);
    } else {
        sim.replace_disk(victim, mount);
    }
    dice.pause(0..=dice.pick(&[20, 5000])).await;
    sim.heal().await;
}

/// One file of one node is damaged, while all other nodes are intact.
async fn damage_file(sim: &Sim, dice: &Dice, victim: NodeId, mount: &str, syncs: bool) {
    sim.heal().await;
    let mut candidates = list_files(&sim.disk_at(victim, mount), Path::new(mount));
    match dice.below(5) {
        0 => {
            // Only files that were complete a while ago: writes to the page cache are outside the fault model.
            let disk = sim.disk_at(victim, mount);
            let get_size = |path: &Path| disk.open(path).and_then(|file| file.size()).ok();
            let sizes: Vec<_> = candidates.iter().map(|path| get_size(path)).collect();
            sleep(UNCHECKED_PERIOD).await;
            let unchanged = candidates.into_iter().zip(sizes).filter(|(path, size)| get_size(path) == *size);
            candidates = unchanged.map(|(path, _)| path).collect();
        }
        1 => {
            sim.stop(victim);
            sim.until("the node to stop", async || !sim.is_running(victim)).await;
        }
        2 => sim.cut_power(victim),
        3 if syncs => sim.nodes().into_iter().for_each(|id| sim.kill(id)),
        _ => sim.kill(victim),
    }
    let (disk, mut rng) = (sim.disk_at(victim, mount), fastrand::Rng::with_seed(dice.bits() as u64));
    let is_segment = dice.one_in(2);
    candidates.retain(|path| disk.open(path).is_ok() && path.extension().is_some_and(|it| it == "log") == is_segment);
    if let Some(path) = rng.choice(&candidates) {
        // After a crash the last batch's epoch has no witness, and the safety rules tell records apart by it.
        let is_running = sim.is_running(victim);
        let damage = dice
            .pick(&Vec::from_iter(Damage::ALL.into_iter().filter(|&it| it != Damage::FlipLeaderEpoch || is_running)));
        tracing::info!(node = %victim, path = %path.display(), ?damage, "damaged");
        damage.apply(&disk, path, &mut rng);
    }
    sim.heal().await;
    // Until the scrubber has found it, a loss on another replica would be a second fault.
    let count_passes = || sim.node(victim, |node| node.read_integrity_meters().scrub_passes).unwrap_or(0);
    let pass_count = count_passes() + 2 * sim.plan.directories as u64;
    let is_broker = sim.brokers().contains(&victim);
    sim.until("a pass of the scrubber", async || !is_broker || count_passes() >= pass_count).await;
    sim.heal().await;
}
