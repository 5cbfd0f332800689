//! DescribeAcls.

use std::collections::BTreeMap;

use ottla_controller::Rejection;
use ottla_metadata::acls::AclFilter;
use ottla_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use ottla_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use ottla_protocol::text;

use super::Access;
use crate::call::Call;

pub(super) async fn handle(cx: &Access, _: &Call, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = AclFilter {
        resource_type: request.resource_type_filter,
        resource_name: request.resource_name_filter.as_deref().map(str::to_owned),
        pattern_type: request.pattern_type_filter,
        principal: request.principal_filter.as_deref().map(str::to_owned),
        host: request.host_filter.as_deref().map(str::to_owned),
        operation: request.operation,
        permission_type: request.permission_type,
    };
    let refuse = |rejection: Rejection| {
        DescribeAclsResponse::default()
            .with_error_code(rejection.code().code())
            .with_error_message(Some(rejection.to_string().into()))
    };
    if !cx.env.security().has_authorizer() {
        return refuse(Rejection::NoAuthorizer);
    } else if !filter.is_known() {
        return refuse(Rejection::Malformed("The filter has an unknown code."));
    }
    let (image, mut patterns) = (cx.image(), BTreeMap::<_, Vec<_>>::new());
    for acl in image.acls().iter().filter(|acl| filter.matches(acl)) {
        let entry = AclDescription::default().with_principal(text(&acl.principal)).with_host(text(&acl.host));
        let entry = entry.with_operation(acl.operation).with_permission_type(acl.permission_type);
        patterns.entry((acl.resource_type, &acl.resource_name, acl.pattern_type)).or_default().push(entry);
    }
    let resources = patterns.into_iter().map(|((kind, name, pattern), entries)| {
        let resource = DescribeAclsResource::default().with_resource_type(kind).with_resource_name(text(name));
        resource.with_pattern_type(pattern).with_acls(entries)
    });
    DescribeAclsResponse::default().with_resources(resources.collect())
}
