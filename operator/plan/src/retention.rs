//! Blocks a change of retention or cleanup policy that would delete more than half of a topic's stored records.
//!
//! The planner has no client, so it lists the [`RecordQuery`]s that a change needs, and the caller puts the results in
//! [`Live::record_counts`] before it plans.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use ottla_operator_api::{NodePool, NodePoolSpec, Role};
use serde::{Deserialize, Serialize};

use crate::live::{Live, Scope, Settings};
use crate::verdict::list;
use crate::{Identity, Observed, Stall, Verdict, Wait};

/// An annotation of a KafkaTopic or a KafkaCluster. Its value names the new limits, so it confirms no other change.
pub const CONFIRM_DELETION: &str = "ottla.dev/confirm-deletion";

pub(crate) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(crate) const RETENTION_MS: &str = "retention.ms";
pub(crate) const RETENTION_BYTES: &str = "retention.bytes";
pub(crate) const TOPIC_KEYS: [&str; 3] = [CLEANUP_POLICY, RETENTION_MS, RETENTION_BYTES];

pub(crate) const NODE_CLEANUP_POLICY: &str = "log.cleanup.policy";
pub(crate) const NODE_RETENTION_MS: &str = "log.retention.ms";
pub(crate) const NODE_RETENTION_BYTES: &str = "log.retention.bytes";
/// In order of precedence, each with its unit in milliseconds.
const NODE_TIME_KEYS: [(&str, i64); 3] =
    [(NODE_RETENTION_MS, 1), ("log.retention.minutes", 60_000), ("log.retention.hours", 3_600_000)];
const DEFAULT_RETENTION_MS: i64 = 7 * 24 * 3_600_000;

/// Asks how many records each partition of a topic has, and how many of them are older than `retention_ms`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordQuery {
    pub topic: String,
    pub retention_ms: Option<u64>,
}

/// Differences of offsets in one partition, so the gaps that compaction leaves count as records.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordCount {
    pub stored: u64,
    pub expired: u64,
}

/// What deletes a topic's records. The default deletes none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Limits {
    retention_ms: Option<u64>,
    retention_bytes: Option<u64>,
    compacts: bool,
}

impl Limits {
    fn resolve(topic: &Settings, node: &Settings) -> Limits {
        let parse = |settings: &Settings, key: &str| settings.get(key)?.trim().parse::<i64>().ok();
        let node_ms = NODE_TIME_KEYS.iter().find_map(|(key, unit)| Some(parse(node, key)?.saturating_mul(*unit)));
        let retention_ms = parse(topic, RETENTION_MS).or(node_ms).unwrap_or(DEFAULT_RETENTION_MS);
        let retention_bytes = parse(topic, RETENTION_BYTES).or(parse(node, NODE_RETENTION_BYTES)).unwrap_or(-1);
        let policy = topic.get(CLEANUP_POLICY).or(node.get(NODE_CLEANUP_POLICY));
        let policy = policy.map_or("delete".into(), |policy| policy.to_ascii_lowercase());
        let to_limit = |value: i64| u64::try_from(value).ok().filter(|_| policy.contains("delete"));
        Limits {
            retention_ms: to_limit(retention_ms),
            retention_bytes: to_limit(retention_bytes),
            compacts: policy.contains("compact"),
        }
    }

    /// Keeps only the limits that are stricter than those of `current`.
    fn subtract(self, current: Limits) -> Limits {
        let keep_lower = |new: Option<u64>, old: Option<u64>| new.filter(|&new| old.is_none_or(|old| new < old));
        Limits {
            retention_ms: keep_lower(self.retention_ms, current.retention_ms),
            retention_bytes: keep_lower(self.retention_bytes, current.retention_bytes),
            compacts: self.compacts && !current.compacts,
        }
    }

    /// The strictest of each limit. None if there is no limit at all.
    fn merge_all(all: impl IntoIterator<Item = Limits>) -> Option<Limits> {
        let merged = all.into_iter().fold(Limits::default(), |left, right| Limits {
            retention_ms: left.retention_ms.into_iter().chain(right.retention_ms).min(),
            retention_bytes: left.retention_bytes.into_iter().chain(right.retention_bytes).min(),
            compacts: left.compacts || right.compacts,
        });
        (merged != Limits::default()).then_some(merged)
    }

