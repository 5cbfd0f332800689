//! Which defaults a pool's objects get.
//!
//! A pod that is evicted comes back from the StatefulSet's template, and with larger requests it might not fit the
//! host that has its volume. So a pool keeps the defaults that it was created with until the user rolls it.

use kube::ResourceExt;
use ottla_operator_api::{Quantity, Role};
use serde_json::{Value, json};

use super::stateful_set::{REVISION, is_outdated, revision, template_annotation};
use crate::topology::{Pool, Topology};

/// The pod annotation with the version of the defaults. Pods with the legacy defaults lack it.
pub(super) const DEFAULTS_ANNOTATION: &str = "ottla.dev/defaults";
pub(super) const DEFAULTS_VERSION: &str = "2";

/// One pod that needs no restart is enough, so reverting an edit in the middle of a roll restores the defaults too.
pub(super) fn has_legacy_defaults(topology: &Topology, pool: &Pool) -> bool {
    let mut pods = topology.observed.pods_of(pool.name).peekable();
    if pods.peek().is_some() {
        return pods
            .any(|pod| !pod.annotations().contains_key(DEFAULTS_ANNOTATION) && !is_outdated(topology, pool, pod));
    }
    topology.observed.stateful_set(pool.name).is_some_and(|set| {
        template_annotation(set, DEFAULTS_ANNOTATION).is_none()
            && template_annotation(set, REVISION) == Some(&revision(topology, pool))
    })
}

/// The Services' defaults decide which address a client comes from, so they change with a roll of the brokers.
pub(super) fn has_legacy_services(topology: &Topology) -> bool {
    topology.pools.iter().any(|pool| pool.spec.has(Role::Broker) && has_legacy_defaults(topology, pool))
}

/// The kubelet counts active page cache as usage, and under memory pressure first evicts the pods that exceed their
/// request, whatever their disruption budget. With a limit equal to the request the kernel reclaims the cache instead.
pub(super) fn build_resources(topology: &Topology, pool: &Pool) -> Value {
    let declared = pool.spec.resources.as_ref();
    if has_legacy_defaults(topology, pool) {
        return declared.map_or(json!({ "requests": { "cpu": "250m", "memory": "256Mi" } }), |it| json!(it));
    }
    let mut resources = declared.map_or(json!({ "requests": { "cpu": "250m" } }), |it| json!(it));
    if !declared.is_some_and(|it| it.requests.contains_key("memory") || it.limits.contains_key("memory")) {
        let memory = Quantity::from(if pool.spec.has(Role::Broker) { "1Gi" } else { "512Mi" });
        resources["requests"]["memory"] = json!(memory);
        resources["limits"]["memory"] = json!(memory);
    }
    resources
}
