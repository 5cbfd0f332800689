//! The groups of one partition: replay, timers, and the way from each request to its group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use ottla_protocol::{ErrorCode, TopicPartition};

use crate::classic::Membership;
use crate::consumer::ConsumerGroup;
use crate::group::Group;
use crate::pending::Pending;
use crate::records::STRING_BYTES_MAX;
use crate::{
    Beat, Caller, CommittedOffset, Config, ConsumerDescription, Context, Description, Heartbeat, Join, Listing, Record,
    Refusal, Sync, Ticket,
};

/// Any client can make up group ids, and each costs memory until its offsets expire.
pub const GROUPS_MAX: usize = 100_000;

#[derive(Debug, Default)]
pub struct Shard {
    pub(crate) groups: BTreeMap<String, Group>,
    pub(crate) pending: Pending,
    timers: BTreeSet<(Instant, String)>,
}

impl Shard {
    /// Applies a record of the journal. The members that it names have a whole session from `now` to show up.
    pub fn replay(&mut self, record: Record, now: Instant) {
        match record {
            Record::Offset { group, partition, value: Some(value) } => {
                self.pending.overwrite(&group, &partition);
                self.set_offset(group, partition, value);
            }
            Record::Offset { group, partition, value: None } => {
                self.pending.overwrite(&group, &partition);
                self.with_group(&group, |group| group.offsets.remove(&partition));
            }
            Record::Group { group: id, value } => self.with_group(&id, |group| {
                group.classic =
                    value.map_or_else(|| Membership::new(&id), |value| Membership::restore(&id, value, now));
            }),
            Record::Consumer { group, entry } => self.with_group(&group, |group| group.consumer.replay(entry, now)),
        }
    }

    /// This is most of the traffic and moves no timer, so it does not look at the members.
    pub(crate) fn set_offset(&mut self, group: String, partition: TopicPartition, value: CommittedOffset) {
        self.groups.entry(group).or_insert_with_key(|id| Group::new(id)).offsets.insert(partition, value);
    }

    /// Starts every session afresh. Members could not reach a shard that was loading, however long that took.
    pub fn activate(&mut self, now: Instant) {
        self.groups.values_mut().for_each(|group| group.classic.renew_sessions(now));
    }

    /// When [`Self::tick`] is next due.
    pub fn wake_at(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Ends the sessions and rebalances whose time is up.
    pub fn tick(&mut self, cx: &mut Context<'_>) {
        let due: Vec<String> =
            self.timers.iter().take_while(|(at, _)| *at <= cx.now).map(|(_, id)| id.clone()).collect();
        for id in due {
            self.with_group(&id, |group| group.tick(cx));
        }
    }

    /// Replies through `cx`, now or when the rebalance that it joins is complete.
    pub fn join(&mut self, cx: &mut Context<'_>, group: &str, ticket: Ticket, join: Join) {
        let joined = check_id(group).and_then(|()| self.check_room(group)).map_err(Into::into);
        if let Err(error) = joined.and_then(|()| self.with_group(group, |group| group.join(cx, ticket, join))) {
            cx.reply_to_join(Some(ticket), Err(error));
        }
    }

    /// Replies through `cx`, now or when the leader has sent the assignments.
    pub fn sync(&mut self, cx: &mut Context<'_>, group: &str, ticket: Ticket, sync: Sync) {
        let synced = check_id(group).and_then(|()| self.with_group(group, |group| group.sync(cx, ticket, sync)));
        if let Err(error) = synced {
            cx.reply_to_sync(Some(ticket), Err(error));
        }
    }

    pub fn heartbeat(&mut self, cx: &mut Context<'_>, group: &str, caller: &Caller) -> Result<(), ErrorCode> {
        check_id(group)?;
        match self.groups.get_mut(group).ok_or(ErrorCode::UnknownMemberId)? {
            // This only puts a deadline off, and finding the next one would cost a look at every member.
            Group { classic, consumer, .. } if !consumer.exists() => classic.heartbeat(cx.now, caller),
            _ => self.with_group(group, |group| group.consumer.classic_heartbeat(cx, caller)),
        }
    }

    /// `heartbeat` must have passed [`Heartbeat::check`].
    /// The member's pattern matches only the topics that it `sees`.
    pub fn consumer_heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        group: &str,
        heartbeat: &Heartbeat,
        sees: &dyn Fn(&str) -> bool,
    ) -> Result<Beat, Refusal> {
        let full =
            |code| Refusal::new(code, format!("A partition of __consumer_offsets holds at most {GROUPS_MAX} groups."));
        self.check_room(group).map_err(full)?;
        self.with_group(group, |group| group.consumer_heartbeat(cx, heartbeat, sees))
    }

