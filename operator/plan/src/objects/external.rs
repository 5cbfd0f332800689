//! What leads clients in from outside Kubernetes: for each such listener, one way to any broker and one to each.

use std::collections::BTreeMap;

use kube::core::DynamicObject;
use ottla_operator_api::{ExternalTrafficPolicy, IpFamilyPolicy, Listener, ListenerType, Role};
use serde_json::json;

use super::defaults::has_legacy_services;
use super::{object, services};
use crate::addresses::{broker_host, outer_name};
use crate::topology::{Topology, bootstrap_service, pod_name};

pub const TLS_ROUTE_VERSION: &str = "gateway.networking.k8s.io/v1";

pub(super) fn all(topology: &Topology) -> Vec<DynamicObject> {
    let mut objects = Vec::new();
    for listener in &topology.spec.listeners {
        objects.extend(entrance(topology, listener, None, listener.bootstrap_host.clone()));
        for pool in topology.pools.iter().filter(|pool| pool.spec.has(Role::Broker)) {
            for id in topology.addressed(pool) {
                objects.extend(entrance(topology, listener, Some(&pod_name(pool.name, id)), broker_host(listener, id)));
            }
        }
    }
    objects
}

/// To `pod`, or else to any broker.
fn entrance(
    topology: &Topology,
    listener: &Listener,
    pod: Option<&str>,
    host: Option<String>,
) -> Option<DynamicObject> {
    let name = outer_name(pod.unwrap_or(&topology.name), listener);
    let mut entrance = match listener.kind {
        ListenerType::Internal => return None,
        ListenerType::NodePort | ListenerType::LoadBalancer => {
            let mut spec = services::spec(topology, pod, [(listener.name.as_str(), listener.port)]);
            spec["type"] = json!(listener.kind);
            if let Some(policy) = choose_traffic_policy(topology, listener) {
                spec["externalTrafficPolicy"] = json!(policy);
            }
            if let Some(policy) = choose_ip_family_policy(topology, listener) {
                spec["ipFamilyPolicy"] = json!(policy);
            }
            if let Some(port) = listener.bootstrap_node_port.filter(|_| pod.is_none()) {
                spec["ports"][0]["nodePort"] = port.into();
            }
            object(topology, "v1", "Service", &name, json!({ "spec": spec }))
        }
        ListenerType::TlsPassthrough => {
            let service = pod.map_or_else(|| bootstrap_service(&topology.name), Into::into);
            let rule = json!({ "backendRefs": [{ "name": service, "port": listener.port }] });
            let spec = json!({ "parentRefs": [listener.gateway.as_ref()?], "hostnames": [host], "rules": [rule] });
            object(topology, TLS_ROUTE_VERSION, "TLSRoute", &name, json!({ "spec": spec }))
        }
    };
    let fill = |value: &String| host.as_ref().map_or(value.clone(), |host| value.replace("{host}", host));
    let annotations = listener.annotations.iter().map(|(key, value)| (key.clone(), fill(value)));
    entrance.metadata.annotations = Some(BTreeMap::from_iter(annotations));
    Some(entrance)
}

/// With `Cluster`, kube-proxy replaces the client's address by a host's before the NetworkPolicy sees it.
fn choose_traffic_policy(topology: &Topology, listener: &Listener) -> Option<ExternalTrafficPolicy> {
    let filters_addresses = listener.allow_from.iter().any(|peer| peer.ip_block.is_some());
    let default = (filters_addresses && !has_legacy_services(topology)).then_some(ExternalTrafficPolicy::Local);
    listener.external_traffic_policy.or(default)
}

/// Some providers provision no load balancer for a dual-stack Service, so that is only on request.
fn choose_ip_family_policy(topology: &Topology, listener: &Listener) -> Option<IpFamilyPolicy> {
    let is_single_stack = listener.kind == ListenerType::LoadBalancer && !has_legacy_services(topology);
    listener.ip_family_policy.or(is_single_stack.then_some(IpFamilyPolicy::SingleStack))
}
