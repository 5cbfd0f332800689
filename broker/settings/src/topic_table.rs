//! Every topic setting of Kafka 4.4. Tools copy all of them from one topic to the next, so each is known.

use std::sync::LazyLock;

use crate::definition::Kind::{Bool, Int, ListOf, Long, OneOf, Ratio, Replicas};
use crate::definition::{Definition, NEVER, at_least, optional, setting};

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const WEEK_MS: &str = "604800000";
const NO_TIERS: &str = "there is no tiered storage";

/// Kafka's way round the least `segment.bytes`, for tests. It is described only where it is set.
pub(crate) const INTERNAL_SEGMENT_BYTES: &str = "internal.segment.bytes";

pub(crate) fn find(name: &str) -> Option<&'static Definition> {
    TOPIC.iter().find(|definition| definition.name == name)
}

#[rustfmt::skip]
pub(crate) static TOPIC: LazyLock<Vec<Definition>> = LazyLock::new(|| [
    setting("cleanup.policy", ListOf(&["compact", "delete"]), "delete",
        "`delete` applies retention. `compact` keeps the newest record of each key")
        .or("log.cleanup.policy"),
    setting("retention.ms", Long(-1), WEEK_MS, "Age at which a segment is deleted; -1 for never")
        .or("log.retention.ms").or_scaled("log.retention.minutes", MINUTE_MS).or_scaled("log.retention.hours", HOUR_MS),
    setting("retention.bytes", Long(i64::MIN), "-1", "Size of a partition beyond which old segments go; -1 for any")
        .or("log.retention.bytes"),
    setting("delete.retention.ms", Long(0), "86400000", "How long a tombstone stays after it is first compacted")
        .or("log.cleaner.delete.retention.ms"),
    setting("min.compaction.lag.ms", Long(0), "0", "Age below which a record is not compacted")
        .or("log.cleaner.min.compaction.lag.ms"),
    setting("max.compaction.lag.ms", Long(1), NEVER, "Age at which a record makes compaction due")
        .or("log.cleaner.max.compaction.lag.ms"),
    setting("min.cleanable.dirty.ratio", Ratio, "0.5", "Uncompacted share of a log that makes compaction due")
        .or("log.cleaner.min.cleanable.ratio"),
    setting("segment.bytes", at_least(1 << 20), "1073741824", "Size at which a segment is rolled")
        .or("log.segment.bytes"),
    optional(INTERNAL_SEGMENT_BYTES, at_least(1), "For tests: `segment.bytes` without its lower bound"),
    setting("segment.ms", Long(1), WEEK_MS, "Age at which a segment is rolled")
        .or("log.roll.ms").or_scaled("log.roll.hours", HOUR_MS),
    setting("segment.jitter.ms", Long(0), "0", "Most that is taken off `segment.ms` at random")
        .or("log.roll.jitter.ms").or_scaled("log.roll.jitter.hours", HOUR_MS),
    setting("segment.index.bytes", at_least(4), "10485760", "Size of an index at which its segment is rolled")
        .or("log.index.size.max.bytes"),
    setting("index.interval.bytes", at_least(0), "4096", "Bytes of records between index entries")
        .or("log.index.interval.bytes"),
    setting("max.message.bytes", at_least(0), "1048588", "Largest batch, as compressed")
        .or("message.max.bytes"),
    setting("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether records keep the producer's time or get the leader's")
        .or("log.message.timestamp.type"),
    setting("message.timestamp.before.max.ms", Long(0), NEVER, "How far a record's time may lie in the past")
        .or("log.message.timestamp.before.max.ms"),
    setting("message.timestamp.after.max.ms", Long(0), "3600000", "How far a record's time may lie in the future")
        .or("log.message.timestamp.after.max.ms"),
    setting("compression.type", OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer",
        "Codec of stored batches; `producer` keeps each as it came")
        .or("compression.type"),
    setting("compression.gzip.level", Int(-1, 9), "-1", "Level when the broker compresses; -1 for the codec's own")
        .or("compression.gzip.level"),
    setting("compression.zstd.level", Int(-131_072, 22), "3", "Level when the broker compresses")
        .or("compression.zstd.level"),
    setting("min.insync.replicas", at_least(1), "2",
        "Replicas that must be in sync for records to commit; capped by the replication factor")
        .or("min.insync.replicas"),
    setting("unclean.leader.election.enable", Bool, "false",
        "Lets a stale replica lead when no other is alive, at the cost of committed records")
        .or("unclean.leader.election.enable"),
    setting("flush.messages", Long(1), NEVER, "Records after which the log is synced")
        .or("log.flush.interval.messages"),
    setting("flush.ms", Long(0), NEVER, "Time after which the log is synced")
        .or("log.flush.interval.ms").or("log.flush.scheduler.interval.ms"),
    setting("leader.replication.throttled.replicas", Replicas, "",
        "`PARTITION:BROKER` of each replica, or `*`, that feeds followers outside the ISR at the throttled rate"),
    setting("follower.replication.throttled.replicas", Replicas, "",
        "`PARTITION:BROKER` of each replica, or `*`, that catches up at the throttled rate"),

    setting("compression.lz4.level", Int(1, 17), "9", "our LZ4 encoder has one level")
        .or("compression.lz4.level").without_effect(),
    setting("file.delete.delay.ms", Long(0), "60000", "readers keep a deleted file open for as long as they need it")
        .or("log.segment.delete.delay.ms").without_effect(),
    setting("preallocate", Bool, "false", "segments grow as they are written")
        .or("log.preallocate").without_effect(),
    setting("local.retention.ms", Long(-2), "-2", NO_TIERS).or("log.local.retention.ms").without_effect(),
    setting("local.retention.bytes", Long(-2), "-2", NO_TIERS).or("log.local.retention.bytes").without_effect(),
    setting("remote.copy.lag.ms", Long(-1), "0", NO_TIERS).or("log.remote.copy.lag.ms").without_effect(),
    setting("remote.copy.lag.bytes", Long(-1), "-1", NO_TIERS).or("log.remote.copy.lag.bytes").without_effect(),
    setting("remote.log.copy.disable", Bool, "false", NO_TIERS).without_effect(),
    setting("remote.log.delete.on.disable", Bool, "false", NO_TIERS).without_effect(),

    setting("max.decompressed.message.bytes", at_least(1), "2147483639", "")
        .or("max.decompressed.message.bytes").lacking("a limit on single decompressed records"),
    setting("remote.storage.enable", Bool, "false", "").lacking("tiered storage"),
    setting("errors.deadletterqueue.group.enable", Bool, "false", "").lacking("share groups"),
].into_iter().map(Definition::changeable).collect());
