//! What a partition's leader knows of its followers.

use std::ops::Range;
use std::time::{Duration, Instant};

use ottla_protocol::fetch::Follower;
use ottla_protocol::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch};

/// After a refusal our metadata is behind the controller's, and needs a moment.
const PROPOSAL_BACKOFF: Duration = Duration::from_millis(100);

/// A partition as the controller last described it.
#[derive(Clone, Copy, Debug)]
pub struct Assignment<'a> {
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    pub replicas: &'a [NodeId],
    /// Less those that a reassignment is adding, which have never been relied on.
    pub replication_factor: usize,
    pub isr: &'a [NodeId],
    /// Out of the ISR, yet taken by the controller to hold all that is committed (KIP-966).
    pub elr: &'a [NodeId],
    /// The leader was elected uncleanly, and must say so before its ISR can grow (KIP-704).
    pub recovering: bool,
}

/// An ISR to ask the controller for, if the partition is still at these epochs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// With the epoch under which we saw each catch up, so that one that has restarted empty is refused (KIP-903).
    pub followers: Vec<Follower>,
}

/// The controller's answer to a [`Proposal`], where it is a definite one. Otherwise ask again, or wait for metadata.
#[derive(Clone, Debug)]
pub enum Verdict {
    Accepted { partition_epoch: PartitionEpoch, isr: Vec<NodeId> },
    Refused,
}

#[derive(Debug)]
struct Progress {
    id: NodeId,
    in_isr: bool,
    /// Its registration, while that lets it join an ISR: neither fenced nor stopping (KIP-841).
    active_as: Option<BrokerEpoch>,
    fetched_as: Option<BrokerEpoch>,
    /// It has, durably, all below this. `None` until it fetches in our epoch.
    end: Option<Offset>,
    start: Offset,
    /// The latest moment at which we had nothing that it has not since fetched.
    caught_up_at: Option<Instant>,
    /// When it last fetched, and where our log ended then.
    last_fetch: Option<(Instant, Offset)>,
}

impl Progress {
    fn is_eligible(&self) -> bool {
        self.active_as.is_some() && self.fetched_as.is_none_or(|epoch| Some(epoch) == self.active_as)
    }

    fn keeps_up(&self, now: Instant, log_end: Offset, lag_max: Duration) -> bool {
        self.end == Some(log_end) || self.caught_up_at.is_some_and(|then| now.duration_since(then) <= lag_max)
    }
}

/// Whether the controller has eligible replicas. A Java controller counts replicas that are being added towards the
/// minimum ISR, so during a move it can have some although we see enough in sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Elr {
    Empty,
    /// Its answer to a proposal has shrunk the ISR, and only the metadata says what became of those that left.
    Unknown,
    Occupied,
}

#[derive(Debug)]
pub struct Leader {
    id: NodeId,
    epoch: LeaderEpoch,
    /// Where the log ended when this epoch began.
    epoch_start: Offset,
    partition_epoch: PartitionEpoch,
    recovering: bool,
    replication_factor: usize,
    elr: Elr,
    lag_max: Duration,
    followers: Vec<Progress>,
    /// The controller may have applied this already, or may yet.
    proposed: Option<Proposal>,
    refused_at: Option<Instant>,
}

