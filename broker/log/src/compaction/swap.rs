//! Putting a compacted segment in the place of those it was made from, so that a crash leaves the old or the new.
//!
//! Its files are written with `.cleaned` after their names. Renaming its log to end in `.swap` decides the matter:
//! from then on recovery finishes the job, and until then it removes the files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use ottla_protocol::Offset;
use ottla_records::Batch;

use super::rules::Aborts;
use crate::scan::Scanner;
use crate::segment::{self, Segment};
use crate::{Aborted, Disk, File, LogConfig};

const CLEANED: &str = "cleaned";
const SWAP: &str = "swap";
const WRITE_BYTES: usize = 1 << 20;
/// Written out as it grows, a segment does not hold up the syncs of producers with one large sync of its own.
const WRITE_BACK_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub(crate) struct Swap {
    /// Of the new segment, and of the first that it replaces.
    pub(crate) base: Offset,
    others: Vec<Offset>,
    /// How many of its two renames the new `.log` file has had.
    rename_count: AtomicU8,
}

impl Swap {
    pub(super) fn of(bases: Vec<Offset>) -> Option<Self> {
        bases.split_first().map(|(&base, others)| Self { base, others: others.to_vec(), rename_count: 0.into() })
    }

    /// Of one segment for another.
    pub(crate) fn of_segment(base: Offset) -> Self {
        Self { base, others: Vec::new(), rename_count: 0.into() }
    }

    pub(super) fn replaced(&self) -> usize {
        1 + self.others.len()
    }

    fn log(&self, dir: &Path, stage: &str) -> PathBuf {
        segment::path(dir, self.base, segment::EXTENSION).with_added_extension(stage)
    }

    pub(crate) fn discard(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        Segment::empty(self.base)
            .paths(dir)
            .iter()
            .try_for_each(|path| disk.remove(&path.with_added_extension(CLEANED)))
    }

    /// After a resource error it may be called again, and resumes.
    pub(crate) fn run(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        if self.rename_count.load(Relaxed) == 0 {
            disk.rename(&self.log(dir, CLEANED), &self.log(dir, SWAP))?;
            self.rename_count.store(1, Relaxed);
        }
        disk.sync_dir(dir)?;
        if self.rename_count.load(Relaxed) == 1 { self.finish(disk, dir) } else { Ok(()) }
    }

    fn finish(&self, disk: &dyn Disk, dir: &Path) -> io::Result<()> {
        // From the front: a value must not outlast its tombstone, nor a transaction its marker.
        self.others.iter().flat_map(|&base| Segment::empty(base).paths(dir)).try_for_each(|path| disk.remove(&path))?;
        let [log, indexes @ ..] = Segment::empty(self.base).paths(dir);
        for index in indexes {
            match disk.rename(&index.with_added_extension(CLEANED), &index) {
                // An earlier try got this far.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                renamed => renamed?,
            }
        }
        disk.sync_dir(dir)?;
        disk.rename(&self.log(dir, SWAP), &log)?;
        self.rename_count.store(2, Relaxed);
        disk.sync_dir(dir)
    }
}

/// Leaves `dir` with no file of a cleaning. Returns whether it had any.
pub(crate) fn finish_interrupted_swaps(disk: &dyn Disk, dir: &Path, names: &[crate::DirEntry]) -> io::Result<bool> {
    let offsets = |extension| names.iter().filter_map(move |entry| segment::offset_in(&entry.name, extension));
    let staged = |stage| {
        names
            .iter()
            .map(|entry| dir.join(&entry.name))
            .filter(move |path| path.extension().is_some_and(|last| last == stage))
    };
    for base in offsets("log.swap") {
        let mut swap = Swap { base, others: Vec::new(), rename_count: 1.into() };
        let file = disk.open(&swap.log(dir, SWAP))?;
        // Old segments of which nothing was kept may lie beyond this. They do no harm until the next cleaning.
        let mut end = base;
        Scanner::new(&*file, 0..file.size()?).visit_whole_batches(|batch| end = batch.end_offset())?;
        swap.others.extend(offsets(segment::EXTENSION).filter(|&other| base < other && other < end));
        // Kafka gives its indexes the second name too.
        for index in staged(SWAP)
            .filter(|path| *path != swap.log(dir, SWAP) && path.file_prefix() == swap.log(dir, SWAP).file_prefix())
        {
            disk.rename(&index, &index.with_extension(CLEANED))?;
        }
        swap.finish(disk, dir)?;
    }
    staged(CLEANED).chain(staged(SWAP)).try_for_each(|path| disk.remove(&path))?;
    Ok(staged(CLEANED).chain(staged(SWAP)).next().is_some())
}

