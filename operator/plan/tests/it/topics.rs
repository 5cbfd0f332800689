//! KafkaTopics against the topic `t`, which has 15 partitions of 3 replicas.

use expect_test::{Expect, expect};
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use ottla_operator_api::{KafkaCluster, KafkaTopic};
use ottla_operator_plan::live::{Live, Scope};
use ottla_operator_plan::topics::{Step, factors, plan};
use ottla_protocol::TopicId;
use serde_json::{Value, json};

use crate::world::{World, from};

pub(crate) fn resource(name: &str, mut spec: Value, id: Option<TopicId>) -> KafkaTopic {
    spec["clusterRef"] = json!({ "name": "k", "namespace": "ns" });
    let status = json!({ "observedGeneration": 1, "topicId": id.map(|id| id.to_string()) });
    from(json!({ "metadata": { "name": name, "namespace": "ns", "generation": 1 }, "spec": spec, "status": status }))
}

fn cluster() -> KafkaCluster {
    let mut cluster = World::empty().seen.cluster;
    cluster.spec.tenants = from(json!([{ "namespace": "shop" }]));
    cluster
}

fn open() -> Live {
    let own = from(json!({ "retention.ms": "-1", "leader.replication.throttled.replicas": "0:1000" }));
    let mut live = World::running().seen.live;
    live.settings.insert(Scope::Topic("t".into()), own);
    live
}

fn check(live: &Live, resources: &[&KafkaTopic], expected: Expect) {
    assert_steps(plan(resources, Some((&cluster(), live)), &[]), expected);
}

/// Writes the status that a pass gives each resource.
fn record_statuses(live: &Live, resources: &mut [&mut KafkaTopic]) {
    let steps = plan(&Vec::from_iter(resources.iter().map(|it| &**it)), Some((&cluster(), live)), &[]);
    let statuses = Vec::from_iter(steps.iter().map(|step| step.status(Timestamp::UNIX_EPOCH)));
    resources.iter_mut().zip(statuses).for_each(|(resource, status)| resource.status = Some(status));
}

fn assert_steps(steps: Vec<Step>, expected: Expect) {
    let steps = steps.into_iter().map(|step| match step.change {
        Some(change) => format!("{change:?}"),
        None => format!("{}: {}", step.verdict.reason(), step.verdict.message()),
    });
    expected.assert_eq(&steps.collect::<Vec<_>>().join("\n"));
}

