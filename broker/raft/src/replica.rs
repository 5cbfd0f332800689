//! One replica: its inputs and effects, and the rules that hold in every role.

use std::cmp::Ordering;
use std::mem;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_protocol::{Address, EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp};

use crate::history::Comparison;
use crate::links::Links;
use crate::role::Role;
use crate::{
    Answer, BeginEpoch, Corrupt, EndEpoch, Endpoints, Failure, History, Leadership, ReplicaKey, Request, Response,
    SnapshotId, Voter, Voters,
};

#[derive(Clone, Debug)]
pub struct Config {
    /// This replica as a voter set would list it. A node that is only a broker has no endpoints, and never stands.
    pub me: Voter,
    /// The name of the listener through which replicas reach each other.
    pub listener: String,
    /// The voters while the log names none.
    pub static_voters: Voters,
    /// Whom to ask for the leader, besides the voters.
    pub bootstrap_servers: Vec<Address>,
    pub timeouts: Timeouts,
}

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long a follower bears a silent leader.
    pub fetch: Duration,
    /// How long an election may take. Each one is given between once and twice this.
    pub election: Duration,
    /// The longest that a voter waits for its turn to stand once the leader is gone.
    pub election_backoff_max: Duration,
    /// The first pause after a request that got nowhere.
    pub retry_backoff: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub monotonic: Instant,
    /// Only for what people read: the times in records and descriptions.
    pub wall: Timestamp,
}

/// What a replica must never forget, or it could vote twice in an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Election {
    pub epoch: LeaderEpoch,
    pub leader: Option<NodeId>,
    pub voted_for: Option<ReplicaKey>,
}

/// Pairs a request with its reply. The driver chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Input {
    /// Gets exactly one reply, perhaps in a later step.
    Request(Ticket, Request),
    /// The outcome of the last [`Effect::Send`] to this address.
    Outcome(Address, Result<Response, Failure>),
    /// An [`Effect::Sync`] is done.
    Synced(EpochEnd),
    /// A snapshot of committed records is on disk.
    SnapshotTaken(SnapshotId),
    /// The disk has this snapshot of committed records and the log after it, and nothing older.
    LogRewritten(SnapshotId),
    /// The time of [`Raft::wake_at`] has come.
    TimerFired,
    /// Give up leading, and stand no more.
    Shutdown,
}

/// Effects are carried out in order, each finished before the next. That is what keeps a vote from being sent before
/// it is durable. Only [`Effect::Sync`] may be put off, as nothing relies on it before [`Input::Synced`].
#[derive(Clone, Debug)]
pub enum Effect {
    /// Store this durably.
    Elect(Election),
    /// Write these batches, which have their offsets and epochs, at the end of the log.
    Append(Bytes),
    /// Make the log durable up to here.
    Sync(EpochEnd),
    /// Durably drop the records from this offset on.
    Truncate(Offset),
    /// Durably store this snapshot, and then replace the whole log with an empty one that follows it.
    Install(SnapshotId, Bytes),
    /// The snapshots and records before this snapshot will not be asked for again.
    Release(SnapshotId),
    /// The records before this offset are committed.
    Commit(Offset),
    Send(Address, Request),
    Reply(Ticket, Response),
    /// Reply with [`Answer::Records`], read from the log: at least one batch, and at most `max_bytes` if more.
    ServeRecords {
        ticket: Ticket,
        leadership: Leadership,
        from: Offset,
        max_bytes: usize,
        log_start: Offset,
        high_watermark: Option<Offset>,
    },
    /// Reply with [`Answer::SnapshotChunk`], read from a snapshot's file.
    ServeSnapshot {
        ticket: Ticket,
        leadership: Leadership,
        id: SnapshotId,
        position: u64,
        max_bytes: usize,
    },
    /// The log has all that it had lost: durably drop the `lost_end` that [`Raft::new`] was given.
    FinishRepair,
    /// The leader sent something that cannot be right. It was ignored, and people should know.
    Distrust(Corrupt),
}

/// This replica does not lead in the epoch that the caller meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node no longer leads the quorum")]
pub struct Deposed;

