//! Versioned structures, declared once and then read and written in any version: the records that Kafka stores.
//!
//! Whether a version is flexible is the business of the [`Reader`] or [`Writer`] that is handed in.

use bytes::Bytes;

use crate::wire::{Reader, WireError, Writer};
use crate::{
    BrokerEpoch, DirectoryId, IncarnationId, LeaderEpoch, NodeId, Offset, PartitionEpoch, ProducerEpoch, ProducerId,
    Timestamp, TopicId, Uuid,
};

/// A value that can be a field of a [`schema!`](crate::schema!) structure, as those structures themselves can.
pub trait Field: Sized {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, WireError>;
    fn write(&self, writer: &mut Writer<'_>, version: i16);
}

/// Declares structures with public fields that implement [`Field`] and `Default`.
///
/// A field is `name: Type`, then as needed `= default`, `, versions RANGE` and `, tag N`. `Option` makes a string,
/// bytes or an array nullable, and reads an id's -1 or zero as `None`. A field that a version lacks is not written,
/// and reads as its default. Unknown tags are skipped.
///
/// ```text
/// schema! {
///     pub struct OffsetCommitValue {
///         offset: Offset;
///         leader_epoch: Option<LeaderEpoch>, versions 3..;
///         expire_timestamp: i64 = -1, versions 1..=1;
///         topic_id: Option<TopicId>, versions 4.., tag 0;
///     }
/// }
/// ```
#[macro_export]
macro_rules! schema {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_attribute:meta])*
            $field:ident: $type:ty $(= $default:expr)? $(, versions $versions:expr)? $(, tag $tag:literal)?;
        )*}
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $name {
            $($(#[$field_attribute])* $visibility $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::schema!(@default $type $(, $default)?),)* }
            }
        }

        const _: () = assert!($crate::schema::rising(&[$($($tag,)?)*]), "tags must be declared in rising order");

        // Which of the variables are used depends on the fields.
        #[allow(unused_mut, unused_variables)]
        impl $crate::schema::Field for $name {
            fn read(reader: &mut $crate::wire::Reader<'_>, version: i16) -> Result<Self, $crate::wire::WireError> {
                let mut value = Self::default();
                $(if $crate::schema!(@tag $($tag)?).is_none() $(&& ($versions).contains(&version))? {
                    value.$field = $crate::schema::Field::read(reader, version)?;
                })*
                reader.tags(|tag, mut reader| {
                    $(if $crate::schema!(@tag $($tag)?) == Some(tag) $(&& ($versions).contains(&version))? {
                        value.$field = $crate::schema::Field::read(&mut reader, version)?;
                    })*
                    Ok(())
                })?;
                Ok(value)
            }

            fn write(&self, writer: &mut $crate::wire::Writer<'_>, version: i16) {
                $(if $crate::schema!(@tag $($tag)?).is_none() $(&& ($versions).contains(&version))? {
                    $crate::schema::Field::write(&self.$field, writer, version);
                })*
                // Each field's tag, if it has one and something to say.
                $(let $field = $crate::schema!(@tag $($tag)?).filter(|_| {
                    $(($versions).contains(&version) &&)? self.$field != $crate::schema!(@default $type $(, $default)?)
                });)*
                writer.tags(0 $(+ u32::from($field.is_some()))*);
                $(if let Some(tag) = $field {
                    writer.tag(tag, |writer| $crate::schema::Field::write(&self.$field, writer, version));
                })*
            }
        }
    )*};
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
    (@tag) => { None::<u32> };
    (@tag $tag:literal) => { Some::<u32>($tag) };
}

#[doc(hidden)]
pub const fn rising(tags: &[u32]) -> bool {
    match tags {
        [first, rest @ ..] if !rest.is_empty() => *first < rest[0] && rising(rest),
        _ => true,
    }
}

macro_rules! fields {
    ($($type:ty: |$reader:ident| $read:expr, |$value:ident, $writer:ident| $write:expr;)*) => {$(
        impl Field for $type {
            fn read($reader: &mut Reader<'_>, _: i16) -> Result<Self, WireError> {
                $read
            }

            fn write(&self, $writer: &mut Writer<'_>, _: i16) {
                let $value = self;
                $write
            }
        }
    )*};
}

