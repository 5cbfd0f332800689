//! Kafka's wire protocol: ids and offsets as types, framing, error codes and messages.
//!
//! Produce and Fetch are written by hand, because they must not copy records. Every other message comes from the
//! `kafka-protocol` crate. Nothing here knows a socket, a clock or a file.

mod address;
mod by_topic;
mod error;
pub mod fetch;
pub mod frame;
mod ids;
mod leader_hint;
mod metered;
pub mod produce;
pub mod schema;
mod security_protocol;
pub mod transaction;
pub mod wire;

pub use address::{Address, AddressError};
pub use by_topic::TopicKey;
pub use error::{ErrorCode, code_of, from_code};
pub use ids::*;
pub use kafka_protocol::messages::{self, ApiKey};
pub use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, StrBytes, VersionRange};
pub use leader_hint::LeaderHint;
pub use security_protocol::{SecurityProtocol, UnknownProtocol};

/// Copies text into the string type of the messages.
pub fn text(value: &str) -> StrBytes {
    StrBytes::from_string(value.to_owned())
}
