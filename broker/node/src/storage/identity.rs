//! Who a node is, according to its disks.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_log::{Disk, File, is_resource_error};
use ottla_protocol::{DirectoryId, NodeId};
use ottla_settings::NodeSettings;
use tokio::sync::watch;

use super::StorageError;
use super::properties::MetaProperties;

/// The directories are locked for as long as this, or a clone of it, lives.
#[derive(Clone, Debug)]
pub struct Identity {
    pub cluster_id: String,
    pub node_id: NodeId,
    pub metadata_directory: Claimed,
    /// Those of `log.dirs` that could be read. One may be the metadata directory.
    pub log_directories: Vec<Claimed>,
    /// Those that have failed since. Only a restart brings one back.
    pub(crate) offline: watch::Sender<BTreeSet<DirectoryId>>,
}

/// A directory that is this node's, and locked.
#[derive(Clone, Debug)]
pub struct Claimed {
    pub path: PathBuf,
    pub id: DirectoryId,
    lock: Arc<dyn File>,
}

impl Identity {
    /// A data directory whose disk fails is left out, as long as the node has another.
    pub fn load(disk: &dyn Disk, settings: &NodeSettings) -> Result<Self, StorageError> {
        let (mut cluster_id, mut claimed) = (None, Vec::<Claimed>::new());
        for dir in super::directories(settings) {
            let directory = match Claimed::new(disk, dir, &mut cluster_id, settings.node_id) {
                Err(StorageError::Io(error))
                    if dir != settings.metadata_log_dir
                        && settings.log_dirs.len() > 1
                        && !is_resource_error(&error) =>
                {
                    tracing::error!("the log directory {} is offline: {error}", dir.display());
                    continue;
                }
                directory => directory?,
            };
            if let Some(twin) = claimed.iter().find(|other| other.id == directory.id) {
                return Err(StorageError::SameId(twin.path.clone(), directory.path));
            }
            claimed.push(directory);
        }
        let at = |path: &PathBuf| claimed.iter().find(|directory| directory.path == *path).cloned();
        Ok(Self {
            cluster_id: cluster_id.unwrap_or_default(),
            node_id: settings.node_id,
            metadata_directory: claimed[0].clone(),
            log_directories: settings.log_dirs.iter().filter_map(at).collect(),
            offline: watch::Sender::default(),
        })
    }

    /// The data directories that work.
    pub(crate) fn online(&self) -> impl Iterator<Item = &Claimed> {
        self.log_directories.iter().filter(|directory| !self.offline.borrow().contains(&directory.id))
    }
}

impl Claimed {
    /// Writes and syncs a byte, whatever comes of it. A lock file's content means nothing.
    pub(crate) fn touch(&self) {
        let _ = self.lock.write_at(b"\n", 0).and_then(|()| self.lock.sync());
    }

    /// The first directory says which cluster the others must belong to.
    fn new(disk: &dyn Disk, dir: &Path, cluster_id: &mut Option<String>, node: NodeId) -> Result<Self, StorageError> {
        let properties =
            MetaProperties::read(disk, dir, Some(node))?.ok_or_else(|| StorageError::Unformatted(dir.into()))?;
        properties.check(dir, cluster_id.get_or_insert_with(|| properties.cluster_id.clone()), node)?;
        let missing =
            || StorageError::damaged(dir, "it has no directory.id; `ottla format --ignore-formatted` adds one");
        let (id, lock) = (properties.directory_id.ok_or_else(missing)?, lock(disk, dir)?);
        MetaProperties::maybe_restore(disk, dir, node)?;
        Ok(Self { path: dir.to_owned(), id, lock })
    }
}

fn lock(disk: &dyn Disk, dir: &Path) -> Result<Arc<dyn File>, StorageError> {
    disk.lock(&dir.join(".lock")).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => StorageError::Locked(dir.to_owned()),
        _ => error.into(),
    })
}
