//! Conditions that warn of an outage before it happens.

use std::collections::{BTreeMap, BTreeSet};

use crate::conditions::Conditions;
use crate::live::{Metadata, Quorum};
use crate::verdict::list;
use crate::{Observed, pods};

const FAILURE_DOMAIN_SHARED: &str = "FailureDomainShared";
const DRAIN_UNSAFE: &str = "DrainUnsafe";
/// The types of the conditions that are warnings while they are true.
pub const RISK_CONDITIONS: [&str; 2] = [FAILURE_DOMAIN_SHARED, DRAIN_UNSAFE];

/// Few regions have more zones, and with three the loss of one leaves a majority.
const EXPECTED_ZONES_MAX: usize = 3;

/// By node id, its host or its zone. A node for which that is unknown is absent.
type Domains<'a> = BTreeMap<i32, &'a str>;

pub(super) fn push_conditions(conditions: &mut Conditions, observed: &Observed) {
    let (Ok(metadata), Ok(quorum)) = (&observed.live.metadata, &observed.live.quorum) else {
        return RISK_CONDITIONS.iter().for_each(|kind| conditions.retain_previous(kind));
    };
    let hosts: Domains =
        observed.pods.iter().filter_map(|pod| pods::node_id(pod).zip(pods::get_host_name(pod))).collect();
    let zones = find_zones(observed, metadata, &hosts);
    let describe =
        |noun, domains, expected_max| describe_sharing(observed, metadata, quorum, noun, domains, expected_max);
    let shared_hosts = describe("host", &hosts, usize::MAX).map(|message| ("SharedHost", message));
    let pod_count: i32 = observed.stateful_sets.iter().filter_map(|set| set.spec.as_ref()?.replicas).sum();
    match shared_hosts.or_else(|| Some(("SharedZone", describe("zone", &zones, EXPECTED_ZONES_MAX)?))) {
        // A pod that is being replaced has no host, which must not make the condition flap during a roll.
        _ if (hosts.len() as i32) < pod_count => conditions.retain_previous(FAILURE_DOMAIN_SHARED),
        Some((reason, message)) => conditions.push(FAILURE_DOMAIN_SHARED, true, reason, &message),
        None => {
            let domains = if zones.is_empty() { "hosts; no zones are known" } else { "hosts and zones" };
            let message = format!("the voters, and the replicas of each partition, are spread over {domains}");
            conditions.push(FAILURE_DOMAIN_SHARED, false, "Spread", &message);
        }
    }
    match describe_single_replicas(metadata, &hosts) {
        Some(message) => conditions.push(DRAIN_UNSAFE, true, "SingleReplica", &message),
        None if quorum.voters.len() < 3 => {
            let message = format!("the quorum has {} voters, and no leader while one is drained", quorum.voters.len());
            conditions.push(DRAIN_UNSAFE, true, "TooFewVoters", &message);
        }
        None => conditions.push(DRAIN_UNSAFE, false, "Replicated", "every partition has more than one replica"),
    }
}

/// The host's label, or else the rack that the broker registered with.
fn find_zones<'a>(observed: &'a Observed, metadata: &'a Metadata, hosts: &Domains) -> Domains<'a> {
    let racks = metadata.brokers.iter().filter_map(|broker| Some((broker.id, broker.rack.as_deref()?)));
    let labelled = hosts.iter().filter_map(|(&id, &host)| {
        Some((id, observed.hosts.get(host)?.labels.get(&observed.cluster.spec.rack.topology_key)?.as_str()))
    });
    racks.chain(labelled).collect()
}

fn describe_sharing(
    observed: &Observed,
    metadata: &Metadata,
    quorum: &Quorum,
    noun: &str,
    domains: &Domains,
    expected_max: usize,
) -> Option<String> {
    // A node in an unknown domain counts as being in one of its own.
    let count_domains = |ids: &[i32]| BTreeSet::from_iter(ids.iter().map(|id| domains.get(id).ok_or(id))).len();
    let is_shared = |ids: &[i32], replica_count: usize| count_domains(ids) < replica_count.min(expected_max);
    let list_domains = |ids: &[i32]| list(BTreeSet::from_iter(ids.iter().filter_map(|id| domains.get(id))));
    let mut findings = Vec::new();

    // A moving partition lists both its old and its new replicas, which the factor leaves out.
    let shared = metadata.partitions().filter(|(.., partition)| is_shared(&partition.replicas, partition.factor()));
    let names: Vec<_> = shared.map(|(topic, index, _)| format!("{topic}-{index}")).collect();
    let brokers: Vec<_> = metadata.brokers.iter().map(|broker| broker.id).collect();
    let default_factor = observed.stored_identity().map_or(1, |it| it.replication.replication_factor as usize);
    if !names.is_empty() {
        findings.push(format!("{} partitions have replicas that share a {noun}: {}", names.len(), list(&names)));
    } else if is_shared(&brokers, default_factor.min(brokers.len())) {
        let domains = list_domains(&brokers);
        findings
            .push(format!("a new topic's {default_factor} replicas would share a {noun}: brokers are in {domains}"));
    }
    let voters: Vec<_> = quorum.voters.iter().map(|voter| voter.id).collect();
    if is_shared(&voters, voters.len()) {
        findings.push(format!("{} voters share a {noun}: they are in {}", voters.len(), list_domains(&voters)));
    }
    (!findings.is_empty()).then(|| findings.join("; "))
}

/// The disruption budget allows such a drain, since nothing would ever make it safe.
fn describe_single_replicas(metadata: &Metadata, hosts: &Domains) -> Option<String> {
    let single = metadata.partitions().filter(|(.., partition)| partition.replicas.len() == partition.adding.len() + 1);
    let names = single.map(|(topic, index, partition)| {
        let broker = partition.replicas.iter().find(|id| !partition.adding.contains(id));
        match broker.and_then(|id| hosts.get(id)) {
            Some(host) => format!("{topic}-{index} on {host}"),
            None => format!("{topic}-{index}"),
        }
    });
    let names: Vec<_> = names.collect();
    (!names.is_empty()).then(|| {
        format!(
            "{} partitions have one replica, so a drain or a restart takes them offline: {}",
            names.len(),
            list(&names)
        )
    })
}
