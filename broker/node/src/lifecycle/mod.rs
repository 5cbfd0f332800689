//! A node's standing with the controller.
//!
//! A broker registers, catches up with the metadata, recovers its logs while fenced, is unfenced, and at last asks to
//! shut down. Its heartbeats say which of these it wants. A controller only registers.

mod controller;
mod heartbeat;
mod registration;

use std::sync::Arc;
use std::time::Duration;

use ottla_metadata::Broker;
use ottla_protocol::BrokerEpoch;
use ottla_settings::NodeSettings;
use tokio::sync::watch;

pub(crate) use self::controller::register_controller;
use self::heartbeat::Heartbeats;
use crate::controller_channel::ControllerChannel;
use crate::quorum::Quorum;
use crate::storage::Identity;
use crate::{Env, Lane, watchdog};

/// Leaves time to close the logs within the 30 s that Kubernetes gives a pod by default.
const CONTROLLED_SHUTDOWN_MAX: Duration = Duration::from_secs(15);
/// Longer than an election. A quorum that commits nothing for this long is down, and will not move our leaderships.
const STANDSTILL_MAX: Duration = Duration::from_secs(5);

/// What a broker asks of the controller, in the order of its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Wish {
    StayFenced,
    Serve,
    ShutDown,
}

#[derive(Clone)]
pub(crate) struct Lifecycle {
    settings: Arc<NodeSettings>,
    quorum: Quorum,
    wish: watch::Sender<Wish>,
    epoch: watch::Receiver<Option<BrokerEpoch>>,
    /// The controller has let us go.
    released: watch::Receiver<bool>,
}

impl Lifecycle {
    /// `previous_epoch` vouches that the logs have lost nothing since that registration (KIP-966).
    pub(crate) fn start(
        env: Env,
        settings: Arc<NodeSettings>,
        identity: &Identity,
        quorum: Quorum,
        previous_epoch: Option<BrokerEpoch>,
    ) -> Self {
        let (registered, epoch) = watch::channel(None);
        let (release, released) = watch::channel(false);
        let lifecycle = Self { settings, quorum, wish: watch::Sender::new(Wish::StayFenced), epoch, released };
        let Self { settings, quorum, wish, .. } = lifecycle.clone();
        let request = registration::request(&env, &settings, identity, previous_epoch);
        let channel = ControllerChannel::new(env.clone(), quorum.status(), &format!("heartbeat-{}", settings.node_id));
        let is_stalled = watchdog::start(&env, identity);
        let identity = identity.clone();
        env.clone().spawn(Lane::Quorum, async move {
            let live = async {
                let epoch = registration::register(&channel, &request, settings.initial_registration_timeout).await?;
                tracing::info!(%epoch, "registered with the controller");
                registered.send_replace(Some(epoch));
                Heartbeats::new(&settings, &identity, &quorum, epoch, wish.subscribe(), is_stalled).run(&channel).await
            };
            match live.await {
                Ok(()) => drop(release.send_replace(true)),
                Err(cause) => env.halt(cause),
            }
        });
        lifecycle
    }

    /// None until the broker has registered.
    pub(crate) fn epoch(&self) -> watch::Receiver<Option<BrokerEpoch>> {
        self.epoch.clone()
    }

    /// Waits until the image shows this registration, and so all that happened before it.
    pub(crate) async fn caught_up(&self) {
        self.shown(|_| true).await;
    }

    /// Asks to serve, and waits until the image shows that we may.
    pub(crate) async fn unfence(&self) {
        self.wish.send_modify(|wish| *wish = Wish::Serve.max(*wish));
        self.shown(|broker| !broker.fenced).await;
    }

    /// Asks the controller to move our leaderships away, and waits for that as long as there is hope.
    pub(crate) async fn shut_down(&self) {
        if !self.settings.controlled_shutdown || self.epoch.borrow().is_none() {
            return;
        }
        self.wish.send_replace(Wish::ShutDown);
        let mut released = self.released.clone();
        tokio::select! {
            biased;
            _ = released.wait_for(|released| *released) => tracing::info!("the controller has let this broker go"),
            () = self.quorum_lost() => tracing::warn!("stopping without handing leaderships over: there is no controller"),
            () = tokio::time::sleep(CONTROLLED_SHUTDOWN_MAX) => tracing::warn!("the controlled shutdown took too long"),
        }
    }

    /// Never returns if the node halts first.
    async fn shown(&self, is_awaited: impl Fn(&Broker) -> bool) {
        let registered = self.epoch().wait_for(Option::is_some).await.map(|epoch| *epoch);
        let Ok(Some(epoch)) = registered else { return std::future::pending().await };
        let (id, mut metadata) = (self.settings.node_id, self.quorum.metadata());
        let _ = metadata
            .wait_for(|image| image.broker(id).is_some_and(|ours| ours.epoch == epoch && is_awaited(ours)))
            .await;
    }

    async fn quorum_lost(&self) {
        let mut status = self.quorum.status();
        loop {
            let seen = status.borrow().high_watermark;
            let progress = async { drop(status.wait_for(|status| status.high_watermark > seen).await) };
            if tokio::time::timeout(STANDSTILL_MAX, progress).await.is_err() {
                return;
            }
        }
    }
}
