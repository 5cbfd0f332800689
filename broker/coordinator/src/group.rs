//! A group: its members under one protocol or the other, if any, and its offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use ottla_protocol::{ErrorCode, PartitionId, Timestamp, TopicPartition};

use crate::classic::Membership;
use crate::consumer::ConsumerGroup;
use crate::{Beat, Caller, CommittedOffset, Context, Heartbeat, Join, JoinError, Record, Refusal, Sync, Ticket};

/// The two protocols have records of their own, so each has its place here. At most one of them is in use.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) classic: Membership,
    pub(crate) consumer: ConsumerGroup,
    pub(crate) offsets: BTreeMap<TopicPartition, CommittedOffset>,
    /// Its entry among the shard's timers. It may be early, since a heartbeat does not move it.
    pub(crate) wake_at: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub group: String,
    /// `classic` or `consumer`.
    pub kind: &'static str,
    pub protocol_type: String,
    /// As Kafka spells it.
    pub state: &'static str,
}

/// The protocol, subscriptions and assignments are empty unless the group is stable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub listing: Listing,
    pub protocol: String,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl Group {
    pub(crate) fn new(id: &str) -> Self {
        Self { classic: Membership::new(id), consumer: ConsumerGroup::new(id), offsets: BTreeMap::new(), wake_at: None }
    }

    /// Whether there is nothing to remember, in the journal or here.
    pub(crate) fn is_void(&self) -> bool {
        self.offsets.is_empty() && self.classic.is_vacant() && !self.classic.is_stored() && !self.consumer.exists()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.classic.is_empty() && self.consumer.is_empty()
    }

    /// Empty, and with nobody on the way.
    pub(crate) fn is_vacant(&self) -> bool {
        self.classic.is_vacant() && self.consumer.is_empty()
    }

    pub(crate) fn empty_since(&self) -> Option<Timestamp> {
        self.classic.empty_since().max(self.consumer.empty_since())
    }

    /// The topics that members consume, or none if that cannot be told.
    pub(crate) fn subscribed_topics(&self) -> Option<BTreeSet<&str>> {
        if self.consumer.exists() { Some(self.consumer.subscribed_topics()) } else { self.classic.subscribed_topics() }
    }

    /// The records that delete all but its offsets.
    pub(crate) fn tombstones(&self, id: &str) -> Vec<Record> {
        if self.consumer.exists() {
            self.consumer.tombstones()
        } else {
            vec![Record::Group { group: id.to_owned(), value: None }]
        }
    }

    pub(crate) fn listing(&self) -> Listing {
        if self.consumer.exists() { self.consumer.listing() } else { self.classic.listing() }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.classic.deadline().into_iter().chain(self.consumer.deadline()).min()
    }

    pub(crate) fn tick(&mut self, cx: &mut Context<'_>) {
        self.classic.tick(cx);
        self.consumer.tick(cx);
        self.downgrade_if_due(cx);
    }

    pub(crate) fn admit_commit(
        &mut self,
        now: Instant,
        caller: &Caller,
        offsets: &[(TopicPartition, CommittedOffset)],
    ) -> Result<(), ErrorCode> {
        if !self.consumer.exists() {
            return self.classic.admit_commit(now, caller);
        }
        let ids = offsets
            .iter()
            .map(|(partition, offset)| Some(PartitionId { topic: offset.topic_id?, index: partition.index }));
        self.consumer.admit_commit(caller, ids)
    }

    /// Unless this fails, `ticket` is answered through `cx`.
    pub(crate) fn join(&mut self, cx: &mut Context<'_>, ticket: Ticket, join: Join) -> Result<(), JoinError> {
        if self.consumer.is_empty() {
            if self.consumer.exists() {
                join.check(cx.config)?;
                if !join.member_id.is_empty() {
                    return Err(ErrorCode::UnknownMemberId.into());
                }
                self.consumer.vacate(cx)?;
            }
            return self.classic.join(cx, ticket, join);
        }
        let joined = self.consumer.classic_join(cx, join)?;
        cx.reply_to_join(Some(ticket), Ok(joined));
        self.downgrade_if_due(cx);
        Ok(())
    }

    /// Unless this fails, `ticket` is answered through `cx`.
    pub(crate) fn sync(&mut self, cx: &mut Context<'_>, ticket: Ticket, sync: Sync) -> Result<(), ErrorCode> {
        if !self.consumer.exists() {
            return self.classic.sync(cx, ticket, sync);
        }
        self.consumer.classic_sync(cx, sync).map(|synced| cx.reply_to_sync(Some(ticket), Ok(synced)))
    }

    pub(crate) fn leave(
        &mut self,
        cx: &mut Context<'_>,
        leavers: &[(String, Option<String>)],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        if !self.consumer.exists() {
            return Ok(self.classic.leave(cx, leavers));
        }
        self.consumer.classic_leave(cx, leavers).inspect(|_| self.downgrade_if_due(cx))
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        heartbeat: &Heartbeat,
        sees: &dyn Fn(&str) -> bool,
    ) -> Result<Beat, Refusal> {
        if !self.consumer.exists() {
            if !heartbeat.is_joining() {
                return Err(Refusal::new(ErrorCode::GroupIdNotFound, "No consumer group has this id."));
            }
            self.consumer.upgrade(cx, &mut self.classic)?;
        }
        let beat = self.consumer.heartbeat(cx, heartbeat, sees);
        if !self.consumer.speaks_consumer_protocol(&heartbeat.member_id) {
            self.downgrade_if_due(cx);
        }
        beat
    }

    fn downgrade_if_due(&mut self, cx: &mut Context<'_>) {
        if let Some(classic) = self.consumer.downgrade(cx) {
            self.classic = classic;
        }
    }
}
