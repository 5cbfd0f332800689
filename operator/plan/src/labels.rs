//! The labels that mark what the operator made. A resource's own labels are never copied: GitOps tools would take
//! the copies for theirs, and prune the volumes.

use std::collections::BTreeMap;

pub const CLUSTER: &str = "ottla.dev/cluster";
pub const POOL: &str = "ottla.dev/pool";
/// "true" or "false".
pub const BROKER: &str = "ottla.dev/broker";
/// "true" or "false".
pub const CONTROLLER: &str = "ottla.dev/controller";

/// On a user's Secret: `NAMESPACE.NAME` could be too long for a label, so this and [`USER_OF_NAMESPACE`] share it.
pub const USER_OF: &str = "ottla.dev/user-of";
pub const USER_OF_NAMESPACE: &str = "ottla.dev/user-of-namespace";

/// An annotation of a pod, which asks for it to be restarted when that is safe.
pub const RESTART: &str = "ottla.dev/restart";
/// An annotation of a cluster. Each new value asks for one rebalance, whatever the mode.
pub const REBALANCE: &str = "ottla.dev/rebalance";

pub fn of_cluster(cluster: &str) -> BTreeMap<String, String> {
    [("app.kubernetes.io/name", "ottla"), ("app.kubernetes.io/managed-by", "ottla-operator"), (CLUSTER, cluster)]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}
