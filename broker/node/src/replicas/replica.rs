//! One replica: its log, its role, and how far the log is durable and committed.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ottla_log::{AppendError, Appended, Log, LogConfig, Loss};
use ottla_metadata::{MetadataImage, Partition as Described};
use ottla_protocol::fetch::Fetched;
use ottla_protocol::{ErrorCode, LeaderEpoch, Offset};
use ottla_records::ValidBatch;
use ottla_replication::{Assignment, Leader, LogEnd};
use ottla_settings::{Durability, NodeSettings, TopicSettings};

use super::directory::DirectoryIndex;
use super::future::FutureReplica;
use super::integrity::Integrity;
use super::watchers::{Commit, News, Waiters, Watchers};

/// A batch is served unchecked from the page cache for one to two of these after it was written.
const RECENT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Role {
    Leader(Box<Leader>),
    Follower(LeaderEpoch),
    /// Deleted or closed. The log must not be touched.
    Gone,
    /// Its directory has failed. The same holds.
    Offline,
}

pub(super) struct Replica {
    pub(super) log: Log,
    /// It changes only while `maintenance` is held.
    pub(super) directory: DirectoryIndex,
    pub(super) future: Option<Arc<FutureReplica>>,
    /// The log has just taken another's place, and is not durable yet as the partition's.
    pub(super) is_changing_directory: bool,
    /// A disk thread is cutting the log, and `log` only stands in for it.
    is_log_lent: bool,
    /// Rises when the log is cut or moved, which invalidates a sync that is in flight.
    pub(super) log_generation: u32,
    /// The sync that it owes is left out of the directory's rounds, and no fetcher waits for it.
    pub(super) is_sync_deferred: bool,
    /// The cuts and checkpoints that must end before this follower fetches again.
    pub(super) fetch_blocker_count: u32,
    pub(super) settings: Arc<TopicSettings>,
    pub(super) role: Role,
    pub(super) high_watermark: Offset,
    durability: Durability,
    /// All below this survives a power cut, in the log's files or in the journal.
    pub(super) durable: Offset,
    /// Until `durable` gets here, only what is durable counts.
    owed: Offset,
    /// When `durable` was last at the log's end, unless it is now.
    dirty_since: Option<Instant>,
    /// When the log last changed, unless it has been put to rest since.
    pub(super) written_at: Option<Instant>,
    /// What a recovery would have to read.
    pub(super) unflushed_bytes: u64,
    pub(super) integrity: Integrity,
    pub(super) is_cleaning: bool,
    /// When the log ended at this offset.
    recent_mark: Option<(Instant, Offset)>,
    pub(super) watchers: Watchers,
    pub(super) waiters: Waiters,
}

impl Replica {
    /// `log` is durable to its end. Follow this with [`Self::configure`] and [`Self::assign`].
    pub(super) fn new(
        log: Log,
        directory: DirectoryIndex,
        high_watermark: Offset,
        settings: Arc<TopicSettings>,
        durability: Durability,
    ) -> Self {
        Self {
            durable: log.end_offset(),
            owed: log.end_offset(),
            log,
            directory,
            future: None,
            is_changing_directory: false,
            is_log_lent: false,
            log_generation: 0,
            is_sync_deferred: false,
            fetch_blocker_count: 0,
            settings,
            role: Role::Follower(LeaderEpoch(-1)),
            high_watermark,
            durability,
            dirty_since: None,
            written_at: None,
            unflushed_bytes: 0,
            integrity: Integrity::default(),
            is_cleaning: false,
            recent_mark: None,
            watchers: Watchers::default(),
            waiters: Waiters::default(),
        }
    }

    /// `luck` picks this replica's share of the jitter, which keeps the partitions of a topic from rolling together.
    pub(super) fn configure(&mut self, settings: Arc<TopicSettings>, luck: u128) {
        let jitter = luck.checked_rem(settings.segment_jitter.min(settings.segment_time).as_millis()).unwrap_or(0);
        self.log.reconfigure(LogConfig {
            segment_bytes: settings.segment_bytes,
            segment_age: settings.segment_time - Duration::from_millis(jitter as u64),
            index_bytes: settings.segment_index_bytes,
            index_interval_bytes: settings.index_interval_bytes,
            is_compacted: settings.compact,
        });
        self.settings = settings;
    }

