//! Brings the replicas into line with the metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ottla_log::{AppendError, LoadedLog, Loss};
use ottla_metadata::{Changes, MetadataImage, PartitionChange};
use ottla_protocol::{DirectoryId, Offset, PartitionId};
use ottla_settings::TopicSettings;
use tokio::sync::watch;
use tokio::time::sleep;

use super::directory::{DirectoryIndex, RETRY_INTERVAL};
use super::fetcher::Fetchers;
use super::placement::Placer;
use super::store::Disposal;
use super::{Hosted, Partition, Replica, Replicas};
use crate::env::now;

/// An image waits this long, up to [`CUT_POLLS_MAX`] times, for the cuts that keep its roles from being assigned.
const CUT_POLL_INTERVAL: Duration = Duration::from_millis(5);
const CUT_POLLS_MAX: usize = 10;

pub(super) struct Applier {
    pub(super) replicas: Replicas,
    pub(super) hosted: Hosted,
    /// Ours, but offline: their newest records may be in a directory that could not be loaded.
    pub(super) stranded: BTreeSet<PartitionId>,
    /// The replicas that were not on disk at the start although they may be elected.
    pub(super) missing: BTreeMap<PartitionId, Loss>,
    /// The changes that a cut, a stalled directory or a resource error has delayed. Each image tries them again.
    deferred: Vec<PartitionChange>,
    fetchers: Fetchers,
    /// Of the image being taken in, so that the partitions of a topic share them.
    settings: BTreeMap<Arc<str>, Arc<TopicSettings>>,
}

impl Applier {
    pub(super) fn new(replicas: Replicas) -> Self {
        let fetchers = Fetchers::new(replicas.clone());
        Self {
            replicas,
            hosted: Hosted::default(),
            stranded: BTreeSet::new(),
            missing: BTreeMap::new(),
            deferred: Vec::new(),
            fetchers,
            settings: BTreeMap::new(),
        }
    }

    pub(super) async fn run(mut self, mut metadata: watch::Receiver<Arc<MetadataImage>>) {
        let replicas = self.replicas.clone();
        loop {
            tokio::select! {
                biased;
                changed = metadata.changed() => if changed.is_err() { return },
                () = sleep(RETRY_INTERVAL), if !self.deferred.is_empty() => {}
            }
            let closed = replicas.closed.lock().await;
            if *closed {
                return;
            }
            let image = metadata.borrow_and_update().clone();
            self.apply(image).await;
        }
    }

    pub(super) async fn apply(&mut self, image: Arc<MetadataImage>) {
        let mut changes = image.changes_since(&self.hosted.image);
        if !self.deferred.is_empty() {
            let superseded: BTreeSet<_> = changes.changed.iter().chain(&changes.removed).map(|it| it.id).collect();
            changes.changed.extend(self.deferred.drain(..).filter(|change| !superseded.contains(&change.id)));
        }
        self.reconfigure(&changes, &image);
        let (ours, others): (Vec<_>, Vec<_>) = changes.changed.iter().partition(|change| self.is_ours(&change.state));
        let (present, new): (Vec<_>, Vec<_>) =
            ours.into_iter().partition(|change| self.hosted.partitions.contains_key(&change.id));
        // Elections first: they need no disk, and producers are waiting for them.
        self.assign_all(present, &image).await;

        let lost = changes.removed.iter().chain(others).filter_map(|change| {
            self.stranded.remove(&change.id);
            self.missing.remove(&change.id);
            self.hosted.partitions.remove(&change.id)
        });
        let lost = lost.collect();
        self.dispose(lost, Disposal::Delete).await;
        self.create(new, &image).await;

        self.settings.clear();
        self.hosted.image = image.clone();
        self.replicas.hosted.store(Arc::new(self.hosted.clone()));
        // First, since a new coordinator takes a topic that its image lacks for a deleted one.
        self.replicas.applied.send_replace(image.clone());
        self.replicas.leaderships.update(&image, self.replicas.settings.node_id, &changes);
        self.fetchers.wake();
    }

    /// Whether the creation of a replica that is missing has been delayed.
    pub(super) fn has_deferred_missing(&self) -> bool {
        self.deferred.iter().any(|change| self.missing.contains_key(&change.id))
    }

    pub(super) fn is_ours(&self, described: &ottla_metadata::Partition) -> bool {
        described.replicas.contains(&self.replicas.settings.node_id)
    }

    fn settings_of(&mut self, topic: &Arc<str>, image: &MetadataImage) -> Arc<TopicSettings> {
        let resolve = || Arc::new(self.replicas.settings.topic(image, topic));
        self.settings.entry(topic.clone()).or_insert_with(resolve).clone()
    }

    pub(super) fn partition(&mut self, at: DirectoryIndex, loaded: LoadedLog, image: &MetadataImage) -> Arc<Partition> {
        let LoadedLog { id, name, log, high_watermark, loss } = loaded;
        let settings = self.settings_of(&name.topic, image);
        let mut replica = Replica::new(log, at, high_watermark, settings.clone(), self.replicas.settings.durability);
        replica.configure(settings, self.replicas.env.random());
        if let Some((loss, described)) = loss.zip(image.partition(id)) {
            replica.integrity.mark_incomplete(Some(loss), described.leader_epoch, described.replicas.len() > 1);
        }
        let (is_suspect, partition) = (replica.log.needs_repair(), Partition::new(id, name, replica));
        if is_suspect {
            self.replicas.to_repair.push(&partition);
        }
        if loss.is_some() {
            self.replicas.to_resolve.push(&partition);
        }
        partition
    }

