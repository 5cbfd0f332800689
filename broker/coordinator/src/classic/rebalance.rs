//! The course of a rebalance, and the timeouts that drive it.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_protocol::ErrorCode;

use super::{Member, Membership, State};
use crate::Context;

impl Membership {
    /// When [`Self::tick`] has something to do, if no member is heard from before.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let join = match self.state {
            State::Preparing { deadline, gathering_until } => Some(gathering_until.unwrap_or(deadline)),
            State::Empty | State::Completing | State::Stable => None,
        };
        let sessions = self.members.values().filter_map(Member::expires_at);
        sessions.chain(self.invited.values().copied()).chain(join).chain(self.sync_deadline).min()
    }

    pub(crate) fn tick(&mut self, cx: &mut Context<'_>) {
        let now = cx.now;
        self.invited.retain(|_, lapses_at| *lapses_at > now);
        let sync_is_over = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_lost =
            |member: &Member| member.expires_at().is_some_and(|at| at <= now) || (sync_is_over && member.owes_sync);
        if self.evict(cx, is_lost) {
            self.rebalance(cx);
        }
        self.complete_join_if_due(cx);
    }

    pub(crate) fn renew_sessions(&mut self, now: Instant) {
        self.members.values_mut().for_each(|member| member.renew(now));
    }

    /// Whether any member went.
    fn evict(&mut self, cx: &mut Context<'_>, is_lost: impl Fn(&Member) -> bool) -> bool {
        let lost: Vec<String> =
            self.members.iter().filter(|(_, member)| is_lost(member)).map(|(id, _)| id.clone()).collect();
        for id in &lost {
            self.remove(cx, id, ErrorCode::UnknownMemberId);
        }
        !lost.is_empty()
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    /// Starts a rebalance, unless one is being prepared. Members learn of it from their next heartbeat.
    pub(super) fn rebalance(&mut self, cx: &mut Context<'_>) {
        if matches!(self.state, State::Preparing { .. }) {
            return;
        }
        self.answer_syncs(cx, Err(ErrorCode::RebalanceInProgress));
        self.sync_deadline = None;
        let (delay, deadline) = (cx.config.initial_rebalance_delay, cx.now + self.rebalance_timeout());
        let gathering_until = (self.is_empty() && !delay.is_zero()).then(|| (cx.now + delay).min(deadline));
        self.enter(cx, State::Preparing { deadline, gathering_until });
    }

    pub(super) fn complete_join_if_due(&mut self, cx: &mut Context<'_>) {
        let State::Preparing { deadline, gathering_until } = self.state else { return };
        let all_here = self.invited.is_empty() && self.members.values().all(|member| member.joining.is_some());
        if !gathering_until.map_or(all_here || deadline <= cx.now, |until| until <= cx.now) {
            return;
        }
        // A static member keeps its place until its session ends, and is assigned to in its absence.
        self.evict(cx, |member| member.joining.is_none() && member.instance_id.is_none());
        let is_here = |id: &String| self.members.get(id).is_some_and(|member| member.joining.is_some());
        self.leader = self.leader.iter().chain(self.members.keys()).find(|id| is_here(id)).cloned();
        if self.leader.is_none() && !self.members.is_empty() {
            // Nobody is here to assign. Wait for one of them, or for their sessions to end.
            let longest_session = self.members.values().map(|member| member.session_timeout).max().unwrap_or_default();
            let deadline = cx.now + self.rebalance_timeout().max(longest_session);
            self.state = State::Preparing { deadline, gathering_until: None };
            return;
        }
        self.next_generation(cx);
    }

    fn next_generation(&mut self, cx: &mut Context<'_>) {
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.choose_protocol();
        if self.members.is_empty() {
            self.enter(cx, State::Empty);
            // Nobody waits for this. Without it, the next coordinator finds the last members and lets them expire.
            let _ = self.store(cx);
            return;
        }
        self.enter(cx, State::Completing);
        self.sync_deadline = Some(cx.now + self.rebalance_timeout());
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            (member.assignment, member.owes_sync) = (Bytes::new(), true);
            if let Some(ticket) = member.joining.take() {
                member.renew(cx.now);
                waiting.push((ticket, id.clone()));
            }
        }
        for (ticket, id) in waiting {
            cx.reply_to_join(Some(ticket), Ok(self.joined(&id)));
        }
    }

    /// Each member votes for its favourite among the protocols that all of them offer.
    pub(super) fn choose_protocol(&self) -> Option<String> {
        let offered = self.members.values().next()?.protocols.iter().map(|protocol| &protocol.name);
        let shared: Vec<&String> =
            offered.filter(|name| self.members.values().all(|member| member.offers(name))).collect();
        let votes = |name: &String| {
            let favourites =
                self.members.values().filter_map(|m| m.protocols.iter().find(|p| shared.contains(&&p.name)));
            favourites.filter(|favourite| favourite.name == *name).count()
        };
        // A tie keeps the present protocol, or a static member's restart could cause a rebalance.
        shared.iter().max_by_key(|name| (votes(name), self.protocol.as_ref() == Some(name))).map(|name| (*name).clone())
    }
}
