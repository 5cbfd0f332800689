//! Metadata: the brokers, and who leads each partition.

use std::collections::BTreeSet;

use ottla_metadata::{MetadataImage, Partition, Topic};
use ottla_protocol::messages::metadata_request::MetadataRequestTopic;
use ottla_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use ottla_protocol::messages::{MetadataRequest, MetadataResponse};
use ottla_protocol::{ErrorCode, NodeId, TopicId, code_of, is_internal_topic, text};
use ottla_security::{Operation, Resource};

use super::Admin;
use super::view::{View, absence, broker_ids, cluster_operations};
use crate::call::Call;

/// The first version that knows LISTENER_NOT_FOUND.
const LISTENER_ERROR_VERSION: i16 = 6;
/// The first version in which a topic can be asked for by id, and answered without a name.
const TOPIC_ID_VERSION: i16 = 12;

pub(super) async fn handle(cx: &Admin, call: &Call, request: MetadataRequest) -> MetadataResponse {
    let version = call.version();
    // Version 0 has no null, and asks for everything with an empty list.
    let mut asked = request.topics.filter(|topics| version > 0 || !topics.is_empty());
    let creates = request.allow_auto_topic_creation && cx.settings.auto_create_topics;
    if let Some(asked) = &mut asked {
        let mut seen = BTreeSet::new();
        asked.retain(|topic| seen.insert((topic.name.clone(), topic.topic_id)));
        if creates {
            let by_name = asked.iter().filter(|topic| topic.topic_id.is_nil()).filter_map(|topic| topic.name.as_ref());
            let may_create = |name: &&str| {
                let topic = Resource::Topic(name);
                call.may(Operation::Describe, topic)
                    && [Resource::Cluster, topic].iter().any(|&scope| call.may(Operation::Create, scope))
            };
            cx.auto_creator.create(&by_name.map(|name| name.as_str()).filter(may_create).collect::<Vec<_>>()).await;
        }
    }

    let image = cx.image();
    let view = View::new(&image, &call.peer.listener);
    let describe = |topic: &Topic| {
        let partitions = image.partitions_of(topic.id).map(|(id, state)| partition(&view, id.index, state, version));
        let mut described = MetadataResponseTopic::default()
            .with_name(Some(text(&topic.name).into()))
            .with_topic_id(topic.id.0)
            .with_is_internal(is_internal_topic(&topic.name))
            .with_partitions(partitions.collect());
        if request.include_topic_authorized_operations {
            described.topic_authorized_operations = call.operations(Resource::Topic(&topic.name));
        }
        described
    };
    let topics = match asked {
        None => image
            .topics()
            .filter(|topic| call.may(Operation::Describe, Resource::Topic(&topic.name)))
            .map(describe)
            .collect(),
        Some(asked) => (asked.into_iter())
            .map(|topic| {
                find(call, &image, &topic, creates).map_or_else(|error| missing(topic, error, version), describe)
            })
            .collect(),
    };
    let brokers = view.brokers().map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.into())
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(&cx.cluster_id)))
        .with_controller_id(NodeId::to_wire(view.controller()).into())
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = cluster_operations(call);
    }
    response
}

fn find<'a>(
    call: &Call,
    image: &'a MetadataImage,
    asked: &MetadataRequestTopic,
    creates: bool,
) -> Result<&'a Topic, ErrorCode> {
    let (name, topic) = match (TopicId::from_wire(asked.topic_id), &asked.name) {
        (Some(id), _) if call.version() >= TOPIC_ID_VERSION => {
            image.topic(id).map(|topic| (&*topic.name, Some(topic))).ok_or(ErrorCode::UnknownTopicId)?
        }
        (None, Some(name)) => (name.as_str(), image.topic_named(name)),
        _ => return Err(ErrorCode::InvalidRequest),
    };
    call.authorize(Operation::Describe, Resource::Topic(name))?;
    if topic.is_none() && creates {
        call.authorize_unless_global(Operation::Create, Resource::Topic(name))?;
    }
    topic.ok_or_else(|| absence(name))
}

fn missing(asked: MetadataRequestTopic, error: ErrorCode, version: i16) -> MetadataResponseTopic {
    let name = match error {
        ErrorCode::UnknownTopicId => None,
        ErrorCode::TopicAuthorizationFailed if !asked.topic_id.is_nil() => None,
        _ => asked.name.or_else(|| (version < TOPIC_ID_VERSION).then(Default::default)),
    };
    MetadataResponseTopic::default()
        .with_error_code(error.code())
        .with_is_internal(
            error != ErrorCode::TopicAuthorizationFailed && name.as_ref().is_some_and(|name| is_internal_topic(name)),
        )
        .with_name(name)
        .with_topic_id(asked.topic_id)
}

fn partition(view: &View<'_>, index: i32, partition: &Partition, version: i16) -> MetadataResponsePartition {
    let leader = view
        .leader(partition)
        .map_err(|error| if version >= LISTENER_ERROR_VERSION { error } else { ErrorCode::LeaderNotAvailable });
    let mut described = MetadataResponsePartition::default()
        .with_error_code(code_of(&leader))
        .with_partition_index(index)
        .with_leader_id(NodeId::to_wire(leader.ok()).into())
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_offline_replicas(view.offline_replicas(partition));
    // Clients of version 0 look every replica up among the brokers.
    if version == 0 && !described.offline_replicas.is_empty() {
        described.replica_nodes.retain(|&replica| view.reaches(replica.into()));
        described.isr_nodes.retain(|&replica| view.reaches(replica.into()));
        described.error_code = leader.err().unwrap_or(ErrorCode::ReplicaNotAvailable).code();
    }
    described
}
