//! From what is wanted to the moves that it takes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ottla_balance::Goal;
use ottla_client::Connection;
use ottla_client::admin::{Metadata, Node, Role};
use ottla_protocol::{NodeId, TopicPartition};

use crate::records::decoded;
use crate::{Cluster, units};

pub(super) struct Layout {
    brokers: Vec<Node>,
    metadata: Metadata,
    sizes: BTreeMap<TopicPartition, u64>,
}

pub(super) struct Step {
    pub(super) partition: TopicPartition,
    pub(super) from: Vec<NodeId>,
    pub(super) to: Vec<NodeId>,
    /// Of one replica.
    pub(super) bytes: u64,
}

impl Step {
    pub(super) fn newcomers(&self) -> impl Iterator<Item = NodeId> {
        self.to.iter().copied().filter(|id| !self.from.contains(id))
    }

    pub(super) fn bytes_to_copy(&self) -> u64 {
        self.bytes * self.newcomers().count() as u64
    }
}

impl Layout {
    pub(super) async fn learn(cluster: &Cluster) -> Result<Self> {
        // A moving partition shows its old replicas and its new, and a plan would take that for its size.
        let moving = cluster.ask(Connection::reassignments).await?.len();
        ensure!(moving == 0, "wait for the {} under way, or run `ottla reassign cancel`", units::count(moving, "move"));
        let metadata = cluster.metadata(None).await?;
        let brokers = cluster.ask(async |broker| broker.describe_cluster(Role::Broker).await).await?.nodes;
        Ok(Self { brokers, sizes: cluster.sizes(&metadata).await, metadata })
    }

    /// Checks all of the targets, so that a plan with a mistake in it is not begun.
    pub(super) fn steps(&self, targets: impl IntoIterator<Item = (TopicPartition, Vec<NodeId>)>) -> Result<Vec<Step>> {
        let (mut steps, mut seen) = (Vec::new(), BTreeSet::new());
        for (partition, to) in targets {
            let found =
                self.metadata.partition(&partition).with_context(|| format!("there is no partition {partition}"))?;
            ensure!(seen.insert(partition.clone()), "{partition} is named twice");
            ensure!(!to.is_empty(), "{partition} needs a replica");
            ensure!(BTreeSet::from_iter(&to).len() == to.len(), "{partition} cannot have two replicas on one broker");
            let bytes = self.sizes.get(&partition).copied().unwrap_or(0);
            let step = Step { partition, from: found.replicas.clone(), to, bytes };
            for id in step.newcomers() {
                ensure!(!self.broker(id)?.is_fenced, "broker {id} is fenced, so a move to it would not end");
            }
            steps.extend(Some(step).filter(|step| step.from != step.to));
        }
        Ok(steps)
    }

    pub(super) fn balance(&self, percent: u32) -> Result<Vec<Step>> {
        if let Some(Node { id, .. }) = self.brokers.iter().find(|broker| broker.is_fenced) {
            anyhow::bail!("broker {id} is fenced: start it, or drain and unregister it");
        }
        self.place(&[], Goal::Even { percent })
    }

    pub(super) fn drain(&self, leaving: &[NodeId]) -> Result<Vec<Step>> {
        let holds = |id| self.metadata.partitions().any(|(_, partition)| partition.replicas.contains(id));
        leaving.iter().filter(|id| !holds(id)).try_for_each(|&id| self.broker(id).map(drop))?;
        let staying = self.brokers.iter().filter(|broker| !leaving.contains(&broker.id)).count();
        if let Some((name, it)) = self.metadata.partitions().find(|(_, partition)| partition.replicas.len() > staying) {
            anyhow::bail!(
                "{name} has {} replicas, and only {} would stay",
                it.replicas.len(),
                units::count(staying, "broker")
            );
        }
        self.place(leaving, Goal::Required)
    }

    fn place(&self, leaving: &[NodeId], goal: Goal) -> Result<Vec<Step>> {
        let staying = self.brokers.iter().filter(|broker| !leaving.contains(&broker.id));
        let brokers: Vec<_> = staying.map(|it| ottla_balance::Broker { id: it.id.0, rack: it.rack.clone() }).collect();
        let (partitions, names): (Vec<_>, Vec<_>) = (self.metadata.partitions())
            .map(|(name, partition)| {
                let replicas: Vec<_> = partition.replicas.iter().map(|id| id.0).collect();
                let bytes = self.sizes.get(&name).copied().unwrap_or(0);
                (ottla_balance::Partition { factor: replicas.len(), replicas, bytes }, name)
            })
            .unzip();
        let moves = ottla_balance::plan(&brokers, &partitions, goal).into_iter();
        self.steps(moves.map(|it| (names[it.partition].clone(), it.replicas.into_iter().map(NodeId).collect())))
    }

    fn broker(&self, id: NodeId) -> Result<&Node> {
        self.brokers.iter().find(|broker| broker.id == id).with_context(|| format!("there is no broker {id}"))
    }
}

/// Reads the targets from a file of `kafka-reassign-partitions`.
pub(super) fn read(path: &Path) -> Result<Vec<(TopicPartition, Vec<NodeId>)>> {
    #[derive(serde::Deserialize)]
    struct File {
        partitions: Vec<Target>,
    }

    #[derive(serde::Deserialize)]
    struct Target {
        topic: String,
        partition: i32,
        replicas: Vec<i32>,
        #[serde(default)]
        log_dirs: Vec<String>,
    }

    let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = decoded(&file[..]);
    let file: File = serde_json::from_reader(text).with_context(|| path.display().to_string())?;
    let targets = file.partitions.into_iter().map(|Target { topic, partition, replicas, log_dirs }| {
        let partition = TopicPartition::new(topic, partition);
        ensure!(
            log_dirs.iter().all(|dir| dir == "any"),
            "{partition} names log_dirs, which this command cannot choose"
        );
        Ok((partition, replicas.into_iter().map(NodeId).collect()))
    });
    targets.collect()
}
