//! Votes and pre-votes: giving them, asking for them and counting them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ottla_protocol::{ErrorCode, NodeId, Offset};

use super::{Outcome, Role};
use crate::{Answer, Election, Failure, Raft, Request, Vote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stance {
    Granted,
    Rejected,
    Down,
}

/// Each voter's latest answer.
#[derive(Debug)]
pub(super) struct Tally(BTreeMap<NodeId, Stance>);

impl Tally {
    pub(super) fn new(me: NodeId) -> Self {
        Self(BTreeMap::from([(me, Stance::Granted)]))
    }

    fn with(&self, stance: Stance) -> impl Iterator<Item = NodeId> {
        self.0.iter().filter(move |(_, theirs)| **theirs == stance).map(|(id, _)| *id)
    }

    pub(super) fn granted(&self) -> impl Iterator<Item = NodeId> {
        self.with(Stance::Granted)
    }

    pub(super) fn rejected(&self) -> impl Iterator<Item = NodeId> {
        self.with(Stance::Rejected)
    }

    /// The voters that have rejected us or are known not to run.
    pub(super) fn out_of_reach(&self) -> usize {
        self.0.len() - self.granted().count()
    }
}

impl Raft {
    pub(crate) fn on_vote(&mut self, vote: &Vote) -> Result<Answer, ErrorCode> {
        // A candidate has written nothing in the epoch that it stands in. A pre-vote comes from the epoch before.
        let from_the_future = vote.log_end.epoch > vote.epoch || (vote.log_end.epoch == vote.epoch && !vote.pre_vote);
        if from_the_future || vote.log_end.epoch.0 < 0 || vote.log_end.offset < Offset(0) || vote.candidate.id.0 < 0 {
            return Err(ErrorCode::InvalidRequest);
        }
        if vote.epoch < self.election.epoch {
            return Err(ErrorCode::FencedLeaderEpoch);
        }
        self.enter_epoch(vote.epoch);
        self.check_addressee(vote.voter)?;
        // Whether either of us is a voter is not asked: the candidate's log may hold a voter set that ours lacks.
        let granted = if vote.pre_vote { self.consider_pre_vote(vote) } else { self.consider_vote(vote) };
        Ok(Answer::Vote { granted })
    }

    fn consider_vote(&mut self, vote: &Vote) -> bool {
        if let Some(voted_for) = self.election.voted_for {
            return voted_for.names(vote.candidate);
        }
        let granted = self.election.leader.is_none() && vote.log_end >= self.get_required_log_end();
        if granted {
            self.elect(Election { voted_for: Some(vote.candidate), ..self.election });
            self.await_winner();
        }
        granted
    }

    /// Refusing while there is a working leader, or about to be one, keeps a flapping voter from deposing it (KIP-996).
    fn consider_pre_vote(&mut self, vote: &Vote) -> bool {
        let content = match &self.role {
            Role::Leader(_) => true,
            Role::Follower(follower) => follower.has_heard,
            Role::Candidate(candidate) => !candidate.has_lost,
            Role::Unattached(unattached) => unattached.awaits_winner,
            Role::Prospective(_) | Role::Resigned(_) => false,
        };
        if content || vote.log_end < self.get_required_log_end() {
            return false;
        }
        // Two that stand together split the vote, so the lesser steps back.
        let outranked = (vote.log_end, Reverse(vote.candidate.id)) > (self.log.end(), Reverse(self.id()));
        let soon = self.soon();
        match &mut self.role {
            Role::Prospective(_) if outranked => self.enter(Role::unattached(soon)),
            Role::Unattached(role) => role.deadline = role.deadline.max(soon),
            Role::Follower(role) => role.deadline = role.deadline.max(soon),
            _ => {}
        }
        true
    }

    /// Asks those that have not granted yet. A pre-vote that was rejected a moment ago may be granted now.
    pub(super) fn canvass(&mut self) {
        for (voter, address) in self.free_voters() {
            let (tally, pre_vote) = match &self.role {
                Role::Prospective(prospective) => (&prospective.tally, true),
                Role::Candidate(candidate) => (&candidate.tally, false),
                _ => return,
            };
            match tally.0.get(&voter.id) {
                Some(Stance::Granted) => continue,
                Some(Stance::Rejected) if !pre_vote => continue,
                _ => {}
            }
            let (epoch, candidate, log_end) = (self.election.epoch, self.config.me.key, self.log.end());
            self.send(address, Request::Vote(Vote { epoch, candidate, voter: Some(voter), log_end, pre_vote }));
        }
    }

    pub(crate) fn on_ballot(&mut self, vote: &Vote, outcome: Outcome) -> bool {
        let Some(voter) = vote.voter.filter(|_| vote.epoch == self.election.epoch) else { return true };
        let tally = match &mut self.role {
            Role::Prospective(prospective) if vote.pre_vote => &mut prospective.tally,
            Role::Candidate(candidate) if !vote.pre_vote => &mut candidate.tally,
            _ => return true,
        };
        let stance = match outcome {
            Ok(Ok(Answer::Vote { granted: true })) => Stance::Granted,
            // Kafka 3.9 has no pre-vote, so only the real thing can tell what it thinks.
            Err(Failure::Unsupported) if vote.pre_vote => Stance::Granted,
            Ok(_) => Stance::Rejected,
            Err(Failure::Refused) => Stance::Down,
            Err(Failure::Unsupported | Failure::Other) => return false,
        };
        tally.0.insert(voter.id, stance);
        stance == Stance::Granted
    }

    pub(super) fn has_majority(&self, tally: &Tally) -> bool {
        tally.granted().filter(|id| self.voters().get(*id).is_some()).count() >= self.voters().majority()
    }

    /// Whether a majority is impossible without this many voters.
    pub(super) fn blocks_majority(&self, voters: usize) -> bool {
        voters + self.voters().majority() > self.voters().len()
    }
}
