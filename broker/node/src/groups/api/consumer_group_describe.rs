//! ConsumerGroupDescribe.

use std::collections::BTreeSet;

use ottla_coordinator::{ConsumerDescription, ConsumerMemberDescription, Partitions, by_topic};
use ottla_metadata::MetadataImage;
use ottla_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};
use ottla_protocol::messages::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, TopicName};
use ottla_protocol::{ErrorCode, text};
use ottla_security::{Operation, Resource};

use super::check_consumer_protocol;
use crate::call::Call;
use crate::groups::Groups;

pub(super) async fn handle(
    groups: &Groups,
    call: &Call,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut answers = Vec::new();
    for group in request.group_ids {
        let answer = match describe(groups, call, &group).await {
            Ok(answer) if request.include_authorized_operations => {
                answer.with_authorized_operations(call.operations(Resource::Group(&group)))
            }
            Ok(answer) => answer,
            // Admin clients then ask for a classic group of this id.
            Err(error @ ErrorCode::GroupIdNotFound) => DescribedGroup::default()
                .with_error_code(error.code())
                .with_error_message(Some(text("No consumer group has this id."))),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        answers.push(answer.with_group_id(group));
    }
    ConsumerGroupDescribeResponse::default().with_groups(answers)
}

async fn describe(groups: &Groups, call: &Call, group: &str) -> Result<DescribedGroup, ErrorCode> {
    check_consumer_protocol(groups)?;
    call.authorize(Operation::Describe, Resource::Group(group))?;
    if group.is_empty() {
        return Err(ErrorCode::InvalidGroupId);
    }
    let found = groups.run_confirmed(call, Operation::Describe, group, |shard, cx| {
        shard.describe_consumers(cx.config, group).ok_or(ErrorCode::GroupIdNotFound)
    });
    let ConsumerDescription { state, epoch, assignment_epoch, assignor, members } = found.await?;
    let image = groups.image();
    let partitions = members.iter().flat_map(|member| member.assigned.iter().chain(&member.target));
    for topic in BTreeSet::from_iter(partitions.map(|id| id.topic)).into_iter().filter_map(|id| image.topic(id)) {
        call.authorize(Operation::Describe, Resource::Topic(&topic.name))?;
    }
    Ok(DescribedGroup::default()
        .with_group_state(text(state))
        .with_group_epoch(epoch)
        .with_assignment_epoch(assignment_epoch)
        .with_assignor_name(assignor.into())
        .with_members(members.into_iter().map(|description| member(&image, description)).collect()))
}

fn member(image: &MetadataImage, description: ConsumerMemberDescription) -> Member {
    let ConsumerMemberDescription { id, epoch, member, assigned, target } = description;
    Member::default()
        .with_member_id(id.into())
        .with_member_epoch(epoch)
        .with_member_type(member.classic.0.is_none().into())
        .with_instance_id(member.instance_id.map(Into::into))
        .with_rack_id(member.rack.map(Into::into))
        .with_client_id(member.client_id.into())
        .with_client_host(member.client_host.into())
        .with_subscribed_topic_names(member.topics.into_iter().map(|name| TopicName(name.into())).collect())
        .with_subscribed_topic_regex(member.pattern.map(Into::into))
        .with_assignment(assignment(image, assigned))
        .with_target_assignment(assignment(image, target))
}

fn assignment(image: &MetadataImage, partitions: Partitions) -> Assignment {
    let topics = by_topic(partitions).filter_map(|(id, indexes)| {
        let topic = TopicPartitions::default().with_topic_name(text(&image.topic(id)?.name).into());
        Some(topic.with_topic_id(id.0).with_partitions(indexes))
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
