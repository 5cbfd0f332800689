//! A plain Kafka client: one request at a time, and no retry that a story has not asked for.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_client::Connection;
use ottla_protocol::messages::*;
use ottla_protocol::{ApiKey, ErrorCode, LeaderEpoch, NodeId, Offset, Request, frame, from_code, text};
use ottla_records::{BatchBuilder, Sequenced, batches};
use tokio::time::Instant;

use crate::machine::World;
use crate::network::address;
use crate::sim::{BROKER_PORT, PATIENCE};

const TIMEOUT: Duration = Duration::from_secs(3);
/// The last that name topics.
const BY_NAME: i16 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader = 1,
    All = -1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The request may or may not have taken effect.
    NoAnswer,
    Refused(ErrorCode),
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

/// A partition as some broker shows it.
#[derive(Clone, Debug)]
pub struct Shown {
    pub leader: Option<NodeId>,
    pub epoch: LeaderEpoch,
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
}

pub struct Client {
    pub(crate) world: World,
    pub(crate) brokers: Vec<NodeId>,
    connections: BTreeMap<NodeId, Connection>,
    leaders: BTreeMap<(String, i32), NodeId>,
    epochs: BTreeMap<(String, i32), LeaderEpoch>,
}

impl Client {
    pub(crate) fn new(world: World, brokers: Vec<NodeId>) -> Self {
        Self { world, brokers, connections: BTreeMap::new(), leaders: BTreeMap::new(), epochs: BTreeMap::new() }
    }

    pub async fn send<R: Request>(&mut self, to: NodeId, request: &R, version: i16) -> Result<R::Response, Failure> {
        let key = ApiKey::try_from(R::KEY).expect("every request type has a key");
        let write = |out: &mut _| frame::encode(request, version, out).expect("the request fits its version");
        Ok(frame::decode(self.send_raw(to, key, version, write).await?, version)
            .expect("a node's answers are well formed"))
    }

    /// Sends the body that `write` appends, and returns the body of the answer.
    pub async fn send_raw(
        &mut self,
        to: NodeId,
        key: ApiKey,
        version: i16,
        write: impl FnOnce(&mut BytesMut),
    ) -> Result<Bytes, Failure> {
        let write = |out: &mut _| {
            write(out);
            Ok(())
        };
        let exchange = async {
            let mut connection = match self.connections.remove(&to) {
                Some(connection) => connection,
                None => {
                    Connection::open(&self.world.wires.plug(None), &address(to, BROKER_PORT), "sim", TIMEOUT).await?
                }
            };
            connection.exchange(key, version, write).await.inspect(|_| drop(self.connections.insert(to, connection)))
        };
        exchange.await.map_err(|_| Failure::NoAnswer)
    }

    /// To a broker that the dice pick, in the newest version.
    pub async fn ask<R: Request>(&mut self, request: &R) -> Result<R::Response, Failure> {
        self.send(self.any_broker(), request, R::VERSIONS.max).await
    }

    pub(crate) fn any_broker(&self) -> NodeId {
        self.world.dice.pick(&self.brokers)
    }

    /// Takes the outcome of a try, and pauses if there is to be another. Panics once `since` is too long ago.
    pub(crate) async fn retry<T>(&mut self, since: Instant, outcome: Result<T, Failure>) -> Option<T> {
        if let Err(failure) = outcome {
            assert!(since.elapsed() < PATIENCE, "gave up after {failure:?}");
            self.back_off().await;
        }
        outcome.ok()
    }

    pub(crate) async fn back_off(&mut self) {
        self.leaders.clear();
        self.world.dice.pause(10..=100).await;
    }

    pub async fn describe(&mut self, topic: &str, index: i32) -> Result<Shown, Failure> {
        self.describe_at(self.any_broker(), topic, index).await
    }

    pub(crate) async fn describe_at(&mut self, broker: NodeId, topic: &str, index: i32) -> Result<Shown, Failure> {
        let wanted = metadata_request::MetadataRequestTopic::default().with_name(Some(text(topic).into()));
        let request = MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false);
        let partitions = self.send(broker, &request, BY_NAME).await?.topics.remove(0).partitions;
        let found =
            partitions.iter().find(|it| it.partition_index == index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let ids = |ids: &[BrokerId]| ids.iter().map(|&id| id.into()).collect();
        Ok(Shown {
            leader: NodeId::from_wire(found.leader_id.0),
            epoch: LeaderEpoch(found.leader_epoch),
            replicas: ids(&found.replica_nodes),
            isr: ids(&found.isr_nodes),
        })
    }

    pub(crate) async fn leader(&mut self, topic: &str, index: i32) -> Result<NodeId, Failure> {
        if let Some(&leader) = self.leaders.get(&(topic.to_owned(), index)) {
            return Ok(leader);
        }
        let shown = self.describe(topic, index).await?;
        // As real clients do (KIP-320). A deposed leader would find a producer's sequence out of order.
        let newest = self.epochs.entry((topic.to_owned(), index)).or_default();
        *newest = shown.epoch.max(*newest);
        let leader = shown.leader.filter(|_| shown.epoch == *newest).ok_or(ErrorCode::LeaderNotAvailable)?;
        self.leaders.insert((topic.to_owned(), index), leader);
        Ok(leader)
    }

