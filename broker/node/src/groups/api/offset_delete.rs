//! OffsetDelete.

use ottla_protocol::messages::offset_delete_response::{OffsetDeleteResponsePartition, OffsetDeleteResponseTopic};
use ottla_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use ottla_protocol::{TopicPartition, code_of};
use ottla_security::Operation;

use super::{having, readable};
use crate::call::Call;
use crate::groups::Groups;

pub(super) async fn handle(groups: &Groups, call: &Call, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let (image, group) = (groups.image(), request.group_id.as_str());
    let topics: Vec<_> = request.topics.iter().map(|named| readable(call, &image, None, &named.name)).collect();
    let known = |topic, index| having(topic, index).map(|topic| TopicPartition::new(topic.name.clone(), index));
    let partitions: Vec<TopicPartition> = (request.topics.iter().zip(&topics))
        .flat_map(|(named, &topic)| {
            named.partitions.iter().flat_map(move |partition| known(topic, partition.partition_index))
        })
        .collect();
    let mut outcomes = match groups
        .run_confirmed(call, Operation::Delete, group, |shard, cx| shard.delete_offsets(cx, group, &partitions))
        .await
    {
        Ok(outcomes) => outcomes.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.iter().zip(topics).map(|(topic, found)| {
        let partitions = topic.partitions.iter().map(|partition| {
            let outcome =
                having(found, partition.partition_index).and_then(|_| outcomes.next().expect("one for each partition"));
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code_of(&outcome))
        });
        OffsetDeleteResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
