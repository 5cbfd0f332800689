//! A cluster, and what a story can do to it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ottla_log::MemoryDisk;
use ottla_node::Node;
use ottla_node::NotReady;
use ottla_node::storage::{FormatOptions, InitialVoters, format};
use ottla_protocol::{DirectoryId, NodeId};
use ottla_settings::NodeSettings;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Client;
use crate::dice::Dice;
use crate::disks::{Disks, MOUNTS};
use crate::executor::{Executor, Owner};
use crate::machine::{Machine, World};
use crate::network::{Weather, Wires, address};
use crate::safety::Safety;

pub(crate) const BROKER_PORT: u16 = 9092;
pub(crate) const CONTROLLER_PORT: u16 = 9093;
/// How long, in simulated time, anything may take once faults have healed.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A node whose id is in both ranges has both roles.
#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub controllers: RangeInclusive<i32>,
    pub brokers: RangeInclusive<i32>,
    /// How many of [`MOUNTS`] each node has in `log.dirs`.
    pub directories: usize,
    /// Lines of `server.properties`.
    pub settings: Vec<String>,
}

impl Plan {
    /// Three controllers and three brokers, apart.
    pub fn new(seed: u64) -> Self {
        Self { seed, controllers: 101..=103, brokers: 1..=3, directories: 1, settings: Vec::new() }
    }

    #[must_use]
    pub fn with(mut self, setting: impl Display) -> Self {
        self.settings.push(setting.to_string());
        self
    }

    /// Starts the cluster and tells `story`. Returns a digest of every step that was taken.
    pub fn run(self, story: impl AsyncFnOnce(&Sim)) -> u64 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.expect("a runtime without I/O needs nothing that could fail").block_on(async {
            let (sim, mut digest) = (Sim::new(self), DefaultHasher::new());
            let whole = async {
                sim.heal().await;
                story(&sim).await;
            };
            let after_step = |owner: Owner| {
                (owner, sim.world.began.elapsed()).hash(&mut digest);
                owner.into_iter().for_each(|node| sim.after_step(node));
            };
            sim.world.executor.run(&sim.world.dice, whole, after_step).await;
            digest.finish()
        })
    }

    fn settings_of(&self, id: i32) -> NodeSettings {
        let roles = [
            (&self.brokers, "broker", "PLAINTEXT", BROKER_PORT),
            (&self.controllers, "controller", "CONTROLLER", CONTROLLER_PORT),
        ];
        let ours = roles.iter().filter(|(ids, ..)| ids.contains(&id));
        let listeners = ours.clone().map(|(_, _, name, port)| format!("{name}://{}", address(NodeId(id), *port)));
        let controllers = self.controllers.clone().map(|id| address(NodeId(id), CONTROLLER_PORT));
        let own = [
            format!("node.id={id}"),
            format!("process.roles={}", list(ours.map(|(_, role, ..)| role))),
            format!("listeners={}", list(listeners)),
            format!("controller.quorum.bootstrap.servers={}", list(controllers)),
            "controller.listener.names=CONTROLLER".into(),
            format!("controller.quorum.auto.join.enable={}", self.controllers.contains(&id)),
            format!("log.dirs={}", list(MOUNTS[..self.directories].iter())),
            "offsets.topic.num.partitions=1".into(),
            "transaction.state.log.num.partitions=1".into(),
            "log.cleaner.backoff.ms=1000".into(),
        ];
        NodeSettings::parse(&[], &[&own[..], &self.settings].concat()).expect("the plan's settings are valid").0
    }
}

