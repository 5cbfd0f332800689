//! ListConfigResources: the things whose settings can be described (KIP-1142).

use ottla_metadata::ConfigResource as Resource;
use ottla_protocol::messages::list_config_resources_response::ConfigResource;
use ottla_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use ottla_protocol::{ErrorCode, text};

use super::Admin;
use crate::call::Call;
use crate::logger;

/// We have none of these to list.
const CLIENT_METRICS: i8 = 16;
const KINDS: [i8; 5] = [Resource::TOPIC, Resource::BROKER, logger::RESOURCE_TYPE, CLIENT_METRICS, Resource::GROUP];

pub(super) async fn handle(
    cx: &Admin,
    call: &Call,
    request: ListConfigResourcesRequest,
) -> ListConfigResourcesResponse {
    let (kinds, response) = (&request.resource_types, ListConfigResourcesResponse::default());
    if !kinds.iter().all(|kind| KINDS.contains(kind)) {
        return response.with_error_code(ErrorCode::UnsupportedVersion.code());
    }
    // Version 0 can ask only for client metrics.
    let wanted = |kind: i8| call.version() > 0 && (kinds.is_empty() || kinds.contains(&kind));
    let image = cx.image();
    let topics = image.topics().map(|topic| (Resource::TOPIC, text(&topic.name)));
    let brokers = image
        .brokers()
        .filter(|broker| !broker.fenced)
        .flat_map(|broker| [Resource::BROKER, logger::RESOURCE_TYPE].map(|kind| (kind, broker.id.to_string().into())));
    let groups = image
        .configured()
        .filter(|resource| resource.kind == Resource::GROUP)
        .map(|group| (group.kind, text(&group.name)));
    let resources = topics.chain(brokers).chain(groups).filter(|(kind, _)| wanted(*kind));
    response.with_config_resources(
        resources
            .map(|(kind, name)| ConfigResource::default().with_resource_type(kind).with_resource_name(name))
            .collect(),
    )
}
