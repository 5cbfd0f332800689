//! AssignReplicasToDirs: a broker says which of its directories holds each replica (KIP-858).

use ottla_protocol::messages::assign_replicas_to_dirs_response::{DirectoryData, PartitionData, TopicData};
use ottla_protocol::messages::{AssignReplicasToDirsRequest, AssignReplicasToDirsResponse};
use ottla_protocol::{BrokerEpoch, DirectoryId, PartitionId, TopicId};

use super::{Controller, error_code};
use crate::call::Call;

pub(super) async fn handle(
    cx: &Controller,
    _: &Call,
    request: AssignReplicasToDirsRequest,
) -> AssignReplicasToDirsResponse {
    let mut assignments = Vec::new();
    for directory in &request.directories {
        for topic in &directory.topics {
            assignments.extend(topic.partitions.iter().map(|partition| {
                let id = PartitionId { topic: TopicId(topic.topic_id), index: partition.partition_index };
                (id, DirectoryId(directory.id))
            }));
        }
    }
    let (broker, epoch) = (request.broker_id.into(), BrokerEpoch(request.broker_epoch));
    let mut outcomes = match cx.decide(|core| core.assign_directories(broker, epoch, &assignments)).await {
        Ok(outcomes) => outcomes.into_iter(),
        Err(rejection) => return AssignReplicasToDirsResponse::default().with_error_code(rejection.code().code()),
    };
    let directories = request.directories.iter().map(|directory| {
        let topics = directory.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
                PartitionData::default()
                    .with_partition_index(partition.partition_index)
                    .with_error_code(error_code(&outcome))
            });
            TopicData::default().with_topic_id(topic.topic_id).with_partitions(partitions.collect())
        });
        DirectoryData::default().with_id(directory.id).with_topics(topics.collect())
    });
    AssignReplicasToDirsResponse::default().with_directories(directories.collect())
}
