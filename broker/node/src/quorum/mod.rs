//! This node's replica of the metadata log, and the cluster as that log describes it.
//!
//! Requests, outcomes, timers and appends step the [`ottla_raft::Raft`] under one lock that never waits for anything.
//! The driver carries out its effects in order, and hands what is committed to the replayer, which builds the image.

mod checkpoint;
mod driver;
mod election;
pub(crate) mod inspection;
mod peers;
pub mod recovery;
mod repair;
mod replay;
mod rpc;
mod scrubber;
mod segments;
mod shared;
mod store;
mod voters;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ottla_log::is_resource_error;
use ottla_metadata::{MetadataImage, MetadataRecord, MetadataVersion};
use ottla_protocol::{Address, LeaderEpoch, NodeId, Offset};
pub(crate) use ottla_raft::Deposed;
use ottla_raft::{Config, Input, KRAFT_VERSIONS, Raft, ReplicaKey, Timeouts, Voter, Voters};
use ottla_settings::NodeSettings;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};

use self::driver::{Driver, RETRY_BACKOFF};
use self::replay::{Command, Replayer};
use self::shared::Shared;
use self::store::Store;
use crate::storage::{Identity, StorageError};
use crate::{Env, Lane};

/// How long a clean stop waits for its snapshot.
const FINAL_SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct QuorumStatus {
    pub(crate) epoch: LeaderEpoch,
    pub(crate) leader: Option<NodeId>,
    pub(crate) leader_address: Option<Address>,
    pub(crate) voters: Voters,
    pub(crate) is_voter: bool,
    pub(crate) kraft_version: i16,
    pub(crate) high_watermark: Offset,
    /// The image shows all records before this offset.
    pub(crate) replayed: Offset,
    /// The image has shown all that was committed when this node first heard from a leader.
    pub(crate) caught_up: bool,
    /// This node leads, and the image shows all records of earlier epochs, with no transaction left open.
    pub(crate) active: Option<LeaderEpoch>,
}

/// Why nothing was appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum AppendError {
    #[error("this node no longer leads the quorum")]
    Deposed,
    #[error("the change is too large for one batch of the metadata log")]
    TooLarge,
}

#[derive(Clone)]
pub(crate) struct Quorum(Arc<Shared>);

impl Quorum {
    pub(crate) async fn start(
        env: Env,
        settings: Arc<NodeSettings>,
        identity: &Identity,
    ) -> Result<Self, StorageError> {
        let config = raft_config(&settings, identity);
        let (store, recovered) = loop {
            let (disk, settings, config) = (env.disk().clone(), settings.clone(), config.clone());
            match env.on_disk(move || Store::open(disk, &settings, &config)).await {
                Err(StorageError::Io(error)) if is_resource_error(&error) => {
                    tracing::warn!("cannot open the metadata log yet: {error}");
                    sleep(RETRY_BACKOFF * 4).await;
                }
                opened => break opened?,
            }
        };
        let joiner = Some(config.me.clone()).filter(|_| settings.quorum.auto_join);
        let (now, seed) = (shared::now(&env), env.random() as u64);
        let raft = Raft::new(config, recovered.election, recovered.history, recovered.lost_end, now, seed);
        let (commits, committed) = mpsc::unbounded_channel();
        let (cluster_id, bootstrap) = (identity.cluster_id.clone(), recovered.bootstrap);
        let shared = Arc::new(Shared::new(env.clone(), settings, cluster_id, raft, bootstrap, commits.clone()));
        let driver = Driver::new(shared.clone(), store, commits, recovered.snapshot);
        env.spawn(Lane::Quorum, driver.run());
        env.spawn(Lane::Quorum, Replayer::new(shared.clone()).run(committed));
        env.spawn(Lane::Quorum, shared.clone().keep_time());
        if let Some(me) = joiner {
            env.spawn(Lane::Quorum, Self(shared.clone()).join(me));
        }
        Ok(Self(shared))
    }

    /// Committed records only, and never half of a metadata transaction.
    pub(crate) fn metadata(&self) -> watch::Receiver<Arc<MetadataImage>> {
        self.0.metadata.subscribe()
    }

    pub(crate) fn status(&self) -> watch::Receiver<QuorumStatus> {
        self.0.status.subscribe()
    }

    /// What the disk was formatted with, for the controller that finds the log empty.
    pub(crate) fn bootstrap_records(&self) -> &[MetadataRecord] {
        &self.0.bootstrap
    }

    /// The offset of the next record, or less if the quorum writes one of its own first.
    pub(crate) fn next_offset(&self, epoch: LeaderEpoch) -> Result<Offset, Deposed> {
        self.0.inspect(|raft| raft.next_offset(epoch))
    }

    /// Appends one batch without waiting for the disk, so that appends in quick succession share a sync.
    /// `version` is the one at the end of the log, which may not be committed yet.
    pub(crate) fn append(
        &self,
        epoch: LeaderEpoch,
        version: Option<MetadataVersion>,
        records: &[MetadataRecord],
    ) -> Result<Range<Offset>, AppendError> {
        if records.is_empty() {
            return self.next_offset(epoch).map(|next| next..next).map_err(|Deposed| AppendError::Deposed);
        }
        let batch = self.0.batch(records, version)?;
        self.0.update(|raft, now| raft.append(now, epoch, batch)).map_err(|Deposed| AppendError::Deposed)
    }

    /// Waits until the records before `end` are committed and in the image. After [`Deposed`] they may or may not be.
    pub(crate) async fn committed(&self, epoch: LeaderEpoch, end: Offset) -> Result<(), Deposed> {
        let mut status = self.status();
        let settled = status.wait_for(|status| status.active != Some(epoch) || status.replayed >= end).await;
        if settled.is_ok_and(|status| status.active == Some(epoch)) { Ok(()) } else { Err(Deposed) }
    }

    /// Gives up leading, and stays until the voters have moved on or plainly cannot.
    pub(crate) async fn shutdown(&self) {
        self.0.step(Input::Shutdown);
        let _ = self.0.handing_over.subscribe().wait_for(|handing_over| !handing_over).await;
        // With no peer to repair it from, a second copy of the state lets the next start do without any one file.
        if self.0.inspect(Raft::is_sole_voter) {
            let (reply, written) = oneshot::channel();
            let _ = self.0.replayer.send(Command::WriteSnapshot(reply));
            let _ = timeout(FINAL_SNAPSHOT_TIMEOUT, written).await;
        }
    }
}

fn raft_config(settings: &NodeSettings, identity: &Identity) -> Config {
    let (quorum, listener) = (&settings.quorum, &settings.controller_listener_names[0]);
    let endpoints = settings.controller_endpoints().filter(|_| settings.roles.controller);
    let static_voters = quorum.voters.iter().map(|(id, address)| Voter {
        key: ReplicaKey { id: *id, directory: None },
        endpoints: [(listener.clone(), address.clone())].into(),
        kraft_versions: 0..=0,
    });
    Config {
        me: Voter {
            key: ReplicaKey { id: identity.node_id, directory: Some(identity.metadata_directory.id) },
            endpoints: endpoints.map(|endpoint| (endpoint.name.clone(), endpoint.address.clone())).collect(),
            kraft_versions: KRAFT_VERSIONS,
        },
        listener: listener.clone(),
        static_voters: static_voters.collect(),
        bootstrap_servers: quorum.bootstrap_servers.clone(),
        timeouts: Timeouts {
            fetch: quorum.fetch_timeout,
            election: quorum.election_timeout,
            election_backoff_max: quorum.election_backoff_max,
            retry_backoff: quorum.retry_backoff,
        },
    }
}

#[cfg(test)]
mod tests;
