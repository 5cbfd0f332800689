//! Checks a log's files against its manifest, and a log directory's own files.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use ottla_protocol::{Offset, TopicPartition};

use super::Finding;
use crate::epochs::{self, Epochs};
use crate::index::{Entry, Index};
use crate::journal::Replay;
use crate::log_dir::{CLEAN_STOP_FILE, JOURNAL_DIR};
use crate::manifest::{self, Manifest};
use crate::producers::{Producers, SNAPSHOT_EXTENSION};
use crate::progress::{self, CLEAN_OFFSETS_FILE, KAFKA_FILES, Progress};
use crate::segment::{self, Segment};
use crate::view::{Cursor, Expectation, View};
use crate::{Disk, File, LogDir, OsDisk, find_failed_segment, loss, topic_id};

/// The damage in the partition or log directory at `path` that reading each segment by itself does not show.
pub fn verify_files(path: &Path) -> io::Result<Vec<Finding>> {
    let (path, mut findings) = (std::path::absolute(path)?, Findings::default());
    let names = if path.is_dir() { OsDisk.list(&path)? } else { return Ok(Vec::new()) };
    let is_partition =
        names.iter().any(|it| it.name == topic_id::FILE || it.name.ends_with(segment::EXTENSION) && !it.is_dir);
    match path.parent().filter(|_| is_partition) {
        Some(log_dir) => findings.verify_partition(&Directory::read(log_dir)?, &path)?,
        None => {
            let directory = Directory::read(&path)?;
            findings.verify_checkpoints(&directory, &path)?;
            let open = |path: &Path| Ok(Arc::new(OsDisk::open_to_read(path)?) as Arc<dyn File>);
            if let Some(file) = Replay::read_with(&path.join(JOURNAL_DIR), open)?.get_damaged_file() {
                findings.add(file, 0, "an entry does not match its checksum");
            }
            for entry in names.iter().filter(|entry| entry.is_dir) {
                findings.verify_partition(&directory, &path.join(&entry.name))?;
            }
        }
    }
    Ok(findings.0)
}

fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some),
    }
}

struct Directory {
    has_checksums: bool,
    /// Only then do the files of one flush agree with each other.
    is_stopped: bool,
    clean_offsets: BTreeMap<TopicPartition, Offset>,
}

