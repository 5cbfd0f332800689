//! JoinGroup: new members, known ones, and static ones that come back.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_protocol::{ErrorCode, Uuid};

use super::{Member, Membership, State};
use crate::records::STRING_BYTES_MAX;
use crate::{Config, Context, Protocol, Ticket};

/// An invitation is taken up within a round trip, so only a client that keeps asking for new ones gets near this.
pub const INVITED_MAX: usize = 2000;

/// A member id starts with this much of the client's name, at most, so that it always fits a record.
const ID_PREFIX_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug)]
pub struct Join {
    /// Empty from a new member.
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: String,
    pub protocols: Vec<Protocol>,
    /// Random, to make a member id from.
    pub nonce: Uuid,
    /// The client understands [`JoinError::MemberIdRequired`].
    pub takes_invitation: bool,
    /// The client understands [`Joined::skip_assignment`].
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    /// Empty for all but the leader.
    pub members: Vec<JoinedMember>,
    /// The leader is told the members only so that it can watch their topics (KIP-814).
    pub skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub subscription: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JoinError {
    /// Join again with this id. A client that keeps timing out thus leaves no trail of members behind (KIP-394).
    MemberIdRequired(String),
    Refused(ErrorCode),
}

impl From<ErrorCode> for JoinError {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

impl Join {
    /// What can be told without the group.
    pub(crate) fn check(&self, config: &Config) -> Result<(), ErrorCode> {
        if !config.session_timeouts.contains(&self.session_timeout) {
            return Err(ErrorCode::InvalidSessionTimeout);
        }
        let mut names = self
            .protocols
            .iter()
            .map(|protocol| &protocol.name)
            .chain(&self.instance_id)
            .chain([&self.protocol_type, &self.member_id]);
        if names.any(|name| name.len() > STRING_BYTES_MAX) { Err(ErrorCode::InvalidRequest) } else { Ok(()) }
    }

    pub(crate) fn new_id(&self) -> String {
        let prefix = self.instance_id.as_ref().unwrap_or(&self.client_id);
        format!("{}-{}", &prefix[..prefix.floor_char_boundary(ID_PREFIX_BYTES_MAX)], self.nonce)
    }

    fn into_member(self, now: Instant) -> Member {
        Member {
            instance_id: self.instance_id,
            client_id: self.client_id,
            client_host: self.client_host,
            session_timeout: self.session_timeout,
            rebalance_timeout: self.rebalance_timeout,
            protocols: self.protocols,
            assignment: Bytes::new(),
            last_heard: now,
            joining: None,
            syncing: None,
            owes_sync: false,
        }
    }
}

impl Membership {
    /// Unless this fails, `ticket` is answered through `cx`.
    pub(crate) fn join(&mut self, cx: &mut Context<'_>, ticket: Ticket, join: Join) -> Result<(), JoinError> {
        self.check_offer(cx, &join)?;
        let is_invited = join.instance_id.is_none() && self.invited.contains_key(&join.member_id);
        if !join.member_id.is_empty() && !is_invited {
            return Ok(self.rejoin(cx, ticket, join)?);
        }
        if let Some(old_id) = join.instance_id.as_ref().and_then(|instance_id| self.instances.get(instance_id)) {
            return Ok(self.take_over(cx, ticket, &old_id.clone(), join)?);
        }
        if self.members.len() >= cx.config.members_max {
            self.invited.remove(&join.member_id);
            return Err(ErrorCode::GroupMaxSizeReached.into());
        }
        let id = if is_invited { join.member_id.clone() } else { join.new_id() };
        if !is_invited && join.instance_id.is_none() && join.takes_invitation {
            if self.invited.len() == INVITED_MAX {
                // Its holder, if there still is one, is told that it is unknown and asks again.
                let first_to_lapse = self.invited.iter().min_by_key(|(_, at)| **at).map(|(id, _)| id.clone());
                first_to_lapse.and_then(|id| self.invited.remove(&id));
            }
            self.invited.insert(id.clone(), cx.now + join.session_timeout);
            return Err(JoinError::MemberIdRequired(id));
        }
        self.invited.remove(&id);
        self.protocol_type.clone_from(&join.protocol_type);
        self.leader.get_or_insert_with(|| id.clone());
        self.insert(id.clone(), join.into_member(cx.now));
        if let State::Preparing { deadline, gathering_until: Some(until) } = &mut self.state {
            *until = (cx.now + cx.config.initial_rebalance_delay).min(*deadline);
        }
        self.await_rebalance(cx, ticket, &id);
        Ok(())
    }

