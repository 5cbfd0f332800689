//! Loading a log directory: recovering each log, replaying the journal, and finding what has been lost.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use ottla_protocol::{BrokerEpoch, Offset, PartitionId, TopicPartition};

use super::{DELETED_SUFFIX, LogDir, SET_ASIDE_SUFFIX, tagged_name};
use crate::journal::Replay;
use crate::progress::{self, CLEAN_OFFSETS_FILE, Checkpoints};
use crate::recovery::{Evidence, StoredLog};
use crate::{Disk, Log, LogConfig, Loss, Progress, loss, topic_id};

/// A log that is durable to its end.
#[derive(Debug)]
pub struct LoadedLog {
    pub id: PartitionId,
    pub name: TopicPartition,
    pub log: Log,
    pub high_watermark: Offset,
    pub loss: Option<Loss>,
}

/// The copy that an unfinished move of a replica to this directory has made so far.
#[derive(Debug)]
pub struct FutureLog {
    pub id: PartitionId,
    pub name: TopicPartition,
    pub log: Log,
}

/// A subdirectory that holds a log.
struct Listed {
    id: PartitionId,
    name: TopicPartition,
    stored: StoredLog,
    is_future: bool,
}

/// The logs that the checkpoints or the journal know of and that are gone, with the offset that each had reached.
#[derive(Debug, Default)]
pub struct MissingLogs {
    by_name: BTreeMap<TopicPartition, Offset>,
    by_id: BTreeMap<PartitionId, Offset>,
}

impl MissingLogs {
    pub fn get_expected_end(&self, id: PartitionId, name: &TopicPartition) -> Option<Offset> {
        self.by_name.get(name).max(self.by_id.get(&id)).copied()
    }
}

#[derive(Debug)]
pub struct Loaded {
    pub dir: LogDir,
    pub logs: Vec<LoadedLog>,
    pub futures: Vec<FutureLog>,
    pub missing: MissingLogs,
    /// The broker's last registration, if the directory still has all that counted under it (KIP-966).
    pub whole_since: Option<BrokerEpoch>,
}

