//! ListPartitionReassignments: the moves under way, which `kafka-topics --describe` asks for.

use std::collections::BTreeSet;

use ottla_metadata::MetadataImage;
use ottla_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use ottla_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};
use ottla_protocol::text;

use super::Admin;
use super::view::broker_ids;
use crate::call::Call;

pub(super) async fn handle(
    cx: &Admin,
    _: &Call,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    answer(&cx.image(), &request)
}

pub(crate) fn answer(
    image: &MetadataImage,
    request: &ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let asked: BTreeSet<_> = (request.topics.iter().flatten())
        .flat_map(|topic| topic.partition_indexes.iter().map(|&index| (topic.name.as_str(), index)))
        .collect();
    let topics = image.topics().filter_map(|topic| {
        let moving = image.partitions_of(topic.id).filter(|(id, partition)| {
            partition.is_reassigning() && (request.topics.is_none() || asked.contains(&(&*topic.name, id.index)))
        });
        let partitions = Vec::from_iter(moving.map(|(id, partition)| {
            OngoingPartitionReassignment::default()
                .with_partition_index(id.index)
                .with_replicas(broker_ids(&partition.replicas))
                .with_adding_replicas(broker_ids(&partition.adding_replicas))
                .with_removing_replicas(broker_ids(&partition.removing_replicas))
        }));
        (!partitions.is_empty()).then(|| {
            OngoingTopicReassignment::default().with_name(text(&topic.name).into()).with_partitions(partitions)
        })
    });
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics.collect())
}
