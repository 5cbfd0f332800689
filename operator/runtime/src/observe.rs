//! The reads that a plan rests on. They go to the API server, since a stale cache could found a cluster twice.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use ottla_operator_api::{KafkaCluster, NodePool};
use ottla_operator_plan::live::Live;
use ottla_operator_plan::{Host, Identity, Observed, labels};

use crate::{Context, Namespaced};

/// `None` when the cluster is gone or going. The nodes are yet to be asked.
pub(crate) async fn cluster(context: &Context, namespace: &str, name: &str) -> kube::Result<Option<Observed>> {
    let client = &context.client;
    let Some(cluster) = current(context, namespace, name).await? else { return Ok(None) };

    let (all, ours) = (ListParams::default(), labelled(name));
    let (pools, identity, stateful_sets, pods, claims, services) = tokio::try_join!(
        list_pools(client, &cluster),
        async { beside::<ConfigMap>(client, &cluster).get_opt(&Identity::object_name(name)).await },
        async { beside::<StatefulSet>(client, &cluster).list(&ours).await },
        async { beside::<Pod>(client, &cluster).list(&ours).await },
        async { beside::<PersistentVolumeClaim>(client, &cluster).list(&all).await },
        async { beside::<Service>(client, &cluster).list(&ours).await },
    )?;
    let mut observed = Observed {
        now: Timestamp::now(),
        default_image: context.default_image.clone(),
        operator_namespace: client.default_namespace().into(),
        hosts: BTreeMap::new(),
        factors: context.topics.factors(&cluster),
        live: Live::unknown("the nodes cannot be asked"),
        cluster,
        pools,
        identity,
        stateful_sets: stateful_sets.items,
        pods: pods.items,
        claims: Vec::new(),
        services: services.items,
    };
    observed.claims = claims.into_iter().filter(|claim| observed.owns_claim(claim)).collect();
    observed.hosts = hosts(client, &observed).await?;
    Ok(Some(observed))
}

pub(crate) async fn current(context: &Context, namespace: &str, name: &str) -> kube::Result<Option<KafkaCluster>> {
    if !context.serves(namespace) {
        return Ok(None);
    }
    let cluster = Api::<KafkaCluster>::namespaced(context.client.clone(), namespace).get_opt(name).await?;
    Ok(cluster.filter(|cluster| cluster.metadata.deletion_timestamp.is_none()))
}

async fn hosts(client: &Client, observed: &Observed) -> kube::Result<BTreeMap<String, Host>> {
    let hosts = observed.list_host_names().into_iter().map(|name| async {
        match Api::<Node>::all(client.clone()).get(name).await {
            // The host has gone, or the operator was installed without the right to read hosts.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(None),
            node => node.map(|node| Some((node.name_any(), host(node)))),
        }
    });
    Ok(try_join_all(hosts).await?.into_iter().flatten().collect())
}

fn host(node: Node) -> Host {
    let addresses = node.status.and_then(|status| status.addresses).unwrap_or_default();
    let best = ["ExternalIP", "InternalIP"].iter().find_map(|kind| addresses.iter().find(|found| found.type_ == *kind));
    Host {
        labels: node.metadata.labels.unwrap_or_default(),
        address: best.map(|found| found.address.clone()),
        provider_id: node.spec.and_then(|spec| spec.provider_id),
    }
}

pub(crate) fn labelled(cluster: &str) -> ListParams {
    ListParams::default().labels(&format!("{}={cluster}", labels::CLUSTER))
}

/// The objects of kind `K` in the namespace of `neighbour`.
pub(crate) fn beside<K: Namespaced>(client: &Client, neighbour: &impl ResourceExt) -> Api<K> {
    Api::namespaced(client.clone(), &neighbour.namespace().unwrap_or_default())
}

/// The NodePools of `cluster`, sorted by name.
pub(crate) async fn list_pools(client: &Client, cluster: &KafkaCluster) -> kube::Result<Vec<NodePool>> {
    let mut pools = beside::<NodePool>(client, cluster).list(&ListParams::default()).await?.items;
    pools.retain(|pool| pool.spec.cluster == cluster.name_any());
    pools.sort_by_key(ResourceExt::name_any);
    Ok(pools)
}
