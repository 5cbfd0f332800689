//! Who holds what, kept up to date as moves are planned. Brokers and partitions go by their index.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Broker, Move, Partition};

/// Ordered by size, so that one of a wanted size is found quickly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Replica {
    pub(crate) bytes: u64,
    /// Scatters replicas of equal size, or a new broker would get all of one topic and nothing of the next.
    scatter: u32,
    pub(crate) partition: u32,
}

pub(crate) struct Holder {
    pub(crate) rack: usize,
    pub(crate) replicas: BTreeSet<Replica>,
    pub(crate) bytes: u64,
}

pub(crate) struct Layout<'a> {
    brokers: &'a [Broker],
    pub(crate) partitions: &'a [Partition],
    pub(crate) holders: Vec<Holder>,
    /// The brokers of each rack.
    pub(crate) racks: Vec<Vec<usize>>,
    /// The brokers that hold each partition, its preferred leader first. Empty for one that is left alone.
    pub(crate) assigned: Vec<Vec<usize>>,
}

impl<'a> Layout<'a> {
    pub(crate) fn new(brokers: &'a [Broker], partitions: &'a [Partition]) -> Self {
        let mut racks = BTreeMap::<_, Vec<_>>::new();
        brokers.iter().enumerate().for_each(|(index, broker)| racks.entry(&broker.rack).or_default().push(index));
        let index_of: BTreeMap<_, _> = brokers.iter().enumerate().map(|(index, broker)| (broker.id, index)).collect();
        let mut held = vec![Vec::new(); brokers.len()];
        let assigned = partitions.iter().enumerate().map(|(index, partition)| {
            let staying = partition.replicas.iter().filter_map(|id| index_of.get(id).copied());
            let staying: Vec<_> = staying.filter(|_| partition.factor <= brokers.len()).collect();
            staying.iter().for_each(|&broker| held[broker].push(Replica::of(index, partition)));
            staying
        });
        let assigned = assigned.collect();
        let holders = brokers.iter().zip(held).map(|(broker, replicas)| Holder {
            rack: racks.keys().take_while(|&&rack| *rack != broker.rack).count(),
            bytes: replicas.iter().map(|replica| replica.bytes).sum(),
            replicas: replicas.into_iter().collect(),
        });
        Layout { brokers, partitions, holders: holders.collect(), racks: racks.into_values().collect(), assigned }
    }

    /// How many of a partition's replicas are in the rack of `broker`.
    pub(crate) fn crowding(&self, partition: usize, broker: usize) -> usize {
        let rack = self.holders[broker].rack;
        self.assigned[partition].iter().filter(|&&other| self.holders[other].rack == rack).count()
    }

    /// Whether a replica can move with no harm to the spread over racks.
    fn can_move(&self, partition: usize, from: usize, to: usize) -> bool {
        let same_rack = self.holders[from].rack == self.holders[to].rack;
        !self.assigned[partition].contains(&to)
            && (same_rack || self.crowding(partition, to) < self.crowding(partition, from))
    }

    /// The replica that can move and is nearest in size to `bytes`.
    pub(crate) fn nearest_movable(&self, from: usize, to: usize, bytes: f64) -> Option<Replica> {
        let pivot = Replica { bytes: bytes as u64, scatter: 0, partition: 0 };
        let movable = |replica: &&Replica| self.can_move(replica.partition as usize, from, to);
        let replicas = &self.holders[from].replicas;
        let around = [replicas.range(..pivot).rev().find(movable), replicas.range(pivot..).find(movable)];
        around.into_iter().flatten().min_by_key(|replica| replica.bytes.abs_diff(pivot.bytes)).copied()
    }

    pub(crate) fn add(&mut self, partition: usize, position: usize, broker: usize) {
        let replica = Replica::of(partition, &self.partitions[partition]);
        self.assigned[partition].insert(position, broker);
        self.holders[broker].replicas.insert(replica);
        self.holders[broker].bytes += replica.bytes;
    }

    /// Returns the position that the replica had.
    pub(crate) fn remove(&mut self, partition: usize, broker: usize) -> usize {
        let replica = Replica::of(partition, &self.partitions[partition]);
        let position = self.assigned[partition].iter().position(|&other| other == broker).expect("it has a replica");
        self.assigned[partition].remove(position);
        self.holders[broker].replicas.remove(&replica);
        self.holders[broker].bytes -= replica.bytes;
        position
    }

    pub(crate) fn relocate(&mut self, partition: usize, from: usize, to: usize) {
        let position = self.remove(partition, from);
        self.add(partition, position, to);
    }

    pub(crate) fn moves(&self) -> Vec<Move> {
        let moves =
            self.assigned.iter().zip(self.partitions).enumerate().filter_map(|(partition, (assigned, before))| {
                let after = assigned.iter().map(|&broker| self.brokers[broker].id);
                if assigned.is_empty() || after.clone().eq(before.replicas.iter().copied()) {
                    return None;
                }
                let copies = after.clone().filter(|id| !before.replicas.contains(id)).count() as u64;
                Some(Move { partition, replicas: after.collect(), bytes: copies * before.bytes })
            });
        moves.collect()
    }
}

impl Replica {
    fn of(index: usize, partition: &Partition) -> Replica {
        let index = index as u32;
        Replica { bytes: partition.bytes, scatter: index.wrapping_mul(0x9e37_79b9), partition: index }
    }
}
