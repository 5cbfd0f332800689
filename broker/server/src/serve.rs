//! `ottla serve`: one node, from a `server.properties`.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use ottla_node::{Acceptor, Node, Ports, StartError};
use ottla_protocol::Address;
use ottla_settings::{Listener, NodeSettings};
use tokio::net::lookup_host;
use tokio::signal::unix::{SignalKind, signal};

use crate::host::{self, Threads};
use crate::sockets::{self, TcpPorts};
use crate::{capacity, probes};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A Kafka server.properties
    file: PathBuf,
    /// A setting that wins over the file's
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: Args) -> Result<()> {
    let stop = stop_signal()?;
    let (settings, warnings) = read_settings(&args.file, &args.overrides)?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = %settings.node_id, "starting");
    ottla_cli::refuse_obstacles(&settings)?;
    let (node, _threads) = open(settings).await?;
    node.run(stop).await?;
    tracing::info!("stopped");
    Ok(())
}

pub(crate) fn read_settings(file: &Path, overrides: &[String]) -> Result<(NodeSettings, Vec<ottla_settings::Warning>)> {
    let (mut settings, warnings) = ottla_cli::read_settings(file, overrides)?;
    settings.advertise_as(&rustix::system::uname().nodename().to_string_lossy());
    Ok((settings, warnings))
}

pub(crate) async fn open(mut settings: NodeSettings) -> Result<(Arc<Node>, Threads)> {
    capacity::fill_in(&mut settings.connection_limits);
    let (env, threads) = host::start(&settings)?;
    let settings = Arc::new(settings);
    let ports = Arc::new(ResolvedPorts::resolve_listeners(&settings).await?);
    let node = Arc::new(Node::open(env, settings.clone(), ports.clone()).await?);
    let failed = |address: &Address| {
        let address = address.clone();
        |cause| StartError::Listen { address, cause }
    };
    // A broker listens only once it has registered, which is late to learn that its port is taken.
    for listener in settings.listeners.iter().filter(|listener| !settings.is_controller_listener(&listener.name)) {
        sockets::bind(ports.get_address(&listener.address)).map_err(failed(&listener.address))?;
    }
    if let Some(address) = &settings.http_listener {
        tokio::spawn(probes::serve(
            sockets::listen(ports.get_address(address)).map_err(failed(address))?,
            node.clone(),
        ));
    }
    Ok((node, threads))
}

/// The listeners' addresses, resolved before the node starts. A lookup in `listen` would block the quorum's thread.
struct ResolvedPorts(BTreeMap<Address, Address>);

impl ResolvedPorts {
    async fn resolve_listeners(settings: &NodeSettings) -> Result<Self, StartError> {
        let resolve = async |address: &Address| -> io::Result<Address> {
            // As Java does, so that `localhost` is where clients look for it.
            let resolved = lookup_host((address.host.as_str(), address.port)).await?.min_by_key(SocketAddr::is_ipv6);
            Ok(Address::new(resolved.ok_or(io::ErrorKind::AddrNotAvailable)?.ip().to_string(), address.port))
        };
        let addresses = settings.listeners.iter().map(|listener| &listener.address).chain(&settings.http_listener);
        // An empty host is every interface, and an IPv6 literal may have a zone that must be kept.
        let lookups = addresses.filter(|it| !it.host.is_empty() && !it.host.contains(':')).map(async |address| {
            let resolved =
                resolve(address).await.map_err(|cause| StartError::Listen { address: address.clone(), cause });
            resolved.map(|resolved| (address.clone(), resolved))
        });
        Ok(Self(try_join_all(lookups).await?.into_iter().collect()))
    }

    fn get_address<'a>(&'a self, configured: &'a Address) -> &'a Address {
        self.0.get(configured).unwrap_or(configured)
    }
}

impl Ports for ResolvedPorts {
    fn listen(&self, listener: &Listener) -> io::Result<Box<dyn Acceptor>> {
        TcpPorts.listen(&Listener { address: self.get_address(&listener.address).clone(), ..listener.clone() })
    }
}

/// Resolves at SIGTERM or Ctrl-C. A further Ctrl-C ends the process at once, which is as safe as a crash.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        // Only for a person at a terminal: supervisors repeat SIGTERM, and have SIGKILL for this.
        tokio::spawn(async move {
            interrupt.recv().await;
            std::process::exit(130);
        });
    })
}
