//! Moves replicas: off brokers that go, to meet replication factors, and to even the brokers out.
//!
//! Moves go in throttled batches. The next is planned afresh when the last has ended, so there is nothing to resume.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use ottla_balance::{Goal, Move};
use ottla_operator_api::{RebalanceMode, RebalanceStatus, Role};

use super::Pass;
use crate::live::{Metadata, Partition, Scope, Settings};
use crate::topology::{Node, Topology};
use crate::verdict::list;
use crate::{Action, Reassignment, Request, Stall, Verdict, Wait, addresses, labels, properties};

/// A topic's settings for the replicas that send, and those that receive.
pub(crate) const THROTTLED_REPLICAS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

/// A broker receives about this much of its throttle in a batch, so that an edit is soon heeded.
const BATCH_SECONDS: u64 = 60;
/// Keeps the requests and the memo of throttled topics small.
const BATCH_PARTITIONS_MAX: usize = 500;
/// No move fills a volume beyond this share, which leaves it room to grow.
const FILL_PERCENT_MAX: u64 = 80;
const MOVES_SHOWN_MAX: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Balance {
    /// The cluster is not in a state to be judged.
    Unknown,
    Disabled,
    Even,
    /// Replicas are on their way; with the rest of the plan, if it was made in this pass.
    Moving(Option<RebalanceStatus>),
    /// The mode, or the room on the volumes, does not let the operator make these moves.
    Uneven(RebalanceStatus),
}

pub(super) fn make(pass: &mut Pass) -> Result<(), Verdict> {
    let Ok(metadata) = pass.metadata() else { return Ok(()) };
    let topology = pass.topology;
    let foreign = topology.identity.foreign_brokers(metadata).into_iter().filter(|_| !topology.foreign_stay);
    let ours = topology.nodes().filter(|node| !node.stays).map(|node| node.id);
    let leaving: BTreeSet<_> = ours.chain(foreign.map(|broker| broker.id)).collect();
    if metadata.count(Partition::is_moving) > 0 {
        pass.balance = Balance::Moving(None);
        cancel_moves_to(pass, metadata, &leaving);
    } else {
        let throttles = start_batch(pass, metadata);
        let lacks_room = throttles.is_err();
        set_throttles(pass, throttles.unwrap_or_default());
        if lacks_room && metadata.count(|partition| partition.replicas.iter().any(|id| leaving.contains(id))) > 0 {
            return Stall::ScaleDownBlocked
                .because(format!("the brokers that remain would be over {FILL_PERCENT_MAX}% full"));
        }
    }
    let held = leaving.iter().map(|id| (id, metadata.count(|partition| partition.replicas.contains(id))));
    let held = held.filter(|&(_, count)| count > 0).map(|(id, count)| format!("{count} on broker {id}"));
    Wait::Draining.until("replicas still to move", held)
}

/// Such a move is wasted, and never ends if that broker is down.
fn cancel_moves_to(pass: &mut Pass, metadata: &Metadata, leaving: &BTreeSet<i32>) {
    let wasted = metadata.partitions().filter(|(.., partition)| partition.adding.iter().any(|id| leaving.contains(id)));
    let moves: Vec<_> =
        wasted.map(|(topic, index, _)| Reassignment { topic: topic.into(), index, replicas: None }).collect();
    if !moves.is_empty() {
        pass.disturb([Action::Kafka(Request::Reassign { moves, resize: true })]);
    }
}

struct NoRoom;

/// Returns the throttles that the batch needs, by topic.
fn start_batch(pass: &mut Pass, metadata: &Metadata) -> Result<BTreeMap<String, Settings>, NoRoom> {
    let Some(layout) = Layout::of(pass.topology, metadata) else { return Ok(BTreeMap::new()) };
    let moves = choose_moves(pass, metadata, &layout);
    let batch = layout.batch(&moves, pass.topology.spec.rebalance.throttle_per_second.bytes());
    let requests = [true, false].into_iter().filter_map(|resize| {
        let moves = batch.iter().filter(|step| layout.resizes(step) == resize).map(|step| {
            let (topic, index) = layout.names[step.partition];
            Reassignment { topic: topic.into(), index, replicas: Some(step.replicas.clone()) }
        });
        let moves: Vec<_> = moves.collect();
        (!moves.is_empty()).then_some(Action::Kafka(Request::Reassign { moves, resize }))
    });
    if batch.is_empty() && !moves.is_empty() {
        pass.balance = Balance::Uneven(layout.summary(&moves));
        return Err(NoRoom);
    }
    if batch.is_empty() || !pass.disturb(requests) {
        return Ok(BTreeMap::new());
    }
    pass.balance = Balance::Moving(Some(layout.summary(&moves)));
    Ok(layout.throttles(&batch))
}

