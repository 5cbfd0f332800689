//! This planner on a cluster that an earlier release made.

use kube::ResourceExt;
use kube::core::DynamicObject;
use serde_json::{Value, json};

use crate::world::{World, from};

/// A manifest, and the identity and objects that the planner of commit ced2f04 made of it in this model.
const RELEASE_OBJECTS: &str = include_str!("release-ced2f04.jsonl");

fn list_release_objects(kind: &str) -> Vec<Value> {
    let objects = RELEASE_OBJECTS.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    objects.filter(|object| object["kind"] == kind).collect()
}

/// Its pods run from the release's StatefulSets and ConfigMaps, and this planner has made no pass.
fn create_release_world() -> World {
    let mut world = World::empty();
    world.seen.cluster = from(list_release_objects("KafkaCluster").remove(0));
    world.seen.pools = from(list_release_objects("NodePool").into());
    world.seen.stateful_sets = from(list_release_objects("StatefulSet").into());
    world.seen.identity = from(list_release_objects("ConfigMap").remove(0));
    world.objects = from::<Vec<DynamicObject>>(list_release_objects("ConfigMap").into());
    world.advance();
    world.kafka.voters = (0..3).map(|id| (id, world.kafka.running[&id].directory)).collect();
    world.advance();
    assert_eq!(world.seen.pods.len(), 6);
    world
}

fn assert_release_specs(world: &World) {
    for kind in ["StatefulSet", "Service"] {
        for object in list_release_objects(kind) {
            assert_eq!(*world.get_spec(kind, object["metadata"]["name"].as_str().unwrap()), object["spec"]);
        }
    }
}

fn get_memory_limit(world: &mut World, pod: &str) -> Value {
    json!(world.pod(pod))["spec"]["containers"][0]["resources"]["limits"]["memory"].clone()
}

#[test]
fn an_upgrade_restarts_nothing_and_changes_no_template_or_service() {
    let mut world = create_release_world();
    world.converge();
    assert_eq!(world.restarted, [""; 0]);
    assert_release_specs(&world);
}

#[test]
fn evictions_and_hibernation_keep_the_legacy_defaults() {
    let mut world = create_release_world();
    for pod in ["b-1000", "b-1001", "b-1002"] {
        world.delete_pod(pod);
        world.converge();
    }
    world.seen.cluster.spec.hibernate = true;
    world.check_later(expect_test::expect!["Hibernated: every node is stopped, and the volumes are kept"]);
    world.seen.cluster.spec.hibernate = false;
    world.converge();
    assert_release_specs(&world);
}

#[test]
fn a_roll_brings_the_new_defaults_with_one_restart_of_each_pod() {
    let mut world = create_release_world();
    world.converge();
    world.seen.cluster.spec.restart_token = Some("1".into());
    world.converge();
    world.restarted.sort();
    assert_eq!(world.restarted, ["b-1000", "b-1001", "b-1002", "c-0", "c-1", "c-2"]);
    for pod in world.seen.pods.iter().map(ResourceExt::name_any).collect::<Vec<_>>() {
        assert_eq!(get_memory_limit(&mut world, &pod), if pod.starts_with('b') { "1Gi" } else { "512Mi" });
        assert!(world.pod(&pod).spec.as_ref().unwrap().topology_spread_constraints.is_some());
    }
    assert_eq!(world.get_spec("Service", "k-hosts")["externalTrafficPolicy"], "Local");
    assert_eq!(world.get_spec("Service", "k-bootstrap")["ipFamilyPolicy"], "PreferDualStack");
}

#[test]
fn a_revert_during_the_roll_restores_the_legacy_defaults() {
    let mut world = create_release_world();
    world.converge();
    world.pool("b").spec.pod.labels.insert("team".into(), "data".into());
    while world.restarted.is_empty() {
        world.pass();
        world.advance();
    }
    assert_eq!(get_memory_limit(&mut world, "b-1000"), "1Gi");
    world.pool("b").spec.pod.labels.clear();
    world.converge();
    assert_eq!(world.restarted, ["b-1000", "b-1000"]);
    assert_release_specs(&world);
}
