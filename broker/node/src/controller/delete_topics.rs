//! DeleteTopics.

use ottla_controller::{Rejection, TopicRef};
use ottla_metadata::MetadataImage;
use ottla_protocol::messages::delete_topics_request::DeleteTopicState;
use ottla_protocol::messages::delete_topics_response::DeletableTopicResult;
use ottla_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use ottla_protocol::{ErrorCode, TopicId, text};
use ottla_security::{Operation, Resource};

use super::mutations::Mutations;
use super::{Controller, error_code, error_message, merge, once_each};
use crate::call::Call;

/// The first version that knows TOPIC_DELETION_DISABLED.
const DISABLED_ERROR_VERSION: i16 = 3;
const THROTTLED_SINCE: i16 = 5;

pub(super) async fn handle(cx: &Controller, call: &Call, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    // A version has one of the two lists.
    let by_name = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let asked: Vec<_> = by_name.chain(request.topics).collect();
    let mut mutations = Mutations::of(cx, call, THROTTLED_SINCE).await;
    let image = cx.quorum.metadata().borrow().clone();
    let size = |topic: &TopicRef| match topic {
        TopicRef::Name(name) => image.topic_named(name).map_or(0, |topic| topic.partition_count),
        TopicRef::Id(id) => image.topic(*id).map_or(0, |topic| topic.partition_count),
    };
    let parsed = asked.iter().map(|asked| authorized(call, &image, reference(asked)?));
    let parsed: Vec<_> =
        parsed.map(|topic| topic.and_then(|topic| mutations.admit(size(&topic)).map(|()| topic))).collect();
    let topics: Vec<_> = parsed.iter().flatten().cloned().collect();
    let outcomes = merge(parsed, cx.decide_each(topics.len(), |core| core.delete_topics(&topics)).await);
    let deleted = outcomes.iter().flatten().map(|topic| topic.partition_count as usize).sum();
    let results = asked.into_iter().zip(outcomes).map(|(asked, outcome)| {
        let result = DeletableTopicResult::default().with_error_message(error_message(&outcome));
        let code = match &outcome {
            Ok(topic) => return result.with_name(Some(text(&topic.name).into())).with_topic_id(topic.id.0),
            Err(Rejection::DeletionDisabled) if call.version() < DISABLED_ERROR_VERSION => {
                ErrorCode::InvalidRequest.code()
            }
            Err(_) => error_code(&outcome),
        };
        let known = image
            .topic(TopicId(asked.topic_id))
            .filter(|topic| call.may(Operation::Describe, Resource::Topic(&topic.name)));
        let name = asked.name.or_else(|| {
            known.filter(|_| matches!(outcome, Err(Rejection::Unauthorized(_)))).map(|topic| text(&topic.name).into())
        });
        result.with_name(name).with_topic_id(asked.topic_id).with_error_code(code)
    });
    DeleteTopicsResponse::default()
        .with_throttle_time_ms(mutations.charge(deleted))
        .with_responses(once_each(results, |result| (result.name.clone(), result.topic_id)))
}

/// Only who may describe a topic learns that there is none of that name.
fn authorized(call: &Call, image: &MetadataImage, topic: TopicRef) -> Result<TopicRef, Rejection> {
    let name = match &topic {
        _ if call.may(Operation::Delete, Resource::Cluster) => return Ok(topic),
        TopicRef::Name(name)
            if image.topic_named(name).is_none() && call.may(Operation::Describe, Resource::Topic(name)) =>
        {
            return Err(Rejection::UnknownTopic(name.clone()));
        }
        TopicRef::Name(name) => name.as_str(),
        TopicRef::Id(id) => &image.topic(*id).ok_or(Rejection::UnknownTopicId(*id))?.name,
    };
    call.authorize(Operation::Delete, Resource::Topic(name)).map_err(Rejection::Unauthorized)?;
    Ok(topic)
}

fn reference(asked: &DeleteTopicState) -> Result<TopicRef, Rejection> {
    match (&asked.name, TopicId::from_wire(asked.topic_id)) {
        (Some(name), None) => Ok(TopicRef::Name(name.to_string())),
        (None, Some(id)) => Ok(TopicRef::Id(id)),
        _ => Err(Rejection::Malformed("Give either a topic's name or its id.")),
    }
}
