//! What the operator's Lease says about the clusters. It is renewed anyway, so an idle cluster's status is shown to be
//! current with no write to it.

use std::time::Duration;

use crate::fingerprint;

pub const LEASE_NAME: &str = "ottla-operator";
/// The Lease's annotation with the keys, separated by spaces, of the clusters whose status is current.
pub const CURRENT_CLUSTERS_ANNOTATION: &str = "ottla.dev/current-clusters";
/// A status is current for this long after the pass that wrote or confirmed it.
pub const STATUS_AGE_MAX: Duration = Duration::from_secs(30);

/// Short, as the Lease is written every few seconds.
pub fn compute_cluster_key(namespace: &str, name: &str) -> String {
    fingerprint(&format!("{namespace}/{name}"))
}
