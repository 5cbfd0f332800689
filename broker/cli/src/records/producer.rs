//! An idempotent producer for one topic, with `acks=all`: each record is written once and in order, through failovers.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::future::join_all;
use ottla_client::admin::{AdminError, Metadata, Outcome, Resource, check};
use ottla_client::{Address, Connection};
use ottla_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ottla_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use ottla_protocol::transaction::Producer as Identity;
use ottla_protocol::{ErrorCode, TopicPartition, text};
use ottla_records::{BatchBuilder, Codec, Compression, HEADER_BYTES, Sequenced};

use super::Record;
use crate::cluster::only;
use crate::position::select;
use crate::{Cluster, units};

/// Half of what a topic takes by default, unless it says that it takes less.
const BATCH_BYTES_MAX: usize = 512 << 10;
/// The most that a record or a header adds to the bytes of its key and value.
const OVERHEAD_BYTES: usize = 32;
/// The last version of Produce that names topics, and does not give their ids.
const NAMES_UNTIL: i16 = 12;
const ACKS_ALL: i16 = -1;

pub(crate) struct Producer<'a> {
    cluster: &'a Cluster,
    topic: String,
    metadata: Metadata,
    identity: Identity,
    codec: Codec,
    batch_bytes_max: usize,
    /// All that may be written to, by index.
    lanes: Vec<Lane>,
    /// Records with no key go to each lane in turn, a chunk at a time.
    turn: usize,
    acknowledged: usize,
}

struct Lane {
    partition: TopicPartition,
    next_sequence: i32,
    /// Each with its number of records. Only the first is ever in flight.
    batches: VecDeque<(Bytes, usize)>,
}

impl<'a> Producer<'a> {
    pub(crate) async fn new(cluster: &'a Cluster, topic: &str, partition: Option<i32>, codec: Codec) -> Result<Self> {
        let metadata = cluster.topic(topic).await?;
        let lanes = select(&metadata, topic, partition.as_slice())?.into_iter();
        let lanes = lanes.map(|partition| Lane { partition, next_sequence: 0, batches: VecDeque::new() }).collect();
        let identity = cluster.ask(identify).await.context("cannot get a producer id")?;
        let resources = [Resource::Topic(topic.to_owned())];
        let limit = cluster.any(async |it| only(it.describe_configs(&resources, &["max.message.bytes"]).await)).await;
        let limit = limit.ok().and_then(|mut settings| settings.pop()?.value?.parse().ok());
        let batch_bytes_max = limit.map_or(BATCH_BYTES_MAX, |limit| BATCH_BYTES_MAX.min(limit));
        // Producer ids count up, so that many short runs spread over the partitions too.
        let turn = identity.id.0 as usize;
        Ok(Self {
            cluster,
            topic: topic.to_owned(),
            metadata,
            identity,
            codec,
            batch_bytes_max,
            lanes,
            turn,
            acknowledged: 0,
        })
    }

    pub(crate) fn acknowledged(&self) -> usize {
        self.acknowledged
    }

