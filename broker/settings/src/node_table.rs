//! The node settings that have a definition. Kafka's others are in [`crate::foreign`].

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::definition::Kind::{Bool, Int, List, ListOf, Long, OneOf, Short, Text};
use crate::definition::{Definition, NEVER, at_least, optional, setting};
use crate::security::for_listener;
use crate::security_table;
use crate::topic_table::TOPIC;

const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
const UNLIMITED: &str = "2147483647";

pub(crate) fn find(name: &str) -> Option<&'static Definition> {
    static BY_NAME: LazyLock<BTreeMap<&str, &Definition>> =
        LazyLock::new(|| NODE.iter().map(|definition| (definition.name, definition)).collect());
    BY_NAME.get(name).copied()
}

/// Also under the prefix of a listener, where the setting may have one.
pub(crate) fn find_for_any_listener(key: &str) -> Option<&'static Definition> {
    find(key).or_else(|| find(for_listener(key)?).filter(|definition| definition.per_listener))
}

pub(crate) static NODE: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    own().into_iter().chain(security_table::all()).chain(TOPIC.iter().flat_map(defaults_for)).collect()
});

/// The node settings behind a topic setting. As in Kafka, the first is dynamic and the last holds the default.
fn defaults_for(topic: &Definition) -> impl Iterator<Item = Definition> {
    topic.synonyms.iter().enumerate().map(move |(index, synonym)| {
        let default = topic.default.clone().filter(|_| index + 1 == topic.synonyms.len());
        let default =
            default.map(|text| text.parse().map_or(text.clone(), |n: i64| (n / synonym.scale).to_string().into()));
        let kind = match topic.kind {
            Long(min) if synonym.scale > 1 => at_least(min as i32),
            kind => kind,
        };
        Definition { name: synonym.name, kind, default, dynamic: index == 0, synonyms: Vec::new(), ..*topic }
    })
}

