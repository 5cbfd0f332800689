//! Who is to consume what.

use std::collections::{BTreeMap, BTreeSet};

use ottla_protocol::{PartitionId, TopicId};

use super::Partitions;

pub(super) struct Subscriber<'a> {
    /// Each with its number of partitions.
    pub(super) topics: BTreeMap<TopicId, i32>,
    pub(super) target: &'a Partitions,
}

/// Each subscriber's new target, in order.
pub(super) fn assign(assignor: &str, subscribers: &[Subscriber<'_>]) -> Vec<Partitions> {
    if assignor == "range" { range(subscribers) } else { uniform(subscribers) }
}

/// Each topic with its size and its subscribers.
fn audiences(subscribers: &[Subscriber<'_>]) -> BTreeMap<(TopicId, i32), Vec<usize>> {
    let mut audiences = BTreeMap::<_, Vec<_>>::new();
    for (member, subscriber) in subscribers.iter().enumerate() {
        subscriber.topics.iter().for_each(|(&topic, &size)| audiences.entry((topic, size)).or_default().push(member));
    }
    audiences
}

/// Cuts each topic into runs, so that topics of one size and audience are cut alike and can be joined.
fn range(subscribers: &[Subscriber<'_>]) -> Vec<Partitions> {
    let mut targets = vec![Partitions::new(); subscribers.len()];
    for ((topic, size), audience) in audiences(subscribers) {
        let (share, extra) = (size as usize / audience.len(), size as usize % audience.len());
        let mut partitions = (0..size).map(|index| PartitionId { topic, index });
        for (place, member) in audience.into_iter().enumerate() {
            targets[member].extend(partitions.by_ref().take(share + usize::from(place < extra)));
        }
    }
    targets
}

/// Evens out the number of partitions over all topics, and moves no more than that takes.
fn uniform(subscribers: &[Subscriber<'_>]) -> Vec<Partitions> {
    let mut taken = Partitions::new();
    let kept = subscribers.iter().map(|Subscriber { topics, target }| {
        let wanted = target.iter().filter(|id| topics.get(&id.topic).is_some_and(|size| id.index < *size));
        wanted.copied().filter(|id| taken.insert(*id)).collect()
    });
    let mut board = Board::new(subscribers, kept.collect());
    // Those with the least choice go first.
    let mut topics = Vec::from_iter(audiences(subscribers));
    topics.sort_by_key(|(_, audience)| audience.len());
    for ((topic, size), _) in topics {
        for id in (0..size).map(|index| PartitionId { topic, index }).filter(|id| !taken.contains(id)) {
            let mut takers = board.by_load.iter().map(|&(_, member)| member);
            let member = takers.find(|&member| subscribers[member].topics.contains_key(&topic));
            board.change(member.expect("a topic has an audience"), |target| target.insert(id));
        }
    }
    while board.level() {}
    board.targets
}

struct Board<'a> {
    subscribers: &'a [Subscriber<'a>],
    targets: Vec<Partitions>,
    by_load: BTreeSet<(usize, usize)>,
}

impl<'a> Board<'a> {
    fn new(subscribers: &'a [Subscriber<'a>], targets: Vec<Partitions>) -> Self {
        Self { subscribers, by_load: targets.iter().map(Partitions::len).zip(0..).collect(), targets }
    }

    fn change(&mut self, member: usize, change: impl FnOnce(&mut Partitions) -> bool) {
        self.by_load.remove(&(self.targets[member].len(), member));
        change(&mut self.targets[member]);
        self.by_load.insert((self.targets[member].len(), member));
    }

    /// Has the most loaded give to the least loaded, for as long as each can. Returns whether anything moved.
    fn level(&mut self) -> bool {
        let (mut givers, mut moved) = (self.by_load.clone(), false);
        while let Some((_, giver)) = givers.pop_last() {
            if let Some((taker, id)) = self.gift(giver) {
                self.change(giver, |target| target.remove(&id));
                self.change(taker, |target| target.insert(id));
                givers.insert((self.targets[giver].len(), giver));
                moved = true;
            }
        }
        moved
    }

    /// Each gift lowers the sum of the squared loads, so levelling ends.
    fn gift(&self, giver: usize) -> Option<(usize, PartitionId)> {
        let held = &self.targets[giver];
        self.by_load.iter().take_while(|(load, _)| load + 1 < held.len()).find_map(|&(_, taker)| {
            let wanted = held.iter().rfind(|id| self.subscribers[taker].topics.contains_key(&id.topic));
            wanted.map(|id| (taker, *id))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(number: u128) -> TopicId {
        TopicId::from_random(number << 1)
    }

    fn run(assignor: &str, topics: &[BTreeMap<TopicId, i32>], targets: &[Partitions]) -> Vec<Partitions> {
        let subscribers =
            topics.iter().zip(targets).map(|(topics, target)| Subscriber { topics: topics.clone(), target });
        assign(assignor, &subscribers.collect::<Vec<_>>())
    }

    #[test]
    fn range_cuts_topics_of_one_size_alike() {
        let topics = vec![BTreeMap::from([(topic(1), 5), (topic(2), 5)]); 2];
        let targets = run("range", &topics, &[Partitions::new(), Partitions::new()]);
        let indexes = targets.iter().map(|target| Vec::from_iter(target.iter().map(|id| id.index)));
        assert_eq!(Vec::from_iter(indexes), [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]);
    }

    #[test]
    fn uniform_is_complete_even_and_sticky() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (sizes, alike) =
                (Vec::from_iter((1..=4).map(|number| (topic(number), random.i32(1..30)))), seed % 2 == 0);
            let (mut topics, mut before) = (Vec::<BTreeMap<_, _>>::new(), Vec::new());
            for _ in 0..20 {
                let joins = topics.len() < 2 || random.u8(..3) > 0;
                if joins {
                    topics.push(sizes.iter().copied().filter(|_| alike || random.bool()).collect());
                    before.push(Partitions::new());
                } else {
                    let leaver = random.usize(..topics.len());
                    topics.remove(leaver);
                    before.remove(leaver);
                }
                let after = run("uniform", &topics, &before);
                let wanted: i32 = topics.iter().flatten().collect::<BTreeMap<_, _>>().into_values().sum();
                assert_eq!(after.iter().map(Partitions::len).sum::<usize>(), wanted as usize);
                assert_eq!(after.iter().flatten().collect::<BTreeSet<_>>().len(), wanted as usize);
                for (member, target) in after.iter().enumerate() {
                    assert!(target.iter().all(|id| topics[member].contains_key(&id.topic)));
                    let could_take = |other: usize| target.iter().any(|id| topics[other].contains_key(&id.topic));
                    assert!((0..after.len()).all(|other| after[other].len() + 1 >= target.len() || !could_take(other)));
                    let only_shifts_one_way = target.is_subset(&before[member]) || target.is_superset(&before[member]);
                    assert!(!alike || only_shifts_one_way, "seed {seed}");
                }
                assert_eq!(run("uniform", &topics, &after), after);
                before = after;
            }
        }
    }
}
