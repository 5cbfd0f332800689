//! Asks the nodes about themselves.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use ottla_client::admin::{AdminError, LogDir, Outcome, QuorumReplica, Role, Setting, Source};
use ottla_client::{Address, Connection};
use ottla_metadata::MetadataVersion;
use ottla_metadata::features::{ELR_VERSION, METADATA_VERSION};
use ottla_operator_plan::Endpoint;
use ottla_operator_plan::live::{Broker, Live, Metadata, Partition, Quorum, Replica, Scope, Settings, Topic};
use ottla_protocol::{LeaderEpoch, NodeId, TopicPartition};
use tokio::time::timeout;

use super::{Kafka, TOPICS_PER_REQUEST, resource, summary};

/// A frozen node may accept a connection and then say nothing.
const NODE_TIMEOUT: Duration = Duration::from_secs(3);

/// What only a node itself knows.
struct NodeReport {
    id: i32,
    settings: Vec<Setting>,
    /// Of a broker whose disks answer.
    directories: Option<Vec<LogDir>>,
}

impl Kafka {
    /// `topics` are those whose settings are wanted.
    pub(crate) async fn live(&self, topics: &[String]) -> Live {
        let (quorum, described, mut reports) =
            tokio::join!(self.quorum(), self.topics(topics), self.nodes(&self.endpoints.nodes));
        let (metadata, settings) = match described {
            Ok((metadata, settings)) => (Ok(metadata), settings),
            Err(why) => (Err(why), BTreeMap::new()),
        };
        let mut live = Live { quorum, metadata, settings, started: BTreeMap::new(), record_counts: BTreeMap::new() };
        if self.endpoints.has_foreign {
            let brokers = live.metadata.iter().flat_map(|metadata| &metadata.brokers);
            let others = brokers.filter(|it| !it.fenced && self.endpoints.nodes.iter().all(|ours| ours.id != it.id));
            let others: Vec<_> =
                others.map(|it| Endpoint { id: it.id, address: it.address.clone(), is_broker: true }).collect();
            reports.extend(self.nodes(&others).await);
        }
        for report in &reports {
            live.settings.insert(Scope::Node(report.id), from_source(&report.settings, Source::Node));
            live.started.insert(report.id, from_source(&report.settings, Source::File));
        }
        if let Ok(metadata) = &mut live.metadata {
            note_sizes(metadata, &reports);
        }
        live
    }

    /// The metadata without sizes, and the settings of the cluster and of `topics`.
    pub(crate) async fn topics(&self, topics: &[String]) -> Result<(Metadata, BTreeMap<Scope, Settings>), String> {
        let ask = |mut connection| async move {
            let metadata = metadata(&mut connection).await?;
            let existing = topics.iter().filter(|topic| metadata.topics.contains_key(*topic));
            let scopes: Vec<_> = existing.cloned().map(Scope::Topic).chain([Scope::Cluster]).collect();
            Ok((metadata, settings(&mut connection, &scopes).await?))
        };
        self.ask_a_broker(ask).await
    }

    /// Only the leader answers without an error.
    pub(super) async fn quorum(&self) -> Result<Quorum, String> {
        let answers = self.endpoints.controllers.iter().map(|address| async move {
            let answer =
                timeout(NODE_TIMEOUT, async { quorum(&mut self.connect(address).await?, address).await }).await;
            answer.unwrap_or(Err(AdminError::Missing("no answer"))).map_err(|error| format!("{address}: {error}"))
        });
        let (leaders, failures): (Vec<_>, Vec<_>) = join_all(answers).await.into_iter().partition(Result::is_ok);
        // One that was deposed may not know it yet.
        let newest = leaders.into_iter().flatten().max_by_key(|(epoch, _)| *epoch);
        let failures: Vec<_> = failures.into_iter().filter_map(Result::err).collect();
        newest.map(|(_, quorum)| quorum).ok_or_else(|| summary("controller", &failures))
    }

    /// Of those that answer.
    async fn nodes(&self, nodes: &[Endpoint]) -> Vec<NodeReport> {
        let reports = nodes.iter().map(|node| timeout(NODE_TIMEOUT, self.node(node)));
        join_all(reports).await.into_iter().flatten().flatten().collect()
    }