fn list(items: impl Iterator<Item = impl Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

pub struct Sim {
    pub(crate) plan: Plan,
    pub(crate) world: World,
    machines: Mutex<BTreeMap<NodeId, Machine>>,
    safety: Mutex<Safety>,
    /// Nodes that have been given a reason to stop by themselves.
    excused: Mutex<Vec<NodeId>>,
    /// One for each process that died while it registered. Its request may yet arrive, and supersede its successor.
    ghosts: Mutex<Vec<NodeId>>,
}

impl Sim {
    fn new(plan: Plan) -> Self {
        let (executor, dice) = (Executor::default(), Dice::new(plan.seed));
        let world = World { wires: Wires::new(executor.clone(), dice.clone()), executor, dice, began: Instant::now() };
        let voter = |id| {
            format!("{id}@{}:{}", address(NodeId(id), CONTROLLER_PORT), DirectoryId::from_random(world.dice.bits()))
        };
        let voters = list(plan.controllers.clone().map(voter));
        let machines = plan.brokers.clone().chain(plan.controllers.clone()).map(|id| {
            let settings = Arc::new(plan.settings_of(id));
            let voters = if settings.roles.controller {
                InitialVoters::Listed(voters.clone())
            } else {
                InitialVoters::Elsewhere
            };
            let disks = formatted(&settings, voters, &world.dice);
            (NodeId(id), Machine { settings, disks, hung_mounts: watch::Sender::default(), process: None })
        });
        let machines = Mutex::new(machines.collect());
        Self { plan, world, machines, safety: Mutex::default(), excused: Mutex::default(), ghosts: Mutex::default() }
    }

    fn after_step(&self, id: NodeId) {
        let Some(process) = self.machine(id, |machine| machine.process.clone()) else { return };
        process.node.get().into_iter().for_each(|node| self.safety.lock().check(id, node));
        if let Some(exit) = process.exit.get() {
            tracing::info!(node = %id, ?exit, "exited");
            let is_superseded = exit.as_ref().is_err_and(|cause| cause.contains("another process has registered"));
            let by_a_ghost = is_superseded && self.ghosts.lock().extract_if(.., |ghost| *ghost == id).next().is_some();
            assert!(
                exit.is_ok() || by_a_ghost || self.excused.lock().contains(&id),
                "node {id} stopped by itself: {exit:?}"
            );
            self.kill(id);
            if by_a_ghost {
                self.start(id);
            }
        }
    }

    fn machine<T>(&self, id: NodeId, act: impl FnOnce(&mut Machine) -> T) -> T {
        act(self.machines.lock().get_mut(&id).unwrap_or_else(|| panic!("there is no node {id}")))
    }

    /// `None` if it is not running.
    pub fn node<T>(&self, id: NodeId, look: impl FnOnce(&Node) -> T) -> Option<T> {
        self.machine(id, |machine| machine.process.clone())?.node.get().map(look)
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.machines.lock().keys().copied().collect()
    }

    pub fn brokers(&self) -> Vec<NodeId> {
        self.plan.brokers.clone().map(NodeId).collect()
    }

    pub fn active_controllers(&self) -> Vec<NodeId> {
        let is_active = |&id: &NodeId| self.node(id, |node| node.gauges().is_active_controller) == Some(true);
        self.nodes().into_iter().filter(is_active).collect()
    }

    /// The first.
    pub fn disk(&self, id: NodeId) -> MemoryDisk {
        self.disk_at(id, MOUNTS[0])
    }

    pub fn disk_at(&self, id: NodeId, mount: &str) -> MemoryDisk {
        self.machine(id, |machine| machine.disks.at(Path::new(mount)).clone())
    }

    pub fn client(&self) -> Client {
        Client::new(self.world.clone(), self.brokers())
    }

    pub fn allow_loss(&self) {
        self.safety.lock().allows_loss = true;
    }

    pub fn is_running(&self, id: NodeId) -> bool {
        self.machine(id, |machine| machine.process.is_some())
    }

    /// Does nothing to a node that is running.
    pub fn start(&self, id: NodeId) {
        if !self.is_running(id) {
            self.weather(|weather| _ = weather.dark.remove(&id));
            self.machine(id, |machine| machine.start(&self.world));
        }
    }

    /// SIGTERM.
    pub fn stop(&self, id: NodeId) {
        tracing::info!(node = %id, "SIGTERM");
        self.machine(id, |machine| {
            machine.process.iter().for_each(|process| _ = process.is_stopping.send_replace(true))
        });
    }

    /// kill -9: the page cache survives.
    pub fn kill(&self, id: NodeId) {
        tracing::info!(node = %id, "killed");
        let process =
            self.machine(id, |machine| machine.process.clone()).filter(|process| process.exit.get().is_none());
        if let Some(Err(NotReady::NoQuorum | NotReady::Starting)) =
            process.and_then(|process| Some(process.node.get()?.readiness()))
        {
            self.ghosts.lock().push(id);
        }
        self.world.executor.kill(|owner| owner == Some(id));
        self.thaw(id);
        self.excused.lock().retain(|&excused| excused != id);
        self.machine(id, |machine| {
            (machine.process, machine.disks) = (None, machine.disks.map(MemoryDisk::after_kill))
        });
    }

    /// What was not synced is lost, whole or in part, and the machine falls silent.
    pub fn cut_power(&self, id: NodeId) {
        tracing::info!(node = %id, "power cut");
        self.weather(|weather| _ = weather.dark.insert(id));
        self.kill(id);
        let dice = &self.world.dice;
        let torn = |unsynced: usize| if dice.one_in(2) { 0 } else { dice.below(unsynced + 1) };
        self.machine(id, |machine| machine.disks = machine.disks.map(|disk| disk.after_power_cut(torn)));
    }

    /// Kills a node and gives it blank volumes.
    pub fn wipe(&self, id: NodeId) {
        tracing::info!(node = %id, "wiped");
        self.kill(id);
        self.machine(id, |machine| {
            machine.disks = formatted(&machine.settings, InitialVoters::Elsewhere, &self.world.dice)
        });
    }

    /// Kills a node and gives it one blank volume, other than the first.
    pub fn replace_disk(&self, id: NodeId, mount: &str) {
        tracing::info!(node = %id, mount, "replaced disk");
        self.kill(id);
        self.machine(id, |machine| {
            let slots = machine.disks.0.iter_mut().zip(MOUNTS);
            slots.filter(|(_, at)| *at == mount).for_each(|(disk, _)| *disk = MemoryDisk::default());
            format_blank(&machine.disks, &machine.settings, InitialVoters::Elsewhere, &self.world.dice);
        });
    }

    /// After `changes` more, the disk takes none until the process has ended.
    pub fn fail_disk(&self, id: NodeId, mount: &str, changes: u64) {
        tracing::info!(node = %id, mount, changes, "failing disk");
        self.excuse(id);
        self.disk_at(id, mount).fail_after(changes);
    }

    pub(crate) fn excuse(&self, id: NodeId) {
        self.excused.lock().push(id);
    }

    pub fn hang_disk(&self, id: NodeId) {
        tracing::info!(node = %id, "hung disk");
        self.machine(id, |machine| machine.hung_mounts.send_replace(MOUNTS.into()));
    }

    /// [`Self::hang_disk`] for one of the node's disks.
    pub fn hang_disk_at(&self, id: NodeId, mount: &'static str) {
        tracing::info!(node = %id, mount, "hung disk");
        self.machine(id, |machine| machine.hung_mounts.send_modify(|hung| _ = hung.insert(mount)));
    }

    /// SIGSTOP.
    pub fn freeze(&self, id: NodeId) {
        tracing::info!(node = %id, "frozen");
        self.world.executor.freeze(id);
    }

    pub fn thaw(&self, id: NodeId) {
        self.world.executor.thaw(id);
    }

    /// Holds up all that `from` sends to `to`.
    pub fn block(&self, from: NodeId, to: NodeId) {
        tracing::info!(%from, %to, "blocked");
        self.weather(|weather| _ = weather.blocked.insert((Some(from), Some(to))));
    }

    /// Cuts a node off from the others. Clients still reach it.
    pub fn isolate(&self, id: NodeId) {
        for other in self.nodes().into_iter().filter(|&other| other != id) {
            self.block(id, other);
            self.block(other, id);
        }
    }

    pub(crate) fn weather(&self, change: impl FnOnce(&mut Weather)) {
        self.world.wires.weather.send_modify(change);
    }

    /// Ends every fault but those that have stopped a node.
    pub fn mend(&self) {
        tracing::info!("mended");
        self.weather(|weather| *weather = Weather { dark: std::mem::take(&mut weather.dark), ..Weather::default() });
        for id in self.nodes() {
            self.thaw(id);
            self.machine(id, |machine| machine.hung_mounts.send_replace(Default::default()));
            for disk in MOUNTS.map(|mount| self.disk_at(id, mount)) {
                disk.leave_free(None);
                disk.replenish();
            }
        }
    }

    /// Ends every fault, and waits until all nodes are ready, all controllers vote and all replicas are in sync.
    pub async fn heal(&self) {
        self.mend();
        let excused = self.excused.lock().clone();
        excused.into_iter().for_each(|id| self.kill(id));
        let is_well = |node: &Node| {
            let gauges = node.gauges();
            let mut is_intact = true;
            node.visit_replicas(|replica| is_intact &= !replica.is_damaged && !replica.log.needs_repair());
            is_intact
                && node.readiness().is_ok()
                && !node.is_observing_controller()
                && gauges.under_replicated_partitions + gauges.offline_partitions == 0
        };
        self.until("the cluster to heal", async || {
            self.nodes().into_iter().for_each(|id| self.start(id));
            let is_stopping =
                |id| self.machine(id, |machine| machine.process.iter().any(|it| *it.is_stopping.borrow()));
            !self.nodes().into_iter().any(is_stopping)
                && self.active_controllers().len() == 1
                && self.nodes().iter().all(|&id| self.node(id, is_well) == Some(true))
        })
        .await;
    }

    /// Panics if `holds` does not come true.
    pub async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds().await {
            let state = |id| (id, self.node(id, |node| (node.readiness(), node.gauges())));
            assert!(
                Instant::now() < deadline,
                "waited in vain for {what}: {:#?}",
                self.nodes().into_iter().map(state).collect::<Vec<_>>()
            );
            sleep(Duration::from_millis(20)).await;
        }
    }
}

fn formatted(settings: &NodeSettings, initial_voters: InitialVoters, dice: &Dice) -> Disks {
    let disks = Disks::default();
    format_blank(&disks, settings, initial_voters, dice);
    disks
}

fn format_blank(disks: &Disks, settings: &NodeSettings, initial_voters: InitialVoters, dice: &Dice) {
    let cluster_id = "simulated".into();
    let options = FormatOptions { cluster_id, initial_voters, ignore_formatted: true, ..FormatOptions::default() };
    format(disks, settings, options, &mut || dice.bits()).expect("a blank disk can be formatted");
}
