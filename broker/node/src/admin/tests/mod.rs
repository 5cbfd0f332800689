//! The admin and controller APIs in every version, through encoding, forwarding and the quorum.

mod rig;

use std::ops::RangeInclusive;
use std::time::Duration;

use ottla_metadata::ConfigResource;
use ottla_protocol::frame::Header;
use ottla_protocol::messages::*;
use ottla_protocol::{ApiKey, ErrorCode, NodeId, Request, Uuid, from_code, text};
use tokio::time::sleep;

use self::rig::{CLUSTER, Rig, heartbeat, registration};
use crate::api_versions;
use crate::call::Api;

fn versions<R: Request>() -> RangeInclusive<i16> {
    R::VERSIONS.min..=R::VERSIONS.max
}

fn name(topic: &str) -> TopicName {
    text(topic).into()
}

fn creation(topics: &[(&str, i32, i16)]) -> CreateTopicsRequest {
    let topics = topics.iter().map(|&(topic, partitions, factor)| {
        let topic = create_topics_request::CreatableTopic::default().with_name(name(topic));
        topic.with_num_partitions(partitions).with_replication_factor(factor)
    });
    CreateTopicsRequest::default().with_topics(topics.collect())
}

fn metadata(topics: &[&str]) -> MetadataRequest {
    let topics =
        topics.iter().map(|topic| metadata_request::MetadataRequestTopic::default().with_name(Some(name(topic))));
    MetadataRequest::default().with_topics(Some(topics.collect()))
}

#[track_caller]
fn assert_codes(codes: impl IntoIterator<Item = i16>, expected: &[Option<ErrorCode>]) {
    assert_eq!(codes.into_iter().map(|code| from_code(code).err()).collect::<Vec<_>>(), expected);
}

#[tokio::test(start_paused = true)]
async fn topics_are_created_grown_and_deleted_in_every_version() {
    let rig = Rig::start().await;
    let count = |topic: &str| rig.image().topic_named(topic).map(|topic| topic.partition_count);
    let long = "x".repeat(i16::MAX as usize);
    for version in versions::<CreateTopicsRequest>() {
        let topic = format!("t{version}");
        let request = creation(&[(&topic, 1, -1), ("wide", 1, 4), (&long, 1, 1)]);
        for validate_only in [true, false] {
            let topics = rig.ask(&request.clone().with_validate_only(validate_only), version).await.topics;
            let expected = [None, Some(ErrorCode::InvalidReplicationFactor), Some(ErrorCode::InvalidTopicException)];
            assert_codes(topics.iter().map(|topic| topic.error_code), &expected);
            assert_eq!(topics[0].replication_factor, if version >= 5 { 3 } else { -1 });
            assert_eq!(count(&topic), (!validate_only).then_some(1));
        }
    }
    for version in versions::<CreatePartitionsRequest>() {
        let total = 2 + i32::from(version);
        let grow = |topic| {
            create_partitions_request::CreatePartitionsTopic::default()
                .with_name(name(topic))
                .with_count(total)
                .with_assignments(None)
        };
        let results = rig
            .ask(&CreatePartitionsRequest::default().with_topics(vec![grow("t2"), grow("no")]), version)
            .await
            .results;
        assert_codes(results.iter().map(|topic| topic.error_code), &[None, Some(ErrorCode::UnknownTopicOrPartition)]);
        assert_eq!(count("t2"), Some(total));
    }
    for version in versions::<DeleteTopicsRequest>() {
        let (topic, state) = (format!("t{}", version + 1), delete_topics_request::DeleteTopicState::default);
        let id = rig.image().topic_named(&topic).unwrap().id.0;
        let request = match version {
            ..6 => DeleteTopicsRequest::default().with_topic_names(vec![name("no"), name(&topic)]),
            _ => DeleteTopicsRequest::default()
                .with_topics(vec![state().with_name(Some(name("no"))), state().with_topic_id(id)]),
        };
        let results = rig.ask(&request, version).await.responses;
        assert_codes(results.iter().map(|topic| topic.error_code), &[Some(ErrorCode::UnknownTopicOrPartition), None]);
        assert_eq!((results[1].name.clone(), count(&topic)), (Some(name(&topic)), None));
    }
}

