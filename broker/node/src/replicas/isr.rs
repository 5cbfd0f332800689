//! Takes the leaders' ISR proposals to the controller, all that are waiting in one AlterPartition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::messages::alter_partition_request::{BrokerState, PartitionData, TopicData};
use ottla_protocol::messages::{AlterPartitionRequest, AlterPartitionResponse, alter_partition_response};
use ottla_protocol::{BrokerEpoch, ErrorCode, NodeId, PartitionEpoch, PartitionId, TopicId, from_code};
use ottla_replication::{Proposal, Verdict};

use super::replica::Role;
use super::{Partition, Replicas};
use crate::controller_channel::ControllerChannel;

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// Keeps the controller's answer to one request within one batch of its log.
const PARTITIONS_MAX: usize = 5000;

type Asked = (Arc<Partition>, Proposal);

pub(super) async fn run(replicas: Replicas, channel: ControllerChannel) {
    loop {
        let with_proposal = |partition: Arc<Partition>| {
            let proposal = partition.lock().leader(None).ok()?.proposed()?.clone();
            Some((partition, proposal))
        };
        let mut all: Vec<Asked> = replicas.to_propose.take().await.into_iter().filter_map(with_proposal).collect();
        all.sort_by_key(|(partition, _)| partition.id);
        for asked in all.chunks(PARTITIONS_MAX) {
            let response = channel.send(&request(&replicas, asked), TIMEOUT).await.ok();
            // Without a definite answer a proposal stands, since the controller may have applied it.
            let unanswered = note_verdicts(&replicas, asked, response.unwrap_or_default());
            if !unanswered.is_empty() {
                tokio::time::sleep(RETRY_PAUSE).await;
                unanswered.into_iter().for_each(|partition| replicas.to_propose.push(partition));
            }
        }
    }
}

fn request(replicas: &Replicas, asked: &[Asked]) -> AlterPartitionRequest {
    let (id, epoch) = (replicas.settings.node_id, replicas.epoch);
    let member = |id: NodeId, epoch| {
        BrokerState::default().with_broker_id(id.into()).with_broker_epoch(BrokerEpoch::to_wire(epoch))
    };
    let change = |(partition, proposal): &Asked| {
        let followers = proposal.followers.iter().map(|follower| member(follower.id, follower.epoch));
        PartitionData::default()
            .with_partition_index(partition.id.index)
            .with_leader_epoch(proposal.leader_epoch.0)
            .with_partition_epoch(proposal.partition_epoch.0)
            .with_new_isr_with_epochs([member(id, Some(epoch))].into_iter().chain(followers).collect())
    };
    let topics = asked.chunk_by(|(a, _), (b, _)| a.id.topic == b.id.topic).map(|of_topic| {
        TopicData::default()
            .with_topic_id(of_topic[0].0.id.topic.0)
            .with_partitions(of_topic.iter().map(change).collect())
    });
    AlterPartitionRequest::default().with_broker_id(id.into()).with_broker_epoch(epoch.0).with_topics(topics.collect())
}

/// Returns the partitions to ask about again.
fn note_verdicts<'a>(
    replicas: &Replicas,
    asked: &'a [Asked],
    response: AlterPartitionResponse,
) -> Vec<&'a Arc<Partition>> {
    let mut answers: BTreeMap<PartitionId, alter_partition_response::PartitionData> = BTreeMap::new();
    for topic in response.topics {
        let id = |index| PartitionId { topic: TopicId(topic.topic_id), index };
        answers.extend(topic.partitions.into_iter().map(|answer| (id(answer.partition_index), answer)));
    }
    let mut unanswered = Vec::new();
    for (partition, proposal) in asked {
        use ErrorCode::*;
        let verdict = match answers.get(&partition.id).map(|answer| from_code(answer.error_code).map(|()| answer)) {
            Some(Ok(answer)) => Verdict::Accepted {
                partition_epoch: PartitionEpoch(answer.partition_epoch),
                isr: answer.isr.iter().map(|&id| id.into()).collect(),
            },
            Some(Err(IneligibleReplica | OperationNotAttempted)) => Verdict::Refused,
            // The controller is ahead of us, perhaps by an earlier try of this very proposal. Its log will say.
            Some(Err(
                FencedLeaderEpoch | InvalidUpdateVersion | NewLeaderElected | UnknownTopicId | UnknownTopicOrPartition,
            )) => continue,
            Some(Err(_)) | None => {
                unanswered.push(partition);
                continue;
            }
        };
        replicas.step(partition, |replica, now| {
            if let Role::Leader(leader) = &mut replica.role {
                leader.note_verdict(proposal, verdict, now);
            }
        });
    }
    unanswered
}
