//! A change of a group in the making. Each step sees those before it, and all are undone unless the journal takes them.

use std::collections::{BTreeMap, BTreeSet};

use ottla_metadata::{MetadataImage, Topic};
use ottla_protocol::{ErrorCode, PartitionId};

use super::ConsumerGroup;
use super::assignors::{self, Subscriber};
use super::holding::{Holding, Partitions};
use super::records::{Entry, GroupEpoch, Matches, Member, Target, TargetEpoch};
use crate::{Context, Record, compile_pattern};

/// How soon the targets must follow a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Unchanged,
    /// Members come and go in crowds, and one assignment will do for all of them.
    Soon,
    /// A member's target may hold topics that it no longer wants.
    Now,
}

pub(super) struct Draft<'a, 'cx> {
    pub(super) group: &'a mut ConsumerGroup,
    pub(super) cx: &'a mut Context<'cx>,
    records: Vec<Record>,
    undo: Vec<Entry>,
    urgency: Urgency,
}

impl<'a, 'cx> Draft<'a, 'cx> {
    pub(super) fn new(group: &'a mut ConsumerGroup, cx: &'a mut Context<'cx>) -> Self {
        Self { group, cx, records: Vec::new(), undo: Vec::new(), urgency: Urgency::Unchanged }
    }

    pub(super) fn set(&mut self, entry: Entry) {
        self.push(Record::Consumer { group: self.group.id.clone(), entry });
    }

    /// A record of another kind goes in the same batch, and is for the caller to apply.
    pub(super) fn push(&mut self, record: Record) {
        if let Record::Consumer { entry, .. } = &record {
            self.undo.push(self.group.apply(entry.clone()));
        }
        self.records.push(record);
    }

    pub(super) fn commit(self) -> Result<(), ErrorCode> {
        let outcome = if self.records.is_empty() { Ok(()) } else { self.cx.journal.append(&self.records) };
        if outcome.is_err() {
            self.undo.into_iter().rev().for_each(|entry| drop(self.group.apply(entry)));
            self.group.checked = None;
            self.group.matched.clear();
        }
        outcome
    }

    pub(super) fn put_member(&mut self, id: &str, member: Member) {
        let urgency = match self.group.members.get(id) {
            Some(old) if *old == member => return,
            Some(old)
                if (&old.topics, old.pattern(), &old.assignor)
                    != (&member.topics, member.pattern(), &member.assignor) =>
            {
                Urgency::Now
            }
            Some(_) => Urgency::Unchanged,
            None => Urgency::Soon,
        };
        self.urgency = self.urgency.max(urgency);
        self.set(Entry::Member(id.to_owned(), Some(member)));
    }

    pub(super) fn remove_member(&mut self, id: &str) {
        self.erase(id);
        self.urgency = self.urgency.max(Urgency::Soon);
    }

    /// A static member's new process gets what the old one had, and nobody else notices.
    pub(super) fn take_over(&mut self, old_id: &str, id: &str) {
        let (member, target) = (self.group.members.get(old_id).cloned(), Target(self.group.target(old_id).clone()));
        let holding = Holding { epoch: 0, previous_epoch: 0, ..self.group.holding(old_id).clone() };
        if id != old_id && self.group.members.contains_key(id) {
            self.remove_member(id);
        }
        self.erase(old_id);
        self.set(Entry::Member(id.to_owned(), member));
        self.set(Entry::Target(id.to_owned(), Some(target)));
        self.set(Entry::Holding(id.to_owned(), Some(holding)));
    }

    fn erase(&mut self, id: &str) {
        self.set(Entry::Holding(id.to_owned(), None));
        self.set(Entry::Target(id.to_owned(), None));
        self.set(Entry::Member(id.to_owned(), None));
    }

    /// Raises the group's epoch if members or topics have changed, and brings the targets up to it when that is due.
    pub(super) fn refresh(&mut self) {
        let image = self.cx.image;
        let topics_differ = self.group.checked.as_ref().is_none_or(|mark| !image.has_topics_of(mark));
        if topics_differ || self.urgency > Urgency::Unchanged {
            self.drop_unused_patterns();
            let topics_hash =
                hash(self.group.subscribed_topics().into_iter().filter_map(|name| image.topic_named(name)));
            if self.urgency > Urgency::Unchanged
                || self.group.epoch.as_ref().is_none_or(|old| old.topics_hash != topics_hash)
            {
                self.set(Entry::Epoch(Some(GroupEpoch {
                    epoch: self.group.group_epoch().saturating_add(1),
                    topics_hash,
                })));
            }
            self.group.checked = (!self.group.is_empty()).then(|| image.mark_topics());
        }
        let interval = self.cx.pace(&self.group.id).assignment_interval;
        let is_early = |last: &TargetEpoch| last.at <= self.cx.wall && self.cx.wall.since(last.at) < interval;
        let can_wait = self.urgency < Urgency::Now
            && !self.group.targets.is_empty()
            && self.group.target_epoch.as_ref().is_some_and(is_early);
        if self.group.assignment_epoch() < self.group.group_epoch() && !can_wait {
            self.assign(image);
        }
    }

