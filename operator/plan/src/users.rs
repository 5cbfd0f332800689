//! What to do about a KafkaUser, and about the administrator that every cluster has.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ottla_metadata::acls::CLUSTER_NAME;
use ottla_operator_api::{
    Access, AccessRole, AclOperation, AclResource, AclRule, Authentication, Credential, Effect, KafkaCluster,
    KafkaUser, KafkaUserStatus, Listener, Pattern, Quotas,
};
use serde::{Deserialize, Serialize};

use crate::conditions::Conditions;
use crate::observed::is_going;
use crate::tenants::Tenancy;
use crate::{Observed, Stall, Verdict};

/// Not "admin", which a cluster that we join is likely to have.
const ADMIN: &str = "ottla-admin";
const RECOVERED_INCARNATION_MAX: u32 = 100;
pub(crate) const QUOTA_KEYS: [&str; 3] = ["producer_byte_rate", "consumer_byte_rate", "request_percentage"];

/// An ACL less its principal, in Kafka's codes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub resource: i8,
    pub name: String,
    pub pattern: i8,
    pub operation: i8,
    pub effect: i8,
    pub host: String,
}

/// What Kafka holds for one user.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub has_password: bool,
    pub acls: BTreeSet<Acl>,
    pub quotas: BTreeMap<String, f64>,
}

/// The new ACLs come before the old go, so that a changed grant has no gap.
#[derive(Debug, Default, PartialEq)]
pub struct Change {
    pub create: Vec<Acl>,
    pub delete: Vec<Acl>,
    pub quotas: Vec<(&'static str, Option<f64>)>,
}

/// A user as it should be.
pub struct Wanted<'a> {
    /// The principal, less `User:`.
    pub name: String,
    /// In its certificate, or for SCRAM.
    pub login: String,
    pub listener: &'a Listener,
    acls: BTreeSet<Acl>,
    quotas: [Option<f64>; 3],
}

pub enum Step<'a> {
    Keep(Wanted<'a>),
    /// The resource cannot be carried out. The user keeps what it has, but for what it may no longer have.
    Hold(Verdict, Change),
    Revoke(Verdict),
    /// The principal is not the resource's to touch.
    Refuse(Verdict),
}

impl Wanted<'_> {
    pub fn change(&self, found: &Account) -> Change {
        let quotas = QUOTA_KEYS.into_iter().zip(self.quotas);
        Change {
            create: self.acls.difference(&found.acls).cloned().collect(),
            delete: found.acls.difference(&self.acls).cloned().collect(),
            quotas: quotas.filter(|(key, value)| found.quotas.get(*key) != value.as_ref()).collect(),
        }
    }
}

impl Change {
    pub fn lift_quotas() -> Change {
        Change { quotas: QUOTA_KEYS.map(|key| (key, None)).into(), ..Change::default() }
    }
}

/// It may do all but act as a broker.
pub fn admin(cluster: &KafkaCluster) -> Wanted<'_> {
    use AclOperation::*;
    let listeners = &cluster.spec.listeners;
    let listener = listeners.iter().find(|it| it.authentication != Authentication::None).unwrap_or(&listeners[0]);
    let named = [AclResource::Topic, AclResource::Group, AclResource::TransactionalId];
    let mut acls: BTreeSet<_> = named.into_iter().flat_map(|kind| allow(kind, "*", Pattern::Literal, &[All])).collect();
    let operations = [Create, Alter, Describe, AlterConfigs, DescribeConfigs, IdempotentWrite];
    acls.extend(allow(AclResource::Cluster, CLUSTER_NAME, Pattern::Literal, &operations));
    acls.retain(|_| cluster.spec.authorization.enabled);
    let name = principal_name(ADMIN, listener.authentication == Authentication::MutualTls);
    Wanted { name, login: ADMIN.into(), listener, acls, quotas: [None; 3] }
}

/// The KafkaUser that has a principal's name, or last had it.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
struct Incarnation {
    uid: String,
    /// From 1. It rises whenever the name of a MutualTLS user is used again.
    number: u32,
}

/// Tells a KafkaUser from an earlier one of the same name, whose credentials and connections must get no access.
///
/// Each incarnation of a MutualTLS user has a principal of its own. The brokers can then refuse the old one by name,
/// and it has no ACL while that list is on its way to them.
#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Incarnations(BTreeMap<String, Incarnation>);

