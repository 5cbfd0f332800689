//! The operator's metrics: how its passes go, and what the last one found of each cluster.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ottla_operator_api::KafkaCluster;
use ottla_operator_plan::heartbeat::{STATUS_AGE_MAX, compute_cluster_key};
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// No pass tells of a deletion. A cluster that exists has one well within this.
const FORGET_AFTER: Duration = Duration::from_secs(150);

/// The values are Kubernetes' names and ours, which need no escaping.
type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    pub(crate) leading: Gauge,
    passes: Family<Labels, Counter>,
    pass_seconds: Histogram,
    actions: Family<Labels, Counter>,
    clusters: Mutex<BTreeMap<Labels, Found>>,
}

struct Found {
    at: Instant,
    cluster_key: String,
    conditions: Vec<Condition>,
    expiries: BTreeMap<String, Timestamp>,
}

impl Metrics {
    pub(crate) fn new() -> Metrics {
        Metrics {
            leading: Gauge::default(),
            passes: Family::default(),
            pass_seconds: Histogram::new(exponential_buckets(0.01, 4.0, 8)),
            actions: Family::default(),
            clusters: Mutex::default(),
        }
    }

    pub(crate) fn note_pass(&self, took: Duration, is_ok: bool) {
        self.passes.get_or_create(&vec![("outcome", if is_ok { "ok" } else { "error" }.into())]).inc();
        self.pass_seconds.observe(took.as_secs_f64());
    }

    pub(crate) fn note_action(&self, reason: &str) {
        self.actions.get_or_create(&vec![("action", reason.into())]).inc();
    }

    pub(crate) fn note_cluster(
        &self,
        cluster: &KafkaCluster,
        conditions: Vec<Condition>,
        expiries: BTreeMap<String, Timestamp>,
    ) {
        let mut clusters = self.clusters.lock();
        clusters.retain(|_, found| found.at.elapsed() < FORGET_AFTER);
        let labels =
            vec![("namespace", cluster.namespace().unwrap_or_default()), ("kafka_cluster", cluster.name_any())];
        let cluster_key = compute_cluster_key(&cluster.namespace().unwrap_or_default(), &cluster.name_any());
        clusters.insert(labels, Found { at: Instant::now(), cluster_key, conditions, expiries });
    }

    /// The keys of the clusters whose status a recent pass has written or confirmed.
    pub(crate) fn list_current_clusters(&self) -> Vec<String> {
        let clusters = self.clusters.lock();
        let current = clusters.values().filter(|found| found.at.elapsed() < STATUS_AGE_MAX);
        current.map(|found| found.cluster_key.clone()).collect()
    }

    fn render(&self) -> String {
        let (conditions, expiries) = (Family::<Labels, Gauge>::default(), Family::<Labels, Gauge>::default());
        for (labels, found) in self.clusters.lock().iter().filter(|(_, found)| found.at.elapsed() < FORGET_AFTER) {
            let with = |key, value: &String| [&labels[..], &[(key, value.clone())]].concat();
            for condition in &found.conditions {
                conditions.get_or_create(&with("condition", &condition.type_)).set((condition.status == "True").into());
            }
            for (name, expiry) in &found.expiries {
                expiries.get_or_create(&with("certificate", name)).set(expiry.as_second());
            }
        }
        let mut registry = Registry::with_prefix("ottla");
        registry.register("operator_leading", "Whether this process holds the Lease", self.leading.clone());
        registry.register("operator_passes", "Passes over a cluster", self.passes.clone());
        registry.register("operator_pass_duration_seconds", "The time that a pass takes", self.pass_seconds.clone());
        registry.register("operator_actions", "Restarts, moves and other steps taken", self.actions.clone());
        registry.register("cluster_condition", "Whether a condition of a KafkaCluster is true", conditions);
        registry.register("certificate_expiration_timestamp_seconds", "When a certificate expires", expiries);
        let mut text = String::new();
        encode(&mut text, &registry).expect("a String takes any write");
        text
    }
}

/// A wildcard address is every address of both IP families, or of IPv4 alone if the kernel has no IPv6.
pub(crate) async fn bind_listener(address: SocketAddr) -> io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return TcpListener::bind(address).await;
    }
    let wildcards = [IpAddr::from(Ipv6Addr::UNSPECIFIED), Ipv4Addr::UNSPECIFIED.into()];
    TcpListener::bind(&wildcards.map(|ip| SocketAddr::new(ip, address.port()))[..]).await
}

pub(crate) async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let respond = move |request: ottla_http::Request| {
        std::future::ready(match request.uri().path() {
            "/metrics" => ottla_http::ok(OPEN_METRICS, metrics.render()),
            // The passes and the Lease's renewal run on this thread too, so an answer shows that they are not blocked.
            "/livez" => ottla_http::text(StatusCode::OK, "ok"),
            _ => ottla_http::text(StatusCode::NOT_FOUND, "try /metrics or /livez"),
        })
    };
    ottla_http::serve(listener, respond).await;
}
