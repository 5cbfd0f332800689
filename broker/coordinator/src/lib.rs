//! Consumer group membership and committed offsets, and in [`transaction`] the coordinator of transactions.
//!
//! A [`Shard`] holds the groups of one partition of `__consumer_offsets`. It decides, hands the resulting records to
//! the [`Journal`], and replays them once that has taken them. So it runs ahead of replication, and whoever drives it
//! holds each reply until the journal is committed as far as it was written.
//!
//! Invariant: no clock, socket, file or hash-order iteration here, so equal inputs give equal records.

mod classic;
mod consumer;
mod context;
mod group;
mod offsets;
mod pattern;
mod pending;
pub mod records;
mod shard;
pub mod transaction;

pub use classic::{Caller, INVITED_MAX, Join, JoinError, Joined, JoinedMember, Sync, Synced};
pub use consumer::records::Protocol;
pub use consumer::{Beat, ConsumerDescription, ConsumerMemberDescription, Heartbeat, Partitions, Refusal, by_topic};
pub use context::{Config, Context, Journal, Reply, Ticket};
pub use group::{Description, Listing, MemberDescription};
pub use pattern::compile_pattern;
pub use records::{CommittedOffset, Record};
pub use shard::{GROUPS_MAX, Shard};

/// The partition of `__consumer_offsets` that holds a group. Every broker of a cluster must agree on it.
pub fn partition_for(group: &str, partitions: i32) -> i32 {
    // Java's `String.hashCode`, and Kafka's absolute value, which is zero for the one number that has none.
    let hash = group.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}
