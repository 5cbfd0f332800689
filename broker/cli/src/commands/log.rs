//! `ottla log`. It only reads, so the node may be running.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ottla_coordinator::transaction;
use ottla_log::OsDisk;
use ottla_log::inspect::{self, Finding, Segment};
use ottla_metadata::MetadataRecord;
use ottla_node::storage::verify_metadata;
use ottla_protocol::{METADATA_TOPIC, OFFSETS_TOPIC, Offset, TRANSACTIONS_TOPIC};
use ottla_records::{Batch, Record};
use serde_json::json;

use crate::output::{Cell, Format, Report, Table, Tone, row};
use crate::position::Position;
use crate::records::JsonRecord;
use crate::terminal::{bytes_bar, note};
use crate::{Exit, printable, printable_json, units};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print batches and their records; those of the metadata log and the coordinators are decoded
    Dump {
        /// Segments, metadata snapshots, or directories of partitions
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Skip the batches before this offset
        #[arg(long, value_name = "OFFSET", value_parser = parse_offset)]
        from: Option<Offset>,
        /// Leave out the records
        #[arg(long)]
        batches: bool,
    },
    /// Check every file against the batches and the checksums; exits with 4 if anything is damaged
    Verify {
        /// Segments, directories of partitions, or whole log directories
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

pub(super) fn run(command: Command, format: Format) -> Result<Exit> {
    let (Command::Dump { paths, .. } | Command::Verify { paths }) = &command;
    let mut segments = Vec::new();
    for path in paths {
        segments.extend(inspect::segments(path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    let mut findings = Vec::new();
    for path in paths.iter().filter(|_| matches!(command, Command::Verify { .. })) {
        findings.extend(verify_files(path).with_context(|| format!("cannot read {}", path.display()))?);
    }
    ensure!(
        !segments.is_empty() || !findings.is_empty(),
        "there is no segment of a log there; a partition has none until its first record"
    );
    match command {
        Command::Verify { .. } => Ok(verify(&segments, findings)?.print(format)?),
        Command::Dump { from, batches, .. } => {
            let mut dump = Dump {
                out: BufWriter::new(io::stdout().lock()),
                format,
                from: from.unwrap_or_default(),
                has_records: !batches,
                batch_count: 0,
            };
            segments.iter().try_for_each(|segment| dump.segment(segment))?;
            dump.out.flush()?;
            if let Some(from) = from.filter(|_| dump.batch_count == 0) {
                note(format!("warning: no batch reaches offset {from}; --from takes an offset, not a time"));
            }
            Ok(Exit::Done)
        }
    }
}

/// Other commands take `+N` and `-N` as shifts, which have no meaning in a file.
fn parse_offset(text: &str) -> Result<Offset, &'static str> {
    match text.parse() {
        Ok(Position::Offset(offset)) => Ok(offset),
        _ => Err("expected an offset, without a sign"),
    }
}

/// Everything but the segments' own content.
fn verify_files(path: &Path) -> Result<Vec<Finding>> {
    let mut findings = inspect::verify_files(path)?;
    if path.join(format!("{METADATA_TOPIC}-0")).is_dir() {
        findings.extend(verify_metadata(&OsDisk, path)?);
    }
    Ok(findings)
}

fn verify(segments: &[Segment], file_findings: Vec<Finding>) -> Result<Report> {
    let bytes = segments.iter().map(|segment| segment.bytes).sum();
    let (bar, mut records, mut findings) = (bytes_bar(bytes), 0, Vec::new());
    for segment in segments {
        let verdict = segment.verify(|bytes| bar.inc(bytes)).with_context(|| segment.path.display().to_string())?;
        records += verdict.records;
        findings.extend(verdict.findings);
    }
    let reported: BTreeSet<_> = findings.iter().filter_map(|it| std::path::absolute(&it.file).ok()).collect();
    findings.extend(
        file_findings.into_iter().filter(|it| !std::path::absolute(&it.file).is_ok_and(|it| reported.contains(&it))),
    );
    let rows = findings.iter().map(|it| row![it.file.display().to_string(), it.position, &it.problem]);
    let state = if findings.is_empty() {
        Cell::from("sound").toned(Tone::Good)
    } else {
        Cell::from("damaged").toned(Tone::Bad)
    };
    Ok(Report::default()
        .field("state", state)
        .field("segments", segments.len())
        .field("size_bytes", Cell::bytes(bytes))
        .field("records", records)
        .table("findings", Table::new(&["file", "byte", "problem"], rows))
        .with_findings(!findings.is_empty()))
}

struct Dump<W> {
    out: W,
    format: Format,
    from: Offset,
    has_records: bool,
    batch_count: u64,
}

impl<W: Write> Dump<W> {
    fn segment(&mut self, segment: &Segment) -> Result<()> {
        let (name, topic) = (segment.path.display().to_string(), topic_of(&segment.path));
        if self.format == Format::Table {
            writeln!(self.out, "{}", printable(&name))?;
        }
        let walked = segment.walk(|position, batch| match batch.header.end_offset() > self.from {
            true => self.batch(&name, &topic, position, batch),
            false => Ok(()),
        });
        walked.context(name)
    }

    fn batch(&mut self, file: &str, topic: &str, position: u64, batch: Batch<'_>) -> Result<()> {
        self.batch_count += 1;
        let (header, body) = (batch.header, self.has_records.then(|| batch.records()).transpose()?);
        let (codec, marker) = (format!("{:?}", header.codec()?).to_lowercase(), batch.marker()?);
        let marker = marker.map(|marker| format!("{:?}", marker.outcome).to_lowercase());
        let records = body.iter().flat_map(|body| body.with_headers()).map(|record| {
            let (record, headers) = record?;
            let decoded = if header.is_control() { control(record) } else { decode(topic, record) };
            Ok(JsonRecord::of(None, record, headers).decoded_as(decoded))
        });
        let records = records.collect::<Result<Vec<_>>>()?;
        if self.format == Format::Json {
            let producer =
                header.sequenced.map(|it| json!({"id": it.producer.0, "epoch": it.epoch.0, "sequence": it.first}));
            let batch = json!({
                "file": file, "position": position, "size_bytes": header.size, "compression": codec,
                "first_offset": header.base_offset.0, "last_offset": header.last_offset().0, "count": header.record_count,
                "leader_epoch": header.leader_epoch.0, "max_timestamp": header.max_timestamp.0, "producer": producer,
                "transactional": header.is_transactional(), "control": header.is_control(), "marker": marker,
                "records": self.has_records.then_some(records),
            });
            return Ok(writeln!(self.out, "{}", printable_json(&batch.to_string()))?);
        }
        let facts = [
            Some(format!("{}-{}", header.base_offset, header.last_offset())),
            Some(format!("position={position} size={} epoch={}", header.size, header.leader_epoch)),
            Some(format!("time={}", units::time(header.max_timestamp))),
            (codec != "none").then_some(codec),
            header.sequenced.map(|it| format!("producer={}/{} sequence={}", it.producer, it.epoch, it.first)),
            marker.or(header.is_transactional().then(|| "transactional".to_owned())),
        ];
        writeln!(self.out, "  batch {}", units::list(facts.into_iter().flatten(), " "))?;
        Ok(records.iter().try_for_each(|record| writeln!(self.out, "    {}", printable(&record.to_string())))?)
    }
}

/// A partition's directory is named by its topic, a dash and its index.
fn topic_of(segment: &Path) -> String {
    let path = std::path::absolute(segment).unwrap_or_default();
    let dir = path.parent().and_then(Path::file_name).and_then(OsStr::to_str).unwrap_or_default();
    dir.rsplit_once('-').map_or(dir, |(topic, _)| topic).to_owned()
}

/// `None` for a record that is a user's, or of a kind that we do not know.
fn decode(topic: &str, Record { key, value, .. }: Record<'_>) -> Option<String> {
    match topic {
        METADATA_TOPIC => Some(format!("{:?}", MetadataRecord::decode(value?).ok()?)),
        OFFSETS_TOPIC => Some(format!("{:?}", ottla_coordinator::Record::decode(key?, value).ok()??)),
        TRANSACTIONS_TOPIC => Some(format!("{:?}", transaction::Record::decode(key?, value).ok()??)),
        _ => None,
    }
}

fn control(record: Record<'_>) -> Option<String> {
    let types = ["Abort", "Commit", "LeaderChange", "SnapshotHeader", "SnapshotFooter", "KRaftVersion", "Voters"];
    types.get(usize::try_from(record.control_type().ok()?).ok()?).map(ToString::to_string)
}
