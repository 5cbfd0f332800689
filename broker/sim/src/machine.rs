//! One node's machine: disks that outlive its processes, and the host that each process sees.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ottla_client::{BoxFuture, Network};
use ottla_log::Disk;
use ottla_node::{Env, Host, Lane, Node};
use ottla_protocol::{NodeId, Timestamp};
use ottla_settings::NodeSettings;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::dice::Dice;
use crate::disks::{Disks, MOUNTS};
use crate::executor::Executor;
use crate::network::{Plug, Wires};

/// The wall clock at the start, in 2023.
const BEGINNING: Timestamp = Timestamp(1_700_000_000_000);

pub(crate) struct Machine {
    pub(crate) settings: Arc<NodeSettings>,
    pub(crate) disks: Disks,
    /// Those of [`MOUNTS`] whose disks hang.
    pub(crate) hung_mounts: watch::Sender<BTreeSet<&'static str>>,
    pub(crate) process: Option<Arc<Process>>,
}

pub(crate) struct Process {
    pub(crate) node: OnceLock<Node>,
    pub(crate) is_stopping: watch::Sender<bool>,
    /// Set when it has stopped by itself: with the cause, unless that was a clean stop.
    pub(crate) exit: Arc<OnceLock<Result<(), String>>>,
}

/// What all machines and clients share.
#[derive(Clone)]
pub(crate) struct World {
    pub(crate) executor: Executor,
    pub(crate) dice: Dice,
    pub(crate) wires: Wires,
    pub(crate) began: Instant,
}

impl World {
    pub(crate) fn wall_clock(&self) -> Timestamp {
        Timestamp(BEGINNING.0 + self.began.elapsed().as_millis() as i64)
    }
}

impl Machine {
    pub(crate) fn start(&mut self, world: &World) {
        let (id, settings) = (self.settings.node_id, self.settings.clone());
        let process =
            Arc::new(Process { node: OnceLock::new(), is_stopping: watch::Sender::new(false), exit: Arc::default() });
        let env = Env::new(Arc::new(ProcessHost {
            id,
            world: world.clone(),
            disk: Arc::new(self.disks.clone()),
            hung_mounts: self.hung_mounts.subscribe(),
            plug: world.wires.plug(Some(id)),
            exit: process.exit.clone(),
        }));
        let ports = Arc::new(world.wires.plug(Some(id)));
        self.process = Some(process.clone());
        world.executor.spawn(Some(id), async move {
            let life = async {
                let node = Node::open(env, settings, ports).await?;
                let stop = async { drop(process.is_stopping.subscribe().wait_for(|is_stopping| *is_stopping).await) };
                process.node.get_or_init(|| node).run(stop).await
            };
            let _ = process.exit.set(life.await.map_err(|error| error.to_string()));
        });
    }
}

struct ProcessHost {
    id: NodeId,
    world: World,
    disk: Arc<dyn Disk>,
    hung_mounts: watch::Receiver<BTreeSet<&'static str>>,
    plug: Plug,
    exit: Arc<OnceLock<Result<(), String>>>,
}

impl Host for ProcessHost {
    fn spawn(&self, _: Lane, task: BoxFuture<'static, ()>) {
        self.world.executor.spawn(Some(self.id), task);
    }

    /// A job that names no directory may be the quorum's, which is on the first disk.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.spawn_blocking_in(Path::new(MOUNTS[0]), job);
    }

    /// A job waits for its turn, and then runs in one step. A failing disk is what ends one half-way.
    fn spawn_blocking_in(&self, directory: &Path, job: Box<dyn FnOnce() + Send>) {
        let (dice, mut hung_mounts) = (self.world.dice.clone(), self.hung_mounts.clone());
        let mount = MOUNTS.into_iter().find(|mount| directory.starts_with(mount)).unwrap_or(MOUNTS[0]);
        self.world.executor.spawn(Some(self.id), async move {
            dice.pause(0..=if dice.one_in(50) { 40 } else { 3 }).await;
            let _ = hung_mounts.wait_for(|hung| !hung.contains(mount)).await;
            job();
        });
    }

    fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    fn network(&self) -> &dyn Network {
        &self.plug
    }

    fn wall_clock(&self) -> Timestamp {
        self.world.wall_clock()
    }

    fn random(&self) -> u128 {
        self.world.dice.bits()
    }

    fn halt(&self, cause: String) {
        let _ = self.exit.set(Err(cause));
    }
}
