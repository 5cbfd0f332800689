//! Moving replicas and leadership.

use ottla_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use ottla_protocol::messages::elect_leaders_request::TopicPartitions;
use ottla_protocol::messages::{
    AlterPartitionReassignmentsRequest, ElectLeadersRequest, ListPartitionReassignmentsRequest,
};
use ottla_protocol::{NodeId, TopicPartition, from_code};

use super::{Outcome, by_topic, check, in_order, node_ids, partition_of};
use crate::Connection;

#[derive(Clone, Debug)]
pub struct Move {
    pub partition: TopicPartition,
    /// `None` cancels the move that is under way.
    pub replicas: Option<Vec<NodeId>>,
}

/// A move that is under way.
#[derive(Clone, Debug)]
pub struct Reassignment {
    pub partition: TopicPartition,
    /// Both the old and the new.
    pub replicas: Vec<NodeId>,
    pub adding: Vec<NodeId>,
    pub removing: Vec<NodeId>,
}

/// The numbers are the wire's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    Preferred = 0,
    Unclean = 1,
}

impl Connection {
    /// Unless `may_resize`, a move that would change a partition's number of replicas is refused.
    pub async fn reassign(&mut self, moves: &[Move], may_resize: bool) -> Outcome<Vec<Outcome>> {
        let partitions = moves.iter().map(|Move { partition, replicas }| {
            let replicas = replicas.as_ref().map(|ids| ids.iter().map(|&id| id.into()).collect());
            (partition, ReassignablePartition::default().with_partition_index(partition.index).with_replicas(replicas))
        });
        let topics =
            by_topic(partitions).map(|(name, all)| ReassignableTopic::default().with_name(name).with_partitions(all));
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(self.allowance_ms())
            .with_allow_replication_factor_change(may_resize)
            .with_topics(topics.collect());
        let response = self.send(&request).await?;
        check(response.error_code, &response.error_message)?;
        let outcomes = response.responses.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions
                .map(|it| (partition_of(&topic.name, it.partition_index), check(it.error_code, &it.error_message)))
        });
        Ok(in_order(moves.iter().map(|step| step.partition.clone()), outcomes))
    }

    pub async fn reassignments(&mut self) -> Outcome<Vec<Reassignment>> {
        let request =
            ListPartitionReassignmentsRequest::default().with_topics(None).with_timeout_ms(self.allowance_ms());
        let response = self.send(&request).await?;
        check(response.error_code, &response.error_message)?;
        let all = response.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|ongoing| Reassignment {
                partition: partition_of(&topic.name, ongoing.partition_index),
                replicas: node_ids(&ongoing.replicas),
                adding: node_ids(&ongoing.adding_replicas),
                removing: node_ids(&ongoing.removing_replicas),
            })
        });
        Ok(all.collect())
    }

    pub async fn elect_leaders(&mut self, election: Election, partitions: &[TopicPartition]) -> Outcome<Vec<Outcome>> {
        let topics = by_topic(partitions.iter().map(|partition| (partition, partition.index)))
            .map(|(name, indexes)| TopicPartitions::default().with_topic(name).with_partitions(indexes));
        let request = ElectLeadersRequest::default()
            .with_election_type(election as i8)
            .with_timeout_ms(self.allowance_ms())
            .with_topic_partitions(Some(topics.collect()));
        let response = self.send(&request).await?;
        from_code(response.error_code)?;
        let outcomes = response.replica_election_results.iter().flat_map(|topic| {
            let results = topic.partition_result.iter();
            results.map(|it| (partition_of(&topic.topic, it.partition_id), check(it.error_code, &it.error_message)))
        });
        Ok(in_order(partitions.iter().cloned(), outcomes))
    }
}