    /// Returns once all are acknowledged.
    pub(crate) async fn send(&mut self, records: impl Iterator<Item = Record>) -> Result<()> {
        let keyless = self.next_with_leader();
        let mut by_lane = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            let lane =
                record.key.as_ref().map_or(keyless, |key| (murmur2(key) & 0x7fff_ffff) as usize % self.lanes.len());
            by_lane.entry(lane).or_default().push(record);
        }
        by_lane.into_iter().try_for_each(|(lane, records)| self.pack(lane, &records))?;
        let cluster = self.cluster;
        while self.lanes.iter().any(|lane| !lane.batches.is_empty()) {
            let mut is_retry = false;
            let round = async || {
                if std::mem::replace(&mut is_retry, true) {
                    self.metadata = cluster.metadata_once(Some(std::slice::from_ref(&self.topic))).await?;
                }
                self.round().await
            };
            cluster.retry(round).await?;
        }
        Ok(())
    }

    fn next_with_leader(&mut self) -> usize {
        let mut turns = (1..=self.lanes.len()).map(|step| (self.turn + step) % self.lanes.len());
        self.turn =
            turns.find(|&turn| self.metadata.leader_address(&self.lanes[turn].partition).is_some()).unwrap_or(0);
        self.turn
    }

    fn pack(&mut self, lane: usize, mut records: &[Record]) -> Result<()> {
        let (lane, now, Identity { id: producer, epoch }) = (&mut self.lanes[lane], units::now(), self.identity);
        while !records.is_empty() {
            let mut size = HEADER_BYTES;
            let fitting = records.iter().take_while(|record| {
                size += size_bound(record);
                size <= self.batch_bytes_max
            });
            let (packed, rest) = records.split_at(fitting.count().max(1));
            let first = Sequenced { producer, epoch, first: lane.next_sequence };
            let mut batch = BatchBuilder::new(packed[0].timestamp.unwrap_or(now)).sequenced(first);
            for Record { key, value, headers, timestamp } in packed {
                let headers = headers.iter().map(|(key, value)| (&key[..], value.as_deref()));
                batch.push_with_headers(timestamp.unwrap_or(now), key.as_deref(), value.as_deref(), headers);
            }
            let batch = batch.finish_compressed(Compression { codec: self.codec, level: None })?;
            lane.batches.push_back((Bytes::copy_from_slice(batch.bytes()), packed.len()));
            lane.next_sequence = lane.next_sequence.wrapping_add(packed.len() as i32) & i32::MAX;
            records = rest;
        }
        Ok(())
    }

    /// Sends each lane's first batch. Of several failures, it returns one that will not pass if there is one.
    async fn round(&mut self) -> Result<()> {
        let mut by_leader = BTreeMap::<Option<&Address>, Vec<_>>::new();
        for lane in self.lanes.iter_mut().filter(|lane| !lane.batches.is_empty()) {
            by_leader.entry(self.metadata.leader_address(&lane.partition)).or_default().push(lane);
        }
        let answers = by_leader.into_iter().map(async |(leader, lanes)| {
            let outcomes =
                self.cluster.at_leader(leader, async |leader| produce(leader, &self.topic, &lanes).await).await;
            let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); lanes.len()]);
            lanes.into_iter().zip(outcomes)
        });
        let mut failures = Vec::new();
        for (lane, outcome) in join_all(answers).await.into_iter().flatten() {
            match outcome {
                Err(error) if error.code() != Some(ErrorCode::DuplicateSequenceNumber) => {
                    failures.push(anyhow::Error::from(error).context(lane.partition.to_string()));
                }
                _ => self.acknowledged += lane.batches.pop_front().map_or(0, |(_, records)| records),
            }
        }
        failures.into_iter().min_by_key(|error| self.cluster.may_pass(error)).map_or(Ok(()), Err)
    }
}

async fn identify(broker: &mut Connection) -> Outcome<Identity> {
    let response = broker.send(&InitProducerIdRequest::default().with_transactional_id(None)).await?;
    check(response.error_code, &None).map(|()| Identity::new(response.producer_id.0, response.producer_epoch))
}

async fn produce(leader: &mut Connection, topic: &str, lanes: &[&mut Lane]) -> Outcome<Vec<Outcome>> {
    let batches = lanes.iter().map(|lane| {
        PartitionProduceData::default().with_index(lane.partition.index).with_records(Some(lane.batches[0].0.clone()))
    });
    let request =
        ProduceRequest::default().with_acks(ACKS_ALL).with_timeout_ms(leader.allowance_ms()).with_topic_data(vec![
            TopicProduceData::default().with_name(text(topic).into()).with_partition_data(batches.collect()),
        ]);
    let response = leader.send_as(&request, leader.version::<ProduceRequest>()?.min(NAMES_UNTIL)).await?;
    let answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
    let mut answers: BTreeMap<_, _> = answers.map(|it| (it.index, check(it.error_code, &it.error_message))).collect();
    let outcome =
        |lane: &&mut Lane| answers.remove(&lane.partition.index).unwrap_or(Err(AdminError::Missing("no answer")));
    Ok(lanes.iter().map(outcome).collect())
}

fn size_bound(record: &Record) -> usize {
    let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, Vec::len);
    let headers = record.headers.iter().map(|(key, value)| OVERHEAD_BYTES + key.len() + len(value));
    OVERHEAD_BYTES + len(&record.key) + len(&record.value) + headers.sum::<usize>()
}

/// MurmurHash2 with the seed of Kafka's Java producer, so that a key goes where applications send it.
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let mix = |word: u32, shift: u32| (word ^ word >> shift).wrapping_mul(MULTIPLIER);
    let (words, tail) = key.as_chunks();
    let mut hash = words.iter().fold(0x9747_b28c ^ key.len() as u32, |hash, &word| {
        hash.wrapping_mul(MULTIPLIER) ^ mix(u32::from_le_bytes(word).wrapping_mul(MULTIPLIER), 24)
    });
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MULTIPLIER);
    }
    hash = mix(hash, 13);
    hash ^ hash >> 15
}
