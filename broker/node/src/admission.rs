//! What all connections may take between them: sockets, and memory for requests and replies in transit.
//!
//! Nobody waits for memory, since those who hold it might never finish. When it runs out, the transfer that has been
//! going on for longest loses its connection, and that is never a client that keeps up.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ottla_security::Bucket;
use ottla_settings::{ConnectionLimits, NodeSettings};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::env::now;

/// Any connection may hold this much without being counted.
pub(crate) const FREE_BYTES: usize = 16 << 10;

pub(crate) struct Admission {
    limits: ConnectionLimits,
    limits_by_address: BTreeMap<IpAddr, usize>,
    /// None for no limit.
    pub(crate) arrivals: Option<Arrivals>,
    began: Instant,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    connections: usize,
    by_address: BTreeMap<IpAddr, usize>,
    bytes: usize,
    /// Of `bytes`, those of seats that have been evicted and have yet to let go.
    evicted_bytes: usize,
    /// The bytes of each seat that is counted and has not been evicted, by its number.
    holders: BTreeMap<u64, (usize, Arc<Signals>)>,
    seats: u64,
}

/// What a seat and the ledger tell each other without its lock.
#[derive(Default)]
pub(crate) struct Signals {
    /// When its transfer began, in microseconds since the ledger did.
    began: AtomicU64,
    /// It must let go, and close if it cannot.
    pub(crate) evicted: Notify,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Full {
    #[error("there are max.connections already")]
    Node,
    #[error("its address has max.connections.per.ip already")]
    Address,
    #[error("its address is over its connection_creation_rate")]
    Rate,
}

/// A limit on the rate of new connections.
pub(crate) struct Arrivals(Mutex<Bucket>);

impl Arrivals {
    pub(crate) fn new(per_second: u32) -> Self {
        Self(Mutex::new(Bucket::new(per_second.into(), Duration::from_secs(1), now())))
    }

    /// Counts one, and returns how long the next has to wait.
    pub(crate) fn count(&self) -> Duration {
        self.0.lock().spend(1.0, now())
    }
}

/// One connection's share.
pub(crate) struct Seat {
    admission: Arc<Admission>,
    address: IpAddr,
    number: u64,
    held: usize,
    pub(crate) signals: Arc<Signals>,
}

impl Admission {
    pub(crate) fn new(settings: &NodeSettings, per_second: Option<u32>) -> Arc<Self> {
        Arc::new(Self {
            limits: settings.connection_limits,
            limits_by_address: settings.connections_by_address.clone(),
            arrivals: per_second.map(Arrivals::new),
            began: now(),
            ledger: Mutex::default(),
        })
    }

    pub(crate) fn admit(self: &Arc<Self>, address: IpAddr) -> Result<Seat, Full> {
        let ledger = &mut *self.ledger.lock();
        if self.limits.count.is_some_and(|limit| ledger.connections >= limit) {
            return Err(Full::Node);
        }
        let limit = self.limits_by_address.get(&address).unwrap_or(&self.limits.count_per_address);
        if ledger.by_address.get(&address).unwrap_or(&0) >= limit {
            return Err(Full::Address);
        }
        ledger.connections += 1;
        *ledger.by_address.entry(address).or_default() += 1;
        ledger.seats += 1;
        Ok(Seat { admission: self.clone(), address, number: ledger.seats, held: 0, signals: Arc::default() })
    }
}

impl Seat {
    /// Says how much the connection holds now. A transfer that `is_new` goes to the back of the line for eviction.
    ///
    /// Returns whether that is too much until evicted seats have had their turn to let go.
    #[inline]
    pub(crate) fn hold(&mut self, bytes: usize, is_new: bool) -> bool {
        let bytes = if bytes > FREE_BYTES { bytes } else { 0 };
        if bytes > 0 && (is_new || self.held == 0) {
            self.signals.began.store((now() - self.admission.began).as_micros() as u64, Relaxed);
        }
        bytes != self.held && self.record(bytes)
    }

    fn record(&mut self, bytes: usize) -> bool {
        let ledger = &mut *self.admission.ledger.lock();
        let held = std::mem::replace(&mut self.held, bytes);
        ledger.bytes = ledger.bytes - held + bytes;
        if ledger.holders.remove(&self.number).is_none() {
            ledger.evicted_bytes -= held;
        }
        if bytes == 0 {
            return false;
        }
        let budget = self.admission.limits.memory_bytes.unwrap_or(usize::MAX);
        // Before this seat is in line, so that a request that is larger than the whole budget can still arrive.
        while ledger.bytes - ledger.evicted_bytes > budget
            && let Some((&oldest, _)) = ledger.holders.iter().min_by_key(|(_, (_, seat))| seat.began.load(Relaxed))
            && let Some((bytes, seat)) = ledger.holders.remove(&oldest)
        {
            ledger.evicted_bytes += bytes;
            seat.evicted.notify_one();
        }
        ledger.holders.insert(self.number, (bytes, self.signals.clone()));
        ledger.bytes > budget && ledger.evicted_bytes > 0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.hold(0, false);
        let ledger = &mut *self.admission.ledger.lock();
        ledger.connections -= 1;
        match ledger.by_address.get_mut(&self.address) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(ledger.by_address.remove(&self.address)),
        }
    }
}
