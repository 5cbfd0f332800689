//! Changes to a cluster that holds data. The world checks at every pass that writes go on.

use expect_test::expect;
use fastrand::Rng;
use kube::ResourceExt;
use ottla_operator_api::RebalanceMode;
use ottla_operator_plan::live::{Partition, Scope};
use ottla_operator_plan::{Action, Balance, labels, plan};
use serde_json::json;

use crate::world::{World, from};

impl World {
    /// The voters, and the replicas and leaders of each registered broker.
    pub(crate) fn shape(&self) -> String {
        let brokers = self.kafka.brokers.keys().map(|id| {
            let held = self.kafka.partitions.iter().filter(|partition| partition.replicas.contains(id));
            format!("{id}:{}/{}", held.clone().count(), held.filter(|partition| partition.leader == Some(*id)).count())
        });
        format!("{:?} {}", Vec::from_iter(self.kafka.voters.keys()), brokers.collect::<Vec<_>>().join(" "))
    }

    fn scale(&mut self, pool: &str, replicas: i32) {
        self.pool(pool).spec.replicas = replicas;
        self.converge();
    }

    /// Its pod stays, and is not ready.
    fn crash(&mut self, pod: &str) {
        self.pod(pod).status = from(json!({ "conditions": [{ "type": "Initialized", "status": "True" }] }));
        self.kafka.stop(pod.rsplit('-').next().unwrap().parse().unwrap());
        self.advance();
    }

    fn delete_claim(&mut self, pod: &str) {
        let claim = self.seen.claims.iter_mut().find(|claim| claim.name_any() == format!("data-{pod}")).unwrap();
        claim.metadata.deletion_timestamp = from(json!("1970-01-01T00:00:00Z"));
    }
}

#[test]
fn a_long_story_with_an_operator_that_keeps_dying() {
    for seed in 0..2 {
        let mut world = World::running();
        world.chance = Some(Rng::with_seed(seed));
        world.scale("b", 5);
        assert!(world.shape().matches("/3").count() == 5 && world.shape().contains("1002:15"), "{}", world.shape());
        world.scale("b", 3);
        world.scale("c", 5);
        assert_eq!(world.shape(), "[0, 1, 2, 3, 4] 1000:15/5 1001:15/5 1002:15/5");
        world.seen.cluster.spec.image = Some("ottla:2".into());
        world.scale("c", 3);
        for pod in ["b-1001", "c-0", "c-1"] {
            world.delete_claim(pod);
        }
        world.converge();
        world.seen.pools.clear();
        let mut world = world.with_pool("n", &["broker", "controller"], 3);
        world.converge();
        assert_eq!(world.shape(), "[2000, 2001, 2002] 2000:15/5 2001:15/5 2002:15/5");
        assert_eq!(world.seen.pods.len(), 3);
        assert!(world.kafka.settings[&Scope::Topic("t".into())].is_empty(), "throttles are lifted");
    }
}

#[test]
fn a_roll_takes_the_quorum_leader_last() {
    let mut world = World::running();
    world.seen.cluster.spec.restart_token = Some("1".into());
    world.converge();
    assert_eq!(world.restarted, ["c-1", "c-2", "b-1000", "b-1001", "b-1002", "c-0"]);
}

#[test]
fn a_roll_and_a_drain_wait_for_a_replica_that_lags() {
    let mut world = World::running();
    world.kafka.slow.insert(1000);
    world.pool("b").spec.config.insert("num.partitions".into(), "2".into());
    world.check_later(expect!["Restarting: 2 to go; b-1001 waits, as another replica is out of sync in t-0, t-1, t-2, t-3, t-4, t-5, t-6, t-7 and 7 more"]);
    let budget = world.objects.iter().find(|object| object.name_any() == "k-brokers").unwrap();
    assert_eq!(budget.data["spec"]["maxUnavailable"], 0);
}