#[derive(Debug)]
pub struct Raft {
    pub(crate) config: Config,
    pub(crate) election: Election,
    pub(crate) role: Role,
    pub(crate) log: History,
    /// Where the log ended before it was damaged, until it has been repaired.
    pub(crate) lost_end: Option<EpochEnd>,
    /// The records before this offset are on our disk.
    pub(crate) synced: Offset,
    /// The records before this offset are known to be committed. It never falls.
    pub(crate) committed: Offset,
    /// The first high watermark that a leader vouched for since we started.
    pub(crate) first_high_watermark: Option<Offset>,
    /// The latest snapshot. It is all zero while there is none, and that one is never served.
    pub(crate) snapshot: SnapshotId,
    pub(crate) links: Links,
    pub(crate) stopping: bool,
    pub(crate) now: Now,
    pub(crate) random: fastrand::Rng,
    pub(crate) effects: Vec<Effect>,
}

impl Raft {
    /// Resumes from what is on disk. All of `log` must have been synced. `lost_end` is where the log ended before
    /// it was damaged, and must be given at every start until [`Effect::FinishRepair`].
    pub fn new(
        config: Config,
        election: Election,
        log: History,
        lost_end: Option<EpochEnd>,
        now: Now,
        seed: u64,
    ) -> Self {
        let mut raft = Self {
            config,
            election,
            role: Role::unattached(now.monotonic),
            synced: log.end().offset,
            committed: log.start().offset,
            first_high_watermark: None,
            snapshot: log.start(),
            log,
            lost_end,
            links: Links::default(),
            stopping: false,
            now,
            random: fastrand::Rng::with_seed(seed),
            effects: Vec::new(),
        };
        // A log from a later epoch than the election's means that the file with the election was removed.
        raft.enter_epoch(raft.log.end().epoch);
        let last_leader = raft.election.leader;
        match last_leader {
            // We may have lost records that followers have. Going on in the same epoch would write others in their place.
            Some(leader) if leader == raft.id() => raft.become_resigned(raft.other_voters().map(|v| v.key).collect()),
            _ if last_leader.is_some_and(|leader| raft.follow(leader, Endpoints::new())) => {}
            _ => raft.become_unattached(),
        }
        raft.advance();
        raft
    }

    pub fn step(&mut self, now: Now, input: Input) {
        self.now = now;
        match input {
            Input::Request(ticket, request) => self.on_request(ticket, request),
            Input::Outcome(from, outcome) => self.on_outcome(&from, outcome),
            Input::Synced(end) => self.on_synced(end),
            Input::SnapshotTaken(id) => self.on_snapshot_taken(id),
            Input::LogRewritten(id) => self.on_log_rewritten(id),
            Input::TimerFired => {}
            Input::Shutdown => self.stopping = true,
        }
        self.advance();
    }

    /// What is to be done, oldest first.
    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    /// When the next [`Input::TimerFired`] is due, unless another input comes first.
    pub fn wake_at(&self) -> Instant {
        let deadline = self.deadline();
        self.links.next_resume().map_or(deadline, |resume| resume.min(deadline))
    }

    /// The current epoch, and its leader if we believe that it still leads.
    pub fn leadership(&self) -> Leadership {
        let (leader, endpoints) = match &self.role {
            Role::Leader(_) => (self.election.leader, self.own_endpoints()),
            Role::Follower(follower) => (self.election.leader, follower.leader.endpoints.clone()),
            Role::Unattached(_) | Role::Prospective(_) | Role::Candidate(_) | Role::Resigned(_) => Default::default(),
        };
        Leadership { epoch: self.election.epoch, leader, endpoints }
    }

    pub fn voters(&self) -> &Voters {
        self.log.membership().voters.as_ref().unwrap_or(&self.config.static_voters)
    }

    pub fn kraft_version(&self) -> i16 {
        self.log.membership().kraft_version
    }

    pub fn log_end(&self) -> EpochEnd {
        self.log.end()
    }

    /// The snapshots that other replicas may fetch. One at offset 0 stands for none.
    pub fn get_served_snapshots(&self) -> [SnapshotId; 2] {
        [self.log.start(), self.snapshot]
    }

