//! The nodes, the quorum and the disks.

use std::time::Duration;

use ottla_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use ottla_protocol::messages::describe_quorum_response::ReplicaState;
use ottla_protocol::messages::{DescribeClusterRequest, DescribeLogDirsRequest, DescribeQuorumRequest};
use ottla_protocol::{DirectoryId, LeaderEpoch, METADATA_TOPIC, NodeId, Offset, Timestamp, TopicPartition, from_code};

use super::{Outcome, UNANSWERED, address_of, check, partition_of, topic_name};
use crate::{Address, Connection};

/// The first version of DescribeCluster that can list fenced brokers.
const FENCED_SINCE: i16 = 2;

/// The numbers are the wire's endpoint types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Broker = 1,
    Controller = 2,
}

#[derive(Clone, Debug)]
pub struct ClusterDescription {
    pub id: String,
    /// By id.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: NodeId,
    pub address: Address,
    pub rack: Option<String>,
    pub is_fenced: bool,
}

#[derive(Clone, Debug)]
pub struct Quorum {
    pub leader: NodeId,
    pub epoch: LeaderEpoch,
    pub high_watermark: Offset,
    /// By id, as are the observers.
    pub voters: Vec<QuorumReplica>,
    pub observers: Vec<QuorumReplica>,
}

#[derive(Clone, Debug)]
pub struct QuorumReplica {
    pub id: NodeId,
    pub directory: DirectoryId,
    /// Known of voters only.
    pub address: Option<Address>,
    pub log_end: Option<Offset>,
    /// The time since it last had all of the leader's log. `None` if it never had under this leader.
    pub lag: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct LogDir {
    pub path: String,
    pub is_offline: bool,
    pub total_bytes: Option<u64>,
    pub usable_bytes: Option<u64>,
    /// Each replica, with its bytes.
    pub replicas: Vec<(TopicPartition, u64)>,
}

impl Connection {
    /// The registered nodes of the role whose listener we have reached, fenced ones too.
    pub async fn describe_cluster(&mut self, role: Role) -> Outcome<ClusterDescription> {
        let lists_fenced = role == Role::Broker && self.version::<DescribeClusterRequest>()? >= FENCED_SINCE;
        let request =
            DescribeClusterRequest::default().with_endpoint_type(role as i8).with_include_fenced_brokers(lists_fenced);
        let response = self.send(&request).await?;
        check(response.error_code, &response.error_message)?;
        let nodes = response.brokers.iter().map(|node| Node {
            id: node.broker_id.into(),
            address: address_of(&node.host, node.port),
            rack: node.rack.as_ref().map(ToString::to_string),
            is_fenced: node.is_fenced,
        });
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by_key(|node| node.id);
        Ok(ClusterDescription { id: response.cluster_id.to_string(), nodes })
    }

    /// A broker passes this on to the quorum's leader. Of the controllers, only the leader answers.
    pub async fn describe_quorum(&mut self) -> Outcome<Quorum> {
        let log = TopicData::default()
            .with_topic_name(topic_name(METADATA_TOPIC))
            .with_partitions(vec![PartitionData::default()]);
        let response = self.send(&DescribeQuorumRequest::default().with_topics(vec![log])).await?;
        check(response.error_code, &response.error_message)?;
        let log = response.topics.first().and_then(|topic| topic.partitions.first()).ok_or(UNANSWERED)?;
        from_code(log.error_code)?;

        // The leader is always caught up, so its own time is the present by the clock that took the others.
        let now = Timestamp(log.current_voters.iter().map(|voter| voter.last_caught_up_timestamp).max().unwrap_or(0));
        let replicas = |states: &[ReplicaState]| {
            let replicas = states.iter().map(|state| {
                let node = response.nodes.iter().find(|node| node.node_id == state.replica_id);
                let listener = node.and_then(|node| node.listeners.first());
                QuorumReplica {
                    id: state.replica_id.into(),
                    directory: DirectoryId(state.replica_directory_id),
                    address: listener.map(|listener| Address::new(listener.host.as_str(), listener.port)),
                    log_end: Offset::from_wire(state.log_end_offset),
                    lag: Timestamp::from_wire(state.last_caught_up_timestamp).map(|caught_up| now.since(caught_up)),
                }
            });
            let mut replicas: Vec<_> = replicas.collect();
            replicas.sort_by_key(|replica| replica.id);
            replicas
        };
        Ok(Quorum {
            leader: log.leader_id.into(),
            epoch: LeaderEpoch(log.leader_epoch),
            high_watermark: Offset(log.high_watermark),
            voters: replicas(&log.current_voters),
            observers: replicas(&log.observers),
        })
    }

    /// Of the broker that we have reached.
    pub async fn log_dirs(&mut self) -> Outcome<Vec<LogDir>> {
        let response = self.send(&DescribeLogDirsRequest::default().with_topics(None)).await?;
        from_code(response.error_code)?;
        let dirs = response.results.iter().map(|dir| {
            let replicas = dir.topics.iter().flat_map(|topic| {
                let current = topic.partitions.iter().filter(|replica| !replica.is_future_key);
                current.map(|it| (partition_of(&topic.name, it.partition_index), it.partition_size.max(0) as u64))
            });
            LogDir {
                path: dir.log_dir.to_string(),
                is_offline: dir.error_code != 0,
                total_bytes: dir.total_bytes.try_into().ok(),
                usable_bytes: dir.usable_bytes.try_into().ok(),
                replicas: replicas.collect(),
            }
        });
        Ok(dirs.collect())
    }
}
