//! The `ottla` binary: a node on real sockets, disks and threads, and the commands around it.

mod capacity;
mod dev;
mod format;
mod host;
mod logging;
mod metrics;
mod probes;
mod process;
mod quorum;
mod serve;
mod sockets;
mod status_page;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use ottla_cli::Exit;

/// Kafka, in Rust.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a local cluster for development
    Dev(Logged<dev::Args>),
    #[command(flatten)]
    Client(ottla_cli::Command),
    /// Serve a read-only page of a cluster's state
    StatusPage(status_page::Args),
    /// Prepare a node's directories
    Format(format::Args),
    /// Run a node; SIGTERM is a controlled shutdown
    Serve(Logged<serve::Args>),
    /// Recover from a lost majority of controllers
    Quorum(Logged<quorum::Args>),
    /// Print a shell's completions for this program
    Completions { shell: Shell },
}

#[derive(clap::Args)]
#[group(skip)]
struct Logged<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    logging: logging::Args,
}

impl<A: clap::Args> Logged<A> {
    fn start(self, is_dev: bool) -> A {
        self.logging.start(is_dev);
        self.args
    }
}

fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    capacity::return_large_buffers();
    run(Cli::parse().command).unwrap_or_else(|error| ottla_cli::report_failure(&error)).into()
}

fn run(command: Command) -> Result<Exit> {
    match command {
        Command::Client(command) => return ottla_cli::run(command),
        Command::Dev(logged) => dev::run(logged.start(true))?,
        Command::StatusPage(args) => status_page::run(args)?,
        Command::Format(args) => format::run(args)?,
        Command::Serve(logged) => serve::run(logged.start(false))?,
        Command::Quorum(logged) => quorum::run(logged.start(false).command)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "ottla", &mut script);
            std::io::stdout().write_all(&script)?;
        }
    }
    Ok(Exit::Done)
}

#[test]
fn no_two_flags_of_a_command_clash() {
    Cli::command().debug_assert();
}
