//! Members of a consumer group that still speak the classic protocol.
//!
//! Each goes through join and sync on its own, always as a follower, and its epoch is its generation. It reports what
//! it owns only when it joins, so it is told to join whenever it has a step to take.

use bytes::Bytes;
use ottla_metadata::MetadataImage;
use ottla_protocol::ErrorCode;

use super::ConsumerGroup;
use super::draft::Draft;
use super::holding::Progress;
use super::records::{Classic, MaybeClassic, Member};
use super::sessions::Duty;
use super::subscription::{self, Subscription};
use crate::classic::CONSUMER;
use crate::records::to_millis;
use crate::{Caller, Context, Join, JoinError, Joined, Sync, Synced};

impl Member {
    pub(super) fn with_subscription(self, subscription: Subscription) -> Self {
        Self {
            topics: Self::sorted(subscription.topics),
            rack: subscription.rack.filter(|rack| !rack.is_empty()),
            ..self
        }
    }
}

impl ConsumerGroup {
    pub(crate) fn classic_join(&mut self, cx: &mut Context<'_>, join: Join) -> Result<Joined, JoinError> {
        join.check(cx.config)?;
        let is_new = join.member_id.is_empty();
        let id = if is_new { join.new_id() } else { join.member_id.clone() };
        let predecessor = join
            .instance_id
            .as_deref()
            .filter(|_| is_new)
            .and_then(|instance_id| self.static_member(instance_id))
            .cloned();
        let known_as = predecessor.as_ref().unwrap_or(&id);
        self.check_room(cx, known_as)?;
        let subscription = self.check_offer(cx, known_as, &join)?;
        match &join.instance_id {
            None if is_new && join.takes_invitation => return Err(JoinError::MemberIdRequired(id)),
            Some(instance_id) if !is_new => _ = self.member(&id, Some(instance_id))?,
            _ => {}
        }

        let (owned, protocol) = (subscription::resolve(cx.image, &subscription.owned), join.protocols[0].name.clone());
        let member = Member {
            instance_id: join.instance_id,
            client_id: join.client_id,
            client_host: join.client_host,
            rebalance_timeout_ms: to_millis(join.rebalance_timeout),
            classic: MaybeClassic(Some(Classic {
                session_timeout_ms: to_millis(join.session_timeout),
                protocols: join.protocols,
            })),
            ..Member::default()
        };
        let mut draft = Draft::new(self, cx);
        predecessor.inspect(|old_id| draft.take_over(old_id, &id));
        draft.put_member(&id, member.with_subscription(subscription));
        draft.refresh();
        draft.reconcile(&id, Some(&owned));
        draft.commit()?;
        self.renew(cx, &id, Duty::New);
        Ok(Joined {
            generation: self.holding(&id).epoch,
            member_id: id,
            protocol_type: CONSUMER.to_owned(),
            protocol,
            leader: String::new(),
            members: Vec::new(),
            skip_assignment: false,
        })
    }

    /// Classic members must share a protocol, in case they are left to themselves.
    fn check_offer(&self, cx: &Context<'_>, id: &str, join: &Join) -> Result<Subscription, ErrorCode> {
        let others = || {
            self.members.iter().filter(|(other, _)| *other != id).filter_map(|(_, member)| member.classic.0.as_ref())
        };
        let is_shared = |name: &str| others().all(|other| other.protocols.iter().any(|protocol| protocol.name == name));
        let may_mix = cx.config.consumer.upgrade || cx.config.consumer.downgrade;
        let fits = may_mix
            && join.protocol_type == CONSUMER
            && join.protocols.iter().any(|protocol| is_shared(&protocol.name));
        let first = join.protocols.first().filter(|_| fits).ok_or(ErrorCode::InconsistentGroupProtocol)?;
        subscription::decode(&first.metadata).map_err(|_| ErrorCode::InconsistentGroupProtocol)
    }

    pub(crate) fn classic_sync(&mut self, cx: &Context<'_>, sync: Sync) -> Result<Synced, ErrorCode> {
        let (id, classic) = (&sync.caller.member_id, self.classic_member(&sync.caller)?);
        let protocol = classic.protocols.first().map(|protocol| protocol.name.clone());
        if sync.protocol_type.is_some_and(|theirs| theirs != CONSUMER)
            || (sync.protocol.is_some() && sync.protocol != protocol)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let holding = self.holding(id);
        if holding.epoch < self.assignment_epoch() && holding.progress != Progress::Revoking {
            return Err(ErrorCode::RebalanceInProgress);
        }
        let assignment = self.classic_assignment(cx.image, id, classic);
        self.renew(cx, id, Duty::None);
        Ok(Synced { protocol_type: CONSUMER.to_owned(), protocol, assignment })
    }

    pub(crate) fn classic_heartbeat(&mut self, cx: &mut Context<'_>, caller: &Caller) -> Result<(), ErrorCode> {
        self.classic_member(caller)?;
        let mut draft = Draft::new(self, cx);
        draft.refresh();
        draft.commit()?;
        let (id, holding) = (&caller.member_id, self.holding(&caller.member_id));
        let has_step = holding.epoch < self.assignment_epoch()
            || match holding.progress {
                Progress::Stable => false,
                Progress::Revoking => true,
                Progress::Waiting => self
                    .target(id)
                    .iter()
                    .all(|wanted| holding.assigned.contains_key(wanted) || !self.holders.contains_key(wanted)),
            };
        self.renew(cx, id, if has_step { Duty::Standing } else { Duty::Unchanged });
        if has_step { Err(ErrorCode::RebalanceInProgress) } else { Ok(()) }
    }

    /// LeaveGroup, by which an administrator also removes members of either protocol.
    pub(crate) fn classic_leave(
        &mut self,
        cx: &mut Context<'_>,
        leavers: &[(String, Option<String>)],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let mut found = Vec::new();
        let outcomes = leavers.iter().map(|(id, instance_id)| {
            let by_instance = instance_id
                .as_deref()
                .filter(|_| id.is_empty())
                .and_then(|instance_id| self.static_member(instance_id));
            let id = by_instance.unwrap_or(id);
            self.member(id, instance_id.as_deref()).map(|_| found.push(id.clone()))
        });
        let outcomes = outcomes.collect();
        self.remove(cx, &Member::sorted(found)).map(|()| outcomes)
    }

    fn classic_member(&self, caller: &Caller) -> Result<&Classic, ErrorCode> {
        let member = self.member(&caller.member_id, caller.instance_id.as_deref())?;
        let classic = member.classic.0.as_ref().ok_or(ErrorCode::UnknownMemberId)?;
        if self.holding(&caller.member_id).epoch == caller.generation {
            Ok(classic)
        } else {
            Err(ErrorCode::IllegalGeneration)
        }
    }

    pub(super) fn classic_assignment(&self, image: &MetadataImage, id: &str, classic: &Classic) -> Bytes {
        let subscription = classic.protocols.first().map_or(&[][..], |protocol| &protocol.metadata);
        subscription::encode_assignment(image, self.holding(id).assigned.keys().copied(), subscription)
    }
}
