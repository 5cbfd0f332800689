//! What a node counts. The data path only adds to counters of its own thread or partition, and a reading sums them.

mod integrity;
mod lag;
mod latency;
mod requests;
mod traffic;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ottla_log::Space;
use ottla_protocol::{ApiKey, Offset, TopicId, TopicPartition};
use parking_lot::Mutex;

pub(crate) use self::integrity::IntegrityMeters;
pub use self::integrity::IntegrityMetrics;
pub use self::lag::Lag;
pub use self::latency::Histogram;
pub(crate) use self::latency::Latency;
pub(crate) use self::requests::{Connected, RequestMeter};
pub(crate) use self::traffic::Traffic;
pub use self::traffic::TrafficTotals;
use crate::replicas::Replicas;
use crate::{Gauges, Node};

/// A node's figures at about one moment.
#[derive(Default)]
pub struct Metrics {
    pub gauges: Gauges,
    /// Zero but on the active controller, so that the cluster's figures are sums.
    pub census: Census,
    pub listeners: Vec<ListenerMetrics>,
    pub directories: Vec<DirectoryMetrics>,
    pub offline_directories: usize,
    pub integrity: IntegrityMetrics,
    pub replicas: usize,
    pub leaderships: usize,
    pub topics: Vec<TopicMetrics>,
    pub lags: Vec<Lag>,
    /// The committed offsets that are beyond the limits of `lags`.
    pub lags_left_out: usize,
}

#[derive(Default)]
pub struct Census {
    pub active_brokers: usize,
    pub fenced_brokers: usize,
    pub topics: usize,
    pub partitions: usize,
}

pub struct ListenerMetrics {
    pub name: String,
    pub connections: usize,
    /// From the reading of a request until its answer is ready.
    pub requests: Vec<(ApiKey, Histogram)>,
}

pub struct DirectoryMetrics {
    pub path: PathBuf,
    pub space: Space,
    pub admits_producers: bool,
    pub stray_logs: usize,
    pub sync_rounds: Histogram,
}

/// Of the replicas that are here.
#[derive(Clone)]
pub struct TopicMetrics {
    pub name: Arc<str>,
    pub bytes: u64,
    pub traffic: TrafficTotals,
}

/// What a node keeps for its readings.
#[derive(Default)]
pub(crate) struct Meters {
    listeners: Mutex<BTreeMap<String, Arc<RequestMeter>>>,
    /// Held through a whole reading, so that however many are asked for, one is under way.
    topics: Arc<tokio::sync::Mutex<BTreeMap<TopicId, TopicMetrics>>>,
}

impl Meters {
    pub(crate) fn of_listener(&self, name: &str) -> Arc<RequestMeter> {
        self.listeners.lock().entry(name.to_owned()).or_default().clone()
    }

    fn listeners(&self) -> Vec<ListenerMetrics> {
        let read = |(name, meter): (&String, &Arc<RequestMeter>)| ListenerMetrics {
            name: name.clone(),
            connections: meter.connections.load(Relaxed),
            requests: meter.read(),
        };
        self.listeners.lock().iter().map(read).collect()
    }
}

impl Node {
    pub async fn metrics(self: Arc<Self>) -> Metrics {
        let (mut topics, node) = (self.meters.topics.clone().lock_owned().await, self.clone());
        // Visiting every partition takes too long for the thread that answers probes.
        let (mut metrics, _turn) = self.env.on_disk(move || (node.read(&mut topics), topics)).await;
        if let Some((groups, replicas)) = self.groups.get().zip(self.replicas.get()) {
            let (image, here) = (replicas.applied().borrow().clone(), replicas.clone());
            let own_ends = async || self.env.on_disk(move || ends_of_led(&here)).await;
            (metrics.lags, metrics.lags_left_out) =
                lag::measure(groups, replicas, &image, self.settings.node_id, own_ends).await;
        }
        metrics
    }

    fn read(&self, topics: &mut BTreeMap<TopicId, TopicMetrics>) -> Metrics {
        let image = self.quorum.metadata().borrow().clone();
        let mut metrics = Metrics { gauges: self.gauges(), listeners: self.meters.listeners(), ..Metrics::default() };
        if metrics.gauges.is_active_controller {
            let fenced_brokers = image.brokers().filter(|broker| broker.fenced).count();
            let (active_brokers, partitions) = (image.brokers().count() - fenced_brokers, image.partitions().len());
            metrics.census = Census { active_brokers, fenced_brokers, topics: image.topics().count(), partitions };
        }
        let Some(replicas) = self.replicas.get() else { return metrics };
        metrics.directories = replicas.directory_metrics();
        metrics.offline_directories = replicas.offline_directories();
        metrics.integrity = replicas.read_integrity_meters();
        topics.values_mut().for_each(|topic| topic.bytes = 0);
        replicas.visit(|replica| {
            let new = || TopicMetrics { name: replica.name.topic.clone(), bytes: 0, traffic: TrafficTotals::default() };
            let topic = topics.entry(replica.id.topic).or_insert_with(new);
            topic.bytes += replica.log.size();
            replica.traffic.drain_into(&mut topic.traffic);
            metrics.integrity.damaged_replicas += usize::from(replica.is_damaged);
            metrics.integrity.diverged_replicas += usize::from(replica.refuses_truncation);
            metrics.replicas += 1;
            metrics.leaderships += usize::from(replica.leads_in.is_some());
        });
        // By one image, so that no two have the same name.
        let image = self.quorum.metadata().borrow().clone();
        topics.retain(|&id, _| image.topic(id).is_some());
        metrics.topics = topics.values().cloned().collect();
        metrics
    }
}

fn ends_of_led(replicas: &Replicas) -> BTreeMap<TopicPartition, Offset> {
    let mut ends = BTreeMap::new();
    replicas.visit(|replica| ends.extend(replica.leads_in.map(|_| (replica.name.clone(), replica.high_watermark))));
    ends
}
