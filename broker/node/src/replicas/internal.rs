//! The partitions of internal topics, as the coordinators that keep their state in them see them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ottla_log::{Appended, Located, ReadLimit};
use ottla_metadata::{Changes, MetadataImage};
use ottla_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, TopicPartition};
use ottla_records::ValidBatch;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::watchers::Commit;
use super::{Partition, Replica, Replicas};

const READ_BYTES: usize = 1 << 20;

/// The partitions of one topic that this broker leads.
pub(crate) type Led = BTreeMap<i32, LeaderEpoch>;

#[derive(Default)]
pub(super) struct Leaderships(Mutex<BTreeMap<&'static str, watch::Sender<Led>>>);

impl Leaderships {
    pub(super) fn update(&self, image: &MetadataImage, node: NodeId, changes: &Changes) {
        for (topic, sender) in self.0.lock().iter() {
            if changes.changed.iter().chain(&changes.removed).any(|change| &*change.name.topic == *topic) {
                let led = led(image, topic, node);
                sender.send_if_modified(|known| std::mem::replace(known, led) != *known);
            }
        }
    }
}

fn led(image: &MetadataImage, topic: &str, node: NodeId) -> Led {
    let partitions = image.topic_named(topic).into_iter().flat_map(|topic| image.partitions_of(topic.id));
    partitions
        .filter(|(_, state)| state.leader == Some(node))
        .map(|(id, state)| (id.index, state.leader_epoch))
        .collect()
}

impl Replicas {
    pub(crate) fn leaderships(&self, topic: &'static str) -> watch::Receiver<Led> {
        let current = || watch::Sender::new(led(&self.hosted.load().image, topic, self.settings.node_id));
        self.leaderships.0.lock().entry(topic).or_insert_with(current).subscribe()
    }

    fn named(&self, name: &TopicPartition) -> Result<Arc<Partition>, ErrorCode> {
        self.hosted.load().named(&name.topic, name.index).cloned()
    }

    /// Appends as a write with `acks=all` would, if we lead in `epoch`.
    pub(crate) fn append(
        &self,
        name: &TopicPartition,
        epoch: LeaderEpoch,
        mut batch: ValidBatch<'_>,
    ) -> Result<Commit, ErrorCode> {
        self.write(name, Some(epoch), |replica, now| {
            replica.check_size(&batch)?;
            replica.append(&mut batch, now).map_err(|error| self.code_of(replica, &error))
        })
    }

    pub(super) fn write(
        &self,
        name: &TopicPartition,
        epoch: Option<LeaderEpoch>,
        append: impl FnOnce(&mut Replica, Instant) -> Result<Appended, ErrorCode>,
    ) -> Result<Commit, ErrorCode> {
        self.step(&self.named(name)?, |replica, now| {
            replica.leader(epoch)?;
            if replica.is_under_min_isr() {
                return Err(ErrorCode::NotEnoughReplicas);
            }
            let appended = append(replica, now)?;
            Ok(replica.commit_of(appended.offsets.end))
        })
    }

    /// The commit of all that is in the log now.
    pub(crate) fn barrier(&self, name: &TopicPartition, epoch: LeaderEpoch) -> Result<Commit, ErrorCode> {
        self.step(&self.named(name)?, |replica, _| {
            replica.leader(Some(epoch))?;
            Ok(replica.commit_of(replica.log.end_offset()))
        })
    }

    /// Some batches from `offset` or the start on, committed or not. None at the end.
    pub(crate) async fn read(&self, name: &TopicPartition, offset: Option<Offset>) -> Result<Bytes, ErrorCode> {
        let partition = self.named(name)?;
        let located = {
            let replica = partition.lock();
            replica.leader(None)?;
            let limit = ReadLimit { end: replica.log.end_offset(), bytes: READ_BYTES, at_least_one: true };
            let offset = offset.unwrap_or_default().max(replica.log.start_offset());
            replica.log.locate(offset, limit)
        };
        if let Located::Nothing = located {
            return Ok(Bytes::new());
        }
        self.env
            .on_disk(move || located.read())
            .await
            .map(Bytes::from)
            .map_err(|error| self.handle_read_error(&partition, &error))
    }
}
