//! Keeping a replica that may lack committed records from leading over one that has them.
//!
//! The replica reports the LOST directory, so the controller takes it out of the ISR and the ELR. Once another leads,
//! it follows. If no replica is known to be complete, it compares all their logs and has the longest elected.

use std::sync::Arc;
use std::time::Duration;

use ottla_log::Loss;
use ottla_metadata::Partition as Described;
use ottla_protocol::fetch::Position;
use ottla_protocol::messages::AlterPartitionRequest;
use ottla_protocol::messages::alter_partition_request::{BrokerState, PartitionData, TopicData};
use ottla_protocol::{LeaderEpoch, NodeId};
use ottla_replication::LogEnd;
use tokio::time::{sleep, timeout};

use super::integrity::Incomplete;
use super::peer_reader::PeerReader;
use super::{Partition, Replica, Replicas, syncer};
use crate::controller_channel::ControllerChannel;

const POLL_INTERVAL_MAX: Duration = Duration::from_millis(250);
const POLL_INTERVAL_MIN: Duration = Duration::from_millis(10);
const NOMINATION_TIMEOUT: Duration = Duration::from_secs(5);
/// Keeps the controller's answer to one request within one batch of its log.
const NOMINATIONS_MAX: usize = 1000;

impl Replicas {
    /// Withdraws a replica whose log has turned out to be incomplete while the broker runs.
    pub(super) fn mark_incomplete(&self, partition: &Arc<Partition>, loss: Option<Loss>) {
        let described = self.hosted.load().image.partition(partition.id).cloned();
        let has_peers = described.is_none_or(|described| described.replicas.len() > 1);
        self.step(partition, |replica, _| replica.mark_incomplete(loss, has_peers));
        self.report_directory(partition);
        self.to_resolve.push(partition);
    }

    /// Whether the fetch of a `follower` that has diverged shows that it is the leader's log that lacks records.
    pub(super) fn is_leader_suspect(
        &self,
        partition: &Partition,
        replica: &mut Replica,
        follower: NodeId,
        position: &Position,
    ) -> bool {
        let image = &self.hosted.load().image;
        let (Some(described), Ok(leader)) = (image.partition(partition.id), replica.leader(None)) else { return false };
        let is_complete = described.complete_replicas().any(|id| id == follower);
        let is_longer = LogEnd { epoch: position.last_epoch, offset: position.offset }.is_after(replica.get_log_end());
        // With no ELR to elect from, a withdrawal only leads to a comparison of the logs.
        let can_compare =
            described.elr.is_empty() && !self.settings.unclean_leader_election(image, &partition.name.topic);
        // Damage to the last writes before a crash looks like a torn write, and leaves no other evidence.
        let is_alone = replica.integrity.is_end_unconfirmed && leader.isr_count() == 1;
        is_alone && is_longer && (is_complete || can_compare)
            || is_complete && replica.integrity.record_divergence(follower, position.offset)
    }
}

pub(super) async fn run(replicas: Replicas, channel: ControllerChannel) {
    let mut applied = replicas.applied();
    loop {
        let partitions = replicas.to_resolve.take().await;
        applied.mark_unchanged();
        let (mut peers, mut nominations) = (PeerReader::new(&replicas), Vec::new());
        for partition in partitions {
            let described = replicas.hosted.load().image.partition(partition.id).cloned();
            if let Some(described) = described.filter(|_| partition.lock().has_log()) {
                let nominee = resolve(&replicas, &mut peers, &partition, &described).await;
                nominations.extend(nominee.map(|nominee| describe_nomination(&partition, &described, nominee)));
                update_withdrawal(&replicas, &partition, &described);
            }
            if Some(partition.lock()).is_some_and(|replica| !replica.is_gone() && replica.integrity.needs_attention()) {
                replicas.to_resolve.push(&partition);
            }
        }
        for topics in nominations.chunks(NOMINATIONS_MAX) {
            let request = AlterPartitionRequest::default()
                .with_broker_id(replicas.settings.node_id.into())
                .with_broker_epoch(replicas.epoch.0)
                .with_topics(topics.to_vec());
            // The metadata shows the outcome, and the next pass repeats what has failed.
            let _ = channel.send(&request, NOMINATION_TIMEOUT).await;
        }
        sleep(POLL_INTERVAL_MIN).await;
        let _ = timeout(POLL_INTERVAL_MAX, applied.changed()).await;
    }
}

fn update_withdrawal(replicas: &Replicas, partition: &Arc<Partition>, described: &Described) {
    let has_complete_peer = described.complete_replicas().any(|id| id != replicas.settings.node_id);
    if replicas.step(partition, |replica, now| replica.integrity.update_withdrawal(has_complete_peer, now)) {
        replicas.report_directory(partition);
    }
}

