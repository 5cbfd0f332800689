//! What a node says of itself to probes and to Prometheus.

use std::time::Duration;

use ottla_metadata::MetadataImage;
use ottla_protocol::{LeaderEpoch, NodeId};

use crate::metrics::IntegrityMetrics;
use crate::{Node, ReplicaView};

/// Looking through all partitions is not done more often than this.
const REJOIN_CHECK: Duration = Duration::from_millis(50);

/// Each partition is counted by one node, so the cluster's figure is the sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gauges {
    pub under_replicated_partitions: usize,
    pub under_min_isr_partitions: usize,
    pub offline_partitions: usize,
    pub is_active_controller: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotReady {
    #[error("waiting for the quorum")]
    NoQuorum,
    #[error("the broker is starting")]
    Starting,
    #[error("the broker is fenced or stopping")]
    Fenced,
    #[error("{0} replicas are catching up")]
    CatchingUp(usize),
    #[error("waiting for keys from sasl.oauthbearer.jwks.endpoint.url")]
    NoOAuthKeys,
}

impl Node {
    pub fn gauges(&self) -> Gauges {
        let (mut under_replicated_partitions, mut under_min_isr_partitions) = (0, 0);
        self.visit_replicas(|replica| {
            under_replicated_partitions += usize::from(replica.is_under_replicated);
            under_min_isr_partitions += usize::from(replica.is_under_min_isr);
        });
        Gauges {
            under_replicated_partitions,
            under_min_isr_partitions,
            offline_partitions: self.controller.as_ref().map_or(0, |controller| controller.offline_partitions()),
            is_active_controller: self.controller.as_ref().is_some_and(|controller| controller.is_active()),
        }
    }

    /// The quorum's epoch and leader, as far as this node knows.
    pub fn quorum_leader(&self) -> (LeaderEpoch, Option<NodeId>) {
        let status = self.quorum.status();
        let status = status.borrow();
        (status.epoch, status.leader)
    }

    /// Whether this is a controller that does not vote, as far as its own log says.
    pub fn is_observing_controller(&self) -> bool {
        self.settings.roles.controller && !self.quorum.status().borrow().is_voter
    }

    /// The counters only.
    pub fn read_integrity_meters(&self) -> IntegrityMetrics {
        self.replicas.get().map(|replicas| replicas.read_integrity_meters()).unwrap_or_default()
    }

    /// Each is locked while it is visited.
    pub fn visit_replicas(&self, visit: impl FnMut(ReplicaView<'_>)) {
        if let Some(replicas) = self.replicas.get() {
            replicas.visit(visit);
        }
    }

    /// A broker that has rejoined its ISRs once stays ready while it serves, so that lag takes no pod out of service.
    pub fn readiness(&self) -> Result<(), NotReady> {
        if !self.quorum.status().borrow().caught_up {
            return Err(NotReady::NoQuorum);
        }
        if self.env.security().is_waiting_for_oauth_keys() {
            return Err(NotReady::NoOAuthKeys);
        }
        if !self.settings.roles.broker {
            return Ok(());
        }
        let image = self.replicas.get().ok_or(NotReady::Starting)?.applied().borrow().clone();
        if !image.broker(self.settings.node_id).is_some_and(|ours| ours.is_active()) {
            return Err(NotReady::Fenced);
        }
        self.rejoined.get().copied().ok_or_else(|| NotReady::CatchingUp(self.out_of_sync(&image)))
    }

    pub(crate) async fn await_rejoining(&self) {
        let mut metadata = self.quorum.metadata();
        while self.out_of_sync(&metadata.borrow_and_update().clone()) > 0 {
            let _ = tokio::join!(biased; metadata.changed(), tokio::time::sleep(REJOIN_CHECK));
        }
        self.rejoined.get_or_init(|| ());
    }

    /// A partition with no leader cannot be caught up with, and one that is being moved here was never relied on.
    fn out_of_sync(&self, image: &MetadataImage) -> usize {
        let id = self.settings.node_id;
        let ours =
            image.partitions().map(|(_, partition)| partition).filter(|partition| partition.replicas.contains(&id));
        // Nor can one whose directory is offline.
        let ours = ours.filter(|partition| image.broker(id).is_none_or(|broker| broker.has_online(partition)));
        ours.filter(|it| it.leader.is_some() && !it.isr.contains(&id) && !it.adding_replicas.contains(&id)).count()
    }
}
