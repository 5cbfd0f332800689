//! The files of one log as they were found, and whether its manifest describes them.

use std::io;
use std::path::PathBuf;

use ottla_protocol::{Offset, TopicId};

use crate::compaction::finish_interrupted_swaps;
use crate::index::{Entry, OffsetEntry, TimeEntry};
use crate::manifest::{self, Manifest};
use crate::producers::SNAPSHOT_EXTENSION;
use crate::segment::{self, Segment};
use crate::{Aborted, DirEntry, Disk, topic_id};

/// The directory of one log, before recovery.
pub(crate) struct StoredLog {
    pub(crate) dir: PathBuf,
    /// Sorted by name.
    pub(super) entries: Vec<DirEntry>,
    pub(super) manifest: Option<Manifest>,
    /// What `partition.metadata` says.
    pub(super) named_topic: Option<TopicId>,
    /// The manifest's if there is one, since that has a checksum.
    pub(crate) topic: Option<TopicId>,
}

impl StoredLog {
    /// Removes a manifest that is damaged, or that another program may have outdated.
    pub(crate) fn read(disk: &dyn Disk, dir: PathBuf, is_manifest_current: bool) -> io::Result<Self> {
        let mut entries = disk.list(&dir)?;
        if finish_interrupted_swaps(disk, &dir, &entries)? {
            entries = disk.list(&dir)?;
        }
        let named_topic = topic_id::read(disk, &dir)?;
        let mut stored = Self { dir, entries, manifest: None, named_topic, topic: named_topic };
        if stored.contains(manifest::FILE) {
            let manifest = Manifest::read(disk, &stored.dir)?;
            let listed_topic = manifest.as_ref().map(|manifest| manifest.topic);
            stored.topic =
                if is_manifest_current { listed_topic.or(named_topic) } else { named_topic.or(listed_topic) };
            // A flush writes its manifest before its snapshot.
            let newest_snapshot = stored.list_offsets(SNAPSHOT_EXTENSION).last();
            let is_usable = |manifest: &Manifest| {
                // A replay from an older snapshot needs the segments that the manifest has already dropped.
                let first_base = manifest.segments[0].base;
                let needs_expired = newest_snapshot < Some(first_base)
                    && stored.list_offsets(segment::EXTENSION).any(|base| base < first_base);
                is_manifest_current && newest_snapshot <= Some(manifest.end) && !needs_expired
            };
            stored.manifest = manifest.filter(is_usable);
            if stored.manifest.is_none() {
                Manifest::remove(disk, &stored.dir)?;
            }
        }
        Ok(stored)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.entries.binary_search_by(|entry| entry.name.as_str().cmp(name)).is_ok()
    }

    pub(crate) fn has_segments(&self) -> bool {
        self.list_offsets(segment::EXTENSION).next().is_some()
    }

    /// The offset below which the log was flushed, whatever has become of its batches.
    pub(crate) fn get_flushed_end(&self) -> Offset {
        self.list_offsets(SNAPSHOT_EXTENSION).last().unwrap_or_default()
    }

    pub(super) fn has_file(&self, base: Offset, extension: &str) -> bool {
        self.contains(&segment::name(base, extension))
    }

    pub(super) fn list_offsets(&self, extension: &str) -> impl Iterator<Item = Offset> {
        self.entries.iter().filter_map(move |entry| segment::offset_in(&entry.name, extension))
    }

    pub(super) fn lacks_index(&self, segment: &Segment) -> bool {
        let has_aborted = segment.aborted.get_file().entry_count > 0;
        let expected = [OffsetEntry::EXTENSION, TimeEntry::EXTENSION, Aborted::EXTENSION];
        expected[..2 + usize::from(has_aborted)].iter().any(|extension| !self.has_file(segment.base, extension))
    }
}
