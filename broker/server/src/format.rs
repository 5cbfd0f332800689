//! `ottla format`, with the flags of `kafka-storage.sh format`.

use std::path::PathBuf;

use anyhow::Result;
use ottla_log::OsDisk;
use ottla_node::storage::{self, FormatOptions, InitialVoters};

use crate::{host, serve};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The same for every node of a cluster, and for no other cluster
    #[arg(short = 't', long, allow_hyphen_values = true)]
    cluster_id: String,
    /// The node's server.properties
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// Begin a dynamic quorum with this controller as its only voter
    #[arg(short, long, group = "voters")]
    standalone: bool,
    /// Begin a dynamic quorum with these voters
    #[arg(short = 'I', long, group = "voters", value_name = "ID@HOST:PORT:DIRECTORY_ID,...")]
    initial_controllers: Option<String>,
    /// Join a dynamic quorum that others have begun
    #[arg(short = 'N', long, group = "voters")]
    no_initial_controllers: bool,
    /// Leave directories that are formatted as they are
    #[arg(short = 'g', long)]
    ignore_formatted: bool,
    /// The Kafka release whose feature levels to start with [default: the newest supported]
    #[arg(short, long, value_name = "VERSION")]
    release_version: Option<String>,
    /// A feature level that wins over the release's
    #[arg(short, long = "feature", value_name = "NAME=LEVEL")]
    features: Vec<String>,
    /// A user that the cluster starts with; give the same to every controller
    #[arg(short = 'S', long = "add-scram", value_name = "SCRAM-SHA-512=[name=NAME,password=PASSWORD]")]
    scram: Vec<String>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let (settings, _) = serve::read_settings(&args.config, &[])?;
    let initial_voters = match args.initial_controllers {
        Some(list) => InitialVoters::Listed(list),
        None if args.standalone => InitialVoters::Standalone,
        None if args.no_initial_controllers => InitialVoters::Elsewhere,
        None => InitialVoters::Unspecified,
    };
    let Args { cluster_id, ignore_formatted, release_version, features, scram, .. } = args;
    let options = FormatOptions { cluster_id, initial_voters, ignore_formatted, release_version, features, scram };
    let formatted = storage::format(&OsDisk, &settings, options, &mut host::random)?;
    if formatted.directories.is_empty() {
        println!("All directories are formatted already.");
    }
    for directory in formatted.directories {
        println!("Formatted {} with metadata.version {}.", directory.display(), formatted.metadata_version);
    }
    Ok(())
}
