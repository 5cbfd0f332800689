//! Who leads a partition, and who else is known to hold all that it has committed.
//!
//! Every event ends in the same step: bring the partition into line with the brokers as they now are. So the rules are
//! in one place, and a new controller can finish what the last one began by taking that step everywhere.

use ottla_metadata::Partition;
use ottla_metadata::records::{LeaderChange, PartitionChangeRecord};
use ottla_protocol::{DirectoryId, NodeId, PartitionId, TopicId, TopicPartition};

use crate::draft::Draft;
use crate::{Controller, Decision, Rejection, reassignment};

/// What an event asks for, beyond what follows from the state of the brokers.
#[derive(Debug, Default)]
pub(crate) struct Intent<'a> {
    /// The leader's proposal, and whether it is still recovering.
    pub(crate) isr: Option<(&'a [NodeId], bool)>,
    /// A replica that may have lost records.
    pub(crate) damaged: Option<NodeId>,
    /// The damaged replica has begun afresh, in place of one whose directory is gone.
    pub(crate) is_blank: bool,
    pub(crate) return_to_preferred: bool,
    /// Allows an unclean election, whatever the topic's setting.
    pub(crate) unclean: bool,
    /// The replica to elect, uncleanly, if no other is known to be complete.
    pub(crate) nominee: Option<NodeId>,
    /// The partition with the replicas and directories that a reassignment, or its cancellation, gives it.
    pub(crate) reassigned: Option<&'a Partition>,
}

#[derive(Clone, Copy)]
struct Policy {
    elr: bool,
    min_isr: usize,
    unclean: bool,
}

/// What an administrator can ask for (KIP-460).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// The first replica leads, if it is in sync.
    Preferred,
    /// Any running replica leads a partition that has no leader.
    Unclean,
}

impl Election {
    pub fn is_needed(self, partition: &Partition) -> bool {
        match self {
            Self::Preferred => partition.leader != partition.preferred_leader(),
            Self::Unclean => partition.leader.is_none(),
        }
    }
}

impl Controller {
    /// The reply has each partition's outcome, in order.
    pub fn elect_leaders(
        &self,
        election: Election,
        partitions: &[TopicPartition],
    ) -> Decision<Vec<Result<(), Rejection>>> {
        let mut draft = self.draft();
        let outcomes = partitions.iter().map(|name| draft.hold(election, name)).collect();
        draft.divisible(outcomes)
    }
}

impl Draft<'_> {
    fn hold(&mut self, election: Election, name: &TopicPartition) -> Result<(), Rejection> {
        let (id, partition) = self.partition_named(name)?;
        if !election.is_needed(partition) {
            return Err(Rejection::ElectionNotNeeded);
        }
        let (intent, failure) = match election {
            Election::Preferred => {
                (Intent { return_to_preferred: true, ..Intent::default() }, Rejection::PreferredUnavailable)
            }
            Election::Unclean => (Intent { unclean: true, ..Intent::default() }, Rejection::NoReplicaRunning),
        };
        self.elect([id], &intent);
        if election == Election::Unclean {
            self.elect_lost_replica(id)?;
        }
        if election.is_needed(self.partition(id)?) { Err(failure) } else { Ok(()) }
    }

    /// An administrator's last resort, when the only running replicas are those that have lost records.
    fn elect_lost_replica(&mut self, id: PartitionId) -> Result<(), Rejection> {
        let mut planned = Partition::clone(self.partition(id)?);
        let is_active = |replica| self.image.broker(replica).is_some_and(|broker| broker.is_active());
        let index = planned.replicas.iter().position(|&replica| planned.is_lost(replica) && is_active(replica));
        if let Some(index) = index.filter(|_| planned.leader.is_none()) {
            planned.directories[index] = DirectoryId::UNASSIGNED;
            let nominee = Some(planned.replicas[index]);
            self.elect([id], &Intent { reassigned: Some(&planned), damaged: nominee, nominee, ..Intent::default() });
        }
        Ok(())
    }

    /// Takes the step for each partition that has no leader, or has an ineligible replica in its ISR.
    pub(crate) fn settle_all(&mut self) {
        let image = self.image.clone();
        let unsettled = image.partitions().filter(|(_, partition)| {
            partition.leader.is_none()
                || !partition.isr.iter().all(|&replica| image.eligible(partition, replica).is_some())
        });
        self.elect(unsettled.map(|(id, _)| id), &Intent::default());
    }

    /// Takes the step for each of `partitions`, which must exist.
    pub(crate) fn elect(&mut self, partitions: impl IntoIterator<Item = PartitionId>, intent: &Intent<'_>) {
        let mut last: Option<(TopicId, Policy)> = None;
        for id in partitions {
            let known = last.filter(|(topic, _)| *topic == id.topic);
            let (_, policy) = *last.insert(known.unwrap_or_else(|| (id.topic, self.policy(id.topic))));
            let now = self.image.partition(id).expect("the partition exists");
            let planned = intent.reassigned.unwrap_or(now);
            let eligible = |replica| self.image.eligible(planned, replica).is_some();
            let mut next = step(planned, intent, policy, eligible);
            if let Some(moved) = reassignment::finish(&next, policy.min_isr) {
                next = step(&moved, &Intent::default(), policy, eligible);
            }
            if next != **now {
                self.push(difference(id, now, next));
            }
        }
    }

    fn policy(&self, topic: TopicId) -> Policy {
        let name = &self.image.topic(topic).expect("a partition has a topic").name;
        Policy {
            elr: self.image.elr_enabled(),
            min_isr: self.settings.min_insync_replicas(&self.image, name),
            unclean: self.settings.unclean_leader_election(&self.image, name),
        }
    }
}

