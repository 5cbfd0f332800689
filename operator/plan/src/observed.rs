//! Everything that one pass knows.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ottla_operator_api::{Join, KafkaCluster, NodePool};

use crate::live::Live;
use crate::{Identity, labels};

#[derive(Clone)]
pub struct Observed {
    pub now: Timestamp,
    /// The image for a new cluster that names none.
    pub default_image: String,
    pub operator_namespace: String,
    pub cluster: KafkaCluster,
    /// The pools that name this cluster, sorted by name.
    pub pools: Vec<NodePool>,
    /// The ConfigMap of [`Identity::object_name`].
    pub identity: Option<ConfigMap>,
    pub stateful_sets: Vec<StatefulSet>,
    pub pods: Vec<Pod>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub services: Vec<Service>,
    /// The hosts that run the nodes, as far as they may be read.
    pub hosts: BTreeMap<String, Host>,
    /// By topic, the replication factors that KafkaTopics ask for.
    pub factors: BTreeMap<String, usize>,
    pub live: Live,
}

#[derive(Clone)]
pub struct Host {
    pub labels: BTreeMap<String, String>,
    /// The one that is best reached from outside.
    pub address: Option<String>,
    /// The Node's `spec.providerID`.
    pub provider_id: Option<String>,
}

impl Observed {
    /// The foreign cluster that the nodes share, or are about to.
    pub fn join(&self) -> Option<Join> {
        let declared = self.cluster.spec.join.clone();
        // A new resource with no volumes makes a new identity.
        let is_in_use =
            |identity: &Identity| !self.claims.is_empty() || self.cluster.uid() == Some(identity.owner_uid.clone());
        let Some(identity) = self.stored_identity().filter(is_in_use) else { return declared };
        declared.filter(|join| join.cluster_id == identity.cluster_id).or(identity.join().cloned())
    }

    pub fn cluster_id(&self) -> Option<String> {
        Some(self.stored_identity()?.cluster_id)
    }

    pub(crate) fn stored_identity(&self) -> Option<Identity> {
        Identity::read(self.identity.as_ref()?).ok()
    }

    /// Whether a claim is one of this cluster's. One that was restored from a copy may have only its name to show it.
    pub fn owns_claim(&self, claim: &PersistentVolumeClaim) -> bool {
        match claim.labels().get(labels::CLUSTER) {
            Some(cluster) => *cluster == self.cluster.name_any(),
            None => self.pools.iter().any(|pool| pool_of_claim(claim) == Some(&pool.name_any())),
        }
    }

    /// Where the nodes run, or are about to.
    pub fn list_host_names(&self) -> BTreeSet<&String> {
        self.pods.iter().filter_map(|pod| self.host(&pod.name_any())).collect()
    }

    /// The scheduler names the host on a new claim before it binds the pod, which gives the rack a head start.
    pub(crate) fn host(&self, pod: &str) -> Option<&String> {
        let chosen = || self.claim(pod)?.annotations().get("volume.kubernetes.io/selected-node");
        self.pod(pod)?.spec.as_ref()?.node_name.as_ref().or_else(chosen)
    }

    pub(crate) fn pod(&self, name: &str) -> Option<&Pod> {
        named(&self.pods, name)
    }

    pub(crate) fn claim(&self, pod: &str) -> Option<&PersistentVolumeClaim> {
        named(&self.claims, &format!("data-{pod}"))
    }

    pub(crate) fn service(&self, name: &str) -> Option<&Service> {
        named(&self.services, name)
    }

    pub(crate) fn stateful_set(&self, pool: &str) -> Option<&StatefulSet> {
        named(&self.stateful_sets, pool)
    }

    pub fn pods_of(&self, pool: &str) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(move |pod| pod.labels().get(labels::POOL).is_some_and(|name| name == pool))
    }

    /// Whether the pool has left anything that may hold data.
    pub(crate) fn has_traces_of(&self, pool: &str) -> bool {
        self.stateful_set(pool).is_some() || self.claims.iter().any(|claim| pool_of_claim(claim) == Some(pool))
    }
}

fn named<'a, K: ResourceExt>(objects: &'a [K], name: &str) -> Option<&'a K> {
    objects.iter().find(|object| object.meta().name.as_deref() == Some(name))
}

fn pool_of_claim(claim: &PersistentVolumeClaim) -> Option<&str> {
    let (pool, id) = claim.metadata.name.as_ref()?.strip_prefix("data-")?.rsplit_once('-')?;
    id.parse::<i32>().is_ok().then_some(pool)
}

pub(crate) fn is_going(object: &impl ResourceExt) -> bool {
    object.meta().deletion_timestamp.is_some()
}
