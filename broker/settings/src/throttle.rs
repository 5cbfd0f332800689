//! Replication throttles (KIP-73): a topic says which replicas, and a broker says how fast.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use ottla_metadata::MetadataImage;
use ottla_protocol::NodeId;

use crate::NodeSettings;
use crate::definition::items;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    /// Each is a partition's index and a broker.
    Listed(BTreeSet<(i32, NodeId)>),
}

/// Bytes a second, for all of a broker's throttled replicas together. None is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThrottleRates {
    pub leader: Option<u64>,
    pub follower: Option<u64>,
    /// Between the broker's own directories.
    pub moves: Option<u64>,
}

impl ThrottledReplicas {
    pub fn covers(&self, partition: i32, broker: NodeId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(replicas) => replicas.contains(&(partition, broker)),
        }
    }
}

impl FromStr for ThrottledReplicas {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        if items(text).eq(["*"]) {
            return Ok(Self::All);
        }
        let number = |text: &str| text.parse().ok().filter(|number| *number >= 0);
        let replicas = items(text).map(|item| {
            let (partition, broker) = item.split_once(':')?;
            Some((number(partition)?, NodeId(number(broker)?)))
        });
        replicas.collect::<Option<_>>().map(Self::Listed).ok_or(())
    }
}

impl fmt::Display for ThrottledReplicas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Listed(replicas) = self else { return f.write_str("*") };
        let entries: Vec<_> = replicas.iter().map(|(partition, broker)| format!("{partition}:{broker}")).collect();
        f.write_str(&entries.join(","))
    }
}

impl NodeSettings {
    pub fn throttle_rates(&self, image: &MetadataImage) -> ThrottleRates {
        let rate = |key| Some(self.current(image, key)).filter(|&rate| rate < i64::MAX as u64);
        ThrottleRates {
            leader: rate("leader.replication.throttled.rate"),
            follower: rate("follower.replication.throttled.rate"),
            moves: rate("replica.alter.log.dirs.io.max.bytes.per.second"),
        }
    }
}
