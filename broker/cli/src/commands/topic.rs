//! `ottla topic`.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use ottla_client::admin::{Isolation, Metadata, NewTopic, OffsetQuery, Resource, Source};
use ottla_protocol::{ErrorCode, TopicPartition};
use tokio::time::{sleep, timeout};

use super::config;
use crate::cluster::{all_succeeded, only};
use crate::health::{Ailing, Condition};
use crate::options::key_value;
use crate::output::{Cell, Report, Table, row};
use crate::terminal::Consent;
use crate::{Cluster, units};

/// How long we wait for all brokers to show a change that has been made.
const SPREAD_MAX: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List topics
    #[command(alias = "ls")]
    List {
        /// Include the coordinators' topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets and own settings
    Describe { topic: String },
    /// Create a topic
    Create {
        topic: String,
        /// [default: the cluster's num.partitions]
        #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// [default: the cluster's default.replication.factor]
        #[arg(short, long, alias = "replication-factor", value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
        replicas: Option<i16>,
        /// A setting of the topic
        #[arg(short, long = "set", value_name = "KEY=VALUE", value_parser = key_value)]
        settings: Vec<(String, String)>,
        /// Succeed if it exists, whatever it is like
        #[arg(long)]
        if_not_exists: bool,
    },
    /// Add partitions; keys will then go to other partitions than before
    Grow {
        topic: String,
        /// How many it is to have in all
        #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: i32,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete topics and their records
    Delete {
        #[arg(required = true)]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) async fn run(command: Command, cluster: &Cluster) -> Result<Report> {
    match command {
        Command::List { internal } => list(cluster, internal).await,
        Command::Describe { topic } => describe(cluster, &topic).await,
        Command::Create { topic, partitions, replicas, settings, if_not_exists } => {
            let settings = settings.into_iter().collect();
            create(cluster, NewTopic { name: topic, partitions, replication_factor: replicas, settings }, if_not_exists)
                .await
        }
        Command::Grow { topic, partitions, consent } => grow(cluster, topic, partitions, &consent).await,
        Command::Delete { topics, consent } => delete(cluster, &topics, &consent).await,
    }
}

impl From<Condition> for Cell {
    fn from(condition: Condition) -> Self {
        Self::from(condition.name()).toned(condition.tone())
    }
}

async fn list(cluster: &Cluster, internal: bool) -> Result<Report> {
    let metadata = cluster.metadata(None).await?;
    let (sizes, ailing) = tokio::join!(cluster.sizes(&metadata), Ailing::find(cluster, &metadata));
    let rows = metadata.topics.iter().filter(|(_, topic)| internal || !topic.is_internal).map(|(name, topic)| {
        let partitions = (0..topic.partitions.len() as i32).map(|index| TopicPartition::new(name.as_str(), index));
        let size: Option<u64> = partitions.map(|partition| sizes.get(&partition)).sum();
        let replicas = topic.partitions.iter().map(|partition| partition.replicas.len()).min();
        row![name, topic.partitions.len(), replicas, size.map(Cell::bytes), ailing.worst(name)]
    });
    Ok(Table::new(&["topic", "partitions", "replicas", "size_bytes", "state"], rows).into())
}

async fn describe(cluster: &Cluster, topic: &str) -> Result<Report> {
    let metadata = cluster.topic(topic).await?;
    let offsets = |query| cluster.known_offsets(&metadata, metadata.partitions().map(|(name, _)| name), query);
    let (starts, ends) = (offsets(OffsetQuery::Start).await, offsets(OffsetQuery::End(Isolation::Uncommitted)).await);
    let (sizes, ailing) = tokio::join!(cluster.sizes(&metadata), Ailing::find(cluster, &metadata));
    let rows = metadata.partitions().map(|(name, it)| {
        let (start, end, size) = (starts.get(&name).copied(), ends.get(&name).copied(), sizes.get(&name).copied());
        row![name.index, it.leader, &it.replicas, &it.isr, start, end, size.map(Cell::bytes), ailing.condition(&name)]
    });
    let keys = &["partition", "leader", "replicas", "isr", "start", "end", "size_bytes", "state"];
    let report = Report::default()
        .field("topic", topic)
        .field("id", metadata.topics[topic].id.to_string())
        .table("partitions", Table::new(keys, rows));
    // Leave to describe a topic is not leave to see its settings.
    Ok(match config::settings(cluster, &Resource::Topic(topic.to_owned()), &[]).await {
        Ok(settings) => {
            report.table("settings", config::table(settings.iter().filter(|it| it.source == Source::Topic)))
        }
        Err(_) => report,
    })
}

async fn create(cluster: &Cluster, topic: NewTopic, if_not_exists: bool) -> Result<Report> {
    let topics = [topic];
    let name = &topics[0].name;
    let outcome = cluster.any(async |broker| Ok(only(broker.create_topics(&topics).await))).await?;
    if if_not_exists && outcome.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::TopicAlreadyExists)) {
        return Ok(Report::saying(format!("Topic {name} exists already."))
            .field("topic", name)
            .field("created", false));
    }
    outcome?;
    spread(cluster, std::slice::from_ref(name), |metadata| metadata.topics.contains_key(name)).await;
    Ok(Report::saying(format!("Created topic {name}.")).field("topic", name).field("created", true))
}

