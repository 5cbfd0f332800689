//! `partition.metadata`, which names the topic that a log belongs to.

use std::io;
use std::path::Path;

use ottla_protocol::TopicId;

use crate::Disk;

pub(crate) const FILE: &str = "partition.metadata";

/// `None` if the file is missing, or is not one that Kafka would accept.
pub(crate) fn parse(bytes: &[u8]) -> Option<TopicId> {
    let mut lines = str::from_utf8(bytes).ok()?.lines();
    lines.next().filter(|&version| version == "version: 0")?;
    lines.next()?.strip_prefix("topic_id: ")?.trim().parse().ok()
}

pub(crate) fn read(disk: &dyn Disk, dir: &Path) -> io::Result<Option<TopicId>> {
    Ok(disk.read_derived(&dir.join(FILE))?.and_then(|bytes| parse(&bytes)))
}

pub(crate) fn write(disk: &dyn Disk, dir: &Path, topic: TopicId) -> io::Result<()> {
    disk.replace(&dir.join(FILE), format!("version: 0\ntopic_id: {topic}").as_bytes())
}

/// Writes the file unless it names `topic` already, and returns whether it did.
pub(crate) fn restore(disk: &dyn Disk, dir: &Path, topic: TopicId) -> io::Result<bool> {
    if read(disk, dir)? == Some(topic) { Ok(false) } else { write(disk, dir, topic).map(|()| true) }
}
