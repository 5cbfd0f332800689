//! Following: one task and connection for each leader, which fetches, appends, syncs and fetches again.
//!
//! The offset of a fetch is an acknowledgement, so none is sent before all below it counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_client::Connection;
use ottla_log::{AppendError, Loss};
use ottla_protocol::fetch::{FetchRequest, FetchResponse, Fetched, Follower, Position};
use ottla_protocol::messages::ListOffsetsRequest;
use ottla_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, TopicKey, from_code, text};
use ottla_replication::{FollowerSession, SessionStep, truncation_point};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::api::list_offsets::{EARLIEST, LATEST};
use super::directory::RETRY_INTERVAL;
use super::peers::{self, PeerError};
use super::store::group_by_directory;
use super::truncation_guard::TruncationDecision;
use super::{Partition, Replicas};
use crate::Lane;
use crate::env::now;

/// Most failures mean that the leader has yet to see the metadata that we have, which takes a moment.
const BACKOFF_MIN: Duration = Duration::from_millis(5);
/// When a partition is added, the fetch in flight gets this long before it is taken for a long poll and given up.
const GRACE: Duration = Duration::from_millis(10);
/// Between the fetches of a follower that refuses to truncate. They tell the leader that it is the suspect.
const REFUSAL_BACKOFF: Duration = Duration::from_millis(250);

/// Deals the partitions out to their fetchers.
pub(super) struct Fetchers {
    replicas: Replicas,
    /// By leader, and which of the connections to it.
    mailboxes: BTreeMap<(NodeId, usize), Arc<Mailbox>>,
    following: BTreeMap<PartitionId, (NodeId, LeaderEpoch)>,
}

#[derive(Default)]
struct Mailbox {
    /// `None` takes the partition away.
    changes: Mutex<BTreeMap<PartitionId, Option<Followed>>>,
    wake: Notify,
}

impl Mailbox {
    async fn wait_for(&self, is_awaited: impl Fn(&Option<Followed>) -> bool) {
        while !self.changes.lock().values().any(&is_awaited) {
            self.wake.notified().await;
        }
    }
}

struct Followed {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    backoff: Duration,
}

impl Fetchers {
    pub(super) fn new(replicas: Replicas) -> Self {
        Self { replicas, mailboxes: BTreeMap::new(), following: BTreeMap::new() }
    }

    /// Takes effect with the next [`Self::wake`].
    pub(super) fn follow(&mut self, partition: &Arc<Partition>, leader: Option<(NodeId, LeaderEpoch)>) {
        let id = partition.id;
        if self.following.get(&id) == leader.as_ref() {
            return;
        }
        if let Some((old, _)) = self.following.remove(&id) {
            self.mailbox(old, id).changes.lock().insert(id, None);
        }
        if let Some((leader, epoch)) = leader {
            self.following.insert(id, (leader, epoch));
            let followed = Followed { partition: partition.clone(), epoch, backoff: BACKOFF_MIN };
            self.mailbox(leader, id).changes.lock().insert(id, Some(followed));
        }
    }

    pub(super) fn wake(&self) {
        let with_news = self.mailboxes.values().filter(|mailbox| !mailbox.changes.lock().is_empty());
        with_news.for_each(|mailbox| mailbox.wake.notify_one());
    }

