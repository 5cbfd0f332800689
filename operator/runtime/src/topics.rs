//! The passes over KafkaTopics. One pass takes all those of a cluster, so a thousand cost Kafka a few requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::events::EventType;
use kube::runtime::reflector::Store;
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use ottla_operator_api::{KafkaCluster, KafkaTopic, NodePool};
use ottla_operator_plan::live::Live;
use ottla_operator_plan::retention::CONFIRM_DELETION;
use ottla_operator_plan::topics::{Step, factors, plan};
use ottla_operator_plan::{Identity, Verdict, endpoints};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::act::{self, Failure};
use crate::authorities::{Authorities, load_node_security};
use crate::kafka::Kafka;
use crate::observe::{self, beside, labelled};
use crate::{Context, apply};

const FINALIZER: &str = "ottla.dev/delete-topic";
/// How long drift can go unseen.
const SETTLED_INTERVAL: Duration = Duration::from_secs(10);
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// Lets resources gather, and brokers and the cache learn of the last pass's writes.
const PAUSE: Duration = Duration::from_millis(300);
const PASS_TIMEOUT: Duration = Duration::from_secs(120);
const CONCURRENCY_MAX: usize = 16;

/// A store for each scope.
pub(crate) struct Cache(Vec<Store<KafkaTopic>>);

impl Cache {
    pub(crate) fn new(scopes: usize) -> (Cache, Vec<Writer<KafkaTopic>>) {
        let (stores, feeds) = (0..scopes).map(|_| reflector::store()).unzip();
        (Cache(stores), feeds)
    }

    pub(crate) async fn filled(&self) {
        for store in &self.0 {
            store.wait_until_ready().await.expect("the feed lasts as long as the passes");
        }
    }

    pub(crate) fn factors(&self, cluster: &KafkaCluster) -> BTreeMap<String, usize> {
        let key = (cluster.namespace().unwrap_or_default(), cluster.name_any());
        let resources = self.by_cluster().remove(&key).unwrap_or_default();
        factors(&Vec::from_iter(resources.iter().map(Arc::as_ref)), cluster)
    }

    /// By its namespace and name.
    fn by_cluster(&self) -> BTreeMap<(String, String), Vec<Arc<KafkaTopic>>> {
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        for topic in self.0.iter().flat_map(Store::state) {
            let cluster = &topic.spec.cluster_ref;
            clusters.entry((cluster.namespace_from(&*topic), cluster.name.clone())).or_default().push(topic);
        }
        clusters
    }
}

pub(crate) async fn run(context: &Context, feeds: Vec<Writer<KafkaTopic>>) {
    let changed = Notify::new();
    let watches = context.scopes.iter().zip(feeds).map(|(scope, feed)| {
        let events = watcher(context.api(scope), watcher::Config::default()).default_backoff();
        let events = events.modify(|topic: &mut KafkaTopic| {
            // Most of a resource's bytes are in these.
            topic.metadata.managed_fields = None;
            topic.annotations_mut().retain(|key, _| key == CONFIRM_DELETION);
        });
        events.reflect(feed).for_each(|event| {
            match event {
                Ok(_) => changed.notify_one(),
                Err(error) => tracing::warn!("cannot watch KafkaTopics: {error}"),
            }
            std::future::ready(())
        })
    });
    let passes = async {
        context.topics.filled().await;
        loop {
            let passes = context.topics.by_cluster().into_values().map(|resources| bounded_pass(context, resources));
            let outcomes: Vec<bool> = stream::iter(passes).buffer_unordered(CONCURRENCY_MAX).collect().await;
            let interval = if outcomes.contains(&true) { BUSY_INTERVAL } else { SETTLED_INTERVAL };
            let _ = timeout(interval, changed.notified()).await;
            sleep(PAUSE).await;
        }
    };
    tokio::join!(join_all(watches), passes);
}

/// Returns whether there is more to do.
async fn bounded_pass(context: &Context, resources: Vec<Arc<KafkaTopic>>) -> bool {
    let resources = Vec::from_iter(resources.iter().map(Arc::as_ref));
    let outcome = timeout(PASS_TIMEOUT, pass(context, &resources)).await;
    outcome.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into()))).unwrap_or_else(|error| {
        tracing::warn!(namespace = resources[0].namespace(), "a pass over KafkaTopics failed: {error}");
        true
    })
}

