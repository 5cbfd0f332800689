//! The four codecs, in the framings that Kafka's clients use.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use crate::BatchError;

/// More than the largest request, so whatever could be sent uncompressed passes, and a bomb does not.
pub const DECOMPRESSED_BYTES_MAX: usize = 128 << 20;

/// Java's snappy stream: this magic and two version numbers, then blocks that each start with their length.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_BLOCK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// A codec and how hard it tries. Snappy and LZ4 have one level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    pub level: Option<i32>,
}

thread_local! {
    // Making a context costs more than decompressing a small batch.
    static ZSTD: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
}

impl Codec {
    pub(crate) fn from_id(id: i16) -> Result<Self, BatchError> {
        let all = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        all.into_iter().find(|&codec| codec as i16 == id).ok_or(BatchError::Codec(id))
    }

    /// Replaces the content of `plain`.
    pub(crate) fn decompress(self, body: &[u8], plain: &mut Vec<u8>) -> Result<(), BatchError> {
        plain.clear();
        let result = match self {
            Self::None => drain(body, plain),
            Self::Gzip => drain(flate2::bufread::MultiGzDecoder::new(body), plain),
            Self::Snappy => unsnap(body, plain),
            Self::Lz4 => drain(FrameDecoder::new(body), plain),
            Self::Zstd => ZSTD.with_borrow_mut(|context| {
                // An earlier batch may have failed in the middle of a frame.
                context.reset(zstd::zstd_safe::ResetDirective::SessionOnly).map_err(|_| io::ErrorKind::Other)?;
                drain(zstd::Decoder::with_context(body, context), plain)
            }),
        };
        result.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => BatchError::Expansion,
            _ => BatchError::Decompression(error.to_string()),
        })
    }
}

fn within_limit(len: usize) -> io::Result<usize> {
    if len <= DECOMPRESSED_BYTES_MAX { Ok(len) } else { Err(io::ErrorKind::FileTooLarge.into()) }
}

fn drain(decoder: impl Read, plain: &mut Vec<u8>) -> io::Result<()> {
    within_limit(decoder.take(DECOMPRESSED_BYTES_MAX as u64 + 1).read_to_end(plain)?).map(drop)
}

fn unsnap(body: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
    let mut add_block = |block: &[u8]| {
        let start = plain.len();
        let len = snap::raw::decompress_len(block)?;
        // The best that the format can do is 64 bytes from 3, so a larger claim need not be given memory.
        if len / 22 > block.len() {
            return Err(io::Error::other("a snappy block claims more than it can hold"));
        }
        plain.resize(within_limit(start + len)?, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
        Ok(())
    };
    // librdkafka sends one bare block.
    let Some(mut blocks) = body.strip_prefix(&XERIAL_HEADER[..8]).and_then(|rest| rest.get(8..)) else {
        return add_block(body);
    };
    while !blocks.is_empty() {
        let (len, rest) = blocks.split_first_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
        let block;
        (block, blocks) =
            rest.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        add_block(block)?;
    }
    Ok(())
}

impl Compression {
    /// Appends the compressed form of `plain` to `out`.
    pub(crate) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self.codec {
            Codec::None => out.write_all(plain),
            Codec::Gzip => {
                let level = self.level.and_then(|level| level.try_into().ok()).map(flate2::Compression::new);
                let mut encoder = flate2::write::GzEncoder::new(out, level.unwrap_or_default());
                encoder.write_all(plain)?;
                encoder.try_finish()
            }
            Codec::Snappy => {
                out.write_all(XERIAL_HEADER)?;
                let mut encoder = snap::raw::Encoder::new();
                plain.chunks(XERIAL_BLOCK_BYTES).try_for_each(|chunk| {
                    let block = encoder.compress_vec(chunk)?;
                    out.write_all(&(block.len() as u32).to_be_bytes())?;
                    out.write_all(&block)
                })
            }
            Codec::Lz4 => {
                // Java refuses linked blocks.
                let info = FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB);
                let mut encoder = FrameEncoder::with_frame_info(info, out);
                encoder.write_all(plain)?;
                Ok(encoder.try_finish()?)
            }
            Codec::Zstd => zstd::stream::copy_encode(plain, out, self.level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL)),
        }
    }
}
