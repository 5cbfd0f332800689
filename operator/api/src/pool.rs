//! `NodePool`: a group of like nodes.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, LocalObjectReference, PodSecurityContext, Toleration};
use kube::{CustomResource, KubeSchema};
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};

use crate::{NodePoolStatus, Quantity};

const CLASS_RULE: &str = "has(self.storageClassName) == has(oldSelf.storageClassName) \
    && (!has(self.storageClassName) || self.storageClassName == oldSelf.storageClassName)";

/// Nodes with the same roles, storage and resources. They run as one StatefulSet of the pool's name.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[kube(
    group = "ottla.dev",
    version = "v1alpha1",
    kind = "NodePool",
    doc = "A group of like nodes in a KafkaCluster.",
    namespaced,
    status = "NodePoolStatus",
    shortname = "onp",
    category = "ottla",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    validation = Rule::new(crate::NAME_RULE).message(crate::NAME_MESSAGE),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Roles", type_ = "string", json_path = ".spec.roles"),
    printcolumn(name = "Desired", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!('broker' in self.roles) || (has(self.storage) && has(self.storage.size))")
    .message("a pool of brokers needs storage.size"))]
#[serde(rename_all = "camelCase")]
pub struct NodePoolSpec {
    /// The KafkaCluster, in the same namespace.
    #[schemars(length(min = 1, max = 40))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("a pool cannot move to another cluster"))]
    pub cluster: String,

    /// broker, controller or both.
    #[schemars(length(min = 1, max = 2), extend("x-kubernetes-list-type" = "set"))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("roles cannot be changed"))]
    pub roles: Vec<Role>,

    /// The number of nodes. When it falls, the nodes with the highest ids hand over their replicas and votes, and go.
    #[serde(default = "three")]
    #[schemars(range(min = 0, max = 200))]
    pub replicas: i32,

    /// Each node's volume, which outlives the pool and the cluster.
    #[serde(default)]
    #[x_kube(
        validation = Rule::new(CLASS_RULE).message("a volume cannot change its class: add a pool and delete this one")
    )]
    pub storage: Storage,

    /// Each node's CPU and memory. Defaults to a request of 250m. Unless memory is given, its request and limit are both
    /// 1Gi for a broker and 512Mi for a controller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,

    /// Kafka settings for this pool's nodes. They win over the cluster's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "crate::config::deserialize")]
    #[schemars(schema_with = "crate::config::build_schema")]
    pub config: BTreeMap<String, String>,

    /// Where and how the pods run.
    #[serde(default)]
    pub pod: PodOptions,
}

impl NodePoolSpec {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }
}

fn three() -> i32 {
    3
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Broker,
    Controller,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// Required for brokers. Defaults to 10Gi for a pool of controllers alone. It can grow if the class allows,
    /// and can fall only as far as the size that the volumes have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,

    /// Defaults to the default StorageClass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub storage_class_name: Option<String>,
}

impl Storage {
    pub fn size(&self) -> Quantity {
        self.size.clone().unwrap_or_else(|| "10Gi".into())
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Resources {
    /// As a container's requests.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,

    /// As a container's limits.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = RecursiveTransform(bound_int32))]
pub struct PodOptions {
    /// The operator's own labels win over these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,

    /// As a pod's annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,

    /// As a pod's nodeSelector.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,

    /// As a pod's tolerations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,

    /// As a pod's affinity. A podAntiAffinity replaces the rules that spread nodes over hosts and zones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,

    /// As a pod's priorityClassName.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,

    /// As a pod's imagePullSecrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,

    /// Replaces the default user, group and fsGroup of 65532. An empty one leaves the ids to the platform.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub security_context: Option<PodSecurityContext>,
}

/// The API server does not hold a custom resource to `format: int32`.
fn bound_int32(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format == "int32") {
        schema.insert("minimum".into(), i32::MIN.into());
        schema.insert("maximum".into(), i32::MAX.into());
    }
}
