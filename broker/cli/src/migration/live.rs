//! A running cluster, as far as its brokers describe it. They say nothing of controllers' files, or of old records.

use anyhow::{Context, Result};
use ottla_client::Connection;
use ottla_client::admin::{Resource, Setting, Source};
use ottla_metadata::{ConfigResource, Configs};
use ottla_settings::{SettingsError, check_node_setting};

use super::{Obstacle, Survey};
use crate::Cluster;
use crate::cluster::only;

/// Stands for a value that the cluster does not show.
const HIDDEN: &str = "hidden";
/// Keeps the answer to one request to a few megabytes.
const TOPICS_AT_ONCE: usize = 1000;

pub(crate) async fn of_cluster(cluster: &Cluster) -> Result<Vec<Obstacle>> {
    let metadata = cluster.metadata(None).await?;
    let features = cluster.ask(async |broker| Ok(broker.api_versions().finalized_features.clone())).await?;
    let mirrored = metadata.topics.iter().filter(|(_, topic)| topic.partitions.iter().any(|it| it.replicas.len() == 2));
    let mut survey = Survey {
        features: features.iter().map(|feature| (feature.name.to_string(), feature.max_version_level)).collect(),
        brokers: metadata.brokers.len(),
        mirrored: mirrored.map(|(name, _)| name.clone()).collect(),
        ..Survey::default()
    };

    let describe = async |broker: &mut Connection, resource| only(broker.describe_configs(&[resource], &[]).await);
    let defaults = cluster.ask(async |broker| describe(broker, Resource::Cluster).await).await?;
    survey.configs.insert(ConfigResource::cluster(), from(Source::Cluster, &defaults));
    for (&id, address) in &metadata.brokers {
        let ask = async |broker: &mut Connection| {
            Ok((describe(broker, Resource::Node(id)).await?, broker.list_groups().await?))
        };
        let answers = cluster.retry(async || cluster.at(address, &ask).await).await;
        let (settings, groups) = answers.with_context(|| format!("broker {id}"))?;
        survey.files.insert(id, from(Source::File, &settings));
        survey.configs.insert(ConfigResource::broker(id), from(Source::Node, &settings));
        for group in groups {
            let kind = ["share", "streams"].into_iter().find(|kind| *kind == group.kind);
            survey.foreign_groups.extend(kind.map(|kind| (group.id, kind)));
        }
    }

    for names in metadata.topics.keys().collect::<Vec<_>>().chunks(TOPICS_AT_ONCE) {
        let topics: Vec<_> = names.iter().map(|&name| Resource::Topic(name.clone())).collect();
        let described = cluster.ask(async |broker| broker.describe_configs(&topics, &[]).await).await?;
        for (name, settings) in names.iter().zip(described) {
            let settings = settings.with_context(|| format!("topic {name:?}"))?;
            survey.configs.insert(ConfigResource::topic(name), from(Source::Topic, &settings));
        }
    }
    Ok(survey.obstacles())
}

fn from(source: Source, settings: &[Setting]) -> Configs {
    let given = settings.iter().filter(|setting| setting.source == source);
    given.filter_map(|it| Some((it.name.clone(), it.value.clone().or_else(|| stand_in(it))?))).collect()
}

/// Kafka also hides each setting that it does not know, such as ours or a later release's. Their values cannot be judged.
fn stand_in(setting: &Setting) -> Option<String> {
    let is_judged = matches!(check_node_setting(&setting.name, HIDDEN), Err(SettingsError::Invalid { .. }));
    (setting.is_secret && !is_judged).then(|| HIDDEN.into())
}
