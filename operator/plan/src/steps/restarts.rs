//! Restarts the nodes that need it: those that serve nothing at once, the others one at a time when they can be spared.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use ottla_operator_api::Role;

use super::Pass;
use crate::objects::{has_obsolete_constraints, is_outdated, makes_current_pods};
use crate::observed::is_going;
use crate::safety::{can_lose_volume, can_stop};
use crate::topology::{Node, Topology};
use crate::{Action, Stall, Verdict, Wait, addresses, labels, pods, properties};

#[derive(Clone, Copy, PartialEq)]
enum Why {
    VolumeDeleted,
    Outdated,
    Requested,
    WrongAddress,
    WrongRack,
}

struct Due<'a> {
    node: Node<'a>,
    pod: &'a Pod,
    why: Why,
}

pub(super) fn roll(pass: &mut Pass) -> Result<(), Verdict> {
    let topology = pass.topology;
    let live = &topology.observed.live;
    recreate_pending_pods(pass);
    let due = topology.nodes().filter_map(|node| {
        let pod = node.pod.filter(|pod| !is_going(*pod))?;
        Some(Due { why: why(topology, &node, pod)?, node, pod })
    });
    // A node on its way out is restarted only if it is broken, and so cannot hand over.
    let due: Vec<_> = due.filter(|due| due.node.stays || pods::failure(due.pod).is_some()).collect();
    if let Some(idle) = due.iter().find(|due| due.why == Why::Outdated && serves_nothing(topology, due)) {
        return restart(pass, idle, due.len());
    }

    // Each restart of the quorum's leader costs an election, and its successor should have had its own restart.
    let leader = live.quorum.as_ref().ok().map(|quorum| quorum.leader);
    let order = |due: &&Due| (due.node.is_ready(), Some(due.node.id) == leader, !due.node.has(Role::Controller));
    let Some(next) = due.iter().min_by_key(order) else { return Ok(()) };
    let name = &next.node.name;
    if next.why == Why::VolumeDeleted {
        can_lose_volume(&next.node, live).or_else(|what| {
            Stall::VolumeLost.because(format!("claim data-{name} is being deleted, but holds {what}: {name} keeps it"))
        })?;
    }
    let wait = |blocker: String| Wait::Restarting.because(format!("{} to go; {name} waits, as {blocker}", due.len()));
    // Two nodes with damaged volumes must not wait for each other.
    let is_dead = next.why == Why::VolumeDeleted && !next.node.is_ready();
    let is_awaited = |other: &Node| !is_dead && other.stays && other.id != next.node.id && !other.is_ready();
    if let Some(other) = topology.nodes().find(is_awaited) {
        return wait(format!("{} is not ready", other.name));
    }
    can_stop(&next.node, live).or_else(wait)?;
    restart(pass, next, due.len())
}

/// A pod's spread constraints are immutable. One that was never scheduled serves nothing, so this disrupts nothing.
fn recreate_pending_pods(pass: &mut Pass) {
    let topology = pass.topology;
    for node in topology.nodes() {
        let Some(pod) = node.pod.filter(|pod| has_obsolete_constraints(topology, node.pool, pod)) else { continue };
        if makes_current_pods(topology, node.pool) && !is_outdated(topology, node.pool, pod) {
            let (uid, why) = (pod.uid().unwrap_or_default(), "no host meets its topology spread constraints");
            pass.chores.push(Action::Restart { pod: node.name, uid, evict: false, why });
        }
    }
}

fn why(topology: &Topology, node: &Node, pod: &Pod) -> Option<Why> {
    if topology.observed.claim(&node.name).is_some_and(is_going) {
        return Some(Why::VolumeDeleted);
    }
    if is_outdated(topology, node.pool, pod) {
        return Some(Why::Outdated);
    }
    if pod.annotations().contains_key(labels::RESTART) {
        return Some(Why::Requested);
    }
    if addresses::is_stale(topology, node) {
        return Some(Why::WrongAddress);
    }
    // It started before the operator had seen where it was scheduled.
    let registered = topology.observed.live.metadata.as_ref().ok()?.broker(node.id).filter(|_| node.is_ready())?;
    (registered.rack.as_deref() != properties::rack(topology, node.pool, node.id)).then_some(Why::WrongRack)
}

/// Such a pod needs no gate, which is what lets a revert cure a cluster that is down.
fn serves_nothing(topology: &Topology, due: &Due) -> bool {
    if !pods::has_started(due.pod) || pods::failure(due.pod).is_some() {
        return true;
    }
    let live = &topology.observed.live;
    let is_needed = live.quorum.is_ok() && live.metadata.is_ok() && can_stop(&due.node, live).is_err();
    // It may yet recover, which it would not on a revision that fails.
    let fails =
        |node: Node| node.pod.is_some_and(|pod| !is_outdated(topology, node.pool, pod) && pods::failure(pod).is_some());
    !due.node.is_ready() && !is_needed && !topology.nodes().any(fails)
}

fn restart(pass: &mut Pass, Due { node, pod, why }: &Due, left: usize) -> Result<(), Verdict> {
    // Before that, the new pod would be as the old one.
    if makes_current_pods(pass.topology, node.pool) {
        let why = match why {
            Why::VolumeDeleted => "its claim is being deleted",
            Why::Outdated => "its image, pod or static settings have changed",
            Why::Requested => "that was requested",
            Why::WrongAddress => "its address has changed",
            Why::WrongRack => "its rack has changed",
        };
        let uid = pod.uid().unwrap_or_default();
        // A dead pod that is on its way out uses up the disruption budget, and may be waiting for this restart.
        let evict = node.is_ready() && pass.topology.nodes().all(|other| other.stays || other.is_ready());
        pass.disturb([Action::Restart { pod: node.name.clone(), uid, evict, why }]);
    }
    Wait::Restarting.because(format!("{left} to go; {} is next", node.name))
}
