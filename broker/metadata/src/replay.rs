//! What each record does to the image.

use std::sync::Arc;

use imbl::Vector;
use ottla_protocol::{BrokerEpoch, NodeId, Offset, PartitionId, TopicId};

use crate::records::{ConfigRecord, PartitionChangeRecord, PartitionRecord, TopicRecord};
use crate::{Broker, ConfigResource, MetadataImage, MetadataRecord, Partition, Topic};

/// A record that cannot follow those before it. The log is damaged, or its writer is at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("a record names broker {0} in epoch {1}, which is not registered")]
    UnknownBroker(NodeId, BrokerEpoch),
    #[error("a record names topic {0}, which does not exist")]
    UnknownTopic(TopicId),
    #[error("a record names partition {} of topic {}, which does not exist", .0.index, .0.topic)]
    UnknownPartition(PartitionId),
    #[error("a record creates topic {0}, which exists")]
    TopicExists(String),
    #[error("a transaction begins inside another, or ends without having begun")]
    Transaction,
}

impl MetadataImage {
    /// Notes that everything below `end_offset` has been replayed, the quorum's own records included.
    pub fn advance_to(&mut self, end_offset: Offset) {
        self.end_offset = end_offset;
    }

    /// Applies the next record of the log or of a snapshot. The offset moves only with [`Self::advance_to`].
    pub fn replay(&mut self, record: &MetadataRecord) -> Result<(), ReplayError> {
        match (&mut self.transaction, record) {
            (None, MetadataRecord::BeginTransaction(_)) => self.transaction = Some(Vector::new()),
            (None, _) => self.apply(record)?,
            (Some(_), MetadataRecord::BeginTransaction(_)) => return Err(ReplayError::Transaction),
            (Some(_), MetadataRecord::AbortTransaction(_)) => self.transaction = None,
            (Some(_), MetadataRecord::EndTransaction(_)) => {
                self.transaction.take().iter().flatten().try_for_each(|record| self.apply(record))?;
            }
            (Some(held), _) => held.push_back(record.clone()),
        }
        Ok(())
    }

    fn apply(&mut self, record: &MetadataRecord) -> Result<(), ReplayError> {
        use MetadataRecord as R;
        match record {
            R::RegisterBroker(broker) => drop(self.brokers.insert(broker.id, Arc::new(broker.clone()))),
            R::UnregisterBroker(broker) => drop(self.brokers.remove(&broker.id)),
            R::FenceBroker(broker) => self.broker_mut(broker.id, broker.epoch)?.fenced = true,
            R::UnfenceBroker(broker) => self.broker_mut(broker.id, broker.epoch)?.fenced = false,
            R::BrokerRegistrationChange(change) => {
                let broker = self.broker_mut(change.id, change.epoch)?;
                change.fenced.apply(&mut broker.fenced);
                change.in_controlled_shutdown.apply(&mut broker.in_controlled_shutdown);
                if !change.log_dirs.is_empty() {
                    broker.log_dirs.clone_from(&change.log_dirs);
                }
                if change.cordoned_log_dirs.is_some() {
                    broker.cordoned_log_dirs.clone_from(&change.cordoned_log_dirs);
                }
            }
            R::RegisterController(node) => drop(self.controllers.insert(node.id, Arc::new(node.clone()))),
            R::UnregisterController(node) => drop(self.controllers.remove(&node.id)),

            R::Topic(topic) => self.add_topic(topic)?,
            R::RemoveTopic(topic) => self.remove_topic(topic.topic_id)?,
            R::Partition(partition) => self.add_partition(partition)?,
            R::PartitionChange(change) => {
                self.change_partition(PartitionId { topic: change.topic_id, index: change.index }, change)?;
            }
            R::ClearElr(clear) => self.clear_elr(&clear.topic_name)?,

            R::Config(config) => self.set_config(config),
            R::FeatureLevel(feature) if feature.level == 0 => drop(self.features.remove(&feature.name)),
            R::FeatureLevel(feature) => drop(self.features.insert(feature.name.clone(), feature.level)),
            R::ClientQuota(quota) => self.quotas.apply(quota),
            R::ProducerIds(block) => self.next_producer_id = block.next_producer_id,

            R::AccessControlEntry(acl) => self.acls.insert(acl),
            R::RemoveAccessControlEntry(acl) => self.acls.remove(acl.id),
            R::UserScramCredential(user) => {
                let key = (user.name.clone(), user.mechanism);
                if let Some(previous) = self.scram.insert(key.clone(), Arc::new(user.clone())) {
                    self.history.first_scram_credentials.entry(key).or_insert(previous);
                }
            }
            R::RemoveUserScramCredential(user) => {
                let key = (user.name.clone(), user.mechanism);
                self.scram.remove(&key);
                self.history.first_scram_credentials.remove(&key);
            }
            R::DelegationToken(token) => drop(self.tokens.insert(token.token_id.clone(), Arc::new(token.clone()))),
            R::RemoveDelegationToken(token) => drop(self.tokens.remove(&token.token_id)),

            R::NoOp(_) | R::ZkMigrationState(_) => {}
            R::BeginTransaction(_) | R::EndTransaction(_) | R::AbortTransaction(_) => {
                return Err(ReplayError::Transaction);
            }
        }
        Ok(())
    }

