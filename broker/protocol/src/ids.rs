//! Kafka's ids, epochs, offsets and times, as types that cannot be mixed up.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
pub use uuid::Uuid;

use crate::messages;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $int);

        impl $name {
            /// Reads a wire value, where a negative one means none.
            pub fn from_wire(value: $int) -> Option<Self> {
                (value >= 0).then_some(Self(value))
            }

            /// The wire value, where -1 means none.
            pub fn to_wire(value: Option<Self>) -> $int {
                value.map_or(-1, |value| value.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// A broker or controller.
    NodeId(i32);
    /// A record's place in its partition.
    Offset(i64);
    /// Rises with each change of a partition's leader, or of the quorum's.
    LeaderEpoch(i32);
    /// Rises with every change of a partition's leader, ISR or replicas.
    PartitionEpoch(i32);
    /// Names one registration of a broker: the offset of its record in the metadata log.
    BrokerEpoch(i64);
    ProducerId(i64);
    ProducerEpoch(i16);
    /// Wall-clock time, in milliseconds since 1970.
    Timestamp(i64);
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0 + records)
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0 - earlier.0
    }
}

impl Timestamp {
    /// The time since `earlier`, or zero if that is in the future.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl From<messages::BrokerId> for NodeId {
    fn from(id: messages::BrokerId) -> Self {
        Self(id.0)
    }
}

impl From<NodeId> for messages::BrokerId {
    fn from(id: NodeId) -> Self {
        Self(id.0)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an id: expected 16 bytes as 22 characters of URL-safe base64")]
pub struct IdError(String);

macro_rules! uuids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Uuid);

        impl $name {
            /// What the wire carries for "no id".
            pub const ZERO: Self = Self(Uuid::nil());

            /// Reads a wire value, where zero means none.
            pub fn from_wire(id: Uuid) -> Option<Self> {
                (!id.is_nil()).then_some(Self(id))
            }

            /// A new id from random bits. It is none of the reserved ones, and cannot be taken for a flag.
            pub fn from_random(bits: u128) -> Self {
                // The version bits rule out the reserved ids; a clear top bit rules out a leading dash.
                Self(uuid::Builder::from_random_bytes((bits >> 1).to_be_bytes()).into_uuid())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = IdError;

            fn from_str(text: &str) -> Result<Self, IdError> {
                let bytes = URL_SAFE_NO_PAD.decode(text).ok();
                bytes.and_then(|bytes| Uuid::from_slice(&bytes).ok()).map(Self).ok_or_else(|| IdError(text.to_owned()))
            }
        }
    )*};
}

uuids! {
    /// Tells a topic from an earlier one of the same name.
    TopicId;
    /// Tells a disk from an earlier one of the same node.
    DirectoryId;
    /// Tells a process from an earlier one of the same node.
    IncarnationId;
}

impl TopicId {
    pub const METADATA: Self = Self(Uuid::from_u128(1));
}

/// The reserved ids of KIP-858.
impl DirectoryId {
    /// Of a replica on a broker with several directories, until the broker says which it chose.
    pub const UNASSIGNED: Self = Self(Uuid::from_u128(1));
    /// Of a replica in a failed directory whose id is not known.
    pub const LOST: Self = Self(Uuid::from_u128(2));

    pub fn is_reserved(self) -> bool {
        self.0.as_u128() < 100
    }

    /// Whether this says nothing of where a replica is. Zero is from before replicas had directories.
    pub fn is_unknown(self) -> bool {
        self == Self::ZERO || self == Self::UNASSIGNED
    }
}

pub const METADATA_TOPIC: &str = "__cluster_metadata";
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// Whether a topic belongs to a coordinator, so that clients may read it but not write to it.
pub fn is_internal_topic(name: &str) -> bool {
    matches!(name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC | "__share_group_state")
}

/// A partition by its topic's name, as people and directories know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub index: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// A partition by its topic's id, which is its identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// A leader epoch, and the offset at which it ends (exclusive) in some log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_print_as_kafka_prints_them() {
        assert_eq!(TopicId::METADATA.to_string(), "AAAAAAAAAAAAAAAAAAAAAQ");
        assert_eq!("AAAAAAAAAAAAAAAAAAAAAQ".parse(), Ok(TopicId::METADATA));
        assert!("AAAA".parse::<TopicId>().is_err());
    }

    #[test]
    fn random_ids_are_neither_reserved_nor_flags() {
        assert!(DirectoryId::from_random(0).0.as_u128() >= 100);
        assert!(!DirectoryId::from_random(0xf8 << 120).to_string().starts_with('-'));
    }
}
