//! Kafka's ACL model: a denial wins, then a grant, and with neither the answer is no.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use ottla_metadata::acls::{Acls, CLUSTER_NAME, Operation, ResourceType};
use ottla_protocol::ErrorCode;

use crate::audit;

const EVERY_USER: &str = "User:*";

/// A type and a name, such as `User:alice`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Principal(Arc<str>);

impl Principal {
    pub fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind}:{name}").into())
    }

    pub fn user(name: &str) -> Self {
        Self::new("User", name)
    }

    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The type and the name.
    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').expect("it was made with a colon")
    }
}

impl std::fmt::Display for Principal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    fn parts(self) -> (ResourceType, &'a str) {
        match self {
            Self::Cluster => (ResourceType::Cluster, CLUSTER_NAME),
            Self::Topic(name) => (ResourceType::Topic, name),
            Self::Group(name) => (ResourceType::Group, name),
            Self::TransactionalId(name) => (ResourceType::TransactionalId, name),
        }
    }

    pub fn refusal(self) -> ErrorCode {
        match self {
            Self::Cluster => ErrorCode::ClusterAuthorizationFailed,
            Self::Topic(_) => ErrorCode::TopicAuthorizationFailed,
            Self::Group(_) => ErrorCode::GroupAuthorizationFailed,
            Self::TransactionalId(_) => ErrorCode::TransactionalIdAuthorizationFailed,
        }
    }

    fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::TransactionalId(_) => &[Write, Describe, TwoPhaseCommit],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Authorizer {
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL speaks of is open to all.
    pub is_open_without_acls: bool,
}

/// A client that is known by name.
#[derive(Clone, Debug)]
pub struct Subject {
    pub principal: Principal,
    pub address: IpAddr,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// A super user, or anyone where there is no authorizer.
    Unrestricted,
    Bound {
        is_open_without_acls: bool,
    },
}

impl Subject {
    pub fn new(authorizer: Option<&Authorizer>, principal: Principal, address: IpAddr) -> Self {
        let standing = match authorizer.filter(|authorizer| !authorizer.super_users.contains(&*principal.0)) {
            Some(&Authorizer { is_open_without_acls, .. }) => Standing::Bound { is_open_without_acls },
            None => Standing::Unrestricted,
        };
        Self { principal, address, standing }
    }

    pub fn is_unrestricted(&self) -> bool {
        self.standing == Standing::Unrestricted
    }

    /// For what was not asked for by name, such as the items of a list. See [`Self::authorize`].
    pub fn may(&self, acls: &Acls, operation: Operation, resource: Resource<'_>) -> bool {
        let Standing::Bound { is_open_without_acls } = self.standing else { return true };
        let ((kind, name), mut has_acls, mut is_granted) = (resource.parts(), false, false);
        for entries in acls.on(kind, name) {
            has_acls = true;
            for acl in entries.of(&self.principal.0).chain(entries.of(EVERY_USER)) {
                if acl.covers_operation(operation) && acl.covers_host(self.address) {
                    if !acl.allows() {
                        return false;
                    }
                    is_granted = true;
                }
            }
        }
        is_granted || is_open_without_acls && !has_acls
    }

    /// Logs a refusal, and gives its code.
    #[inline]
    pub fn authorize(&self, acls: &Acls, operation: Operation, resource: Resource<'_>) -> Result<(), ErrorCode> {
        if self.is_unrestricted() || self.may(acls, operation, resource) {
            return Ok(());
        }
        self.log_refusal(operation, resource);
        Err(resource.refusal())
    }

    /// Whether there is a topic, existing or not, that it may write to.
    pub fn may_write_somewhere(&self, acls: &Acls) -> bool {
        // No topic has such a name, so only a prefix or a wildcard can speak of it.
        let may_write_below = |prefix: &str| self.may(acls, Operation::Write, Resource::Topic(&format!("{prefix}\0")));
        let mut own = acls.iter().filter(|acl| acl.principal == *self.principal.0 || acl.principal == EVERY_USER);
        may_write_below("")
            || own.any(|acl| match acl.is_prefixed() {
                true => may_write_below(&acl.resource_name),
                false => self.may(acls, Operation::Write, Resource::Topic(&acl.resource_name)),
            })
    }

