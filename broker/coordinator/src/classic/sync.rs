//! SyncGroup: the leader hands in the assignments, and each member collects its own.

use bytes::Bytes;
use ottla_protocol::ErrorCode;

use super::{Caller, Membership, State};
use crate::{Context, Ticket};

#[derive(Clone, Debug)]
pub struct Sync {
    pub caller: Caller,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// By member id. Only the leader's count.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub assignment: Bytes,
}

impl Membership {
    /// Unless this fails, `ticket` is answered through `cx`.
    pub(crate) fn sync(&mut self, cx: &mut Context<'_>, ticket: Ticket, sync: Sync) -> Result<(), ErrorCode> {
        let agrees = sync.protocol_type.is_none_or(|theirs| theirs == self.protocol_type)
            && (sync.protocol.is_none() || sync.protocol == self.protocol);
        let state = self.state;
        let member = self.current_member(&sync.caller)?;
        if !agrees {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if matches!(state, State::Preparing { .. }) {
            return Err(ErrorCode::RebalanceInProgress);
        }
        member.owes_sync = false;
        cx.reply_to_sync(member.syncing.replace(ticket), Err(ErrorCode::RebalanceInProgress));
        if state == State::Stable {
            self.answer_syncs(cx, Ok(()));
        } else if self.leader == Some(sync.caller.member_id) {
            self.assign(cx, sync.assignments);
        }
        Ok(())
    }

    fn assign(&mut self, cx: &mut Context<'_>, assignments: Vec<(String, Bytes)>) {
        for (id, assignment) in assignments {
            if let Some(member) = self.members.get_mut(&id) {
                member.assignment = assignment;
            }
        }
        self.enter(cx, State::Stable);
        let stored = self.store(cx);
        self.answer_syncs(cx, stored);
        if stored.is_err() {
            self.rebalance(cx);
        }
    }

    pub(super) fn answer_syncs(&mut self, cx: &mut Context<'_>, outcome: Result<(), ErrorCode>) {
        for member in self.members.values_mut().filter(|member| member.syncing.is_some()) {
            member.renew(cx.now);
            let synced = outcome.map(|()| Synced {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.assignment.clone(),
            });
            cx.reply_to_sync(member.syncing.take(), synced);
        }
    }
}
