//! `kubectl ottla restart`.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use ottla_operator_plan::{labels, node_id};
use serde_json::json;

use crate::cluster::Cluster;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Pods, pools or node ids
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    nodes: Vec<String>,
    /// Every node of the cluster
    #[arg(long)]
    all: bool,
    /// Follow the restarts until the cluster is ready again
    #[arg(long)]
    wait: bool,
}

pub(crate) async fn run(cluster: &Cluster, args: Args) -> Result<String> {
    cluster.must_be_running()?;
    let mut pods = cluster.owned::<Pod>().await?;
    if let Some(unknown) = args.nodes.iter().find(|name| !pods.iter().any(|pod| goes_by(pod, name))) {
        bail!("KafkaCluster {} has no pod, pool or node {unknown}", cluster.name);
    }
    pods.retain(|pod| args.all || args.nodes.iter().any(|name| goes_by(pod, name)));
    let request =
        Patch::Merge(json!({ "metadata": { "annotations": { labels::RESTART: Timestamp::now().to_string() } } }));
    for pod in &pods {
        cluster.api::<Pod>().patch(&pod.name_any(), &PatchParams::default(), &request).await?;
    }
    let names = pods.iter().map(Pod::name_any).collect::<Vec<_>>().join(", ");
    if !args.wait {
        return Ok(format!("The operator will restart {names}. Follow it with: kubectl ottla status"));
    }
    let is_back = |old: &Pod, new: &Pod| {
        let mut conditions = new.status.iter().flat_map(|status| status.conditions.iter().flatten());
        new.name_any() == old.name_any()
            && new.uid() != old.uid()
            && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
    };
    let all_are_back = async |_: &_| {
        let current = cluster.owned::<Pod>().await?;
        Ok(pods.iter().all(|old| current.iter().any(|new| is_back(old, new))))
    };
    cluster.follow(all_are_back).await?;
    Ok(format!("Restarted {names}."))
}

fn goes_by(pod: &Pod, name: &str) -> bool {
    pod.name_any() == name
        || pod.labels().get(labels::POOL).is_some_and(|pool| pool == name)
        || node_id(pod).is_some_and(|id| id.to_string() == name)
}
