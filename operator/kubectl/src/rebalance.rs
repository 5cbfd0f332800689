//! `kubectl ottla rebalance`.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use ottla_operator_api::{KafkaCluster, RebalanceStatus};
use ottla_operator_plan::{Identity, labels};
use serde_json::json;

use crate::cluster::{Cluster, condition, holds};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only show what would move
    #[arg(long)]
    plan: bool,
    /// Follow the moves until the brokers are even
    #[arg(long, conflicts_with = "plan")]
    wait: bool,
}

pub(crate) async fn run(cluster: &Cluster, args: Args) -> Result<String> {
    if args.plan {
        return plan(&cluster.resource);
    }
    cluster.must_be_running()?;
    let token = Timestamp::now().to_string();
    let request = Patch::Merge(json!({ "metadata": { "annotations": { labels::REBALANCE: token } } }));
    cluster.api::<KafkaCluster>().patch(&cluster.name, &PatchParams::default(), &request).await?;
    if !args.wait {
        return Ok("The operator will even the brokers out. Follow it with: kubectl ottla status".into());
    }
    let is_met = async |_: &_| {
        let identity = cluster.api::<ConfigMap>().get(&Identity::object_name(&cluster.name)).await?;
        Ok(Identity::rebalanced(&identity).as_ref() == Some(&token))
    };
    cluster.follow(is_met).await?;
    Ok("The brokers are even.".into())
}

fn plan(cluster: &KafkaCluster) -> Result<String> {
    let Some(balanced) = condition(cluster, "Balanced") else { bail!("the operator has not seen this cluster") };
    let Some(RebalanceStatus { partitions, mebibytes, moves }) =
        cluster.status.as_ref().and_then(|it| it.rebalance.as_ref())
    else {
        return match balanced.reason.as_str() {
            _ if holds(balanced) => Ok("Nothing would move: the brokers are even.".into()),
            "Disabled" => bail!("there is no plan, as {}: the mode Plan makes one and moves nothing", balanced.message),
            _ => bail!("there is no plan just now: {}", balanced.message),
        };
    };
    let verb = if balanced.reason == "Moving" { "are left to" } else { "would" };
    let mut lines =
        vec![format!("{partitions} partitions {verb} get other replicas or leaders, with {mebibytes} MiB to copy:")];
    lines.extend(moves.iter().map(|step| format!("  {step}")));
    lines.extend(
        Some(*partitions - moves.len() as i32).filter(|&more| more > 0).map(|more| format!("  and {more} more")),
    );
    Ok(lines.join("\n"))
}
