//! AlterConfigs: replaces all the settings of a resource.

use ottla_controller::{ConfigChange, Edit, Rejection};
use ottla_metadata::ConfigResource;
use ottla_protocol::messages::alter_configs_request::AlterConfigsResource;
use ottla_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use ottla_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use ottla_security::Operation;

use super::{Controller, error_code, error_message, merge};
use crate::admin::describe_configs::owner;
use crate::call::Call;

pub(super) async fn handle(cx: &Controller, call: &Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let parsed: Vec<_> = request.resources.iter().map(|asked| change(call, asked)).collect();
    let changes: Vec<_> = parsed.iter().flatten().cloned().collect();
    let outcomes =
        cx.decide_each(changes.len(), |core| core.alter_configs(&changes).dry_run_if(request.validate_only)).await;
    let responses = request.resources.into_iter().zip(merge(parsed, outcomes)).map(|(resource, outcome)| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(error_code(&outcome))
            .with_error_message(error_message(&outcome))
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

fn change(call: &Call, asked: &AlterConfigsResource) -> Result<ConfigChange, Rejection> {
    let resource = ConfigResource { kind: asked.resource_type, name: asked.resource_name.to_string() };
    call.authorize(Operation::AlterConfigs, owner(resource.kind, &resource.name)).map_err(Rejection::Unauthorized)?;
    let edits = asked
        .configs
        .iter()
        .map(|config| Some((config.name.to_string(), Edit::Set(config.value.as_deref()?.to_owned()))));
    let edits = edits
        .collect::<Option<_>>()
        .ok_or(Rejection::Malformed("A setting is deleted by leaving it out, not by a null."))?;
    Ok(ConfigChange { resource, edits, replace: true })
}
