//! Levels replica counts and bytes: between racks as far as the spread allows, and then within each rack.
//!
//! Counts go first, with replicas of the sizes that also close the gap in bytes, so that one copy serves both ends.
//! What remains of that gap is closed without taking a count out of its band.

use std::cmp::Reverse;

use crate::band::{Band, Load, even_out};
use crate::layout::{Holder, Layout};

/// A transfer must stay this far from merely swapping two loads, or sizes that wobble would send it back.
const MARGIN: f64 = 0.2;

pub(crate) fn all(layout: &mut Layout, tolerance: f64) {
    let within = layout.racks.iter().map(|rack| rack.iter().map(|&broker| vec![broker]).collect());
    let levels: Vec<_> =
        [layout.racks.clone()].into_iter().chain(within).map(|bins| Level { bins, tolerance }).collect();
    // A transfer may open the way for one that was refused before it.
    while levels.iter().filter(|level| level.counts(layout) | level.bytes(layout)).count() > 0 {}
}

/// Groups of brokers that should carry the same for each broker.
struct Level {
    bins: Vec<Vec<usize>>,
    tolerance: f64,
}

impl Level {
    fn counts(&self, layout: &mut Layout) -> bool {
        even_out(
            layout,
            |layout| self.count_loads(layout),
            |layout, (from, giver), (to, taker)| {
                // The margin is for rounding: a transfer that only swaps two loads would go on for ever.
                if giver.midpoint(&taker) < 0.501 {
                    return false;
                }
                let bytes = self.byte_loads(layout);
                let needed = (bytes[to].deficit() / taker.deficit().max(1.0))
                    .max(bytes[from].excess() / giver.excess().max(1.0));
                let size = needed.min(bytes[from].spare()).min(bytes[to].room());
                self.pairs(layout, from, to, count).into_iter().any(|(from, to)| {
                    let replica = layout.nearest_movable(from, to, size);
                    replica.inspect(|replica| layout.relocate(replica.partition as usize, from, to)).is_some()
                })
            },
        )
    }

    fn bytes(&self, layout: &mut Layout) -> bool {
        even_out(
            layout,
            |layout| self.byte_loads(layout),
            |layout, (from, giver), (to, taker)| {
                let counts = self.count_loads(layout);
                let must_swap = counts[from].spare() < 1.0 || counts[to].room() < 1.0;
                let midpoint = giver.midpoint(&taker);
                let wanted = giver.excess().max(taker.deficit()).max(midpoint * MARGIN * 2.0).min(midpoint);
                let helps = |net: f64| net > 0.0 && (net < midpoint * (2.0 - MARGIN));
                self.pairs(layout, from, to, bytes).into_iter().any(|(from, to)| {
                    let back = if must_swap { layout.nearest_movable(to, from, 0.0).map(Some) } else { Some(None) };
                    let Some(back) = back else { return false };
                    let returned = back.map_or(0.0, |replica| replica.bytes as f64);
                    let nearest = |size: f64| layout.nearest_movable(from, to, size + returned);
                    let mut choices = [wanted, midpoint].into_iter().filter_map(nearest);
                    let Some(forth) = choices.find(|replica| helps(replica.bytes as f64 - returned)) else {
                        return false;
                    };
                    layout.relocate(forth.partition as usize, from, to);
                    back.inspect(|back| layout.relocate(back.partition as usize, to, from));
                    true
                })
            },
        )
    }

    /// Each broker of one bin, the fullest first, with the emptiest of another.
    fn pairs(&self, layout: &Layout, from: usize, to: usize, measure: fn(&Holder) -> u64) -> Vec<(usize, usize)> {
        let load = |broker: &usize| measure(&layout.holders[*broker]);
        let emptiest = self.bins[to].iter().copied().min_by_key(load).expect("no bin is empty");
        let mut pairs: Vec<_> = self.bins[from].iter().map(|&broker| (broker, emptiest)).collect();
        pairs.sort_by_key(|(broker, _)| Reverse(load(broker)));
        pairs
    }

    fn count_loads(&self, layout: &Layout) -> Vec<Load> {
        self.loads(layout, count, Band::of_count)
    }

    fn byte_loads(&self, layout: &Layout) -> Vec<Load> {
        self.loads(layout, bytes, Band::of_bytes)
    }

    fn loads(&self, layout: &Layout, measure: fn(&Holder) -> u64, band: fn(f64, f64) -> Band) -> Vec<Load> {
        let sum = |bin: &Vec<usize>| bin.iter().map(|&broker| measure(&layout.holders[broker])).sum::<u64>() as f64;
        let total: f64 = self.bins.iter().map(sum).sum();
        let all_brokers = self.bins.iter().map(Vec::len).sum::<usize>() as f64;
        let load = |bin: &Vec<usize>| {
            let brokers = bin.len() as f64;
            Load { amount: sum(bin), brokers, band: band(total * brokers / all_brokers, self.tolerance) }
        };
        self.bins.iter().map(load).collect()
    }
}

fn count(holder: &Holder) -> u64 {
    holder.replicas.len() as u64
}

fn bytes(holder: &Holder) -> u64 {
    holder.bytes
}
