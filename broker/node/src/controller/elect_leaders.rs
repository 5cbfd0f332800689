//! ElectLeaders: preferred and unclean elections on request.

use std::sync::Arc;

use ottla_controller::{Election, Rejection};
use ottla_metadata::MetadataImage;
use ottla_protocol::messages::elect_leaders_request::TopicPartitions;
use ottla_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use ottla_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use ottla_protocol::{TopicPartition, text};

use super::{Controller, error_code, error_message};
use crate::call::Call;

pub(super) async fn handle(cx: &Controller, call: &Call, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let mut topics = request.topic_partitions;
    let decided = cx
        .decide(|core| {
            let election = match request.election_type {
                0 => Election::Preferred,
                1 => Election::Unclean,
                _ => return Err(Rejection::Malformed("An election is either preferred or unclean.")),
            };
            Ok(core.elect_leaders(election, &partitions(topics.get_or_insert_with(|| in_need(core.image(), election)))))
        })
        .await;
    let topics = topics.unwrap_or_default();
    // Version 0 has no error for the whole request.
    let response =
        ElectLeadersResponse::default().with_error_code(if call.version() > 0 { error_code(&decided) } else { 0 });
    let mut outcomes = decided.unwrap_or_else(|rejection| vec![Err(rejection); partitions(&topics).len()]).into_iter();
    let results = topics.into_iter().map(|topic| {
        let results = topic.partitions.iter().zip(&mut outcomes).map(|(&index, outcome)| {
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(error_code(&outcome))
                .with_error_message(error_message(&outcome))
        });
        ReplicaElectionResult::default().with_partition_result(results.collect()).with_topic(topic.topic)
    });
    response.with_replica_election_results(results.collect())
}

/// What a request that names no partitions is about.
fn in_need(image: &MetadataImage, election: Election) -> Vec<TopicPartitions> {
    let topics = image.topics().map(|topic| {
        let needy = image.partitions_of(topic.id).filter(|(_, partition)| election.is_needed(partition));
        TopicPartitions::default()
            .with_topic(text(&topic.name).into())
            .with_partitions(needy.map(|(id, _)| id.index).collect())
    });
    topics.collect()
}

fn partitions(topics: &[TopicPartitions]) -> Vec<TopicPartition> {
    let each = topics.iter().flat_map(|topic| {
        let name = Arc::<str>::from(topic.topic.as_str());
        topic.partitions.iter().map(move |&index| TopicPartition::new(name.clone(), index))
    });
    each.collect()
}
