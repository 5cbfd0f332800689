//! The nodes of a cluster, with their ids, names and addresses.

use std::ops::Range;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use ottla_operator_api::{Join, KafkaClusterSpec, NodePoolSpec, Role};
use ottla_protocol::Address;

use crate::{Identity, Observed, pods};

pub(crate) const CONTROLLER_PORT: i32 = 9090;
pub(crate) const REPLICATION_PORT: i32 = 9091;
pub(crate) const HTTP_PORT: i32 = 9404;

pub(crate) struct Topology<'a> {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) spec: &'a KafkaClusterSpec,
    pub(crate) observed: &'a Observed,
    pub(crate) identity: &'a Identity,
    pub(crate) pools: Vec<Pool<'a>>,
    /// Whether foreign nodes keep their replicas and votes.
    pub(crate) foreign_stay: bool,
}

pub(crate) struct Pool<'a> {
    pub(crate) name: &'a str,
    pub(crate) spec: &'a NodePoolSpec,
    /// Those that should run.
    pub(crate) ids: Range<i32>,
    /// The first of them, which are not on their way out.
    staying: Range<i32>,
}

pub(crate) struct Node<'a> {
    pub(crate) id: i32,
    pub(crate) name: String,
    pub(crate) pool: &'a Pool<'a>,
    pub(crate) pod: Option<&'a Pod>,
    pub(crate) stays: bool,
}

impl<'a> Topology<'a> {
    /// With `hold`, no node is on its way out.
    pub(crate) fn new(observed: &'a Observed, identity: &'a Identity, hold: bool) -> Self {
        let pools = identity.pools.iter().map(|(name, record)| Pool {
            name,
            spec: &record.spec,
            ids: record.first(record.running),
            staying: record.first(if hold { record.running } else { record.spec.replicas }),
        });
        let pools = pools.filter(|pool| !pool.ids.is_empty() || observed.pods_of(pool.name).next().is_some()).collect();
        let (name, namespace) = (observed.cluster.name_any(), observed.cluster.namespace().unwrap_or_default());
        Topology {
            name,
            namespace,
            spec: &observed.cluster.spec,
            observed,
            identity,
            pools,
            foreign_stay: hold || identity.hands_back(),
        }
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = Node<'_>> {
        self.pools.iter().flat_map(move |pool| {
            pool.ids.clone().map(move |id| {
                let name = pod_name(pool.name, id);
                Node { id, pool, pod: self.observed.pod(&name), name, stays: pool.staying.contains(&id) }
            })
        })
    }

    pub(crate) fn staying(&self, role: Role) -> impl Iterator<Item = Node<'_>> {
        self.nodes().filter(move |node| node.stays && node.has(role))
    }

    /// A pool's nodes, and those whose pods are still stopping: they need their names until they have.
    pub(crate) fn addressed(&self, pool: &Pool) -> Range<i32> {
        let last_pod = self.observed.pods_of(pool.name).filter_map(pods::node_id).max();
        pool.ids.start..last_pod.map_or(pool.ids.end, |id| pool.ids.end.max(id + 1))
    }

    /// The Kafka listeners of a pool's nodes, by name and port.
    pub(crate) fn listeners(&self, pool: &Pool) -> Vec<(&str, i32)> {
        let mut listeners = Vec::new();
        if pool.spec.has(Role::Controller) {
            listeners.push(("controller", CONTROLLER_PORT));
        }
        if pool.spec.has(Role::Broker) {
            listeners.push(("replication", REPLICATION_PORT));
            listeners.extend(self.client_listeners());
        }
        listeners
    }

    pub(crate) fn client_listeners(&self) -> impl Iterator<Item = (&str, i32)> {
        self.spec.listeners.iter().map(|listener| (listener.name.as_str(), listener.port))
    }
}

impl Node<'_> {
    pub(crate) fn has(&self, role: Role) -> bool {
        self.pool.spec.has(role)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.pod.is_some_and(pods::is_ready)
    }
}

/// Also the name of the node's Service.
pub(crate) fn pod_name(pool: &str, id: i32) -> String {
    format!("{pool}-{id}")
}

pub(crate) fn bootstrap_service(cluster: &str) -> String {
    format!("{cluster}-bootstrap")
}

pub(crate) fn quorum_service(cluster: &str) -> String {
    format!("{cluster}-quorum")
}

/// Without the cluster's domain, which differs between installations and is in every pod's search path.
pub(crate) fn host(service: &str, namespace: &str) -> String {
    format!("{service}.{namespace}.svc")
}

pub(crate) fn controller_address(service: &str, namespace: &str) -> Address {
    Address::new(host(service, namespace), CONTROLLER_PORT as u16)
}

/// Whom to ask about the live cluster.
#[derive(Default)]
pub struct Endpoints {
    /// Ours first, then foreign ones.
    pub controllers: Vec<Address>,
    pub brokers: Vec<Address>,
    /// Each of ours once.
    pub nodes: Vec<Endpoint>,
    pub has_foreign: bool,
}

pub struct Endpoint {
    pub id: i32,
    pub address: Address,
    pub is_broker: bool,
}

/// Of ours, only ready nodes: another may have an old view, or keep us waiting for none.
pub fn endpoints(pods: &[Pod], join: Option<&Join>) -> Endpoints {
    let mut endpoints = Endpoints { has_foreign: join.is_some(), ..Endpoints::default() };
    for pod in pods.iter().filter(|pod| pods::is_ready(pod)) {
        let find = |name| ports(pod).find(|port| port.name == name).map(|port| port.address);
        let (controller, broker) = (find("controller"), find("replication"));
        let (is_broker, address) = (broker.is_some(), broker.clone().or(controller.clone()));
        endpoints.nodes.extend(pods::node_id(pod).zip(address).map(|(id, address)| Endpoint {
            id,
            address,
            is_broker,
        }));
        endpoints.controllers.extend(controller);
        endpoints.brokers.extend(broker);
    }
    if let Some(join) = join {
        endpoints.controllers.extend(join.controllers.iter().filter_map(|address| address.parse().ok()));
        endpoints.brokers.extend(join.brokers.iter().filter_map(|address| address.parse().ok()));
    }
    endpoints
}

/// One of a node's Kafka listeners.
pub struct Port<'a> {
    pub name: &'a str,
    pub address: Address,
    pub is_between_nodes: bool,
}

/// None until the pod has started, and so has read its files.
pub fn ports(pod: &Pod) -> impl Iterator<Item = Port<'_>> {
    let host = host(&pod.name_any(), &pod.namespace().unwrap_or_default());
    let containers = pod.spec.iter().filter(|_| pods::has_started(pod)).flat_map(|spec| &spec.containers);
    let ports = containers.flat_map(|container| container.ports.iter().flatten());
    ports.filter(|port| port.container_port != HTTP_PORT).map(move |port| Port {
        name: port.name.as_deref().unwrap_or_default(),
        address: Address::new(&host, port.container_port as u16),
        is_between_nodes: [CONTROLLER_PORT, REPLICATION_PORT].contains(&port.container_port),
    })
}
