//! The control records that the quorum writes for itself.

use bytes::{Bytes, BytesMut};
use ottla_protocol::messages::{KRaftVersionRecord, LeaderChangeMessage, VotersRecord};
use ottla_protocol::messages::{leader_change_message, voters_record};
use ottla_protocol::wire::{Reader, WireError};
use ottla_protocol::{Address, Decodable, DirectoryId, Encodable, NodeId, Offset, Timestamp, frame, text};
use ottla_records::{Batch, BatchBuilder, BatchError, Record, ValidBatch};

use crate::{KRAFT_VERSIONS, Membership, ReplicaKey, SnapshotId, Voter, Voters};

const LEADER_CHANGE: i16 = 2;
pub(crate) const SNAPSHOT_HEADER: i16 = 3;
pub(crate) const SNAPSHOT_FOOTER: i16 = 4;
const KRAFT_VERSION: i16 = 5;
const VOTERS: i16 = 6;

/// A log, a snapshot or a leader's answer that cannot be right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Corrupt {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("a record is malformed: {0}")]
    Record(#[from] WireError),
    #[error("the batch at offset {base} does not follow a log that ends at {end}")]
    OutOfOrder { base: Offset, end: Offset },
    #[error("the data holds no whole batch of a known epoch")]
    NoBatch,
    #[error("kraft.version {0} is not supported")]
    KraftVersion(i16),
    #[error("a record lists no voters")]
    NoVoters,
    #[error("the leader's log parts from ours at offset {offset}, and ours is committed up to {committed}")]
    Divergence { offset: Offset, committed: Offset },
    #[error("the snapshot at offset {} is not ahead of our log", .0.offset)]
    StaleSnapshot(SnapshotId),
    #[error("the snapshot does not run from a header to a footer")]
    UnfinishedSnapshot,
}

impl Membership {
    /// The membership after `batch`, if that says anything about it.
    pub fn after(&self, batch: &Batch<'_>) -> Result<Option<Self>, Corrupt> {
        let mut changed = None;
        if batch.header.is_control() {
            for record in batch.records()?.iter() {
                let record = record?;
                match record.control_type()? {
                    KRAFT_VERSION => {
                        changed.get_or_insert_with(|| self.clone()).kraft_version = kraft_version(&record)?
                    }
                    VOTERS => changed.get_or_insert_with(|| self.clone()).voters = Some(voters(&record)?),
                    _ => {}
                }
            }
        }
        Ok(changed)
    }

    /// Static voters leave no trace in the log.
    pub(crate) fn record(&self, batch: &mut BatchBuilder) {
        if let Some(voters) = &self.voters {
            push(batch, KRAFT_VERSION, &KRaftVersionRecord::default().with_k_raft_version(self.kraft_version));
            push(batch, VOTERS, &voters_record(voters));
        }
    }
}

/// The first batch of an epoch.
pub(crate) fn leader_change(
    now: Timestamp,
    leader: NodeId,
    voters: &Voters,
    granting: &[NodeId],
    membership: Option<&Membership>,
) -> ValidBatch<'static> {
    let entry = |id: NodeId| leader_change_message::Voter::default().with_voter_id(id.0);
    let message = LeaderChangeMessage::default()
        .with_leader_id(leader.into())
        .with_voters(voters.iter().map(|voter| entry(voter.key.id)).collect())
        .with_granting_voters(granting.iter().copied().map(entry).collect());
    let mut batch = BatchBuilder::new(now);
    push(&mut batch, LEADER_CHANGE, &message);
    if let Some(membership) = membership {
        membership.record(&mut batch);
    }
    batch.finish()
}

/// A list of voters needs `kraft.version` 1, so the first one raises it from `kraft_version`.
pub(crate) fn voters_change(now: Timestamp, kraft_version: i16, voters: Voters) -> ValidBatch<'static> {
    let mut batch = BatchBuilder::new(now);
    match kraft_version {
        0 => Membership { kraft_version: 1, voters: Some(voters) }.record(&mut batch),
        _ => push(&mut batch, VOTERS, &voters_record(&voters)),
    }
    batch.finish()
}

/// Kafka writes version 0 of each of these.
pub(crate) fn push(batch: &mut BatchBuilder, control_type: i16, message: &impl Encodable) {
    let mut value = BytesMut::new();
    frame::encode(message, 0, &mut value).expect("only fields of version 0 are set");
    batch.push_control(control_type, &value);
}

/// Each of these values starts with its own version.
pub(crate) fn decode<M: Decodable>(record: &Record<'_>) -> Result<M, WireError> {
    let value = record.value.ok_or(WireError::Null)?;
    frame::decode(Bytes::copy_from_slice(value), Reader::new(value, false).i16()?)
}

fn kraft_version(record: &Record<'_>) -> Result<i16, Corrupt> {
    let level = decode::<KRaftVersionRecord>(record)?.k_raft_version;
    if KRAFT_VERSIONS.contains(&level) { Ok(level) } else { Err(Corrupt::KraftVersion(level)) }
}

fn voters(record: &Record<'_>) -> Result<Voters, Corrupt> {
    let voters = decode::<VotersRecord>(record)?.voters.into_iter().map(|voter| Voter {
        key: ReplicaKey { id: voter.voter_id.into(), directory: DirectoryId::from_wire(voter.voter_directory_id) },
        endpoints: voter.endpoints.iter().map(|at| (at.name.to_string(), Address::new(&*at.host, at.port))).collect(),
        kraft_versions: voter.k_raft_version_feature.min_supported_version
            ..=voter.k_raft_version_feature.max_supported_version,
    });
    Some(voters.collect::<Voters>()).filter(|voters| !voters.is_empty()).ok_or(Corrupt::NoVoters)
}

fn voters_record(voters: &Voters) -> VotersRecord {
    let entries = voters.iter().map(|voter| {
        let endpoints = voter.endpoints.iter().map(|(name, Address { host, port })| {
            voters_record::Endpoint::default().with_name(text(name)).with_host(text(host)).with_port(*port)
        });
        let levels = voters_record::KRaftVersionFeature::default()
            .with_min_supported_version(*voter.kraft_versions.start())
            .with_max_supported_version(*voter.kraft_versions.end());
        voters_record::Voter::default()
            .with_voter_id(voter.key.id.into())
            .with_voter_directory_id(voter.key.directory.unwrap_or_default().0)
            .with_endpoints(endpoints.collect())
            .with_k_raft_version_feature(levels)
    });
    VotersRecord::default().with_voters(entries.collect())
}
