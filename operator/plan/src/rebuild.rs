//! Rebuilds a lost identity from the StatefulSets, the claims and what the running nodes report.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Container;
use kube::ResourceExt;
use ottla_operator_api::Replication;

use crate::identity::{IDS_PER_POOL, Memo, PoolRecord};
use crate::join::Joined;
use crate::live::{Scope, Settings};
use crate::properties::MIN_ISR;
use crate::steps::THROTTLED_RATES;
use crate::topology::{CONTROLLER_PORT, REPLICATION_PORT};
use crate::verdict::list;
use crate::{Identity, Observed, labels};

/// The result gives every pod the revision that it has, so nothing restarts. An error is the cause of the failure.
pub(crate) fn rebuild_identity(observed: &Observed) -> Result<Identity, String> {
    let (live, spec) = (&observed.live, &observed.cluster.spec);
    let (Ok(quorum), Ok(metadata)) = (&live.quorum, &live.metadata) else {
        return Err("the quorum or the brokers do not answer".into());
    };
    let format = find_format_container(observed).ok_or("the cluster has no StatefulSet")?;
    let cluster_id = find_flag_value(format, "-t").ok_or("the StatefulSets have no cluster id")?;
    let pools = rebuild_pools(observed)?;
    let is_ours = |id: &i32| pools.values().any(|record| record.block().contains(id));
    let brokers = Vec::from_iter(metadata.brokers.iter().map(|broker| broker.id).filter(is_ours));
    let started = brokers.iter().find_map(|id| live.started.get(id)).ok_or("no broker has reported its settings")?;

    let replicas = metadata.partitions().flat_map(|(.., partition)| partition.replicas.iter().copied());
    let members = BTreeSet::from_iter(quorum.voters.iter().map(|voter| voter.id).chain(replicas));
    let foreign = list(members.into_iter().filter(|id| !is_ours(id)));
    if !foreign.is_empty() && spec.join.is_none() {
        return Err(format!("there is no spec.join, and these nodes are in no NodePool: {foreign}"));
    }
    let listener_names = rebuild_listener_names(observed, started);
    let first_node_id = pools.values().map(|record| record.first_node_id).min().unwrap_or(0);
    let joined = (spec.join.is_some() || !listener_names.is_empty()).then(|| Joined {
        last_foreign_id: first_node_id - 1,
        listener_names: spec.join.as_ref().map_or(listener_names, |join| join.listener_names.clone()),
        spec: spec.join.clone(),
    });

    let read_number = |key: &str| {
        let value = live.settings.get(&Scope::Cluster).and_then(|dynamic| dynamic.get(key)).or(started.get(key));
        value.and_then(|value| value.parse().ok()).ok_or(format!("no broker has reported {key}"))
    };
    let moving = metadata.partitions().filter(|(.., partition)| partition.is_moving());
    Ok(Identity {
        cluster_id,
        owner_uid: observed.cluster.uid().unwrap_or_default(),
        default_image: format.image.clone().filter(|_| spec.image.is_none()).unwrap_or(observed.default_image.clone()),
        first_metadata_version: find_flag_value(format, "--release-version"),
        replication: Replication {
            replication_factor: read_number("default.replication.factor")?,
            min_in_sync_replicas: read_number(MIN_ISR)?,
        },
        // The quorum has a leader, so every blank volume from now on joins it as a new voter.
        first_voters: Vec::new(),
        formatted: true,
        racks: metadata.brokers.iter().filter_map(|broker| Some((broker.id, broker.rack.clone()?))).collect(),
        hosts: BTreeMap::new(),
        joined,
        memo: Memo {
            setting_keys: THROTTLED_RATES.map(String::from).into(),
            throttled_topics: moving.map(|(topic, ..)| topic.to_owned()).collect(),
            balanced_for: brokers,
            rebalanced: observed.cluster.annotations().get(labels::REBALANCE).cloned(),
            ..Memo::default()
        },
        pools,
    })
}

fn find_format_container(observed: &Observed) -> Option<&Container> {
    let pods = observed.stateful_sets.iter().filter_map(|set| set.spec.as_ref()?.template.spec.as_ref());
    pods.flat_map(|pod| pod.init_containers.iter().flatten()).find(|container| container.name == "format")
}

fn find_flag_value(container: &Container, flag: &str) -> Option<String> {
    container.args.iter().flatten().skip_while(|argument| *argument != flag).nth(1).cloned()
}

/// A pool that has never had a node is left out, and gets its ids as a new one does.
fn rebuild_pools(observed: &Observed) -> Result<BTreeMap<String, PoolRecord>, String> {
    let is_declared = |name: &String| observed.pools.iter().any(|pool| pool.name_any() == *name);
    let deleted = list(observed.stateful_sets.iter().map(ResourceExt::name_any).filter(|name| !is_declared(name)));
    if !deleted.is_empty() {
        return Err(format!("these StatefulSets have no NodePool: {deleted}"));
    }
    let records = observed.pools.iter().filter_map(|pool| {
        let (name, prefix) = (pool.name_any(), format!("data-{}-", pool.name_any()));
        let set = observed.stateful_set(&name).and_then(|set| set.spec.as_ref());
        let mut claimed_ids =
            observed.claims.iter().filter_map(|claim| claim.name_any().strip_prefix(&prefix)?.parse::<i32>().ok());
        let first_node_id = match set {
            Some(set) => set.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0),
            None => claimed_ids.next()? / IDS_PER_POOL * IDS_PER_POOL,
        };
        let running = set.and_then(|set| set.replicas).unwrap_or(0);
        Some((name, PoolRecord { first_node_id, running, spec: pool.spec.clone() }))
    });
    Ok(records.collect())
}

/// The names that a past join gave to listeners, from the settings that a broker `started` with.
fn rebuild_listener_names(observed: &Observed, started: &Settings) -> BTreeMap<String, String> {
    let bound = started.get("listeners").into_iter().flat_map(|listeners| listeners.split(','));
    let mut by_port: BTreeMap<i32, &str> =
        bound.filter_map(|it| Some((it.rsplit_once(':')?.1.parse().ok()?, it.split_once("://")?.0))).collect();
    by_port.extend(started.get("controller.listener.names").map(|name| (CONTROLLER_PORT, name.as_str())));
    let declared = observed.cluster.spec.listeners.iter().map(|listener| (listener.name.as_str(), listener.port));
    let listeners = declared.chain([("controller", CONTROLLER_PORT), ("replication", REPLICATION_PORT)]);
    let names = listeners.filter_map(|(name, port)| Some((name.to_owned(), by_port.get(&port)?.to_uppercase())));
    names.filter(|(ours, theirs)| ours.to_uppercase() != *theirs).collect()
}