    pub(crate) fn to_query(self, topic: &str) -> RecordQuery {
        RecordQuery { topic: topic.into(), retention_ms: self.retention_ms }
    }

    /// Returns an upper bound of the records that would be deleted, and the number stored.
    fn count_deleted(self, topic: &str, live: &Live) -> Option<(u64, u64)> {
        let metadata = live.metadata.as_ref().ok().filter(|it| it.sized || self.retention_bytes.is_none())?;
        let counts = live.record_counts.get(&self.to_query(topic))?;
        let deleted = counts.iter().zip(&metadata.topics.get(topic)?.partitions).map(|(count, partition)| {
            let excess_bytes = self.retention_bytes.map_or(0, |limit| partition.bytes.saturating_sub(limit));
            let oversize = u128::from(count.stored) * u128::from(excess_bytes) / u128::from(partition.bytes.max(1));
            // Only reading every key could tell what compaction keeps.
            if self.compacts { count.stored } else { count.expired.max(oversize as u64) }
        });
        Some((deleted.sum(), counts.iter().map(|count| count.stored).sum()))
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = [
            self.compacts.then(|| format!("{CLEANUP_POLICY}=compact")),
            self.retention_bytes.map(|bytes| format!("{RETENTION_BYTES}={bytes}")),
            self.retention_ms.map(|millis| format!("{RETENTION_MS}={millis}")),
        ];
        f.write_str(&Vec::from_iter(settings.into_iter().flatten()).join(","))
    }
}

/// Fails unless each of the `new_limits`, by topic, is known to keep half of the records, or `resource` confirms them.
/// `short_name` is that of the resource's kind, and `conditions` are those of its status.
pub(crate) fn check_deletion(
    new_limits: &BTreeMap<String, Limits>,
    live: &Live,
    resource: &impl ResourceExt,
    short_name: &str,
    conditions: &[Condition],
) -> Result<(), Verdict> {
    let Some(merged) = Limits::merge_all(new_limits.values().copied()) else { return Ok(()) };
    if resource.annotations().get(CONFIRM_DELETION) == Some(&merged.to_string()) {
        return Ok(());
    }
    let (namespace, name) = (resource.namespace().unwrap_or_default(), resource.name_any());
    let remedy = format!(
        "Revert the change, or confirm it: kubectl annotate -n {namespace} {short_name}/{name} --overwrite \
         {CONFIRM_DELETION}={merged}"
    );
    let (mut losses, mut uncounted) = (Vec::new(), Vec::new());
    for (topic, limits) in new_limits {
        match limits.count_deleted(topic, live) {
            Some((deleted, stored)) if deleted > stored / 2 => {
                losses.push(format!("{deleted} of the {stored} records of topic {topic}"));
            }
            Some(_) => {}
            None => uncounted.push(topic),
        }
    }
    if losses.is_empty() {
        if uncounted.is_empty() {
            return Ok(());
        }
        return Wait::CountingRecords
            .because(format!("{merged} waits for the record counts of {}. {remedy}", list(uncounted)));
    }
    // The counts change with every write, and each new message would cost a status update, an event and another pass.
    let reported = conditions.iter().find(|it| it.type_ == "Stalled" && it.message.ends_with(&remedy));
    Stall::ConfirmationRequired.because(reported.map_or_else(
        || format!("{merged} would delete up to {}. {remedy}", list(losses)),
        |condition| condition.message.clone(),
    ))
}

/// The limits that replacing a topic's own settings, `current`, with `desired` makes stricter on any broker.
/// `cluster_config` and the config of `pools` count too, as they may have been accepted because of `current` and still
/// be rolling out.
pub(crate) fn diff_topic_limits(
    current: &Settings,
    desired: &Settings,
    cluster_config: &Settings,
    pools: &[NodePool],
    live: &Live,
) -> Result<Option<Limits>, Verdict> {
    let brokers = read_broker_defaults(live);
    if brokers.is_empty() {
        return Wait::CountingRecords.because("no broker has reported its default retention");
    }
    let defaults = brokers.into_iter().flat_map(|(id, in_force)| {
        let declared = merge_layers([&in_force, cluster_config, &live.settings[&Scope::Node(id)]]);
        let broker_pools = pools.iter().filter(|pool| pool.spec.has(Role::Broker));
        let mut defaults = Vec::from_iter(broker_pools.map(|pool| merge_layers([&declared, &pool.spec.config])));
        defaults.extend([declared, in_force]);
        defaults
    });
    Ok(Limits::merge_all(
        defaults.map(|node| Limits::resolve(desired, &node).subtract(Limits::resolve(current, &node))),
    ))
}

