//! One listener: accepts connections, and starts a task for each that there is room for.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ottla_settings::{Listener, NodeSettings};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::admission::{Admission, Arrivals, Full, Seat};
use crate::connection::{self, Service};
use crate::env::now;
use crate::metrics::RequestMeter;
use crate::security::Protection;
use crate::{Acceptor, Env, Lane, Ports};

/// After a failed accept, which is most often for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Clients that are turned away try again at once.
pub(crate) const WARNING_GAP: Duration = Duration::from_secs(10);
/// A connection that its address's quota would keep waiting for longer is closed (KIP-612).
const QUOTA_WAIT_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Door {
    pub(crate) env: Env,
    pub(crate) lane: Lane,
    pub(crate) name: Arc<str>,
    pub(crate) settings: Arc<NodeSettings>,
    pub(crate) service: Arc<dyn Service>,
    pub(crate) admission: Arc<Admission>,
    /// The quorum and replication must not wait for a quota that was meant for clients.
    pub(crate) is_for_nodes: bool,
    pub(crate) protection: Arc<Protection>,
    pub(crate) meter: Arc<RequestMeter>,
}

impl Door {
    pub(crate) async fn open(self, ports: Arc<dyn Ports>, listener: Listener) -> io::Result<()> {
        let (failed, failure) = oneshot::channel();
        // A socket belongs to the thread that opens it.
        self.env.clone().spawn(self.lane, async move {
            match ports.listen(&listener) {
                Ok(acceptor) => {
                    drop(failed);
                    Arc::new(self).accept(acceptor).await;
                }
                Err(cause) => drop(failed.send(cause)),
            }
        });
        failure.await.map_or(Ok(()), Err)
    }

    async fn accept(self: Arc<Self>, mut acceptor: Box<dyn Acceptor>) {
        let mut quiet_until = Instant::now();
        let arrivals = self.protection.connections_per_second.map(Arrivals::new);
        loop {
            let refusal = match acceptor.accept().await {
                Ok((socket, address)) => match self.admit(address) {
                    Ok((seat, wait)) => {
                        let door = self.clone();
                        self.env.spawn(self.lane, async move {
                            pause(wait).await;
                            connection::serve(door, seat, address, socket).await;
                        });
                        let limits = arrivals.iter().chain(&self.admission.arrivals);
                        pause(limits.map(Arrivals::count).max().unwrap_or_default()).await;
                        continue;
                    }
                    Err(full) => format!("refusing a connection from {address}: {full}"),
                },
                Err(error) => {
                    sleep(ACCEPT_PAUSE).await;
                    format!("cannot accept a connection: {error}")
                }
            };
            if Instant::now() >= quiet_until {
                tracing::warn!(listener = &*self.name, "{refusal}");
                quiet_until = Instant::now() + WARNING_GAP;
            }
        }
    }

    /// Also gives how long the connection waits for the quota of its address.
    fn admit(self: &Arc<Self>, address: IpAddr) -> Result<(Seat, Duration), Full> {
        // Each connection's task holds the door, as does the one that accepts.
        if self.protection.connections_max.is_some_and(|limit| Arc::strong_count(self) > limit) {
            return Err(Full::Node);
        }
        let seat = self.admission.admit(address)?;
        let image = self.service.access().filter(|image| !self.is_for_nodes && !image.quotas().is_empty());
        let bucket = image.and_then(|image| self.env.security().buckets.of_address(image.quotas(), address, now()));
        match bucket.as_deref().map(|bucket| bucket.lock()) {
            None => Ok((seat, Duration::ZERO)),
            Some(mut bucket) => {
                (bucket.debt(now()) < QUOTA_WAIT_MAX).then(|| (seat, bucket.spend(1.0, now()))).ok_or(Full::Rate)
            }
        }
    }
}

/// Even a sleep of no length waits for the timer's next tick.
async fn pause(length: Duration) {
    if !length.is_zero() {
        sleep(length).await;
    }
}
