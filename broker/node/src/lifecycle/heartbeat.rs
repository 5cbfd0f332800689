//! A registered broker's heartbeats: at a steady pace, and at once whenever somebody is waiting for one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ottla_metadata::{MetadataImage, MetadataVersion};
use ottla_protocol::messages::BrokerHeartbeatRequest;
use ottla_protocol::{BrokerEpoch, DirectoryId, ErrorCode, Uuid, from_code};
use ottla_settings::NodeSettings;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Wish;
use crate::controller_channel::ControllerChannel;
use crate::quorum::{Quorum, QuorumStatus};
use crate::storage::Identity;

/// The pace while we wait to be let go, which depends on other brokers and so leaves no trace in the metadata.
const SHUTDOWN_INTERVAL: Duration = Duration::from_millis(20);
/// However much happens, heartbeats are this far apart.
const GAP_MIN: Duration = Duration::from_millis(2);

pub(super) struct Heartbeats<'a> {
    settings: &'a NodeSettings,
    identity: &'a Identity,
    offline: watch::Receiver<BTreeSet<DirectoryId>>,
    epoch: BrokerEpoch,
    wish: watch::Receiver<Wish>,
    is_stalled: watch::Receiver<bool>,
    metadata: watch::Receiver<Arc<MetadataImage>>,
    status: watch::Receiver<QuorumStatus>,
}

impl<'a> Heartbeats<'a> {
    pub(super) fn new(
        settings: &'a NodeSettings,
        identity: &'a Identity,
        quorum: &Quorum,
        epoch: BrokerEpoch,
        wish: watch::Receiver<Wish>,
        is_stalled: watch::Receiver<bool>,
    ) -> Self {
        let offline = identity.offline.subscribe();
        Self {
            settings,
            identity,
            offline,
            epoch,
            wish,
            is_stalled,
            metadata: quorum.metadata(),
            status: quorum.status(),
        }
    }

    /// Ends when the controller lets us go. The error is the cause for halting.
    pub(super) async fn run(mut self, channel: &ControllerChannel) -> Result<(), String> {
        let (id, epoch) = (self.settings.node_id, self.epoch);
        let superseded = || format!("broker {id} has been unregistered, or another process has registered with its id");
        loop {
            let (sent_at, wish, image) =
                (Instant::now(), *self.wish.borrow_and_update(), self.metadata.borrow().clone());
            if image.broker(id).is_some_and(|broker| broker.epoch > epoch) {
                return Err(superseded());
            }
            let offline = self.offline.borrow_and_update().iter().map(|directory| directory.0).collect();
            let request = BrokerHeartbeatRequest::default()
                .with_broker_id(id.into())
                .with_broker_epoch(epoch.0)
                .with_current_metadata_offset(image.end_offset().0 - 1)
                .with_want_fence(wish == Wish::StayFenced || *self.is_stalled.borrow())
                .with_want_shut_down(wish == Wish::ShutDown)
                .with_offline_log_dirs(offline)
                .with_cordoned_log_dirs(self.cordoned(&image));
            match channel.send(&request, self.settings.quorum.request_timeout).await {
                Ok(response) => match from_code(response.error_code) {
                    Ok(()) if response.should_shut_down && wish == Wish::ShutDown => return Ok(()),
                    Ok(()) => {}
                    Err(ErrorCode::StaleBrokerEpoch | ErrorCode::BrokerIdNotRegistered) => return Err(superseded()),
                    Err(error) => tracing::warn!("the controller refused a heartbeat: {error:?}"),
                },
                Err(error) => tracing::warn!("a heartbeat failed: {error}"),
            }
            self.pause(sent_at, wish, &image).await;
        }
    }

    /// None until we have seen our registration, and so the settings, or if the log could not record it.
    fn cordoned(&self, image: &MetadataImage) -> Option<Vec<Uuid>> {
        let recordable = image.metadata_version() >= Some(MetadataVersion::CORDONED_DIRECTORIES);
        image.broker(self.settings.node_id).filter(|ours| recordable && ours.epoch == self.epoch)?;
        let cordoned = self.identity.online().filter(|directory| self.settings.is_cordoned(image, &directory.path));
        Some(cordoned.map(|directory| directory.id.0).collect())
    }

    async fn pause(&mut self, sent_at: Instant, wish: Wish, reported: &MetadataImage) {
        let (id, epoch, leader_epoch) = (self.settings.node_id, self.epoch, self.status.borrow().epoch);
        let interval = if wish == Wish::ShutDown { SHUTDOWN_INTERVAL } else { self.settings.heartbeat_interval };
        let is_awaited = |image: &Arc<MetadataImage>| {
            let we_wait =
                wish == Wish::Serve && image.broker(id).is_some_and(|ours| ours.epoch >= epoch && ours.fenced);
            // A broker is let go only once all others have reported seeing its leaderships move.
            let another_waits = || image.brokers().any(|broker| broker.in_controlled_shutdown && !broker.fenced);
            image.end_offset() > reported.end_offset() && (we_wait || another_waits())
        };
        sleep(GAP_MIN).await;
        tokio::select! {
            biased;
            () = sleep_until(sent_at + interval) => {}
            Ok(()) = self.wish.changed() => {}
            Ok(()) = self.offline.changed() => {}
            Ok(_) = self.metadata.wait_for(is_awaited) => {}
            // A new controller knows nothing of us yet.
            Ok(_) = self.status.wait_for(|status| status.epoch > leader_epoch && status.leader.is_some()) => {}
        }
    }
}
