//! `ottla cluster`.

use anyhow::Result;
use ottla_client::Connection;
use ottla_client::admin::QuorumReplica;
use ottla_protocol::DirectoryId;
use tokio::time::{Instant, sleep};

use crate::Cluster;
use crate::cluster::RETRY_PAUSE;
use crate::health::{Survey, is_lagging, verdict};
use crate::output::{Cell, Report, Table, Tone, row};

/// Enough to show a pattern on one screen. `ottla topic describe` has the rest.
const AILING_SHOWN_MAX: usize = 20;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Say what is wrong; exits with 4 if anything is
    Health {
        /// Wait until nothing is, for as long as --timeout
        #[arg(short, long)]
        wait: bool,
    },
    /// List the brokers, with their load and their disks
    Nodes,
    /// Show the controllers' quorum, and who follows it
    Quorum,
}

pub(super) async fn run(command: Command, cluster: &Cluster) -> Result<Report> {
    match command {
        Command::Health { wait } => Ok(health(&survey(cluster, wait).await?)),
        Command::Nodes => Ok(nodes(&survey(cluster, false).await?)),
        Command::Quorum => quorum(cluster).await,
    }
}

async fn survey(cluster: &Cluster, until_healthy: bool) -> Result<Survey> {
    let deadline = Instant::now() + cluster.timeout;
    loop {
        let survey = cluster.retry(async || Survey::take(cluster).await).await;
        if !until_healthy || Instant::now() >= deadline || survey.as_ref().is_ok_and(|it| it.problems().is_empty()) {
            return survey;
        }
        sleep(RETRY_PAUSE).await;
    }
}

fn health(survey: &Survey) -> Report {
    let (problems, brokers) = (survey.problems(), &survey.description.nodes);
    let (state, tone) = verdict(&problems);
    let mut ailing: Vec<_> = survey.ailing.0.iter().collect();
    ailing.sort_by_key(|(_, condition)| std::cmp::Reverse(**condition));
    let ailing = ailing.into_iter().take(AILING_SHOWN_MAX).filter_map(|(name, &condition)| {
        let partition = survey.metadata.partition(name)?;
        Some(row![&*name.topic, name.index, partition.leader, &partition.replicas, &partition.isr, condition])
    });
    let listed = problems.iter().map(|problem| row![Cell::from(&problem.text).toned(problem.tone)]);
    Report::default()
        .field("cluster", &survey.description.id)
        .field("state", Cell::from(state).toned(tone))
        .field("controller", survey.quorum.as_ref().ok().map(|quorum| quorum.leader))
        .field("brokers", brokers.len())
        .field("brokers_up", survey.brokers_up())
        .field("partitions", survey.metadata.partitions().count())
        .field("not_in_sync", survey.ailing.0.len())
        .table("problems", Table::new(&["problem"], listed))
        .table("worst_partitions", Table::new(&["topic", "partition", "leader", "replicas", "isr", "state"], ailing))
        .with_findings(!problems.is_empty())
}

fn nodes(survey: &Survey) -> Report {
    let rows = survey.description.nodes.iter().map(|broker| {
        let ((state, tone), (leads, holds)) = (survey.state_of(broker), survey.load_of(broker.id));
        let (used, free) = (survey.used_bytes(broker.id), survey.free_bytes(broker.id));
        let (state, used, free) = (Cell::from(state).toned(tone), used.map(Cell::bytes), free.map(Cell::bytes));
        row![broker.id, broker.address.to_string(), broker.rack.as_ref(), state, leads, holds, used, free]
    });
    Table::new(&["node", "address", "rack", "state", "leaders", "replicas", "used_bytes", "free_bytes"], rows).into()
}

async fn quorum(cluster: &Cluster) -> Result<Report> {
    let quorum = cluster.ask(Connection::describe_quorum).await?;
    let row = |replica: &QuorumReplica, role: &str| {
        let role = if replica.id == quorum.leader { "leader" } else { role };
        let behind = replica.log_end.map(|end| (quorum.high_watermark - end).max(0));
        let lag = Cell::from(replica.lag).toned(if is_lagging(replica) { Tone::Warning } else { Tone::Plain });
        let address = replica.address.as_ref().map(ToString::to_string);
        let directory = DirectoryId::from_wire(replica.directory.0).map(|id| id.to_string());
        row![replica.id, role, address, directory, replica.log_end, behind, lag]
    };
    let voters = quorum.voters.iter().map(|voter| row(voter, "voter"));
    let rows = voters.chain(quorum.observers.iter().map(|observer| row(observer, "observer")));
    Ok(Report::default()
        .field("leader", quorum.leader)
        .field("epoch", quorum.epoch.0)
        .field("high_watermark", quorum.high_watermark)
        .table("replicas", Table::new(&["node", "role", "address", "directory", "log_end", "behind", "lag_ms"], rows)))
}
