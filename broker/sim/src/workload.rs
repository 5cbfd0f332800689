//! Clients that never give up, and that panic if a record is lost, doubled or out of order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use ottla_protocol::Offset;
use ottla_records::Sequenced;

use crate::{Acks, Client, Failure, Sim};

const GROUP: &str = "readers";

/// For each partition an idempotent producer and a consumer, and one client that commits offsets.
///
/// A partition has one producer, so record `n` must be at offset `n`.
pub struct Workload {
    topic: &'static str,
    partitions: Vec<Arc<Progress>>,
    committed: Arc<AtomicI64>,
}

#[derive(Default)]
struct Progress {
    acknowledged: AtomicI64,
    read: AtomicI64,
    is_ending: AtomicBool,
    has_ended: AtomicBool,
}

fn value(index: i32, offset: i64) -> String {
    // Now and then one that is too large for the journal.
    let padding = if offset % 97 == 96 { 70 << 10 } else { offset as usize % 50 };
    format!("{index}:{offset}:{}", ".".repeat(padding))
}

impl Workload {
    pub async fn start(sim: &Sim, topic: &'static str, partitions: i32) -> Self {
        // Small segments, so that rolls, flushes and reads of older segments happen all the time.
        sim.client().create_topic(topic, partitions, &[("internal.segment.bytes", "80000")]).await;
        let workload =
            Self { topic, partitions: (0..partitions).map(|_| Arc::default()).collect(), committed: Arc::default() };
        for (index, progress) in (0..).zip(&workload.partitions) {
            sim.world.executor.spawn(None, produce(sim.client(), (topic, index), progress.clone()));
            sim.world.executor.spawn(None, consume(sim.client(), (topic, index), progress.clone()));
        }
        sim.world.executor.spawn(None, commit(sim.client(), topic, workload.committed.clone()));
        workload.progress(sim).await;
        workload
    }

    /// Waits until every client has got further than it is now.
    pub async fn progress(&self, sim: &Sim) {
        let counters = self.partitions.iter().flat_map(|it| [&it.acknowledged, &it.read]).chain([&*self.committed]);
        let before: Vec<_> = counters.map(|counter| (counter, counter.load(Relaxed))).collect();
        sim.until("progress", async || before.iter().all(|(counter, then)| counter.load(Relaxed) > *then)).await;
    }

    /// Stops writing, and reads everything again from the start.
    pub async fn finish(self, sim: &Sim) {
        self.progress(sim).await;
        self.partitions.iter().for_each(|progress| progress.is_ending.store(true, Relaxed));
        for (index, progress) in (0..).zip(&self.partitions) {
            sim.until("the last write", async || progress.has_ended.load(Relaxed)).await;
            let (found, count) = (sim.client().read(self.topic, index).await, progress.acknowledged.load(Relaxed));
            assert_eq!(found.len() as i64, count, "partition {index} does not have what was acknowledged");
            assert!(
                found.into_iter().eq((0..count).map(|offset| value(index, offset))),
                "partition {index} has changed"
            );
        }
    }
}

async fn produce(mut client: Client, partition: (&str, i32), progress: Arc<Progress>) {
    let (producer, dice) = (client.new_producer().await, client.world.dice.clone());
    while !progress.is_ending.load(Relaxed) {
        let first = progress.acknowledged.load(Relaxed);
        let values: Vec<_> = (first..).take(1 + dice.below(4)).map(|offset| value(partition.1, offset)).collect();
        let batch = client.batch(&values, Some(Sequenced { first: first as i32, ..producer }));
        loop {
            let outcome = async {
                let leader = client.leader(partition.0, partition.1).await?;
                client.produce(leader, partition, Acks::All, batch.clone()).await
            };
            match outcome.await {
                Ok(offset) => break assert_eq!(offset, Offset(first), "{partition:?}: a record was lost or doubled"),
                Err(Failure::Refused(code)) if !code.is_retriable() => panic!("{partition:?}: a write got {code:?}"),
                Err(_) => client.back_off().await,
            }
        }
        progress.acknowledged.store(first + values.len() as i64, Relaxed);
        dice.pause(0..=if dice.one_in(100) { 12_000 } else { 150 }).await;
    }
    progress.has_ended.store(true, Relaxed);
}

async fn consume(mut client: Client, partition: (&str, i32), progress: Arc<Progress>) {
    loop {
        let next = progress.read.load(Relaxed);
        let outcome = async {
            let leader = client.leader(partition.0, partition.1).await?;
            client.fetch(leader, partition, Offset(next)).await
        };
        let Ok((records, _)) = outcome.await else {
            client.back_off().await;
            continue;
        };
        for (expected, (offset, found)) in (next..).zip(records) {
            assert!(
                (offset.0, found) == (expected, value(partition.1, expected)),
                "{partition:?}: wrong record at {offset}"
            );
            progress.read.store(expected + 1, Relaxed);
        }
    }
}

/// Each offset is committed under a new name, since a commit that got no answer may land at any later time.
async fn commit(mut client: Client, topic: &str, committed: Arc<AtomicI64>) {
    let (dice, mut epochs) = (client.world.dice.clone(), Vec::new());
    loop {
        let next = epochs.len();
        match client.commit(&format!("{GROUP}-{next}"), topic, Offset(next as i64)).await {
            Ok(epoch) => epochs.push(epoch),
            Err(Failure::Refused(code)) if !code.is_retriable() => panic!("a commit got {code:?}"),
            Err(_) => {}
        }
        committed.store(epochs.len() as i64, Relaxed);
        dice.pause(50..=500).await;
        // Mostly the latest, which is the one at risk.
        let Some(latest) = epochs.len().checked_sub(1) else { continue };
        let earlier = if dice.one_in(4) { dice.below(latest + 1) } else { latest };
        if let Ok(found) = client.committed(&format!("{GROUP}-{earlier}"), topic, epochs[earlier]).await {
            assert_eq!(found, Some(Offset(earlier as i64)), "a committed offset has gone back");
        }
    }
}
