//! The leader: it appends, serves fetches, and commits what a majority has on disk.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp};
use ottla_records::{Batch, ValidBatch};

use super::{Outcome, Role};
use crate::history::Comparison;
use crate::{
    Answer, BeginEpoch, Deposed, Effect, Election, Fetch, FetchSnapshot, Membership, Now, Raft, ReplicaKey, Request,
    Ticket, Voter, Voters, control,
};

/// How long a silent observer is still described.
const OBSERVER_MEMORY: Duration = Duration::from_secs(300);
/// Far above any cluster's brokers: it only keeps made-up ids from filling the memory.
const OBSERVERS_MAX: usize = 10_000;
/// No fetch is held longer, whatever it asks for.
const PARK_MAX: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(crate) struct Leader {
    since: Instant,
    /// The offset of the first record of our epoch.
    epoch_start: Offset,
    /// The other voters under their key in the voter set, and observers under their own.
    replicas: BTreeMap<ReplicaKey, Progress>,
    /// When each voter is next told that we lead, unless it fetches first.
    announce_at: BTreeMap<NodeId, Instant>,
    /// What the voters of a static quorum have said of themselves.
    reported: BTreeMap<NodeId, Voter>,
    parked: Vec<Parked>,
}

#[derive(Clone, Copy, Debug)]
struct Progress {
    /// None until it has fetched from a log that agrees with ours.
    end: Option<Offset>,
    heard: Now,
    /// Where our log ended when it was last heard.
    our_end_then: Offset,
    caught_up: Option<Now>,
}

/// A fetch from the end of the log, waiting for news.
#[derive(Debug)]
struct Parked {
    ticket: Ticket,
    from: Offset,
    high_watermark: Option<Offset>,
    max_bytes: usize,
    until: Instant,
}

/// The quorum as its leader sees it.
#[derive(Clone, Debug)]
pub struct Description {
    pub leader: NodeId,
    pub epoch: LeaderEpoch,
    pub high_watermark: Option<Offset>,
    pub voters: Vec<(Voter, ReplicaReport)>,
    pub observers: Vec<(ReplicaKey, ReplicaReport)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaReport {
    pub log_end: Option<Offset>,
    pub last_fetch: Option<Timestamp>,
    pub last_caught_up: Option<Timestamp>,
}

impl Raft {
    /// The offset of the first record of our epoch, if we lead. Once it is committed, so is all before it.
    pub fn epoch_start(&self) -> Option<Offset> {
        self.leader().map(|leader| leader.epoch_start)
    }

    /// The offset that the next record will get.
    pub fn next_offset(&self, epoch: LeaderEpoch) -> Result<Offset, Deposed> {
        self.leader().filter(|_| epoch == self.election.epoch).map(|_| self.log.end().offset).ok_or(Deposed)
    }

    /// Appends one batch, which is committed whole or not at all.
    pub fn append(&mut self, now: Now, epoch: LeaderEpoch, batch: ValidBatch<'_>) -> Result<Range<Offset>, Deposed> {
        let start = self.next_offset(epoch)?;
        self.now = now;
        self.write(batch);
        let end = self.log.end().offset;
        self.advance();
        Ok(start..end)
    }

    pub fn describe(&self, now: Now) -> Option<Description> {
        let leader = self.leader()?;
        let report = |key: ReplicaKey| match leader.replicas.get(&key) {
            Some(theirs) => ReplicaReport {
                log_end: theirs.end,
                last_fetch: Some(theirs.heard.wall),
                last_caught_up: theirs.caught_up.map(|at| at.wall),
            },
            None if key.id == self.id() => {
                ReplicaReport { log_end: Some(self.synced), last_fetch: Some(now.wall), last_caught_up: Some(now.wall) }
            }
            None => ReplicaReport::default(),
        };
        let observers = leader.replicas.iter().filter(|(key, progress)| {
            self.voters().find(**key).is_none() && now.monotonic < progress.heard.monotonic + OBSERVER_MEMORY
        });
        Some(Description {
            leader: self.id(),
            epoch: self.election.epoch,
            high_watermark: self.vouched_high_watermark(),
            voters: self.voters().iter().map(|voter| (voter.clone(), report(voter.key))).collect(),
            observers: observers.map(|(key, _)| (*key, report(*key))).collect(),
        })
    }

