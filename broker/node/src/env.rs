//! What a node needs from the machine it runs on.
//!
//! Timers and channels are tokio's, which the simulator runs on a paused clock. Everything else that could differ
//! between two runs comes through [`Host`]. So the rest of this crate has no `tokio::spawn`, no `select!` without
//! `biased`, no `std::fs`, no `SystemTime` and no iteration over a randomly seeded hash map. Only TLS and
//! SASL, which the simulator does not run, read files and draw random numbers by themselves.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ottla_client::{BoxFuture, ClientError, Connection, Network};
use ottla_log::Disk;
use ottla_protocol::{Address, Timestamp};
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;

use crate::security::{Callee, Security};
use crate::watchdog::StalledDirectories;

/// The threads that a task runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Clients and replication.
    Data,
    /// The quorum, the controller and heartbeats, which data load must not delay.
    Quorum,
}

pub trait Host: Send + Sync {
    /// Runs a task until it ends or the node stops.
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>);
    /// Runs a job that may block, on a thread that serves no socket.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);
    /// [`Self::spawn_blocking`] for a job on the disk of `_directory`, which the simulator may have hung.
    fn spawn_blocking_in(&self, _directory: &Path, job: Box<dyn FnOnce() + Send>) {
        self.spawn_blocking(job);
    }
    fn disk(&self) -> &Arc<dyn Disk>;
    fn network(&self) -> &dyn Network;
    fn wall_clock(&self) -> Timestamp;
    fn random(&self) -> u128;
    /// The simulator's nodes share one log, which none of them may change.
    fn set_log_level(&self, _level: LevelFilter) {}
    /// Stops the node at once, because going on would be unsafe.
    fn halt(&self, cause: String);
}

/// A shared [`Host`], with the conveniences that a trait object cannot have.
#[derive(Clone)]
pub struct Env(Arc<dyn Host>, Arc<Security>, StalledDirectories);

impl std::ops::Deref for Env {
    type Target = dyn Host;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl Env {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self(host, Arc::default(), StalledDirectories::default())
    }

    pub(crate) fn with_security(self, security: Security) -> Self {
        Self(self.0, Arc::new(security), self.2)
    }

    pub(crate) fn security(&self) -> &Security {
        &self.1
    }

    pub(crate) fn get_stalled_directories(&self) -> &StalledDirectories {
        &self.2
    }

    /// Connects to another node, with the protection that its listener has.
    pub(crate) async fn connect(
        &self,
        callee: Callee,
        address: &Address,
        client_id: &str,
        timeout: Duration,
    ) -> Result<Connection, ClientError> {
        let opened = Connection::open(&self.1.towards(callee).over(self.network()), address, client_id, timeout).await;
        opened.inspect_err(|error| self.1.report(address, error))
    }

    pub fn spawn(&self, lane: Lane, task: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(lane, Box::pin(task));
    }

    /// Runs `job` on a disk thread. It runs to its end even if the caller stops waiting.
    pub async fn on_disk<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        run_job(job, |job| self.0.spawn_blocking(job)).await
    }

    /// [`Self::on_disk`] for a job that uses only the disk of `directory`.
    pub async fn on_disk_in<T: Send + 'static>(&self, directory: &Path, job: impl FnOnce() -> T + Send + 'static) -> T {
        run_job(job, |job| self.0.spawn_blocking_in(directory, job)).await
    }
}

async fn run_job<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
    spawn: impl FnOnce(Box<dyn FnOnce() + Send>),
) -> T {
    let (done, result) = oneshot::channel();
    spawn(Box::new(move || drop(done.send(job()))));
    match result.await {
        Ok(value) => value,
        // The host drops jobs only while it stops, and then it drops this task too.
        Err(_) => std::future::pending().await,
    }
}

/// The monotonic time, in the form that the step functions take.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