/// By id, the retention settings in force on each broker that has reported them.
fn read_broker_defaults(live: &Live) -> BTreeMap<i32, Settings> {
    let brokers = live.metadata.iter().flat_map(|metadata| &metadata.brokers);
    let defaults = brokers.filter_map(|broker| {
        let (cluster, node) = (live.settings.get(&Scope::Cluster)?, live.settings.get(&Scope::Node(broker.id))?);
        Some((broker.id, merge_layers([live.started.get(&broker.id)?, cluster, node])))
    });
    defaults.collect()
}

fn is_node_key(key: &str) -> bool {
    [NODE_CLEANUP_POLICY, NODE_RETENTION_BYTES].contains(&key) || NODE_TIME_KEYS.iter().any(|(name, _)| *name == key)
}

/// The retention settings among `layers` of node settings. A later layer overrides an earlier one.
fn merge_layers<'a>(layers: impl IntoIterator<Item = &'a Settings>) -> Settings {
    let settings = layers.into_iter().flatten().filter(|(key, _)| is_node_key(key));
    settings.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The retention settings in the `config` of a cluster and of each pool that has brokers.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub(crate) struct RetentionConfig {
    cluster: Settings,
    pools: BTreeMap<String, Settings>,
}

impl RetentionConfig {
    fn new<'a>(observed: &Observed, pools: impl Iterator<Item = (String, &'a NodePoolSpec)>) -> RetentionConfig {
        let pools = pools.filter(|(_, spec)| spec.has(Role::Broker) && spec.replicas > 0);
        RetentionConfig {
            cluster: merge_layers([&observed.cluster.spec.config]),
            pools: pools.map(|(name, spec)| (name, merge_layers([&spec.config]))).collect(),
        }
    }

    fn from_manifest(observed: &Observed) -> RetentionConfig {
        RetentionConfig::new(observed, observed.pools.iter().map(|pool| (pool.name_any(), &pool.spec)))
    }

    /// It differs from the manifest's while a pool's edit is refused.
    pub(crate) fn from_identity(observed: &Observed, identity: &Identity) -> RetentionConfig {
        RetentionConfig::new(observed, identity.pools.iter().map(|(name, record)| (name.clone(), &record.spec)))
    }

    /// A copy of `observed` whose manifest has these settings instead of its own.
    pub(crate) fn override_manifest(&self, observed: &Observed) -> Observed {
        let replace = |config: &mut Settings, settings: &Settings| {
            config.retain(|key, _| !is_node_key(key));
            config.extend(settings.clone());
        };
        let mut observed = observed.clone();
        replace(&mut observed.cluster.spec.config, &self.cluster);
        for pool in observed.pools.iter_mut().filter(|pool| pool.spec.has(Role::Broker)) {
            if let Some(settings) = self.pools.get(&pool.name_any()).or(self.pools.values().next()) {
                replace(&mut pool.spec.config, settings);
            }
        }
        observed
    }
}

/// Pairs of a broker's current and desired retention settings, where the manifest differs from the one last accepted.
struct DefaultsChange(Vec<(Settings, Settings)>);

