//! `ottla group`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use ottla_client::admin::{Group, Isolation};

use crate::cluster::only;
use crate::lag::{self, Offsets};
use crate::output::{Cell, Report, Table, row};
use crate::position::{Position, select};
use crate::terminal::Consent;
use crate::{Cluster, units};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List groups, with their lag
    #[command(alias = "ls")]
    List,
    /// Show a group's members, and its lag in each partition
    #[command(visible_alias = "lag")]
    Describe { group: String },
    /// Set where a group that has no members will go on
    Reset(Reset),
    /// Delete a group that has no members, and its offsets
    Delete {
        group: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Reset {
    group: String,
    /// start, end, an offset, +N to shift forward, -N for the last N, an age such as 15m, a time such as 2027-01-04T10:00:00Z, or @MILLISECONDS
    #[arg(long, value_name = "POSITION", allow_negative_numbers = true)]
    to: Position,
    /// [default: all that the group has offsets in]
    #[arg(short, long)]
    topic: Option<String>,
    /// Only these partitions of the topic
    #[arg(short, long = "partition", requires = "topic", value_delimiter = ',', value_name = "INDEX,...")]
    partitions: Vec<i32>,
    /// Only show the new offsets
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(command: Command, cluster: &Cluster) -> Result<Report> {
    match command {
        Command::List => list(cluster).await,
        Command::Describe { group } => describe(cluster, &group).await,
        Command::Reset(args) => reset(cluster, args).await,
        Command::Delete { group, consent } => {
            must_be_idle(&group, Some(&existing(cluster, &group).await?))?;
            consent.ask(&format!("Delete group {group}, with its offsets?"))?;
            cluster.at_coordinator(&group, async |coordinator| coordinator.delete_group(&group).await).await?;
            Ok(Report::saying(format!("Deleted group {group}.")).field("deleted", group))
        }
    }
}

async fn list(cluster: &Cluster) -> Result<Report> {
    let (metadata, groups) = cluster
        .retry(async || {
            let metadata = cluster.metadata_once(None).await?;
            let groups = lag::groups_by_broker(cluster, &metadata).await.into_iter().collect::<Result<Vec<_>>>()?;
            Ok((metadata, groups))
        })
        .await?;
    let groups: BTreeMap<_, _> = groups.iter().flatten().map(|group| (&group.listing.id, group)).collect();
    let ends = lag::ends(cluster, &metadata, groups.values().flat_map(|group| group.committed.keys())).await;
    let rows = groups.into_iter().map(|(id, group)| {
        let (topics, lag) = (Cell::list(lag::topics(&group.committed)), lag::total(&group.committed, &ends));
        row![id, &group.listing.kind, &group.listing.state, lag, topics]
    });
    Ok(Table::new(&["group", "protocol", "state", "lag", "topics"], rows).into())
}

async fn describe(cluster: &Cluster, id: &str) -> Result<Report> {
    let (group, committed) = (existing(cluster, id).await?, committed(cluster, id).await?);
    let owners = group.members.iter().flat_map(|member| member.partitions.iter().map(move |it| (it, member)));
    let owners: BTreeMap<_, _> = owners.collect();
    let partitions: BTreeSet<_> = committed.keys().chain(owners.keys().copied()).collect();
    let ends = lag::ends(cluster, &cluster.metadata(None).await?, partitions.iter().copied()).await;
    let partitions = partitions.into_iter().map(|it| {
        let (lag, owner) = (lag::of_partition(it, &committed, &ends), owners.get(it).map(|member| &member.id));
        row![&*it.topic, it.index, committed.get(it).copied(), ends.get(it).copied(), lag, owner]
    });
    let members = group.members.iter().map(|member| {
        row![&member.id, member.instance_id.as_ref(), &member.client_id, &member.host, member.partitions.len()]
    });
    Ok(Report::default()
        .field("group", id)
        .field("protocol", group.kind)
        .field("state", &group.state)
        .field("lag", lag::total(&committed, &ends))
        .table("partitions", Table::new(&["topic", "partition", "committed", "end", "lag", "member"], partitions))
        .table("members", Table::new(&["member", "instance", "client", "host", "partitions"], members)))
}

async fn reset(cluster: &Cluster, Reset { group, to, topic, partitions, dry_run, consent }: Reset) -> Result<Report> {
    let before = committed(cluster, &group).await?;
    let partitions = match &topic {
        Some(topic) => select(&cluster.topic(topic).await?, topic, &partitions)?,
        None => before.keys().cloned().collect(),
    };
    ensure!(!partitions.is_empty(), "group {group:?} has no offsets: name a --topic");
    if let (Position::Forward(count), Some(partition)) = (to, partitions.iter().find(|it| !before.contains_key(it))) {
        bail!("group {group:?} has no committed offset in {partition} to shift by +{count}");
    }
    let ranges = to.resolve_ranges(cluster, &partitions, &before, Isolation::Uncommitted).await?;
    let rows = ranges
        .iter()
        .map(|(it, range)| row![&*it.topic, it.index, before.get(it).copied(), range.start, range.end - range.start]);
    let table = Table::new(&["topic", "partition", "before", "after", "lag"], rows);
    if !dry_run {
        must_be_idle(&group, find(cluster, &group).await?.as_ref())?;
        consent.ask_about(&table, &format!("Move the offsets of group {group}?"))?;
        let after: Offsets = ranges.into_iter().map(|(partition, range)| (partition, range.start)).collect();
        commit(cluster, &group, &after).await?;
    }
    Ok(table.into())
}

pub(super) async fn find(cluster: &Cluster, id: &str) -> Result<Option<Group>> {
    cluster.at_coordinator(id, async |coordinator| coordinator.describe_group(id).await).await
}

async fn existing(cluster: &Cluster, id: &str) -> Result<Group> {
    find(cluster, id).await?.with_context(|| format!("there is no group {id:?}"))
}

pub(super) async fn committed(cluster: &Cluster, id: &str) -> Result<Offsets> {
    cluster.at_coordinator(id, async |coordinator| only(coordinator.committed_offsets(&[id.to_owned()]).await)).await
}

pub(super) async fn commit(cluster: &Cluster, id: &str, offsets: &Offsets) -> Result<()> {
    let commit = cluster.at_coordinator(id, async |coordinator| coordinator.commit_offsets(id, offsets).await);
    commit.await.with_context(|| format!("cannot commit the offsets of group {id:?}"))
}

/// The coordinator would refuse anyway, but with a code that does not say why.
pub(super) fn must_be_idle(id: &str, group: Option<&Group>) -> Result<()> {
    let members = group.map_or(0, |group| group.members.len());
    ensure!(members == 0, "group {id:?} has {}: stop its consumers first", units::count(members, "member"));
    Ok(())
}
