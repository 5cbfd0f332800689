//! DescribeLogDirs: the size of each replica, and the room on each disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use ottla_metadata::MetadataVersion;
use ottla_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use ottla_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use ottla_protocol::{ErrorCode, TopicPartition, text};

use super::absolute;
use crate::call::Call;
use crate::replicas::Replicas;

/// The replicas in one directory, by topic.
type Replicated = BTreeMap<Arc<str>, Vec<DescribeLogDirsPartition>>;

pub(super) async fn handle(cx: &Replicas, _: &Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    let asked: Option<BTreeSet<(&str, i32)>> = request.topics.as_ref().map(|topics| {
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic.as_str(), index))).collect()
    });
    let (hosted, mut replicas) = (cx.hosted.load_full(), BTreeMap::<_, Replicated>::new());
    for partition in hosted.partitions.values() {
        let TopicPartition { topic, index } = &partition.name;
        if asked.as_ref().is_some_and(|asked| !asked.contains(&(&**topic, *index))) {
            continue;
        }
        let replica = partition.lock();
        let mut list = |at, size: u64, future_lag: Option<i64>| {
            let described = DescribeLogDirsPartition::default()
                .with_partition_index(*index)
                .with_partition_size(size as i64)
                .with_offset_lag(future_lag.unwrap_or(0))
                .with_is_future_key(future_lag.is_some());
            replicas.entry(at).or_default().entry(topic.clone()).or_default().push(described);
        };
        list(replica.directory, replica.log.size(), None);
        if let Some(future) = replica.future.as_ref().filter(|_| !replica.is_gone()) {
            let (end, size) = *future.progress.lock();
            list(future.directory, size, Some((replica.log.end_offset() - end).max(0)));
        }
    }
    let mut results = Vec::new();
    for path in &cx.settings.log_dirs {
        let result = match cx.online().find(|directory| directory.path() == path).map(|directory| directory.index) {
            Some(at) => cx.unless_stalled(at, describe(cx, path, replicas.remove(&at).unwrap_or_default())).await,
            None => None,
        };
        let offline = || DescribeLogDirsResult::default().with_error_code(ErrorCode::KafkaStorageError.code());
        let result = result.unwrap_or_else(offline);
        results.push(result.with_log_dir(text(&absolute(path).to_string_lossy())));
    }
    DescribeLogDirsResponse::default().with_results(results)
}

async fn describe(cx: &Replicas, path: &Path, replicas: Replicated) -> DescribeLogDirsResult {
    let topics = replicas.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(text(&name).into()).with_partitions(partitions)
    });
    let (disk, dir) = (cx.env.disk().clone(), path.to_owned());
    let space = cx.env.on_disk_in(path, move || disk.space(&dir)).await.ok();
    let image = &cx.hosted.load().image;
    let has_cordons = image.metadata_version() >= Some(MetadataVersion::CORDONED_DIRECTORIES);
    DescribeLogDirsResult::default()
        .with_topics(topics.collect())
        .with_total_bytes(space.map_or(-1, |space| space.total as i64))
        .with_usable_bytes(space.map_or(-1, |space| space.free as i64))
        .with_is_cordoned(has_cordons && cx.settings.is_cordoned(image, path))
}