pub(super) fn check_space(required_bytes: u64, free_bytes: u64, free_bytes_min: u64) -> io::Result<()> {
    if required_bytes <= free_bytes.saturating_sub(free_bytes_min) {
        return Ok(());
    }
    let cause = format!(
        "a compacted segment needs {required_bytes} bytes, and {free_bytes_min} of the {free_bytes} free bytes are reserved"
    );
    Err(io::Error::new(io::ErrorKind::StorageFull, cause))
}

/// A compacted segment in the making.
#[derive(Debug)]
pub(crate) struct Draft {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    segment: Segment,
    file: Arc<dyn File>,
    config: LogConfig,
    /// The only source, until a batch differs from it. Nothing is written before that, so a segment that stays as it
    /// is needs no space.
    unchanged_source: Option<Arc<dyn File>>,
    unwritten: Vec<u8>,
    written: u64,
    written_back: u64,
    /// A write fails rather than leave less than this free.
    free_bytes_min: u64,
}

impl Draft {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        dir: &Path,
        swap: &Swap,
        config: LogConfig,
        free_bytes_min: u64,
    ) -> io::Result<Self> {
        swap.discard(&*disk, dir)?;
        Ok(Self {
            file: disk.open_or_create(&swap.log(dir, CLEANED))?,
            disk,
            dir: dir.to_owned(),
            segment: Segment::empty(swap.base),
            config,
            unchanged_source: None,
            unwritten: Vec::new(),
            written: 0,
            written_back: 0,
            free_bytes_min,
        })
    }

    /// Call this before the first batch, if there is only one source.
    pub(super) fn set_unchanged_source(&mut self, file: Arc<dyn File>) {
        self.unchanged_source = Some(file);
    }

    pub(super) fn is_unchanged(&self) -> bool {
        self.unchanged_source.is_some()
    }

    /// Call this before the first batch that is not the source's next. It copies those that were.
    pub(super) fn note_changed(&mut self) -> io::Result<()> {
        let Some(source) = self.unchanged_source.take() else { return Ok(()) };
        while self.written < self.segment.size {
            self.unwritten.resize(WRITE_BYTES.min((self.segment.size - self.written) as usize), 0);
            source.read_at(&mut self.unwritten, self.written)?;
            self.write()?;
        }
        Ok(())
    }

    pub(super) fn push_compacted(&mut self, batch: Batch<'_>, aborts: &Aborts) -> io::Result<()> {
        let header = &batch.header;
        // Listed without its marker, a transaction would seem to a consumer to take in the producer's later ones.
        if let Some(aborted) = aborts.find(header).filter(|_| header.is_control() && header.record_count > 0) {
            self.push_aborted(aborted);
        }
        self.push(batch)
    }

    pub(crate) fn push_aborted(&mut self, aborted: Aborted) {
        self.segment.aborted.push(aborted);
    }

    /// Returns the file with all batches so far, and its size.
    pub(crate) fn write_out(&mut self) -> io::Result<(Arc<dyn File>, u64)> {
        self.write().map(|()| (self.file.clone(), self.segment.size))
    }

    pub(crate) fn push(&mut self, batch: Batch<'_>) -> io::Result<()> {
        let header = &batch.header;
        // A delete horizon or another encoder can make a batch grow.
        if self.segment.size + header.size as u64 > i32::MAX as u64 {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "a compacted segment would pass 2 GiB"));
        }
        self.segment.note(header, &self.config);
        if !self.is_unchanged() {
            self.unwritten.extend_from_slice(batch.bytes);
        }
        if self.unwritten.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> io::Result<()> {
        // Producers and followers write meanwhile.
        check_space(self.unwritten.len() as u64, self.disk.space(&self.dir)?.free, self.free_bytes_min)?;
        self.file.write_at(&self.unwritten, self.written)?;
        self.written += self.unwritten.len() as u64;
        self.unwritten.clear();
        if self.written - self.written_back >= WRITE_BACK_BYTES {
            self.file.write_back(std::mem::replace(&mut self.written_back, self.written)..self.written)?;
        }
        Ok(())
    }

    /// Makes all its files durable, under their first names.
    pub(crate) fn finish(mut self) -> io::Result<Segment> {
        self.write()?;
        self.file.sync()?;
        self.segment.index_latest();
        let (disk, dir) = (&*self.disk, &self.dir);
        for update in self.segment.index_updates(dir).into_iter().flatten() {
            update.run_beside(disk, CLEANED)?;
        }
        disk.sync_dir(dir)?;
        Ok(Segment { synced: Some(self.segment.size), draft: Some(self.file), ..self.segment })
    }
}