#[tokio::test(start_paused = true)]
async fn settings_are_changed_and_described_in_every_version() {
    let rig = Rig::start().await;
    rig.ask(&creation(&[("t", 1, 1)]), 7).await;
    let stored = || rig.image().configs(&ConfigResource::topic("t")).clone().into_iter().collect::<Vec<_>>();
    for version in versions::<AlterConfigsRequest>() {
        use alter_configs_request::*;
        let config =
            AlterableConfig::default().with_name(text("flush.ms")).with_value(Some(version.to_string().into()));
        let on = |topic| {
            AlterConfigsResource::default()
                .with_resource_type(2)
                .with_resource_name(text(topic))
                .with_configs(vec![config.clone()])
        };
        let results =
            rig.ask(&AlterConfigsRequest::default().with_resources(vec![on("t"), on("no")]), version).await.responses;
        assert_codes(results.iter().map(|result| result.error_code), &[None, Some(ErrorCode::UnknownTopicOrPartition)]);
        assert_eq!(stored(), [("flush.ms".into(), version.to_string())]);
    }
    for version in versions::<IncrementalAlterConfigsRequest>() {
        use incremental_alter_configs_request::*;
        let config =
            AlterableConfig::default().with_name(text("flush.ms")).with_value(Some(version.to_string().into()));
        let on = |topic, operation| {
            let resource = AlterConfigsResource::default().with_resource_type(2).with_resource_name(text(topic));
            resource.with_configs(vec![config.clone().with_config_operation(operation)])
        };
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![on("other", 9), on("t", 0)]);
        let results = rig.ask(&request, version).await.responses;
        assert_codes(results.iter().map(|result| result.error_code), &[Some(ErrorCode::InvalidRequest), None]);
        assert_eq!(stored(), [("flush.ms".into(), version.to_string())]);
    }
    for version in versions::<DescribeConfigsRequest>() {
        let resources = [(2, "t"), (4, "1"), (4, ""), (4, "2"), (2, "no")].map(|(kind, name)| {
            let resource = describe_configs_request::DescribeConfigsResource::default().with_configuration_keys(None);
            resource.with_resource_type(kind).with_resource_name(text(name))
        });
        let request = DescribeConfigsRequest::default().with_resources(resources.into()).with_include_synonyms(true);
        let results = rig.ask(&request.with_include_documentation(version >= 3), version).await.results;
        let expected = [None, None, None, Some(ErrorCode::InvalidRequest), Some(ErrorCode::UnknownTopicOrPartition)];
        assert_codes(results.iter().map(|result| result.error_code), &expected);
        let sources = |resource: usize, key: &str| {
            let entry = results[resource].configs.iter().find(|entry| entry.name.as_str() == key).unwrap();
            entry.synonyms.iter().map(|synonym| synonym.source).collect::<Vec<_>>()
        };
        assert_eq!(sources(0, "flush.ms"), [1]);
        assert_eq!(sources(0, "min.insync.replicas"), [3, 5]);
        assert_eq!(sources(1, "node.id"), [4]);
        assert_eq!(results[2].configs.len(), 1);
    }
    for (version, resources) in versions::<ListConfigResourcesRequest>().zip([0, 7]) {
        assert_eq!(rig.ask(&ListConfigResourcesRequest::default(), version).await.config_resources.len(), resources);
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_is_answered_in_every_version() {
    let rig = Rig::start().await;
    for version in versions::<MetadataRequest>() {
        let topic = format!("t{version}");
        let request = metadata(&[&topic, &topic, "a b", "__share_group_state"])
            .with_include_topic_authorized_operations(version >= 8)
            .with_include_cluster_authorized_operations((8..=10).contains(&version));
        let response = rig.ask(&request, version).await;
        let expected = [None, Some(ErrorCode::InvalidTopicException), Some(ErrorCode::UnknownTopicOrPartition)];
        assert_codes(response.topics.iter().map(|topic| topic.error_code), &expected);
        assert_eq!((response.brokers.len(), response.topics[0].partitions[0].isr_nodes.len()), (3, 3));
        assert_eq!(rig.ask(&metadata(&[]), version).await.topics.len(), usize::from(version == 0));

        if version >= 10 {
            let by_id = |id| metadata_request::MetadataRequestTopic::default().with_name(None).with_topic_id(id);
            let ids = vec![by_id(response.topics[0].topic_id), by_id(Uuid::max())];
            let topics = rig.ask(&MetadataRequest::default().with_topics(Some(ids)), version).await.topics;
            let expected = if version >= 12 {
                [None, Some(ErrorCode::UnknownTopicId)]
            } else {
                [Some(ErrorCode::InvalidRequest); 2]
            };
            assert_codes(topics.iter().map(|topic| topic.error_code), &expected);
        }
    }
    rig.ask(&metadata(&["unwanted"]).with_allow_auto_topic_creation(false), 13).await;
    assert_eq!(rig.ask(&metadata(&[]).with_topics(None), 13).await.topics.len(), versions::<MetadataRequest>().len());
}

#[tokio::test(start_paused = true)]
async fn pages_of_any_size_hold_each_partition_once() {
    let rig = Rig::start().await;
    rig.ask(&creation(&[("a", 4, 1), ("b", 2, 1), ("c", 3, 1)]), 7).await;
    for limit in 1..=10 {
        let mut request = DescribeTopicPartitionsRequest::default().with_response_partition_limit(limit);
        let mut seen = String::new();
        loop {
            let page = rig.ask(&request, 0).await;
            let partitions =
                page.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |partition| (topic, partition)));
            assert!(partitions.clone().count() <= limit as usize);
            seen.extend(
                partitions
                    .map(|(topic, it)| format!("{}{}", topic.name.as_ref().unwrap().as_str(), it.partition_index)),
            );
            let Some(next) = page.next_cursor else { break };
            let cursor = describe_topic_partitions_request::Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!(seen, "a0a1a2a3b0b1c0c1c2", "limit {limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn brokers_that_close_their_connection_and_refuse_a_probe_are_fenced_together() {
    let mut rig = Rig::start().await;
    rig.ask(&creation(&[("t", 1, 3)]), 7).await;
    rig.listeners.lock().remove(&rig::BROKER_PORT);
    rig.connection = tokio::sync::watch::Sender::new(());
    sleep(Duration::from_millis(10)).await;
    assert_eq!((rig.controller.offline_partitions(), rig.image().partition_named("t", 0).unwrap().1.elr.len()), (1, 3));

    for version in versions::<MetadataRequest>() {
        let response = rig.ask(&metadata(&["t"]), version).await;
        assert_codes([response.topics[0].partitions[0].error_code], &[Some(ErrorCode::LeaderNotAvailable)]);
    }
    for version in versions::<DescribeClusterRequest>() {
        let request = DescribeClusterRequest::default().with_include_fenced_brokers(version >= 2);
        assert_eq!(rig.ask(&request, version).await.brokers.len(), if version >= 2 { 3 } else { 0 });
        let mismatch = if version == 0 { ErrorCode::InvalidRequest } else { ErrorCode::MismatchedEndpointType };
        assert_codes([rig.ask_controller(&request, version).await.error_code], &[Some(mismatch)]);
    }
}

#[tokio::test(start_paused = true)]
async fn brokers_are_served_in_every_version() {
    let rig = Rig::start().await;
    for version in versions::<BrokerRegistrationRequest>() {
        let request = registration(10 + i32::from(version));
        let foreign = rig.ask_controller(&request.clone().with_cluster_id(text("theirs")), version).await;
        let (first, again) = (rig.ask_controller(&request, version).await, rig.ask_controller(&request, version).await);
        // The oldest versions cannot name directories, which every metadata version that we support needs.
        let outcome = (version < 2).then_some(ErrorCode::InvalidRegistration);
        assert_codes([foreign.error_code, first.error_code], &[Some(ErrorCode::InconsistentClusterId), outcome]);
        assert_eq!(first, again);
    }
    let epoch = |id| rig.image().broker(id).unwrap().epoch.0;
    for version in versions::<BrokerHeartbeatRequest>() {
        let stale = rig.ask_controller(&heartbeat(1, 0), version).await;
        let good = rig.ask_controller(&heartbeat(1, epoch(NodeId(1))), version).await;
        assert_codes([stale.error_code, good.error_code], &[Some(ErrorCode::StaleBrokerEpoch), None]);
    }
    rig.ask(&creation(&[("t", 4, 3)]), 7).await;
    for version in versions::<AlterPartitionRequest>() {
        use alter_partition_request::*;
        let image = rig.image();
        let (id, partition) = image.partition_named("t", version.into()).unwrap();
        let leader = partition.leader.unwrap();
        let change = match version {
            2 => PartitionData::default().with_new_isr(vec![leader.into()]),
            _ => PartitionData::default()
                .with_new_isr_with_epochs(vec![BrokerState::default().with_broker_id(leader.into())]),
        };
        let topic =
            TopicData::default()
                .with_topic_id(id.topic.0)
                .with_partitions(vec![change.with_partition_index(id.index); 2]);
        let request = AlterPartitionRequest::default().with_broker_id(leader.into()).with_broker_epoch(epoch(leader));
        let results = rig.ask_controller(&request.with_topics(vec![topic]), version).await.topics.remove(0).partitions;
        assert_codes(results.iter().map(|result| result.error_code), &[None, Some(ErrorCode::InvalidUpdateVersion)]);
        assert_eq!((results[0].partition_epoch, &rig.image().partition(id).unwrap().isr[..]), (1, &[leader][..]));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_controller_writes_time_out_and_reads_go_on() {
    let rig = Rig::start().await;
    rig.quorum.shutdown().await;
    let timed_out = [Some(ErrorCode::RequestTimedOut)];
    for version in versions::<CreateTopicsRequest>() {
        assert_codes(
            rig.ask(&creation(&[("t", 1, 1)]), version).await.topics.iter().map(|topic| topic.error_code),
            &timed_out,
        );
    }
    for version in versions::<DescribeQuorumRequest>() {
        assert_codes([rig.ask(&DescribeQuorumRequest::default(), version).await.error_code], &timed_out);
    }
    assert!(!rig.controller.is_active());
    assert_codes([rig.ask_controller(&heartbeat(1, 0), 1).await.error_code], &[Some(ErrorCode::NotController)]);
    assert_eq!(rig.ask(&metadata(&["t"]), 13).await.brokers.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn api_versions_is_answered_even_in_a_version_from_the_future() {
    let rig = Rig::start().await;
    let request =
        ApiVersionsRequest::default().with_client_software_name(text("a-b")).with_client_software_version(text("1.0"));
    let ask = |request: &ApiVersionsRequest, version, answered_in| {
        let call = rig::call("PLAINTEXT", &rig.connection, request, version);
        let frame = api_versions::respond(&call, &[Api::of::<ProduceRequest>()], CLUSTER, NodeId(1), &rig.image(), 1);
        rig::response::<ApiVersionsRequest>(Header { version: answered_in, ..call.header }, frame)
    };
    for (version, features) in versions::<ApiVersionsRequest>().zip([(0, 0), (0, 0), (0, 0), (1, 5), (5, 5), (5, 5)]) {
        let response = ask(&request, version, version);
        let ranges: Vec<_> = response.api_keys.iter().map(|api| (api.api_key, api.min_version)).collect();
        assert_eq!(ranges, [(ApiKey::Produce as i16, 0), (ApiKey::ApiVersions as i16, 0)]);
        assert_eq!((response.supported_features.len(), response.finalized_features.len()), features);
    }
    let future = ask(&request, 99, 0);
    assert_eq!((from_code(future.error_code), future.api_keys[0].max_version), (Err(ErrorCode::UnsupportedVersion), 5));
    let meant_for =
        |node: i32| ask(&request.clone().with_cluster_id(Some(text(CLUSTER))).with_node_id(node), 5, 5).error_code;
    assert_codes(
        [1, 2, -1].map(meant_for),
        &[None, Some(ErrorCode::RebootstrapRequired), Some(ErrorCode::InvalidRequest)],
    );
}

#[tokio::test(start_paused = true)]
async fn text_too_long_for_a_record_never_reaches_the_log() {
    let rig = Rig::start().await;
    let long = text(&"x".repeat(1 << 15));
    let broker = rig.ask_controller(&registration(4).with_rack(Some(long.clone())), 4).await;
    let listener = controller_registration_request::Listener::default().with_host(long);
    let controller =
        rig.ask_controller(&ControllerRegistrationRequest::default().with_listeners(vec![listener]), 0).await;
    assert_codes([broker.error_code, controller.error_code], &[Some(ErrorCode::InvalidRegistration); 2]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_lists_the_controllers_that_have_registered() {
    let rig = Rig::start().await;
    let listener = controller_registration_request::Listener::default().with_name(text("CONTROLLER")).with_port(7);
    rig.ask_controller(
        &ControllerRegistrationRequest::default().with_controller_id(1).with_listeners(vec![listener]),
        0,
    )
    .await;
    for version in 1..=2 {
        let cluster = rig.ask_controller(&DescribeClusterRequest::default().with_endpoint_type(2), version).await;
        assert_eq!((cluster.controller_id.0, cluster.brokers[0].port, cluster.cluster_id.as_str()), (1, 7, CLUSTER));
    }
}
