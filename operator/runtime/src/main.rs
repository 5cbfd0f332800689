//! The operator: watches Ottla's resources, and for each pass observes, plans and applies.

mod act;
mod apply;
mod authorities;
mod certificates;
mod clusters;
mod kafka;
mod lease;
mod metrics;
mod observe;
mod orphans;
mod roster;
mod secrets;
mod topics;
mod users;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context as _;
use clap::Parser;
use futures::future::join_all;
use kube::runtime::events::{Recorder, Reporter};
use kube::{Api, Client};
use ottla_operator_api::Namespaced;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::lease::Candidate;
use crate::metrics::Metrics;

/// As Kubernetes and Kafka know us.
const NAME: &str = "ottla-operator";

/// Runs Ottla clusters on Kubernetes.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The image of a new cluster that names none.
    #[arg(long, env = "OTTLA_DEFAULT_IMAGE")]
    default_image: String,

    /// The namespaces to serve. All, if none is given.
    #[arg(long, value_delimiter = ',')]
    namespaces: Vec<String>,

    /// Tells this process from the others that stand for the Lease in its namespace.
    #[arg(long, env = "HOSTNAME")]
    instance: String,

    /// Where to serve /metrics and /livez. Nowhere, if it is not given.
    #[arg(long, value_name = "IP:PORT")]
    metrics_address: Option<SocketAddr>,
}

/// A namespace, or all.
type Scope = Option<String>;

/// What all passes share.
struct Context {
    client: Client,
    scopes: Vec<Scope>,
    default_image: String,
    recorder: Recorder,
    metrics: Arc<Metrics>,
    topics: topics::Cache,
}

impl Context {
    fn api<K: Namespaced>(&self, scope: &Scope) -> Api<K> {
        match scope {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    fn serves(&self, namespace: &str) -> bool {
        self.scopes.iter().any(|scope| scope.as_ref().is_none_or(|served| served == namespace))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    tracing_subscriber::registry()
        .with(fmt::layer().with_ansi(std::io::stdout().is_terminal()).with_target(false))
        // The client's warnings quote an answer that it cannot parse, which could be a Secret.
        .with(
            Targets::new()
                .with_default(Level::WARN)
                .with_targets([(module_path!(), Level::INFO), ("kube_client", Level::ERROR)]),
        )
        .init();
    let mut config = kube::Config::infer().await.context("cannot find a Kubernetes to connect to")?;
    // A refused eviction must not be repeated on the strength of an old observation.
    config.default_retry = false;
    let client = Client::try_from(config)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), default_image = args.default_image, "started");

    let metrics = Arc::new(Metrics::new());
    if let Some(address) = args.metrics_address {
        let listener = metrics::bind_listener(address).await.with_context(|| format!("cannot listen on {address}"))?;
        tokio::spawn(metrics::serve(listener, metrics.clone()));
    }
    let candidate = Candidate::new(&client, &args.instance, &metrics);
    let mut terminate = signal(SignalKind::terminate())?;
    // A pass may end at any line, so none is waited for.
    tokio::select! {
        lost = candidate.lead(serve(&client, &args, metrics.clone())) => return Err(lost),
        _ = terminate.recv() => {}
        _ = tokio::signal::ctrl_c() => {}
    }
    candidate.resign().await
}

async fn serve(client: &Client, args: &Args, metrics: Arc<Metrics>) {
    metrics.leading.set(1);
    let named = args.namespaces.iter().cloned().map(Some);
    let scopes: Vec<_> = named.chain(args.namespaces.is_empty().then_some(None)).collect();
    let (topics, feeds) = topics::Cache::new(scopes.len());
    let reporter = Reporter { controller: NAME.into(), instance: Some(args.instance.clone()) };
    let (recorder, default_image) = (Recorder::new(client.clone(), reporter), args.default_image.clone());
    let context = Arc::new(Context { client: client.clone(), scopes, default_image, recorder, metrics, topics });
    let clusters = context.scopes.iter().map(|scope| clusters::run(context.clone(), scope));
    tokio::join!(join_all(clusters), topics::run(&context, feeds));
}
