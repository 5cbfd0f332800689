//! The rules that hold after every step, whatever has failed.

use std::collections::BTreeMap;

use ottla_node::{Node, ReplicaView};
use ottla_protocol::{LeaderEpoch, NodeId, Offset, PartitionId};
use tracing::Level;

type Standing = (Option<LeaderEpoch>, Offset, Offset, Option<LeaderEpoch>);

#[derive(Default)]
pub(crate) struct Safety {
    /// `None` is the quorum.
    leaders: BTreeMap<(Option<PartitionId>, LeaderEpoch), NodeId>,
    partitions: BTreeMap<PartitionId, Committed>,
    /// What was last logged of each replica.
    shown: BTreeMap<(NodeId, PartitionId), Standing>,
    /// The story has asked for an unclean election.
    pub(crate) allows_loss: bool,
}

#[derive(Default)]
struct Committed {
    /// The epoch of each record. Since an epoch has one leader, which only appends, that identifies the record.
    records: Vec<Option<LeaderEpoch>>,
    /// The latest epoch whose leader has committed something, and that leader's high watermark.
    latest: (LeaderEpoch, Offset),
}

impl Safety {
    pub(crate) fn check(&mut self, id: NodeId, node: &Node) {
        if let (epoch, Some(leader)) = node.quorum_leader() {
            self.check_one_leader(None, epoch, leader);
        }
        node.visit_replicas(|replica| {
            if let Some(epoch) = replica.leads_in {
                self.check_one_leader(Some(replica.id), epoch, id);
            }
            let state = (replica.leads_in, replica.high_watermark, replica.log.end_offset(), replica.log.last_epoch());
            if tracing::enabled!(Level::DEBUG) && self.shown.insert((id, replica.id), state) != Some(state) {
                let (leads_in, high_watermark, end, last_epoch) = state;
                tracing::debug!(node = %id, partition = %replica.name, ?leads_in, %high_watermark, %end, ?last_epoch);
            }
            if !self.allows_loss {
                self.partitions.entry(replica.id).or_default().check(id, &replica);
            }
        });
    }

    fn check_one_leader(&mut self, partition: Option<PartitionId>, epoch: LeaderEpoch, leader: NodeId) {
        let first = *self.leaders.entry((partition, epoch)).or_insert(leader);
        assert_eq!(first, leader, "{partition:?} has two leaders in epoch {epoch}");
    }
}

impl Committed {
    fn check(&mut self, node: NodeId, replica: &ReplicaView<'_>) {
        let &ReplicaView { name, log, high_watermark, leads_in, .. } = replica;
        assert!(high_watermark <= log.end_offset(), "{name} on {node}: the high watermark is past the end");
        self.records.extend((self.records.len() as i64..high_watermark.0).map(|offset| log.epoch_at(Offset(offset))));
        let agrees_below = |end: Offset| {
            let last = end + -1;
            last < log.start_offset() || self.records[last.0 as usize].is_none_or(|it| log.epoch_at(last) == Some(it))
        };
        assert!(
            agrees_below(high_watermark),
            "{name} on {node} differs from what was committed below {high_watermark}"
        );
        let Some(epoch) = leads_in.filter(|&epoch| epoch >= self.latest.0) else { return };
        let committed = Offset(self.records.len() as i64);
        assert!(
            log.end_offset() >= committed && agrees_below(committed),
            "{name}: {node} leads in epoch {epoch} without all that was committed below {committed}"
        );
        assert!((epoch, high_watermark) >= self.latest, "{name}: the high watermark of leader {node} has fallen");
        self.latest = (epoch, high_watermark);
    }
}
