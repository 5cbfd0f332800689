//! Coordinators that have been deposed, or cannot load their partition.

use std::path::Path;
use std::time::Duration;

use ottla_log::Disk;
use ottla_protocol::messages::*;
use ottla_protocol::{ErrorCode, NodeId, OFFSETS_TOPIC, Offset, TRANSACTIONS_TOPIC, from_code, text};
use ottla_sim::{Client, Failure, Plan, Sim};
use tokio::time::sleep;

use crate::scene::*;

const GROUP: &str = "g";
const TRANSACTIONAL_ID: &str = "x";

async fn commit_offset(sim: &Sim, offset: i64) {
    let mut client = sim.client();
    sim.until("the commit", async || client.commit(GROUP, "t", Offset(offset)).await.is_ok()).await;
}

async fn find_leader(sim: &Sim, topic: &str, excluded: Option<NodeId>) -> NodeId {
    let (mut client, mut leader) = (sim.client(), None);
    sim.until("a leader", async || {
        leader = client.describe(topic, 0).await.ok().and_then(|partition| partition.leader);
        leader.is_some() && leader != excluded
    })
    .await;
    leader.unwrap()
}

async fn fetch_offset(client: &mut Client, broker: NodeId) -> Result<i64, Failure> {
    let request = OffsetFetchRequest::default().with_group_id(text(GROUP).into()).with_topics(None);
    let response = client.send(broker, &request, 7).await?;
    from_code(response.error_code)?;
    Ok(response.topics[0].partitions[0].committed_offset)
}

async fn count_groups(client: &mut Client, broker: NodeId) -> Result<usize, Failure> {
    let response = client.send(broker, &ListGroupsRequest::default(), 4).await?;
    Ok(from_code(response.error_code).map(|()| response.groups.len())?)
}

/// Whether DescribeGroups, ConsumerGroupDescribe, DeleteGroups and ListGroups are answered from the broker's state.
async fn read_groups(client: &mut Client, broker: NodeId) -> [bool; 4] {
    let (group, not_found) = (|name| vec![GroupId(text(name))], ErrorCode::GroupIdNotFound.code());
    let classic = client.send(broker, &DescribeGroupsRequest::default().with_groups(group(GROUP)), 5).await;
    let consumer = client.send(broker, &ConsumerGroupDescribeRequest::default().with_group_ids(group(GROUP)), 0).await;
    let deletion = client.send(broker, &DeleteGroupsRequest::default().with_groups_names(group("absent")), 2).await;
    [
        classic.is_ok_and(|response| response.groups[0].error_code == 0),
        consumer.is_ok_and(|response| response.groups[0].error_code == not_found),
        deletion.is_ok_and(|response| response.results[0].error_code == not_found),
        count_groups(client, broker).await == Ok(1),
    ]
}

/// The same for DescribeTransactions and ListTransactions.
async fn read_transactions(client: &mut Client, broker: NodeId) -> [bool; 2] {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(TRANSACTIONAL_ID).into()]);
    let description = client.send(broker, &request, 0).await;
    let listing = client.send(broker, &ListTransactionsRequest::default(), 0).await;
    [
        description.is_ok_and(|response| response.transaction_states[0].error_code == 0),
        listing.is_ok_and(|response| response.transaction_states.len() == 1),
    ]
}

