//! From a verdict to the status of a cluster and its pools.

mod risks;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ottla_operator_api::{
    BrokerCounts, KafkaClusterStatus, ListenerStatus, NodePool, NodePoolStatus, NodeStatus, PartitionCounts,
    QuorumStatus, Role,
};

pub use risks::RISK_CONDITIONS;

use crate::conditions::Conditions;
use crate::live::{Live, Metadata, Partition};
use crate::objects::REVISION;
use crate::observed::is_going;
use crate::pods::{self, is_ready};
use crate::verdict::list;
use crate::{Balance, Observed, Verdict, addresses, labels, properties};

/// Of the first of the nodes' certificates and their authorities to expire.
pub struct Expiry {
    pub name: String,
    pub at: Timestamp,
    /// It should have been renewed by now.
    pub is_near: bool,
}

pub fn cluster_status(
    observed: &Observed,
    verdict: &Verdict,
    balance: &Balance,
    expiry: Option<&Expiry>,
) -> KafkaClusterStatus {
    let (cluster, live) = (&observed.cluster, &observed.live);
    let previous = cluster.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let mut conditions = Conditions::new(previous, cluster.metadata.generation, observed.now, verdict);
    match unavailability(live) {
        Some((reason, message)) => conditions.push("Available", false, reason, &message),
        None => conditions.push("Available", true, "Serving", "the quorum and every partition have a leader"),
    }
    match degradation(observed) {
        Some((reason, message)) => conditions.push("Degraded", true, reason, &message),
        None => conditions.push("Degraded", false, "Healthy", "every node is ready and every replica is in sync"),
    }
    let (reason, message, rebalance) = match balance {
        Balance::Even => ("Even", "replicas and leaders are as even as they can be made", None),
        Balance::Moving(rest) => ("Moving", "replicas are moving", rest.clone()),
        Balance::Uneven(moves) => {
            ("Uneven", "rebalance.mode, or a lack of room, holds back status.rebalance", Some(moves.clone()))
        }
        Balance::Disabled => ("Disabled", "rebalance.mode is Disabled, or the cluster is handed back", None),
        Balance::Unknown => ("NotJudged", "balance is judged when every node and replica is well", None),
    };
    conditions.push("Balanced", *balance == Balance::Even, reason, message);
    if let Some(Expiry { name, at, is_near }) = expiry {
        let reason = match is_near {
            _ if *at <= observed.now => "Expired",
            true => "Expiring",
            false => "Valid",
        };
        conditions.push("CertificatesValid", reason == "Valid", reason, &format!("none expires before {at} ({name})"));
    }
    risks::push_conditions(&mut conditions, observed);
    // Between batches there is no new plan, and the last one still tells how far there is to go.
    let last_plan = || cluster.status.as_ref()?.rebalance.clone().filter(|_| *balance == Balance::Moving(None));
    let idle_settings = Vec::from_iter(properties::without_effect(observed));
    if !idle_settings.is_empty() {
        conditions.push("SettingsIgnored", true, "NoEffect", &idle_settings.join("; "));
    }

    let identity = observed.stored_identity();
    let listeners = cluster.spec.listeners.iter().map(|listener| {
        let addresses: Vec<_> = addresses::bootstrap(observed, listener).iter().map(ToString::to_string).collect();
        ListenerStatus { name: listener.name.clone(), bootstrap_servers: addresses.join(",") }
    });
    let broker_pools = observed.pools.iter().filter(|pool| pool.spec.has(Role::Broker));
    KafkaClusterStatus {
        observed_generation: conditions.generation,
        durability: identity.as_ref().map(|identity| identity.replication),
        cluster_id: identity.map(|identity| identity.cluster_id),
        brokers: Some(BrokerCounts {
            ready: live.metadata.iter().flat_map(|found| &found.brokers).filter(|broker| !broker.fenced).count() as i32,
            desired: broker_pools.map(|pool| pool.spec.replicas).sum(),
        }),
        quorum: live.quorum.as_ref().ok().map(|quorum| QuorumStatus {
            leader: quorum.leader,
            voters: quorum.voters.iter().map(|voter| voter.id).collect(),
        }),
        partitions: live.metadata.as_ref().ok().map(partition_counts),
        rebalance: rebalance.or_else(last_plan),
        metadata_version: live.quorum.as_ref().ok().and_then(|quorum| Some(quorum.metadata_version?.to_string())),
        listeners: listeners.collect(),
        certificates_expire_at: expiry.map(|first| Time(first.at)),
        operator_namespace: Some(observed.operator_namespace.clone()),
        conditions: conditions.all,
    }
}

