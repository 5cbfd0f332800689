//! A Kafka cluster that runs elsewhere, for the pools to take over.

use std::collections::BTreeMap;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const ADDRESS_PATTERN: &str = r"^([A-Za-z0-9][-A-Za-z0-9.]*|\[[0-9A-Fa-f:]+\]):[0-9]{1,5}$";

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, PartialEq)]
#[x_kube(
    validation = Rule::new("self.clusterId == oldSelf.clusterId").message("clusterId cannot be changed"),
    validation = Rule::new("self.listenerNames == oldSelf.listenerNames").message("listenerNames cannot be changed")
)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    /// The cluster's id.
    #[schemars(length(max = 22), pattern(r"^[-_A-Za-z0-9]{22}$"))]
    pub cluster_id: String,

    /// HOST:PORT of every one of its controllers.
    #[schemars(length(min = 1, max = 9), inner(length(max = 260), pattern(ADDRESS_PATTERN)))]
    pub controllers: Vec<String>,

    /// HOST:PORT of some of its brokers, on the listener that brokers use among themselves.
    #[schemars(length(min = 1, max = 9), inner(length(max = 260), pattern(ADDRESS_PATTERN)))]
    pub brokers: Vec<String>,

    /// A Secret with the tls.crt and tls.key of the authority that signed its nodes' certificates.
    #[schemars(length(max = 253), pattern(crate::DOMAIN_PATTERN))]
    pub ca_secret: String,

    /// The subjects of those certificates, such as "CN=kafka,O=example". They become super users.
    #[schemars(length(min = 1, max = 200), inner(length(max = 256), pattern(r"^[A-Za-z]+=[-A-Za-z0-9 =,._*]+$")))]
    pub node_subjects: Vec<String>,

    /// Its names for the listeners, where they are not ours in upper case. The keys are controller, replication and
    /// the names in listeners.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 10, "additionalProperties" = {
        "type": "string", "maxLength": 64, "pattern": "^[A-Z][-A-Z0-9_]*$"
    }))]
    pub listener_names: BTreeMap<String, String>,

    /// TakeOver moves every replica and vote to the pools. HandBack moves them to its own nodes, and stops the pools.
    #[serde(default)]
    pub direction: Direction,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum Direction {
    #[default]
    TakeOver,
    HandBack,
}
