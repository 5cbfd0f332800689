//! How the nodes are protected: their settings, and the files that those name.
//!
//! There are two authorities. That of the nodes signs nothing that leaves the cluster's pods or the operator, and is
//! all that the ports between nodes trust. That of the clients is all that the other ports trust.

use ottla_operator_api::{Authentication, Listener, Role};

use crate::Observed;
use crate::live::Settings;
use crate::topology::{Pool, Topology};

/// The subject of every certificate from the nodes' authority, which is a super user.
pub const NODE_NAME: &str = "node";
pub const NODE_ORGANIZATION: &str = "ottla";

// The keys of a pool's Secret.
pub const NODE_KEY_STORE: &str = "node.pem";
pub const NODE_TRUST_STORE: &str = "nodes-ca.crt";
pub const SERVER_KEY_STORE: &str = "server.pem";
pub const CLIENT_TRUST_STORE: &str = "clients-ca.crt";
pub const REVOKED_USERS: &str = "revoked-users.txt";

pub(crate) const CERTIFICATES_PATH: &str = "/etc/ottla-certificates";
/// Users may set nothing that starts with one of these: it would undo the protection, or put a secret in a ConfigMap.
pub(crate) const RESERVED_PREFIXES: [&str; 11] = [
    crate::join::OPEN_WITHOUT_ACLS,
    "authorizer.",
    "listener.name.",
    "ottla.ssl.",
    "principal.builder.",
    "sasl.",
    "ssl.client.auth",
    "ssl.key",
    "ssl.principal.",
    "ssl.truststore.",
    "super.users",
];

/// The `tls.replaceToken` that replaces lost authorities when the previous token is unknown.
const REPLACE_LOST_TOKEN: &str = "replace-lost";

/// For a running cluster whose authorities are lost. Fails with the remedy unless the manifest asks for new ones.
pub fn check_replacement_requested(observed: &Observed) -> Result<(), String> {
    let declared = observed.cluster.spec.tls.replace_token.as_deref().unwrap_or_default();
    match observed.stored_identity().and_then(|identity| identity.memo.replace_token) {
        Some(accepted) if accepted != declared => Ok(()),
        Some(_) => Err("change spec.tls.replaceToken".into()),
        None if declared == REPLACE_LOST_TOKEN => Ok(()),
        None => Err(format!("set spec.tls.replaceToken to {REPLACE_LOST_TOKEN}")),
    }
}

pub fn secret_name(pool: &str) -> String {
    format!("{pool}-certificates")
}

/// The key, in a pool's Secret, of what a listener shows.
pub fn key_store(listener: &Listener) -> String {
    let own = listener.certificate_secret.as_ref().map(|_| format!("listener-{}.pem", listener.name));
    own.unwrap_or_else(|| SERVER_KEY_STORE.into())
}

pub(crate) fn node_subjects(topology: &Topology) -> Vec<String> {
    let theirs = topology.identity.join().into_iter().flat_map(|join| join.node_subjects.iter().cloned());
    [format!("CN={NODE_NAME},O={NODE_ORGANIZATION}")].into_iter().chain(theirs).collect()
}

pub(crate) fn settings(topology: &Topology, pool: &Pool) -> Settings {
    let subjects = node_subjects(topology);
    let (mut settings, mut protocols) = (Settings::new(), Vec::new());
    let mut add = |name: &str, protocol: &str, own: Vec<(String, String)>| {
        let name = topology.identity.kafka_name(name);
        settings.extend(
            own.into_iter().map(|(key, value)| (format!("listener.name.{}.{key}", name.to_lowercase()), value)),
        );
        protocols.push(format!("{name}:{protocol}"));
    };
    for name in ["controller", "replication"] {
        add(name, "SSL", [&node_stores()[..], &[pair("ssl.client.auth", "required")]].concat());
    }
    for listener in topology.spec.listeners.iter().filter(|_| pool.spec.has(Role::Broker)) {
        add(&listener.name, listener.protocol(), of_listener(listener, &subjects));
    }
    settings.insert("listener.security.protocol.map".into(), protocols.join(","));
    let has_mutual_tls = topology.spec.listeners.iter().any(|it| it.authentication == Authentication::MutualTls);
    if has_mutual_tls && pool.spec.has(Role::Broker) {
        // For the whole node: an older image ignores an unknown setting, but exits on one with a listener's prefix.
        settings.insert("ottla.ssl.revoked.users.location".into(), format!("{CERTIFICATES_PATH}/{REVOKED_USERS}"));
    }
    if topology.spec.authorization.enabled {
        let principals: Vec<_> = subjects.iter().map(|subject| format!("User:{subject}")).collect();
        settings.extend([
            pair("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            pair("super.users", &principals.join(";")),
        ]);
    }
    settings
}

/// For the command line inside a pod, which acts as its node.
pub(crate) fn client_settings() -> Settings {
    node_stores().into_iter().chain([pair("security.protocol", "SSL")]).collect()
}

fn of_listener(listener: &Listener, node_subjects: &[String]) -> Vec<(String, String)> {
    let mut settings = if listener.tls { store("keystore", &key_store(listener)) } else { Vec::new() };
    match listener.authentication {
        Authentication::ScramSha512 => settings.push(pair("sasl.enabled.mechanisms", "SCRAM-SHA-512")),
        Authentication::MutualTls => {
            // An authority that is the user's may sign any subject, a super user's too.
            let nodes = node_subjects.iter().map(|subject| subject.replace('.', "[.]").replace('*', "[*]"));
            let rules: String = nodes.map(|subject| format!("RULE:^{subject}$/ANONYMOUS/,")).collect();
            settings.extend(store("truststore", CLIENT_TRUST_STORE));
            settings.push(pair("ssl.client.auth", "required"));
            settings.push(pair("ssl.principal.mapping.rules", &format!("{rules}DEFAULT")));
        }
        Authentication::None => {}
    }
    settings
}

fn node_stores() -> Vec<(String, String)> {
    [store("keystore", NODE_KEY_STORE), store("truststore", NODE_TRUST_STORE)].concat()
}

fn store(kind: &str, file: &str) -> Vec<(String, String)> {
    vec![
        pair(&format!("ssl.{kind}.type"), "PEM"),
        (format!("ssl.{kind}.location"), format!("{CERTIFICATES_PATH}/{file}")),
    ]
}

fn pair(key: &str, value: &str) -> (String, String) {
    (key.into(), value.into())
}
