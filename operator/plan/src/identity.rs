//! What must outlast the operator and the manifest: ids, the first voters, the pools as last declared, and work under way.
//!
//! It lives in a ConfigMap that, like the volumes, outlives the KafkaCluster.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use kube::core::ObjectMeta;
use ottla_operator_api::{KafkaCluster, ListenerType, NodePool, NodePoolSpec, Quantity, Replication, Role};
use ottla_protocol::DirectoryId;
use serde::{Deserialize, Serialize};

use crate::join::{self, Joined};
use crate::observed::is_going;
use crate::retention::RetentionConfig;
use crate::steps::get_volume_bytes;
use crate::topology::{controller_address, pod_name};
use crate::{Host, Observed, Stall, Verdict, Wait, labels, objects, pods, rebuild};

const FIRST_VOTERS_MAX: usize = 9;
/// One for the cluster, and one for each voter's directory.
pub(crate) const SEED_IDS: usize = 1 + FIRST_VOTERS_MAX;
/// Each pool has a block of ids to itself, so that growing one never collides with another.
pub(crate) const IDS_PER_POOL: i32 = 1000;
/// The objects of one manifest arrive one by one, and the defaults follow from its size: wait for the rest. Creation
/// times are rounded down to seconds, so this gives at least two.
const FOUNDING_DELAY: SignedDuration = SignedDuration::from_secs(3);

const IDENTITY_KEY: &str = "identity.json";
/// Controllers take this flag of `ottla format` through their environment, so it changes without a new template.
pub(crate) const QUORUM_FLAG_KEY: &str = "format.quorum";
pub(crate) const JOIN_FLAG: &str = "--no-initial-controllers";

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub(crate) cluster_id: String,
    /// The KafkaCluster that last used this identity.
    pub(crate) owner_uid: String,
    pub(crate) default_image: String,
    /// What the first voters format with.
    pub(crate) first_metadata_version: Option<String>,
    pub(crate) replication: Replication,
    pub(crate) pools: BTreeMap<String, PoolRecord>,
    pub(crate) first_voters: Vec<Voter>,
    /// Every first voter has formatted its volume. From then on a blank volume must join as a stranger: under the
    /// old directory id it could vote twice, or elect a leader that lacks committed records (KIP-853).
    pub(crate) formatted: bool,
    /// By broker. A pod cannot see its host's labels, so it finds its rack in its properties.
    pub(crate) racks: BTreeMap<i32, String>,
    /// By broker, its host's address, while a NodePort listener needs it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) hosts: BTreeMap<i32, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) joined: Option<Joined>,
    pub(crate) memo: Memo,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PoolRecord {
    pub(crate) first_node_id: i32,
    /// More than the spec's replicas while some have yet to hand over.
    pub(crate) running: i32,
    /// Keeps a deleted pool running until it is empty, with no finalizer. Its replicas are then zero.
    pub(crate) spec: NodePoolSpec,
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Voter {
    id: i32,
    pod: String,
    directory_id: String,
}

/// What Kafka cannot tell of the operator's own doings. It is stored before they are done.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Memo {
    /// The dynamic settings that are the operator's to delete.
    pub(crate) setting_keys: BTreeSet<String>,
    pub(crate) throttled_topics: BTreeSet<String>,
    /// The brokers when they were last found even. Empty while they are being evened.
    pub(crate) balanced_for: Vec<i32>,
    /// The last request for a rebalance that was met.
    pub(crate) rebalanced: Option<String>,
    /// As last accepted. A manifest that differs is checked for the records that it would delete.
    pub(crate) retention: Option<RetentionConfig>,
    /// `tls.replaceToken` as last accepted, and empty if it was unset. The authorities' own copy is lost with them.
    pub(crate) replace_token: Option<String>,
}

impl PoolRecord {
    pub(crate) fn first(&self, count: i32) -> Range<i32> {
        self.first_node_id..self.first_node_id + count
    }

    pub(crate) fn block(&self) -> Range<i32> {
        self.first(IDS_PER_POOL)
    }
}

impl Identity {
    pub fn object_name(cluster: &str) -> String {
        format!("{cluster}-identity")
    }

    pub(crate) fn read(stored: &ConfigMap) -> Result<Identity, String> {
        let json = stored.data.as_ref().and_then(|data| data.get(IDENTITY_KEY));
        serde_json::from_str(json.ok_or(format!("it has no key {IDENTITY_KEY}"))?).map_err(|error| error.to_string())
    }

