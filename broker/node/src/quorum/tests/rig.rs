//! Three voters and a broker, on memory and a paused clock, speaking the wire protocol to each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_log::MemoryDisk;
use ottla_metadata::MetadataImage;
use ottla_protocol::{DirectoryId, LeaderEpoch};
use ottla_settings::NodeSettings;

use crate::quorum::Quorum;
use crate::storage::{FormatOptions, InitialVoters};
use crate::testing::{Listeners, Machine, Part};

pub(super) const VOTERS: [u16; 3] = [1, 2, 3];
pub(super) const BROKER: u16 = 4;

pub(super) struct Rig {
    is_static: bool,
    pub(super) overrides: Vec<String>,
    /// Whether new disks are formatted to join a quorum that exists.
    pub(super) is_founded: bool,
    pub(super) cluster_id: &'static str,
    pub(super) disks: BTreeMap<u16, MemoryDisk>,
    running: BTreeMap<u16, Quorum>,
    /// A node's id is also its port.
    listeners: Listeners,
}

impl Rig {
    /// With the voters running, and the bootstrap records committed.
    pub(super) async fn new(is_static: bool, overrides: &[&str]) -> Self {
        let overrides = overrides.iter().map(ToString::to_string).collect();
        let mut rig = Self {
            is_static,
            overrides,
            is_founded: false,
            cluster_id: "ours",
            disks: BTreeMap::new(),
            running: BTreeMap::new(),
            listeners: Listeners::default(),
        };
        for id in VOTERS {
            rig.start(id).await;
        }
        rig.is_founded = true;
        let (leader, epoch) = rig.leader().await;
        let written = rig.quorum(leader).append(epoch, None, rig.quorum(leader).bootstrap_records()).unwrap();
        rig.quorum(leader).committed(epoch, written.end).await.unwrap();
        rig
    }

    pub(super) fn settings(&self, id: u16) -> NodeSettings {
        let (role, listener) = if id == BROKER { ("broker", "PLAINTEXT") } else { ("controller", "CONTROLLER") };
        let quorum = match self.is_static {
            true => format!("voters={}", list(|id| format!("{id}@node:{id}"))),
            false => format!("bootstrap.servers={}", list(|id| format!("node:{id}"))),
        };
        let file = format!(
            "node.id={id}\nprocess.roles={role}\nlisteners={listener}://node:{id}\nlog.dirs=/data\n\
             controller.listener.names=CONTROLLER\ncontroller.quorum.{quorum}"
        );
        NodeSettings::parse(file.as_bytes(), &self.overrides).unwrap().0
    }

    /// Formats the node's disk, if it has none yet.
    pub(super) async fn start(&mut self, id: u16) {
        let listed = list(|id| format!("{id}@node:{id}:{}", DirectoryId::from_random(u128::from(id) << 1)));
        let initial_voters =
            if self.is_static || self.is_founded { InitialVoters::Elsewhere } else { InitialVoters::Listed(listed) };
        let options = FormatOptions {
            cluster_id: self.cluster_id.into(),
            initial_voters,
            ignore_formatted: true,
            ..Default::default()
        };
        let (disk, settings) = (self.disks.entry(id).or_default().clone(), Arc::new(self.settings(id)));
        let (machine, quorum) = Machine::boot(disk, self.listeners.clone(), settings, options).await;
        machine.listen(id, Part::Quorum(quorum.clone()));
        self.running.insert(id, quorum);
    }

    /// Ends a node, with all that it has not synced. Returns why it had halted, if it had.
    pub(super) fn cut_power(&mut self, id: u16) -> Option<String> {
        self.running.remove(&id);
        let (machine, _) = self.listeners.lock().remove(&id).expect("the node runs");
        self.disks.insert(id, self.disks[&id].after_power_cut(|_| 0));
        machine.kill()
    }

    pub(super) fn quorum(&self, id: u16) -> Quorum {
        self.running[&id].clone()
    }

    pub(super) fn image(&self, id: u16) -> Arc<MetadataImage> {
        self.quorum(id).metadata().borrow().clone()
    }

    pub(super) async fn leader(&self) -> (u16, LeaderEpoch) {
        let active = |(id, quorum): (&u16, &Quorum)| Some((*id, quorum.status().borrow().active?));
        eventually(|| self.running.iter().find_map(active)).await
    }

    /// Waits until `id` shows what the leader does.
    pub(super) async fn caught_up(&self, id: u16) {
        let (leader, _) = self.leader().await;
        eventually(|| {
            (self.image(id) == self.image(leader) && self.quorum(id).status().borrow().caught_up).then_some(())
        })
        .await;
    }
}

fn list(entry: fn(u16) -> String) -> String {
    VOTERS.map(entry).join(",")
}

/// Fails well before any timeout of the protocol could help.
async fn eventually<T>(check: impl Fn() -> Option<T>) -> T {
    for _ in 0..500 {
        if let Some(value) = check() {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    panic!("not within half a second");
}
