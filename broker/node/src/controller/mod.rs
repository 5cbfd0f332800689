//! The controller's listener, and the driver that runs its decisions over the quorum.
//!
//! A request is decided, appended and replayed in one step under one lock, so the next request sees it at once and
//! many can share a sync. Its reply, a refusal too, waits until all that it may have seen is committed.

mod allocate_producer_ids;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod assign_replicas_to_dirs;
mod broker_heartbeat;
mod broker_registration;
mod controller_registration;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_topics;
mod describe;
mod elect_leaders;
mod envelope;
mod incremental_alter_configs;
mod mutations;
mod narrate;
mod probe;
mod unregister;
mod update_features;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ottla_controller::{Controller as Core, Decision, Rejection};
use ottla_metadata::MetadataRecord;
use ottla_protocol::messages::*;
use ottla_protocol::{BrokerEpoch, LeaderEpoch, NodeId, Offset, StrBytes, text};
use ottla_settings::NodeSettings;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep};

use self::probe::{Probes, Reachability};
use crate::call::apis;
use crate::env::now;
use crate::quorum::{AppendError, Quorum};
use crate::{Env, Lane};

/// How late a silent broker may be fenced.
const TICK: Duration = Duration::from_millis(100);
/// Brokers that died together are fenced together, so that none of them is elected in between.
const REFUSALS_LINGER: Duration = Duration::from_millis(5);
/// A message may quote the request, and must still fit a string of the oldest versions.
const MESSAGE_BYTES_MAX: usize = 1024;

#[derive(Clone)]
pub(crate) struct Controller {
    env: Env,
    settings: Arc<NodeSettings>,
    cluster_id: Arc<str>,
    quorum: Quorum,
    term: Arc<Mutex<Term>>,
    refusals: mpsc::UnboundedSender<(NodeId, BrokerEpoch)>,
    reachability: Arc<Mutex<Reachability>>,
}

apis!(Controller {
    BrokerRegistrationRequest => broker_registration::handle, needs ClusterAction;
    BrokerHeartbeatRequest => broker_heartbeat::handle, needs ClusterAction;
    ControllerRegistrationRequest => controller_registration::handle, needs ClusterAction;
    AlterPartitionRequest => alter_partition::handle, needs ClusterAction;
    AssignReplicasToDirsRequest => assign_replicas_to_dirs::handle, needs ClusterAction;
    AllocateProducerIdsRequest => allocate_producer_ids::handle, needs ClusterAction;
    CreateTopicsRequest => create_topics::handle;
    DeleteTopicsRequest => delete_topics::handle;
    CreatePartitionsRequest => create_partitions::handle;
    IncrementalAlterConfigsRequest => incremental_alter_configs::handle;
    AlterConfigsRequest => alter_configs::handle;
    AlterPartitionReassignmentsRequest => alter_partition_reassignments::handle, needs Alter;
    ElectLeadersRequest => elect_leaders::handle, needs Alter;
    UpdateFeaturesRequest => update_features::handle, needs Alter;
    UnregisterBrokerRequest => unregister::broker, needs Alter;
    UnregisterControllerRequest => unregister::controller, needs Alter;
    CreateAclsRequest => create_acls::handle, needs Alter;
    DeleteAclsRequest => delete_acls::handle, needs Alter;
    AlterUserScramCredentialsRequest => alter_user_scram_credentials::handle, needs Alter;
    AlterClientQuotasRequest => alter_client_quotas::handle, needs AlterConfigs;
    DescribeConfigsRequest => describe::configs;
    DescribeClusterRequest => describe::cluster, needs Alter;
    ListPartitionReassignmentsRequest => describe::reassignments, needs Describe;
    EnvelopeRequest => envelope::handle, needs ClusterAction;
});

#[derive(Default)]
struct Term {
    /// The last epoch in which this node became active. It never does so twice in one.
    last_epoch: Option<LeaderEpoch>,
    active: Option<Active>,
}

struct Active {
    epoch: LeaderEpoch,
    core: Core,
    probes: Probes,
}

impl Controller {
    pub(crate) fn start(env: Env, settings: Arc<NodeSettings>, cluster_id: &str, quorum: Quorum) -> Self {
        let (refusals, refused) = mpsc::unbounded_channel();
        let (term, reachability) = Default::default();
        let controller = Self { env, settings, cluster_id: cluster_id.into(), quorum, term, refusals, reachability };
        controller.env.spawn(Lane::Quorum, controller.clone().track_reachability());
        controller.env.spawn(Lane::Quorum, controller.clone().run(refused));
        controller
    }

    pub(crate) fn is_active(&self) -> bool {
        self.term.lock().active.is_some()
    }

    /// Zero on a standby, so that the sum over all nodes is the cluster's.
    pub(crate) fn offline_partitions(&self) -> usize {
        self.term.lock().active.as_ref().map_or(0, |active| active.core.offline_partitions())
    }

