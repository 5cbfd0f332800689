//! Changes of the voter set: carrying one out as the leader, and asking for one's own.

use std::time::Duration;

use ottla_client::ClientError;
use ottla_metadata::features::KRAFT_VERSION;
use ottla_protocol::{Address, ErrorCode};
use ottla_raft::{Change, ChangeError, Voter};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Quorum, rpc};

/// What holds a change up, such as an observer's progress, shows in no status.
const POLL: Duration = Duration::from_millis(10);
const JOIN_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub(crate) enum VoterError {
    #[error(transparent)]
    Refused(#[from] ChangeError),
    #[error("the new voter does not answer at {0}: {1}")]
    Unreachable(Address, ClientError),
    #[error("the change was not committed in time, but may still be")]
    Uncommitted,
    #[error("the request is for another cluster")]
    OtherCluster,
    #[error("a voter is named by a node id and a directory id, and has a few listeners with short names")]
    Malformed,
}

impl VoterError {
    pub(crate) fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(error) => error.code(),
            Self::Unreachable(..) | Self::Uncommitted => ErrorCode::RequestTimedOut,
            Self::OtherCluster => ErrorCode::InconsistentClusterId,
            Self::Malformed => ErrorCode::InvalidRequest,
        }
    }
}

impl Quorum {
    /// Whether the voters could be moved into the log now.
    pub(crate) fn check_dynamic(&self) -> Result<(), ChangeError> {
        self.0.inspect(|raft| raft.voters_after(&Change::MakeDynamic)).map(drop)
    }

    /// Moves the voters into the log. That is committed with whatever is appended next.
    pub(crate) fn make_dynamic(&self) -> Result<(), ChangeError> {
        self.0.update(|raft, now| raft.change_voters(now, &Change::MakeDynamic)).map(drop)
    }

    /// Asks the newcomer what it supports, which also shows that the other voters will be able to reach it.
    pub(super) async fn examine(&self, mut voter: Voter) -> Result<Voter, VoterError> {
        match self.0.inspect(|raft| raft.voters_after(&Change::Add(voter.clone()))) {
            Err(error) if !error.may_pass() => return Err(error.into()),
            _ => {}
        }
        let address = voter.endpoints.get(self.0.listener()).ok_or(VoterError::Malformed)?;
        let connection =
            self.0.connect(address).await.map_err(|error| VoterError::Unreachable(address.clone(), error))?;
        let levels =
            connection.api_versions().supported_features.iter().find(|range| range.name.as_str() == KRAFT_VERSION);
        voter.kraft_versions = levels.map_or(0..=0, |range| range.min_version..=range.max_version);
        Ok(voter)
    }

    /// Makes the change as soon as it is safe, within `timeout`.
    pub(super) async fn change(&self, change: Change, timeout: Duration, await_commit: bool) -> Result<(), VoterError> {
        let deadline = Instant::now() + timeout;
        let end = loop {
            match self.0.update(|raft, now| raft.change_voters(now, &change)) {
                Err(error) if error.may_pass() && Instant::now() < deadline => sleep(POLL).await,
                outcome => break outcome?,
            }
        };
        tracing::info!(?change, "changing the voters");
        // A leader that removes itself resigns as the change commits, so it is the log that tells.
        let mut status = self.status();
        while await_commit && !self.0.inspect(|raft| raft.has_committed(end)) {
            let patience = deadline.max(Instant::now() + self.0.settings.quorum.request_timeout);
            if status.borrow_and_update().epoch > end.epoch {
                return Err(ChangeError::NotLeader.into());
            }
            timeout_at(patience, status.changed()).await.map_err(|_| VoterError::Uncommitted)?.ok();
        }
        Ok(())
    }

    /// Asks to be a voter, in place of an earlier disk of this node if need be. It ends with that, so that a voter
    /// which is removed later stays removed.
    pub(super) async fn join(self, me: Voter) {
        let (mut status, mut reported) = (self.status(), None);
        loop {
            let ready = status.wait_for(|status| status.caught_up && status.kraft_version > 0).await;
            let Ok((leader, listed)) = ready
                .map(|status| (status.leader_address.clone(), status.voters.get(me.key.id).map(|voter| voter.key)))
            else {
                return;
            };
            if listed == Some(me.key) {
                return;
            }
            if let Some(leader) = leader {
                let outcome = rpc::change_voters::send(&self.0, &leader, &me, listed).await;
                let trouble = outcome.err().map(|error| error.to_string());
                if let Some(trouble) = trouble.as_ref().filter(|_| trouble != reported) {
                    tracing::info!("waiting to become a voter: {trouble}");
                }
                reported = trouble;
            }
            sleep(JOIN_PAUSE).await;
        }
    }
}
