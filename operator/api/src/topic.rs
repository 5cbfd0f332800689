//! `KafkaTopic`: a topic and its settings.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::KafkaTopicStatus;

const NAME_RULE: &str =
    "has(self.topicName) == has(oldSelf.topicName) && (!has(self.topicName) || self.topicName == oldSelf.topicName)";

/// A topic. The operator creates it or adopts it, and undoes changes that are made any other way.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug)]
#[kube(
    group = "ottla.dev",
    version = "v1alpha1",
    kind = "KafkaTopic",
    doc = "A topic in a KafkaCluster.",
    namespaced,
    status = "KafkaTopicStatus",
    shortname = "okt",
    category = "ottla",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Partitions", type_ = "integer", json_path = ".status.partitions"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicationFactor"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new(NAME_RULE).message("a topic cannot be renamed"))]
#[serde(rename_all = "camelCase")]
pub struct KafkaTopicSpec {
    /// The KafkaCluster.
    #[x_kube(validation = Rule::new("self == oldSelf").message("a topic cannot move to another cluster"))]
    pub cluster_ref: ClusterRef,

    /// The name in Kafka. Defaults to the resource's name. A tenant's must start with its prefix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249), pattern(r"^[a-zA-Z0-9._-]+$"))]
    #[x_kube(validation = Rule::new("!(self in ['.', '..']) && !self.startsWith('__')")
        .message("the names . and .. are illegal, and those that start with __ are Kafka's own"))]
    pub topic_name: Option<String>,

    /// At least as many as the topic has. If unset, a new topic gets the cluster's num.partitions and an existing one
    /// keeps its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub partitions: Option<i32>,

    /// A change moves data. If unset, a new topic gets the cluster's default and an existing one keeps its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 9))]
    pub replication_factor: Option<i32>,

    /// All of the topic's own settings, by Kafka's names. Any other is reset to the cluster's default.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "crate::config::deserialize")]
    #[schemars(schema_with = "crate::config::build_schema")]
    pub config: BTreeMap<String, String>,

    /// Whether the topic and its records stay or go when this resource is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

impl KafkaTopic {
    pub fn topic_name(&self) -> String {
        self.spec.topic_name.clone().unwrap_or_else(|| self.name_any())
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
pub struct ClusterRef {
    /// The KafkaCluster's name.
    #[schemars(length(min = 1, max = 40), pattern(r"^[a-z][-a-z0-9]*$"))]
    pub name: String,

    /// Defaults to this resource's. A cluster in another must list this one among its tenants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(crate::LABEL_PATTERN))]
    pub namespace: Option<String>,
}

impl ClusterRef {
    /// The cluster's namespace, for a reference that `referrer` holds.
    pub fn namespace_from(&self, referrer: &impl ResourceExt) -> String {
        self.namespace.clone().or_else(|| referrer.namespace()).unwrap_or_default()
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}
