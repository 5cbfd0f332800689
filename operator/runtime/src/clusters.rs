//! When a cluster's passes run, and the order of one pass.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::events::EventType;
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use ottla_operator_api::{KafkaCluster, KafkaUser, NodePool};
use ottla_operator_plan::{
    Balance, Identity, Observed, Plan, Verdict, cluster_status, endpoints, labels, plan, pool_status, retention,
};

use crate::certificates::Certificates;
use crate::kafka::Kafka;
use crate::users::Users;
use crate::{Context, Scope, act, apply, observe, orphans};

/// Kafka's own state sends no events, so even a settled cluster is looked at this often.
const SETTLED_INTERVAL: Duration = Duration::from_secs(5);
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// A starting pool sends a burst of events, which one pass can answer.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// An API server that stops answering must not hold a cluster's turn for ever.
const PASS_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) async fn run(context: Arc<Context>, scope: &Scope) {
    // Until then a topic would seem to ask for no replication factor.
    context.topics.filled().await;
    let all = watcher::Config::default;
    let ours = || all().labels(labels::CLUSTER);
    let of_user = |user: KafkaUser| {
        let cluster = &user.spec.cluster_ref;
        Some(ObjectRef::new(&cluster.name).within(&cluster.namespace_from(&user)))
    };

    let clusters = Controller::new(context.api::<KafkaCluster>(scope), all());
    let orphans = orphans::run(context.clone(), scope, clusters.store());
    let passes = clusters
        .with_config(controller::Config::default().debounce(DEBOUNCE))
        .watches(context.api::<NodePool>(scope), all(), |pool| cluster_named(&pool.spec.cluster, &pool))
        .watches(context.api::<KafkaUser>(scope), all(), of_user)
        .watches(context.api::<StatefulSet>(scope), ours(), cluster_of)
        .watches(context.api::<Pod>(scope), ours(), cluster_of)
        .watches(context.api::<PersistentVolumeClaim>(scope), ours(), cluster_of)
        .run(bounded_pass, retry, context)
        .for_each(report);
    tokio::join!(passes, orphans);
}

async fn bounded_pass(cluster: Arc<KafkaCluster>, context: Arc<Context>) -> Result<Action, kube::Error> {
    let started = Instant::now();
    let pass = tokio::time::timeout(PASS_TIMEOUT, pass(&cluster, &context)).await;
    let outcome = pass.unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())));
    context.metrics.note_pass(started.elapsed(), outcome.is_ok());
    outcome
}

/// What a pass came to.
struct Outcome {
    verdict: Verdict,
    balance: Balance,
    /// It changed something, whose effect the next pass should soon look at.
    has_acted: bool,
}

async fn pass(cluster: &KafkaCluster, context: &Context) -> Result<Action, kube::Error> {
    let (client, namespace) = (&context.client, cluster.namespace().unwrap_or_default());
    let Some(mut observed) = observe::cluster(context, &namespace, &cluster.name_any()).await? else {
        return Ok(Action::await_change());
    };
    let mut certificates = Certificates::read(client, &observed).await;
    let Outcome { verdict, balance, has_acted } = match &mut certificates {
        Ok(certificates) => work(context, &mut observed, certificates).await?,
        Err(verdict) => Outcome { verdict: verdict.clone(), balance: Balance::Unknown, has_acted: false },
    };

    // Pools first: whoever waits for the cluster then finds them up to date.
    for pool in &observed.pools {
        apply::status(client, pool, pool.status.as_ref(), &pool_status(&observed, pool, &verdict)).await?;
    }
    let (cluster, expiry) = (&observed.cluster, certificates.iter().find_map(|found| found.first_expiry(&observed)));
    let status = cluster_status(&observed, &verdict, &balance, expiry.as_ref());
    apply::status(client, cluster, cluster.status.as_ref(), &status).await?;
    act::announce_new_risks(context, cluster, &status.conditions).await;
    let expiries = certificates.map(|found| found.expiries).unwrap_or_default();
    context.metrics.note_cluster(cluster, status.conditions, expiries);
    let mut conditions = cluster.status.iter().flat_map(|status| &status.conditions);
    if !conditions.any(|last| last.type_ == "Ready" && last.reason == verdict.reason()) {
        let kind = if verdict.is_stall() { EventType::Warning } else { EventType::Normal };
        act::announce(context, cluster, kind, &verdict.reason(), verdict.message()).await;
    }
    let is_busy = matches!(verdict, Verdict::Waiting(..)) || matches!(balance, Balance::Moving(_)) || has_acted;
    Ok(Action::requeue(if is_busy { BUSY_INTERVAL } else { SETTLED_INTERVAL }))
}