    /// Those that were throttled for a move, and may be still.
    pub fn throttled_topics(stored: &ConfigMap) -> Vec<String> {
        Identity::read(stored).into_iter().flat_map(|identity| identity.memo.throttled_topics).collect()
    }

    /// The last request for a rebalance that was met.
    pub fn rebalanced(stored: &ConfigMap) -> Option<String> {
        Identity::read(stored).ok()?.memo.rebalanced
    }

    pub fn to_config_map(&self, cluster: &KafkaCluster) -> ConfigMap {
        let json = serde_json::to_string_pretty(self).expect("an identity is plain data");
        let namespace = cluster.namespace().unwrap_or_default();
        let entry = |voter: &Voter| {
            format!("{}@{}:{}", voter.id, controller_address(&voter.pod, &namespace), voter.directory_id)
        };
        let voters: Vec<_> = self.first_voters.iter().map(entry).collect();
        let flag =
            if self.formatted { JOIN_FLAG.into() } else { format!("--initial-controllers={}", voters.join(",")) };
        let data = [(IDENTITY_KEY, json), (QUORUM_FLAG_KEY, flag)];
        ConfigMap {
            metadata: ObjectMeta {
                name: Some(Identity::object_name(&cluster.name_any())),
                namespace: Some(namespace),
                labels: Some(labels::of_cluster(&cluster.name_any())),
                annotations: Some(objects::retained()),
                ..ObjectMeta::default()
            },
            data: Some(data.map(|(key, value)| (key.to_owned(), value)).into()),
            ..ConfigMap::default()
        }
    }

    pub(crate) fn pool_of(&self, id: i32) -> Option<(&String, &PoolRecord)> {
        self.pools.iter().find(|(_, record)| record.block().contains(&id))
    }

    fn record(&mut self, pool: &NodePool) {
        let first_block = self.joined.as_ref().map_or(0, |joined| joined.last_foreign_id / IDS_PER_POOL + 1);
        let free = (first_block..).map(|block| block * IDS_PER_POOL).find(|&first| self.pool_of(first).is_none());
        let new = PoolRecord { first_node_id: free.expect("blocks are endless"), running: 0, spec: pool.spec.clone() };
        self.pools.entry(pool.name_any()).or_insert(new).spec = pool.spec.clone();
    }

    fn note_formatting(&mut self, observed: &Observed) {
        let quorum = observed.live.quorum.as_ref().ok();
        self.formatted |= self.first_voters.iter().all(|voter| {
            observed.pod(&voter.pod).is_some_and(pods::has_started)
                || quorum.is_some_and(|quorum| quorum.voter(voter.id).is_none())
        });
    }

    fn note_hosts(&mut self, observed: &Observed) {
        let spec = &observed.cluster.spec;
        let key = &spec.rack.topology_key;
        let has_node_ports = spec.listeners.iter().any(|listener| listener.kind == ListenerType::NodePort);
        self.racks = self.by_broker(observed, &self.racks, |host| host.labels.get(key).cloned());
        self.racks.retain(|_, rack| !key.is_empty() && !rack.is_empty());
        self.hosts = self.by_broker(observed, &self.hosts, |host| host.address.clone());
        self.hosts.retain(|_, _| has_node_ports);
    }

    /// What `read` finds on each broker's host. One that has no host just now keeps what it had.
    fn by_broker(
        &self,
        observed: &Observed,
        before: &BTreeMap<i32, String>,
        read: impl Fn(&Host) -> Option<String>,
    ) -> BTreeMap<i32, String> {
        let mut found = BTreeMap::new();
        for (name, record) in self.pools.iter().filter(|(_, record)| record.spec.has(Role::Broker)) {
            for id in record.first(record.running.max(record.spec.replicas)) {
                let host = observed.host(&pod_name(name, id)).and_then(|host| observed.hosts.get(host));
                found.extend(host.map_or(before.get(&id).cloned(), &read).map(|value| (id, value)));
            }
        }
        found
    }
}

