//! How a cluster gets its identity, and keeps it.

use expect_test::expect;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::world::{World, from};

#[test]
fn founding_waits_for_the_whole_manifest() {
    let mut world = World::empty().with_pool("b", &["broker"], 3);
    world.check_changes_nothing(expect!["WaitingForPools: no NodePool with cluster: k has the role controller"]);
    let mut world = world.with_pool("c", &["controller"], 3);
    world.seen.now = Timestamp::from_second(1).unwrap();
    world.check_changes_nothing(expect!["WaitingForPools: giving the manifest's other pools a moment to arrive"]);
    world.seen.now = Timestamp::from_second(3).unwrap();
    world.check(expect!["WaitingForPods: not ready: b-1000, b-1001, b-1002, c-0, c-1, c-2"]);
}

#[test]
fn an_unsafe_size_is_refused() {
    World::empty().with_pool("n", &["broker", "controller"], 2).check_changes_nothing(expect![
        "InvalidConfig: the pools have 2 controllers: a new quorum takes 1, 3, 5, 7 or 9"
    ]);
    let mut world = World::declared();
    world.seen.cluster.spec.durability.replication_factor = Some(4);
    world.check_changes_nothing(expect![
        "InvalidConfig: durability.replicationFactor is 4, but the pools have 3 brokers"
    ]);
    world.seen.cluster.spec.durability = from(json!({ "minInSyncReplicas": 3 }));
    world.check_changes_nothing(expect![
        "InvalidConfig: durability.minInSyncReplicas is 3 of 3 replicas, so every restart would stop writes"
    ]);
}

#[test]
fn replication_defaults_follow_the_first_declared_size() {
    for (brokers, factor, min_isr) in [(1, 1, 1), (2, 2, 1), (3, 3, 2), (5, 3, 2)] {
        let mut world = World::empty().with_pool("c", &["controller"], 1).with_pool("b", &["broker"], brokers);
        world.converge();
        world.pool("b").spec.replicas += 1;
        world.converge();
        assert_eq!(
            world.identity()["replication"],
            json!({ "replicationFactor": factor, "minInSyncReplicas": min_isr })
        );
    }
}

#[test]
fn a_quorum_is_bootstrapped_only_once() {
    let mut world = World::declared();
    world.pass();
    let first_flag = world.stored("format.quorum");
    expect!["--initial-controllers=0@c-0.ns.svc:9090:AAAAAAAAQACAAAAAAAAAgA,1@c-1.ns.svc:9090:AAAAAAAAQACAAAAAAAABAA,2@c-2.ns.svc:9090:AAAAAAAAQACAAAAAAAABgA"].assert_eq(&first_flag);

    world.advance();
    world.delete_pod("c-2");
    world.pass();
    assert_eq!(world.stored("format.quorum"), first_flag, "a late voter still needs its directory id");

    world.converge();
    world.seen.pods.clear();
    world.pass();
    assert_eq!(world.stored("format.quorum"), "--no-initial-controllers");
}

#[test]
fn a_new_operator_changes_nothing() {
    let mut world = World::running();
    let before = (world.identity(), json!(world.objects));
    world.seen.default_image = "ottla:2".into();
    world.converge();
    assert_eq!((world.identity(), json!(world.objects)), before);
}

#[test]
fn a_recreated_cluster_adopts_its_volumes() {
    let mut world = World::running();
    let before = world.identity();
    world.recreate();
    world.pass();
    assert_eq!(world.identity()["clusterId"], before["clusterId"]);
    assert_eq!(world.stored("format.quorum"), "--no-initial-controllers");
}

#[test]
fn identity_without_claims_stalls_until_it_is_deleted() {
    let mut world = World::running();
    let before = world.identity();
    world.recreate();
    world.seen.claims[0].metadata.deletion_timestamp = from(json!("1970-01-01T00:00:00Z"));
    world.check_changes_nothing(expect!["WaitingForVolumes: being deleted: data-b-1000"]);
    world.seen.claims.clear();
    world.check_changes_nothing(expect!["VolumeLost: ConfigMap k-identity belongs to cluster AAAAAAAAQACAAAAAAAAAAA, but none of its claims exists: restore them as data-POOL-ID. To start an empty cluster instead, delete the KafkaCluster and the ConfigMap, and apply the manifest again"]);
    world.seen.cluster.metadata.uid = Some("first".into());
    assert_eq!(world.pass().reason(), "VolumeLost", "the same holds for the KafkaCluster that made the identity");

    world.seen.identity = None;
    world.pass();
    assert_ne!(world.identity()["clusterId"], before["clusterId"]);
    assert!(world.stored("format.quorum").starts_with("--initial-controllers="));
}

impl World {
    pub(crate) fn assert_identity_is_rebuilt(&mut self) {
        let (expected_identity, expected_objects) = (self.identity(), json!(self.objects));
        self.restarted.clear();
        (self.seen.identity, self.seen.default_image) = (None, "ottla:2".into());
        self.converge();
        assert_eq!(json!(self.objects), expected_objects);
        for key in ["clusterId", "defaultImage", "firstMetadataVersion", "replication", "pools", "racks", "formatted"] {
            assert_eq!(self.identity()[key], expected_identity[key], "{key}");
        }
        assert!(self.restarted.is_empty());
    }
}

#[test]
fn lost_identity_is_rebuilt_from_the_running_cluster() {
    // Neither the node ids nor the replication defaults follow from the final manifest.
    let mut world = World::empty().with_pool("c", &["controller"], 3).with_pool("z", &["broker"], 2);
    world.seen.cluster.spec.metadata_version = Some("4.3".into());
    world.converge();
    let mut world = world.with_pool("a", &["broker"], 2);
    world.converge();
    world.assert_identity_is_rebuilt();
}

#[test]
fn lost_identity_stalls_if_it_cannot_be_rebuilt() {
    let mut world = World::running();
    world.seen.identity = None;
    let brokers = world.seen.pools.remove(0);
    world.check_changes_nothing(expect!["IdentityLost: the cluster has volumes but ConfigMap k-identity is gone, and cannot be rebuilt because these StatefulSets have no NodePool: b. Restore it, or delete the cluster and its volumes"]);
    world.seen.pools.insert(0, brokers);
    world.recreate();
    world.check_changes_nothing(expect!["IdentityLost: the cluster has volumes but ConfigMap k-identity is gone, and cannot be rebuilt because the quorum or the brokers do not answer. Restore it, or delete the cluster and its volumes"]);
}