    fn leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    /// Until a record of our epoch is committed, an earlier leader may have committed more than we know.
    pub(crate) fn vouched_high_watermark(&self) -> Option<Offset> {
        Some(self.committed).filter(|committed| self.epoch_start().is_some_and(|start| start < *committed))
    }

    pub(super) fn become_leader(&mut self, granting: Vec<NodeId>) {
        self.elect(Election { leader: Some(self.id()), ..self.election });
        self.enter(Role::Leader(Leader {
            since: self.now.monotonic,
            epoch_start: self.log.end().offset,
            replicas: BTreeMap::new(),
            announce_at: self.other_voters().map(|voter| (voter.key.id, self.now.monotonic)).collect(),
            reported: [(self.id(), Voter { endpoints: self.own_endpoints(), ..self.config.me.clone() })].into(),
            parked: Vec::new(),
        }));
        // The voters that a disk was formatted with are in no log yet, and replicas learn only from the log.
        let formatted_only = self.log.membership_end() == Offset(0);
        let current = self.log.membership();
        let voters = current
            .voters
            .as_ref()
            .map(|voters| if self.is_voter() { voters.with(self.config.me.clone()) } else { voters.clone() });
        let membership = Some(Membership { voters, ..*current }).filter(|updated| formatted_only || updated != current);
        self.write(control::leader_change(self.now.wall, self.id(), self.voters(), &granting, membership.as_ref()));
    }

    fn write(&mut self, mut batch: ValidBatch<'_>) {
        batch.stamp(self.log.end().offset, self.election.epoch);
        self.log.push(&Batch { header: *batch.header(), bytes: batch.bytes() }).expect("our own batch follows our log");
        self.effects.push(Effect::Append(Bytes::copy_from_slice(batch.bytes())));
        // Followers are served first, so that they sync while we do.
        self.serve_parked();
        self.effects.push(Effect::Sync(self.log.end()));
    }

    pub(super) fn advance_leader(&mut self) {
        self.advance_high_watermark();
        self.serve_parked();
        let Some(leader) = self.leader() else { return };
        let is_removed = !self.is_voter() && !self.is_leaving();
        if self.stopping || is_removed || self.majority_lost_at(leader) <= self.now.monotonic {
            let mut successors: Vec<_> = self.other_voters().map(|voter| voter.key).collect();
            successors.sort_by_key(|key| Reverse(leader.replicas.get(key).and_then(|progress| progress.end)));
            return self.become_resigned(successors);
        }
        for (voter, address) in self.free_voters() {
            if self.leader().and_then(|leader| leader.announce_at.get(&voter.id)) <= Some(&self.now.monotonic) {
                let (epoch, leader, endpoints) = (self.election.epoch, self.id(), self.own_endpoints());
                self.send(address, Request::BeginEpoch(BeginEpoch { epoch, leader, endpoints, voter: Some(voter) }));
            }
        }
    }

    pub(super) fn leader_deadline(&self, leader: &Leader) -> Instant {
        // An announcement that is overdue waits for its link, and that has a wake-up of its own.
        let announcements = leader.announce_at.values().copied().filter(|at| *at > self.now.monotonic);
        announcements
            .chain(leader.parked.iter().map(|parked| parked.until))
            .fold(self.majority_lost_at(leader), Ord::min)
    }

    /// A leader that no majority fetches from resigns, or it would serve stale metadata for ever (KAFKA-15489).
    fn majority_lost_at(&self, leader: &Leader) -> Instant {
        let heard = self.voters().reached_by_majority(|voter| match leader.replicas.get(&voter.key) {
            _ if voter.key.names(self.config.me.key) => self.now.monotonic,
            Some(progress) => progress.heard.monotonic,
            None => leader.since,
        });
        heard.unwrap_or(leader.since) + self.config.timeouts.fetch * 3 / 2
    }

