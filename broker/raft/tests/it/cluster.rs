//! The harness. It checks safety at every effect: one leader in an epoch, and one batch at each committed offset.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ottla_protocol::{Address, DirectoryId, EpochEnd, LeaderEpoch, NodeId, Offset, Timestamp};
use ottla_raft::*;
use ottla_records::{Batch, BatchBuilder, batches};

pub(crate) const LISTENER: &str = "CONTROLLER";
const REQUEST_TIMEOUT_MS: u64 = 2000;

pub(crate) fn address(id: usize) -> Address {
    Address::new("node", id as u16)
}

pub(crate) fn voter(id: usize) -> Voter {
    let key = ReplicaKey { id: NodeId(id as i32), directory: Some(DirectoryId::from_random((id as u128 + 1) << 1)) };
    Voter { key, endpoints: [(LISTENER.to_owned(), address(id))].into(), kraft_versions: KRAFT_VERSIONS }
}

pub(crate) fn config(id: usize) -> Config {
    let (fetch, election) = (Duration::from_secs(2), Duration::from_secs(1));
    let timeouts =
        Timeouts { fetch, election, election_backoff_max: election, retry_backoff: Duration::from_millis(20) };
    let (static_voters, bootstrap_servers) = Default::default();
    Config { me: voter(id), listener: LISTENER.to_owned(), static_voters, bootstrap_servers, timeouts }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Static,
    Dynamic,
}

#[derive(Default)]
pub(crate) struct Disk {
    election: Election,
    /// By offset. The first is the all-zero one, if the disk was formatted with voters.
    snapshots: Vec<(SnapshotId, Bytes)>,
    batches: Vec<Bytes>,
    synced_batches: usize,
    lost_end: Option<EpochEnd>,
}

fn parse(bytes: &[u8]) -> Batch<'_> {
    Batch::parse(bytes).unwrap()
}

impl Disk {
    /// From the latest snapshot up to `end`.
    fn history(&self, end: Offset) -> History {
        let latest = self.snapshots.last().map(|(id, bytes)| (*id, snapshot::read(bytes).unwrap().membership));
        let (id, membership) = latest.unwrap_or_default();
        let mut history = History::after(id, membership);
        let within = |batch: &Batch<'_>| (id.offset..end).contains(&batch.header.base_offset);
        self.batches.iter().map(|bytes| parse(bytes)).filter(within).for_each(|batch| history.push(&batch).unwrap());
        history
    }
}

pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) disk: Disk,
    pub(crate) raft: Option<Raft>,
    /// What the driver has yet to carry out, and until when its disk is busy.
    effects: VecDeque<Effect>,
    busy_until: u64,
    syncing: Option<EpochEnd>,
    pub(crate) applied: Offset,
    pub(crate) installed: usize,
}

enum Event {
    Request(u64, Request),
    Outcome(u64, Result<Response, Failure>),
}

pub(crate) struct Cluster {
    pub(crate) random: fastrand::Rng,
    start: Instant,
    pub(crate) millis: u64,
    pub(crate) nodes: Vec<Node>,
    /// Nodes whose packets vanish, and the share of all other packets that do.
    pub(crate) isolated: BTreeSet<usize>,
    pub(crate) loss: f64,
    pub(crate) sync_ms_max: u64,
    events: BTreeMap<(u64, u64), Event>,
    /// The sender and the receiver of each request that has no outcome yet.
    calls: BTreeMap<u64, (usize, Address)>,
    serial: u64,
    leaders: BTreeMap<LeaderEpoch, usize>,
    committed: BTreeMap<Offset, Bytes>,
}