impl Leader {
    /// Follow this with [`Self::note_brokers`].
    pub fn new(id: NodeId, assignment: Assignment<'_>, log_end: Offset, lag_max: Duration, now: Instant) -> Self {
        let mut leader = Self {
            id,
            epoch: assignment.leader_epoch,
            epoch_start: log_end,
            partition_epoch: PartitionEpoch(-1),
            recovering: false,
            replication_factor: 0,
            elr: Elr::Empty,
            lag_max,
            followers: Vec::new(),
            proposed: None,
            refused_at: None,
        };
        leader.reassign(assignment, now);
        leader
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Until the high watermark gets here, an earlier leader may have shown a higher one (KIP-207).
    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    pub fn is_under_replicated(&self) -> bool {
        self.isr_count() < self.replication_factor
    }

    pub fn isr_count(&self) -> usize {
        1 + self.followers.iter().filter(|follower| follower.in_isr).count()
    }

    pub fn is_in_isr(&self, follower: NodeId) -> bool {
        self.followers.iter().any(|progress| progress.id == follower && progress.in_isr)
    }

    /// The followers in the ISR that could serve a consumer at `offset`.
    pub fn in_sync_with(&self, offset: Offset) -> impl Iterator<Item = NodeId> {
        let can_serve = move |it: &&Progress| it.in_isr && it.start <= offset && it.end >= Some(offset);
        self.followers.iter().filter(can_serve).map(|follower| follower.id)
    }

    /// No live replica has a record below this.
    pub fn low_watermark(&self, own_start: Offset) -> Offset {
        let live = self.followers.iter().filter(|follower| follower.active_as.is_some());
        live.map(|follower| follower.start).fold(own_start, Ord::min)
    }

    /// A topic cannot ask for more copies than it has replicas.
    pub fn is_under_min_isr(&self, min_isr: usize) -> bool {
        let in_sync = self.isr_count();
        in_sync < min_isr && (in_sync < self.replication_factor || self.elr == Elr::Occupied)
    }

    /// Whether no ISR change can come of waiting: every follower is in the ISR with all that we have, or is away.
    pub fn is_settled(&self, log_end: Offset) -> bool {
        let is_settled = |follower: &Progress| match follower.in_isr {
            true => follower.end == Some(log_end),
            false => follower.active_as.is_none(),
        };
        !self.recovering && self.followers.iter().all(is_settled)
    }

    /// Takes in metadata of this leader epoch. A reply from the controller may have told us newer.
    pub fn reassign(&mut self, assignment: Assignment<'_>, now: Instant) {
        if assignment.partition_epoch < self.partition_epoch {
            return;
        }
        self.replication_factor = assignment.replication_factor;
        let has_eligible = assignment.elr.iter().any(|id| assignment.replicas.contains(id));
        self.elr = if has_eligible { Elr::Occupied } else { Elr::Empty };
        self.followers.retain(|follower| assignment.replicas.contains(&follower.id));
        for &id in assignment.replicas.iter().filter(|&&id| id != self.id) {
            if self.followers.iter().all(|follower| follower.id != id) {
                // A member of the ISR gets the full time to make its first fetch.
                let caught_up_at = assignment.isr.contains(&id).then_some(now);
                let (active_as, fetched_as, end, last_fetch) = (None, None, None, None);
                self.followers.push(Progress {
                    id,
                    in_isr: false,
                    active_as,
                    fetched_as,
                    end,
                    start: Offset(0),
                    caught_up_at,
                    last_fetch,
                });
            }
        }
        if assignment.partition_epoch > self.partition_epoch {
            self.commit_isr(assignment.partition_epoch, assignment.isr);
            self.recovering = assignment.recovering;
        }
    }

    fn commit_isr(&mut self, partition_epoch: PartitionEpoch, isr: &[NodeId]) {
        self.followers.iter_mut().for_each(|follower| follower.in_isr = isr.contains(&follower.id));
        // A proposal is a compare-and-set on the epoch that has just ended, so it can no longer take effect.
        (self.partition_epoch, self.proposed) = (partition_epoch, None);
    }

    /// Takes in the epochs of the brokers that may join an ISR.
    pub fn note_brokers(&mut self, active_as: impl Fn(NodeId) -> Option<BrokerEpoch>) {
        self.followers.iter_mut().for_each(|follower| follower.active_as = active_as(follower.id));
    }

    /// Call this when the log grows past `old_end`. Idle partitions see no fetches, so it is what starts the lag clock.
    #[inline]
    pub fn note_append(&mut self, old_end: Offset, now: Instant) {
        for follower in self.followers.iter_mut().filter(|follower| follower.end == Some(old_end)) {
            follower.caught_up_at = Some(now);
        }
    }

    /// Takes a fetch that does not diverge as an acknowledgement. Returns false if it is not from a current follower.
    #[inline]
    #[must_use]
    pub fn note_fetch(&mut self, from: Follower, has: Range<Offset>, log_end: Offset, now: Instant) -> bool {
        let offset = has.end;
        let Some(follower) = self.followers.iter_mut().find(|follower| follower.id == from.id) else { return false };
        if from.epoch.is_some() && from.epoch < follower.fetched_as.max(follower.active_as) {
            return false;
        }
        if offset >= log_end {
            follower.caught_up_at = Some(now);
        } else if let Some((then, _)) = follower.last_fetch.filter(|&(_, end_then)| offset >= end_then) {
            follower.caught_up_at = follower.caught_up_at.max(Some(then));
        }
        follower.start = has.start;
        (follower.fetched_as, follower.end, follower.last_fetch) = (from.epoch, Some(offset), Some((now, log_end)));
        true
    }

    /// How far the high watermark may go, given what counts of our own log. `None` means that it stands still.
    #[inline]
    pub fn committable(&self, own: Offset, log_end: Offset, min_isr: usize, now: Instant) -> Option<Offset> {
        // Replicas that leave now must stay as complete as the ISR, to be eligible for election (KIP-966).
        if self.is_under_min_isr(min_isr) || self.elr == Elr::Unknown && self.isr_count() < min_isr {
            return None;
        }
        let is_proposed =
            |id| self.proposed.iter().flat_map(|proposal| &proposal.followers).any(|member| member.id == id);
        // Whoever the controller might elect has a say (KIP-497). So has one about to join, or it would never get there.
        let counts = |follower: &&Progress| {
            follower.in_isr
                || is_proposed(follower.id)
                || follower.is_eligible() && follower.keeps_up(now, log_end, self.lag_max)
        };
        self.followers.iter().filter(counts).try_fold(own, |least, follower| Some(least.min(follower.end?)))
    }

    /// The change that the ISR needs, if any. There is one in flight at a time.
    #[inline]
    pub fn propose(&mut self, high_watermark: Offset, log_end: Offset, now: Instant) -> Option<&Proposal> {
        if self.proposed.is_some() || self.refused_at.is_some_and(|then| now.duration_since(then) < PROPOSAL_BACKOFF) {
            return None;
        }
        // Our high watermark may trail the last leader's, but that cannot have passed the start of our epoch.
        let committed = high_watermark.max(self.epoch_start);
        let belongs = |follower: &Progress| {
            let may_join = || !self.recovering && follower.is_eligible() && follower.end >= Some(committed);
            (follower.in_isr || may_join()) && follower.keeps_up(now, log_end, self.lag_max)
        };
        if !self.recovering && self.followers.iter().all(|follower| follower.in_isr == belongs(follower)) {
            return None;
        }
        let members = self.followers.iter().filter(|follower| belongs(follower));
        let followers = members.map(|follower| Follower { id: follower.id, epoch: follower.fetched_as }).collect();
        let proposal = Proposal { leader_epoch: self.epoch, partition_epoch: self.partition_epoch, followers };
        Some(self.proposed.insert(proposal))
    }

    /// The proposal that is waiting for a verdict.
    pub fn proposed(&self) -> Option<&Proposal> {
        self.proposed.as_ref()
    }

    pub fn note_verdict(&mut self, proposal: &Proposal, verdict: Verdict, now: Instant) {
        if self.proposed.as_ref() != Some(proposal) {
            return;
        }
        match verdict {
            Verdict::Accepted { partition_epoch, isr } => {
                if self.elr == Elr::Empty && self.followers.iter().any(|it| it.in_isr && !isr.contains(&it.id)) {
                    self.elr = Elr::Unknown;
                }
                self.commit_isr(partition_epoch, &isr);
                self.recovering = false;
            }
            Verdict::Refused => (self.proposed, self.refused_at) = (None, Some(now)),
        }
    }
}
