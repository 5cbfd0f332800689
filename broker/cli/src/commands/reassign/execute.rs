//! Carries out a plan, and stays with it to its end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, bail};
use ottla_client::Connection;
use ottla_client::admin::{ConfigEdit, Move, Resource};
use ottla_protocol::NodeId;
use tokio::time::sleep;

use super::cancel_moves;
use super::plan::Step;
use crate::cluster::{Pending, all_succeeded};
use crate::commands::config;
use crate::output::{Cell, Report, Table, row};
use crate::terminal::{Consent, Interruption, bytes_bar, note};
use crate::{Cluster, units};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(in crate::commands) struct Manner {
    /// Only show the moves
    #[arg(long)]
    dry_run: bool,
    /// The most that a broker sends or receives for them in a second, such as 50MiB
    #[arg(long, value_name = "BYTES", value_parser = units::parse_bytes)]
    throttle: Option<u64>,
    /// Return once they have begun. Otherwise Ctrl-C cancels those that have not ended
    #[arg(long, conflicts_with = "throttle")]
    detach: bool,
    #[command(flatten)]
    consent: Consent,
}

pub(super) async fn run(cluster: &Cluster, steps: &[Step], manner: Manner) -> Result<Report> {
    let rows = steps
        .iter()
        .map(|it| row![&*it.partition.topic, it.partition.index, &it.from, &it.to, Cell::bytes(it.bytes_to_copy())]);
    let table = Table::new(&["topic", "partition", "from", "to", "copy_bytes"], rows);
    if steps.is_empty() {
        return Ok(Report::saying("Nothing needs to move.".to_owned()).table("", table));
    } else if manner.dry_run {
        return Ok(table.into());
    }
    let (count, bytes) =
        (units::count(steps.len(), "partition"), units::bytes(steps.iter().map(Step::bytes_to_copy).sum()));
    manner.consent.ask_about(&table, &format!("Move {count}, copying {bytes}?"))?;
    if manner.detach {
        begin(cluster, steps).await?;
        return Ok(Report::saying(format!("Began to move {count}.")).table("", table));
    }

    let (mut interruption, mut undo) = (Interruption::listen()?, Vec::new());
    let moved = async {
        let running = cluster.metadata(Some(&[])).await?.brokers.into_keys().collect();
        for edit in manner.throttle.map(|rate| throttle(steps, &running, rate)).unwrap_or_default() {
            undo.push(undoing(cluster, &edit).await?);
            config::edit(cluster, edit).await?;
        }
        // Those that began are not left to run unthrottled and unwatched because others were refused.
        let outcome = async {
            begin(cluster, steps).await?;
            tokio::select! {
                ended = watch(cluster, steps) => ended,
                () = interruption.comes() => bail!("interrupted"),
            }
        };
        let Err(cause) = outcome.await else { return Ok(()) };
        let partitions: Vec<_> = steps.iter().map(|step| step.partition.clone()).collect();
        let cancelled = cancel_moves(cluster, &partitions).await;
        Err(cause
            .context(cancelled.map_or("moves may still be under way", |()| "cancelled the moves that had not ended")))
    };
    let moved = moved.await;
    for edit in undo {
        if let Err(error) = cluster.retry(async || config::edit(cluster, edit.clone()).await).await {
            note(format!("warning: a throttle is still set: {error:#}"));
        }
    }
    moved.map(|()| Report::saying(format!("Moved {count}.")).table("", table))
}

async fn begin(cluster: &Cluster, steps: &[Step]) -> Result<()> {
    let moves: Vec<_> =
        steps.iter().map(|it| Move { partition: it.partition.clone(), replicas: Some(it.to.clone()) }).collect();
    let outcomes = cluster.ask(async |broker| broker.reassign(&moves, true).await).await?;
    all_succeeded(steps.iter().map(|step| &step.partition), outcomes)
}

async fn watch(cluster: &Cluster, steps: &[Step]) -> Result<()> {
    let bar = bytes_bar(steps.iter().map(Step::bytes_to_copy).sum());
    loop {
        sleep(POLL).await;
        let moving: BTreeSet<_> =
            cluster.ask(Connection::reassignments).await?.into_iter().map(|it| it.partition).collect();
        let left = steps.iter().filter(|step| moving.contains(&step.partition)).count();
        let metadata = cluster.metadata(None).await?;
        if left == 0 {
            return cluster.retry(async || arrived(cluster, steps).await).await;
        }
        let mut sizes = BTreeMap::new();
        for (id, dirs) in cluster.log_dirs(&metadata).await {
            let replicas = dirs.into_iter().flatten().flat_map(|dir| dir.replicas);
            sizes.extend(replicas.map(|(partition, bytes)| ((id, partition), bytes)));
        }
        let copied = |step: &Step, id| sizes.get(&(id, step.partition.clone())).map_or(0, |&it| step.bytes.min(it));
        bar.set_position(steps.iter().flat_map(|step| step.newcomers().map(|id| copied(step, id))).sum());
        bar.set_message(format!("{} to go", units::count(left, "partition")));
    }
}

/// A move also ends when somebody cancels it. But a broker may just be slow to show it, so this is worth repeating.
async fn arrived(cluster: &Cluster, steps: &[Step]) -> Result<()> {
    let metadata = cluster.metadata_once(None).await?;
    let is_astray = |step: &&Step| metadata.partition(&step.partition).is_some_and(|it| it.replicas != step.to);
    let Some(Step { partition, to, .. }) = steps.iter().find(is_astray) else { return Ok(()) };
    Err(Pending(format!("{partition} is not on {}: its move was cancelled or replaced", units::list(to, ","))).into())
}

/// The rate on each broker that takes part, and on each topic the replicas that it holds for.
fn throttle(steps: &[Step], running: &BTreeSet<NodeId>, rate: u64) -> Vec<ConfigEdit> {
    let (mut brokers, mut topics) = (BTreeSet::<NodeId>::new(), BTreeMap::<_, [Vec<String>; 2]>::new());
    for step in steps.iter().filter(|step| step.newcomers().next().is_some()) {
        let [senders, receivers] = topics.entry(step.partition.topic.to_string()).or_default();
        let replica = |id| format!("{}:{id}", step.partition.index);
        senders.extend(step.from.iter().copied().map(replica));
        receivers.extend(step.newcomers().map(replica));
        brokers.extend(step.from.iter().chain(&step.to));
    }
    let edit = |resource, what: &str, values: [String; 2]| {
        let keys = ["leader", "follower"].map(|side| format!("{side}.replication.throttled.{what}"));
        ConfigEdit { resource, values: keys.into_iter().zip(values.map(Some)).collect() }
    };
    let rates =
        brokers.intersection(running).map(|&id| edit(Resource::Node(id), "rate", [rate.to_string(), rate.to_string()]));
    let replicas =
        topics.into_iter().map(|(topic, ends)| edit(Resource::Topic(topic), "replicas", ends.map(|it| it.join(","))));
    rates.chain(replicas).collect()
}

/// The edit that puts back what `edit` is about to replace.
async fn undoing(cluster: &Cluster, edit: &ConfigEdit) -> Result<ConfigEdit> {
    let keys: Vec<_> = edit.values.iter().map(|(key, _)| key.as_str()).collect();
    let found = config::settings(cluster, &edit.resource, &keys).await?;
    let own = |key| found.iter().find(|it| it.name == key && it.source == edit.resource.own_source())?.value.clone();
    Ok(ConfigEdit {
        resource: edit.resource.clone(),
        values: keys.iter().map(|&key| (key.to_owned(), own(key))).collect(),
    })
}
