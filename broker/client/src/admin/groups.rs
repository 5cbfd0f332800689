//! Consumer groups of both protocols, and their offsets. All but the first two calls are for a group's coordinator.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use ottla_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use ottla_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use ottla_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerProtocolAssignment, DeleteGroupsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, GroupId, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use ottla_protocol::{ErrorCode, Offset, TopicPartition, frame, from_code, text};

use super::{Outcome, UNANSWERED, address_of, by_topic, check, in_order, partition_of};
use crate::{Address, Connection};

/// The last version of OffsetFetch and of OffsetCommit that names topics, and does not give their ids.
const NAMES_UNTIL: i16 = 9;

#[derive(Clone, Debug)]
pub struct GroupListing {
    pub id: String,
    /// Such as `classic` or `consumer`.
    pub kind: String,
    pub state: String,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub kind: &'static str,
    pub state: String,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

impl Connection {
    /// Those that this broker coordinates.
    pub async fn list_groups(&mut self) -> Outcome<Vec<GroupListing>> {
        let response = self.send(&ListGroupsRequest::default()).await?;
        from_code(response.error_code)?;
        let groups = response.groups.iter().map(|group| GroupListing {
            id: group.group_id.to_string(),
            kind: group.group_type.to_lowercase(),
            state: group.group_state.to_string(),
        });
        Ok(groups.collect())
    }

    pub async fn find_coordinator(&mut self, group: &str) -> Outcome<Address> {
        let response = self.send(&FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)])).await?;
        let found = response.coordinators.first().ok_or(UNANSWERED)?;
        check(found.error_code, &found.error_message).map(|()| address_of(&found.host, found.port))
    }

    /// `None` if there is no such group.
    pub async fn describe_group(&mut self, group: &str) -> Outcome<Option<Group>> {
        let is_absent = |code| matches!(code, Some(ErrorCode::GroupIdNotFound | ErrorCode::UnsupportedVersion));
        if self.version::<ConsumerGroupDescribeRequest>().is_ok() {
            match self.describe_consumer_group(group).await {
                Err(error) if is_absent(error.code()) => {}
                found => return found.map(Some),
            }
        }
        match self.describe_classic_group(group).await {
            Err(error) if is_absent(error.code()) => Ok(None),
            // So say the brokers from before Kafka 4.0.
            found => found.map(|group| Some(group).filter(|group| group.state != "Dead")),
        }
    }

    async fn describe_consumer_group(&mut self, group: &str) -> Outcome<Group> {
        let response = self.send(&ConsumerGroupDescribeRequest::default().with_group_ids(vec![id_of(group)])).await?;
        let group = response.groups.first().ok_or(UNANSWERED)?;
        check(group.error_code, &group.error_message)?;
        let members = group.members.iter().map(|member| Member {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.trim_start_matches('/').to_owned(),
            partitions: (member.assignment.topic_partitions.iter())
                .flat_map(|topic| topic.partitions.iter().map(|&index| partition_of(&topic.topic_name, index)))
                .collect(),
        });
        Ok(Group { kind: "consumer", state: group.group_state.to_string(), members: members.collect() })
    }

    async fn describe_classic_group(&mut self, group: &str) -> Outcome<Group> {
        let response = self.send(&DescribeGroupsRequest::default().with_groups(vec![id_of(group)])).await?;
        let group = response.groups.first().ok_or(UNANSWERED)?;
        check(group.error_code, &group.error_message)?;
        let is_of_consumers = group.protocol_type.as_str() == "consumer";
        let members = group.members.iter().map(|member| Member {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().map(ToString::to_string),
            client_id: member.client_id.to_string(),
            host: member.client_host.trim_start_matches('/').to_owned(),
            partitions: is_of_consumers
                .then(|| assigned(member.member_assignment.clone()))
                .flatten()
                .unwrap_or_default(),
        });
        Ok(Group { kind: "classic", state: group.group_state.to_string(), members: members.collect() })
    }

    pub async fn committed_offsets(
        &mut self,
        groups: &[String],
    ) -> Outcome<Vec<Outcome<BTreeMap<TopicPartition, Offset>>>> {
        let asked =
            groups.iter().map(|id| OffsetFetchRequestGroup::default().with_group_id(id_of(id)).with_topics(None));
        let version = self.version::<OffsetFetchRequest>()?.min(NAMES_UNTIL);
        let response = self.send_as(&OffsetFetchRequest::default().with_groups(asked.collect()), version).await?;
        let outcomes = response.groups.iter().map(|group| {
            let offsets = group.topics.iter().flat_map(|topic| {
                topic.partitions.iter().filter_map(|it| {
                    Some((partition_of(&topic.name, it.partition_index), Offset::from_wire(it.committed_offset)?))
                })
            });
            (group.group_id.as_str(), check(group.error_code, &None).map(|()| offsets.collect()))
        });
        Ok(in_order(groups.iter().map(String::as_str), outcomes))
    }

    /// Commits from outside the group, which its coordinator allows only while it has no members.
    pub async fn commit_offsets(&mut self, group: &str, offsets: &BTreeMap<TopicPartition, Offset>) -> Outcome {
        let partitions = offsets.iter().map(|(partition, offset)| {
            let commit = OffsetCommitRequestPartition::default().with_partition_index(partition.index);
            (partition, commit.with_committed_offset(offset.0))
        });
        let topics = by_topic(partitions)
            .map(|(name, all)| OffsetCommitRequestTopic::default().with_name(name).with_partitions(all));
        let request = OffsetCommitRequest::default().with_group_id(id_of(group)).with_topics(topics.collect());
        let version = self.version::<OffsetCommitRequest>()?.min(NAMES_UNTIL);
        let response = self.send_as(&request, version).await?;
        response.topics.iter().flat_map(|topic| &topic.partitions).try_for_each(|it| check(it.error_code, &None))
    }

    pub async fn delete_group(&mut self, group: &str) -> Outcome {
        let response = self.send(&DeleteGroupsRequest::default().with_groups_names(vec![id_of(group)])).await?;
        let result = response.results.first().ok_or(UNANSWERED)?;
        check(result.error_code, &result.error_message)
    }
}

fn id_of(group: &str) -> GroupId {
    GroupId(text(group))
}

/// Reads what the leader of a classic group gave a member. Every version begins as the first does.
fn assigned(mut bytes: Bytes) -> Option<Vec<TopicPartition>> {
    let _version = bytes.try_get_i16().ok()?;
    let assignment: ConsumerProtocolAssignment = frame::decode(bytes, 0).ok()?;
    let topics = assignment.assigned_partitions.iter();
    Some(topics.flat_map(|topic| topic.partitions.iter().map(|&index| partition_of(&topic.topic, index))).collect())
}
