//! `ottla dev`: a whole cluster in one process, on loopback.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::try_join_all;
use ottla_cli::Cluster;
use ottla_client::Security;
use ottla_log::OsDisk;
use ottla_node::storage::{self, FormatOptions};
use ottla_protocol::{Address, TopicId};
use ottla_settings::NodeSettings;

use crate::{host, serve, sockets, status_page};

const LOOPBACK: &str = "127.0.0.1";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many nodes, each a broker and a controller
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=9))]
    nodes: u16,
    /// The first broker's port. The other brokers take the next, then the controllers, then the status page
    #[arg(long, default_value_t = 9092, value_parser = clap::value_parser!(u16).range(1..=65000))]
    port: u16,
    /// Where the data is kept from run to run
    #[arg(long, default_value = "ottla-data")]
    dir: PathBuf,
    /// A setting for every node
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> Result<()> {
    let stop = serve::stop_signal()?.shared();
    let cluster_id = args.cluster_id()?;
    let all = (1..=args.nodes).map(|id| args.settings(id)).collect::<Result<Vec<_>>>()?;
    for settings in &all {
        let options = FormatOptions { cluster_id: cluster_id.clone(), ignore_formatted: true, ..Default::default() };
        storage::format(&OsDisk, settings, options, &mut host::random)?;
    }
    let nodes = try_join_all(all.into_iter().map(serve::open)).await?;
    let announce = async {
        while nodes.iter().any(|(node, _)| node.readiness().is_err()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let brokers: Vec<_> = (1..=args.nodes).map(|id| args.broker_address(id)).collect();
        // The page is not worth failing for, so any port will do if its own is taken.
        let page = sockets::listen(&args.page_address()).or_else(|_| sockets::listen(&Address::new(LOOPBACK, 0)))?;
        println!("Ottla is running, with its data in {}. Ctrl-C stops it.\n", args.dir.display());
        println!("  bootstrap.servers={}", brokers.iter().map(Address::to_string).collect::<Vec<_>>().join(","));
        println!("  Status page: http://{}", page.local_addr()?);
        status_page::serve(page, Cluster::new(Security::default(), brokers, Duration::MAX)).await;
        Ok(())
    };
    tokio::select! {
        outcome = try_join_all(nodes.iter().map(|(node, _)| node.run(stop.clone()))) => Ok(outcome.map(drop)?),
        failure = announce => failure,
    }
}

impl Args {
    fn node_dir(&self, id: u16) -> PathBuf {
        self.dir.join(format!("node-{id}"))
    }

    fn broker_address(&self, id: u16) -> Address {
        Address::new(LOOPBACK, self.port + id - 1)
    }

    fn controller_address(&self, id: u16) -> Address {
        self.broker_address(self.nodes + id)
    }

    fn page_address(&self) -> Address {
        self.controller_address(self.nodes + 1)
    }

    /// The id of the cluster that is in the directory, or a new one.
    fn cluster_id(&self) -> Result<String> {
        let Some(id) = storage::read_cluster_id(&OsDisk, &self.node_dir(1))? else {
            return Ok(TopicId::from_random(host::random()).to_string());
        };
        // Another number of voters could elect one that lacks what the old ones agreed on.
        let found = (1..).take_while(|&id| self.node_dir(id).exists()).last().unwrap_or(0);
        let dir = self.dir.display();
        ensure!(found == self.nodes, "{dir} holds a cluster of {found}: pass --nodes {found}, or another --dir");
        Ok(id)
    }

    fn settings(&self, id: u16) -> Result<NodeSettings> {
        let voters: Vec<_> = (1..=self.nodes).map(|id| format!("{id}@{}", self.controller_address(id))).collect();
        let replicas = self.nodes.min(3);
        let dir = self.node_dir(id).into_os_string().into_string().ok().context("--dir is not valid UTF-8")?;
        let own = [
            format!("node.id={id}"),
            "process.roles=broker,controller".into(),
            format!("listeners=PLAINTEXT://{},CONTROLLER://{}", self.broker_address(id), self.controller_address(id)),
            "controller.listener.names=CONTROLLER".into(),
            format!("controller.quorum.voters={}", voters.join(",")),
            format!("log.dirs={dir}"),
            format!("default.replication.factor={replicas}"),
            format!("offsets.topic.replication.factor={replicas}"),
            format!("transaction.state.log.replication.factor={replicas}"),
            format!("transaction.state.log.min.isr={}", replicas / 2 + 1),
            format!("min.insync.replicas={}", replicas / 2 + 1),
            // Short, but not zero: kafka-python can lose its assignment if it joins before it knows its topics.
            "group.initial.rebalance.delay.ms=500".into(),
            // The nodes stop together, so there is nobody to hand over to.
            "controlled.shutdown.enable=false".into(),
        ];
        let (settings, warnings) = NodeSettings::parse(&[], &[&own[..], &self.overrides].concat())?;
        warnings.iter().filter(|_| id == 1).for_each(|warning| tracing::warn!("{warning}"));
        Ok(settings)
    }
}
