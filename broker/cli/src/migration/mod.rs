//! What stands in the way of a move from Apache Kafka.
//!
//! A running cluster and a node's files are each read into a [`Survey`], and one set of rules judges both.

mod files;
mod live;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::PathBuf;

use ottla_metadata::features::{self, METADATA_VERSION};
use ottla_metadata::{ConfigResource, Configs, MetadataVersion};
use ottla_protocol::NodeId;
use ottla_settings::{SettingsError, check_node_setting, check_topic_setting, is_dynamic, is_provider_setting};

pub(crate) use self::files::{of_directory, of_node};
pub use self::files::{read_settings, refuse_obstacles};
pub(crate) use self::live::of_cluster;

const MIN_ISR: &str = "min.insync.replicas";
const DEFAULT_REPLICAS: &str = "default.replication.factor";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Obstacle {
    pub(crate) what: String,
    /// A command of Apache Kafka's where one does it, with the brokers' addresses in `$BOOTSTRAP`.
    pub(crate) remedy: String,
}

#[derive(Default)]
struct Survey {
    features: BTreeMap<String, i16>,
    brokers: usize,
    /// The `server.properties` of each node that is known.
    files: BTreeMap<NodeId, Configs>,
    /// What was set while the cluster ran, for topics, for brokers and for all brokers.
    configs: BTreeMap<ConfigResource, Configs>,
    /// The topics that have a partition with two replicas.
    mirrored: BTreeSet<String>,
    /// Each id with its kind, `share` or `streams`.
    foreign_groups: BTreeMap<String, &'static str>,
    delegation_tokens: usize,
    /// The logs that hold records from before Kafka 0.11.
    ancient: BTreeSet<PathBuf>,
}

impl Survey {
    fn obstacles(&self) -> Vec<Obstacle> {
        // Groups come before features, since a group can be deleted only while its feature is on.
        let groups = self.foreign_groups.iter().map(|(id, kind)| foreign_group(id, kind));
        let features = self.features.iter().filter_map(|(name, level)| feature(name, *level));
        let configs = self.configs.iter().flat_map(|(resource, configs)| {
            configs.iter().filter_map(move |(key, value)| config(resource, key, value))
        });
        let files = self.files.iter().flat_map(|(node, file)| {
            let lines = file.iter().filter(|(key, _)| !is_provider_setting(key));
            let refused = lines.filter_map(|(key, value)| check_node_setting(key, value).err());
            refused.map(move |error| in_file(&error, &format!("the server.properties of node {node}")))
        });
        let tokens = (self.delegation_tokens > 0).then(|| Obstacle {
            what: format!("there are {} delegation tokens, which Ottla does not have", self.delegation_tokens),
            remedy: kafka(
                "delegation-tokens",
                "--command-config $CONFIG --expire --expiry-time-period -1 --hmac $HMAC",
            ),
        });
        let ancient = self.ancient.iter().map(|log| Obstacle {
            what: format!("{} has records from before Kafka 0.11", log.display()),
            remedy: "let retention take them, delete them with kafka-delete-records.sh, or copy the topic".to_owned(),
        });
        groups.chain(features).chain(configs).chain(files).chain(self.defaults()).chain(tokens).chain(ancient).collect()
    }

    /// Where our safer defaults would refuse what Kafka's allow.
    fn defaults(&self) -> Vec<Obstacle> {
        let sets = |resource: ConfigResource, key| self.configs.get(&resource).is_some_and(|it| it.contains_key(key));
        let lacking = |key| {
            let is_set = move |node, file: &Configs| file.contains_key(key) || sets(ConfigResource::broker(node), key);
            let nodes = self.files.iter().filter(move |(node, file)| !is_set(**node, file));
            nodes.map(|(node, _)| node).filter(move |_| !sets(ConfigResource::cluster(), key))
        };
        let exposed = self.mirrored.iter().find(|topic| !sets(ConfigResource::topic(topic), MIN_ISR));
        // Only a leader refuses a write, and the remedy would override what the brokers' files say.
        let is_broker = |node| self.files[node].get("process.roles").is_none_or(|roles| roles.contains("broker"));
        let min_isr = exposed.filter(|_| lacking(MIN_ISR).any(is_broker)).map(|topic| Obstacle {
            what: format!(
                "{MIN_ISR} is not set, and under Ottla's default of 2 a topic with two replicas, such as {topic}, \
                 refuses writes while one restarts"
            ),
            remedy: kafka("configs", &format!("--alter --broker-defaults --add-config {MIN_ISR}=1")),
        });
        let replicas = lacking(DEFAULT_REPLICAS).filter(|_| (1..3).contains(&self.brokers)).map(|node| Obstacle {
            what: format!("{DEFAULT_REPLICAS} is not set, and Ottla's default of 3 needs more brokers"),
            remedy: format!("add {DEFAULT_REPLICAS}=1 to the server.properties of node {node}"),
        });
        min_isr.into_iter().chain(replicas).collect()
    }
}

fn foreign_group(id: &str, kind: &str) -> Obstacle {
    Obstacle {
        what: format!("{id:?} is a {kind} group, which Ottla does not have"),
        remedy: kafka(&format!("{kind}-groups"), &format!("--delete --group {}", quoted(id))),
    }
}

