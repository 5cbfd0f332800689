//! Compaction: of the committed records with one key, only the newest stays.
//!
//! A [`Cleaning`] first reads the dirty part of the log for the newest offset of each key, and then rewrites the log
//! from its start, a run of segments at a time. The log takes each new segment in at once, and reads it through its
//! open file until the next flush has given it its name.

mod keys;
mod rules;
mod schedule;
mod swap;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use ottla_protocol::{Offset, Timestamp};
use ottla_records::Batch;

use self::keys::Keys;
use self::rules::{Aborts, Rules, Verdict};
pub use self::schedule::Compaction;
use self::swap::check_space;
pub(crate) use self::swap::{Draft, Swap, finish_interrupted_swaps};
use crate::index::{Floor, OffsetEntry};
use crate::read::Layout;
use crate::segment::Segment;
use crate::view::View;
use crate::{AbortedSearch, Disk, Log, LogConfig};

/// How far a log has been compacted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cleaned {
    /// No key occurs twice below this.
    pub(crate) below: Offset,
    /// When the last of the tombstones and spent markers that the latest cleaning kept may go.
    horizon: Option<Timestamp>,
}

/// A closed segment, and the offsets that it spans.
#[derive(Debug)]
struct Source {
    view: View,
    offsets: Range<Offset>,
    /// Where its dirty part starts.
    dirty: Floor<OffsetEntry>,
    size: u64,
    index_bytes: usize,
}

/// One pass over a log. Call [`Self::run`] without the log and [`Log::advance_cleaning`] with it, in turns, until
/// the first returns false. Anything may happen to the log meanwhile, but for another cleaning.
#[derive(Debug)]
#[must_use]
pub struct Cleaning {
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    config: LogConfig,
    layout: Layout,
    /// What is left to rewrite.
    sources: VecDeque<Source>,
    aborted: Option<AbortedSearch>,
    rules: Rules,
    stage: Stage,
    reserve_bytes: u64,
}

#[derive(Debug)]
enum Stage {
    /// The index of the source to read next.
    Reading(usize),
    Rewriting,
    /// A new segment waits for the log to take it in.
    Rewritten(Box<Segment>, Swap),
    /// All is rewritten, and the log has yet to hear of it.
    Finishing,
    /// It may have left a segment that the log could not use.
    Over(Option<Swap>),
}

