//! A broker's log directory: its partitions, its checkpoints, and what it remembers of how it was stopped.

mod load;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_protocol::{BrokerEpoch, METADATA_TOPIC, Offset, PartitionId, Timestamp, TopicId, TopicPartition};

pub use self::load::{FutureLog, Loaded, LoadedLog, MissingLogs};
use crate::progress::{self, CLEAN_OFFSETS_FILE, Checkpoints};
use crate::{Disk, Journal, Log, LogConfig, Loss, Progress, topic_id};

pub(crate) const CLEAN_STOP_FILE: &str = ".kafka_cleanshutdown";
/// A copy of that file. If the two differ, another program has run here since, and our checksums are outdated.
pub(crate) const OWN_CLEAN_STOP_FILE: &str = "ottla.cleanshutdown";
/// Kafka refuses to start beside a directory that it does not know, and so cannot miss the records in this one.
/// The name must not read as a partition's.
pub(crate) const JOURNAL_DIR: &str = "ottla.journal";
/// In the journal's directory: the registration under which nothing counted before it was synced.
const SYNCED_EPOCH_FILE: &str = "broker-epoch";
const DELETED_SUFFIX: &str = "-delete";
const SET_ASIDE_SUFFIX: &str = "-stray";
const FUTURE_SUFFIX: &str = "-future";
const NAME_BYTES_MAX: usize = 255;

#[derive(Clone, Debug)]
pub struct LogDir {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

/// A log that the metadata had no use for, and that was kept in case the metadata was wrong.
#[derive(Debug)]
pub struct StrayLog {
    pub path: PathBuf,
    /// `None` if its topic id is unreadable.
    pub id: Option<PartitionId>,
    /// `None` if it was Kafka that renamed it.
    pub since: Option<Timestamp>,
}

/// The content of `.kafka_cleanshutdown`, and of the journal's `broker-epoch`.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct EpochMarker {
    broker_epoch: i64,
    /// Whether the process that wrote it keeps the manifests and `ottla.checkpoints` up to date.
    #[serde(default)]
    keeps_checksums: bool,
}

impl LogDir {
    /// Whether the last process that ran in the directory at `path` kept our checksums up to date. Kafka does not.
    pub(crate) fn has_current_checksums(
        path: &Path,
        read: impl Fn(&Path) -> io::Result<Option<Vec<u8>>>,
    ) -> io::Result<bool> {
        let running = read(&path.join(JOURNAL_DIR).join(SYNCED_EPOCH_FILE))?;
        if let Some(marker) = running.and_then(|bytes| serde_json::from_slice::<EpochMarker>(&bytes).ok()) {
            return Ok(marker.keeps_checksums);
        }
        let own = read(&path.join(OWN_CLEAN_STOP_FILE))?;
        Ok(own.is_some() && own == read(&path.join(CLEAN_STOP_FILE))?)
    }