#[rustfmt::skip]
pub(crate) fn own() -> Vec<Definition> { vec![
    optional("node.id", at_least(0), "Unique among brokers and controllers. Required"),
    optional("broker.id", at_least(-1), "The older name of `node.id`"),
    optional("process.roles", ListOf(&["broker", "controller"]), "`broker`, `controller` or both. Required"),
    optional("broker.rack", Text, "Replicas of a partition are spread over racks"),
    optional("log.dirs", List, "The data directories, one for each disk"),
    setting("log.dir", List, "/tmp/kafka-logs", "Used if `log.dirs` is not set"),
    setting("cordoned.log.dirs", List, "", "`*`, or the data directories that get no new replicas").changeable(),
    optional("metadata.log.dir", Text, "Holds the metadata log; the first data directory if not set"),
    setting("ottla.durability", OneOf(&["fsync", "replicated"]), "fsync",
        "Whether a replica counts with what it has synced, or with what it has written"),
    setting("ottla.scrub.bytes.per.second", Long(65536), "4194304", "How fast the scrubber reads each data directory"),
    setting("ottla.scrub.interval.ms", Long(1), "30000", "The scrubber's pause before each pass over a data directory"),
    optional("ottla.http.listener", Text, "`HOST:PORT` for probes and metrics; off if not set"),

    setting("listeners", List, "PLAINTEXT://:9092", "`NAME://HOST:PORT` to bind; an empty host is every interface"),
    optional("advertised.listeners", List, "Where others reach the listeners; `listeners` if not set"),
    optional("listener.security.protocol.map", Text, "`NAME:PROTOCOL` for each listener that is not named after its protocol"),
    optional("controller.listener.names", List, "The listeners of controllers. Required"),
    optional("inter.broker.listener.name", Text, "The listener for replication"),
    setting("security.inter.broker.protocol", OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "PLAINTEXT",
        "Names that listener if `inter.broker.listener.name` is not set"),
    optional("num.network.threads", Int(1, 1024), "Threads that serve clients and replication; by cores if not set"),
    setting("socket.request.max.bytes", at_least(1), "104857600", "Largest request"),
    setting("connections.max.idle.ms", Long(i64::MIN), "600000", "Silence that closes a connection; negative for never"),
    optional("max.connections", at_least(1), "Most connections; three quarters of the descriptor limit if not set")
        .per_listener(),
    setting("max.connections.per.ip", at_least(1), UNLIMITED, "Most connections from one address"),
    setting("max.connections.per.ip.overrides", Text, "", "`ADDRESS:COUNT` for each address with a limit of its own"),
    setting("max.connection.creation.rate", at_least(1), UNLIMITED, "New connections a second; further ones wait")
        .per_listener(),
    optional("queued.max.request.bytes", Long(-1),
        "Memory for requests and replies in transit; a quarter of the memory limit, up to 1 GiB, if not set"),
    setting("fetch.max.bytes", at_least(1024), "57671680", "Most records in one answer to Fetch"),
    setting("max.incremental.fetch.session.cache.slots", at_least(0), "1000", "Most fetch sessions"),
    setting("max.request.partition.size.limit", at_least(1), "2000", "Partitions in a page of DescribeTopicPartitions"),

    setting("auto.create.topics.enable", Bool, "true", "Creates a topic when a client that wants that asks for it"),
    setting("delete.topic.enable", Bool, "true", "Whether topics can be deleted"),
    setting("num.partitions", at_least(1), "1", "For a topic created without a count"),
    setting("default.replication.factor", Int(1, i16::MAX as i32), "3", "For a topic created without a factor"),
    setting("log.retention.check.interval.ms", Long(1), "300000", "How often retention is applied"),
    setting("log.flush.offset.checkpoint.interval.ms", at_least(1), "60000", "How often recovery points are saved"),
    setting("log.cleaner.enable", Bool, "true", "Whether compacted topics are compacted"),
    setting("log.cleaner.backoff.ms", Long(0), "15000", "How often the cleaner looks for logs to compact")
        .changeable(),
    setting("log.cleaner.dedupe.buffer.size", Long(1), "134217728", "Most memory for the keys of the log being compacted")
        .changeable(),
    setting("producer.id.expiration.ms", at_least(1), "86400000", "Silence after which a producer is forgotten")
        .changeable(),

    setting("replica.lag.time.max.ms", Long(1), "30000", "Lag that takes a follower out of the ISR"),
    setting("replica.fetch.wait.max.ms", at_least(0), "500", "Longest that a follower's fetch waits for records"),
    setting("replica.fetch.max.bytes", at_least(0), "1048576", "Most that a follower fetches of one partition at once"),
    setting("replica.fetch.response.max.bytes", at_least(0), "10485760", "Most that a follower fetches at once"),
    setting("replica.fetch.backoff.ms", at_least(0), "1000", "Longest pause after a failed fetch"),
    setting("replica.socket.timeout.ms", at_least(1), "30000", "Longest that a follower waits for an answer"),
    optional("replica.selector.class", OneOf(&[RACK_AWARE_SELECTOR]), "Sends consumers to a replica in their rack"),
    setting("num.replica.fetchers", Int(1, 1024), "1", "Connections to each leader"),
    setting("replica.high.watermark.checkpoint.interval.ms", Long(1), "5000", "How often high watermarks are saved"),
    setting("leader.replication.throttled.rate", Long(0), NEVER, "Bytes a second that throttled leaders send").changeable(),
    setting("follower.replication.throttled.rate", Long(0), NEVER, "Bytes a second that throttled followers fetch").changeable(),
    setting("replica.alter.log.dirs.io.max.bytes.per.second", Long(0), NEVER, "Bytes a second that are copied between data directories")
        .changeable(),

    setting("broker.heartbeat.interval.ms", at_least(1), "500", "How often a broker reports to the controller"),
    optional("broker.session.timeout.ms", at_least(1), "Silence that fences a broker; 3 to 9 s by evidence if not set"),
    setting("initial.broker.registration.timeout.ms", at_least(1), "60000", "A broker that cannot register stops"),
    setting("controlled.shutdown.enable", Bool, "true", "Moves leaderships away before a broker stops"),
    setting("auto.leader.rebalance.enable", Bool, "true", "Returns leadership to preferred replicas"),
    setting("leader.imbalance.check.interval.seconds", Long(1), "1", "How often leadership is returned"),

    setting("controller.quorum.voters", List, "", "`ID@HOST:PORT` of each voter of a static quorum"),
    setting("controller.quorum.bootstrap.servers", List, "", "`HOST:PORT` of some voters of a dynamic quorum"),
    setting("controller.quorum.auto.join.enable", Bool, "false", "A controller makes itself a voter when it starts"),
    setting("controller.quorum.fetch.timeout.ms", at_least(1), "2000", "Silence of the leader that starts an election"),
    setting("controller.quorum.election.timeout.ms", at_least(1), "1000", "Least time that an election is given"),
    setting("controller.quorum.election.backoff.max.ms", at_least(0), "1000", "Longest pause between elections"),
    setting("controller.quorum.request.timeout.ms", at_least(1), "2000", "Longest wait for a voter's answer"),
    setting("controller.quorum.retry.backoff.ms", at_least(0), "20", "Pause after a failed request to a voter"),
    setting("metadata.log.segment.bytes", at_least(12), "1073741824", "Size at which the metadata log is rolled"),
    setting("metadata.log.segment.ms", Long(1), "604800000", "Age at which the metadata log is rolled"),
    setting("metadata.log.max.record.bytes.between.snapshots", Long(1), "20971520", "Growth that causes a snapshot"),
    setting("metadata.log.max.snapshot.interval.ms", Long(0), "3600000", "Time that causes a snapshot; 0 for none"),
    setting("metadata.max.retention.bytes", Long(i64::MIN), "104857600", "Size of old metadata that is kept"),
    setting("metadata.max.retention.ms", Long(i64::MIN), "604800000", "Age of old metadata that is kept"),
    setting("metadata.max.idle.interval.ms", at_least(0), "500", "How often an idle controller writes; 0 for never"),

    setting("group.initial.rebalance.delay.ms", at_least(0), "3000", "Wait for more members of a new group"),
    setting("group.min.session.timeout.ms", at_least(0), "6000", "Least session timeout that a member may ask for"),
    setting("group.max.session.timeout.ms", at_least(0), "1800000", "Most session timeout that a member may ask for"),
    setting("group.max.size", at_least(1), UNLIMITED, "Most members of a group"),
    setting("group.coordinator.rebalance.protocols", ListOf(&["classic", "consumer", "streams", "share"]), "classic,consumer",
        "Without `consumer`, only classic groups are served. Share and streams groups never are"),
    setting("group.consumer.assignors", ListOf(&["uniform", "range"]), "uniform,range", "The first is the default"),
    setting("group.consumer.migration.policy", OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional",
        "Which ways a group may change its protocol while it has members"),
    setting("group.consumer.max.size", at_least(1), UNLIMITED, "Most members of a group of the consumer protocol"),
    setting("group.consumer.session.timeout.ms", at_least(1), "45000", "Silence after which such a member is removed"),
    setting("group.consumer.min.session.timeout.ms", at_least(1), "45000", "Least that a group may set"),
    setting("group.consumer.max.session.timeout.ms", at_least(1), "60000", "Most that a group may set"),
    setting("group.consumer.heartbeat.interval.ms", at_least(1), "5000", "How often such members report"),
    setting("group.consumer.min.heartbeat.interval.ms", at_least(1), "5000", "Least that a group may set"),
    setting("group.consumer.max.heartbeat.interval.ms", at_least(1), "15000", "Most that a group may set"),
    setting("group.consumer.assignment.interval.ms", at_least(0), "1000", "Least time between assignments as members come and go"),
    setting("group.consumer.min.assignment.interval.ms", at_least(0), "0", "Least that a group may set"),
    setting("group.consumer.max.assignment.interval.ms", at_least(0), "15000", "Most that a group may set"),
    setting("offset.metadata.max.bytes", at_least(0), "4096", "Longest text with a committed offset"),
    setting("offsets.commit.timeout.ms", at_least(1), "5000", "Longest wait for a commit to replicate"),
    setting("offsets.retention.minutes", at_least(1), "10080", "How long the offsets of an empty group are kept"),
    setting("offsets.retention.check.interval.ms", Long(1), "600000", "How often offsets are expired"),
    setting("offsets.topic.num.partitions", at_least(1), "50", "Partitions of `__consumer_offsets`"),
    setting("offsets.topic.replication.factor", Short, "3", "Its replicas; groups wait for that many brokers"),
    setting("offsets.topic.segment.bytes", at_least(1 << 20), "104857600", "Its `segment.bytes`"),

    setting("transaction.max.timeout.ms", at_least(1), "900000", "Most transaction timeout that a producer may ask for"),
    setting("transactional.id.expiration.ms", at_least(1), "604800000", "How long an unused transactional id is kept"),
    setting("transaction.remove.expired.transaction.cleanup.interval.ms", at_least(1), "3600000",
        "How often transactional ids are expired"),
    setting("transaction.partition.verification.enable", Bool, "true",
        "Checks that a partition is in a transaction before the first write to it")
        .changeable(),
    setting("transaction.state.log.num.partitions", at_least(1), "50", "Partitions of `__transaction_state`"),
    setting("transaction.state.log.replication.factor", Short, "3", "Its replicas; transactions wait for that many brokers"),
    setting("transaction.state.log.min.isr", at_least(1), "2", "Its `min.insync.replicas`"),
    setting("transaction.state.log.segment.bytes", at_least(1 << 20), "104857600", "Its `segment.bytes`"),

    setting("principal.builder.class", Text, "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", "")
        .lacking("a Java plug-in"),
    setting("remote.log.storage.system.enable", Bool, "false", "").lacking("tiered storage"),
    setting("transaction.two.phase.commit.enable", Bool, "false", "").lacking("two-phase commit"),
    setting("unstable.api.versions.enable", Bool, "false", "").lacking("unstable APIs"),
    setting("unstable.feature.versions.enable", Bool, "false", "").lacking("unstable features"),
] }
