//! A classic group to its record and back, and its members to and from a consumer group.

use std::time::{Duration, Instant};

use ottla_protocol::ErrorCode;

use super::{CONSUMER, Member, Membership, State};
use crate::records::{StoredGroup, StoredMember, to_millis};
use crate::{Context, Protocol, Record};

/// A member with all that it offers, of which a record keeps only the chosen protocol.
pub(crate) struct Migrant {
    pub(crate) stored: StoredMember,
    pub(crate) protocols: Vec<Protocol>,
}

impl Membership {
    pub(super) fn store(&mut self, cx: &mut Context<'_>) -> Result<(), ErrorCode> {
        cx.journal.append(&[self.record(self.generation)])?;
        self.is_stored = true;
        Ok(())
    }

    fn record(&self, generation: i32) -> Record {
        let value = StoredGroup {
            protocol_type: self.protocol_type.clone(),
            generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_since: self.state_since,
            members: self.stored_members().collect(),
        };
        Record::Group { group: self.group.clone(), value: Some(value) }
    }

    fn stored_members(&self) -> impl Iterator<Item = StoredMember> {
        self.members.iter().map(|(id, member)| StoredMember {
            id: id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: to_millis(member.rebalance_timeout),
            session_timeout_ms: to_millis(member.session_timeout),
            subscription: member.subscription(self.protocol.as_deref()),
            assignment: member.assignment.clone(),
        })
    }

    pub(crate) fn restore(group: &str, stored: StoredGroup, now: Instant) -> Self {
        let mut membership = Self {
            state: if stored.members.is_empty() { State::Empty } else { State::Stable },
            state_since: stored.state_since,
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol.clone(),
            leader: stored.leader,
            is_stored: true,
            ..Self::new(group)
        };
        for member in stored.members {
            let chosen =
                Protocol { name: stored.protocol.clone().unwrap_or_default(), metadata: member.subscription.clone() };
            membership.settle(Migrant { stored: member, protocols: vec![chosen] }, now);
        }
        membership
    }

    fn settle(&mut self, Migrant { stored, protocols }: Migrant, now: Instant) {
        let duration = |millis: i32| u64::try_from(millis).ok().map(Duration::from_millis);
        let session_timeout = duration(stored.session_timeout_ms).unwrap_or_default();
        let member = Member {
            instance_id: stored.instance_id,
            client_id: stored.client_id,
            client_host: stored.client_host,
            session_timeout,
            rebalance_timeout: duration(stored.rebalance_timeout_ms).unwrap_or(session_timeout),
            protocols,
            assignment: stored.assignment,
            last_heard: now,
            joining: None,
            syncing: None,
            owes_sync: false,
        };
        self.insert(stored.id, member);
    }

    /// The generation and the members.
    pub(crate) fn emigrants(&self) -> (i32, Vec<Migrant>) {
        let members = self.stored_members().zip(self.members.values());
        (
            self.generation,
            members.map(|(stored, member)| Migrant { stored, protocols: member.protocols.clone() }).collect(),
        )
    }

    /// Has the members that wait for a rebalance ask again, of the group that they now belong to.
    pub(crate) fn dissolve(&mut self, cx: &mut Context<'_>) {
        for id in Vec::from_iter(self.members.keys().cloned()) {
            self.remove(cx, &id, ErrorCode::RebalanceInProgress);
        }
        *self = Self::new(&self.group);
    }

    /// A group that is rebalancing, and the record that the caller must store for it.
    pub(crate) fn of_immigrants(
        cx: &mut Context<'_>,
        group: &str,
        generation: i32,
        migrants: Vec<Migrant>,
    ) -> (Self, Record) {
        let mut membership = Self {
            state: State::Stable,
            generation,
            protocol_type: CONSUMER.to_owned(),
            is_stored: true,
            ..Self::new(group)
        };
        migrants.into_iter().for_each(|migrant| membership.settle(migrant, cx.now));
        (membership.protocol, membership.leader) =
            (membership.choose_protocol(), membership.members.keys().next().cloned());
        membership.rebalance(cx);
        // A record reads as stable, and these assignments have gaps. In a generation that no member has, nor gets from
        // this rebalance, the next coordinator makes them all join again.
        let record = membership.record(generation.saturating_add(2));
        (membership, record)
    }
}
