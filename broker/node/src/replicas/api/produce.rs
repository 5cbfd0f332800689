//! Produce: each batch is checked where it lies in the request, and appended before the next request is read.

use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use ottla_log::{AppendError, SequenceError};
use ottla_protocol::frame::{self, Header};
use ottla_protocol::produce::{ProduceAnswer, ProduceRequest, Produced, Rejected, encode_response};
use ottla_protocol::{ErrorCode, Timestamp, is_internal_topic, messages};
use ottla_records::{
    BatchError, BatchHeader, Codec, DECOMPRESSED_BYTES_MAX, Policy, RecordError, Refusal, TimestampPolicy, ValidBatch,
};
use ottla_security::Operation;
use ottla_settings::{Compression, TimestampType, TopicSettings};
use tokio::time::Instant;

use crate::call::{Api, CallError, Peer};
use crate::connection::Begun;
use crate::replicas::verdicts::Verdicts;
use crate::replicas::watchers::Commit;
use crate::replicas::{Partition, Permit, Replica, Replicas};
use crate::reply::Reply;

pub(crate) const API: Api = Api::of::<messages::ProduceRequest>();
const ZSTD_SINCE: i16 = 7;
const HINTS_SINCE: i16 = 10;
/// Beyond what one batch may take, a request may decompress to this many times its size.
const EXPANSION_MAX: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Acks {
    None,
    Leader,
    All,
}

/// A request whose batches are in their logs.
pub(crate) struct Written {
    header: Header,
    deadline: Instant,
    answers: Vec<ProduceAnswer>,
    /// With the place of each among the answers.
    commits: Vec<(usize, Commit)>,
}

/// Whether a batch of a request with a transactional id may be written, and what lets it open a transaction.
pub(crate) type Clearance = Result<Option<Permit>, Rejected>;

/// `None` if the producer wants no answer. There is a clearance for each partition, or none at all.
pub(crate) fn write(
    replicas: &Replicas,
    peer: &Peer,
    header: Header,
    request: ProduceRequest,
    body: &mut [u8],
    clearances: &[Clearance],
) -> Result<Option<Written>, CallError> {
    let acks = match request.acks {
        0 => Ok(Acks::None),
        1 => Ok(Acks::Leader),
        -1 => Ok(Acks::All),
        _ => Err(ErrorCode::InvalidRequiredAcks),
    };
    let (hosted, mut commits) = (replicas.hosted.load(), Vec::new());
    let mut allowance = DECOMPRESSED_BYTES_MAX + EXPANSION_MAX * body.len();
    let mut verdicts = Verdicts::new(replicas, peer, Operation::Write);
    let mut rejected_batches = peer.rejected_batches.lock();
    rejected_batches.purge_expired();
    let answers = request.partitions.into_iter().enumerate().map(|(place, asked)| {
        let permit = match clearances.get(place) {
            Some(cleared) => cleared.as_ref().map_err(Rejected::clone),
            // It has no transactional id that it could be allowed to use.
            None if BatchHeader::parse(&body[asked.records.clone()]).is_ok_and(|batch| batch.is_transactional()) => {
                Err(ErrorCode::TransactionalIdAuthorizationFailed.into())
            }
            None => Ok(&None),
        };
        let parse_sequence = |body: &[u8]| BatchHeader::parse(&body[asked.records.clone()]).ok()?.sequenced;
        let rejected_sequence = match rejected_batches.is_empty() {
            true => None,
            false => parse_sequence(body).and_then(|it| rejected_batches.get_sequence(&asked.topic, asked.index, it)),
        };
        let outcome = permit.and_then(|permit| {
            verdicts.on(&asked.topic)?;
            let (partition, acks) = (hosted.get(&asked.topic, asked.index)?, acks?);
            let (produced, commit) = append(
                replicas,
                partition,
                &mut body[asked.records.clone()],
                AppendOptions { permit: permit.as_ref(), acks, version: header.version, rejected_sequence },
                &mut allowance,
            )
            .inspect_err(|rejected| {
                // Producers find a new leader by being refused, which is no sign of trouble.
                if rejected.code != ErrorCode::NotLeaderOrFollower {
                    partition.traffic.note_refused();
                }
            })?;
            commits.extend(commit.map(|commit| (place, commit)));
            Ok(produced)
        });
        if (outcome.is_err() || rejected_sequence.is_some())
            && let Some(batch) = parse_sequence(body)
        {
            rejected_batches.record_outcome(&asked.topic, asked.index, batch, outcome.is_ok());
        }
        ProduceAnswer { topic: asked.topic, index: asked.index, outcome, leader: None }
    });
    let answers: Vec<_> = answers.collect();
    if acks == Ok(Acks::None) {
        // Closing the connection is the only way to make such a producer look for the leader again.
        return match answers.iter().find_map(|answer| answer.outcome.as_ref().err()) {
            Some(rejected) => Err(CallError::Failed(format!("a write with acks=0 failed: {:?}", rejected.code))),
            None => Ok(None),
        };
    }
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    Ok(Some(Written { header, deadline, answers, commits }))
}

