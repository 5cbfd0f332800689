//! Brings Kubernetes objects into line. A pass that finds everything in place writes nothing.

mod drift;

use std::collections::BTreeMap;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams, TypeMeta};
use kube::core::GroupVersion;
use kube::{Api, Client, ResourceExt};
use ottla_operator_api::KafkaCluster;
use ottla_operator_plan::{Identity, Observed, Stall, TLS_ROUTE_VERSION, Target, Verdict, fingerprint};
use serde::Serialize;
use serde_json::json;

use crate::observe::{beside, labelled};
use crate::{NAME, Namespaced};

/// A fingerprint of what was last applied. It shows a field that was dropped since, which comparing values cannot.
const APPLIED: &str = "ottla.dev/applied";

const TLS_ROUTE: &str = "TLSRoute";

/// Returns what in Kubernetes stands in the way, in which case nothing was changed.
pub(crate) async fn target(client: &Client, target: Target, observed: &mut Observed) -> kube::Result<Option<Verdict>> {
    let mut existing = list(client, &observed.cluster).await?;
    let (mut changes, mut ownership_patches) = (Vec::new(), BTreeMap::new());
    for mut object in target.objects {
        let fingerprint = fingerprint(&json!(object).to_string());
        object.annotations_mut().insert(APPLIED.into(), fingerprint);
        let found = existing.remove(&title(&object));
        if let Some((found, managed_fields)) = found.as_ref().and_then(|it| Some((it, drift::take_over_fields(it)?))) {
            let metadata = json!({ "resourceVersion": found.resource_version(), "managedFields": managed_fields });
            // Without the fingerprint, a pass that dies before its apply is completed by the next.
            let mut patch = json!({ "metadata": metadata });
            patch["metadata"]["annotations"][APPLIED] = "".into();
            ownership_patches.insert(title(&object), Patch::Merge(patch));
            changes.push(object);
            continue;
        }
        match found {
            Some(found) if drift::contains(&json!(found), &json!(object)) => {}
            None if exists(client, &object).await? => {
                let message = format!("{} exists and is not this cluster's", title(&object));
                return Ok(Some(Verdict::Stalled(Stall::NameConflict, message)));
            }
            _ => changes.push(object),
        }
    }

    // This changes no spec. It comes before the dry run, which an added field could otherwise fail.
    for object in &changes {
        if let Some(patch) = ownership_patches.get(&title(object)) {
            let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
            api_of(client, object).patch(&object.name_any(), &params, patch).await?;
        }
    }

    // Trying everything first keeps a manifest that Kubernetes refuses from being half carried out.
    let params = PatchParams::apply(NAME).force();
    for object in &changes {
        match patch(client, object, &params.clone().dry_run()).await {
            Err(kube::Error::Api(status)) if is_refusal(status.code) => {
                return Ok(Some(Verdict::Stalled(Stall::Rejected, format!("{}: {}", title(object), status.message))));
            }
            Err(kube::Error::Api(status)) if status.code == 404 && kind_of(object).kind == TLS_ROUTE => {
                let message = format!("a gateway needs the Gateway API's {TLS_ROUTE} in {TLS_ROUTE_VERSION}");
                return Ok(Some(Verdict::Stalled(Stall::Rejected, message)));
            }
            outcome => outcome?,
        }
    }
    store_identity(client, &target.identity, observed).await?;
    for object in &changes {
        patch(client, object, &params).await?;
        tracing::info!(namespace = object.namespace(), "applied {}", title(object));
    }
    for object in existing.values().filter(|object| is_ours_to_delete(object, &observed.cluster)) {
        let has_pods = object.data["spec"]["replicas"].as_i64().is_some_and(|replicas| replicas > 0);
        let params = if has_pods { DeleteParams::orphan() } else { DeleteParams::background() };
        api_of(client, object).delete(&object.name_any(), &params).await?;
        tracing::info!(namespace = object.namespace(), "deleted {}", title(object));
    }
    Ok(None)
}

/// Whether an HTTP status says that asking again is no use.
pub(crate) fn is_refusal(code: u16) -> bool {
    matches!(code, 400 | 403 | 422)
}

