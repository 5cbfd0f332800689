//! A cluster's health, as `ottla cluster health` and the status page both judge it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use ottla_client::Connection;
use ottla_client::admin::{
    AdminError, ClusterDescription, LogDir, Metadata, Node, Partition, Quorum, QuorumReplica, Resource, Role,
};
use ottla_node::compute_reserve_bytes;
use ottla_protocol::{NodeId, TopicPartition};
use tokio::time::timeout;

use crate::output::Tone;
use crate::{Cluster, units};

/// A broker holds a question for the controller until there is one, and that there is none is what we want to know.
const CONTROLLER_PATIENCE: Duration = Duration::from_secs(3);
/// A voter fetches twice a second even when nothing happens.
const VOTER_LAG_MAX: Duration = Duration::from_secs(5);
const MIN_ISR: &str = "min.insync.replicas";

/// What a cluster said of itself at about one moment.
pub(crate) struct Survey {
    pub(crate) description: ClusterDescription,
    pub(crate) metadata: Metadata,
    pub(crate) quorum: Result<Quorum, String>,
    /// Of each broker that is not fenced.
    pub(crate) disks: BTreeMap<NodeId, Result<Vec<LogDir>>>,
    pub(crate) ailing: Ailing,
}

/// The partitions that are not in sync.
#[derive(Default)]
pub(crate) struct Ailing(pub(crate) BTreeMap<TopicPartition, Condition>);

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    InSync,
    UnderReplicated,
    UnderMinIsr,
    Offline,
}

pub(crate) struct Problem {
    pub(crate) tone: Tone,
    pub(crate) text: String,
}

impl Condition {
    /// Replicas that are being added were never relied on.
    fn of(partition: &Partition, adding: usize, min_isr: usize) -> Self {
        let wanted = partition.replicas.len().saturating_sub(adding);
        match partition.isr.len() {
            _ if partition.leader.is_none() => Self::Offline,
            in_sync if in_sync < min_isr.min(wanted) => Self::UnderMinIsr,
            in_sync if in_sync < wanted => Self::UnderReplicated,
            _ => Self::InSync,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::InSync => "in sync",
            Self::UnderReplicated => "under-replicated",
            Self::UnderMinIsr => "under min ISR",
            Self::Offline => "offline",
        }
    }

    pub(crate) fn tone(self) -> Tone {
        match self {
            Self::InSync => Tone::Good,
            Self::UnderReplicated => Tone::Warning,
            Self::UnderMinIsr | Self::Offline => Tone::Bad,
        }
    }
}

impl Ailing {
    /// A move or a minimum that cannot be learned counts as none.
    pub(crate) async fn find(cluster: &Cluster, metadata: &Metadata) -> Self {
        let is_suspect = |partition: &Partition| Condition::of(partition, 0, 0) != Condition::InSync;
        let suspects: Vec<_> = metadata.partitions().filter(|(_, partition)| is_suspect(partition)).collect();
        if suspects.is_empty() {
            return Self::default();
        }
        let topics: BTreeSet<_> = suspects.iter().map(|(name, _)| &*name.topic).collect();
        let resources: Vec<_> = topics.iter().map(|&topic| Resource::Topic(topic.to_owned())).collect();
        let settings = cluster.any(async |broker| broker.describe_configs(&resources, &[MIN_ISR]).await).await;
        let min_isr: BTreeMap<_, usize> = (topics.into_iter().zip(settings.unwrap_or_default()))
            .filter_map(|(topic, settings)| Some((topic, settings.ok()?.pop()?.value?.parse().ok()?)))
            .collect();
        let moves = timeout(CONTROLLER_PATIENCE, cluster.any(Connection::reassignments)).await;
        let adding: BTreeMap<_, _> =
            moves.into_iter().flatten().flatten().map(|it| (it.partition, it.adding.len())).collect();
        let judged = suspects.iter().map(|(name, partition)| {
            let (adding, min_isr) = (adding.get(name).copied(), min_isr.get(&*name.topic).copied());
            (name.clone(), Condition::of(partition, adding.unwrap_or(0), min_isr.unwrap_or(0)))
        });
        Self(judged.filter(|(_, condition)| *condition != Condition::InSync).collect())
    }

