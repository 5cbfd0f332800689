//! The records of a consumer group. Each sets or deletes one entry of it.

use std::collections::BTreeMap;

use bytes::Bytes;
use ottla_protocol::schema::Field;
use ottla_protocol::wire::{Reader, WireError, Writer};
use ottla_protocol::{PartitionId, Timestamp, TopicId, schema};

use super::holding::{Holding, Partitions, Progress};
use crate::records::{decode_value, encode_value};

/// Every value is flexible from its first version, which is the only one so far.
const VERSION: i16 = 0;

macro_rules! entries {
    ($($(#[$doc:meta])* $key_type:literal $variant:ident $([$name:ident: $string:ty])? => $value:ident;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Entry {
            $($(#[$doc])* $variant($($string,)? Option<$value>),)*
        }

        impl Entry {
            /// The group and its entry, or none if the key is not of a consumer group.
            pub(crate) fn decode(key_type: i16, key: &mut Reader<'_>, value: Option<&[u8]>) -> Result<Option<(String, Self)>, WireError> {
                Ok(match key_type {
                    $($key_type => Some((
                        key.string()?.to_owned(),
                        Self::$variant($(<$string>::from(key.string()?),)? value.map(|value| decode_value(value, VERSION)).transpose()?),
                    )),)*
                    _ => None,
                })
            }

            /// Writes the key, and returns the value.
            pub(crate) fn encode(&self, group: &str, key: &mut Writer<'_>) -> Option<Bytes> {
                match self {
                    $(Self::$variant($($name,)? value) => {
                        key.i16($key_type);
                        key.string(group);
                        $(key.string($name);)?
                        value.as_ref().map(|value| encode_value(value, VERSION, VERSION))
                    })*
                }
            }
        }
    };
}

entries! {
    3 Epoch => GroupEpoch;
    /// Kafka 4.0 kept the subscribed topics here. It is only ever deleted.
    4 Topics => Obsolete;
    5 Member[id: String] => Member;
    6 TargetEpoch => TargetEpoch;
    7 Target[id: String] => Target;
    8 Holding[id: String] => Holding;
    16 Pattern[pattern: String] => Matches;
}

schema! {
    pub struct GroupEpoch {
        epoch: i32;
        /// Of the subscribed topics and their sizes, to notice a change of those.
        topics_hash: i64, tag 0;
    }

    pub struct Member {
        instance_id: Option<String>;
        rack: Option<String>;
        client_id: String;
        client_host: String;
        topics: Vec<String>;
        /// Empty for none.
        pattern: Option<String> = Some(String::new());
        rebalance_timeout_ms: i32 = -1;
        assignor: Option<String>;
        classic: MaybeClassic, tag 0;
    }

    /// What a member that speaks the classic protocol needs for its group to turn classic again.
    pub struct Classic {
        session_timeout_ms: i32;
        protocols: Vec<Protocol>;
    }

    /// A way of assigning that a classic member offers, and what the assignor needs to know of the member for it.
    #[derive(Eq)]
    pub struct Protocol {
        name: String;
        metadata: Bytes;
    }

    /// The group epoch that the targets were worked out for.
    pub struct TargetEpoch {
        epoch: i32;
        at: Timestamp, tag 0;
    }

    struct StoredTarget {
        topics: Vec<StoredPartitions>;
    }

    struct StoredHolding {
        epoch: i32;
        previous_epoch: i32;
        state: i8;
        assigned: Vec<StoredPartitions>;
        revoking: Vec<StoredPartitions>;
    }

    struct StoredPartitions {
        topic: TopicId;
        partitions: Vec<i32>;
        /// The member epoch in which each was assigned (KIP-1251). A target has none.
        since: Option<Vec<i32>>, tag 0;
    }

    /// The topics that a regular expression matched in the metadata up to `offset`.
    pub struct Matches {
        topics: Vec<String>;
        offset: i64;
        at: Timestamp;
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MaybeClassic(pub Option<Classic>);

impl Field for MaybeClassic {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, WireError> {
        (reader.uvarint()? > 0).then(|| Classic::read(reader, version)).transpose().map(Self)
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        writer.uvarint(self.0.is_some().into());
        self.0.iter().for_each(|classic| classic.write(writer, version));
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Obsolete;

impl Field for Obsolete {
    fn read(_: &mut Reader<'_>, _: i16) -> Result<Self, WireError> {
        Ok(Self)
    }

    fn write(&self, writer: &mut Writer<'_>, _: i16) {
        writer.count(0);
        writer.tags(0);
    }
}

/// What a member is to end up with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target(pub Partitions);

impl Field for Target {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, WireError> {
        Ok(Self(unpack(StoredTarget::read(reader, version)?.topics, 0).into_keys().collect()))
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        StoredTarget { topics: pack(self.0.iter().map(|partition| (*partition, None))) }.write(writer, version);
    }
}

impl Field for Holding {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, WireError> {
        let StoredHolding { epoch, previous_epoch, state, assigned, revoking } = StoredHolding::read(reader, version)?;
        let progress = match state {
            0 => Progress::Stable,
            1 => Progress::Revoking,
            _ => Progress::Waiting,
        };
        Ok(Self {
            epoch,
            previous_epoch,
            progress,
            assigned: unpack(assigned, epoch),
            revoking: unpack(revoking, epoch),
        })
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        let [assigned, revoking] =
            [&self.assigned, &self.revoking].map(|held| pack(held.iter().map(|(id, since)| (*id, Some(*since)))));
        let Self { epoch, previous_epoch, progress, .. } = *self;
        StoredHolding { epoch, previous_epoch, state: progress as i8, assigned, revoking }.write(writer, version);
    }
}

fn pack(sorted: impl Iterator<Item = (PartitionId, Option<i32>)>) -> Vec<StoredPartitions> {
    let sorted: Vec<_> = sorted.collect();
    let topics = sorted.chunk_by(|(a, _), (b, _)| a.topic == b.topic).map(|run| StoredPartitions {
        topic: run[0].0.topic,
        partitions: run.iter().map(|(id, _)| id.index).collect(),
        since: run.iter().map(|(_, since)| *since).collect(),
    });
    topics.collect()
}

/// Records of before Kafka 4.3 do not say since when, which is then taken to be `epoch`.
fn unpack(topics: Vec<StoredPartitions>, epoch: i32) -> BTreeMap<PartitionId, i32> {
    let held = topics.into_iter().flat_map(|StoredPartitions { topic, partitions, since }| {
        let since = since.into_iter().flatten().chain(std::iter::repeat(epoch.max(0)));
        partitions.into_iter().map(move |index| PartitionId { topic, index }).zip(since)
    });
    held.collect()
}
