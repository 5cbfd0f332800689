//! The primitive types of Kafka's messages, for the formats that we write by hand.
//!
//! A message version is either classic or flexible (KIP-482). Flexible versions count lengths in varints and end each
//! structure with tagged fields; [`Reader`] and [`Writer`] hide the difference.

use bytes::{BufMut, BytesMut};
use uuid::Uuid;

/// Bytes that are not what their format says.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the data ends too early")]
    Truncated,
    #[error("a varint is too long")]
    Varint,
    #[error("a field that must have a value is null")]
    Null,
    #[error("a string is not UTF-8")]
    Utf8,
    #[error("{0}")]
    Invalid(String),
}

/// Reads values off the front of a slice, borrowing where it can.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

macro_rules! read_fixed {
    ($($int:ident)*) => {$(
        #[inline]
        pub fn $int(&mut self) -> Result<$int, WireError> {
            self.fixed().map($int::from_be_bytes)
        }
    )*};
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], flexible: bool) -> Self {
        Self { rest: bytes, flexible }
    }

    /// What has not been read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    read_fixed!(i8 u8 i16 u16 i32 u32 i64 f64);

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(WireError::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        self.rest.split_off(..len).ok_or(WireError::Truncated)
    }

    pub fn bool(&mut self) -> Result<bool, WireError> {
        Ok(self.u8()? != 0)
    }

    #[inline]
    pub fn uuid(&mut self) -> Result<Uuid, WireError> {
        self.fixed().map(Uuid::from_bytes)
    }

    #[inline]
    fn base128(&mut self, bytes_max: u32) -> Result<u64, WireError> {
        let mut value = 0;
        for index in 0..bytes_max {
            let byte = self.u8()?;
            value |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(WireError::Varint)
    }

    #[inline]
    pub fn uvarint(&mut self) -> Result<u32, WireError> {
        self.base128(5)?.try_into().map_err(|_| WireError::Varint)
    }

    #[inline]
    pub fn varint(&mut self) -> Result<i32, WireError> {
        self.uvarint().map(|zigzag| (zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    #[inline]
    pub fn varlong(&mut self) -> Result<i64, WireError> {
        self.base128(10).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// The length of an array or of bytes. It is at most the bytes left, so a hostile one cannot make us loop.
    #[inline]
    pub fn nullable_count(&mut self) -> Result<Option<usize>, WireError> {
        let count = if self.flexible { self.uvarint()?.checked_sub(1) } else { self.i32()?.try_into().ok() };
        match count {
            Some(count) if count as usize > self.rest.len() => Err(WireError::Truncated),
            count => Ok(count.map(|count| count as usize)),
        }
    }

    #[inline]
    pub fn count(&mut self) -> Result<usize, WireError> {
        self.nullable_count()?.ok_or(WireError::Null)
    }

    #[inline]
    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, WireError> {
        self.nullable_count()?.map(|len| self.take(len)).transpose()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], WireError> {
        self.nullable_bytes()?.ok_or(WireError::Null)
    }

    pub fn nullable_string(&mut self) -> Result<Option<&'a str>, WireError> {
        let len = if self.flexible { self.nullable_count()? } else { self.i16()?.try_into().ok() };
        if len > Some(i16::MAX as usize) {
            return Err(WireError::Invalid(format!("a string is longer than {} bytes", i16::MAX)));
        }
        len.map(|len| str::from_utf8(self.take(len)?).map_err(|_| WireError::Utf8)).transpose()
    }

    pub fn string(&mut self) -> Result<&'a str, WireError> {
        self.nullable_string()?.ok_or(WireError::Null)
    }

    /// Ends a structure, handing each tagged field to `visit`.
    #[inline]
    pub fn tags(&mut self, mut visit: impl FnMut(u32, Self) -> Result<(), WireError>) -> Result<(), WireError> {
        if self.flexible {
            for _ in 0..self.uvarint()? {
                let (tag, len) = (self.uvarint()?, self.uvarint()?);
                visit(tag, Self::new(self.take(len as usize)?, true))?;
            }
        }
        Ok(())
    }

    /// Ends a structure whose tagged fields we do not need.
    #[inline]
    pub fn skip_tags(&mut self) -> Result<(), WireError> {
        self.tags(|_, _| Ok(()))
    }
}

/// Appends values to a buffer.
#[derive(Debug)]
pub struct Writer<'a> {
    out: &'a mut BytesMut,
    flexible: bool,
}

macro_rules! write_fixed {
    ($($int:ident)*) => {$(
        #[inline]
        pub fn $int(&mut self, value: $int) {
            self.raw(&value.to_be_bytes());
        }
    )*};
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut BytesMut, flexible: bool) -> Self {
        Self { out, flexible }
    }

    /// The buffer that is being written.
    #[inline]
    pub fn buffer(&mut self) -> &mut BytesMut {
        self.out
    }

    write_fixed!(i8 u8 i16 u16 i32 u32 i64 f64);

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    pub fn bool(&mut self, value: bool) {
        self.u8(value.into());
    }

    #[inline]
    pub fn uuid(&mut self, value: Uuid) {
        self.raw(value.as_bytes());
    }

    #[inline]
    fn base128(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.out.put_u8(value as u8 | 0x80);
            value >>= 7;
        }
        self.out.put_u8(value as u8);
    }

    #[inline]
    pub fn uvarint(&mut self, value: u32) {
        self.base128(value.into());
    }

    /// A zigzag varint or varlong: the two have the same bytes for the same value.
    #[inline]
    pub fn varint(&mut self, value: i64) {
        self.base128(((value << 1) ^ (value >> 63)) as u64);
    }

    #[inline]
    pub fn nullable_count(&mut self, count: Option<usize>) {
        let count = count.map_or(-1, |count| i32::try_from(count).expect("frames are under 2 GiB"));
        if self.flexible { self.uvarint((count + 1) as u32) } else { self.i32(count) }
    }

    #[inline]
    pub fn count(&mut self, count: usize) {
        self.nullable_count(Some(count));
    }

    pub fn nullable_bytes(&mut self, bytes: Option<&[u8]>) {
        self.nullable_count(bytes.map(<[u8]>::len));
        self.raw(bytes.unwrap_or_default());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.nullable_bytes(Some(bytes));
    }

    /// # Panics
    /// In a classic version, if the string is longer than `i16::MAX` bytes.
    pub fn nullable_string(&mut self, text: Option<&str>) {
        if self.flexible {
            self.nullable_count(text.map(str::len));
        } else {
            self.i16(text.map_or(-1, |text| text.len().try_into().expect("strings are bounded where they enter")));
        }
        self.raw(text.unwrap_or_default().as_bytes());
    }

    pub fn string(&mut self, text: &str) {
        self.nullable_string(Some(text));
    }

    /// Ends a structure. The caller then writes `count` fields with [`Self::tag`], in rising order.
    #[inline]
    pub fn tags(&mut self, count: u32) {
        if self.flexible {
            self.uvarint(count);
        }
    }

    /// One tagged field. Classic versions have none, so there it writes nothing.
    pub fn tag(&mut self, tag: u32, write: impl FnOnce(&mut Writer<'_>)) {
        if self.flexible {
            let mut field = BytesMut::new();
            write(&mut Writer::new(&mut field, true));
            self.uvarint(tag);
            self.uvarint(field.len() as u32);
            self.raw(&field);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn values_round_trip(flexible: bool, int: i32, long: i64, text: Option<String>, bytes: Vec<u8>) {
            let mut buffer = BytesMut::new();
            let mut writer = Writer::new(&mut buffer, flexible);
            writer.varint(int.into());
            writer.varint(long);
            writer.nullable_string(text.as_deref());
            writer.bytes(&bytes);
            let mut reader = Reader::new(&buffer, flexible);
            prop_assert_eq!(reader.varint(), Ok(int));
            prop_assert_eq!(reader.varlong(), Ok(long));
            prop_assert_eq!(reader.nullable_string(), Ok(text.as_deref()));
            prop_assert_eq!(reader.bytes(), Ok(&bytes[..]));
            prop_assert!(reader.rest().is_empty());
        }
    }

    #[test]
    fn a_count_beyond_the_bytes_left_is_refused() {
        assert_eq!(Reader::new(&[0x7f, 0xff, 0xff, 0xff, 0], false).count(), Err(WireError::Truncated));
    }
}
