//! The life of a node: registration, heartbeats, fencing and controlled shutdown.

use std::collections::BTreeSet;
use std::time::Instant;

use ottla_metadata::features::{KRAFT_VERSION, METADATA_VERSION};
use ottla_metadata::records::{
    BrokerRegistrationChangeRecord, FeatureRange, ProducerIdsRecord, RegisterControllerRecord, Switch,
    UnregisterBrokerRecord, UnregisterControllerRecord,
};
use ottla_metadata::{Broker, MetadataImage, MetadataRecord, MetadataVersion};
use ottla_protocol::{BrokerEpoch, DirectoryId, NodeId, Offset, ProducerId};

use crate::draft::Draft;
use crate::election::Intent;
use crate::rejection::repeated;
use crate::{Controller, Decision, Rejection};

pub const PRODUCER_ID_BLOCK: i32 = 1000;

#[derive(Clone, Debug)]
pub struct Registration {
    /// Its epoch and state are for the controller to fill in.
    pub broker: Broker,
    /// The epoch in which the broker last ran, if it has lost nothing since.
    pub previous_epoch: Option<BrokerEpoch>,
}

#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    /// The last record that the broker has applied.
    pub metadata_offset: Option<Offset>,
    pub want_fence: bool,
    pub want_shutdown: bool,
    pub offline_directories: Vec<DirectoryId>,
    pub cordoned_directories: Option<Vec<DirectoryId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeartbeatReply {
    pub caught_up: bool,
    pub fenced: bool,
    pub should_shut_down: bool,
}

pub(crate) fn registered(image: &MetadataImage, id: NodeId, epoch: BrokerEpoch) -> Result<&Broker, Rejection> {
    image.broker(id).filter(|broker| broker.epoch == epoch).ok_or(Rejection::StaleBroker(id, epoch))
}

/// A request can carry longer text than a record may, and every node would stop at a record that it cannot read.
fn check_readable(registration: impl Into<MetadataRecord>) -> Result<(), Rejection> {
    let read_back = MetadataRecord::decode(&registration.into().encode(MetadataVersion::MAX));
    read_back.map(drop).map_err(|error| Rejection::Registration(format!("The registration cannot be stored: {error}.")))
}

fn change_of(broker: &Broker) -> BrokerRegistrationChangeRecord {
    BrokerRegistrationChangeRecord { id: broker.id, epoch: broker.epoch, ..Default::default() }
}

impl Draft<'_> {
    /// All at once, so that none is elected on its way out, and all stay eligible if the ISR empties.
    pub(crate) fn fence(&mut self, brokers: &[NodeId]) {
        let unfenced = brokers.iter().filter_map(|&id| self.image.broker(id)).filter(|broker| !broker.fenced);
        let changes: Vec<_> =
            unfenced.map(|broker| BrokerRegistrationChangeRecord { fenced: Switch::On, ..change_of(broker) }).collect();
        self.change_brokers(changes);
    }

    fn change_brokers(&mut self, changes: impl IntoIterator<Item = BrokerRegistrationChangeRecord>) {
        let before = self.image.end_offset();
        changes.into_iter().for_each(|change| self.push(change));
        if self.image.end_offset() > before {
            self.settle_all();
        }
    }

    /// Takes a broker that may have lost records out of every ISR and ELR.
    fn distrust(&mut self, broker: NodeId) {
        let image = self.image.clone();
        let held = image.partitions().filter(|(_, partition)| partition.replicas.contains(&broker));
        self.elect(held.map(|(id, _)| id), &Intent { damaged: Some(broker), ..Intent::default() });
    }

    fn note_directories(&mut self, broker: &Broker, heartbeat: &Heartbeat) {
        let mut change = change_of(broker);
        let online = broker.log_dirs.iter().filter(|directory| !heartbeat.offline_directories.contains(directory));
        if online.clone().count() < broker.log_dirs.len() {
            change.log_dirs = online.copied().collect();
        }
        let recordable = self.image.metadata_version() >= Some(MetadataVersion::CORDONED_DIRECTORIES);
        if recordable && heartbeat.cordoned_directories != broker.cordoned_log_dirs {
            change.cordoned_log_dirs.clone_from(&heartbeat.cordoned_directories);
        }
        self.change_brokers((change != change_of(broker)).then_some(change));
    }
}