    fn drop_unused_patterns(&mut self) {
        let used: BTreeSet<String> =
            self.group.members.values().filter_map(Member::pattern).map(str::to_owned).collect();
        self.group.matched.retain(|pattern, _| used.contains(pattern));
        for unused in Vec::from_iter(self.group.patterns.keys().filter(|pattern| !used.contains(*pattern)).cloned()) {
            self.set(Entry::Pattern(unused, None));
        }
    }

    /// Only a member's own heartbeat does this, since it alone shows which topics the member may see.
    pub(super) fn match_pattern(&mut self, id: &str, sees: &dyn Fn(&str) -> bool) {
        let (image, Some(pattern)) = (self.cx.image, self.group.members[id].pattern().map(str::to_owned)) else {
            return;
        };
        let known = self.group.patterns.get(&pattern);
        if known.is_some() && self.group.matched.get(&pattern).is_some_and(|mark| image.has_topics_of(mark)) {
            return;
        }
        self.group.matched.insert(pattern.clone(), image.mark_topics());
        // One that only another coordinator could read keeps the matches that it found.
        let Ok(regex) = compile_pattern(&pattern) else { return };
        let names = image.topics().map(|topic| &*topic.name);
        let topics =
            Vec::from_iter(names.filter(|name| regex.is_match(name.as_bytes()) && sees(name)).map(str::to_owned));
        if known.is_none_or(|known| known.topics != topics) {
            self.urgency = self.urgency.max(Urgency::Soon);
            self.set(Entry::Pattern(
                pattern,
                Some(Matches { topics, offset: image.end_offset().0 - 1, at: self.cx.wall }),
            ));
        }
    }

    fn assign(&mut self, image: &MetadataImage) {
        let group = &*self.group;
        // Static members keep their order, and so their ranges, under new member ids.
        let mut members = Vec::from_iter(&group.members);
        members.sort_by_key(|(_, member)| (member.instance_id.is_none(), &member.instance_id));
        let subscribers = members.iter().map(|(id, member)| {
            let topics = group.topics_of(member).filter_map(|name| image.topic_named(name));
            Subscriber {
                topics: BTreeMap::from_iter(topics.map(|topic| (topic.id, topic.partition_count))),
                target: group.target(id),
            }
        });
        let targets = assignors::assign(group.assignor(&self.cx.config.consumer), &Vec::from_iter(subscribers));
        let changed =
            members.iter().zip(targets).filter(|((id, _), new)| group.targets.get(*id).is_none_or(|old| old.0 != *new));
        for entry in Vec::from_iter(changed.map(|((id, _), new)| Entry::Target((*id).clone(), Some(Target(new))))) {
            self.set(entry);
        }
        self.set(Entry::TargetEpoch(Some(TargetEpoch { epoch: self.group.group_epoch(), at: self.cx.wall })));
    }

    /// Moves a member as far towards its target as it can go now.
    pub(super) fn reconcile(&mut self, id: &str, owned: Option<&Partitions>) {
        let (group, holding) = (&*self.group, self.group.holding(id));
        let is_free = |partition: &PartitionId| {
            !group.holders.contains_key(partition) || holding.revoking.contains_key(partition)
        };
        if let Some(next) = holding.step(group.assignment_epoch(), group.target(id), owned, is_free) {
            self.set(Entry::Holding(id.to_owned(), Some(next)));
        }
    }
}

/// Kafka hashes otherwise, which costs a group that passes between the two one epoch and moves no partition.
fn hash<'a>(topics: impl Iterator<Item = &'a Topic>) -> i64 {
    let words = topics
        .flat_map(|topic| <[u64; 2]>::from(topic.id.0.as_u64_pair()).into_iter().chain([topic.partition_count as u64]));
    words.fold(0u64, |hash, word| (hash.rotate_left(5) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)) as i64
}