fn choose_moves(pass: &mut Pass, metadata: &Metadata, layout: &Layout) -> Vec<Move> {
    let policy = &pass.topology.spec.rebalance;
    let request = pass.topology.observed.cluster.annotations().get(labels::REBALANCE);
    let is_requested = request.is_some() && request != pass.memo.rebalanced.as_ref();
    let mode = if is_requested { RebalanceMode::Auto } else { policy.mode };
    // A cluster that has been handed back is not ours to even out.
    if mode == RebalanceMode::Disabled || pass.topology.identity.hands_back() {
        pass.balance = Balance::Disabled;
    } else if pass.is_calm() && metadata.sized && metadata.count(Partition::is_under_replicated) == 0 {
        let brokers: Vec<_> = layout.brokers.iter().map(|broker| broker.id).collect();
        let (was_even, percent) = (pass.memo.balanced_for == brokers, policy.imbalance_percent as u32);
        // Aiming at half the tolerance keeps a broker at its edge from causing one small move after another.
        let is_even = was_even && layout.plan(Goal::Even { percent }).is_empty();
        let moves = if is_even { Vec::new() } else { layout.plan(Goal::Even { percent: percent / 2 }) };
        if moves.is_empty() {
            (pass.balance, pass.memo.balanced_for) = (Balance::Even, brokers);
            pass.memo.rebalanced = request.cloned();
            return moves;
        }
        if mode == RebalanceMode::Auto || (mode == RebalanceMode::OnScale && !was_even) {
            pass.memo.balanced_for.clear();
            return moves;
        }
        pass.balance = Balance::Uneven(layout.summary(&moves));
    }
    layout.plan(Goal::Required)
}

/// Also lifts those of earlier batches.
fn set_throttles(pass: &mut Pass, mut wanted: BTreeMap<String, Settings>) {
    let mut edits = Vec::new();
    let mut topics = std::mem::take(&mut pass.memo.throttled_topics);
    topics.extend(wanted.keys().cloned());
    for topic in topics {
        let (scope, wanted) = (Scope::Topic(topic.clone()), wanted.remove(&topic).unwrap_or_default());
        let found = pass.topology.observed.live.settings.get(&scope);
        let may_have_some =
            found.is_none() && pass.metadata().is_ok_and(|metadata| metadata.topics.contains_key(&topic));
        let edit = scope.edit(found.unwrap_or(&Settings::new()), &wanted, |key| THROTTLED_REPLICAS.contains(&key));
        if may_have_some || edit.is_some() || !wanted.is_empty() {
            pass.memo.throttled_topics.insert(topic);
        }
        edits.extend(edit);
    }
    if !edits.is_empty() {
        pass.chores.push(Action::Kafka(Request::Configure(edits)));
    }
}

/// The cluster as the planner takes it.
struct Layout<'a> {
    brokers: Vec<ottla_balance::Broker>,
    partitions: Vec<ottla_balance::Partition>,
    /// The topic and index of each of the partitions.
    names: Vec<(&'a str, i32)>,
    /// The bytes that each broker can still take.
    room: BTreeMap<i32, u64>,
}

