//! Each node's `server.properties`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ottla_metadata::MetadataVersion;
use ottla_operator_api::{DurabilityMode, Role};
use ottla_settings::{NodeSettings, SettingsError, Warning, check_dynamic_setting, check_node_setting, is_dynamic};

use crate::topology::{HTTP_PORT, Pool, REPLICATION_PORT, Topology, controller_address, host, quorum_service};
use crate::{Observed, Stall, Verdict, addresses, security};

pub(crate) const MIN_ISR: &str = "min.insync.replicas";
const RACK: &str = "broker.rack";
/// A throttle of less would never let a move end.
const THROTTLE_BYTES_MIN: u64 = 1024;
const CLIENT_BOOTSTRAP_MAX: usize = 5;
pub(crate) const VOLUME_PATH: &str = "/var/lib/ottla";

/// Keys that the operator does not write, but that would undo what it does.
const RESERVED_KEYS: [&str; 5] =
    ["broker.id", "controller.quorum.voters", "log.dir", "metadata.log.dir", "security.inter.broker.protocol"];

const DURABILITY_KEYS: [&str; 6] = [
    "default.replication.factor",
    MIN_ISR,
    "offsets.topic.replication.factor",
    "ottla.durability",
    "transaction.state.log.min.isr",
    "transaction.state.log.replication.factor",
];

type Properties = BTreeMap<String, String>;

/// Refuses what would stop a node, before any pod sees it.
pub(crate) fn check(topology: &Topology) -> Result<(), Verdict> {
    metadata_version(topology)?;
    if topology.spec.rebalance.throttle_per_second.bytes() < THROTTLE_BYTES_MIN {
        return Stall::InvalidConfig.because("rebalance.throttlePerSecond must be at least 1Ki");
    }
    for pool in &topology.pools {
        let managed = managed(topology, pool, pool.ids.start);
        let invalid =
            |source: String| move |problem| Verdict::Stalled(Stall::InvalidConfig, format!("{source}: {problem}"));
        check_config(&topology.spec.config, &managed).map_err(invalid(format!("KafkaCluster {}", topology.name)))?;
        check_config(&pool.spec.config, &managed)
            .and_then(|()| {
                let file = file(topology, pool, pool.ids.start);
                NodeSettings::parse(file.as_bytes(), &[]).map(drop).map_err(|error| error.to_string())
            })
            .map_err(invalid(format!("NodePool {}", pool.name)))?;
    }
    Ok(())
}