impl Cluster {
    pub(crate) fn new(seed: u64, kind: Kind, voters: usize, observers: usize) -> Self {
        let node = |id| {
            let (mut config, mut disk) = (config(id), Disk::default());
            if kind == Kind::Static {
                let unkeyed = |voter: Voter| Voter { key: ReplicaKey { directory: None, ..voter.key }, ..voter };
                config.static_voters = (0..voters).map(voter).map(unkeyed).collect();
            } else if id < voters {
                let membership = Membership { kraft_version: 1, voters: Some((0..voters).map(voter).collect()) };
                let id = SnapshotId::default();
                disk.snapshots.push((id, snapshot::write(id, &membership, Timestamp(0), [])));
            }
            config.bootstrap_servers = (0..voters + observers).map(address).collect();
            let effects = VecDeque::new();
            Node { config, disk, raft: None, effects, busy_until: 0, syncing: None, applied: Offset(0), installed: 0 }
        };
        let mut cluster = Self {
            random: fastrand::Rng::with_seed(seed),
            start: Instant::now(),
            millis: 0,
            nodes: (0..voters + observers).map(node).collect(),
            isolated: BTreeSet::new(),
            loss: 0.0,
            sync_ms_max: 5,
            events: BTreeMap::new(),
            calls: BTreeMap::new(),
            serial: 0,
            leaders: BTreeMap::new(),
            committed: BTreeMap::new(),
        };
        (0..voters + observers).for_each(|id| cluster.start(id));
        cluster
    }

    pub(crate) fn now(&self) -> Now {
        Now { monotonic: self.start + Duration::from_millis(self.millis), wall: Timestamp(self.millis as i64) }
    }

    pub(crate) fn raft(&self, id: usize) -> &Raft {
        self.nodes[id].raft.as_ref().expect("the node runs")
    }

    pub(crate) fn start(&mut self, id: usize) {
        let (now, seed, node) = (self.now(), self.random.u64(..), &mut self.nodes[id]);
        if node.raft.is_none() {
            let history = node.disk.history(Offset(i64::MAX));
            (node.applied, node.disk.synced_batches) = (history.start().offset, node.disk.batches.len());
            node.raft =
                Some(Raft::new(node.config.clone(), node.disk.election, history, node.disk.lost_end, now, seed));
            self.step(id, Input::TimerFired);
        }
    }

    /// A power cut: effects that were not carried out are lost, and so is some of what was not synced.
    pub(crate) fn crash(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        (node.raft, node.syncing) = (None, None);
        node.effects.clear();
        node.disk.batches.truncate(self.random.usize(node.disk.synced_batches..=node.disk.batches.len()));
        self.calls.retain(|_, (from, _)| *from != id);
        let broken: Vec<_> =
            self.calls.iter().filter(|(_, (_, to))| *to == address(id)).map(|(call, _)| *call).collect();
        broken.into_iter().for_each(|call| self.answer(call, Err(Failure::Other)));
    }

    /// Stops node `id` and drops some of its synced batches, unless another node is still being repaired.
    pub(crate) fn damage_log(&mut self, id: usize) {
        if self.nodes.iter().any(|node| node.disk.lost_end.is_some()) {
            return;
        }
        self.crash(id);
        let disk = &mut self.nodes[id].disk;
        let history = disk.history(Offset(i64::MAX));
        let first = disk.batches.partition_point(|bytes| parse(bytes).header.base_offset < history.start().offset);
        if first < disk.batches.len() {
            disk.batches.truncate(self.random.usize(first..disk.batches.len()));
            (disk.synced_batches, disk.lost_end) = (disk.batches.len(), Some(history.end()));
        }
    }

    pub(crate) fn is_repaired(&self) -> bool {
        self.nodes.iter().all(|node| node.disk.lost_end.is_none())
    }

    pub(crate) fn step(&mut self, id: usize, input: Input) {
        let (now, node) = (self.now(), &mut self.nodes[id]);
        if let Some(raft) = &mut node.raft {
            raft.step(now, input);
            assert!(raft.wake_at() > now.monotonic, "node {id} would spin");
            node.effects.extend(raft.take_effects());
        }
    }

