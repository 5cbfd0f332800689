//! A client's calls to the controller and the coordinators.

use ottla_protocol::messages::*;
use ottla_protocol::{
    ErrorCode, LeaderEpoch, NodeId, OFFSETS_TOPIC, Offset, ProducerEpoch, ProducerId, Request, from_code, text,
};
use ottla_records::Sequenced;
use tokio::time::Instant;

use crate::{Client, Failure};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

impl Client {
    /// Asks any broker until `outcome` is content with the answer.
    async fn insist<R: Request, T>(&mut self, request: R, outcome: impl Fn(R::Response) -> Result<T, ErrorCode>) -> T {
        let since = Instant::now();
        loop {
            let answer = self.ask(&request).await.and_then(|response| Ok(outcome(response)?));
            if let Some(value) = self.retry(since, answer).await {
                return value;
            }
        }
    }

    /// With three replicas, or as many as there are brokers.
    pub async fn create_topic(&mut self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        use create_topics_request::*;
        let setting =
            |&(key, value): &_| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)));
        let topic = CreatableTopic::default()
            .with_name(text(name).into())
            .with_num_partitions(partitions)
            .with_replication_factor(self.brokers.len().min(3) as i16)
            .with_configs(settings.iter().map(setting).collect());
        let created = |response: CreateTopicsResponse| match from_code(response.topics[0].error_code) {
            Err(ErrorCode::TopicAlreadyExists) => Ok(()),
            outcome => outcome,
        };
        self.insist(CreateTopicsRequest::default().with_topics(vec![topic]), created).await;
    }

    pub async fn delete_topic(&mut self, name: &str) {
        let topic = delete_topics_request::DeleteTopicState::default().with_name(Some(text(name).into()));
        let deleted = |response: DeleteTopicsResponse| match from_code(response.responses[0].error_code) {
            Err(ErrorCode::UnknownTopicOrPartition) => Ok(()),
            outcome => outcome,
        };
        self.insist(DeleteTopicsRequest::default().with_topics(vec![topic]), deleted).await;
    }

    pub async fn disable_feature(&mut self, name: &str) {
        const SAFE_DOWNGRADE: i8 = 2;
        let update = update_features_request::FeatureUpdateKey::default()
            .with_feature(text(name))
            .with_upgrade_type(SAFE_DOWNGRADE);
        let request = UpdateFeaturesRequest::default().with_feature_updates(vec![update]);
        self.insist(request, |response| from_code(response.error_code)).await;
    }

    pub async fn set(&mut self, topic: &str, key: &str, value: &str) {
        self.alter(TOPIC, topic, key, value).await;
    }

    pub async fn set_on_broker(&mut self, broker: NodeId, key: &str, value: &str) {
        self.alter(BROKER, &broker.to_string(), key, value).await;
    }

    async fn alter(&mut self, kind: i8, name: &str, key: &str, value: &str) {
        use incremental_alter_configs_request::*;
        let setting = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(text(name))
            .with_configs(vec![setting]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        self.insist(request, |response| from_code(response.responses[0].error_code)).await;
    }

    /// One try. `None` cancels.
    pub async fn reassign(&mut self, topic: &str, index: i32, replicas: Option<&[NodeId]>) -> Result<(), Failure> {
        use alter_partition_reassignments_request::*;
        let replicas = replicas.map(|replicas| replicas.iter().map(|&id| id.into()).collect());
        let partition = ReassignablePartition::default().with_partition_index(index).with_replicas(replicas);
        let topic = ReassignableTopic::default().with_name(text(topic).into()).with_partitions(vec![partition]);
        let response = self.ask(&AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])).await?;
        from_code(response.error_code)?;
        Ok(from_code(response.responses[0].partitions[0].error_code)?)
    }

    /// One try, to begin moving a replica between a broker's directories.
    pub async fn move_to(&mut self, broker: NodeId, (topic, index): (&str, i32), mount: &str) -> Result<(), Failure> {
        use alter_replica_log_dirs_request::*;
        let topic = AlterReplicaLogDirTopic::default().with_name(text(topic).into()).with_partitions(vec![index]);
        let directory = AlterReplicaLogDir::default().with_path(text(mount)).with_topics(vec![topic]);
        let response = self.send(broker, &AlterReplicaLogDirsRequest::default().with_dirs(vec![directory]), 2).await?;
        Ok(from_code(response.results[0].partitions[0].error_code)?)
    }

    /// One try, for partition 0.
    pub async fn delete_records(&mut self, leader: NodeId, topic: &str, below: Offset) -> Result<(), Failure> {
        use delete_records_request::*;
        let partition = DeleteRecordsPartition::default().with_offset(below.0);
        let topic = DeleteRecordsTopic::default().with_name(text(topic).into()).with_partitions(vec![partition]);
        let response = self.send(leader, &DeleteRecordsRequest::default().with_topics(vec![topic]), 2).await?;
        Ok(from_code(response.topics[0].partitions[0].error_code)?)
    }

    /// A broker's replicas of `topic`, as in `/data:0,2 /second:1,2-future /third:offline`.
    pub async fn directories(&mut self, broker: NodeId, topic: &str) -> Result<String, Failure> {
        let response = self.send(broker, &DescribeLogDirsRequest::default().with_topics(None), 4).await?;
        let directories = response.results.iter().map(|directory| {
            let replicas = directory.topics.iter().filter(|it| it.name.as_str() == topic).flat_map(|it| &it.partitions);
            let replicas =
                replicas.map(|it| format!("{}{}", it.partition_index, if it.is_future_key { "-future" } else { "" }));
            let content = from_code(directory.error_code).map(|()| replicas.collect::<Vec<_>>().join(","));
            format!("{}:{}", directory.log_dir, content.as_deref().unwrap_or("offline"))
        });
        Ok(directories.collect::<Vec<_>>().join(" "))
    }

    /// For the first batch of a new idempotent producer.
    pub(crate) async fn new_producer(&mut self) -> Sequenced {
        let (request, since) = (InitProducerIdRequest::default().with_transactional_id(None), Instant::now());
        loop {
            let outcome = async {
                let broker = self.any_broker();
                let response = self.send(broker, &request, 4).await?;
                from_code(response.error_code)?;
                let (producer, epoch) = (ProducerId(response.producer_id.0), ProducerEpoch(response.producer_epoch));
                Ok(Sequenced { producer, epoch, first: 0 })
            };
            let outcome = outcome.await;
            if let Some(sequenced) = self.retry(since, outcome).await {
                return sequenced;
            }
        }
    }

    async fn coordinator(&mut self, group: &str) -> Result<NodeId, Failure> {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]);
        let found = self.ask(&request).await?.coordinators.remove(0);
        Ok(from_code(found.error_code).map(|()| found.node_id.into())?)
    }

    /// One try, for partition 0. Returns an epoch that is at least the coordinator's.
    pub async fn commit(&mut self, group: &str, topic: &str, offset: Offset) -> Result<LeaderEpoch, Failure> {
        use offset_commit_request::*;
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset.0);
        let topic = OffsetCommitRequestTopic::default().with_name(text(topic).into()).with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(text(group).into()).with_topics(vec![topic]);
        let coordinator = self.coordinator(group).await?;
        from_code(self.send(coordinator, &request, 8).await?.topics[0].partitions[0].error_code)?;
        Ok(self.describe_at(coordinator, OFFSETS_TOPIC, 0).await?.epoch)
    }

    /// One try, for partition 0. A coordinator that is alone in its ISR cannot learn that it has been replaced, and
    /// still answers, so one from before `epoch` is not asked.
    pub async fn committed(&mut self, group: &str, topic: &str, epoch: LeaderEpoch) -> Result<Option<Offset>, Failure> {
        use offset_fetch_request::*;
        let topic = OffsetFetchRequestTopic::default().with_name(text(topic).into()).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default().with_group_id(text(group).into()).with_topics(Some(vec![topic]));
        let coordinator = self.coordinator(group).await?;
        if self.describe_at(coordinator, OFFSETS_TOPIC, 0).await?.epoch < epoch {
            return Err(ErrorCode::NotCoordinator.into());
        }
        let response = self.send(coordinator, &request, 7).await?;
        from_code(response.error_code)?;
        let answer = &response.topics[0].partitions[0];
        Ok(from_code(answer.error_code).map(|()| Offset::from_wire(answer.committed_offset))?)
    }
}
