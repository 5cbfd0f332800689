//! DescribeConfigs: the settings of a topic, of a group, of this node, or of all brokers.

use std::collections::BTreeSet;

use ottla_metadata::{ConfigResource, MetadataImage};
use ottla_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use ottla_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use ottla_protocol::{ErrorCode, StrBytes};
use ottla_security::{Operation, Resource};
use ottla_settings::{Described, Kind, NodeSettings};

use super::Admin;
use super::view::absence;
use crate::call::Call;
use crate::logger;

pub(super) async fn handle(cx: &Admin, call: &Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    answer(call, &cx.settings, &cx.image(), request)
}

/// Whose settings these are, to the authorizer.
pub(crate) fn owner(kind: i8, name: &str) -> Resource<'_> {
    match kind {
        ConfigResource::TOPIC => Resource::Topic(name),
        ConfigResource::GROUP => Resource::Group(name),
        _ => Resource::Cluster,
    }
}

pub(crate) fn answer(
    call: &Call,
    settings: &NodeSettings,
    image: &MetadataImage,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    // A few bytes ask for kilobytes, so each resource is answered once.
    let mut seen = BTreeSet::new();
    let resources = request.resources.iter().filter(|asked| seen.insert((asked.resource_type, &asked.resource_name)));
    let results = resources.map(|asked| {
        let result = DescribeConfigsResult::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone());
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let wanted = |name: &str| keys.is_empty() || keys.iter().any(|key| key.as_str() == name);
        let (kind, name) = (asked.resource_type, &asked.resource_name);
        let authorized = call.authorize(Operation::DescribeConfigs, owner(kind, name)).map_err(|error| (error, None));
        let entries = authorized.and_then(|()| match kind {
            logger::RESOURCE_TYPE => {
                logger::describe(settings.node_id, name).map(|root| Vec::from_iter(wanted(&root.name).then_some(root)))
            }
            _ => describe(settings, image, kind, name).map(|all| {
                all.into_iter().filter(|it| wanted(it.definition.name)).map(|it| entry(it, &request)).collect()
            }),
        });
        match entries {
            Ok(entries) => result.with_error_message(None).with_configs(entries),
            Err((error, message)) => result.with_error_code(error.code()).with_error_message(message.map(Into::into)),
        }
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe(
    settings: &NodeSettings,
    image: &MetadataImage,
    kind: i8,
    name: &str,
) -> Result<Vec<Described>, (ErrorCode, Option<String>)> {
    let invalid = |message: String| Err((ErrorCode::InvalidRequest, Some(message)));
    match kind {
        ConfigResource::TOPIC if image.topic_named(name).is_none() => Err((absence(name), None)),
        ConfigResource::TOPIC => Ok(settings.describe_topic(image, image.configs(&ConfigResource::topic(name)))),
        ConfigResource::BROKER if name.is_empty() => Ok(settings.describe_cluster(image)),
        ConfigResource::BROKER if name.parse() == Ok(settings.node_id.0) => Ok(settings.describe_node(image)),
        ConfigResource::BROKER => {
            invalid(format!("This is node {}; each node describes only itself.", settings.node_id))
        }
        ConfigResource::GROUP if name.is_empty() => invalid("A group is named by its id.".to_owned()),
        ConfigResource::GROUP => Ok(settings.describe_group(image, name)),
        _ => invalid("Only topics, brokers, loggers and groups have settings.".to_owned()),
    }
}

fn entry(setting: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let definition = setting.definition;
    let synonyms = setting.synonyms.into_iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(StrBytes::from_static_str(synonym.name))
            .with_value(Some(synonym.text.into()))
            .with_source(synonym.source as i8)
    });
    let config_type = match definition.kind {
        Kind::Bool => 1,
        Kind::Text | Kind::OneOf(_) => 2,
        Kind::Int(..) => 3,
        Kind::Short => 4,
        Kind::Long(_) => 5,
        Kind::Ratio => 6,
        Kind::List | Kind::ListOf(_) | Kind::Replicas => 7,
        Kind::Secret => 9,
    };
    DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(definition.name))
        .with_value(setting.value.map(Into::into))
        .with_is_sensitive(definition.kind == Kind::Secret)
        .with_read_only(!definition.dynamic)
        .with_config_source(setting.source as i8)
        .with_synonyms(synonyms.collect())
        .with_config_type(config_type)
        .with_documentation(request.include_documentation.then(|| StrBytes::from_static_str(definition.doc)))
}
