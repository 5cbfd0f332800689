//! Transactional producers on a compacted topic, and consumers that panic if they see part of a transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use ottla_protocol::messages::*;
use ottla_protocol::transaction::{Marker, Outcome, Producer, Protocol};
use ottla_protocol::{ErrorCode, NodeId, Offset, from_code, text};
use ottla_records::{BatchBuilder, Sequenced, batches};
use parking_lot::Mutex;

use crate::{Client, Failure, Sim};

const TOPIC: &str = "accounts";
const PARTITIONS: [i32; 2] = [0, 1];
/// Each producer's name is its transactional id and its group.
const PRODUCERS: [(&str, Protocol); 2] = [("old", Protocol::V1), ("new", Protocol::V2)];
const TIMEOUT_MS: i32 = 2000;

/// A producer, and the number of one of its transactions.
type Name = (&'static str, i64);

/// Transaction `n` writes to both partitions, and commits offset `n`.
#[derive(Clone, Default)]
pub(crate) struct Transactions(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// Those whose commit was asked for, and whether it was acknowledged. No other may ever be read.
    commits: BTreeMap<Name, bool>,
    read: BTreeSet<Name>,
    is_ending: bool,
    ended: usize,
}

impl Transactions {
    pub(crate) async fn start(sim: &Sim) -> Self {
        let settings = [("cleanup.policy", "compact"), ("internal.segment.bytes", "2000")];
        sim.client().create_topic(TOPIC, PARTITIONS.len() as i32, &settings).await;
        let (workload, executor) = (Self::default(), &sim.world.executor);
        for (id, protocol) in PRODUCERS {
            executor.spawn(None, workload.clone().produce(sim.client(), id, protocol));
        }
        for index in PARTITIONS {
            executor.spawn(None, workload.clone().consume(sim.client(), index));
        }
        workload
    }

    /// Waits for further commits, stops writing, and reads everything again from the start.
    pub(crate) async fn finish(self, sim: &Sim) {
        let latest = |id| {
            self.0.lock().commits.iter().rfind(|(name, is_done)| name.0 == id && **is_done).map(|(name, _)| name.1)
        };
        for (id, _) in PRODUCERS {
            let before = latest(id);
            sim.until("a transaction to commit", async || latest(id) > before).await;
        }
        self.0.lock().is_ending = true;
        sim.until("the last transaction", async || self.0.lock().ended == PRODUCERS.len()).await;

        let mut found = PARTITIONS.map(|_| BTreeSet::new());
        for (index, found) in PARTITIONS.into_iter().zip(&mut found) {
            let mut next = Offset(0);
            let is_read =
                async || self.fetch(&mut sim.client(), index, &mut next, found).await.is_ok_and(|is_end| is_end);
            sim.until("every transaction to be decided", is_read).await;
        }
        assert_eq!(found[0], found[1], "a transaction is in one partition only");
        for (id, _) in PRODUCERS {
            let last = found[0].iter().rfind(|name| name.0 == id).map(|name| name.1);
            sim.until("the last transaction's offset", async || {
                stable_offset(&mut sim.client(), id).await.ok() == last
            })
            .await;
        }
        let ledger = self.0.lock();
        let acknowledged = ledger.commits.iter().filter(|(_, is_done)| **is_done).map(|(name, _)| name);
        let lost: Vec<_> = acknowledged.chain(&ledger.read).filter(|name| !found[0].contains(name)).collect();
        assert!(lost.is_empty(), "transactions that were committed are gone: {lost:?}");
    }

    async fn produce(self, mut client: Client, id: &'static str, protocol: Protocol) {
        let (dice, mut session) = (client.world.dice.clone(), None);
        for number in 0.. {
            if self.0.lock().is_ending {
                break;
            }
            // After any doubt a new epoch, which fences whatever is still on its way.
            let attempt = async {
                let session = match session.take() {
                    Some(session) => session,
                    None => Session::init(&mut client, id, protocol).await?,
                };
                self.transact(&mut client, session, number).await
            };
            match attempt.await {
                Ok(next) => session = next,
                Err(Failure::Refused(code)) if !is_expected(code) => {
                    panic!("transaction {number} of {id} got {code:?}")
                }
                Err(_) => client.back_off().await,
            }
            dice.pause(0..=400).await;
        }
        self.0.lock().ended += 1;
    }

    /// Gives the session back unless it has abandoned the transaction.
    async fn transact(
        &self,
        client: &mut Client,
        mut session: Session,
        number: i64,
    ) -> Result<Option<Session>, Failure> {
        let (dice, name) = (client.world.dice.clone(), (session.id, number));
        if session.protocol == Protocol::V1 {
            session.announce(client).await?;
        }
        for index in PARTITIONS {
            session.write(client, index, number).await?;
        }
        session.commit_offset(client, number).await?;
        if dice.one_in(12) {
            dice.pause(0..=2 * TIMEOUT_MS as u64).await;
            if dice.one_in(2) {
                return Ok(None);
            }
        }
        let commits = !dice.one_in(3);
        self.0.lock().commits.extend(commits.then_some((name, false)));
        session.end(client, commits).await?;
        self.0.lock().commits.extend(commits.then_some((name, true)));
        Ok(Some(session))
    }

    async fn consume(self, mut client: Client, index: i32) {
        let mut next = Offset(0);
        loop {
            let mut read = BTreeSet::new();
            if self.fetch(&mut client, index, &mut next, &mut read).await.is_err() {
                client.back_off().await;
            }
            self.0.lock().read.append(&mut read);
        }
    }

    /// One fetch with `read_committed`. Returns whether `next` is then at the high watermark.
    async fn fetch(
        &self,
        client: &mut Client,
        index: i32,
        next: &mut Offset,
        read: &mut BTreeSet<Name>,
    ) -> Result<bool, Failure> {
        use fetch_request::*;
        let wanted =
            FetchPartition::default().with_partition(index).with_fetch_offset(next.0).with_partition_max_bytes(1 << 20);
        let wanted = FetchTopic::default().with_topic(text(TOPIC).into()).with_partitions(vec![wanted]);
        let request = FetchRequest::default()
            .with_isolation_level(1)
            .with_max_wait_ms(500)
            .with_min_bytes(1)
            .with_topics(vec![wanted]);
        let leader = client.leader(TOPIC, index).await?;
        let answer = client.send(leader, &request, 12).await?.responses.remove(0).partitions.remove(0);
        from_code(answer.error_code)?;
        let (mut aborted, mut aborting) = (answer.aborted_transactions.unwrap_or_default(), BTreeSet::new());
        for batch in batches(&answer.records.unwrap_or_default()) {
            let batch = batch.and_then(|batch| batch.verify()).expect("a consumer gets only sound batches");
            *next = batch.header.end_offset();
            assert!(next.0 <= answer.last_stable_offset, "a consumer has seen past the last stable offset");
            aborting.extend(aborted.extract_if(.., |it| it.first_offset < next.0).map(|it| it.producer_id.0));
            let producer = batch.header.sequenced.expect("every batch is transactional").producer.0;
            if let Ok(Some(Marker { outcome: Outcome::Abort, .. })) = batch.marker() {
                aborting.remove(&producer);
            }
            if batch.header.is_control() || aborting.contains(&producer) {
                continue;
            }
            for record in batch.records().expect("we wrote these").iter().flatten() {
                let value =
                    record.value.and_then(|value| str::from_utf8(value).ok()?.split_once(':')).expect("we wrote it");
                let (id, _) = PRODUCERS.into_iter().find(|(id, _)| *id == value.0).expect("we wrote it");
                let name = (id, value.1.parse().expect("we wrote it"));
                assert!(self.0.lock().commits.contains_key(&name), "{name:?} is read, but was never committed");
                read.insert(name);
            }
        }
        Ok(next.0 == answer.high_watermark)
    }
}

/// Faults, and the aborts and fences that follow from them, explain these and no others.
fn is_expected(code: ErrorCode) -> bool {
    use ErrorCode::*;
    code.is_retriable()
        || matches!(code, ConcurrentTransactions | ProducerFenced | InvalidProducerEpoch | InvalidTxnState)
}

async fn coordinator(client: &mut Client, key: &str, is_transaction: bool) -> Result<NodeId, Failure> {
    let request = FindCoordinatorRequest::default().with_key(text(key)).with_key_type(is_transaction.into());
    let found = client.send(client.any_broker(), &request, 3).await?;
    Ok(from_code(found.error_code).map(|()| found.node_id.into())?)
}

async fn stable_offset(client: &mut Client, group: &str) -> Result<i64, Failure> {
    let wanted = offset_fetch_request::OffsetFetchRequestTopic::default()
        .with_name(text(TOPIC).into())
        .with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default()
        .with_group_id(text(group).into())
        .with_topics(Some(vec![wanted]))
        .with_require_stable(true);
    let coordinator = coordinator(client, group, false).await?;
    let response = client.send(coordinator, &request, 7).await?;
    from_code(response.error_code)?;
    let answer = &response.topics[0].partitions[0];
    Ok(from_code(answer.error_code).map(|()| answer.committed_offset)?)
}

/// One incarnation of a producer.
struct Session {
    id: &'static str,
    protocol: Protocol,
    coordinator: NodeId,
    producer: Producer,
    sequences: [i32; PARTITIONS.len()],
}

impl Session {
    async fn init(client: &mut Client, id: &'static str, protocol: Protocol) -> Result<Self, Failure> {
        let coordinator = coordinator(client, id, true).await?;
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id).into()))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        let response = client.send(coordinator, &request, 4).await?;
        from_code(response.error_code)?;
        let producer = Producer::new(response.producer_id.0, response.producer_epoch);
        Ok(Self { id, protocol, coordinator, producer, sequences: Default::default() })
    }

    fn version(&self, old: i16, new: i16) -> i16 {
        if self.protocol == Protocol::V1 { old } else { new }
    }

    async fn announce(&self, client: &mut Client) -> Result<(), Failure> {
        let topic = add_partitions_to_txn_request::AddPartitionsToTxnTopic::default().with_name(text(TOPIC).into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(self.id).into())
            .with_v3_and_below_producer_id(self.producer.id.0.into())
            .with_v3_and_below_producer_epoch(self.producer.epoch.0)
            .with_v3_and_below_topics(vec![topic.with_partitions(PARTITIONS.into())]);
        let response = client.send(self.coordinator, &request, 3).await?;
        from_code(response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code)?;
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(self.id).into())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch.0)
            .with_group_id(text(self.id).into());
        Ok(from_code(client.send(self.coordinator, &request, 3).await?.error_code)?)
    }

    /// One record with a key of its own, and one that compaction takes when the next is committed.
    async fn write(&mut self, client: &mut Client, index: i32, number: i64) -> Result<(), Failure> {
        use produce_request::*;
        let (Producer { id: producer, epoch }, value) = (self.producer, format!("{}:{number}", self.id));
        let sequenced = Sequenced { producer, epoch, first: self.sequences[index as usize] };
        self.sequences[index as usize] += 2;
        let mut batch = BatchBuilder::new(client.world.wall_clock()).transactional(sequenced);
        batch.push(Some(value.as_bytes()), Some(value.as_bytes())).push(Some(b"latest"), Some(value.as_bytes()));
        let data = PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(Bytes::copy_from_slice(batch.finish().bytes())));
        let request = ProduceRequest::default()
            .with_transactional_id(Some(text(self.id).into()))
            .with_acks(-1)
            .with_timeout_ms(2000)
            .with_topic_data(vec![
                TopicProduceData::default().with_name(text(TOPIC).into()).with_partition_data(vec![data]),
            ]);
        let leader = client.leader(TOPIC, index).await?;
        let response = client.send(leader, &request, self.version(10, 12)).await?;
        Ok(from_code(response.responses[0].partition_responses[0].error_code)?)
    }

    async fn commit_offset(&self, client: &mut Client, offset: i64) -> Result<(), Failure> {
        use txn_offset_commit_request::*;
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(text(self.id).into())
            .with_group_id(text(self.id).into())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch.0)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default().with_name(text(TOPIC).into()).with_partitions(vec![partition]),
            ]);
        let coordinator = coordinator(client, self.id, false).await?;
        let response = client.send(coordinator, &request, self.version(3, 5)).await?;
        Ok(from_code(response.topics[0].partitions[0].error_code)?)
    }

    async fn end(&mut self, client: &mut Client, commits: bool) -> Result<(), Failure> {
        let request = EndTxnRequest::default()
            .with_transactional_id(text(self.id).into())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch.0)
            .with_committed(commits);
        let response = client.send(self.coordinator, &request, self.version(3, 5)).await?;
        from_code(response.error_code)?;
        if self.protocol == Protocol::V2 {
            (self.producer, self.sequences) =
                (Producer::new(response.producer_id.0, response.producer_epoch), Default::default());
        }
        Ok(())
    }
}
