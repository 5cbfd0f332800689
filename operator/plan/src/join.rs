//! Joining a cluster that runs elsewhere. Its own nodes are "foreign": we move replicas and votes, and never start or
//! stop them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;
use ottla_operator_api::{Direction, Join, Role};
use ottla_protocol::DirectoryId;
use ottla_settings::check_node_setting;
use serde::{Deserialize, Serialize};

use crate::live::{Broker, Metadata, Scope, Settings};
use crate::properties::MIN_ISR;
use crate::verdict::list;
use crate::{Identity, Observed, Stall, Verdict, Wait};

/// With the administrator's ACLs, no resource would be without one.
pub(crate) const OPEN_WITHOUT_ACLS: &str = "allow.everyone.if.no.acl.found";

/// Whether our default for a setting could delete or refuse what the foreign brokers keep and take.
fn shapes_records(key: &str, value: &str) -> bool {
    const OTHERS: [&str; 3] = ["message.max.bytes", "offsets.retention.minutes", "unclean.leader.election.enable"];
    let is_of_logs = key.starts_with("log.") && !key.starts_with("log.dir") || key.starts_with("compression.");
    (is_of_logs || OTHERS.contains(&key)) && !matches!(check_node_setting(key, value), Ok(Some(_)))
}

#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Joined {
    /// No foreign node had a higher id, and ours all do.
    pub(crate) last_foreign_id: i32,
    pub(crate) listener_names: BTreeMap<String, String>,
    /// As last declared. It outlasts the manifest's until the foreign nodes have gone, as they need what it says.
    pub(crate) spec: Option<Join>,
}

impl Identity {
    pub fn stored_join(stored: &ConfigMap) -> Option<Join> {
        Identity::read(stored).ok()?.joined?.spec
    }

    pub(crate) fn join(&self) -> Option<&Join> {
        self.joined.as_ref()?.spec.as_ref()
    }

    pub(crate) fn hands_back(&self) -> bool {
        self.join().is_some_and(|join| join.direction == Direction::HandBack)
    }

    pub(crate) fn is_foreign(&self, id: i32) -> bool {
        self.joined.is_some() && self.pool_of(id).is_none()
    }

    /// Those that run or hold a replica.
    pub(crate) fn foreign_brokers<'a>(&self, metadata: &'a Metadata) -> Vec<&'a Broker> {
        let foreign = metadata.brokers.iter().filter(|broker| self.is_foreign(broker.id));
        foreign.filter(|broker| !broker.fenced || metadata.count(|it| it.replicas.contains(&broker.id)) > 0).collect()
    }

    /// Nodes find each other, and clients find brokers, by a listener's name.
    pub(crate) fn kafka_name(&self, listener: &str) -> String {
        kafka_name(self.joined.as_ref().map(|joined| &joined.listener_names), listener)
    }
}

fn kafka_name(theirs: Option<&BTreeMap<String, String>>, listener: &str) -> String {
    theirs.and_then(|names| names.get(listener).cloned()).unwrap_or_else(|| listener.to_uppercase())
}

/// Looks at the cluster before any node of ours starts. Also returns its `min.insync.replicas`.
pub(crate) fn begin(observed: &Observed, join: &Join) -> Result<(Joined, i32), Verdict> {
    let live = &observed.live;
    let quorum = live.quorum.as_ref().or_else(|why| Wait::Joining.because(format!("join.controllers: {why}")))?;
    let metadata = live.metadata.as_ref().or_else(|why| Wait::Joining.because(format!("join.brokers: {why}")))?;
    if metadata.cluster_id != join.cluster_id {
        return Stall::ClusterIdMismatch
            .because(format!("the brokers belong to cluster {}, not {}", metadata.cluster_id, join.cluster_id));
    }
    if quorum.voters.iter().any(|voter| voter.directory == DirectoryId::ZERO) {
        return Stall::ChangeBlocked
            .because("the quorum is static: raise its kraft.version to 1, so that voters can change");
    }
    let mut min_isr = 1;
    for broker in metadata.brokers.iter().filter(|broker| !broker.fenced) {
        let layers = [Scope::Cluster, Scope::Node(broker.id)].map(|scope| live.settings.get(&scope));
        let (Some(started), [Some(shared), Some(own)]) = (live.started.get(&broker.id), layers) else {
            return Wait::Joining.because(format!("broker {} has not told its settings", broker.id));
        };
        let settings: Settings = started.clone().into_iter().chain(own.clone()).collect();
        check_broker(observed, join, &settings, shared)
            .or_else(|problem| Stall::InvalidConfig.because(format!("broker {} {problem}", broker.id)))?;
        min_isr = shared.get(MIN_ISR).or(settings.get(MIN_ISR)).and_then(|value| value.parse().ok()).unwrap_or(1);
    }
    let replicas = quorum.voters.iter().chain(&quorum.observers).map(|replica| replica.id);
    let ids = replicas.chain(quorum.controllers.keys().copied()).chain(metadata.brokers.iter().map(|broker| broker.id));
    let (last_foreign_id, listener_names) = (ids.max().unwrap_or(0), join.listener_names.clone());
    Ok((Joined { last_foreign_id, listener_names, spec: Some(join.clone()) }, min_isr))
}

