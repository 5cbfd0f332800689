//! A voter or observer that copies the leader's log.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use ottla_protocol::{Address, EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset};

use super::{Outcome, Role, TURN};
use crate::{
    Answer, Corrupt, Effect, Endpoints, Failure, Fetch, FetchSnapshot, History, Raft, Request, SnapshotId, UpdateVoter,
    snapshot,
};

/// How long the leader may hold a fetch that it has no news for.
const FETCH_WAIT_MAX: Duration = Duration::from_millis(500);
/// Enough to catch up quickly, and little enough to arrive within the request timeout.
const FETCH_BYTES_MAX: usize = 4 << 20;
/// Kafka cannot serve a larger snapshot either.
const SNAPSHOT_BYTES_MAX: u64 = i32::MAX as u64;

#[derive(Debug)]
pub(crate) struct Follower {
    epoch: LeaderEpoch,
    pub(crate) leader: Whereabouts,
    /// When we give up on the leader.
    pub(super) deadline: Instant,
    /// We have heard from the leader itself, and have no sign that it is gone.
    pub(super) has_heard: bool,
    /// Its listener has answered a request of ours, so no firewall was refusing our connections.
    is_reachable: bool,
    /// As this leader last reported it.
    pub(crate) high_watermark: Option<Offset>,
    download: Option<(SnapshotId, BytesMut)>,
    /// When we may next tell the leader our endpoints. None once that is pointless.
    update_at: Option<Instant>,
}

#[derive(Debug)]
pub(crate) struct Whereabouts {
    pub(crate) endpoints: Endpoints,
    address: Address,
}

impl Raft {
    /// Follows the leader of the current epoch, unless neither `endpoints` nor the voter set say where it is.
    pub(crate) fn follow(&mut self, leader: NodeId, endpoints: Endpoints) -> bool {
        let listed = self.voters().get(leader).map(|voter| voter.endpoints.clone()).unwrap_or_default();
        // The later of the two wins. Settings are the last word on a static voter; a log can be out of date.
        let (first, second) = if self.kraft_version() == 0 { (endpoints, listed) } else { (listed, endpoints) };
        let endpoints: Endpoints = first.into_iter().chain(second).collect();
        let Some(address) = endpoints.get(&self.config.listener).cloned() else { return false };
        let leader = Whereabouts { endpoints, address };
        match &mut self.role {
            Role::Follower(follower) if follower.epoch == self.election.epoch => follower.leader = leader,
            _ => self.enter(Role::Follower(Follower {
                epoch: self.election.epoch,
                leader,
                deadline: self.now.monotonic + self.config.timeouts.fetch,
                has_heard: false,
                is_reachable: false,
                high_watermark: None,
                download: None,
                update_at: Some(self.now.monotonic),
            })),
        }
        true
    }

    pub(crate) fn heard_from_leader(&mut self) {
        if let Role::Follower(follower) = &mut self.role {
            follower.has_heard = true;
            follower.deadline = self.now.monotonic + self.config.timeouts.fetch;
        }
    }

    /// A voter may name the leader that we gave up on, a moment before it gives up itself. No BeginQuorumEpoch tells an
    /// observer of the successor, so it asks again soon, unless the leader answers.
    pub(crate) fn maybe_shorten_fetch_timeout(&mut self) {
        if let (false, Role::Follower(follower)) = (self.may_stand(), &mut self.role) {
            follower.deadline = self.now.monotonic + self.config.timeouts.fetch / 8;
        }
    }

    /// Stops waiting for the leader. Voters stand in turn, ours coming after `place` others, so as not to split the vote.
    pub(crate) fn leader_is_gone(&mut self, place: usize) {
        let turn = TURN.saturating_mul(place as u32).min(self.config.timeouts.election_backoff_max);
        let wait = if self.may_stand() { turn } else { Duration::ZERO };
        if let Role::Follower(follower) = &mut self.role {
            follower.has_heard = false;
            follower.deadline = follower.deadline.min(self.now.monotonic + wait);
        }
    }

