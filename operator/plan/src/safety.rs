//! Whether a node can be spared for a while. Restarts and disruption budgets go by the same answer.

use ottla_operator_api::Role;

use crate::live::{Live, Quorum};
use crate::topology::Node;
use crate::verdict::list;

/// If not, what stands in the way. What is not known to be safe is not.
pub(crate) fn can_stop(node: &Node, live: &Live) -> Result<(), String> {
    if node.has(Role::Controller) {
        quorum_can_spare(live.quorum.as_ref()?, node.id)?;
    }
    if node.has(Role::Broker) {
        // Every other replica must be in sync, which is the most that any min.insync.replicas can get.
        let partitions = live.metadata.as_ref()?.partitions();
        let weak =
            partitions.filter(|(.., partition)| partition.isr.contains(&node.id) && partition.is_under_replicated());
        let weak = list(weak.map(|(topic, index, _)| format!("{topic}-{index}")));
        if !weak.is_empty() {
            return Err(format!("another replica is out of sync in {weak}"));
        }
    }
    Ok(())
}

/// If not, what exists nowhere else.
pub(crate) fn can_lose_volume(node: &Node, live: &Live) -> Result<(), String> {
    if live.quorum.as_ref().is_ok_and(|quorum| quorum.voters.len() < 3 && quorum.voter(node.id).is_some()) {
        return Err("a vote that the quorum cannot do without".into());
    }
    let partitions = live.metadata.iter().flat_map(|metadata| metadata.partitions());
    let mut held = partitions.filter(|(.., partition)| partition.replicas.contains(&node.id));
    match held.find(|(.., partition)| partition.isr.iter().all(|&id| id == node.id)) {
        Some((topic, index, _)) => Err(format!("what may be the only whole copy of {topic}-{index}")),
        None => Ok(()),
    }
}

fn quorum_can_spare(quorum: &Quorum, id: i32) -> Result<(), String> {
    let others = || quorum.voters.iter().filter(|voter| voter.id != id);
    // One or two voters have no majority without each: all that can be asked is that the other is well.
    let needed = majority(quorum.voters.len()).min(others().count());
    if quorum.voter(id).is_none() || others().filter(|voter| voter.is_caught_up()).count() >= needed {
        return Ok(());
    }
    Err(format!("these voters lag: {}", list(others().filter(|voter| !voter.is_caught_up()).map(|voter| voter.id))))
}

pub(crate) fn majority(voters: usize) -> usize {
    voters / 2 + 1
}