async fn grow(cluster: &Cluster, topic: String, total: i32, consent: &Consent) -> Result<Report> {
    let count = |metadata: &Metadata| metadata.topics.get(&topic).map_or(0, |topic| topic.partitions.len() as i32);
    let before = count(&cluster.topic(&topic).await?);
    anyhow::ensure!(
        total > before,
        "{topic} has {}, and their number can only rise",
        units::count(before as usize, "partition")
    );
    consent.ask(&format!("Grow {topic} from {before} to {total} partitions? Keys will go to other partitions."))?;
    cluster.any(async |broker| only(broker.grow_topics(&[(topic.clone(), total)]).await)).await?;
    spread(cluster, std::slice::from_ref(&topic), |metadata| count(metadata) >= total).await;
    Ok(Report::saying(format!("Topic {topic} has {total} partitions."))
        .field("topic", &topic)
        .field("partitions", total))
}

async fn delete(cluster: &Cluster, topics: &[String], consent: &Consent) -> Result<Report> {
    let metadata = cluster.metadata(Some(topics)).await?;
    let (names, ids): (Vec<_>, Vec<_>) = metadata.topics.iter().map(|(name, topic)| (name, topic.id)).unzip();
    let listed = units::list(&names, ", ");
    consent.ask(&format!("Delete {listed}, with all records?"))?;
    all_succeeded(&names, cluster.any(async |broker| broker.delete_topics(&ids).await).await?)?;
    spread(cluster, topics, |metadata| metadata.topics.is_empty()).await;
    Ok(Report::saying(format!("Deleted {listed}.")).field("deleted", Cell::list(names)))
}

/// Waits a moment for every broker to show a change, so that the next line of a script can rely on it.
async fn spread(cluster: &Cluster, topics: &[String], shows: impl Fn(&Metadata) -> bool) {
    let is_hidden =
        |metadata: &Metadata| metadata.refused.values().any(|&it| it == ErrorCode::TopicAuthorizationFailed);
    let all = async {
        let Ok(Metadata { brokers, .. }) = cluster.metadata_once(Some(&[])).await else { return };
        let each = brokers.values().map(async |address| {
            while let Ok(metadata) = cluster.at(address, async |broker| broker.metadata(Some(topics)).await).await
                && !shows(&metadata)
                && !is_hidden(&metadata)
            {
                sleep(Duration::from_millis(20)).await;
            }
        });
        join_all(each).await;
    };
    let _ = timeout(SPREAD_MAX, all).await;
}
