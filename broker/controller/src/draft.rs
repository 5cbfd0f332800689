//! A decision in the making.

use std::sync::Arc;

use ottla_metadata::{MetadataImage, MetadataRecord, Partition};
use ottla_protocol::{PartitionId, TopicPartition};
use ottla_settings::NodeSettings;

use crate::Rejection;

#[derive(Debug)]
#[must_use]
pub struct Decision<T> {
    pub records: Vec<MetadataRecord>,
    /// Whether the records may go in several batches, because any prefix of them leaves the cluster safe.
    pub divisible: bool,
    pub reply: T,
}

/// Records, and a private image that shows them, so that each step of a decision sees the steps before it.
pub(crate) struct Draft<'a> {
    pub(crate) settings: &'a NodeSettings,
    pub(crate) image: MetadataImage,
    records: Vec<MetadataRecord>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(settings: &'a NodeSettings, image: &MetadataImage) -> Self {
        Self { settings, image: image.clone(), records: Vec::new() }
    }

    pub(crate) fn push(&mut self, record: impl Into<MetadataRecord>) {
        let record = record.into();
        // Every node would stop at such a record, so it must never reach the log.
        self.image.replay(&record).unwrap_or_else(|error| panic!("the controller decided on {record:?}: {error}"));
        self.image.advance_to(self.image.end_offset() + 1);
        self.records.push(record);
    }

    pub(crate) fn partition(&self, id: PartitionId) -> Result<&Arc<Partition>, Rejection> {
        self.image.topic(id.topic).ok_or(Rejection::UnknownTopicId(id.topic))?;
        self.image.partition(id).ok_or(Rejection::UnknownPartition(id.index))
    }

    pub(crate) fn partition_named(&self, name: &TopicPartition) -> Result<(PartitionId, &Arc<Partition>), Rejection> {
        let topic =
            self.image.topic_named(&name.topic).ok_or_else(|| Rejection::UnknownTopic(name.topic.to_string()))?;
        let id = PartitionId { topic: topic.id, index: name.index };
        Ok((id, self.partition(id)?))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub(crate) fn atomic<T>(self, reply: T) -> Decision<T> {
        Decision { records: self.records, divisible: false, reply }
    }

    pub(crate) fn divisible<T>(self, reply: T) -> Decision<T> {
        Decision { records: self.records, divisible: true, reply }
    }
}

impl<T> Decision<T> {
    /// The same reply with nothing written, for a request that only validates.
    pub fn dry_run_if(mut self, validate_only: bool) -> Self {
        if validate_only {
            self.records.clear();
        }
        self
    }
}
