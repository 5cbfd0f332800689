//! Access control entries, indexed so that a check costs by the logarithm of their number.

use std::net::IpAddr;
use std::sync::Arc;

use imbl::OrdMap;
use ipnet::IpNet;
use ottla_protocol::Uuid;

use crate::records::AccessControlEntryRecord;

pub type Acl = AccessControlEntryRecord;

/// As a host or a literal name, it stands for all.
pub const WILDCARD: &str = "*";
pub const CLUSTER_NAME: &str = "kafka-cluster";
/// In a filter, the code that matches every other.
pub const ANY: i8 = 1;
/// In a filter, the pattern type that finds all entries which bear on a name.
pub const MATCH: i8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceType {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
    DelegationToken = 6,
    User = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatternType {
    Literal = 3,
    Prefixed = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Deny = 2,
    Allow = 3,
}

impl Acl {
    pub fn is_prefixed(&self) -> bool {
        self.pattern_type == PatternType::Prefixed as i8
    }

    pub fn allows(&self) -> bool {
        self.permission_type == Permission::Allow as i8
    }

    /// Whether its pattern takes in the resource of this name.
    pub fn covers_name(&self, name: &str) -> bool {
        match self.is_prefixed() {
            true => name.starts_with(&self.resource_name),
            false => self.resource_name == name || self.resource_name == WILDCARD,
        }
    }

    pub fn covers_host(&self, address: IpAddr) -> bool {
        self.host == WILDCARD
            || self.host.parse() == Ok(address)
            || self.host.parse().is_ok_and(|network: IpNet| network.contains(&address))
    }

    /// To allow an operation is to allow describing its resource too. A denial implies nothing.
    pub fn covers_operation(&self, operation: Operation) -> bool {
        use Operation::*;
        let implying: &[Operation] = match operation {
            Describe if self.allows() => &[Read, Write, Delete, Alter],
            DescribeConfigs if self.allows() => &[AlterConfigs],
            _ => &[],
        };
        [All, operation].iter().chain(implying).any(|&covering| covering as i8 == self.operation)
    }

    /// Whether it is the same rule, under whatever id.
    fn says_the_same(&self, other: &Self) -> bool {
        *other == Self { id: other.id, ..self.clone() }
    }

    fn rank(&self) -> (i8, &str) {
        (self.resource_type, &self.principal)
    }
}

/// What DescribeAcls and DeleteAcls select by. [`ANY`] and `None` match all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AclFilter {
    pub resource_type: i8,
    pub resource_name: Option<String>,
    pub pattern_type: i8,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: i8,
    pub permission_type: i8,
}

impl AclFilter {
    /// Whether each code is one that Kafka defines.
    pub fn is_known(&self) -> bool {
        (ANY..=ResourceType::User as i8).contains(&self.resource_type)
            && (ANY..=PatternType::Prefixed as i8).contains(&self.pattern_type)
            && (ANY..=Operation::TwoPhaseCommit as i8).contains(&self.operation)
            && (ANY..=Permission::Allow as i8).contains(&self.permission_type)
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let code = |wanted: i8, code: i8| wanted == ANY || wanted == code;
        let text = |wanted: &Option<String>, text: &str| wanted.as_deref().is_none_or(|wanted| wanted == text);
        let pattern = match self.pattern_type {
            MATCH => self.resource_name.as_deref().is_none_or(|name| acl.covers_name(name)),
            wanted => code(wanted, acl.pattern_type) && text(&self.resource_name, &acl.resource_name),
        };
        pattern
            && code(self.resource_type, acl.resource_type)
            && text(&self.principal, &acl.principal)
            && text(&self.host, &acl.host)
            && code(self.operation, acl.operation)
            && code(self.permission_type, acl.permission_type)
    }
}

/// The entries of each resource name, by [`Acl::rank`] and then by id.
type ByName = OrdMap<Arc<str>, Arc<Vec<Arc<Acl>>>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Acls {
    by_id: OrdMap<Uuid, Arc<Acl>>,
    literal: ByName,
    prefixed: ByName,
}

/// The entries of one pattern.
#[derive(Clone, Copy, Debug)]
pub struct Entries<'a>(&'a [Arc<Acl>]);

