//! CreateTopics.

use ottla_controller::{Created, NewTopic, Rejection};
use ottla_metadata::MetadataImage;
use ottla_protocol::messages::create_topics_request::CreatableTopic;
use ottla_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use ottla_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use ottla_protocol::{StrBytes, is_internal_topic, text};
use ottla_security::{Operation, Resource};

use super::mutations::Mutations;
use super::{Controller, error_code, error_message, merge, node_ids, once_each};
use crate::call::Call;

const THROTTLED_SINCE: i16 = 6;

pub(super) async fn handle(cx: &Controller, call: &Call, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut mutations = Mutations::of(cx, call, THROTTLED_SINCE).await;
    let admitted = Vec::from_iter(request.topics.iter().map(|topic| {
        call.authorize_unless_global(Operation::Create, Resource::Topic(&topic.name))
            .map_err(Rejection::Unauthorized)?;
        let partitions = match topic.num_partitions {
            // The coordinators must be able to start whatever the quotas are.
            _ if is_internal_topic(&topic.name) => 0,
            -1 if topic.assignments.is_empty() => cx.settings.controller.default_partitions,
            count => count.max(topic.assignments.len() as i32),
        };
        mutations.admit(partitions).map(|()| new_topic(topic))
    }));
    let topics: Vec<_> = admitted.iter().flatten().cloned().collect();
    let outcomes =
        cx.decide_each(topics.len(), |core| core.create_topics(&topics).dry_run_if(request.validate_only)).await;
    let created = outcomes.iter().flatten().filter(|_| !request.validate_only).map(|created| created.partitions).sum();
    let image = cx.quorum.metadata().borrow().clone();
    let results = request.topics.iter().zip(merge(admitted, outcomes));
    let results =
        results.map(|(topic, outcome)| result(cx, call, &image, &topic.name, outcome).with_name(topic.name.clone()));
    CreateTopicsResponse::default()
        .with_throttle_time_ms(mutations.charge(created))
        .with_topics(once_each(results, |result| result.name.clone()))
}

fn new_topic(topic: &CreatableTopic) -> NewTopic {
    let assignment = topic.assignments.iter().map(|given| (given.partition_index, node_ids(&given.broker_ids)));
    let configs =
        topic.configs.iter().map(|config| (config.name.to_string(), config.value.as_deref().map(str::to_owned)));
    NewTopic {
        name: topic.name.to_string(),
        partitions: Some(topic.num_partitions).filter(|&count| count != -1),
        replication_factor: Some(topic.replication_factor).filter(|&factor| factor != -1),
        assignment: assignment.collect(),
        configs: configs.collect(),
    }
}

fn result(
    cx: &Controller,
    call: &Call,
    image: &MetadataImage,
    name: &str,
    outcome: Result<Created, Rejection>,
) -> CreatableTopicResult {
    let result = CreatableTopicResult::default()
        .with_error_code(error_code(&outcome))
        .with_error_message(error_message(&outcome));
    let Ok(created) = outcome else { return result };
    let result = result.with_topic_id(created.id.0);
    if !call.may(Operation::DescribeConfigs, Resource::Topic(name)) {
        return result.with_topic_config_error_code(Resource::Topic(name).refusal().code());
    }
    let configs = cx.settings.describe_topic(image, &created.configs).into_iter().map(|setting| {
        CreatableTopicConfigs::default()
            .with_name(StrBytes::from_static_str(setting.definition.name))
            .with_value(setting.value.as_deref().map(text))
            .with_config_source(setting.source as i8)
    });
    result
        .with_num_partitions(created.partitions as i32)
        .with_replication_factor(created.replication_factor as i16)
        .with_configs(Some(configs.collect()))
}
