//! The settings in force for one topic on one node.

use std::str::FromStr;
use std::time::Duration;

use ottla_metadata::{ConfigResource, Configs, MetadataImage};

use crate::layers::Layers;
use crate::topic_table::INTERNAL_SEGMENT_BYTES;
use crate::{NodeSettings, ThrottledReplicas, topic_table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// How batches are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// As they came.
    Producer,
    Uncompressed,
    /// None is the codec's own choice.
    Gzip {
        level: Option<u32>,
    },
    Snappy,
    Lz4,
    Zstd {
        level: i32,
    },
}

/// None stands for no limit.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub segment_bytes: u32,
    pub segment_time: Duration,
    pub segment_jitter: Duration,
    pub segment_index_bytes: u32,
    pub index_interval_bytes: u32,
    /// None, like `retention_bytes`, whenever the cleanup policy lacks `delete`.
    pub retention_time: Option<Duration>,
    pub retention_bytes: Option<u64>,
    pub compact: bool,
    pub delete: bool,
    pub delete_retention: Duration,
    pub compaction_lag_min: Duration,
    pub compaction_lag_max: Option<Duration>,
    pub dirty_ratio_min: f64,
    pub max_message_bytes: usize,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max: Option<Duration>,
    pub timestamp_after_max: Option<Duration>,
    pub compression: Compression,
    /// Not yet capped by the number of replicas.
    pub min_insync_replicas: usize,
    pub flush_messages: Option<u64>,
    pub flush_time: Option<Duration>,
    pub leader_throttled: ThrottledReplicas,
    pub follower_throttled: ThrottledReplicas,
}

struct Resolver<'a> {
    layers: Layers<'a>,
    own: &'a Configs,
}

impl Resolver<'_> {
    /// None also for a negative number where the type has none.
    fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        let definition = topic_table::find(key).unwrap_or_else(|| panic!("{key} has no definition"));
        self.layers.topic_setting(self.own, definition).value?.parse().ok()
    }

    fn value<T: FromStr>(&self, key: &str) -> T {
        self.get(key).unwrap_or_else(|| panic!("the definition of {key} does not fit its field"))
    }

    /// Kafka writes "no limit" as a negative number or as the largest.
    fn limit(&self, key: &str) -> Option<u64> {
        self.get(key).filter(|&limit| limit < i64::MAX as u64)
    }

    fn time_limit(&self, key: &str) -> Option<Duration> {
        self.limit(key).map(Duration::from_millis)
    }
}

impl NodeSettings {
    fn resolver<'a>(&'a self, image: &'a MetadataImage, topic: &str) -> Resolver<'a> {
        Resolver { layers: self.layers(image), own: image.configs(&ConfigResource::topic(topic)) }
    }

    /// Resolve once for each topic and change of settings, not for each partition or request.
    pub fn topic(&self, image: &MetadataImage, topic: &str) -> TopicSettings {
        let settings = self.resolver(image, topic);
        let policy: String = settings.value("cleanup.policy");
        let deletes = policy.contains("delete");
        TopicSettings {
            segment_bytes: settings.get(INTERNAL_SEGMENT_BYTES).unwrap_or_else(|| settings.value("segment.bytes")),
            segment_time: Duration::from_millis(settings.value("segment.ms")),
            segment_jitter: Duration::from_millis(settings.value("segment.jitter.ms")),
            segment_index_bytes: settings.value("segment.index.bytes"),
            index_interval_bytes: settings.value("index.interval.bytes"),
            retention_time: settings.time_limit("retention.ms").filter(|_| deletes),
            retention_bytes: settings.limit("retention.bytes").filter(|_| deletes),
            delete: deletes,
            compact: policy.contains("compact"),
            delete_retention: Duration::from_millis(settings.value("delete.retention.ms")),
            compaction_lag_min: Duration::from_millis(settings.value("min.compaction.lag.ms")),
            compaction_lag_max: settings.time_limit("max.compaction.lag.ms"),
            dirty_ratio_min: settings.value("min.cleanable.dirty.ratio"),
            max_message_bytes: settings.value("max.message.bytes"),
            timestamp_type: match settings.value::<String>("message.timestamp.type").as_str() {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max: settings.time_limit("message.timestamp.before.max.ms"),
            timestamp_after_max: settings.time_limit("message.timestamp.after.max.ms"),
            compression: match settings.value::<String>("compression.type").as_str() {
                "uncompressed" => Compression::Uncompressed,
                "gzip" => Compression::Gzip { level: settings.get("compression.gzip.level") },
                "snappy" => Compression::Snappy,
                "lz4" => Compression::Lz4,
                "zstd" => Compression::Zstd { level: settings.value("compression.zstd.level") },
                _ => Compression::Producer,
            },
            min_insync_replicas: settings.value("min.insync.replicas"),
            flush_messages: settings.limit("flush.messages"),
            flush_time: settings.time_limit("flush.ms"),
            leader_throttled: settings.value("leader.replication.throttled.replicas"),
            follower_throttled: settings.value("follower.replication.throttled.replicas"),
        }
    }

    /// Not yet capped by the number of replicas. For a topic that does not exist, the default.
    pub fn min_insync_replicas(&self, image: &MetadataImage, topic: &str) -> usize {
        self.resolver(image, topic).value("min.insync.replicas")
    }

    pub fn unclean_leader_election(&self, image: &MetadataImage, topic: &str) -> bool {
        self.resolver(image, topic).value("unclean.leader.election.enable")
    }
}
