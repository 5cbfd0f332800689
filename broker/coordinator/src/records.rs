//! The records of `__consumer_offsets`. A key is a type and a body; a value is a version and a body, or null to delete.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_protocol::schema::Field;
use ottla_protocol::wire::{Reader, WireError, Writer};
use ottla_protocol::{LeaderEpoch, Timestamp, TopicId, TopicPartition, schema};

pub use crate::consumer::records::{Entry, Member};

/// The longest string that a key or a classic value can hold.
pub(crate) const STRING_BYTES_MAX: usize = i16::MAX as usize;

const LEGACY_OFFSET_KEY: i16 = 0;
const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
/// Both kinds of value turn flexible here. Later versions may only add tagged fields, so we can read those too.
const FLEXIBLE_VERSION: i16 = 4;
const GROUP_VERSION: i16 = 3;
/// The only version of an offset that has an expiry time.
const EXPIRING_OFFSET_VERSION: i16 = 1;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Offset { group: String, partition: TopicPartition, value: Option<CommittedOffset> },
    Group { group: String, value: Option<StoredGroup> },
    Consumer { group: String, entry: Entry },
}

schema! {
    pub struct CommittedOffset {
        /// Whatever the client said: it need not exist in the partition.
        offset: i64;
        leader_epoch: Option<LeaderEpoch>, versions 3..;
        metadata: String;
        committed_at: Timestamp;
        /// Set only by old clients, which chose their own retention.
        expires_at: Option<Timestamp>, versions 1..=1;
        topic_id: Option<TopicId>, versions 4.., tag 0;
    }

    /// A classic group as of its last assignment, or of becoming empty.
    pub struct StoredGroup {
        protocol_type: String;
        generation: i32;
        protocol: Option<String>;
        leader: Option<String>;
        state_since: Option<Timestamp>, versions 2..;
        members: Vec<StoredMember>;
    }

    pub struct StoredMember {
        id: String;
        instance_id: Option<String>, versions 3..;
        client_id: String;
        client_host: String;
        rebalance_timeout_ms: i32 = -1, versions 1..;
        session_timeout_ms: i32;
        subscription: Bytes;
        assignment: Bytes;
    }
}

impl Record {
    /// None for the record types of share and streams groups.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, WireError> {
        let mut key = Reader::new(key, false);
        Ok(match key.i16()? {
            LEGACY_OFFSET_KEY | OFFSET_KEY => Some(Self::Offset {
                group: key.string()?.to_owned(),
                partition: TopicPartition::new(key.string()?, key.i32()?),
                value: value.map(|value| decode_value(value, FLEXIBLE_VERSION)).transpose()?,
            }),
            GROUP_KEY => Some(Self::Group {
                group: key.string()?.to_owned(),
                value: value.map(|value| decode_value(value, FLEXIBLE_VERSION)).transpose()?,
            }),
            other => Entry::decode(other, &mut key, value)?.map(|(group, entry)| Self::Consumer { group, entry }),
        })
    }

    /// The key and the value.
    pub fn encode(&self) -> (Bytes, Option<Bytes>) {
        let mut key = BytesMut::new();
        let mut writer = Writer::new(&mut key, false);
        let value = match self {
            Self::Offset { group, partition, value } => {
                writer.i16(OFFSET_KEY);
                writer.string(group);
                writer.string(&partition.topic);
                writer.i32(partition.index);
                value.as_ref().map(|value| {
                    encode_value(
                        value,
                        value.expires_at.map_or(FLEXIBLE_VERSION, |_| EXPIRING_OFFSET_VERSION),
                        FLEXIBLE_VERSION,
                    )
                })
            }
            Self::Group { group, value } => {
                writer.i16(GROUP_KEY);
                writer.string(group);
                value.as_ref().map(|value| encode_value(value, GROUP_VERSION, FLEXIBLE_VERSION))
            }
            Self::Consumer { group, entry } => entry.encode(group, &mut writer),
        };
        (key.freeze(), value)
    }
}

pub(crate) fn to_millis(timeout: Duration) -> i32 {
    timeout.as_millis().try_into().unwrap_or(i32::MAX)
}

pub(crate) fn decode_value<T: Field>(bytes: &[u8], flexible_from: i16) -> Result<T, WireError> {
    let mut reader = Reader::new(bytes, false);
    let version = reader.i16()?;
    T::read(&mut Reader::new(reader.rest(), version >= flexible_from), version)
}

pub(crate) fn encode_value(value: &impl Field, version: i16, flexible_from: i16) -> Bytes {
    let mut out = BytesMut::new();
    let mut writer = Writer::new(&mut out, version >= flexible_from);
    writer.i16(version);
    value.write(&mut writer, version);
    out.freeze()
}
