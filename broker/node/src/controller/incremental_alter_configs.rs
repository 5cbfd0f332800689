//! IncrementalAlterConfigs: changes the settings that it names.

use ottla_controller::{ConfigChange, Edit, Rejection};
use ottla_metadata::ConfigResource;
use ottla_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use ottla_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use ottla_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use ottla_security::Operation;

use super::{Controller, error_code, error_message, merge};
use crate::admin::describe_configs::owner;
use crate::call::Call;
use crate::logger;

pub(super) async fn handle(
    cx: &Controller,
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    logger::alter(&cx.env, cx.settings.node_id, call, &request, decide(cx, call, request.clone())).await
}

async fn decide(
    cx: &Controller,
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let parsed: Vec<_> = request.resources.iter().map(|asked| change(call, asked)).collect();
    let changes: Vec<_> = parsed.iter().flatten().cloned().collect();
    let decided =
        cx.decide_each(changes.len(), |core| core.alter_configs(&changes).dry_run_if(request.validate_only)).await;
    let responses = request.resources.into_iter().zip(merge(parsed, decided)).map(|(resource, outcome)| {
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(error_code(&outcome))
            .with_error_message(error_message(&outcome))
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn change(call: &Call, asked: &AlterConfigsResource) -> Result<ConfigChange, Rejection> {
    let resource = ConfigResource { kind: asked.resource_type, name: asked.resource_name.to_string() };
    call.authorize(Operation::AlterConfigs, owner(resource.kind, &resource.name)).map_err(Rejection::Unauthorized)?;
    let edits = asked.configs.iter().map(|config| edit(config).map(|edit| (config.name.to_string(), edit)));
    Ok(ConfigChange { resource, edits: edits.collect::<Result<_, _>>()?, replace: false })
}

fn edit(config: &AlterableConfig) -> Result<Edit, Rejection> {
    match (config.config_operation, config.value.as_deref().map(str::to_owned)) {
        (0, Some(value)) => Ok(Edit::Set(value)),
        (1, _) => Ok(Edit::Delete),
        (2, Some(items)) => Ok(Edit::Append(items)),
        (3, Some(items)) => Ok(Edit::Subtract(items)),
        (0..=3, None) => Err(Rejection::Malformed("Only a deletion can go without a value.")),
        _ => Err(Rejection::Malformed("The operation is none of set, delete, append and subtract.")),
    }
}
