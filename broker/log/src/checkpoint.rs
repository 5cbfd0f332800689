//! Kafka's checkpoint files: a version, a count, and that many lines. Ours add a last line with their CRC32C.

use std::fmt::{Display, Write};
use std::io;
use std::path::Path;

use ottla_protocol::Offset;

use crate::Disk;

/// Eight hexadecimal digits and a newline.
const CHECKSUM_LINE_BYTES: usize = 9;

pub(crate) fn render(entries: impl ExactSizeIterator<Item = impl Display>) -> Vec<u8> {
    let mut text = format!("0\n{}\n", entries.len());
    for entry in entries {
        writeln!(text, "{entry}").expect("a string takes any text");
    }
    text.into_bytes()
}

pub(crate) fn render_checksummed(entries: impl ExactSizeIterator<Item = impl Display>) -> Vec<u8> {
    let mut bytes = render(entries);
    bytes.extend(render_checksum(&bytes).into_bytes());
    bytes
}

fn render_checksum(bytes: &[u8]) -> String {
    format!("{:08x}\n", crc32c::crc32c(bytes))
}

/// `None` if the file is damaged.
pub(crate) fn parse<T>(bytes: &[u8], entry: impl Fn(&[&str]) -> Option<T>) -> Option<Vec<T>> {
    // Without its newline, the last number may have been cut short.
    let mut lines = str::from_utf8(bytes).ok().filter(|text| text.ends_with('\n'))?.lines();
    lines.next().filter(|&version| version == "0")?;
    let count: usize = lines.next()?.parse().ok()?;
    let entries: Option<Vec<T>> = lines.map(|line| entry(&line.split_whitespace().collect::<Vec<_>>())).collect();
    entries.filter(|entries| entries.len() == count)
}

pub(crate) fn parse_checksummed<T>(bytes: &[u8], entry: impl Fn(&[&str]) -> Option<T>) -> Option<Vec<T>> {
    let (content, checksum) = bytes.split_at(bytes.len().checked_sub(CHECKSUM_LINE_BYTES)?);
    parse(content, entry).filter(|_| checksum == render_checksum(content).as_bytes())
}

pub(crate) fn parse_offsets<const N: usize>(fields: &[&str]) -> Option<[Offset; N]> {
    let offsets: Option<Vec<_>> = fields.iter().map(|field| Offset::from_wire(field.parse().ok()?)).collect();
    offsets?.try_into().ok()
}

/// `None` if the file is missing, or if `parse` rejects it.
pub(crate) fn read<T>(disk: &dyn Disk, path: &Path, parse: impl FnOnce(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
    let Some(bytes) = disk.read_derived(path)?.filter(|bytes| !bytes.is_empty()) else { return Ok(None) };
    let entries = parse(&bytes);
    if entries.is_none() {
        tracing::warn!(path = %path.display(), "ignoring a damaged checkpoint file");
    }
    Ok(entries)
}
