//! What the page shows, gathered from the cluster.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ottla_client::admin::Metadata;
use ottla_protocol::{Timestamp, is_internal_topic};
use tokio::time::{Instant, sleep};

use crate::health::Survey;
use crate::lag::{self, GroupProgress, Offsets};
use crate::{Cluster, units};

/// An older reading says little about the present.
const READING_AGE_MAX: Duration = Duration::from_secs(20);
/// A first look takes two readings, this far apart.
const FIRST_INTERVAL: Duration = Duration::from_millis(300);
const HISTORY_MAX: usize = 45;

pub(super) struct Sample {
    pub(super) time: Timestamp,
    pub(super) survey: Survey,
    pub(super) groups: Vec<GroupProgress>,
    /// Whether every broker has listed its groups.
    pub(super) has_all_groups: bool,
    pub(super) ends: Offsets,
}

/// Records a second, from how far the partitions' ends have moved.
#[derive(Default)]
pub(super) struct Throughput {
    reading: Option<(Instant, Offsets)>,
    pub(super) by_topic: BTreeMap<Arc<str>, f64>,
    /// Of all but the internal topics, the latest last.
    pub(super) history: VecDeque<f64>,
}

impl Sample {
    pub(super) async fn take(cluster: &Cluster, throughput: &mut Throughput) -> Result<Self> {
        let survey = Survey::take(cluster).await?;
        // Those that did not answer just now would only be waited for again.
        let mut answering = survey.metadata.clone();
        answering.brokers.retain(|&id, _| !survey.is_unreachable(id));
        if throughput.reading.as_ref().is_none_or(|(taken, _)| taken.elapsed() > READING_AGE_MAX) {
            let first = ends(cluster, &answering).await;
            *throughput = Throughput { reading: Some((Instant::now(), first)), ..Throughput::default() };
            sleep(FIRST_INTERVAL).await;
        }
        let groups = lag::groups_by_broker(cluster, &answering).await;
        let has_all_groups = groups.iter().flatten().count() == survey.metadata.brokers.len();
        let ends = ends(cluster, &answering).await;
        throughput.note(ends.clone());
        Ok(Self {
            time: units::now(),
            groups: groups.into_iter().flatten().flatten().collect(),
            has_all_groups,
            ends,
            survey,
        })
    }
}

async fn ends(cluster: &Cluster, metadata: &Metadata) -> Offsets {
    lag::ends(cluster, metadata, &metadata.partitions().map(|(name, _)| name).collect::<Vec<_>>()).await
}

impl Throughput {
    fn note(&mut self, ends: Offsets) {
        let Some((then, before)) = self.reading.take() else { return };
        self.by_topic.clear();
        for (partition, &end) in &ends {
            let records = before.get(partition).map_or(0, |&earlier| (end - earlier).max(0));
            *self.by_topic.entry(partition.topic.clone()).or_default() += records as f64 / then.elapsed().as_secs_f64();
        }
        let rates = self.by_topic.iter().filter(|(topic, _)| !is_internal_topic(topic)).map(|(_, rate)| rate);
        self.history.push_back(rates.sum());
        self.history.drain(..self.history.len().saturating_sub(HISTORY_MAX));
        self.reading = Some((Instant::now(), ends));
    }
}
