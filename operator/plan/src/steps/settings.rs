//! Applies the settings that need no restart: the cluster's as its defaults, and a pool's to each of its nodes.
//!
//! They are in no properties file, or deleting one from the manifest would uncover the value that a node started with.

use ottla_metadata::MetadataVersion;
use ottla_operator_api::Role;

use super::Pass;
use crate::live::{Scope, Settings};
use crate::objects::is_outdated;
use crate::properties::{self, MIN_ISR};
use crate::retention::{NODE_CLEANUP_POLICY, NODE_RETENTION_BYTES, NODE_RETENTION_MS};
use crate::{Action, Request, Verdict, Wait};

pub(crate) const THROTTLED_RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
/// Keeps new partitions off a broker that is being emptied (KIP-1066). It outlives the broker's registration.
const CORDON: &str = "cordoned.log.dirs";

pub(super) fn apply(pass: &mut Pass) -> Result<(), Verdict> {
    let topology = pass.topology;
    let mut defaults = properties::dynamic(&topology.spec.config);
    defaults.insert(MIN_ISR.into(), topology.identity.replication.min_in_sync_replicas.to_string());
    let rate = topology.spec.rebalance.throttle_per_second.bytes().min(i64::MAX as u64).to_string();
    let is_throttling = !pass.memo.throttled_topics.is_empty();
    let throttles = || THROTTLED_RATES.map(|key| (key.to_owned(), rate.clone())).into_iter().filter(|_| is_throttling);
    // Apache Kafka's controller takes a cordon only through the broker that it is for.
    let can_cordon = pass.quorum()?.metadata_version >= Some(MetadataVersion::CORDONED_DIRECTORIES)
        && topology.identity.join().is_none();
    let of_nodes = topology.nodes().map(|node| {
        let mut wanted = properties::dynamic(&node.pool.spec.config);
        wanted.extend(throttles().filter(|_| node.has(Role::Broker)));
        if can_cordon && !node.stays && node.has(Role::Broker) {
            wanted.insert(CORDON.into(), "*".into());
        }
        (Scope::Node(node.id), wanted)
    });
    let scopes: Vec<(Scope, Settings)> = [(Scope::Cluster, defaults)].into_iter().chain(of_nodes).collect();

    // A key stays ours until every scope is seen without it.
    let live = &topology.observed.live.settings;
    let keys = &mut pass.memo.setting_keys;
    keys.retain(|key| scopes.iter().any(|(scope, _)| live.get(scope).is_none_or(|found| found.contains_key(key))));
    keys.extend(scopes.iter().flat_map(|(_, wanted)| wanted.keys().cloned()));

    let has_rolled =
        topology.nodes().all(|node| !node.stays || node.pod.is_some_and(|pod| !is_outdated(topology, node.pool, pod)));
    // Retention may be moving to another scope, or to log.retention.hours, which needs a roll. Until it is in force on
    // every broker, deleting the old value or switching the policy to delete could delete records by the default.
    let is_rolled_out = has_rolled && scopes.iter().all(|(scope, _)| live.contains_key(scope));
    let must_defer = |(key, value): &(String, Option<String>)| {
        let deletes_limit = value.is_none() && [NODE_RETENTION_MS, NODE_RETENTION_BYTES].contains(&key.as_str());
        let enables_deletion =
            key == NODE_CLEANUP_POLICY && value.as_ref().is_none_or(|it| it.to_ascii_lowercase().contains("delete"));
        !is_rolled_out && (deletes_limit || enables_deletion)
    };
    let may_delete = |key: &str| key == CORDON || keys.contains(key);
    let (mut edits, mut pending) = (Vec::new(), Vec::new());
    for (scope, wanted) in scopes {
        let Some(found) = live.get(&scope) else {
            pending.push(scope);
            continue;
        };
        let Some(mut edit) = scope.edit(found, &wanted, may_delete) else { continue };
        // Throttles come and go with background moves, which must not hold up whoever waits for Ready.
        if edit.values.iter().any(|(key, _)| !THROTTLED_RATES.contains(&key.as_str())) {
            pending.push(edit.scope.clone());
        }
        edit.values.retain(|value| !must_defer(value));
        edits.extend((!edit.values.is_empty()).then_some(edit));
    }
    for (scope, found) in
        live.iter().filter(|(scope, _)| matches!(scope, Scope::Node(id) if topology.identity.is_foreign(*id)))
    {
        edits.extend(scope.clone().edit(found, &throttles().collect(), |key| THROTTLED_RATES.contains(&key)));
    }
    if !edits.is_empty() {
        pass.chores.push(Action::Kafka(Request::Configure(edits)));
    }
    Wait::Configuring.until("settings are not yet seen in effect for", pending)
}
