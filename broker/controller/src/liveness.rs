//! Which brokers have fallen silent. None of this is in the log: a new controller starts every clock afresh.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ottla_metadata::records::FeatureRange;
use ottla_metadata::{Broker, MetadataImage};
use ottla_protocol::{NodeId, Offset};

use crate::Controller;

/// Six missed heartbeats of ours.
const QUICK_TIMEOUT: Duration = Duration::from_secs(3);
/// Kafka's session timeout.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(9);
/// A broker that was set to a slower pace may miss this many heartbeats.
const GAPS_TOLERATED: u32 = 3;

#[derive(Debug, Default)]
pub(crate) struct Session {
    heard_at: Option<Instant>,
    /// The time between its last two heartbeats.
    gap: Duration,
    /// The last record that it has applied.
    pub(crate) metadata_offset: Option<Offset>,
    /// In a controlled shutdown, the record that took away its last leadership.
    pub(crate) handover_offset: Option<Offset>,
}

#[derive(Debug)]
pub(crate) struct Liveness {
    sessions: BTreeMap<NodeId, Session>,
    /// `broker.session.timeout.ms`, which overrides all evidence.
    fixed_timeout: Option<Duration>,
    started_at: Instant,
    /// When most brokers were last overdue together, which says more about this controller than about them.
    doubted_at: Option<Instant>,
    /// The brokers that have refused a probe since their last heartbeat.
    refusing: BTreeSet<NodeId>,
}

impl Controller {
    /// Notes a refusal by a listener that is not known to be reachable, which a firewall may have sent. It halves the
    /// broker's timeout, unless the broker has sent a heartbeat since `suspected_at`.
    pub fn note_unconfirmed_refusal(&mut self, broker: NodeId, suspected_at: Instant) {
        if self.liveness.session(broker).is_none_or(|session| session.heard_at <= Some(suspected_at)) {
            self.liveness.refusing.insert(broker);
        }
    }
}

impl Liveness {
    pub(crate) fn new(fixed_timeout: Option<Duration>, now: Instant) -> Self {
        Self { sessions: BTreeMap::new(), fixed_timeout, started_at: now, doubted_at: None, refusing: BTreeSet::new() }
    }

    pub(crate) fn session(&self, broker: NodeId) -> Option<&Session> {
        self.sessions.get(&broker)
    }

    pub(crate) fn registered(&mut self, broker: NodeId, now: Instant) {
        self.refusing.remove(&broker);
        self.sessions.insert(broker, Session { heard_at: Some(now), ..Session::default() });
    }

    pub(crate) fn heard(&mut self, image: &MetadataImage, broker: NodeId, now: Instant) -> &mut Session {
        // After a pause of ours, the first heartbeats to be handled must not make the rest look like a silent minority.
        self.weigh_doubt(image, now);
        self.refusing.remove(&broker);
        let session = self.sessions.entry(broker).or_default();
        session.gap = session.heard_at.replace(now).map_or(Duration::ZERO, |before| now - before);
        session
    }

    /// Whether this controller has evidence of its own that the broker runs.
    pub(crate) fn vouches_for(&self, broker: &Broker, now: Instant) -> bool {
        self.sessions.contains_key(&broker.id) && !self.is_overdue(broker, now)
    }

    /// The unfenced brokers whose time is up.
    pub(crate) fn expired(&mut self, image: &MetadataImage, now: Instant) -> Vec<NodeId> {
        self.weigh_doubt(image, now);
        let in_doubt = self.fixed_timeout.is_none() && self.doubted_at.is_some_and(|at| now - at < QUICK_TIMEOUT / 2);
        let timeout = |broker: &Broker| match in_doubt {
            true => PATIENT_TIMEOUT,
            false if self.fixed_timeout.is_none() && self.refusing.contains(&broker.id) => self.timeout(broker) / 2,
            false => self.timeout(broker),
        };
        unfenced(image).filter(|broker| self.silence(broker, now) >= timeout(broker)).map(|broker| broker.id).collect()
    }

    fn weigh_doubt(&mut self, image: &MetadataImage, now: Instant) {
        let overdue = unfenced(image).filter(|broker| self.is_overdue(broker, now)).count();
        if 2 * overdue > unfenced(image).count() {
            self.doubted_at = Some(now);
        }
    }

    fn is_overdue(&self, broker: &Broker, now: Instant) -> bool {
        self.silence(broker, now) >= self.timeout(broker) / 2
    }

    fn silence(&self, broker: &Broker, now: Instant) -> Duration {
        now - self.session(broker.id).and_then(|session| session.heard_at).unwrap_or(self.started_at)
    }

    fn timeout(&self, broker: &Broker) -> Duration {
        let gap = self.session(broker.id).map_or(Duration::ZERO, |session| session.gap);
        let by_evidence = if is_java(broker) { PATIENT_TIMEOUT } else { GAPS_TOLERATED * gap };
        self.fixed_timeout.unwrap_or(by_evidence.clamp(QUICK_TIMEOUT, PATIENT_TIMEOUT))
    }
}

fn unfenced(image: &MetadataImage) -> impl Iterator<Item = &Broker> {
    image.brokers().filter(|broker| !broker.fenced)
}

/// Apache Kafka heartbeats every 2 s and pauses to collect garbage.
fn is_java(broker: &Broker) -> bool {
    FeatureRange::are_kafkas(&broker.features)
}
