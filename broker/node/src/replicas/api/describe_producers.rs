//! DescribeProducers: the producers that a partition's leader knows, and their open transactions.

use ottla_log::ProducerDescription;
use ottla_protocol::messages::describe_producers_response::{PartitionResponse, ProducerState, TopicResponse};
use ottla_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use ottla_protocol::{ErrorCode, LeaderEpoch, Offset, code_of};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::replicas::Replicas;

pub(super) async fn handle(cx: &Replicas, call: &Call, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let producers = producers(cx, call, &topic.name, index);
            let response =
                PartitionResponse::default().with_partition_index(index).with_error_code(code_of(&producers));
            response.with_active_producers(producers.unwrap_or_default())
        });
        TopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}

fn producers(cx: &Replicas, call: &Call, topic: &str, index: i32) -> Result<Vec<ProducerState>, ErrorCode> {
    ottla_controller::check_topic_name(topic).map_err(|_| ErrorCode::InvalidTopicException)?;
    call.authorize(Operation::Read, Resource::Topic(topic))?;
    let hosted = cx.hosted.load();
    let replica = hosted.named(topic, index)?.lock();
    // A follower answers too, for a tool that asks it by name.
    replica.check_epoch(None)?;
    let mut producers: Vec<_> = replica.log.producers().map(state).collect();
    producers.sort_by_key(|state| state.producer_id);
    Ok(producers)
}

fn state(known: ProducerDescription) -> ProducerState {
    ProducerState::default()
        .with_producer_id(known.producer.id.0.into())
        .with_producer_epoch(known.producer.epoch.0.into())
        .with_last_sequence(known.last_sequence)
        .with_last_timestamp(known.last_timestamp.0)
        .with_coordinator_epoch(LeaderEpoch::to_wire(known.coordinator_epoch))
        .with_current_txn_start_offset(Offset::to_wire(known.open_since))
}