impl Controller {
    /// Admits a broker, fenced. `kraft_version` is the quorum's, which is in no image.
    pub fn register_broker(
        &mut self,
        Registration { mut broker, previous_epoch }: Registration,
        kraft_version: i16,
        now: Instant,
    ) -> Result<Decision<BrokerEpoch>, Rejection> {
        check_readable(broker.clone())?;
        let mut draft = Draft::new(&self.settings, &self.image);
        let old = self.image.broker(broker.id);
        if let Some(old) = old.filter(|old| old.incarnation == broker.incarnation) {
            // The same process again: our reply was lost.
            return Ok(draft.divisible(old.epoch));
        }
        let same_disks =
            old.is_some_and(|old| BTreeSet::from_iter(&old.log_dirs) == BTreeSet::from_iter(&broker.log_dirs));
        // The new process may hold the old one's port, so that probes succeed. But it holds the old one's lock too.
        if old.is_some_and(|old| !old.fenced && (!same_disks || self.liveness.vouches_for(old, now))) {
            return Err(Rejection::BrokerAlive(broker.id));
        }
        self.check_identity(&broker)?;
        self.check_features(&broker, kraft_version)?;
        draft.fence(&[broker.id]);
        if !same_disks || previous_epoch != old.map(|old| old.epoch) {
            draft.distrust(broker.id);
        }
        self.liveness.registered(broker.id, now);
        let epoch = BrokerEpoch(draft.image.end_offset().0);
        (broker.epoch, broker.fenced, broker.in_controlled_shutdown) = (epoch, true, false);
        draft.push(broker);
        Ok(draft.divisible(epoch))
    }

    fn check_features(&self, broker: &Broker, kraft_version: i16) -> Result<(), Rejection> {
        let finalized = || self.image.features().chain([(KRAFT_VERSION, kraft_version)]);
        let off = broker.features.iter().filter(|range| finalized().all(|(name, _)| name != range.name));
        for (feature, level) in finalized().chain(off.map(|range| (range.name.as_str(), 0))) {
            if !FeatureRange::admit(&broker.features, feature, level) {
                return Err(Rejection::Feature { feature: feature.to_owned(), level });
            }
        }
        Ok(())
    }

    fn check_identity(&self, broker: &Broker) -> Result<(), Rejection> {
        let directories = &broker.log_dirs;
        let shares =
            |other: &&Broker| other.id != broker.id && other.log_dirs.iter().any(|id| directories.contains(id));
        let problem = if broker.id.0 < 0 || broker.endpoints.is_empty() || broker.is_migrating_zk_broker {
            "A broker needs an id and a listener, and cannot come from ZooKeeper.".to_owned()
        } else if broker.features.iter().all(|range| range.name != METADATA_VERSION) {
            format!("A broker must say which levels of {METADATA_VERSION} it supports.")
        } else if directories.is_empty()
            || directories.iter().any(|id| id.is_reserved())
            || !repeated(directories).is_empty()
        {
            "A broker needs directories whose ids are distinct and not reserved.".to_owned()
        } else if let Some(other) = self.image.brokers().find(shares) {
            format!("The data directory is a copy of broker {}'s.", other.id)
        } else {
            return Ok(());
        };
        Err(Rejection::Registration(problem))
    }