impl Incarnations {
    /// Records `users`, and returns the principals of their predecessors, which must be revoked first.
    /// `read_secret_login` gives the login in a user's Secret, which one that was restored from a backup has already.
    pub fn update(
        &mut self,
        users: &[KafkaUser],
        granted: &BTreeSet<String>,
        read_secret_login: impl Fn(&KafkaUser) -> Option<String>,
    ) -> BTreeSet<String> {
        let mut superseded = BTreeSet::new();
        for user in users.iter().filter(|user| format_login(user, 1) != ADMIN) {
            let (principal, uid) = (self.get_principal(user), user.uid().unwrap_or_default());
            let secret_login = read_secret_login(user);
            let is_restored = granted.contains(&principal) && secret_login == Some(self.get_login(user));
            match self.0.get_mut(&format_principal(user, 1)) {
                Some(previous) if previous.uid == uid => {}
                Some(previous) if is_restored => previous.uid = uid,
                Some(previous) => {
                    *previous = Incarnation { uid, number: previous.number + u32::from(has_certificate(user)) };
                    superseded.extend(granted.get(&principal).cloned());
                }
                None => {
                    // The record may have been lost, and falling back to 1 would restore a deleted user's principal.
                    let login = secret_login.filter(|_| has_certificate(user));
                    let number = login.and_then(|login| parse_suffix(&login)).unwrap_or(1);
                    self.0.insert(format_principal(user, 1), Incarnation { uid, number });
                }
            }
        }
        // Deleted before any incarnation was recorded. Later incarnations have a `_`, and are recorded already.
        for principal in granted.iter().filter(|principal| !principal.contains('_')) {
            self.0.entry(principal.clone()).or_insert(Incarnation { uid: String::new(), number: 1 });
        }
        superseded
    }

    /// Drops the records that protect nothing: those of revoked passwords, and of names that never had a certificate.
    /// `previous` are the records as they were stored.
    pub fn prune(&mut self, previous: &Incarnations, granted: &BTreeSet<String>, entitled: &BTreeSet<String>) {
        self.0.retain(|name, _| {
            let had_certificate = name.starts_with("CN=") && (previous.0.contains_key(name) || granted.contains(name));
            had_certificate || entitled.contains(name)
        });
    }

    /// The subjects that have had a certificate and are not among those `granted`.
    pub fn list_revoked_subjects(&self, granted: &BTreeSet<String>) -> Vec<String> {
        let subjects =
            self.0.iter().filter(|(name, _)| name.starts_with("CN=")).flat_map(|(name, last)| {
                (1..=last.number).map(move |number| format!("{name}{}", format_suffix(number)))
            });
        subjects.filter(|subject| !granted.contains(subject)).collect()
    }

    /// The principal, less `User:`. No resource has a dot or an underscore in its name, so no two share one.
    pub fn get_principal(&self, user: &KafkaUser) -> String {
        format_principal(user, self.get_number(user))
    }

    /// In its certificate, or for SCRAM.
    pub fn get_login(&self, user: &KafkaUser) -> String {
        format_login(user, self.get_number(user))
    }

    fn get_number(&self, user: &KafkaUser) -> u32 {
        self.0.get(&format_principal(user, 1)).map_or(1, |incarnation| incarnation.number)
    }
}

/// Whether a Secret with the cluster's labels and a credential for `login` is this user's. A restore from a backup
/// strips owner references. One that names an earlier resource marks the credentials of a deleted user.
pub fn owns_secret(user: &KafkaUser, secret: &Secret, login: Option<&str>) -> bool {
    match secret.owner_references() {
        [] => login.and_then(|login| login.split('_').next()) == Some(&format_login(user, 1)),
        owners => owners.iter().any(|owner| Some(&owner.uid) == user.metadata.uid.as_ref()),
    }
}

fn has_certificate(user: &KafkaUser) -> bool {
    user.spec.authentication.kind == Credential::MutualTls
}

fn format_principal(user: &KafkaUser, incarnation: u32) -> String {
    principal_name(&format_login(user, incarnation), has_certificate(user))
}

fn format_suffix(incarnation: u32) -> String {
    if incarnation > 1 { format!("_{incarnation}") } else { String::new() }
}

/// A tenant can write its Secrets, and each number up to the one in `login` adds a line to the list of revoked users.
fn parse_suffix(login: &str) -> Option<u32> {
    login.split_once('_')?.1.parse().ok().filter(|number| (2..=RECOVERED_INCARNATION_MAX).contains(number))
}