    fn mailbox(&mut self, leader: NodeId, id: PartitionId) -> &Mailbox {
        // A leader's partitions come at a stride, so their plain index would favour some connections.
        let spread = (id.topic.0.as_u128() as u64 ^ id.index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let lane = spread as usize % self.replicas.settings.replication.fetchers;
        self.mailboxes.entry((leader, lane)).or_insert_with(|| {
            let mailbox = Arc::<Mailbox>::default();
            self.replicas.env.spawn(Lane::Data, Fetcher::new(self.replicas.clone(), leader).run(mailbox.clone()));
            mailbox
        })
    }
}

struct Fetcher {
    replicas: Replicas,
    leader: NodeId,
    connection: Option<Connection>,
    session: FollowerSession,
    partitions: FxHashMap<PartitionId, Followed>,
    /// Their positions in the session are out of date.
    moved: Vec<PartitionId>,
    /// Out of the session until these times.
    delayed: BTreeSet<(Instant, PartitionId)>,
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error(transparent)]
    Peer(#[from] PeerError),
    #[error("the leader answered {0:?}")]
    Refused(#[from] ErrorCode),
    #[error("the disk is nearly full")]
    DiskFull,
    #[error(transparent)]
    Append(#[from] AppendError),
}

impl Fetcher {
    fn new(replicas: Replicas, leader: NodeId) -> Self {
        let (partitions, moved, delayed) = Default::default();
        Self { replicas, leader, connection: None, session: FollowerSession::default(), partitions, moved, delayed }
    }

    async fn run(mut self, mailbox: Arc<Mailbox>) {
        let (mut backoff, backoff_max) = (BACKOFF_MIN, self.replicas.settings.replication.fetch_backoff);
        loop {
            self.take_changes(std::mem::take(&mut *mailbox.changes.lock()));
            self.update_positions().await;
            let retry_at = self.delayed.first().map(|&(at, _)| at);
            if self.session.is_empty() {
                self.connection.take_if(|_| self.partitions.is_empty());
                tokio::select! {
                    biased;
                    () = mailbox.wait_for(|_| true) => {}
                    () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {}
                }
                continue;
            }
            let outcome = tokio::select! {
                biased;
                outcome = self.fetch(retry_at) => Some(outcome),
                () = async { mailbox.wait_for(Option::is_some).await; sleep(GRACE).await } => None,
            };
            let outcome = match outcome {
                Some(Ok(body)) => self.take_response(&body).await,
                Some(Err(error)) => Err(error),
                None => {
                    self.disconnect();
                    continue;
                }
            };
            let Err(error) = outcome else {
                backoff = BACKOFF_MIN;
                continue;
            };
            // A leader that has died is replaced within this time, and the controller says so.
            if backoff < backoff_max && backoff * 2 >= backoff_max {
                tracing::warn!(leader = %self.leader, "cannot fetch: {error}");
            }
            self.disconnect();
            let _ = tokio::time::timeout(backoff, mailbox.wait_for(|_| true)).await;
            backoff = (backoff * 2).min(backoff_max);
        }
    }

    fn disconnect(&mut self) {
        self.connection = None;
        self.session.restart();
    }

    fn take_changes(&mut self, changes: BTreeMap<PartitionId, Option<Followed>>) {
        for (id, followed) in changes {
            self.session.forget(id);
            self.partitions.remove(&id);
            self.partitions.extend(followed.map(|followed| (id, followed)));
            self.moved.push(id);
        }
        while self.delayed.first().is_some_and(|&(at, _)| at <= Instant::now()) {
            self.moved.extend(self.delayed.pop_first().map(|(_, id)| id));
        }
    }

    async fn update_positions(&mut self) {
        let max_bytes = self.replicas.settings.replication.fetch_max_bytes as i32;
        for id in std::mem::take(&mut self.moved) {
            let Some(Followed { partition, epoch, .. }) = self.partitions.get(&id) else { continue };
            if let Some(until) =
                self.is_throttled(partition).then(|| self.replicas.throttles.follower.held_until(now())).flatten()
            {
                self.session.forget(id);
                self.delayed.insert((until.into(), id));
                continue;
            }
            self.replicas.wait_for_sync(partition).await;
            let replica = partition.lock();
            let is_stalled = self.replicas.directory(replica.directory).is_stalled();
            if replica.fetch_blocker_count > 0
                || replica.owes_sync()
                || is_stalled
                || replica.integrity.incomplete.is_some()
            {
                // The other partitions of this leader do not wait for it.
                drop(replica);
                self.delay(id);
            } else if replica.follows_in(*epoch) {
                let log = &replica.log;
                let position = Position {
                    leader_epoch: Some(*epoch),
                    offset: log.end_offset(),
                    last_epoch: log.last_epoch(),
                    log_start_offset: Some(log.start_offset()),
                    max_bytes,
                };
                self.session.set(id, position);
            } else {
                self.session.forget(id);
            }
        }
    }

    fn is_throttled(&self, partition: &Partition) -> bool {
        let ours = self.replicas.settings.node_id;
        let is_out_of_sync =
            || self.replicas.hosted.load().image.partition(partition.id).is_none_or(|it| !it.isr.contains(&ours));
        let is_listed = partition.lock().settings.follower_throttled.covers(partition.id.index, ours);
        is_listed && is_out_of_sync()
    }

    async fn connection(&mut self) -> Result<&mut Connection, FetchError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => peers::connect(&self.replicas, self.leader).await?,
        };
        Ok(self.connection.insert(connection))
    }

    async fn fetch(&mut self, retry_at: Option<Instant>) -> Result<Bytes, FetchError> {
        let (settings, step) = (&self.replicas.settings, self.session.step());
        let SessionStep { id: session_id, epoch: session_epoch, partitions, forgotten } = step;
        let wait = retry_at.map_or(Duration::MAX, |at| at - Instant::now()).min(settings.replication.fetch_wait_max);
        let request = FetchRequest {
            follower: Some(Follower { id: settings.node_id, epoch: Some(self.replicas.epoch) }),
            is_repair: false,
            max_wait_ms: wait.as_micros().div_ceil(1000) as i32,
            min_bytes: 1,
            max_bytes: settings.replication.fetch_response_max_bytes as i32,
            read_committed: false,
            session_id,
            session_epoch,
            partitions,
            forgotten,
            rack: None,
        };
        Ok(peers::fetch(self.connection().await?, &request).await?)
    }

    async fn take_response(&mut self, body: &[u8]) -> Result<(), FetchError> {
        let response = FetchResponse::decode(body).map_err(PeerError::from)?;
        self.session.answered(response.session?);
        let mut with_new_start = Vec::new();
        for answer in response.answers {
            let TopicKey::Id(topic) = answer.topic else { continue };
            let id = PartitionId { topic, index: answer.index };
            let (Some(followed), Some(asked)) = (self.partitions.get(&id), self.session.position(id)) else { continue };
            let (partition, epoch) = (followed.partition.clone(), followed.epoch);
            let outcome = match answer.outcome {
                Ok(Fetched { diverging: Some(end), .. }) => {
                    self.truncate(partition, epoch, end);
                    Ok(())
                }
                Ok(fetched) => {
                    if Some(fetched.log_start_offset.min(asked.offset)) > asked.log_start_offset {
                        with_new_start.push(partition.clone());
                    }
                    match self.append(&partition, epoch, asked.offset, &fetched) {
                        // We began afresh at the leader's start, which DeleteRecords has put inside a batch.
                        Err(FetchError::Append(AppendError::Overlap { offset, end }))
                            if Some(end) == asked.log_start_offset =>
                        {
                            self.replicas.cut(partition.clone(), epoch, move |log| log.reset(offset)).await;
                            self.append(&partition, epoch, offset, &fetched)
                        }
                        outcome => outcome,
                    }
                }
                Err(ErrorCode::OffsetOutOfRange) => self.find_range(partition, epoch).await,
                Err(error) => Err(error.into()),
            };
            self.note_outcome(id, outcome)?;
        }
        if !with_new_start.is_empty() {
            // The next fetch tells the leader that deleted records will not come back.
            for (at, partitions) in group_by_directory(with_new_start) {
                let replicas = self.replicas.clone();
                self.block_fetches_during(partitions, async move { replicas.checkpoint_in([at].into()).await });
            }
        }
        Ok(())
    }

    fn note_outcome(&mut self, id: PartitionId, outcome: Result<(), FetchError>) -> Result<(), FetchError> {
        let followed = self.partitions.get_mut(&id).expect("only the mailbox takes partitions away");
        let backoff_max = self.replicas.settings.replication.fetch_backoff;
        match outcome {
            Ok(()) => {
                followed.backoff = BACKOFF_MIN;
                self.moved.push(id);
            }
            Err(error @ FetchError::Peer(_)) => return Err(error),
            Err(error) => {
                if followed.backoff < backoff_max && followed.backoff * 2 >= backoff_max {
                    tracing::warn!(partition = %followed.partition.name, leader = %self.leader, "cannot follow: {error}");
                }
                self.delay(id);
            }
        }
        Ok(())
    }

    /// Takes a partition out of the session for its backoff, and doubles that.
    fn delay(&mut self, id: PartitionId) {
        let Some(followed) = self.partitions.get_mut(&id) else { return };
        self.session.forget(id);
        self.delayed.insert((Instant::now() + followed.backoff, id));
        followed.backoff = (followed.backoff * 2).min(self.replicas.settings.replication.fetch_backoff);
    }

    /// Runs `job` in the background. `partitions` are not fetched until it ends.
    fn block_fetches_during(&self, partitions: Vec<Arc<Partition>>, job: impl Future<Output = ()> + Send + 'static) {
        partitions.iter().for_each(|partition| partition.lock().fetch_blocker_count += 1);
        self.replicas.env.spawn(Lane::Data, async move {
            job.await;
            partitions.iter().for_each(|partition| partition.lock().fetch_blocker_count -= 1);
        });
    }

    /// `cut` removes the batches from `first_removed` on. `is_divergent` says that the leader's epochs have shown those
    /// to be from another history.
    fn start_cut(
        &self,
        partition: Arc<Partition>,
        epoch: LeaderEpoch,
        (first_removed, is_divergent): (Offset, bool),
        cut: impl Fn(&mut ottla_log::Log) -> std::io::Result<()> + Clone + Send + 'static,
    ) {
        let (replicas, leader) = (self.replicas.clone(), self.leader);
        self.block_fetches_during(vec![partition.clone()], async move {
            let expected_end = partition.lock().log.end_offset();
            match replicas.decide_truncation(&partition, leader, first_removed).await {
                TruncationDecision::Refuse => sleep(REFUSAL_BACKOFF).await,
                TruncationDecision::Allow if is_divergent || first_removed >= expected_end => {
                    // Without another fetch: a leader takes a repeated divergence for a refusal.
                    while !replicas.cut(partition.clone(), epoch, cut.clone()).await
                        && partition.lock().follows_in(epoch)
                    {
                        sleep(RETRY_INTERVAL).await;
                    }
                }
                _ if !partition.lock().follows_in(epoch) => {}
                _ => replicas.mark_incomplete(&partition, Some(Loss { intact_below: first_removed, expected_end })),
            }
        });
    }

    fn append(
        &self,
        partition: &Arc<Partition>,
        epoch: LeaderEpoch,
        asked: Offset,
        fetched: &Fetched<&[u8]>,
    ) -> Result<(), FetchError> {
        if let Some(records) = fetched.records {
            let headroom = &self.replicas.directory(partition.lock().directory).headroom;
            if !headroom.admits_followers() {
                return Err(FetchError::DiskFull);
            }
            headroom.spend(records.len());
            if self.is_throttled(partition) {
                self.replicas.throttles.follower.spend(records.len(), now());
            }
        }
        self.replicas.step(partition, |replica, now| {
            if !replica.follows_in(epoch) || replica.log.end_offset() != asked {
                return Ok(());
            }
            let outcome = replica.replicate(fetched, epoch, now);
            if let Err(AppendError::Io(error)) = &outcome {
                self.replicas.fail(replica.directory, error);
            }
            Ok(outcome?)
        })
    }

    fn truncate(&self, partition: Arc<Partition>, epoch: LeaderEpoch, leaders: EpochEnd) {
        let (name, to) =
            (partition.name.clone(), truncation_point(leaders, partition.lock().log.epoch_end(leaders.epoch)));
        let cut = move |log: &mut ottla_log::Log| {
            let from = log.end_offset();
            tracing::info!(partition = %name, %from, %to, "truncating to where the leader's log agrees");
            log.truncate(to)
        };
        self.start_cut(partition, epoch, (to, true), cut);
    }

    /// Our end is outside the leader's log: retention has passed us, or an unclean election has taken records.
    async fn find_range(&mut self, partition: Arc<Partition>, epoch: LeaderEpoch) -> Result<(), FetchError> {
        let start = self.list_offset(&partition, epoch, EARLIEST).await?;
        let end = self.list_offset(&partition, epoch, LATEST).await?;
        let (name, ours) = (partition.name.clone(), {
            let log = &partition.lock().log;
            log.start_offset()..log.end_offset()
        });
        // Within its range, the leader knows nothing of our last epoch, so nothing that we have can be trusted.
        let keeps_prefix = ours.end > end && end > ours.start;
        let cut = move |log: &mut ottla_log::Log| {
            tracing::info!(partition = %name, ours = %ours.end, %start, %end, "our end is outside the leader's log");
            if keeps_prefix { log.truncate(end) } else { log.reset(start) }
        };
        // A log that is empty here, or starts beyond the leader's end, has nothing in common with it.
        let is_divergent = ours.is_empty() || ours.start >= end;
        self.start_cut(partition, epoch, (if keeps_prefix { end } else { start }, is_divergent), cut);
        Ok(())
    }

    async fn list_offset(
        &mut self,
        partition: &Partition,
        epoch: LeaderEpoch,
        which: i64,
    ) -> Result<Offset, FetchError> {
        let query = ListOffsetsPartition::default()
            .with_partition_index(partition.id.index)
            .with_current_leader_epoch(epoch.0)
            .with_timestamp(which);
        let topic =
            ListOffsetsTopic::default().with_name(text(&partition.name.topic).into()).with_partitions(vec![query]);
        let request = ListOffsetsRequest::default()
            .with_replica_id(self.replicas.settings.node_id.into())
            .with_topics(vec![topic]);
        let response = self.connection().await?.send(&request).await.map_err(PeerError::from)?;
        let answer = response.topics.iter().flat_map(|topic| &topic.partitions).next();
        let answer = answer.ok_or(ErrorCode::UnknownTopicOrPartition)?;
        from_code(answer.error_code)?;
        Ok(Offset::from_wire(answer.offset).ok_or(ErrorCode::OffsetNotAvailable)?)
    }
}
