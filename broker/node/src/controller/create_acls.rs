//! CreateAcls.

use ottla_controller::Rejection;
use ottla_metadata::acls::Acl;
use ottla_protocol::Uuid;
use ottla_protocol::messages::create_acls_response::AclCreationResult;
use ottla_protocol::messages::{CreateAclsRequest, CreateAclsResponse};

use super::{Controller, error_code, error_message};
use crate::call::Call;

pub(super) async fn handle(cx: &Controller, _: &Call, request: CreateAclsRequest) -> CreateAclsResponse {
    let acls = Vec::from_iter(request.creations.iter().map(|asked| Acl {
        id: Uuid::nil(),
        resource_type: asked.resource_type,
        resource_name: asked.resource_name.to_string(),
        pattern_type: asked.resource_pattern_type,
        principal: asked.principal.to_string(),
        host: asked.host.to_string(),
        operation: asked.operation,
        permission_type: asked.permission_type,
    }));
    let outcomes = match cx.env.security().has_authorizer() {
        true => cx.decide_each(acls.len(), |core| core.create_acls(&acls)).await,
        false => vec![Err(Rejection::NoAuthorizer); acls.len()],
    };
    let results = outcomes.iter().map(|outcome| {
        AclCreationResult::default().with_error_code(error_code(outcome)).with_error_message(error_message(outcome))
    });
    CreateAclsResponse::default().with_results(results.collect())
}