impl Cleaning {
    /// Works through at most a segment's worth of the log. A failure ends the cleaning, and leaves the log unharmed.
    pub fn run(&mut self) -> io::Result<bool> {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Over(None)) {
            Stage::Reading(index) => self.layout.clone().vouch_for(self.read(index))?,
            Stage::Rewriting => self.rewrite()?,
            Stage::Rewritten(_, unused) | Stage::Over(Some(unused)) => {
                return unused.discard(&*self.disk, &self.dir).map(|()| false);
            }
            Stage::Finishing | Stage::Over(None) => return Ok(false),
        };
        Ok(true)
    }

    /// Sets the free space below which the disk refuses producers. [`Self::run`] fails with
    /// [`io::ErrorKind::StorageFull`] rather than use more than half of that.
    pub fn set_reserve(&mut self, reserve_bytes: u64) {
        self.reserve_bytes = reserve_bytes;
    }

    /// Ends it early, and removes what the log has not taken in.
    pub fn abandon(self) -> io::Result<()> {
        match self.stage {
            Stage::Rewritten(_, unused) | Stage::Over(Some(unused)) => unused.discard(&*self.disk, &self.dir),
            _ => Ok(()),
        }
    }

    fn aborts(&self, source: &Source) -> io::Result<Aborts> {
        let aborted = self.aborted.as_ref().map(|search| search.overlapping(source.offsets.clone()));
        Ok(Aborts::new(aborted.transpose()?.unwrap_or_default()))
    }

    fn read(&mut self, index: usize) -> io::Result<Stage> {
        let Some(source) = self.sources.get(index) else { return Ok(Stage::Rewriting) };
        let (aborts, file) = (self.aborts(source)?, source.view.open()?);
        let mut scanner = source.view.scan(&*file, source.dirty)?;
        let keys = &mut self.rules.keys;
        while let Some(header) = scanner.seek(|batch| batch.end_offset() > keys.offsets.start)? {
            if !keys.has_room_for(&header) {
                keys.offsets.end = header.base_offset;
                self.sources.truncate(index + 1);
                return Ok(Stage::Rewriting);
            }
            if !header.is_control() && !aborts.contain(&header) {
                keys.note(scanner.batch(header)?).map_err(io::Error::other)?;
            }
            scanner.skip(&header);
        }
        Ok(Stage::Reading(index + 1))
    }

    /// Takes as many sources as are sure to fit in one segment and in `available_bytes`, and at least one.
    fn next_run(&mut self, available_bytes: u64) -> Vec<Source> {
        let (mut size, mut index_bytes, base) = (0, 0, self.sources.front().map(|first| first.offsets.start));
        let fitting = self.sources.iter().take_while(|source| {
            (size, index_bytes) = (size + source.size, index_bytes + source.index_bytes);
            size <= available_bytes.min(self.config.segment_bytes.into())
                && index_bytes <= self.config.index_bytes as usize
                && base.is_some_and(|base| source.offsets.end - base <= i32::MAX.into())
        });
        let count = fitting.count().max(1).min(self.sources.len());
        self.sources.drain(..count).collect()
    }

    fn rewrite(&mut self) -> io::Result<Stage> {
        let run = self.next_run(self.disk.space(&self.dir)?.free.saturating_sub(self.reserve_bytes));
        let Some(swap) = Swap::of(run.iter().map(|source| source.offsets.start).collect()) else {
            return Ok(Stage::Finishing);
        };
        match self.draft(&run, &swap) {
            Ok(Some(segment)) => Ok(Stage::Rewritten(Box::new(segment), swap)),
            unused => {
                swap.discard(&*self.disk, &self.dir)?;
                self.layout.vouch_for(unused).map(|_| Stage::Rewriting)
            }
        }
    }

    /// How many bytes [`Self::draft`] would write for `run`.
    fn measure_output(&mut self, run: &[Source]) -> io::Result<u64> {
        let (transactions, mut output_bytes, mut is_changed) = (self.rules.transactions.clone(), 0, run.len() > 1);
        for source in run {
            let (aborts, file) = (self.aborts(source)?, source.view.open()?);
            let mut scanner = source.view.scan(&*file, Floor::Known(None))?;
            while let Some(header) = scanner.header()? {
                let verdict = self.rules.judge(scanner.batch(header)?, &aborts)?;
                is_changed |= !matches!(verdict, Verdict::Keep);
                output_bytes += match verdict {
                    Verdict::Keep => header.size as u64,
                    Verdict::Replace(bytes) => bytes.len() as u64,
                    Verdict::Drop => 0,
                };
                scanner.skip(&header);
            }
        }
        self.rules.transactions = transactions;
        Ok(if is_changed { output_bytes } else { 0 })
    }

    /// The segment that is to replace `run`, unless it would be the same.
    fn draft(&mut self, run: &[Source], swap: &Swap) -> io::Result<Option<Segment>> {
        // Compaction may be the only way to free space, so a segment that is known to fit may use part of the reserve.
        let free_bytes = self.disk.space(&self.dir)?.free;
        let free_bytes_min = self.reserve_bytes.min(free_bytes) / 2;
        if run.iter().map(|source| source.size).sum::<u64>() > free_bytes.saturating_sub(self.reserve_bytes) {
            check_space(self.measure_output(run)?, free_bytes, free_bytes_min)?;
        }
        let mut draft = Draft::new(self.disk.clone(), &self.dir, swap, self.config, free_bytes_min)?;
        for source in run {
            let (aborts, file) = (self.aborts(source)?, source.view.open()?);
            if run.len() == 1 {
                draft.set_unchanged_source(file.clone());
            }
            let mut scanner = source.view.scan(&*file, Floor::Known(None))?;
            while let Some(header) = scanner.header()? {
                let batch = scanner.batch(header)?;
                let verdict = self.rules.judge(batch, &aborts)?;
                if !matches!(verdict, Verdict::Keep) {
                    draft.note_changed()?;
                }
                match verdict {
                    Verdict::Keep => draft.push_compacted(batch, &aborts)?,
                    Verdict::Replace(bytes) => {
                        draft.push_compacted(Batch::parse(&bytes).map_err(io::Error::other)?, &aborts)?;
                    }
                    Verdict::Drop => {}
                }
                scanner.skip(&header);
            }
        }
        (!draft.is_unchanged()).then(|| draft.finish()).transpose()
    }
}

