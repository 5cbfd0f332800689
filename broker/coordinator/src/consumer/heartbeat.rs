//! ConsumerGroupHeartbeat, by which a member joins, reports, learns its assignment and leaves.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_protocol::ErrorCode;

use super::draft::Draft;
use super::holding::{Holding, Partitions, Progress};
use super::records::{Entry, MaybeClassic, Member};
use super::sessions::Duty;
use super::{AWAY, ConsumerGroup};
use crate::records::STRING_BYTES_MAX;
use crate::{Context, compile_pattern};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A member that waits for partitions asks again this soon, so that they do not lie idle for a whole interval.
const EAGER_INTERVAL: Duration = Duration::from_millis(250);

/// What is None has not changed since the member's last one.
#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub member_id: String,
    pub epoch: i32,
    pub instance_id: Option<String>,
    pub rack: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: Option<i32>,
    pub topics: Option<Vec<String>>,
    pub pattern: Option<String>,
    pub assignor: Option<String>,
    pub owned: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Beat {
    pub epoch: i32,
    pub interval: Duration,
    /// None if the member knows it.
    pub assignment: Option<Partitions>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: ErrorCode,
    pub why: Option<String>,
}

impl Refusal {
    pub fn new(code: ErrorCode, why: impl Into<String>) -> Self {
        Self { code, why: Some(why.into()) }
    }
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self { code, why: None }
    }
}

impl Heartbeat {
    pub(crate) fn is_joining(&self) -> bool {
        self.epoch == JOINING
    }

    /// What can be told without the group.
    pub fn check(&self, group: &str, assignors: &[String]) -> Result<(), Refusal> {
        let ids = || {
            [group, &self.member_id]
                .into_iter()
                .chain([&self.instance_id, &self.rack].into_iter().flatten().map(String::as_str))
        };
        let mut texts = ids().chain(self.topics.iter().flatten().chain(&self.pattern).map(String::as_str));
        let problem = match self.epoch {
            _ if ids().any(|id| id.trim().is_empty()) => "The group, member, instance and rack ids cannot be empty.",
            _ if texts.any(|text| text.len() > STRING_BYTES_MAX) => "An id, a topic or a pattern is too long.",
            JOINING if self.rebalance_timeout_ms.is_none() => "A member joins with a rebalance timeout.",
            JOINING if self.owned.as_ref().is_none_or(|owned| !owned.is_empty()) => {
                "A member joins with an empty list of partitions."
            }
            JOINING if self.topics.is_none() && self.pattern.is_none() => "A member joins with topics or a pattern.",
            AWAY if self.instance_id.is_none() => "Only a static member can leave for a while.",
            ..AWAY => "The member epoch is invalid.",
            _ => return self.check_choices(assignors),
        };
        Err(Refusal::new(ErrorCode::InvalidRequest, problem))
    }

    fn check_choices(&self, assignors: &[String]) -> Result<(), Refusal> {
        if self.assignor.as_ref().is_some_and(|assignor| !assignors.contains(assignor)) {
            return Err(Refusal::new(
                ErrorCode::UnsupportedAssignor,
                format!("The assignors are {}.", assignors.join(", ")),
            ));
        }
        let compiled = self.pattern.as_deref().map(compile_pattern).transpose();
        compiled.map(drop).map_err(|error| {
            Refusal::new(ErrorCode::InvalidRegularExpression, format!("The pattern is invalid: {error}."))
        })
    }

    /// A member sends everything after an error, when it cannot know what we think it knows.
    fn is_full(&self) -> bool {
        self.rebalance_timeout_ms.is_some() && (self.topics.is_some() || self.pattern.is_some()) && self.owned.is_some()
    }

    fn update(&self, old: Member) -> Member {
        Member {
            instance_id: self.instance_id.clone().or(old.instance_id),
            rack: self.rack.clone().or(old.rack),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            topics: self.topics.clone().map_or(old.topics, Member::sorted),
            pattern: self.pattern.clone().or(old.pattern),
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(old.rebalance_timeout_ms),
            assignor: self.assignor.clone().or(old.assignor),
            classic: MaybeClassic(None),
        }
    }
}

impl Member {
    /// A subscription is a set: another order of it is no change.
    pub(super) fn sorted(mut topics: Vec<String>) -> Vec<String> {
        topics.sort_unstable();
        topics.dedup();
        topics
    }
}

