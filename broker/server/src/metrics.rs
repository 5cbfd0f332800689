//! A node's metrics for Prometheus. Where Strimzi has one of the same meaning, ours has its name.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use ottla_node::Node;
use ottla_node::metrics::{DirectoryMetrics, Histogram, Metrics, TopicMetrics};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::text::encode;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::process::Usage;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Clients choose the names of topics and groups, and must not be able to swamp Prometheus with them.
const TOPICS_MAX: usize = 2_000;
const LAGS_MAX: usize = 10_000;

pub(crate) async fn render(node: Arc<Node>) -> String {
    let mut metrics = node.clone().metrics().await;
    // Those that matter most are kept.
    metrics.topics.sort_by_key(|topic| Reverse(topic.traffic.bytes_in + topic.traffic.bytes_out + topic.bytes));
    metrics.lags.sort_by_key(|lag| Reverse(lag.records));
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Reading { node, metrics }));
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}

struct Reading {
    node: Arc<Node>,
    metrics: Metrics,
}

impl fmt::Debug for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reading").finish_non_exhaustive()
    }
}

impl Collector for Reading {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let out = &mut Out(encoder);
        self.health(out)?;
        self.cluster(out)?;
        self.listeners(out)?;
        self.directories(out)?;
        self.integrity(out)?;
        self.topics_and_groups(out)?;
        process(out)
    }
}

#[rustfmt::skip] // A metric to a line.
impl Reading {
    fn health(&self, out: &mut Out<'_>) -> fmt::Result {
        let Metrics { gauges, replicas, leaderships, offline_directories, .. } = self.metrics;
        out.gauge("kafka_server_replicamanager_underreplicatedpartitions", "Partitions led here that have a replica out of sync", gauges.under_replicated_partitions)?;
        out.gauge("kafka_server_replicamanager_underminisrpartitioncount", "Partitions led here that refuse writes with acks=all", gauges.under_min_isr_partitions)?;
        out.gauge("kafka_controller_kafkacontroller_offlinepartitionscount", "Partitions with no leader, on the active controller", gauges.offline_partitions)?;
        out.gauge("kafka_controller_kafkacontroller_activecontrollercount", "1 on the active controller", gauges.is_active_controller.into())?;
        out.gauge("kafka_server_replicamanager_partitioncount", "Replicas that are here", replicas)?;
        out.gauge("kafka_server_replicamanager_leadercount", "Partitions led here", leaderships)?;
        out.gauge("kafka_log_logmanager_offlinelogdirectorycount", "Log directories that have failed", offline_directories)?;
        out.gauge("ottla_ready", "1 while /readyz says so", self.node.readiness().is_ok().into())
    }

    fn cluster(&self, out: &mut Out<'_>) -> fmt::Result {
        let (census, (epoch, _)) = (&self.metrics.census, self.node.quorum_leader());
        out.gauge("kafka_controller_kafkacontroller_activebrokercount", "Brokers that serve, on the active controller", census.active_brokers)?;
        out.gauge("kafka_controller_kafkacontroller_fencedbrokercount", "Registered brokers that do not, on the active controller", census.fenced_brokers)?;
        out.gauge("kafka_controller_kafkacontroller_globaltopiccount", "Topics, on the active controller", census.topics)?;
        out.gauge("kafka_controller_kafkacontroller_globalpartitioncount", "Partitions, on the active controller", census.partitions)?;
        out.gauge("kafka_server_raftmetrics_current_epoch", "The quorum's epoch, which rises with each election", epoch.0.max(0) as usize)
    }

    fn listeners(&self, out: &mut Out<'_>) -> fmt::Result {
        let listeners = || self.metrics.listeners.iter();
        let requests = || listeners().flat_map(|it| it.requests.iter().map(|(key, times)| ([("listener", it.name.clone()), ("request", format!("{key:?}"))], times)));
        let certificates = self.node.certificates().map(|(listener, expiry)| ([("listener", listener)], (expiry.0 / 1000).max(0) as u64));
        out.gauges("kafka_server_socket_server_metrics_connection_count", "Open connections", listeners().map(|it| ([("listener", &*it.name)], it.connections as u64)))?;
        out.counters("kafka_network_requestmetrics_requests", "Requests served", requests().map(|(labels, times)| (labels, times.count())))?;
        out.histograms("ottla_request_duration_seconds", "From the reading of a request until its answer is ready", requests())?;
        out.gauges("ottla_certificate_expiration_timestamp_seconds", "When a listener's certificate runs out", certificates)
    }

    fn directories(&self, out: &mut Out<'_>) -> fmt::Result {
        let all = || self.metrics.directories.iter().map(|it| ([("directory", it.path.display().to_string())], it));
        let each = |value: fn(&DirectoryMetrics) -> u64| all().map(move |(labels, it)| (labels, value(it)));
        out.gauges("ottla_disk_size_bytes", "The size of a log directory's file system", each(|it| it.space.total))?;
        out.gauges("ottla_disk_free_bytes", "What is free of it", each(|it| it.space.free))?;
        out.gauges("ottla_disk_full", "1 while writes are refused for want of room", each(|it| (!it.admits_producers).into()))?;
        out.gauges("ottla_stray_logs", "`*-stray` directories, which are kept until the metadata proves them obsolete", each(|it| it.stray_logs as u64))?;
        out.histograms("ottla_sync_duration_seconds", "Rounds of syncs, each shared by all that was written meanwhile", all().map(|(labels, it)| (labels, &it.sync_rounds)))
    }

