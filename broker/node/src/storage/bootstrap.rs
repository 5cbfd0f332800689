//! `bootstrap.checkpoint`: the records that the first controller writes to the empty log.

use std::io;
use std::path::Path;

use ottla_log::Disk;
use ottla_metadata::MetadataRecord;
use ottla_raft::{Corrupt, SnapshotId, snapshot};
use ottla_settings::NodeSettings;

use super::backup::{maybe_restore_file, read_backup};
use super::{DAMAGED_EXTENSION, StorageError, metadata_partition, metadata_records, snapshot_name};
use crate::quorum::inspection::verify_snapshot;

pub(super) const BOOTSTRAP_FILE: &str = "bootstrap.checkpoint";

fn decode_records(bytes: &[u8]) -> Result<Vec<MetadataRecord>, Corrupt> {
    Ok(snapshot::read(bytes)?.state.iter().map(metadata_records).collect::<Result<Vec<_>, _>>()?.concat())
}

/// The file's content, or its backup's if it is damaged or missing.
pub(super) fn read_bootstrap_file(disk: &dyn Disk, log_dir: &Path) -> io::Result<Option<Vec<u8>>> {
    let path = log_dir.join(BOOTSTRAP_FILE);
    match disk.read(&path)? {
        Some(bytes) if verify_snapshot(SnapshotId::default(), &bytes).is_ok() => Ok(Some(bytes)),
        bytes => Ok(read_backup(disk, &path)?.or(bytes.filter(|bytes| snapshot::read(bytes).is_ok()))),
    }
}

/// A damaged file with no backup is an error only if `is_needed`: once the log has begun, nothing reads its records.
pub(crate) fn load_bootstrap_records(
    disk: &dyn Disk,
    settings: &NodeSettings,
    is_needed: bool,
) -> Result<Vec<MetadataRecord>, StorageError> {
    let path = settings.metadata_log_dir.join(BOOTSTRAP_FILE);
    let content = read_bootstrap_file(disk, &settings.metadata_log_dir)?;
    // Kafka 4.4 formats with the records in the all-zero snapshot (KIP-1170).
    let zero_path = metadata_partition(settings).join(snapshot_name(SnapshotId::default()));
    let records = disk.read(&zero_path)?.and_then(|bytes| decode_records(&bytes).ok()).unwrap_or_default();
    match &content {
        Some(content) => maybe_restore_file(disk, &path, content)?,
        None if disk.read(&path)?.is_none() => {}
        None if is_needed && records.is_empty() => {
            let cause = "it is no sound snapshot, and the log is empty: empty the directory and run `ottla format`";
            return Err(StorageError::damaged(&path, cause));
        }
        None => {
            // Kafka starts without the file, but not with a damaged one.
            tracing::warn!(path = %path.display(), "quarantining a damaged file that has no backup");
            disk.rename(&path, &path.with_added_extension(DAMAGED_EXTENSION))?;
        }
    }
    match content {
        Some(content) if records.is_empty() => decode_records(&content).map_err(|e| StorageError::damaged(&path, e)),
        _ => Ok(records),
    }
}