/// The identity that the manifest calls for: the stored one brought up to date, or a new one.
pub(crate) fn settle(observed: &Observed, seed: [u128; SEED_IDS]) -> Result<Identity, Verdict> {
    let Some(mut identity) = inherit(observed)? else { return found(observed, seed) };
    check_cluster_id(&identity, observed)?;
    identity.owner_uid = observed.cluster.uid().unwrap_or_default();
    identity.replication = replication(observed, Some(identity.replication))?;
    identity.pools.values_mut().for_each(|record| record.spec.replicas = 0);
    for pool in &observed.pools {
        check_volumes(&identity, observed, pool)?;
        identity.record(pool);
    }
    join::follow(&mut identity, observed)?;
    if identity.hands_back() {
        identity.pools.values_mut().for_each(|record| record.spec.replicas = 0);
    }
    identity.note_formatting(observed);
    identity.note_hosts(observed);
    identity.memo.replace_token = Some(observed.cluster.spec.tls.replace_token.clone().unwrap_or_default());
    Ok(identity)
}

fn inherit(observed: &Observed) -> Result<Option<Identity>, Verdict> {
    let name = Identity::object_name(&observed.cluster.name_any());
    let is_blank = observed.claims.is_empty() && observed.stateful_sets.is_empty();
    let Some(stored) = &observed.identity else {
        if is_blank {
            return Ok(None);
        }
        return rebuild::rebuild_identity(observed).map(Some).or_else(|cause| {
            Stall::IdentityLost.because(format!(
                "the cluster has volumes but ConfigMap {name} is gone, and cannot be rebuilt because {cause}. Restore \
                 it, or delete the cluster and its volumes"
            ))
        });
    };
    let identity = Identity::read(stored)
        .or_else(|error| Stall::IdentityLost.because(format!("ConfigMap {name} is not an identity: {error}")))?;
    // While a join is in force, the data is also on the foreign nodes or on its way back to them.
    if identity.formatted && observed.claims.is_empty() && observed.pods.is_empty() && identity.join().is_none() {
        return Stall::VolumeLost.because(format!(
            "ConfigMap {name} belongs to cluster {}, but none of its claims exists: restore them as data-POOL-ID. To \
             start an empty cluster instead, delete the KafkaCluster and the ConfigMap, and apply the manifest again",
            identity.cluster_id
        ));
    }
    if observed.cluster.uid().is_some_and(|uid| uid == identity.owner_uid) {
        return Ok(Some(identity));
    }
    // The cluster was deleted and applied again. It adopts its volumes, if it has any.
    let going = observed.claims.iter().filter(|claim| is_going(*claim));
    Wait::WaitingForVolumes.until("being deleted", going.map(ResourceExt::name_any))?;
    Ok((!is_blank).then_some(identity))
}

fn found(observed: &Observed, seed: [u128; SEED_IDS]) -> Result<Identity, Verdict> {
    let name = observed.cluster.name_any();
    for (role, word) in [(Role::Controller, "controller"), (Role::Broker, "broker")] {
        if count(observed, role) == 0 {
            return Wait::WaitingForPools.because(format!("no NodePool with cluster: {name} has the role {word}"));
        }
    }
    let newest = observed.pools.iter().filter_map(|pool| pool.creation_timestamp()).map(|time| time.0).max();
    // The absolute value keeps a clock that lags the API server's from delaying this for long.
    if newest.is_some_and(|newest| observed.now.duration_since(newest).abs() < FOUNDING_DELAY) {
        return Wait::WaitingForPools.because("giving the manifest's other pools a moment to arrive");
    }
    let controllers = count(observed, Role::Controller);
    if controllers % 2 == 0 || controllers as usize > FIRST_VOTERS_MAX {
        return Stall::InvalidConfig
            .because(format!("the pools have {controllers} controllers: a new quorum takes 1, 3, 5, 7 or 9"));
    }

    let mut ids = seed.into_iter().map(|bits| DirectoryId::from_random(bits).to_string());
    let mut identity = Identity {
        cluster_id: ids.next().expect("the seed is not empty"),
        owner_uid: observed.cluster.uid().unwrap_or_default(),
        default_image: observed.default_image.clone(),
        first_metadata_version: observed.cluster.spec.metadata_version.clone(),
        replication: replication(observed, None)?,
        pools: BTreeMap::new(),
        first_voters: Vec::new(),
        formatted: false,
        racks: BTreeMap::new(),
        hosts: BTreeMap::new(),
        joined: None,
        memo: Memo {
            replace_token: Some(observed.cluster.spec.tls.replace_token.clone().unwrap_or_default()),
            ..Memo::default()
        },
    };
    if let Some(spec) = &observed.cluster.spec.join {
        let (joined, min_in_sync_replicas) = join::begin(observed, spec)?;
        identity.replication =
            replication(observed, Some(Replication { min_in_sync_replicas, ..identity.replication }))?;
        (identity.cluster_id, identity.joined, identity.formatted) = (spec.cluster_id.clone(), Some(joined), true);
    }
    let (voting, others): (Vec<_>, Vec<_>) = observed.pools.iter().partition(|pool| pool.spec.has(Role::Controller));
    voting.iter().chain(&others).for_each(|pool| identity.record(pool));
    for pool in voting.into_iter().filter(|_| observed.cluster.spec.join.is_none()) {
        for (id, directory_id) in identity.pools[&pool.name_any()].first(pool.spec.replicas).zip(&mut ids) {
            identity.first_voters.push(Voter { id, pod: pod_name(&pool.name_any(), id), directory_id });
        }
    }
    Ok(identity)
}

