//! A broker, a controller or both: the cores wired to a [`Host`], with one file for each API.

mod admin;
mod admission;
mod api_versions;
mod call;
mod connection;
mod controller;
mod controller_channel;
mod dns_prefetch;
mod door;
mod env;
mod groups;
mod health;
mod hosting;
mod lifecycle;
mod logger;
pub mod metrics;
mod node;
mod peers;
mod ports;
mod producer_ids;
mod quorum;
mod refusal;
mod rejected_batches;
mod replicas;
mod reply;
mod security;
mod services;
pub mod storage;
#[cfg(test)]
mod testing;
mod transactions;
mod watchdog;

pub use env::{Env, Host, Lane};
pub use health::{Gauges, NotReady};
pub use node::{Node, StartError};
pub use ports::{Acceptor, Ports, Socket, copying};
pub use replicas::ReplicaView;
pub use replicas::space::compute_reserve_bytes;
pub use reply::Part;
