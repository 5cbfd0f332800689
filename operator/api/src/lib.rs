//! Ottla's custom resources, `ottla.dev/v1alpha1`.
//!
//! Doc comments here become the text of `kubectl explain`. Rules about one object are CEL rules, so the API server
//! refuses a bad one at once; rules that span objects belong to the planner. Whatever the schema admits must
//! deserialize, because one object that does not would stop the operator's watch for all.

#![allow(unreachable_pub, reason = "deriving KubeSchema makes a private copy of each public struct")]
#![allow(clippy::duplicated_attributes, reason = "it takes two printer columns of one type for a repetition")]

mod cluster;
mod config;
mod join;
mod listener;
mod pool;
mod quantity;
mod security;
mod status;
mod topic;
mod user;

use std::fmt::Debug;

use kube::Resource;
use kube::core::NamespaceResourceScope;
use serde::de::DeserializeOwned;

pub use self::cluster::{Durability, DurabilityMode, KafkaCluster, KafkaClusterSpec, Rack, Rebalance, RebalanceMode};
pub use self::join::{Direction, Join};
pub use self::listener::{Authentication, ExternalTrafficPolicy, GatewayRef, IpFamilyPolicy, Listener, ListenerType};
pub use self::pool::{NodePool, NodePoolSpec, PodOptions, Resources, Role, Storage};
pub use self::quantity::Quantity;
pub use self::security::{Authorization, NetworkPolicy, Period, Tenant, TenantLimits, Tls};
pub use self::status::{
    BrokerCounts, KafkaClusterStatus, KafkaTopicStatus, KafkaUserStatus, ListenerStatus, NodePoolStatus, NodeStatus,
    PartitionCounts, QuorumStatus, RebalanceStatus, Replication,
};
pub use self::topic::{ClusterRef, DeletionPolicy, KafkaTopic, KafkaTopicSpec};
pub use self::user::{
    Access, AccessRole, AclOperation, AclResource, AclRule, Credential, Effect, KafkaUser, KafkaUserSpec, Pattern,
    Quotas, SecretKeyRef, UserAuthentication,
};

/// A kind whose objects can be read from a namespace.
pub trait Namespaced:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned> Namespaced
    for K
{
}

/// Leaves room for suffixes in the 63 characters that Service names and labels may have.
const NAME_RULE: &str = "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')";
const NAME_MESSAGE: &str = "the name must start with a letter and have at most 40 of a-z, 0-9 and '-'";
/// A namespace's name.
const LABEL_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
/// A Secret's name, or a host's.
const DOMAIN_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
