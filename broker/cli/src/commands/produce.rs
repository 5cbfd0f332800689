//! `ottla produce`.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use ottla_records::Codec;
use tokio::sync::mpsc;

use crate::exit::Misuse;
use crate::options::key_value;
use crate::output::Report;
use crate::records::{Input, InputFormat, Producer, Record, decoded, unescape_separator};
use crate::terminal::{note, records_counter};
use crate::{Cluster, units};

#[derive(clap::Args)]
pub(super) struct Args {
    topic: String,
    /// [default: standard input]
    file: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value = "text", value_name = "FORMAT")]
    input: InputFormat,
    /// The key of every record that has none
    #[arg(short, long)]
    key: Option<String>,
    /// Take what comes before this in a line as its key; \t is a tab
    #[arg(short = 'K', long, conflicts_with = "key", value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header for every record
    #[arg(short = 'H', long = "header", value_name = "KEY=VALUE", value_parser = key_value)]
    headers: Vec<(String, String)>,
    /// [default: by the key's hash, as Java's producer chooses]
    #[arg(short, long, value_name = "INDEX")]
    partition: Option<i32>,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, default_value = "none", value_name = "CODEC", value_parser = codec)]
    compression: Codec,
}

fn codec(text: &str) -> Result<Codec, &'static str> {
    let all = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    let found = all.into_iter().find(|codec| format!("{codec:?}").eq_ignore_ascii_case(text));
    found.ok_or("expected none, gzip, snappy, lz4 or zstd")
}

pub(super) async fn run(args: Args, cluster: &Cluster) -> Result<Report> {
    if args.input == InputFormat::Json && args.key_separator.is_some() {
        bail!(Misuse("JSON input has its keys in a field, and takes no --key-separator".to_owned()));
    }
    let file = args.file.filter(|path| path.as_os_str() != "-");
    let is_typed = file.is_none() && io::stdin().is_terminal();
    let mut source: Box<dyn Read + Send> = match file {
        Some(path) => Box::new(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?),
        None => Box::new(io::stdin()),
    };
    if args.input != InputFormat::Raw && !is_typed {
        source = Box::new(decoded(source));
    }
    let mut producer = Producer::new(cluster, &args.topic, args.partition, args.compression).await?;
    if is_typed {
        note("Each line is a record. Ctrl-D ends.");
    }

    // On a thread of its own, so that reading goes on while a round of batches is under way.
    let input = Input::new(source, args.input, args.key_separator.as_deref().map(unescape_separator));
    let (sender, mut chunks) = mpsc::channel(2);
    std::thread::spawn(move || input.into_iter().try_for_each(|chunk| sender.blocking_send(chunk).ok()));

    let counter = if is_typed { ProgressBar::hidden() } else { records_counter() };
    while let Some(chunk) = chunks.recv().await {
        let complete = |mut record: Record| {
            record.key = record.key.or_else(|| args.key.clone().map(Into::into));
            record.headers.extend(args.headers.iter().cloned().map(|(key, value)| (key.into(), Some(value.into()))));
            record
        };
        let sent = async { producer.send(chunk?.into_iter().map(complete)).await }.await;
        sent.with_context(|| format!("stopped after {}", units::count(producer.acknowledged(), "record")))?;
        counter.set_position(producer.acknowledged() as u64);
    }
    let (topic, count) = (args.topic, producer.acknowledged());
    let report = Report::saying(format!("Wrote {} to {topic}.", units::count(count, "record")));
    Ok(report.field("topic", topic).field("records", count))
}