    pub(crate) fn condition(&self, partition: &TopicPartition) -> Condition {
        self.0.get(partition).copied().unwrap_or(Condition::InSync)
    }

    /// The condition of the topic's worst partition.
    pub(crate) fn worst(&self, topic: &str) -> Condition {
        let partitions = self.0.range(TopicPartition::new(topic, 0)..=TopicPartition::new(topic, i32::MAX));
        partitions.map(|(_, &condition)| condition).max().unwrap_or(Condition::InSync)
    }

    pub(crate) fn count(&self, condition: Condition) -> usize {
        self.0.values().filter(|&&it| it == condition).count()
    }
}

impl Survey {
    pub(crate) async fn take(cluster: &Cluster) -> Result<Self> {
        let metadata = cluster.metadata_once(None).await?;
        let description = cluster.any(async |broker| broker.describe_cluster(Role::Broker).await).await?;
        let (quorum, disks) = tokio::join!(quorum(cluster), cluster.log_dirs(&metadata));
        let mut survey = Self { description, metadata, quorum, disks, ailing: Ailing::default() };
        if survey.quorum.is_err() {
            survey.strike_off_unreachable();
        }
        survey.ailing = Ailing::find(cluster, &survey.metadata).await;
        Ok(survey)
    }

    /// Without a controller the metadata stands still, and goes on naming brokers that are gone.
    fn strike_off_unreachable(&mut self) {
        let gone: Vec<_> = self.disks.keys().copied().filter(|&id| self.is_unreachable(id)).collect();
        for partition in self.metadata.topics.values_mut().flat_map(|topic| &mut topic.partitions) {
            partition.leader.take_if(|leader| gone.contains(leader));
            partition.isr.retain(|id| !gone.contains(id));
        }
    }

    /// A word for a broker's state.
    pub(crate) fn state_of(&self, broker: &Node) -> (&'static str, Tone) {
        match broker.is_fenced {
            true => ("fenced", Tone::Bad),
            false if self.is_unreachable(broker.id) => ("unreachable", Tone::Bad),
            false => ("up", Tone::Good),
        }
    }

    /// Whether it counts as running, and yet did not answer.
    pub(crate) fn is_unreachable(&self, broker: NodeId) -> bool {
        let failure = self.disks.get(&broker).and_then(|disks| disks.as_ref().err());
        matches!(failure.and_then(|error| error.downcast_ref()), Some(AdminError::Client(_)))
    }

    pub(crate) fn brokers_up(&self) -> usize {
        self.description.nodes.iter().filter(|broker| self.state_of(broker).1 == Tone::Good).count()
    }

    fn disks_of(&self, broker: NodeId) -> &[LogDir] {
        self.disks.get(&broker).and_then(|disks| disks.as_deref().ok()).unwrap_or_default()
    }

    pub(crate) fn used_bytes(&self, broker: NodeId) -> Option<u64> {
        let used = self.disks_of(broker).iter().map(|dir| dir.replicas.iter().map(|(_, bytes)| bytes).sum::<u64>());
        used.reduce(|all, more| all + more)
    }

    /// Of its fullest disk, since that is the one that stops writes.
    pub(crate) fn free_bytes(&self, broker: NodeId) -> Option<u64> {
        self.disks_of(broker).iter().filter_map(|dir| dir.usable_bytes).min()
    }

    /// How many partitions a broker leads, and how many it has a replica of.
    pub(crate) fn load_of(&self, broker: NodeId) -> (usize, usize) {
        let partitions = || self.metadata.topics.values().flat_map(|topic| &topic.partitions);
        let led = partitions().filter(|partition| partition.leader == Some(broker)).count();
        (led, partitions().filter(|partition| partition.replicas.contains(&broker)).count())
    }