    /// The node that leads in the latest epoch, once it has committed in it.
    pub(crate) fn leader(&self) -> Option<usize> {
        let running = self.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.raft.as_ref()?)));
        let leading = running.filter(|(_, raft)| raft.epoch_start().is_some_and(|start| start < raft.high_watermark()));
        leading.max_by_key(|(_, raft)| raft.leadership().epoch).map(|(id, _)| id)
    }

    /// Appends a record at `id` if that believes it leads, and returns the end of it.
    pub(crate) fn append(&mut self, id: usize) -> Option<Offset> {
        self.serial += 1;
        let mut batch = BatchBuilder::new(Timestamp(0));
        batch.push(None, Some(&self.serial.to_be_bytes()));
        let (now, raft) = (self.now(), self.nodes[id].raft.as_mut()?);
        let end = raft.append(now, raft.leadership().epoch, batch.finish()).ok()?.end;
        self.step(id, Input::TimerFired);
        Some(end)
    }

    /// Asks node `id`, which must run, to change the voters.
    pub(crate) fn change(&mut self, id: usize, change: Change) -> Result<EpochEnd, ChangeError> {
        let (now, raft) = (self.now(), self.nodes[id].raft.as_mut().expect("the node runs"));
        let outcome = raft.change_voters(now, &change);
        self.step(id, Input::TimerFired);
        outcome
    }

    pub(crate) fn take_snapshot(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        let history = node.disk.history(node.applied);
        if node.raft.is_some() && node.effects.is_empty() && history.end().offset > history.start().offset {
            let state = [Bytes::from(vec![0; 100])];
            node.disk
                .snapshots
                .push((history.end(), snapshot::write(history.end(), history.membership(), Timestamp(0), state)));
            node.disk.synced_batches = node.disk.batches.len();
            self.step(id, Input::SnapshotTaken(history.end()));
        }
    }

    pub(crate) fn run_for(&mut self, millis: u64) {
        (0..millis).for_each(|_| self.tick());
    }

    #[track_caller]
    pub(crate) fn run_until<T>(&mut self, within_ms: u64, done: impl Fn(&Self) -> Option<T>) -> T {
        for _ in 0..within_ms {
            if let Some(value) = done(self) {
                return value;
            }
            self.tick();
        }
        panic!("not within {within_ms} ms");
    }

    /// Has the leader append, and waits until every running node that it can reach has applied that.
    #[track_caller]
    pub(crate) fn converge(&mut self) -> usize {
        let leader = self.run_until(10_000, Self::leader);
        let end = self.append(leader).unwrap();
        self.run_until(5000, |cluster| {
            let mut nodes = cluster.nodes.iter().enumerate();
            nodes
                .all(|(id, node)| node.raft.is_none() || cluster.isolated.contains(&id) || node.applied >= end)
                .then_some(leader)
        })
    }

    fn tick(&mut self) {
        self.millis += 1;
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= self.millis) {
            match entry.remove() {
                Event::Request(call, request) => {
                    match self.calls.get(&call).map(|(_, to)| usize::from(to.port) % 100) {
                        Some(to) if self.nodes[to].raft.is_some() => {
                            self.step(to, Input::Request(Ticket(call), request))
                        }
                        _ => self.answer(call, Err(Failure::Refused)),
                    }
                }
                Event::Outcome(call, outcome) => {
                    if let Some((from, to)) = self.calls.remove(&call) {
                        self.step(from, Input::Outcome(to, outcome));
                    }
                }
            }
        }
        for id in 0..self.nodes.len() {
            if self.nodes[id].raft.as_ref().is_some_and(|raft| raft.wake_at() <= self.now().monotonic) {
                self.step(id, Input::TimerFired);
            }
            while self.nodes[id].busy_until <= self.millis {
                if let Some(end) = self.nodes[id].syncing.take() {
                    self.nodes[id].disk.synced_batches = self.nodes[id].disk.batches.len();
                    self.step(id, Input::Synced(end));
                }
                let Some(effect) = self.nodes[id].effects.pop_front() else { break };
                self.carry_out(id, effect);
            }
        }
    }

    fn schedule(&mut self, after_ms: u64, event: Event) {
        self.serial += 1;
        self.events.insert((self.millis + after_ms, self.serial), event);
    }

    fn transmit(&mut self, call: u64, event: Event) {
        let Some((from, to)) = self.calls.get(&call) else { return };
        let is_cut = self.isolated.contains(from) || self.isolated.contains(&(usize::from(to.port) % 100));
        if !is_cut && self.random.f64() >= self.loss {
            let latency = self.random.u64(1..=3);
            self.schedule(latency, event);
        }
    }

    fn answer(&mut self, call: u64, outcome: Result<Response, Failure>) {
        self.transmit(call, Event::Outcome(call, outcome));
    }

    fn carry_out(&mut self, id: usize, effect: Effect) {
        let (sync_ends_at, node) = (self.millis + self.random.u64(1..=self.sync_ms_max), &mut self.nodes[id]);
        let disk = &mut node.disk;
        match effect {
            Effect::Elect(election) => {
                (disk.election, node.busy_until) = (election, sync_ends_at);
                if election.leader == Some(NodeId(id as i32)) {
                    assert_eq!(*self.leaders.entry(election.epoch).or_insert(id), id, "two leaders in one epoch");
                }
            }
            Effect::Append(bytes) => {
                disk.batches.extend(batches(&bytes).map(|batch| bytes.slice_ref(batch.unwrap().bytes)))
            }
            Effect::Sync(end) => (node.syncing, node.busy_until) = (Some(end), sync_ends_at),
            Effect::Truncate(offset) => {
                disk.batches.retain(|bytes| parse(bytes).header.end_offset() <= offset);
                disk.synced_batches = disk.batches.len();
            }
            Effect::Install(snapshot, bytes) => {
                *disk = Disk {
                    election: disk.election,
                    lost_end: disk.lost_end,
                    snapshots: vec![(snapshot, bytes)],
                    ..Disk::default()
                };
                (node.applied, node.installed) = (snapshot.offset, node.installed + 1);
            }
            Effect::Release(snapshot) => {
                disk.snapshots.retain(|(kept, _)| *kept >= snapshot);
                let gone = disk.batches.partition_point(|bytes| parse(bytes).header.base_offset < snapshot.offset);
                disk.batches.drain(..gone);
                disk.synced_batches -= gone;
            }
            Effect::Commit(end) => {
                let first = disk.batches.partition_point(|bytes| parse(bytes).header.base_offset < node.applied);
                for bytes in disk.batches[first..].iter().take_while(|bytes| parse(bytes).header.base_offset < end) {
                    assert_eq!(self.committed.entry(node.applied).or_insert(bytes.clone()), bytes, "committed twice");
                    node.applied = parse(bytes).header.end_offset();
                }
                assert_eq!(node.applied, end);
            }
            Effect::Send(to, request) => {
                self.serial += 1;
                let call = self.serial;
                self.calls.insert(call, (id, to));
                self.schedule(REQUEST_TIMEOUT_MS, Event::Outcome(call, Err(Failure::Other)));
                self.transmit(call, Event::Request(call, request));
            }
            Effect::Reply(ticket, response) => self.answer(ticket.0, Ok(response)),
            Effect::ServeRecords { ticket, leadership, from, log_start, high_watermark, .. } => {
                let first = disk.batches.partition_point(|bytes| parse(bytes).header.base_offset < from);
                // Few at a time, so that a new leader's old records reach a majority before its own do.
                let batches = disk.batches[first..].iter().take(self.random.usize(1..=3)).flatten().copied().collect();
                let answer = Ok(Answer::Records { batches, log_start, high_watermark });
                self.answer(ticket.0, Ok(Response { leadership, answer }));
            }
            Effect::ServeSnapshot { ticket, leadership, id, position, .. } => {
                let (_, whole) = disk.snapshots.iter().find(|(kept, _)| *kept == id).expect("the snapshot is kept");
                let bytes = whole.slice(position as usize..whole.len().min(position as usize + 128));
                let answer = Ok(Answer::SnapshotChunk { id, size: whole.len() as u64, position, bytes });
                self.answer(ticket.0, Ok(Response { leadership, answer }));
            }
            Effect::FinishRepair => disk.lost_end = None,
            Effect::Distrust(corrupt) => panic!("node {id} distrusts its leader: {corrupt}"),
        }
    }
}
