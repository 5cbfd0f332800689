//! `ottla config`.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use ottla_client::Connection;
use ottla_client::admin::{ConfigEdit, Outcome, Resource, Role, Setting, Source};
use ottla_protocol::{ErrorCode, NodeId};

use crate::cluster::only;
use crate::options::key_value;
use crate::output::{Cell, Report, Table, row};
use crate::terminal::Consent;
use crate::{Cluster, units};

/// A change of these can make brokers delete records, or elect a replica that lacks some.
const DESTRUCTIVE: [&str; 4] = ["retention.ms", "retention.bytes", "cleanup.policy", "unclean.leader.election.enable"];

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show the settings that are not at their defaults, or those named
    Get {
        #[command(flatten)]
        of: Of,
        keys: Vec<String>,
        /// Include those at their defaults
        #[arg(short, long)]
        all: bool,
    },
    /// Change settings; asks first if records could be lost by it
    Set {
        #[command(flatten)]
        of: Of,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = key_value)]
        values: Vec<(String, String)>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Let settings fall back to their defaults; asks first if records could be lost by it
    Unset {
        #[command(flatten)]
        of: Of,
        #[arg(required = true)]
        keys: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Of {
    /// topic/NAME, group/ID, node/ID, logger/ID, or cluster for the defaults of all nodes
    resource: Named,
}

#[derive(Clone)]
struct Named(Resource);

impl FromStr for Named {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let node = |id: &str| id.parse().ok().and_then(NodeId::from_wire).ok_or("a node is named by its id");
        Ok(Self(match text.split_once('/') {
            None if text == "cluster" => Resource::Cluster,
            Some(("topic", name)) => Resource::Topic(name.to_owned()),
            Some(("group", id)) => Resource::Group(id.to_owned()),
            Some(("node" | "broker", id)) => Resource::Node(node(id)?),
            Some(("logger", id)) => Resource::Logger(node(id)?),
            _ => return Err("expected topic/NAME, group/ID, node/ID, logger/ID or cluster"),
        }))
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Resource::Topic(name) => write!(f, "topic/{name}"),
            Resource::Group(id) => write!(f, "group/{id}"),
            Resource::Node(id) => write!(f, "node/{id}"),
            Resource::Logger(id) => write!(f, "logger/{id}"),
            Resource::Cluster => f.write_str("cluster"),
        }
    }
}

pub(super) async fn run(command: Command, cluster: &Cluster) -> Result<Report> {
    match command {
        Command::Get { of: Of { resource }, keys, all } => {
            let keys: Vec<_> = keys.iter().map(String::as_str).collect();
            let found = settings(cluster, &resource.0, &keys).await.with_context(|| resource.to_string())?;
            if let Some(key) = keys.iter().find(|&key| !found.iter().any(|setting| setting.name == *key)) {
                anyhow::bail!("{resource} has no setting {key:?}");
            }
            Ok(table(found.iter().filter(|it| all || !keys.is_empty() || it.source != Source::Default)).into())
        }
        Command::Set { of, values, consent } => {
            let values = values.into_iter().map(|(key, value)| (key, Some(value))).collect();
            change(cluster, of.resource, values, &consent).await
        }
        Command::Unset { of, keys, consent } => {
            change(cluster, of.resource, keys.into_iter().map(|key| (key, None)).collect(), &consent).await
        }
    }
}

/// By name.
pub(super) async fn settings(cluster: &Cluster, resource: &Resource, keys: &[&str]) -> Result<Vec<Setting>> {
    let resources = std::slice::from_ref(resource);
    let mut settings =
        at_owner(cluster, resource, async |node| only(node.describe_configs(resources, keys).await)).await?;
    settings.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(settings)
}

pub(super) async fn edit(cluster: &Cluster, edit: ConfigEdit) -> Result<()> {
    let name = Named(edit.resource.clone());
    at_owner(cluster, &name.0, async |node| only(node.alter_configs(&[edit]).await))
        .await
        .with_context(|| name.to_string())
}

pub(super) fn table<'a>(settings: impl Iterator<Item = &'a Setting>) -> Table {
    let rows = settings.map(|setting| {
        let value = if setting.is_secret { Some("(secret)") } else { setting.value.as_deref() };
        row![&setting.name, value, format!("{:?}", setting.source).to_lowercase()]
    });
    Table::new(&["setting", "value", "source"], rows)
}

async fn change(
    cluster: &Cluster,
    name: Named,
    values: Vec<(String, Option<String>)>,
    consent: &Consent,
) -> Result<Report> {
    let keys: Vec<_> = values.iter().map(|(key, _)| key.clone()).collect();
    let is_destructive = |key: &&String| DESTRUCTIVE.contains(&key.strip_prefix("log.").unwrap_or(key));
    if let Some(key) = keys.iter().find(is_destructive) {
        consent.ask(&format!("Change {key} of {name}? Records may be lost by it."))?;
    }
    edit(cluster, ConfigEdit { resource: name.0.clone(), values }).await?;
    let report = Report::saying(format!("Changed {} of {name}.", units::list(&keys, ", ")));
    Ok(report.field("resource", name.to_string()).field("changed", Cell::list(keys)))
}

/// A node's own settings are its to show and check. Any broker will do for the rest.
async fn at_owner<T>(
    cluster: &Cluster,
    resource: &Resource,
    call: impl AsyncFnOnce(&mut Connection) -> Outcome<T>,
) -> Result<T> {
    let (Resource::Node(id) | Resource::Logger(id)) = resource else { return cluster.any(call).await };
    let described = cluster.ask(async |node| match node.describe_cluster(Role::Broker).await {
        Err(error) if error.code() == Some(ErrorCode::MismatchedEndpointType) => {
            node.describe_cluster(Role::Controller).await
        }
        brokers => brokers,
    });
    let owner = described.await?.nodes.into_iter().find(|node| node.id == *id);
    let owner = owner
        .context("no such node is known here; for a controller, pass a controller's address as --bootstrap-server")?;
    cluster.at(&owner.address, call).await
}
