//! `ottla reassign`.

mod execute;
mod plan;

use std::path::PathBuf;

use anyhow::Result;
use ottla_client::Connection;
use ottla_client::admin::{Election, Move, Outcome};
use ottla_protocol::{ErrorCode, NodeId, TopicPartition};

use self::execute::Manner;
use self::plan::Layout;
use crate::cluster::all_succeeded;
use crate::output::{Cell, Report, Table, row};
use crate::position::select;
use crate::terminal::Consent;
use crate::{Cluster, units};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Put a topic's partitions on these brokers
    Move {
        topic: String,
        /// [default: all]
        #[arg(short, long = "partition", value_delimiter = ',', value_name = "INDEX,...")]
        partitions: Vec<i32>,
        /// The preferred leader first
        #[arg(long, required = true, value_delimiter = ',', value_name = "BROKER,...")]
        to: Vec<i32>,
        #[command(flatten)]
        manner: Manner,
    },
    /// Even out replicas, bytes and leaders over brokers and racks
    Balance {
        /// How far from the mean a broker may stay
        #[arg(long, default_value_t = 10, value_name = "PERCENT")]
        tolerance: u32,
        #[command(flatten)]
        manner: Manner,
    },
    /// Move every replica off these brokers, and nothing else
    Drain {
        #[arg(required = true, value_delimiter = ',')]
        brokers: Vec<i32>,
        #[command(flatten)]
        manner: Manner,
    },
    /// Carry out a plan in the JSON of kafka-reassign-partitions
    Apply {
        file: PathBuf,
        #[command(flatten)]
        manner: Manner,
    },
    /// List the moves under way
    #[command(alias = "ls")]
    List,
    /// Cancel the moves under way, and drop what they have copied
    Cancel {
        /// [default: all]
        topic: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Give partitions to their preferred leaders
    Elect {
        /// [default: all]
        topic: Option<String>,
        /// Give those with no leader to any running replica instead, and lose the records that it lacks
        #[arg(long)]
        unclean: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) async fn run(command: Command, cluster: &Cluster) -> Result<Report> {
    let ids = |ids: Vec<i32>| ids.into_iter().map(NodeId).collect::<Vec<_>>();
    let layout = Layout::learn(cluster);
    let (steps, manner) = match command {
        Command::List => return list(cluster).await,
        Command::Cancel { topic, consent } => return cancel(cluster, topic, &consent).await,
        Command::Elect { topic, unclean, consent } => return elect(cluster, topic, unclean, &consent).await,
        Command::Move { topic, partitions, to, manner } => {
            let (partitions, to) = (select(&cluster.topic(&topic).await?, &topic, &partitions)?, ids(to));
            (layout.await?.steps(partitions.into_iter().map(|partition| (partition, to.clone())))?, manner)
        }
        Command::Balance { tolerance, manner } => (layout.await?.balance(tolerance)?, manner),
        Command::Drain { brokers, manner } => (layout.await?.drain(&ids(brokers))?, manner),
        Command::Apply { file, manner } => {
            let targets = plan::read(&file)?;
            (layout.await?.steps(targets)?, manner)
        }
    };
    execute::run(cluster, &steps, manner).await
}

async fn list(cluster: &Cluster) -> Result<Report> {
    let mut moves = cluster.ask(Connection::reassignments).await?;
    moves.sort_by(|a, b| a.partition.cmp(&b.partition));
    let rows =
        moves.iter().map(|it| row![&*it.partition.topic, it.partition.index, &it.replicas, &it.adding, &it.removing]);
    Ok(Table::new(&["topic", "partition", "replicas", "adding", "removing"], rows).into())
}

async fn cancel(cluster: &Cluster, topic: Option<String>, consent: &Consent) -> Result<Report> {
    let moving = cluster.ask(Connection::reassignments).await?.into_iter().map(|ongoing| ongoing.partition);
    let doomed: Vec<_> = moving.filter(|it| topic.as_ref().is_none_or(|topic| **topic == *it.topic)).collect();
    let count = units::count(doomed.len(), "move");
    if !doomed.is_empty() {
        consent.ask(&format!("Cancel {count}?"))?;
        cancel_moves(cluster, &doomed).await?;
    }
    Ok(Report::saying(format!("Cancelled {count}.")).field("cancelled", names(&doomed)))
}

/// One that has ended meanwhile is no failure.
async fn cancel_moves(cluster: &Cluster, partitions: &[TopicPartition]) -> Result<()> {
    let moves: Vec<_> = partitions.iter().map(|it| Move { partition: it.clone(), replicas: None }).collect();
    let outcomes = cluster.ask(async |broker| broker.reassign(&moves, true).await).await?;
    all_succeeded(partitions, excusing(ErrorCode::NoReassignmentInProgress, outcomes))
}

async fn elect(cluster: &Cluster, topic: Option<String>, unclean: bool, consent: &Consent) -> Result<Report> {
    let metadata = cluster.metadata(topic.as_ref().map(std::slice::from_ref)).await?;
    let due = metadata.partitions().filter(|(_, it)| match it.replicas.first() {
        _ if unclean => it.leader.is_none(),
        preferred => preferred.is_some_and(|id| it.leader != Some(*id) && it.isr.contains(id)),
    });
    let due: Vec<_> = due.map(|(name, _)| name).collect();
    let count = units::count(due.len(), "partition");
    if !due.is_empty() {
        if unclean {
            consent.ask(&format!("Elect a leader for {count}, though it may lack acknowledged records?"))?;
        }
        let election = if unclean { Election::Unclean } else { Election::Preferred };
        let outcomes = cluster.ask(async |broker| broker.elect_leaders(election, &due).await).await?;
        all_succeeded(&due, excusing(ErrorCode::ElectionNotNeeded, outcomes))?;
    }
    Ok(Report::saying(format!("Elected leaders for {count}.")).field("elected", names(&due)))
}

fn excusing(code: ErrorCode, outcomes: Vec<Outcome>) -> Vec<Outcome> {
    outcomes
        .into_iter()
        .map(|it| it.or_else(|error| if error.code() == Some(code) { Ok(()) } else { Err(error) }))
        .collect()
}

fn names(partitions: &[TopicPartition]) -> Cell {
    Cell::list(partitions.iter().map(ToString::to_string))
}
