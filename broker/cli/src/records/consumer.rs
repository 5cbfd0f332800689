//! Reads ranges of one topic's partitions from their leaders, and follows those when they change.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ottla_client::admin::{AdminError, Isolation, Metadata, Outcome};
use ottla_client::{Address, ClientError};
use ottla_protocol::fetch::{self, FetchRequest, FetchResponse, Fetched, NO_SESSION};
use ottla_protocol::{ApiKey, ErrorCode, Offset, TopicId, TopicKey, TopicPartition};
use ottla_records::{Headers, Record, batches};
use tokio::time::{Instant, sleep};

use crate::Cluster;
use crate::cluster::RETRY_PAUSE;
use crate::position::Position;
use crate::terminal::note;

/// What Kafka has served since 3.5, and the oldest that our own encoder writes.
const FETCH_VERSION: i16 = 15;
const WAIT_MS: i32 = 250;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const FETCH_BYTES_MAX: i32 = 16 << 20;

/// The partitions that a fetch was for, and the body of its answer.
type Answer = (Vec<TopicPartition>, Outcome<Bytes>);

pub(crate) struct Consumer<'a> {
    cluster: &'a Cluster,
    topic: (String, TopicId),
    metadata: Metadata,
    is_metadata_stale: bool,
    isolation: Isolation,
    cursors: BTreeMap<TopicPartition, Cursor>,
    records_left: u64,
    /// One for each leader, so that an idle one holds up no other.
    fetches: FuturesUnordered<LocalBoxFuture<'a, Answer>>,
}

struct Cursor {
    unread: Range<Offset>,
    state: State,
    failing_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    Fetching,
    /// Retention or a truncation has taken our place away.
    Lost,
}

impl<'a> Consumer<'a> {
    /// `metadata` is that of the topic alone.
    pub(crate) fn new(
        cluster: &'a Cluster,
        metadata: Metadata,
        ranges: BTreeMap<TopicPartition, Range<Offset>>,
        isolation: Isolation,
        count: Option<u64>,
    ) -> Self {
        let (name, topic) = metadata.topics.first_key_value().expect("the topic has been looked up");
        let cursor = |unread| Cursor { unread, state: State::Idle, failing_since: None };
        Self {
            cluster,
            topic: (name.clone(), topic.id),
            metadata,
            is_metadata_stale: false,
            isolation,
            cursors: ranges.into_iter().map(|(partition, unread)| (partition, cursor(unread))).collect(),
            records_left: count.unwrap_or(u64::MAX),
            fetches: FuturesUnordered::new(),
        }
    }

    /// Where reading would go on.
    pub(crate) fn positions(&self) -> BTreeMap<TopicPartition, Offset> {
        self.cursors.iter().map(|(partition, cursor)| (partition.clone(), cursor.unread.start)).collect()
    }

    /// Delivers the records of one answer, and returns whether there may be more. If it is cancelled, it has delivered none.
    pub(crate) async fn poll(
        &mut self,
        mut deliver: impl FnMut(&TopicPartition, Record<'_>, Headers<'_>) -> io::Result<()>,
    ) -> Result<bool> {
        self.recover().await?;
        self.fetch_idle();
        let Some((asked, body)) = self.fetches.next().await else { return Ok(false) };
        let response = body.as_ref().map_err(Clone::clone).and_then(|body| {
            let response = FetchResponse::decode(body).map_err(ClientError::from)?;
            Ok(response.session.map(|_| response.answers)?)
        });
        for partition in asked {
            self.cursor(&partition).state = State::Idle;
            let answer = response.as_ref().map(|answers| answers.iter().find(|answer| answer.index == partition.index));
            match answer.map(|answer| answer.map(|answer| &answer.outcome)) {
                Ok(None) => {}
                Ok(Some(Ok(fetched))) => {
                    self.read(&partition, fetched, &mut deliver).with_context(|| partition.to_string())?
                }
                Ok(Some(Err(ErrorCode::OffsetOutOfRange))) => self.cursor(&partition).state = State::Lost,
                Ok(Some(Err(code))) => self.note_failure(&partition, (*code).into())?,
                Err(error) => self.note_failure(&partition, error.clone())?,
            }
        }
        Ok(self.records_left > 0)
    }

    fn cursor(&mut self, partition: &TopicPartition) -> &mut Cursor {
        self.cursors.get_mut(partition).expect("only our partitions are fetched")
    }

    fn note_failure(&mut self, partition: &TopicPartition, error: AdminError) -> Result<()> {
        let since = *self.cursor(partition).failing_since.get_or_insert_with(Instant::now);
        let error = anyhow::Error::from(error).context(partition.to_string());
        self.is_metadata_stale = true;
        if self.cluster.has_hope(&error, since) { Ok(()) } else { Err(error) }
    }