    /// A bit for each operation that it may perform.
    pub fn operations(&self, acls: &Acls, resource: Resource<'_>) -> i32 {
        let allowed = resource.operations().iter().filter(|&&operation| self.may(acls, operation, resource));
        allowed.map(|&operation| 1 << operation as i32).sum()
    }

    #[cold]
    fn log_refusal(&self, operation: Operation, resource: Resource<'_>) {
        let ((kind, name), principal) = (resource.parts(), audit::clip(&self.principal.0));
        let name = audit::clip(name);
        audit::log(
            |unlogged| tracing::info!(principal, client = %self.address, ?operation, resource = ?kind, name, unlogged, "denied"),
        );
    }
}

#[cfg(test)]
mod tests {
    use ottla_metadata::MetadataImage;
    use ottla_metadata::acls::Permission::{self, Allow, Deny};
    use ottla_metadata::acls::{Acl, PatternType};
    use ottla_protocol::Uuid;

    use super::Operation::*;
    use super::*;

    /// Each is a permission, a user, an operation, a topic or a prefix with `-` at its end, and a host.
    fn acls(entries: &[(Permission, &str, Operation, &str, &str)]) -> Acls {
        let mut image = MetadataImage::default();
        for (id, &(permission, user, operation, name, host)) in entries.iter().enumerate() {
            let acl = Acl {
                id: Uuid::from_u128(id as u128),
                resource_type: ResourceType::Topic as i8,
                resource_name: name.to_owned(),
                pattern_type: if name.ends_with('-') { PatternType::Prefixed } else { PatternType::Literal } as i8,
                principal: format!("User:{user}"),
                host: host.to_owned(),
                operation: operation as i8,
                permission_type: permission as i8,
            };
            image.replay(&acl.into()).unwrap();
        }
        image.acls().clone()
    }

    fn subject(user: &str, is_open_without_acls: bool) -> Subject {
        let authorizer = Authorizer { super_users: ["User:root".to_owned()].into(), is_open_without_acls };
        Subject::new(Some(&authorizer), Principal::user(user), [10, 1, 2, 3].into())
    }

    #[test]
    fn a_denial_wins_and_implies_nothing() {
        let acls = acls(&[(Allow, "a", Read, "shop-", "*"), (Deny, "*", Read, "shop-cards", "10.1.0.0/16")]);
        let may = |user, operation, topic| subject(user, false).may(&acls, operation, Resource::Topic(topic));
        assert!(may("a", Read, "shop-orders") && may("a", Describe, "shop-cards") && may("root", Read, "shop-cards"));
        assert!(!may("a", Read, "shop-cards") && !may("a", Write, "shop-orders") && !may("b", Read, "shop-orders"));
        assert!(!may("a", Read, "shop") && !subject("a", false).may(&acls, Read, Resource::Group("shop-orders")));
    }

    #[test]
    fn any_acl_closes_a_resource_that_was_open_for_want_of_one() {
        let acls = acls(&[(Allow, "a", Write, "t", "10.9.9.9")]);
        assert!(subject("b", true).may(&acls, Read, Resource::Topic("u")));
        assert!(!subject("b", true).may(&acls, Read, Resource::Topic("t")));
        assert!(!subject("a", true).may(&acls, Write, Resource::Topic("t")));
    }

    #[test]
    fn a_grant_that_is_wholly_denied_is_no_right_to_write() {
        let may = |entries| subject("a", false).may_write_somewhere(&acls(entries));
        assert!(may(&[(Allow, "a", All, "x-", "*"), (Deny, "a", Write, "x-y-", "*")]));
        assert!(!may(&[(Allow, "a", Write, "x-y-", "*"), (Deny, "*", All, "x-", "*")]));
        assert!(!may(&[(Allow, "a", Read, "x", "*"), (Allow, "b", Write, "*", "*")]));
    }
}
