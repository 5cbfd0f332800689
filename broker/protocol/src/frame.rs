//! Requests and responses as they travel: a size, a header and a body.

use bytes::{BufMut, Bytes, BytesMut};

use crate::metered::Metered;
use crate::wire::{Reader, WireError, Writer};
use crate::{ApiKey, Decodable, Encodable};

/// The bytes of the size that precedes each frame.
pub const SIZE_BYTES: usize = 4;

/// A request's header, less the client id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

/// A request frame, taken apart.
#[derive(Clone, Copy, Debug)]
pub struct RequestParts<'a> {
    pub header: Header,
    pub client_id: &'a str,
    pub body: &'a [u8],
}

impl<'a> RequestParts<'a> {
    /// Reads a frame that has lost its size.
    pub fn parse(frame: &'a [u8]) -> Result<Self, WireError> {
        // The client id is classic in every version, so that any server can read an ApiVersions header.
        let mut reader = Reader::new(frame, false);
        let key = reader.i16()?;
        let key = ApiKey::try_from(key).map_err(|()| WireError::Invalid(format!("unknown API key {key}")))?;
        let header = Header { key, version: reader.i16()?, correlation_id: reader.i32()? };
        let client_id = reader.nullable_string()?.unwrap_or_default();
        let mut reader = Reader::new(reader.rest(), header.is_flexible());
        reader.skip_tags()?;
        Ok(Self { header, client_id, body: reader.rest() })
    }
}

impl Header {
    pub fn is_flexible(self) -> bool {
        self.key.request_header_version(self.version) >= 2
    }

    fn response_is_flexible(self) -> bool {
        self.key.response_header_version(self.version) >= 1
    }

    /// Starts a request frame, to be ended by [`finish`] with the position that this returns.
    pub fn begin_request(self, client_id: &str, out: &mut BytesMut) -> usize {
        let start = begin(out);
        let mut writer = Writer::new(out, false);
        writer.i16(self.key as i16);
        writer.i16(self.version);
        writer.i32(self.correlation_id);
        writer.string(client_id);
        Writer::new(out, self.is_flexible()).tags(0);
        start
    }

    /// Starts the frame that answers this request, to be ended by [`finish`] with the position that this returns.
    pub fn begin_response(self, out: &mut BytesMut) -> usize {
        let start = begin(out);
        out.put_i32(self.correlation_id);
        Writer::new(out, self.response_is_flexible()).tags(0);
        start
    }

    /// The whole frame that answers this request.
    pub fn response(self, body: &impl Encodable) -> Result<Bytes, WireError> {
        let mut out = BytesMut::new();
        let start = self.begin_response(&mut out);
        encode(body, self.version, &mut out)?;
        finish(&mut out, start, 0);
        Ok(out.freeze())
    }

    /// The body of the answer to this request, from a frame that has lost its size.
    pub fn response_body(self, frame: &Bytes) -> Result<Bytes, WireError> {
        let mut reader = Reader::new(frame, self.response_is_flexible());
        let correlation_id = reader.i32()?;
        if correlation_id != self.correlation_id {
            return Err(WireError::Invalid(format!("response {correlation_id} to request {}", self.correlation_id)));
        }
        reader.skip_tags()?;
        Ok(frame.slice(frame.len() - reader.rest().len()..))
    }
}

fn begin(out: &mut BytesMut) -> usize {
    out.put_bytes(0, SIZE_BYTES);
    out.len() - SIZE_BYTES
}

/// Fills in the size of the frame at `start`. `elsewhere` counts its bytes that are sent from files.
pub fn finish(out: &mut BytesMut, start: usize, elsewhere: usize) {
    let size = i32::try_from(out.len() - start - SIZE_BYTES + elsewhere).expect("frames are under 2 GiB");
    out[start..start + SIZE_BYTES].copy_from_slice(&size.to_be_bytes());
}

pub fn encode(message: &impl Encodable, version: i16, out: &mut BytesMut) -> Result<(), WireError> {
    message.encode(out, version).map_err(|error| WireError::Invalid(format!("{error:#}")))
}

/// Strings and bytes in the result share `body`'s memory: copy what is kept.
pub fn decode<M: Decodable>(body: Bytes, version: i16) -> Result<M, WireError> {
    decode_within(body, version, usize::MAX)
}

/// Like [`decode`], for a message from a stranger, which may have only so many fields.
pub fn decode_within<M: Decodable>(body: Bytes, version: i16, fields_max: usize) -> Result<M, WireError> {
    let mut body = Metered { bytes: body, reads_left: fields_max };
    M::decode(&mut body, version).map_err(|error| match body.reads_left {
        0 => WireError::Invalid(format!("a message may have at most {fields_max} fields")),
        _ => WireError::Invalid(format!("{error:#}")),
    })
}
