//! What brokers report of their partitions: a leader's new ISR, and the directory that holds a replica.

use std::sync::Arc;

use ottla_metadata::Partition;
use ottla_protocol::{BrokerEpoch, DirectoryId, LeaderEpoch, NodeId, PartitionEpoch, PartitionId};

use crate::brokers::registered;
use crate::draft::Draft;
use crate::election::Intent;
use crate::rejection::repeated;
use crate::{Controller, Decision, Rejection};

#[derive(Clone, Debug)]
pub struct IsrChange {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// Each with the broker epoch in which the leader saw it catch up, if the leader knows (KIP-903).
    pub isr: Vec<(NodeId, Option<BrokerEpoch>)>,
    pub recovering: bool,
}

type Outcomes<T> = Vec<Result<T, Rejection>>;

impl Controller {
    /// The reply has each partition's new state, in order.
    pub fn alter_partitions(
        &self,
        leader: NodeId,
        epoch: BrokerEpoch,
        changes: &[IsrChange],
    ) -> Result<Decision<Outcomes<Arc<Partition>>>, Rejection> {
        registered(&self.image, leader, epoch)?;
        let mut draft = self.draft();
        let outcomes = changes.iter().map(|change| draft.alter_partition(leader, change)).collect();
        Ok(draft.divisible(outcomes))
    }

    pub fn assign_directories(
        &self,
        broker: NodeId,
        epoch: BrokerEpoch,
        assignments: &[(PartitionId, DirectoryId)],
    ) -> Result<Decision<Outcomes<()>>, Rejection> {
        registered(&self.image, broker, epoch)?;
        let mut draft = self.draft();
        let outcomes =
            assignments.iter().map(|&(id, directory)| draft.assign_directory(broker, id, directory)).collect();
        Ok(draft.divisible(outcomes))
    }
}

impl Draft<'_> {
    /// A compare-and-set on both epochs.
    fn alter_partition(&mut self, leader: NodeId, change: &IsrChange) -> Result<Arc<Partition>, Rejection> {
        let partition = self.partition(change.partition)?;
        let isr: Vec<_> = change.isr.iter().map(|(replica, _)| *replica).collect();
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };
        // A leader that knows of more than we do has heard from a newer controller.
        let known =
            change.leader_epoch <= partition.leader_epoch && change.partition_epoch <= partition.partition_epoch;
        require(known, Rejection::NotController)?;
        require(change.leader_epoch == partition.leader_epoch, Rejection::StaleLeaderEpoch)?;
        let is_nomination = partition.leader.is_none() && partition.is_lost(leader);
        require(
            partition.leader == Some(leader) || is_nomination,
            Rejection::Malformed("Only the leader can change the ISR."),
        )?;
        require(change.partition_epoch == partition.partition_epoch, Rejection::StalePartitionEpoch)?;
        if is_nomination {
            return self.elect_nominee(change);
        }
        require(
            isr.contains(&leader) && isr.iter().all(|id| partition.replicas.contains(id)) && repeated(&isr).is_empty(),
            Rejection::Malformed("An ISR is the leader and other replicas, each once."),
        )?;
        require(
            !change.recovering || (partition.recovering && isr.len() == 1),
            Rejection::Malformed("A leader recovers alone, and only after an unclean election."),
        )?;
        for &(replica, epoch) in &change.isr {
            let same_process = epoch.is_none_or(|epoch| registered(&self.image, replica, epoch).is_ok());
            require(
                same_process && self.image.eligible(partition, replica).is_some(),
                Rejection::IneligibleReplica(replica),
            )?;
        }
        self.elect([change.partition], &Intent { isr: Some((&isr, change.recovering)), ..Intent::default() });
        // The change may have finished a reassignment that takes the proposer's replica away.
        Some(self.partition(change.partition)?)
            .filter(|partition| partition.leader == Some(leader))
            .cloned()
            .ok_or(Rejection::NewLeader)
    }

    /// No replica is known to be complete, so a lost one has compared all their logs and names the longest.
    fn elect_nominee(&mut self, change: &IsrChange) -> Result<Arc<Partition>, Rejection> {
        let partition = self.partition(change.partition)?;
        let (&[(nominee, epoch)], None) = (&change.isr[..], partition.complete_replicas().next()) else {
            return Err(Rejection::Malformed("A nomination names one replica, and only while none is complete."));
        };
        let is_same_process = epoch.is_none_or(|epoch| registered(&self.image, nominee, epoch).is_ok());
        if !is_same_process
            || !partition.replicas.contains(&nominee)
            || self.image.eligible(partition, nominee).is_none()
        {
            return Err(Rejection::IneligibleReplica(nominee));
        }
        self.elect([change.partition], &Intent { nominee: Some(nominee), ..Intent::default() });
        self.partition(change.partition).cloned()
    }

    fn assign_directory(&mut self, broker: NodeId, id: PartitionId, directory: DirectoryId) -> Result<(), Rejection> {
        let partition = self.partition(id)?;
        let slot = partition.replicas.iter().position(|&replica| replica == broker);
        let slot = slot.ok_or(Rejection::UnknownPartition(id.index))?;
        let is_online = |partition| self.image.broker(broker).is_some_and(|broker| broker.has_online(partition));
        let mut planned = Partition::clone(partition);
        planned.directories[slot] = directory;
        // A move that its target's failure has ended comes back like this too, and that replica is still whole.
        let has_returned = !is_online(partition) && is_online(&planned) && !may_be_complete(partition, broker);
        // A lost replica returns only once it has found that no other has more.
        let is_blank = has_returned && !partition.is_lost(broker);
        let damaged = is_blank.then_some(broker);
        self.elect([id], &Intent { reassigned: Some(&planned), damaged, is_blank, ..Intent::default() });
        Ok(())
    }
}

/// A broker that has lost a directory for good has registered anew, which took it out of both.
fn may_be_complete(partition: &Partition, replica: NodeId) -> bool {
    partition.isr.contains(&replica) || partition.elr.contains(&replica)
}