    async fn run(self, mut refused: mpsc::UnboundedReceiver<(NodeId, BrokerEpoch)>) {
        let mut status = self.quorum.status();
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            // These fail only on a standby, and nobody waits for their replies.
            tokio::select! {
                biased;
                Some(first) = refused.recv() => {
                    sleep(REFUSALS_LINGER).await;
                    let brokers: Vec<_> = [first].into_iter().chain(std::iter::from_fn(|| refused.try_recv().ok())).collect();
                    let _ = self.step(|active| Ok(active.core.refused_connections(&active.probes.believe(brokers))));
                }
                _ = ticks.tick() => drop(self.step(|active| Ok(active.core.tick(now())))),
                changed = status.changed() => match changed {
                    Ok(()) => drop(self.active_epoch()),
                    Err(_) => return,
                },
            }
        }
    }

    /// Carries out one decision, and returns its reply once that is safe to send.
    async fn decide<T>(
        &self,
        decide: impl FnOnce(&mut Core) -> Result<Decision<T>, Rejection>,
    ) -> Result<T, Rejection> {
        let (epoch, end_offset, outcome) = self.step(|active| decide(&mut active.core))?;
        if self.quorum.committed(epoch, end_offset).await.is_err() {
            self.term.lock().active.take_if(|active| active.epoch == epoch);
            return Err(Rejection::NotController);
        }
        outcome
    }

    /// Like [`Self::decide`] for a request of `count` parts, each of which fails if the whole does.
    async fn decide_each<T: Clone>(
        &self,
        count: usize,
        decide: impl FnOnce(&mut Core) -> Decision<Vec<Result<T, Rejection>>>,
    ) -> Vec<Result<T, Rejection>> {
        self.decide(|core| Ok(decide(core))).await.unwrap_or_else(|rejection| vec![Err(rejection); count])
    }

    /// The outcome, with the epoch and the end of the log that it rests on.
    fn step<T>(
        &self,
        decide: impl FnOnce(&mut Active) -> Result<Decision<T>, Rejection>,
    ) -> Result<(LeaderEpoch, Offset, Result<T, Rejection>), Rejection> {
        let mut term = self.term.lock();
        let active = self.follow_quorum(&mut term).ok_or(Rejection::NotController)?;
        let outcome = decide(active).and_then(|decision| self.write(active, decision));
        let (epoch, end_offset) = (active.epoch, active.core.image().end_offset());
        if let Err(Rejection::NotController) = outcome {
            term.active = None;
        }
        Ok((epoch, end_offset, outcome))
    }

    fn active_epoch(&self) -> Option<LeaderEpoch> {
        self.follow_quorum(&mut self.term.lock()).map(|active| active.epoch)
    }

    /// Is active exactly while the quorum says so.
    fn follow_quorum<'a>(&self, term: &'a mut Term) -> Option<&'a mut Active> {
        let leading = self.quorum.status().borrow().active;
        if let Some(deposed) = term.active.take_if(|active| Some(active.epoch) != leading) {
            tracing::info!(epoch = %deposed.epoch, "no longer the active controller");
        }
        if let Some(epoch) = leading.filter(|_| leading > term.last_epoch) {
            term.last_epoch = leading;
            term.active = self.activate(epoch);
        }
        term.active.as_mut()
    }

    fn activate(&self, epoch: LeaderEpoch) -> Option<Active> {
        tracing::info!(%epoch, "now the active controller");
        let image = (**self.quorum.metadata().borrow()).clone();
        // Whoever died with the last controller has no connection to close.
        image.brokers().filter(|broker| !broker.fenced).for_each(|broker| self.probe(broker.id, broker.epoch, None));
        let core = Core::new(self.settings.clone(), image, now(), self.env.random() as u64);
        let decision = core.activate(self.quorum.bootstrap_records());
        let mut active = Active { epoch, core, probes: Probes::default() };
        self.write(&mut active, decision).ok().map(|()| active)
    }

    fn write<T>(&self, active: &mut Active, decision: Decision<T>) -> Result<T, Rejection> {
        if !decision.records.is_empty() {
            self.append(active, &decision.records, decision.divisible)?;
        }
        Ok(decision.reply)
    }

    fn append(&self, active: &mut Active, records: &[MetadataRecord], divisible: bool) -> Result<(), Rejection> {
        match self.quorum.append(active.epoch, active.core.image().metadata_version(), records) {
            Ok(offsets) => {
                narrate::log(records, active.core.image());
                active.core.replay(records, offsets.end, now());
                Ok(())
            }
            Err(AppendError::TooLarge) if divisible && records.len() > 1 => {
                records.chunks(records.len().div_ceil(2)).try_for_each(|half| self.append(active, half, true))
            }
            Err(AppendError::TooLarge) => Err(Rejection::TooLarge),
            Err(AppendError::Deposed) => Err(Rejection::NotController),
        }
    }
}

fn error_code<T>(outcome: &Result<T, Rejection>) -> i16 {
    outcome.as_ref().err().map_or(0, |rejection| rejection.code().code())
}

fn error_message<T>(outcome: &Result<T, Rejection>) -> Option<StrBytes> {
    let message = outcome.as_ref().err()?.to_string();
    Some(text(&message[..message.floor_char_boundary(MESSAGE_BYTES_MAX)]))
}

/// Gives each part of a request its outcome, where only those that `parsed` well were decided, in order.
fn merge<P, T>(parsed: Vec<Result<P, Rejection>>, decided: Vec<Result<T, Rejection>>) -> Vec<Result<T, Rejection>> {
    let mut decided = decided.into_iter();
    parsed.into_iter().map(|part| part.and_then(|_| decided.next().expect("each part has an outcome"))).collect()
}

/// Clients keep results by name, so a name that a request repeats gets one.
fn once_each<T, K: Ord>(results: impl Iterator<Item = T>, name: impl Fn(&T) -> K) -> Vec<T> {
    let mut answered = BTreeSet::new();
    results.filter(|result| answered.insert(name(result))).collect()
}

fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().copied().map(NodeId::from).collect()
}
