//! Who a client is and what it may do: TLS settings, SASL, principals, the authorizer and quotas.
//!
//! Nothing here knows a socket or a task. No error, log line or `Debug` form holds a secret.

pub mod audit;
mod authorizer;
mod bucket;
mod jaas;
mod names;
pub mod oauth;
mod properties;
mod quotas;
pub mod sasl;
pub mod scram;
mod stores;
mod tls;
mod trust;
mod unsigned;

pub use authorizer::{Authorizer, Principal, Resource, Subject};
pub use bucket::Bucket;
pub use names::NameRules;
pub use ottla_metadata::acls::Operation;
pub use properties::{ConfigError, Properties};
pub use quotas::{Buckets, SharedBucket};
pub use stores::Stores;
pub use tls::Tls;
