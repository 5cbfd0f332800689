//! Kafka's node settings that mean nothing here, by family. A name that ends in a dot stands for all that it begins.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Harmless, for this reason.
    NoEffect(&'static str),
    /// To go on without this would betray whoever set it.
    Lacking(&'static str),
}

use Verdict::{Lacking, NoEffect};

#[rustfmt::skip]
pub(crate) const FAMILIES: &[(Verdict, &[&str])] = &[
    (Lacking("delegation tokens"), &["delegation.token."]),
    (Lacking("a value for one listener"), &["listener.name."]),
    (Lacking("a Java plug-in"), &[
        "alter.config.policy.class.name", "create.topic.policy.class.name", "client.quota.callback.class",
        "security.providers", "ssl.provider", "ssl.engine.factory.class", "sasl.login.class",
        "sasl.client.callback.handler.class", "sasl.oauthbearer.jwt.", "sasl.oauthbearer.assertion.",
    ]),
    (Lacking("a config provider outside a node's own file"), &["config.providers", "config.providers."]),
    (NoEffect("it tunes the threads, queues and buffers of the JVM broker"), &[
        "num.io.threads", "background.threads", "num.recovery.threads.per.data.dir",
        "num.replica.alter.log.dirs.threads", "queued.max.requests",
        "fetch.purgatory.purge.interval.requests", "producer.purgatory.purge.interval.requests",
        "delete.records.purgatory.purge.interval.requests", "group.coordinator.threads",
        "group.coordinator.background.threads", "group.coordinator.cached.buffer.max.bytes",
        "group.coordinator.append.linger.ms", "controller.quorum.append.linger.ms", "controller.quorum.fetch.max.bytes",
        "controller.quorum.fetch.snapshot.max.bytes", "controller.performance.", "offsets.load.buffer.size",
        "offsets.topic.compression.codec", "replica.fetch.min.bytes", "early.start.listeners",
        "transaction.state.log.load.buffer.size", "internal.metadata.",
    ]),
    (NoEffect("it times the JVM broker's own tasks"), &[
        "log.initial.task.delay.ms", "log.flush.start.offset.checkpoint.interval.ms", "log.dir.failure.timeout.ms",
        "producer.id.expiration.check.interval.ms", "unclean.leader.election.interval.ms", "request.timeout.ms",
        "controller.socket.timeout.ms", "socket.connection.setup.timeout.ms", "socket.connection.setup.timeout.max.ms",
        "server.max.startup.time.ms",
    ]),
    (NoEffect("the kernel sizes the buffers and queues of sockets"), &[
        "socket.send.buffer.bytes", "socket.receive.buffer.bytes", "replica.socket.receive.buffer.bytes",
        "socket.listen.backlog.size",
    ]),
    (NoEffect("metrics are served on ottla.http.listener"), &[
        "metric.reporters", "metrics.", "kafka.metrics.", "telemetry.max.bytes",
    ]),
    (NoEffect("one cleaner works through the logs, as fast as the disk takes its writes"), &[
        "log.cleaner.threads", "log.cleaner.io.buffer.size", "log.cleaner.io.buffer.load.factor",
        "log.cleaner.io.max.bytes.per.second",
    ]),
    (NoEffect("a transaction is aborted at its timeout, and the next one waits for the last without polling"), &[
        "transaction.abort.timed.out.transaction.cleanup.interval.ms", "add.partitions.to.txn.",
    ]),
    (NoEffect("assignments are made, and patterns matched, as soon as they are due"), &[
        "group.consumer.assignor.offload.enable", "group.consumer.regex.refresh.interval.ms",
    ]),
    (NoEffect("there are no share or streams groups"), &["group.share.", "group.streams.", "share.", "errors.deadletterqueue."]),
    (NoEffect("there is no tiered storage"), &[
        "remote.", "rsm.config.", "rlmm.config.", "follower.fetch.last.tiered.offset.enable",
    ]),
    (NoEffect("what a quota leaves unused is saved up for one second"), &[
        "quota.window.", "controller.quota.", "replication.quota.", "alter.log.dirs.replication.quota.",
    ]),
    (NoEffect("it tunes the JVM's TLS and logins"), &[
        "ssl.protocol", "ssl.keymanager.algorithm", "ssl.trustmanager.algorithm", "ssl.secure.random.implementation",
        "sasl.login.refresh.", "sasl.login.retry.", "sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms",
        "sasl.oauthbearer.jwks.endpoint.retry.", "sasl.oauthbearer.scope.claim.name",
    ]),
    (NoEffect("any valid key store may follow another"), &["ssl.allow.dn.changes", "ssl.allow.san.changes"]),
    (NoEffect("there is no Kerberos"), &["sasl.kerberos."]),
    (NoEffect("Kafka 4 has dropped it too"), &[
        "zookeeper.", "inter.broker.protocol.version", "log.message.format.version",
        "leader.imbalance.per.broker.percentage", "offsets.commit.required.acks",
    ]),
];

pub(crate) fn verdict(key: &str) -> Option<Verdict> {
    let covers = |name: &&str| if name.ends_with('.') { key.starts_with(name) } else { key == *name };
    FAMILIES.iter().find(|(_, names)| names.iter().any(covers)).map(|(verdict, _)| *verdict)
}

/// The whole names, as candidates for a misspelt one.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|(_, names)| names.iter().copied()).filter(|name| !name.ends_with('.'))
}
