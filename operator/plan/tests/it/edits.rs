//! Edits and faults of a running cluster.

use expect_test::expect;
use k8s_openapi::jiff::Timestamp;
use ottla_operator_api::KafkaClusterSpec;
use ottla_operator_plan::{Verdict, cluster_status};
use serde_json::json;

use crate::world::{World, from};

#[test]
fn size_cannot_fall_below_that_of_the_volumes() {
    let mut world = World::running();
    world.pool("b").spec.storage = from(json!({ "size": "1Mi" }));
    world.check_changes_nothing(expect!["ChangeBlocked: storage.size of NodePool b is 1Mi, but claim data-b-1002 has 1Ti and a volume cannot shrink: set at least that, or add a pool and delete this one"]);
    world.pool("b").spec.storage = from(json!({ "size": "1Ti", "storageClassName": "fast" }));
    world.check_changes_nothing(expect![[
        r#"ChangeBlocked: NodePool b has volumes that were made for {"roles":["broker"],"storage":{"size":"1Ti"}}"#
    ]]);
}

#[test]
fn size_that_no_volume_reached_can_be_reverted() {
    for reinstalls in [false, true] {
        let mut world = World::running();
        world.fails_expansion = true;
        world.pool("b").spec.storage = from(json!({ "size": "50Ti" }));
        world.check_later(expect!["GrowingVolumes: smaller than declared: data-b-1000, data-b-1001, data-b-1002"]);
        if reinstalls {
            world.recreate();
        }
        world.pool("b").spec.storage = from(json!({ "size": "1Ti" }));
        world.converge();

        world.fails_expansion = false;
        world.pool("b").spec.storage = from(json!({ "size": "2Ti" }));
        world.converge();
        assert_eq!(json!(world.seen.claims[0].spec)["resources"]["requests"]["storage"], "2Ti");
    }
}

#[test]
fn unbound_claim_with_a_reverted_size_is_reported() {
    let mut world = World::running();
    world.seen.claims[0].spec.as_mut().unwrap().resources = from(json!({ "requests": { "storage": "50Ti" } }));
    world.seen.claims[0].status = None;
    world.check(expect!["ChangeBlocked: these claims are unbound and request more than storage.size: data-b-1000. Delete them and their pods"]);
}

#[test]
fn failing_expansion_to_a_reverted_size_is_reported() {
    let mut world = World::running();
    let claim = &mut world.seen.claims[0];
    claim.spec.as_mut().unwrap().resources = from(json!({ "requests": { "storage": "50Ti" } }));
    claim.status.as_mut().unwrap().conditions = from(json!([{ "type": "ControllerResizeError", "status": "True" }]));
    world.check(expect!["ChangeBlocked: these claims still try to expand past storage.size: data-b-1000. Set storage.size a little above their capacity"]);
}

#[test]
fn config_accepts_unquoted_numbers_and_booleans() {
    let spec = |config| from::<KafkaClusterSpec>(json!({ "config": config }));
    let unquoted = json!({ "a": 604_800_000, "b": true, "c": 0.5, "d": -1, "e": 6.048e8, "f": "x" });
    let quoted = json!({ "a": "604800000", "b": "true", "c": "0.5", "d": "-1", "e": "604800000", "f": "x" });
    assert_eq!(json!(spec(unquoted).config), quoted);
}