impl ConsumerGroup {
    pub(crate) fn heartbeat(
        &mut self,
        cx: &mut Context<'_>,
        heartbeat: &Heartbeat,
        sees: &dyn Fn(&str) -> bool,
    ) -> Result<Beat, Refusal> {
        let id = &*heartbeat.member_id;
        let predecessor = match heartbeat.epoch {
            JOINING => self.admit(cx, heartbeat)?,
            LEAVING | AWAY => return Ok(self.leave_by_heartbeat(cx, heartbeat)?),
            _ => self.check_epoch(heartbeat).map(|()| None)?,
        };
        let before = self.holding(id).clone();
        let mut draft = Draft::new(self, cx);
        predecessor.inspect(|old_id| draft.take_over(old_id, id));
        draft.put_member(id, heartbeat.update(draft.group.members.get(id).cloned().unwrap_or_default()));
        draft.match_pattern(id, sees);
        draft.refresh();
        draft.reconcile(id, heartbeat.owned.as_ref());
        draft.commit()?;

        let after = self.holding(id);
        let is_news =
            heartbeat.is_full() || heartbeat.epoch != before.epoch || !after.assigned.keys().eq(before.assigned.keys());
        let is_waiting = after.progress == Progress::Waiting || self.assignment_epoch() < self.group_epoch();
        let interval = cx.pace(&self.id).heartbeat_interval;
        let beat = Beat {
            epoch: after.epoch,
            interval: if is_waiting { interval.min(EAGER_INTERVAL) } else { interval },
            assignment: is_news.then(|| after.assigned.keys().copied().collect()),
        };
        let duty = match after.progress {
            Progress::Revoking if after.revoking == before.revoking => Duty::Standing,
            Progress::Revoking => Duty::New,
            Progress::Stable | Progress::Waiting => Duty::None,
        };
        self.renew(cx, id, duty);
        Ok(beat)
    }

    /// Returns the static member whose place the joiner takes.
    fn admit(&self, cx: &Context<'_>, heartbeat: &Heartbeat) -> Result<Option<String>, Refusal> {
        match heartbeat.instance_id.as_deref().and_then(|instance_id| self.static_member(instance_id)) {
            Some(old)
                if *old == heartbeat.member_id || self.holding(old).epoch == AWAY || self.members[old].is_classic() =>
            {
                Ok(Some(old.clone()))
            }
            Some(_) => Err(Refusal::new(
                ErrorCode::UnreleasedInstanceId,
                "Another member has this instance id, and has not left.",
            )),
            None => Ok(self.check_room(cx, &heartbeat.member_id).map(|()| None)?),
        }
    }

    pub(super) fn check_room(&self, cx: &Context<'_>, id: &str) -> Result<(), ErrorCode> {
        let has_room = self.members.len() < cx.config.consumer.max_size || self.members.contains_key(id);
        if has_room { Ok(()) } else { Err(ErrorCode::GroupMaxSizeReached) }
    }

    fn check_epoch(&self, heartbeat: &Heartbeat) -> Result<(), Refusal> {
        self.member(&heartbeat.member_id, heartbeat.instance_id.as_deref())?;
        let holding = self.holding(&heartbeat.member_id);
        let owns_no_more =
            heartbeat.owned.as_ref().is_some_and(|owned| owned.iter().all(|id| holding.assigned.contains_key(id)));
        let missed_our_reply =
            heartbeat.epoch == holding.previous_epoch && heartbeat.epoch < holding.epoch && owns_no_more;
        if heartbeat.epoch == holding.epoch || missed_our_reply {
            return Ok(());
        }
        let why = format!("The member's epoch is {}. It must give up its partitions and join again.", holding.epoch);
        Err(Refusal::new(ErrorCode::FencedMemberEpoch, why))
    }

    fn leave_by_heartbeat(&mut self, cx: &mut Context<'_>, heartbeat: &Heartbeat) -> Result<Beat, ErrorCode> {
        let id = &heartbeat.member_id;
        self.member(id, heartbeat.instance_id.as_deref())?;
        if heartbeat.epoch == AWAY {
            // It keeps its partitions until its session ends, and its next process may commit for them in any epoch.
            let old = self.holding(id);
            let assigned = old.assigned.keys().map(|partition| (*partition, 0)).collect();
            let away = Holding { epoch: AWAY, assigned, revoking: BTreeMap::new(), ..*old };
            let mut draft = Draft::new(self, cx);
            draft.set(Entry::Holding(id.clone(), Some(away)));
            draft.commit()?;
            self.renew(cx, id, Duty::None);
        } else {
            self.remove(cx, std::slice::from_ref(id))?;
        }
        Ok(Beat { epoch: heartbeat.epoch, interval: Duration::ZERO, assignment: None })
    }
}
