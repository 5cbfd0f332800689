//! `KafkaCluster`: what holds for every node of a cluster.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Authorization, Join, KafkaClusterStatus, Listener, NetworkPolicy, Quantity, Tenant, Tls};

const LIFETIME_RULE: &str = "[self.certificateLifetime, self.caLifetime].all(it, duration(it) >= duration('20s'))";

/// What holds for every node of a cluster. The nodes themselves come from NodePools.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug)]
#[kube(
    group = "ottla.dev",
    version = "v1alpha1",
    kind = "KafkaCluster",
    doc = "A Kafka cluster run by Ottla.",
    namespaced,
    status = "KafkaClusterStatus",
    shortname = "okc",
    category = "ottla",
    validation = Rule::new(crate::NAME_RULE).message(crate::NAME_MESSAGE),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Brokers", type_ = "integer", json_path = ".status.brokers.ready"),
    printcolumn(name = "Balanced", type_ = "string", json_path = ".status.conditions[?(@.type==\"Balanced\")].status"),
    printcolumn(name = "Bootstrap", type_ = "string", json_path = ".status.listeners[0].bootstrapServers"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(extend("default" = {}))]
#[serde(rename_all = "camelCase")]
pub struct KafkaClusterSpec {
    /// The nodes' image. Defaults to the operator's choice when the cluster was created, whatever it is upgraded to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub image: Option<String>,

    /// Kafka's metadata.version, such as "4.3". It rises only when this does, and never falls: leave it until a new
    /// image has proved itself. A new cluster defaults to the newest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern(r"^[0-9]+\.[0-9]+(-IV[0-9]+)?$"))]
    pub metadata_version: Option<String>,

    /// Where clients connect. Defaults to one inside Kubernetes, with TLS and SCRAM. A change rolls the brokers.
    #[serde(default = "Listener::defaults")]
    #[schemars(length(min = 1, max = 8))]
    #[x_kube(
        validation = Rule::new("self.all(a, self.exists_one(b, b.name == a.name))").message("names must differ"),
        validation = Rule::new("self.all(a, self.exists_one(b, b.port == a.port))").message("ports must differ")
    )]
    pub listeners: Vec<Listener>,

    /// The certificate authorities, and how long certificates last.
    #[serde(default)]
    #[x_kube(validation = Rule::new(LIFETIME_RULE).message("a lifetime must be at least 20s"))]
    pub tls: Tls,

    /// Whether clients need ACLs.
    #[serde(default)]
    #[x_kube(validation = Rule::new("self == oldSelf").message("authorization cannot be changed"))]
    pub authorization: Authorization,

    /// The other namespaces whose KafkaTopics and KafkaUsers may refer to this cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub tenants: Vec<Tenant>,

    /// Which pods may reach the nodes.
    #[serde(default)]
    pub network_policy: NetworkPolicy,

    /// Makes the pools join a cluster that runs elsewhere. Remove it once the old nodes are stopped for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub join: Option<Join>,

    /// How many copies of a record are kept, and when a copy counts.
    #[serde(default)]
    pub durability: Durability,

    /// Kafka settings for every node, by their names in server.properties.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "crate::config::deserialize")]
    #[schemars(schema_with = "crate::config::build_schema")]
    pub config: BTreeMap<String, String>,

    /// Where each broker's rack comes from.
    #[serde(default)]
    pub rack: Rack,

    /// When and how fast the operator moves replicas.
    #[serde(default)]
    pub rebalance: Rebalance,

    /// Any change of this text restarts every node, one at a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub restart_token: Option<String>,

    /// Stops every node and keeps the volumes.
    #[serde(default)]
    pub hibernate: bool,

    /// The operator keeps reporting and renewing the nodes' certificates, and changes nothing else.
    #[serde(default)]
    pub paused: bool,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase")]
pub struct Durability {
    /// Replicas of a new topic and of internal topics. Starts as 3, or as the number of brokers if the cluster
    /// is created with fewer. A change leaves existing topics as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 9))]
    pub replication_factor: Option<i32>,

    /// In-sync replicas that a write with acks=all needs. Starts as 2, or as 1 with fewer than three replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 9))]
    pub min_in_sync_replicas: Option<i32>,

    /// With Fsync a replica counts once the record is on its disk; with Replicated, once it is in its page cache.
    #[serde(default)]
    pub mode: DurabilityMode,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default)]
pub enum DurabilityMode {
    #[default]
    Fsync,
    Replicated,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct Rack {
    /// The label of a broker's host that names its rack. Empty for no racks.
    #[schemars(length(max = 317))]
    pub topology_key: String,
}

impl Default for Rack {
    fn default() -> Self {
        Rack { topology_key: "topology.kubernetes.io/zone".into() }
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct Rebalance {
    /// Auto evens the brokers out whenever they drift apart, OnScale only when brokers come or go. Plan shows in the
    /// status what Auto would move. With Plan and Disabled, a broker that has replicas cannot be removed.
    pub mode: RebalanceMode,

    /// How far a broker may be from the mean before replicas move. They then move until it is half as far.
    #[schemars(range(min = 2, max = 100))]
    pub imbalance_percent: i32,

    /// The bytes that each broker may send, and receive, in a second for replicas that move.
    pub throttle_per_second: Quantity,
}

impl Default for Rebalance {
    fn default() -> Self {
        Rebalance { mode: RebalanceMode::Auto, imbalance_percent: 10, throttle_per_second: "50Mi".into() }
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum RebalanceMode {
    Auto,
    OnScale,
    Plan,
    Disabled,
}
