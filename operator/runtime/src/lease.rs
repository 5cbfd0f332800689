//! Leader election by a Lease, so that one operator acts at a time.

use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use ottla_operator_plan::heartbeat::{CURRENT_CLUSTERS_ANNOTATION, LEASE_NAME as NAME};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::metrics::Metrics;

/// A lease that has not changed for this long is free. Each candidate times it by its own clock.
const DURATION: Duration = Duration::from_secs(15);
/// A holder that cannot renew stops well before another may take over.
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const ATTEMPT_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Candidate<'a> {
    leases: Api<Lease>,
    name: &'a str,
    metrics: &'a Metrics,
}

/// The lease as it was last seen, and since when.
type Sighting = Option<(Lease, Instant)>;

impl<'a> Candidate<'a> {
    pub(crate) fn new(client: &Client, name: &'a str, metrics: &'a Metrics) -> Self {
        Candidate { leases: Api::default_namespaced(client.clone()), name, metrics }
    }

    /// Waits for the lease, and does `work` until it is lost.
    pub(crate) async fn lead(&self, work: impl Future) -> anyhow::Error {
        let mut seen = None;
        let mut renewed = self.claim(&mut seen).await;
        tracing::info!("leading");
        let renew = async {
            loop {
                sleep(RENEW_INTERVAL).await;
                let Ok(again) = timeout_at(renewed + RENEW_WITHIN, self.claim(&mut seen)).await else { return };
                renewed = again;
            }
        };
        tokio::select! {
            biased;
            () = renew => anyhow!("Lease {NAME} could not be renewed"),
            _ = work => anyhow!("the watches have ended"),
        }
    }

    /// Spares the next operator the wait.
    pub(crate) async fn resign(&self) -> anyhow::Result<()> {
        let resign = async {
            if let Some(mut lease) = self.leases.get_opt(NAME).await?.filter(|lease| holder(lease) == Some(self.name)) {
                lease.annotations_mut().remove(CURRENT_CLUSTERS_ANNOTATION);
                self.leases.replace(NAME, &PostParams::default(), &Lease { spec: None, ..lease }).await?;
            }
            anyhow::Ok(())
        };
        timeout(RENEW_INTERVAL, resign).await?.context("cannot give up the Lease")
    }

    /// Returns a time from which the lease is ours.
    async fn claim(&self, seen: &mut Sighting) -> Instant {
        loop {
            let started = Instant::now();
            match timeout(RENEW_WITHIN / 2, self.attempt(seen)).await {
                Ok(Ok(true)) => return started,
                Ok(Err(error)) => tracing::warn!("cannot claim Lease {NAME}: {error}"),
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(ATTEMPT_INTERVAL).await;
        }
    }

    async fn attempt(&self, seen: &mut Sighting) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.name.into()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(mut lease) = self.leases.get_opt(NAME).await? else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            return self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await.map(|_| true);
        };
        seen.take_if(|(last, _)| *last != lease);
        let (_, since) = seen.get_or_insert_with(|| (lease.clone(), Instant::now()));
        if holder(&lease).is_some_and(|holder| holder != self.name) && since.elapsed() < DURATION {
            return Ok(false);
        }
        lease
            .annotations_mut()
            .insert(CURRENT_CLUSTERS_ANNOTATION.into(), self.metrics.list_current_clusters().join(" "));
        // The resource version makes this fail if another candidate got there first.
        self.leases.replace(NAME, &PostParams::default(), &Lease { spec, ..lease }).await.map(|_| true)
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref()
}
