//! What the status says about failed pods, outages and risks.

use expect_test::{Expect, expect};
use ottla_operator_plan::cluster_status;
use serde_json::{Value, json};

use crate::world::{World, from};

/// Also stores the status, as the operator does.
fn check_condition(world: &mut World, kind: &str, expected: Expect) {
    let verdict = world.pass();
    let status = cluster_status(&world.seen, &verdict, &world.balance, None);
    let condition = status.conditions.iter().find(|condition| condition.type_ == kind);
    expected.assert_eq(&condition.map_or("absent".into(), |it| format!("{} {}: {}", it.status, it.reason, it.message)));
    world.seen.cluster.status = Some(status);
}

fn check_container(state: Value, last_exit: Value, expected: Expect) {
    let mut world = World::running();
    world.pod("b-1001").status = from(json!({ "containerStatuses": [{
        "name": "ottla", "image": "", "imageID": "", "ready": false, "restartCount": 2,
        "state": state, "lastState": { "terminated": last_exit },
    }]}));
    world.check(expected);
}

fn create_exit(reason: &str, exit_code: i32) -> Value {
    json!({ "reason": reason, "exitCode": exit_code, "message": "INFO caught up\n" })
}

fn create_back_off() -> Value {
    json!({ "waiting": { "reason": "CrashLoopBackOff" } })
}

#[test]
fn a_kill_is_named_instead_of_the_last_log_line() {
    let oom_kill = create_exit("OOMKilled", 137);
    for state in [create_back_off(), json!({ "terminated": oom_kill })] {
        let expected = expect![
            "PodFailed: pod b-1001: OOMKilled with a memory limit of 1Gi: raise the pool's resources.limits.memory"
        ];
        check_container(state, oom_kill.clone(), expected);
    }
    let expected = expect![
        "WaitingForPods: not ready: b-1001 (OOMKilled with a memory limit of 1Gi: raise the pool's resources.limits.memory)"
    ];
    check_container(json!({ "running": {} }), oom_kill, expected);
    let expected = expect!["PodFailed: pod b-1001: CrashLoopBackOff: killed by signal 9 (exit code 137)"];
    check_container(create_back_off(), create_exit("Error", 137), expected);
}

#[test]
fn a_power_cut_is_not_a_failed_pod() {
    let power_cut = create_exit("Unknown", 255);
    let config_error = |message| json!({ "waiting": { "reason": "CreateContainerConfigError", "message": message } });
    for (state, last_exit) in [
        (json!({ "terminated": power_cut }), json!(null)),
        (json!({ "terminated": create_exit("ContainerStatusUnknown", 137) }), create_exit("Error", 1)),
        (json!({ "terminated": create_exit("Error", 1) }), power_cut.clone()),
        (create_back_off(), power_cut.clone()),
        (config_error("services have not yet been read at least once, cannot construct envvars"), power_cut.clone()),
        (config_error("failed to sync configmap cache: timed out waiting for the condition"), power_cut.clone()),
    ] {
        check_container(state, last_exit, expect!["WaitingForPods: not ready: b-1001"]);
    }
    let expected = expect!["PodFailed: pod b-1001: CreateContainerConfigError: configmap not found"];
    check_container(config_error("configmap not found"), power_cut, expected);
}

#[test]
fn a_single_replica_is_reported_before_the_drain_and_named_when_offline() {
    let mut world = World::running();
    check_condition(&mut world, "DrainUnsafe", expect!["False Replicated: every partition has more than one replica"]);
    let partition = &mut world.kafka.partitions[4];
    (partition.replicas, partition.isr) = (vec![1002], vec![1002]);
    world.seen.cluster.spec.paused = true;
    world.advance();
    let expected = expect![
        "True SingleReplica: 1 partitions have one replica, so a drain or a restart takes them offline: t-4 on 2"
    ];
    check_condition(&mut world, "DrainUnsafe", expected);
    world.kafka.stop(1002);
    world.advance();
    check_condition(&mut world, "Available", expect!["False PartitionsOffline: 1 partitions have no leader: t-4"]);
}

#[test]
fn shared_hosts_and_zones_are_reported() {
    const CONDITION: &str = "FailureDomainShared";
    let mut world = World::running();
    world.seen.cluster.spec.paused = true;
    world.kafka.partitions.truncate(2);
    world.advance();
    let expected =
        expect!["False Spread: the voters, and the replicas of each partition, are spread over hosts and zones"];
    check_condition(&mut world, CONDITION, expected);

    world.seen.hosts.get_mut("2").unwrap().labels = world.seen.hosts["1"].labels.clone();
    let expected = expect![
        "True SharedZone: 2 partitions have replicas that share a zone: t-0, t-1; 3 voters share a zone: they are in x, y"
    ];
    check_condition(&mut world, CONDITION, expected);

    world.pod("b-1002").spec.as_mut().unwrap().node_name = Some("0".into());
    let expected = expect!["True SharedHost: 2 partitions have replicas that share a host: t-0, t-1"];
    check_condition(&mut world, CONDITION, expected);

    world.kafka.partitions.clear();
    world.advance();
    let expect_message =
        || expect!["True SharedHost: a new topic's 3 replicas would share a host: brokers are in 0, 1"];
    check_condition(&mut world, CONDITION, expect_message());
    world.delete_pod("b-1002");
    check_condition(&mut world, CONDITION, expect_message());
}