fn check_config(config: &Properties, managed: &Properties) -> Result<(), String> {
    for (key, value) in config {
        let is_security = security::RESERVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        if managed.contains_key(key) || RESERVED_KEYS.contains(&key.as_str()) || is_security {
            let origin =
                if DURABILITY_KEYS.contains(&key.as_str()) { "spec.durability" } else { "the rest of the spec" };
            return Err(format!("config must not set {key}, which follows from {origin}"));
        }
        match check_node_setting(key, value) {
            // A node only logs a key that it does not know, and nobody would read that.
            Ok(Some(Warning::Unknown { key, nearest })) => {
                return Err(SettingsError::Unknown { key, nearest }.to_string());
            }
            Err(error) => return Err(error.to_string()),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Why each setting that only tunes a JVM does nothing.
pub(crate) fn without_effect(observed: &Observed) -> BTreeSet<String> {
    let settings = observed.pools.iter().flat_map(|pool| &pool.spec.config).chain(&observed.cluster.spec.config);
    let warnings = settings.filter_map(|(key, value)| check_node_setting(key, value).ok().flatten());
    warnings.filter(|warning| matches!(warning, Warning::NoEffect { .. })).map(|warning| warning.to_string()).collect()
}

pub(crate) fn file(topology: &Topology, pool: &Pool, id: i32) -> String {
    render(&of_node(topology, pool, id))
}

/// For the command line inside a pod.
pub(crate) fn client_file(topology: &Topology) -> String {
    let brokers = topology.staying(Role::Broker).take(CLIENT_BOOTSTRAP_MAX);
    let brokers = brokers.map(|node| format!("{}:{REPLICATION_PORT}", host(&node.name, &topology.namespace)));
    let foreign = topology.identity.join().into_iter().flat_map(|join| join.brokers.iter().cloned());
    let mut settings = security::client_settings();
    settings.insert("bootstrap.servers".into(), join(brokers.chain(foreign)));
    render(&settings)
}

pub(crate) fn render(properties: &Properties) -> String {
    let mut text = String::new();
    for (key, value) in properties {
        let value = escape(value, "");
        // Only at a value's start would a space be dropped.
        let guard = if value.starts_with(' ') { "\\" } else { "" };
        writeln!(text, "{}={guard}{value}", escape(key, " =:#!")).expect("a String takes any write");
    }
    text
}

fn of_node(topology: &Topology, pool: &Pool, id: i32) -> Properties {
    // A mistyped topic name should fail, not make a topic.
    let mut properties = Properties::from([("auto.create.topics.enable".into(), "false".into())]);
    properties.extend(rack(topology, pool, id).map(|rack| (RACK.into(), rack.into())));
    properties.extend(declared_static(topology, pool));
    properties.extend(managed(topology, pool, id));
    properties
}

fn declared_static(topology: &Topology, pool: &Pool) -> Properties {
    let declared = topology.spec.config.iter().chain(&pool.spec.config);
    declared.filter(|(key, _)| !is_dynamic(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// All of a pool's file that users decide and that a node reads only when it starts.
pub(crate) fn needing_restart(topology: &Topology, pool: &Pool) -> serde_json::Value {
    let factor = topology.identity.replication.replication_factor;
    let listeners = topology.spec.listeners.iter().filter(|_| pool.spec.has(Role::Broker));
    let listeners = listeners.map(|it| (&it.name, it.port, it.tls, it.authentication, it.certificate_secret.is_some()));
    let (listeners, subjects) = (Vec::from_iter(listeners), security::node_subjects(topology));
    serde_json::json!([declared_static(topology, pool), topology.spec.durability.mode, factor, listeners, subjects])
}

/// The part of a checked config that running nodes take up, as Kafka stores it.
pub(crate) fn dynamic(config: &Properties) -> Properties {
    let dynamic = config.iter().filter(|(key, _)| is_dynamic(key));
    dynamic.filter_map(|(key, value)| Some((key.clone(), check_dynamic_setting(key, value).ok()?))).collect()
}

pub(crate) fn rack<'a>(topology: &'a Topology, pool: &'a Pool, id: i32) -> Option<&'a str> {
    let declared = pool.spec.config.get(RACK).or(topology.spec.config.get(RACK));
    declared.or(topology.identity.racks.get(&id)).map(|rack| rack.trim()).filter(|rack| !rack.is_empty())
}

pub(crate) fn metadata_version(topology: &Topology) -> Result<Option<MetadataVersion>, Verdict> {
    let version = topology.spec.metadata_version.as_deref().map(str::parse).transpose();
    version.or_else(|error| Stall::InvalidConfig.because(format!("metadataVersion: {error}")))
}

fn managed(topology: &Topology, pool: &Pool, id: i32) -> Properties {
    let name = |listener| topology.identity.kafka_name(listener);
    let listeners =
        topology.listeners(pool).into_iter().map(|(listener, port)| format!("{}://:{port}", name(listener)));
    let roles = [(Role::Broker, "broker"), (Role::Controller, "controller")];
    // The Service has only ready controllers, so the first election needs them by name.
    let controllers = topology.nodes().filter(|node| node.has(Role::Controller)).map(|node| node.name);
    let services = controllers.chain([quorum_service(&topology.name)]);
    let bootstrap = services.map(|service| controller_address(&service, &topology.namespace).to_string());
    let foreign = topology.identity.join().into_iter().flat_map(|join| join.controllers.iter().cloned());
    let replication = topology.identity.replication;
    let durability = match topology.spec.durability.mode {
        DurabilityMode::Fsync => "fsync",
        DurabilityMode::Replicated => "replicated",
    };
    [
        ("node.id", id.to_string()),
        (
            "process.roles",
            join(roles.iter().filter(|(role, _)| pool.spec.has(*role)).map(|(_, word)| word.to_string())),
        ),
        ("listeners", join(listeners)),
        ("advertised.listeners", addresses::advertised(topology, pool, id)),
        ("controller.listener.names", name("controller")),
        ("inter.broker.listener.name", name("replication")),
        ("controller.quorum.bootstrap.servers", join(foreign.chain(bootstrap))),
        // The volume's root may hold lost+found, which Kafka would take for a broken partition.
        ("log.dirs", format!("{VOLUME_PATH}/log")),
        ("default.replication.factor", replication.replication_factor.to_string()),
        ("offsets.topic.replication.factor", replication.replication_factor.to_string()),
        ("transaction.state.log.replication.factor", replication.replication_factor.to_string()),
        ("transaction.state.log.min.isr", replication.min_in_sync_replicas.to_string()),
        (MIN_ISR, replication.min_in_sync_replicas.to_string()),
        ("ottla.durability", durability.into()),
        // An empty host is every address of both IP families, in earlier images too.
        ("ottla.http.listener", format!(":{HTTP_PORT}")),
    ]
    .into_iter()
    .map(|(key, value)| (key.to_owned(), value))
    .chain(security::settings(topology, pool))
    .collect()
}

fn join(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}

/// Keeps text text: a line break in a value must not start another setting.
fn escape(text: &str, special: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '\\' => escaped.push_str(r"\\"),
            _ if special.contains(character) => escaped.extend(['\\', character]),
            '\n' => escaped.push_str(r"\n"),
            ' '..='~' => escaped.push(character),
            // Java reads these files as Latin-1.
            _ => escaped.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    escaped
}