    /// The records before this offset are committed.
    pub fn high_watermark(&self) -> Offset {
        self.committed
    }

    /// How far the log was committed when we first heard from a leader: whoever has replayed that far has caught up.
    pub fn first_high_watermark(&self) -> Option<Offset> {
        self.first_high_watermark
    }

    pub(crate) fn id(&self) -> NodeId {
        self.config.me.key.id
    }

    pub fn is_voter(&self) -> bool {
        !self.config.me.endpoints.is_empty() && self.voters().find(self.config.me.key).is_some()
    }

    pub(crate) fn other_voters(&self) -> impl Iterator<Item = &Voter> {
        self.voters().iter().filter(|voter| voter.key.id != self.id())
    }

    /// A static voter is known to the others by the address in their settings, whatever it advertises.
    pub(crate) fn own_endpoints(&self) -> Endpoints {
        let listed = self.voters().get(self.id()).map(|voter| voter.endpoints.clone());
        self.config.me.endpoints.clone().into_iter().chain(listed.into_iter().flatten()).collect()
    }

    /// The other voters that we could send a request to now.
    pub(crate) fn free_voters(&self) -> Vec<(ReplicaKey, Address)> {
        let addressed = self.other_voters().filter_map(|v| Some((v.key, v.endpoints.get(&self.config.listener)?)));
        addressed.filter(|(_, to)| self.links.is_free(to)).map(|(key, to)| (key, to.clone())).collect()
    }

    pub(crate) fn send(&mut self, to: Address, request: Request) {
        self.links.sent(to.clone(), request.clone());
        self.effects.push(Effect::Send(to, request));
    }

    pub(crate) fn reply(&mut self, ticket: Ticket, answer: Result<Answer, ErrorCode>) {
        self.effects.push(Effect::Reply(ticket, Response { leadership: self.leadership(), answer }));
    }

    pub(crate) fn elect(&mut self, election: Election) {
        if election != self.election {
            assert!(election.epoch >= self.election.epoch, "the epoch fell from {:?} to {election:?}", self.election);
            self.election = election;
            self.effects.push(Effect::Elect(election));
            self.links.forgive();
        }
    }

    pub(crate) fn commit(&mut self, offset: Offset) {
        assert!(offset <= self.log.end().offset, "committed {offset} is past the log end");
        if offset > self.committed {
            self.committed = offset;
            self.effects.push(Effect::Commit(offset));
        }
    }

    /// Moves on to `epoch` with no leader and no vote, if it is later than ours.
    pub(crate) fn enter_epoch(&mut self, epoch: LeaderEpoch) {
        if epoch > self.election.epoch {
            self.elect(Election { epoch, leader: None, voted_for: None });
            self.become_unattached();
        }
    }

    fn on_request(&mut self, ticket: Ticket, request: Request) {
        let answer = match request {
            Request::Vote(vote) => self.on_vote(&vote),
            Request::BeginEpoch(begin) => self.on_begin_epoch(begin),
            Request::EndEpoch(end) => self.on_end_epoch(end),
            Request::UpdateVoter(update) => self.on_update_voter(update),
            Request::Fetch(fetch) => return self.on_fetch(ticket, &fetch),
            Request::FetchSnapshot(fetch) => return self.on_fetch_snapshot(ticket, &fetch),
        };
        self.reply(ticket, answer);
    }

    /// A request meant for an earlier disk of this node must not be taken for that voter's word.
    pub(crate) fn check_addressee(&self, voter: Option<ReplicaKey>) -> Result<(), ErrorCode> {
        if voter.is_none_or(|voter| voter.names(self.config.me.key)) { Ok(()) } else { Err(ErrorCode::InvalidVoterKey) }
    }

    /// Hears a leader speak of itself, which outranks our belief that it is gone.
    fn on_claim(&mut self, epoch: LeaderEpoch, leader: NodeId, endpoints: Endpoints) -> Result<(), ErrorCode> {
        if epoch < self.election.epoch {
            return Err(ErrorCode::FencedLeaderEpoch);
        }
        let rival = epoch == self.election.epoch && self.election.leader.is_some_and(|known| known != leader);
        if rival || leader == self.id() {
            return Err(ErrorCode::InconsistentVoterSet);
        }
        self.learn(Leadership { epoch, leader: Some(leader), endpoints: endpoints.clone() });
        self.follow(leader, endpoints);
        Ok(())
    }

