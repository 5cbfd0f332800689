//! The records inside a batch.

use std::borrow::Cow;

use ottla_protocol::wire::{Reader, WireError};
use ottla_protocol::{Offset, Timestamp};

use crate::{BatchError, BatchHeader};

/// One record. Its headers have been checked, but no broker needs their content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

impl Record<'_> {
    /// The type of a record from a control batch, which its key holds after a version.
    pub fn control_type(&self) -> Result<i16, WireError> {
        let mut key = Reader::new(self.key.ok_or(WireError::Null)?, false);
        key.i16()?;
        key.i16()
    }
}

/// A record's headers, each a key and a value.
#[derive(Debug)]
pub struct Headers<'a>(Reader<'a>);

impl<'a> Headers<'a> {
    /// Finds them in a record's encoding.
    fn of(record: &'a [u8]) -> Result<Self, WireError> {
        let mut reader = Reader::new(record, false);
        let (_size, _attributes, _time, _offset) =
            (reader.varint()?, reader.i8()?, reader.varlong()?, reader.varint()?);
        let (_key, _value, _count) = (sized(&mut reader)?, sized(&mut reader)?, reader.varint()?);
        Ok(Self(reader))
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        // They have been checked, so only the record's end can stop this.
        Some((sized(&mut self.0).ok()??, sized(&mut self.0).ok()?))
    }
}

/// The decompressed body of a batch.
#[derive(Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    body: Cow<'a, [u8]>,
}

impl<'a> Records<'a> {
    pub(crate) fn new(header: BatchHeader, body: Cow<'a, [u8]>) -> Self {
        Self { header, body }
    }

    /// Ends after the first error. Fewer or more records than the header counts are an error.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        self.with_bytes().map(|record| record.map(|(record, _)| record))
    }

    /// Like [`Self::iter`], for those who do need the headers.
    pub fn with_headers(&self) -> impl Iterator<Item = Result<(Record<'_>, Headers<'_>), BatchError>> {
        self.with_bytes().map(|record| record.and_then(|(record, bytes)| Ok((record, Headers::of(bytes)?))))
    }

    /// Each record with its encoding.
    #[inline]
    pub(crate) fn with_bytes(&self) -> impl Iterator<Item = Result<(Record<'_>, &[u8]), BatchError>> {
        let mut reader = Reader::new(&self.body, false);
        let mut left = Some(self.header.record_count);
        std::iter::from_fn(move || {
            let rest = reader.rest();
            let record = match left? {
                ..=0 if reader.rest().is_empty() => return None,
                ..=0 => Err(WireError::Invalid("bytes follow the batch's last record".into())),
                _ => read(&self.header, &mut reader),
            };
            left = left.filter(|_| record.is_ok()).map(|left| left - 1);
            Some(record.map(|record| (record, &rest[..rest.len() - reader.rest().len()])).map_err(BatchError::from))
        })
    }
}

#[inline]
fn sized<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, WireError> {
    usize::try_from(reader.varint()?).ok().map(|len| reader.take(len)).transpose()
}

#[inline]
fn read<'a>(header: &BatchHeader, batch: &mut Reader<'a>) -> Result<Record<'a>, WireError> {
    let mut reader = Reader::new(sized(batch)?.ok_or(WireError::Null)?, false);
    let _attributes = reader.i8()?;
    let created = Timestamp(header.base_timestamp.0.wrapping_add(reader.varlong()?));
    let record = Record {
        timestamp: header.log_append_time().unwrap_or(created),
        offset: Offset(header.base_offset.0.wrapping_add(reader.varint()?.into())),
        key: sized(&mut reader)?,
        value: sized(&mut reader)?,
    };
    for _ in 0..u32::try_from(reader.varint()?).map_err(|_| WireError::Null)? {
        sized(&mut reader)?.ok_or(WireError::Null)?;
        sized(&mut reader)?;
    }
    if reader.rest().is_empty() { Ok(record) } else { Err(WireError::Invalid("its length is not its size".into())) }
}