impl Written {
    pub(crate) fn pipelined<'a>(written: Option<Self>, replicas: &'a Replicas, peer: &'a Peer) -> Begun<'a> {
        written.map_or(Begun::Nothing, |written| {
            Begun::Pipelined(Box::pin(async move { Ok(written.reply(replicas, peer).await) }))
        })
    }

    pub(crate) async fn reply(mut self, replicas: &Replicas, peer: &Peer) -> Reply {
        for (place, commit) in self.commits {
            if let Err(error) = commit.wait_until(self.deadline).await {
                self.answers[place].outcome = Err(error.into());
            }
        }
        for answer in self.answers.iter_mut().filter(|_| self.header.version >= HINTS_SINCE) {
            if let Err(Rejected { code: ErrorCode::NotLeaderOrFollower, .. }) = answer.outcome {
                answer.leader = replicas.hosted.load().leader_hint(&answer.topic, answer.index, &peer.listener);
            }
        }
        let mut out = BytesMut::with_capacity(64 * (1 + self.answers.len()));
        let start = self.header.begin_response(&mut out);
        encode_response(&self.answers, peer.throttle.millis(), self.header.version, &mut out);
        frame::finish(&mut out, start, 0);
        out.freeze().into()
    }
}

struct AppendOptions<'a> {
    permit: Option<&'a Permit>,
    acks: Acks,
    version: i16,
    /// The lowest sequence number of this producer and partition that was recently rejected on the connection.
    rejected_sequence: Option<i32>,
}

fn append(
    replicas: &Replicas,
    partition: &Arc<Partition>,
    records: &mut [u8],
    AppendOptions { permit, acks, version, rejected_sequence }: AppendOptions<'_>,
    allowance: &mut usize,
) -> Result<(Produced, Option<Commit>), Rejected> {
    if is_internal_topic(&partition.name.topic) {
        return Err(rejected(ErrorCode::InvalidTopicException, "only its coordinator writes to an internal topic"));
    }
    // The lock is not held while the batch is checked, which may mean decompressing it.
    let (policy, directory) = {
        let replica = partition.lock();
        replica.leader(None)?;
        (policy(&replica.settings, replicas.env.wall_clock()), replicas.directory(replica.directory))
    };
    if version < ZSTD_SINCE && BatchHeader::parse(records).and_then(|batch| batch.codec()) == Ok(Codec::Zstd) {
        return Err(rejected(ErrorCode::UnsupportedCompressionType, "zstd needs Produce version 7 or later"));
    }
    if directory.is_stalled() {
        return Err(rejected(
            ErrorCode::KafkaStorageError,
            "the disk of the partition's log directory does not respond",
        ));
    }
    if !directory.headroom.admits_producers() {
        return Err(rejected(ErrorCode::KafkaStorageError, "the broker's disk is nearly full"));
    }
    let mut batch = ValidBatch::check_within(records, &policy, allowance).map_err(refusal)?;
    directory.headroom.spend(batch.header().size);
    replicas.step(partition, |replica, now| {
        replica.leader(None)?;
        if acks == Acks::All && replica.is_under_min_isr() {
            return Err(rejected(ErrorCode::NotEnoughReplicas, "fewer replicas are in sync than min.insync.replicas"));
        }
        if let Some(sequenced) = batch.header().sequenced {
            let checked = replica.log.check_first_sequence(sequenced, rejected_sequence);
            checked.map_err(|error| rejected(ErrorCode::OutOfOrderSequenceNumber, error))?;
        }
        let appended = match batch.header().is_transactional() {
            false => {
                replica.append(&mut batch, now).map_err(|error| rejected(replicas.code_of(replica, &error), error))?
            }
            true => replicas.append_permitted(replica, &mut batch, permit, now)?,
        };
        partition.traffic.note_produced(batch.header().size, batch.header().record_count);
        let produced = Produced {
            base_offset: appended.offsets.start,
            log_append_time: matches!(policy.timestamps, TimestampPolicy::LogAppend(_)).then_some(appended.timestamp),
            log_start_offset: replica.log.start_offset(),
        };
        Ok((produced, (acks == Acks::All).then(|| replica.commit_of(appended.offsets.end))))
    })
}

