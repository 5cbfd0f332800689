//! Kafka's admin APIs as methods of a [`Connection`], in our own types.
//!
//! Each is put to the node that the connection reaches, once: whom to ask, and whether to try again, is the caller's
//! business. A call about many things has an [`Outcome`] for each, in the order in which they were given.

mod acls;
mod cluster;
mod configs;
mod groups;
mod offsets;
mod reassignments;
mod topics;
mod users;

use std::sync::Arc;

use ottla_protocol::messages::{BrokerId, TopicName};
use ottla_protocol::{ErrorCode, NodeId, StrBytes, TopicPartition, from_code, text};

pub use self::cluster::{ClusterDescription, LogDir, Node, Quorum, QuorumReplica, Role};
pub use self::configs::{ConfigEdit, Resource, Setting, Source};
pub use self::groups::{Group, GroupListing, Member};
pub use self::offsets::{Isolation, OffsetQuery};
pub use self::reassignments::{Election, Move, Reassignment};
pub use self::topics::{Metadata, NewTopic, Partition, Topic};
pub use self::users::ScramCredential;
use crate::{ClientError, Connection};

#[derive(Clone, Debug, thiserror::Error)]
pub enum AdminError {
    #[error(transparent)]
    Client(Arc<ClientError>),
    #[error("{code}{}", message.as_ref().map(|message| format!(": {message}")).unwrap_or_default())]
    Refused { code: ErrorCode, message: Option<String> },
    #[error("{0}")]
    Missing(&'static str),
}

pub type Outcome<T = ()> = Result<T, AdminError>;

impl AdminError {
    /// The code with which a node refused, if one did.
    pub fn code(&self) -> Option<ErrorCode> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }
}

impl From<ClientError> for AdminError {
    fn from(error: ClientError) -> Self {
        Self::Client(Arc::new(error))
    }
}

impl From<ErrorCode> for AdminError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused { code, message: None }
    }
}

/// Reads an error code and the message that goes with it.
pub fn check(code: i16, message: &Option<StrBytes>) -> Outcome {
    let message = || message.as_ref().filter(|message| !message.is_empty()).map(ToString::to_string);
    from_code(code).map_err(|code| AdminError::Refused { code, message: message() })
}

const UNANSWERED: AdminError = AdminError::Missing("the answer leaves it out");

impl Connection {
    /// The time that a request allows the node: half of our own patience, so that we hear why it ran out.
    pub fn allowance_ms(&self) -> i32 {
        (self.timeout() / 2).as_millis().try_into().unwrap_or(i32::MAX)
    }
}

/// Puts answers into the order of their questions, which Kafka does not keep.
fn in_order<K: Ord, T: Clone>(
    asked: impl IntoIterator<Item = K>,
    answers: impl IntoIterator<Item = (K, Outcome<T>)>,
) -> Vec<Outcome<T>> {
    let answers: std::collections::BTreeMap<_, _> = answers.into_iter().collect();
    asked.into_iter().map(|key| answers.get(&key).cloned().unwrap_or(Err(UNANSWERED))).collect()
}

/// Nests what is said of partitions under their topics, as the wire has it.
fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (TopicName, Vec<T>)> {
    let mut topics = std::collections::BTreeMap::<_, Vec<T>>::new();
    items.into_iter().for_each(|(partition, item)| topics.entry(partition.topic.clone()).or_default().push(item));
    topics.into_iter().map(|(name, items)| (topic_name(&name), items))
}

fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

fn partition_of(topic: &TopicName, index: i32) -> TopicPartition {
    TopicPartition::new(topic.as_str(), index)
}

fn node_ids(ids: &[BrokerId]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId::from).collect()
}

fn address_of(host: &str, port: i32) -> crate::Address {
    crate::Address::new(host, port.try_into().unwrap_or(0))
}
