//! `ottla quorum`: what is done on a node's own disk when the controllers have lost their majority.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use ottla_log::OsDisk;
use ottla_node::storage::recovery::{self, LogEnd};

use crate::{host, serve};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print where a node's metadata log ends, as EPOCH:OFFSET; the node may be running
    LogEnd {
        /// The node's server.properties
        file: PathBuf,
    },
    /// Make a stopped controller the only voter; the lost controllers must never start on their old disks again
    Recover {
        /// The controller's server.properties
        file: PathBuf,
        /// The greatest that `log-end` prints for any surviving node, brokers included; a damaged log is cut there
        #[arg(long, value_name = "EPOCH:OFFSET")]
        log_end: LogEnd,
    },
}

pub(crate) fn run(command: Command) -> Result<()> {
    let (Command::LogEnd { file } | Command::Recover { file, .. }) = &command;
    let (settings, _) = serve::read_settings(file, &[])?;
    match command {
        Command::LogEnd { .. } => println!("{}", recovery::log_end(&OsDisk, &settings)?),
        Command::Recover { log_end, .. } => {
            recovery::recover(Arc::new(OsDisk), &settings, log_end, host::wall_clock())?;
            println!("Node {} is now the only voter. Start it, and add the others with blank disks.", settings.node_id);
        }
    }
    Ok(())
}
