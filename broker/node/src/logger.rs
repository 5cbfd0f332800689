//! The level of this node's log, as Kafka's resource BROKER_LOGGER (KIP-412). A change lasts until the node stops.

use ottla_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use ottla_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use ottla_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use ottla_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use ottla_protocol::{ErrorCode, NodeId, StrBytes};
use ottla_security::{Operation, Resource};
use tracing::level_filters::LevelFilter;

use crate::Env;
use crate::call::Call;

pub(crate) const RESOURCE_TYPE: i8 = 8;
const SOURCE: i8 = 6;
const SET: i8 = 0;
/// Kafka has a logger for each class below this one. We have only it.
const ROOT: &str = "root";

type Refusal = (ErrorCode, Option<String>);

pub(crate) fn describe(node: NodeId, name: &str) -> Result<DescribeConfigsResourceResult, Refusal> {
    must_be(node, name)?;
    Ok(DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(ROOT))
        .with_value(Some(LevelFilter::current().to_string().to_uppercase().into()))
        .with_config_source(SOURCE))
}

/// Answers for the loggers in `request`, which needs no quorum. `others` answers for the rest, if there is any.
pub(crate) async fn alter(
    env: &Env,
    node: NodeId,
    call: &Call,
    request: &IncrementalAlterConfigsRequest,
    others: impl Future<Output = IncrementalAlterConfigsResponse>,
) -> IncrementalAlterConfigsResponse {
    let loggers = || request.resources.iter().filter(|asked| asked.resource_type == RESOURCE_TYPE);
    let mut response = if loggers().count() < request.resources.len() { others.await } else { Default::default() };
    response.responses.retain(|answer| answer.resource_type != RESOURCE_TYPE);
    response.responses.extend(loggers().map(|asked| {
        let answer = AlterConfigsResourceResponse::default()
            .with_resource_type(RESOURCE_TYPE)
            .with_resource_name(asked.resource_name.clone());
        match wanted(node, call, asked) {
            Err((code, message)) => answer.with_error_code(code.code()).with_error_message(message.map(Into::into)),
            Ok(level) => {
                if let Some(level) = level.filter(|_| !request.validate_only) {
                    tracing::warn!(to = %level, by = %call.peer.subject().principal, "changing the log's level");
                    env.set_log_level(level);
                }
                answer.with_error_message(None)
            }
        }
    }));
    response
}

fn wanted(node: NodeId, call: &Call, asked: &AlterConfigsResource) -> Result<Option<LevelFilter>, Refusal> {
    call.authorize(Operation::AlterConfigs, Resource::Cluster).map_err(|code| (code, None))?;
    must_be(node, &asked.resource_name)?;
    let refusal = |code, message: &str| Err((code, Some(message.to_owned())));
    asked.configs.iter().try_fold(None, |_, edit| match edit.value.as_deref().unwrap_or_default() {
        _ if edit.name.as_str() != ROOT => refusal(ErrorCode::InvalidConfig, "The only logger is root."),
        _ if edit.config_operation != SET => refusal(ErrorCode::InvalidRequest, "The level of root can only be set."),
        level => match level.to_uppercase().as_str() {
            "FATAL" | "ERROR" => Ok(Some(LevelFilter::ERROR)),
            "WARN" => Ok(Some(LevelFilter::WARN)),
            "INFO" => Ok(Some(LevelFilter::INFO)),
            "DEBUG" => Ok(Some(LevelFilter::DEBUG)),
            "TRACE" => Ok(Some(LevelFilter::TRACE)),
            _ => refusal(ErrorCode::InvalidConfig, "A level is one of ERROR, WARN, INFO, DEBUG and TRACE."),
        },
    })
}

fn must_be(node: NodeId, name: &str) -> Result<(), Refusal> {
    let message = || Some(format!("This is node {node}; each node answers only for its own log."));
    if name.parse() == Ok(node.0) { Ok(()) } else { Err((ErrorCode::InvalidRequest, message())) }
}