    async fn create(&mut self, mut new: Vec<&PartitionChange>, image: &MetadataImage) {
        for change in new.extract_if(.., |change| self.stranded.contains(&change.id)) {
            if !change.state.is_lost(self.replicas.settings.node_id) {
                self.replicas.assignments.report(change.id, DirectoryId::LOST);
            }
        }
        if new.is_empty() {
            return;
        }
        let replicas = self.replicas.clone();
        let (mut placer, mut placed) = (Placer::new(&replicas, &self.hosted, image), BTreeMap::<_, Vec<_>>::new());
        for change in new {
            let is_reserved = replicas.reservations.contains(&change.name);
            match if is_reserved { None } else { placer.place(change) } {
                Some(at) => placed.entry(at).or_default().push(change),
                None if is_reserved || replicas.online().any(|it| it.is_stalled()) => {
                    self.deferred.push(change.clone())
                }
                None => {}
            }
        }
        let creations = placed.iter().map(|(at, changes)| {
            replicas.create(
                *at,
                changes.iter().map(|it| (it.id, it.name.clone(), self.missing.get(&it.id).copied())).collect(),
            )
        });
        let mut logs: BTreeMap<_, _> = join_all(creations).await.into_iter().flatten().collect();
        for (at, change) in placed.iter().flat_map(|(at, changes)| changes.iter().map(|change| (*at, *change))) {
            let Some(log) = logs.remove(&change.id) else {
                self.deferred.push(change.clone());
                continue;
            };
            let (id, name, loss) = (change.id, change.name.clone(), self.missing.remove(&change.id));
            let loaded = LoadedLog { id, name, log, high_watermark: Offset(0), loss };
            let partition = self.partition(at, loaded, image);
            self.hosted.partitions.insert(change.id, partition);
            if !self.assign(change, image) {
                self.deferred.push(change.clone());
            }
        }
    }

    fn reconfigure(&mut self, changes: &Changes, image: &MetadataImage) {
        let partitions = self.hosted.partitions.clone();
        self.replicas.throttles.set(self.replicas.settings.throttle_rates(image), now());
        let reconfigured: Vec<_> = if changes.broker_configs {
            partitions.values().collect()
        } else {
            let topics = changes.topic_configs.iter().filter_map(|name| image.topic_named(name));
            topics.flat_map(|topic| image.partitions_of(topic.id)).filter_map(|(id, _)| partitions.get(&id)).collect()
        };
        for partition in reconfigured {
            let (settings, luck) = (self.settings_of(&partition.name.topic, image), self.replicas.env.random());
            self.replicas.step(partition, |replica, _| replica.configure(settings, luck));
        }
        if !changes.brokers.is_empty() {
            for (partition, described) in partitions.values().filter_map(|it| Some((it, image.partition(it.id)?))) {
                self.replicas.step(partition, |replica, _| replica.note_brokers(described, image));
            }
        }
    }

    async fn assign_all(&mut self, mut changes: Vec<&PartitionChange>, image: &MetadataImage) {
        for _ in 0..CUT_POLLS_MAX {
            changes.retain(|change| !self.assign(change, image));
            if changes.is_empty() {
                return;
            }
            sleep(CUT_POLL_INTERVAL).await;
        }
        self.deferred.extend(changes.into_iter().cloned());
    }

    /// Returns false if the replica's log is being cut, or a resource is short.
    fn assign(&mut self, change: &PartitionChange, image: &MetadataImage) -> bool {
        let (partition, node) = (&self.hosted.partitions[&change.id], &self.replicas.settings);
        let assigned = self.replicas.step(partition, |replica, now| {
            replica.integrity.last_unclean_election =
                image.history().last_unclean_election(change.id).max(replica.integrity.last_unclean_election);
            match replica.skip_lost_offsets(node, &change.state, now) {
                Ok(lost) if lost.is_empty() => {}
                Ok(lost) => self.replicas.report_lost_offsets(&change.name, lost),
                Err(error) => {
                    if let AppendError::Io(error) = &error {
                        self.replicas.fail(replica.directory, error);
                    }
                    return None;
                }
            }
            let is_assigned = replica.assign(node, &change.state, image, now);
            is_assigned.then(|| (self.replicas.get_replica_directory_id(replica), replica.is_gone()))
        });
        let Some((directory, is_offline)) = assigned else { return false };
        let leader = change.state.leader.filter(|&leader| leader != node.node_id && !is_offline);
        self.fetchers.follow(partition, leader.map(|leader| (leader, change.state.leader_epoch)));
        let is_recorded = change.state.directory(node.node_id) == Some(directory);
        if !is_recorded && !self.stranded.contains(&change.id) {
            self.replicas.report_directory(partition);
        }
        true
    }

    pub(super) async fn dispose(&mut self, partitions: Vec<Arc<Partition>>, disposal: Disposal) {
        if partitions.is_empty() {
            return;
        }
        for partition in &partitions {
            partition.lock().retire();
            self.fetchers.follow(partition, None);
        }
        self.replicas.hosted.store(Arc::new(self.hosted.clone()));
        self.fetchers.wake();
        self.replicas.dispose(partitions, disposal).await;
    }
}
