//! The classic group protocol: all members join, one of them assigns, and all fetch their share.
//!
//! ```text
//! Empty -> Preparing -> Completing -> Stable
//!   ^       |  ^            |           |
//!   +-------+  +------------+-----------+
//! ```
//!
//! A rebalance in progress lives in memory only. The journal gets the group when it turns stable or empty, so a new
//! coordinator resumes from the last assignment.

mod join;
mod member;
mod rebalance;
mod stored;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use bytes::Bytes;
use ottla_protocol::wire::{Reader, WireError};
use ottla_protocol::{ErrorCode, Timestamp};

pub use self::join::{INVITED_MAX, Join, JoinError, Joined, JoinedMember};
use self::member::Member;
pub(crate) use self::stored::Migrant;
pub use self::sync::{Sync, Synced};
use crate::{Context, Description, Listing, MemberDescription};

/// The protocol type whose subscriptions we can read. To us, all others are opaque.
pub(crate) const CONSUMER: &str = "consumer";

/// Who a request says it is from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// Negative from a client that is no member.
    pub generation: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Empty,
    /// Waiting for the members to join.
    Preparing {
        deadline: Instant,
        /// A group that was empty cannot tell who is missing, so it waits until no more have come for a while.
        gathering_until: Option<Instant>,
    },
    /// Waiting for the leader's assignments.
    Completing,
    Stable,
}

#[derive(Debug)]
pub(crate) struct Membership {
    group: String,
    state: State,
    state_since: Option<Timestamp>,
    generation: i32,
    /// Empty if the group has only ever stored offsets.
    protocol_type: String,
    /// The one chosen for this generation.
    protocol: Option<String>,
    leader: Option<String>,
    members: BTreeMap<String, Member>,
    /// The member id of each static member (KIP-345).
    instances: BTreeMap<String, String>,
    /// Ids that were handed out and have not joined yet, and when each lapses (KIP-394).
    invited: BTreeMap<String, Instant>,
    /// When members that have not asked for their assignment are dropped.
    sync_deadline: Option<Instant>,
    is_stored: bool,
}

impl Membership {
    pub(crate) fn new(group: &str) -> Self {
        Self {
            group: group.to_owned(),
            state: State::Empty,
            state_since: None,
            generation: 0,
            protocol_type: String::new(),
            protocol: None,
            leader: None,
            members: BTreeMap::new(),
            instances: BTreeMap::new(),
            invited: BTreeMap::new(),
            sync_deadline: None,
            is_stored: false,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    /// Empty, and with nobody on the way.
    pub(crate) fn is_vacant(&self) -> bool {
        self.is_empty() && self.invited.is_empty()
    }

    /// Whether the journal has a record of it.
    pub(crate) fn is_stored(&self) -> bool {
        self.is_stored
    }

    pub(crate) fn is_of_consumers(&self) -> bool {
        self.protocol_type == CONSUMER
    }

    pub(crate) fn empty_since(&self) -> Option<Timestamp> {
        self.state_since.filter(|_| self.is_empty())
    }

    /// The topics that members consume, or none if that cannot be told.
    pub(crate) fn subscribed_topics(&self) -> Option<BTreeSet<&str>> {
        if !self.is_empty() && !self.is_of_consumers() {
            return None;
        }
        let mut topics = BTreeSet::new();
        for protocol in self.members.values().flat_map(|member| &member.protocols) {
            topics.extend(topics_of(&protocol.metadata).ok()?);
        }
        Some(topics)
    }

    pub(crate) fn heartbeat(&mut self, now: Instant, caller: &Caller) -> Result<(), ErrorCode> {
        self.current_member(caller)?.renew(now);
        if matches!(self.state, State::Preparing { .. }) { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    /// Members may commit while a rebalance is being prepared: that is when they give their partitions up.
    pub(crate) fn admit_commit(&mut self, now: Instant, caller: &Caller) -> Result<(), ErrorCode> {
        if caller.generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.current_member(caller)?.renew(now);
        if self.state == State::Completing { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    pub(crate) fn leave(
        &mut self,
        cx: &mut Context<'_>,
        leavers: &[(String, Option<String>)],
    ) -> Vec<Result<(), ErrorCode>> {
        let members_before = self.members.len();
        let outcomes = leavers.iter().map(|(id, instance_id)| {
            if self.invited.remove(id).is_some() {
                return Ok(());
            }
            // An administrator names a static member by its instance alone.
            let by_instance = instance_id.as_ref().filter(|_| id.is_empty()).and_then(|id| self.instances.get(id));
            let id = by_instance.unwrap_or(id).clone();
            self.member(&id, instance_id.as_deref())?;
            self.remove(cx, &id, ErrorCode::UnknownMemberId);
            Ok(())
        });
        let outcomes = outcomes.collect();
        if self.members.len() < members_before {
            self.rebalance(cx);
        }
        self.complete_join_if_due(cx);
        outcomes
    }

    pub(crate) fn listing(&self) -> Listing {
        let state = match self.state {
            State::Empty => "Empty",
            State::Preparing { .. } => "PreparingRebalance",
            State::Completing => "CompletingRebalance",
            State::Stable => "Stable",
        };
        Listing { group: self.group.clone(), kind: "classic", protocol_type: self.protocol_type.clone(), state }
    }

    pub(crate) fn describe(&self) -> Description {
        let protocol = self.protocol.as_deref().filter(|_| self.state == State::Stable);
        let members = self.members.iter().map(|(id, member)| MemberDescription {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            subscription: member.subscription(protocol),
            assignment: protocol.map_or_else(Bytes::new, |_| member.assignment.clone()),
        });
        Description {
            listing: self.listing(),
            protocol: protocol.unwrap_or_default().into(),
            members: members.collect(),
        }
    }

    /// A process whose instance id has been taken over must learn that, and not join again as a new member.
    fn member(&mut self, id: &str, instance_id: Option<&str>) -> Result<&mut Member, ErrorCode> {
        if let Some(instance_id) = instance_id
            && self.instances.get(instance_id).ok_or(ErrorCode::UnknownMemberId)? != id
        {
            return Err(ErrorCode::FencedInstanceId);
        }
        self.members.get_mut(id).ok_or(ErrorCode::UnknownMemberId)
    }

    fn current_member(&mut self, caller: &Caller) -> Result<&mut Member, ErrorCode> {
        let generation = self.generation;
        let member = self.member(&caller.member_id, caller.instance_id.as_deref())?;
        if caller.generation == generation { Ok(member) } else { Err(ErrorCode::IllegalGeneration) }
    }

    fn insert(&mut self, id: String, member: Member) {
        self.instances.extend(member.instance_id.clone().map(|instance_id| (instance_id, id.clone())));
        self.members.insert(id, member);
    }

    /// Takes a member out, answering whatever it waits for with `error`.
    fn remove(&mut self, cx: &mut Context<'_>, id: &str, error: ErrorCode) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        cx.reply_to_join(member.joining.take(), Err(error.into()));
        cx.reply_to_sync(member.syncing.take(), Err(error));
        if let Some(instance_id) = &member.instance_id {
            self.instances.remove(instance_id);
        }
        Some(member)
    }

    fn enter(&mut self, cx: &Context<'_>, state: State) {
        (self.state, self.state_since) = (state, Some(cx.wall));
    }
}

/// Every version of a consumer's subscription starts with its version and its topics.
fn topics_of(subscription: &[u8]) -> Result<Vec<&str>, WireError> {
    let mut reader = Reader::new(subscription, false);
    reader.i16()?;
    (0..reader.count()?).map(|_| reader.string()).collect()
}
