//! The bytes in which classic consumers pass subscriptions and assignments to each other.

use bytes::{Bytes, BytesMut};
use ottla_metadata::MetadataImage;
use ottla_protocol::schema::Field;
use ottla_protocol::wire::{Reader, WireError, Writer};
use ottla_protocol::{PartitionId, schema};

use super::{Partitions, by_topic};

/// Later versions only add fields at the end.
const VERSION_MAX: i16 = 3;

schema! {
    pub(super) struct Subscription {
        topics: Vec<String>;
        user_data: Option<Bytes>;
        owned: Vec<NamedPartitions>, versions 1..;
        generation: i32 = -1, versions 2..;
        rack: Option<String>, versions 3..;
    }

    pub(super) struct Assignment {
        partitions: Vec<NamedPartitions>;
        user_data: Option<Bytes>;
    }

    pub(super) struct NamedPartitions {
        topic: String;
        indexes: Vec<i32>;
    }
}

pub(super) fn decode<T: Field>(bytes: &[u8]) -> Result<T, WireError> {
    let mut reader = Reader::new(bytes, false);
    let version = reader.i16()?;
    T::read(&mut reader, version)
}

/// Without those of topics that are gone.
pub(super) fn resolve(image: &MetadataImage, named: &[NamedPartitions]) -> Partitions {
    let known = named.iter().filter_map(|named| Some((image.topic_named(&named.topic)?.id, &named.indexes)));
    known.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index })).collect()
}

/// In the version of the member's `subscription`, which it is sure to read.
pub(super) fn encode_assignment(
    image: &MetadataImage,
    partitions: impl Iterator<Item = PartitionId>,
    subscription: &[u8],
) -> Bytes {
    let topics = by_topic(partitions)
        .filter_map(|(id, indexes)| Some(NamedPartitions { topic: image.topic(id)?.name.to_string(), indexes }));
    let version = Reader::new(subscription, false).i16().unwrap_or(0).clamp(0, VERSION_MAX);
    let mut out = BytesMut::new();
    let mut writer = Writer::new(&mut out, false);
    writer.i16(version);
    Assignment { partitions: topics.collect(), user_data: None }.write(&mut writer, version);
    out.freeze()
}
