//! OffsetCommit.

use ottla_coordinator::CommittedOffset;
use ottla_metadata::{MetadataImage, Topic};
use ottla_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use ottla_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use ottla_protocol::{ErrorCode, LeaderEpoch, Timestamp, TopicId, TopicPartition, code_of};
use ottla_security::{Operation, Resource};

use super::{caller, each};
use crate::call::Call;
use crate::groups::Groups;

const GROUP_NOT_FOUND_VERSION: i16 = 9;
/// The first version whose errors a member of the consumer protocol can be told.
const MEMBER_EPOCH_VERSION: i16 = 9;
const TOPIC_ID_VERSION: i16 = 10;

pub(super) async fn handle(groups: &Groups, call: &Call, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (image, now) = (groups.image(), groups.services.env.wall_clock());
    let admitted = call.authorize(Operation::Read, Resource::Group(&request.group_id));
    let topics = Vec::from_iter(request.topics.iter().map(|named| {
        let id = (call.version() >= TOPIC_ID_VERSION).then_some(TopicId(named.topic_id));
        admitted.and_then(|()| readable(call, &image, id, &named.name))
    }));
    let expires_at =
        (request.retention_time_ms != -1).then(|| Timestamp(now.0.saturating_add(request.retention_time_ms)));
    let mut offsets = Vec::new();
    for (named, &topic) in request.topics.iter().zip(&topics) {
        for partition in &named.partitions {
            let Ok(topic) = having(topic, partition.partition_index) else { continue };
            let offset = CommittedOffset {
                offset: partition.committed_offset,
                leader_epoch: LeaderEpoch::from_wire(partition.committed_leader_epoch),
                metadata: partition.committed_metadata.as_deref().unwrap_or_default().to_owned(),
                committed_at: now,
                expires_at,
                topic_id: Some(topic.id),
            };
            offsets.push((TopicPartition::new(topic.name.clone(), partition.partition_index), offset));
        }
    }

    let group = request.group_id.as_str();
    let caller = caller(&request.member_id, request.group_instance_id.as_ref(), request.generation_id_or_member_epoch);
    let commit = groups.run(call, Operation::Read, group, |shard, cx| {
        if call.version() < MEMBER_EPOCH_VERSION && shard.speaks_consumer_protocol(group, &caller.member_id) {
            return Err(ErrorCode::UnsupportedVersion);
        }
        shard.commit(cx, group, &caller, offsets)
    });
    let outcomes = async {
        admitted?;
        commit.await
    }
    .await;
    let mut outcomes = each(outcomes.map_err(|error| match error {
        ErrorCode::GroupIdNotFound if call.version() < GROUP_NOT_FOUND_VERSION => ErrorCode::IllegalGeneration,
        error => error,
    }));
    let topics = request.topics.iter().zip(topics).map(|(topic, known)| {
        let partitions = topic.partitions.iter().map(|partition| {
            let index = partition.partition_index;
            let outcome = having(known, index).and_then(|_| outcomes.next().expect("one for each offset"));
            OffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code_of(&outcome))
        });
        let response = OffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
        response.with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// The topic of this id, or else of this name, if the caller may read it.
pub(crate) fn readable<'a>(
    call: &Call,
    image: &'a MetadataImage,
    id: Option<TopicId>,
    name: &str,
) -> Result<&'a Topic, ErrorCode> {
    let topic = match id {
        Some(id) => Some(image.topic(id).ok_or(ErrorCode::UnknownTopicId)?),
        None => image.topic_named(name),
    };
    call.authorize(Operation::Read, Resource::Topic(topic.map_or(name, |topic| &topic.name)))?;
    topic.ok_or(ErrorCode::UnknownTopicOrPartition)
}

/// The topic, if it has the partition `index`.
pub(crate) fn having(topic: Result<&Topic, ErrorCode>, index: i32) -> Result<&Topic, ErrorCode> {
    Some(topic?).filter(|topic| (0..topic.partition_count).contains(&index)).ok_or(ErrorCode::UnknownTopicOrPartition)
}
