//! What the nodes are given.

use expect_test::expect;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::world::{World, from};

impl World {
    /// The spec of an object that the last pass applied.
    pub(crate) fn get_spec(&self, kind: &str, name: &str) -> &Value {
        let object = self.objects.iter().find(|it| it.types.as_ref().unwrap().kind == kind && it.name_any() == name);
        &object.unwrap().data["spec"]
    }

    pub(crate) fn get_pod_template(&self, pool: &str) -> &Value {
        &self.get_spec("StatefulSet", pool)["template"]["spec"]
    }
}

#[test]
fn a_node_with_both_roles() {
    let mut world = World::empty().with_pool("n", &["controller", "broker"], 1);
    world.seen.cluster.spec.config = [("num.partitions", "2"), ("log.retention.hours", "5")].map(pair).into();
    world.pool("n").spec.config = [("num.partitions", "4")].map(pair).into();
    world.converge();
    expect![[r#"
        advertised.listeners=CONTROLLER://n-0.ns.svc:9090,REPLICATION://n-0.ns.svc:9091,TLS://n-0.ns.svc:9093
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        auto.create.topics.enable=false
        broker.rack=x
        controller.listener.names=CONTROLLER
        controller.quorum.bootstrap.servers=n-0.ns.svc:9090,k-quorum.ns.svc:9090
        default.replication.factor=1
        inter.broker.listener.name=REPLICATION
        listener.name.controller.ssl.client.auth=required
        listener.name.controller.ssl.keystore.location=/etc/ottla-certificates/node.pem
        listener.name.controller.ssl.keystore.type=PEM
        listener.name.controller.ssl.truststore.location=/etc/ottla-certificates/nodes-ca.crt
        listener.name.controller.ssl.truststore.type=PEM
        listener.name.replication.ssl.client.auth=required
        listener.name.replication.ssl.keystore.location=/etc/ottla-certificates/node.pem
        listener.name.replication.ssl.keystore.type=PEM
        listener.name.replication.ssl.truststore.location=/etc/ottla-certificates/nodes-ca.crt
        listener.name.replication.ssl.truststore.type=PEM
        listener.name.tls.sasl.enabled.mechanisms=SCRAM-SHA-512
        listener.name.tls.ssl.keystore.location=/etc/ottla-certificates/server.pem
        listener.name.tls.ssl.keystore.type=PEM
        listener.security.protocol.map=CONTROLLER:SSL,REPLICATION:SSL,TLS:SASL_SSL
        listeners=CONTROLLER://:9090,REPLICATION://:9091,TLS://:9093
        log.dirs=/var/lib/ottla/log
        log.retention.hours=5
        min.insync.replicas=1
        node.id=0
        num.partitions=4
        offsets.topic.replication.factor=1
        ottla.durability=fsync
        ottla.http.listener=:9404
        process.roles=broker,controller
        super.users=User:CN=node,O=ottla
        transaction.state.log.min.isr=1
        transaction.state.log.replication.factor=1
    "#]]
    .assert_eq(world.properties("n", 0));
    let titles =
        world.objects.iter().map(|object| format!("{} {}\n", object.types.as_ref().unwrap().kind, object.name_any()));
    expect![[r#"
        Service k-bootstrap
        Service k-quorum
        Service n-0
        ConfigMap n-properties
        NetworkPolicy k-nodes
        PodDisruptionBudget k-nodes
        StatefulSet n
    "#]]
    .assert_eq(&titles.collect::<String>());
}

#[test]
fn a_value_cannot_start_another_setting() {
    let mut world = World::declared();
    world.pool("b").spec.config = [("broker.rack", "zoné a\nnode.id=7\\")].map(pair).into();
    world.pass();
    let properties = world.properties("b", 1000);
    expect![[r#"broker.rack=zon\u00e9 a\nnode.id=7\\"#]]
        .assert_eq(properties.lines().find(|line| line.starts_with("broker.rack")).unwrap());
}

fn pair((key, value): (&str, &str)) -> (String, String) {
    (key.into(), value.into())
}

#[test]
fn the_options_of_a_pool_reach_its_pods() {
    let options = serde_json::json!({
        "tolerations": [{"key": "kafka", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
        "nodeSelector": {"disk": "fast"},
        "priorityClassName": "high",
        "imagePullSecrets": [{"name": "registry"}],
    });
    let mut world = World::declared();
    let pod = &mut world.pool("b").spec.pod;
    *pod = serde_json::from_value(options.clone()).unwrap();
    (pod.labels, pod.annotations) = ([pair(("team", "data"))].into(), [pair(("note", "kept"))].into());
    world.converge();
    let set = world.objects.iter().find(|it| it.types.as_ref().unwrap().kind == "StatefulSet" && it.name_any() == "b");
    let template = &set.unwrap().data["spec"]["template"];
    for (option, value) in options.as_object().unwrap() {
        assert_eq!(&template["spec"][option], value);
    }
    assert_eq!(template["metadata"]["labels"]["team"], "data");
    assert_eq!(template["metadata"]["annotations"]["note"], "kept");
}

#[test]
fn the_memory_limit_equals_the_request_unless_memory_is_declared() {
    for (pool, declared, expected) in [
        ("b", json!(null), json!({ "requests": { "cpu": "250m", "memory": "1Gi" }, "limits": { "memory": "1Gi" } })),
        (
            "c",
            json!(null),
            json!({ "requests": { "cpu": "250m", "memory": "512Mi" }, "limits": { "memory": "512Mi" } }),
        ),
        (
            "b",
            json!({ "requests": { "cpu": 2 } }),
            json!({ "requests": { "cpu": 2, "memory": "1Gi" }, "limits": { "memory": "1Gi" } }),
        ),
        ("b", json!({ "requests": { "memory": "8Gi" } }), json!({ "requests": { "memory": "8Gi" } })),
        ("b", json!({ "limits": { "memory": "64Mi" } }), json!({ "limits": { "memory": "64Mi" } })),
    ] {
        let mut world = World::declared();
        world.pool(pool).spec.resources = from(declared);
        world.pass();
        assert_eq!(world.get_pod_template(pool)["containers"][0]["resources"], expected);
    }
}

#[test]
fn services_preserve_filtered_client_addresses_and_prefer_dual_stack() {
    let ip_block = json!([{ "ipBlock": { "cidr": "2001:db8::/32" } }]);
    for (mut listener, expected) in [
        (json!({ "type": "NodePort" }), json!([null, "PreferDualStack"])),
        (json!({ "type": "NodePort", "allowFrom": [{ "podSelector": {} }] }), json!([null, "PreferDualStack"])),
        (json!({ "type": "NodePort", "allowFrom": ip_block }), json!(["Local", "PreferDualStack"])),
        (json!({ "type": "LoadBalancer", "allowFrom": ip_block }), json!(["Local", "SingleStack"])),
        (
            json!({
                "type": "LoadBalancer", "allowFrom": ip_block,
                "externalTrafficPolicy": "Cluster", "ipFamilyPolicy": "RequireDualStack",
            }),
            json!(["Cluster", "RequireDualStack"]),
        ),
    ] {
        (listener["name"], listener["port"]) = (json!("outside"), json!(9094));
        let mut world = World::declared();
        world.seen.cluster.spec.listeners = vec![from(listener)];
        world.pass();
        for name in ["k-outside", "b-1000-outside"] {
            let spec = world.get_spec("Service", name);
            assert_eq!(json!([spec["externalTrafficPolicy"], spec["ipFamilyPolicy"]]), expected, "{name}");
        }
        for name in ["k-bootstrap", "k-quorum", "b-1000", "c-0"] {
            assert_eq!(world.get_spec("Service", name)["ipFamilyPolicy"], "PreferDualStack", "{name}");
        }
    }
}

#[test]
fn an_ipv6_host_is_advertised_in_brackets() {
    let mut world = World::declared();
    world.seen.hosts.values_mut().zip(1..).for_each(|(host, index)| host.address = Some(format!("2001:db8::{index}")));
    world.seen.cluster.spec.listeners = from(json!([{ "name": "hosts", "port": 9094, "type": "NodePort" }]));
    world.converge();
    assert!(world.properties("b", 1000).contains(",HOSTS://[2001:db8::1]:31000\n"));
}
