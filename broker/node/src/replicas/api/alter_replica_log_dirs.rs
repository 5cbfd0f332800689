//! AlterReplicaLogDirs: moves replicas between this broker's directories.

use std::collections::BTreeMap;
use std::path::Path;

use ottla_log::LogDir;
use ottla_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use ottla_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use ottla_protocol::{ErrorCode, TopicPartition, code_of};

use super::absolute;
use crate::call::Call;
use crate::replicas::Replicas;

pub(super) async fn handle(
    cx: &Replicas,
    _: &Call,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    // Of two places for one replica, the later wins.
    let mut asked = BTreeMap::<_, BTreeMap<_, _>>::new();
    for directory in &request.dirs {
        for topic in &directory.topics {
            asked
                .entry(&topic.name)
                .or_default()
                .extend(topic.partitions.iter().map(|&index| (index, &directory.path)));
        }
    }
    let mut results = Vec::new();
    for (topic, targets) in asked {
        let mut partitions = Vec::new();
        for (index, path) in targets {
            let outcome = alter(cx, TopicPartition::new(topic.as_str(), index), Path::new(path.as_str())).await;
            let result = AlterReplicaLogDirPartitionResult::default().with_partition_index(index);
            partitions.push(result.with_error_code(code_of(&outcome)));
        }
        results
            .push(AlterReplicaLogDirTopicResult::default().with_topic_name(topic.clone()).with_partitions(partitions));
    }
    AlterReplicaLogDirsResponse::default().with_results(results)
}

async fn alter(cx: &Replicas, name: TopicPartition, path: &Path) -> Result<(), ErrorCode> {
    if !LogDir::can_name_future(&name) {
        return Err(ErrorCode::InvalidTopicException);
    }
    let listed =
        cx.settings.log_dirs.iter().find(|listed| absolute(listed) == path).ok_or(ErrorCode::LogDirNotFound)?;
    let target = cx.online().find(|directory| directory.path() == listed).ok_or(ErrorCode::KafkaStorageError)?.index;
    let hosted = cx.hosted.load_full();
    if cx.settings.is_cordoned(&hosted.image, listed) {
        return Err(ErrorCode::InvalidReplicaAssignment);
    }
    let (id, _) = hosted.image.partition_named(&name.topic, name.index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
    let Some(partition) = hosted.partitions.get(&id) else {
        // A reassignment may be about to bring it here. The client asks again.
        cx.wishes.lock().insert(id, target);
        return Err(ErrorCode::ReplicaNotAvailable);
    };
    cx.move_to(partition, target).await.map_err(|error| match error {
        ErrorCode::NotLeaderOrFollower => ErrorCode::ReplicaNotAvailable,
        error => error,
    })
}
