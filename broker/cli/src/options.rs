//! The flags that say which cluster to reach, and as whom.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ottla_client::{Address, Security};
use ottla_settings::read_properties;

use crate::exit::Misuse;
use crate::{Cluster, units};

const BOOTSTRAP_SERVERS: &str = "bootstrap.servers";
/// Where `ottla dev` listens.
const LOCAL_SERVERS: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ClientOptions {
    /// Brokers to begin with [default: those of --config; without that, 127.0.0.1:9092]
    #[arg(short, long, global = true, env = "OTTLA_BOOTSTRAP_SERVER", value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// A Kafka client's properties file, for TLS and SASL
    #[arg(short, long, alias = "command-config", global = true, env = "OTTLA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A client property that wins over the file's
    #[arg(short = 'X', long = "property", global = true, value_name = "KEY=VALUE", value_parser = key_value)]
    properties: Vec<(String, String)>,
    /// How long to wait for an answer, and to keep trying
    #[arg(long, global = true, default_value = "20s", value_name = "DURATION", value_parser = units::parse_duration)]
    timeout: Duration,
}

impl ClientOptions {
    /// Connects to nothing yet.
    pub fn cluster(&self) -> Result<Cluster> {
        let mut properties = BTreeMap::new();
        if let Some(path) = &self.config {
            let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            properties.extend(read_properties(&file).with_context(|| path.display().to_string())?);
        }
        properties.extend(self.properties.iter().cloned());
        let servers = self.bootstrap_server.as_ref().or(properties.get(BOOTSTRAP_SERVERS));
        if let (Some(path), None) = (&self.config, servers) {
            // The file was meant for some cluster, and hardly for the one that happens to run here.
            bail!(Misuse(format!("{} has no {BOOTSTRAP_SERVERS}: add it, or pass --bootstrap-server", path.display())));
        }
        let bootstrap = addresses(servers.map_or(LOCAL_SERVERS, String::as_str)).context(BOOTSTRAP_SERVERS)?;
        Ok(Cluster::new(Security::from_properties(&properties)?, bootstrap, self.timeout))
    }
}

/// Kafka's clients allow a protocol before each address, and take no notice of it.
fn addresses(list: &str) -> Result<Vec<Address>> {
    let given = list.split(',').map(str::trim).filter(|address| !address.is_empty());
    let bare = given.map(|address| address.split_once("://").map_or(address, |(_, bare)| bare));
    let addresses = bare.map(str::parse).collect::<Result<Vec<_>, _>>()?;
    ensure!(!addresses.is_empty(), "it names no broker");
    Ok(addresses)
}

pub(crate) fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
