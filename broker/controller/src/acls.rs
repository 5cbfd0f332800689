//! Creating and deleting ACLs.

use std::collections::BTreeSet;

use ipnet::IpNet;
use ottla_metadata::MetadataVersion;
use ottla_metadata::acls::{ANY, Acl, AclFilter, CLUSTER_NAME, MATCH, ResourceType};
use ottla_metadata::records::RemoveAccessControlEntryRecord;
use ottla_protocol::Uuid;

use crate::configs::TEXT_BYTES_MAX;
use crate::{Controller, Decision, Rejection};

/// Of one deletion, so that it does not keep the quorum's thread for long.
const COMPARISONS_MAX: usize = 20_000_000;
const MATCHES_MAX: usize = 100_000;

impl Controller {
    /// Gives each an id. One that exists is a success too.
    pub fn create_acls(&mut self, acls: &[Acl]) -> Decision<Vec<Result<(), Rejection>>> {
        let mut random = self.random.fork();
        let mut draft = self.draft();
        let outcomes = acls.iter().map(|acl| {
            check(acl, draft.image.metadata_version())?;
            if !draft.image.acls().contains(acl) {
                draft.push(Acl { id: Uuid::from_u128(random.u128(..)), ..acl.clone() });
            }
            Ok(())
        });
        let outcomes = outcomes.collect();
        // A grant must never be in force without the denial that came with it.
        draft.atomic(outcomes)
    }

    /// The reply has what each filter matched.
    pub fn delete_acls(&self, filters: &[AclFilter]) -> Result<Decision<Vec<Vec<Acl>>>, Rejection> {
        let acls = self.image.acls();
        if filters.len().saturating_mul(acls.len()) > COMPARISONS_MAX {
            return Err(Rejection::Malformed(
                "The request has too many filters for this many ACLs: send fewer at once.",
            ));
        }
        let mut matched: Vec<Vec<Acl>> = Vec::new();
        let mut room = MATCHES_MAX;
        for filter in filters {
            let matches: Vec<_> = acls.iter().filter(|acl| filter.matches(acl)).take(room + 1).cloned().collect();
            room = room.checked_sub(matches.len()).ok_or(Rejection::TooLarge)?;
            matched.push(matches);
        }
        let mut draft = self.draft();
        let ids: BTreeSet<_> = matched.iter().flatten().map(|acl| acl.id).collect();
        ids.into_iter().for_each(|id| draft.push(RemoveAccessControlEntryRecord { id }));
        Ok(draft.atomic(matched))
    }
}

fn check(acl: &Acl, version: Option<MetadataVersion>) -> Result<(), Rejection> {
    let Acl { resource_type, pattern_type, operation, permission_type, .. } = *acl;
    let codes = AclFilter {
        resource_type,
        pattern_type,
        operation,
        permission_type,
        resource_name: None,
        principal: None,
        host: None,
    };
    let texts = [&acl.resource_name, &acl.principal, &acl.host];
    let problem = match () {
        _ if !codes.is_known()
            || pattern_type == MATCH
            || [resource_type, pattern_type, operation, permission_type].contains(&ANY) =>
        {
            "An ACL has one resource type, pattern type, operation and permission."
        }
        _ if texts.iter().any(|text| !(1..=TEXT_BYTES_MAX).contains(&text.len())) => {
            "The resource name, the principal and the host each have 1 to 32767 bytes."
        }
        _ if !acl.principal.contains(':') => "A principal is a type and a name, such as User:alice.",
        _ if acl.resource_type == ResourceType::Cluster as i8 && acl.resource_name != CLUSTER_NAME => {
            "The cluster is named kafka-cluster."
        }
        _ if !acl.host.contains('/') => return Ok(()),
        _ if version < Some(MetadataVersion::CIDR_ACLS) => {
            return Err(Rejection::NeedsVersion(MetadataVersion::CIDR_ACLS));
        }
        _ if acl.host.parse::<IpNet>().is_err() => "A range of hosts is written like 10.0.0.0/8.",
        _ => return Ok(()),
    };
    Err(Rejection::Malformed(problem))
}
