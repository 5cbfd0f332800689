//! What replicas say to each other, free of wire versions.

use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset};

use crate::{Endpoints, ReplicaKey, SnapshotId, Voter};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Vote(Vote),
    BeginEpoch(BeginEpoch),
    EndEpoch(EndEpoch),
    Fetch(Fetch),
    FetchSnapshot(FetchSnapshot),
    UpdateVoter(UpdateVoter),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vote {
    pub epoch: LeaderEpoch,
    pub candidate: ReplicaKey,
    /// Whom the candidate believes it is asking. Version 0 does not say.
    pub voter: Option<ReplicaKey>,
    pub log_end: EpochEnd,
    /// Only asks whether a vote in the next epoch would be granted.
    pub pre_vote: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BeginEpoch {
    pub epoch: LeaderEpoch,
    pub leader: NodeId,
    pub endpoints: Endpoints,
    pub voter: Option<ReplicaKey>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndEpoch {
    pub epoch: LeaderEpoch,
    pub leader: NodeId,
    pub endpoints: Endpoints,
    /// The other voters, longest log first.
    pub successors: Vec<ReplicaKey>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetch {
    pub epoch: LeaderEpoch,
    /// None for a reader that is no replica.
    pub replica: Option<ReplicaKey>,
    /// Also the acknowledgement: the sender has all before it on disk.
    pub log_end: EpochEnd,
    /// What the sender knows. If the leader knows better it answers at once (KIP-1166).
    pub high_watermark: Option<Offset>,
    pub max_wait: Duration,
    pub max_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchSnapshot {
    pub epoch: LeaderEpoch,
    pub replica: Option<ReplicaKey>,
    pub id: SnapshotId,
    pub position: u64,
    pub max_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpdateVoter {
    pub epoch: LeaderEpoch,
    pub voter: Voter,
}

/// The sender's epoch, and the leader that it knows in it. Every response carries this, so news travels with errors too.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub epoch: LeaderEpoch,
    pub leader: Option<NodeId>,
    pub endpoints: Endpoints,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub leadership: Leadership,
    pub answer: Result<Answer, ErrorCode>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Vote {
        granted: bool,
    },
    Records {
        batches: Bytes,
        log_start: Offset,
        /// None until the leader has committed in its own epoch.
        high_watermark: Option<Offset>,
    },
    /// The fetcher's log parts from the leader's at or before this point.
    Diverged(EpochEnd),
    /// The leader no longer has the records that the fetcher needs.
    Snapshot(SnapshotId),
    SnapshotChunk {
        id: SnapshotId,
        size: u64,
        position: u64,
        bytes: Bytes,
    },
}

/// Why a request got no [`Response`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The host is there and nothing listens, which proves that the process is gone.
    Refused,
    /// The peer is too old for this request.
    Unsupported,
    Other,
}
