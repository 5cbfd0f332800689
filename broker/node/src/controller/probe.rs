//! Finds dead brokers without waiting out their sessions: a host that refuses a connection has no process listening.
//!
//! A firewall refuses connections too, so a refusal is proof only from a listener that has recently accepted one. Every
//! controller keeps that record, a standby too, so that it can fence the broker that died with its predecessor at once.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use ottla_metadata::Broker;
use ottla_protocol::{Address, BrokerEpoch, NodeId};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Controller;
use crate::Lane;
use crate::env::now;

/// A dying process closes its sockets one by one, so its listener may outlast the connection that we saw close.
const PAUSES: [Duration; 4] =
    [Duration::ZERO, Duration::from_millis(20), Duration::from_millis(100), Duration::from_millis(400)];
/// A host that does not answer is left to the session timeout.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a listener that has accepted a probe is probed again, to notice a new firewall.
const REACHABILITY_INTERVAL: Duration = Duration::from_secs(10);
/// The same for one that has not.
const REACHABILITY_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// How long an accepted probe counts. Longer than the interval, so a broker's death does not erase the record at once.
const REACHABILITY_TTL: Duration = Duration::from_secs(15);

/// For each broker process, whether this controller can reach its listener. It outlasts terms.
pub(super) type Reachability = BTreeMap<(NodeId, BrokerEpoch), ProbeHistory>;

pub(super) struct ProbeHistory {
    due_at: Instant,
    accepted_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Probes {
    /// The open connections that have carried heartbeats.
    watched: Vec<(NodeId, BrokerEpoch, watch::Receiver<()>)>,
    refused: BTreeMap<NodeId, BrokerEpoch>,
}

impl Probes {
    /// Keeps the first refusal of each process. One that outlived it advertises an address that is not its own from here.
    pub(super) fn believe(&mut self, mut refusals: Vec<(NodeId, BrokerEpoch)>) -> Vec<(NodeId, BrokerEpoch)> {
        refusals.retain(|&(broker, epoch)| self.refused.insert(broker, epoch) != Some(epoch));
        refusals
    }
}

impl Controller {
    /// Probes the broker once the connection that carried its heartbeat closes.
    pub(super) fn watch(&self, broker: NodeId, epoch: BrokerEpoch, open: &watch::Receiver<()>) {
        let mut term = self.term.lock();
        let Some(Probes { watched, .. }) = term.active.as_mut().map(|active| &mut active.probes) else { return };
        if !watched.iter().any(|known| (known.0, known.1) == (broker, epoch) && known.2.same_channel(open)) {
            watched.retain(|(_, _, open)| open.has_changed().is_ok());
            watched.push((broker, epoch, open.clone()));
            self.probe(broker, epoch, Some(open.clone()));
        }
    }

    /// Probes the broker, after `connection` has closed if there is one.
    pub(super) fn probe(&self, broker: NodeId, epoch: BrokerEpoch, connection: Option<watch::Receiver<()>>) {
        let controller = self.clone();
        self.env.spawn(Lane::Quorum, async move {
            if let Some(mut open) = connection {
                while open.changed().await.is_ok() {}
            }
            let suspected_at = now();
            for pause in PAUSES {
                sleep(pause).await;
                let Some(address) = controller.address_of_unfenced(broker, epoch) else { return };
                if controller.connect_to_listener(&address).await != Err(io::ErrorKind::ConnectionRefused) {
                    continue;
                }
                let was_reachable = controller.was_reachable(broker, epoch);
                tracing::info!(%broker, %address, was_reachable, "broker refuses connections");
                if was_reachable {
                    let _ = controller.refusals.send((broker, epoch));
                } else if let Some(active) = &mut controller.term.lock().active {
                    active.core.note_unconfirmed_refusal(broker, suspected_at);
                }
                return;
            }
        });
    }

    /// Probes each broker when it is unfenced, and at intervals from then on. These probes fence nobody.
    pub(super) async fn track_reachability(self) {
        let mut metadata = self.quorum.metadata();
        loop {
            let image = metadata.borrow_and_update().clone();
            self.reachability.lock().retain(|&(id, epoch), _| image.broker(id).is_some_and(|it| it.epoch == epoch));
            image.brokers().filter(|broker| !broker.fenced).for_each(|broker| self.check_reachability(broker));
            if let Ok(Err(_)) = timeout(REACHABILITY_RETRY_INTERVAL, metadata.changed()).await {
                return;
            }
        }
    }

    fn check_reachability(&self, broker: &Broker) {
        let (key, mut reachability) = ((broker.id, broker.epoch), self.reachability.lock());
        let history = reachability.entry(key).or_insert(ProbeHistory { due_at: now(), accepted_at: None });
        if now() < history.due_at {
            return;
        }
        history.due_at = now() + REACHABILITY_RETRY_INTERVAL;
        let (Some(address), controller) = (self.get_probe_address(broker), self.clone()) else { return };
        self.env.spawn(Lane::Quorum, async move {
            if controller.connect_to_listener(&address).await.is_ok()
                && let Some(history) = controller.reachability.lock().get_mut(&key)
            {
                *history = ProbeHistory { due_at: now() + REACHABILITY_INTERVAL, accepted_at: Some(now()) };
            }
        });
    }

    fn was_reachable(&self, broker: NodeId, epoch: BrokerEpoch) -> bool {
        let accepted_at = self.reachability.lock().get(&(broker, epoch)).and_then(|history| history.accepted_at);
        accepted_at.is_some_and(|at| now() - at < REACHABILITY_TTL)
    }

    async fn connect_to_listener(&self, address: &Address) -> Result<(), io::ErrorKind> {
        let connected = timeout(CONNECT_TIMEOUT, self.env.network().connect(address)).await;
        connected.or(Err(io::ErrorKind::TimedOut))?.map(drop).map_err(|error| error.kind())
    }

    fn address_of_unfenced(&self, broker: NodeId, epoch: BrokerEpoch) -> Option<Address> {
        let term = self.term.lock();
        let broker = term.active.as_ref()?.core.image().broker(broker).filter(|it| it.epoch == epoch && !it.fenced)?;
        self.get_probe_address(broker)
    }

    fn get_probe_address(&self, broker: &Broker) -> Option<Address> {
        let endpoint = broker.endpoint(&self.settings.inter_broker_listener_name).or(broker.endpoints.first())?;
        Some(endpoint.address())
    }
}