impl<'a> Entries<'a> {
    pub fn of(self, principal: &'a str) -> impl Iterator<Item = &'a Acl> {
        let from = self.0.partition_point(|acl| *acl.principal < *principal);
        self.0[from..].iter().map(Arc::as_ref).take_while(move |acl| acl.principal == principal)
    }
}

impl Acls {
    pub fn iter(&self) -> impl Iterator<Item = &Acl> {
        self.by_id.values().map(Arc::as_ref)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let by_name = if acl.is_prefixed() { &self.prefixed } else { &self.literal };
        let entries = by_name.get(acl.resource_name.as_str()).and_then(|all| of_type(all, acl.resource_type));
        entries.is_some_and(|entries| entries.of(&acl.principal).any(|known| known.says_the_same(acl)))
    }

    /// Each pattern that takes in this resource and has entries.
    pub fn on<'a>(&'a self, kind: ResourceType, name: &'a str) -> impl Iterator<Item = Entries<'a>> {
        let literal = [name, WILDCARD].into_iter().filter_map(|name| self.literal.get(name));
        literal.chain(self.prefixes_of(name)).filter_map(move |all| of_type(all, kind as i8))
    }

    /// Steps from one key to the next that could be a prefix, so it is not a look-up for each letter.
    fn prefixes_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Arc<Vec<Arc<Acl>>>> {
        let mut rest = Some(name);
        std::iter::from_fn(move || {
            loop {
                let (key, entries) = self.prefixed.get_prev(rest?)?;
                let shared = name.bytes().zip(key.bytes()).take_while(|(ours, theirs)| ours == theirs).count();
                let is_prefix = shared == key.len();
                rest = shared.checked_sub(is_prefix.into()).map(|len| &name[..name.floor_char_boundary(len)]);
                if is_prefix {
                    return Some(entries);
                }
            }
        })
    }

    /// May be false although they are equal, but is never true if they are not.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.by_id.ptr_eq(&other.by_id)
    }

    pub(crate) fn insert(&mut self, acl: &Acl) {
        self.remove(acl.id);
        let acl = Arc::new(acl.clone());
        let entries = Arc::make_mut(self.index_of(&acl).entry(acl.resource_name.as_str().into()).or_default());
        entries.insert(entries.partition_point(|other| (other.rank(), other.id) < (acl.rank(), acl.id)), acl.clone());
        self.by_id.insert(acl.id, acl);
    }

    pub(crate) fn remove(&mut self, id: Uuid) {
        let Some(acl) = self.by_id.remove(&id) else { return };
        let (index, name) = (self.index_of(&acl), acl.resource_name.as_str());
        let entries = Arc::make_mut(index.get_mut(name).expect("every entry is indexed"));
        entries.remove(entries.partition_point(|other| (other.rank(), other.id) < (acl.rank(), id)));
        if entries.is_empty() {
            index.remove(name);
        }
    }

    fn index_of(&mut self, acl: &Acl) -> &mut ByName {
        if acl.is_prefixed() { &mut self.prefixed } else { &mut self.literal }
    }
}

fn of_type(all: &[Arc<Acl>], kind: i8) -> Option<Entries<'_>> {
    let rest = &all[all.partition_point(|acl| acl.resource_type < kind)..];
    let entries = &rest[..rest.partition_point(|acl| acl.resource_type == kind)];
    (!entries.is_empty()).then_some(Entries(entries))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_index_finds_what_a_scan_finds() {
        let mut random = fastrand::Rng::with_seed(7);
        let name = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(..5)).map(|_| random.choice(['a', 'b', 'é', 'è', '*']).unwrap()).collect()
        };
        let (mut acls, mut found) = (Acls::default(), 0);
        for _ in 0..3000 {
            let acl = Acl {
                id: Uuid::from_u128(random.u128(..200)),
                resource_type: random.i8(2..4),
                resource_name: name(&mut random),
                pattern_type: random.i8(3..5),
                principal: format!("User:{}", random.u8(..3)),
                ..Default::default()
            };
            if random.bool() {
                acls.insert(&acl)
            } else {
                acls.remove(acl.id)
            }
            let name = name(&mut random);
            let indexed = acls.on(ResourceType::Topic, &name).flat_map(|entries| entries.of("User:1"));
            let scanned = acls.iter().filter(|acl| acl.rank() == (2, "User:1") && acl.covers_name(&name));
            let indexed: BTreeSet<_> = indexed.map(|acl| acl.id).collect();
            assert_eq!(indexed, scanned.map(|acl| acl.id).collect(), "{name}");
            assert_eq!(acls.contains(&acl), acls.iter().any(|known| known.says_the_same(&acl)));
            found += indexed.len();
        }
        assert!(found > 1000);
    }
}