fn policy(settings: &TopicSettings, now: Timestamp) -> Policy {
    let millis = |limit: Option<Duration>| limit.map_or(i64::MAX, |limit| limit.as_millis() as i64);
    let timestamps = match settings.timestamp_type {
        TimestampType::LogAppendTime => TimestampPolicy::LogAppend(now),
        TimestampType::CreateTime => TimestampPolicy::Create(
            Timestamp(now.0.saturating_sub(millis(settings.timestamp_before_max)))
                ..=Timestamp(now.0.saturating_add(millis(settings.timestamp_after_max))),
        ),
    };
    let compression = match settings.compression {
        Compression::Producer => None,
        Compression::Uncompressed => Some((Codec::None, None)),
        Compression::Gzip { level } => Some((Codec::Gzip, level.map(|level| level as i32))),
        Compression::Snappy => Some((Codec::Snappy, None)),
        Compression::Lz4 => Some((Codec::Lz4, None)),
        Compression::Zstd { level } => Some((Codec::Zstd, Some(level))),
    };
    Policy {
        batch_bytes_max: settings.max_message_bytes,
        keys_required: settings.compact,
        timestamps,
        compression: compression.map(|(codec, level)| ottla_records::Compression { codec, level }),
    }
}

fn rejected(code: ErrorCode, message: impl ToString) -> Rejected {
    Rejected { code, message: Some(message.to_string()), records: Vec::new() }
}

fn refusal(refusal: Refusal) -> Rejected {
    use BatchError::*;
    let is_timestamp = |(_, error): &(i32, RecordError)| matches!(error, RecordError::Timestamp { .. });
    let code = match &refusal {
        // A producer tries a corrupt batch again, which helps only if the network did the damage.
        Refusal::Malformed(Length(_) | Checksum { .. }) => ErrorCode::CorruptMessage,
        Refusal::Malformed(Truncated | Magic(_) | Offsets | Codec(_) | Decompression(_) | Record(_)) => {
            ErrorCode::InvalidRecord
        }
        Refusal::Malformed(Expansion) | Refusal::TooLarge { .. } => ErrorCode::MessageTooLarge,
        Refusal::Records(errors) if errors.iter().any(is_timestamp) => ErrorCode::InvalidTimestamp,
        Refusal::Records(_) | Refusal::Invalid(_) => ErrorCode::InvalidRecord,
    };
    let records = match &refusal {
        Refusal::Records(errors) => errors.iter().map(|(index, error)| (*index, error.to_string())).collect(),
        _ => Vec::new(),
    };
    Rejected { records, ..rejected(code, refusal) }
}

impl Replicas {
    pub(in crate::replicas) fn code_of(&self, replica: &Replica, error: &AppendError) -> ErrorCode {
        match error {
            AppendError::Sequence(SequenceError::StaleEpoch { .. }) => ErrorCode::InvalidProducerEpoch,
            AppendError::Sequence(SequenceError::OutOfOrder { .. }) => ErrorCode::OutOfOrderSequenceNumber,
            AppendError::Sequence(SequenceError::OutsideTransaction) => ErrorCode::InvalidTxnState,
            AppendError::LargerThanSegment { .. } => ErrorCode::RecordListTooLarge,
            AppendError::Corrupt(_) | AppendError::Overlap { .. } => ErrorCode::CorruptMessage,
            AppendError::Io(error) => self.fail(replica.directory, error),
        }
    }
}
