//! A node's directories: formatting them, and recognising them as its own.

mod backup;
mod bootstrap;
mod format;
mod identity;
mod properties;

use std::io;
use std::path::{Path, PathBuf};

use ottla_log::Disk;
use ottla_metadata::{FeatureError, MetadataRecord};
use ottla_protocol::wire::WireError;
use ottla_protocol::{DirectoryId, LeaderEpoch, METADATA_TOPIC, NodeId, Offset};
use ottla_raft::{Corrupt, SnapshotId};
use ottla_records::Batch;
use ottla_settings::NodeSettings;

pub(crate) use bootstrap::load_bootstrap_records;
pub use format::{FormatOptions, Formatted, InitialVoters, format};
pub use identity::{Claimed, Identity};

use self::bootstrap::{BOOTSTRAP_FILE, read_bootstrap_file};
use self::properties::MetaProperties;
pub use crate::quorum::inspection::{Finding, verify_metadata};
pub use crate::quorum::recovery;

pub(crate) const QUORUM_CHECKPOINT_FILE: &str = "ottla.quorum-checkpoint";
/// Of a file that is no longer used, and is kept for people to look at.
pub(crate) const DAMAGED_EXTENSION: &str = "damaged";

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("{0} is not formatted: it has no meta.properties. Run `ottla format` first")]
    Unformatted(PathBuf),
    #[error("{0} is already formatted; --ignore-formatted leaves such a directory as it is")]
    AlreadyFormatted(PathBuf),
    #[error("{dir} belongs to node {found}, but node.id is {expected}")]
    OtherNode { dir: PathBuf, found: NodeId, expected: NodeId },
    #[error("{dir} belongs to cluster {found}, not to {expected}")]
    OtherCluster { dir: PathBuf, found: String, expected: String },
    #[error("{0} and {1} have the same directory.id: one is a copy of the other, or a second way to it")]
    SameId(PathBuf, PathBuf),
    #[error("none of log.dirs can be used")]
    NoDirectory,
    #[error("{0} is in use by another process")]
    Locked(PathBuf),
    #[error("{path} is damaged: {cause}")]
    Damaged { path: PathBuf, cause: String },
    /// Flags of a command that contradict each other, the settings or the disk.
    #[error("{0}")]
    Options(String),
    #[error(transparent)]
    Feature(#[from] FeatureError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl StorageError {
    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// The cluster that `dir` is formatted for, if it is formatted.
pub fn read_cluster_id(disk: &dyn Disk, dir: &Path) -> Result<Option<String>, StorageError> {
    Ok(MetaProperties::read(disk, dir, None)?.map(|properties| properties.cluster_id))
}

/// All zero if `dir` has none that can be read.
pub(crate) fn read_directory_id(disk: &dyn Disk, dir: &Path) -> io::Result<DirectoryId> {
    let properties = properties::read_content(disk, dir, None)?.and_then(|bytes| MetaProperties::parse(&bytes).ok());
    Ok(properties.and_then(|properties| properties.directory_id).unwrap_or_default())
}

/// What `meta.properties` and `bootstrap.checkpoint` should hold, as far as they or their backups tell.
fn read_root_files(disk: &dyn Disk, dir: &Path) -> io::Result<[(PathBuf, Option<Vec<u8>>); 2]> {
    Ok([
        (dir.join(properties::FILE), properties::read_content(disk, dir, None)?),
        (dir.join(BOOTSTRAP_FILE), read_bootstrap_file(disk, dir)?),
    ])
}

pub(crate) fn verify_root_files(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (path, expected) in read_root_files(disk, dir)? {
        match (disk.read(&path)?, expected) {
            (Some(_), None) => findings.push(Finding::new(&path, 0, "the file is damaged, and has no backup")),
            (found, expected) if found != expected => {
                findings.push(Finding::new(&path, 0, "the file is damaged or missing; the node restores it"));
            }
            _ => {}
        }
    }
    Ok(findings)
}

pub(crate) fn maybe_restore_root_files(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    let files = read_root_files(disk, dir)?;
    files
        .iter()
        .try_for_each(|(path, content)| content.iter().try_for_each(|it| backup::maybe_restore_file(disk, path, it)))
}

/// The metadata directory, and then the other data directories.
fn directories(settings: &NodeSettings) -> impl DoubleEndedIterator<Item = &Path> {
    let others = settings.log_dirs.iter().filter(|dir| **dir != settings.metadata_log_dir);
    [&settings.metadata_log_dir].into_iter().chain(others).map(PathBuf::as_path)
}

/// Holds the metadata log, its snapshots and the quorum's state.
pub(crate) fn metadata_partition(settings: &NodeSettings) -> PathBuf {
    settings.metadata_log_dir.join(format!("{METADATA_TOPIC}-0"))
}

pub(crate) fn snapshot_name(id: SnapshotId) -> String {
    format!("{:020}-{:010}.checkpoint", id.offset.0, id.epoch.0)
}

pub(crate) fn snapshot_named(name: &str) -> Option<SnapshotId> {
    let (offset, epoch) = name.strip_suffix(".checkpoint")?.split_once('-')?;
    Some(SnapshotId {
        offset: Offset::from_wire(offset.parse().ok()?)?,
        epoch: LeaderEpoch::from_wire(epoch.parse().ok()?)?,
    })
}

/// The metadata records of a batch that is not a control batch.
pub(crate) fn metadata_records(batch: &Batch<'_>) -> Result<Vec<MetadataRecord>, Corrupt> {
    batch.records()?.iter().map(|record| Ok(MetadataRecord::decode(record?.value.ok_or(WireError::Null)?)?)).collect()
}

#[cfg(test)]
mod tests;
