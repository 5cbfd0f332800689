//! Requests to other brokers, many at a time, over connections that are kept for the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_client::{ClientError, Connection};
use ottla_metadata::MetadataImage;
use ottla_protocol::{Address, NodeId, Request};
use ottla_settings::NodeSettings;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::Env;
use crate::security::Callee;

/// A broker serves one such request at a time on a connection, and each waits for a round of replication.
const CONNECTIONS_MAX: usize = 64;
/// Longer than any of these requests waits at its broker.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Peers {
    env: Env,
    metadata: watch::Receiver<Arc<MetadataImage>>,
    listener: String,
    client_id: String,
    pools: Mutex<BTreeMap<NodeId, Arc<Pool>>>,
}

struct Pool {
    address: Address,
    turns: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

impl Peers {
    pub(crate) fn new(
        env: Env,
        settings: &NodeSettings,
        metadata: watch::Receiver<Arc<MetadataImage>>,
        role: &str,
    ) -> Self {
        let (listener, client_id) =
            (settings.inter_broker_listener_name.clone(), format!("{role}-{}", settings.node_id));
        Self { env, metadata, listener, client_id, pools: Mutex::default() }
    }

    /// `None` if the broker cannot be reached, in which case it may have had the request or not.
    pub(crate) async fn send<R: Request>(&self, broker: NodeId, request: &R) -> Option<R::Response> {
        let (pool, mut metadata) = (self.pool(broker)?, self.metadata.clone());
        // By then its partitions have other leaders, which is sooner than a silent broker times out.
        let fenced =
            async { drop(metadata.wait_for(|image| image.broker(broker).is_none_or(|broker| broker.fenced)).await) };
        tokio::select! {
            biased;
            response = self.exchange(&pool, request) => {
                response.inspect_err(|error| tracing::debug!(%broker, "a coordinator's request failed: {error}")).ok()
            }
            () = fenced => None,
        }
    }

    fn pool(&self, broker: NodeId) -> Option<Arc<Pool>> {
        let address = self.metadata.borrow().broker(broker)?.endpoint(&self.listener)?.address();
        let mut pools = self.pools.lock();
        if pools.get(&broker).is_none_or(|pool| pool.address != address) {
            pools.insert(
                broker,
                Arc::new(Pool { address, turns: Semaphore::new(CONNECTIONS_MAX), idle: Mutex::default() }),
            );
        }
        pools.get(&broker).cloned()
    }

    async fn exchange<R: Request>(&self, pool: &Pool, request: &R) -> Result<R::Response, ClientError> {
        let _turn = pool.turns.acquire().await;
        let mut connection = match pool.take_open() {
            Some(connection) => connection,
            None => self.env.connect(Callee::Broker, &pool.address, &self.client_id, TIMEOUT).await?,
        };
        // The others are likely to be broken in the same way.
        let response = connection.send(request).await.inspect_err(|_| pool.idle.lock().clear())?;
        pool.idle.lock().push(connection);
        Ok(response)
    }
}

impl Pool {
    /// An idle connection that the broker has not closed meanwhile.
    fn take_open(&self) -> Option<Connection> {
        let is_open = |mut connection: Connection| {
            futures::FutureExt::now_or_never(connection.closed()).is_none().then_some(connection)
        };
        std::iter::from_fn(|| self.idle.lock().pop()).find_map(is_open)
    }
}