fn format_login(user: &KafkaUser, incarnation: u32) -> String {
    let suffix = format_suffix(incarnation);
    match user.namespace().filter(|own| *own != user.spec.cluster_ref.namespace_from(user)) {
        Some(namespace) => format!("{namespace}.{}{suffix}", user.name_any()),
        None => format!("{}{suffix}", user.name_any()),
    }
}

fn principal_name(login: &str, by_certificate: bool) -> String {
    if by_certificate { format!("CN={login}") } else { login.into() }
}

pub fn plan<'a>(observed: &'a Observed, user: &KafkaUser, incarnations: &Incarnations, found: &Account) -> Step<'a> {
    let name = format_principal(user, 1);
    let is_node = observed.join().is_some_and(|join| join.node_subjects.contains(&name));
    if format_login(user, 1) == ADMIN || is_node {
        return Step::Refuse(Verdict::Stalled(Stall::NameConflict, format!("User:{name} is the cluster's own")));
    }
    let tenancy = match Tenancy::of(&observed.cluster, user) {
        Ok(_) if is_going(user) => return Step::Revoke(Verdict::Ready),
        Ok(tenancy) => tenancy,
        Err(verdict) if verdict.is_stall() || is_going(user) => return Step::Revoke(verdict),
        Err(verdict) => return Step::Hold(verdict, Change::default()),
    };
    validate(&observed.cluster, user, incarnations, &tenancy).map(Step::Keep).unwrap_or_else(|verdict| {
        let is_barred = |acl: &&Acl| acl.effect == Effect::Allow as i8 && admit(&tenancy, acl).is_err();
        let limits = QUOTA_KEYS.into_iter().zip(tenancy.get_quota_limits());
        let exceeded = limits
            .filter(|(key, limit)| limit.is_some_and(|limit| found.quotas.get(*key).is_none_or(|it| *it > limit)));
        let delete = found.acls.iter().filter(is_barred).cloned().collect();
        Step::Hold(verdict, Change { create: Vec::new(), delete, quotas: exceeded.collect() })
    })
}

fn validate<'a>(
    cluster: &'a KafkaCluster,
    user: &KafkaUser,
    incarnations: &Incarnations,
    tenancy: &Tenancy,
) -> Result<Wanted<'a>, Verdict> {
    let spec = &user.spec;
    let acls: BTreeSet<_> = spec.access.iter().flat_map(of_access).chain(spec.acls.iter().flat_map(of_rule)).collect();
    acls.iter().try_for_each(|acl| admit(tenancy, acl))?;
    if !acls.is_empty() && !cluster.spec.authorization.enabled {
        return Stall::InvalidConfig
            .because("the cluster has no authorization, so access and acls would limit nothing");
    }
    let listener = listener(cluster, user)?;
    let mut quotas = list_quota_values(&spec.quotas);
    if quotas.contains(&Some(0.0)) {
        return Stall::InvalidConfig.because("a quota must be at least one byte a second");
    }
    for ((quota, limit), key) in quotas.iter_mut().zip(tenancy.get_quota_limits()).zip(QUOTA_KEYS) {
        if let Some((value, limit)) = quota.zip(limit).filter(|(value, limit)| value > limit) {
            return Stall::LimitExceeded.because(format!("{key} is {value}, and this namespace's limit is {limit}"));
        }
        *quota = quota.or(limit);
    }
    Ok(Wanted { name: incarnations.get_principal(user), login: incarnations.get_login(user), listener, acls, quotas })
}

/// In the order of [`QUOTA_KEYS`].
pub(crate) fn list_quota_values(quotas: &Quotas) -> [Option<f64>; 3] {
    let rates = [&quotas.producer_bytes_per_second, &quotas.consumer_bytes_per_second];
    let [produce, consume] = rates.map(|rate| rate.as_ref().map(|rate| rate.bytes() as f64));
    [produce, consume, quotas.request_percent.map(f64::from)]
}

fn listener<'a>(cluster: &'a KafkaCluster, user: &KafkaUser) -> Result<&'a Listener, Verdict> {
    let spec = &user.spec;
    let (needed, word) = match spec.authentication.kind {
        Credential::ScramSha512 => (Authentication::ScramSha512, "ScramSha512"),
        Credential::MutualTls => (Authentication::MutualTls, "MutualTLS"),
    };
    let mut listeners = cluster.spec.listeners.iter().filter(|listener| listener.authentication == needed);
    let Some(listener) = listeners.find(|it| spec.listener.as_ref().is_none_or(|name| *name == it.name)) else {
        let named = spec.listener.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        return Stall::InvalidConfig.because(format!("the cluster has no listener{named} with {word}"));
    };
    Ok(listener)
}

