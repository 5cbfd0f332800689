//! What each partition has for a fetcher at this moment.

use std::sync::Arc;
use std::time::Instant;

use ottla_log::{Aborted, AbortedSearch, FileRange, Located, ReadLimit};
use ottla_protocol::fetch::{FetchRequest, Fetched, Follower, Position};
use ottla_protocol::{EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset};
use ottla_replication::{Continuity, continuity};
use ottla_security::Operation;
use ottla_settings::Compression;

use super::replica::Role;
use super::session::{Session, Slot};
use super::verdicts::Verdicts;
use super::{Partition, Replica, Replicas};
use crate::call::Peer;
use crate::env::now;

const ZSTD_SINCE: i16 = 10;
/// From here on a consumer may read from a follower (KIP-392).
const FOLLOWERS_SERVE_SINCE: i16 = 11;

/// What one slot has to say.
pub(super) struct Finding {
    pub(super) slot: usize,
    pub(super) outcome: Result<Fetched<FileRange>, ErrorCode>,
    /// There are records beyond the fetcher's position, whether or not they fitted.
    pub(super) is_behind: bool,
    is_throttled: bool,
}

#[derive(Default)]
pub(super) struct Look {
    /// Of the slots that have something to say or to wait for.
    pub(super) findings: Vec<Finding>,
    pub(super) bytes: usize,
    /// Something must be said at once, however few the bytes.
    pub(super) is_urgent: bool,
    /// When the throttle may let more go.
    pub(super) held_until: Option<Instant>,
}

#[derive(PartialEq, Eq)]
enum Acknowledgement {
    Taken,
    /// The follower may have committed records that we lack.
    LeaderSuspect,
}