    fn on_begin_epoch(&mut self, begin: BeginEpoch) -> Result<Answer, ErrorCode> {
        self.on_claim(begin.epoch, begin.leader, begin.endpoints)?;
        self.heard_from_leader();
        self.check_addressee(begin.voter).map(|()| Answer::Done)
    }

    fn on_end_epoch(&mut self, end: EndEpoch) -> Result<Answer, ErrorCode> {
        // Whoever is already looking for a successor goes on with that.
        if end.epoch != self.election.epoch || self.election.leader != Some(end.leader) {
            self.on_claim(end.epoch, end.leader, end.endpoints)?;
        }
        let place = end.successors.iter().position(|successor| successor.names(self.config.me.key));
        self.leader_is_gone(place.unwrap_or(end.successors.len()));
        Ok(Answer::Done)
    }

    /// Takes in what a peer knows, as far as it is news.
    fn learn(&mut self, Leadership { epoch, leader, endpoints }: Leadership) {
        let is_news = match epoch.cmp(&self.election.epoch) {
            Ordering::Less => false,
            Ordering::Equal => {
                self.election.leader.is_none() || (self.election.leader == leader && self.role.is_unattached())
            }
            Ordering::Greater => true,
        };
        match leader.filter(|leader| is_news && *leader != self.id()) {
            Some(leader) => {
                let voted_for = self.election.voted_for.filter(|_| epoch == self.election.epoch);
                let is_same_leader = epoch == self.election.epoch && self.election.leader == Some(leader);
                self.elect(Election { epoch, leader: Some(leader), voted_for });
                if !self.follow(leader, endpoints) {
                    self.become_unattached();
                } else if is_same_leader {
                    self.maybe_shorten_fetch_timeout();
                }
            }
            None => self.enter_epoch(epoch),
        }
    }

    fn on_outcome(&mut self, from: &Address, outcome: Result<Response, Failure>) {
        let Some(request) = self.links.settle(from) else { return };
        let before = self.election;
        let answer = outcome.map(|Response { leadership, answer }| {
            self.learn(leadership);
            answer
        });
        let progressed = match request {
            Request::Vote(vote) => self.on_ballot(&vote, answer),
            Request::BeginEpoch(begin) => self.on_begin_epoch_outcome(&begin, answer),
            Request::EndEpoch(end) => self.on_end_epoch_outcome(from, &end, answer),
            Request::Fetch(fetch) => self.on_fetch_outcome(from, &fetch, answer),
            Request::FetchSnapshot(fetch) => self.on_fetch_snapshot_outcome(from, &fetch, answer),
            Request::UpdateVoter(update) => self.on_update_voter_outcome(&update, answer),
        };
        if progressed || self.election != before {
            self.links.progressed(from);
        } else {
            self.links.set_back(from, self.now.monotonic, self.config.timeouts.retry_backoff);
        }
    }

    fn on_synced(&mut self, end: EpochEnd) {
        // A truncation may have come between the request to sync and this.
        if matches!(self.log.compare(end), Comparison::Prefix) {
            self.synced = self.synced.max(end.offset);
        }
    }

    fn on_log_rewritten(&mut self, id: SnapshotId) {
        assert!(id.offset <= self.committed, "snapshot {id:?} holds records that are not committed");
        // A later snapshot from the leader may be waiting to be installed.
        if id.offset >= self.snapshot.offset {
            self.snapshot = id;
            self.log.forget(id);
        }
    }

    /// Keeps the records since the snapshot before, so that a replica that lags a little need not fetch a snapshot.
    fn on_snapshot_taken(&mut self, id: SnapshotId) {
        assert!(id.offset <= self.committed, "snapshot {id:?} holds records that are not committed");
        if id.offset > self.snapshot.offset {
            let earlier = mem::replace(&mut self.snapshot, id);
            self.log.forget(earlier);
            self.effects.push(Effect::Release(earlier));
        }
    }
}
