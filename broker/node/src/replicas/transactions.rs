//! A leader's part in transactions: letting a producer in once its coordinator vouches for it, and writing markers.

use ottla_log::{Appended, TransactionError, Verification};
use ottla_protocol::transaction::{Marker, Producer, Protocol};
use ottla_protocol::{ErrorCode, LeaderEpoch, TopicKey, TopicPartition};
use ottla_records::{Sequenced, ValidBatch};

use super::watchers::Commit;
use super::{Replica, Replicas};

/// Lets a batch open a transaction in one partition, once the coordinator has agreed.
#[derive(Clone, Debug)]
pub(crate) struct Permit {
    pub(crate) partition: TopicPartition,
    /// In another epoch the log may have been cut, and the verification would mean another moment.
    epoch: LeaderEpoch,
    verification: Verification,
}

impl Replicas {
    /// `None` if the transaction that `batch` belongs to is open in the partition already.
    pub(crate) fn draft_permit(
        &self,
        topic: &TopicKey,
        index: i32,
        batch: Sequenced,
        protocol: Protocol,
    ) -> Result<Option<Permit>, ErrorCode> {
        let hosted = self.hosted.load();
        let partition = hosted.get(topic, index)?;
        let mut replica = partition.lock();
        let epoch = replica.leader(None)?.epoch();
        let verification =
            replica.log.begin_verification(batch, protocol).map_err(|error| self.code_of(&replica, &error.into()))?;
        Ok(verification.map(|verification| Permit { partition: partition.name.clone(), epoch, verification }))
    }

    /// The caller has checked that we lead.
    pub(super) fn append_permitted(
        &self,
        replica: &mut Replica,
        batch: &mut ValidBatch<'_>,
        permit: Option<&Permit>,
        now: std::time::Instant,
    ) -> Result<Appended, ErrorCode> {
        replica.check_epoch(permit.map(|permit| permit.epoch)).map_err(|_| ErrorCode::NotLeaderOrFollower)?;
        let verified = permit.map(|permit| permit.verification);
        let appended = replica
            .append_with(batch.header().size, now, |log, epoch| log.append_transactional(batch, epoch, verified));
        appended.map_err(|error| self.transaction_code(replica, &error))
    }

    /// Appends what `build` makes on behalf of a producer, as [`Self::append`] does.
    pub(crate) fn append_for(
        &self,
        name: &TopicPartition,
        epoch: LeaderEpoch,
        producer: Producer,
        permit: Option<&Permit>,
        build: impl FnOnce(Sequenced) -> ValidBatch<'static>,
    ) -> Result<Commit, ErrorCode> {
        self.write(name, Some(epoch), |replica, now| {
            let mut batch = build(replica.log.next_of(producer));
            replica.check_size(&batch)?;
            self.append_permitted(replica, &mut batch, permit, now)
        })
    }

    /// With an `epoch`, only if we lead in that one.
    pub(crate) fn append_marker(
        &self,
        name: &TopicPartition,
        epoch: Option<LeaderEpoch>,
        marker: Marker,
        protocol: Protocol,
    ) -> Result<Commit, ErrorCode> {
        let wall = self.env.wall_clock();
        self.write(name, epoch, |replica, now| {
            let appended = replica.append_with(ottla_records::MARKER_BYTES, now, |log, epoch| {
                log.append_marker(marker, protocol, wall, epoch)
            });
            appended.map_err(|error| self.transaction_code(replica, &error))
        })
    }

    fn transaction_code(&self, replica: &Replica, error: &TransactionError) -> ErrorCode {
        match error {
            TransactionError::NotOpen => ErrorCode::InvalidTxnState,
            TransactionError::StaleCoordinator { .. } => ErrorCode::TransactionCoordinatorFenced,
            TransactionError::Append(error) => self.code_of(replica, error),
        }
    }
}