    fn advance_high_watermark(&mut self) {
        let Some(leader) = self.leader() else { return };
        let majority_end = self.voters().reached_by_majority(|voter| match voter.key.names(self.config.me.key) {
            true => Some(self.synced),
            false => leader.replicas.get(&voter.key).and_then(|progress| progress.end),
        });
        // A majority is not enough for records of an older epoch: a rival with a newer last epoch could still win and
        // truncate them. They are safe once one of ours is on a majority too (Raft paper, §5.4.2).
        if let Some(end) = majority_end.flatten().filter(|end| *end > leader.epoch_start) {
            self.first_high_watermark.get_or_insert(end);
            self.commit(end);
        }
    }

    fn serve_parked(&mut self) {
        let (log_end, high_watermark) = (self.log.end().offset, self.vouched_high_watermark());
        let Role::Leader(leader) = &mut self.role else { return };
        let (due, waiting) = mem::take(&mut leader.parked).into_iter().partition(|parked: &Parked| {
            parked.from < log_end || parked.high_watermark < high_watermark || parked.until <= self.now.monotonic
        });
        leader.parked = waiting;
        let log_start = self.log.start().offset;
        for Parked { ticket, from, max_bytes, .. } in due {
            if from == log_end {
                self.reply(ticket, Ok(Answer::Records { batches: Bytes::new(), log_start, high_watermark }));
            } else {
                let leadership = self.leadership();
                self.effects.push(Effect::ServeRecords {
                    ticket,
                    leadership,
                    from,
                    max_bytes,
                    log_start,
                    high_watermark,
                });
            }
        }
    }

    /// Answers the fetches that waited at a leader that we no longer are.
    pub(super) fn turn_away(&mut self, leader: Leader) {
        for parked in leader.parked {
            self.reply(parked.ticket, Err(ErrorCode::NotLeaderOrFollower));
        }
    }

    pub(crate) fn check_leading(&self, epoch: LeaderEpoch) -> Result<(), ErrorCode> {
        match self.leader() {
            _ if epoch < self.election.epoch => Err(ErrorCode::FencedLeaderEpoch),
            _ if epoch > self.election.epoch => Err(ErrorCode::UnknownLeaderEpoch),
            None => Err(ErrorCode::NotLeaderOrFollower),
            Some(_) => Ok(()),
        }
    }

    pub(crate) fn on_fetch(&mut self, ticket: Ticket, fetch: &Fetch) {
        if fetch.log_end.offset < Offset(0) || !(0..=fetch.epoch.0).contains(&fetch.log_end.epoch.0) {
            return self.reply(ticket, Err(ErrorCode::InvalidRequest));
        }
        if let Err(error) = self.check_leading(fetch.epoch) {
            return self.reply(ticket, Err(error));
        }
        let from = fetch.log_end.offset;
        let detour = match self.log.compare(fetch.log_end) {
            Comparison::Behind => Some(Answer::Snapshot(self.snapshot)),
            // For a new replica a snapshot is the shorter way, even while we have the whole log.
            _ if from == Offset(0) && self.snapshot.offset > from => Some(Answer::Snapshot(self.snapshot)),
            Comparison::Diverged(ours) => Some(Answer::Diverged(ours)),
            Comparison::Prefix => None,
        };
        // A log that differs from ours acknowledges nothing.
        self.heard_from(fetch.replica, detour.is_none().then_some(from));
        if let Some(answer) = detour {
            return self.reply(ticket, Ok(answer));
        }
        // Old versions do not say what they know. They are taken to know what we did when they asked.
        let high_watermark = fetch.high_watermark.min(self.vouched_high_watermark());
        let until = self.now.monotonic + fetch.max_wait.min(PARK_MAX);
        if let Role::Leader(leader) = &mut self.role {
            leader.parked.push(Parked { ticket, from, high_watermark, max_bytes: fetch.max_bytes, until });
        }
    }