    pub(super) fn advance_follower(&mut self) {
        let Role::Follower(follower) = &self.role else { return };
        if self.is_overdue() {
            return match self.may_stand() {
                true => self.become_prospective(Some(follower.leader.endpoints.clone())),
                false => self.become_unattached(),
            };
        }
        // A fetch acknowledges all before its offset, so it waits until that is on disk.
        if !self.links.is_free(&follower.leader.address) || self.synced < self.log.end().offset {
            return;
        }
        let (epoch, me) = (self.election.epoch, &self.config.me);
        let request = if let Some((id, received)) = &follower.download {
            let (replica, position) = (Some(me.key), received.len() as u64);
            Request::FetchSnapshot(FetchSnapshot { epoch, replica, id: *id, position, max_bytes: FETCH_BYTES_MAX })
        } else if self.owes_update(follower) {
            Request::UpdateVoter(UpdateVoter { epoch, voter: me.clone() })
        } else {
            self.fetch_request(follower.high_watermark, FETCH_WAIT_MAX.min(self.config.timeouts.fetch / 4))
        };
        self.send(follower.leader.address.clone(), request);
    }

    pub(super) fn fetch_request(&self, high_watermark: Option<Offset>, max_wait: Duration) -> Request {
        let (epoch, replica, log_end) = (self.election.epoch, Some(self.config.me.key), self.log.end());
        Request::Fetch(Fetch { epoch, replica, log_end, high_watermark, max_wait, max_bytes: FETCH_BYTES_MAX })
    }

    /// A dynamic voter corrects its entry. A static one reports to each leader, which needs that to turn dynamic.
    fn owes_update(&self, follower: &Follower) -> bool {
        let caught_up = follower.high_watermark.is_some_and(|offset| offset <= self.log.end().offset);
        let listed_right = self.kraft_version() > 0 && self.voters().get(self.id()) == Some(&self.config.me);
        caught_up && self.is_voter() && !listed_right && follower.update_at.is_some_and(|at| at <= self.now.monotonic)
    }

    pub(crate) fn on_update_voter_outcome(&mut self, update: &UpdateVoter, outcome: Outcome) -> bool {
        let done = outcome == Err(Failure::Unsupported) || (matches!(outcome, Ok(Ok(_))) && self.kraft_version() == 0);
        if let Role::Follower(follower) = &mut self.role
            && follower.epoch == update.epoch
        {
            follower.update_at = (!done).then_some(self.now.monotonic + self.config.timeouts.fetch / 2);
        }
        true
    }

    /// The leader's answer to a request of ours in `epoch`. Any other outcome is dealt with here.
    fn leaders_answer(&mut self, from: &Address, epoch: LeaderEpoch, outcome: Outcome) -> Option<Answer> {
        let Role::Follower(follower) = &mut self.role else { return None };
        if epoch != follower.epoch {
            return None;
        }
        follower.is_reachable |= outcome.is_ok() && *from == follower.leader.address;
        match outcome {
            Ok(Ok(answer)) => return Some(answer),
            _ if *from != follower.leader.address => {}
            // The leader has called us, and may be behind a firewall. The fetch timeout decides.
            Err(Failure::Refused) if follower.has_heard && !follower.is_reachable => {}
            Err(Failure::Refused) | Ok(Err(ErrorCode::NotLeaderOrFollower)) => {
                let heirs = self.voters().iter().filter(|voter| Some(voter.key.id) != self.election.leader);
                self.leader_is_gone(heirs.take_while(|voter| voter.key.id != self.id()).count());
            }
            Ok(Err(ErrorCode::SnapshotNotFound | ErrorCode::PositionOutOfRange)) => follower.download = None,
            _ => {}
        }
        None
    }

    pub(crate) fn on_fetch_outcome(&mut self, from: &Address, fetch: &Fetch, outcome: Outcome) -> bool {
        let answer = self.leaders_answer(from, fetch.epoch, outcome);
        // While we looked for the leader, two fetches may have reached it under different names.
        let Some(answer) = answer.filter(|_| fetch.log_end == self.log.end()) else { return false };
        let result = match answer {
            Answer::Records { batches, high_watermark, .. } => self.append_fetched(&batches, high_watermark),
            Answer::Diverged(theirs) => self.truncate_diverged(theirs),
            Answer::Snapshot(id) => self.start_download(id),
            Answer::Done | Answer::Vote { .. } | Answer::SnapshotChunk { .. } => return false,
        };
        self.conclude(result)
    }