    fn broker_mut(&mut self, id: NodeId, epoch: BrokerEpoch) -> Result<&mut Broker, ReplayError> {
        let broker = self.brokers.get_mut(&id).filter(|broker| broker.epoch == epoch);
        broker.map(Arc::make_mut).ok_or(ReplayError::UnknownBroker(id, epoch))
    }

    fn add_topic(&mut self, record: &TopicRecord) -> Result<(), ReplayError> {
        if self.topic_ids.contains_key(record.name.as_str()) || self.topics.contains_key(&record.topic_id) {
            return Err(ReplayError::TopicExists(record.name.clone()));
        }
        let topic = Topic { id: record.topic_id, name: record.name.as_str().into(), partition_count: 0 };
        self.topic_ids.insert(topic.name.clone(), topic.id);
        self.topics.insert(topic.id, topic);
        Ok(())
    }

    fn remove_topic(&mut self, id: TopicId) -> Result<(), ReplayError> {
        let topic = self.topics.remove(&id).ok_or(ReplayError::UnknownTopic(id))?;
        self.topic_ids.remove(&topic.name);
        self.configs.remove(&ConfigResource::topic(&topic.name));
        let partitions: Vec<_> = self.partitions_of(id).map(|(partition, _)| partition).collect();
        partitions.iter().for_each(|partition| _ = self.partitions.remove(partition));
        self.history.record_deletion(id, &partitions);
        Ok(())
    }

    fn add_partition(&mut self, record: &PartitionRecord) -> Result<(), ReplayError> {
        let id = PartitionId { topic: record.topic_id, index: record.index };
        if id.index < 0 {
            return Err(ReplayError::UnknownPartition(id));
        }
        let topic = self.topics.get_mut(&id.topic).ok_or(ReplayError::UnknownTopic(id.topic))?;
        let partition = Partition::from_record(record);
        if partition.recovering {
            self.history.record_unclean_election(id, partition.leader_epoch);
        }
        if self.partitions.insert(id, Arc::new(partition)).is_none() {
            topic.partition_count += 1;
        }
        Ok(())
    }

    fn change_partition(&mut self, id: PartitionId, change: &PartitionChangeRecord) -> Result<(), ReplayError> {
        let partition = self.partitions.get_mut(&id).ok_or(ReplayError::UnknownPartition(id))?;
        Arc::make_mut(partition).apply(change);
        if partition.recovering {
            self.history.record_unclean_election(id, partition.leader_epoch);
        }
        Ok(())
    }

    fn clear_elr(&mut self, topic: &str) -> Result<(), ReplayError> {
        let has_elr = |(id, partition): (PartitionId, &Arc<Partition>)| {
            (!partition.elr.is_empty() || !partition.last_known_elr.is_empty()).then_some(id)
        };
        let affected: Vec<_> = match self.topic_named(topic) {
            Some(topic) => self.partitions_of(topic.id).filter_map(has_elr).collect(),
            None if topic.is_empty() => self.partitions().filter_map(has_elr).collect(),
            None => Vec::new(),
        };
        let clear = PartitionChangeRecord {
            eligible_leader_replicas: Some(Vec::new()),
            last_known_elr: Some(Vec::new()),
            ..Default::default()
        };
        affected.into_iter().try_for_each(|id| self.change_partition(id, &clear))
    }

    fn set_config(&mut self, record: &ConfigRecord) {
        let resource = ConfigResource { kind: record.resource_type, name: record.resource_name.clone() };
        let configs = Arc::make_mut(self.configs.entry(resource.clone()).or_default());
        match &record.value {
            Some(value) => configs.insert(record.name.clone(), value.clone()),
            None => configs.remove(&record.name),
        };
        if configs.is_empty() {
            self.configs.remove(&resource);
        }
    }
}
