//! The cluster that a command is about.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use ottla_operator_api::{KafkaCluster, Namespaced, NodePool};
use ottla_operator_plan::labels;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// As it was when the command began.
    pub(crate) resource: KafkaCluster,
}

impl Cluster {
    pub(crate) async fn find(client: Client, namespace: String, name: Option<String>) -> Result<Cluster> {
        let mut all =
            Api::<KafkaCluster>::namespaced(client.clone(), &namespace).list(&ListParams::default()).await?.items;
        let names = all.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(", ");
        all.retain(|cluster| name.as_ref().is_none_or(|name| *name == cluster.name_any()));
        match <[_; 1]>::try_from(all) {
            Ok([resource]) => Ok(Cluster { client, namespace, name: resource.name_any(), resource }),
            Err(_) if names.is_empty() => {
                bail!("namespace {namespace} has no KafkaCluster: choose another with --namespace")
            }
            Err(_) => bail!("namespace {namespace} has these clusters: {names}. Choose one with --cluster"),
        }
    }

    pub(crate) fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// What the operator made for it.
    pub(crate) async fn owned<K: Namespaced>(&self) -> kube::Result<Vec<K>> {
        Ok(self.api().list(&ListParams::default().labels(&format!("{}={}", labels::CLUSTER, self.name))).await?.items)
    }

    pub(crate) async fn pools(&self) -> kube::Result<Vec<NodePool>> {
        let pools = self.api::<NodePool>().list(&ListParams::default()).await?;
        Ok(pools.into_iter().filter(|pool| pool.spec.cluster == self.name).collect())
    }

    pub(crate) fn must_be_running(&self) -> Result<()> {
        if self.resource.spec.paused || self.resource.spec.hibernate {
            bail!("KafkaCluster {} is paused or hibernates, so the operator would do nothing", self.name);
        }
        Ok(())
    }

    /// Tells what the operator is doing, until `is_done` and the cluster is ready.
    pub(crate) async fn follow(&self, is_done: impl AsyncFn(&KafkaCluster) -> Result<bool>) -> Result<()> {
        let mut last = String::new();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let cluster = self.api::<KafkaCluster>().get(&self.name).await?;
            let Some(ready) = condition(&cluster, "Ready") else { continue };
            let line = format!("{}: {}", ready.reason, ready.message);
            if condition(&cluster, "Stalled").is_some_and(holds) || cluster.spec.paused {
                bail!("{line}");
            }
            if holds(ready) && is_done(&cluster).await? {
                return Ok(());
            }
            if !holds(ready) && line != last {
                eprintln!("{}", crate::printable(&line));
                last = line;
            }
        }
    }
}

pub(crate) fn condition<'a>(cluster: &'a KafkaCluster, kind: &str) -> Option<&'a Condition> {
    cluster.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == kind)
}

pub(crate) fn holds(condition: &Condition) -> bool {
    condition.status == "True"
}
