//! The moves that must happen: each partition gets its number of replicas, over as many racks as there are.

use std::cmp::Reverse;

use crate::layout::Layout;

/// Adds and removes replicas until each partition has its factor.
pub(crate) fn fill(layout: &mut Layout) {
    let partitions = layout.partitions;
    let mut wrong: Vec<_> = (0..partitions.len()).collect();
    wrong.retain(|&index| {
        partitions[index].factor != layout.assigned[index].len() && partitions[index].factor <= layout.holders.len()
    });
    // The small ones come last, and fill the gaps that the large ones leave.
    wrong.sort_by_key(|&index| Reverse(partitions[index].bytes));
    let scale = Scale::of(layout);
    for partition in wrong {
        while layout.assigned[partition].len() > partitions[partition].factor {
            layout.remove(partition, scale.worst_holder(layout, partition));
        }
        while layout.assigned[partition].len() < partitions[partition].factor {
            let broker = scale.best_newcomer(layout, partition).expect("there are enough brokers");
            layout.add(partition, layout.assigned[partition].len(), broker);
        }
    }
}

/// Moves replicas out of racks that have two more of a partition than another rack that has a broker free.
pub(crate) fn spread(layout: &mut Layout) {
    if layout.racks.len() < 2 {
        return;
    }
    let scale = Scale::of(layout);
    for partition in 0..layout.partitions.len() {
        while layout.assigned[partition].iter().any(|&broker| layout.crowding(partition, broker) > 1) {
            let from = scale.worst_holder(layout, partition);
            let helps = |&to: &usize| layout.crowding(partition, to) + 1 < layout.crowding(partition, from);
            let Some(to) = scale.best_newcomer(layout, partition).filter(helps) else { break };
            layout.relocate(partition, from, to);
        }
    }
}

/// Weighs a broker's bytes and its count alike.
struct Scale {
    mean_replica_bytes: u64,
}

impl Scale {
    fn of(layout: &Layout) -> Scale {
        let bytes: u64 = layout.partitions.iter().map(|partition| partition.bytes).sum();
        Scale { mean_replica_bytes: (bytes / layout.partitions.len().max(1) as u64).max(1) }
    }

    fn burden(&self, layout: &Layout, partition: usize, broker: usize) -> (usize, u64) {
        let holder = &layout.holders[broker];
        (layout.crowding(partition, broker), holder.bytes + holder.replicas.len() as u64 * self.mean_replica_bytes)
    }

    fn worst_holder(&self, layout: &Layout, partition: usize) -> usize {
        let holders = layout.assigned[partition].iter().copied();
        holders.max_by_key(|&broker| self.burden(layout, partition, broker)).expect("the partition has replicas")
    }

    fn best_newcomer(&self, layout: &Layout, partition: usize) -> Option<usize> {
        let free = (0..layout.holders.len()).filter(|broker| !layout.assigned[partition].contains(broker));
        free.min_by_key(|&broker| self.burden(layout, partition, broker))
    }
}
