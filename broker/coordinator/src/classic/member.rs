//! One member of a classic group.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{Protocol, Ticket};

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) instance_id: Option<String>,
    pub(super) client_id: String,
    pub(super) client_host: String,
    pub(super) session_timeout: Duration,
    pub(super) rebalance_timeout: Duration,
    /// Most preferred first.
    pub(super) protocols: Vec<Protocol>,
    pub(super) assignment: Bytes,
    pub(super) last_heard: Instant,
    pub(super) joining: Option<Ticket>,
    pub(super) syncing: Option<Ticket>,
    /// It has yet to ask for its assignment in this generation.
    pub(super) owes_sync: bool,
}

impl Member {
    pub(super) fn renew(&mut self, now: Instant) {
        self.last_heard = now;
    }

    /// A member that waits for us cannot send heartbeats, so its session does not run.
    pub(super) fn expires_at(&self) -> Option<Instant> {
        (self.joining.is_none() && self.syncing.is_none()).then(|| self.last_heard + self.session_timeout)
    }

    pub(super) fn offers(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|offered| offered.name == protocol)
    }

    pub(super) fn subscription(&self, protocol: Option<&str>) -> Bytes {
        let offered = self.protocols.iter().find(|offered| Some(&*offered.name) == protocol);
        offered.map(|offered| offered.metadata.clone()).unwrap_or_default()
    }
}
