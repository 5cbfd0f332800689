//! Who may reach which of the nodes' ports. What they themselves reach is not limited.

use kube::core::DynamicObject;
use serde_json::{Value, json};

use super::object;
use crate::labels;
use crate::topology::{CONTROLLER_PORT, HTTP_PORT, REPLICATION_PORT, Topology};

const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

pub(super) fn of_cluster(topology: &Topology) -> Option<DynamicObject> {
    let policy = Some(&topology.spec.network_policy).filter(|policy| policy.enabled)?;
    let nodes = json!({ "matchLabels": { labels::CLUSTER: topology.name } });
    let operator = json!({
        "namespaceSelector": { "matchLabels": { NAMESPACE_NAME: topology.observed.operator_namespace } },
        "podSelector": { "matchLabels": { "app.kubernetes.io/name": "ottla-operator" } },
    });
    // Foreign nodes may be anywhere.
    let peers = topology.identity.join().is_none().then(|| vec![json!({ "podSelector": nodes }), operator.clone()]);
    let namespaces: Vec<_> = [&topology.namespace].into_iter().chain(&policy.metrics_namespaces).collect();
    let readers = json!({ "matchExpressions": [{ "key": NAMESPACE_NAME, "operator": "In", "values": namespaces }] });
    let mut rules = vec![
        rule(&[CONTROLLER_PORT, REPLICATION_PORT], peers),
        rule(&[HTTP_PORT], Some(vec![json!({ "namespaceSelector": readers })])),
    ];
    rules.extend(topology.spec.listeners.iter().map(|listener| {
        // The operator looks at what each listener shows and accepts.
        let allowed = listener.allow_from.iter().map(|peer| json!(peer)).chain([operator.clone()]);
        rule(&[listener.port], (!listener.allow_from.is_empty()).then(|| allowed.collect()))
    }));
    let spec = json!({ "podSelector": nodes, "policyTypes": ["Ingress"], "ingress": rules });
    let name = format!("{}-nodes", topology.name);
    Some(object(topology, "networking.k8s.io/v1", "NetworkPolicy", &name, json!({ "spec": spec })))
}

/// With no `from`, for anyone.
fn rule(ports: &[i32], from: Option<Vec<Value>>) -> Value {
    let mut rule = json!({ "ports": ports.iter().map(|port| json!({ "port": port })).collect::<Value>() });
    if let Some(from) = from {
        rule["from"] = from.into();
    }
    rule
}
