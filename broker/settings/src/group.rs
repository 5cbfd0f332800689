//! The settings of groups that use the consumer protocol (KIP-848): the node's, and those that a group has of its own.

use std::ops::RangeInclusive;
use std::sync::LazyLock;
use std::time::Duration;

use ottla_metadata::{ConfigResource, Configs, MetadataImage};

use crate::SettingsError;
use crate::definition::{Definition, at_least, optional};
use crate::node::Given;

const SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";
const HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
const ASSIGNMENT_INTERVAL: &str = "consumer.assignment.interval.ms";

#[rustfmt::skip]
pub(crate) static GROUP: LazyLock<[Definition; 3]> = LazyLock::new(|| [
    optional(SESSION_TIMEOUT, at_least(1), "Silence after which a member is removed").or("group.consumer.session.timeout.ms"),
    optional(HEARTBEAT_INTERVAL, at_least(1), "How often members report").or("group.consumer.heartbeat.interval.ms"),
    optional(ASSIGNMENT_INTERVAL, at_least(0), "Least time between assignments").or("group.consumer.assignment.interval.ms"),
].map(Definition::changeable));

#[derive(Clone, Debug)]
pub struct ConsumerGroupSettings {
    pub enabled: bool,
    /// Never empty. The first is the default.
    pub assignors: Vec<String>,
    pub max_size: usize,
    /// Whether a classic group that has members may turn into a consumer group.
    pub upgrade: bool,
    /// Whether a consumer group turns classic when only classic members are left.
    pub downgrade: bool,
    session_timeout: Bounded,
    heartbeat_interval: Bounded,
    assignment_interval: Bounded,
}

/// The times in force for one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

/// A time in milliseconds that a group may set within the node's bounds.
#[derive(Clone, Debug)]
struct Bounded {
    key: &'static str,
    default: u64,
    bounds: RangeInclusive<u64>,
}

impl Bounded {
    fn new(given: &Given, key: &'static str) -> Result<Self, SettingsError> {
        let node_key = |infix: &str| format!("group.{}", key.replace("consumer.", &format!("consumer.{infix}")));
        let bounds = given.value(&node_key("min."))..=given.value(&node_key("max."));
        let bounded = Self { key, default: given.value(&node_key("")), bounds };
        bounded.check(node_key(""), bounded.default).map(|()| bounded)
    }

    fn check(&self, key: String, millis: u64) -> Result<(), SettingsError> {
        if self.bounds.contains(&millis) {
            return Ok(());
        }
        let expected =
            format!("{} to {}, as its group.consumer.min and max settings say", self.bounds.start(), self.bounds.end());
        Err(SettingsError::Invalid { key, value: millis.to_string(), expected })
    }

    fn asked(&self, own: &Configs) -> Option<u64> {
        own.get(self.key)?.trim().parse().ok()
    }

    /// The bounds may have changed since the group's value was checked.
    fn resolve(&self, own: &Configs) -> Duration {
        Duration::from_millis(self.asked(own).unwrap_or(self.default).clamp(*self.bounds.start(), *self.bounds.end()))
    }
}

impl ConsumerGroupSettings {
    pub(crate) fn new(given: &Given) -> Result<Self, SettingsError> {
        let assignors =
            given.text("group.consumer.assignors").ok_or(SettingsError::Missing("group.consumer.assignors"))?;
        let policy = given.text("group.consumer.migration.policy");
        let settings = Self {
            enabled: given.text("group.coordinator.rebalance.protocols").is_some_and(|list| list.contains("consumer")),
            assignors: assignors.split(',').map(str::to_owned).collect(),
            max_size: given.value("group.consumer.max.size"),
            upgrade: matches!(policy, Some("bidirectional" | "upgrade")),
            downgrade: matches!(policy, Some("bidirectional" | "downgrade")),
            session_timeout: Bounded::new(given, SESSION_TIMEOUT)?,
            heartbeat_interval: Bounded::new(given, HEARTBEAT_INTERVAL)?,
            assignment_interval: Bounded::new(given, ASSIGNMENT_INTERVAL)?,
        };
        settings.check(&Configs::new()).map(|()| settings)
    }

    /// Checks a group's own settings together.
    pub fn check(&self, own: &Configs) -> Result<(), SettingsError> {
        for time in [&self.session_timeout, &self.heartbeat_interval, &self.assignment_interval] {
            time.asked(own).map_or(Ok(()), |millis| time.check(time.key.to_owned(), millis))?;
        }
        if self.heartbeat_interval.resolve(own) >= self.session_timeout.resolve(own) {
            return Err(SettingsError::Conflict {
                key: HEARTBEAT_INTERVAL,
                problem: "must be below the session timeout".into(),
            });
        }
        Ok(())
    }

    pub fn pace(&self, image: &MetadataImage, group: &str) -> Pace {
        let own = image.configs(&ConfigResource::group(group));
        Pace {
            session_timeout: self.session_timeout.resolve(own),
            heartbeat_interval: self.heartbeat_interval.resolve(own),
            assignment_interval: self.assignment_interval.resolve(own),
        }
    }
}
