//! Services: one for clients to start from, one for nodes to start from, and one for each node.

use kube::core::DynamicObject;
use ottla_operator_api::IpFamilyPolicy;
use serde_json::{Value, json};

use super::defaults::has_legacy_services;
use super::object;
use crate::labels;
use crate::topology::{CONTROLLER_PORT, Pool, Topology, bootstrap_service, quorum_service};

pub(super) fn bootstrap(topology: &Topology) -> DynamicObject {
    let spec = spec(topology, None, topology.client_listeners());
    object(topology, "v1", "Service", &bootstrap_service(&topology.name), json!({ "spec": spec }))
}

/// Leads a node to the quorum even if every controller that it knew has been replaced.
pub(super) fn quorum(topology: &Topology) -> DynamicObject {
    let mut spec = json!({
        "selector": { labels::CLUSTER: topology.name, labels::CONTROLLER: "true" },
        "ports": ports([("controller", CONTROLLER_PORT)]),
    });
    set_ip_family_policy(topology, &mut spec);
    object(topology, "v1", "Service", &quorum_service(&topology.name), json!({ "spec": spec }))
}

/// A ClusterIP stays when the pod's address changes, so no DNS cache can keep peers and clients from a restarted node.
pub(super) fn of_node(topology: &Topology, pool: &Pool, pod: &str) -> DynamicObject {
    object(topology, "v1", "Service", pod, json!({ "spec": spec(topology, Some(pod), topology.listeners(pool)) }))
}

/// The spec of a Service that leads to `pod`, or else to any broker that is ready.
pub(super) fn spec<'a>(
    topology: &Topology,
    pod: Option<&str>,
    listeners: impl IntoIterator<Item = (&'a str, i32)>,
) -> Value {
    let mut spec = match pod {
        None => {
            json!({ "selector": { labels::CLUSTER: topology.name, labels::BROKER: "true" }, "ports": ports(listeners) })
        }
        Some(pod) => json!({
            "selector": { labels::CLUSTER: topology.name, "statefulset.kubernetes.io/pod-name": pod },
            "ports": ports(listeners),
            // A node needs its peers to become ready, and to hand over when it stops.
            "publishNotReadyAddresses": true,
        }),
    };
    set_ip_family_policy(topology, &mut spec);
    spec
}

/// A single-stack Kubernetes gives such a Service its one family.
fn set_ip_family_policy(topology: &Topology, spec: &mut Value) {
    if !has_legacy_services(topology) {
        spec["ipFamilyPolicy"] = json!(IpFamilyPolicy::PreferDualStack);
    }
}

fn ports<'a>(listeners: impl IntoIterator<Item = (&'a str, i32)>) -> Value {
    // Naming the protocol keeps a service mesh from guessing it.
    listeners.into_iter().map(|(name, port)| json!({ "name": name, "port": port, "appProtocol": "tcp" })).collect()
}
