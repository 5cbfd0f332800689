//! The requests in flight: at most one to each address, with a pause after one that got us nowhere.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ottla_protocol::Address;

use crate::Request;

/// The pause doubles this often. It stays short, because it is also how late a new leader may be found.
const DOUBLINGS_MAX: u32 = 2;

#[derive(Debug, Default)]
struct Link {
    in_flight: Option<Request>,
    setbacks: u32,
    paused_until: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct Links(BTreeMap<Address, Link>);

impl Links {
    pub(crate) fn is_free(&self, to: &Address) -> bool {
        self.0.get(to).is_none_or(|link| link.in_flight.is_none() && link.paused_until.is_none())
    }

    pub(crate) fn sent(&mut self, to: Address, request: Request) {
        self.0.entry(to).or_default().in_flight = Some(request);
    }

    /// The request that an outcome from `from` belongs to.
    pub(crate) fn settle(&mut self, from: &Address) -> Option<Request> {
        self.0.get_mut(from)?.in_flight.take()
    }

    pub(crate) fn progressed(&mut self, to: &Address) {
        self.0.remove(to);
    }

    /// The first setback costs no pause: after a closed connection, the next try tells whether the peer is gone.
    pub(crate) fn set_back(&mut self, to: &Address, now: Instant, backoff: Duration) {
        let Some(link) = self.0.get_mut(to) else { return };
        link.paused_until =
            link.setbacks.checked_sub(1).map(|earlier| now + backoff * (1 << earlier.min(DOUBLINGS_MAX)));
        link.setbacks = link.setbacks.saturating_add(1);
    }

    /// Ends every pause, because there is something new to say.
    pub(crate) fn forgive(&mut self) {
        self.0.retain(|_, link| link.in_flight.is_some());
    }

    pub(crate) fn resume(&mut self, now: Instant) {
        for link in self.0.values_mut() {
            link.paused_until.take_if(|until| *until <= now);
        }
    }

    pub(crate) fn next_resume(&self) -> Option<Instant> {
        self.0.values().filter_map(|link| link.paused_until).min()
    }
}
