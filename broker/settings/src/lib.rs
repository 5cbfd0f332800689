//! Kafka's node and topic settings.
//!
//! One table of definitions checks a `server.properties`, checks what admin clients send, answers DescribeConfigs and
//! writes the reference in `docs/configuration.md`. No setting is dropped in silence: one that has no effect here is
//! reported, and one that asks for something that we lack is refused.

mod check;
mod definition;
mod foreign;
mod group;
mod layers;
mod listeners;
mod live;
mod node;
mod node_table;
mod providers;
mod security;
mod security_table;
mod throttle;
mod topic;
mod topic_table;

pub use check::{SettingsError, Warning, check_dynamic_setting, check_node_setting, check_topic_setting, is_dynamic};
pub use definition::{Definition, Kind};
pub use group::{ConsumerGroupSettings, Pace};
pub use layers::{Described, Source, Value};
pub use listeners::Listener;
pub use node::{
    ConnectionLimits, ControllerSettings, Durability, GroupSettings, MetadataLogSettings, NodeSettings, QuorumSettings,
    ReplicationSettings, Roles, read_node_file, read_properties,
};
pub use providers::{Providers, is_provider_setting};
pub use security::AuthorizerSettings;
pub use throttle::{ThrottleRates, ThrottledReplicas};
pub use topic::{Compression, TimestampType, TopicSettings};

#[cfg(test)]
mod tests;
