//! OffsetFetch. Every version is answered in the shape of the latest, and then recast.

use ottla_coordinator::{CommittedOffset, Shard};
use ottla_metadata::MetadataImage;
use ottla_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics as AskedTopic;
use ottla_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions as Partition,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics as Topic,
};
use ottla_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use ottla_protocol::{ErrorCode, LeaderEpoch, TopicId, TopicPartition, code_of, text};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::groups::Groups;

const GROUP_ERROR_VERSION: i16 = 2;
const BATCHED_VERSION: i16 = 8;
const TOPIC_ID_VERSION: i16 = 10;

pub(super) async fn handle(groups: &Groups, call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version() < BATCHED_VERSION {
        return single(groups, call, request).await;
    }
    let mut answers = Vec::new();
    for group in request.groups {
        let topics = async {
            if group.member_id.is_some() || group.member_epoch >= 0 {
                let (id, member) = (group.group_id.as_str(), group.member_id.as_deref().unwrap_or_default());
                let hosted = groups.shard_for(call, Operation::Describe, id)?;
                hosted.confirm_leadership(call.received_at).await?;
                hosted.step(|shard, _| shard.admit_fetch(id, member, group.member_epoch))??;
            }
            fetch(groups, call, &group.group_id, group.topics.as_deref(), request.require_stable).await
        };
        let topics = topics.await;
        let answer =
            OffsetFetchResponseGroup::default().with_group_id(group.group_id).with_error_code(code_of(&topics));
        answers.push(answer.with_topics(topics.unwrap_or_default()));
    }
    OffsetFetchResponse::default().with_groups(answers)
}

async fn single(groups: &Groups, call: &Call, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let asked: Option<Vec<_>> = request.topics.map(|topics| {
        let recast = topics
            .into_iter()
            .map(|t| AskedTopic::default().with_name(t.name).with_partition_indexes(t.partition_indexes));
        recast.collect()
    });
    let topics = match fetch(groups, call, &request.group_id, asked.as_deref(), request.require_stable).await {
        Ok(topics) => topics,
        Err(error) if call.version() >= GROUP_ERROR_VERSION => {
            return OffsetFetchResponse::default().with_error_code(error.code());
        }
        Err(error) => asked.iter().flatten().map(|topic| answer(topic, |_| Err(error))).collect(),
    };
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

/// No list of topics means all that the group has offsets for.
async fn fetch(
    groups: &Groups,
    call: &Call,
    group: &str,
    asked: Option<&[AskedTopic]>,
    stable_only: bool,
) -> Result<Vec<Topic>, ErrorCode> {
    let image = groups.image();
    let look_up = |shard: &Shard, topic: &AskedTopic| {
        let known = match call.version() {
            TOPIC_ID_VERSION.. => image.topic(TopicId(topic.topic_id)).map(Some).ok_or(ErrorCode::UnknownTopicId),
            _ => Ok(image.topic_named(&topic.name)),
        };
        let known = known.and_then(|known| {
            let name = known.map_or(topic.name.as_str(), |known| &known.name);
            call.authorize(Operation::Describe, Resource::Topic(name)).map(|()| known)
        });
        answer(topic, |index| {
            // The shard may know a topic a moment before our image does.
            let name = known?.map_or_else(|| topic.name.as_str().into(), |known| known.name.clone());
            let at = TopicPartition::new(name, index);
            check_stable(shard, group, &at, stable_only)?;
            let offset = shard.offset(group, &at);
            Ok(offset.filter(|offset| known.ok().flatten().is_none_or(|known| is_of(offset, known.id))))
        })
    };
    groups
        .run_confirmed(call, Operation::Describe, group, |shard, _| match asked {
            Some(topics) => Ok(topics.iter().map(|topic| look_up(shard, topic)).collect()),
            None => Ok(all(call, shard, &image, group, stable_only)),
        })
        .await
}

fn all(call: &Call, shard: &Shard, image: &MetadataImage, group: &str, stable_only: bool) -> Vec<Topic> {
    let mut topics: Vec<Topic> = Vec::new();
    for (at, offset) in shard.offsets(group) {
        let Some(known) = image.topic_named(&at.topic).filter(|known| is_of(offset, known.id)) else { continue };
        let partition = partition(at.index, check_stable(shard, group, at, stable_only).map(|()| Some(offset)));
        match topics.last_mut().filter(|topic| topic.topic_id == known.id.0) {
            Some(topic) => topic.partitions.push(partition),
            None => {
                let topic = Topic::default().with_name(TopicName(text(&at.topic))).with_topic_id(known.id.0);
                topics.push(topic.with_partitions(vec![partition]));
            }
        }
    }
    topics.retain(|topic| call.may(Operation::Describe, Resource::Topic(&topic.name)));
    topics
}

/// A consumer that takes over a partition must not start from an offset that a transaction is about to move (KIP-447).
fn check_stable(shard: &Shard, group: &str, at: &TopicPartition, stable_only: bool) -> Result<(), ErrorCode> {
    if stable_only && shard.is_unstable(group, at) { Err(ErrorCode::UnstableOffsetCommit) } else { Ok(()) }
}

/// The offsets of a deleted topic linger a moment, and must not be taken for those of a new one of its name.
fn is_of(offset: &CommittedOffset, topic: TopicId) -> bool {
    offset.topic_id.is_none_or(|id| id == topic)
}

fn answer<'a>(asked: &AskedTopic, offset: impl Fn(i32) -> Result<Option<&'a CommittedOffset>, ErrorCode>) -> Topic {
    let partitions = asked.partition_indexes.iter().map(|index| partition(*index, offset(*index)));
    Topic::default().with_name(asked.name.clone()).with_topic_id(asked.topic_id).with_partitions(partitions.collect())
}

fn partition(index: i32, found: Result<Option<&CommittedOffset>, ErrorCode>) -> Partition {
    let offset = found.ok().flatten();
    Partition::default()
        .with_partition_index(index)
        .with_committed_offset(offset.map_or(-1, |offset| offset.offset))
        .with_committed_leader_epoch(LeaderEpoch::to_wire(offset.and_then(|offset| offset.leader_epoch)))
        .with_metadata(Some(text(offset.map_or("", |offset| &offset.metadata))))
        .with_error_code(code_of(&found))
}