impl Log {
    /// Starts a cleaning of all that `policy` allows, if there is any, which remembers keys in `memory_bytes`.
    pub fn begin_cleaning(
        &self,
        policy: &Compaction,
        now: Timestamp,
        high_watermark: Offset,
        memory_bytes: usize,
    ) -> Option<Cleaning> {
        let stable = self.last_stable_offset(high_watermark);
        let count = self.cleanable_segments(policy, now, stable);
        let (start, end) = (self.segments[0].base, self.segments[count].base);
        let dirty = self.cleaned.below.clamp(start, end);
        let sources = self.segments[..=count].windows(2).map(|pair| Source {
            view: self.view(&pair[0]),
            offsets: pair[0].base..pair[1].base,
            dirty: pair[0].offsets.floor(dirty - pair[0].base),
            size: pair[0].size,
            index_bytes: pair[0].offsets.bytes().max(pair[0].times.bytes()),
        });
        (count > 0).then(|| Cleaning {
            disk: self.disk.clone(),
            dir: self.dir.clone(),
            config: self.config,
            layout: self.layout(),
            sources: sources.collect(),
            aborted: self.aborted_from(start),
            rules: Rules::new(Keys::new(dirty..end, memory_bytes), self.producers.last_batches(), stable, now, policy),
            stage: Stage::Reading(self.segment_of(dirty)),
            reserve_bytes: 0,
        })
    }

    /// Takes in what `cleaning` has done since the last call. That may leave the log in need of a flush.
    pub fn advance_cleaning(&mut self, cleaning: &mut Cleaning) {
        // After a truncation, the records that made others obsolete may be gone.
        let is_current = cleaning.layout.is_of(self);
        cleaning.stage = match std::mem::replace(&mut cleaning.stage, Stage::Over(None)) {
            // Retention takes segments from the front, so if the first is here, all are.
            Stage::Rewritten(segment, swap) if is_current && self.segments[0].base <= segment.base => {
                let first = self.segment_of(segment.base);
                self.change_layout();
                self.segments.drain(first..first + swap.replaced());
                self.segments.insert(first, *segment);
                self.swaps.push(swap);
                cleaning.layout = self.layout();
                Stage::Rewriting
            }
            Stage::Rewritten(_, swap) => Stage::Over(Some(swap)),
            _ if !is_current => Stage::Over(None),
            Stage::Finishing => {
                let below = self.cleaned.below.max(cleaning.rules.keys.offsets.end);
                self.cleaned = Cleaned { below, horizon: cleaning.rules.latest_horizon };
                Stage::Over(None)
            }
            stage => stage,
        };
    }

    /// The offset below which the log on the disk is compacted.
    pub fn clean_below(&self) -> Offset {
        let unnamed = self.segments.iter().find(|segment| segment.draft.is_some());
        unnamed.map_or(self.cleaned.below, |segment| segment.base.min(self.cleaned.below))
    }
}
