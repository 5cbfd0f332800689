//! The node that ships, on a seeded clock, network and disk.
//!
//! Every task of every node and client runs on one thread, in an order that the seed picks, so a seed replays exactly.
//! After each step the [`safety`] rules are checked against the node that took it. A broken rule is a panic.

mod admin;
mod chaos;
mod client;
mod damage;
mod dice;
mod disks;
mod executor;
mod machine;
mod network;
mod safety;
mod sim;
mod transactions;
mod workload;

pub use chaos::chaos;
pub use client::{Acks, Client, Failure, Shown};
pub use damage::{Damage, list_files};
pub use disks::MOUNTS;
pub use sim::{Plan, Sim};
pub use workload::Workload;