    fn check_offer(&self, cx: &Context<'_>, join: &Join) -> Result<(), ErrorCode> {
        join.check(cx.config)?;
        // What the joiner offered before does not bind it: after a restart of the coordinator we know only part of that.
        let others = self.members.iter().filter(|(id, member)| {
            **id != join.member_id && (join.instance_id.is_none() || member.instance_id != join.instance_id)
        });
        let type_fits = !join.protocol_type.is_empty() && (self.is_empty() || join.protocol_type == self.protocol_type);
        let shared =
            join.protocols.iter().any(|protocol| others.clone().all(|(_, other)| other.offers(&protocol.name)));
        if type_fits && shared { Ok(()) } else { Err(ErrorCode::InconsistentGroupProtocol) }
    }

    fn rejoin(&mut self, cx: &mut Context<'_>, ticket: Ticket, join: Join) -> Result<(), ErrorCode> {
        let (state, is_leader) = (self.state, self.leader.as_ref() == Some(&join.member_id));
        let member = self.member(&join.member_id, join.instance_id.as_deref())?;
        member.renew(cx.now);
        // A member with nothing new to say has lost our reply. But a stable group's leader joins to have it reassigned.
        if member.protocols == join.protocols && (state == State::Completing || (state == State::Stable && !is_leader))
        {
            cx.reply_to_join(Some(ticket), Ok(self.joined(&join.member_id)));
        } else {
            (member.session_timeout, member.rebalance_timeout) = (join.session_timeout, join.rebalance_timeout);
            member.protocols = join.protocols;
            self.await_rebalance(cx, ticket, &join.member_id);
        }
        Ok(())
    }

    /// A static member has restarted. It gets a new id, which fences the old process, and keeps its assignment.
    fn take_over(&mut self, cx: &mut Context<'_>, ticket: Ticket, old_id: &str, join: Join) -> Result<(), ErrorCode> {
        let (id, can_skip_assignment, old_leader) = (join.new_id(), join.can_skip_assignment, self.leader.clone());
        let old = self.remove(cx, old_id, ErrorCode::FencedInstanceId).ok_or(ErrorCode::UnknownMemberId)?;
        self.insert(id.clone(), Member { assignment: old.assignment.clone(), ..join.into_member(cx.now) });
        let is_leader = old_leader.as_deref() == Some(old_id);
        if is_leader {
            self.leader = Some(id.clone());
        }
        // While completing, the leader may be assigning to the old id.
        if self.state != State::Stable || self.choose_protocol() != self.protocol {
            self.await_rebalance(cx, ticket, &id);
            return Ok(());
        }
        if let Err(error) = self.store(cx) {
            self.remove(cx, &id, error);
            self.insert(old_id.to_owned(), old);
            self.leader = old_leader;
            return Err(error);
        }
        let joined = match self.joined(&id) {
            joined if !is_leader => joined,
            joined if can_skip_assignment => Joined { skip_assignment: true, ..joined },
            // An older client that knew it led would assign, and a stable group would ignore the result.
            joined => Joined { leader: old_id.to_owned(), members: Vec::new(), ..joined },
        };
        cx.reply_to_join(Some(ticket), Ok(joined));
        Ok(())
    }

    fn await_rebalance(&mut self, cx: &mut Context<'_>, ticket: Ticket, id: &str) {
        let superseded = self.members.get_mut(id).and_then(|member| member.joining.replace(ticket));
        cx.reply_to_join(superseded, Err(ErrorCode::RebalanceInProgress.into()));
        self.rebalance(cx);
        self.complete_join_if_due(cx);
    }

    /// The current generation, as one member is told of it.
    pub(super) fn joined(&self, id: &str) -> Joined {
        let members = self.members.iter().map(|(id, member)| JoinedMember {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            subscription: member.subscription(self.protocol.as_deref()),
        });
        Joined {
            member_id: id.to_owned(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            members: if self.leader.as_deref() == Some(id) { members.collect() } else { Vec::new() },
            skip_assignment: false,
        }
    }
}
