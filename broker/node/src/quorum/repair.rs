//! The changes to `__cluster_metadata-0` that leave it with sound files only. A crash may interrupt any of them.

use std::io;
use std::path::Path;

use ottla_log::Disk;
use ottla_protocol::Offset;
use ottla_raft::SnapshotId;

use super::election;
use super::inspection::Boundary;
use super::segments::{get_segment_path, parse_file_name};
use crate::storage::{DAMAGED_EXTENSION, snapshot_named};

/// What becomes of the segments and snapshots that leave the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Disposal {
    Delete,
    /// They may be the last copy of some records, so they stay as `*.damaged` until the log is repaired.
    Quarantine,
}

pub(super) fn dispose_file(disk: &dyn Disk, dir: &Path, name: &str, disposal: Disposal) -> io::Result<()> {
    let (path, has_records) = (dir.join(name), name.ends_with(".log") || snapshot_named(name).is_some());
    match disposal {
        Disposal::Quarantine if has_records => disk.rename(&path, &path.with_added_extension(DAMAGED_EXTENSION)),
        _ => disk.remove(&path),
    }
}

/// Drops all that follows `end`.
pub(super) fn truncate_segments(disk: &dyn Disk, dir: &Path, end: Boundary, disposal: Disposal) -> io::Result<()> {
    let entries = disk.list(dir)?;
    for entry in entries.iter().rev().filter(|entry| !is_quarantined(&entry.name)) {
        let Some((base_offset, extension)) = parse_file_name(&entry.name) else { continue };
        if base_offset > end.offset {
            dispose_file(disk, dir, &entry.name, disposal)?;
        } else if base_offset >= end.segment && extension == "log" {
            let (path, size) = (dir.join(&entry.name), if base_offset == end.segment { end.position } else { 0 });
            let file = disk.open(&path)?;
            if file.size()? > size {
                maybe_quarantine_copy(disk, &path, disposal)?;
                file.truncate(size)?;
                file.sync()?;
            }
        }
    }
    disk.sync_dir(dir)
}

/// Leaves one segment, of the batches in `tail`, after the snapshot `start`, which must be durable.
pub(super) fn replace_segments(
    disk: &dyn Disk,
    dir: &Path,
    start: SnapshotId,
    tail: &[u8],
    disposal: Disposal,
) -> io::Result<()> {
    let segment = get_segment_path(dir, start.offset);
    maybe_quarantine_copy(disk, &segment, disposal)?;
    // First, because the next start prefers it to any segment that overlaps it.
    disk.replace(&segment, tail)?;
    for entry in disk.list(dir)? {
        let is_kept = match snapshot_named(&entry.name) {
            Some(id) => id.offset >= start.offset,
            // Indexes and the like are rebuilt from the batches. The replayer may be writing a snapshot.
            None => {
                entry.name == election::FILE
                    || entry.name.contains(".checkpoint.")
                    || is_quarantined(&entry.name)
                    || dir.join(&entry.name) == segment
            }
        };
        if !is_kept {
            dispose_file(disk, dir, &entry.name, disposal)?;
        }
    }
    disk.sync_dir(dir)
}

fn maybe_quarantine_copy(disk: &dyn Disk, path: &Path, disposal: Disposal) -> io::Result<()> {
    if disposal == Disposal::Quarantine
        && let Some(bytes) = disk.read(path)?
    {
        disk.replace(&path.with_added_extension(DAMAGED_EXTENSION), &bytes)?;
    }
    Ok(())
}

fn is_quarantined(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|extension| extension == DAMAGED_EXTENSION)
}

fn remove_files(disk: &dyn Disk, dir: &Path, predicate: impl Fn(&str) -> bool) -> io::Result<()> {
    let mut entries = disk.list(dir)?.into_iter().filter(|entry| predicate(&entry.name));
    entries.try_for_each(|entry| disk.remove(&dir.join(entry.name)))
}

pub(super) fn remove_quarantined_files(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    remove_files(disk, dir, is_quarantined)
}

pub(super) fn remove_unfinished_snapshots(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
    remove_files(disk, dir, |name| name.contains(".checkpoint.") && !is_quarantined(name))
}

pub(super) fn remove_snapshots_before(disk: &dyn Disk, dir: &Path, offset: Offset) -> io::Result<()> {
    remove_files(disk, dir, |name| snapshot_named(name).is_some_and(|id| id.offset < offset))
}
