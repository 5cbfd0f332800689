//! What the nodes themselves said.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ottla_metadata::MetadataVersion;
use ottla_protocol::{Address, DirectoryId, TopicId};

use crate::Edit;
use crate::retention::{RecordCount, RecordQuery};

/// A replica of the metadata log that trails the leader by more than this cannot be counted on for a majority.
const LAG_MAX: Duration = Duration::from_secs(2);

/// Each part, or why it could not be had.
#[derive(Clone)]
pub struct Live {
    pub quorum: Result<Quorum, String>,
    pub metadata: Result<Metadata, String>,
    /// The dynamic settings of each scope that answered.
    pub settings: BTreeMap<Scope, Settings>,
    /// By broker, the settings of the file that it started from.
    pub started: BTreeMap<i32, Settings>,
    /// By partition index, for the queries that were asked and answered.
    pub record_counts: BTreeMap<RecordQuery, Vec<RecordCount>>,
}

impl Live {
    pub fn unknown(why: &str) -> Live {
        Live {
            quorum: Err(why.into()),
            metadata: Err(why.into()),
            settings: [].into(),
            started: [].into(),
            record_counts: [].into(),
        }
    }
}

#[derive(Clone)]
pub struct Quorum {
    pub leader: i32,
    /// Where the leader answered.
    pub address: Address,
    pub voters: Vec<Replica>,
    /// Brokers are among them, and for some minutes so are nodes and volumes that have gone.
    pub observers: Vec<Replica>,
    /// The controllers that are registered.
    pub controllers: BTreeMap<i32, Address>,
    pub metadata_version: Option<MetadataVersion>,
    /// Whether eligible leader replicas are enabled (KIP-966).
    pub has_elr: bool,
}

#[derive(Clone, Copy)]
pub struct Replica {
    pub id: i32,
    pub directory: DirectoryId,
    /// The time since it had all that the leader had, if it ever did.
    pub lag: Option<Duration>,
}

#[derive(Clone)]
pub struct Metadata {
    pub cluster_id: String,
    /// All that are registered.
    pub brokers: Vec<Broker>,
    pub topics: BTreeMap<String, Topic>,
    /// Whether every unfenced broker told the sizes of its replicas.
    pub sized: bool,
}

#[derive(Clone)]
pub struct Broker {
    pub id: i32,
    /// On the listener between brokers.
    pub address: Address,
    pub rack: Option<String>,
    pub fenced: bool,
}

#[derive(Clone)]
pub struct Topic {
    pub id: TopicId,
    /// By index.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Default)]
pub struct Partition {
    pub leader: Option<i32>,
    /// During a move, both the old and the new.
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    pub adding: Vec<i32>,
    pub removing: Vec<i32>,
    /// Of its largest replica.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    Node(i32),
    Topic(String),
}

pub type Settings = BTreeMap<String, String>;

impl Quorum {
    pub(crate) fn voter(&self, id: i32) -> Option<&Replica> {
        self.voters.iter().find(|voter| voter.id == id)
    }

    /// The volume that a node runs on now, if it has caught up and has no vote.
    pub(crate) fn candidate(&self, id: i32) -> Option<&Replica> {
        let caught_up = self.observers.iter().filter(|observer| observer.id == id && observer.is_caught_up());
        let newest = caught_up.min_by_key(|observer| observer.lag)?;
        self.voter(id)
            .is_none_or(|voter| !voter.is_caught_up() && voter.directory != newest.directory)
            .then_some(newest)
    }
}

impl Replica {
    pub(crate) fn is_caught_up(&self) -> bool {
        self.lag.is_some_and(|lag| lag <= LAG_MAX)
    }
}

impl Metadata {
    pub(crate) fn broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.iter().find(|broker| broker.id == id)
    }

    /// Each with its topic's name and its index.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (&str, i32, &Partition)> {
        self.topics.iter().flat_map(|(name, topic)| {
            (0..).zip(&topic.partitions).map(move |(index, partition)| (name.as_str(), index, partition))
        })
    }

    pub(crate) fn count(&self, test: impl Fn(&Partition) -> bool) -> usize {
        self.partitions().filter(|(.., partition)| test(partition)).count()
    }
}

impl Partition {
    pub(crate) fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// Once any move has ended.
    pub(crate) fn factor(&self) -> usize {
        self.replicas.iter().filter(|id| !self.removing.contains(id)).count()
    }

    /// A replica that is still being added does not count.
    pub(crate) fn is_under_replicated(&self) -> bool {
        self.replicas.iter().any(|id| !self.isr.contains(id) && !self.adding.contains(id))
    }
}

impl Scope {
    /// What turns `found` into `wanted`. Of the keys that are not wanted, only those that are `ours` are deleted.
    pub(crate) fn edit(self, found: &Settings, wanted: &Settings, ours: impl Fn(&str) -> bool) -> Option<Edit> {
        let changed = wanted.iter().filter(|(key, value)| found.get(*key) != Some(value));
        let dropped = found.keys().filter(|key| !wanted.contains_key(*key) && ours(key));
        let values = changed.map(|(key, value)| (key.clone(), Some(value.clone())));
        let values: Vec<_> = values.chain(dropped.map(|key| (key.clone(), None))).collect();
        (!values.is_empty()).then_some(Edit { scope: self, values })
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Cluster => write!(f, "the cluster"),
            Scope::Node(id) => write!(f, "node {id}"),
            Scope::Topic(name) => write!(f, "topic {name}"),
        }
    }
}
