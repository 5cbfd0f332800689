//! The partitions that this broker has a replica of: writing, reading, syncing and replicating them.
//!
//! A request steps a [`Replica`] on the thread that read it, under that partition's own lock. What has to wait for a
//! disk or the controller is put on a [`Queue`], and a task takes all that has gathered there at once.

mod adopt;
mod api;
mod apply;
mod assignments;
mod chores;
mod cleaner;
mod cold_reads;
mod directory;
mod fetcher;
mod future;
mod incomplete;
mod integrity;
mod internal;
mod isr;
mod partition;
mod peer_reader;
mod peers;
mod placement;
mod queue;
mod reader;
mod repair;
mod replica;
mod scrubber;
mod session;
pub(crate) mod space;
mod store;
mod strays;
mod syncer;
mod throttle;
mod transactions;
mod truncation_guard;
mod verdicts;
mod watchers;
mod write_back;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arc_swap::ArcSwap;
use imbl::OrdMap;
use ottla_log::Log;
use ottla_metadata::MetadataImage;
use ottla_protocol::{
    BrokerEpoch, DirectoryId, ErrorCode, LeaderEpoch, LeaderHint, Offset, PartitionId, TopicKey, TopicPartition,
};
use ottla_security::{Operation, Resource};
use ottla_settings::{Durability, NodeSettings};
use tokio::sync::watch;

pub(crate) use self::api::{fetch, produce};
use self::apply::Applier;
use self::assignments::Assignments;
use self::cold_reads::ColdReads;
pub(crate) use self::directory::load;
use self::directory::{Directory, Loaded};
use self::internal::Leaderships;
use self::partition::Partition;
use self::placement::Wishes;
use self::queue::{Queue, Work};
use self::replica::Replica;
use self::session::Sessions;
use self::store::Reservations;
use self::throttle::Throttles;
pub(crate) use self::transactions::Permit;
pub(crate) use self::watchers::Commit;
use crate::call::Peer;
use crate::controller_channel::ControllerChannel;
use crate::env::now;
use crate::metrics::{IntegrityMeters, IntegrityMetrics, Traffic};
use crate::{Env, Lane};

#[derive(Clone)]
pub(crate) struct Replicas(Arc<Shared>);

pub(crate) struct Shared {
    env: Env,
    settings: Arc<NodeSettings>,
    epoch: BrokerEpoch,
    hosted: ArcSwap<Hosted>,
    /// The image that the replicas have taken in.
    applied: watch::Sender<Arc<MetadataImage>>,
    /// Held while an image is taken in, a move begins or the logs close. True once the logs are closed.
    closed: tokio::sync::Mutex<bool>,
    leaderships: Leaderships,
    sessions: Sessions,
    throttles: Throttles,
    cold_reads: ColdReads,
    /// Those of `log.dirs` that could be loaded.
    directories: Vec<Directory>,
    /// The directories that have failed, for the heartbeats.
    offline: watch::Sender<BTreeSet<DirectoryId>>,
    reservations: Reservations,
    assignments: Assignments,
    wishes: Wishes,
    /// Held while a move has a disk thread.
    moving: tokio::sync::Mutex<()>,
    /// Sent to after each round of syncs, in any directory.
    sync_rounds: watch::Sender<()>,
    to_sync_later: Queue,
    to_propose: Queue,
    to_tend: Queue,
    to_repair: Queue,
    to_resolve: Queue,
    integrity_meters: IntegrityMeters,
}

impl Deref for Replicas {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Replaced as a whole, so that finding a partition takes no lock.
#[derive(Clone, Default)]
struct Hosted {
    image: Arc<MetadataImage>,
    partitions: OrdMap<PartitionId, Arc<Partition>>,
}

impl Hosted {
    fn get(&self, topic: &TopicKey, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        let id = match topic {
            TopicKey::Id(id) => PartitionId { topic: *id, index },
            TopicKey::Name(name) => return self.named(name, index),
        };
        self.partitions.get(&id).ok_or_else(|| match (self.image.topic(id.topic), self.image.partition(id)) {
            (None, _) => ErrorCode::UnknownTopicId,
            (_, None) => ErrorCode::UnknownTopicOrPartition,
            _ => ErrorCode::NotLeaderOrFollower,
        })
    }

