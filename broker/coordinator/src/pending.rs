//! Offsets that are committed in a transaction that has not ended (KIP-98, KIP-447).
//!
//! Of the records for one key, the last in the log that is not aborted wins, whenever its transaction ends. That is
//! what compaction keeps, so a coordinator that loads the log later agrees.

use std::collections::BTreeMap;

use ottla_protocol::transaction::Outcome;
use ottla_protocol::{ErrorCode, ProducerId, TopicPartition};

use crate::{Caller, CommittedOffset, Context, Journal, Record, Shard};

#[derive(Debug, Default)]
pub(crate) struct Pending {
    /// By group and partition, in the order of the log. No map or list in here is empty.
    offsets: BTreeMap<String, BTreeMap<TopicPartition, Vec<(ProducerId, CommittedOffset)>>>,
    /// Where each producer has put offsets, though they may have been overwritten since.
    keys: BTreeMap<ProducerId, Vec<(String, TopicPartition)>>,
}

impl Pending {
    /// Notes a record that came outside any transaction.
    pub(crate) fn overwrite(&mut self, group: &str, partition: &TopicPartition) {
        self.edit(group, partition, Vec::clear);
    }

    pub(crate) fn groups(&self) -> usize {
        self.offsets.len()
    }

    pub(crate) fn has_group(&self, group: &str) -> bool {
        self.offsets.contains_key(group)
    }

    pub(crate) fn partitions(&self, group: &str) -> impl Iterator<Item = &TopicPartition> {
        self.offsets.get(group).into_iter().flat_map(BTreeMap::keys)
    }

    fn edit<T>(
        &mut self,
        group: &str,
        partition: &TopicPartition,
        edit: impl FnOnce(&mut Vec<(ProducerId, CommittedOffset)>) -> T,
    ) -> Option<T> {
        let partitions = self.offsets.get_mut(group)?;
        let offsets = partitions.get_mut(partition)?;
        let result = edit(offsets);
        if offsets.is_empty() {
            partitions.remove(partition);
        }
        if partitions.is_empty() {
            self.offsets.remove(group);
        }
        Some(result)
    }
}

impl Shard {
    /// [`Self::commit`] as part of a producer's transaction, which `journal` writes in.
    pub fn commit_in_transaction(
        &mut self,
        cx: &mut Context<'_>,
        journal: &mut dyn Journal,
        group: &str,
        caller: &Caller,
        producer: ProducerId,
        offsets: Vec<(TopicPartition, CommittedOffset)>,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        // A producer from before KIP-447 names no member, and is fenced by its transactional id alone.
        let is_anonymous = caller.generation < 0 && caller.member_id.is_empty() && caller.instance_id.is_none();
        match self.admit_commit(cx, group, caller, &offsets) {
            Err(ErrorCode::UnknownMemberId) if is_anonymous => {}
            // The new generation cannot read these offsets until the transaction ends, so it misses nothing.
            Err(ErrorCode::RebalanceInProgress) => {}
            admitted => admitted?,
        }
        let (records, outcomes) = crate::offsets::records_of(cx, group, offsets);
        if !records.is_empty() {
            journal.append(&records)?;
            records.into_iter().for_each(|record| self.replay_in_transaction(producer, record));
        }
        Ok(outcomes)
    }

    /// Applies a record from a transactional batch, where only offsets belong.
    pub fn replay_in_transaction(&mut self, producer: ProducerId, record: Record) {
        let Record::Offset { group, partition, value: Some(value) } = record else { return };
        let offsets = self.pending.offsets.entry(group.clone()).or_default().entry(partition.clone()).or_default();
        if offsets.extract_if(.., |(writer, _)| *writer == producer).count() == 0 {
            self.pending.keys.entry(producer).or_default().push((group, partition));
        }
        offsets.push((producer, value));
    }

    /// Applies a marker.
    pub fn end_transaction(&mut self, producer: ProducerId, outcome: Outcome) {
        for (group, partition) in self.pending.keys.remove(&producer).into_iter().flatten() {
            let committed = self.pending.edit(&group, &partition, |offsets| {
                let place = offsets.iter().position(|(writer, _)| *writer == producer)?;
                let first_gone = if outcome == Outcome::Commit { 0 } else { place };
                offsets.drain(first_gone..=place).next_back().filter(|_| outcome == Outcome::Commit)
            });
            if let Some((_, value)) = committed.flatten() {
                self.set_offset(group, partition, value);
            }
        }
    }

    /// Whether an open transaction may yet change this offset.
    pub fn is_unstable(&self, group: &str, partition: &TopicPartition) -> bool {
        self.pending.offsets.get(group).is_some_and(|partitions| partitions.contains_key(partition))
    }
}
