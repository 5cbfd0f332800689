//! Wires that behave as TCP does: in order, but late, held up in either direction, or cut.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use bytes::BytesMut;
use ottla_client::{BoxFuture, Network, Stream};
use ottla_node::{Acceptor, Ports, Socket};
use ottla_protocol::{Address, NodeId};
use ottla_settings::Listener;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::{mpsc, watch};

use crate::Sim;
use crate::dice::Dice;
use crate::executor::{Executor, Owner};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub(crate) struct Weather {
    /// Nothing gets from the first to the second.
    pub(crate) blocked: BTreeSet<(Owner, Owner)>,
    /// A firewall refuses new connections from the first to the second.
    pub(crate) rejected: BTreeSet<(Owner, Owner)>,
    /// Machines without power, which neither close their connections nor refuse new ones.
    pub(crate) dark: BTreeSet<NodeId>,
    pub(crate) extra_delay_ms: u64,
    /// One write in this many resets its connection, so that requests are repeated whose answers were lost.
    pub(crate) reset_odds: Option<usize>,
}

impl Weather {
    fn passes(&self, from: Owner, to: Owner) -> bool {
        !self.blocked.contains(&(from, to)) && [from, to].iter().flatten().all(|node| !self.dark.contains(node))
    }
}

impl Sim {
    /// Refuses new connections from `from` to `to`, as a firewall's REJECT rule does.
    pub fn reject_connections(&self, from: NodeId, to: NodeId) {
        tracing::info!(%from, %to, "rejecting connections");
        self.weather(|weather| _ = weather.rejected.insert((Some(from), Some(to))));
    }
}

#[derive(Clone)]
pub(crate) struct Wires {
    executor: Executor,
    dice: Dice,
    pub(crate) weather: watch::Sender<Weather>,
    listeners: Arc<Mutex<BTreeMap<Address, mpsc::UnboundedSender<DuplexStream>>>>,
}

pub(crate) fn address(node: NodeId, port: u16) -> Address {
    Address::new(format!("node-{node}"), port)
}

impl Wires {
    pub(crate) fn new(executor: Executor, dice: Dice) -> Self {
        Self { executor, dice, weather: watch::Sender::default(), listeners: Arc::default() }
    }

    pub(crate) fn plug(&self, owner: Owner) -> Plug {
        Plug { wires: self.clone(), owner }
    }

    async fn cross(&self, from: Owner, to: Owner) {
        let delay_max = 1 + self.weather.borrow().extra_delay_ms;
        self.dice.pause(0..=delay_max).await;
        let _ = self.weather.subscribe().wait_for(|weather| weather.passes(from, to)).await;
    }

    /// Ends when the connection does.
    async fn carry(
        &self,
        from: Owner,
        mut source: impl AsyncRead + Unpin,
        to: Owner,
        mut sink: impl AsyncWrite + Unpin,
    ) {
        let mut bytes = BytesMut::with_capacity(1 << 10);
        loop {
            let read = source.read_buf(&mut bytes).await;
            self.cross(from, to).await;
            let is_reset = self.weather.borrow().reset_odds.is_some_and(|odds| self.dice.one_in(odds));
            if is_reset || !matches!(read, Ok(1..)) || sink.write_all(&bytes).await.is_err() {
                return;
            }
            bytes.clear();
        }
    }
}

/// The network as one machine sees it.
pub(crate) struct Plug {
    wires: Wires,
    owner: Owner,
}

impl Network for Plug {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let (wires, from) = (self.wires.clone(), self.owner);
            let to = address.host.strip_prefix("node-").and_then(|id| id.parse().ok()).map(NodeId);
            wires.cross(from, to).await;
            let ((near, near_wire), (far, far_wire)) =
                (tokio::io::duplex(BUFFER_BYTES), tokio::io::duplex(BUFFER_BYTES));
            let is_rejected = wires.weather.borrow().rejected.contains(&(from, to));
            let is_accepted =
                !is_rejected && wires.listeners.lock().get(address).is_some_and(|listener| listener.send(far).is_ok());
            wires.cross(to, from).await;
            if !is_accepted {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            self.wires.executor.spawn(None, async move {
                let ((near_in, near_out), (far_in, far_out)) =
                    (tokio::io::split(near_wire), tokio::io::split(far_wire));
                tokio::select! {
                    biased;
                    () = wires.carry(from, near_in, to, far_out) => {}
                    () = wires.carry(to, far_in, from, near_out) => {}
                }
            });
            Ok(Box::new(near) as Box<dyn Stream>)
        })
    }
}

impl Ports for Plug {
    fn listen(&self, listener: &Listener) -> io::Result<Box<dyn Acceptor>> {
        let (sender, backlog) = mpsc::unbounded_channel();
        self.wires.listeners.lock().insert(listener.address.clone(), sender);
        Ok(Box::new(Backlog(backlog)))
    }
}

struct Backlog(mpsc::UnboundedReceiver<DuplexStream>);

impl Acceptor for Backlog {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, IpAddr)>> {
        Box::pin(async {
            let stream = self.0.recv().await.ok_or(io::ErrorKind::AddrInUse)?;
            Ok((ottla_node::copying(stream), Ipv4Addr::LOCALHOST.into()))
        })
    }
}
