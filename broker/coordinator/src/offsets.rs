//! Committed offsets, and the four ways in which they go: deleted, with their group, with their topic, or by age.

use ottla_protocol::{ErrorCode, TopicId, TopicPartition};

use crate::group::Group;
use crate::records::STRING_BYTES_MAX;
use crate::shard::check_id;
use crate::{Caller, CommittedOffset, Context, Record, Shard};

/// Deletions go out in batches of about this size, well under the largest that the topic takes.
const DELETION_BATCH_BYTES: usize = 256 << 10;

impl Shard {
    /// Commits all the offsets that are acceptable, together, with an outcome for each.
    pub fn commit(
        &mut self,
        cx: &mut Context<'_>,
        group: &str,
        caller: &Caller,
        offsets: Vec<(TopicPartition, CommittedOffset)>,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        self.admit_commit(cx, group, caller, &offsets)?;
        let (records, outcomes) = records_of(cx, group, offsets);
        self.write(cx, records).map(|()| outcomes)
    }

    pub(crate) fn admit_commit(
        &mut self,
        cx: &Context<'_>,
        group: &str,
        caller: &Caller,
        offsets: &[(TopicPartition, CommittedOffset)],
    ) -> Result<(), ErrorCode> {
        // The empty id is allowed here, as old clients that assign partitions themselves use it.
        if group.len() > STRING_BYTES_MAX {
            return Err(ErrorCode::InvalidGroupId);
        }
        match self.groups.get_mut(group) {
            Some(group) => group.admit_commit(cx.now, caller, offsets),
            None if caller.generation < 0 => self.check_room(group),
            None if self.pending.has_group(group) => Err(ErrorCode::UnknownMemberId),
            None => Err(ErrorCode::GroupIdNotFound),
        }
    }

    pub fn offset(&self, group: &str, partition: &TopicPartition) -> Option<&CommittedOffset> {
        self.groups.get(group)?.offsets.get(partition)
    }

    /// In order of topic and partition.
    pub fn offsets(&self, group: &str) -> impl Iterator<Item = (&TopicPartition, &CommittedOffset)> {
        self.groups.get(group).into_iter().flat_map(|group| &group.offsets)
    }

    /// Of every group, in order.
    pub fn all_offsets(&self) -> impl Iterator<Item = (&str, &TopicPartition, &CommittedOffset)> {
        self.groups.iter().flat_map(|(id, group)| group.offsets.iter().map(move |(at, offset)| (&**id, at, offset)))
    }

    /// Deletes the offsets of topics that no member consumes, with an outcome for each partition.
    pub fn delete_offsets(
        &mut self,
        cx: &mut Context<'_>,
        id: &str,
        partitions: &[TopicPartition],
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        check_id(id)?;
        let group = self.groups.get(id).ok_or(ErrorCode::GroupIdNotFound)?;
        if !group.classic.is_empty() && !group.classic.is_of_consumers() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let topics = group.subscribed_topics();
        let is_free =
            |partition: &TopicPartition| topics.as_ref().is_some_and(|topics| !topics.contains(&*partition.topic));
        let exists = |partition| group.offsets.contains_key(partition) || self.is_unstable(id, partition);
        let doomed = partitions.iter().filter(|&partition| is_free(partition) && exists(partition));
        let records = doomed.map(|partition| tombstone(id, partition)).collect();
        let outcomes =
            partitions.iter().map(|p| if is_free(p) { Ok(()) } else { Err(ErrorCode::GroupSubscribedToTopic) });
        let outcomes = outcomes.collect();
        self.delete(cx, records).map(|()| outcomes)
    }

    pub fn delete_group(&mut self, cx: &mut Context<'_>, id: &str) -> Result<(), ErrorCode> {
        let group = self.groups.get(id).ok_or(ErrorCode::GroupIdNotFound)?;
        if !group.is_empty() {
            return Err(ErrorCode::NonEmptyGroup);
        }
        let offsets = group.offsets.keys().chain(self.pending.partitions(id)).map(|partition| tombstone(id, partition));
        self.delete(cx, offsets.chain(group.tombstones(id)).collect())
    }

    /// Deletes the offsets of topics that are gone, so that a new topic of the same name is not read from the middle.
    pub fn forget_deleted_topics(
        &mut self,
        cx: &mut Context<'_>,
        id_of: &dyn Fn(&str) -> Option<TopicId>,
    ) -> Result<(), ErrorCode> {
        let is_gone = |partition: &TopicPartition, offset: &CommittedOffset| {
            id_of(&partition.topic).is_none_or(|id| offset.topic_id.is_some_and(|committed| committed != id))
        };
        let records = self.groups.iter().flat_map(|(id, group)| {
            let gone = group.offsets.iter().filter(|(partition, offset)| is_gone(partition, offset));
            gone.map(|(partition, _)| tombstone(id, partition))
        });
        self.delete(cx, records.collect())
    }

    /// Deletes the offsets that have outlived their retention, and the groups that are left with nothing.
    pub fn expire(&mut self, cx: &mut Context<'_>) -> Result<(), ErrorCode> {
        let mut records = Vec::new();
        for (id, group) in &self.groups {
            let mut expired = expired_offsets(cx, group);
            // A tombstone would void the offset that an open transaction is about to commit.
            expired.retain(|partition| !self.is_unstable(id, partition));
            records.extend(expired.iter().map(|partition| tombstone(id, partition)));
            if expired.len() == group.offsets.len() && group.is_vacant() {
                records.extend(group.tombstones(id));
            }
        }
        self.delete(cx, records)
    }

    fn delete(&mut self, cx: &mut Context<'_>, tombstones: Vec<Record>) -> Result<(), ErrorCode> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for tombstone in tombstones {
            bytes += tombstone.encode().0.len();
            batch.push(tombstone);
            if bytes >= DELETION_BATCH_BYTES {
                self.write(cx, std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        self.write(cx, batch)
    }
}

/// The records of the offsets that are acceptable, and an outcome for each offset.
pub(crate) fn records_of(
    cx: &Context<'_>,
    group: &str,
    offsets: Vec<(TopicPartition, CommittedOffset)>,
) -> (Vec<Record>, Vec<Result<(), ErrorCode>>) {
    let (mut records, mut outcomes) = (Vec::new(), Vec::new());
    for (partition, value) in offsets {
        if value.metadata.len() > cx.config.offset_metadata_bytes_max.min(STRING_BYTES_MAX) {
            outcomes.push(Err(ErrorCode::OffsetMetadataTooLarge));
        } else {
            outcomes.push(Ok(()));
            records.push(Record::Offset { group: group.to_owned(), partition, value: Some(value) });
        }
    }
    (records, outcomes)
}

/// An offset ages only while nobody consumes its topic (KIP-211, KIP-496).
fn expired_offsets<'a>(cx: &Context<'_>, group: &'a Group) -> Vec<&'a TopicPartition> {
    let Some(in_use) = group.subscribed_topics() else { return Vec::new() };
    let idle_since = group.empty_since();
    let has_expired = |offset: &CommittedOffset| match offset.expires_at {
        Some(expires_at) => expires_at <= cx.wall,
        None => cx.wall.since(offset.committed_at.max(idle_since.unwrap_or_default())) >= cx.config.offsets_retention,
    };
    let expired = group.offsets.iter().filter(|(at, offset)| !in_use.contains(&*at.topic) && has_expired(offset));
    expired.map(|(partition, _)| partition).collect()
}

fn tombstone(group: &str, partition: &TopicPartition) -> Record {
    Record::Offset { group: group.to_owned(), partition: partition.clone(), value: None }
}
