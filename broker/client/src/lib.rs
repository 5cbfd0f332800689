//! An asynchronous connection to a Kafka node, for peers, the command line and the operator.
//!
//! It reaches sockets only through [`Network`], so the simulator can stand in for them.

pub mod admin;
mod connection;
mod frames;
pub mod issuer;
mod login;
mod network;
mod read_ahead;
mod resolver;
mod security;

pub use connection::{ClientError, Connection};
pub use frames::{FrameError, Frames};
pub use network::{BoxFuture, Network, Stream, Tcp};
pub use ottla_protocol::Address;
pub use ottla_security::ConfigError;
pub use read_ahead::ReadAhead;
pub use security::Security;
