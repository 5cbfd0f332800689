//! `kubectl ottla status`.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use ottla_operator_api::{KafkaClusterStatus, NodePool, PartitionCounts};
use ottla_operator_plan::{RISK_CONDITIONS, labels, node_id};

use crate::cluster::{Cluster, condition, holds};
use crate::staleness::describe_staleness;

pub(crate) async fn run(cluster: &Cluster) -> Result<String> {
    let (pools, pods) = tokio::try_join!(cluster.pools(), cluster.owned::<Pod>())?;
    let resource = &cluster.resource;
    let title = format!("KafkaCluster {}/{}", cluster.namespace, cluster.name);
    let Some(status) = resource.status.as_ref().filter(|status| !status.conditions.is_empty()) else {
        return Ok(format!("{title} has no status: is the operator running, and does it serve this namespace?"));
    };
    let mut rows = Vec::new();
    let mut row = |name: &str, text: String| rows.push(vec![format!("{name}:"), text]);
    if let Some(staleness) = describe_staleness(cluster).await {
        row("Status", staleness);
    }
    let is_behind = Some(status.observed_generation) != resource.metadata.generation;
    let conditions = [
        ("Operator", "Ready"),
        ("Health", "Degraded"),
        ("Balance", "Balanced"),
        ("Certificates", "CertificatesValid"),
        ("Settings", "SettingsIgnored"),
    ];
    for (name, found) in conditions.iter().filter_map(|(name, kind)| Some((*name, condition(resource, kind)?))) {
        let note = match name {
            "Operator" if is_behind => "(has not seen the last edit) ",
            "Operator" if condition(resource, "Stalled").is_some_and(holds) => "STALLED, ",
            _ => "",
        };
        row(name, format!("{note}{}: {}", found.reason, found.message));
    }
    for risk in RISK_CONDITIONS.iter().filter_map(|kind| condition(resource, kind)).filter(|found| holds(found)) {
        row("Warning", format!("{}: {}", risk.type_, risk.message));
    }
    row(
        "Quorum",
        status.quorum.as_ref().map_or("no leader".into(), |it| format!("leader {}, voters {:?}", it.leader, it.voters)),
    );
    row("Partitions", status.partitions.map_or("no broker answers".into(), partitions));
    if let (Some(id), Some(version)) = (&status.cluster_id, &status.metadata_version) {
        row("Cluster id", format!("{id}, at metadata.version {version}"));
    }
    for listener in &status.listeners {
        row(&format!("Listener {}", listener.name), listener.bootstrap_servers.clone());
    }
    Ok(format!("{title}\n{}\n\n{}", table(&rows), table(&nodes(status, &pools, &pods))))
}

fn partitions(PartitionCounts { total, offline, under_replicated, moving }: PartitionCounts) -> String {
    format!("{total}, of which {offline} offline, {under_replicated} under-replicated and {moving} moving")
}

fn nodes(status: &KafkaClusterStatus, pools: &[NodePool], pods: &[Pod]) -> Vec<Vec<String>> {
    let heading = ["POD", "STATE", "QUORUM", "RACK", "REPLICAS", "LEADERS", "RESTARTS", "HOST"];
    let rows = pods.iter().map(|pod| {
        let pool = pools.iter().find(|pool| pod.labels().get(labels::POOL) == pool.metadata.name.as_ref());
        let id = node_id(pod);
        let node = pool.and_then(|pool| pool.status.as_ref()?.nodes.iter().find(|node| Some(node.id) == id));
        let quorum = status.quorum.as_ref().filter(|quorum| id.is_some_and(|id| quorum.voters.contains(&id)));
        let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let cells = [
            Some(pod.name_any()),
            node.map(|node| node.state.clone()).or(pool.is_none().then(|| "Leaving".into())),
            quorum.map(|quorum| if Some(quorum.leader) == id { "leader" } else { "voter" }.into()),
            node.and_then(|node| node.rack.clone()),
            node.and_then(|node| Some(node.replicas?.to_string())),
            node.and_then(|node| Some(node.leaders?.to_string())),
            Some(containers.map(|container| container.restart_count).sum::<i32>().to_string()),
            pod.spec.as_ref().and_then(|spec| spec.node_name.clone()),
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).into()
    });
    [heading.map(String::from).into()].into_iter().chain(rows).collect()
}

fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let lines = rows.iter().map(|row| {
        let cells =
            row.iter().enumerate().map(|(column, cell)| format!("{:1$}  ", cell.replace('\n', " "), width(column)));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}
