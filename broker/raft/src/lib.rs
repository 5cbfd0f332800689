//! KRaft: Kafka's pull-based Raft (KIP-595), with snapshots (KIP-630), dynamic voters (KIP-853) and pre-vote (KIP-996).
//!
//! A [`Raft`] is one replica, voter or observer. It is given the time and [`Input`]s and returns [`Effect`]s. It keeps
//! the shape of the log but none of its bytes, and it does not look inside metadata records.
//!
//! Invariant: no clock, socket, file or hash-order iteration here, so equal inputs give equal effects.

mod control;
mod history;
mod links;
mod message;
mod reconfiguration;
mod repair;
mod replica;
mod role;
pub mod snapshot;
mod voters;

pub use control::Corrupt;
pub use history::History;
pub use message::*;
pub use reconfiguration::{Change, ChangeError, sole_voter_batch};
pub use repair::UNKNOWN_END;
pub use replica::{Config, Deposed, Effect, Election, Input, Now, Raft, Ticket, Timeouts};
pub use role::leader::{Description, ReplicaReport};
pub use snapshot::SnapshotId;
pub use voters::{Endpoints, KRAFT_VERSIONS, Membership, ReplicaKey, Voter, Voters};