#[test]
fn a_deposed_group_coordinator_serves_no_reads() {
    // In the second case it reaches the other brokers, and learns from them that it is deposed.
    for is_isolated in [true, false] {
        Plan::new(1).run(async |sim| {
            topic(sim).await;
            commit_offset(sim, 1).await;
            let (deposed, mut client) = (find_leader(sim, OFFSETS_TOPIC, None).await, sim.client());
            assert_eq!(fetch_offset(&mut client, deposed).await, Ok(1));
            assert_eq!(read_groups(&mut client, deposed).await, [true; 4]);

            let unreachable = |id: &NodeId| *id != deposed && (is_isolated || !sim.brokers().contains(id));
            for other in sim.nodes().into_iter().filter(unreachable) {
                sim.block(deposed, other);
                sim.block(other, deposed);
            }
            let successor = find_leader(sim, OFFSETS_TOPIC, Some(deposed)).await;
            commit_offset(sim, 2).await;
            assert_eq!(fetch_offset(&mut client, successor).await, Ok(2));
            let error = if is_isolated { ErrorCode::CoordinatorNotAvailable } else { ErrorCode::NotCoordinator };
            assert_eq!(fetch_offset(&mut client, deposed).await, Err(error.into()));
            assert_eq!(read_groups(&mut client, deposed).await, [false; 4]);
        });
    }
}

#[test]
fn a_deposed_transaction_coordinator_serves_no_reads() {
    Plan::new(2).run(async |sim| {
        let (id, mut client) = (text(TRANSACTIONAL_ID), sim.client());
        let find = FindCoordinatorRequest::default().with_key_type(1).with_coordinator_keys(vec![id.clone()]);
        sim.until("the topic", async || client.ask(&find).await.is_ok_and(|it| it.coordinators[0].error_code == 0))
            .await;
        let deposed = find_leader(sim, TRANSACTIONS_TOPIC, None).await;
        let init =
            InitProducerIdRequest::default().with_transactional_id(Some(id.into())).with_transaction_timeout_ms(1000);
        sim.until("a producer id", async || client.send(deposed, &init, 4).await.is_ok_and(|it| it.error_code == 0))
            .await;
        assert_eq!(read_transactions(&mut client, deposed).await, [true; 2]);

        sim.isolate(deposed);
        find_leader(sim, TRANSACTIONS_TOPIC, Some(deposed)).await;
        assert_eq!(read_transactions(&mut client, deposed).await, [false; 2]);
    });
}

#[test]
fn a_coordinator_serves_reads_without_controllers_or_followers() {
    for are_controllers_down in [true, false] {
        Plan::new(3).run(async |sim| {
            topic(sim).await;
            commit_offset(sim, 1).await;
            let coordinator = find_leader(sim, OFFSETS_TOPIC, None).await;
            let is_victim = |id: &NodeId| *id != coordinator && sim.brokers().contains(id) != are_controllers_down;
            sim.nodes().into_iter().filter(is_victim).for_each(|id| sim.kill(id));
            assert_eq!(fetch_offset(&mut sim.client(), coordinator).await, Ok(1));
        });
    }
}

#[test]
fn a_shard_that_fails_to_load_is_left_out_of_listings_and_loaded_again() {
    Plan::new(4).run(async |sim| {
        topic(sim).await;
        commit_offset(sim, 1).await;
        let flip_payload_bit = |broker| {
            let segment = Path::new("/data/__consumer_offsets-0/00000000000000000000.log");
            let (file, mut byte) = (sim.disk(broker).open(segment).unwrap(), [0]);
            file.read_at(&mut byte, 70).unwrap();
            file.write_at(&[byte[0] ^ 1], 70).unwrap();
        };
        let (killed, mut client) = (find_leader(sim, OFFSETS_TOPIC, None).await, sim.client());
        let followers: Vec<_> = sim.brokers().into_iter().filter(|&id| id != killed).collect();
        followers.iter().copied().for_each(flip_payload_bit);
        sim.kill(killed);
        sleep(Duration::from_secs(10)).await;
        for &broker in &followers {
            assert_eq!(count_groups(&mut client, broker).await, Ok(0));
            assert!(fetch_offset(&mut client, broker).await.is_err());
        }

        followers.iter().copied().for_each(flip_payload_bit);
        sim.until("the shard to load", async || {
            let coordinator = find_leader(sim, OFFSETS_TOPIC, Some(killed)).await;
            fetch_offset(&mut client, coordinator).await == Ok(1)
        })
        .await;
    });
}
