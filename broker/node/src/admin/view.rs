//! The cluster as the clients of one listener see it.

use std::collections::BTreeMap;

use ottla_metadata::records::Endpoint;
use ottla_metadata::{Broker, MetadataImage, Partition};
use ottla_protocol::messages::BrokerId;
use ottla_protocol::{ErrorCode, NodeId};
use ottla_security::{Operation, Resource};

use crate::call::Call;

/// The unfenced brokers that have the listener.
pub(super) struct View<'a>(BTreeMap<NodeId, (&'a Broker, &'a Endpoint)>);

impl<'a> View<'a> {
    pub(super) fn new(image: &'a MetadataImage, listener: &str) -> Self {
        let unfenced = image.brokers().filter(|broker| !broker.fenced);
        Self(unfenced.filter_map(|broker| Some((broker.id, (broker, broker.endpoint(listener)?)))).collect())
    }

    pub(super) fn brokers(&self) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
        self.0.values().copied()
    }

    pub(super) fn reaches(&self, broker: NodeId) -> bool {
        self.0.contains_key(&broker)
    }

    /// Where clients send admin requests. Any broker can forward those, so it is one that is not about to stop.
    pub(super) fn controller(&self) -> Option<NodeId> {
        self.brokers().map(|(broker, _)| broker).min_by_key(|broker| !broker.is_active()).map(|broker| broker.id)
    }

    pub(super) fn leader(&self, partition: &Partition) -> Result<NodeId, ErrorCode> {
        let leader = partition.leader.ok_or(ErrorCode::LeaderNotAvailable)?;
        if self.reaches(leader) { Ok(leader) } else { Err(ErrorCode::ListenerNotFound) }
    }

    pub(super) fn offline_replicas(&self, partition: &Partition) -> Vec<BrokerId> {
        let is_offline =
            |replica: &&NodeId| self.0.get(replica).is_none_or(|(broker, _)| !broker.has_online(partition));
        partition.replicas.iter().filter(is_offline).map(|&replica| replica.into()).collect()
    }
}

pub(super) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|&node| node.into()).collect()
}

/// What the caller may do to the cluster, if it may know that.
pub(super) fn cluster_operations(call: &Call) -> i32 {
    if call.may(Operation::Describe, Resource::Cluster) { call.operations(Resource::Cluster) } else { 0 }
}

/// Why there is no topic of this name.
pub(super) fn absence(topic: &str) -> ErrorCode {
    ottla_controller::check_topic_name(topic)
        .map_or_else(|rejection| rejection.code(), |()| ErrorCode::UnknownTopicOrPartition)
}
