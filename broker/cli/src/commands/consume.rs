//! `ottla consume`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use ottla_client::admin::Isolation;
use ottla_protocol::{Offset, TopicPartition};
use ottla_records::Headers;
use tokio::time::Instant;

use super::group;
use crate::lag::Offsets;
use crate::output::Format;
use crate::position::{Position, select};
use crate::records::{Consumer, JsonRecord, unescape_separator};
use crate::terminal::{Interruption, note};
use crate::{Cluster, Exit, printable, printable_json, units};

const COMMIT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Args {
    topic: String,
    /// start, end, an offset, +N to skip N, -N for the last N of each partition, an age such as 15m, a time such as 2027-01-04T10:00:00Z, or @MILLISECONDS
    #[arg(long, default_value = "start", value_name = "POSITION", allow_negative_numbers = true)]
    from: Position,
    /// Wait for more at the end
    #[arg(short, long)]
    follow: bool,
    /// Stop after this many records
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// [default: all]
    #[arg(short, long = "partition", value_delimiter = ',', value_name = "INDEX,...")]
    partitions: Vec<i32>,
    /// Go on from this group's offsets where it has any, and commit to it. It must have no members
    #[arg(short, long)]
    group: Option<String>,
    /// Print each record's key and this before its value; \t is a tab
    #[arg(short = 'K', long, value_name = "TEXT")]
    key_separator: Option<String>,
    /// Include the records of open and aborted transactions
    #[arg(long)]
    uncommitted: bool,
}

pub(super) async fn run(args: Args, cluster: &Cluster, format: Format) -> Result<Exit> {
    let isolation = if args.uncommitted { Isolation::Uncommitted } else { Isolation::Committed };
    let metadata = cluster.topic(&args.topic).await?;
    let partitions = select(&metadata, &args.topic, &args.partitions)?;
    let mut committed = Offsets::new();
    if let Some(id) = &args.group {
        group::must_be_idle(id, group::find(cluster, id).await?.as_ref())?;
        committed = group::committed(cluster, id).await?;
    }
    // A committed offset takes precedence over every position but +N, which is relative to it.
    let (resumed, positioned): (Vec<_>, Vec<_>) =
        partitions.into_iter().partition(|it| committed.contains_key(it) && !matches!(args.from, Position::Forward(_)));
    let mut ranges = BTreeMap::new();
    if !positioned.is_empty() {
        ranges = args.from.resolve_ranges(cluster, &positioned, &committed, isolation).await?;
    }
    if !resumed.is_empty() {
        if args.from != Position::Start {
            note(format!("warning: --from is ignored where the group has offsets: {}", units::list(&resumed, ", ")));
        }
        for (partition, bounds) in Position::Start.fetch_bounds(cluster, &resumed, isolation).await? {
            ranges.insert(partition.clone(), committed[&partition]..bounds.end);
        }
    }
    if args.follow {
        ranges.values_mut().for_each(|range| range.end = Offset(i64::MAX));
    }

    let mut consumer = Consumer::new(cluster, metadata, ranges, isolation, args.count);
    let mut printer = Printer {
        out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
        is_terminal: io::stdout().is_terminal(),
        format,
        key_separator: args.key_separator.as_deref().map(unescape_separator),
    };
    // Only what has left our buffer counts as read, so an error commits nothing.
    let mut step = async |consumer: &mut Consumer<'_>| -> Result<bool> {
        let goes_on = consumer.poll(|partition, record, headers| printer.print(partition, record, headers)).await?;
        printer.out.flush()?;
        Ok(goes_on)
    };
    let Some(id) = &args.group else {
        while step(&mut consumer).await? {}
        return Ok(Exit::Done);
    };
    let (mut interruption, mut commit_at) = (Interruption::listen()?, Instant::now() + COMMIT_INTERVAL);
    loop {
        let goes_on = tokio::select! {
            goes_on = step(&mut consumer) => goes_on?,
            () = interruption.comes() => false,
        };
        if !goes_on || Instant::now() >= commit_at {
            group::commit(cluster, id, &consumer.positions()).await?;
            commit_at = Instant::now() + COMMIT_INTERVAL;
        }
        if !goes_on {
            return Ok(Exit::Done);
        }
    }
}

struct Printer<W> {
    out: W,
    /// A program gets the bytes as they are.
    is_terminal: bool,
    format: Format,
    key_separator: Option<String>,
}

impl<W: Write> Printer<W> {
    fn print(
        &mut self,
        partition: &TopicPartition,
        record: ottla_records::Record<'_>,
        headers: Headers<'_>,
    ) -> io::Result<()> {
        if self.format == Format::Json {
            let json = serde_json::to_string(&JsonRecord::of(Some(partition), record, headers))?;
            return writeln!(self.out, "{}", printable_json(&json));
        }
        if let Some(separator) = &self.key_separator {
            write_bytes(&mut self.out, record.key.unwrap_or_default(), self.is_terminal)?;
            self.out.write_all(separator.as_bytes())?;
        }
        write_bytes(&mut self.out, record.value.unwrap_or_default(), self.is_terminal)?;
        self.out.write_all(b"\n")
    }
}

fn write_bytes(out: &mut impl Write, bytes: &[u8], is_terminal: bool) -> io::Result<()> {
    if !is_terminal {
        return out.write_all(bytes);
    }
    bytes.utf8_chunks().try_for_each(|it| write!(out, "{}{}", printable(it.valid()), it.invalid().escape_ascii()))
}