#[test]
fn a_bad_setting_changes_nothing() {
    let check = |key: &str, value: &str, expected| {
        let mut world = World::running();
        world.seen.cluster.spec.config.insert(key.into(), value.into());
        world.check_changes_nothing(expected);
    };
    check(
        "node.id",
        "7",
        expect!["InvalidConfig: KafkaCluster k: config must not set node.id, which follows from the rest of the spec"],
    );
    check(
        "log.dir",
        "/tmp",
        expect!["InvalidConfig: KafkaCluster k: config must not set log.dir, which follows from the rest of the spec"],
    );
    check(
        "min.insync.replicas",
        "1",
        expect![
            "InvalidConfig: KafkaCluster k: config must not set min.insync.replicas, which follows from spec.durability"
        ],
    );
    check(
        "log.retention.huors",
        "1",
        expect![
            "InvalidConfig: KafkaCluster k: unknown setting log.retention.huors; the nearest known one is log.retention.hours"
        ],
    );
    check(
        " node.id",
        "7",
        expect!["InvalidConfig: KafkaCluster k: unknown setting  node.id; the nearest known one is node.id"],
    );
    check(
        "num.partitions",
        "many",
        expect![[
            r#"InvalidConfig: KafkaCluster k: invalid value "many" for num.partitions: expected a whole number from 1 to 2147483647"#
        ]],
    );
    check(
        "listener.name.controller.ssl.client.auth",
        "none",
        expect![
            "InvalidConfig: KafkaCluster k: config must not set listener.name.controller.ssl.client.auth, which follows from the rest of the spec"
        ],
    );
}

#[test]
fn a_setting_without_effect_is_reported() {
    let mut world = World::declared();
    world.pool("b").spec.config.insert("background.threads".into(), "4".into());
    world.converge();
    let condition = cluster_status(&world.seen, &Verdict::Ready, &world.balance, None).conditions.pop().unwrap();
    expect![
        "SettingsIgnored: background.threads has no effect: it tunes the threads, queues and buffers of the JVM broker"
    ]
    .assert_eq(&format!("{}: {}", condition.type_, condition.message));
}

#[test]
fn a_failing_pod_is_quoted() {
    let mut world = World::running();
    world.pod("b-1001").status = from(json!({ "containerStatuses": [{
        "name": "ottla", "image": "", "imageID": "", "ready": false, "restartCount": 3,
        "state": { "waiting": { "reason": "CrashLoopBackOff" } },
        "lastState": { "terminated": { "exitCode": 1, "message": "starting\nerror: the disk is full\n" } },
    }]}));
    world.check(expect!["PodFailed: pod b-1001: CrashLoopBackOff: error: the disk is full"]);

    let container = &mut world.pod("b-1001").status.as_mut().unwrap().container_statuses.as_mut().unwrap()[0];
    container.state = container.last_state.take();
    world.check(expect!["PodFailed: pod b-1001: CrashLoopBackOff: error: the disk is full"]);
}

#[test]
fn ready_pods_are_not_enough() {
    let mut world = World::running();
    world.seen.live.metadata.as_mut().unwrap().brokers[2].fenced = true;
    world.check(expect!["WaitingForBrokers: fenced: 1002"]);
    world.seen.live.quorum = Err("no leader".into());
    world.check(expect!["WaitingForQuorum: no leader"]);
}

#[test]
fn conditions_move_only_when_they_change() {
    let mut world = World::running();
    let verdict = world.pass();
    world.seen.cluster.status = Some(cluster_status(&world.seen, &verdict, &world.balance, None));
    world.seen.now = Timestamp::from_second(200).unwrap();
    world.seen.live.metadata.as_mut().unwrap().topics.get_mut("t").unwrap().partitions[0].isr.pop();
    let lines = cluster_status(&world.seen, &verdict, &world.balance, None).conditions.into_iter().map(|condition| {
        let since = condition.last_transition_time.0.as_second();
        format!("{}={} since {since}: {}\n", condition.type_, condition.status, condition.reason)
    });
    expect![[r#"
        Ready=True since 100: Ready
        Reconciling=False since 100: Ready
        Stalled=False since 100: Ready
        Available=True since 100: Serving
        Degraded=True since 200: UnderReplicated
        Balanced=True since 100: Even
        FailureDomainShared=False since 100: Spread
        DrainUnsafe=False since 100: Replicated
    "#]]
    .assert_eq(&lines.collect::<String>());
}
