//! `ottla migrate`.

use std::path::PathBuf;

use anyhow::Result;

use crate::output::{Report, Table, row};
use crate::{ClientOptions, migration};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List what would block a move from Apache Kafka, and what clears each; changes nothing, and exits with 4 if any
    Check {
        /// A node's server.properties, or a data directory [default: the running cluster]
        path: Option<PathBuf>,
        /// A setting that wins over the file's, as for serve
        #[arg(long = "override", value_name = "KEY=VALUE", requires = "path")]
        overrides: Vec<String>,
    },
}

pub(super) async fn run(Command::Check { path, overrides }: Command, client: &ClientOptions) -> Result<Report> {
    let obstacles = match path {
        None => migration::of_cluster(&client.cluster()?).await?,
        Some(dir) if dir.is_dir() => migration::of_directory(&dir)?,
        Some(file) => migration::of_node(&file, &overrides)?,
    };
    let report = if obstacles.is_empty() { Report::saying("Nothing is in the way.".into()) } else { Report::default() };
    let table = Table::new(&["obstacle", "remedy"], obstacles.iter().map(|it| row![&it.what, &it.remedy]));
    Ok(report.table("obstacles", table).with_findings(!obstacles.is_empty()))
}
