//! A group changes its protocol while its members go on consuming: up when the first member of the consumer protocol
//! joins, and down when the last one has gone.

use ottla_protocol::ErrorCode;

use super::draft::Draft;
use super::holding::{Holding, Partitions};
use super::records::{Classic, Entry, GroupEpoch, MaybeClassic, Member, Target, TargetEpoch};
use super::subscription::{self, Assignment, Subscription};
use super::{ConsumerGroup, Refusal};
use crate::classic::{Membership, Migrant};
use crate::records::StoredMember;
use crate::{Context, Record};

impl ConsumerGroup {
    /// Takes over the members of `classic`, if it has any, with what they hold.
    pub(crate) fn upgrade(&mut self, cx: &mut Context<'_>, classic: &mut Membership) -> Result<(), Refusal> {
        let refusal =
            |why| Refusal::new(ErrorCode::GroupIdNotFound, format!("This classic group cannot be converted: {why}."));
        if !classic.is_empty() && !cx.config.consumer.upgrade {
            return Err(refusal("group.consumer.migration.policy forbids it"));
        } else if !classic.is_empty() && !classic.is_of_consumers() {
            return Err(refusal("its members are not consumers"));
        }
        let (epoch, migrants) = classic.emigrants();
        let members =
            migrants.into_iter().map(|migrant| convert(cx, migrant)).collect::<Result<Vec<_>, _>>().map_err(refusal)?;

        let mut draft = Draft::new(self, cx);
        if classic.is_stored() {
            draft.push(Record::Group { group: draft.group.id.clone(), value: None });
        }
        if !members.is_empty() {
            draft.set(Entry::Epoch(Some(GroupEpoch { epoch, topics_hash: 0 })));
            draft.set(Entry::TargetEpoch(Some(TargetEpoch { epoch, ..TargetEpoch::default() })));
        }
        for (id, member, mut held) in members {
            held.retain(|partition| !draft.group.holders.contains_key(partition));
            let assigned = held.iter().map(|partition| (*partition, epoch)).collect();
            draft.set(Entry::Member(id.clone(), Some(member)));
            draft.set(Entry::Target(id.clone(), Some(Target(held))));
            draft.set(Entry::Holding(id, Some(Holding { epoch, previous_epoch: epoch, assigned, ..Holding::NOTHING })));
        }
        draft.commit()?;
        classic.dissolve(cx);
        self.sessions.wake_by(cx.now);
        Ok(())
    }

    /// The classic group that takes this one's place, if only classic members are left.
    pub(crate) fn downgrade(&mut self, cx: &mut Context<'_>) -> Option<Membership> {
        if !cx.config.consumer.downgrade || self.members.len() > cx.config.members_max {
            return None;
        }
        let classics = self.members.values().map(|member| member.classic.0.as_ref()).collect::<Option<Vec<_>>>()?;
        let migrants = self.members.iter().zip(classics).map(|((id, member), classic)| Migrant {
            protocols: classic.protocols.clone(),
            stored: StoredMember {
                id: id.clone(),
                instance_id: member.instance_id.clone(),
                client_id: member.client_id.clone(),
                client_host: member.client_host.clone(),
                rebalance_timeout_ms: member.rebalance_timeout_ms,
                session_timeout_ms: classic.session_timeout_ms,
                assignment: self.classic_assignment(cx.image, id, classic),
                ..StoredMember::default()
            },
        });
        let generation = self.members.keys().map(|id| self.holding(id).epoch).max()?;
        let (membership, record) = Membership::of_immigrants(cx, &self.id, generation, migrants.collect());
        // If the journal refuses, the members are served as they were, and the next change tries again.
        cx.journal.append(&[self.tombstones(), vec![record]].concat()).ok()?;
        *self = Self::new(&self.id);
        Some(membership)
    }

    /// Makes way for a classic group, once there are no members.
    pub(crate) fn vacate(&mut self, cx: &mut Context<'_>) -> Result<(), ErrorCode> {
        cx.journal.append(&self.tombstones())?;
        *self = Self::new(&self.id);
        Ok(())
    }
}

fn convert(
    cx: &Context<'_>,
    Migrant { stored, protocols }: Migrant,
) -> Result<(String, Member, Partitions), &'static str> {
    let unreadable = |_| "a member's subscription or assignment cannot be read";
    let subscription: Subscription =
        subscription::decode(protocols.first().map_or(&[][..], |protocol| &protocol.metadata)).map_err(unreadable)?;
    // Between join and sync a member has no assignment, yet a cooperative one still consumes what it owned.
    let held = if stored.assignment.is_empty() {
        subscription::resolve(cx.image, &subscription.owned)
    } else {
        let assignment: Assignment = subscription::decode(&stored.assignment).map_err(unreadable)?;
        if assignment.user_data.is_some_and(|data| !data.is_empty()) {
            return Err("its assignor passes data of its own to the members");
        }
        subscription::resolve(cx.image, &assignment.partitions)
    };
    let member = Member {
        instance_id: stored.instance_id,
        client_id: stored.client_id,
        client_host: stored.client_host,
        rebalance_timeout_ms: stored.rebalance_timeout_ms,
        classic: MaybeClassic(Some(Classic { session_timeout_ms: stored.session_timeout_ms, protocols })),
        ..Member::default()
    };
    Ok((stored.id, member.with_subscription(subscription), held))
}