fn step(now: &Partition, intent: &Intent<'_>, policy: Policy, eligible: impl Fn(NodeId) -> bool) -> Partition {
    let (proposed, recovering) = intent.isr.unwrap_or((&now.isr, now.recovering));
    let intact = |replica: &NodeId| Some(*replica) != intent.damaged;
    let isr = proposed.iter().copied().filter(|replica| intact(replica) && eligible(*replica)).collect();
    let mut next = Partition { isr, recovering, ..now.clone() };
    // All that held every committed record until now. If too few stay in the ISR the high watermark stands still, so
    // the others go on holding them (KIP-966).
    let mut complete: Vec<_> = now.complete_replicas().filter(intact).collect();

    if intent.is_blank {
        // Whatever the others have lost, they have more than an empty disk, and would truncate to match it.
        next.last_known_elr.retain(|replica| intact(replica) || now.replicas.len() == 1);
    }

    let first_of = |set: &[NodeId]| now.replicas.iter().copied().find(|id| set.contains(id) && eligible(*id));
    let in_sync = |replica: Option<NodeId>| replica.filter(|replica| next.isr.contains(replica));
    next.leader = in_sync(now.preferred_leader().filter(|_| intent.return_to_preferred))
        .or(in_sync(now.leader))
        .or_else(|| first_of(&next.isr));
    if next.leader.is_none() {
        let clean = first_of(&complete);
        // With no complete replica to wait for, the last leader is the likeliest to have the most.
        let last_leader = first_of(&next.last_known_elr).filter(|_| complete.is_empty());
        let any_running = || first_of(&now.replicas).filter(|_| policy.unclean || intent.unclean);
        next.leader = clean.or(intent.nominee).or(last_leader).or_else(any_running);
        next.isr = next.leader.into_iter().collect();
        if next.leader.is_some() && clean.is_none() {
            next.recovering = true;
            complete.clear();
        }
    }

    if !policy.elr {
        // Without an ELR, the last ISR is the only memory of who may lead.
        if next.isr.is_empty() {
            // It cannot be empty, so the last of them stays. If it has lost records, it reports that and is not eligible.
            let last = if now.isr.is_empty() { &now.elr } else { &now.isr };
            next.isr.clone_from(if complete.is_empty() { last } else { &complete });
        }
        complete.clear();
    }
    let below_min_isr = next.isr.len() < now.min_isr(policy.min_isr);
    let waiting = |replica: &NodeId| below_min_isr && complete.contains(replica) && !next.isr.contains(replica);
    next.elr = now.replicas.iter().copied().filter(waiting).collect();
    match (now.leader, next.leader) {
        (_, Some(_)) => next.last_known_elr.clear(),
        (Some(last), None) if policy.elr => next.last_known_elr = vec![last],
        (_, None) => {}
    }
    next
}

fn difference(id: PartitionId, now: &Partition, next: Partition) -> PartitionChangeRecord {
    fn changed<T: PartialEq>(now: &T, next: T) -> Option<T> {
        (*now != next).then_some(next)
    }
    // A new epoch fences the fetches of replicas that are gone.
    let new_epoch = now.leader != next.leader || now.replicas.iter().any(|replica| !next.replicas.contains(replica));
    let reordered = now.replicas != next.replicas;
    PartitionChangeRecord {
        index: id.index,
        topic_id: id.topic,
        isr: changed(&now.isr, next.isr),
        leader: if new_epoch { LeaderChange::To(next.leader) } else { LeaderChange::Keep },
        replicas: changed(&now.replicas, next.replicas),
        adding_replicas: changed(&now.adding_replicas, next.adding_replicas),
        removing_replicas: changed(&now.removing_replicas, next.removing_replicas),
        leader_recovery_state: changed(&now.recovering, next.recovering).map_or(-1, i8::from),
        eligible_leader_replicas: changed(&now.elr, next.elr),
        last_known_elr: changed(&now.last_known_elr, next.last_known_elr),
        directories: Some(next.directories).filter(|directories| reordered || *directories != now.directories),
    }
}