/// The cluster's objects of every kind that a target has, by title.
async fn list(client: &Client, cluster: &KafkaCluster) -> kube::Result<BTreeMap<String, DynamicObject>> {
    let kinds = [
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<PodDisruptionBudget>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<NetworkPolicy>(&()),
        ApiResource::from_gvk(&TLS_ROUTE_VERSION.parse::<GroupVersion>().expect("it is one").with_kind(TLS_ROUTE)),
    ];
    let lists = kinds.iter().map(|kind| async {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &cluster.namespace().unwrap_or_default(), kind);
        let types = Some(TypeMeta { api_version: kind.api_version.clone(), kind: kind.kind.clone() });
        let found = match api.list(&labelled(&cluster.name_any())).await {
            // The kind is not installed.
            Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
            found => found?.items,
        };
        Ok::<_, kube::Error>(found.into_iter().map(move |object| DynamicObject { types: types.clone(), ..object }))
    });
    Ok(try_join_all(lists).await?.into_iter().flatten().map(|object| (title(&object), object)).collect())
}

async fn exists(client: &Client, object: &DynamicObject) -> kube::Result<bool> {
    match api_of(client, object).get(&object.name_any()).await {
        // Unlike get_opt, this also takes in a kind that is not installed.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        found => found.map(|_| true),
    }
}

fn is_ours_to_delete(object: &DynamicObject, cluster: &KafkaCluster) -> bool {
    object.annotations().contains_key(APPLIED)
        && object.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
        && object.metadata.deletion_timestamp.is_none()
}

/// Fails if another pass got there first, so two operators cannot found two clusters.
async fn store_identity(client: &Client, identity: &Identity, observed: &mut Observed) -> kube::Result<()> {
    let api = beside::<ConfigMap>(client, &observed.cluster);
    let wanted = identity.to_config_map(&observed.cluster);
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    observed.identity = Some(match observed.identity.take() {
        None => api.create(&params, &wanted).await?,
        Some(stored) if stored.data == wanted.data => stored,
        Some(stored) => api.replace(&wanted.name_any(), &params, &ConfigMap { data: wanted.data, ..stored }).await?,
    });
    Ok(())
}

/// Returns whether it had to write.
pub(crate) async fn status<K, S>(client: &Client, object: &K, current: Option<&S>, wanted: &S) -> kube::Result<bool>
where
    K: Namespaced,
    S: Serialize,
{
    // As JSON, because times are stored to the second.
    if json!(current) == json!(wanted) {
        return Ok(false);
    }
    let patch = Patch::Apply(json!({ "apiVersion": K::api_version(&()), "kind": K::kind(&()), "status": wanted }));
    let params = PatchParams::apply(NAME).force();
    match beside::<K>(client, object).patch_status(&object.name_any(), &params, &patch).await {
        // It was deleted during the pass.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Adds or lifts one. It fails if the object has changed since it was read.
pub(crate) async fn finalizer<K: Namespaced>(client: &Client, object: &K, name: &str, holds: bool) -> kube::Result<()> {
    let mut finalizers = object.finalizers().to_vec();
    if finalizers.iter().any(|found| found == name) == holds || holds && object.meta().deletion_timestamp.is_some() {
        return Ok(());
    }
    finalizers.retain(|found| found != name);
    finalizers.extend(holds.then(|| name.to_owned()));
    let patch = json!({ "metadata": { "resourceVersion": object.resource_version(), "finalizers": finalizers } });
    beside::<K>(client, object).patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}

async fn patch(client: &Client, object: &DynamicObject, params: &PatchParams) -> kube::Result<()> {
    api_of(client, object).patch(&object.name_any(), params, &Patch::Apply(object)).await.map(drop)
}

fn api_of(client: &Client, object: &DynamicObject) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&kind_of(object));
    Api::namespaced_with(client.clone(), &object.namespace().unwrap_or_default(), &resource)
}

fn kind_of(object: &DynamicObject) -> GroupVersionKind {
    object.types.as_ref().and_then(|types| types.try_into().ok()).expect("a planned object names its kind")
}

fn title(object: &DynamicObject) -> String {
    format!("{} {}", kind_of(object).kind, object.name_any())
}