    pub(crate) fn batch(&self, values: &[String], sequenced: Option<Sequenced>) -> Bytes {
        let empty = BatchBuilder::new(self.world.wall_clock());
        let mut batch = if let Some(sequenced) = sequenced { empty.sequenced(sequenced) } else { empty };
        // A value of the form KEY=TEXT has that key.
        for value in values {
            batch.push(value.split_once('=').map(|(key, _)| key.as_bytes()), Some(value.as_bytes()));
        }
        Bytes::copy_from_slice(batch.finish().bytes())
    }

    pub(crate) async fn produce(
        &mut self,
        to: NodeId,
        (topic, index): (&str, i32),
        acks: Acks,
        batch: Bytes,
    ) -> Result<Offset, Failure> {
        let data = produce_request::PartitionProduceData::default().with_index(index).with_records(Some(batch));
        let data =
            produce_request::TopicProduceData::default().with_name(text(topic).into()).with_partition_data(vec![data]);
        let request =
            ProduceRequest::default().with_acks(acks as i16).with_timeout_ms(2000).with_topic_data(vec![data]);
        let answer = self.send(to, &request, BY_NAME).await?.responses.remove(0).partition_responses.remove(0);
        Ok(from_code(answer.error_code).map(|()| Offset(answer.base_offset))?)
    }

    /// One try at writing one record to partition 0 on one broker.
    pub async fn write_to(&mut self, broker: NodeId, topic: &str, acks: Acks, value: &str) -> Result<Offset, Failure> {
        self.produce(broker, (topic, 0), acks, self.batch(&[value.to_owned()], None)).await
    }

    /// Writes one record to partition 0 with `acks=all`, once and for all.
    pub async fn write(&mut self, topic: &str, value: &str) {
        let (since, sequenced) = (Instant::now(), self.new_producer().await);
        let batch = self.batch(&[value.to_owned()], Some(sequenced));
        loop {
            let outcome = match self.leader(topic, 0).await {
                Ok(leader) => self.produce(leader, (topic, 0), Acks::All, batch.clone()).await,
                Err(failure) => Err(failure),
            };
            if self.retry(since, outcome).await.is_some() {
                return;
            }
        }
    }

    /// Some records from `offset` on, and the high watermark.
    pub async fn fetch(
        &mut self,
        from: NodeId,
        (topic, index): (&str, i32),
        offset: Offset,
    ) -> Result<(Vec<(Offset, String)>, Offset), Failure> {
        let wanted = fetch_request::FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset.0)
            .with_partition_max_bytes(1 << 20);
        let wanted = fetch_request::FetchTopic::default().with_topic(text(topic).into()).with_partitions(vec![wanted]);
        let request = FetchRequest::default().with_max_wait_ms(500).with_min_bytes(1).with_topics(vec![wanted]);
        let answer = self.send(from, &request, BY_NAME).await?.responses.remove(0).partitions.remove(0);
        from_code(answer.error_code)?;
        let (mut values, high_watermark) = (Vec::new(), Offset(answer.high_watermark));
        for batch in batches(&answer.records.unwrap_or_default()) {
            let batch = batch.and_then(|batch| batch.verify()).expect("a consumer gets only sound batches");
            assert!(batch.header.end_offset() <= high_watermark, "a consumer has seen past the high watermark");
            for record in batch.records().expect("we wrote these").iter().flatten().filter(|it| it.offset >= offset) {
                values.push((record.offset, String::from_utf8_lossy(record.value.unwrap_or_default()).into_owned()));
            }
        }
        Ok((values, high_watermark))
    }

    /// The end of a partition for consumers, which a new leader does not tell before it is sure.
    pub async fn latest(&mut self, from: NodeId, (topic, index): (&str, i32)) -> Result<Offset, Failure> {
        let wanted =
            list_offsets_request::ListOffsetsPartition::default().with_partition_index(index).with_timestamp(-1);
        let wanted = list_offsets_request::ListOffsetsTopic::default()
            .with_name(text(topic).into())
            .with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![wanted]);
        let answer = self.send(from, &request, 5).await?.topics.remove(0).partitions.remove(0);
        Ok(from_code(answer.error_code).map(|()| Offset(answer.offset))?)
    }

    /// All that is committed in a partition.
    pub async fn read(&mut self, topic: &str, index: i32) -> Vec<String> {
        let since = Instant::now();
        loop {
            let outcome = self.try_read((topic, index)).await;
            if let Some(values) = self.retry(since, outcome).await {
                return values;
            }
        }
    }

    async fn try_read(&mut self, partition: (&str, i32)) -> Result<Vec<String>, Failure> {
        let leader = self.leader(partition.0, partition.1).await?;
        let (end, mut values) = (self.latest(leader, partition).await?, Vec::new());
        while Offset(values.len() as i64) < end {
            let (records, _) = self.fetch(leader, partition, Offset(values.len() as i64)).await?;
            values.extend(records.into_iter().map(|(_, value)| value));
        }
        Ok(values)
    }
}
