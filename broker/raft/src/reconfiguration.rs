//! Changing who votes (KIP-853).
//!
//! One voter changes at a time, so any majority of the old set meets any majority of the new. A change applies as soon
//! as it is in a replica's log.

use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch, NodeId, Timestamp};
use ottla_records::ValidBatch;

use crate::history::Comparison;
use crate::{Answer, Election, History, Membership, Now, Raft, ReplicaKey, UpdateVoter, Voter, Voters, control};

/// More epochs than the lost voters can have gone through unseen, since only an election that may succeed takes one.
const RECOVERY_EPOCHS: i32 = 1000;

#[derive(Clone, Debug)]
pub enum Change {
    Add(Voter),
    Remove(ReplicaKey),
    /// Raises `kraft.version` to 1, which moves the voters from the settings into the log.
    MakeDynamic,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    #[error("this node does not lead the quorum")]
    NotLeader,
    #[error("an earlier change of the voters is not committed yet")]
    Pending,
    #[error("the voters are static: raise kraft.version to 1 first")]
    Static,
    #[error("node {0} is a voter already; to give it a new disk, remove it first")]
    Duplicate(NodeId),
    #[error("no voter has node id {0} and that directory id")]
    NotFound(NodeId),
    #[error("the last voter cannot be removed")]
    LastVoter,
    #[error("node {0} needs a directory id, a listener named {1} and support for the cluster's kraft.version")]
    Unfit(NodeId, String),
    #[error("node {0} has not caught up with the metadata log under that directory id")]
    Lagging(NodeId),
    #[error("too few of the remaining voters are running to make a majority")]
    NoMajority,
    #[error("voter {0} has not reported that it supports kraft.version 1")]
    Unreported(NodeId),
}

impl ChangeError {
    /// Whether the same change may succeed at the same leader in a moment.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Pending | Self::Lagging(_) | Self::NoMajority | Self::Unreported(_))
    }

    pub fn code(&self) -> ErrorCode {
        match self {
            Self::NotLeader => ErrorCode::NotLeaderOrFollower,
            Self::Pending | Self::Lagging(_) => ErrorCode::RequestTimedOut,
            Self::Static => ErrorCode::UnsupportedVersion,
            Self::Duplicate(_) => ErrorCode::DuplicateVoter,
            Self::NotFound(_) | Self::LastVoter => ErrorCode::VoterNotFound,
            Self::Unfit(..) | Self::NoMajority => ErrorCode::InvalidRequest,
            Self::Unreported(_) => ErrorCode::InvalidUpdateVersion,
        }
    }
}

impl Raft {
    /// Appends the change, and returns where it ends.
    pub fn change_voters(&mut self, now: Now, change: &Change) -> Result<EpochEnd, ChangeError> {
        self.now = now;
        let voters = self.voters_after(change)?;
        self.write_voters(voters);
        let end = self.log.end();
        self.advance();
        Ok(end)
    }

    /// The voters that `change` would leave, if it can be made now.
    pub fn voters_after(&self, change: &Change) -> Result<Voters, ChangeError> {
        self.check_settled()?;
        match change {
            Change::MakeDynamic if self.kraft_version() > 0 => Ok(self.voters().clone()),
            Change::MakeDynamic => {
                let reported = |id| self.reported_voter(id).filter(|voter| voter.kraft_versions.contains(&1)).cloned();
                self.voters()
                    .iter()
                    .map(|voter| reported(voter.key.id).ok_or(ChangeError::Unreported(voter.key.id)))
                    .collect()
            }
            _ if self.kraft_version() == 0 => Err(ChangeError::Static),
            Change::Add(voter) => match voter.key.id {
                id if self.voters().get(id).is_some() => Err(ChangeError::Duplicate(id)),
                id if !self.is_fit(voter) => Err(ChangeError::Unfit(id, self.config.listener.clone())),
                id if !self.keeps_up(voter.key) => Err(ChangeError::Lagging(id)),
                _ => Ok(self.voters().with(voter.clone())),
            },
            Change::Remove(key) => {
                self.voters().find(*key).ok_or(ChangeError::NotFound(key.id))?;
                let rest: Voters = self.voters().iter().filter(|voter| voter.key.id != key.id).cloned().collect();
                // A change that could never commit could never be undone either.
                match rest.iter().filter(|voter| self.keeps_up(voter.key)).count() {
                    _ if rest.is_empty() => Err(ChangeError::LastVoter),
                    running if running < rest.majority() => Err(ChangeError::NoMajority),
                    _ => Ok(rest),
                }
            }
        }
    }

    /// Whether the records that an append left ending at `end` are committed, whoever leads by now.
    pub fn has_committed(&self, end: EpochEnd) -> bool {
        end.offset <= self.committed && matches!(self.log.compare(end), Comparison::Prefix)
    }

    /// A new leader cannot know that no change of its predecessor is open until it has committed in its own epoch.
    fn check_settled(&self) -> Result<(), ChangeError> {
        self.epoch_start().ok_or(ChangeError::NotLeader)?;
        if self.vouched_high_watermark() < Some(self.log.membership_end()) { Err(ChangeError::Pending) } else { Ok(()) }
    }

    fn is_fit(&self, voter: &Voter) -> bool {
        voter.endpoints.contains_key(&self.config.listener)
            && voter.key.directory.is_some()
            && voter.kraft_versions.contains(&self.kraft_version())
    }

    pub(crate) fn on_update_voter(&mut self, UpdateVoter { epoch, voter }: UpdateVoter) -> Result<Answer, ErrorCode> {
        self.check_leading(epoch)?;
        if !self.is_fit(&voter) {
            return Err(ErrorCode::InvalidRequest);
        }
        let listed = self.voters().find(voter.key).ok_or(ErrorCode::VoterNotFound)?;
        self.check_settled().map_err(|error| error.code())?;
        if self.kraft_version() == 0 {
            self.note_report(voter);
        } else if *listed != voter {
            self.write_voters(self.voters().with(voter));
        }
        Ok(Answer::Done)
    }

    /// Whether the latest change removed us, and may yet need us: if it reached no other voter, only we can be elected
    /// to finish it (Ongaro's thesis, §4.2.2).
    pub(crate) fn is_leaving(&self) -> bool {
        let was_voter = self.log.previous_voters().is_some_and(|voters| voters.find(self.config.me.key).is_some());
        was_voter
            && !self.is_voter()
            && !self.config.me.endpoints.is_empty()
            && self.committed < self.log.membership_end()
    }
}

/// The batch that makes `survivor` the only voter of a quorum that has lost its majority for good.
///
/// This steps outside the protocol. Nothing but the leap in epoch sets the new quorum apart from the old one.
pub fn sole_voter_batch(now: Timestamp, log: &History, election: Election, survivor: Voter) -> ValidBatch<'static> {
    let (id, voters) = (survivor.key.id, Voters::from_iter([survivor]));
    let membership = Membership { kraft_version: 1, voters: Some(voters.clone()) };
    let mut batch = control::leader_change(now, id, &voters, &[id], Some(&membership));
    let epoch = election.epoch.max(log.end().epoch).0.saturating_add(RECOVERY_EPOCHS);
    batch.stamp(log.end().offset, LeaderEpoch(epoch));
    batch
}
