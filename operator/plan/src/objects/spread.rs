//! Topology spread constraints, which keep the nodes of one role on different hosts and in different zones.
//!
//! An autoscaler adds a host only for a pod that is unschedulable, so the constraints are hard. Where no host will be
//! added they are relaxed one level at a time, and the pending pods are recreated. Required anti-affinity would not
//! allow that: a running pod's rule also rejects the pods that come later.
//!
//! The level is stored nowhere but in the StatefulSet's template.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use ottla_operator_api::Role;
use serde_json::{Value, json};

use super::defaults::has_legacy_defaults;
use crate::observed::is_going;
use crate::topology::{Pool, Topology, pod_name};
use crate::{Host, labels, pods};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// How long an autoscaler gets to add a host.
const SCALE_UP_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
/// Autoscalers match hosts to machines by `spec.providerID`. These distributions set one with no machine API behind it.
const LOCAL_PROVIDER_PREFIXES: [&str; 3] = ["kind://", "k3s://", "rke2://"];
/// The scheduler gives this reason for a host that has passed its checks of taints, resources and volumes.
const SPREAD_REASON: &str = "pod topology spread constraints";
const MISSING_LABEL_REASON: &str = "pod topology spread constraints (missing required label)";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SpreadLevel {
    /// Only the preferred anti-affinity.
    Preferred,
    Hosts,
    /// Only for new nodes: a volume then fixes the zone.
    HostsAndZones,
}

/// Empty when nothing is required.
pub(super) fn build_constraints(topology: &Topology, pool: &Pool) -> Vec<Value> {
    let (role, role_label) = get_spread_role(pool);
    let build_constraint = |topology_key: &str| {
        json!({
            "topologyKey": topology_key,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",
            "labelSelector": { "matchLabels": { labels::CLUSTER: topology.name, role_label: "true" } },
        })
    };
    // Without minDomains, any number of pods on the only host would have no skew.
    let mut hosts = build_constraint(HOSTNAME_LABEL);
    hosts["minDomains"] = topology.nodes().filter(|node| node.has(role)).count().max(1).into();
    match choose_level(topology, pool) {
        SpreadLevel::Preferred => Vec::new(),
        SpreadLevel::Hosts => vec![hosts],
        SpreadLevel::HostsAndZones => vec![hosts, build_constraint(&topology.spec.rack.topology_key)],
    }
}

/// Whether `pod` is pending on constraints that its StatefulSet's template no longer has.
pub(crate) fn has_obsolete_constraints(topology: &Topology, pool: &Pool, pod: &Pod) -> bool {
    get_spread_failure(pod).is_some()
        && read_template_level(topology, pool).is_some_and(|level| level < read_level(pod.spec.as_ref()))
}

fn choose_level(topology: &Topology, pool: &Pool) -> SpreadLevel {
    let has_own_rule = pool.spec.pod.affinity.as_ref().is_some_and(|affinity| affinity.pod_anti_affinity.is_some());
    if has_own_rule || has_legacy_defaults(topology, pool) {
        return SpreadLevel::Preferred;
    }
    let observed = topology.observed;
    let pod_names = || pool.ids.clone().map(|id| pod_name(pool.name, id));
    let level = if pod_names().any(|name| observed.claim(&name).is_none()) {
        let has_zones = !["", HOSTNAME_LABEL].contains(&topology.spec.rack.topology_key.as_str());
        if has_zones { SpreadLevel::HostsAndZones } else { SpreadLevel::Hosts }
    } else if pod_names().any(|name| observed.pod(&name).and_then(pods::get_host_name).is_none()) {
        read_template_level(topology, pool).unwrap_or(SpreadLevel::Hosts)
    } else if has_shared_host(topology, pool) {
        // Their volumes may be local, in which case a restarted pod could go nowhere else.
        SpreadLevel::Preferred
    } else {
        SpreadLevel::Hosts
    };
    observed.pods_of(pool.name).filter_map(|pod| find_relaxed_level(topology, pod)).fold(level, Ord::min)
}

/// The level below that of `pod`, if it is pending on its constraints and no new host is expected.
fn find_relaxed_level(topology: &Topology, pod: &Pod) -> Option<SpreadLevel> {
    let (message, pending_since) = get_spread_failure(pod)?;
    let observed = topology.observed;
    let has_fixed_hosts = !observed.hosts.is_empty() && !observed.hosts.values().any(has_cloud_provider);
    let has_timed_out = pending_since.is_some_and(|since| observed.now.duration_since(since) > SCALE_UP_TIMEOUT);
    let expects_no_host = has_fixed_hosts || has_timed_out;
    match read_level(pod.spec.as_ref()) {
        SpreadLevel::HostsAndZones if expects_no_host || message.contains(MISSING_LABEL_REASON) => {
            Some(SpreadLevel::Hosts)
        }
        SpreadLevel::Hosts if expects_no_host => Some(SpreadLevel::Preferred),
        _ => None,
    }
}

/// The scheduler's message, and since when the pod is unschedulable.
fn get_spread_failure(pod: &Pod) -> Option<(&str, Option<Timestamp>)> {
    let condition = pods::unschedulable(pod).filter(|_| !is_going(pod))?;
    let message = condition.message.as_deref().filter(|message| message.contains(SPREAD_REASON))?;
    Some((message, condition.last_transition_time.as_ref().map(|time| time.0)))
}

fn has_cloud_provider(host: &Host) -> bool {
    host.provider_id.as_ref().is_some_and(|id| !LOCAL_PROVIDER_PREFIXES.iter().any(|prefix| id.starts_with(prefix)))
}

fn has_shared_host(topology: &Topology, pool: &Pool) -> bool {
    let peers = topology.nodes().filter(|node| node.has(get_spread_role(pool).0));
    let hosts: Vec<_> = peers.filter_map(|node| pods::get_host_name(node.pod?)).collect();
    BTreeSet::from_iter(&hosts).len() < hosts.len()
}

/// A pod can have one hard constraint for each topology key, so a node with both roles is spread as a broker.
fn get_spread_role(pool: &Pool) -> (Role, &'static str) {
    if pool.spec.has(Role::Broker) { (Role::Broker, labels::BROKER) } else { (Role::Controller, labels::CONTROLLER) }
}

fn read_template_level(topology: &Topology, pool: &Pool) -> Option<SpreadLevel> {
    Some(read_level(topology.observed.stateful_set(pool.name)?.spec.as_ref()?.template.spec.as_ref()))
}

fn read_level(spec: Option<&PodSpec>) -> SpreadLevel {
    let constraints = spec.into_iter().flat_map(|spec| spec.topology_spread_constraints.iter().flatten());
    let levels = constraints.filter(|it| it.when_unsatisfiable == "DoNotSchedule").map(|constraint| {
        if constraint.topology_key == HOSTNAME_LABEL { SpreadLevel::Hosts } else { SpreadLevel::HostsAndZones }
    });
    levels.max().unwrap_or(SpreadLevel::Preferred)
}
