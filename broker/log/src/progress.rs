//! The checkpoints of a log directory: each partition's start offset, high watermark and recovery point.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use ottla_protocol::{Offset, TopicPartition};

use crate::{Disk, checkpoint};

/// All three offsets with a checksum. A wrong start offset would delete records on every replica.
pub(crate) const FILE: &str = "ottla.checkpoints";
pub(crate) const START_OFFSETS_FILE: &str = "log-start-offset-checkpoint";
pub(crate) const HIGH_WATERMARKS_FILE: &str = "replication-offset-checkpoint";
pub(crate) const RECOVERY_POINTS_FILE: &str = "recovery-point-offset-checkpoint";
pub(crate) const CLEAN_OFFSETS_FILE: &str = "cleaner-offset-checkpoint";

/// What the checkpoints hold for one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub name: TopicPartition,
    pub start_offset: Offset,
    pub high_watermark: Offset,
    pub recovery_point: Offset,
}

type GetOffset = fn(&Progress) -> Offset;

/// Kafka's files, each with the offset that it holds.
pub(crate) const KAFKA_FILES: [(&str, GetOffset); 3] = [
    (RECOVERY_POINTS_FILE, |progress| progress.recovery_point),
    (START_OFFSETS_FILE, |progress| progress.start_offset),
    (HIGH_WATERMARKS_FILE, |progress| progress.high_watermark),
];

impl Progress {
    pub(crate) fn empty(name: TopicPartition) -> Self {
        Self { name, start_offset: Offset(0), high_watermark: Offset(0), recovery_point: Offset(0) }
    }

    pub(crate) fn parse_file(bytes: &[u8]) -> Option<Vec<Self>> {
        checkpoint::parse_checksummed(bytes, |fields| {
            let (name, [start_offset, high_watermark, recovery_point]) = parse_line(fields)?;
            Some(Self { name, start_offset, high_watermark, recovery_point })
        })
    }
}

fn parse_line<const N: usize>(fields: &[&str]) -> Option<(TopicPartition, [Offset; N])> {
    let [topic, index, offsets @ ..] = fields else { return None };
    Some((TopicPartition::new(*topic, index.parse().ok()?), checkpoint::parse_offsets(offsets)?))
}

pub(crate) struct Checkpoints {
    pub(crate) partitions: BTreeMap<TopicPartition, Progress>,
    pub(crate) has_checksum: bool,
}

impl Checkpoints {
    /// Falls back on Kafka's files if ours is missing or damaged.
    pub(crate) fn read(disk: &dyn Disk, dir: &Path) -> io::Result<Self> {
        if let Some(entries) = checkpoint::read(disk, &dir.join(FILE), Progress::parse_file)? {
            let partitions = entries.into_iter().map(|progress| (progress.name.clone(), progress)).collect();
            return Ok(Self { partitions, has_checksum: true });
        }
        let start_offsets = read_offsets(disk, &dir.join(START_OFFSETS_FILE))?;
        let high_watermarks = read_offsets(disk, &dir.join(HIGH_WATERMARKS_FILE))?;
        let recovery_points = read_offsets(disk, &dir.join(RECOVERY_POINTS_FILE))?;
        let combine = |name: &TopicPartition| {
            let [start_offset, high_watermark, recovery_point] = [&start_offsets, &high_watermarks, &recovery_points]
                .map(|it| it.get(name).copied().unwrap_or_default());
            (name.clone(), Progress { name: name.clone(), start_offset, high_watermark, recovery_point })
        };
        let names = recovery_points.keys().chain(high_watermarks.keys()).chain(start_offsets.keys());
        Ok(Self { partitions: names.map(combine).collect(), has_checksum: false })
    }

    pub(crate) fn write(disk: &dyn Disk, dir: &Path, partitions: &[Progress]) -> io::Result<()> {
        let lines = partitions.iter().map(|Progress { name, start_offset, high_watermark, recovery_point }| {
            format!("{} {} {start_offset} {high_watermark} {recovery_point}", name.topic, name.index)
        });
        disk.stage(&dir.join(FILE), &checkpoint::render_checksummed(lines))?;
        for (file, get_offset) in KAFKA_FILES {
            disk.stage(&dir.join(file), &render_offsets(partitions.iter().map(|it| (&it.name, get_offset(it)))))?;
        }
        disk.sync_dir(dir)
    }
}

pub(crate) fn read_offsets(disk: &dyn Disk, path: &Path) -> io::Result<BTreeMap<TopicPartition, Offset>> {
    Ok(checkpoint::read(disk, path, parse_offsets)?.unwrap_or_default())
}

pub(crate) fn parse_offsets(bytes: &[u8]) -> Option<BTreeMap<TopicPartition, Offset>> {
    Some(checkpoint::parse(bytes, parse_line)?.into_iter().map(|(name, [offset])| (name, offset)).collect())
}

pub(crate) fn render_offsets<'a>(offsets: impl ExactSizeIterator<Item = (&'a TopicPartition, Offset)>) -> Vec<u8> {
    checkpoint::render(offsets.map(|(name, offset)| format!("{} {} {offset}", name.topic, name.index)))
}