    /// The worst first. A warning is a loss of redundancy, and anything worse is felt by clients.
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut found = |tone, text| problems.push(Problem { tone, text });
        match &self.quorum {
            Err(cause) => found(Tone::Bad, format!("No active controller answers: {cause}")),
            Ok(quorum) => (quorum.voters.iter().filter(|voter| is_lagging(voter))).for_each(|voter| {
                found(Tone::Warning, format!("Voter {} is not keeping up with the quorum", voter.id))
            }),
        }
        for (condition, what) in [
            (Condition::Offline, "offline, with no leader"),
            (Condition::UnderMinIsr, "under min ISR, refusing writes with acks=all"),
            (Condition::UnderReplicated, "under-replicated"),
        ] {
            if let count @ 1.. = self.ailing.count(condition) {
                let verb = if count == 1 { "is" } else { "are" };
                found(condition.tone(), format!("{} {verb} {what}", units::count(count, "partition")));
            }
        }
        for broker in &self.description.nodes {
            if let (state, Tone::Bad) = self.state_of(broker) {
                found(Tone::Warning, format!("Broker {} at {} is {state}", broker.id, broker.address));
            }
            let directories = self.disks_of(broker.id).iter();
            directories.filter_map(|dir| diagnose_directory(broker.id, dir)).for_each(|text| found(Tone::Bad, text));
        }
        problems.sort_by_key(|problem| std::cmp::Reverse(problem.tone));
        problems
    }
}

/// Why a log directory rejects writes, if it does.
fn diagnose_directory(broker: NodeId, dir: &LogDir) -> Option<String> {
    let name = format!("Directory {} of broker {broker}", dir.path);
    if dir.is_offline {
        return Some(format!("{name} is offline"));
    }
    let (free_bytes, reserve_bytes) = (dir.usable_bytes?, compute_reserve_bytes(dir.total_bytes?));
    let (free, reserve) = (units::bytes(free_bytes), units::bytes(reserve_bytes));
    (free_bytes < reserve_bytes).then(|| format!("{name} has only {free} free, below its reserve of {reserve}"))
}

pub(crate) fn is_lagging(replica: &QuorumReplica) -> bool {
    replica.lag.is_none_or(|lag| lag > VOTER_LAG_MAX)
}

/// A word for the state of a cluster that has these problems.
pub(crate) fn verdict(problems: &[Problem]) -> (&'static str, Tone) {
    match problems.iter().map(|problem| problem.tone).max() {
        None => ("healthy", Tone::Good),
        Some(Tone::Bad) => ("critical", Tone::Bad),
        Some(_) => ("degraded", Tone::Warning),
    }
}

async fn quorum(cluster: &Cluster) -> Result<Quorum, String> {
    match timeout(CONTROLLER_PATIENCE, cluster.any(Connection::describe_quorum)).await {
        Ok(Err(error)) if cluster.may_pass(&error) => Err("the quorum may have lost its majority".to_owned()),
        Ok(quorum) => quorum.map_err(|error| format!("{error:#}")),
        Err(_) => Err("the quorum may have lost its majority".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn condition(replicas: i32, in_sync: i32, adding: usize, min_isr: usize) -> Condition {
        let (replicas, isr) = ((0..replicas).map(NodeId).collect(), (0..in_sync).map(NodeId).collect::<Vec<_>>());
        Condition::of(&Partition { leader: isr.first().copied(), replicas, isr }, adding, min_isr)
    }

    #[test]
    fn a_directory_below_its_reserve_is_a_problem() {
        for (total_mib, reserve_mib) in [(400_u64, 100_u64), (1024, 256), (10_240, 512), (102_400, 2048)] {
            let is_problem = |free_bytes| {
                let (total_bytes, usable_bytes) = (Some(total_mib << 20), Some(free_bytes));
                let dir = LogDir { path: "/d".into(), is_offline: false, total_bytes, usable_bytes, replicas: vec![] };
                diagnose_directory(NodeId(1), &dir).is_some()
            };
            assert!(is_problem((reserve_mib << 20) - 1) && !is_problem(reserve_mib << 20), "{total_mib} MiB");
        }
    }

    #[test]
    fn a_partition_is_judged_by_the_replicas_that_it_relies_on() {
        assert_eq!(condition(3, 2, 0, 2), Condition::UnderReplicated);
        assert_eq!(condition(3, 1, 0, 2), Condition::UnderMinIsr);
        assert_eq!(condition(3, 0, 0, 2), Condition::Offline);
        assert_eq!(condition(1, 1, 0, 2), Condition::InSync);
        assert_eq!(condition(2, 1, 1, 2), Condition::InSync);
    }
}
