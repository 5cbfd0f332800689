//! The Kubernetes objects of a cluster.

mod budgets;
mod defaults;
mod external;
mod network_policy;
mod services;
mod spread;
mod stateful_set;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::core::DynamicObject;
use serde_json::{Value, json};

pub use external::TLS_ROUTE_VERSION;
pub(crate) use spread::has_obsolete_constraints;
pub(crate) use stateful_set::{REVISION, is_outdated, makes_current_pods};

use crate::topology::{Pool, Topology, pod_name};
use crate::{labels, properties};

const CLIENT_FILE: &str = "client.properties";

/// What pods need comes before the StatefulSets that start them.
pub(crate) fn all(topology: &Topology) -> Vec<DynamicObject> {
    let mut objects = vec![services::bootstrap(topology), services::quorum(topology)];
    for pool in &topology.pools {
        objects.extend(topology.addressed(pool).map(|id| services::of_node(topology, pool, &pod_name(pool.name, id))));
        objects.push(config_map(topology, pool));
    }
    objects.extend(external::all(topology));
    objects.extend(network_policy::of_cluster(topology));
    objects.extend(budgets::all(topology));
    objects.extend(topology.pools.iter().filter_map(|pool| stateful_set::of_pool(topology, pool)));
    objects
}

fn config_map_name(pool: &Pool) -> String {
    format!("{}-properties", pool.name)
}

fn config_map(topology: &Topology, pool: &Pool) -> DynamicObject {
    let file = |id| (format!("{}.properties", pod_name(pool.name, id)), properties::file(topology, pool, id));
    let mut files: BTreeMap<_, _> = topology.addressed(pool).map(file).collect();
    files.insert(CLIENT_FILE.into(), properties::client_file(topology));
    object(topology, "v1", "ConfigMap", &config_map_name(pool), json!({ "data": files }))
}

/// The cluster owns a pool's objects too, so that deleting a NodePool does not drop nodes that hold data.
fn object(topology: &Topology, api_version: &str, kind: &str, name: &str, mut body: Value) -> DynamicObject {
    body["apiVersion"] = api_version.into();
    body["kind"] = kind.into();
    body["metadata"] = json!({
        "name": name,
        "namespace": topology.namespace,
        "labels": labels::of_cluster(&topology.name),
        "ownerReferences": [owner_reference(&topology.observed.cluster)],
    });
    serde_json::from_value(body).expect("the metadata is well formed")
}

pub fn owner_reference(owner: &impl Resource<DynamicType = ()>) -> OwnerReference {
    // Blocking the owner's deletion would need a right to its finalizers.
    OwnerReference { block_owner_deletion: None, ..owner.controller_owner_ref(&()).unwrap_or_default() }
}

/// Annotations for what must outlive the cluster.
pub fn retained() -> BTreeMap<String, String> {
    [("argocd.argoproj.io/sync-options".into(), "Prune=false,Delete=false".into())].into()
}

/// FNV-1a. It must never change, or an upgrade of the operator would call every pod outdated.
pub fn fingerprint(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}