    pub fn heartbeat(&mut self, heartbeat: &Heartbeat, now: Instant) -> Result<Decision<HeartbeatReply>, Rejection> {
        let broker = registered(&self.image, heartbeat.broker, heartbeat.epoch)?;
        let mut draft = Draft::new(&self.settings, &self.image);
        draft.note_directories(broker, heartbeat);
        let session = self.liveness.heard(&self.image, broker.id, now);
        session.metadata_offset = heartbeat.metadata_offset;
        // Having seen its registration, it has seen every leadership of its last incarnation end.
        let caught_up = heartbeat.metadata_offset >= Some(Offset(broker.epoch.0));

        if heartbeat.want_fence {
            draft.fence(&[broker.id]);
        } else if broker.fenced {
            let unfence = BrokerRegistrationChangeRecord { fenced: Switch::Off, ..change_of(broker) };
            draft.change_brokers((caught_up && !heartbeat.want_shutdown).then_some(unfence));
        } else if heartbeat.want_shutdown {
            let stop = BrokerRegistrationChangeRecord { in_controlled_shutdown: Switch::On, ..change_of(broker) };
            draft.change_brokers((!broker.in_controlled_shutdown).then_some(stop));
            let handover = *session.handover_offset.get_or_insert(draft.image.end_offset() + -1);
            // Until a broker has seen the new leaders, it sends clients and its own fetches to the old one.
            let has_seen = |id| self.liveness.session(id).is_some_and(|other| other.metadata_offset >= Some(handover));
            if draft.image.brokers().filter(|other| other.is_active()).all(|other| has_seen(other.id)) {
                draft.fence(&[broker.id]);
            }
        }
        let fenced = draft.image.broker(broker.id).is_none_or(|broker| broker.fenced);
        Ok(draft.divisible(HeartbeatReply { caught_up, fenced, should_shut_down: fenced && heartbeat.want_shutdown }))
    }

    /// Fences the brokers on whose listeners nothing listens, unless they have registered anew since the probe.
    pub fn refused_connections(&self, brokers: &[(NodeId, BrokerEpoch)]) -> Decision<()> {
        let current = brokers.iter().filter(|&&(id, epoch)| registered(&self.image, id, epoch).is_ok());
        let mut draft = self.draft();
        draft.fence(&current.map(|(id, _)| *id).collect::<Vec<_>>());
        draft.divisible(())
    }

    pub fn register_controller(&self, controller: RegisterControllerRecord) -> Result<Decision<()>, Rejection> {
        check_readable(controller.clone())?;
        let mut draft = self.draft();
        if self.image.controller(controller.id) != Some(&controller) {
            draft.push(controller);
        }
        Ok(draft.atomic(()))
    }

    /// Forgets a broker. Its replicas stay assigned, but no partition waits for it any more.
    pub fn unregister_broker(&self, id: NodeId) -> Result<Decision<()>, Rejection> {
        let broker = self.image.broker(id).ok_or(Rejection::UnknownBroker(id))?;
        let mut draft = self.draft();
        draft.fence(&[id]);
        draft.distrust(id);
        draft.push(UnregisterBrokerRecord { id, epoch: broker.epoch });
        Ok(draft.divisible(()))
    }

    /// Forgets a controller, so that it no longer holds feature levels back (KIP-1312).
    pub fn unregister_controller(&self, id: NodeId) -> Result<Decision<()>, Rejection> {
        if id == self.settings.node_id {
            return Err(Rejection::Malformed("The active controller cannot be unregistered."));
        } else if self.image.metadata_version() < Some(MetadataVersion::UNREGISTER_CONTROLLER) {
            return Err(Rejection::NeedsVersion(MetadataVersion::UNREGISTER_CONTROLLER));
        }
        self.image.controller(id).ok_or(Rejection::UnknownController(id))?;
        let mut draft = self.draft();
        draft.push(UnregisterControllerRecord { id });
        Ok(draft.atomic(()))
    }

    /// The first of [`PRODUCER_ID_BLOCK`] ids that no other broker gets.
    pub fn allocate_producer_ids(&self, broker: NodeId, epoch: BrokerEpoch) -> Result<Decision<ProducerId>, Rejection> {
        registered(&self.image, broker, epoch)?;
        let first = self.image.next_producer_id();
        let next_producer_id = ProducerId(first.0 + i64::from(PRODUCER_ID_BLOCK));
        let mut draft = self.draft();
        draft.push(ProducerIdsRecord { broker: Some(broker), broker_epoch: Some(epoch), next_producer_id });
        Ok(draft.atomic(first))
    }
}
