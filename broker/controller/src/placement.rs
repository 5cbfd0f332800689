//! Where the replicas of new partitions go.
//!
//! Racks come first, since a partition must outlive the loss of one. Then a topic is spread evenly, because its
//! partitions tend to be equally busy. What is left over goes to the brokers that hold the least.

use ottla_metadata::{Broker, MetadataImage};
use ottla_protocol::{DirectoryId, NodeId};

use crate::Rejection;
use crate::rejection::repeated;
use crate::tally::Loads;

/// Where a new replica on a registered broker goes.
pub(crate) fn directory_on(image: &MetadataImage, broker: NodeId) -> DirectoryId {
    match image.broker(broker).expect("new replicas are on registered brokers").log_dirs[..] {
        [only] => only,
        _ => DirectoryId::UNASSIGNED,
    }
}

/// Checks a user's choice of brokers for a partition that is on `current` so far.
pub(crate) fn check_replicas(image: &MetadataImage, replicas: &[NodeId], current: &[NodeId]) -> Result<(), Rejection> {
    let is_closed = |id: &&NodeId| !current.contains(id) && image.broker(**id).is_some_and(Broker::is_cordoned);
    let problem = if replicas.is_empty() {
        "a partition has no replicas".to_owned()
    } else if let Some(unknown) = replicas.iter().find(|&&id| image.broker(id).is_none()) {
        format!("broker {unknown} is not registered")
    } else if let Some(twice) = repeated(replicas).first() {
        format!("broker {twice} has two replicas of one partition")
    } else if let Some(cordoned) = replicas.iter().find(is_closed) {
        format!("broker {cordoned} is cordoned")
    } else {
        return Ok(());
    };
    Err(Rejection::Assignment(problem))
}

pub(crate) struct Placer<'a> {
    /// Those that are down too, or no topic could be created during a rolling restart.
    brokers: Vec<&'a Broker>,
    cluster: Loads,
    random: fastrand::Rng,
}

impl<'a> Placer<'a> {
    pub(crate) fn new(image: &'a MetadataImage, cluster: Loads, random: fastrand::Rng) -> Self {
        Self { brokers: image.brokers().filter(|broker| !broker.is_cordoned()).collect(), cluster, random }
    }

    /// The replicas of `count` more partitions of a topic that puts the load `topic` on the brokers so far.
    pub(crate) fn place(
        &mut self,
        count: usize,
        factor: usize,
        mut topic: Loads,
    ) -> Result<Vec<Vec<NodeId>>, Rejection> {
        if factor > self.brokers.len() {
            return Err(Rejection::TooFewBrokers { wanted: factor, brokers: self.brokers.len() });
        }
        // Leaders are dealt out first, so that followers can even out what those leave uneven.
        let leaders = (0..count).map(|_| self.leader(&mut topic)).collect::<Option<Vec<_>>>();
        let leaders = leaders.ok_or(Rejection::NoActiveBroker)?;
        Ok(leaders.into_iter().map(|leader| self.replicas(leader, factor, &mut topic)).collect())
    }

    fn leader(&mut self, topic: &mut Loads) -> Option<&'a Broker> {
        self.random.shuffle(&mut self.brokers);
        let active = self.brokers.iter().copied().filter(|broker| broker.is_active());
        let leader = active.min_by_key(|broker| (topic.of(broker.id).leaders, self.cluster.of(broker.id).leaders))?;
        topic.add(&[leader.id], 1);
        self.cluster.add(&[leader.id], 1);
        Some(leader)
    }

    fn replicas(&mut self, leader: &'a Broker, factor: usize, topic: &mut Loads) -> Vec<NodeId> {
        self.random.shuffle(&mut self.brokers);
        let mut chosen = vec![leader];
        while chosen.len() < factor {
            let free = self.brokers.iter().filter(|broker| chosen.iter().all(|other| other.id != broker.id));
            let best = free.min_by_key(|broker| {
                let in_rack = chosen.iter().filter(|other| other.rack == broker.rack).count();
                (in_rack, !broker.is_active(), topic.of(broker.id).replicas, self.cluster.of(broker.id).replicas)
            });
            chosen.push(best.expect("there are as many brokers as replicas"));
        }
        let mut replicas: Vec<_> = chosen.iter().map(|broker| broker.id).collect();
        // The second replica takes over from the first, so it must not always be the same one.
        self.random.shuffle(&mut replicas[1..]);
        for loads in [topic, &mut self.cluster] {
            loads.add(&[leader.id], -1);
            loads.add(&replicas, 1);
        }
        replicas
    }
}