impl<'a> Layout<'a> {
    /// None until every broker that stays is serving from its rack and address, as the first to start would get everything.
    fn of(topology: &Topology, metadata: &'a Metadata) -> Option<Self> {
        let brokers = topology.staying(Role::Broker).map(|node| {
            let rack = properties::rack(topology, node.pool, node.id);
            let broker = metadata.broker(node.id).filter(|found| !found.fenced && found.rack.as_deref() == rack)?;
            let is_reachable =
                addresses::missing(topology, &node).next().is_none() && !addresses::is_stale(topology, &node);
            (node.is_ready() && is_reachable).then_some(broker)
        });
        let mut foreign = topology.identity.foreign_brokers(metadata);
        foreign.retain(|_| topology.foreign_stay);
        let brokers = brokers.chain(foreign.iter().map(|broker| (!broker.fenced).then_some(*broker)));
        let brokers = brokers.map(|found| found.map(|it| ottla_balance::Broker { id: it.id, rack: it.rack.clone() }));
        let brokers: Vec<_> = brokers.collect::<Option<_>>()?;
        // A partition with no leader has nothing to copy from, and its move would hold up all later ones.
        let online = metadata.partitions().filter(|(.., partition)| partition.leader.is_some());
        let (names, partitions) = online
            .map(|(topic, index, Partition { replicas, bytes, .. })| {
                let asked = topology.observed.factors.get(topic).copied().filter(|&factor| factor <= brokers.len());
                let factor = asked.unwrap_or(replicas.len());
                ((topic, index), ottla_balance::Partition { replicas: replicas.clone(), factor, bytes: *bytes })
            })
            .unzip();
        let size = |node: Node| (node.id, node.pool.spec.storage.size().bytes() / 100 * FILL_PERCENT_MAX);
        let mut room: BTreeMap<_, _> = topology.staying(Role::Broker).map(size).collect();
        room.extend(foreign.iter().map(|broker| (broker.id, u64::MAX)));
        for (.., Partition { replicas, bytes, .. }) in metadata.partitions() {
            replicas.iter().for_each(|id| _ = room.entry(*id).and_modify(|room| *room = room.saturating_sub(*bytes)));
        }
        Some(Layout { brokers, partitions, names, room })
    }

    fn plan(&self, goal: Goal) -> Vec<Move> {
        ottla_balance::plan(&self.brokers, &self.partitions, goal)
    }

    fn resizes(&self, step: &Move) -> bool {
        step.replicas.len() != self.partitions[step.partition].replicas.len()
    }

    fn newcomers(&self, step: &Move) -> Vec<i32> {
        step.replicas.iter().copied().filter(|id| !self.partitions[step.partition].replicas.contains(id)).collect()
    }

    fn batch<'m>(&self, moves: &'m [Move], bytes_per_second: u64) -> Vec<&'m Move> {
        let budget = bytes_per_second.saturating_mul(BATCH_SECONDS);
        let mut received = BTreeMap::<i32, u64>::new();
        let fits = |step: &&Move| {
            let newcomers = self.newcomers(step);
            let bytes = self.partitions[step.partition].bytes;
            let takes = |id| {
                let received = received.get(id).copied().unwrap_or(0);
                received < budget.max(1) && self.room.get(id).is_some_and(|&room| received + bytes <= room)
            };
            let has_room = newcomers.iter().all(takes);
            for id in newcomers.into_iter().filter(|_| has_room) {
                *received.entry(id).or_default() += bytes;
            }
            has_room
        };
        moves.iter().filter(fits).take(BATCH_PARTITIONS_MAX).collect()
    }

    fn throttles(&self, batch: &[&Move]) -> BTreeMap<String, Settings> {
        let mut throttles = BTreeMap::<String, Settings>::new();
        for step in batch {
            let ((topic, index), newcomers) = (self.names[step.partition], self.newcomers(step));
            // Any of the old replicas may come to lead, and so to send.
            let ends = THROTTLED_REPLICAS.into_iter().zip([&self.partitions[step.partition].replicas, &newcomers]);
            for (key, id) in
                ends.filter(|_| !newcomers.is_empty()).flat_map(|(key, ids)| ids.iter().map(move |id| (key, id)))
            {
                let value = throttles.entry(topic.into()).or_default().entry(key.into()).or_default();
                *value += &format!("{}{index}:{id}", if value.is_empty() { "" } else { "," });
            }
        }
        throttles
    }

    fn summary(&self, moves: &[Move]) -> RebalanceStatus {
        let describe = |step: &Move| {
            let ((topic, index), before) = (self.names[step.partition], &self.partitions[step.partition].replicas);
            format!("{topic}-{index} from {} to {}", list(before), list(&step.replicas))
        };
        RebalanceStatus {
            partitions: moves.len() as i32,
            mebibytes: (moves.iter().map(|step| step.bytes).sum::<u64>() >> 20) as i64,
            moves: moves.iter().take(MOVES_SHOWN_MAX).map(describe).collect(),
        }
    }
}