/// Takes the next step for one replica. Returns the peer to nominate as leader, if any.
async fn resolve(
    replicas: &Replicas,
    peers: &mut PeerReader<'_>,
    partition: &Arc<Partition>,
    described: &Described,
) -> Option<NodeId> {
    let (ours, (incomplete, is_leader)) = (replicas.settings.node_id, {
        let replica = partition.lock();
        (replica.integrity.incomplete?, replica.leader(None).is_ok())
    });
    let is_out = described.is_lost(ours) && !described.isr.contains(&ours) && !described.elr.contains(&ours);
    match described.leader {
        _ if is_leader => clear(replicas, partition, incomplete).await,
        Some(leader) if leader != ours && is_out => {
            truncate_to_intact(replicas, partition, described, incomplete).await.then_some(())?;
            clear(replicas, partition, incomplete).await;
        }
        Some(leader) if leader != ours => set_accepted(partition, false),
        None if described.is_lost(ours)
            && !incomplete.is_accepted
            && described.complete_replicas().next().is_none() =>
        {
            let longest = find_longest_log(replicas, peers, partition, described, incomplete).await?;
            set_accepted(partition, longest == ours);
            // A peer that is lost as well finds out by itself that its log is the longest.
            return Some(longest).filter(|&peer| !described.is_lost(peer));
        }
        _ => {}
    }
    None
}

fn set_accepted(partition: &Partition, is_accepted: bool) {
    partition.lock().integrity.incomplete.iter_mut().for_each(|incomplete| incomplete.is_accepted = is_accepted);
}

/// Returns whether the log now ends where it is known to be intact.
async fn truncate_to_intact(
    replicas: &Replicas,
    partition: &Arc<Partition>,
    described: &Described,
    incomplete: Incomplete,
) -> bool {
    let end = partition.lock().log.end_offset();
    let Some(offset) = incomplete.loss.map(|loss| loss.intact_below).filter(|&offset| offset < end) else {
        return true;
    };
    tracing::warn!(partition = %partition.name, from = %offset, "fetching a damaged log again from the leader");
    replicas.cut(partition.clone(), described.leader_epoch, move |log| log.truncate_for_refetch(offset)).await
}

/// Ends the state that `resolved` describes, unless more has been lost meanwhile.
async fn clear(replicas: &Replicas, partition: &Arc<Partition>, resolved: Incomplete) {
    let (target, at) = (partition.clone(), partition.lock().directory);
    let clear = move |replicas: &Replicas, _: &_| {
        let _maintenance = target.maintenance.lock();
        let is_resolved = |replica: &Replica| {
            let current = replica.integrity.incomplete.map(|it| (it.loss, it.since_epoch));
            replica.has_log() && current == Some((resolved.loss, resolved.since_epoch))
        };
        if resolved.loss.is_some() && is_resolved(&target.lock()) {
            // The offsets that a leader has skipped must outlast the file that says to skip them.
            syncer::sync(&target)?;
            let dir = target.lock().log.dir().to_owned();
            Loss::remove(&**replicas.env.disk(), &dir)?;
        }
        Some(target.lock()).filter(|replica| is_resolved(replica)).into_iter().for_each(|mut replica| {
            replica.integrity.incomplete = None;
        });
        Ok(())
    };
    replicas.in_directory(at, clear).await;
    replicas.after_maintenance(partition);
    replicas.to_repair.push(partition);
}

/// `None` while a replica that may have more than ours gives no answer.
async fn find_longest_log(
    replicas: &Replicas,
    peers: &mut PeerReader<'_>,
    partition: &Partition,
    described: &Described,
    incomplete: Incomplete,
) -> Option<NodeId> {
    let is_unclean = replicas.settings.unclean_leader_election(&replicas.hosted.load().image, &partition.name.topic);
    let own_end = partition.lock().get_log_end();
    let mut longest = (replicas.settings.node_id, own_end);
    for peer in peers.list_peers(partition.id) {
        let Some(end) = peers.find_epoch_end(peer, partition.id, LeaderEpoch(i32::MAX)).await else {
            if incomplete.loss.is_some() && !is_unclean {
                return None;
            }
            continue;
        };
        // With no sign of damage ours may be complete, so only a log that contains it can replace it.
        if let (None, Some(epoch)) = (incomplete.loss, own_end.epoch) {
            let common = peers.find_epoch_end(peer, partition.id, epoch).await;
            if !common.is_some_and(|common| common.epoch == Some(epoch) && common.offset >= own_end.offset) {
                continue;
            }
        }
        let wins_tie = incomplete.loss.is_some() && !described.is_lost(peer) && !longest.1.is_after(end);
        if end.is_after(longest.1) || wins_tie {
            longest = (peer, end);
        }
    }
    Some(longest.0)
}

fn describe_nomination(partition: &Partition, described: &Described, nominee: NodeId) -> TopicData {
    tracing::warn!(partition = %partition.name, %nominee, "no replica is known to be complete: electing the longest");
    let change = PartitionData::default()
        .with_partition_index(partition.id.index)
        .with_leader_epoch(described.leader_epoch.0)
        .with_partition_epoch(described.partition_epoch.0)
        .with_new_isr_with_epochs(vec![BrokerState::default().with_broker_id(nominee.into())]);
    TopicData::default().with_topic_id(partition.id.topic.0).with_partitions(vec![change])
}