    async fn recover(&mut self) -> Result<()> {
        if self.is_metadata_stale {
            sleep(RETRY_PAUSE).await;
            let (name, id) = &self.topic;
            self.metadata = self.cluster.topic(name).await?;
            self.is_metadata_stale = false;
            ensure!(self.metadata.topics[name].id == *id, "topic {name} has been deleted and created again");
        }
        for (partition, cursor) in self.cursors.iter_mut().filter(|(_, cursor)| cursor.state == State::Lost) {
            let (lost, partitions) = (cursor.unread.start, std::slice::from_ref(partition));
            let bounds = &Position::Start.fetch_bounds(self.cluster, partitions, self.isolation).await?[partition];
            let nearest = lost.clamp(bounds.start, bounds.end)..bounds.end;
            note(format!("warning: {partition} no longer has offset {lost}; going on from {}", nearest.start));
            // A log that was cut back may never reach the end that it once had.
            let end =
                if cursor.unread.end.0 == i64::MAX { cursor.unread.end } else { cursor.unread.end.min(nearest.end) };
            (cursor.unread, cursor.state) = (nearest.start..end, State::Idle);
        }
        Ok(())
    }

    fn fetch_idle(&mut self) {
        let mut by_leader = BTreeMap::<Option<Address>, Vec<_>>::new();
        for (partition, cursor) in &mut self.cursors {
            if cursor.state == State::Idle && !cursor.unread.is_empty() {
                cursor.state = State::Fetching;
                let leader = self.metadata.leader_address(partition).cloned();
                by_leader.entry(leader).or_default().push((partition.clone(), cursor.unread.start));
            }
        }
        for (leader, mut wanted) in by_leader {
            // An answer is filled in this order, so a fixed one could starve the last.
            let turn = self.records_left as usize % wanted.len();
            wanted.rotate_left(turn);
            let (cluster, request) = (self.cluster, self.request(&wanted));
            let fetch = async move {
                let write = |out: &mut _| {
                    request.encode(out);
                    Ok(())
                };
                let body = cluster.at_leader(leader.as_ref(), async |it| {
                    Ok(it.exchange(ApiKey::Fetch, FETCH_VERSION, write).await?)
                });
                (wanted.into_iter().map(|(partition, _)| partition).collect(), body.await)
            };
            self.fetches.push(fetch.boxed_local());
        }
    }

    fn request(&self, wanted: &[(TopicPartition, Offset)]) -> FetchRequest {
        let partitions = wanted.iter().map(|&(ref partition, offset)| {
            let (leader_epoch, last_epoch, log_start_offset) = (None, None, None);
            let position =
                fetch::Position { offset, max_bytes: PARTITION_BYTES_MAX, leader_epoch, last_epoch, log_start_offset };
            (TopicKey::Id(self.topic.1), partition.index, position)
        });
        FetchRequest {
            max_wait_ms: WAIT_MS,
            min_bytes: 1,
            max_bytes: FETCH_BYTES_MAX,
            read_committed: self.isolation == Isolation::Committed,
            session_epoch: NO_SESSION,
            partitions: partitions.collect(),
            ..FetchRequest::default()
        }
    }

    fn read(
        &mut self,
        partition: &TopicPartition,
        fetched: &Fetched<&[u8]>,
        deliver: &mut impl FnMut(&TopicPartition, Record<'_>, Headers<'_>) -> io::Result<()>,
    ) -> Result<()> {
        let cursor = self.cursors.get_mut(partition).expect("only our partitions are fetched");
        cursor.failing_since = None;
        // Each runs from its first offset to its producer's next marker.
        let mut aborted: BTreeSet<_> = fetched.aborted.iter().copied().collect();
        for batch in batches(fetched.records.unwrap_or_default()) {
            let batch = batch?.verify()?;
            let header = batch.header;
            let producer = header.sequenced.filter(|_| header.is_transactional()).map(|it| it.producer);
            let begun =
                producer.and_then(|it| aborted.range((it, Offset(0))..=(it, header.last_offset())).next().copied());
            if header.is_control() {
                begun.map(|transaction| aborted.remove(&transaction));
            } else if begun.is_none() {
                for record in batch.records()?.with_headers() {
                    let (record, headers) = record?;
                    if self.records_left == 0 {
                        return Ok(());
                    } else if cursor.unread.contains(&record.offset) {
                        deliver(partition, record, headers)?;
                        (cursor.unread.start, self.records_left) = (record.offset + 1, self.records_left - 1);
                    }
                }
            }
            cursor.unread.start = header.end_offset().min(cursor.unread.end).max(cursor.unread.start);
        }
        Ok(())
    }
}
