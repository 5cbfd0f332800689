//! The lag of the groups that this broker coordinates. It asks the leaders at each reading, so both offsets are fresh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ottla_client::admin::{Isolation, OffsetQuery};
use ottla_metadata::MetadataImage;
use ottla_protocol::{NodeId, Offset, TopicPartition};
use tokio::time::timeout;

use crate::groups::Groups;
use crate::replicas::Replicas;

/// A leader that takes longer is left out, so that a scrape does not fail when it matters most.
const LEADER_PATIENCE: Duration = Duration::from_secs(1);
/// Any client can make up groups. These bound the work of a reading, and the length of a label.
const OFFSETS_MAX: usize = 200_000;
const GROUP_BYTES_MAX: usize = 255;

pub struct Lag {
    pub group: Arc<str>,
    pub partition: TopicPartition,
    pub records: u64,
}

/// Also gives how many committed offsets were beyond the limits. `own_ends` are those of the partitions led here.
pub(super) async fn measure(
    groups: &Groups,
    replicas: &Replicas,
    image: &MetadataImage,
    us: NodeId,
    own_ends: impl AsyncFnOnce() -> BTreeMap<TopicPartition, Offset>,
) -> (Vec<Lag>, usize) {
    let (mut committed, mut left_out) = (Vec::<(Arc<str>, _, _)>::new(), 0);
    groups.visit_offsets(|group, partition, offset| {
        if committed.len() == OFFSETS_MAX || group.len() > GROUP_BYTES_MAX {
            left_out += 1;
        } else if let Some(offset) = Offset::from_wire(offset) {
            let same = committed.last().map(|(last, ..)| last).filter(|last| ***last == *group);
            committed.push((same.cloned().unwrap_or_else(|| group.into()), partition.clone(), offset));
        }
    });
    let mut by_leader = BTreeMap::<NodeId, BTreeSet<_>>::new();
    for (_, partition, _) in &committed {
        let leader = image.partition_named(&partition.topic, partition.index).and_then(|(_, it)| it.leader);
        leader
            .filter(|&leader| leader != us)
            .map(|leader| by_leader.entry(leader).or_default().insert(partition.clone()));
    }
    let asked =
        by_leader.into_iter().map(|(leader, partitions)| timeout(LEADER_PATIENCE, ends(replicas, leader, partitions)));
    let (mut ends, theirs) = tokio::join!(biased; own_ends(), join_all(asked));
    ends.extend(theirs.into_iter().flatten().flatten().flatten());
    let lags = committed.into_iter().filter_map(|(group, partition, offset)| {
        Some(Lag { records: (*ends.get(&partition)? - offset).max(0) as u64, group, partition })
    });
    (lags.collect(), left_out)
}

async fn ends(
    replicas: &Replicas,
    leader: NodeId,
    partitions: BTreeSet<TopicPartition>,
) -> Option<Vec<(TopicPartition, Offset)>> {
    let (mut connection, partitions) = (replicas.connect(leader).await?, Vec::from_iter(partitions));
    let found = connection.list_offsets(&partitions, OffsetQuery::End(Isolation::Uncommitted)).await.ok()?;
    Some(partitions.into_iter().zip(found).filter_map(|(partition, end)| Some((partition, end.ok()??))).collect())
}
