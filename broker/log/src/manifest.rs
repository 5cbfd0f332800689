//! The manifest: what a log's files held at its last flush, with the checksums that Kafka's formats lack.
//!
//! Kafka ignores the file. A log that has none is opened on the evidence of its other files, and its segments stay
//! unverified until each has been read once. So any change that the manifest cannot describe in advance, such as a
//! truncation or a compaction, removes it first.
//!
//! | Part | Fields, big-endian |
//! |---|---|
//! | Header | format version, CRC32C of all that follows, topic id, log end offset, first unproven offset or -1 |
//! | Each leader epoch | epoch, start offset |
//! | Each segment | base offset, end offset, size, first timestamp, largest timestamp with its offset, whether it is suspect, its gap spans if known, and for each index: entry count, CRC32C if known, its value after each block, last entry |

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::BytesMut;
use ottla_protocol::wire::{Reader, WireError, Writer};
use ottla_protocol::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::epochs::Epochs;
use crate::gaps::{GapSpan, Gaps};
use crate::index::{Entry, Index, IndexFile};
use crate::segment::Segment;
use crate::{Disk, Log};

pub(crate) const FILE: &str = "ottla.manifest";
const FORMAT_VERSION: i16 = 1;
/// The checksum covers everything from this position.
const CHECKSUM_END: usize = 6;

#[derive(Debug)]
pub(crate) struct Manifest {
    pub(crate) checksum: u32,
    pub(crate) topic: TopicId,
    pub(crate) end: Offset,
    pub(crate) first_unproven: Option<Offset>,
    pub(crate) epochs: Epochs,
    /// Never empty.
    pub(crate) segments: Vec<Segment>,
}

/// A manifest that a flush is about to write.
#[derive(Debug)]
pub(crate) struct EncodedManifest {
    pub(crate) description: WrittenManifest,
    pub(crate) bytes: Vec<u8>,
}

impl Manifest {
    /// `None` if the file is missing or damaged.
    pub(crate) fn read(disk: &dyn Disk, dir: &Path) -> io::Result<Option<Self>> {
        Ok(disk.read_derived(&dir.join(FILE))?.and_then(|bytes| Self::decode(&bytes).ok()))
    }

    /// Durable on return.
    pub(crate) fn remove(disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        disk.remove(&dir.join(FILE))?;
        disk.sync_dir(dir)
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, WireError> {
        let reader = &mut Reader::new(bytes, false);
        let (version, checksum) = (reader.i16()?, reader.u32()?);
        if (version, checksum) != (FORMAT_VERSION, crc32c::crc32c(reader.rest())) {
            return Err(WireError::Invalid("its format version or checksum is wrong".into()));
        }
        let (topic, end) = (TopicId(reader.uuid()?), Offset(reader.i64()?));
        let first_unproven = Offset::from_wire(reader.i64()?);
        let epochs = read_array(reader, |reader| Ok((LeaderEpoch(reader.i32()?), Offset(reader.i64()?))))?;
        let segments = read_array(reader, read_segment)?;
        if segments.is_empty() {
            return Err(WireError::Invalid("it lists no segment".into()));
        }
        Ok(Self { checksum, topic, end, first_unproven, epochs: Epochs::from_starts(epochs), segments })
    }
}

/// What the manifest on disk was written for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WrittenManifest {
    pub(crate) checksum: u32,
    bytes: u64,
    log_bytes: u64,
    first_base: Offset,
}

impl Log {
    pub(crate) fn describe_manifest(&self, checksum: u32, bytes: usize) -> WrittenManifest {
        WrittenManifest { checksum, bytes: bytes as u64, log_bytes: self.size(), first_base: self.segments[0].base }
    }

    /// A follower of a compacted log flushes after every fetch, and the manifest grows with the gaps. So a large one is
    /// left outdated until enough has been appended to pay for it. A crash meanwhile only discards it.
    pub(crate) fn may_skip_manifest(&self) -> bool {
        const SKIPPED_BYTES_MIN: u64 = 64 << 10;
        const APPENDED_BYTES_PER_BYTE: u64 = 64;
        self.has_unflushed_gap()
            && self.manifest.is_some_and(|it| {
                it.bytes >= SKIPPED_BYTES_MIN
                    && it.first_base == self.segments[0].base
                    && (it.log_bytes..it.log_bytes + it.bytes * APPENDED_BYTES_PER_BYTE).contains(&self.size())
            })
    }

