//! Hosting a coordinator: one shard for each partition of its topic that this broker leads, for one leader epoch.
//!
//! A shard is loaded from its partition, and from then on runs ahead of replication. So what it says counts only after
//! [`Hosted::committed`]. A read writes nothing that a deposed leader would fail to commit, so it also needs
//! [`Hosted::confirm_leadership`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use ottla_coordinator::partition_for;
use ottla_metadata::MetadataImage;
use ottla_protocol::messages::OffsetForLeaderEpochRequest;
use ottla_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use ottla_protocol::wire::WireError;
use ottla_protocol::{ErrorCode, LeaderEpoch, NodeId, TopicPartition, from_code, text};
use ottla_records::{Batch, BatchError, batches};
use ottla_settings::NodeSettings;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};
use tokio::sync::Notify;

use crate::env::now;
use crate::peers::Peers;
use crate::replicas::Replicas;
use crate::{Env, Lane};

/// The pause before what could not be read or written is tried again.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A shard counts as failed after this many attempts to load it. A repair from a peer usually takes fewer.
const LOAD_ATTEMPTS_MAX: u32 = 3;
/// The backoff between further attempts grows to this, since each reads the partition from its start.
const LOAD_BACKOFF_MAX: Duration = Duration::from_secs(10);
/// How long a read waits for the followers to confirm the leader epoch. The client retries after that.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(2);
const CONFIRMATION_BACKOFF: Duration = Duration::from_millis(20);