async fn work(context: &Context, observed: &mut Observed, certificates: &mut Certificates) -> kube::Result<Outcome> {
    let client = &context.client;
    let (security, problem) = match certificates.build_security(observed.now) {
        Ok(security) => (security, certificates.problem.clone()),
        Err(verdict) => return Ok(Outcome { verdict, balance: Balance::Unknown, has_acted: false }),
    };
    let kafka = Kafka { security, endpoints: endpoints(&observed.pods, observed.join().as_ref()) };
    // After the pods, so that a pod that counts as ready has had its effect on what Kafka says.
    observed.live = kafka.live(&observed.identity.as_ref().map(Identity::throttled_topics).unwrap_or_default()).await;
    if retention::has_stricter_defaults(observed) {
        let topics = observed.live.metadata.iter().flat_map(|metadata| metadata.topics.keys().cloned());
        observed.live = kafka.live(&Vec::from_iter(topics)).await;
        if let Ok(metadata) = &observed.live.metadata {
            observed.live.record_counts =
                kafka.count_records(metadata, retention::list_cluster_queries(observed)).await;
        }
    }

    let Plan { target, actions, verdict, balance } =
        problem.map_or_else(|| plan(observed, random_seed()), Plan::hands_off);
    let written = certificates.write(client, observed, target.as_ref().map(|target| &target.names[..])).await;
    let obstacle = match (&written, target) {
        (Err(verdict), _) => Some(verdict.clone()),
        (Ok(_), None) => None,
        (Ok(_), Some(target)) => match apply::target(client, target, observed).await? {
            None => act::all(context, &kafka, observed, &actions).await,
            obstacle => obstacle,
        },
    };
    let verdict = obstacle.unwrap_or(Verdict::Ready).or(Some(verdict)).or(certificates.replacement.clone());

    let spec = &observed.cluster.spec;
    let accounts = match &observed.live.metadata {
        _ if spec.paused => Err("the cluster is paused".into()),
        // Users' Secrets must name only authorities that are stored.
        _ if written.is_err() || observed.identity.is_none() => Err("the cluster has no certificates to give".into()),
        Ok(_) => kafka.accounts(spec.authorization.enabled).await,
        Err(why) => Err(why.clone()),
    };
    let mut users = Users { context, observed, certificates, accounts };
    let (obstacle, has_changed_users) = users.keep_all().await?;
    let has_acted = has_changed_users || !actions.is_empty() || written == Ok(true);
    Ok(Outcome { verdict: verdict.or(obstacle), balance, has_acted })
}

fn cluster_of(object: impl ResourceExt) -> Option<ObjectRef<KafkaCluster>> {
    cluster_named(object.labels().get(labels::CLUSTER)?, &object)
}

fn cluster_named(name: &str, beside: &impl ResourceExt) -> Option<ObjectRef<KafkaCluster>> {
    Some(ObjectRef::new(name).within(&beside.namespace()?))
}

pub(crate) fn retry<K>(_: Arc<K>, _: &kube::Error, _: Arc<Context>) -> Action {
    Action::requeue(RETRY_INTERVAL)
}

pub(crate) async fn report<T>(outcome: Result<T, controller::Error<kube::Error, watcher::Error>>) {
    match outcome {
        // Pods outlive their cluster for a moment, and pools may come before it.
        Ok(_) | Err(controller::Error::ObjectNotFound(_)) => {}
        Err(error) => tracing::warn!("{:#}", anyhow::Error::new(error)),
    }
}

fn random_seed<const N: usize>() -> [u128; N] {
    std::array::from_fn(|_| {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the kernel has random bytes");
        u128::from_ne_bytes(bytes)
    })
}