async fn pass(context: &Context, resources: &[&KafkaTopic]) -> kube::Result<bool> {
    let reference = &resources[0].spec.cluster_ref;
    let cluster = observe::current(context, &reference.namespace_from(resources[0]), &reference.name).await?;
    let kafka = reach(context, cluster.as_ref()).await?;
    let pools = match &cluster {
        Some(cluster) => observe::list_pools(&context.client, cluster).await?,
        None => Vec::new(),
    };
    let live = match (&kafka, &cluster) {
        (Ok(kafka), Some(cluster)) => observe_topics(kafka, cluster, &pools, resources).await,
        (kafka, _) => Live::unknown(kafka.as_ref().err().unwrap_or(&"the cluster is gone")),
    };
    let mut steps = plan(resources, cluster.as_ref().map(|cluster| (cluster, &live)), &pools);
    let is_busy = live.metadata.is_ok() && steps.iter().any(|step| matches!(step.verdict, Verdict::Waiting(..)));

    let mut changing: Vec<_> = steps.iter_mut().filter(|step| step.change.is_some()).collect();
    let changes = changing.iter().filter_map(|step| Some((step.resource.topic_name(), step.change.as_ref()?)));
    let outcomes =
        if let Ok(kafka) = &kafka { kafka.change_topics(&Vec::from_iter(changes)).await } else { Vec::new() };
    for (step, outcome) in changing.iter_mut().zip(outcomes) {
        if let Err(error) = outcome {
            step.record_failure(Failure::from(error).verdict("change the topic"));
        }
    }

    let writes = stream::iter(&steps).map(|step| record(context, step)).buffer_unordered(CONCURRENCY_MAX);
    writes.collect::<Vec<_>>().await.into_iter().try_for_each(|outcome| match outcome {
        // The cache was behind, and its catching up brings another pass.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
        outcome => outcome,
    })?;
    Ok(is_busy)
}

/// Asks one broker, unless a resource changes its retention: that takes every broker's settings, sizes and offsets.
async fn observe_topics(kafka: &Kafka, cluster: &KafkaCluster, pools: &[NodePool], resources: &[&KafkaTopic]) -> Live {
    let names = Vec::from_iter(resources.iter().map(|resource| resource.topic_name()));
    let mut live = match kafka.topics(&names).await {
        Ok((metadata, settings)) => Live { metadata: Ok(metadata), settings, ..Live::unknown("it was not asked") },
        Err(cause) => return Live::unknown(&cause),
    };
    if plan(resources, Some((cluster, &live)), pools).iter().any(|step| step.changes_retention) {
        live = kafka.live(&names).await;
        let queries =
            plan(resources, Some((cluster, &live)), pools).into_iter().filter_map(|step| step.query).collect();
        if let Ok(metadata) = &live.metadata {
            live.record_counts = kafka.count_records(metadata, queries).await;
        }
    }
    live
}

/// Or why the cluster is closed.
async fn reach(context: &Context, cluster: Option<&KafkaCluster>) -> kube::Result<Result<Kafka, &'static str>> {
    let Some(cluster) = cluster.filter(|cluster| !cluster.spec.paused) else { return Ok(Err("the cluster is paused")) };
    let (client, name) = (&context.client, cluster.name_any());
    let (pods, authorities, identity) = tokio::try_join!(
        async { beside::<Pod>(client, cluster).list(&labelled(&name)).await },
        async { beside::<Secret>(client, cluster).get_opt(&Authorities::secret_name(cluster)).await },
        async { beside::<ConfigMap>(client, cluster).get_opt(&Identity::object_name(&name)).await },
    )?;
    let security = match authorities.as_ref().and_then(Authorities::read) {
        Some(authorities) => authorities.security(Timestamp::now()).ok(),
        None => load_node_security(&beside::<Secret>(client, cluster).list(&labelled(&name)).await?),
    };
    let endpoints = endpoints(&pods.items, identity.as_ref().and_then(Identity::stored_join).as_ref());
    Ok(security.map(|security| Kafka { security, endpoints }).ok_or("the cluster has no certificates yet"))
}

async fn record(context: &Context, step: &Step<'_>) -> kube::Result<()> {
    let resource = step.resource;
    apply::finalizer(&context.client, resource, FINALIZER, step.finalizer).await?;
    let had_finalizer = resource.finalizers().iter().any(|name| name == FINALIZER);
    if had_finalizer && resource.metadata.deletion_timestamp.is_some() && step.verdict.is_stall() {
        let note = format!("topic {} is kept, as its resource is stalled", resource.topic_name());
        act::announce(context, resource, EventType::Warning, "TopicRetained", &note).await;
    }
    // The next pass sees what became of a change, and one write then tells it all.
    if step.change.is_some() {
        return Ok(());
    }
    let status = step.status(Timestamp::now());
    let has_changed = apply::status(&context.client, resource, resource.status.as_ref(), &status).await?;
    if let Some(note) = step.describe_recreation().filter(|_| has_changed) {
        act::announce(context, resource, EventType::Warning, "TopicRecreated", &note).await;
    }
    if has_changed && step.verdict.is_stall() {
        act::announce(context, resource, EventType::Warning, &step.verdict.reason(), step.verdict.message()).await;
    }
    Ok(())
}
