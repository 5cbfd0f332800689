//! Whether every node that stays is serving, and if not, what stands in the way.

use k8s_openapi::jiff::SignedDuration;
use ottla_operator_api::Role;

use super::Pass;
use crate::objects::is_outdated;
use crate::topology::{Node, Topology};
use crate::{Stall, Verdict, Wait, addresses, pods};

/// Long enough for an autoscaler to bring a host, or a drained one to come back.
const UNSCHEDULABLE_MAX: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn check(pass: &mut Pass) -> Result<(), Verdict> {
    let topology = pass.topology;
    let unready: Vec<_> = topology.nodes().filter(|node| node.stays && !node.is_ready()).collect();
    unready.iter().try_for_each(|node| check_for_failure(topology, node))?;
    let describe = |node: &Node| match node.pod.and_then(pods::explain_unreadiness) {
        Some(why) => format!("{} ({why})", node.name),
        None => node.name.clone(),
    };
    Wait::WaitingForPods.until("not ready", unready.iter().map(describe))?;

    pass.quorum()?;
    let metadata = pass.metadata()?;
    let brokers = topology.staying(Role::Broker).map(|node| node.id);
    Wait::WaitingForBrokers
        .until("fenced", brokers.filter(|&id| metadata.broker(id).is_none_or(|broker| broker.fenced)))?;

    let listeners = topology.spec.listeners.iter().filter(|_| !topology.identity.hands_back());
    let unplaced = listeners.filter(|listener| addresses::bootstrap(topology.observed, listener).is_empty());
    let mut services: Vec<_> = unplaced.map(|listener| addresses::outer_name(&topology.name, listener)).collect();
    for node in topology.staying(Role::Broker) {
        services
            .extend(addresses::missing(topology, &node).map(|listener| addresses::outer_name(&node.name, listener)));
    }
    Wait::WaitingForAddresses.until("these Services have no load balancer, or no host whose address is known", services)
}

fn check_for_failure(topology: &Topology, node: &Node) -> Result<(), Verdict> {
    // An outdated pod is about to be replaced, perhaps by the edit that cures it.
    let Some(pod) = node.pod.filter(|pod| !is_outdated(topology, node.pool, pod)) else { return Ok(()) };
    let claim = topology.observed.claim(&node.name);
    if claim.and_then(|claim| claim.status.as_ref()?.phase.as_deref()) == Some("Lost") {
        return Stall::VolumeLost.because(format!(
            "the volume of {0} is gone: delete claim data-{0} to rebuild it from its peers",
            node.name
        ));
    }
    let stranded = pods::unschedulable(pod).filter(|condition| {
        let since = condition.last_transition_time.as_ref();
        since.is_some_and(|since| topology.observed.now.duration_since(since.0) > UNSCHEDULABLE_MAX)
    });
    match pods::failure(pod).or_else(|| stranded?.message.clone()) {
        Some(failure) => Stall::PodFailed.because(format!("pod {}: {failure}", node.name)),
        None => Ok(()),
    }
}
