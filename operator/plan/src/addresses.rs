//! Where clients find the brokers. Outside Kubernetes that depends on what it has assigned, which takes a while.

use std::collections::BTreeSet;

use kube::ResourceExt;
use ottla_operator_api::{Listener, ListenerType, Role};
use ottla_protocol::Address;

use crate::Observed;
use crate::topology::{Node, Pool, Topology, bootstrap_service, host, pod_name, quorum_service};

const PROXY_PORT: i32 = 443;
/// Enough for a client to start with some hosts down.
const BOOTSTRAP_HOSTS_MAX: usize = 3;

/// The Service or TLSRoute of a listener, for a cluster or for a pod.
pub(crate) fn outer_name(owner: &str, listener: &Listener) -> String {
    format!("{owner}-{}", listener.name)
}

pub(crate) fn broker_host(listener: &Listener, id: i32) -> Option<String> {
    listener.broker_host.as_ref().map(|template| template.replace("{nodeId}", &id.to_string()))
}

/// Empty while it is not known.
pub fn bootstrap(observed: &Observed, listener: &Listener) -> Vec<Address> {
    let cluster = observed.cluster.name_any();
    let inner = host(&bootstrap_service(&cluster), &observed.cluster.namespace().unwrap_or_default());
    let reach = |named, host| reach(observed, listener, &outer_name(&cluster, listener), &inner, named, host);
    if listener.kind != ListenerType::NodePort || listener.bootstrap_host.is_some() {
        return Vec::from_iter(reach(listener.bootstrap_host.clone(), None));
    }
    let hosts = observed.stored_identity().map(|identity| identity.hosts).unwrap_or_default();
    let hosts = BTreeSet::from_iter(hosts.values()).into_iter().take(BOOTSTRAP_HOSTS_MAX);
    hosts.filter_map(|host| reach(None, Some(host))).collect()
}

pub(crate) fn of_broker(topology: &Topology, pool: &Pool, id: i32, listener: &Listener) -> Option<Address> {
    let pod = pod_name(pool.name, id);
    let (outer, inner) = (outer_name(&pod, listener), host(&pod, &topology.namespace));
    reach(topology.observed, listener, &outer, &inner, broker_host(listener, id), topology.identity.hosts.get(&id))
}

/// `named` is the name that the manifest gives, and `host` the address of a host that runs a broker.
fn reach(
    observed: &Observed,
    listener: &Listener,
    outer_service: &str,
    inner_host: &str,
    named: Option<String>,
    host: Option<&String>,
) -> Option<Address> {
    let service = observed.service(outer_service);
    let balancer = || {
        let ingress = service?.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
        ingress.hostname.clone().or(ingress.ip.clone())
    };
    let (host, port) = match listener.kind {
        ListenerType::Internal => (inner_host.into(), listener.port),
        ListenerType::NodePort => {
            (named.or(host.cloned())?, service?.spec.as_ref()?.ports.as_ref()?.first()?.node_port?)
        }
        ListenerType::LoadBalancer => (named.or_else(balancer)?, listener.port),
        ListenerType::TlsPassthrough => (named?, listener.proxy_port.unwrap_or(PROXY_PORT)),
    };
    Some(Address::new(host, port as u16))
}

/// The value of `advertised.listeners`. The inner name stands in for an address that is not known yet.
pub(crate) fn advertised(topology: &Topology, pool: &Pool, id: i32) -> String {
    let inner = host(&pod_name(pool.name, id), &topology.namespace);
    let entries = topology.listeners(pool).into_iter().map(|(name, port)| {
        let listener = topology.spec.listeners.iter().find(|listener| listener.name == name);
        let address = listener.and_then(|listener| of_broker(topology, pool, id, listener));
        format!("{}://{}", topology.identity.kafka_name(name), address.unwrap_or(Address::new(&inner, port as u16)))
    });
    entries.collect::<Vec<_>>().join(",")
}

/// The listeners on which a broker has no address yet.
pub(crate) fn missing<'a>(topology: &'a Topology, node: &'a Node) -> impl Iterator<Item = &'a Listener> {
    let listeners = topology.spec.listeners.iter().filter(|_| node.has(Role::Broker));
    listeners.filter(|listener| of_broker(topology, node.pool, node.id, listener).is_none())
}

/// Whether a broker started before one of its addresses was assigned, or changed.
pub(crate) fn is_stale(topology: &Topology, node: &Node) -> bool {
    let started = topology.observed.live.started.get(&node.id).and_then(|found| found.get("advertised.listeners"));
    started.is_some_and(|started| *started != advertised(topology, node.pool, node.id))
        && missing(topology, node).next().is_none()
}

/// What the certificates of a pool must be good for.
pub struct Names {
    pub pool: String,
    /// On the ports between nodes.
    pub for_peers: BTreeSet<String>,
    /// On the clients' listeners. Empty for a pool with no brokers.
    pub for_clients: BTreeSet<String>,
}

pub(crate) fn names(topology: &Topology, pool: &Pool) -> Names {
    let namespace = &topology.namespace;
    let pods = || topology.addressed(pool).map(|id| host(&pod_name(pool.name, id), namespace));
    let quorum = pool.spec.has(Role::Controller).then(|| host(&quorum_service(&topology.name), namespace));
    let mut for_clients = BTreeSet::new();
    if pool.spec.has(Role::Broker) {
        let service = bootstrap_service(&topology.name);
        let full = host(&service, namespace);
        for_clients.extend([format!("{service}.{namespace}"), format!("{full}.cluster.local"), service, full]);
        for_clients.extend(pods());
        for listener in topology.spec.listeners.iter().filter(|it| it.tls && it.certificate_secret.is_none()) {
            let brokers = topology.addressed(pool).filter_map(|id| of_broker(topology, pool, id, listener));
            for_clients.extend(brokers.chain(bootstrap(topology.observed, listener)).map(|address| address.host));
            // A client may start from any broker's host, and be led to any pool.
            for_clients
                .extend(topology.identity.hosts.values().filter(|_| listener.kind == ListenerType::NodePort).cloned());
        }
    }
    Names { pool: pool.name.into(), for_peers: pods().chain(quorum).collect(), for_clients }
}
