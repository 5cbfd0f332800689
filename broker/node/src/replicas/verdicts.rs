//! Authorizing the partitions of one Produce or Fetch, which come in runs of one topic.

use ottla_protocol::{ErrorCode, TopicKey};
use ottla_security::Operation;

use super::Replicas;
use crate::call::Peer;

pub(super) struct Verdicts<'a> {
    replicas: &'a Replicas,
    peer: &'a Peer,
    operation: Operation,
    last: Option<(TopicKey, Result<(), ErrorCode>)>,
}

impl<'a> Verdicts<'a> {
    pub(super) fn new(replicas: &'a Replicas, peer: &'a Peer, operation: Operation) -> Self {
        Self { replicas, peer, operation, last: None }
    }

    #[inline]
    pub(super) fn on(&mut self, topic: &TopicKey) -> Result<(), ErrorCode> {
        match &self.last {
            _ if self.peer.subject().is_unrestricted() => Ok(()),
            Some((last, verdict)) if last == topic => *verdict,
            _ => self.last.insert((topic.clone(), self.replicas.authorize(self.peer, self.operation, topic))).1,
        }
    }

    /// For a request that has waited, during which its right may have gone.
    pub(super) fn forget(&mut self) {
        self.last = None;
    }
}