#[test]
fn a_bad_image_costs_one_pod_and_a_revert_cures_it() {
    let mut world = World::running();
    world.seen.cluster.spec.image = Some("bad".into());
    world.seen.cluster.spec.metadata_version = Some("4.4".into());
    world.check_later(expect!["PodFailed: pod c-1: ErrImagePull: not found"]);
    assert_eq!(world.kafka.metadata_version.unwrap().to_string(), "4.3-IV0");
    world.seen.cluster.spec.image = None;
    world.converge();
    assert_eq!(world.restarted, ["c-1", "c-1"]);
    assert!(world.kafka.metadata_version.unwrap().to_string().starts_with("4.4"));
}

#[test]
fn dynamic_settings_and_larger_volumes_need_no_restart() {
    let mut world = World::running();
    world.pool("b").spec.config.insert("log.retention.ms".into(), " 5".into());
    world.pool("b").spec.storage = from(json!({ "size": "2Ti" }));
    world.converge();
    assert_eq!(world.kafka.settings[&Scope::Node(1001)]["log.retention.ms"], "5");
    assert_eq!(json!(world.seen.claims[0].status)["capacity"]["storage"], "2Ti");
    world.pool("b").spec.config.clear();
    world.converge();
    assert!(world.kafka.settings[&Scope::Node(1001)].is_empty() && world.restarted.is_empty());
}

#[test]
fn an_unsafe_scale_down_stalls_and_changes_nothing() {
    let check = |edit: fn(&mut World), expected| {
        let mut world = World::running().with_pool("d", &["broker"], 1);
        world.converge();
        let before = world.shape();
        edit(&mut world);
        world.check_later(expected);
        assert_eq!((world.shape(), world.seen.pods.len()), (before, 7));
    };
    check(
        |world| world.pool("b").spec.replicas = 1,
        expect!["ScaleDownBlocked: 2 brokers would remain, but durability.replicationFactor is 3"],
    );
    check(
        |world| world.pool("b").spec.replicas = 2,
        expect!["ScaleDownBlocked: brokers would remain in 2 racks, but t-0 is in 3"],
    );
    check(|world| world.pool("c").spec.replicas = 0, expect!["ScaleDownBlocked: no controller would remain"]);
    check(
        |world| {
            world.seen.cluster.spec.rebalance.mode = RebalanceMode::Disabled;
            world.pool("d").spec.replicas = 0;
        },
        expect!["ScaleDownBlocked: rebalance.mode is Disabled, and these brokers have replicas: 2000"],
    );
}

#[test]
fn moves_to_a_broker_that_goes_are_cancelled() {
    let mut world = World::running();
    world.kafka.slow.insert(1003);
    world.pool("b").spec.replicas = 4;
    world.check_later(expect!["Ready: all is as declared"]);
    assert!(matches!(world.balance, Balance::Moving(_)));
    world.scale("b", 3);
    assert_eq!(world.shape(), "[0, 1, 2] 1000:15/5 1001:15/5 1002:15/5");
}

#[test]
fn the_mode_says_when_replicas_move() {
    let mut world = World::running();
    world.seen.cluster.spec.rebalance.mode = RebalanceMode::Plan;
    world.scale("b", 4);
    assert!(world.shape().ends_with("1003:0/0") && matches!(world.balance, Balance::Uneven(_)));
    world.seen.cluster.spec.rebalance.mode = RebalanceMode::OnScale;
    world.converge();
    assert_eq!(world.balance, Balance::Even);
    world.kafka.partitions.iter_mut().for_each(|partition| partition.replicas.sort());
    world.converge();
    assert!(matches!(world.balance, Balance::Uneven(_)));
    world.seen.cluster.spec.rebalance.mode = RebalanceMode::Auto;
    world.converge();
    assert_eq!(world.balance, Balance::Even);
}

#[test]
fn the_last_copy_keeps_its_volume() {
    let mut world = World::running();
    (world.kafka.partitions[0].replicas, world.kafka.partitions[0].isr) = (vec![1000], vec![1000]);
    world.advance();
    world.delete_claim("b-1000");
    world.check_later(expect!["VolumeLost: claim data-b-1000 is being deleted, but holds what may be the only whole copy of t-0: b-1000 keeps it"]);
    assert!(world.restarted.is_empty());
}

