//! Moving a partition's replicas (KIP-455): the new ones are added first, and the old ones go once those are in sync.

use ottla_metadata::Partition;
use ottla_protocol::{DirectoryId, NodeId, TopicPartition};

use crate::draft::Draft;
use crate::election::Intent;
use crate::placement::{check_replicas, directory_on};
use crate::{Controller, Decision, Rejection};

#[derive(Clone, Debug)]
pub struct Reassignment {
    pub partition: TopicPartition,
    /// None cancels the one under way.
    pub target: Option<Vec<NodeId>>,
    pub may_change_factor: bool,
}

impl Controller {
    /// The reply has each partition's outcome, in order.
    pub fn reassign(&self, reassignments: &[Reassignment]) -> Decision<Vec<Result<(), Rejection>>> {
        let mut draft = self.draft();
        let outcomes = reassignments.iter().map(|reassignment| draft.reassign(reassignment)).collect();
        draft.divisible(outcomes)
    }
}

impl Draft<'_> {
    fn reassign(&mut self, reassignment: &Reassignment) -> Result<(), Rejection> {
        let (id, now) = self.partition_named(&reassignment.partition)?;
        let planned = match &reassignment.target {
            Some(target) => {
                check_replicas(&self.image, target, &now.replicas)?;
                let factor = except(&now.replicas, &now.removing_replicas).len();
                if !reassignment.may_change_factor && target.len() != factor {
                    return Err(Rejection::FactorChange { from: factor, to: target.len() });
                }
                begin(now, target, |broker| directory_on(&self.image, broker))
            }
            None => cancel(now, self.settings.unclean_leader_election(&self.image, &reassignment.partition.topic))?,
        };
        self.elect([id], &Intent { reassigned: Some(&planned), ..Intent::default() });
        Ok(())
    }
}

/// A new target replaces one that is under way. What that one was adding in vain goes at once, unless it counts already.
fn begin(now: &Partition, target: &[NodeId], new_directory: impl Fn(NodeId) -> DirectoryId) -> Partition {
    let mut in_vain = except(&now.adding_replicas, target);
    in_vain.retain(|replica| !may_lead(now, replica));
    let mut next = without(now, &in_vain);
    next.adding_replicas = except(target, &except(&now.replicas, &now.adding_replicas));
    next.removing_replicas = except(&next.replicas, target);
    next.adding_replicas.sort_unstable();
    next.removing_replicas.sort_unstable();
    next.replicas = [target, &next.removing_replicas].concat();
    next.directories = next.replicas.iter().map(|&id| now.directory(id).unwrap_or_else(|| new_directory(id))).collect();
    next
}

fn cancel(now: &Partition, unclean: bool) -> Result<Partition, Rejection> {
    if !now.is_reassigning() {
        return Err(Rejection::NotReassigning);
    }
    let next = without(now, &now.adding_replicas);
    let relies_on_new =
        next.isr.is_empty() && next.elr.is_empty() && now.adding_replicas.iter().any(|id| may_lead(now, id));
    if relies_on_new && !unclean {
        return Err(Rejection::Assignment(
            "only the new replicas hold all records, so going back would lose some".into(),
        ));
    }
    Ok(next)
}

/// The partition at its target, if it can go there without losing a record or refusing a write.
pub(crate) fn finish(now: &Partition, min_isr: usize) -> Option<Partition> {
    if !now.is_reassigning() || now.leader.is_none() || now.recovering {
        return None;
    }
    let next = without(now, &now.removing_replicas);
    let shrinks = now.adding_replicas.len() < now.removing_replicas.len();
    let awaited = if shrinks { &next.replicas } else { &now.adding_replicas };
    let ready = awaited.iter().all(|replica| next.isr.contains(replica)) && next.isr.len() >= next.min_isr(min_isr);
    ready.then_some(next)
}

fn may_lead(partition: &Partition, replica: &NodeId) -> bool {
    [&partition.isr, &partition.elr, &partition.last_known_elr].iter().any(|set| set.contains(replica))
}

/// With no trace of `gone`, nor of a reassignment.
fn without(now: &Partition, gone: &[NodeId]) -> Partition {
    let replicas = except(&now.replicas, gone);
    Partition {
        directories: replicas.iter().filter_map(|&replica| now.directory(replica)).collect(),
        replicas,
        isr: except(&now.isr, gone),
        elr: except(&now.elr, gone),
        last_known_elr: except(&now.last_known_elr, gone),
        adding_replicas: Vec::new(),
        removing_replicas: Vec::new(),
        leader: now.leader.filter(|leader| !gone.contains(leader)),
        ..*now
    }
}

fn except(all: &[NodeId], these: &[NodeId]) -> Vec<NodeId> {
    all.iter().copied().filter(|id| !these.contains(id)).collect()
}
