//! Reads and checks a log's files from outside its node. Nothing here writes, locks or repairs.

mod files;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use ottla_protocol::Offset;
use ottla_records::{Batch, BatchError};

pub use self::files::verify_files;
use crate::index::{Entry, OffsetEntry, TimeEntry};
use crate::scan::{ScanError, Scanner};
use crate::{Disk, OsDisk, segment};

/// A file of batches: a segment, or a snapshot of the metadata log.
pub struct Segment {
    pub path: PathBuf,
    /// As it was found. What is appended later is not looked at.
    pub bytes: u64,
    /// What its name says, and the name of the segment after it.
    base: Option<Offset>,
    next_base: Option<Offset>,
}

#[derive(Default)]
pub struct Verdict {
    pub records: u64,
    /// The first in each file, since what follows damage cannot be trusted.
    pub findings: Vec<Finding>,
}

/// Damage in one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub file: PathBuf,
    pub position: u64,
    pub problem: String,
}

impl Finding {
    pub fn new(file: &Path, position: u64, problem: impl ToString) -> Self {
        Self { file: file.to_owned(), position, problem: problem.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at byte {}: {}", self.file.display(), self.position, self.problem)
    }
}

/// The file at `path`, or the segments of the partition or of the log directory there, in order.
pub fn segments(path: &Path) -> io::Result<Vec<Segment>> {
    if !fs::metadata(path)?.is_dir() {
        let is_batches = path.extension().is_some_and(|it| it == segment::EXTENSION || it == "checkpoint");
        return match is_batches {
            true => Ok(vec![Segment::at(path.to_owned())?]),
            false => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is neither a .log nor a .checkpoint file")),
        };
    }
    let mut all = segments_in(path)?;
    for entry in OsDisk.list(path)?.iter().filter(|entry| entry.is_dir && entry.name != "lost+found") {
        all.extend(segments_in(&path.join(&entry.name))?);
    }
    Ok(all)
}

fn segments_in(dir: &Path) -> io::Result<Vec<Segment>> {
    let names = OsDisk.list(dir)?.into_iter().filter(|it| segment::offset_in(&it.name, segment::EXTENSION).is_some());
    let mut all = names.map(|entry| Segment::at(dir.join(entry.name))).collect::<io::Result<Vec<_>>>()?;
    for later in 1..all.len() {
        all[later - 1].next_base = all[later].base;
    }
    Ok(all)
}

/// Why a walk has stopped early.
enum Stop {
    Io(io::Error),
    Damage(u64, String),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        match error.downcast() {
            Ok(ScanError::Damaged { position, cause }) => Self::Damage(position, cause.to_string()),
            Ok(ScanError::Io(error)) | Err(error) => Self::Io(error),
        }
    }
}

impl Segment {
    fn at(path: PathBuf) -> io::Result<Self> {
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let (base, bytes) = (segment::offset_in(name, segment::EXTENSION), fs::metadata(&path)?.len());
        Ok(Self { path, bytes, base, next_base: None })
    }

    /// Whether it could hold `offset`, or a later one.
    pub fn may_reach(&self, offset: Offset) -> bool {
        self.next_base.is_none_or(|next| next > offset)
    }

    /// Visits each batch with its position. One that is cut short or fails its checksum is an error.
    pub fn walk<E: From<io::Error>>(&self, mut visit: impl FnMut(u64, Batch<'_>) -> Result<(), E>) -> Result<(), E> {
        let file = OsDisk::open_to_read(&self.path)?;
        let mut scanner = Scanner::new(&file, 0..self.bytes);
        while let Some(header) = scanner.header().map_err(io::Error::from)? {
            visit(scanner.position(), scanner.batch(header).map_err(io::Error::from)?)?;
            scanner.skip(&header);
        }
        Ok(())
    }

    /// Tells `progress` the bytes of each batch that it has checked.
    pub fn verify(&self, progress: impl Fn(u64)) -> io::Result<Verdict> {
        let (base, mut verdict) = (self.base.unwrap_or_default(), Verdict::default());
        // Read first, so that on a running node they name nothing but what the file had, or has been given since.
        let (offsets, times) = (self.entries::<OffsetEntry>()?, self.entries::<TimeEntry>()?);
        let has_grown = fs::metadata(&self.path)?.len() > self.bytes;
        let (mut end, mut matched) = (base, 0);
        let walked = self.walk(|position, batch| {
            let header = batch.header;
            if header.base_offset < end || self.next_base.is_some_and(|next| header.end_offset() > next) {
                let (first, last) = (header.base_offset, header.last_offset());
                return Err(Stop::Damage(position, format!("offsets {first} to {last} are out of order")));
            }
            check_records(batch).map_err(|cause| Stop::Damage(position, cause.to_string()))?;
            // Kafka may give an entry the last offset of several batches that it appended at once.
            let points_here = |entry: &OffsetEntry| u64::from(entry.position) == position;
            matched += usize::from(
                offsets.get(matched).is_some_and(|it| points_here(it) && base + it.key() >= header.base_offset),
            );
            verdict.records += header.record_count as u64;
            end = header.end_offset();
            progress(header.size as u64);
            Ok(())
        });
        match walked {
            Err(Stop::Io(error)) => return Err(error),
            Err(Stop::Damage(position, problem)) => {
                verdict.findings.push(Finding { file: self.path.clone(), position, problem })
            }
            Ok(()) if has_grown => {}
            Ok(()) => {
                let astray = (matched < offsets.len()).then_some(matched);
                let astray = astray.or(offsets.iter().position(|entry| base + entry.key() >= end));
                verdict.findings.extend(self.finding::<OffsetEntry>(astray));
                let is_astray = |(at, entry): (usize, &TimeEntry)| {
                    base + entry.offset.into() >= end || at > 0 && entry.key() <= times[at - 1].key()
                };
                verdict.findings.extend(self.finding::<TimeEntry>(times.iter().enumerate().position(is_astray)));
            }
        }
        Ok(verdict)
    }

    /// An index that is missing is no damage, as a node builds it again. Nor are the zeros that Kafka reserves.
    fn entries<E: Entry>(&self) -> io::Result<Vec<E>> {
        let bytes = match fs::read(self.path.with_extension(E::EXTENSION)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        Ok(bytes.chunks_exact(E::BYTES).take_while(|entry| entry.iter().any(|&byte| byte != 0)).map(E::read).collect())
    }

    fn finding<E: Entry>(&self, entry: Option<usize>) -> Option<Finding> {
        let problem = "the entry does not fit its segment".to_owned();
        Some(Finding { file: self.path.with_extension(E::EXTENSION), position: (entry? * E::BYTES) as u64, problem })
    }
}

fn check_records(batch: Batch<'_>) -> Result<(), BatchError> {
    let mut next = batch.header.base_offset;
    batch.records()?.iter().try_for_each(|record| {
        let offset = record?.offset;
        let is_in_order = (next..batch.header.end_offset()).contains(&offset);
        next = offset + 1;
        if is_in_order { Ok(()) } else { Err(BatchError::Offsets) }
    })
}
