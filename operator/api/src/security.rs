//! A cluster's certificates, ACLs, tenants and network policy.

use std::borrow::Cow;

use k8s_openapi::jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Quantity, Quotas};

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct Tls {
    /// A Secret with the tls.crt and tls.key of an authority of yours, and its root as ca.crt if it is an intermediate.
    /// It signs what clients see and show, and opens no port between nodes. Defaults to one that the operator makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(crate::DOMAIN_PATTERN))]
    pub ca_secret: Option<String>,

    /// Any change of this text replaces the authorities that the operator made, and their keys, also if they are lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub replace_token: Option<String>,

    /// Of the certificates of nodes and users. Each is renewed when a third is left.
    pub certificate_lifetime: Period,

    /// Of an authority that the operator makes. It is replaced when a third is left.
    pub ca_lifetime: Period,

    /// How long users' certificates from a replaced authority are still accepted.
    pub ca_overlap: Period,
}

impl Default for Tls {
    fn default() -> Self {
        Tls {
            ca_secret: None,
            replace_token: None,
            certificate_lifetime: Period("8760h".into()),
            ca_lifetime: Period("87600h".into()),
            ca_overlap: Period("720h".into()),
        }
    }
}

/// Such as `90s`, `30m` or `720h`.
#[derive(Serialize, Deserialize, Clone, Debug)]
pub struct Period(String);

impl Period {
    /// What is not a period, which no schema admits, counts as zero.
    pub fn duration(&self) -> SignedDuration {
        self.0.parse().unwrap_or_default()
    }
}

impl JsonSchema for Period {
    fn schema_name() -> Cow<'static, str> {
        "Period".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "maxLength": 7, "pattern": "^[0-9]{1,6}[smh]$" })
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(default)]
pub struct Authorization {
    /// If so, what no ACL allows is denied. If not, whoever can connect can do anything.
    pub enabled: bool,
}

impl Default for Authorization {
    fn default() -> Self {
        Authorization { enabled: true }
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
pub struct Tenant {
    /// The namespace's name.
    #[schemars(length(max = 63), pattern(crate::LABEL_PATTERN))]
    pub namespace: String,

    /// What its topics, groups and transactional ids must start with. Defaults to the namespace's name and a dot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100), pattern(r"^[a-zA-Z0-9][a-zA-Z0-9._-]*$"))]
    pub prefix: Option<String>,

    /// What its KafkaTopics and KafkaUsers may ask for. One that asks for more stalls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<TenantLimits>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
pub struct TenantLimits {
    /// The partitions of all topics with its prefix together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 10_000_000))]
    pub partitions: Option<i32>,

    /// The highest retention.ms, such as 168h. Each KafkaTopic must then set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<Period>,

    /// The highest retention.bytes, which is per partition. Each KafkaTopic must then set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention_bytes: Option<Quantity>,

    /// The highest quotas of each KafkaUser, and the defaults of one that sets none.
    #[serde(default)]
    pub quotas: Quotas,
}

impl Tenant {
    pub fn prefix(&self) -> String {
        self.prefix.clone().unwrap_or_else(|| format!("{}.", self.namespace))
    }
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase", default)]
pub struct NetworkPolicy {
    /// Whether the operator makes a NetworkPolicy, which keeps the ports between nodes to the nodes and the operator.
    pub enabled: bool,

    /// The namespaces, beside the cluster's own, whose pods may read the nodes' metrics.
    #[schemars(length(max = 32), inner(length(max = 63), pattern(crate::LABEL_PATTERN)))]
    pub metrics_namespaces: Vec<String>,
}

impl Default for NetworkPolicy {
    fn default() -> Self {
        NetworkPolicy { enabled: true, metrics_namespaces: vec!["monitoring".into()] }
    }
}
