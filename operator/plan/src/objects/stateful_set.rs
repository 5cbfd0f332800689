//! A pool's StatefulSet, within the `restricted` Pod Security level.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::DynamicObject;
use ottla_operator_api::{Quantity, Role};
use serde_json::{Value, json};

use super::defaults::{DEFAULTS_ANNOTATION, DEFAULTS_VERSION, build_resources, has_legacy_defaults};
use super::spread::build_constraints;
use super::{CLIENT_FILE, config_map_name, fingerprint, object, retained};
use crate::identity::{JOIN_FLAG, QUORUM_FLAG_KEY};
use crate::observed::is_going;
use crate::properties::{self, VOLUME_PATH};
use crate::security::{self, CERTIFICATES_PATH};
use crate::topology::{HTTP_PORT, Pool, Topology};
use crate::{Identity, labels};

/// The pod annotation that holds [`revision`].
pub(crate) const REVISION: &str = "ottla.dev/revision";
/// What `kubectl rollout restart` puts in the template.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

const USER_ID: i32 = 65532;
const CONFIG_PATH: &str = "/etc/ottla";

/// None while the set must go, to be made anew over the same pods: its claim template cannot be edited.
pub(super) fn of_pool(topology: &Topology, pool: &Pool) -> Option<DynamicObject> {
    let size = pool.spec.storage.size().bytes();
    let must_go = |set: &StatefulSet| is_going(set) || claim_bytes(set) != Some(size);
    if topology.observed.stateful_set(pool.name).is_some_and(must_go) {
        return None;
    }
    let mut pod_labels = pool.spec.pod.labels.clone();
    pod_labels.extend(pool_labels(topology, pool));
    pod_labels.insert(labels::BROKER.into(), pool.spec.has(Role::Broker).to_string());
    pod_labels.insert(labels::CONTROLLER.into(), pool.spec.has(Role::Controller).to_string());
    let mut annotations = pool.spec.pod.annotations.clone();
    annotations.insert(REVISION.into(), revision(topology, pool));
    if !has_legacy_defaults(topology, pool) {
        annotations.insert(DEFAULTS_ANNOTATION.into(), DEFAULTS_VERSION.into());
    }
    let spec = json!({
        "replicas": if is_asleep(topology, pool) { 0 } else { pool.ids.len() },
        "ordinals": { "start": pool.ids.start },
        // No controller is ready until a majority runs, so starting them in order would never end.
        "podManagementPolicy": "Parallel",
        // Kubernetes' own rolling update knows nothing of quorums and in-sync replicas.
        "updateStrategy": { "type": "OnDelete" },
        "selector": { "matchLabels": { labels::CLUSTER: topology.name, labels::POOL: pool.name } },
        "template": { "metadata": { "labels": pod_labels, "annotations": annotations }, "spec": pod(topology, pool) },
        "volumeClaimTemplates": [claim(topology, pool)],
    });
    Some(object(topology, "apps/v1", "StatefulSet", pool.name, json!({ "spec": spec })))
}

/// Brokers stop first, as they need the controllers to let them go.
fn is_asleep(topology: &Topology, pool: &Pool) -> bool {
    let has_brokers = topology.nodes().any(|node| node.pod.is_some() && !node.has(Role::Controller));
    topology.spec.hibernate && !(pool.spec.has(Role::Controller) && has_brokers)
}

/// Changes with what a user can edit and only a new pod takes up. What the operator derives is no part of it, so
/// neither scaling nor a new operator restarts anything.
pub(super) fn revision(topology: &Topology, pool: &Pool) -> String {
    let settings = properties::needing_restart(topology, pool);
    let inputs = json!([image(topology), pool.spec.resources, pool.spec.pod, settings, topology.spec.restart_token]);
    fingerprint(&inputs.to_string())
}

pub(crate) fn is_outdated(topology: &Topology, pool: &Pool, pod: &Pod) -> bool {
    let asked = topology.observed.stateful_set(pool.name).and_then(|set| template_annotation(set, RESTARTED_AT));
    pod.annotations().get(REVISION) != Some(&revision(topology, pool))
        || asked.is_some_and(|asked| pod.annotations().get(RESTARTED_AT) != Some(asked))
}

/// Whether a pod that went now would come back, and up to date.
pub(crate) fn makes_current_pods(topology: &Topology, pool: &Pool) -> bool {
    topology.observed.stateful_set(pool.name).is_some_and(|set| {
        template_annotation(set, REVISION) == Some(&revision(topology, pool))
            && template_annotation(set, DEFAULTS_ANNOTATION).is_none() == has_legacy_defaults(topology, pool)
            && set.status.as_ref().and_then(|status| status.observed_generation) == set.metadata.generation
            && of_pool(topology, pool).is_some()
    })
}

pub(super) fn template_annotation<'a>(set: &'a StatefulSet, key: &str) -> Option<&'a String> {
    set.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?.get(key)
}

fn claim_bytes(set: &StatefulSet) -> Option<u64> {
    let claim = set.spec.as_ref()?.volume_claim_templates.as_ref()?.first()?.spec.as_ref()?;
    Some(Quantity::from(claim.resources.as_ref()?.requests.as_ref()?.get("storage")?.0.as_str()).bytes())
}

