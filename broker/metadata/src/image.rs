//! The cluster as of one offset of the metadata log.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, Vector};
use ottla_protocol::{NodeId, Offset, PartitionId, ProducerId, TopicId, TopicPartition};

use crate::acls::Acls;
use crate::features::{self, FeatureError};
use crate::quotas::Quotas;
use crate::records::{
    DelegationTokenRecord, Endpoint, RegisterBrokerRecord, RegisterControllerRecord, UserScramCredentialRecord,
};
use crate::{History, MetadataRecord, MetadataVersion, Partition};

/// A broker's registration, with later changes applied.
pub type Broker = RegisterBrokerRecord;
pub type Controller = RegisterControllerRecord;
/// The settings that were given to one resource while the cluster ran.
pub type Configs = BTreeMap<String, String>;

impl Broker {
    /// Whether it may lead, or join an ISR (KIP-841).
    pub fn is_active(&self) -> bool {
        !self.fenced && !self.in_controlled_shutdown
    }

    /// Whether its replica of `partition` is in a directory that works (KIP-858).
    pub fn has_online(&self, partition: &Partition) -> bool {
        partition
            .directory(self.id)
            .is_none_or(|directory| directory.is_unknown() || self.log_dirs.contains(&directory))
    }

    /// Whether it asks to be given no new replicas (KIP-1066).
    pub fn is_cordoned(&self) -> bool {
        let cordoned = self.cordoned_log_dirs.as_deref().unwrap_or_default();
        self.log_dirs.iter().all(|directory| cordoned.contains(directory))
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.name == listener)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partition_count: i32,
}

/// Stands for the topics of one image, their sizes and who may see them, to tell at no cost that a later image has the same.
#[derive(Clone, Debug)]
pub struct TopicsMark(OrdMap<TopicId, Topic>, Acls);

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConfigResource {
    /// Kafka's resource type. That of client metrics is kept as well, though nothing here reads it.
    pub kind: i8,
    pub name: String,
}

impl ConfigResource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
    pub const GROUP: i8 = 32;

    pub fn topic(name: &str) -> Self {
        Self { kind: Self::TOPIC, name: name.to_owned() }
    }

    pub fn broker(id: NodeId) -> Self {
        Self { kind: Self::BROKER, name: id.to_string() }
    }

    pub fn group(id: &str) -> Self {
        Self { kind: Self::GROUP, name: id.to_owned() }
    }

    /// The defaults of all brokers.
    pub fn cluster() -> Self {
        Self { kind: Self::BROKER, name: String::new() }
    }
}

/// A clone costs a few reference counts, and shares with the original all that neither changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MetadataImage {
    pub(crate) end_offset: Offset,
    /// The records of an open transaction (KIP-868), which show only once it ends.
    pub(crate) transaction: Option<Vector<MetadataRecord>>,
    pub(crate) features: OrdMap<String, i16>,
    pub(crate) brokers: OrdMap<NodeId, Arc<Broker>>,
    pub(crate) controllers: OrdMap<NodeId, Arc<Controller>>,
    pub(crate) topics: OrdMap<TopicId, Topic>,
    pub(crate) topic_ids: OrdMap<Arc<str>, TopicId>,
    pub(crate) partitions: OrdMap<PartitionId, Arc<Partition>>,
    pub(crate) configs: OrdMap<ConfigResource, Arc<Configs>>,
    pub(crate) next_producer_id: ProducerId,
    pub(crate) quotas: Quotas,
    pub(crate) acls: Acls,
    pub(crate) scram: OrdMap<(String, i8), Arc<UserScramCredentialRecord>>,
    pub(crate) tokens: OrdMap<String, Arc<DelegationTokenRecord>>,
    pub(crate) history: History,
}

