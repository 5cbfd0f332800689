//! Resolves the other nodes' host names ahead of need. A failover connects to nodes that this one has never called,
//! and a slow lookup at that moment would outlast the election and session timeouts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ottla_metadata::MetadataImage;
use ottla_settings::NodeSettings;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Env;

/// How soon a node that has registered is looked up.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How often all are looked up again, since a DNS record may lag behind its node's registration.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn prefetch_hosts(
    env: Env,
    settings: Arc<NodeSettings>,
    metadata: watch::Receiver<Arc<MetadataImage>>,
) {
    let (mut prefetched, mut refreshed_at) = (BTreeSet::new(), Instant::now());
    loop {
        if refreshed_at.elapsed() >= REFRESH_INTERVAL {
            (prefetched, refreshed_at) = (BTreeSet::new(), Instant::now());
        }
        let image = metadata.borrow().clone();
        let configured = settings.quorum.bootstrap_servers.iter().chain(settings.quorum.voters.values());
        let controllers = image.controllers().flat_map(|controller| {
            let endpoint = controller.endpoints.iter().find(|it| it.name == settings.controller_listener_names[0]);
            endpoint.map(|endpoint| (endpoint.address(), Some(controller.incarnation)))
        });
        let brokers = image.brokers().filter(|broker| !broker.fenced).flat_map(|broker| {
            let endpoint = broker.endpoint(&settings.inter_broker_listener_name);
            endpoint.map(|endpoint| (endpoint.address(), Some(broker.incarnation)))
        });
        // A new incarnation may have a new IP address.
        for node in configured.map(|address| (address.clone(), None)).chain(controllers).chain(brokers) {
            if !prefetched.contains(&node) {
                env.network().prefetch_host(&node.0.host);
                prefetched.insert(node);
            }
        }
        sleep(CHECK_INTERVAL).await;
    }
}