    /// Takes the role that the controller has given us. Returns false if that must wait for a cut to end.
    #[must_use]
    pub(super) fn assign(
        &mut self,
        node: &NodeSettings,
        described: &Described,
        image: &MetadataImage,
        now: Instant,
    ) -> bool {
        if !self.has_log() {
            return self.is_gone();
        }
        let Described { leader, leader_epoch, partition_epoch, recovering, ref replicas, ref isr, ref elr, .. } =
            *described;
        let replication_factor = described.min_isr(usize::MAX);
        let assignment =
            Assignment { leader_epoch, partition_epoch, replicas, replication_factor, isr, elr, recovering };
        let is_new_epoch = self.epoch() != Some(leader_epoch);
        match &mut self.role {
            Role::Leader(leader) if !is_new_epoch => leader.reassign(assignment, now),
            _ if leader == Some(node.node_id) && self.integrity.may_lead(described) => {
                self.integrity.incomplete.iter_mut().for_each(|incomplete| incomplete.is_accepted = true);
                self.integrity.is_withdrawn = false;
                self.integrity.forget_divergences();
                self.integrity.refuses_truncation = false;
                self.log.begin_epoch(leader_epoch);
                let (end, lag_max) = (self.log.end_offset(), node.replication.lag_time_max);
                self.role = Role::Leader(Box::new(Leader::new(node.node_id, assignment, end, lag_max, now)));
            }
            _ => self.step_down(Role::Follower(leader_epoch)),
        }
        self.note_brokers(described, image);
        if is_new_epoch {
            self.watchers.tell(News::Changed);
        }
        true
    }

    /// Takes the offsets of the records that are lost, if `described` has this incomplete replica lead, and returns them.
    pub(super) fn skip_lost_offsets(
        &mut self,
        node: &NodeSettings,
        described: &Described,
        now: Instant,
    ) -> Result<Range<Offset>, AppendError> {
        let end = self.log.end_offset();
        let is_elected = described.leader == Some(node.node_id) && self.has_log() && self.integrity.may_lead(described);
        let loss = self.integrity.incomplete.and_then(|incomplete| incomplete.loss).filter(|_| is_elected);
        if let Some(loss) = loss.filter(|loss| loss.expected_end > end) {
            let outcome = self.log.skip_offsets(loss.expected_end, described.leader_epoch);
            self.note_written(0, now);
            outcome?;
        }
        Ok(end..self.log.end_offset())
    }

    /// Stops leading and following until it is known which replica has the most.
    pub(super) fn mark_incomplete(&mut self, loss: Option<Loss>, has_peers: bool) {
        let Some(epoch) = self.epoch() else { return };
        self.integrity.mark_incomplete(loss, epoch, has_peers);
        if has_peers {
            self.step_down(Role::Follower(epoch));
            self.watchers.tell(News::Changed);
        }
    }

    pub(super) fn get_log_end(&self) -> LogEnd {
        LogEnd { epoch: self.log.last_epoch(), offset: self.log.end_offset() }
    }

    /// Has reads check the committed batches that were not written a moment ago.
    pub(super) fn expire_recent(&mut self, now: Instant) {
        let previous = self.recent_mark.take_if(|(since, _)| now - *since >= RECENT_INTERVAL);
        previous.into_iter().for_each(|(_, end)| self.log.expire_recent(end.min(self.high_watermark)));
        self.recent_mark.get_or_insert((now, self.log.end_offset()));
    }

    pub(super) fn note_brokers(&mut self, described: &Described, image: &MetadataImage) {
        if let Role::Leader(leader) = &mut self.role {
            leader.note_brokers(|id| image.eligible(described, id).map(|broker| broker.epoch));
        }
    }

    pub(super) fn retire(&mut self) {
        self.step_down(Role::Gone);
        self.watchers.tell(News::Changed);
    }

    #[inline]
    pub(super) fn go_offline_if(&mut self, has_failed: bool) {
        if has_failed && !self.is_gone() {
            self.step_down(Role::Offline);
            self.watchers.tell(News::Changed);
        }
    }

