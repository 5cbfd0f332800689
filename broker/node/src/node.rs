//! A node's life: the order in which its parts start and stop.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ottla_protocol::{Address, Timestamp};
use ottla_security::ConfigError;
use ottla_settings::NodeSettings;

use crate::admin::Admin;
use crate::admission::Admission;
use crate::connection::Service;
use crate::controller::Controller;
use crate::controller_channel::ControllerChannel;
use crate::dns_prefetch::prefetch_hosts;
use crate::door::Door;
use crate::groups::Groups;
use crate::lifecycle::{Lifecycle, register_controller};
use crate::metrics::Meters;
use crate::producer_ids::ProducerIds;
use crate::quorum::Quorum;
use crate::replicas::{self, Replicas};
use crate::security::Security;
use crate::security::api::Access;
use crate::services::{BrokerService, ControllerService, Introduction};
use crate::storage::{Identity, StorageError};
use crate::transactions::Transactions;
use crate::{Env, Lane, Ports};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: Address, cause: io::Error },
    #[error("listener {listener}: {cause}")]
    Security { listener: String, cause: ConfigError },
}

pub struct Node {
    pub(crate) env: Env,
    pub(crate) settings: Arc<NodeSettings>,
    ports: Arc<dyn Ports>,
    identity: Identity,
    pub(crate) quorum: Quorum,
    pub(crate) controller: Option<Controller>,
    lifecycle: OnceLock<Lifecycle>,
    pub(crate) replicas: OnceLock<Replicas>,
    pub(crate) groups: OnceLock<Groups>,
    pub(crate) meters: Meters,
    /// Set once the broker has been unfenced and back in its ISRs.
    pub(crate) rejoined: OnceLock<()>,
}

