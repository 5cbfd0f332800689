//! The status page: one HTML document, with no script, that needs nothing else.
//!
//! It is a client like any other, so it shows what its own credentials may see and outlives any node. It asks the
//! cluster only while somebody looks.

mod html;
mod map;
mod sample;

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use self::sample::{Sample, Throughput};
use crate::Cluster;

/// However many people look, the cluster is asked no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// A node that takes longer is shown as unreachable, and does not hold up the page.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct StatusPage {
    cluster: Cluster,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    latest: Option<(Instant, anyhow::Result<Sample>)>,
    throughput: Throughput,
}

impl StatusPage {
    /// What a browser should be told to allow the document: its own style and icon, and nothing more.
    pub const CONTENT_SECURITY_POLICY: &str =
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'";

    pub fn new(mut cluster: Cluster) -> Self {
        cluster.timeout = cluster.timeout.min(PATIENCE);
        Self { cluster, state: Mutex::default() }
    }

    /// Unless the query of its address says `paused`, the document has the browser load it again.
    pub async fn html(&self, query: Option<&str>) -> String {
        let State { latest, throughput } = &mut *self.state.lock().await;
        latest.take_if(|(taken, _)| taken.elapsed() > FRESH_FOR);
        let (_, sample) = match latest {
            Some(fresh) => fresh,
            None => {
                let sample = Sample::take(&self.cluster, throughput).await;
                latest.insert((Instant::now(), sample))
            }
        };
        html::document(sample.as_ref(), throughput, query == Some("paused")).into_string()
    }
}
