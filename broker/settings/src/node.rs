//! A `server.properties`, checked and typed.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use java_properties::PropertiesIter;
use ottla_protocol::{Address, NodeId, SecurityProtocol};

use crate::definition::items;
use crate::listeners::Listeners;
use crate::{
    AuthorizerSettings, ConsumerGroupSettings, Listener, SettingsError, Warning, check_node_setting, node_table,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    pub broker: bool,
    pub controller: bool,
}

/// With what a replica counts towards the high watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// What it has synced.
    Fsync,
    /// What it has written.
    Replicated,
}

#[derive(Clone, Debug)]
pub struct NodeSettings {
    pub node_id: NodeId,
    pub roles: Roles,
    pub rack: Option<String>,
    /// Never empty, and all different.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: PathBuf,
    pub durability: Durability,
    pub scrub_bytes_per_second: u64,
    pub scrub_interval: Duration,
    pub http_listener: Option<Address>,

    pub listeners: Vec<Listener>,
    /// Of both roles. A host may be empty until [`Self::advertise_as`].
    pub advertised_listeners: Vec<Listener>,
    /// Never empty. The first is the one on which controllers are reached.
    pub controller_listener_names: Vec<String>,
    pub inter_broker_listener_name: String,
    /// Of `listeners` and `controller_listener_names`.
    pub security_protocols: BTreeMap<String, SecurityProtocol>,
    pub authorizer: Option<AuthorizerSettings>,
    pub network_threads: Option<usize>,
    pub socket_request_max_bytes: usize,
    pub connections_max_idle: Option<Duration>,
    pub connection_limits: ConnectionLimits,
    /// The addresses that have a limit of their own.
    pub connections_by_address: BTreeMap<IpAddr, usize>,
    pub connections_per_second: u32,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    /// Consumers are sent to a follower in their rack (KIP-392).
    pub reads_from_nearest: bool,
    pub describe_partitions_max: usize,

    pub auto_create_topics: bool,
    pub retention_check_interval: Duration,
    pub recovery_point_checkpoint_interval: Duration,

    pub heartbeat_interval: Duration,
    pub initial_registration_timeout: Duration,
    pub controlled_shutdown: bool,

    pub replication: ReplicationSettings,
    pub controller: ControllerSettings,
    pub quorum: QuorumSettings,
    pub metadata_log: MetadataLogSettings,
    pub cleaner_enabled: bool,
    pub transactions: TransactionSettings,
    pub groups: GroupSettings,

    pub(crate) given: Given,
}

/// For the clients' listeners together, and again for the inter-broker one and the controller's. The host fills in what is open.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionLimits {
    pub count: Option<usize>,
    pub count_per_address: usize,
    pub memory_bytes: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct ReplicationSettings {
    pub lag_time_max: Duration,
    pub fetch_wait_max: Duration,
    pub fetch_max_bytes: usize,
    pub fetch_response_max_bytes: usize,
    pub fetch_backoff: Duration,
    pub socket_timeout: Duration,
    pub fetchers: usize,
    pub high_watermark_checkpoint_interval: Duration,
}

#[derive(Clone, Debug)]
pub struct ControllerSettings {
    pub default_partitions: i32,
    pub default_replication_factor: i16,
    pub delete_topics: bool,
    /// None leaves it to the controller's evidence.
    pub session_timeout: Option<Duration>,
    /// None if leadership is not to be returned to preferred replicas.
    pub rebalance_interval: Option<Duration>,
    pub idle_interval: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct QuorumSettings {
    /// Empty for a dynamic quorum.
    pub voters: BTreeMap<NodeId, Address>,
    pub bootstrap_servers: Vec<Address>,
    pub auto_join: bool,
    pub fetch_timeout: Duration,
    pub election_timeout: Duration,
    pub election_backoff_max: Duration,
    pub request_timeout: Duration,
    pub retry_backoff: Duration,
}

#[derive(Clone, Debug)]
pub struct MetadataLogSettings {
    pub segment_bytes: u64,
    pub segment_time: Duration,
    pub snapshot_bytes: u64,
    pub snapshot_interval: Option<Duration>,
    pub retention_bytes: Option<u64>,
    pub retention_time: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    pub timeout_max: Duration,
    pub id_expiration: Duration,
    pub id_expiration_check_interval: Duration,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_min_isr: usize,
    pub topic_segment_bytes: u32,
}

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub max_size: usize,
    pub offset_metadata_max_bytes: usize,
    pub commit_timeout: Duration,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub offsets_topic_partitions: i32,
    pub offsets_topic_replication_factor: i16,
    pub offsets_topic_segment_bytes: u32,
    pub consumer: ConsumerGroupSettings,
}

