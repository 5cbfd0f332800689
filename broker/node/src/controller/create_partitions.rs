//! CreatePartitions.

use ottla_controller::{Growth, Rejection};
use ottla_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use ottla_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use ottla_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use ottla_security::{Operation, Resource};

use super::mutations::Mutations;
use super::{Controller, error_code, error_message, merge, node_ids, once_each};
use crate::call::Call;

const THROTTLED_SINCE: i16 = 3;

pub(super) async fn handle(cx: &Controller, call: &Call, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let mut mutations = Mutations::of(cx, call, THROTTLED_SINCE).await;
    let before = cx.quorum.metadata().borrow().clone();
    let had = |topic: &str| before.topic_named(topic).map_or(0, |topic| topic.partition_count);
    let admitted = Vec::from_iter(request.topics.iter().map(|topic| {
        call.authorize(Operation::Alter, Resource::Topic(&topic.name)).map_err(Rejection::Unauthorized)?;
        mutations.admit(topic.count.saturating_sub(had(&topic.name))).map(|()| growth(topic))
    }));
    let growths: Vec<_> = admitted.iter().flatten().cloned().collect();
    let outcomes =
        cx.decide_each(growths.len(), |core| core.create_partitions(&growths).dry_run_if(request.validate_only)).await;
    let grown = growths.iter().zip(&outcomes).filter(|(_, outcome)| outcome.is_ok() && !request.validate_only);
    let added = grown.map(|(growth, _)| (growth.partitions - had(&growth.topic)).max(0) as usize).sum();
    let results = request.topics.into_iter().zip(merge(admitted, outcomes)).map(|(topic, outcome)| {
        CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(error_code(&outcome))
            .with_error_message(error_message(&outcome))
    });
    CreatePartitionsResponse::default()
        .with_throttle_time_ms(mutations.charge(added))
        .with_results(once_each(results, |result| result.name.clone()))
}

fn growth(topic: &CreatePartitionsTopic) -> Growth {
    let assignment =
        topic.assignments.as_ref().map(|given| given.iter().map(|one| node_ids(&one.broker_ids)).collect());
    Growth { topic: topic.name.to_string(), partitions: topic.count, assignment }
}