#[test]
fn pause_and_hibernation() {
    let mut world = World::running();
    (world.seen.cluster.spec.paused, world.seen.cluster.spec.hibernate) = (true, true);
    world.check_changes_nothing(expect![
        "Paused: the operator only renews certificates while the cluster's spec.paused is true"
    ]);
    world.seen.cluster.spec.paused = false;
    world.pass();
    world.check(expect!["Hibernating: still running: c-0, c-1, c-2"]);
    world.check(expect!["Hibernated: every node is stopped, and the volumes are kept"]);
}

#[test]
fn no_move_fills_a_small_volume() {
    let mut world = World::running().with_pool("d", &["broker"], 3);
    world.kafka.partitions.iter_mut().for_each(|partition| partition.bytes = 10 << 20);
    world.pool("d").spec.storage = from(json!({ "size": "30Mi" }));
    world.check_later(expect!["Ready: all is as declared"]);
    assert!(matches!(world.balance, Balance::Uneven(_)));
    let held = |world: &World| world.kafka.partitions.iter().filter(|it| it.replicas.contains(&2000)).count();
    assert_eq!(held(&world), 2);
    world.pool("b").spec.replicas = 0;
    world.check_later(expect!["ScaleDownBlocked: the brokers that remain would be over 80% full"]);
    assert_eq!(held(&world), 2);
}

#[test]
fn retention_in_milliseconds_stays_until_retention_in_hours_has_rolled_out() {
    let mut world = World::running();
    world.pool("b").spec.config.insert("log.retention.ms".into(), "2592000000".into());
    world.converge();
    world.pool("b").spec.config = [("log.retention.hours".into(), "2160".into())].into();
    while world.restarted.len() < 3 {
        assert!(world.kafka.settings[&Scope::Node(1002)].contains_key("log.retention.ms"));
        world.pass();
        world.advance();
    }
    world.converge();
    assert!(world.kafka.settings[&Scope::Node(1002)].is_empty());
}

#[test]
fn a_restart_and_a_rebalance_on_request() {
    let mut world = World::running();
    world.seen.cluster.spec.rebalance.mode = RebalanceMode::Plan;
    world.pod("b-1001").annotations_mut().insert(labels::RESTART.into(), "now".into());
    world.seen.cluster.annotations_mut().insert(labels::REBALANCE.into(), "now".into());
    for expected in ["1000:15/5 1001:15/5 1002:15/5", "1000:15/15 1001:15/0 1002:15/0"] {
        world.kafka.partitions.iter_mut().for_each(|partition| partition.replicas.sort());
        world.advance();
        world.converge();
        assert!(world.shape().ends_with(expected), "a request holds once: {}", world.shape());
    }
    assert_eq!(world.restarted, ["b-1001"]);
}

#[test]
fn two_dead_nodes_with_deleted_claims_do_not_wait_for_each_other() {
    let mut world = World::running();
    for pod in ["b-1000", "c-1"] {
        world.crash(pod);
        world.delete_claim(pod);
    }
    world.converge();
    assert_eq!(world.restarted, ["c-1", "b-1000"]);
}

#[test]
fn a_dead_node_on_its_way_out_does_not_hold_up_a_restart() {
    let mut world = World::running();
    world.scale("b", 4);
    world.crash("b-1003");
    // It cannot go, as it has the only replica of one partition.
    world.kafka.partitions.iter_mut().for_each(|partition| partition.replicas.retain(|&id| id != 1003));
    world.kafka.partitions[0] = Partition { replicas: vec![1003], ..Partition::default() };
    world.pool("b").spec.replicas = 3;
    world.pod("b-1001").annotations_mut().insert(labels::RESTART.into(), "now".into());
    world.advance();
    // The dead pod has used up the disruption budget, so an eviction would be refused.
    let restart = plan(&world.seen, [0; 10]).actions.into_iter().find(|action| action.reason() == "Restart");
    assert!(matches!(&restart, Some(Action::Restart { pod, evict: false, .. }) if pod == "b-1001"), "{restart:?}");
}