impl MetadataImage {
    /// The offset of the first record that this image does not reflect.
    pub fn end_offset(&self) -> Offset {
        self.end_offset
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// Whether a transaction is open. No snapshot may be taken then, since it would lose the transaction's start.
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// None until the first controller has written the bootstrap records.
    pub fn metadata_version(&self) -> Option<MetadataVersion> {
        self.features.get(features::METADATA_VERSION).copied().map(MetadataVersion)
    }

    /// The finalized features that are on.
    pub fn features(&self) -> impl Iterator<Item = (&str, i16)> {
        self.features.iter().map(|(name, level)| (name.as_str(), *level))
    }

    /// Zero if the feature is off.
    pub fn feature_level(&self, name: &str) -> i16 {
        self.features.get(name).copied().unwrap_or(0)
    }

    pub fn elr_enabled(&self) -> bool {
        self.features.contains_key(features::ELR_VERSION)
    }

    /// Whether this build can serve a cluster with these features.
    pub fn check_features(&self) -> Result<(), FeatureError> {
        self.features().try_for_each(|(name, level)| features::check_supported(name, level))
    }

    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.brokers.get(&id).map(Arc::as_ref)
    }

    /// The broker, if its replica of `partition` may lead or be in the ISR.
    pub fn eligible(&self, partition: &Partition, replica: NodeId) -> Option<&Broker> {
        self.broker(replica).filter(|broker| broker.is_active() && broker.has_online(partition))
    }

    /// Fenced ones too, by id.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(Arc::as_ref)
    }

    pub fn controller(&self, id: NodeId) -> Option<&Controller> {
        self.controllers.get(&id).map(Arc::as_ref)
    }

    pub fn controllers(&self) -> impl Iterator<Item = &Controller> {
        self.controllers.values().map(Arc::as_ref)
    }

    pub fn topic(&self, id: TopicId) -> Option<&Topic> {
        self.topics.get(&id)
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topic(*self.topic_ids.get(name)?)
    }

    /// By name.
    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topic_ids.values().map(|id| &self.topics[id])
    }

    pub fn mark_topics(&self) -> TopicsMark {
        TopicsMark(self.topics.clone(), self.acls.clone())
    }

    /// May be false although they are equal, but is never true if they are not.
    pub fn has_topics_of(&self, mark: &TopicsMark) -> bool {
        self.topics.ptr_eq(&mark.0) && self.acls.is(&mark.1)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        self.partitions.get(&id)
    }

    pub fn partition_named(&self, topic: &str, index: i32) -> Option<(PartitionId, &Arc<Partition>)> {
        let id = PartitionId { topic: *self.topic_ids.get(topic)?, index };
        Some((id, self.partition(id)?))
    }

    pub fn name_of(&self, id: PartitionId) -> Option<TopicPartition> {
        self.topic(id.topic).map(|topic| TopicPartition::new(topic.name.clone(), id.index))
    }

    /// Of every topic.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = (PartitionId, &Arc<Partition>)> {
        self.partitions.iter().map(|(id, partition)| (*id, partition))
    }

    /// By index.
    pub fn partitions_of(&self, topic: TopicId) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        let all = PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX };
        self.partitions.range(all).map(|(id, partition)| (*id, partition))
    }

    pub fn configs(&self, resource: &ConfigResource) -> &Configs {
        static NONE: Configs = Configs::new();
        self.configs.get(resource).map_or(&NONE, Arc::as_ref)
    }

    /// The resources that have settings of their own.
    pub fn configured(&self) -> impl Iterator<Item = &ConfigResource> {
        self.configs.keys()
    }

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub fn scram_credential(&self, user: &str, mechanism: i8) -> Option<&UserScramCredentialRecord> {
        self.scram.get(&(user.to_owned(), mechanism)).map(Arc::as_ref)
    }

    /// By user.
    pub fn scram_credentials(&self) -> impl Iterator<Item = &UserScramCredentialRecord> {
        self.scram.values().map(Arc::as_ref)
    }

    pub fn delegation_tokens(&self) -> usize {
        self.tokens.len()
    }

    /// The first producer id that no broker has been given.
    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }
}
