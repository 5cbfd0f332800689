//! A follower never truncates committed records, unless the controller has recorded an unclean election.

use std::ops::Range;

use ottla_log::ReadLimit;
use ottla_protocol::{NodeId, Offset};

use super::peer_reader::{PeerReader, parse_headers};
use super::{Partition, Replicas};

const COMPARISON_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TruncationDecision {
    Allow,
    /// The leader has the records too. Until they have been fetched again, this replica must not be elected.
    Refetch,
    Refuse,
}

impl Replicas {
    /// Whether this follower may remove its batches from `offset` on, to match the log of `leader`.
    pub(super) async fn decide_truncation(
        &self,
        partition: &Partition,
        leader: NodeId,
        offset: Offset,
    ) -> TruncationDecision {
        let (committed, was_unclean) = {
            let replica = partition.lock();
            let was_unclean = replica.integrity.last_unclean_election > replica.log.last_epoch();
            (offset.max(replica.log.start_offset())..replica.high_watermark, was_unclean)
        };
        // A snapshot of the metadata has no trace of past elections. But one would have taken us out of the ISR and ELR.
        let may_have_been_unclean = || {
            let image = &self.hosted.load().image;
            let is_ours = |id| id == self.settings.node_id;
            self.settings.unclean_leader_election(image, &partition.name.topic)
                && image.partition(partition.id).is_some_and(|it| !it.complete_replicas().any(is_ours))
        };
        if committed.is_empty() || was_unclean || may_have_been_unclean() {
            return TruncationDecision::Allow;
        }
        let Some(is_allowed) = self.has_same_batches(partition, leader, committed.clone()).await else {
            return TruncationDecision::Refuse;
        };
        let was_refused = std::mem::replace(&mut partition.lock().integrity.refuses_truncation, !is_allowed);
        if !is_allowed && !was_refused {
            let offsets = format_args!("{}..{}", committed.start, committed.end);
            tracing::error!(partition = %partition.name, %leader, %offsets, "the leader lacks committed records: keeping them");
        }
        if is_allowed { TruncationDecision::Refetch } else { TruncationDecision::Refuse }
    }

    /// Whether `leader` has our batches at `offsets`. Then only a leader epoch differs, which no CRC covers, or
    /// compaction has taken all records of one.
    async fn has_same_batches(
        &self,
        partition: &Partition,
        leader: NodeId,
        mut offsets: Range<Offset>,
    ) -> Option<bool> {
        let (mut peers, is_compacted) = (PeerReader::new(self), partition.lock().settings.compact);
        while !offsets.is_empty() {
            let theirs = peers.read_intact(leader, partition.id, offsets.start).await?;
            let first_kept = parse_headers(&theirs.bytes).next().filter(|_| is_compacted).map(|it| it.base_offset);
            let first_kept = first_kept.unwrap_or(theirs.log_start_offset);
            if first_kept > offsets.start {
                offsets.start = first_kept;
                continue;
            }
            let limit = ReadLimit { end: offsets.end, bytes: COMPARISON_BYTES, at_least_one: true };
            let read =
                Some(partition.lock()).filter(|replica| replica.has_log())?.log.read_intact(offsets.start, limit);
            let ours = self.run_cold_read(partition, move || read.run()?.map(|range| range.read()).transpose()).await;
            let Some(ours) = ours.ok()?.ok()? else { break };
            let start = offsets.start;
            // Theirs may begin with batches that are damaged here.
            let first = parse_headers(&ours).next()?.base_offset;
            if first > start {
                offsets.start = first;
                continue;
            }
            for (ours, theirs) in parse_headers(&ours).zip(parse_headers(&theirs.bytes)) {
                // Compaction changes a batch's CRC, and nothing else that tells it from another leader's.
                let is_compacted_copy = is_compacted && ours.leader_epoch == theirs.leader_epoch;
                if ours.base_offset != theirs.base_offset || ours.crc != theirs.crc && !is_compacted_copy {
                    break;
                }
                offsets.start = ours.end_offset();
            }
            if offsets.start == start {
                return Some(false);
            }
        }
        Some(true)
    }
}
