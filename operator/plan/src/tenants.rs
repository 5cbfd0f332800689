//! Which namespaces may use a cluster, under what names and within what limits.

use std::collections::BTreeSet;

use kube::ResourceExt;
use ottla_operator_api::{AclOperation, KafkaCluster, KafkaClusterSpec, TenantLimits};

use crate::live::{Metadata, Settings};
use crate::retention::{CLEANUP_POLICY, RETENTION_BYTES, RETENTION_MS};
use crate::{Stall, Verdict, Wait};

/// What a namespace may do in a cluster. The cluster's own namespace has no prefix and no limits.
#[derive(Default)]
pub(crate) struct Tenancy<'a> {
    prefix: String,
    limits: Option<&'a TenantLimits>,
}

impl<'a> Tenancy<'a> {
    pub(crate) fn of(cluster: &'a KafkaCluster, resource: &impl ResourceExt) -> Result<Tenancy<'a>, Verdict> {
        let namespace = resource.namespace().unwrap_or_default();
        if resource.namespace() == cluster.namespace() {
            return Ok(Tenancy::default());
        }
        if check(&cluster.spec).is_err() {
            // Why is no business of another namespace.
            return Wait::WaitingForCluster.because(format!("KafkaCluster {} has invalid tenants", cluster.name_any()));
        }
        match cluster.spec.tenants.iter().find(|tenant| tenant.namespace == namespace) {
            Some(tenant) => Ok(Tenancy { prefix: tenant.prefix(), limits: tenant.limits.as_ref() }),
            None => Stall::NamespaceNotAllowed
                .because(format!("namespace {namespace} is not a tenant of KafkaCluster {}", cluster.name_any())),
        }
    }

    pub(crate) fn is_tenant(&self) -> bool {
        !self.prefix.is_empty()
    }

    pub(crate) fn admit(&self, name: &str) -> Result<(), Verdict> {
        if name.starts_with(&self.prefix) {
            return Ok(());
        }
        Stall::NameNotAllowed
            .because(format!("this namespace's names must start with {:?}, and {name:?} does not", self.prefix))
    }

    /// `added` is the number of partitions to add, or None if a new topic leaves it to the cluster's default.
    pub(crate) fn check_partitions(&self, metadata: &Metadata, added: Option<usize>) -> Result<(), Verdict> {
        let Some(limit) = self.limits.and_then(|limits| limits.partitions) else { return Ok(()) };
        let Some(added) = added else {
            return Stall::LimitExceeded.because(format!("partitions must be set: this namespace's limit is {limit}"));
        };
        let topics = metadata.topics.iter().filter(|(name, _)| name.starts_with(&self.prefix));
        let total = added + topics.map(|(_, topic)| topic.partitions.len()).sum::<usize>();
        if total <= limit as usize {
            return Ok(());
        }
        Stall::LimitExceeded.because(format!("this namespace would have {total} partitions, and its limit is {limit}"))
    }

    /// `settings` are a topic's own.
    pub(crate) fn check_retention(&self, settings: &Settings) -> Result<(), Verdict> {
        let Some(limits) = self.limits else { return Ok(()) };
        let max_ms = limits.retention.as_ref().map(|period| period.duration().as_millis() as u64);
        let max_bytes = limits.retention_bytes.as_ref().map(|quantity| quantity.bytes());
        for (key, limit) in [(RETENTION_MS, max_ms), (RETENTION_BYTES, max_bytes)] {
            let Some(limit) = limit else { continue };
            // A negative value means unlimited, and fails to parse.
            if settings.get(key).and_then(|value| value.parse::<u64>().ok()).is_none_or(|value| value > limit) {
                return Stall::LimitExceeded
                    .because(format!("config must set {key} to between 0 and {limit}, this namespace's limit"));
            }
            if settings.get(CLEANUP_POLICY).is_some_and(|policy| !policy.contains("delete")) {
                return Stall::LimitExceeded
                    .because(format!("{CLEANUP_POLICY} must include delete, as this namespace has a limit on {key}"));
            }
        }
        Ok(())
    }

    /// Fails if a client with this operation on a topic could exceed the limits through Kafka's admin API.
    pub(crate) fn check_topic_operation(&self, operation: i8) -> Result<(), Verdict> {
        use AclOperation::{All, Alter, AlterConfigs, Create};
        let Some(limits) = self.limits else { return Ok(()) };
        let limits_retention = limits.retention.is_some() || limits.retention_bytes.is_some();
        let restrictions = [
            ("partitions", limits.partitions.is_some(), [All, Create, Alter]),
            ("retention", limits_retention, [All, Create, AlterConfigs]),
        ];
        for (name, _, operations) in restrictions.into_iter().filter(|(_, is_limited, _)| *is_limited) {
            if let Some(operation) = operations.into_iter().find(|it| *it as i8 == operation) {
                return Stall::LimitExceeded
                    .because(format!("{operation:?} on a Topic would bypass this namespace's limit on {name}"));
            }
        }
        Ok(())
    }

    /// In the order of [`crate::users::QUOTA_KEYS`].
    pub(crate) fn get_quota_limits(&self) -> [Option<f64>; 3] {
        self.limits.map_or([None; 3], |limits| crate::users::list_quota_values(&limits.quotas))
    }
}

pub(crate) fn check(spec: &KafkaClusterSpec) -> Result<(), Verdict> {
    if !spec.tenants.is_empty() && !spec.authorization.enabled {
        return Stall::InvalidConfig.because("only ACLs keep tenants apart, and authorization is not enabled");
    }
    let has_zero_quota = |limits: &TenantLimits| crate::users::list_quota_values(&limits.quotas).contains(&Some(0.0));
    if let Some(tenant) = spec.tenants.iter().find(|tenant| tenant.limits.as_ref().is_some_and(has_zero_quota)) {
        return Stall::InvalidConfig
            .because(format!("limits.quotas of tenant {} must be at least one byte a second", tenant.namespace));
    }
    // In this order, a prefix comes right before those that start with it.
    let mut prefixes: Vec<_> = spec.tenants.iter().map(|tenant| (tenant.prefix(), &tenant.namespace)).collect();
    prefixes.sort();
    if let Some([(_, first), (_, second)]) = prefixes.windows(2).find(|pair| pair[1].0.starts_with(&pair[0].0)) {
        return Stall::InvalidConfig.because(format!("tenants {first} and {second} would share names"));
    }
    let mut seen = BTreeSet::new();
    match spec.tenants.iter().find(|tenant| !seen.insert(&tenant.namespace)) {
        Some(tenant) => Stall::InvalidConfig.because(format!("tenant {} is listed twice", tenant.namespace)),
        None => Ok(()),
    }
}
