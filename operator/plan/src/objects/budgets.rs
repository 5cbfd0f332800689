//! Disruption budgets: evictions take one broker and one controller at a time, and none while that is unsafe.

use kube::core::DynamicObject;
use ottla_operator_api::Role;
use serde_json::json;

use super::object;
use crate::labels;
use crate::safety::can_stop;
use crate::topology::Topology;

pub(super) fn all(topology: &Topology) -> Vec<DynamicObject> {
    // A pod under two budgets cannot be evicted at all, so nodes with both roles put everyone under one.
    if topology.pools.iter().any(|pool| pool.spec.has(Role::Broker) && pool.spec.has(Role::Controller)) {
        return vec![budget(topology, "nodes", None)];
    }
    vec![budget(topology, "brokers", Some(true)), budget(topology, "controllers", Some(false))]
}

/// For the nodes that are brokers, those that are not, or all.
fn budget(topology: &Topology, suffix: &str, broker: Option<bool>) -> DynamicObject {
    let mut selector = json!({ labels::CLUSTER: topology.name });
    if let Some(broker) = broker {
        selector[labels::BROKER] = broker.to_string().into();
    }
    let nodes = || topology.nodes().filter(|node| broker.is_none_or(|broker| node.has(Role::Broker) == broker));
    // Kubernetes counts an unready pod against the budget by itself. It cannot see a ready one that lags.
    let hides_weakness =
        nodes().all(|node| node.is_ready()) && nodes().any(|node| can_stop(&node, &topology.observed.live).is_err());
    let spec = json!({ "maxUnavailable": i32::from(!hides_weakness), "selector": { "matchLabels": selector } });
    object(
        topology,
        "policy/v1",
        "PodDisruptionBudget",
        &format!("{}-{suffix}", topology.name),
        json!({ "spec": spec }),
    )
}
