//! A port for clients: how it is reached and how it is protected.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(KubeSchema, Serialize, Deserialize, Clone, Debug)]
#[x_kube(
    validation = Rule::new("self.type == 'Internal' || self.allowInsecure || (self.tls && self.authentication != 'None')")
        .message("a listener that is reached from outside needs TLS and authentication, or allowInsecure: true"),
    validation = Rule::new("self.tls || !(self.authentication == 'MutualTLS' || self.type == 'TLSPassthrough' || has(self.certificateSecret))")
        .message("MutualTLS, TLSPassthrough and certificateSecret need tls"),
    validation = Rule::new("self.type != 'TLSPassthrough' || (has(self.bootstrapHost) && has(self.brokerHost) && self.brokerHost.contains('{nodeId}'))")
        .message("TLSPassthrough needs bootstrapHost, and a brokerHost with {nodeId} in it"),
    validation = Rule::new("self.type != 'LoadBalancer' || !has(self.brokerHost) || self.brokerHost.contains('{nodeId}')")
        .message("each broker has its own load balancer, so brokerHost needs {nodeId} in it"),
    validation = Rule::new("self.type != 'Internal' || !(has(self.bootstrapHost) || has(self.brokerHost) || has(self.annotations))")
        .message("bootstrapHost, brokerHost and annotations are not for an Internal listener"),
    validation = Rule::new("self.type == 'TLSPassthrough' || !(has(self.proxyPort) || has(self.gateway))")
        .message("proxyPort and gateway are only for TLSPassthrough"),
    validation = Rule::new("self.type != 'TLSPassthrough' || !has(self.annotations) || has(self.gateway)")
        .message("with no gateway there is no TLSRoute to put annotations on"),
    validation = Rule::new("self.type == 'NodePort' || !has(self.bootstrapNodePort)")
        .message("bootstrapNodePort is only for NodePort"),
    validation = Rule::new("self.type in ['NodePort', 'LoadBalancer'] || !(has(self.externalTrafficPolicy) || has(self.ipFamilyPolicy))")
        .message("externalTrafficPolicy and ipFamilyPolicy are only for NodePort and LoadBalancer")
)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    /// Names the listener, its port in the Services, and the Services that lead to it from outside.
    #[schemars(length(max = 15), pattern(r"^[a-z][a-z0-9]*$"))]
    #[x_kube(validation = Rule::new("!(self in ['controller', 'replication', 'http', 'bootstrap', 'quorum'])")
        .message("the names controller, replication, http, bootstrap and quorum are taken"))]
    pub name: String,

    /// The port of the bootstrap Service and of each broker.
    #[schemars(range(min = 1024, max = 65535))]
    #[x_kube(validation = Rule::new("!(self in [9090, 9091, 9404])")
        .message("the ports 9090, 9091 and 9404 are taken by the nodes themselves"))]
    pub port: i32,

    /// Internal is for clients in Kubernetes. NodePort and LoadBalancer give each broker a Service of that type.
    /// TLSPassthrough is for a proxy that routes by TLS host name.
    #[serde(default, rename = "type")]
    pub kind: ListenerType,

    /// Whether connections are encrypted.
    #[serde(default = "yes")]
    pub tls: bool,

    /// How clients prove who they are. With None each is User:ANONYMOUS.
    #[serde(default)]
    pub authentication: Authentication,

    /// Accepts a listener that is reached from outside and lacks TLS or authentication.
    #[serde(default)]
    pub allow_insecure: bool,

    /// A Secret with tls.crt and tls.key for the brokers to show, and ca.crt unless clients trust its issuer anyway.
    /// Changes are taken up with no restart. Defaults to certificates from the cluster's authority.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(crate::DOMAIN_PATTERN))]
    pub certificate_secret: Option<String>,

    /// The name that clients start from. Defaults to the load balancer's address, or those of the brokers' hosts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(crate::DOMAIN_PATTERN))]
    pub bootstrap_host: Option<String>,

    /// The name that a broker advertises, in which {nodeId} stands for its id. Defaults to its load balancer's
    /// address, or its host's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^([a-z0-9]|\{nodeId\})([-.]?([a-z0-9]|\{nodeId\}))*$"))]
    pub broker_host: Option<String>,

    /// The node port that clients start from. Defaults to one that Kubernetes picks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub bootstrap_node_port: Option<i32>,

    /// The port on which clients reach the proxy. Defaults to 443.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65535))]
    pub proxy_port: Option<i32>,

    /// The Gateway for the operator to attach TLSRoutes to. Without one, route the names yourself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayRef>,

    /// For the listener's own Services or TLSRoutes. In a value, {host} stands for brokerHost or bootstrapHost.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,

    /// Who may connect, as in a NetworkPolicy's from. Defaults to anyone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_from: Vec<NetworkPolicyPeer>,

    /// Of the listener's own Services. Defaults to Local, which preserves client addresses, if allowFrom has an
    /// ipBlock, and otherwise to Cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_traffic_policy: Option<ExternalTrafficPolicy>,

    /// Of the listener's own Services. Defaults to PreferDualStack for NodePort, and SingleStack for LoadBalancer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip_family_policy: Option<IpFamilyPolicy>,
}

impl Listener {
    pub(crate) fn defaults() -> Vec<Listener> {
        serde_json::from_value(serde_json::json!([{ "name": "tls", "port": 9093 }])).expect("the rest has defaults")
    }

    /// As Kafka's `security.protocol`.
    pub fn protocol(&self) -> &'static str {
        match (self.authentication == Authentication::ScramSha512, self.tls) {
            (true, true) => "SASL_SSL",
            (true, false) => "SASL_PLAINTEXT",
            (false, true) => "SSL",
            (false, false) => "PLAINTEXT",
        }
    }
}

fn yes() -> bool {
    true
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum ListenerType {
    #[default]
    Internal,
    NodePort,
    LoadBalancer,
    #[serde(rename = "TLSPassthrough")]
    TlsPassthrough,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub enum Authentication {
    #[default]
    ScramSha512,
    #[serde(rename = "MutualTLS")]
    MutualTls,
    None,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum ExternalTrafficPolicy {
    Cluster,
    Local,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
pub enum IpFamilyPolicy {
    SingleStack,
    PreferDualStack,
    RequireDualStack,
}

#[derive(JsonSchema, Serialize, Deserialize, Clone, Debug)]
#[serde(rename_all = "camelCase")]
pub struct GatewayRef {
    /// The Gateway's name.
    pub name: String,

    /// Defaults to the cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,

    /// The Gateway's listener, which must be in Passthrough mode. Defaults to all that fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
}