    fn integrity(&self, out: &mut Out<'_>) -> fmt::Result {
        let integrity = self.metrics.integrity;
        out.counter("ottla_scrub_bytes", "Bytes of segments that have been checked", integrity.checked_bytes)?;
        out.counter("ottla_scrub_passes", "Passes of the scrubber over a log directory", integrity.scrub_passes)?;
        out.counter("ottla_damaged_files", "Damaged files that have been rebuilt or repaired", integrity.damaged_files)?;
        out.counter("ottla_lost_offsets", "Offsets whose records no replica had", integrity.lost_offsets)?;
        out.gauge("ottla_damaged_replicas", "Replicas that are incomplete or wait for a repair", integrity.damaged_replicas)?;
        out.gauge("ottla_diverged_replicas", "Followers that keep committed records which their leader lacks", integrity.diverged_replicas)
    }

    fn topics_and_groups(&self, out: &mut Out<'_>) -> fmt::Result {
        let Metrics { topics, lags, lags_left_out, .. } = &self.metrics;
        let each = |value: fn(&TopicMetrics) -> u64| topics.iter().take(TOPICS_MAX).map(move |it| ([("topic", &*it.name)], value(it)));
        out.counters("kafka_server_brokertopicmetrics_bytesin", "Bytes from producers", each(|it| it.traffic.bytes_in))?;
        out.counters("kafka_server_brokertopicmetrics_messagesin", "Records from producers", each(|it| it.traffic.records_in))?;
        out.counters("kafka_server_brokertopicmetrics_bytesout", "Bytes to consumers", each(|it| it.traffic.bytes_out))?;
        out.counters("kafka_server_brokertopicmetrics_replicationbytesout", "Bytes to followers", each(|it| it.traffic.replicated_bytes_out))?;
        out.counters("ottla_refused_batches", "Batches that a leader refused, such as for their size or for want of replicas", each(|it| it.traffic.refused_batches))?;
        out.gauges("kafka_log_log_size", "Bytes of a topic's replicas that are here", each(|it| it.bytes))?;
        let lagging = lags.iter().take(LAGS_MAX).map(|it| ([("consumergroup", it.group.to_string()), ("topic", it.partition.topic.to_string()), ("partition", it.partition.index.to_string())], it.records));
        out.gauges("kafka_consumergroup_lag", "Offsets between a group's commit and the high watermark", lagging)?;
        let left_out = [("topic", topics.len().saturating_sub(TOPICS_MAX)), ("lag", lags_left_out + lags.len().saturating_sub(LAGS_MAX))];
        out.gauges("ottla_metrics_left_out", "Topics and lags that are beyond the limits on series", left_out.map(|(kind, count)| ([("kind", kind)], count as u64)))
    }
}

fn process(out: &mut Out<'_>) -> fmt::Result {
    out.gauges("ottla_build_info", "Always 1", [([("version", env!("CARGO_PKG_VERSION"))], 1)])?;
    let Some(usage) = Usage::read() else { return Ok(()) };
    out.gauge("process_resident_memory_bytes", "Resident memory", usage.resident_bytes)?;
    out.gauge("process_open_fds", "Open descriptors", usage.descriptors)?;
    let mut cpu = out.0.encode_descriptor("process_cpu_seconds", "User and system time", None, MetricType::Counter)?;
    cpu.encode_counter::<NoLabelSet, _, u64>(&usage.cpu.as_secs_f64(), None)
}

struct Out<'a>(DescriptorEncoder<'a>);

impl Out<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: usize) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))
    }

    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, u64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, series, |mut out, value| out.encode_gauge(&(value as i64)))
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.0
            .encode_descriptor(name, help, None, MetricType::Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    /// The encoder adds `_total` to the name.
    fn counters(
        &mut self,
        name: &str,
        help: &str,
        series: impl Iterator<Item = (impl EncodeLabelSet, u64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Counter, series, |mut out, value| {
            out.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    fn histograms<'h>(
        &mut self,
        name: &str,
        help: &str,
        series: impl Iterator<Item = (impl EncodeLabelSet, &'h Histogram)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Histogram, series, |mut out, histogram| {
            let buckets =
                histogram.buckets().map(|(bound, count)| (bound.map_or(f64::INFINITY, |it| it.as_secs_f64()), count));
            out.encode_histogram::<NoLabelSet>(
                histogram.sum.as_secs_f64(),
                histogram.count(),
                &Vec::from_iter(buckets),
                None,
            )
        })
    }

    fn family<V>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (impl EncodeLabelSet, V)>,
        encode: impl Fn(MetricEncoder<'_>, V) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| encode(family.encode_family(&labels)?, value))
    }
}