fn feature(name: &str, level: i16) -> Option<Obstacle> {
    let error = features::check_supported(name, level).err().filter(|_| level > 0)?;
    let remedy = match name {
        METADATA_VERSION if level < MetadataVersion::MIN.0 => {
            kafka("features", &format!("upgrade --feature {name}={}", MetadataVersion::MIN.0))
        }
        METADATA_VERSION => "use a newer release of Ottla".to_owned(),
        _ => {
            let highest = (1..level).rfind(|&lower| features::check_supported(name, lower).is_ok()).unwrap_or(0);
            kafka("features", &format!("downgrade --feature {}", quoted(&format!("{name}={highest}"))))
        }
    };
    Some(Obstacle { what: error.to_string(), remedy })
}

/// Kafka stores settings that it does not know either, and those do no harm.
fn config(resource: &ConfigResource, key: &str, value: &str) -> Option<Obstacle> {
    let (name, delete) = (quoted(&resource.name), format!("--delete-config {}", quoted(key)));
    let (owner, target, error) = match (resource.kind, &*resource.name) {
        (ConfigResource::TOPIC, topic) => {
            let error = check_topic_setting(key, value).err().filter(|it| !matches!(it, SettingsError::Unknown { .. }));
            (format!("topic {topic}"), format!("--topic {name}"), error?)
        }
        (ConfigResource::BROKER, "") => ("all brokers".into(), "--broker-defaults".into(), unheeded(key, value)?),
        (ConfigResource::BROKER, node) => (format!("broker {node}"), format!("--broker {name}"), unheeded(key, value)?),
        _ => return None,
    };
    let change = match key {
        "remote.storage.enable" => format!("--add-config {key}=false,remote.log.delete.on.disable=true"),
        _ => delete,
    };
    Some(Obstacle {
        what: format!("{owner}: {error}"),
        remedy: kafka("configs", &format!("--alter {target} {change}")),
    })
}

/// A broker's setting that would stop having its effect.
fn unheeded(key: &str, value: &str) -> Option<SettingsError> {
    match check_node_setting(key, value) {
        Ok(None) if !is_dynamic(key) => Some(SettingsError::Static(key.to_owned())),
        outcome => outcome.err(),
    }
}

fn in_file(error: &dyn Error, file: &str) -> Obstacle {
    Obstacle { what: error.to_string(), remedy: format!("change that in {file}") }
}

fn kafka(tool: &str, arguments: &str) -> String {
    format!("kafka-{tool}.sh --bootstrap-server $BOOTSTRAP {arguments}")
}

/// As one word for a shell. Any client can choose a group's id.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-=".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;

    fn configs(text: &str) -> Configs {
        text.split_whitespace()
            .flat_map(|it| it.split_once('='))
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }

    #[test]
    fn each_obstacle_comes_with_its_remedy() {
        let features = [(METADATA_VERSION, 20), ("share.version", 2), ("group.version", 2), ("transaction.version", 2)];
        let survey = Survey {
            features: features.map(|(name, level)| (name.to_owned(), level)).into(),
            brokers: 2,
            files: [(NodeId(1), configs("num.io.threads=8 config.providers=env principal.builder.class=A"))].into(),
            configs: [
                (
                    ConfigResource::topic("t"),
                    configs("remote.storage.enable=true retention.ms=1 message.format.version=2"),
                ),
                (ConfigResource::cluster(), configs("num.replica.fetchers=4 num.io.threads=8 log.retention.ms=1")),
            ]
            .into(),
            mirrored: ["t".to_owned()].into(),
            foreign_groups: [("it's; true".to_owned(), "streams")].into(),
            delegation_tokens: 2,
            ancient: ["/data/t-0".into()].into(),
        };
        let lines = survey.obstacles().into_iter().map(|it| format!("{}\n    {}\n", it.what, it.remedy));
        expect![[r#"
            "it's; true" is a streams group, which Ottla does not have
                kafka-streams-groups.sh --bootstrap-server $BOOTSTRAP --delete --group 'it'\''s; true'
            group.version 2 is not supported: the levels are 0 to 1
                kafka-features.sh --bootstrap-server $BOOTSTRAP downgrade --feature group.version=1
            metadata.version 20 is not supported: the levels are 21 to 33
                kafka-features.sh --bootstrap-server $BOOTSTRAP upgrade --feature metadata.version=21
            share.version 2 is not supported: the levels are 0 to 0
                kafka-features.sh --bootstrap-server $BOOTSTRAP downgrade --feature share.version=0
            topic t: remote.storage.enable asks for tiered storage, which Ottla does not have
                kafka-configs.sh --bootstrap-server $BOOTSTRAP --alter --topic t --add-config remote.storage.enable=false,remote.log.delete.on.disable=true
            all brokers: num.replica.fetchers cannot be changed while the cluster runs: set it in the node's properties file
                kafka-configs.sh --bootstrap-server $BOOTSTRAP --alter --broker-defaults --delete-config num.replica.fetchers
            principal.builder.class asks for a Java plug-in, which Ottla does not have
                change that in the server.properties of node 1
            min.insync.replicas is not set, and under Ottla's default of 2 a topic with two replicas, such as t, refuses writes while one restarts
                kafka-configs.sh --bootstrap-server $BOOTSTRAP --alter --broker-defaults --add-config min.insync.replicas=1
            default.replication.factor is not set, and Ottla's default of 3 needs more brokers
                add default.replication.factor=1 to the server.properties of node 1
            there are 2 delegation tokens, which Ottla does not have
                kafka-delegation-tokens.sh --bootstrap-server $BOOTSTRAP --command-config $CONFIG --expire --expiry-time-period -1 --hmac $HMAC
            /data/t-0 has records from before Kafka 0.11
                let retention take them, delete them with kafka-delete-records.sh, or copy the topic
        "#]].assert_eq(&lines.collect::<String>());
    }
}
