//! Taking over a cluster of three controllers and three brokers that run elsewhere, and handing it back.

use expect_test::expect;
use fastrand::Rng;
use ottla_operator_api::Direction;
use ottla_operator_plan::live::Partition;
use ottla_protocol::DirectoryId;
use serde_json::json;

use crate::kafka::Process;
use crate::world::{World, from};

const CLUSTER_ID: &str = "b3R0bGEtcGVlci0wMDAwMQ";

pub(crate) fn beside_kafka() -> World {
    let mut world = World::declared();
    world.kafka.is_elr_disabled = true;
    world.seen.cluster.spec.join = from(json!({
        "clusterId": CLUSTER_ID, "controllers": ["a:1", "b:1", "c:1"], "brokers": ["d:1"],
        "caSecret": "ca", "nodeSubjects": ["CN=kafka"], "listenerNames": { "tls": "SASL_SSL" },
    }));
    for id in [1, 2, 3, 101, 102, 1001] {
        let directory = DirectoryId::from_random((id as u128) << 8);
        world.kafka.running.insert(
            id,
            Process { directory, is_broker: id > 3, rack: None, advertised: String::new(), properties: [].into() },
        );
        world.kafka.voters.extend((id <= 3).then_some((id, directory)));
    }
    let replicas = vec![101, 102, 1001];
    world.kafka.partitions = vec![Partition { isr: replicas.clone(), replicas, ..Partition::default() }; 6];
    world.kafka.advance(|| true);
    world.seen.live = world.kafka.report(CLUSTER_ID);
    for started in world.seen.live.started.values_mut() {
        started.extend(
            [("authorizer.class.name", "a.B"), ("listeners", "REPLICATION://:1,SASL_SSL://:2")]
                .map(|(key, value)| (key.into(), value.into())),
        );
    }
    world
}

#[test]
fn there_and_back_and_there_to_stay() {
    let mut world = beside_kafka();
    world.chance = Some(Rng::with_seed(1));
    world.converge();
    assert_eq!(world.shape(), "[2000, 2001, 2002] 101:0/0 102:0/0 1001:0/0 3000:6/2 3001:6/2 3002:6/2");
    assert_eq!(world.stored("format.quorum"), "--no-initial-controllers");

    world.seen.cluster.spec.join.as_mut().unwrap().direction = Direction::HandBack;
    let stopped = world.kafka.running.remove(&3).unwrap();
    world.check_later(expect!["ChangingQuorum: 2 of the 3 in join.controllers run and have caught up"]);
    world.kafka.running.insert(3, stopped);
    world.converge();
    assert!(world.shape().starts_with("[1, 2, 3] 101:6/") && world.kafka.brokers.len() == 3, "{}", world.shape());
    assert!(world.seen.pods.is_empty());

    world.seen.cluster.spec.join.as_mut().unwrap().direction = Direction::TakeOver;
    world.converge();
    world.seen.cluster.spec.join = None;
    world.check_later(expect![
        "RemovingNodes: join stays in force until these foreign nodes are empty and stopped: 101, 102, 1001"
    ]);
    assert!(world.kafka.is_elr_disabled, "the foreign nodes may still have to take the cluster back");
    world.kafka.running.retain(|&id, _| id >= 2000);
    world.converge();
    assert!(!world.kafka.is_elr_disabled);
    assert_eq!(world.shape(), "[2000, 2001, 2002] 3000:6/2 3001:6/2 3002:6/2");
    assert!(!world.properties("b", 3000).contains("CN=kafka") && world.properties("b", 3000).contains("SASL_SSL://"));
}

#[test]
fn a_cluster_that_would_be_treated_otherwise_is_not_joined() {
    let check = |key: &str, value: &str, expected| {
        let mut world = beside_kafka();
        world.seen.live.started.get_mut(&102).unwrap().insert(key.into(), value.into());
        world.check_changes_nothing(expected);
    };
    check(
        "log.retention.hours",
        "8760",
        expect!["InvalidConfig: broker 102 has settings that config must name too: log.retention.hours=8760"],
    );
    check(
        "listeners",
        "OLD://:9092",
        expect!["InvalidConfig: broker 102 has listeners that neither listeners nor join.listenerNames has: OLD"],
    );
    check(
        "authorizer.class.name",
        "",
        expect!["InvalidConfig: broker 102 has no authorizer, so authorization.enabled must be false"],
    );
    check(
        "log.cleaner.delete.retention.ms",
        "9",
        expect!["InvalidConfig: broker 102 has settings that config must name too: log.cleaner.delete.retention.ms=9"],
    );
    check(
        "allow.everyone.if.no.acl.found",
        "true",
        expect![
            "InvalidConfig: broker 102 has allow.everyone.if.no.acl.found=true: give its clients ACLs, and turn that off"
        ],
    );

    let mut world = beside_kafka();
    world.seen.live.quorum.as_mut().unwrap().voters[0].directory = DirectoryId::ZERO;
    world.check_changes_nothing(expect![
        "ChangeBlocked: the quorum is static: raise its kraft.version to 1, so that voters can change"
    ]);
    let mut running = World::running();
    running.seen.cluster.spec.join = world.seen.cluster.spec.join;
    running.check_changes_nothing(expect!["ChangeBlocked: a cluster that has volumes cannot join another"]);
}

#[test]
fn identity_is_rebuilt_during_and_after_a_join() {
    let mut world = beside_kafka();
    world.converge();
    world.assert_identity_is_rebuilt();
    world.seen.cluster.spec.join = None;
    world.kafka.running.retain(|&id, _| id >= 2000);
    world.converge();
    world.assert_identity_is_rebuilt();
}
