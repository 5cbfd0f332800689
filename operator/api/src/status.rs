//! What the operator reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
// Without this default, GitOps tools take an object that the operator has not seen for a healthy one.
#[schemars(extend("default" = { "observedGeneration": -1 }))]
pub struct KafkaClusterStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,

    /// Kafka's cluster id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,

    /// The metadata.version in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata_version: Option<String>,

    /// The defaults for topics.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub durability: Option<Replication>,

    /// Brokers that serve clients, against those declared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brokers: Option<BrokerCounts>,

    /// The controllers' quorum; absent while it has no leader.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quorum: Option<QuorumStatus>,

    /// The health of all partitions; absent while no broker answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<PartitionCounts>,

    /// The moves that were left when the last batch began, or that rebalance.mode holds back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebalance: Option<RebalanceStatus>,

    /// The address for clients, by listener.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<ListenerStatus>,

    /// When the first of the nodes' certificates and their authorities expires, unless it is renewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificates_expire_at: Option<Time>,

    /// The namespace of the operator, whose Lease shows whether this status is current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator_namespace: Option<String>,

    /// Ready, Reconciling, Stalled, Available, Degraded, Balanced, CertificatesValid, FailureDomainShared and
    /// DrainUnsafe; SettingsIgnored when a setting has no effect.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Replication {
    pub replication_factor: i32,
    pub min_in_sync_replicas: i32,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub struct BrokerCounts {
    pub ready: i32,
    pub desired: i32,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct QuorumStatus {
    pub leader: i32,
    pub voters: Vec<i32>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct PartitionCounts {
    pub total: i32,
    pub offline: i32,
    pub under_replicated: i32,
    pub moving: i32,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct RebalanceStatus {
    /// Partitions that get other replicas or another preferred leader.
    pub partitions: i32,
    /// What there is to copy.
    pub mebibytes: i64,
    /// The first moves.
    pub moves: Vec<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct ListenerStatus {
    pub name: String,
    pub bootstrap_servers: String,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = { "observedGeneration": -1 }))]
pub struct NodePoolStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,

    /// The id of the pool's first node. A pod's name ends in its node's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_node_id: Option<i32>,

    /// Pods that exist.
    #[serde(default)]
    pub replicas: i32,

    /// Pods that are ready.
    #[serde(default)]
    pub ready_replicas: i32,

    /// Pods that run the current image, resources and settings.
    #[serde(default)]
    pub updated_replicas: i32,

    /// Each node that has a pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeStatus>,

    /// Selects the pool's pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,

    /// Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = { "observedGeneration": -1 }))]
pub struct KafkaTopicStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,

    /// Kafka's id of the topic that this resource manages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic_id: Option<String>,

    /// The partitions that the topic has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partitions: Option<i32>,

    /// The replicas that its first partition has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replication_factor: Option<i32>,

    /// Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct NodeStatus {
    /// Kafka's node id.
    pub id: i32,

    /// Serving, Fenced, Lagging, Starting, Stopping or Failed.
    pub state: String,

    /// A broker's rack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rack: Option<String>,

    /// The partitions that a broker holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,

    /// The partitions that a broker leads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaders: Option<i32>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("default" = { "observedGeneration": -1 }))]
pub struct KafkaUserStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,

    /// The user as Kafka's ACLs and logs name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,

    /// The Secret with all that a client needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_name: Option<String>,

    /// Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
