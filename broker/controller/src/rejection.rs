//! Why the controller refuses, and the code by which a client knows what to do next.

use ottla_metadata::MetadataVersion;
use ottla_protocol::{BrokerEpoch, ErrorCode, NodeId, TopicId};
use ottla_settings::SettingsError;

use crate::topics::{PARTITIONS_MAX, PARTITIONS_PER_REQUEST_MAX};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("This node is not the active controller.")]
    NotController,
    #[error("The request makes more records than one batch of the metadata log holds.")]
    TooLarge,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("The request names {0} more than once.")]
    Repeated(String),
    #[error("Authorization failed.")]
    Unauthorized(ErrorCode),
    #[error("The quota on creating and deleting partitions is used up.")]
    Throttled,

    #[error("The node belongs to cluster {0}.")]
    ForeignCluster(String),
    #[error("Another process is alive as broker {0}.")]
    BrokerAlive(NodeId),
    #[error("Broker {0} is not registered in epoch {1}.")]
    StaleBroker(NodeId, BrokerEpoch),
    #[error("Broker {0} is not registered.")]
    UnknownBroker(NodeId),
    #[error("The cluster has {feature} at level {level}, which the broker does not support.")]
    Feature { feature: String, level: i16 },
    #[error("{0}")]
    Registration(String),
    #[error("Controller {0} is not registered.")]
    UnknownController(NodeId),
    #[error("That needs metadata.version {0} or later.")]
    NeedsVersion(MetadataVersion),
    #[error("{feature} cannot be set to {level}: {why}.")]
    FeatureUpdate { feature: String, level: i16, why: String },

    #[error("Topic name {name:?} is not allowed: {why}.")]
    TopicName { name: String, why: String },
    #[error("Topic '{0}' already exists.")]
    TopicExists(String),
    #[error("Topic '{0}' does not exist.")]
    UnknownTopic(String),
    #[error("No topic has the id {0}.")]
    UnknownTopicId(TopicId),
    #[error("The topic has no partition {0}.")]
    UnknownPartition(i32),
    #[error("Topics cannot be deleted while delete.topic.enable is false.")]
    DeletionDisabled,
    #[error("A topic needs at least 1 partition, not {0}.")]
    PartitionCount(i32),
    #[error("The topic has {has} partitions and can only gain more, so {wanted} is too few.")]
    NoGrowth { has: i32, wanted: i32 },
    #[error("One request can create at most {PARTITIONS_PER_REQUEST_MAX} partitions.")]
    TooManyPartitions,
    #[error("A cluster can have at most {PARTITIONS_MAX} partitions.")]
    ClusterFull,
    #[error("The replication factor must be at least 1, not {0}.")]
    ReplicationFactor(i16),
    #[error("A replication factor of {wanted} needs {wanted} brokers, but the cluster has only {brokers}.")]
    TooFewBrokers { wanted: usize, brokers: usize },
    #[error("No broker is running that could lead a new partition.")]
    NoActiveBroker,
    #[error("The replica assignment is invalid: {0}.")]
    Assignment(String),
    #[error("The replication factor would change from {from} to {to}.")]
    FactorChange { from: usize, to: usize },
    #[error("The partition is not being reassigned.")]
    NotReassigning,
    #[error("The partition has the leader that this election would give it.")]
    ElectionNotNeeded,
    #[error("The preferred replica is not running, or not in sync.")]
    PreferredUnavailable,
    #[error("No replica of the partition is running.")]
    NoReplicaRunning,

    #[error("{0}")]
    Setting(#[from] SettingsError),
    #[error("{0}")]
    BrokerSetting(SettingsError),
    #[error("{key}: {problem}")]
    Config { key: String, problem: &'static str },

    #[error("No authorizer is configured: set authorizer.class.name.")]
    NoAuthorizer,
    #[error("{0}")]
    Credential(&'static str),
    #[error("The mechanism is neither SCRAM-SHA-256 nor SCRAM-SHA-512.")]
    Mechanism,
    #[error("The user has no credential for this mechanism.")]
    UnknownCredential,
    #[error("The request changes the user more than once.")]
    UserRepeated,
    #[error("{key}: {problem}")]
    Quota { key: String, problem: &'static str },

    #[error("The leader epoch has passed.")]
    StaleLeaderEpoch,
    #[error("The partition epoch has passed.")]
    StalePartitionEpoch,
    #[error("Broker {0} is fenced, is stopping or has restarted.")]
    IneligibleReplica(NodeId),
    #[error("The change was made, and another broker now leads.")]
    NewLeader,
}

impl Rejection {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NotController => ErrorCode::NotController,
            Self::TooLarge | Self::TooManyPartitions | Self::ClusterFull => ErrorCode::PolicyViolation,
            Self::Malformed(_) | Self::Repeated(_) | Self::Quota { .. } => ErrorCode::InvalidRequest,
            Self::Unauthorized(code) => *code,
            Self::Throttled => ErrorCode::ThrottlingQuotaExceeded,
            Self::NoAuthorizer => ErrorCode::SecurityDisabled,
            Self::Credential(_) => ErrorCode::UnacceptableCredential,
            Self::Mechanism => ErrorCode::UnsupportedSaslMechanism,
            Self::UnknownCredential => ErrorCode::ResourceNotFound,
            Self::UserRepeated => ErrorCode::DuplicateResource,
            Self::ForeignCluster(_) => ErrorCode::InconsistentClusterId,
            Self::BrokerAlive(_) => ErrorCode::DuplicateBrokerRegistration,
            Self::StaleBroker(..) => ErrorCode::StaleBrokerEpoch,
            Self::UnknownBroker(_) => ErrorCode::BrokerIdNotRegistered,
            Self::UnknownController(_) => ErrorCode::ControllerIdNotRegistered,
            Self::Feature { .. } | Self::NeedsVersion(_) => ErrorCode::UnsupportedVersion,
            Self::Registration(_) => ErrorCode::InvalidRegistration,
            Self::TopicName { .. } => ErrorCode::InvalidTopicException,
            Self::TopicExists(_) => ErrorCode::TopicAlreadyExists,
            Self::UnknownTopic(_) | Self::UnknownPartition(_) => ErrorCode::UnknownTopicOrPartition,
            Self::UnknownTopicId(_) => ErrorCode::UnknownTopicId,
            Self::DeletionDisabled => ErrorCode::TopicDeletionDisabled,
            Self::PartitionCount(_) | Self::NoGrowth { .. } => ErrorCode::InvalidPartitions,
            Self::ReplicationFactor(_)
            | Self::TooFewBrokers { .. }
            | Self::NoActiveBroker
            | Self::FactorChange { .. } => ErrorCode::InvalidReplicationFactor,
            Self::Assignment(_) => ErrorCode::InvalidReplicaAssignment,
            Self::NotReassigning => ErrorCode::NoReassignmentInProgress,
            Self::ElectionNotNeeded => ErrorCode::ElectionNotNeeded,
            Self::PreferredUnavailable => ErrorCode::PreferredLeaderNotAvailable,
            Self::NoReplicaRunning => ErrorCode::EligibleLeadersNotAvailable,
            Self::BrokerSetting(_) => ErrorCode::InvalidRequest,
            Self::Setting(_) | Self::Config { .. } => ErrorCode::InvalidConfig,
            Self::StaleLeaderEpoch => ErrorCode::FencedLeaderEpoch,
            Self::NewLeader => ErrorCode::NewLeaderElected,
            Self::StalePartitionEpoch | Self::FeatureUpdate { .. } => ErrorCode::InvalidUpdateVersion,
            Self::IneligibleReplica(_) => ErrorCode::IneligibleReplica,
        }
    }
}

/// The items that occur more than once.
pub(crate) fn repeated<T: Ord>(items: impl IntoIterator<Item = T>) -> std::collections::BTreeSet<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().filter_map(|item| seen.replace(item)).collect()
}