    pub fn speaks_consumer_protocol(&self, group: &str, member: &str) -> bool {
        self.groups.get(group).is_some_and(|group| group.consumer.speaks_consumer_protocol(member))
    }

    /// Whether a member may read the group's offsets in this epoch. A classic group does not ask.
    pub fn admit_fetch(&self, group: &str, member: &str, epoch: i32) -> Result<(), ErrorCode> {
        self.consumer_group(group).map_or(Ok(()), |group| group.admit_fetch(member, epoch))
    }

    /// Removes members by id, or static ones by instance id alone, with an outcome for each.
    pub fn leave(
        &mut self,
        cx: &mut Context<'_>,
        group: &str,
        members: &[(String, Option<String>)],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        check_id(group)?;
        self.with_group(group, |group| group.leave(cx, members))
    }

    /// None unless it is a classic group.
    pub fn describe(&self, group: &str) -> Option<Description> {
        self.groups.get(group).filter(|group| !group.consumer.exists()).map(|group| group.classic.describe())
    }

    /// None unless it is a consumer group.
    pub fn describe_consumers(&self, config: &Config, group: &str) -> Option<ConsumerDescription> {
        self.consumer_group(group).map(|group| group.describe(&config.consumer))
    }

    fn consumer_group(&self, id: &str) -> Option<&ConsumerGroup> {
        self.groups.get(id).map(|group| &group.consumer).filter(|group| group.exists())
    }

    pub fn list(&self) -> impl Iterator<Item = Listing> {
        self.groups.values().map(Group::listing)
    }

    pub(crate) fn check_room(&self, group: &str) -> Result<(), ErrorCode> {
        let is_known = || self.groups.contains_key(group) || self.pending.has_group(group);
        if self.groups.len() + self.pending.groups() < GROUPS_MAX || is_known() {
            Ok(())
        } else {
            Err(ErrorCode::PolicyViolation)
        }
    }

    /// Runs `change` on a group, which exists for as long as there is something to remember of it.
    fn with_group<T>(&mut self, id: &str, change: impl FnOnce(&mut Group) -> T) -> T {
        let group = match self.groups.get_mut(id) {
            Some(group) => group,
            None => self.groups.entry(id.to_owned()).or_insert_with(|| Group::new(id)),
        };
        let result = change(group);
        let is_void = group.is_void();
        let deadline = group.deadline().filter(|_| !is_void);
        if deadline != group.wake_at {
            if let Some(stale) = std::mem::replace(&mut group.wake_at, deadline) {
                self.timers.remove(&(stale, id.to_owned()));
            }
            self.timers.extend(deadline.map(|at| (at, id.to_owned())));
        }
        if is_void {
            self.groups.remove(id);
        }
        result
    }

    /// Appends one batch and replays it.
    pub(crate) fn write(&mut self, cx: &mut Context<'_>, records: Vec<Record>) -> Result<(), ErrorCode> {
        if !records.is_empty() {
            cx.journal.append(&records)?;
            records.into_iter().for_each(|record| self.replay(record, cx.now));
        }
        Ok(())
    }
}

pub(crate) fn check_id(group: &str) -> Result<(), ErrorCode> {
    if (1..=STRING_BYTES_MAX).contains(&group.len()) { Ok(()) } else { Err(ErrorCode::InvalidGroupId) }
}