    /// Describes the files as they will be once all pending index entries are written.
    pub(crate) fn encode_manifest(&self) -> EncodedManifest {
        let mut bytes = BytesMut::new();
        let out = &mut Writer::new(&mut bytes, false);
        out.i16(FORMAT_VERSION);
        out.u32(0);
        out.uuid(self.topic.0);
        out.i64(self.end.0);
        out.i64(Offset::to_wire(self.first_unproven));
        out.count(self.epochs.starts().len());
        for (epoch, start) in self.epochs.starts() {
            out.i32(epoch.0);
            out.i64(start.0);
        }
        out.count(self.segments.len());
        self.segments.iter().for_each(|segment| write_segment(out, segment));
        let checksum = crc32c::crc32c(&bytes[CHECKSUM_END..]);
        bytes[2..CHECKSUM_END].copy_from_slice(&checksum.to_be_bytes());
        EncodedManifest { description: self.describe_manifest(checksum, bytes.len()), bytes: bytes.into() }
    }
}

fn write_segment(out: &mut Writer<'_>, segment: &Segment) {
    out.i64(segment.base.0);
    out.i64(segment.end.0);
    out.i64(segment.size as i64);
    out.i64(Timestamp::to_wire(segment.began));
    write_optional(out, segment.latest, write_entry);
    out.bool(segment.is_suspect);
    write_optional(out, segment.gaps.as_ref(), |out, gaps| {
        out.count(gaps.spans().len());
        for span in gaps.spans() {
            [span.first_position, span.last_position, span.checksum].into_iter().for_each(|field| out.u32(field));
        }
    });
    write_index(out, &segment.offsets);
    write_index(out, &segment.times);
    write_index(out, &segment.aborted);
}

fn read_segment(reader: &mut Reader<'_>) -> Result<Segment, WireError> {
    let read_span = |reader: &mut Reader<'_>| {
        Ok(GapSpan { first_position: reader.u32()?, last_position: reader.u32()?, checksum: reader.u32()? })
    };
    let (base, end, size) = (Offset(reader.i64()?), Offset(reader.i64()?), reader.i64()? as u64);
    Ok(Segment {
        end,
        size,
        synced: Some(size),
        began: Timestamp::from_wire(reader.i64()?),
        latest: read_optional(reader, read_entry)?,
        is_suspect: reader.bool()?,
        gaps: read_optional(reader, |reader| read_array(reader, read_span))?.map(Gaps::from_spans),
        offsets: read_index(reader)?,
        times: read_index(reader)?,
        aborted: read_index(reader)?,
        ..Segment::empty(base)
    })
}

fn write_index<E: Entry>(out: &mut Writer<'_>, index: &Index<E>) {
    let file = index.get_flushed_file();
    out.u32(file.entry_count as u32);
    write_optional(out, file.checksum, |out, checksum| out.u32(checksum));
    out.count(file.get_block_checksums().len());
    file.get_block_checksums().iter().for_each(|&checksum| out.u32(checksum));
    write_optional(out, index.last(), write_entry);
}

fn read_index<E: Entry>(reader: &mut Reader<'_>) -> Result<Index<E>, WireError> {
    let (entry_count, checksum) = (reader.u32()? as usize, read_optional(reader, |reader| reader.u32())?);
    let block_checksums = Some(read_array(reader, |reader| reader.u32())?).filter(|it| !it.is_empty()).map(Arc::new);
    let file = IndexFile { entry_count, checksum, block_checksums };
    Ok(Index::from_file(file, read_optional(reader, read_entry)?))
}

fn write_entry<E: Entry>(out: &mut Writer<'_>, entry: E) {
    out.raw(&E::encode(&[entry]));
}

fn read_entry<E: Entry>(reader: &mut Reader<'_>) -> Result<E, WireError> {
    reader.take(E::BYTES).map(E::read)
}

fn write_optional<T>(out: &mut Writer<'_>, value: Option<T>, write: impl FnOnce(&mut Writer<'_>, T)) {
    out.bool(value.is_some());
    if let Some(value) = value {
        write(out, value);
    }
}

fn read_optional<T>(
    reader: &mut Reader<'_>,
    read: impl FnOnce(&mut Reader<'_>) -> Result<T, WireError>,
) -> Result<Option<T>, WireError> {
    reader.bool()?.then(|| read(reader)).transpose()
}

fn read_array<T>(
    reader: &mut Reader<'_>,
    read: impl Fn(&mut Reader<'_>) -> Result<T, WireError>,
) -> Result<Vec<T>, WireError> {
    (0..reader.count()?).map(|_| read(reader)).collect()
}
