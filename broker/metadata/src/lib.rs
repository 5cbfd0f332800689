//! Cluster metadata: the records of `__cluster_metadata`, and the image that replaying them builds.
//!
//! Nothing here decides anything, or knows a clock, a socket or a file. Every record type of Kafka 4.4 is kept, used
//! or not, because Java nodes may load our snapshots.

pub mod acls;
mod changes;
pub mod features;
mod history;
mod image;
mod partition;
pub mod quotas;
pub mod records;
mod replay;
mod snapshot;

pub use changes::{Changes, PartitionChange};
pub use features::{Bootstrap, FeatureError, MetadataVersion};
pub use history::{History, ScramSession};
pub use image::{Broker, ConfigResource, Configs, Controller, MetadataImage, Topic, TopicsMark};
pub use partition::Partition;
pub use records::MetadataRecord;
pub use replay::ReplayError;

#[cfg(test)]
mod tests;