/// Whether our brokers would treat its clients and records as it does. `shared` holds for them too.
fn check_broker(observed: &Observed, join: &Join, settings: &Settings, shared: &Settings) -> Result<(), String> {
    let spec = &observed.cluster.spec;
    let has_authorizer = settings.get("authorizer.class.name").is_some_and(|name| !name.is_empty());
    if has_authorizer != spec.authorization.enabled {
        let has = if has_authorizer { "has an" } else { "has no" };
        return Err(format!("{has} authorizer, so authorization.enabled must be {has_authorizer}"));
    }
    if has_authorizer && settings.get(OPEN_WITHOUT_ACLS).is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err(format!("has {OPEN_WITHOUT_ACLS}=true: give its clients ACLs, and turn that off"));
    }
    let ours = spec.listeners.iter().map(|listener| listener.name.as_str()).chain(["controller", "replication"]);
    let ours: BTreeSet<_> = ours.map(|name| kafka_name(Some(&join.listener_names), name)).collect();
    let theirs = settings.get("listeners").into_iter().flat_map(|listeners| listeners.split(','));
    let theirs = theirs.filter_map(|listener| Some(listener.split_once("://")?.0.trim().to_uppercase()));
    let lacking = list(theirs.filter(|name| !ours.contains(name)));
    if !lacking.is_empty() {
        return Err(format!("has listeners that neither listeners nor join.listenerNames has: {lacking}"));
    }
    let is_declared = |key: &str| {
        let mut pools = observed.pools.iter().filter(|pool| pool.spec.has(Role::Broker));
        shared.contains_key(key)
            || spec.config.contains_key(key)
            || pools.all(|pool| pool.spec.config.contains_key(key))
    };
    let lacking = settings.iter().filter(|(key, value)| shapes_records(key, value) && !is_declared(key));
    match list(lacking.map(|(key, value)| format!("{key}={value}"))) {
        lacking if lacking.is_empty() => Ok(()),
        lacking => Err(format!("has settings that config must name too: {lacking}")),
    }
}

/// Brings an identity up to date with the manifest's `join`.
pub(crate) fn follow(identity: &mut Identity, observed: &Observed) -> Result<(), Verdict> {
    let has_ended = !identity.hands_back() && remaining(identity, observed).is_some_and(|ids| ids.is_empty());
    match (&observed.cluster.spec.join, &mut identity.joined) {
        (Some(join), Some(joined)) if join.cluster_id == identity.cluster_id => joined.spec = Some(join.clone()),
        (Some(_), _) => Stall::ChangeBlocked.because("a cluster that has volumes cannot join another")?,
        (None, Some(joined)) if has_ended => joined.spec = None,
        (None, _) => {}
    }
    Ok(())
}

/// The foreign nodes that vote, serve or hold a replica, if that is known.
pub(crate) fn remaining(identity: &Identity, observed: &Observed) -> Option<BTreeSet<i32>> {
    let (quorum, metadata) = (observed.live.quorum.as_ref().ok()?, observed.live.metadata.as_ref().ok()?);
    let voters = quorum.voters.iter().map(|voter| voter.id).filter(|&id| identity.is_foreign(id));
    Some(voters.chain(identity.foreign_brokers(metadata).iter().map(|broker| broker.id)).collect())
}
