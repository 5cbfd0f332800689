//! Topics: where their partitions are, and making, growing and deleting them.

use std::collections::BTreeMap;

use ottla_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use ottla_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ottla_protocol::messages::delete_topics_request::DeleteTopicState;
use ottla_protocol::messages::metadata_request::MetadataRequestTopic;
use ottla_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};
use ottla_protocol::{ErrorCode, NodeId, TopicId, TopicPartition, from_code, text};

use super::{Outcome, address_of, check, in_order, node_ids, topic_name};
use crate::{Address, Connection};

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    /// Those that are not fenced.
    pub brokers: BTreeMap<NodeId, Address>,
    pub topics: BTreeMap<String, Topic>,
    /// The topics that were asked for by name, and are not described.
    pub refused: BTreeMap<String, ErrorCode>,
}

#[derive(Clone, Debug)]
pub struct Topic {
    pub id: TopicId,
    pub is_internal: bool,
    /// By index.
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Debug)]
pub struct Partition {
    pub leader: Option<NodeId>,
    /// While it moves, both the old and the new.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
}

#[derive(Clone, Debug)]
pub struct NewTopic {
    pub name: String,
    /// `None` here and in the next takes the cluster's default.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub settings: BTreeMap<String, String>,
}

impl Metadata {
    pub fn partition(&self, partition: &TopicPartition) -> Option<&Partition> {
        self.topics.get(&*partition.topic)?.partitions.get(usize::try_from(partition.index).ok()?)
    }

    /// By topic and index.
    pub fn partitions(&self) -> impl Iterator<Item = (TopicPartition, &Partition)> {
        self.topics.iter().flat_map(|(name, topic)| {
            let name = std::sync::Arc::<str>::from(name.as_str());
            (0..).zip(&topic.partitions).map(move |(index, it)| (TopicPartition::new(name.clone(), index), it))
        })
    }

    pub fn leader_address(&self, partition: &TopicPartition) -> Option<&Address> {
        self.brokers.get(&self.partition(partition)?.leader?)
    }
}

impl Connection {
    /// Describes these topics, or all. It creates none.
    pub async fn metadata(&mut self, topics: Option<&[String]>) -> Outcome<Metadata> {
        let named = |name: &String| MetadataRequestTopic::default().with_name(Some(topic_name(name)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.send(&request).await?;
        from_code(response.error_code)?;
        let brokers =
            response.brokers.iter().map(|broker| (broker.node_id.into(), address_of(&broker.host, broker.port)));
        let mut metadata = Metadata { brokers: brokers.collect(), ..Metadata::default() };
        for mut topic in response.topics {
            let Some(name) = topic.name.map(|name| name.to_string()) else { continue };
            if let Err(code) = from_code(topic.error_code) {
                metadata.refused.insert(name, code);
                continue;
            }
            topic.partitions.sort_by_key(|partition| partition.partition_index);
            let partitions = topic.partitions.iter().map(|partition| Partition {
                leader: NodeId::from_wire(partition.leader_id.0),
                replicas: node_ids(&partition.replica_nodes),
                isr: node_ids(&partition.isr_nodes),
            });
            let (id, is_internal) = (TopicId(topic.topic_id), topic.is_internal);
            metadata.topics.insert(name, Topic { id, is_internal, partitions: partitions.collect() });
        }
        Ok(metadata)
    }

    pub async fn create_topics(&mut self, topics: &[NewTopic]) -> Outcome<Vec<Outcome>> {
        let creatable = topics.iter().map(|topic| {
            let settings = topic
                .settings
                .iter()
                .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
            CreatableTopic::default()
                .with_name(topic_name(&topic.name))
                .with_num_partitions(topic.partitions.unwrap_or(-1))
                .with_replication_factor(topic.replication_factor.unwrap_or(-1))
                .with_configs(settings.collect())
        });
        let request =
            CreateTopicsRequest::default().with_timeout_ms(self.allowance_ms()).with_topics(creatable.collect());
        let results = self.send(&request).await?.topics;
        let outcomes = results.iter().map(|it| (it.name.as_str(), check(it.error_code, &it.error_message)));
        Ok(in_order(topics.iter().map(|topic| topic.name.as_str()), outcomes))
    }

    /// Raises each topic's number of partitions to the one given.
    pub async fn grow_topics(&mut self, topics: &[(String, i32)]) -> Outcome<Vec<Outcome>> {
        let grown = topics.iter().map(|(name, total)| {
            CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(*total).with_assignments(None)
        });
        let request =
            CreatePartitionsRequest::default().with_timeout_ms(self.allowance_ms()).with_topics(grown.collect());
        let results = self.send(&request).await?.results;
        let outcomes = results.iter().map(|it| (it.name.as_str(), check(it.error_code, &it.error_message)));
        Ok(in_order(topics.iter().map(|(name, _)| name.as_str()), outcomes))
    }

    /// By id, so that a new topic of the same name is never hit.
    pub async fn delete_topics(&mut self, topics: &[TopicId]) -> Outcome<Vec<Outcome>> {
        let doomed = topics.iter().map(|id| DeleteTopicState::default().with_name(None).with_topic_id(id.0));
        let request = DeleteTopicsRequest::default().with_timeout_ms(self.allowance_ms()).with_topics(doomed.collect());
        let results = self.send(&request).await?.responses;
        let outcomes = results.iter().map(|it| (TopicId(it.topic_id), check(it.error_code, &it.error_message)));
        Ok(in_order(topics.iter().copied(), outcomes))
    }
}