    async fn node(&self, node: &Endpoint) -> Outcome<NodeReport> {
        let mut connection = self.connect(&node.address).await?;
        let settings = connection.describe_configs(&[resource(&Scope::Node(node.id))], &[]).await?.remove(0)?;
        let directories = if node.is_broker { connection.log_dirs().await.ok() } else { None };
        Ok(NodeReport { id: node.id, settings, directories })
    }
}

async fn quorum(connection: &mut Connection, address: &Address) -> Outcome<(LeaderEpoch, Quorum)> {
    let described = connection.describe_quorum().await?;
    let registered = connection.describe_cluster(Role::Controller).await?;
    let replicas = |replicas: &[QuorumReplica]| {
        replicas.iter().map(|it| Replica { id: it.id.0, directory: it.directory, lag: it.lag }).collect()
    };
    let features = &connection.api_versions().finalized_features;
    let get_level = |name: &str| features.iter().find(|it| &*it.name == name).map(|it| it.max_version_level);
    let quorum = Quorum {
        leader: described.leader.0,
        address: address.clone(),
        voters: replicas(&described.voters),
        observers: replicas(&described.observers),
        controllers: registered.nodes.into_iter().map(|node| (node.id.0, node.address)).collect(),
        metadata_version: get_level(METADATA_VERSION).map(MetadataVersion),
        has_elr: get_level(ELR_VERSION) > Some(0),
    };
    Ok((described.epoch, quorum))
}

async fn metadata(connection: &mut Connection) -> Outcome<Metadata> {
    // Metadata alone shows a moving partition as one with more replicas, so a move that begins or ends around that
    // request must be caught on either side.
    let mut moves = connection.reassignments().await?;
    let described = connection.metadata(None).await?;
    moves.extend(connection.reassignments().await?);
    let cluster = connection.describe_cluster(Role::Broker).await?;

    let topics = described.topics.into_iter().map(|(name, topic)| {
        let partitions = topic.partitions.iter().map(|partition| Partition {
            leader: partition.leader.map(|id| id.0),
            replicas: ids(&partition.replicas),
            isr: ids(&partition.isr),
            ..Partition::default()
        });
        (name, Topic { id: topic.id, partitions: partitions.collect() })
    });
    let brokers = cluster.nodes.into_iter();
    let brokers = brokers.map(|it| Broker { id: it.id.0, address: it.address, rack: it.rack, fenced: it.is_fenced });
    let mut metadata =
        Metadata { cluster_id: cluster.id, brokers: brokers.collect(), topics: topics.collect(), sized: false };
    for ongoing in &moves {
        if let Some(partition) = partition_mut(&mut metadata, &ongoing.partition) {
            (partition.adding, partition.removing) = (ids(&ongoing.adding), ids(&ongoing.removing));
        }
    }
    Ok(metadata)
}

fn note_sizes(metadata: &mut Metadata, reports: &[NodeReport]) {
    let directories = reports.iter().flat_map(|report| report.directories.iter().flatten());
    for (replica, bytes) in directories.flat_map(|directory| &directory.replicas) {
        if let Some(partition) = partition_mut(metadata, replica) {
            partition.bytes = partition.bytes.max(*bytes);
        }
    }
    let has_told = |id| reports.iter().any(|report| report.id == id && report.directories.is_some());
    metadata.sized = metadata.brokers.iter().all(|broker| broker.fenced || has_told(broker.id));
}

/// Leaves out a scope that the node refuses, such as a topic that has just gone.
async fn settings(connection: &mut Connection, scopes: &[Scope]) -> Outcome<BTreeMap<Scope, Settings>> {
    let mut found = BTreeMap::new();
    for scopes in scopes.chunks(TOPICS_PER_REQUEST) {
        let outcomes = connection.describe_configs(&Vec::from_iter(scopes.iter().map(resource)), &[]).await?;
        for (scope, outcome) in scopes.iter().zip(outcomes) {
            found.extend(outcome.map(|all| (scope.clone(), from_source(&all, resource(scope).own_source()))));
        }
    }
    Ok(found)
}

fn from_source(settings: &[Setting], source: Source) -> Settings {
    let settings = settings.iter().filter(|setting| setting.source == source);
    settings.filter_map(|setting| Some((setting.name.clone(), setting.value.clone()?))).collect()
}

fn partition_mut<'a>(metadata: &'a mut Metadata, partition: &TopicPartition) -> Option<&'a mut Partition> {
    metadata.topics.get_mut(&*partition.topic)?.partitions.get_mut(usize::try_from(partition.index).ok()?)
}

fn ids(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}
