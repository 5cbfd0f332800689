//! `kubectl ottla`. It talks only to Kubernetes: it reads what the operator reports, and asks by annotations, so it
//! needs no way to the nodes and edits no spec that Git may own.

mod cluster;
mod proxy;
mod rebalance;
mod report;
mod restart;
mod staleness;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::cluster::Cluster;

/// Looks at and steers Ottla's clusters on Kubernetes.
#[derive(Parser)]
#[command(version, bin_name = "kubectl ottla")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The KafkaCluster [default: the only one in the namespace]
    #[arg(short, long, global = true)]
    cluster: Option<String>,
    /// [default: the context's]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// [default: the current one]
    #[arg(long, global = true)]
    context: Option<String>,
    /// [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Show the nodes, the quorum, the partitions' health and what the operator is doing
    Status,
    /// Have the operator restart nodes, one at a time when each can be spared
    Restart(restart::Args),
    /// Have the operator even the brokers out once, or show what that would move
    Rebalance(rebalance::Args),
    /// Gather resources, events and logs for support, with no secrets
    Report(report::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match proxy::rerun_with_normalized_variables().transpose() {
        Some(outcome) => outcome,
        None => run(cli).await.map(|()| ExitCode::SUCCESS),
    };
    match outcome {
        Ok(exit_code) => exit_code,
        Err(error) => {
            // The first cause says it all: Kubernetes' errors repeat theirs.
            let causes: Vec<_> = error.chain().take(2).map(ToString::to_string).collect();
            eprintln!("error: {}", printable(&causes.join(": ")));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, cluster, namespace, context, kubeconfig }: Cli) -> Result<()> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = match kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
        None => Config::infer().await.context("cannot find a Kubernetes to connect to")?,
    };
    let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
    let cluster = Cluster::find(Client::try_from(config)?, namespace, cluster).await?;
    let text = match command {
        Command::Status => status::run(&cluster).await?,
        Command::Restart(args) => restart::run(&cluster, args).await?,
        Command::Rebalance(args) => rebalance::run(&cluster, args).await?,
        Command::Report(args) => report::run(&cluster, args).await?,
    };
    // A reader that has had enough, as head does, is no failure.
    let _ = writeln!(std::io::stdout(), "{}", printable(&text));
    Ok(())
}

/// Messages quote what users and nodes wrote, which must not steer a terminal.
fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}
