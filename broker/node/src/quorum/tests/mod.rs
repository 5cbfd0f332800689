mod rig;
mod sole_voter;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ottla_log::Disk;
use ottla_metadata::MetadataRecord;
use ottla_metadata::records::{BeginTransactionRecord, TopicRecord};
use ottla_protocol::{Timestamp, TopicId};
use tokio::time::sleep;

use self::rig::{BROKER, Rig, VOTERS};
use super::{AppendError, Deposed, recovery};

const FREQUENT_SNAPSHOTS: &[&str] =
    &["metadata.log.max.record.bytes.between.snapshots=500", "metadata.max.retention.bytes=0"];

fn topic(number: u32) -> MetadataRecord {
    TopicRecord { name: format!("topic-{number}"), topic_id: TopicId::from_random(u128::from(number) << 1) }.into()
}

async fn commit(rig: &Rig, records: impl IntoIterator<Item = MetadataRecord>) {
    let (leader, epoch) = rig.leader().await;
    for record in records {
        let written = rig.quorum(leader).append(epoch, None, &[record]).unwrap();
        rig.quorum(leader).committed(epoch, written.end).await.unwrap();
    }
}

fn files(rig: &Rig, id: u16, extension: &str) -> Vec<String> {
    let entries = rig.disks[&id].list(Path::new("/data/__cluster_metadata-0")).unwrap();
    entries.into_iter().map(|entry| entry.name).filter(|name| name.ends_with(extension)).collect()
}

#[tokio::test(start_paused = true)]
async fn what_was_committed_survives_a_power_cut_of_every_voter() {
    for (is_static, overrides) in
        [(true, &[][..]), (false, &[]), (true, FREQUENT_SNAPSHOTS), (false, FREQUENT_SNAPSHOTS)]
    {
        let mut rig = Rig::new(is_static, overrides).await;
        commit(&rig, (0..40).map(topic)).await;
        assert_eq!(VOTERS.map(|id| rig.cut_power(id)), [None, None, None]);
        for id in VOTERS.into_iter().chain([BROKER]) {
            rig.start(id).await;
        }
        rig.caught_up(BROKER).await;
        assert_eq!(rig.image(BROKER).topics().count(), 40);
        let status = rig.quorum(BROKER).status().borrow().clone();
        assert_eq!((status.voters.len(), status.kraft_version), (3, i16::from(!is_static)));
    }
}

#[tokio::test(start_paused = true)]
async fn two_snapshots_are_kept_and_the_log_before_them_goes() {
    let rig = Rig::new(false, FREQUENT_SNAPSHOTS).await;
    commit(&rig, (0..60).map(topic)).await;
    let (leader, _) = rig.leader().await;
    assert_eq!(files(&rig, leader, ".checkpoint").len(), 2);
    let segments = files(&rig, leader, ".log");
    assert!(segments.len() <= 3 && segments[0] != format!("{:020}.log", 0), "{segments:?}");
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_at_any_point_of_installing_a_snapshot_is_harmless() {
    for changes in 0.. {
        let mut rig = Rig::new(false, FREQUENT_SNAPSHOTS).await;
        rig.start(BROKER).await;
        rig.caught_up(BROKER).await;
        rig.cut_power(BROKER);
        commit(&rig, (0..30).map(topic)).await;
        rig.start(BROKER).await;
        rig.disks[&BROKER].fail_after(changes);
        sleep(Duration::from_millis(100)).await;
        let halted = rig.cut_power(BROKER);
        rig.start(BROKER).await;
        rig.caught_up(BROKER).await;
        if halted.is_none() {
            return assert!(changes > 5, "the disk failed after {changes} changes, and the node went on");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_aborts_an_open_transaction_before_it_is_active() {
    let rig = Rig::new(false, &[]).await;
    let (leader, epoch) = rig.leader().await;
    // Only a Java controller begins one, so to ours any that is open has been abandoned.
    rig.quorum(leader).append(epoch, None, &[BeginTransactionRecord::default().into(), topic(1)]).unwrap();
    sleep(Duration::from_millis(50)).await;
    commit(&rig, [topic(2)]).await;
    let image = rig.image(rig.leader().await.0);
    assert_eq!(image.topics().map(|topic| &*topic.name).collect::<Vec<_>>(), ["topic-2"]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_shuts_down_is_deposed_and_succeeded() {
    let rig = Rig::new(true, &[]).await;
    let (leader, epoch) = rig.leader().await;
    let quorum = rig.quorum(leader);
    let written = quorum.append(epoch, None, &[topic(1)]).unwrap();
    quorum.shutdown().await;
    assert!(quorum.status().borrow().epoch > epoch);
    assert_eq!(quorum.committed(epoch, written.end).await, Err(Deposed));
    assert_eq!(quorum.append(epoch, None, &[topic(2)]), Err(AppendError::Deposed));
    assert_ne!(rig.leader().await.0, leader);
}

#[tokio::test(start_paused = true)]
async fn a_node_of_another_cluster_learns_nothing() {
    let mut rig = Rig::new(false, &[]).await;
    rig.cluster_id = "theirs";
    rig.start(BROKER).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(rig.quorum(BROKER).status().borrow().leader, None);
}

/// Starts `id` on a blank disk, and waits until that disk is one of `voters` voters.
async fn rejoin(rig: &mut Rig, id: u16, voters: usize) {
    rig.disks.remove(&id);
    rig.overrides = vec!["controller.quorum.auto.join.enable=true".into()];
    rig.start(id).await;
    rig.overrides.clear();
    sleep(Duration::from_secs(1)).await;
    let quorum = rig.quorum(rig.leader().await.0);
    let description = quorum.0.inspect(|raft| raft.describe(super::shared::now(&quorum.0.env))).unwrap();
    assert_eq!(description.voters.len(), voters);
    assert!(description.voters.iter().all(|(_, report)| report.log_end == description.high_watermark));
}

#[tokio::test(start_paused = true)]
async fn a_voter_with_a_new_disk_takes_the_place_of_its_old_one() {
    let mut rig = Rig::new(false, &[]).await;
    for id in VOTERS {
        commit(&rig, [topic(id.into())]).await;
        rig.cut_power(id);
        rejoin(&mut rig, id, 3).await;
    }
    assert_eq!(rig.image(rig.leader().await.0).topics().count(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_longest_log_carries_on_after_a_majority_is_lost() {
    let mut rig = Rig::new(false, FREQUENT_SNAPSHOTS).await;
    rig.start(BROKER).await;
    let log_end = |rig: &Rig, id| recovery::log_end(&rig.disks[&id], &rig.settings(id)).unwrap();
    let recover =
        |rig: &Rig, id, end| recovery::recover(Arc::new(rig.disks[&id].clone()), &rig.settings(id), end, Timestamp(1));
    rig.caught_up(1).await;
    rig.cut_power(1);
    commit(&rig, (0..30).map(topic)).await;
    rig.caught_up(BROKER).await;
    let longest = log_end(&rig, BROKER);
    rig.cut_power(2);
    rig.cut_power(3);

    assert!(recover(&rig, 1, longest).unwrap_err().to_string().contains("short of"));
    recover(&rig, 2, longest).unwrap();
    assert!(recover(&rig, 2, longest).unwrap_err().to_string().contains("has been recovered"));
    rig.start(2).await;
    commit(&rig, [topic(30)]).await;
    rejoin(&mut rig, 1, 2).await;
    rejoin(&mut rig, 3, 3).await;
    rig.caught_up(BROKER).await;
    assert_eq!(rig.image(BROKER).topics().count(), 31);
}
