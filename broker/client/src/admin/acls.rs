//! Access control entries. Their ids are the controller's business, and are zero here.

use ottla_metadata::acls::{Acl, AclFilter};
use ottla_protocol::messages::create_acls_request::AclCreation;
use ottla_protocol::messages::delete_acls_request::DeleteAclsFilter;
use ottla_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use ottla_protocol::{Uuid, text};

use super::{Outcome, check, in_order};
use crate::Connection;

impl Connection {
    pub async fn acls(&mut self, filter: &AclFilter) -> Outcome<Vec<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type)
            .with_resource_name_filter(filter.resource_name.as_deref().map(text))
            .with_pattern_type_filter(filter.pattern_type)
            .with_principal_filter(filter.principal.as_deref().map(text))
            .with_host_filter(filter.host.as_deref().map(text))
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let response = self.send(&request).await?;
        check(response.error_code, &response.error_message)?;
        let acls = response.resources.iter().flat_map(|resource| {
            resource.acls.iter().map(|entry| Acl {
                id: Uuid::nil(),
                resource_type: resource.resource_type,
                resource_name: resource.resource_name.to_string(),
                pattern_type: resource.pattern_type,
                principal: entry.principal.to_string(),
                host: entry.host.to_string(),
                operation: entry.operation,
                permission_type: entry.permission_type,
            })
        });
        Ok(acls.collect())
    }

    /// One that exists already is no failure.
    pub async fn create_acls(&mut self, acls: &[Acl]) -> Outcome<Vec<Outcome>> {
        let creations = acls.iter().map(|acl| {
            AclCreation::default()
                .with_resource_type(acl.resource_type)
                .with_resource_name(text(&acl.resource_name))
                .with_resource_pattern_type(acl.pattern_type)
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation)
                .with_permission_type(acl.permission_type)
        });
        let results = self.send(&CreateAclsRequest::default().with_creations(creations.collect())).await?.results;
        Ok(in_order(0..acls.len(), results.iter().map(|it| check(it.error_code, &it.error_message)).enumerate()))
    }

    /// Exactly these, and no others that a filter might match. One that is gone already is no failure.
    pub async fn delete_acls(&mut self, acls: &[Acl]) -> Outcome<Vec<Outcome>> {
        let filters = acls.iter().map(|acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource_type)
                .with_resource_name_filter(Some(text(&acl.resource_name)))
                .with_pattern_type_filter(acl.pattern_type)
                .with_principal_filter(Some(text(&acl.principal)))
                .with_host_filter(Some(text(&acl.host)))
                .with_operation(acl.operation)
                .with_permission_type(acl.permission_type)
        });
        let results = self.send(&DeleteAclsRequest::default().with_filters(filters.collect())).await?.filter_results;
        let outcomes = results.iter().map(|result| {
            check(result.error_code, &result.error_message)?;
            result.matching_acls.iter().try_for_each(|it| check(it.error_code, &it.error_message))
        });
        Ok(in_order(0..acls.len(), outcomes.enumerate()))
    }
}