    pub(crate) fn on_fetch_snapshot(&mut self, ticket: Ticket, fetch: &FetchSnapshot) {
        let &FetchSnapshot { epoch, replica, id, position, max_bytes } = fetch;
        if let Err(error) = self.check_leading(epoch) {
            return self.reply(ticket, Err(error));
        }
        // The all-zero snapshot is one disk's own formatting, and was never agreed on.
        if id.offset <= Offset(0) || !self.get_served_snapshots().contains(&id) {
            return self.reply(ticket, Err(ErrorCode::SnapshotNotFound));
        }
        self.heard_from(replica, None);
        self.effects.push(Effect::ServeSnapshot { ticket, leadership: self.leadership(), id, position, max_bytes });
    }

    fn heard_from(&mut self, replica: Option<ReplicaKey>, end: Option<Offset>) {
        let Some(replica) = replica.filter(|replica| replica.id != self.id()) else { return };
        let voter = self.voters().find(replica).map(|voter| voter.key);
        let (now, our_end) = (self.now, self.log.end().offset);
        let Role::Leader(leader) = &mut self.role else { return };
        let key = voter.unwrap_or(replica);
        if voter.is_some() {
            leader.announce_at.insert(key.id, now.monotonic + self.config.timeouts.fetch / 2);
        } else if leader.replicas.len() >= OBSERVERS_MAX && !leader.replicas.contains_key(&key) {
            return leader.replicas.retain(|_, progress| now.monotonic < progress.heard.monotonic + OBSERVER_MEMORY);
        }
        let before = leader.replicas.get(&key);
        let caught_up = match before {
            _ if end >= Some(our_end) => Some(now),
            // Under steady appends a replica is never at our end, only at where that was when it last asked.
            Some(before) if end >= Some(before.our_end_then) => Some(before.heard),
            _ => before.and_then(|before| before.caught_up),
        };
        leader.replicas.insert(key, Progress { end, heard: now, our_end_then: our_end, caught_up });
    }

    pub(crate) fn on_begin_epoch_outcome(&mut self, begin: &BeginEpoch, outcome: Outcome) -> bool {
        if let (Role::Leader(leader), Some(voter), Ok(_)) = (&mut self.role, begin.voter, &outcome)
            && begin.epoch == self.election.epoch
        {
            leader.announce_at.insert(voter.id, self.now.monotonic + self.config.timeouts.fetch / 2);
        }
        outcome.is_ok()
    }

    /// Whether a replica has lately fetched all that was there when it fetched before.
    pub(crate) fn keeps_up(&self, replica: ReplicaKey) -> bool {
        let progress = self.leader().and_then(|leader| leader.replicas.get(&replica));
        let caught_up = progress.and_then(|progress| progress.caught_up);
        replica == self.config.me.key
            || caught_up.is_some_and(|at| self.now.monotonic < at.monotonic + self.config.timeouts.fetch)
    }

    pub(crate) fn note_report(&mut self, voter: Voter) {
        if let Role::Leader(leader) = &mut self.role {
            leader.reported.insert(voter.key.id, voter);
        }
    }

    pub(crate) fn reported_voter(&self, id: NodeId) -> Option<&Voter> {
        self.leader()?.reported.get(&id)
    }

    pub(crate) fn write_voters(&mut self, voters: Voters) {
        if let (0, Role::Leader(leader)) = (self.kraft_version(), &mut self.role) {
            // What is known of a static voter is filed without its directory.
            for key in voters.iter().map(|voter| voter.key) {
                let known = leader.replicas.remove(&ReplicaKey { directory: None, ..key });
                leader.replicas.extend(known.map(|progress| (key, progress)));
            }
        }
        self.write(control::voters_change(self.now.wall, self.kraft_version(), voters));
    }
}