    pub(crate) fn on_fetch_snapshot_outcome(
        &mut self,
        from: &Address,
        fetch: &FetchSnapshot,
        outcome: Outcome,
    ) -> bool {
        let answer = self.leaders_answer(from, fetch.epoch, outcome);
        let Some(Answer::SnapshotChunk { id, size, position, bytes }) = answer else { return false };
        let Role::Follower(follower) = &mut self.role else { return false };
        let Some((wanted, mut received)) = follower.download.take() else { return false };
        if id != wanted || position != received.len() as u64 || bytes.is_empty() || size > SNAPSHOT_BYTES_MAX {
            return false;
        }
        received.extend_from_slice(&bytes);
        let result = if (received.len() as u64) < size {
            follower.download = Some((id, received));
            Ok(())
        } else {
            self.install(id, received.freeze())
        };
        self.conclude(result)
    }

    fn conclude(&mut self, result: Result<(), Corrupt>) -> bool {
        match result {
            Ok(()) => self.heard_from_leader(),
            Err(ref corrupt) => self.effects.push(Effect::Distrust(corrupt.clone())),
        }
        result.is_ok()
    }

    fn append_fetched(&mut self, batches: &Bytes, high_watermark: Option<Offset>) -> Result<(), Corrupt> {
        let mut accepted = 0;
        // A response may end in the middle of a batch. And a sender that has since been deposed may have read its
        // successor's batches, which need not follow ours (KAFKA-18723).
        let result = ottla_records::batches(batches)
            .map_while(Result::ok)
            .take_while(|batch| batch.header.leader_epoch <= self.election.epoch)
            .try_for_each(|batch| self.log.push(&batch.verify()?).map(|()| accepted += batch.bytes.len()));
        if accepted > 0 {
            self.effects.push(Effect::Append(batches.slice(..accepted)));
        }
        if let (Some(offset), Role::Follower(follower)) = (high_watermark, &mut self.role) {
            follower.high_watermark = Some(offset);
            self.first_high_watermark.get_or_insert(offset);
            self.commit(offset.min(self.log.end().offset));
        }
        if accepted > 0 {
            self.effects.push(Effect::Sync(self.log.end()));
        } else if !batches.is_empty() {
            return result.and(Err(Corrupt::NoBatch));
        }
        result
    }

    fn truncate_diverged(&mut self, theirs: EpochEnd) -> Result<(), Corrupt> {
        let offset = self.log.agreement_with(theirs);
        if offset < self.committed || offset == self.log.end().offset {
            return Err(Corrupt::Divergence { offset, committed: self.committed });
        }
        self.log.truncate(offset);
        self.synced = self.synced.min(offset);
        self.effects.push(Effect::Truncate(offset));
        Ok(())
    }

    /// Installing drops our whole log, so the snapshot has to be ahead of it.
    fn check_ahead(&self, id: SnapshotId) -> Result<(), Corrupt> {
        if id > self.log.end() && id.offset >= self.committed && id.epoch <= self.election.epoch {
            Ok(())
        } else {
            Err(Corrupt::StaleSnapshot(id))
        }
    }

    fn start_download(&mut self, id: SnapshotId) -> Result<(), Corrupt> {
        self.check_ahead(id)?;
        if let Role::Follower(follower) = &mut self.role {
            follower.download = Some((id, BytesMut::new()));
        }
        Ok(())
    }

    fn install(&mut self, id: SnapshotId, bytes: Bytes) -> Result<(), Corrupt> {
        self.check_ahead(id)?;
        self.log = History::after(id, snapshot::read(&bytes)?.membership);
        (self.snapshot, self.synced) = (id, id.offset);
        self.effects.push(Effect::Install(id, bytes));
        self.commit(id.offset);
        Ok(())
    }
}
