//! Where a value comes from: the topic, then this broker, the cluster, the file, and last the default.

use std::str::FromStr;

use ottla_metadata::{ConfigResource, Configs, MetadataImage};

use crate::group::GROUP;
use crate::topic_table::{INTERNAL_SEGMENT_BYTES, TOPIC};
use crate::{Definition, Kind, NodeSettings, node_table};

/// Numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    File = 4,
    Default = 5,
    Group = 8,
}

/// What one layer says of a setting, under the name and in the unit that it has there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub name: &'static str,
    pub text: String,
    pub source: Source,
    scale: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Described {
    pub definition: &'static Definition,
    /// None for a secret, too.
    pub value: Option<String>,
    pub source: Source,
    /// Every layer that has a value, the one that wins first.
    pub synonyms: Vec<Value>,
}

impl Described {
    fn new(definition: &'static Definition, synonyms: Vec<Value>) -> Self {
        let scaled = |value: &Value| match value.text.parse::<i64>() {
            Ok(number) if number > 0 => number.saturating_mul(value.scale).to_string(),
            _ => value.text.clone(),
        };
        let source = synonyms.first().map_or(Source::Default, |value| value.source);
        if definition.kind == Kind::Secret {
            return Self { definition, value: None, source, synonyms: Vec::new() };
        }
        let value = synonyms.first().map(scaled).or_else(|| definition.default.as_deref().map(str::to_owned));
        Self { definition, value, source, synonyms }
    }
}

/// A value that we cannot read, which another controller may have stored, leaves the next layer in force.
fn value_in(configs: &Configs, definition: &Definition, source: Source) -> Option<Value> {
    let text = definition.kind.canonical(configs.get(definition.name)?)?;
    Some(Value { name: definition.name, text, source, scale: 1 })
}

/// The layers below a topic's own.
pub(crate) struct Layers<'a> {
    broker: &'a Configs,
    cluster: &'a Configs,
    file: &'a Configs,
}

impl Layers<'_> {
    fn node_values(&self, definition: &'static Definition) -> impl Iterator<Item = Value> {
        let dynamic = [(self.broker, Source::Broker), (self.cluster, Source::Cluster)];
        let layers = dynamic.into_iter().filter(|_| definition.dynamic).chain([(self.file, Source::File)]);
        let default = (definition.default.as_deref()).map(|text| Value {
            name: definition.name,
            text: text.to_owned(),
            source: Source::Default,
            scale: 1,
        });
        layers.filter_map(|(configs, source)| value_in(configs, definition, source)).chain(default)
    }

    pub(crate) fn topic_setting(&self, own: &Configs, definition: &'static Definition) -> Described {
        self.beneath(own, Source::Topic, definition)
    }

    fn beneath(&self, own: &Configs, source: Source, definition: &'static Definition) -> Described {
        let inherited = definition.synonyms.iter().enumerate().flat_map(|(place, synonym)| {
            let definition = node_table::find(synonym.name).expect("each synonym is a node setting");
            // As in Kafka, a default under a second name is not listed. It equals the setting's own.
            let values =
                self.node_values(definition).filter(move |value| value.source != Source::Default || place == 0);
            values.map(|value| Value { scale: synonym.scale, ..value })
        });
        Described::new(definition, value_in(own, definition, source).into_iter().chain(inherited).collect())
    }
}

impl NodeSettings {
    pub(crate) fn layers<'a>(&'a self, image: &'a MetadataImage) -> Layers<'a> {
        Layers {
            broker: image.configs(&ConfigResource::broker(self.node_id)),
            cluster: image.configs(&ConfigResource::cluster()),
            file: &self.given.0,
        }
    }

    /// The value of a node setting that can change while the cluster runs.
    pub(crate) fn current<T: FromStr>(&self, image: &MetadataImage, key: &str) -> T {
        let definition = node_table::find(key).unwrap_or_else(|| panic!("{key} has no definition"));
        let value = self.layers(image).node_values(definition).next().and_then(|value| value.text.parse().ok());
        value.unwrap_or_else(|| panic!("the definition of {key} does not fit its type"))
    }

    /// Every setting of a topic whose own settings are `own`.
    pub fn describe_topic(&self, image: &MetadataImage, own: &Configs) -> Vec<Described> {
        let layers = self.layers(image);
        let shown =
            TOPIC.iter().filter(|setting| setting.name != INTERNAL_SEGMENT_BYTES || own.contains_key(setting.name));
        shown.map(|definition| layers.topic_setting(own, definition)).collect()
    }

    pub fn describe_group(&self, image: &MetadataImage, group: &str) -> Vec<Described> {
        let (layers, own) = (self.layers(image), image.configs(&ConfigResource::group(group)));
        GROUP.iter().map(|definition| layers.beneath(own, Source::Group, definition)).collect()
    }

    /// Every setting of this node.
    pub fn describe_node(&self, image: &MetadataImage) -> Vec<Described> {
        let layers = self.layers(image);
        node_table::NODE.iter().map(|setting| Described::new(setting, layers.node_values(setting).collect())).collect()
    }

    /// The defaults that were set for all brokers.
    pub fn describe_cluster(&self, image: &MetadataImage) -> Vec<Described> {
        let cluster = image.configs(&ConfigResource::cluster());
        let dynamic = node_table::NODE.iter().filter(|setting| setting.dynamic);
        dynamic
            .filter_map(|setting| Some(Described::new(setting, vec![value_in(cluster, setting, Source::Cluster)?])))
            .collect()
    }
}
