//! Offsets that are committed in a transaction, and the markers that decide them.

use ottla_coordinator::{Caller, CommittedOffset, Journal, Record};
use ottla_protocol::transaction::{Marker, Producer, Protocol};
use ottla_protocol::{ErrorCode, OFFSETS_TOPIC, TopicKey, TopicPartition};
use ottla_records::{BatchBuilder, Sequenced};

use super::Groups;
use super::hosted::{Hosted, batch_of};
use crate::hosting::client_error;
use crate::replicas::{Commit, Permit};

impl Groups {
    /// `None` if the producer's transaction is open in the group's partition already.
    pub(crate) fn draft_permit(
        &self,
        group: &str,
        producer: Producer,
        protocol: Protocol,
    ) -> Result<Option<Permit>, ErrorCode> {
        let (hosted, batch) =
            (self.shard_of(group)?, Sequenced { producer: producer.id, epoch: producer.epoch, first: 0 });
        let topic = TopicKey::Name(OFFSETS_TOPIC.into());
        hosted.replicas.draft_permit(&topic, hosted.partition.index, batch, protocol).map_err(client_error)
    }

    pub(crate) async fn commit_in_transaction(
        &self,
        group: &str,
        caller: &Caller,
        producer: Producer,
        permit: Option<Permit>,
        offsets: Vec<(TopicPartition, CommittedOffset)>,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let hosted = self.shard_of(group)?;
        let outcomes = {
            let journal = &mut InTransaction { hosted: &hosted, producer, permit };
            hosted.step(|shard, cx| shard.commit_in_transaction(cx, journal, group, caller, producer.id, offsets))?
        };
        hosted.committed().await.and(outcomes)
    }

    /// Writes a marker to a partition of `__consumer_offsets`, in step with its shard.
    pub(crate) fn end_transaction(&self, index: i32, marker: Marker, protocol: Protocol) -> Result<Commit, ErrorCode> {
        let end = |hosted: &Hosted| {
            hosted.step(|shard, _| {
                let commit = hosted.replicas.append_marker(&hosted.partition, Some(hosted.epoch), marker, protocol)?;
                shard.end_transaction(marker.producer.id, marker.outcome);
                Ok(commit)
            })?
        };
        // A coordinator takes this partition for any other, and Kafka's stops at a code that it does not expect.
        self.shards.get(index).and_then(|hosted| end(&hosted)).map_err(|error| match error {
            ErrorCode::NotCoordinator
            | ErrorCode::CoordinatorNotAvailable
            | ErrorCode::CoordinatorLoadInProgress
            | ErrorCode::FencedLeaderEpoch => ErrorCode::NotLeaderOrFollower,
            error => error,
        })
    }
}

struct InTransaction<'a> {
    hosted: &'a Hosted,
    producer: Producer,
    permit: Option<Permit>,
}

impl Journal for InTransaction<'_> {
    fn append(&mut self, records: &[Record]) -> Result<(), ErrorCode> {
        let (hosted, now) = (self.hosted, self.hosted.services.env.wall_clock());
        let build = |sequenced| batch_of(BatchBuilder::new(now).transactional(sequenced), records);
        let appended =
            hosted.replicas.append_for(&hosted.partition, hosted.epoch, self.producer, self.permit.as_ref(), build);
        appended.map(drop).map_err(client_error)
    }
}
