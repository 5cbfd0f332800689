//! `KafkaUser`: a principal with its credentials, ACLs and quotas.

use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterRef, KafkaUserStatus, Quantity};

const SECRET_RULE: &str = "has(self.secretName) == has(oldSelf.secretName) \
    && (!has(self.secretName) || self.secretName == oldSelf.secretName)";

/// A client's identity and rights. The operator puts all that the client needs in a Secret beside it.
#[derive(CustomResource, KubeSchema, Serialize, Deserialize, Clone, Debug)]
#[kube(
    group = "ottla.dev",
    version = "v1alpha1",
    kind = "KafkaUser",
    doc = "A user of a KafkaCluster.",
    namespaced,
    status = "KafkaUserStatus",
    shortname = "oku",
    category = "ottla",
    selectable = ".spec.clusterRef.name",
    // A dot sets a tenant's namespace off in a principal, so no name may have one.
    validation = Rule::new(crate::NAME_RULE).message(crate::NAME_MESSAGE),
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.clusterRef.name"),
    printcolumn(name = "Principal", type_ = "string", json_path = ".status.principal"),
    printcolumn(name = "Secret", type_ = "string", json_path = ".status.secretName"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new(SECRET_RULE).message("secretName cannot be changed"))]
#[serde(rename_all = "camelCase")]
pub struct KafkaUserSpec {
    /// The KafkaCluster.
    #[x_kube(validation = Rule::new("self == oldSelf").message("a user cannot move to another cluster"))]
    pub cluster_ref: ClusterRef,

    /// How the user proves who it is.
    #[serde(default)]
    pub authentication: UserAuthentication,

    /// The listener that the Secret points to. Defaults to the first with the user's kind of authentication.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15))]
    pub listener: Option<String>,

    /// What the user may produce to and consume from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200))]
    pub access: Vec<Access>,

    /// Further ACLs, in Kafka's own terms. The user has none but these and those of access.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 200))]
    pub acls: Vec<AclRule>,

    /// Limits on each broker, for all of the user's clients together.
    #[serde(default)]
    pub quotas: Quotas,

    /// The Secret to make. Defaults to the resource's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(crate::DOMAIN_PATTERN))]
    pub secret_name: Option<String>,
}

impl KafkaUser {
    pub fn secret_name(&self) -> String {
        self.spec.secret_name.clone().unwrap_or_else(|| self.name_any())
    }
}

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug, Default)]
#[x_kube(
    validation = Rule::new("self.type == oldSelf.type").message("the type is part of the principal, and cannot be changed"),
    validation = Rule::new("!has(self.passwordSecretRef) || self.type == 'ScramSha512'")
        .message("only ScramSha512 has a password")
)]
#[serde(rename_all = "camelCase")]
pub struct UserAuthentication {
    /// A password, or a certificate from the cluster's authority.
    #[serde(default, rename = "type")]
    pub kind: Credential,

    /// A password of your own, in this namespace. Defaults to a random one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_secret_ref: Option<SecretKeyRef>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum Credential {
    #[default]
    ScramSha512,
    #[serde(rename = "MutualTLS")]
    MutualTls,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(crate::DOMAIN_PATTERN))]
    pub name: String,

    /// The key in it.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug)]
#[x_kube(
    validation = Rule::new("has(self.topic) != has(self.topicPrefix)").message("give either topic or topicPrefix"),
    validation = Rule::new("self.role == 'Consumer' || !has(self.group)").message("only a Consumer has a group"),
    validation = Rule::new("self.role == 'Producer' || !has(self.transactionalIdPrefix)")
        .message("only a Producer has transactional ids")
)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// A Producer may write and a Consumer may read. Both may see the topic and its settings.
    pub role: AccessRole,

    /// One topic, or * for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249), pattern(r"^([a-zA-Z0-9._-]+|\*)$"))]
    pub topic: Option<String>,

    /// All topics that start with this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 249), pattern(r"^[a-zA-Z0-9._-]+$"))]
    pub topic_prefix: Option<String>,

    /// The group that a Consumer may join and commit offsets for, or * for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub group: Option<String>,

    /// A Producer may use the transactional ids that start with this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub transactional_id_prefix: Option<String>,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum AccessRole {
    Producer,
    Consumer,
}

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug)]
#[x_kube(
    validation = Rule::new("self.resource == 'Cluster' ? !has(self.name) && self.pattern == 'Literal' : has(self.name)")
        .message("a Cluster has no name or pattern, and any other resource needs a name"),
    validation = Rule::new("self.resource != 'Cluster' || self.effect == 'Deny' || !('All' in self.operations)")
        .message("All on the Cluster would let a client act as a broker: name the operations")
)]
pub struct AclRule {
    /// The kind of resource.
    pub resource: AclResource,

    /// The resource's name, or * for all of its kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 249))]
    pub name: Option<String>,

    /// Whether name is the whole name or its start.
    #[serde(default)]
    pub pattern: Pattern,

    /// Kafka's operations, but for ClusterAction, which is the nodes' own.
    #[schemars(length(min = 1, max = 10))]
    pub operations: Vec<AclOperation>,

    /// A Deny wins over any Allow.
    #[serde(default)]
    pub effect: Effect,
}

// The discriminants of these four are Kafka's codes.

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum AclResource {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum Pattern {
    #[default]
    Literal = 3,
    Prefixed = 4,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum AclOperation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum Effect {
    Deny = 2,
    #[default]
    Allow = 3,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug, Default)]
#[serde(rename_all = "camelCase")]
pub struct Quotas {
    /// Kafka's producer_byte_rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub producer_bytes_per_second: Option<Quantity>,

    /// Kafka's consumer_byte_rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer_bytes_per_second: Option<Quantity>,

    /// Kafka's request_percentage: the share of one thread's time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub request_percent: Option<i32>,
}
