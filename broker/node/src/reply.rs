//! A response on its way out: bytes, with ranges of files between them.

use bytes::{BufMut, Bytes, BytesMut};
use ottla_log::FileRange;

/// Below this, copying records costs less than the two system calls that sending them from the file takes.
const COPIED_RANGE_BYTES_MAX: usize = 16 << 10;
/// Bounds the memory that a consumer holds by not reading.
const COPIED_BYTES_MAX: usize = 1 << 20;

#[derive(Debug)]
pub enum Part {
    Bytes(Bytes),
    File(FileRange),
}

impl Part {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(range) => range.len,
        }
    }

    /// Fills `out` with its bytes from `from` on.
    pub(crate) fn read_at(&self, out: &mut [u8], from: usize) -> std::io::Result<()> {
        match self {
            Self::Bytes(bytes) => out.copy_from_slice(&bytes[from..from + out.len()]),
            Self::File(range) => range.file.read_at(out, range.position + from as u64)?,
        }
        Ok(())
    }

    pub(crate) fn memory(&self) -> usize {
        size_of::<Self>() + if let Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    bytes: Bytes,
    /// Each with the position in `bytes` before which it goes.
    files: Vec<(usize, FileRange)>,
}

impl From<Bytes> for Reply {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, files: Vec::new() }
    }
}

impl Reply {
    pub(crate) fn append_to(self, parts: &mut Vec<Part>) {
        let mut from = 0;
        for (at, file) in self.files {
            parts.extend([Part::Bytes(self.bytes.slice(from..at)), Part::File(file)]);
            from = at;
        }
        if from < self.bytes.len() {
            parts.push(Part::Bytes(if from == 0 { self.bytes } else { self.bytes.slice(from..) }));
        }
    }
}

/// Puts records into a response, each range in the cheaper way.
#[derive(Default)]
pub(crate) struct Splicer(Vec<(usize, FileRange)>);

impl Splicer {
    /// The room that these will take in the buffer.
    pub(crate) fn copied_bytes<'a>(ranges: impl Iterator<Item = &'a FileRange>) -> usize {
        ranges.map(|range| range.len).filter(|&len| len <= COPIED_RANGE_BYTES_MAX).sum::<usize>().min(COPIED_BYTES_MAX)
    }

    pub(crate) fn add(&mut self, out: &mut BytesMut, records: &FileRange) {
        let at = out.len();
        if records.len <= COPIED_RANGE_BYTES_MAX && at + records.len <= COPIED_BYTES_MAX {
            out.put_bytes(0, records.len);
            if records.file.read_cached_at(&mut out[at..], records.position).is_ok() {
                return;
            }
            out.truncate(at);
        }
        self.0.push((at, records.clone()));
    }

    pub(crate) fn spliced_bytes(&self) -> usize {
        self.0.iter().map(|(_, records)| records.len).sum()
    }

    pub(crate) fn finish(self, out: BytesMut) -> Reply {
        Reply { bytes: out.freeze(), files: self.0 }
    }
}
