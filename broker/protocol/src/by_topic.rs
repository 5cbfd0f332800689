//! Lists of partitions, which the wire nests under their topics and we keep flat.

use std::sync::Arc;

use crate::TopicId;
use crate::wire::{Reader, WireError, Writer};

/// Far more than one broker leads. It bounds the memory that decoding a frame can take.
pub(crate) const PARTITIONS_MAX: usize = 250_000;
/// Produce and Fetch both name topics by id from this version on.
const IDS_SINCE: i16 = 13;

/// A topic as a request names it, and as the answer must.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

pub(crate) fn read<'a, T>(
    reader: &mut Reader<'a>,
    version: i16,
    mut partition: impl FnMut(&mut Reader<'a>, TopicKey) -> Result<T, WireError>,
) -> Result<Vec<T>, WireError> {
    let mut all = Vec::new();
    for _ in 0..reader.count()? {
        let topic = match version {
            IDS_SINCE.. => TopicKey::Id(TopicId(reader.uuid()?)),
            _ => TopicKey::Name(reader.string()?.into()),
        };
        let count = reader.count()?;
        if all.len() + count > PARTITIONS_MAX {
            return Err(WireError::Invalid(format!("a message may list at most {PARTITIONS_MAX} partitions")));
        }
        all.reserve(count);
        for _ in 0..count {
            all.push(partition(reader, topic.clone())?);
        }
        reader.skip_tags()?;
    }
    Ok(all)
}

/// Neighbours of the same topic share an entry. Each key must be of the kind that the version takes.
pub(crate) fn write<T>(
    writer: &mut Writer<'_>,
    all: &[T],
    topic: impl Fn(&T) -> &TopicKey,
    mut partition: impl FnMut(&mut Writer<'_>, &T),
) {
    let runs = || all.chunk_by(|a, b| topic(a) == topic(b));
    writer.count(runs().count());
    for run in runs() {
        match topic(&run[0]) {
            TopicKey::Id(id) => writer.uuid(id.0),
            TopicKey::Name(name) => writer.string(name),
        }
        writer.count(run.len());
        run.iter().for_each(|item| partition(writer, item));
        writer.tags(0);
    }
}
