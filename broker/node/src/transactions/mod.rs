//! Transactions. A broker coordinates those of each partition of `__transaction_state` that it leads, and as the leader
//! of any partition it checks producers with their coordinators and takes markers from them.

mod api;
mod hosted;
mod markers;
mod produce;
mod verify;

use std::sync::Arc;

use ottla_coordinator::transaction::Config;
use ottla_metadata::MetadataImage;
use ottla_protocol::ErrorCode;
use ottla_settings::NodeSettings;
use tokio::sync::watch;

use self::hosted::{Active, Hosted};
use crate::Env;
use crate::groups::Groups;
use crate::hosting::Shards;
use crate::peers::Peers;
use crate::producer_ids::ProducerIds;
use crate::replicas::Replicas;

pub(crate) struct Transactions {
    services: Arc<Services>,
    shards: Arc<Shards<Active>>,
    /// Apart from those for markers: a coordinator may keep a verification waiting until markers are written.
    coordinators: Peers,
}

/// What all shards use.
struct Services {
    env: Env,
    settings: Arc<NodeSettings>,
    config: Config,
    metadata: watch::Receiver<Arc<MetadataImage>>,
    replicas: Replicas,
    groups: Groups,
    producer_ids: Arc<ProducerIds>,
    leaders: Peers,
}

impl Transactions {
    pub(crate) fn start(
        env: Env,
        settings: Arc<NodeSettings>,
        replicas: Replicas,
        groups: Groups,
        producer_ids: ProducerIds,
    ) -> Self {
        let (metadata, own) = (replicas.applied(), &settings.transactions);
        let peers = |role| Peers::new(env.clone(), &settings, metadata.clone(), role);
        let (coordinators, leaders) = (peers("verifier"), peers("coordinator"));
        let config = Config { timeout_max: own.timeout_max, id_expiration: own.id_expiration };
        let producer_ids = Arc::new(producer_ids);
        let services = Arc::new(Services { env, settings, config, metadata, replicas, groups, producer_ids, leaders });
        let Services { env, settings, replicas, .. } = &*services;
        let shards = Shards::start(env, settings, replicas.clone(), services.clone(), hosted::COMMIT_TIMEOUT);
        Self { services, shards, coordinators }
    }

    fn shard_of(&self, id: &str) -> Result<Arc<Hosted>, ErrorCode> {
        ottla_coordinator::transaction::check_id(id)?;
        self.shards.of(&self.services.image(), id)
    }
}

impl Services {
    fn image(&self) -> Arc<MetadataImage> {
        self.metadata.borrow().clone()
    }
}