    fn step_down(&mut self, role: Role) {
        self.role = role;
        self.waiters.fail(ErrorCode::NotLeaderOrFollower);
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self.role, Role::Gone | Role::Offline)
    }

    /// Whether the log may be read or changed now.
    pub(super) fn has_log(&self) -> bool {
        !self.is_gone() && !self.is_log_lent
    }

    /// What a request hears of a replica that has no log to serve it from.
    pub(super) fn absence(&self) -> ErrorCode {
        if matches!(self.role, Role::Offline) { ErrorCode::KafkaStorageError } else { ErrorCode::NotLeaderOrFollower }
    }

    /// Where it is, or is moving to.
    pub(super) fn destination(&self) -> DirectoryIndex {
        self.future.as_ref().map_or(self.directory, |future| future.directory)
    }

    /// Where the controller should take it to be.
    pub(super) fn announced_directory(&self) -> DirectoryIndex {
        let announced = self.future.as_ref().filter(|future| future.is_announced.load(Relaxed) && !self.is_gone());
        announced.map_or(self.directory, |future| future.directory)
    }

    pub(super) fn epoch(&self) -> Option<LeaderEpoch> {
        match &self.role {
            Role::Leader(leader) => Some(leader.epoch()),
            Role::Follower(epoch) => Some(*epoch),
            Role::Gone | Role::Offline => None,
        }
    }

    pub(super) fn follows_in(&self, epoch: LeaderEpoch) -> bool {
        matches!(self.role, Role::Follower(ours) if ours == epoch) && !self.is_log_lent
    }

    /// Fences a request that names an epoch other than ours (KIP-320).
    pub(super) fn check_epoch(&self, asked: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        let ours = self.epoch().filter(|_| !self.is_log_lent).ok_or_else(|| self.absence())?;
        match asked.map_or(Ordering::Equal, |asked| asked.cmp(&ours)) {
            Ordering::Less => Err(ErrorCode::FencedLeaderEpoch),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(ErrorCode::UnknownLeaderEpoch),
        }
    }

    pub(super) fn leader(&self, asked: Option<LeaderEpoch>) -> Result<&Leader, ErrorCode> {
        self.check_epoch(asked)?;
        match &self.role {
            Role::Leader(leader) => Ok(leader),
            _ => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    pub(super) fn is_under_min_isr(&self) -> bool {
        matches!(&self.role, Role::Leader(leader) if leader.is_under_min_isr(self.settings.min_insync_replicas))
    }

    /// Where the log ends for a consumer.
    pub(super) fn visible_end(&self, read_committed: bool) -> Offset {
        if read_committed { self.log.last_stable_offset(self.high_watermark) } else { self.high_watermark }
    }

    pub(super) fn check_size(&self, batch: &ValidBatch<'_>) -> Result<(), ErrorCode> {
        if batch.header().size <= self.settings.max_message_bytes { Ok(()) } else { Err(ErrorCode::MessageTooLarge) }
    }

    /// Appends as the leader, which the caller has checked that we are.
    pub(super) fn append(&mut self, batch: &mut ValidBatch<'_>, now: Instant) -> Result<Appended, AppendError> {
        self.append_with(batch.header().size, now, |log, epoch| log.append(batch, epoch))
    }

    /// Has `append` add a batch of `bytes` to the log, and does what follows if it did.
    #[inline]
    pub(super) fn append_with<E>(
        &mut self,
        bytes: usize,
        now: Instant,
        append: impl FnOnce(&mut Log, LeaderEpoch) -> Result<Appended, E>,
    ) -> Result<Appended, E> {
        let Role::Leader(leader) = &mut self.role else { unreachable!("only a leader appends") };
        let old_end = self.log.end_offset();
        let appended = append(&mut self.log, leader.epoch())?;
        if self.log.end_offset() > old_end {
            leader.note_append(old_end, now);
            self.note_written(bytes, now);
            // Before our own sync, so that the followers' run beside it.
            self.watchers.tell(News::Appended);
        }
        Ok(appended)
    }

    /// Takes in the leader's answer to a fetch that did not diverge.
    pub(super) fn replicate(
        &mut self,
        fetched: &Fetched<&[u8]>,
        epoch: LeaderEpoch,
        now: Instant,
    ) -> Result<(), AppendError> {
        (self.integrity.is_end_unconfirmed, self.integrity.refuses_truncation) = (false, false);
        if let Some(records) = fetched.records {
            let outcome = self.log.replicate(records, epoch);
            // The batches before a bad one are in the log.
            self.note_written(records.len(), now);
            if self.log.has_unflushed_gap() {
                self.owe_sync();
            }
            outcome?;
        }
        self.raise_high_watermark(fetched.high_watermark.min(self.log.end_offset()));
        Ok(self.advance_start(fetched.log_start_offset.min(self.high_watermark), now)?)
    }

    #[inline]
    fn note_written(&mut self, bytes: usize, now: Instant) {
        self.unflushed_bytes += bytes as u64;
        self.integrity.is_end_unconfirmed = false;
        self.written_at = Some(now);
        self.dirty_since.get_or_insert(now);
        let unsynced = (self.log.end_offset() - self.durable) as u64;
        if self.durability == Durability::Fsync || self.settings.flush_messages.is_some_and(|limit| unsynced >= limit) {
            self.owe_sync();
        }
    }

    /// When `flush.ms` wants what is unsynced to be synced.
    #[inline]
    pub(super) fn sync_deadline(&self) -> Option<Instant> {
        self.dirty_since.filter(|_| !self.is_gone())?.checked_add(self.settings.flush_time?)
    }

    pub(super) fn owe_sync(&mut self) {
        self.owed = self.log.end_offset();
    }

    pub(super) fn owes_sync(&self) -> bool {
        self.durable < self.owed && !self.is_gone()
    }

    pub(super) fn note_durable(&mut self, end: Offset) {
        if self.is_changing_directory {
            return;
        }
        self.durable = self.durable.max(end);
        if self.durable == self.log.end_offset() {
            self.dirty_since = None;
        }
    }

    /// Hands the log to a disk thread, so that nobody who needs the replica's lock waits for the disk.
    pub(super) fn lend_log(&mut self) -> Log {
        (self.is_log_lent, self.log_generation) = (true, self.log_generation.wrapping_add(1));
        let stand_in = self.log.stand_in();
        std::mem::replace(&mut self.log, stand_in)
    }

    /// The log has been cut back or reset, and is durable.
    pub(super) fn take_back(&mut self, mut log: Log, now: Instant) {
        log.reconfigure(self.log.config());
        (self.log, self.is_log_lent) = (log, false);
        let end = self.log.end_offset();
        (self.durable, self.owed, self.dirty_since, self.written_at) = (end, end, None, Some(now));
        self.high_watermark = self.high_watermark.clamp(self.log.start_offset(), end);
        self.watchers.tell(News::Changed);
    }

    /// `log` is now what was the future's.
    pub(super) fn note_moved(&mut self, directory: DirectoryIndex, now: Instant) {
        (self.directory, self.future, self.is_changing_directory) = (directory, None, true);
        self.written_at = Some(now);
        self.log_generation = self.log_generation.wrapping_add(1);
    }

    /// The durability rule: how much of this replica counts towards the high watermark.
    pub(super) fn counted(&self) -> Offset {
        if self.durable < self.owed { self.durable } else { self.log.end_offset() }
    }

    /// Moves a leader's high watermark as far as it can go, and answers the writes whose fate is clear.
    #[inline]
    pub(super) fn commit(&mut self, now: Instant) {
        let Role::Leader(leader) = &self.role else { return };
        match leader.committable(self.counted(), self.log.end_offset(), self.settings.min_insync_replicas, now) {
            Some(offset) => self.raise_high_watermark(offset),
            None if self.is_under_min_isr() => self.waiters.fail(ErrorCode::NotEnoughReplicasAfterAppend),
            None => {}
        }
    }

    fn raise_high_watermark(&mut self, offset: Offset) {
        if offset > self.high_watermark {
            self.high_watermark = offset;
            self.waiters.release(offset);
            self.watchers.tell(News::Committed);
        }
    }

    /// Done once the high watermark has reached `end`, while we still lead.
    pub(super) fn commit_of(&mut self, end: Offset) -> Commit {
        if end <= self.high_watermark { Commit::DONE } else { self.waiters.add(end) }
    }

    /// Whether there is a new proposal for the controller.
    #[inline]
    pub(super) fn propose(&mut self, now: Instant) -> bool {
        let Role::Leader(leader) = &mut self.role else { return false };
        leader.propose(self.high_watermark, self.log.end_offset(), now).is_some()
    }

    pub(super) fn advance_start(&mut self, start: Offset, now: Instant) -> std::io::Result<()> {
        if start > self.log.start_offset() {
            self.log.advance_start(start)?;
            self.written_at = Some(now);
            self.watchers.tell(News::Changed);
        }
        Ok(())
    }

    /// Whether no ISR change can come of waiting.
    pub(super) fn is_settled(&self) -> bool {
        !matches!(&self.role, Role::Leader(leader) if !leader.is_settled(self.log.end_offset()))
    }

    /// Whether the passing of time alone can change nothing here.
    pub(super) fn is_at_rest(&self) -> bool {
        self.is_gone() || self.written_at.is_none() && self.is_settled()
    }
}
