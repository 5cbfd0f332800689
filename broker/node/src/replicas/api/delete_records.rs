//! DeleteRecords: raises a log's start, and answers once every live replica has that on disk.

use std::sync::Arc;
use std::time::Duration;

use ottla_protocol::messages::delete_records_request::DeleteRecordsPartition;
use ottla_protocol::messages::delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
use ottla_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use ottla_protocol::{ErrorCode, Offset, code_of, is_internal_topic};
use ottla_security::{Operation, Resource};
use tokio::time::{Instant, sleep};

use crate::call::Call;
use crate::replicas::store::group_by_directory;
use crate::replicas::{Partition, Replicas};

const HIGH_WATERMARK: i64 = -1;
/// Too rare a request to be worth a place among a replica's waiters.
const POLL: Duration = Duration::from_millis(5);

pub(super) async fn handle(cx: &Replicas, call: &Call, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let deadline = Instant::now() + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let asked = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|asked| (&topic.name, asked)));
    let mut begun: Vec<_> = asked
        .map(|(topic, asked)| {
            call.authorize(Operation::Delete, Resource::Topic(topic)).and_then(|()| begin(cx, topic, asked))
        })
        .collect();
    let partitions = begun.iter().flatten().map(|(partition, _)| partition.clone()).collect();
    for (at, partitions) in group_by_directory(partitions) {
        if cx.unless_stalled(at, cx.try_checkpoint(at)).await != Some(true) {
            let is_affected =
                |(partition, _): &(Arc<Partition>, Offset)| partitions.iter().any(|it| it.id == partition.id);
            let affected = begun.iter_mut().filter(|outcome| outcome.as_ref().is_ok_and(is_affected));
            affected.for_each(|outcome| *outcome = Err(ErrorCode::KafkaStorageError));
        }
    }
    let (mut begun, mut topics) = (begun.into_iter(), Vec::new());
    for topic in &request.topics {
        let mut partitions = Vec::new();
        for (asked, begun) in topic.partitions.iter().zip(&mut begun) {
            let outcome = async { low_watermark(begun?, deadline).await }.await;
            let result = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            partitions
                .push(result.with_error_code(code_of(&outcome)).with_low_watermark(Offset::to_wire(outcome.ok())));
        }
        topics.push(DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

fn begin(cx: &Replicas, topic: &str, asked: &DeleteRecordsPartition) -> Result<(Arc<Partition>, Offset), ErrorCode> {
    let partition = cx.hosted.load().named(topic, asked.partition_index)?.clone();
    if is_internal_topic(topic) {
        return Err(ErrorCode::InvalidTopicException);
    }
    let start = cx.step(&partition, |replica, now| {
        replica.leader(None)?;
        if replica.settings.compact && !replica.settings.delete {
            return Err(ErrorCode::PolicyViolation);
        }
        let start = if asked.offset == HIGH_WATERMARK { replica.high_watermark } else { Offset(asked.offset) };
        if !(Offset(0)..=replica.high_watermark).contains(&start) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        replica.advance_start(start, now).map(|()| start).map_err(|error| cx.fail(replica.directory, &error))
    })?;
    Ok((partition, start))
}

async fn low_watermark((partition, start): (Arc<Partition>, Offset), deadline: Instant) -> Result<Offset, ErrorCode> {
    loop {
        let low_watermark = {
            let replica = partition.lock();
            replica.leader(None)?.low_watermark(replica.log.start_offset())
        };
        if low_watermark >= start {
            return Ok(low_watermark);
        }
        if Instant::now() >= deadline {
            return Err(ErrorCode::RequestTimedOut);
        }
        sleep(POLL).await;
    }
}
