//! Whether an operator is keeping a cluster's status current. Its Lease is the evidence.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::{Api, ResourceExt};
use ottla_operator_plan::heartbeat::{CURRENT_CLUSTERS_ANNOTATION, LEASE_NAME, STATUS_AGE_MAX, compute_cluster_key};
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;

/// For the status of an operator that does not record its namespace.
const DEFAULT_OPERATOR_NAMESPACE: &str = "ottla-system";
/// More than two of the holder's renewal intervals.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// None if the status is current.
pub(crate) async fn describe_staleness(cluster: &Cluster) -> Option<String> {
    let namespace = cluster.resource.status.as_ref().and_then(|status| status.operator_namespace.as_deref());
    let namespace = namespace.unwrap_or(DEFAULT_OPERATOR_NAMESPACE);
    let (leases, title) =
        (Api::<Lease>::namespaced(cluster.client.clone(), namespace), format!("Lease {namespace}/{LEASE_NAME}"));
    let cluster_key = compute_cluster_key(&cluster.namespace, &cluster.name);
    let (deadline, mut first_renewal) = (Instant::now() + RENEWAL_TIMEOUT, None);
    loop {
        let lease = match leases.get_opt(LEASE_NAME).await {
            Ok(Some(lease)) => lease,
            Ok(None) => return Some(format!("STALE: there is no {title}, so no operator is running")),
            Err(kube::Error::Api(status)) if status.code == 403 => {
                return Some(format!("may be stale: checking that needs the permission to get {title}"));
            }
            Err(error) => return Some(format!("may be stale: cannot read {title}: {error}")),
        };
        let renewal = lease.spec.as_ref().and_then(|spec| Some(spec.renew_time.as_ref()?.0));
        let age = renewal.map(|time| Timestamp::now().duration_since(time));
        // This machine's clock may differ from the operator's, so a renewal that looks old is watched for a change.
        let is_recent = age.is_some_and(|age| age.unsigned_abs() < RENEWAL_TIMEOUT);
        let is_renewed = renewal.is_some() && (is_recent || *first_renewal.get_or_insert(renewal) != renewal);
        let current_clusters = lease.annotations().get(CURRENT_CLUSTERS_ANNOTATION);
        if is_renewed && current_clusters.is_none_or(|keys| keys.split(' ').any(|key| key == cluster_key)) {
            return None;
        }
        if Instant::now() >= deadline {
            return Some(match age.map(|age| SignedDuration::from_secs(age.as_secs())) {
                _ if is_renewed => {
                    format!(
                        "STALE: the operator has completed no pass over this cluster for {STATUS_AGE_MAX:?}: see its log"
                    )
                }
                Some(age) => format!("STALE: no operator has renewed {title} for {age:#}"),
                None => format!("STALE: no operator holds {title}"),
            });
        }
        sleep(POLL_INTERVAL).await;
    }
}