/// Enough to keep the credentials of a user that is on hold current.
pub fn without_rights<'a>(
    cluster: &'a KafkaCluster,
    user: &KafkaUser,
    incarnations: &Incarnations,
) -> Option<Wanted<'a>> {
    let (listener, login) = (listener(cluster, user).ok()?, incarnations.get_login(user));
    Some(Wanted { name: incarnations.get_principal(user), login, listener, acls: BTreeSet::new(), quotas: [None; 3] })
}

/// The principals that may have something in Kafka after this pass. Any other of those `granted` is to be revoked.
pub fn entitled<'a>(
    granted: &BTreeSet<String>,
    incarnations: &Incarnations,
    admin: &Wanted,
    steps: impl IntoIterator<Item = (&'a KafkaUser, &'a Step<'a>)>,
) -> BTreeSet<String> {
    let users = steps.into_iter().filter_map(|(user, step)| match step {
        Step::Keep(wanted) => Some(wanted.name.clone()),
        Step::Hold(..) => granted.get(&incarnations.get_principal(user)).cloned(),
        Step::Revoke(_) | Step::Refuse(_) => None,
    });
    users.chain([admin.name.clone()]).collect()
}

fn admit(tenancy: &Tenancy, acl: &Acl) -> Result<(), Verdict> {
    if acl.resource == AclResource::Cluster as i8 && tenancy.is_tenant() {
        return Stall::NameNotAllowed.because("a tenant can have no ACL on the Cluster");
    }
    tenancy.admit(&acl.name)?;
    let is_topic_grant = acl.resource == AclResource::Topic as i8 && acl.effect == Effect::Allow as i8;
    if is_topic_grant { tenancy.check_topic_operation(acl.operation) } else { Ok(()) }
}

fn of_access(access: &Access) -> Vec<Acl> {
    use AclOperation::{Describe, DescribeConfigs, Read, Write};
    let operation = if access.role == AccessRole::Producer { Write } else { Read };
    let on_topics = &[operation, Describe, DescribeConfigs][..];
    let grants = [
        (AclResource::Topic, &access.topic, Pattern::Literal, on_topics),
        (AclResource::Topic, &access.topic_prefix, Pattern::Prefixed, on_topics),
        (AclResource::Group, &access.group, Pattern::Literal, &[Read]),
        (AclResource::TransactionalId, &access.transactional_id_prefix, Pattern::Prefixed, &[Write]),
    ];
    let grants = grants.into_iter().filter_map(|(kind, name, pattern, operations)| {
        name.as_ref().map(|name| allow(kind, name, pattern, operations))
    });
    grants.flatten().collect()
}

fn of_rule(rule: &AclRule) -> impl Iterator<Item = Acl> {
    let acls = allow(rule.resource, rule.name.as_deref().unwrap_or(CLUSTER_NAME), rule.pattern, &rule.operations);
    acls.into_iter().map(|acl| Acl { effect: rule.effect as i8, ..acl })
}

fn allow(resource: AclResource, name: &str, pattern: Pattern, operations: &[AclOperation]) -> Vec<Acl> {
    let (resource, pattern, effect) = (resource as i8, pattern as i8, Effect::Allow as i8);
    let acl =
        |&operation| Acl { resource, name: name.into(), pattern, operation: operation as i8, effect, host: "*".into() };
    operations.iter().map(acl).collect()
}

/// `incarnations` is None while they cannot be read.
pub fn status(
    user: &KafkaUser,
    incarnations: Option<&Incarnations>,
    verdict: &Verdict,
    now: Timestamp,
) -> KafkaUserStatus {
    let previous = user.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let conditions = Conditions::new(previous, user.metadata.generation, now, verdict);
    KafkaUserStatus {
        observed_generation: conditions.generation,
        principal: incarnations
            .map(|incarnations| format!("User:{}", incarnations.get_principal(user)))
            .or_else(|| user.status.as_ref()?.principal.clone()),
        secret_name: Some(user.secret_name()),
        conditions: conditions.all,
    }
}
