//! The active controller's decisions: nodes, topics, elections, reassignments, settings, features and access.
//!
//! Each request gives a [`Decision`]: records for the metadata log, and a reply. The driver appends the records, hands
//! them to [`Controller::replay`], and sends the reply only once all that was replayed is committed. A controller
//! lives for one epoch of the quorum, so being deposed needs no rollback: it is dropped.
//!
//! Invariant: no clock, socket or hash-order iteration here, so equal inputs give equal records.

mod acls;
mod brokers;
mod configs;
mod credentials;
mod draft;
mod election;
mod features;
mod isr;
mod liveness;
mod placement;
mod quotas;
mod reassignment;
mod rejection;
mod tally;
mod topics;

use std::sync::Arc;
use std::time::Instant;

use ottla_metadata::records::NoOpRecord;
use ottla_metadata::{MetadataImage, MetadataRecord};
use ottla_protocol::Offset;
use ottla_settings::NodeSettings;

pub use crate::brokers::{Heartbeat, HeartbeatReply, PRODUCER_ID_BLOCK, Registration};
pub use crate::configs::{ConfigChange, Edit};
pub use crate::credentials::CredentialChange;
pub use crate::draft::Decision;
use crate::draft::Draft;
pub use crate::election::Election;
use crate::election::Intent;
pub use crate::features::{FeatureUpdate, QuorumFacts};
pub use crate::isr::IsrChange;
use crate::liveness::Liveness;
pub use crate::quotas::QuotaChange;
pub use crate::reassignment::Reassignment;
pub use crate::rejection::Rejection;
use crate::tally::Tally;
pub use crate::topics::{Created, Growth, NewTopic, PARTITIONS_PER_REQUEST_MAX, TopicRef, check_topic_name};

/// Leaderships returned in one pass, so that brokers take up a large cluster's in steps.
const REBALANCE_PARTITIONS_MAX: usize = 1000;

pub struct Controller {
    settings: Arc<NodeSettings>,
    /// Ahead of what is committed.
    image: MetadataImage,
    tally: Tally,
    liveness: Liveness,
    random: fastrand::Rng,
    rebalanced_at: Instant,
    written_at: Instant,
}

impl Controller {
    /// `image` must hold every record of earlier epochs. The first decision must be [`Self::activate`].
    pub fn new(settings: Arc<NodeSettings>, image: MetadataImage, now: Instant, seed: u64) -> Self {
        let mut tally = Tally::default();
        tally.update(&MetadataImage::default(), &image);
        Self {
            liveness: Liveness::new(settings.controller.session_timeout, now),
            settings,
            image,
            tally,
            random: fastrand::Rng::with_seed(seed),
            rebalanced_at: now,
            written_at: now,
        }
    }

    /// Starts an empty log with `bootstrap`, and finishes any elections that the last controller left undone.
    pub fn activate(&self, bootstrap: &[MetadataRecord]) -> Decision<()> {
        let mut draft = self.draft();
        if self.image.metadata_version().is_none() {
            bootstrap.iter().for_each(|record| draft.push(record.clone()));
        }
        if draft.image.elr_enabled() {
            draft.pin_min_isr();
        }
        draft.settle_all();
        draft.divisible(())
    }

    /// What the passing of time calls for. Call it several times a second.
    pub fn tick(&mut self, now: Instant) -> Decision<()> {
        let silent = self.liveness.expired(&self.image, now);
        let mut draft = Draft::new(&self.settings, &self.image);
        draft.fence(&silent);
        let due = |since: Instant, interval: Option<_>| interval.is_some_and(|interval| now - since >= interval);
        if due(self.rebalanced_at, self.settings.controller.rebalance_interval) {
            self.rebalanced_at = now;
            let displaced = self.tally.displaced.iter().copied().take(REBALANCE_PARTITIONS_MAX);
            draft.elect(displaced, &Intent { return_to_preferred: true, ..Intent::default() });
        }
        // A log that keeps moving lets each node measure how far behind it is (KIP-835).
        if draft.is_empty() && due(self.written_at, self.settings.controller.idle_interval) {
            draft.push(NoOpRecord {});
        }
        draft.divisible(())
    }

    /// Takes in the records of the last decision, which now end at `end_offset` of the log.
    pub fn replay(&mut self, records: &[MetadataRecord], end_offset: Offset, now: Instant) {
        let older = self.image.clone();
        for record in records {
            self.image.replay(record).expect("a decision's records were replayed on its draft");
        }
        self.image.advance_to(end_offset);
        self.tally.update(&older, &self.image);
        self.written_at = now;
    }

    /// With every decision so far, committed or not.
    pub fn image(&self) -> &MetadataImage {
        &self.image
    }

    pub fn offline_partitions(&self) -> usize {
        self.tally.offline.len()
    }

    fn draft(&self) -> Draft<'_> {
        Draft::new(&self.settings, &self.image)
    }
}

#[cfg(test)]
mod tests;
