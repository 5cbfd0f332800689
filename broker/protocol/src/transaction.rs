//! What a transaction's coordinator and its partitions both speak of (KIP-98).

use crate::{LeaderEpoch, ProducerEpoch, ProducerId};

/// One incarnation of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
}

impl Producer {
    pub fn new(id: i64, epoch: i16) -> Self {
        Self { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
    }
}

/// The numbers are the types of the control records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Abort = 0,
    Commit = 1,
}

impl Outcome {
    pub fn from_wire(committed: bool) -> Self {
        if committed { Self::Commit } else { Self::Abort }
    }
}

/// The two ways to run a transaction. A client shows which it follows by the versions of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The producer announces each partition to the coordinator, and keeps its epoch.
    V1,
    /// Partitions announce themselves, and every transaction has an epoch of its own (KIP-890).
    V2,
}

impl Protocol {
    /// From a level of `transaction.version`.
    pub fn at_level(level: i16) -> Self {
        Self::v2_if(level >= 2)
    }

    pub fn v2_if(condition: bool) -> Self {
        if condition { Self::V2 } else { Self::V1 }
    }

    /// The lowest level of `transaction.version` that has it.
    pub fn level(self) -> i16 {
        match self {
            Self::V1 => 0,
            Self::V2 => 2,
        }
    }
}

/// Ends a producer's transaction in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: Producer,
    pub outcome: Outcome,
    /// The leader epoch of the coordinator's partition, by which a deposed coordinator is known.
    pub coordinator_epoch: LeaderEpoch,
}
