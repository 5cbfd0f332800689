//! ConsumerGroupHeartbeat.

use ottla_coordinator::{Beat, Heartbeat, Refusal, by_topic};
use ottla_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use ottla_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use ottla_protocol::{IncarnationId, PartitionId, StrBytes, TopicId};
use ottla_security::{Operation, Resource};

use super::{check_consumer_protocol, client_host};
use crate::call::Call;
use crate::groups::Groups;

/// From this version on a member makes up its own id (KIP-1082).
const OWN_ID_VERSION: i16 = 1;

pub(super) async fn handle(
    groups: &Groups,
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let (mut heartbeat, response) = (heartbeat(call, &request), ConsumerGroupHeartbeatResponse::default());
    if heartbeat.member_id.is_empty() && heartbeat.epoch == 0 && call.version() < OWN_ID_VERSION {
        heartbeat.member_id = IncarnationId::from_random(groups.services.env.random()).to_string();
    }
    let Beat { epoch, interval, assignment } = match beat(groups, call, &request.group_id, &heartbeat).await {
        Ok(beat) => beat,
        Err(Refusal { code, why }) => {
            return response.with_error_code(code.code()).with_error_message(why.map(Into::into));
        }
    };
    let assignment = assignment.map(|partitions| {
        let topics = by_topic(partitions)
            .map(|(topic, indexes)| TopicPartitions::default().with_topic_id(topic.0).with_partitions(indexes));
        Assignment::default().with_topic_partitions(topics.collect())
    });
    response
        .with_member_id(Some(heartbeat.member_id.into()))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval.as_millis() as i32)
        .with_assignment(assignment)
}

async fn beat(groups: &Groups, call: &Call, group: &str, heartbeat: &Heartbeat) -> Result<Beat, Refusal> {
    check_consumer_protocol(groups)?;
    call.authorize(Operation::Read, Resource::Group(group))?;
    heartbeat
        .topics
        .iter()
        .flatten()
        .try_for_each(|topic| call.authorize(Operation::Describe, Resource::Topic(topic)))?;
    heartbeat.check(group, &groups.services.config.consumer.assignors)?;
    let sees = |topic: &str| call.may(Operation::Describe, Resource::Topic(topic));
    groups
        .run(call, Operation::Read, group, |shard, cx| Ok(shard.consumer_heartbeat(cx, group, heartbeat, &sees)))
        .await?
}

fn heartbeat(call: &Call, request: &ConsumerGroupHeartbeatRequest) -> Heartbeat {
    let owned_text = |text: &Option<StrBytes>| text.as_ref().map(StrBytes::to_string);
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let each = topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|&index| PartitionId { topic: TopicId(topic.topic_id), index })
        });
        each.collect()
    });
    Heartbeat {
        member_id: request.member_id.to_string(),
        epoch: request.member_epoch,
        instance_id: owned_text(&request.instance_id),
        rack: owned_text(&request.rack_id),
        client_id: call.client_id.clone(),
        client_host: client_host(call),
        rebalance_timeout_ms: Some(request.rebalance_timeout_ms).filter(|timeout| *timeout != -1),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: owned_text(&request.subscribed_topic_regex),
        assignor: owned_text(&request.server_assignor),
        owned,
    }
}
