//! `meta.properties`, which ties a directory to its cluster and its node.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use ottla_log::Disk;
use ottla_protocol::{DirectoryId, NodeId};

use super::StorageError;
use super::backup::{maybe_restore_file, read_backup, write_with_backup};

pub(super) const FILE: &str = "meta.properties";
/// Formatting draws a new directory id, which changes some 60 bits. A file that differs in no more than these has decayed.
const FLIPPED_BITS_MAX: u32 = 8;

/// The file's content, or its backup's if it is damaged or missing. `None` if neither is a `meta.properties`.
///
/// Kafka's tools and people write the file and leave the backup, so a difference alone does not prove damage.
pub(super) fn read_content(disk: &dyn Disk, dir: &Path, node_id: Option<NodeId>) -> io::Result<Option<Vec<u8>>> {
    let path = dir.join(FILE);
    let parse = |bytes: Vec<u8>| Some((MetaProperties::parse(&bytes).ok()?, bytes));
    let (file, backup) = (disk.read(&path)?.and_then(parse), read_backup(disk, &path)?.and_then(parse));
    let (Some((found, bytes)), Some((original, original_bytes))) = (&file, &backup) else {
        return Ok(file.or(backup).map(|(_, bytes)| bytes));
    };
    let flipped_bits: u32 = bytes.iter().zip(original_bytes).map(|(a, b)| (a ^ b).count_ones()).sum();
    let is_decayed = bytes.contains(&0) || (bytes.len() <= original_bytes.len() && flipped_bits <= FLIPPED_BITS_MAX);
    let is_renumbered =
        node_id == Some(found.node_id) && *found == MetaProperties { node_id: found.node_id, ..original.clone() };
    let is_damaged = is_decayed && !(is_renumbered && found != original);
    Ok(if is_damaged { backup } else { file }.map(|(_, bytes)| bytes))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct MetaProperties {
    pub(super) cluster_id: String,
    pub(super) node_id: NodeId,
    /// Kafka before 3.7 wrote none.
    pub(super) directory_id: Option<DirectoryId>,
}

impl MetaProperties {
    /// None if the directory is not formatted. An edit of `node.id` to `node_id` is taken to be deliberate.
    pub(super) fn read(disk: &dyn Disk, dir: &Path, node_id: Option<NodeId>) -> Result<Option<Self>, StorageError> {
        let path = dir.join(FILE);
        let content = match read_content(disk, dir, node_id)? {
            None => disk.read(&path)?,
            content => content,
        };
        content.map(|bytes| Self::parse(&bytes).map_err(|cause| StorageError::damaged(&path, cause))).transpose()
    }

    /// Restores the file from its backup, or the backup from the file.
    pub(super) fn maybe_restore(disk: &dyn Disk, dir: &Path, node_id: NodeId) -> io::Result<()> {
        read_content(disk, dir, Some(node_id))?
            .map_or(Ok(()), |content| maybe_restore_file(disk, &dir.join(FILE), &content))
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let pairs = ottla_settings::read_properties(bytes).map_err(|error| error.to_string())?;
        let pairs: BTreeMap<_, _> = pairs.iter().map(|(key, value)| (key.as_str(), value.trim())).collect();
        let required = |key: &str| pairs.get(key).copied().ok_or_else(|| format!("it has no {key}"));
        if required("version")? != "1" {
            return Err("its version is not 1, the one of a KRaft node".to_owned());
        }
        Ok(Self {
            cluster_id: required("cluster.id")?.to_owned(),
            node_id: required("node.id")?.parse().map(NodeId).map_err(|error| format!("node.id: {error}"))?,
            directory_id: pairs
                .get("directory.id")
                .map(|id| id.parse())
                .transpose()
                .map_err(|error| format!("{error}"))?,
        })
    }

    pub(super) fn write(&self, disk: &dyn Disk, dir: &Path) -> Result<(), StorageError> {
        let Self { cluster_id, node_id, directory_id } = self;
        let directory = directory_id.map(|id| format!("directory.id={id}\n")).unwrap_or_default();
        let text = format!("cluster.id={cluster_id}\n{directory}node.id={node_id}\nversion=1\n");
        Ok(write_with_backup(disk, &dir.join(FILE), text.as_bytes())?)
    }

    /// Fails unless the directory that this came from is the given node's.
    pub(super) fn check(&self, dir: &Path, cluster_id: &str, node_id: NodeId) -> Result<(), StorageError> {
        let dir = dir.to_owned();
        if self.cluster_id != cluster_id {
            return Err(StorageError::OtherCluster {
                dir,
                found: self.cluster_id.clone(),
                expected: cluster_id.into(),
            });
        }
        if self.node_id != node_id {
            return Err(StorageError::OtherNode { dir, found: self.node_id, expected: node_id });
        }
        Ok(())
    }
}
