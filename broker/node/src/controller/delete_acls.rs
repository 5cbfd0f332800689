//! DeleteAcls.

use ottla_controller::Rejection;
use ottla_metadata::acls::{Acl, AclFilter};
use ottla_protocol::messages::delete_acls_request::DeleteAclsFilter;
use ottla_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use ottla_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use ottla_protocol::text;

use super::{Controller, error_code, error_message, merge};
use crate::call::Call;

pub(super) async fn handle(cx: &Controller, _: &Call, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let parsed: Vec<_> = request.filters.iter().map(|asked| filter(cx, asked)).collect();
    let filters: Vec<_> = parsed.iter().flatten().cloned().collect();
    let decided = match cx.decide(|core| core.delete_acls(&filters)).await {
        Ok(matched) => matched.into_iter().map(Ok).collect(),
        Err(rejection) => vec![Err(rejection); filters.len()],
    };
    let results = merge(parsed, decided).into_iter().map(|outcome| {
        DeleteAclsFilterResult::default()
            .with_error_code(error_code(&outcome))
            .with_error_message(error_message(&outcome))
            .with_matching_acls(outcome.iter().flatten().map(deleted).collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn filter(cx: &Controller, asked: &DeleteAclsFilter) -> Result<AclFilter, Rejection> {
    if !cx.env.security().has_authorizer() {
        return Err(Rejection::NoAuthorizer);
    }
    let filter = AclFilter {
        resource_type: asked.resource_type_filter,
        resource_name: asked.resource_name_filter.as_deref().map(str::to_owned),
        pattern_type: asked.pattern_type_filter,
        principal: asked.principal_filter.as_deref().map(str::to_owned),
        host: asked.host_filter.as_deref().map(str::to_owned),
        operation: asked.operation,
        permission_type: asked.permission_type,
    };
    Some(filter).filter(AclFilter::is_known).ok_or(Rejection::Malformed("The filter has an unknown code."))
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type)
        .with_resource_name(text(&acl.resource_name))
        .with_pattern_type(acl.pattern_type)
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation)
        .with_permission_type(acl.permission_type)
}
