//! The topology spread constraints, and when they are relaxed.

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use crate::world::{World, from};

const HOSTS: &str = "kubernetes.io/hostname";
const ZONES: &str = "topology.kubernetes.io/zone";
const SPREAD_MESSAGE: &str = "0/3 nodes are available: 3 node(s) didn't match pod topology spread constraints.";

fn list_topology_keys<'a>(world: &'a World, pool: &str) -> Vec<&'a str> {
    let constraints = world.get_pod_template(pool)["topologySpreadConstraints"].as_array().into_iter().flatten();
    let required = constraints.filter(|constraint| constraint["whenUnsatisfiable"] == "DoNotSchedule");
    required.map(|constraint| constraint["topologyKey"].as_str().unwrap()).collect()
}

/// Creates `b-1003` from the current template, as a pod that the scheduler has rejected with `message`.
fn create_pending_pod(world: &mut World, message: &str) {
    world.advance();
    world.kafka.stop(1003);
    let now = world.seen.now.to_string();
    let pod = world.pod("b-1003");
    pod.spec.as_mut().unwrap().node_name = None;
    pod.status = from(json!({ "conditions": [{
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message,
        "lastTransitionTime": now,
    }]}));
}

/// Three brokers on three hosts, and a fourth that is pending.
fn create_growing_world(provider_id: Option<&str>, message: &str) -> World {
    let mut world = World::running();
    world.seen.hosts.values_mut().for_each(|host| host.provider_id = provider_id.map(String::from));
    world.pool("b").spec.replicas = 4;
    world.pass();
    create_pending_pod(&mut world, message);
    world
}

fn run_passes(world: &mut World) {
    (0..3).for_each(|_| drop(world.pass()));
}

#[test]
fn new_nodes_require_hosts_and_zones_and_placed_nodes_only_hosts() {
    let mut world = World::declared();
    world.pass();
    for pool in ["b", "c"] {
        assert_eq!(list_topology_keys(&world, pool), [HOSTS, ZONES]);
        assert_eq!(world.get_pod_template(pool)["topologySpreadConstraints"][0]["minDomains"], 3);
    }
    world.converge();
    assert_eq!(list_topology_keys(&world, "b"), [HOSTS]);
}

#[test]
fn a_declared_anti_affinity_replaces_the_constraints() {
    let mut world = World::declared();
    world.pool("b").spec.pod.affinity = from(json!({ "podAntiAffinity": {} }));
    world.pass();
    assert_eq!(list_topology_keys(&world, "b"), [""; 0]);
}

#[test]
fn with_no_cloud_provider_the_constraints_are_relaxed_at_once() {
    for provider_id in [None, Some("kind://docker/kind/kind-control-plane")] {
        let mut world = create_growing_world(provider_id, SPREAD_MESSAGE);
        run_passes(&mut world);
        assert_eq!(list_topology_keys(&world, "b"), [HOSTS]);
        create_pending_pod(&mut world, SPREAD_MESSAGE);
        run_passes(&mut world);
        assert_eq!(list_topology_keys(&world, "b"), [""; 0]);
        assert_eq!(world.restarted, ["b-1003", "b-1003"]);
        world.converge();
        // Two brokers share a host now, and must be able to restart there.
        assert_eq!(list_topology_keys(&world, "b"), [""; 0]);
    }
}

#[test]
fn an_autoscaler_gets_five_minutes() {
    let mut world = create_growing_world(Some("aws:///x/i-1"), SPREAD_MESSAGE);
    world.seen.now += SignedDuration::from_secs(299);
    run_passes(&mut world);
    assert_eq!((list_topology_keys(&world, "b"), world.restarted.len()), (vec![HOSTS, ZONES], 0));
    world.seen.now += SignedDuration::from_secs(2);
    run_passes(&mut world);
    assert_eq!((list_topology_keys(&world, "b"), world.restarted.len()), (vec![HOSTS], 1));
}

#[test]
fn hosts_with_no_zone_label_drop_only_the_zone_constraint() {
    let message = SPREAD_MESSAGE.replace("constraints.", "constraints (missing required label).");
    let mut world = create_growing_world(Some("aws:///x/i-1"), &message);
    run_passes(&mut world);
    assert_eq!((list_topology_keys(&world, "b"), world.restarted.len()), (vec![HOSTS], 1));
}

#[test]
fn a_pod_that_is_pending_for_another_reason_relaxes_nothing() {
    let mut world = create_growing_world(None, "0/3 nodes are available: 3 Insufficient memory.");
    run_passes(&mut world);
    assert_eq!((list_topology_keys(&world, "b"), world.restarted.len()), (vec![HOSTS, ZONES], 0));
}