/// What the manifest leaves out stays as it was, so that scaling never changes a default.
fn replication(observed: &Observed, before: Option<Replication>) -> Result<Replication, Verdict> {
    let (durability, brokers) = (&observed.cluster.spec.durability, count(observed, Role::Broker));
    let (old_factor, old_min_isr) = before.map(|old| (old.replication_factor, old.min_in_sync_replicas)).unzip();
    let factor = durability.replication_factor.or(old_factor).unwrap_or(brokers.min(3));
    let min_isr = durability.min_in_sync_replicas.or(old_min_isr).unwrap_or(if factor >= 3 { 2 } else { 1 });
    if factor > brokers && Some(factor) != old_factor {
        return Stall::InvalidConfig
            .because(format!("durability.replicationFactor is {factor}, but the pools have {brokers} brokers"));
    }
    if min_isr >= factor && min_isr > 1 {
        return Stall::InvalidConfig.because(format!(
            "durability.minInSyncReplicas is {min_isr} of {factor} replicas, so every restart would stop writes"
        ));
    }
    Ok(Replication { replication_factor: factor, min_in_sync_replicas: min_isr })
}

fn check_cluster_id(identity: &Identity, observed: &Observed) -> Result<(), Verdict> {
    match &observed.live.metadata {
        Ok(metadata) if metadata.cluster_id != identity.cluster_id => Stall::ClusterIdMismatch
            .because(format!("the brokers belong to cluster {}, not {}", metadata.cluster_id, identity.cluster_id)),
        _ => Ok(()),
    }
}

/// The API server refuses an edit of roles or class, but cannot see through a pool that is deleted and applied again.
fn check_volumes(identity: &Identity, observed: &Observed, pool: &NodePool) -> Result<(), Verdict> {
    let name = pool.name_any();
    let Some(record) = identity.pools.get(&name).filter(|_| observed.has_traces_of(&name)) else { return Ok(()) };
    let (old, new) = (&record.spec, &pool.spec);
    if BTreeSet::from_iter(&new.roles) != BTreeSet::from_iter(&old.roles)
        || new.storage.storage_class_name != old.storage.storage_class_name
    {
        let before = serde_json::json!({ "roles": old.roles, "storage": old.storage });
        return Stall::ChangeBlocked.because(format!("NodePool {name} has volumes that were made for {before}"));
    }
    // A size that has not fallen is a minimum: a volume that was grown with other tools may exceed it.
    let size = new.storage.size();
    if size.bytes() >= old.storage.size().bytes() {
        return Ok(());
    }
    let claims = record.first(record.running).filter_map(|id| observed.claim(&pod_name(&name, id)));
    let volumes =
        claims.filter(|claim| !is_going(*claim)).filter_map(|it| Some((get_volume_bytes(it)?, it.name_any())));
    match volumes.max().filter(|(bytes, _)| *bytes > size.bytes()) {
        Some((bytes, claim)) => Stall::ChangeBlocked.because(format!(
            "storage.size of NodePool {name} is {size}, but claim {claim} has {} and a volume cannot shrink: set at \
             least that, or add a pool and delete this one",
            Quantity::from_bytes(bytes)
        )),
        None => Ok(()),
    }
}

fn count(observed: &Observed, role: Role) -> i32 {
    observed.pools.iter().filter(|pool| pool.spec.has(role)).map(|pool| pool.spec.replicas).sum()
}
