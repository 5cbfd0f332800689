//! An idempotent producer whose first batch for a partition is rejected while later ones are in flight (KAFKA-15591).

use std::time::Duration;

use bytes::Bytes;
use ottla_protocol::messages::ProduceRequest;
use ottla_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use ottla_protocol::{ErrorCode, NodeId, Offset, ProducerEpoch, ProducerId, Timestamp, from_code, text};
use ottla_records::{BatchBuilder, Sequenced};
use ottla_sim::{Client, Plan};

use crate::scene::*;

async fn produce_record(
    client: &mut Client,
    broker: NodeId,
    (producer_id, epoch): (i64, i16),
    sequence: i32,
) -> Result<(), ErrorCode> {
    let sequenced = Sequenced { producer: ProducerId(producer_id), epoch: ProducerEpoch(epoch), first: sequence };
    let mut batch = BatchBuilder::new(Timestamp(0)).sequenced(sequenced);
    batch.push(None, Some(format!("{producer_id}:{sequence}").as_bytes()));
    let partition = PartitionProduceData::default().with_records(Some(Bytes::copy_from_slice(batch.finish().bytes())));
    let topic = TopicProduceData::default().with_name(text("t").into()).with_partition_data(vec![partition]);
    let request = ProduceRequest::default().with_acks(-1).with_timeout_ms(2000).with_topic_data(vec![topic]);
    from_code(client.send(broker, &request, 12).await.unwrap().responses[0].partition_responses[0].error_code)
}

#[test]
fn a_batch_does_not_overtake_one_that_arrived_before_the_topic_existed() {
    Plan::new(1).run(async |sim| {
        let mut client = sim.client();
        for broker in sim.brokers() {
            assert!(produce_record(&mut client, broker, (7, 0), 0).await.is_err());
        }
        // Another producer writes first, so the log is not empty.
        let [leader, ..] = topic(sim).await;
        assert_eq!(produce_record(&mut client, leader, (7, 0), 1).await, Err(ErrorCode::OutOfOrderSequenceNumber));
        for sequence in [0, 1] {
            assert_eq!(produce_record(&mut client, leader, (7, 0), sequence).await, Ok(()));
        }
        assert_eq!(client.read("t", 0).await, ["on all", "7:0", "7:1"]);
    });
}

#[test]
fn a_batch_does_not_overtake_one_that_arrived_before_the_leader_was_elected() {
    Plan::new(2).run(async |sim| {
        let ([leader, successor, _], mut client) = (topic(sim).await, sim.client());
        // Producer 7's state has expired. Producer 8's retry reaches the leader. Producer 9 bumps its epoch.
        for (producer_id, sequence) in [(7, 40), (8, 0), (9, 0)] {
            let outcome = produce_record(&mut client, successor, (producer_id, 0), sequence).await;
            assert_eq!(outcome, Err(ErrorCode::NotLeaderOrFollower));
        }
        assert_eq!(produce_record(&mut client, leader, (8, 0), 0).await, Ok(()));
        sim.kill(leader);
        sim.until("the successor to lead", async || client.latest(successor, ("t", 0)).await.is_ok()).await;

        assert_eq!(produce_record(&mut client, successor, (7, 0), 41).await, Err(ErrorCode::OutOfOrderSequenceNumber));
        for (producer, sequence) in [((7, 0), 40), ((7, 0), 41), ((8, 0), 1), ((9, 1), 3)] {
            assert_eq!(produce_record(&mut client, successor, producer, sequence).await, Ok(()));
        }
    });
}

#[test]
fn a_new_log_requires_sequence_zero_and_an_emptied_one_does_not() {
    let plan = Plan::new(3).with("producer.id.expiration.ms=1000").with("log.retention.check.interval.ms=1000");
    plan.run(async |sim| {
        let mut client = sim.client();
        client.create_topic("t", 1, &[]).await;
        let leader = shown(sim, "a leader", |t| t.leader.is_some()).await.leader.unwrap();
        sim.until("the log", async || client.latest(leader, ("t", 0)).await.is_ok()).await;
        assert_eq!(produce_record(&mut client, leader, (7, 0), 1).await, Err(ErrorCode::OutOfOrderSequenceNumber));
        for sequence in [0, 1] {
            assert_eq!(produce_record(&mut client, leader, (7, 0), sequence).await, Ok(()));
        }

        sim.until("the deletion", async || client.delete_records(leader, "t", Offset(2)).await.is_ok()).await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        sim.node(leader, |node| node.visit_replicas(|replica| assert_eq!(replica.log.producers().count(), 0)));
        assert_eq!(produce_record(&mut client, leader, (7, 0), 2).await, Ok(()));
    });
}
