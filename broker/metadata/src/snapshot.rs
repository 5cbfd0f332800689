//! The image as records again.

use crate::features::METADATA_VERSION;
use crate::records::{ClientQuotaRecord, ConfigRecord, FeatureLevelRecord, ProducerIdsRecord, TopicRecord};
use crate::{MetadataImage, MetadataRecord};

impl MetadataImage {
    /// The records that rebuild this image from nothing. Not for an image that is [`Self::in_transaction`].
    pub fn records(&self) -> impl Iterator<Item = MetadataRecord> {
        // Kafka wants the metadata version first, since it says how to read the rest.
        let version = self.features().filter(|(name, _)| *name == METADATA_VERSION);
        let features = version.chain(self.features().filter(|(name, _)| *name != METADATA_VERSION));
        let topics = self.topics().flat_map(|topic| {
            let partitions = self.partitions_of(topic.id).map(|(id, partition)| partition.to_record(id).into());
            std::iter::once(TopicRecord { name: topic.name.to_string(), topic_id: topic.id }.into()).chain(partitions)
        });
        let configs = self.configs.iter().flat_map(|(resource, configs)| {
            configs.iter().map(|(name, value)| ConfigRecord {
                resource_type: resource.kind,
                resource_name: resource.name.clone(),
                name: name.clone(),
                value: Some(value.clone()),
            })
        });
        let quotas = self.quotas.iter().map(|(entity, key, value)| ClientQuotaRecord {
            entity: entity.to_vec(),
            key: key.to_owned(),
            value,
            remove: false,
        });
        let producer_ids = (self.next_producer_id.0 > 0)
            .then(|| ProducerIdsRecord { next_producer_id: self.next_producer_id, ..Default::default() });

        features
            .map(|(name, level)| FeatureLevelRecord { name: name.to_owned(), level }.into())
            .chain(self.brokers().map(|broker| broker.clone().into()))
            .chain(self.controllers().map(|controller| controller.clone().into()))
            .chain(topics)
            .chain(configs.map(Into::into))
            .chain(quotas.map(Into::into))
            .chain(producer_ids.map(Into::into))
            .chain(self.acls.iter().map(|acl| acl.clone().into()))
            .chain(self.scram.values().map(|user| (**user).clone().into()))
            .chain(self.tokens.values().map(|token| (**token).clone().into()))
    }
}