impl Node {
    /// Claims the directories and joins the quorum. A broker does not serve before [`Self::run`].
    pub async fn open(env: Env, settings: Arc<NodeSettings>, ports: Arc<dyn Ports>) -> Result<Self, StartError> {
        let env = env.with_security(Security::load(&settings)?);
        env.security().keep_current(&env);
        let identity = loop {
            let (disk, settings) = (env.disk().clone(), settings.clone());
            match env.on_disk(move || Identity::load(&*disk, &settings)).await {
                Err(StorageError::Io(error)) if ottla_log::is_resource_error(&error) => {
                    tracing::warn!("cannot lock the directories yet: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                outcome => break outcome?,
            }
        };
        let quorum = Quorum::start(env.clone(), settings.clone(), &identity).await?;
        env.spawn(Lane::Data, prefetch_hosts(env.clone(), settings.clone(), quorum.metadata()));
        let controller = settings.roles.controller.then(|| {
            register_controller(&env, &settings, &quorum);
            Controller::start(env.clone(), settings.clone(), &identity.cluster_id, quorum.clone())
        });
        let (lifecycle, replicas, groups, meters, rejoined) = Default::default();
        let node =
            Self { env, settings, ports, identity, quorum, controller, lifecycle, replicas, groups, meters, rejoined };
        if let Some(controller) = node.controller.clone() {
            let (introduction, quorum) = (node.introduction(node.quorum.metadata()), node.quorum.clone());
            let access = Access { env: node.env.clone(), metadata: quorum.metadata() };
            node.listen(Lane::Quorum, Arc::new(ControllerService { introduction, access, quorum, controller })).await?;
        }
        Ok(node)
    }

    /// Fails as [`Self::open`] would on the listeners' stores and mechanisms. It only reads.
    pub fn check_listeners(settings: &NodeSettings) -> Result<(), StartError> {
        Security::load(settings).map(drop)
    }

    /// Serves until `stop`, and then hands over what it leads and closes its logs.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<(), StartError> {
        let serve = async {
            if self.settings.roles.broker {
                self.start_broker().await?;
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            () = stop => Ok(()),
            failure = serve => failure,
        };
        if let Some(lifecycle) = self.lifecycle.get() {
            lifecycle.shut_down().await;
        }
        let close = async {
            if let Some(replicas) = self.replicas.get() {
                replicas.close().await;
            }
        };
        tokio::join!(biased; self.quorum.shutdown(), close);
        outcome
    }

    /// When the certificate of each TLS listener runs out.
    pub fn certificates(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        self.env.security().certificates()
    }

    async fn start_broker(&self) -> Result<(), StartError> {
        let Self { env, settings, identity, quorum, .. } = self;
        let loaded = replicas::load(env, settings, identity).await?;
        let lifecycle = Lifecycle::start(env.clone(), settings.clone(), identity, quorum.clone(), loaded.whole_since);
        let lifecycle = self.lifecycle.get_or_init(|| lifecycle);
        lifecycle.caught_up().await;
        let epoch = lifecycle.epoch().borrow().expect("a broker that has caught up has registered");

        let channel = ControllerChannel::new(env.clone(), quorum.status(), &format!("broker-{}", settings.node_id));
        let replicas =
            Replicas::start(env.clone(), settings.clone(), loaded, epoch, quorum.metadata(), channel.clone());
        let replicas = replicas.await;
        let replicas = self.replicas.get_or_init(|| replicas).clone();
        replicas.directories_reported().await;
        let applied = replicas.applied();
        let admin = Admin::new(env.clone(), settings.clone(), &identity.cluster_id, applied.clone(), channel.clone());
        let groups =
            Groups::start(env.clone(), settings.clone(), applied.clone(), replicas.clone(), admin.auto_creator());
        let groups = self.groups.get_or_init(|| groups).clone();
        let producer_ids = ProducerIds::new(channel, settings.node_id, epoch);
        let service = BrokerService {
            access: Access { env: env.clone(), metadata: applied.clone() },
            introduction: self.introduction(applied),
            transactions: Transactions::start(
                env.clone(),
                settings.clone(),
                replicas.clone(),
                groups.clone(),
                producer_ids,
            ),
            groups,
            replicas,
            admin,
        };
        self.listen(Lane::Data, Arc::new(service)).await?;
        lifecycle.unfence().await;
        tracing::info!("serving");
        self.await_rejoining().await;
        Ok(())
    }

    fn introduction(&self, metadata: tokio::sync::watch::Receiver<Arc<ottla_metadata::MetadataImage>>) -> Introduction {
        let (cluster_id, node_id) = (self.identity.cluster_id.clone(), self.settings.node_id);
        Introduction { cluster_id, node_id, metadata, quorum: self.quorum.clone() }
    }

    /// Opens the controller's listeners on the quorum's lane, or the broker's on the other.
    async fn listen(&self, lane: Lane, service: Arc<dyn Service>) -> Result<(), StartError> {
        let is_ours = |name: &str| self.settings.is_controller_listener(name) == (lane == Lane::Quorum);
        let settings = &self.settings;
        let for_clients = Admission::new(settings, Some(settings.connections_per_second));
        for listener in settings.listeners.iter().filter(|listener| is_ours(&listener.name)) {
            // Clients on other listeners must not be able to keep followers out.
            let is_inter_broker = listener.name == settings.inter_broker_listener_name;
            let is_for_nodes = lane == Lane::Quorum || is_inter_broker && settings.broker_endpoints().count() > 1;
            let door = Door {
                env: self.env.clone(),
                lane,
                name: listener.name.as_str().into(),
                settings: settings.clone(),
                service: service.clone(),
                admission: if is_for_nodes { Admission::new(settings, None) } else { for_clients.clone() },
                is_for_nodes,
                meter: self.meters.of_listener(&listener.name),
                protection: self.env.security().of(&listener.name),
            };
            let opened = door.open(self.ports.clone(), listener.clone()).await;
            opened.map_err(|cause| StartError::Listen { address: listener.address.clone(), cause })?;
        }
        Ok(())
    }
}