impl DefaultsChange {
    fn new(observed: &Observed) -> DefaultsChange {
        let (identity, declared) = (observed.stored_identity(), RetentionConfig::from_manifest(observed));
        let identity = identity.as_ref().filter(|_| !observed.claims.is_empty());
        let accepted = identity.and_then(|identity| identity.memo.retention.as_ref());
        if accepted == Some(&declared) {
            return DefaultsChange(Vec::new());
        }
        let is_new = |pool: &String| match accepted {
            Some(accepted) => !accepted.pools.contains_key(pool),
            None => identity.is_none_or(|identity| !identity.pools.contains_key(pool)),
        };
        // Replicas move to a new pool from every broker, and from a removed or foreign broker to every pool.
        let list_targets = |source: Option<&String>| {
            let source = source.filter(|pool| declared.pools.contains_key(*pool));
            let is_target = |pool: &String| source.is_none_or(|source| source == pool) || is_new(pool);
            Vec::from_iter(declared.pools.iter().filter(|(pool, _)| is_target(pool)).map(|(_, settings)| settings))
        };
        let mut pairs = Vec::new();
        for (pool, settings) in accepted.iter().flat_map(|accepted| &accepted.pools) {
            let current = merge_layers(accepted.iter().map(|accepted| &accepted.cluster).chain([settings]));
            let desired = list_targets(Some(pool)).into_iter().map(|it| merge_layers([&declared.cluster, it]));
            pairs.extend(desired.map(|desired| (current.clone(), desired)));
        }
        for (id, current) in read_broker_defaults(&observed.live) {
            let [cluster, node] = [Scope::Cluster, Scope::Node(id)].map(|it| read_unmanaged(observed, identity, &it));
            let pool = identity.and_then(|identity| Some(identity.pool_of(id)?.0));
            let desired =
                list_targets(pool).into_iter().map(|it| merge_layers([&cluster, &declared.cluster, &node, it]));
            pairs.extend(desired.map(|desired| (current.clone(), desired)));
        }
        pairs.sort();
        pairs.dedup();
        DefaultsChange(pairs)
    }

    /// The limits that become stricter for a topic with these settings of its own.
    fn diff_limits(&self, topic: &Settings) -> Option<Limits> {
        let diff =
            |(current, desired): &(_, _)| Limits::resolve(topic, desired).subtract(Limits::resolve(topic, current));
        Limits::merge_all(self.0.iter().map(diff))
    }

    /// Whether it is stricter for any possible topic. One that inherits all, one that sets its policy and one that
    /// sets its retention cover every case.
    fn is_stricter(&self) -> bool {
        [None, Some((CLEANUP_POLICY, "delete")), Some((RETENTION_MS, "0"))].into_iter().any(|setting| {
            self.diff_limits(&setting.into_iter().map(|(key, value)| (key.into(), value.into())).collect()).is_some()
        })
    }

    /// By topic. An error names a topic whose settings are unknown.
    fn diff_topics<'a>(&self, live: &'a Live) -> Result<BTreeMap<String, Limits>, &'a String> {
        let mut new_limits = BTreeMap::new();
        for topic in live.metadata.iter().flat_map(|metadata| metadata.topics.keys()) {
            let settings = live.settings.get(&Scope::Topic(topic.clone())).ok_or(topic)?;
            new_limits.extend(self.diff_limits(settings).map(|limits| (topic.clone(), limits)));
        }
        Ok(new_limits)
    }
}

/// The dynamic settings of `scope` that were set with other tools, and that the operator therefore does not delete.
fn read_unmanaged(observed: &Observed, identity: Option<&Identity>, scope: &Scope) -> Settings {
    let mut settings = observed.live.settings.get(scope).cloned().unwrap_or_default();
    settings.retain(|key, _| identity.is_none_or(|identity| !identity.memo.setting_keys.contains(key)));
    settings
}

/// Whether the manifest makes the brokers' defaults stricter. The plan then needs the settings of every topic, and
/// the results of [`list_cluster_queries`].
pub fn has_stricter_defaults(observed: &Observed) -> bool {
    DefaultsChange::new(observed).is_stricter()
}

pub fn list_cluster_queries(observed: &Observed) -> Vec<RecordQuery> {
    let new_limits = DefaultsChange::new(observed).diff_topics(&observed.live).unwrap_or_default();
    new_limits.iter().map(|(topic, limits)| limits.to_query(topic)).collect()
}

/// [`check_deletion`] for the `config` of a cluster and its pools.
pub(crate) fn check_cluster(observed: &Observed) -> Result<(), Verdict> {
    let (change, cluster) = (DefaultsChange::new(observed), &observed.cluster);
    if !change.is_stricter() {
        return Ok(());
    }
    if let Err(cause) = &observed.live.metadata {
        return Wait::CountingRecords.because(format!("the stricter retention in config waits for brokers: {cause}"));
    }
    let new_limits = change
        .diff_topics(&observed.live)
        .or_else(|topic| Wait::CountingRecords.because(format!("the settings of topic {topic} could not be read")))?;
    let conditions = cluster.status.as_ref().map_or(&[][..], |status| &status.conditions);
    check_deletion(&new_limits, &observed.live, cluster, "okc", conditions)
}