/// The keys and values of a Java properties file in UTF-8, in order.
pub fn read_properties(file: &[u8]) -> Result<Vec<(String, String)>, SettingsError> {
    let mut pairs = Vec::new();
    PropertiesIter::new_with_encoding(file, encoding_rs::UTF_8)
        .read_into(|key, value| pairs.push((key, value)))
        .map_err(|error| SettingsError::Syntax(error.to_string()))?;
    Ok(pairs)
}

/// The settings of a `server.properties`. Each of `overrides` is `KEY=VALUE`, and wins over the file.
pub fn read_node_file(file: &[u8], overrides: &[String]) -> Result<BTreeMap<String, String>, SettingsError> {
    let mut settings = BTreeMap::from_iter(read_properties(file)?);
    for text in overrides {
        let (key, value) = text.split_once('=').ok_or_else(|| invalid("--override", text, "KEY=VALUE"))?;
        settings.insert(key.trim().to_owned(), value.to_owned());
    }
    Ok(settings)
}

impl NodeSettings {
    /// Reads a `server.properties` that has no config providers.
    pub fn parse(file: &[u8], overrides: &[String]) -> Result<(Self, Vec<Warning>), SettingsError> {
        Self::from_pairs(read_node_file(file, overrides)?)
    }

    /// Of two values for one key, the later wins.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(Self, Vec<Warning>), SettingsError> {
        let pairs: BTreeMap<_, _> =
            pairs.into_iter().map(|(key, value)| (key.as_ref().trim().to_owned(), value)).collect();
        let (mut given, mut warnings) = (Given::default(), Vec::new());
        for (key, value) in pairs {
            warnings.extend(check_node_setting(&key, value.as_ref())?);
            if let Some(definition) = node_table::find_for_any_listener(&key) {
                given.0.insert(key, definition.check(value.as_ref())?);
            }
        }
        let settings = Self::typed(given)?;
        settings.check_agreement()?;
        settings.check_security()?;
        Ok((settings, warnings))
    }

    /// Gives the machine's name to each advertised listener that has no host.
    pub fn advertise_as(&mut self, host: &str) {
        for listener in self.advertised_listeners.iter_mut().filter(|listener| listener.address.host.is_empty()) {
            listener.address.host = host.to_owned();
        }
    }

    /// The settings of the file that have a definition. Some are secrets.
    pub fn given(&self) -> &BTreeMap<String, String> {
        &self.given.0
    }

    /// Whether the file has `key`, as opposed to leaving it at its default.
    pub fn is_set(&self, key: &str) -> bool {
        self.given.0.contains_key(key)
    }

    pub fn is_controller_listener(&self, name: &str) -> bool {
        self.controller_listener_names.iter().any(|controller| controller == name)
    }

    /// What this node advertises as a broker.
    pub fn broker_endpoints(&self) -> impl Iterator<Item = &Listener> {
        self.advertised_listeners.iter().filter(|listener| !self.is_controller_listener(&listener.name))
    }

    /// What this node advertises as a controller.
    pub fn controller_endpoints(&self) -> impl Iterator<Item = &Listener> {
        self.advertised_listeners.iter().filter(|listener| self.is_controller_listener(&listener.name))
    }

    fn typed(mut given: Given) -> Result<Self, SettingsError> {
        let roles = given.text("process.roles").ok_or(SettingsError::Missing("process.roles"))?;
        let roles = Roles { broker: roles.contains("broker"), controller: roles.contains("controller") };
        let node_id = given.node_id()?;
        // Tools look for the id under either name.
        given.0.extend(["node.id", "broker.id"].map(|key| (key.to_owned(), node_id.to_string())));
        let listeners = Listeners::new(&given, roles)?;
        let log_dirs = given.log_dirs()?;
        Ok(Self {
            node_id,
            roles,
            rack: given.get("broker.rack"),
            metadata_log_dir: given.get("metadata.log.dir").unwrap_or_else(|| log_dirs[0].clone()),
            log_dirs,
            durability: match given.text("ottla.durability") {
                Some("replicated") => Durability::Replicated,
                _ => Durability::Fsync,
            },
            scrub_bytes_per_second: given.value("ottla.scrub.bytes.per.second"),
            scrub_interval: given.millis("ottla.scrub.interval.ms"),
            http_listener: (given.text("ottla.http.listener"))
                .map(|text| text.parse().map_err(|_| invalid("ottla.http.listener", text, "HOST:PORT")))
                .transpose()?,
            listeners: listeners.bound,
            advertised_listeners: listeners.advertised,
            controller_listener_names: listeners.controller_names,
            inter_broker_listener_name: listeners.inter_broker,
            security_protocols: listeners.protocols,
            authorizer: AuthorizerSettings::new(&given)?,
            network_threads: given.get("num.network.threads"),
            socket_request_max_bytes: given.value("socket.request.max.bytes"),
            connections_max_idle: given.period("connections.max.idle.ms"),
            connection_limits: ConnectionLimits {
                count: given.get("max.connections"),
                count_per_address: given.value("max.connections.per.ip"),
                memory_bytes: given.get("queued.max.request.bytes").filter(|&bytes| bytes > 0),
            },
            connections_by_address: BTreeMap::from_iter(given.items(
                "max.connections.per.ip.overrides",
                "ADDRESS:COUNT",
                |item| {
                    let (address, count) = item.rsplit_once(':')?;
                    Some((address.trim_matches(['[', ']', ' ']).parse().ok()?, count.trim().parse().ok()?))
                },
            )?),
            connections_per_second: given.value("max.connection.creation.rate"),
            fetch_max_bytes: given.value("fetch.max.bytes"),
            fetch_session_slots: given.value("max.incremental.fetch.session.cache.slots"),
            reads_from_nearest: given.text("replica.selector.class").is_some(),
            describe_partitions_max: given.value("max.request.partition.size.limit"),
            auto_create_topics: given.value("auto.create.topics.enable"),
            retention_check_interval: given.millis("log.retention.check.interval.ms"),
            recovery_point_checkpoint_interval: given.millis("log.flush.offset.checkpoint.interval.ms"),
            heartbeat_interval: given.millis("broker.heartbeat.interval.ms"),
            initial_registration_timeout: given.millis("initial.broker.registration.timeout.ms"),
            controlled_shutdown: given.value("controlled.shutdown.enable"),
            replication: given.replication(),
            controller: given.controller(),
            quorum: given.quorum()?,
            metadata_log: given.metadata_log(),
            cleaner_enabled: given.value("log.cleaner.enable"),
            transactions: given.transactions(),
            groups: given.groups()?,
            given,
        })
    }

    /// The rules that span several settings.
    fn check_agreement(&self) -> Result<(), SettingsError> {
        let Self { node_id, roles, quorum, replication, groups, .. } = self;
        let require = |holds: bool, key, problem: &str| {
            if holds { Ok(()) } else { Err(SettingsError::Conflict { key, problem: problem.to_owned() }) }
        };
        require(
            roles.controller || !quorum.voters.is_empty() || !quorum.bootstrap_servers.is_empty(),
            "controller.quorum.bootstrap.servers",
            "a broker needs this or controller.quorum.voters to find the controllers",
        )?;
        require(
            quorum.voters.is_empty() || quorum.voters.contains_key(node_id) == roles.controller,
            "controller.quorum.voters",
            &format!("node {node_id} must be listed if it is a controller, and only then"),
        )?;
        require(
            roles.controller || !quorum.auto_join,
            "controller.quorum.auto.join.enable",
            "needs the controller role",
        )?;
        require(
            replication.fetch_wait_max <= replication.lag_time_max.min(replication.socket_timeout),
            "replica.fetch.wait.max.ms",
            "must not exceed replica.lag.time.max.ms or replica.socket.timeout.ms",
        )?;
        require(
            groups.min_session_timeout <= groups.max_session_timeout,
            "group.min.session.timeout.ms",
            "must not exceed group.max.session.timeout.ms",
        )
    }
}

