//! Runs random schedules, up to the first that fails.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;
use tracing::Level;
use tracing_subscriber::fmt::format::Writer;

/// Ottla under simulated faults.
#[derive(Parser)]
struct Args {
    /// The first seed
    #[arg(default_value_t = 0)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Show the faults, and what the nodes log at this level
    #[arg(long, value_name = "LEVEL")]
    log: Option<Level>,
}

static RUNNING: AtomicU64 = AtomicU64::new(0);

fn main() {
    let Args { seed, count, log } = Args::parse();
    if let Some(level) = log {
        let began = std::time::Instant::now();
        let timer = move |out: &mut Writer<'_>| {
            write!(out, "{:8.3}", (tokio::time::Instant::now().into_std() - began).as_secs_f64())
        };
        tracing_subscriber::fmt()
            .with_max_level(level)
            .with_target(false)
            .with_ansi(false)
            .with_timer(Timer(timer))
            .init();
    }
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        eprintln!("seed {} failed", RUNNING.load(Relaxed));
    }));
    for seed in seed..seed + count {
        RUNNING.store(seed, Relaxed);
        ottla_sim::chaos(seed);
    }
    println!("{count} seeds from {seed} passed");
}

struct Timer<F>(F);

impl<F: Fn(&mut Writer<'_>) -> std::fmt::Result> tracing_subscriber::fmt::time::FormatTime for Timer<F> {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        self.0(out)
    }
}