fn pod(topology: &Topology, pool: &Pool) -> Value {
    let mut pod = json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 120,
        "securityContext": { "runAsUser": USER_ID, "runAsGroup": USER_ID, "fsGroup": USER_ID },
        "initContainers": [format_container(topology, pool)],
        "containers": [serve_container(topology, pool)],
        "volumes": [
            { "name": "config", "configMap": { "name": config_map_name(pool) } },
            { "name": "certificates", "secret": { "secretName": security::secret_name(pool.name) } },
        ],
    });
    // Apart from these two, the options have the names that they have in a pod's spec.
    let Value::Object(options) = json!(pool.spec.pod) else { unreachable!("options are a struct") };
    for (key, value) in options.into_iter().filter(|(key, _)| key != "labels" && key != "annotations") {
        pod[key] = value;
    }
    for (section, key, default) in [
        ("securityContext", "runAsNonRoot", json!(true)),
        // Otherwise every start walks every segment to set its group.
        ("securityContext", "fsGroupChangePolicy", json!("OnRootMismatch")),
        ("securityContext", "seccompProfile", json!({ "type": "RuntimeDefault" })),
        ("affinity", "podAntiAffinity", build_anti_affinity(topology, pool)),
    ] {
        if pod[section][key].is_null() {
            pod[section][key] = default;
        }
    }
    let constraints = build_constraints(topology, pool);
    if !constraints.is_empty() {
        pod["topologySpreadConstraints"] = constraints.into();
    }
    pod
}

/// What is left when the spread constraints are relaxed. The pool weighs most, since it may outlive the others.
fn build_anti_affinity(topology: &Topology, pool: &Pool) -> Value {
    let role = pool.spec.has(Role::Broker).to_string();
    let peers = [(100, labels::POOL, pool.name), (10, labels::BROKER, &role)];
    let terms = peers.iter().flat_map(|&(weight, label, value)| {
        let selector = json!({ "matchLabels": { labels::CLUSTER: topology.name, label: value } });
        ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map(
            |key| json!({ "weight": weight, "podAffinityTerm": { "topologyKey": key, "labelSelector": selector } }),
        )
    });
    json!({ "preferredDuringSchedulingIgnoredDuringExecution": terms.collect::<Value>() })
}

fn format_container(topology: &Topology, pool: &Pool) -> Value {
    let is_voter = pool.spec.has(Role::Controller);
    let quorum = if is_voter { "$(QUORUM_FLAG)" } else { JOIN_FLAG };
    let file = config_file();
    let mut args = vec!["format", "-t", &topology.identity.cluster_id, "-c", &file, "--ignore-formatted", quorum];
    args.extend(topology.identity.first_metadata_version.iter().flat_map(|version| ["--release-version", version]));
    let mut container = container(topology, pool, "format", &args);
    if is_voter {
        let source = json!({ "name": Identity::object_name(&topology.name), "key": QUORUM_FLAG_KEY });
        container["env"] =
            json!([pod_name_env(), { "name": "QUORUM_FLAG", "valueFrom": { "configMapKeyRef": source } }]);
    }
    container
}

fn serve_container(topology: &Topology, pool: &Pool) -> Value {
    let mut container = container(topology, pool, "ottla", &["serve", &config_file()]);
    let ports = topology.listeners(pool).into_iter().chain([("http", HTTP_PORT)]);
    container["ports"] = ports.map(|(name, port)| json!({ "name": name, "containerPort": port })).collect();
    container["env"] =
        json!([pod_name_env(), { "name": "OTTLA_CONFIG", "value": format!("{CONFIG_PATH}/{CLIENT_FILE}") }]);
    // Recovering a large log may take long, and killing it would only start it over: an hour to start.
    container["startupProbe"] = probe("/livez", 1, 3600);
    container["livenessProbe"] = probe("/livez", 10, 6);
    container["readinessProbe"] = probe("/readyz", 1, 5);
    container
}

fn container(topology: &Topology, pool: &Pool, name: &str, args: &[&str]) -> Value {
    json!({
        "name": name,
        "image": image(topology),
        "args": args,
        "env": [pod_name_env()],
        "resources": build_resources(topology, pool),
        // Puts a failed node's last words where the cluster's status can quote them.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
        "volumeMounts": [
            { "name": "data", "mountPath": VOLUME_PATH },
            { "name": "config", "mountPath": CONFIG_PATH, "readOnly": true },
            { "name": "certificates", "mountPath": CERTIFICATES_PATH, "readOnly": true },
        ],
    })
}

fn probe(path: &str, period_seconds: i32, failures: i32) -> Value {
    json!({
        "httpGet": { "path": path, "port": "http" },
        "periodSeconds": period_seconds,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    })
}

fn claim(topology: &Topology, pool: &Pool) -> Value {
    let size = pool.spec.storage.size();
    let mut spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } });
    if let Some(class) = &pool.spec.storage.storage_class_name {
        spec["storageClassName"] = json!(class);
    }
    let metadata = json!({ "name": "data", "labels": pool_labels(topology, pool), "annotations": retained() });
    json!({ "metadata": metadata, "spec": spec })
}

fn pool_labels(topology: &Topology, pool: &Pool) -> BTreeMap<String, String> {
    let mut labels = labels::of_cluster(&topology.name);
    labels.insert(labels::POOL.into(), pool.name.into());
    labels
}

fn image<'a>(topology: &'a Topology) -> &'a str {
    topology.spec.image.as_ref().unwrap_or(&topology.identity.default_image)
}

fn pod_name_env() -> Value {
    json!({ "name": "POD_NAME", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } })
}

fn config_file() -> String {
    format!("{CONFIG_PATH}/$(POD_NAME).properties")
}
