//! Which directory a new replica goes to.

use std::collections::BTreeMap;

use ottla_metadata::{MetadataImage, PartitionChange};
use ottla_protocol::PartitionId;
use parking_lot::Mutex;

use super::directory::{Directory, DirectoryIndex};
use super::{Hosted, Replicas};

/// Where administrators want the replicas that reassignments are about to bring here.
pub(super) type Wishes = Mutex<BTreeMap<PartitionId, DirectoryIndex>>;

pub(super) struct Placer<'a> {
    replicas: &'a Replicas,
    /// The replicas in each directory.
    counts: Vec<usize>,
    is_cordoned: Vec<bool>,
}

impl<'a> Placer<'a> {
    pub(super) fn new(replicas: &'a Replicas, hosted: &Hosted, image: &MetadataImage) -> Self {
        replicas.wishes.lock().retain(|id, _| image.partition(*id).is_some());
        let mut counts = vec![0; replicas.directories.len()];
        if counts.len() > 1 {
            hosted.partitions.values().for_each(|partition| counts[partition.lock().destination().0] += 1);
        }
        let is_cordoned = replicas.directories.iter().map(|it| replicas.settings.is_cordoned(image, it.path()));
        Self { replicas, counts, is_cordoned: is_cordoned.collect() }
    }

    /// `None` if the replica's log may be in a directory that is offline: an empty one must not stand in for that.
    /// Also if every directory is stalled.
    pub(super) fn place(&mut self, change: &PartitionChange) -> Option<DirectoryIndex> {
        let replicas = self.replicas;
        let recorded = change.state.directory(replicas.settings.node_id).unwrap_or_default();
        let known = replicas.online().find(|directory| directory.id == recorded);
        if known.is_none() && !recorded.is_unknown() && replicas.offline_directories() > 0 {
            return None;
        }
        let wished = replicas.wishes.lock().remove(&change.id);
        let responsive = || replicas.online().filter(|directory| !directory.is_stalled());
        let wished = responsive().find(|directory| Some(directory.index) == wished);
        let known = known.filter(|directory| !directory.is_stalled());
        let burden = |directory: &&Directory| {
            (
                self.is_cordoned[directory.index.0],
                !directory.headroom.admits_producers(),
                self.counts[directory.index.0],
            )
        };
        let chosen = wished.or(known).or_else(|| responsive().min_by_key(burden))?.index;
        self.counts[chosen.0] += 1;
        Some(chosen)
    }
}