impl Directory {
    fn read(path: &Path) -> io::Result<Self> {
        let clean_offsets = read(&path.join(CLEAN_OFFSETS_FILE))?.and_then(|it| progress::parse_offsets(&it));
        Ok(Self {
            has_checksums: LogDir::has_current_checksums(path, read)?,
            is_stopped: path.join(CLEAN_STOP_FILE).exists(),
            clean_offsets: clean_offsets.unwrap_or_default(),
        })
    }
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, file: &Path, position: u64, problem: impl ToString) {
        self.0.push(Finding::new(file, position, problem));
    }

    /// Reports a file that `parse` rejects, or that is missing although it `is_required`.
    fn parse<T>(
        &mut self,
        path: &Path,
        is_required: bool,
        parse: impl FnOnce(&[u8]) -> Option<T>,
    ) -> io::Result<Option<T>> {
        let Some(bytes) = read(path)? else {
            is_required.then(|| self.add(path, 0, "the file is missing"));
            return Ok(None);
        };
        // Kafka creates its checkpoints empty, and so does a power cut a new manifest.
        let is_blank = bytes.is_empty() && !is_required;
        let parsed = parse(&bytes);
        (parsed.is_none() && !is_blank).then(|| self.add(path, 0, "its format or checksum is wrong"));
        Ok(parsed)
    }

    fn verify_checkpoints(&mut self, directory: &Directory, path: &Path) -> io::Result<()> {
        let is_required = directory.has_checksums && directory.is_stopped;
        let own = self.parse(&path.join(progress::FILE), is_required, Progress::parse_file)?;
        let own = own.filter(|_| directory.has_checksums);
        self.parse(&path.join(CLEAN_OFFSETS_FILE), false, progress::parse_offsets)?;
        for (file, get_offset) in KAFKA_FILES {
            let offsets = self.parse(&path.join(file), is_required, progress::parse_offsets)?;
            let expected = own.as_ref().map(|own| own.iter().map(|it| (it.name.clone(), get_offset(it))).collect());
            if is_required && offsets.zip(expected).is_some_and(|(offsets, expected)| offsets != expected) {
                self.add(&path.join(file), 0, format_args!("it differs from {}", progress::FILE));
            }
        }
        for dir in own.iter().flatten().map(|it| path.join(it.name.to_string())).filter(|dir| !dir.exists()) {
            self.add(&dir, 0, "the partition is missing");
        }
        Ok(())
    }

    fn verify_partition(&mut self, directory: &Directory, dir: &Path) -> io::Result<()> {
        let name = dir.file_name().and_then(|name| LogDir::partition_named(name.to_str()?));
        let Some((name, _)) = name else { return Ok(()) };
        let entries = OsDisk.list(dir)?;
        let list = |extension| entries.iter().filter_map(move |entry| segment::offset_in(&entry.name, extension));
        let is_flushed = directory.has_checksums && directory.is_stopped;
        let manifest = self.parse(&dir.join(manifest::FILE), is_flushed, |bytes| Manifest::decode(bytes).ok())?;
        let manifest = manifest.filter(|_| directory.has_checksums);
        let topic = self.parse(&dir.join(topic_id::FILE), true, topic_id::parse)?;
        if topic.zip(manifest.as_ref()).is_some_and(|(topic, manifest)| topic != manifest.topic) {
            self.add(&dir.join(topic_id::FILE), 0, "the topic id has changed");
        }
        let has_epochs = manifest.as_ref().is_some_and(|manifest| !manifest.epochs.starts().is_empty());
        let epochs = self.parse(&dir.join(epochs::FILE), has_epochs, Epochs::parse)?;
        if is_flushed && epochs.as_ref().zip(manifest.as_ref()).is_some_and(|(epochs, it)| *epochs != it.epochs) {
            self.add(&dir.join(epochs::FILE), 0, "the leader epochs have changed");
        }
        for offset in list(SNAPSHOT_EXTENSION) {
            let path = segment::path(dir, offset, SNAPSHOT_EXTENSION);
            self.parse(&path, directory.is_stopped, |bytes| Producers::from_snapshot(bytes).ok())?;
        }
        if dir.join(loss::FILE).exists() {
            self.add(&dir.join(loss::FILE), 0, "the log is known to be incomplete");
        }
        if let Some(Manifest { segments, end, epochs, .. }) = &manifest {
            let ends = segments[1..].iter().map(|next| next.base).chain([*end]);
            return segments
                .iter()
                .zip(ends)
                .try_for_each(|(it, end)| self.verify_listed_segment(dir, it, end, epochs));
        }
        let is_compacted = directory.clean_offsets.contains_key(&name);
        let bases: Vec<_> = list(segment::EXTENSION).collect();
        for (index, &base) in bases.iter().enumerate() {
            let (path, next) = (segment::path(dir, base, segment::EXTENSION), bases.get(index + 1).copied());
            let size = fs::metadata(&path)?.len();
            let (offsets, expectation) = (base..next.unwrap_or(Offset(i64::MAX)), Expectation::IN_ORDER);
            let view = View {
                disk: Arc::new(OsDisk),
                path,
                file: None,
                size,
                offsets,
                expectation,
                expects_last_offset: next.is_some() && !is_compacted,
            };
            self.scan_headers(&view, epochs.as_ref().filter(|_| directory.is_stopped))?;
        }
        Ok(())
    }

    fn verify_listed_segment(&mut self, dir: &Path, segment: &Segment, end: Offset, epochs: &Epochs) -> io::Result<()> {
        let path = segment.path(dir);
        if segment.size == 0 {
            return Ok(());
        }
        self.verify_index(&path, &segment.offsets)?;
        self.verify_index(&path, &segment.times)?;
        self.verify_index(&path, &segment.aborted)?;
        if !path.exists() {
            self.add(&path, 0, format_args!("the file is missing, with offsets {}..{end}", segment.base));
            return Ok(());
        }
        let expectation = match segment.gaps.clone() {
            Some(gaps) => Expectation::Recorded { gaps, epochs: epochs.clone() },
            None => Expectation::IN_ORDER,
        };
        let (disk, size, offsets) = (Arc::new(OsDisk), segment.size, segment.base..end);
        self.scan_headers(
            &View { disk, path, file: None, size, offsets, expectation, expects_last_offset: false },
            None,
        )
    }

    fn verify_index<E: Entry>(&mut self, segment: &Path, index: &Index<E>) -> io::Result<()> {
        let (path, file) = (segment.with_extension(E::EXTENSION), index.get_file());
        let has_entries = |bytes: &[u8]| bytes.get(..index.bytes()).filter(|it| file.matches(it)).map(drop);
        self.parse(&path, file.entry_count > 0, has_entries).map(drop)
    }

    /// Checks the offset and leader epoch of each batch, and that `epochs` agrees if it is given.
    fn scan_headers(&mut self, view: &View, epochs: Option<&Epochs>) -> io::Result<()> {
        let file = OsDisk::open_to_read(&view.path)?;
        let mut scanner = view.resume(&file, Cursor::at_start(view.offsets.start))?;
        let is_known = |offset| epochs.is_some_and(|epochs| epochs.at(offset).is_some());
        match scanner.seek(|batch| is_known(batch.last_offset()) && !epochs.is_some_and(|it| it.agrees_with(batch))) {
            Ok(None) => {}
            Ok(Some(batch)) => {
                let problem = format!("offset {} is of leader epoch {}", batch.base_offset, batch.leader_epoch);
                self.add(&view.path.with_file_name(epochs::FILE), 0, problem);
            }
            Err(error) if find_failed_segment(&error).is_some() => self.add(&view.path, scanner.position(), error),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
