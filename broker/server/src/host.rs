//! The machine, as a node sees it.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use ottla_client::{BoxFuture, Network, Tcp};
use ottla_log::{Disk, OsDisk};
use ottla_node::{Env, Host, Lane};
use ottla_protocol::Timestamp;
use ottla_settings::NodeSettings;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;
use tracing::level_filters::LevelFilter;

use crate::logging;

/// More jobs than this at once only queue in the disk instead.
const DISK_THREADS_MAX: usize = 32;
/// More than the jobs of one log directory can occupy, so that a hung disk leaves threads for the others.
const DISK_THREADS_PER_EXTRA_DIRECTORY: usize = 64;

/// A node's threads. Dropping this ends its tasks.
pub(crate) struct Threads {
    _stop: watch::Sender<()>,
}

struct Machine {
    data: Handle,
    quorum: Handle,
    disk: Arc<dyn Disk>,
}

pub(crate) fn start(settings: &NodeSettings) -> io::Result<(Env, Threads)> {
    // The kernel needs about as much again for the sockets and the disk.
    let half_the_cores = std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2);
    let (id, stop) = (settings.node_id, watch::Sender::new(()));
    let disk_threads = DISK_THREADS_MAX + DISK_THREADS_PER_EXTRA_DIRECTORY * settings.log_dirs.len().saturating_sub(1);
    let machine = Machine {
        data: lane(
            format!("node-{id}-data"),
            settings.network_threads.unwrap_or(half_the_cores),
            disk_threads,
            stop.subscribe(),
        )?,
        quorum: lane(format!("node-{id}-quorum"), 1, DISK_THREADS_MAX, stop.subscribe())?,
        disk: Arc::new(OsDisk),
    };
    Ok((Env::new(Arc::new(machine)), Threads { _stop: stop }))
}

fn lane(name: String, threads: usize, disk_threads: usize, mut stop: watch::Receiver<()>) -> io::Result<Handle> {
    // One thread is cheaper without the machinery for sharing work.
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).max_blocking_threads(disk_threads).thread_name(&name).enable_all();
    let runtime = builder.build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name(name).spawn(move || {
        let _ = runtime.block_on(stop.changed());
        // The logs are closed, or safe against a crash, so no job is worth waiting for.
        runtime.shutdown_background();
    })?;
    Ok(handle)
}

pub(crate) fn wall_clock() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
}

pub(crate) fn random() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the kernel has random numbers");
    u128::from_ne_bytes(bytes)
}

impl Host for Machine {
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>) {
        match lane {
            Lane::Data => self.data.spawn(task),
            Lane::Quorum => self.quorum.spawn(task),
        };
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        // The caller's own pool, so that the quorum's syncs never queue behind cold reads.
        Handle::try_current().as_ref().unwrap_or(&self.data).spawn_blocking(job);
    }

    fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    fn network(&self) -> &dyn Network {
        &Tcp
    }

    fn wall_clock(&self) -> Timestamp {
        wall_clock()
    }

    fn random(&self) -> u128 {
        random()
    }

    fn set_log_level(&self, level: LevelFilter) {
        logging::set_level(level);
    }

    fn halt(&self, cause: String) {
        tracing::error!("stopping: {cause}");
        std::process::exit(1);
    }
}