    /// Opens a loaded directory for writing, with a `promise` as for [`Self::vouch`].
    pub fn begin(&self, promise: Option<BrokerEpoch>) -> io::Result<Journal> {
        self.disk.create_dir(&self.journal_dir())?;
        self.sync()?;
        let journal = Journal::create(&*self.disk, &self.journal_dir())?;
        self.vouch(promise)?;
        self.disk.remove(&self.path.join(CLEAN_STOP_FILE))?;
        self.disk.remove(&self.path.join(OWN_CLEAN_STOP_FILE))?;
        self.sync().map(|()| journal)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn journal_dir(&self) -> PathBuf {
        self.path.join(JOURNAL_DIR)
    }

    fn path_of(&self, name: &TopicPartition) -> PathBuf {
        self.path.join(name.to_string())
    }

    fn last_epoch(&self) -> io::Result<Option<BrokerEpoch>> {
        let read = |path: PathBuf| -> io::Result<_> {
            let marker = serde_json::from_slice::<EpochMarker>(&self.disk.read_derived(&path)?.unwrap_or_default());
            Ok(marker.ok().and_then(|marker| BrokerEpoch::from_wire(marker.broker_epoch)))
        };
        Ok(read(self.path.join(CLEAN_STOP_FILE))?.max(read(self.journal_dir().join(SYNCED_EPOCH_FILE))?))
    }

    /// Writes Kafka's marker of a clean stop, and our copy if our checksums are current.
    fn write_clean_stop(&self, epoch: Option<BrokerEpoch>, has_checksums: bool) -> io::Result<()> {
        let marker = format!(r#"{{"version":0,"brokerEpoch":{}}}"#, BrokerEpoch::to_wire(epoch));
        match has_checksums {
            true => self.disk.stage(&self.path.join(OWN_CLEAN_STOP_FILE), marker.as_bytes())?,
            false => self.disk.remove(&self.path.join(OWN_CLEAN_STOP_FILE))?,
        }
        self.disk.replace(&self.path.join(CLEAN_STOP_FILE), marker.as_bytes())
    }

    /// Says what a crash from now on amounts to: a clean stop under this registration, or with `None` a loss.
    pub fn vouch(&self, epoch: Option<BrokerEpoch>) -> io::Result<()> {
        self.write_synced_epoch(epoch, true)
    }

    fn write_synced_epoch(&self, epoch: Option<BrokerEpoch>, has_checksums: bool) -> io::Result<()> {
        let epoch = BrokerEpoch::to_wire(epoch);
        let marker = format!(r#"{{"version":0,"brokerEpoch":{epoch},"keepsChecksums":{has_checksums}}}"#);
        self.disk.replace(&self.journal_dir().join(SYNCED_EPOCH_FILE), marker.as_bytes())
    }

    fn forget_epochs(&self, has_checksums: bool) -> io::Result<()> {
        if self.disk.read_derived(&self.journal_dir().join(SYNCED_EPOCH_FILE))?.is_some() {
            self.write_synced_epoch(None, has_checksums)?;
        }
        if self.disk.read_derived(&self.path.join(CLEAN_STOP_FILE))?.is_some() {
            self.write_clean_stop(None, has_checksums)?;
        }
        Ok(())
    }

    /// The partition whose log a subdirectory holds, and whether that is a future.
    pub fn partition_named(subdirectory: &str) -> Option<(TopicPartition, bool)> {
        let future = subdirectory.strip_suffix(FUTURE_SUFFIX).and_then(|name| Some(name.rsplit_once('.')?.0));
        let (topic, index) = future.unwrap_or(subdirectory).rsplit_once('-')?;
        (topic != METADATA_TOPIC).then_some((TopicPartition::new(topic, index.parse().ok()?), future.is_some()))
    }

    /// A partition that the checkpoints list must have its directory.
    pub fn checkpoint(&self, partitions: &[Progress]) -> io::Result<()> {
        Checkpoints::write(&*self.disk, &self.path, partitions)
    }

    /// Writes how far each compacted partition is clean, as [`Log::clean_below`] gives it.
    pub fn checkpoint_cleaning(&self, partitions: &BTreeMap<TopicPartition, Offset>) -> io::Result<()> {
        let bytes = progress::render_offsets(partitions.iter().map(|(name, &offset)| (name, offset)));
        self.disk.replace(&self.path.join(CLEAN_OFFSETS_FILE), &bytes)
    }

    pub fn create(&self, name: &TopicPartition, topic: TopicId, config: LogConfig) -> io::Result<Log> {
        Log::open(self.disk.clone(), self.path_of(name), topic, config)
    }

    /// Marks the log that is about to be created as incomplete.
    pub fn record_loss(&self, name: &TopicPartition, loss: Loss) -> io::Result<()> {
        self.disk.create_dir(&self.path_of(name))?;
        loss.write(&*self.disk, &self.path_of(name))
    }

    /// Whether the name of a future of this partition, which must have all of the topic's, fits in a file name.
    pub fn can_name_future(name: &TopicPartition) -> bool {
        future_name(name, 0).len() <= NAME_BYTES_MAX
    }

    /// Starts a copy of a log that is in another directory.
    pub fn create_future(&self, name: &TopicPartition, topic: TopicId, unique: u128) -> io::Result<Log> {
        Log::open(self.disk.clone(), self.path.join(future_name(name, unique)), topic, LogConfig::default())
    }

    /// It loses its name first, since half of a future would pass for a compacted log.
    pub fn delete_future(&self, future: Log) -> io::Result<()> {
        let doomed = future.dir().to_string_lossy();
        let doomed = PathBuf::from(format!("{}{DELETED_SUFFIX}", doomed.trim_end_matches(FUTURE_SUFFIX)));
        self.disk.rename(future.dir(), &doomed)?;
        self.sync()?;
        self.disk.remove(&doomed)
    }

    /// Makes a complete future the partition's log here, without waiting for the disk. Until it has been flushed and
    /// this directory synced, a crash may leave it short or a future again, so `original` must stay as it is.
    pub fn promote(&self, name: &TopicPartition, future: &mut Log, original: &mut Log) -> io::Result<()> {
        future.take_over(original, self.path_of(name))
    }

    /// Makes a future whose original is gone the partition's log. It is durable on return.
    pub fn promote_orphan(&self, name: &TopicPartition, mut future: Log) -> io::Result<Log> {
        future.flush()?;
        self.disk.rename(future.dir(), &self.path_of(name))?;
        future.dir = self.path_of(name);
        self.sync().map(|()| future)
    }

    /// Makes the names of the partitions durable.
    pub fn sync(&self) -> io::Result<()> {
        self.disk.sync_dir(&self.path)
    }

    /// Deletes partitions that the journal has voided and the checkpoints no longer list, by giving them names that
    /// have `unique` in them. The caller removes those, or else the next start does.
    pub fn delete<'a>(
        &self,
        partitions: impl Iterator<Item = (PartitionId, &'a TopicPartition)>,
        unique: u128,
    ) -> io::Result<Vec<PathBuf>> {
        self.rename(partitions, |id| id.topic.0.as_u128() ^ unique, DELETED_SUFFIX)
    }

    /// Like [`Self::delete`], but keeps the files under a name that says since when.
    pub fn set_aside<'a>(
        &self,
        partitions: impl Iterator<Item = (PartitionId, &'a TopicPartition)>,
        now: Timestamp,
        why: &str,
    ) -> io::Result<()> {
        for path in self.rename(partitions, |_| now.0 as u128, SET_ASIDE_SUFFIX)? {
            tracing::warn!("set {} aside: {why}", path.display());
        }
        Ok(())
    }

    pub fn list_strays(&self) -> io::Result<Vec<StrayLog>> {
        let mut strays = Vec::new();
        for entry in self.disk.list(&self.path)?.into_iter().filter(|entry| entry.is_dir) {
            let Some(stem) = entry.name.strip_suffix(SET_ASIDE_SUFFIX) else { continue };
            let (name, tag) = stem.rsplit_once('.').unwrap_or((stem, ""));
            let path = self.path.join(&entry.name);
            let id = topic_id::read(&*self.disk, &path)?.zip(Self::partition_named(name));
            let id = id.map(|(topic, (name, _))| PartitionId { topic, index: name.index });
            strays.push(StrayLog { path, id, since: i64::from_str_radix(tag, 16).ok().map(Timestamp) });
        }
        Ok(strays)
    }

    /// Gives partitions names of Kafka's form, cut to fit a file name.
    fn rename<'a>(
        &self,
        partitions: impl Iterator<Item = (PartitionId, &'a TopicPartition)>,
        tag: impl Fn(PartitionId) -> u128,
        suffix: &str,
    ) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for (id, name) in partitions {
            let path = self.path.join(tagged_name(name, tag(id), suffix));
            self.disk.rename(&self.path_of(name), &path)?;
            paths.push(path);
        }
        self.disk.sync_dir(&self.path).map(|()| paths)
    }

    /// Leaves the directory as Kafka's clean stop does. Every log has been closed and checkpointed.
    pub fn close(&self, epoch: Option<BrokerEpoch>) -> io::Result<()> {
        self.write_clean_stop(epoch, true)?;
        Journal::discard(&*self.disk, &self.journal_dir())?;
        self.disk.remove(&self.journal_dir())?;
        self.disk.sync_dir(&self.path)
    }
}

fn tagged_name(name: &TopicPartition, tag: u128, suffix: &str) -> String {
    format!("{}-{}.{tag:032x}{suffix}", &name.topic[..name.topic.floor_char_boundary(200)], name.index)
}

fn future_name(name: &TopicPartition, unique: u128) -> String {
    format!("{name}.{unique:032x}{FUTURE_SUFFIX}")
}