pub(super) struct Reader<'a> {
    replicas: &'a Replicas,
    request: &'a FetchRequest,
    version: i16,
    /// None for a follower, which is authorized as a whole.
    verdicts: Option<Verdicts<'a>>,
    /// A follower's offsets count when they arrive, and not again while the request waits.
    acknowledges: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(replicas: &'a Replicas, peer: &'a Peer, request: &'a FetchRequest, version: i16) -> Self {
        let verdicts = request.is_consumer().then(|| Verdicts::new(replicas, peer, Operation::Read));
        Self { replicas, request, version, verdicts, acknowledges: true }
    }

    /// Looks at every slot that is due.
    pub(super) async fn look(&mut self, session: &mut Session) -> Look {
        session.read_inbox();
        self.verdicts.iter_mut().for_each(Verdicts::forget);
        let mut look = Look { findings: Vec::with_capacity(session.due.len()), ..Look::default() };
        while let Some(number) = session.due.pop_front() {
            let slot = session.slot(number);
            slot.is_due = false;
            let finding = self.look_at(number, slot, &mut look).await.unwrap_or_else(|error| {
                slot.unwatch();
                Finding { slot: number, outcome: Err(error), is_behind: false, is_throttled: false }
            });
            match &finding.outcome {
                Ok(fetched @ Fetched { diverging: None, preferred_replica: None, .. }) => {
                    if !finding.is_behind && slot.told == Some((fetched.high_watermark, fetched.log_start_offset)) {
                        continue;
                    }
                    look.bytes += fetched.records.as_ref().map_or(0, |records| records.len);
                    look.is_urgent |= self.must_hear(slot.told, fetched);
                }
                _ => look.is_urgent = true,
            }
            look.findings.push(finding);
        }
        self.acknowledges = false;
        look
    }

    /// DeleteRecords waits for followers to learn a new start, and their own consumers wait for the high watermark.
    fn must_hear(&self, told: Option<(Offset, Offset)>, fetched: &Fetched<FileRange>) -> bool {
        let Some((high_watermark, start)) = told.filter(|_| self.request.follower.is_some()) else { return false };
        start != fetched.log_start_offset
            || high_watermark != fetched.high_watermark && self.replicas.settings.reads_from_nearest
    }

    /// Counts what is about to be sent against the throttle.
    pub(super) fn charge(&self, findings: &[Finding]) {
        let throttled = findings.iter().filter(|finding| finding.is_throttled);
        for records in throttled.filter_map(|finding| finding.outcome.as_ref().ok()?.records.as_ref()) {
            self.replicas.throttles.leader.spend(records.len, now());
        }
    }

    async fn look_at(&mut self, number: usize, slot: &mut Slot, look: &mut Look) -> Result<Finding, ErrorCode> {
        self.verdicts.as_mut().map_or(Ok(()), |verdicts| verdicts.on(&slot.topic))?;
        let partition = slot.partition(|| self.replicas.hosted.load_full())?;
        let position = slot.position;
        if let Some(follower) = self.request.follower.filter(|_| self.acknowledges) {
            // First, since it may move the high watermark, which the answer should show.
            let acknowledge =
                |replica: &mut Replica, now| self.acknowledge(&partition, replica, follower, &position, now);
            if self.replicas.step(&partition, acknowledge)? == Acknowledgement::LeaderSuspect {
                tracing::warn!(partition = %partition.name, follower = %follower.id, "a follower has more: giving up the leadership");
                self.replicas.mark_incomplete(&partition, None);
            }
        }
        let (is_behind, is_throttled);
        let (mut fetched, located, aborted, epoch) = {
            let replica = partition.lock();
            slot.watch.unmark();
            let (diverging, log) = (self.admit(&replica, &position)?, &replica.log);
            let fetched = Fetched {
                high_watermark: replica.high_watermark,
                last_stable_offset: replica.visible_end(true),
                log_start_offset: log.start_offset(),
                aborted: Vec::new(),
                diverging,
                preferred_replica: self.nearest(&replica, position.offset),
                records: None,
            };
            let read_committed = self.request.read_committed && self.request.is_consumer();
            let end = if self.request.is_consumer() { replica.visible_end(read_committed) } else { log.end_offset() };
            is_behind = position.offset < end;
            is_throttled = is_behind && self.is_throttled(&replica, slot.index);
            let held_until = is_throttled.then(|| self.replicas.throttles.leader.held_until(now())).flatten();
            look.held_until = look.held_until.or(held_until);
            if !is_behind || diverging.is_some() || fetched.preferred_replica.is_some() || held_until.is_some() {
                return Ok(Finding { slot: number, outcome: Ok(fetched), is_behind, is_throttled });
            }
            let room = (self.request.max_bytes.max(0) as usize).min(self.replicas.settings.fetch_max_bytes);
            let bytes = room.saturating_sub(look.bytes).min(position.max_bytes.max(0) as usize);
            let limit = ReadLimit { end, bytes, at_least_one: look.bytes == 0 };
            let located = match self.request.is_repair {
                true => Located::Cold(log.read_intact(position.offset, limit)),
                false => log.locate(position.offset, limit),
            };
            let aborted = read_committed.then(|| log.aborted_from(position.offset)).flatten();
            (fetched, located, aborted, replica.epoch())
        };
        let (records, aborted) = match (located, aborted) {
            (Located::Nothing, _) => (None, Vec::new()),
            (Located::Recent(records, _), None) => (Some(records), Vec::new()),
            (Located::Recent(records, end), Some(search)) if !search.needs_disk() => {
                (Some(records), search.run(end).map_err(|error| self.replicas.handle_read_error(&partition, &error))?)
            }
            (located, aborted) => Box::pin(self.read_cold(&partition, epoch, located, aborted)).await?,
        };
        fetched.records = records;
        fetched.aborted.extend(aborted.iter().map(|aborted| (aborted.producer, aborted.first)));
        Ok(Finding { slot: number, outcome: Ok(fetched), is_behind, is_throttled })
    }

    /// Checks that we may serve `position`, and returns where the fetcher's log parts from ours if it does.
    fn admit(&self, replica: &Replica, position: &Position) -> Result<Option<EpochEnd>, ErrorCode> {
        if self.request.follower.is_none() && self.version >= FOLLOWERS_SERVE_SINCE {
            replica.check_epoch(position.leader_epoch)?;
        } else {
            replica.leader(position.leader_epoch)?;
        }
        if self.replicas.directory(replica.directory).is_stalled() {
            return Err(ErrorCode::KafkaStorageError);
        }
        if self.version < ZSTD_SINCE && matches!(replica.settings.compression, Compression::Zstd { .. }) {
            return Err(ErrorCode::UnsupportedCompressionType);
        }
        let log = &replica.log;
        if self.request.is_repair {
            // It asks where an epoch ends here, or else for whatever this replica has.
            return Ok(position
                .last_epoch
                .zip(log.last_epoch())
                .and_then(|(asked, last)| log.epoch_end(asked.min(last))));
        }
        match continuity(position, log.start_offset()..log.end_offset(), |epoch| log.epoch_end(epoch)) {
            Continuity::Follows => Ok(None),
            Continuity::Diverges(end) if replica.leader(None).is_ok() => Ok(Some(end)),
            Continuity::OutOfRange if replica.leader(None).is_ok() => Err(ErrorCode::OffsetOutOfRange),
            // A follower may only be behind, and a consumer that believed it would lose its place.
            _ => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    fn acknowledge(
        &self,
        partition: &Partition,
        replica: &mut Replica,
        from: Follower,
        position: &Position,
        now: Instant,
    ) -> Result<Acknowledgement, ErrorCode> {
        let admitted = self.admit(replica, position);
        let has_diverged = match admitted {
            Ok(diverging) => diverging.is_some(),
            Err(error) => error == ErrorCode::OffsetOutOfRange && position.offset >= replica.log.start_offset(),
        };
        if has_diverged && self.replicas.is_leader_suspect(partition, replica, from.id, position) {
            return Ok(Acknowledgement::LeaderSuspect);
        }
        let (None, Role::Leader(leader)) = (admitted?, &mut replica.role) else { return Ok(Acknowledgement::Taken) };
        let has = position.log_start_offset.unwrap_or_default()..position.offset;
        if leader.note_fetch(from, has, replica.log.end_offset(), now) {
            return Ok(Acknowledgement::Taken);
        }
        // Its metadata may be ahead of ours, and this error makes it try again.
        Err(position.leader_epoch.map_or(ErrorCode::NotLeaderOrFollower, |_| ErrorCode::UnknownLeaderEpoch))
    }

    fn is_throttled(&self, replica: &Replica, index: i32) -> bool {
        let (Some(follower), Role::Leader(leader)) = (self.request.follower, &replica.role) else { return false };
        !leader.is_in_isr(follower.id)
            && replica.settings.leader_throttled.covers(index, self.replicas.settings.node_id)
    }

    /// A follower in the consumer's rack that it should read from instead.
    fn nearest(&self, replica: &Replica, offset: Offset) -> Option<NodeId> {
        let settings = &self.replicas.settings;
        let rack =
            self.request.rack.as_ref().filter(|_| settings.reads_from_nearest && self.request.follower.is_none());
        let rack = rack.filter(|&rack| settings.rack.as_ref() != Some(rack))?;
        let hosted = self.replicas.hosted.load();
        let is_near =
            |id: &NodeId| hosted.image.broker(*id).is_some_and(|it| it.is_active() && it.rack.as_ref() == Some(rack));
        replica.leader(None).ok()?.in_sync_with(offset).find(is_near)
    }

    async fn read_cold(
        &self,
        partition: &Arc<Partition>,
        epoch: Option<LeaderEpoch>,
        located: Located,
        aborted: Option<AbortedSearch>,
    ) -> Result<(Option<FileRange>, Vec<Aborted>), ErrorCode> {
        // The slot stays due. Followers are few, and must not wait for consumers that do not read.
        let reads = &self.replicas.cold_reads;
        if !reads.may_lend() && self.request.is_consumer() {
            return Ok((None, Vec::new()));
        }
        let read = move || {
            let records = located.resolve()?;
            let aborted = aborted.zip(records.as_ref()).map(|(search, records)| search.run_for(records)).transpose()?;
            Ok((records, aborted.unwrap_or_default()))
        };
        let records = self.replicas.run_cold_read(partition, read).await?;
        records.iter().flat_map(|(records, _)| records).for_each(|records| reads.lend(records));
        // In another epoch the log may have been cut and written again under the read.
        partition.lock().check_epoch(epoch)?;
        records.map_err(|error| self.replicas.handle_read_error(partition, &error))
    }
}
