//! AlterPartitionReassignments: starts, changes or cancels moves of replicas.

use std::sync::Arc;

use ottla_controller::Reassignment;
use ottla_protocol::TopicPartition;
use ottla_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use ottla_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};

use super::{Controller, error_code, error_message, node_ids};
use crate::call::Call;

pub(super) async fn handle(
    cx: &Controller,
    _: &Call,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let may_change_factor = request.allow_replication_factor_change;
    let asked = request.topics.iter().flat_map(|topic| {
        let name = Arc::<str>::from(topic.name.as_str());
        topic.partitions.iter().map(move |partition| Reassignment {
            partition: TopicPartition::new(name.clone(), partition.partition_index),
            target: partition.replicas.as_deref().map(node_ids),
            may_change_factor,
        })
    });
    let asked: Vec<_> = asked.collect();
    let decided = cx.decide(|core| Ok(core.reassign(&asked))).await;
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_change_factor)
        .with_error_code(error_code(&decided))
        .with_error_message(error_message(&decided));
    let Ok(mut outcomes) = decided.map(Vec::into_iter) else { return response };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            ReassignablePartitionResponse::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(error_code(&outcome))
                .with_error_message(error_message(&outcome))
        });
        ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    response.with_responses(topics.collect())
}