    fn leader_hint(&self, topic: &TopicKey, index: i32, listener: &str) -> Option<Box<LeaderHint>> {
        let described = match topic {
            TopicKey::Id(id) => self.image.partition(PartitionId { topic: *id, index })?,
            TopicKey::Name(name) => self.image.partition_named(name, index)?.1,
        };
        let leader = self.image.broker(described.leader?)?;
        let (address, rack) = (leader.endpoint(listener)?.address(), leader.rack.clone());
        Some(Box::new(LeaderHint { id: leader.id, epoch: described.leader_epoch, address, rack }))
    }

    fn named(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        let topic = self.image.topic_named(topic).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        self.get(&TopicKey::Id(topic.id), index)
    }
}

/// A replica, to look at.
pub struct ReplicaView<'a> {
    pub id: PartitionId,
    pub name: &'a TopicPartition,
    pub log: &'a Log,
    pub directory: &'a Path,
    pub high_watermark: Offset,
    pub leads_in: Option<LeaderEpoch>,
    /// Only a leader knows this and the next.
    pub is_under_replicated: bool,
    pub is_under_min_isr: bool,
    /// It is incomplete, or waits for a repair.
    pub is_damaged: bool,
    pub refuses_truncation: bool,
    pub(crate) traffic: &'a Traffic,
}

impl Replicas {
    /// Returns once the replicas have taken in `metadata`, which must show our registration.
    pub(crate) async fn start(
        env: Env,
        settings: Arc<NodeSettings>,
        loaded: Loaded,
        epoch: BrokerEpoch,
        mut metadata: watch::Receiver<Arc<MetadataImage>>,
        channel: ControllerChannel,
    ) -> Self {
        let replicas = Self(Arc::new(Shared {
            env: env.clone(),
            sessions: Sessions::new(&settings),
            throttles: Throttles::default(),
            cold_reads: ColdReads::new(&settings.connection_limits),
            settings,
            epoch,
            hosted: ArcSwap::default(),
            applied: watch::Sender::default(),
            closed: tokio::sync::Mutex::new(false),
            leaderships: Leaderships::default(),
            directories: loaded.directories,
            offline: loaded.offline,
            reservations: Reservations::default(),
            assignments: Assignments::default(),
            wishes: Wishes::default(),
            moving: tokio::sync::Mutex::default(),
            sync_rounds: watch::Sender::new(()),
            to_sync_later: Queue::new(Work::SyncLater),
            to_propose: Queue::new(Work::Propose),
            to_tend: Queue::new(Work::Tend),
            to_repair: Queue::new(Work::Repair),
            to_resolve: Queue::new(Work::Resolve),
            integrity_meters: IntegrityMeters::default(),
        }));
        let promise = replicas.whole_epoch().filter(|_| replicas.settings.durability == Durability::Fsync);
        // Until each replica knows whether it is complete, another crash must not hide that records may be missing.
        let was_whole = loaded.whole_since.is_some();
        replicas.in_each_directory(move |_, directory| directory.begin(promise.filter(|_| was_whole))).await;
        replicas.in_each_directory(chores::measure_space).await;
        for directory in &replicas.directories {
            env.spawn(Lane::Data, syncer::run(replicas.clone(), directory.index));
            env.spawn(Lane::Data, syncer::run_deferred(replicas.clone(), directory.index));
            env.spawn(Lane::Data, write_back::run(replicas.clone(), directory.index));
        }
        env.spawn(Lane::Data, directory::watch_failures(replicas.clone()));
        env.spawn(Lane::Data, directory::watch_stalls(replicas.clone()));
        env.spawn(Lane::Data, assignments::run(replicas.clone(), channel.clone()));
        env.spawn(Lane::Data, isr::run(replicas.clone(), channel.clone()));

        let (mut applier, image) = (Applier::new(replicas.clone()), metadata.borrow_and_update().clone());
        applier.adopt(loaded.found, was_whole, image).await;
        if !was_whole && promise.is_some() {
            let vouch = |replicas: &Self, directory: &Directory| {
                let _listing = directory.listing.lock();
                directory.files.vouch(replicas.whole_epoch())
            };
            replicas.in_each_directory(vouch).await;
        }
        env.spawn(Lane::Data, repair::run(replicas.clone()));
        env.spawn(Lane::Data, incomplete::run(replicas.clone(), channel));
        env.spawn(Lane::Data, applier.run(metadata));
        chores::start(&replicas);
        replicas
    }