/// A pool shares its cluster's verdict, since a step in one pool waits for the nodes of all.
pub fn pool_status(observed: &Observed, pool: &NodePool, verdict: &Verdict) -> NodePoolStatus {
    let name = pool.name_any();
    let template = observed.stateful_set(&name).and_then(|set| set.spec.as_ref()?.template.metadata.as_ref());
    let revision = template.and_then(|metadata| metadata.annotations.as_ref()?.get(REVISION));
    let count = |test: &dyn Fn(&Pod) -> bool| observed.pods_of(&name).filter(|pod| test(pod)).count() as i32;
    NodePoolStatus {
        first_node_id: observed.stored_identity().and_then(|identity| Some(identity.pools.get(&name)?.first_node_id)),
        replicas: count(&|_| true),
        ready_replicas: count(&is_ready),
        updated_replicas: count(&|pod| pod.annotations().get(REVISION) == revision),
        nodes: observed.pods_of(&name).filter_map(|pod| node_status(&observed.live, pod)).collect(),
        ..bare_pool_status(pool, observed.now, verdict)
    }
}

fn node_status(live: &Live, pod: &Pod) -> Option<NodeStatus> {
    let id = pods::node_id(pod)?;
    let metadata = live.metadata.as_ref().ok().filter(|metadata| metadata.broker(id).is_some());
    let broker = metadata.and_then(|metadata| metadata.broker(id));
    let count = |test: &dyn Fn(&Partition) -> bool| metadata.map(|metadata| metadata.count(test) as i32);
    let behind = count(&|it| it.replicas.contains(&id) && !it.isr.contains(&id) && !it.adding.contains(&id));
    let voter = live.quorum.as_ref().ok().and_then(|quorum| quorum.voter(id));
    let states = [
        (is_going(pod), "Stopping"),
        (pods::failure(pod).is_some(), "Failed"),
        (!is_ready(pod), "Starting"),
        (broker.is_some_and(|broker| broker.fenced), "Fenced"),
        (behind > Some(0) || voter.is_some_and(|voter| !voter.is_caught_up()), "Lagging"),
    ];
    Some(NodeStatus {
        id,
        state: states.iter().find(|(holds, _)| *holds).map_or("Serving", |(_, state)| state).into(),
        rack: broker.and_then(|broker| broker.rack.clone()),
        replicas: count(&|partition| partition.replicas.contains(&id)),
        leaders: count(&|partition| partition.leader == Some(id)),
    })
}

/// The status of a pool whose cluster does not exist.
pub fn orphan_status(pool: &NodePool, now: Timestamp) -> NodePoolStatus {
    bare_pool_status(pool, now, &Verdict::no_cluster(&pool.spec.cluster))
}

fn bare_pool_status(pool: &NodePool, now: Timestamp, verdict: &Verdict) -> NodePoolStatus {
    let previous = pool.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let conditions = Conditions::new(previous, pool.metadata.generation, now, verdict);
    NodePoolStatus {
        observed_generation: conditions.generation,
        selector: Some(format!("{}={}", labels::POOL, pool.name_any())),
        conditions: conditions.all,
        ..NodePoolStatus::default()
    }
}

fn partition_counts(metadata: &Metadata) -> PartitionCounts {
    PartitionCounts {
        total: metadata.count(|_| true) as i32,
        offline: metadata.count(|partition| partition.leader.is_none()) as i32,
        under_replicated: metadata.count(Partition::is_under_replicated) as i32,
        moving: metadata.count(Partition::is_moving) as i32,
    }
}

fn unavailability(live: &Live) -> Option<(&'static str, String)> {
    match (&live.quorum, &live.metadata) {
        (Err(why), _) => Some(("NoQuorum", why.clone())),
        (_, Err(why)) => Some(("NoBroker", why.clone())),
        (_, Ok(metadata)) => {
            let offline = metadata.partitions().filter(|(.., partition)| partition.leader.is_none());
            let names: Vec<_> = offline.map(|(topic, index, _)| format!("{topic}-{index}")).collect();
            let message = format!("{} partitions have no leader: {}", names.len(), list(&names));
            (!names.is_empty()).then_some(("PartitionsOffline", message))
        }
    }
}

fn degradation(observed: &Observed) -> Option<(&'static str, String)> {
    if let Some(unavailable) = unavailability(&observed.live) {
        return Some(unavailable);
    }
    let wanted: i32 = observed.stateful_sets.iter().filter_map(|set| set.spec.as_ref()?.replicas).sum();
    let ready = observed.pods.iter().filter(|pod| is_ready(pod)).count() as i32;
    if ready < wanted {
        return Some(("NodesNotReady", format!("{ready} of {wanted} nodes are ready")));
    }
    let voters = &observed.live.quorum.as_ref().ok()?.voters;
    let lagging = list(voters.iter().filter(|voter| !voter.is_caught_up()).map(|voter| voter.id));
    if !lagging.is_empty() {
        return Some(("VotersLag", format!("these voters lag: {lagging}")));
    }
    let behind = observed.live.metadata.as_ref().ok()?.count(Partition::is_under_replicated);
    (behind > 0).then(|| ("UnderReplicated", format!("{behind} partitions have a replica out of sync")))
}
