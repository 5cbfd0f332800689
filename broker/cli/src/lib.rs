//! The commands that look at a cluster and change it, and its status page.
//!
//! They use Kafka's public APIs and files alone, so they work on Apache Kafka too. Whatever a cluster or a file says
//! reaches a terminal only through [`printable`].

mod cluster;
mod commands;
mod exit;
mod health;
mod lag;
mod migration;
mod options;
mod output;
mod page;
mod position;
mod records;
mod terminal;
mod units;

pub use cluster::Cluster;
pub use commands::{Command, run};
pub use exit::{Exit, report_failure};
pub use migration::{read_settings, refuse_obstacles};
pub use options::ClientOptions;
pub use page::StatusPage;
pub use terminal::{printable, printable_json};
