//! Tells the node's log what the controller has decided.

use ottla_metadata::records::{LeaderChange, PartitionChangeRecord, Switch};
use ottla_metadata::{MetadataImage, MetadataRecord};
use ottla_protocol::{NodeId, PartitionId};
use tracing::{info, warn};

/// `image` is as it was before `records`.
pub(super) fn log(records: &[MetadataRecord], image: &MetadataImage) {
    let name = |id| image.topic(id).map_or("", |topic| &topic.name);
    let (mut elected, mut offline) = (0, 0);
    for record in records {
        match record {
            MetadataRecord::RegisterBroker(broker) => info!(broker = %broker.id, epoch = %broker.epoch, "registered"),
            MetadataRecord::BrokerRegistrationChange(change) => match (change.fenced, change.in_controlled_shutdown) {
                (Switch::On, _) => info!(broker = %change.id, "fenced"),
                (Switch::Off, _) => info!(broker = %change.id, "unfenced"),
                (_, Switch::On) => info!(broker = %change.id, "began controlled shutdown"),
                _ => info!(broker = %change.id, "directories changed"),
            },
            MetadataRecord::UnregisterBroker(broker) => info!(broker = %broker.id, "unregistered"),
            MetadataRecord::UnregisterController(controller) => info!(controller = %controller.id, "unregistered"),
            MetadataRecord::FeatureLevel(feature) => info!(feature = feature.name, level = feature.level, "finalized"),
            MetadataRecord::Topic(topic) => info!(topic = topic.name, id = %topic.topic_id, "created"),
            MetadataRecord::RemoveTopic(topic) => info!(topic = name(topic.topic_id), id = %topic.topic_id, "deleted"),
            MetadataRecord::Config(config) => {
                info!(resource = config.resource_name, key = config.name, value = config.value, "setting changed");
            }
            MetadataRecord::PartitionChange(change) => match change.leader {
                LeaderChange::To(Some(leader)) if is_unclean(image, change, leader) => {
                    let (topic, partition) = (name(change.topic_id), change.index);
                    warn!(topic, partition, %leader, "unclean election: committed records may be lost");
                }
                LeaderChange::To(Some(_)) => elected += 1,
                LeaderChange::To(None) => offline += 1,
                LeaderChange::Keep => {}
            },
            _ => {}
        }
    }
    let moved = records
        .iter()
        .filter(|record| matches!(record, MetadataRecord::PartitionChange(change) if change.replicas.is_some()));
    if let partitions @ 1.. = moved.count() {
        info!(partitions, "changed replicas");
    }
    if elected > 0 {
        info!(partitions = elected, "elected new leaders");
    }
    if offline > 0 {
        warn!(partitions = offline, "no replica that may lead is running");
    }
}

/// A replica may lead cleanly in the very change that brings it into the ISR, so that is told by the record.
fn is_unclean(image: &MetadataImage, change: &PartitionChangeRecord, leader: NodeId) -> bool {
    let before = image.partition(PartitionId { topic: change.topic_id, index: change.index });
    let again = before
        .is_some_and(|before| before.recovering && !before.isr.contains(&leader) && !before.elr.contains(&leader));
    change.leader_recovery_state == 1 || again
}
