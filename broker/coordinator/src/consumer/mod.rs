//! The consumer protocol (KIP-848): the coordinator assigns, and each member moves to its target at its own pace.
//!
//! A change of members, subscriptions or topics raises the group's epoch. Targets are then worked out for that epoch,
//! and each member reaches it through its heartbeats. All of that is in the journal, so a new coordinator goes on
//! from the middle of a rebalance.

mod assignors;
mod classic_members;
mod describe;
mod draft;
mod heartbeat;
mod holding;
mod migration;
pub(crate) mod records;
mod sessions;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::replace;
use std::time::Instant;

use ottla_metadata::TopicsMark;
use ottla_protocol::{ErrorCode, PartitionId, Timestamp};

pub use self::describe::{ConsumerDescription, ConsumerMemberDescription};
pub use self::heartbeat::{Beat, Heartbeat, Refusal};
use self::holding::Holding;
pub use self::holding::{Partitions, by_topic};
use self::records::{Entry, GroupEpoch, Matches, Member, Obsolete, Target, TargetEpoch};
use self::sessions::Sessions;
use crate::{Caller, Record};

/// That of a group with no members yet. Zero is what a member sends to join.
const FIRST_EPOCH: i32 = 1;
/// The epoch of a static member that has left for a while.
const AWAY: i32 = -2;

#[derive(Debug, Default)]
pub(crate) struct ConsumerGroup {
    id: String,
    // The journal's entries.
    epoch: Option<GroupEpoch>,
    obsolete_topics: Option<Obsolete>,
    members: BTreeMap<String, Member>,
    target_epoch: Option<TargetEpoch>,
    targets: BTreeMap<String, Target>,
    holdings: BTreeMap<String, Holding>,
    patterns: BTreeMap<String, Matches>,
    /// How many members hold each partition. It is one at most, but for moments of replaying a compacted journal.
    holders: BTreeMap<PartitionId, u32>,
    sessions: Sessions,
    /// The topics for which the hash is known to be right.
    checked: Option<TopicsMark>,
    /// The same for each pattern.
    matched: BTreeMap<String, TopicsMark>,
}

impl ConsumerGroup {
    pub(crate) fn new(id: &str) -> Self {
        Self { id: id.to_owned(), ..Self::default() }
    }

    /// Whether the journal has any of it. If not, the group is a classic one.
    pub(crate) fn exists(&self) -> bool {
        self.epoch.is_some() || !self.is_empty() || !self.tombstones().is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn empty_since(&self) -> Option<Timestamp> {
        self.target_epoch.as_ref().filter(|_| self.is_empty()).map(|target| target.at)
    }

    pub(crate) fn subscribed_topics(&self) -> BTreeSet<&str> {
        self.members.values().flat_map(|member| self.topics_of(member)).collect()
    }

    pub(crate) fn replay(&mut self, entry: Entry, now: Instant) {
        self.apply(entry);
        self.sessions.wake_by(now);
    }

    /// The records that delete it, in the order that Kafka insists on.
    pub(crate) fn tombstones(&self) -> Vec<Record> {
        let entries = (self.holdings.keys().map(|id| Entry::Holding(id.clone(), None)))
            .chain(self.targets.keys().map(|id| Entry::Target(id.clone(), None)))
            .chain(self.target_epoch.iter().map(|_| Entry::TargetEpoch(None)))
            .chain(self.members.keys().map(|id| Entry::Member(id.clone(), None)))
            .chain(self.patterns.keys().map(|pattern| Entry::Pattern(pattern.clone(), None)))
            .chain(self.obsolete_topics.iter().map(|_| Entry::Topics(None)))
            .chain(self.epoch.iter().map(|_| Entry::Epoch(None)));
        entries.map(|entry| Record::Consumer { group: self.id.clone(), entry }).collect()
    }

    /// A commit from an older epoch stands if the member has held each of its partitions ever since (KIP-1251).
    pub(crate) fn admit_commit(
        &self,
        caller: &Caller,
        mut partitions: impl Iterator<Item = Option<PartitionId>>,
    ) -> Result<(), ErrorCode> {
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        }
        let (holding, stale) = self.standing(&caller.member_id)?;
        let is_still_held = |id: Option<PartitionId>| {
            let since = id.and_then(|id| holding.assigned.get(&id).or(holding.revoking.get(&id)));
            since.is_some_and(|since| *since <= caller.generation)
        };
        let stands =
            caller.generation == holding.epoch || (caller.generation < holding.epoch && partitions.all(is_still_held));
        if stands { Ok(()) } else { Err(stale) }
    }

