//! Listeners, users and tenants.

use std::collections::BTreeSet;

use expect_test::{Expect, expect};
use kube::ResourceExt;
use ottla_operator_api::KafkaUser;
use ottla_operator_plan::credentials::{self, Proof};
use ottla_operator_plan::security::check_replacement_requested;
use ottla_operator_plan::users::{self, Account, Acl, Incarnations, Step};
use ottla_operator_plan::{bootstrap, plan};
use serde_json::{Value, json};

use crate::world::{World, from};

impl World {
    fn with_listener(mut self, listener: Value) -> World {
        self.seen.cluster.spec.listeners.push(from(listener));
        self
    }

    fn advertised(&self, id: i32) -> &str {
        self.kafka.running[&id].advertised.rsplit(',').next().unwrap()
    }

    fn object(&self, kind: &str, name: &str) -> Value {
        json!(self.objects.iter().find(|it| it.types.as_ref().unwrap().kind == kind && it.name_any() == name).unwrap())
    }
}

#[test]
fn a_broker_restarts_until_it_advertises_its_node_port() {
    let mut world = World::running().with_listener(json!({ "name": "out", "port": 9094, "type": "NodePort" }));
    world.converge();
    assert_eq!(world.advertised(1001), "OUT://192.0.2.1:31001");
    assert!(world.restarted.iter().all(|pod| pod.starts_with("b-")));
    world.restarted.clear();
    world.seen.hosts.get_mut("1").unwrap().address = Some("2001:db8::1".into());
    world.converge();
    assert_eq!((world.advertised(1001), &world.restarted[..]), ("OUT://[2001:db8::1]:31001", &["b-1001".into()][..]));
    let names = plan(&world.seen, [0; 10]).target.unwrap().names.remove(0);
    assert!(names.for_clients.contains("2001:db8::1") && !names.for_peers.contains("2001:db8::1"));
}

#[test]
fn a_load_balancer_is_waited_for_unless_its_names_are_given() {
    let mut world = World::running().with_listener(json!({ "name": "out", "port": 9094, "type": "LoadBalancer" }));
    world.check_later(expect!["WaitingForAddresses: these Services have no load balancer, or no host whose address is known: k-out, b-1000-out, b-1001-out, b-1002-out"]);
    let listener = &mut world.seen.cluster.spec.listeners[1];
    (listener.bootstrap_host, listener.broker_host) = (Some("k.example".into()), Some("b{nodeId}.example".into()));
    listener.annotations.insert("dns".into(), "{host}.".into());
    world.converge();
    assert_eq!(world.advertised(1002), "OUT://b1002.example:9094");
    assert_eq!(world.object("Service", "b-1002-out")["metadata"]["annotations"]["dns"], "b1002.example.");
}

