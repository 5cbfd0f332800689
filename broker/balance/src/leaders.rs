//! Levels preferred leaders by reordering replicas.
//!
//! Two brokers may share no partition, as when they are in one rack. A lead then passes along a chain of brokers,
//! each of which takes one and gives one.

use std::collections::{BTreeSet, VecDeque};

use crate::band::{Band, Load, even_out};
use crate::layout::Layout;

pub(crate) fn level(layout: &mut Layout, tolerance: f64) {
    let brokers = layout.holders.len();
    let mut leads = Leads {
        counts: vec![0; brokers],
        offers: vec![vec![BTreeSet::new(); brokers]; brokers],
        assigned: &mut layout.assigned,
    };
    (0..leads.assigned.len()).for_each(|partition| leads.enter(partition));
    let band = Band::of_count(leads.counts.iter().sum::<usize>() as f64 / brokers as f64, tolerance);
    let loads =
        |leads: &Leads| leads.counts.iter().map(|&count| Load { amount: count as f64, brokers: 1.0, band }).collect();
    let pass = |leads: &mut Leads, (from, giver): (usize, Load), (to, taker): (usize, Load)| {
        giver.midpoint(&taker) >= 1.0 && leads.pass(from, to)
    };
    while even_out(&mut leads, loads, pass) {}
}

struct Leads<'a> {
    assigned: &'a mut [Vec<usize>],
    counts: Vec<usize>,
    /// By leader and then by follower, the partitions that they share.
    offers: Vec<Vec<BTreeSet<usize>>>,
}

impl Leads<'_> {
    fn enter(&mut self, partition: usize) {
        let Some((&leader, followers)) = self.assigned[partition].split_first() else { return };
        self.counts[leader] += 1;
        for &follower in followers {
            self.offers[leader][follower].insert(partition);
        }
    }

    fn hand_over(&mut self, from: usize, to: usize) {
        let partition = *self.offers[from][to].first().expect("the chain follows offers");
        let replicas = &mut self.assigned[partition];
        self.counts[from] -= 1;
        for &follower in &replicas[1..] {
            self.offers[from][follower].remove(&partition);
        }
        let position = replicas.iter().position(|&broker| broker == to).expect("it follows");
        replicas.swap(0, position);
        self.enter(partition);
    }

    /// Along the shortest chain, if there is one.
    fn pass(&mut self, from: usize, mut to: usize) -> bool {
        let mut reached_by = vec![None; self.counts.len()];
        let mut queue = VecDeque::from([from]);
        while reached_by[to].is_none() {
            let Some(leader) = queue.pop_front() else { return false };
            for (follower, shared) in self.offers[leader].iter().enumerate() {
                if follower != from && reached_by[follower].is_none() && !shared.is_empty() {
                    reached_by[follower] = Some(leader);
                    queue.push_back(follower);
                }
            }
        }
        while let Some(giver) = reached_by[to] {
            self.hand_over(giver, to);
            to = giver;
        }
        true
    }
}
