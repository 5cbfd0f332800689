//! Matches what was found in the directories with the first image.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_log::{FutureLog, LoadedLog, Loss, MissingLogs};
use ottla_metadata::MetadataImage;
use ottla_protocol::{DirectoryId, Offset, TopicPartition};
use tokio::time::sleep;

use super::Partition;
use super::apply::Applier;
use super::directory::{DirectoryIndex, Found, RETRY_INTERVAL};
use super::store::Disposal;

/// Most likely the topic was deleted, but controllers that had lost their log would say the same.
const UNKNOWN: Disposal = Disposal::SetAside("the cluster has no such topic");
/// Most likely a move was interrupted, but a directory that was away for a while leaves the same.
const DOUBLE: Disposal = Disposal::SetAside("another directory has a log of this partition that is no shorter");

impl Applier {
    pub(super) async fn adopt(&mut self, found: Found, was_whole: bool, image: Arc<MetadataImage>) {
        let Found { mut logs, futures, missing } = found;
        let replicas = self.replicas.clone();
        logs.sort_by_cached_key(|(at, LoadedLog { id, log, .. })| {
            let recorded = image.partition(*id).and_then(|described| described.directory(replicas.settings.node_id));
            (log.end_offset(), recorded == Some(replicas.directory(*at).id))
        });
        let (mut obsolete, mut unknown, mut doubles) = (Vec::new(), Vec::new(), Vec::new());
        for (at, loaded) in logs {
            let partition = self.partition(at, loaded, &image);
            partition.lock().integrity.is_end_unconfirmed = true;
            match image.partition(partition.id) {
                Some(described) if self.is_ours(described) => {
                    doubles.extend(self.hosted.partitions.insert(partition.id, partition));
                }
                Some(_) => obsolete.push(partition),
                None if image.history().was_deleted(partition.id.topic) => obsolete.push(partition),
                None => unknown.push(partition),
            }
        }
        self.inherit_starts(&doubles).await;
        self.strand_the_superseded(&image);
        self.dispose(obsolete, Disposal::Delete).await;
        self.dispose(unknown, UNKNOWN).await;
        self.dispose(doubles, DOUBLE).await;
        for (at, future) in futures {
            self.adopt_future(at, future, &image).await;
        }
        self.find_missing_replicas(&missing, was_whole, &image);
        self.apply(image.clone()).await;
        // Until its log has been marked as incomplete, only this process knows of the loss.
        while self.has_deferred_missing() {
            sleep(RETRY_INTERVAL).await;
            self.apply(image.clone()).await;
        }
    }

    /// An empty log must not pass for the one that the controller counts on.
    fn find_missing_replicas(&mut self, missing: &[MissingLogs], was_whole: bool, image: &MetadataImage) {
        let ours = self.replicas.settings.node_id;
        for (id, described) in image.partitions().filter(|(id, _)| !self.hosted.partitions.contains_key(id)) {
            let is_electable =
                [&described.isr, &described.elr, &described.last_known_elr].iter().any(|it| it.contains(&ours));
            let Some(topic) = image.topic(id.topic).filter(|_| is_electable || described.is_lost(ours)) else {
                continue;
            };
            let name = TopicPartition { topic: topic.name.clone(), index: id.index };
            let expected_end = missing.iter().filter_map(|logs| logs.get_expected_end(id, &name)).max();
            if expected_end.is_some() || !was_whole {
                tracing::warn!(partition = %name, "the replica has no log here");
                self.missing
                    .insert(id, Loss { intact_below: Offset(0), expected_end: expected_end.unwrap_or_default() });
            }
        }
    }

    /// A move writes its target's checkpoint last, so only the original may know what DeleteRecords has deleted.
    async fn inherit_starts(&self, doubles: &[Arc<Partition>]) {
        let mut directories = BTreeSet::new();
        for double in doubles {
            let start = double.lock().log.start_offset();
            self.replicas.step(&self.hosted.partitions[&double.id], |replica, now| {
                if let Err(error) = replica.advance_start(start, now) {
                    self.replicas.fail(replica.directory, &error);
                }
                replica.high_watermark = replica.high_watermark.max(replica.log.start_offset());
                directories.insert(replica.directory);
            });
        }
        self.replicas.hosted.store(Arc::new(self.hosted.clone()));
        self.replicas.checkpoint_in(directories).await;
    }

    /// A replica that was moving to a directory that is now offline may have gone on there, and acknowledged more.
    fn strand_the_superseded(&mut self, image: &MetadataImage) {
        let replicas = &self.replicas;
        if replicas.offline_directories() == 0 {
            return;
        }
        let is_away = |id: DirectoryId| !id.is_reserved() && replicas.online().all(|directory| directory.id != id);
        for partition in self.hosted.partitions.values() {
            let recorded = image.partition(partition.id).and_then(|it| it.directory(replicas.settings.node_id));
            if recorded.is_some_and(is_away) {
                tracing::warn!(partition = %partition.name, "offline: it was moving to a directory that is offline");
                partition.lock().go_offline_if(true);
                self.stranded.insert(partition.id);
            }
        }
    }

    async fn adopt_future(&mut self, at: DirectoryIndex, future: FutureLog, image: &MetadataImage) {
        let (replicas, FutureLog { id, name, mut log }) = (self.replicas.clone(), future);
        let is_ours = image.partition(id).is_some_and(|described| self.is_ours(described));
        let original = self.hosted.partitions.get(&id).cloned();
        let is_free = |replica: &super::Replica| replica.future.is_none() && replica.directory != at;
        match original {
            Some(partition) if is_free(&partition.lock()) => {
                // The original may have been compacted while this directory was away.
                let is_stale = partition.lock().settings.compact;
                let check =
                    move |_: &_, _: &_| if is_stale { log.reset(log.start_offset()) } else { Ok(()) }.map(|()| log);
                if let Some(log) = replicas.in_directory(at, check).await {
                    replicas.begin_move(&partition, at, log);
                }
            }
            None if is_ours && replicas.offline_directories() > 0 => {
                self.stranded.insert(id);
                replicas.assignments.report(id, DirectoryId::LOST);
            }
            None if is_ours => {
                // It is a copy of an original that is gone, and may not have caught up.
                let (high_watermark, end) = (log.start_offset(), log.end_offset());
                let loss = Some(Loss { intact_below: end, expected_end: end });
                let promoted = replicas.in_directory(at, move |_, directory| {
                    directory.files.promote_orphan(&name, log).map(|log| LoadedLog {
                        id,
                        name,
                        log,
                        high_watermark,
                        loss,
                    })
                });
                if let Some(loaded) = promoted.await {
                    let partition = self.partition(at, loaded, image);
                    self.hosted.partitions.insert(id, partition);
                }
            }
            _ => _ = replicas.in_directory(at, |_, directory| directory.files.delete_future(log)).await,
        }
    }
}