macro_rules! primitives {
    ($($type:ident)*) => {
        fields! { $($type: |reader| reader.$type(), |value, writer| writer.$type(*value);)* }
    };
}

macro_rules! ids {
    ($($id:ident($wire:ident, $none:expr))*) => {
        fields! {$(
            $id: |reader| reader.$wire().map($id), |id, writer| writer.$wire(id.0);
            Option<$id>: |reader| reader.$wire().map($id::from_wire), |id, writer| writer.$wire(id.map_or($none, |id| id.0));
        )*}
    };
}

primitives!(bool i8 i16 u16 i32 i64 f64);

ids! {
    NodeId(i32, -1) LeaderEpoch(i32, -1) PartitionEpoch(i32, -1) ProducerEpoch(i16, -1)
    Offset(i64, -1) BrokerEpoch(i64, -1) ProducerId(i64, -1) Timestamp(i64, -1)
    TopicId(uuid, Uuid::nil()) DirectoryId(uuid, Uuid::nil()) IncarnationId(uuid, Uuid::nil())
}

fields! {
    Uuid: |reader| reader.uuid(), |id, writer| writer.uuid(*id);
    String: |reader| reader.string().map(str::to_owned), |text, writer| writer.string(text);
    Option<String>:
        |reader| Ok(reader.nullable_string()?.map(str::to_owned)),
        |text, writer| writer.nullable_string(text.as_deref());
    Bytes: |reader| reader.bytes().map(Bytes::copy_from_slice), |bytes, writer| writer.bytes(bytes);
    Option<Bytes>:
        |reader| Ok(reader.nullable_bytes()?.map(Bytes::copy_from_slice)),
        |bytes, writer| writer.nullable_bytes(bytes.as_deref());
}

impl<T: Field> Field for Vec<T> {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, WireError> {
        Option::read(reader, version)?.ok_or(WireError::Null)
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        writer.count(self.len());
        self.iter().for_each(|item| item.write(writer, version));
    }
}

impl<T: Field> Field for Option<Vec<T>> {
    fn read(reader: &mut Reader<'_>, version: i16) -> Result<Self, WireError> {
        reader.nullable_count()?.map(|count| (0..count).map(|_| T::read(reader, version)).collect()).transpose()
    }

    fn write(&self, writer: &mut Writer<'_>, version: i16) {
        match self {
            Some(items) => items.write(writer, version),
            None => writer.nullable_count(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;

    schema! {
        struct Sample {
            name: String;
            expiry: i16 = -1, versions 1..=1;
            leader: Option<NodeId>, versions 2.., tag 0;
            state: i8 = 7, tag 3;
        }
    }

    fn check(version: i16, bytes: &[u8], read_back: Sample) {
        let sample = Sample { name: "a".into(), expiry: 5, leader: Some(NodeId(9)), state: 7 };
        let flexible = version >= 2;
        let mut out = BytesMut::new();
        sample.write(&mut Writer::new(&mut out, flexible), version);
        assert_eq!(out, bytes);
        assert_eq!(Sample::read(&mut Reader::new(bytes, flexible), version), Ok(read_back));
    }

    #[test]
    fn each_version_holds_its_own_fields() {
        let named = || Sample { name: "a".into(), ..Sample::default() };
        check(0, &[0, 1, b'a'], named());
        check(1, &[0, 1, b'a', 0, 5], Sample { expiry: 5, ..named() });
        check(2, &[2, b'a', 1, 0, 4, 0, 0, 0, 9], Sample { leader: Some(NodeId(9)), ..named() });
    }

    #[test]
    fn unknown_tags_are_skipped() {
        let sample = Sample::read(&mut Reader::new(&[1, 2, 2, 1, 0xff, 3, 1, 4], true), 2);
        assert_eq!(sample, Ok(Sample { state: 4, ..Sample::default() }));
    }
}
