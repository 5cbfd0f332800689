//! A file for each command.

mod acl;
mod cluster;
mod config;
mod consume;
mod group;
mod log;
mod migrate;
mod produce;
mod reassign;
mod topic;
mod user;

use anyhow::Result;

use crate::output::{Format, Report};
use crate::{ClientOptions, Cluster, Exit};

/// Opaque, so that each command's arguments stay its own business.
#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    #[expect(private_interfaces)]
    Any(Commands),
}

#[derive(clap::Subcommand)]
enum Commands {
    /// List, describe, create, grow and delete topics
    Topic(Family<topic::Command>),
    /// Write a record for each line of input
    Produce(Remote<produce::Args>),
    /// Print a topic's records
    Consume(Remote<consume::Args>),
    /// See consumer groups and their lag, and reset their offsets
    Group(Family<group::Command>),
    /// See a cluster's health, its nodes and its quorum
    Cluster(Family<cluster::Command>),
    /// Move replicas and leadership between brokers
    Reassign(Family<reassign::Command>),
    /// See and change the settings of topics, nodes, groups and loggers
    Config(Family<config::Command>),
    /// See and change who may do what
    Acl(Family<acl::Command>),
    /// See and change SCRAM users
    User(Family<user::Command>),
    /// Read and check the files of a log
    Log(Local<Subcommands<log::Command>>),
    /// Prepare a move from Apache Kafka
    Migrate(Family<migrate::Command>),
}

/// Commands under one name, which talk to a cluster.
type Family<C> = Remote<Subcommands<C>>;

#[derive(clap::Args)]
struct Subcommands<C: clap::Subcommand> {
    #[command(subcommand)]
    command: C,
}

#[derive(clap::Args)]
struct Local<A: clap::Args> {
    #[command(flatten)]
    args: A,
    /// Tables are for people, and JSON for scripts
    #[arg(short, long, global = true, value_enum, default_value = "table", value_name = "FORMAT", display_order = 100)]
    output: Format,
}

#[derive(clap::Args)]
struct Remote<A: clap::Args> {
    #[command(flatten)]
    local: Local<A>,
    #[command(flatten)]
    client: ClientOptions,
}

impl<C: clap::Subcommand> Family<C> {
    async fn run(self, run: impl AsyncFnOnce(C, &Cluster) -> Result<Report>) -> Result<Exit> {
        Ok(run(self.local.args.command, &self.client.cluster()?).await?.print(self.local.output)?)
    }
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Command::Any(command): Command) -> Result<Exit> {
    match command {
        Commands::Topic(family) => family.run(topic::run).await,
        Commands::Produce(Remote { local, client }) => {
            Ok(produce::run(local.args, &client.cluster()?).await?.print(local.output)?)
        }
        Commands::Consume(Remote { local, client }) => consume::run(local.args, &client.cluster()?, local.output).await,
        Commands::Group(family) => family.run(group::run).await,
        Commands::Cluster(family) => family.run(cluster::run).await,
        Commands::Reassign(family) => family.run(reassign::run).await,
        Commands::Config(family) => family.run(config::run).await,
        Commands::Acl(family) => family.run(acl::run).await,
        Commands::User(family) => family.run(user::run).await,
        Commands::Migrate(Remote { local, client }) => {
            Ok(migrate::run(local.args.command, &client).await?.print(local.output)?)
        }
        Commands::Log(Local { args, output }) => log::run(args.command, output),
    }
}