    pub(crate) fn admit_fetch(&self, member: &str, epoch: i32) -> Result<(), ErrorCode> {
        self.standing(member).and_then(|(holding, stale)| if holding.epoch == epoch { Ok(()) } else { Err(stale) })
    }

    pub(crate) fn speaks_consumer_protocol(&self, member: &str) -> bool {
        self.members.get(member).is_some_and(|member| !member.is_classic())
    }

    /// What a member holds, and the error by which its protocol says that an epoch is wrong.
    fn standing(&self, id: &str) -> Result<(&Holding, ErrorCode), ErrorCode> {
        let is_classic = self.members.get(id).ok_or(ErrorCode::UnknownMemberId)?.is_classic();
        Ok((self.holding(id), if is_classic { ErrorCode::IllegalGeneration } else { ErrorCode::StaleMemberEpoch }))
    }

    /// Returns the entry that undoes this one.
    fn apply(&mut self, entry: Entry) -> Entry {
        fn swap<T>(map: &mut BTreeMap<String, T>, key: &str, value: Option<T>) -> Option<T> {
            match value {
                Some(value) => map.insert(key.to_owned(), value),
                None => map.remove(key),
            }
        }
        match entry {
            Entry::Epoch(value) => Entry::Epoch(replace(&mut self.epoch, value)),
            Entry::Topics(value) => Entry::Topics(replace(&mut self.obsolete_topics, value)),
            Entry::TargetEpoch(value) => Entry::TargetEpoch(replace(&mut self.target_epoch, value)),
            Entry::Member(id, value) => Entry::Member(id.clone(), swap(&mut self.members, &id, value)),
            Entry::Target(id, value) => Entry::Target(id.clone(), swap(&mut self.targets, &id, value)),
            Entry::Pattern(text, value) => Entry::Pattern(text.clone(), swap(&mut self.patterns, &text, value)),
            Entry::Holding(id, value) => {
                value
                    .iter()
                    .flat_map(Holding::partitions)
                    .for_each(|held| *self.holders.entry(*held).or_default() += 1);
                let old = swap(&mut self.holdings, &id, value);
                for released in old.iter().flat_map(Holding::partitions) {
                    if let Some(holders @ 2..) = self.holders.remove(released) {
                        self.holders.insert(*released, holders - 1);
                    }
                }
                Entry::Holding(id, old)
            }
        }
    }

    fn group_epoch(&self) -> i32 {
        self.epoch.as_ref().map_or(FIRST_EPOCH, |group| group.epoch)
    }

    fn assignment_epoch(&self) -> i32 {
        self.target_epoch.as_ref().map_or(FIRST_EPOCH, |target| target.epoch)
    }

    fn holding(&self, id: &str) -> &Holding {
        static NOTHING: Holding = Holding::NOTHING;
        self.holdings.get(id).unwrap_or(&NOTHING)
    }

    fn target(&self, id: &str) -> &Partitions {
        static NOTHING: Partitions = Partitions::new();
        self.targets.get(id).map_or(&NOTHING, |target| &target.0)
    }

    fn topics_of<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a str> {
        let matched = member
            .pattern()
            .and_then(|pattern| self.patterns.get(pattern))
            .into_iter()
            .flat_map(|matches| &matches.topics);
        member.topics.iter().chain(matched).map(String::as_str)
    }

    fn static_member(&self, instance_id: &str) -> Option<&String> {
        self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id)).map(|(id, _)| id)
    }

    /// A process whose instance id has been taken over must learn that, and not join again as a new member.
    fn member(&self, id: &str, instance_id: Option<&str>) -> Result<&Member, ErrorCode> {
        match self.members.get(id) {
            Some(member) if instance_id.is_none() || member.instance_id.as_deref() == instance_id => Ok(member),
            _ if instance_id.is_some_and(|instance_id| self.static_member(instance_id).is_some()) => {
                Err(ErrorCode::FencedInstanceId)
            }
            _ => Err(ErrorCode::UnknownMemberId),
        }
    }
}

impl Member {
    fn is_classic(&self) -> bool {
        self.classic.0.is_some()
    }

    fn pattern(&self) -> Option<&str> {
        self.pattern.as_deref().filter(|pattern| !pattern.is_empty())
    }
}
