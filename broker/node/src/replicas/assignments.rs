//! Tells the controller which directory holds each replica, so that it knows what a failed one takes with it (KIP-858).

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_protocol::messages::AssignReplicasToDirsRequest;
use ottla_protocol::messages::assign_replicas_to_dirs_request::{DirectoryData, PartitionData, TopicData};
use ottla_protocol::{DirectoryId, PartitionId, from_code};
use tokio::sync::watch;

use super::Replicas;
use crate::controller_channel::ControllerChannel;

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// As Kafka's brokers send at most.
const PARTITIONS_MAX: usize = 2250;

/// Those that the controller has yet to answer. A late duplicate shows in the metadata, and is corrected from there.
#[derive(Default)]
pub(super) struct Assignments(watch::Sender<BTreeMap<PartitionId, DirectoryId>>);

impl Assignments {
    pub(super) fn report(&self, partition: PartitionId, directory: DirectoryId) {
        self.0.send_modify(|pending| _ = pending.insert(partition, directory));
    }

    pub(super) async fn all_answered(&self) {
        let _ = self.0.subscribe().wait_for(BTreeMap::is_empty).await;
    }
}

pub(super) async fn run(replicas: Replicas, channel: ControllerChannel) {
    let (pending, mut watching) = (&replicas.assignments.0, replicas.assignments.0.subscribe());
    while watching.wait_for(|pending| !pending.is_empty()).await.is_ok() {
        let mut asked: Vec<_> = pending.borrow().iter().take(PARTITIONS_MAX).map(|(id, at)| (*at, *id)).collect();
        asked.sort();
        // A single partition is refused only if it is no longer ours.
        let response = channel.send(&request(&replicas, &asked), TIMEOUT).await;
        if response.is_ok_and(|response| from_code(response.error_code).is_ok()) {
            pending.send_modify(|pending| pending.retain(|id, at| asked.binary_search(&(*at, *id)).is_err()));
        } else {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn request(replicas: &Replicas, sorted: &[(DirectoryId, PartitionId)]) -> AssignReplicasToDirsRequest {
    let directories = sorted.chunk_by(|(a, _), (b, _)| a == b).map(|of_directory| {
        let topics = of_directory.chunk_by(|(_, a), (_, b)| a.topic == b.topic).map(|of_topic| {
            let partitions = of_topic.iter().map(|(_, id)| PartitionData::default().with_partition_index(id.index));
            TopicData::default().with_topic_id(of_topic[0].1.topic.0).with_partitions(partitions.collect())
        });
        DirectoryData::default().with_id(of_directory[0].0.0).with_topics(topics.collect())
    });
    AssignReplicasToDirsRequest::default()
        .with_broker_id(replicas.settings.node_id.into())
        .with_broker_epoch(replicas.epoch.0)
        .with_directories(directories.collect())
}