impl LogDir {
    /// Recovers every log and replays the journal. The caller holds the directory's lock.
    ///
    /// Until [`Self::begin`], a directory that Kafka could start on stays one.
    pub fn load(disk: Arc<dyn Disk>, path: PathBuf) -> io::Result<Loaded> {
        let dir = Self { disk, path };
        let (disk, mut whole_since) = (&*dir.disk, dir.last_epoch()?);
        let has_checksums = Self::has_current_checksums(&dir.path, |path| disk.read_derived(path))?;
        if !has_checksums {
            disk.remove(&dir.path.join(progress::FILE))?;
        }
        let Checkpoints { mut partitions, has_checksum } = Checkpoints::read(disk, &dir.path)?;
        let clean_offsets = progress::read_offsets(disk, &dir.path.join(CLEAN_OFFSETS_FILE))?;
        let replay = Replay::read(disk, &dir.journal_dir())?;

        let mut has_lost = false;
        let mut note_loss =
            || if std::mem::replace(&mut has_lost, true) { Ok(()) } else { dir.forget_epochs(has_checksums) };
        if let Some(damaged) = replay.get_damaged_file() {
            tracing::error!(path = %damaged.display(), "the journal is damaged, so the latest records may be missing");
            note_loss()?;
        }
        let (mut recovered, mut logs, mut futures) = (Vec::new(), Vec::new(), Vec::new());
        for Listed { id, name, stored, is_future } in dir.partitions(has_checksums)? {
            let recover =
                |stored, evidence| Log::recover(dir.disk.clone(), stored, id.topic, LogConfig::default(), evidence);
            if is_future {
                // All that a future loses can be copied again.
                let mut log = recover(stored, Evidence { may_have_unflushed_gaps: false, ..Evidence::NONE })?;
                log.drop_snapshots_above(log.end_offset())?;
                futures.push(FutureLog { id, name, log });
                continue;
            }
            let progress = partitions.remove(&name).unwrap_or_else(|| Progress::empty(name));
            let promised = stored.get_flushed_end().max(progress.high_watermark);
            let evidence = Evidence {
                recovery_point: progress.recovery_point,
                synced_below: replay.get_synced_below(id, promised),
                may_have_unflushed_gaps: replay.may_have_unflushed_gaps(id),
            };
            let was_incomplete = stored.contains(loss::FILE);
            let mut log = recover(stored, evidence)?;
            // So that only the logs that the journal adds to are open at the same time.
            log.sync()?;
            log.rest();
            recovered.push((id, progress, promised, was_incomplete, log));
        }
        let mut journalled = replay.redo(recovered.iter_mut().map(|(id, .., log)| (*id, log)))?;
        for (id, Progress { name, start_offset, high_watermark, .. }, promised, was_incomplete, mut log) in recovered {
            let (end, promised) = (log.end_offset(), promised.max(journalled.remove(&id).unwrap_or_default()));
            let first_unproven = log.get_first_unproven();
            let found = Loss { intact_below: first_unproven.unwrap_or(end), expected_end: promised.max(end) };
            let earlier = was_incomplete.then(|| Loss::read(disk, log.dir())).transpose()?;
            let mut loss = earlier.map(|earlier| earlier.map_or(found, |earlier| earlier.merge(found)));
            if found.intact_below < found.expected_end {
                let Loss { intact_below, expected_end } = found;
                tracing::error!(partition = %name, %intact_below, %expected_end, "the log is damaged or incomplete");
                note_loss()?;
                loss.get_or_insert(found).write(disk, log.dir())?;
            }
            log.drop_snapshots_above(end)?;
            if log.has_unflushed_gap() || log.has_outdated_files { log.flush() } else { log.sync() }?;
            // A start beyond the end is from before a reset, or from an earlier topic of this name.
            log.advance_start(Some(start_offset).filter(|&start| start <= end).unwrap_or_default())?;
            log.cleaned.below = clean_offsets.get(&name).copied().filter(|&clean| clean <= end).unwrap_or_default();
            log.rest();
            // With no checksum, a high watermark beyond the end may itself be the damage.
            let high_watermark = Some(high_watermark).filter(|&offset| has_checksum || offset <= end);
            let high_watermark = high_watermark.unwrap_or_default().clamp(log.start_offset(), end);
            logs.push(LoadedLog { id, name, log, high_watermark, loss });
        }
        let by_name =
            partitions.into_iter().map(|(name, it)| (name, it.high_watermark.max(it.recovery_point))).collect();
        let missing = MissingLogs { by_name, by_id: journalled };
        let unnamed = missing.by_id.keys().map(|id| format!("{}-{}", id.topic, id.index));
        for partition in missing.by_name.keys().map(ToString::to_string).chain(unnamed) {
            tracing::error!(%partition, path = %dir.path.display(), "the log is missing from the disk");
            note_loss()?;
        }
        whole_since.take_if(|_| has_lost);
        Ok(Loaded { dir, logs, futures, missing, whole_since })
    }

    /// The partitions that are here. It clears away what an interrupted creation or deletion left.
    fn partitions(&self, has_checksums: bool) -> io::Result<Vec<Listed>> {
        let mut found = Vec::new();
        for entry in self.disk.list(&self.path)?.into_iter().filter(|entry| entry.is_dir) {
            let path = self.path.join(&entry.name);
            if entry.name.ends_with(DELETED_SUFFIX) {
                self.disk.remove(&path)?;
            }
            let Some((name, is_future)) = Self::partition_named(&entry.name) else { continue };
            let stored = StoredLog::read(&*self.disk, path.clone(), has_checksums)?;
            match stored.topic {
                Some(topic) => {
                    found.push(Listed { id: PartitionId { topic, index: name.index }, name, stored, is_future })
                }
                // The id is synced before the first segment is made.
                None if !stored.has_segments() || is_future => self.disk.remove(&path)?,
                None => {
                    let names = self.disk.list(&self.path)?;
                    let mut candidates = (0..).map(|tag| tagged_name(&name, u128::MAX - tag, SET_ASIDE_SUFFIX));
                    let stray = candidates.find(|stray| names.iter().all(|entry| entry.name != *stray));
                    let stray = self.path.join(stray.expect("some name is free"));
                    tracing::error!(partition = %name, "{} names no topic id: moving it to {}", topic_id::FILE, stray.display());
                    self.disk.rename(&path, &stray)?;
                    self.sync()?;
                }
            }
        }
        Ok(found)
    }
}
