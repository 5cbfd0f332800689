//! AlterPartition: a leader proposes new ISRs.

use std::sync::Arc;

use ottla_controller::{IsrChange, Rejection};
use ottla_metadata::Partition;
use ottla_protocol::messages::alter_partition_response::{PartitionData, TopicData};
use ottla_protocol::messages::{AlterPartitionRequest, AlterPartitionResponse, alter_partition_request as asked};
use ottla_protocol::{BrokerEpoch, LeaderEpoch, NodeId, PartitionEpoch, PartitionId, TopicId};

use super::Controller;
use crate::call::Call;

pub(super) async fn handle(cx: &Controller, _: &Call, request: AlterPartitionRequest) -> AlterPartitionResponse {
    let changes: Vec<_> = (request.topics.iter())
        .flat_map(|topic| topic.partitions.iter().map(|partition| change(TopicId(topic.topic_id), partition)))
        .collect();
    let (leader, epoch) = (request.broker_id.into(), BrokerEpoch(request.broker_epoch));
    let mut outcomes = match cx.decide(|core| core.alter_partitions(leader, epoch, &changes)).await {
        Ok(outcomes) => outcomes.into_iter(),
        Err(rejection) => return AlterPartitionResponse::default().with_error_code(rejection.code().code()),
    };
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(asked, outcome)| answer(asked, outcome));
        TopicData::default().with_topic_id(topic.topic_id).with_partitions(partitions.collect())
    });
    AlterPartitionResponse::default().with_topics(topics.collect())
}

fn change(topic: TopicId, asked: &asked::PartitionData) -> IsrChange {
    // A version has one of the two lists.
    let plain = asked.new_isr.iter().map(|&replica| (replica.into(), None));
    let with_epochs = (asked.new_isr_with_epochs.iter())
        .map(|replica| (replica.broker_id.into(), BrokerEpoch::from_wire(replica.broker_epoch)));
    IsrChange {
        partition: PartitionId { topic, index: asked.partition_index },
        leader_epoch: LeaderEpoch(asked.leader_epoch),
        partition_epoch: PartitionEpoch(asked.partition_epoch),
        isr: plain.chain(with_epochs).collect(),
        recovering: asked.leader_recovery_state != 0,
    }
}

fn answer(asked: &asked::PartitionData, outcome: Result<Arc<Partition>, Rejection>) -> PartitionData {
    let answer = PartitionData::default().with_partition_index(asked.partition_index);
    match outcome {
        Ok(partition) => answer
            .with_leader_id(NodeId::to_wire(partition.leader).into())
            .with_leader_epoch(partition.leader_epoch.0)
            .with_isr(partition.isr.iter().map(|&replica| replica.into()).collect())
            .with_leader_recovery_state(partition.recovering.into())
            .with_partition_epoch(partition.partition_epoch.0),
        Err(rejection) => answer.with_error_code(rejection.code().code()),
    }
}