#[test]
fn a_setting_is_reset_only_once_the_topic_is_adopted() {
    let mut cluster = open();
    cluster.settings.insert(Scope::Topic("t".into()), from(json!({ "segment.ms": "5" })));
    check(
        &cluster,
        &[&resource("t", json!({}), None)],
        expect!["ChangeBlocked: the topic exists with settings that config must name too: segment.ms"],
    );
    check(
        &cluster,
        &[&resource("t", json!({}), Some(TopicId::ZERO))],
        expect![[r#"Configure(Edit { scope: Topic("t"), values: [("segment.ms", None)] })"#]],
    );
    check(
        &cluster,
        &[&resource("t", json!({ "config": { "segment.ms": " 5" } }), None)],
        expect!["Ready: all is as declared"],
    );
}

#[test]
fn what_kafka_cannot_do_stalls() {
    let fewer = resource("t", json!({ "partitions": 3, "config": { "retention.ms": "-1" } }), None);
    let wide = resource("wide", json!({ "replicationFactor": 4 }), None);
    let misspelt = resource("misspelt", json!({ "config": { "retension.ms": "1" } }), None);
    check(
        &open(),
        &[&fewer, &wide, &misspelt],
        expect![[r#"
        ChangeBlocked: the topic has 15 partitions, and Kafka cannot remove any
        InvalidConfig: replicationFactor is 4, but there are 3 brokers
        InvalidConfig: unknown setting retension.ms; the nearest known one is retention.ms"#]],
    );
}

#[test]
fn a_name_stays_with_its_owner() {
    let mut owner =
        resource("t", json!({ "replicationFactor": 2, "config": { "retention.ms": -1 } }), Some(TopicId::ZERO));
    record_statuses(&open(), &mut [&mut owner]);
    let rival = resource("a", json!({ "topicName": "t", "replicationFactor": 1 }), None);
    assert_eq!(factors(&[&rival, &owner], &cluster()), [("t".into(), 2)].into());
    assert_eq!(plan(&[&rival, &owner], Some((&cluster(), &open())), &[])[0].verdict.reason(), "NameConflict");
}

#[test]
fn only_the_known_topic_is_deleted_and_only_on_request() {
    let (open, closed) = (open(), Live::unknown("down"));
    for (policy, id, report, deletes, finalizer) in [
        ("Delete", TopicId::ZERO, Some(&open), true, true),
        ("Retain", TopicId::ZERO, Some(&open), false, false),
        ("Delete", TopicId::METADATA, Some(&open), false, false),
        ("Delete", TopicId::ZERO, Some(&closed), false, true),
        ("Delete", TopicId::ZERO, None, false, false),
    ] {
        let mut going = resource("t", json!({ "deletionPolicy": policy, "config": { "retention.ms": -1 } }), Some(id));
        going.metadata.deletion_timestamp = from(json!("1970-01-01T00:00:00Z"));
        let step = plan(&[&going], Some(&cluster()).zip(report), &[]).remove(0);
        assert_eq!((step.change.is_some(), step.finalizer), (deletes, finalizer), "{policy} {id}");
    }
}

#[test]
fn another_namespace_cannot_claim_a_topic_outside_its_prefix() {
    let from_namespace = |namespace: &str, name: &str| {
        // Even with a forged status, and a name that sorts first.
        let mut topic = resource("a", json!({ "topicName": name, "replicationFactor": 1 }), Some(TopicId::ZERO));
        topic.metadata.namespace = Some(namespace.into());
        topic
    };
    let (tenant, stranger) = (from_namespace("shop", "t"), from_namespace("elsewhere", "t"));
    let owner = resource("t", json!({ "config": { "retention.ms": "-1" } }), None);
    assert!(factors(&[&tenant, &stranger], &cluster()).is_empty());
    check(
        &open(),
        &[&tenant, &stranger, &owner, &from_namespace("shop", "shop.t")],
        expect![[r#"
        NameNotAllowed: this namespace's names must start with "shop.", and "t" does not
        NamespaceNotAllowed: namespace elsewhere is not a tenant of KafkaCluster k
        Ready: all is as declared
        Create { partitions: None, factor: Some(1), settings: {} }"#]],
    );
}

#[test]
fn refused_resource_changes_owns_and_deletes_nothing() {
    let (live, config) = (open(), json!({ "retention.ms": -1, "segment.ms": 5 }));
    let spec = json!({ "partitions": 3, "replicationFactor": 1, "config": config, "deletionPolicy": "Delete" });
    for id in [None, Some(TopicId::ZERO)] {
        let mut refused = resource("t", spec.clone(), id);
        assert!(factors(&[&refused], &cluster()).is_empty(), "it has not been validated yet");
        record_statuses(&live, &mut [&mut refused]);
        assert!(factors(&[&refused], &cluster()).is_empty());
        assert_eq!(refused.status.as_ref().unwrap().topic_id.is_some(), id.is_some());
        for deletion_timestamp in [json!(null), json!("1970-01-01T00:00:00Z")] {
            refused.metadata.deletion_timestamp = from(deletion_timestamp);
            let step = plan(&[&refused], Some((&cluster(), &live)), &[]).remove(0);
            assert_eq!((step.verdict.reason(), step.change, step.finalizer), ("ChangeBlocked".into(), None, false));
        }
    }
    let valid = resource("u", json!({ "topicName": "t", "config": { "retention.ms": -1 } }), None);
    check(
        &live,
        &[&resource("t", spec, None), &valid],
        expect![[r#"
        ChangeBlocked: the topic has 15 partitions, and Kafka cannot remove any
        Ready: all is as declared"#]],
    );
}

#[test]
fn duplicate_does_not_take_over_when_the_owner_is_deleted() {
    let (live, config) = (open(), json!({ "retention.ms": -1 }));
    for (mut spec, expected_reason) in [
        (json!({ "config": { "retention.ms": 1000 } }), "NameConflict"),
        (json!({ "config": config, "deletionPolicy": "Delete" }), "NameConflict"),
        (json!({ "config": config, "replicationFactor": 1 }), "NameConflict"),
        (json!({ "config": config, "partitions": 16 }), "NameConflict"),
        (json!({ "config": config }), "Ready"),
    ] {
        spec["topicName"] = json!("t");
        let (mut owner, mut duplicate) = (resource("t", json!({ "config": config }), None), resource("u", spec, None));
        record_statuses(&live, &mut [&mut owner, &mut duplicate]);
        record_statuses(&Live::unknown("down"), &mut [&mut duplicate]);
        let get_reason = |it: &KafkaTopic| plan(&[it], Some((&cluster(), &live)), &[])[0].verdict.reason();
        assert_eq!(get_reason(&duplicate), expected_reason, "{:?}", duplicate.spec);
        duplicate.metadata.generation = Some(2);
        assert_ne!(get_reason(&duplicate), "NameConflict");
    }
}

#[test]
fn min_insync_replicas_above_the_replication_factor_stalls() {
    let mut cluster = cluster();
    let durability = json!({ "replicationFactor": 2, "minInSyncReplicas": 1 });
    cluster.status = from(json!({ "observedGeneration": 1, "durability": durability }));
    let resources = [
        resource("t", json!({ "config": { "min.insync.replicas": 4, "retention.ms": -1 } }), None),
        resource("declared", json!({ "replicationFactor": 1, "config": { "min.insync.replicas": 2 } }), None),
        resource("default", json!({ "config": { "min.insync.replicas": 3 } }), None),
        resource("equal", json!({ "config": { "min.insync.replicas": 2 } }), None),
    ];
    assert_steps(
        plan(&resources.each_ref(), Some((&cluster, &open())), &[]),
        expect![[r#"
        InvalidConfig: min.insync.replicas is 4, but the replication factor is 3
        InvalidConfig: min.insync.replicas is 2, but the replication factor is 1
        InvalidConfig: min.insync.replicas is 3, but the replication factor is 2
        Create { partitions: None, factor: None, settings: {"min.insync.replicas": "2"} }"#]],
    );
}

#[test]
fn recreated_topic_is_reported() {
    let describe = |id| {
        let resource = resource("t", json!({ "config": { "retention.ms": -1 } }), id);
        plan(&[&resource], Some((&cluster(), &open())), &[])[0].describe_recreation()
    };
    assert_eq!((describe(None), describe(Some(TopicId::ZERO))), (None, None));
    expect!["topic t was deleted and created again, without its records: id AAAAAAAAAAAAAAAAAAAAAQ is now AAAAAAAAAAAAAAAAAAAAAA"].assert_eq(&describe(Some(TopicId::METADATA)).unwrap());
}

#[test]
fn tenant_limits_cap_partitions_and_retention() {
    let mut cluster = cluster();
    let limits = json!({ "partitions": 20, "retention": "1h", "retentionBytes": "1Ki" });
    cluster.spec.tenants = from(json!([{ "namespace": "shop", "prefix": "t", "limits": limits }]));
    let config = json!({ "retention.ms": 3_600_000, "retention.bytes": 1024 });
    let mut resources = [
        resource("t1", json!({ "partitions": 3, "config": config }), None),
        resource("t2", json!({ "partitions": 3, "config": config }), None),
        resource("t3", json!({ "config": config }), None),
        resource("t4", json!({ "partitions": 1, "config": { "retention.ms": -1, "retention.bytes": 1 } }), None),
        resource("t5", json!({ "partitions": 1, "config": { "retention.ms": 1 } }), None),
        resource("t6", json!({ "partitions": 1, "config": config }), None),
    ];
    resources[5].spec.config.insert("cleanup.policy".into(), "compact".into());
    resources.iter_mut().for_each(|resource| resource.meta_mut().namespace = Some("shop".into()));
    assert_steps(
        plan(&resources.each_ref(), Some((&cluster, &open())), &[]),
        expect![[r#"
        Create { partitions: Some(3), factor: None, settings: {"retention.bytes": "1024", "retention.ms": "3600000"} }
        LimitExceeded: this namespace would have 21 partitions, and its limit is 20
        LimitExceeded: partitions must be set: this namespace's limit is 20
        LimitExceeded: config must set retention.ms to between 0 and 3600000, this namespace's limit
        LimitExceeded: config must set retention.bytes to between 0 and 1024, this namespace's limit
        LimitExceeded: cleanup.policy must include delete, as this namespace has a limit on retention.ms"#]],
    );
}