    /// Waits until the controller knows which directory holds each replica, and so which are online.
    pub(crate) async fn directories_reported(&self) {
        self.assignments.all_answered().await;
    }

    /// Our registration, unless a directory has failed: then the next one must not pass for whole.
    fn whole_epoch(&self) -> Option<BrokerEpoch> {
        (self.offline_directories() == 0).then_some(self.epoch)
    }

    /// Tells the controller where a replica is.
    fn report_directory(&self, partition: &Partition) {
        let replica = partition.lock();
        self.assignments.report(partition.id, self.get_replica_directory_id(&replica));
    }

    fn get_replica_directory_id(&self, replica: &Replica) -> DirectoryId {
        if replica.integrity.is_withdrawn {
            DirectoryId::LOST
        } else {
            self.get_reported_id(replica.announced_directory())
        }
    }

    pub(crate) fn read_integrity_meters(&self) -> IntegrityMetrics {
        self.integrity_meters.read()
    }

    /// The cluster as the replicas know it, so that we never name ourselves leader of what we cannot serve yet.
    pub(crate) fn applied(&self) -> watch::Receiver<Arc<MetadataImage>> {
        self.applied.subscribe()
    }

    /// The same as [`Self::applied`] has or is about to, without a lock.
    pub(crate) fn with_image<T>(&self, look: impl FnOnce(&Arc<MetadataImage>) -> T) -> T {
        look(&self.hosted.load().image)
    }

    pub(crate) fn authorize(&self, peer: &Peer, operation: Operation, topic: &TopicKey) -> Result<(), ErrorCode> {
        let image = &self.hosted.load().image;
        let name = match topic {
            TopicKey::Name(name) => name,
            TopicKey::Id(id) => &image.topic(*id).ok_or(ErrorCode::UnknownTopicId)?.name,
        };
        peer.subject().authorize(image.acls(), operation, Resource::Topic(name))
    }

    pub(crate) fn visit(&self, mut visit: impl FnMut(ReplicaView<'_>)) {
        for partition in self.hosted.load().partitions.values() {
            let replica = partition.lock();
            let leader = replica.leader(None).ok();
            visit(ReplicaView {
                id: partition.id,
                name: &partition.name,
                log: &replica.log,
                directory: self.directory(replica.directory).path(),
                high_watermark: replica.high_watermark,
                leads_in: leader.map(|leader| leader.epoch()),
                is_under_replicated: leader.is_some_and(|leader| leader.is_under_replicated()),
                is_under_min_isr: replica.is_under_min_isr(),
                is_damaged: replica.integrity.needs_attention(),
                refuses_truncation: replica.integrity.refuses_truncation,
                traffic: &partition.traffic,
            });
        }
    }

    /// Changes a replica, and then does all that follows from the change.
    #[inline]
    fn step<T>(&self, partition: &Arc<Partition>, change: impl FnOnce(&mut Replica, Instant) -> T) -> T {
        let (mut replica, now) = (partition.lock(), now());
        let directory = self.directory(replica.directory);
        replica.go_offline_if(directory.is_offline());
        let result = change(&mut replica, now);
        replica.go_offline_if(directory.is_offline());
        replica.commit(now);
        if replica.owes_sync() {
            directory.to_sync.push(partition);
        }
        if replica.sync_deadline().is_some() {
            self.to_sync_later.push(partition);
        }
        if replica.log.needs_write_back() {
            directory.to_write_back.push(partition);
        }
        if replica.propose(now) {
            self.to_propose.push(partition);
        }
        if !replica.is_at_rest() {
            self.to_tend.push(partition);
        }
        result
    }
}
