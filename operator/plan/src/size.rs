//! How many nodes each pool runs: those declared, and above them any that still hold a replica or a vote.
//!
//! Only live metadata proves a node empty. One that is given a replica as it stops is thus started again, and emptied.

use std::collections::BTreeSet;

use kube::ResourceExt;
use ottla_operator_api::{NodePoolSpec, RebalanceMode, Role};

use crate::live::Metadata;
use crate::verdict::list;
use crate::{Identity, Observed, Stall, Verdict, Wait};

/// Fails if the declared sizes cannot be reached safely. No pool then shrinks, and one that asks to is refused whole.
pub(crate) fn settle(identity: &mut Identity, observed: &Observed) -> Result<(), Verdict> {
    let (metadata, quorum) = (observed.live.metadata.as_ref().ok(), observed.live.quorum.as_ref().ok());
    let holders = metadata.map(holders);
    let voters = quorum.map(|quorum| BTreeSet::from_iter(quorum.voters.iter().map(|voter| voter.id)));
    let allowed = check(identity, observed);
    let accepted = observed.stored_identity().filter(|_| allowed.as_ref().is_err_and(Verdict::is_stall));
    for (name, previous) in accepted.into_iter().flat_map(|identity| identity.pools) {
        if let Some(record) = identity.pools.get_mut(&name).filter(|record| record.spec.replicas < record.running) {
            record.spec = NodePoolSpec { replicas: record.spec.replicas, ..previous.spec };
        }
    }
    for record in identity.pools.values_mut() {
        let needed = |role, busy: &Option<BTreeSet<i32>>| match busy {
            _ if !record.spec.has(role) => 0,
            Some(busy) => busy.range(record.block()).last().map_or(0, |id| id + 1 - record.first_node_id),
            None => record.running,
        };
        let floor = if allowed.is_ok() { record.spec.replicas } else { record.spec.replicas.max(record.running) };
        record.running = floor.max(needed(Role::Broker, &holders)).max(needed(Role::Controller, &voters));
    }
    identity.pools.retain(|name, record| {
        let is_registered =
            |metadata: &Metadata| metadata.brokers.iter().any(|broker| record.block().contains(&broker.id));
        let is_declared = observed.pools.iter().any(|pool| pool.name_any() == *name);
        is_declared || record.running > 0 || observed.has_traces_of(name) || metadata.is_none_or(is_registered)
    });
    allowed
}

fn holders(metadata: &Metadata) -> BTreeSet<i32> {
    metadata.partitions().flat_map(|(.., partition)| partition.replicas.iter().copied()).collect()
}

fn check(identity: &Identity, observed: &Observed) -> Result<(), Verdict> {
    let declared = |role| -> BTreeSet<i32> {
        let pools = identity.pools.values().filter(|record| record.spec.has(role));
        pools.flat_map(|record| record.first(record.spec.replicas)).collect()
    };
    let (mut staying, default_factor) = (declared(Role::Broker), identity.replication.replication_factor as usize);
    if identity.hands_back() {
        let metadata = observed.live.metadata.as_ref().or_else(|why| Wait::WaitingForBrokers.because(why))?;
        staying.extend(identity.foreign_brokers(metadata).iter().map(|broker| broker.id));
    } else if declared(Role::Controller).is_empty() {
        return Stall::ScaleDownBlocked.because("no controller would remain");
    }
    let too_few = |who: &str, factor| {
        Stall::ScaleDownBlocked.because(format!("{} brokers would remain, but {who} is {factor}", staying.len()))
    };
    if staying.len() < default_factor {
        return too_few("durability.replicationFactor", default_factor);
    }

    let Ok(metadata) = &observed.live.metadata else { return Ok(()) };
    let is_leaving = |id: &i32| !staying.contains(id) && (identity.pool_of(*id).is_some() || identity.is_foreign(*id));
    let rack = |id: &i32| metadata.broker(*id).map(|broker| broker.rack.as_ref().or(identity.racks.get(id)));
    // The racks of brokers that have yet to start may be anything.
    let racks_left = staying.iter().map(rack).collect::<Option<BTreeSet<_>>>().map_or(usize::MAX, |racks| racks.len());
    for (topic, index, partition) in metadata.partitions().filter(|(.., found)| found.replicas.iter().any(is_leaving)) {
        let factor = partition.factor().min(observed.factors.get(topic).copied().unwrap_or(usize::MAX));
        if staying.len() < factor {
            return too_few(&format!("the replication factor of topic {topic}"), factor);
        }
        let racks = BTreeSet::from_iter(partition.replicas.iter().filter_map(rack).flatten()).len().min(factor);
        // The way back must stay open, whatever racks the foreign brokers have.
        if racks_left < racks && !identity.hands_back() {
            return Stall::ScaleDownBlocked
                .because(format!("brokers would remain in {racks_left} racks, but {topic}-{index} is in {racks}"));
        }
        if let mode @ (RebalanceMode::Plan | RebalanceMode::Disabled) = observed.cluster.spec.rebalance.mode {
            let leaving = list(holders(metadata).into_iter().filter(is_leaving));
            return Stall::ScaleDownBlocked
                .because(format!("rebalance.mode is {mode:?}, and these brokers have replicas: {leaving}"));
        }
    }
    Ok(())
}
