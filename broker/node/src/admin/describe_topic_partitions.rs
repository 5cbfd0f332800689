//! DescribeTopicPartitions: partitions a page at a time, with their eligible leader replicas (KIP-966).

use std::collections::BTreeSet;

use ottla_metadata::Partition;
use ottla_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition as PartitionData,
    DescribeTopicPartitionsResponseTopic as TopicData,
};
use ottla_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use ottla_protocol::{ErrorCode, NodeId, is_internal_topic, text};
use ottla_security::{Operation, Resource};

use super::Admin;
use super::view::{View, absence, broker_ids};
use crate::call::Call;

pub(super) async fn handle(
    cx: &Admin,
    call: &Call,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let image = cx.image();
    let view = View::new(&image, &call.peer.listener);
    let asked: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (first_topic, first_index) =
        request.cursor.as_ref().map_or(("", 0), |cursor| (cursor.topic_name.as_str(), cursor.partition_index));
    let named =
        |name: &str| TopicData::default().with_name(Some(text(name).into())).with_is_internal(is_internal_topic(name));

    let mut response = DescribeTopicPartitionsResponse::default();
    if first_index < 0 || (request.cursor.is_some() && !asked.is_empty() && !asked.contains(first_topic)) {
        let refused = asked.iter().map(|name| named(name).with_error_code(ErrorCode::InvalidRequest.code()));
        return response.with_topics(refused.collect());
    }
    let listed =
        image.topics().map(|topic| &*topic.name).filter(|name| call.may(Operation::Describe, Resource::Topic(name)));
    let mut names = if asked.is_empty() { listed.collect() } else { asked };
    names.retain(|name| {
        let refusal = call.authorize(Operation::Describe, Resource::Topic(name)).err();
        response.topics.extend(refusal.map(|error| named(name).with_is_internal(false).with_error_code(error.code())));
        refusal.is_none()
    });
    let mut room = (request.response_partition_limit.max(1) as usize).min(cx.settings.describe_partitions_max);
    for &name in names.range(first_topic..) {
        let Some(topic) = image.topic_named(name) else {
            response.topics.push(
                named(name)
                    .with_error_code(absence(name).code())
                    .with_topic_authorized_operations(call.operations(Resource::Topic(name))),
            );
            continue;
        };
        let skipped = if name == first_topic { first_index as usize } else { 0 };
        let mut partitions = image.partitions_of(topic.id).skip(skipped);
        if room > 0 {
            let page: Vec<_> =
                partitions.by_ref().take(room).map(|(id, state)| partition(&view, id.index, state)).collect();
            room -= page.len();
            let described = named(name)
                .with_topic_id(topic.id.0)
                .with_topic_authorized_operations(call.operations(Resource::Topic(name)));
            response.topics.push(described.with_partitions(page));
        }
        if let Some((next, _)) = partitions.next() {
            response.next_cursor =
                Some(Cursor::default().with_topic_name(text(name).into()).with_partition_index(next.index));
            break;
        }
    }
    response
}

fn partition(view: &View<'_>, index: i32, partition: &Partition) -> PartitionData {
    PartitionData::default()
        .with_partition_index(index)
        .with_leader_id(NodeId::to_wire(view.leader(partition).ok()).into())
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_eligible_leader_replicas(Some(broker_ids(&partition.elr)))
        .with_last_known_elr(Some(broker_ids(&partition.last_known_elr)))
        .with_offline_replicas(view.offline_replicas(partition))
}