fn invalid(key: &str, value: &str, expected: &str) -> SettingsError {
    SettingsError::Invalid { key: key.to_owned(), value: value.to_owned(), expected: expected.to_owned() }
}

/// The settings of the file that have a definition, each valid and in canonical form.
#[derive(Clone, Default)]
pub(crate) struct Given(pub(crate) BTreeMap<String, String>);

/// Without the values, some of which are secrets.
impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Given {
    /// The value or else the default, unless that is empty.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        let definition = node_table::find(key).unwrap_or_else(|| panic!("{key} has no definition"));
        self.0.get(key).map(String::as_str).or(definition.default.as_deref()).filter(|text| !text.is_empty())
    }

    /// None also for a negative number where the type has none.
    fn get<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key)?.parse().ok()
    }

    pub(crate) fn value<T: FromStr>(&self, key: &str) -> T {
        self.get(key).unwrap_or_else(|| panic!("the definition of {key} does not fit its field"))
    }

    fn millis(&self, key: &str) -> Duration {
        Duration::from_millis(self.value(key))
    }

    /// None for a time that is switched off with zero or less.
    fn period(&self, key: &str) -> Option<Duration> {
        self.get(key).filter(|&millis| millis > 0).map(Duration::from_millis)
    }

    pub(crate) fn items<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<T>, SettingsError> {
        let list = self.text(key).unwrap_or_default();
        items(list).map(|item| parse(item).ok_or_else(|| invalid(key, item, expected))).collect()
    }

    fn node_id(&self) -> Result<NodeId, SettingsError> {
        let id = |key| self.get(key).and_then(NodeId::from_wire);
        match (id("node.id"), id("broker.id")) {
            (Some(node), Some(broker)) if node != broker => {
                Err(SettingsError::Conflict { key: "broker.id", problem: format!("{broker} is not node.id, {node}") })
            }
            (node, broker) => node.or(broker).ok_or(SettingsError::Missing("node.id")),
        }
    }

    fn log_dirs(&self) -> Result<Vec<PathBuf>, SettingsError> {
        let key = if self.text("log.dirs").is_some() { "log.dirs" } else { "log.dir" };
        let mut dirs: Vec<PathBuf> = Vec::new();
        for dir in items(self.text(key).unwrap_or_default()).map(PathBuf::from) {
            if !dirs.contains(&dir) {
                dirs.push(dir);
            }
        }
        if dirs.is_empty() { Err(SettingsError::Missing("log.dirs")) } else { Ok(dirs) }
    }

    fn replication(&self) -> ReplicationSettings {
        ReplicationSettings {
            lag_time_max: self.millis("replica.lag.time.max.ms"),
            fetch_wait_max: self.millis("replica.fetch.wait.max.ms"),
            fetch_max_bytes: self.value("replica.fetch.max.bytes"),
            fetch_response_max_bytes: self.value("replica.fetch.response.max.bytes"),
            fetch_backoff: self.millis("replica.fetch.backoff.ms"),
            socket_timeout: self.millis("replica.socket.timeout.ms"),
            fetchers: self.value("num.replica.fetchers"),
            high_watermark_checkpoint_interval: self.millis("replica.high.watermark.checkpoint.interval.ms"),
        }
    }

    fn controller(&self) -> ControllerSettings {
        let rebalance_interval = Duration::from_secs(self.value("leader.imbalance.check.interval.seconds"));
        ControllerSettings {
            default_partitions: self.value("num.partitions"),
            default_replication_factor: self.value("default.replication.factor"),
            delete_topics: self.value("delete.topic.enable"),
            session_timeout: self.period("broker.session.timeout.ms"),
            rebalance_interval: self.value::<bool>("auto.leader.rebalance.enable").then_some(rebalance_interval),
            idle_interval: self.period("metadata.max.idle.interval.ms"),
        }
    }

    fn quorum(&self) -> Result<QuorumSettings, SettingsError> {
        let address = |text: &str| text.parse().ok().filter(|address: &Address| !address.host.is_empty());
        let listed = self.items("controller.quorum.voters", "ID@HOST:PORT", |voter| {
            let (id, rest) = voter.split_once('@')?;
            Some((NodeId::from_wire(id.trim().parse().ok()?)?, address(rest)?))
        })?;
        let voters = BTreeMap::from_iter(listed.iter().cloned());
        if voters.len() < listed.len() {
            return Err(SettingsError::Conflict {
                key: "controller.quorum.voters",
                problem: "an id is repeated".into(),
            });
        }
        Ok(QuorumSettings {
            voters,
            bootstrap_servers: self.items("controller.quorum.bootstrap.servers", "HOST:PORT", address)?,
            auto_join: self.value("controller.quorum.auto.join.enable"),
            fetch_timeout: self.millis("controller.quorum.fetch.timeout.ms"),
            election_timeout: self.millis("controller.quorum.election.timeout.ms"),
            election_backoff_max: self.millis("controller.quorum.election.backoff.max.ms"),
            request_timeout: self.millis("controller.quorum.request.timeout.ms"),
            retry_backoff: self.millis("controller.quorum.retry.backoff.ms"),
        })
    }

    fn metadata_log(&self) -> MetadataLogSettings {
        MetadataLogSettings {
            segment_bytes: self.value("metadata.log.segment.bytes"),
            segment_time: self.millis("metadata.log.segment.ms"),
            snapshot_bytes: self.value("metadata.log.max.record.bytes.between.snapshots"),
            snapshot_interval: self.period("metadata.log.max.snapshot.interval.ms"),
            retention_bytes: self.get("metadata.max.retention.bytes"),
            retention_time: self.get("metadata.max.retention.ms").map(Duration::from_millis),
        }
    }

    fn transactions(&self) -> TransactionSettings {
        TransactionSettings {
            timeout_max: self.millis("transaction.max.timeout.ms"),
            id_expiration: self.millis("transactional.id.expiration.ms"),
            id_expiration_check_interval: self.millis("transaction.remove.expired.transaction.cleanup.interval.ms"),
            topic_partitions: self.value("transaction.state.log.num.partitions"),
            topic_replication_factor: self.value("transaction.state.log.replication.factor"),
            topic_min_isr: self.value("transaction.state.log.min.isr"),
            topic_segment_bytes: self.value("transaction.state.log.segment.bytes"),
        }
    }

    fn groups(&self) -> Result<GroupSettings, SettingsError> {
        Ok(GroupSettings {
            initial_rebalance_delay: self.millis("group.initial.rebalance.delay.ms"),
            min_session_timeout: self.millis("group.min.session.timeout.ms"),
            max_session_timeout: self.millis("group.max.session.timeout.ms"),
            max_size: self.value("group.max.size"),
            offset_metadata_max_bytes: self.value("offset.metadata.max.bytes"),
            commit_timeout: self.millis("offsets.commit.timeout.ms"),
            offsets_retention: Duration::from_mins(self.value("offsets.retention.minutes")),
            offsets_retention_check_interval: self.millis("offsets.retention.check.interval.ms"),
            offsets_topic_partitions: self.value("offsets.topic.num.partitions"),
            offsets_topic_replication_factor: self.value("offsets.topic.replication.factor"),
            offsets_topic_segment_bytes: self.value("offsets.topic.segment.bytes"),
            consumer: ConsumerGroupSettings::new(self)?,
        })
    }
}