/// The state of a shard that has been loaded.
pub(crate) trait Coordinator: Send + Sized + 'static {
    const TOPIC: &str;
    /// What all its shards use.
    type Services: Send + Sync;
    /// The state while it is being loaded.
    type Loader: Default + Send;

    fn replay(loader: &mut Self::Loader, batch: &Batch<'_>) -> Result<(), LoadError>;
    fn activate(loader: Self::Loader, hosted: &Arc<Hosted<Self>>) -> Self;
    /// Does what is due, and returns when that is so again.
    fn do_chores(&mut self, hosted: &Arc<Hosted<Self>>) -> Instant;
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("the partition cannot be read: {0:?}")]
    Read(#[from] ErrorCode),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("a record is malformed: {0}")]
    Record(#[from] WireError),
}

/// The partition of a coordinator's topic that holds `key`. None until the topic exists: it is the topic's own count
/// that matters, not the setting it was made from.
pub(crate) fn home_of(image: &MetadataImage, topic: &str, key: &str) -> Option<i32> {
    let topic = image.topic_named(topic).filter(|topic| topic.partition_count > 0)?;
    Some(partition_for(key, topic.partition_count))
}

pub(crate) fn coordinator_of(image: &MetadataImage, topic: &str, key: &str) -> Option<NodeId> {
    image.partition_named(topic, home_of(image, topic, key)?)?.1.leader
}

/// By partition.
pub(crate) struct Shards<C: Coordinator>(RwLock<BTreeMap<i32, Arc<Hosted<C>>>>);

impl<C: Coordinator> Shards<C> {
    pub(crate) fn start(
        env: &Env,
        settings: &NodeSettings,
        replicas: Replicas,
        services: Arc<C::Services>,
        commit_timeout: Duration,
    ) -> Arc<Self> {
        let shards = Arc::new(Self(RwLock::default()));
        let (mut leaderships, followed, tasks) = (replicas.leaderships(C::TOPIC), shards.clone(), env.clone());
        let (node_id, peers) =
            (settings.node_id, Arc::new(Peers::new(env.clone(), settings, replicas.applied(), "epoch-check")));
        let start = move |index, epoch| {
            let hosted = Arc::new(Hosted {
                services: services.clone(),
                replicas: replicas.clone(),
                partition: TopicPartition::new(C::TOPIC, index),
                epoch,
                commit_timeout,
                phase: Mutex::new(Phase::Loading),
                alarm_moved: Notify::new(),
                node_id,
                peers: peers.clone(),
                last_confirmation: Default::default(),
            });
            tasks.spawn(Lane::Data, hosted.clone().run());
            hosted
        };
        env.spawn(Lane::Data, async move {
            loop {
                let led = leaderships.borrow_and_update().clone();
                followed.host(&led, &start);
                if leaderships.changed().await.is_err() {
                    return;
                }
            }
        });
        shards
    }

    fn host(&self, led: &BTreeMap<i32, LeaderEpoch>, start: impl Fn(i32, LeaderEpoch) -> Arc<Hosted<C>>) {
        let mut shards = self.0.write();
        // Another leader may have written between two of our epochs, so a new epoch means loading again.
        shards
            .extract_if(.., |index, hosted| led.get(index) != Some(&hosted.epoch))
            .for_each(|(_, lost)| lost.unload());
        for (&index, &epoch) in led {
            shards.entry(index).or_insert_with(|| start(index, epoch));
        }
    }

    pub(crate) fn get(&self, index: i32) -> Result<Arc<Hosted<C>>, ErrorCode> {
        self.0.read().get(&index).cloned().ok_or(ErrorCode::NotCoordinator)
    }

    pub(crate) fn of(&self, image: &MetadataImage, key: &str) -> Result<Arc<Hosted<C>>, ErrorCode> {
        self.get(home_of(image, C::TOPIC, key).ok_or(ErrorCode::NotCoordinator)?)
    }

    /// Without those that have failed to load, which must not fail a listing of the others.
    pub(crate) fn all(&self) -> Vec<Arc<Hosted<C>>> {
        let mut shards: Vec<_> = self.0.read().values().cloned().collect();
        shards.retain(|hosted| !matches!(*hosted.phase.lock(), Phase::Failed));
        shards
    }
}

pub(crate) struct Hosted<C: Coordinator> {
    pub(crate) services: Arc<C::Services>,
    pub(crate) replicas: Replicas,
    pub(crate) partition: TopicPartition,
    pub(crate) epoch: LeaderEpoch,
    commit_timeout: Duration,
    phase: Mutex<Phase<C>>,
    alarm_moved: Notify,
    node_id: NodeId,
    peers: Arc<Peers>,
    /// When the last confirmation of the leadership started, and its outcome. Locked while one is in progress.
    last_confirmation: tokio::sync::Mutex<Option<(Instant, Result<(), ErrorCode>)>>,
}

enum Phase<C> {
    Loading,
    /// Loading has failed repeatedly, and is still retried.
    Failed,
    Active(C),
    Unloaded,
}

impl<C: Coordinator> Hosted<C> {
    pub(crate) fn active(&self) -> Result<MappedMutexGuard<'_, C>, ErrorCode> {
        let active = MutexGuard::try_map(self.phase.lock(), |phase| match phase {
            Phase::Active(active) => Some(active),
            _ => None,
        });
        active.map_err(|phase| match *phase {
            // Never an empty answer: a consumer that is told of no offset starts over.
            Phase::Loading => ErrorCode::CoordinatorLoadInProgress,
            Phase::Failed => ErrorCode::CoordinatorNotAvailable,
            _ => ErrorCode::NotCoordinator,
        })
    }

    /// Has the chores done now, because they are due sooner than they last said.
    pub(crate) fn move_alarm(&self) {
        self.alarm_moved.notify_one();
    }

    /// Waits until all that the shard has loaded or written so far is replicated.
    pub(crate) async fn committed(&self) -> Result<(), ErrorCode> {
        let commit = self.replicas.barrier(&self.partition, self.epoch).map_err(client_error)?;
        commit.wait(self.commit_timeout).await.map_err(client_error)
    }

    /// Confirms that no other broker had taken over the shard at `received_at`, when a read request arrived.
    ///
    /// A successor comes from the ISR, so it is enough that no follower in it knows a newer leader epoch. That needs
    /// neither a write nor the controller. Requests that arrive together share one round trip.
    pub(crate) async fn confirm_leadership(&self, received_at: Instant) -> Result<(), ErrorCode> {
        self.active().map(drop)?;
        let mut last_confirmation = self.last_confirmation.lock().await;
        if let Some((_, outcome)) = last_confirmation.filter(|&(started_at, _)| started_at >= received_at) {
            return outcome;
        }
        let started_at = now();
        let outcome = tokio::time::timeout(CONFIRMATION_TIMEOUT, self.query_isr()).await;
        last_confirmation.insert((started_at, outcome.unwrap_or(Err(ErrorCode::CoordinatorNotAvailable)))).1
    }

    /// Returns once each follower has confirmed our leader epoch or left the ISR.
    async fn query_isr(&self) -> Result<(), ErrorCode> {
        let mut confirmed = BTreeSet::from([self.node_id]);
        loop {
            let image = self.replicas.with_image(Arc::clone);
            let partition = image.partition_named(C::TOPIC, self.partition.index).map(|(_, partition)| partition);
            let partition = partition.filter(|it| it.leader_epoch == self.epoch).ok_or(ErrorCode::NotCoordinator)?;
            let pending: Vec<_> = partition.isr.iter().copied().filter(|id| !confirmed.contains(id)).collect();
            let answers = try_join_all(pending.into_iter().map(|follower| self.query_follower(follower))).await?;
            if answers.iter().all(Option::is_some) {
                return Ok(());
            }
            confirmed.extend(answers.into_iter().flatten());
            tokio::time::sleep(CONFIRMATION_BACKOFF).await;
        }
    }

    /// `follower` if it knows no newer leader epoch than ours, and `None` if it has not said.
    async fn query_follower(&self, follower: NodeId) -> Result<Option<NodeId>, ErrorCode> {
        use ErrorCode::*;
        let partition = OffsetForLeaderPartition::default()
            .with_partition(self.partition.index)
            .with_current_leader_epoch(self.epoch.0)
            .with_leader_epoch(self.epoch.0);
        let topic = OffsetForLeaderTopic::default().with_topic(text(C::TOPIC).into()).with_partitions(vec![partition]);
        let request =
            OffsetForLeaderEpochRequest::default().with_replica_id(self.node_id.into()).with_topics(vec![topic]);
        let response = self.peers.send(follower, &request).await;
        // A broker compares the epoch before it checks that it leads, and so does Apache Kafka.
        match response.and_then(|it| Some(from_code(it.topics.first()?.partitions.first()?.error_code))) {
            Some(Err(FencedLeaderEpoch)) => Err(NotCoordinator),
            Some(Err(NotLeaderOrFollower | UnknownLeaderEpoch | UnknownTopicOrPartition)) => Ok(Some(follower)),
            _ => Ok(None),
        }
    }

    fn unload(&self) {
        *self.phase.lock() = Phase::Unloaded;
        self.move_alarm();
    }

    async fn run(self: Arc<Self>) {
        let mut failure_count = 0;
        while matches!(*self.phase.lock(), Phase::Loading | Phase::Failed) {
            let outcome = self.load().await;
            {
                let mut phase = self.phase.lock();
                match outcome {
                    _ if matches!(*phase, Phase::Unloaded) => return,
                    Ok(loader) => {
                        *phase = Phase::Active(C::activate(loader, &self));
                        break;
                    }
                    // Serving what could be read would hand out old state, so this waits for the log to be repaired.
                    Err(error) => {
                        failure_count += 1;
                        if failure_count >= LOAD_ATTEMPTS_MAX {
                            tracing::error!(partition = %self.partition, "cannot load the coordinator: {error}");
                            *phase = Phase::Failed;
                        }
                    }
                }
            }
            tokio::time::sleep(RETRY_PAUSE.saturating_mul(failure_count).min(LOAD_BACKOFF_MAX)).await;
        }
        let do_chores = || self.active().map(|mut active| active.do_chores(&self));
        while let Ok(alarm) = do_chores() {
            let _ = tokio::time::timeout_at(alarm.into(), self.alarm_moved.notified()).await;
        }
    }

    /// Reads to the end of the log, past the high watermark: a leader never truncates, so all of it will be committed.
    async fn load(&self) -> Result<C::Loader, LoadError> {
        let (mut loader, mut next) = (C::Loader::default(), None);
        loop {
            let bytes = self.replicas.read(&self.partition, next).await?;
            if bytes.is_empty() {
                return Ok(loader);
            }
            Batch::parse(&bytes)?;
            for batch in batches(&bytes) {
                let batch = batch?.verify()?;
                C::replay(&mut loader, &batch)?;
                next = Some(batch.header.end_offset());
            }
            tokio::task::yield_now().await;
        }
    }
}

/// A coordinator's clients know nothing of its partition. They can look for the coordinator again, or give up.
pub(crate) fn client_error(error: ErrorCode) -> ErrorCode {
    use ErrorCode::*;
    match error {
        NotLeaderOrFollower | FencedLeaderEpoch | UnknownLeaderEpoch | KafkaStorageError => NotCoordinator,
        MessageTooLarge | RecordListTooLarge => UnknownServerError,
        InvalidProducerEpoch | InvalidTxnState => error,
        _ => CoordinatorNotAvailable,
    }
}
