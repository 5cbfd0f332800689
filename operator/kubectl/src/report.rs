//! `kubectl ottla report`. It reads no Secret, and masks what a manifest may hold by mistake.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use flate2::write::GzEncoder;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Event, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use ottla_operator_api::{KafkaTopic, KafkaUser, Namespaced};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::status;

const LOG_LINES_MAX: i64 = 10_000;
/// The operator refuses settings with these in their names, but the manifest that it refused still has them.
const SENSITIVE: [&str; 6] = ["password", "jaas", "keystore.key", "client.secret", "secret.key", "credential"];
/// Others' annotations can hold anything, such as the whole manifest as it was last applied.
const OUR_ANNOTATIONS: &str = "ottla.dev/";
const MASK: &str = "(masked)";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write, which must not exist [default: CLUSTER-report-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where the operator runs
    #[arg(long, default_value = "ottla-system", value_name = "NAMESPACE")]
    operator_namespace: String,
}

struct Bundle {
    archive: tar::Builder<GzEncoder<File>>,
    directory: String,
    /// What could not be read, and why.
    gaps: Vec<String>,
}

pub(crate) async fn run(cluster: &Cluster, args: Args) -> Result<String> {
    let directory = format!("{}-report-{}", cluster.name, Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let path = args.output.unwrap_or_else(|| format!("{directory}.tar.gz").into());
    let file = File::create_new(&path).with_context(|| format!("cannot create {}", path.display()))?;
    let mut bundle =
        Bundle { archive: tar::Builder::new(GzEncoder::new(file, Default::default())), directory, gaps: Vec::new() };

    bundle.add("status.txt", status::run(cluster).await)?;
    bundle.add_objects(Ok(vec![cluster.resource.clone()]))?;
    bundle.add_objects(cluster.pools().await)?;
    bundle.add_objects(matching(cluster, |topic: &KafkaTopic| topic.spec.cluster_ref.name == cluster.name).await)?;
    bundle.add_objects(matching(cluster, |user: &KafkaUser| user.spec.cluster_ref.name == cluster.name).await)?;
    bundle.add_objects(matching(cluster, |_: &Event| true).await)?;
    bundle.add_objects(cluster.owned::<StatefulSet>().await)?;
    bundle.add_objects(cluster.owned::<Service>().await)?;
    bundle.add_objects(cluster.owned::<ConfigMap>().await)?;
    bundle.add_objects(cluster.owned::<PersistentVolumeClaim>().await)?;
    bundle.add_objects(cluster.owned::<PodDisruptionBudget>().await)?;
    bundle.add_objects(cluster.owned::<NetworkPolicy>().await)?;
    let nodes = cluster.owned::<Pod>().await;
    bundle.add_logs(&cluster.api(), nodes.as_deref().unwrap_or_default(), None).await?;
    bundle.add_objects(nodes)?;
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &args.operator_namespace);
    match api.list(&ListParams::default().labels("app.kubernetes.io/name=ottla-operator")).await {
        Ok(found) if !found.items.is_empty() => bundle.add_logs(&api, &found.items, Some(&cluster.namespace)).await?,
        _ => bundle.gaps.push(format!("the operator's log: none can be seen in namespace {}", args.operator_namespace)),
    }
    bundle.archive.into_inner()?.finish()?;
    let gaps = bundle.gaps.iter().map(|gap| format!("\nIt lacks {gap}"));
    Ok(format!("Wrote {}{}", path.display(), gaps.collect::<String>()))
}

async fn matching<K: Namespaced>(cluster: &Cluster, test: impl Fn(&K) -> bool) -> kube::Result<Vec<K>> {
    Ok(cluster.api::<K>().list(&ListParams::default()).await?.into_iter().filter(test).collect())
}

impl Bundle {
    fn add(&mut self, name: &str, text: Result<String>) -> Result<()> {
        let Ok(text) = text.inspect_err(|error| self.gaps.push(format!("{name}: {error}"))) else { return Ok(()) };
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(Timestamp::now().as_second() as u64);
        Ok(self.archive.append_data(&mut header, format!("{}/{name}", self.directory), text.as_bytes())?)
    }

    fn add_objects<K: Namespaced + Serialize>(&mut self, objects: kube::Result<Vec<K>>) -> Result<()> {
        let text = objects.map(|objects| {
            let mut value = json!(objects);
            mask(&mut value);
            format!("{value:#}\n")
        });
        self.add(&format!("{}.json", K::plural(&())), text.map_err(Into::into))
    }

    /// With `about`, only lines that name that namespace or none: the operator serves others too.
    async fn add_logs(&mut self, api: &Api<Pod>, pods: &[Pod], about: Option<&str>) -> Result<()> {
        let is_wanted = |line: &&str| {
            about.is_none_or(|ours| !line.contains("namespace=") || line.contains(&format!("namespace={ours:?}")))
        };
        for pod in pods {
            let statuses =
                pod.status.iter().flat_map(|it| it.init_container_statuses.iter().chain(&it.container_statuses));
            for container in statuses.flatten() {
                for previous in [false, true].into_iter().filter(|&previous| !previous || container.restart_count > 0) {
                    let (name, tail_lines) = (container.name.clone(), Some(LOG_LINES_MAX));
                    let file = format!("logs/{}.{name}{}.log", pod.name_any(), if previous { ".previous" } else { "" });
                    let params = LogParams { container: Some(name), previous, tail_lines, ..LogParams::default() };
                    let log = api.logs(&pod.name_any(), &params).await.map_err(Into::into);
                    self.add(&file, log.map(|log| log.split_inclusive('\n').filter(is_wanted).collect()))?;
                }
            }
        }
        Ok(())
    }
}

fn mask(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => {
            fields.remove("managedFields");
            for (key, value) in fields {
                match value {
                    Value::Object(annotations) if key == "annotations" => {
                        let others = annotations.iter_mut().filter(|(key, _)| !key.starts_with(OUR_ANNOTATIONS));
                        others.for_each(|(_, value)| *value = MASK.into());
                    }
                    Value::String(text) if SENSITIVE.iter().any(|word| key.to_lowercase().contains(word)) => {
                        *text = MASK.into()
                    }
                    // The identity has the pools' specs.
                    Value::String(text) if key.ends_with(".json") => {
                        *value = serde_json::from_str(text).unwrap_or(MASK.into());
                        mask(value);
                    }
                    _ => mask(value),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_in_a_manifest_are_masked() {
        let mut value = json!([{
            "metadata": { "annotations": { "kubectl.kubernetes.io/last-applied-configuration": "hunter2", "ottla.dev/revision": "kept" } },
            "data": { "identity.json": r#"{"pod": {"annotations": {"token": "hunter2"}}}"# },
            "spec": { "config": { "listener.name.a.plain.sasl.jaas.config": "hunter2", "ssl.key.PASSWORD": "hunter2", "num.partitions": "kept" } },
        }]);
        mask(&mut value);
        assert_eq!((value.to_string().matches("hunter2").count(), value.to_string().matches("kept").count()), (0, 2));
    }
}
