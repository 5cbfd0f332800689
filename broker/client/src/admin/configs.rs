//! The settings of topics, nodes, groups and loggers.

use ottla_protocol::messages::describe_configs_request::DescribeConfigsResource;
use ottla_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use ottla_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use ottla_protocol::{NodeId, StrBytes, text};

use super::{Outcome, check, in_order};
use crate::Connection;

const SET: i8 = 0;
const DELETE: i8 = 1;

/// Something that has settings. Only the node itself answers for [`Self::Node`] and [`Self::Logger`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resource {
    Topic(String),
    Node(NodeId),
    /// The defaults of all nodes.
    Cluster,
    Logger(NodeId),
    Group(String),
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Node,
    Cluster,
    File,
    Default,
    Logger,
    Group,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    /// `None` if it has none, or if it is a secret.
    pub value: Option<String>,
    pub is_secret: bool,
    pub source: Source,
}

#[derive(Clone, Debug)]
pub struct ConfigEdit {
    pub resource: Resource,
    /// `None` removes the resource's own value.
    pub values: Vec<(String, Option<String>)>,
}

impl Resource {
    /// The source of the values that were given to this very resource.
    pub fn own_source(&self) -> Source {
        match self {
            Self::Topic(_) => Source::Topic,
            Self::Node(_) => Source::Node,
            Self::Cluster => Source::Cluster,
            Self::Logger(_) => Source::Logger,
            Self::Group(_) => Source::Group,
        }
    }

    fn to_wire(&self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, text(name)),
            Self::Node(id) => (4, id.to_string().into()),
            Self::Cluster => (4, text("")),
            Self::Logger(id) => (8, id.to_string().into()),
            Self::Group(id) => (32, text(id)),
        }
    }
}

impl Source {
    fn from_wire(source: i8) -> Self {
        match source {
            1 => Self::Topic,
            2 => Self::Node,
            3 => Self::Cluster,
            4 => Self::File,
            5 => Self::Default,
            6 => Self::Logger,
            8 => Self::Group,
            _ => Self::Unknown,
        }
    }
}

impl Connection {
    /// The settings that `keys` names, or all if it is empty.
    pub async fn describe_configs(
        &mut self,
        resources: &[Resource],
        keys: &[&str],
    ) -> Outcome<Vec<Outcome<Vec<Setting>>>> {
        let keys = (!keys.is_empty()).then(|| keys.iter().copied().map(text).collect::<Vec<_>>());
        let asked = resources.iter().map(Resource::to_wire).map(|(kind, name)| {
            DescribeConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_configuration_keys(keys.clone())
        });
        let request = DescribeConfigsRequest::default().with_resources(asked.collect());
        let outcomes = self.send(&request).await?.results.into_iter().map(|result| {
            let settings = result.configs.iter().map(|setting| Setting {
                name: setting.name.to_string(),
                value: setting.value.as_ref().map(ToString::to_string),
                is_secret: setting.is_sensitive,
                source: Source::from_wire(setting.config_source),
            });
            let outcome = check(result.error_code, &result.error_message).map(|()| settings.collect());
            ((result.resource_type, result.resource_name), outcome)
        });
        Ok(in_order(resources.iter().map(Resource::to_wire), outcomes))
    }

    pub async fn alter_configs(&mut self, edits: &[ConfigEdit]) -> Outcome<Vec<Outcome>> {
        let resources = edits.iter().map(|edit| {
            let values = edit.values.iter().map(|(key, value)| {
                AlterableConfig::default()
                    .with_name(text(key))
                    .with_config_operation(if value.is_some() { SET } else { DELETE })
                    .with_value(value.as_deref().map(text))
            });
            let (kind, name) = edit.resource.to_wire();
            AlterConfigsResource::default()
                .with_resource_type(kind)
                .with_resource_name(name)
                .with_configs(values.collect())
        });
        let request = IncrementalAlterConfigsRequest::default().with_resources(resources.collect());
        let results = self.send(&request).await?.responses.into_iter();
        let outcomes =
            results.map(|it| ((it.resource_type, it.resource_name), check(it.error_code, &it.error_message)));
        Ok(in_order(edits.iter().map(|edit| edit.resource.to_wire()), outcomes))
    }
}
