//! Pools and users get their status from their cluster's passes. This covers those that have no cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::controller::{Action, Controller};
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use ottla_operator_api::{KafkaCluster, KafkaUser, NodePool};
use ottla_operator_plan::orphan_status;

use crate::clusters::{report, retry};
use crate::{Context, Scope, apply, observe, users};

/// How long the deletion of a cluster can go unseen. While the cluster is there, a look costs no request.
const INTERVAL: Duration = Duration::from_secs(10);

pub(crate) async fn run(context: Arc<Context>, scope: &Scope, known: Store<KafkaCluster>) {
    let (for_pools, for_users) = (known.clone(), known);
    let pools = Controller::new(context.api::<NodePool>(scope), watcher::Config::default());
    let users = Controller::new(context.api::<KafkaUser>(scope), watcher::Config::default());
    tokio::join!(
        pools
            .run(move |pool, context| of_pool(pool, context, for_pools.clone()), retry, context.clone())
            .for_each(report),
        users.run(move |user, context| of_user(user, context, for_users.clone()), retry, context).for_each(report),
    );
}

async fn of_pool(pool: Arc<NodePool>, context: Arc<Context>, known: Store<KafkaCluster>) -> kube::Result<Action> {
    if is_gone(&context, &known, &pool.namespace().unwrap_or_default(), &pool.spec.cluster).await? {
        apply::status(&context.client, &*pool, pool.status.as_ref(), &orphan_status(&pool, Timestamp::now())).await?;
    }
    Ok(Action::requeue(INTERVAL))
}

async fn of_user(user: Arc<KafkaUser>, context: Arc<Context>, known: Store<KafkaCluster>) -> kube::Result<Action> {
    let cluster = &user.spec.cluster_ref;
    if is_gone(&context, &known, &cluster.namespace_from(&*user), &cluster.name).await? {
        users::release_orphan(&context, &user).await?;
    }
    Ok(Action::requeue(INTERVAL))
}

async fn is_gone(context: &Context, known: &Store<KafkaCluster>, namespace: &str, name: &str) -> kube::Result<bool> {
    let cached = known.get(&ObjectRef::new(name).within(namespace));
    let seems_there = cached.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_none());
    Ok(!seems_there && observe::current(context, namespace, name).await?.is_none())
}