#[test]
fn a_certificate_on_a_clients_listener_is_never_a_nodes() {
    let mut world =
        World::declared().with_listener(json!({ "name": "m", "port": 9094, "authentication": "MutualTLS" }));
    world.pass();
    let lines = world.properties("b", 1000).lines().filter(|line| line.starts_with("listener.name.m."));
    expect![[r#"
        listener.name.m.ssl.client.auth=required
        listener.name.m.ssl.keystore.location=/etc/ottla-certificates/server.pem
        listener.name.m.ssl.keystore.type=PEM
        listener.name.m.ssl.principal.mapping.rules=RULE:^CN=node,O=ottla$/ANONYMOUS/,DEFAULT
        listener.name.m.ssl.truststore.location=/etc/ottla-certificates/clients-ca.crt
        listener.name.m.ssl.truststore.type=PEM"#]]
    .assert_eq(&lines.collect::<Vec<_>>().join("\n"));
    let revocation = "\nottla.ssl.revoked.users.location=/etc/ottla-certificates/revoked-users.txt\n";
    assert!(world.properties("b", 1000).contains(revocation) && !world.properties("c", 0).contains(revocation));
}

#[test]
fn the_ports_between_nodes_are_closed_to_others() {
    let allowed = json!([{ "podSelector": { "matchLabels": { "app": "shop" } } }]);
    let mut world = World::declared().with_listener(json!({ "name": "few", "port": 9094, "allowFrom": allowed }));
    world.pass();
    let policy = world.object("NetworkPolicy", "k-nodes");
    let rules = policy["spec"]["ingress"].as_array().unwrap().iter().map(|rule| format!("{rule}\n"));
    expect![[r#"
        {"from":[{"podSelector":{"matchLabels":{"ottla.dev/cluster":"k"}}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"system"}},"podSelector":{"matchLabels":{"app.kubernetes.io/name":"ottla-operator"}}}],"ports":[{"port":9090},{"port":9091}]}
        {"from":[{"namespaceSelector":{"matchExpressions":[{"key":"kubernetes.io/metadata.name","operator":"In","values":["ns","monitoring"]}]}}],"ports":[{"port":9404}]}
        {"ports":[{"port":9093}]}
        {"from":[{"podSelector":{"matchLabels":{"app":"shop"}}},{"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"system"}},"podSelector":{"matchLabels":{"app.kubernetes.io/name":"ottla-operator"}}}],"ports":[{"port":9094}]}
    "#]].assert_eq(&rules.collect::<String>());
}

pub(crate) fn user(namespace: &str, name: &str, mut spec: Value) -> KafkaUser {
    spec["clusterRef"] = json!({ "name": "k", "namespace": "ns" });
    from(json!({ "metadata": { "name": name, "namespace": namespace }, "spec": spec }))
}

/// The user can already read the topics `old` and `shop.old`.
fn check_user(user: KafkaUser, expected: Expect) {
    let mut world = World::empty();
    world.seen.cluster.spec.tenants = from(json!([{ "namespace": "shop" }]));
    let read =
        |name: &str| Acl { resource: 2, name: name.into(), pattern: 3, operation: 3, effect: 3, host: "*".into() };
    let found = Account { acls: [read("old"), read("shop.old")].into(), ..Account::default() };
    let brief = |acls: &[Acl]| {
        Vec::from_iter(acls.iter().map(|it| format!("{}:{}/{}:{}", it.resource, it.name, it.pattern, it.operation)))
            .join(" ")
    };
    expected.assert_eq(&match users::plan(&world.seen, &user, &Incarnations::default(), &found) {
        Step::Keep(wanted) => {
            let change = wanted.change(&found);
            format!("{}: +[{}] -[{}] {:?}", wanted.name, brief(&change.create), brief(&change.delete), change.quotas)
        }
        Step::Hold(verdict, change) => format!("{}; -[{}]", verdict.message(), brief(&change.delete)),
        Step::Revoke(verdict) => format!("revoke: {}", verdict.message()),
        Step::Refuse(verdict) => format!("refuse: {}", verdict.message()),
    });
}

#[test]
fn a_user_has_what_is_declared_and_no_more() {
    let access = json!([{ "role": "Consumer", "topicPrefix": "shop.", "group": "shop.g" }]);
    check_user(
        user("shop", "a", json!({ "access": access, "quotas": { "consumerBytesPerSecond": "1Ki" } })),
        expect![[
            r#"shop.a: +[2:shop./4:3 2:shop./4:8 2:shop./4:10 3:shop.g/3:3] -[2:old/3:3 2:shop.old/3:3] [("consumer_byte_rate", Some(1024.0))]"#
        ]],
    );
    check_user(
        user("ns", "a", json!({ "acls": [{ "resource": "Cluster", "operations": ["Describe"] }] })),
        expect!["a: +[4:kafka-cluster/3:8] -[2:old/3:3 2:shop.old/3:3] []"],
    );
    check_user(
        user("ns", "a", json!({ "authentication": { "type": "MutualTLS" } })),
        expect!["the cluster has no listener with MutualTLS; -[]"],
    );
    check_user(user("ns", "ottla-admin", json!({})), expect!["refuse: User:ottla-admin is the cluster's own"]);
}

#[test]
fn a_tenant_stays_under_its_prefix() {
    let with_access = |access| user("shop", "a", json!({ "access": [access] }));
    check_user(
        with_access(json!({ "role": "Producer", "topic": "*" })),
        expect![[r#"this namespace's names must start with "shop.", and "*" does not; -[2:old/3:3]"#]],
    );
    check_user(
        with_access(json!({ "role": "Producer", "topicPrefix": "shop" })),
        expect![[r#"this namespace's names must start with "shop.", and "shop" does not; -[2:old/3:3]"#]],
    );
    check_user(
        with_access(json!({ "role": "Consumer", "topic": "shop.t", "group": "g" })),
        expect![[r#"this namespace's names must start with "shop.", and "g" does not; -[2:old/3:3]"#]],
    );
    check_user(
        user("shop", "a", json!({ "acls": [{ "resource": "Cluster", "operations": ["Alter"] }] })),
        expect!["a tenant can have no ACL on the Cluster; -[2:old/3:3]"],
    );
    check_user(
        user("stranger", "a", json!({})),
        expect!["revoke: namespace stranger is not a tenant of KafkaCluster k"],
    );
}

#[test]
fn a_password_stays_text_in_each_file() {
    let world = World::empty();
    let listener = &world.seen.cluster.spec.listeners[0];
    let password = credentials::read_password("\u{feff}a\"; b=\\é\r\n".as_bytes()).unwrap();
    let proof = Proof::Password { username: "u".into(), password };
    let files = credentials::files(listener, &bootstrap(&world.seen, listener), Some("A\nB\n"), &proof);
    expect![[r#"
        bootstrap.servers=k-bootstrap.ns.svc:9093
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="u" password="a\\"; b=\\\\\u00e9";
        sasl.mechanism=SCRAM-SHA-512
        security.protocol=SASL_SSL
        ssl.truststore.certificates=A\nB\n
        ssl.truststore.type=PEM

        bootstrap.servers=k-bootstrap.ns.svc:9093
        security.protocol=SASL_SSL
        ssl.ca.location=ca.crt
        sasl.mechanism=SCRAM-SHA-512
        sasl.username=u
        sasl.password=a"; b=\é
    "#]].assert_eq(&format!("{}\n{}", files["client.properties"], files["librdkafka.properties"]));
    assert!(credentials::read_password(b"a\nsasl.username=b").is_err());
}

#[test]
fn what_no_admitted_resource_stands_for_is_revoked() {
    let mut world = World::empty();
    let (kept, held) = (user("shop", "kept", json!({})), user("shop", "held", json!({ "listener": "none" })));
    let never_granted = user("shop", "new", json!({ "listener": "none" }));
    let granted = ["shop.kept", "shop.held", "shop.deleted", "CN=ottla-admin"].map(String::from).into();
    let mut entitled = |tenants| {
        world.seen.cluster.spec.tenants = from(tenants);
        let steps = [&kept, &held, &never_granted]
            .map(|it| (it, users::plan(&world.seen, it, &Incarnations::default(), &Account::default())));
        let steps = steps.iter().map(|(user, step)| (*user, step));
        Vec::from_iter(users::entitled(&granted, &Incarnations::default(), &users::admin(&world.seen.cluster), steps))
            .join(" ")
    };
    assert_eq!(entitled(json!([{ "namespace": "shop" }])), "ottla-admin shop.held shop.kept");
    assert_eq!(entitled(json!([])), "ottla-admin");
    let overlapping = json!([{ "namespace": "thief", "prefix": "sho" }, { "namespace": "shop" }]);
    assert_eq!(entitled(overlapping), "ottla-admin shop.held shop.kept");
    let thief = user("thief", "a", json!({ "access": [{ "role": "Consumer", "topicPrefix": "sho" }] }));
    assert!(matches!(users::plan(&world.seen, &thief, &Incarnations::default(), &Account::default()), Step::Hold(..)));
}

#[test]
fn tenants_need_authorization() {
    let mut world = World::declared();
    let spec = &mut world.seen.cluster.spec;
    (spec.tenants, spec.authorization.enabled) = (from(json!([{ "namespace": "shop" }])), false);
    world.check_changes_nothing(expect![
        "InvalidConfig: only ACLs keep tenants apart, and authorization is not enabled"
    ]);
}

#[test]
fn tenant_limits_cap_quotas_and_admin_operations() {
    let mut world = World::empty();
    let limits = json!({ "partitions": 5, "quotas": { "producerBytesPerSecond": "1Ki" } });
    world.seen.cluster.spec.tenants = from(json!([{ "namespace": "shop", "limits": limits }]));
    let current = Account { quotas: [("producer_byte_rate".into(), 4096.0)].into(), ..Account::default() };
    let grant = |operation| json!({ "acls": [{ "resource": "Topic", "name": "shop.t", "operations": [operation] }] });
    let quota = |rate| json!({ "quotas": { "producerBytesPerSecond": rate } });
    let outcomes = [json!({}), quota(512), quota(1025), grant("Create"), grant("AlterConfigs")].map(|spec| {
        match users::plan(&world.seen, &user("shop", "a", spec), &Incarnations::default(), &current) {
            Step::Keep(desired) => format!("{:?}", desired.change(&current).quotas),
            Step::Hold(verdict, change) => format!("{}: {:?}", verdict.message(), change.quotas),
            Step::Revoke(verdict) | Step::Refuse(verdict) => panic!("{verdict:?}"),
        }
    });
    expect![[r#"
        [("producer_byte_rate", Some(1024.0))]
        [("producer_byte_rate", Some(512.0))]
        producer_byte_rate is 1025, and this namespace's limit is 1024: [("producer_byte_rate", Some(1024.0))]
        Create on a Topic would bypass this namespace's limit on partitions: [("producer_byte_rate", Some(1024.0))]
        [("producer_byte_rate", Some(1024.0))]"#]]
    .assert_eq(&outcomes.join("\n"));
}

#[test]
fn reused_name_does_not_inherit_the_principal_of_a_certificate() {
    let mut incarnations = Incarnations::default();
    let mut granted = BTreeSet::new();
    // One pass. `uid` is None while the resource does not exist. Returns its principal and those superseded.
    let mut reconcile = |kind: &str, uid: Option<&str>, has_secret: bool| {
        let mut resource = user("ns", "a", json!({ "authentication": { "type": kind } }));
        resource.metadata.uid = uid.map(String::from);
        let (resources, previous) = (Vec::from_iter(uid.map(|_| resource)), incarnations.clone());
        let read_secret_login = |resource: &_| has_secret.then(|| previous.get_login(resource));
        let superseded = incarnations.update(&resources, &granted, read_secret_login);
        let entitled = resources.iter().map(|resource| incarnations.get_principal(resource)).collect();
        incarnations.prune(&previous, &granted, &entitled);
        granted = entitled;
        format!("{granted:?} {superseded:?}")
    };
    assert_eq!(reconcile("MutualTLS", Some("1"), false), r#"{"CN=a"} {}"#);
    assert_eq!(reconcile("MutualTLS", Some("restored"), true), r#"{"CN=a"} {}"#);
    assert_eq!(reconcile("MutualTLS", None, false), "{} {}");
    assert_eq!(reconcile("MutualTLS", Some("2"), true), r#"{"CN=a_2"} {}"#);
    assert_eq!(reconcile("MutualTLS", Some("2"), true), r#"{"CN=a_2"} {}"#);
    // Deleted and created again between two passes.
    assert_eq!(reconcile("MutualTLS", Some("3"), false), r#"{"CN=a_3"} {"CN=a_2"}"#);
    assert_eq!(reconcile("ScramSha512", Some("4"), false), r#"{"a"} {}"#);
    assert_eq!(reconcile("ScramSha512", Some("5"), false), r#"{"a"} {"a"}"#);
    assert_eq!(reconcile("MutualTLS", Some("6"), false), r#"{"CN=a_4"} {}"#);
    assert_eq!(incarnations.list_revoked_subjects(&granted), ["CN=a", "CN=a_2", "CN=a_3"]);
}

#[test]
fn lost_incarnation_is_read_from_the_secret() {
    let resources = [user("ns", "a", json!({ "authentication": { "type": "MutualTLS" } }))];
    for (login, principal) in [("a", "CN=a"), ("a_3", "CN=a_3"), ("a_4000000000", "CN=a")] {
        let mut incarnations = Incarnations::default();
        incarnations.update(&resources, &BTreeSet::new(), |_| Some(login.into()));
        assert_eq!(incarnations.get_principal(&resources[0]), principal);
    }
}

#[test]
fn secret_without_owner_references_belongs_to_the_user_that_it_names() {
    let mut resource = user("shop", "a", json!({}));
    resource.metadata.uid = Some("new".into());
    let owns_secret = |owner_uid: Option<&str>, login| {
        let owners = owner_uid.map(|uid| json!([{ "apiVersion": "v", "kind": "KafkaUser", "name": "a", "uid": uid }]));
        users::owns_secret(&resource, &from(json!({ "metadata": { "ownerReferences": owners } })), login)
    };
    assert!(owns_secret(None, Some("shop.a")) && owns_secret(None, Some("shop.a_2")) && owns_secret(Some("new"), None));
    assert!(
        !owns_secret(None, Some("shop.b")) && !owns_secret(None, None) && !owns_secret(Some("old"), Some("shop.a"))
    );
}

#[test]
fn lost_authorities_are_replaced_only_after_a_new_token() {
    let mut world = World::declared();
    world.seen.cluster.spec.tls.replace_token = Some("1".into());
    assert_eq!(check_replacement_requested(&world.seen).unwrap_err(), "set spec.tls.replaceToken to replace-lost");
    world.converge();
    assert_eq!(check_replacement_requested(&world.seen).unwrap_err(), "change spec.tls.replaceToken");
    world.seen.cluster.spec.tls.replace_token = Some("2".into());
    assert_eq!(check_replacement_requested(&world.seen), Ok(()));
}
