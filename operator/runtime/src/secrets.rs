//! Reads and writes Secrets. Their names may reach a log, an event or a status; what they hold never does.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Client, ResourceExt};
use ottla_operator_api::KafkaCluster;
use ottla_operator_plan::credentials::{CERTIFICATE, KEY, ROOTS};
use ottla_operator_plan::{Stall, Verdict, Wait, labels, owner_reference};
use ottla_pki::{Certificate, Keyed};

use crate::NAME;
use crate::act::Failure;
use crate::observe::beside;

pub(crate) type Files = BTreeMap<String, String>;

pub(crate) fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

pub(crate) fn keyed(secret: &Secret, chain: &str, key: &str) -> Option<Keyed> {
    Keyed::read(value(secret, chain)?, value(secret, key)?).ok()
}

/// One that a manifest names. Whatever makes it may still be at work.
pub(crate) async fn named(client: &Client, near: &impl ResourceExt, name: &str) -> Result<Secret, Verdict> {
    let found = beside::<Secret>(client, near).get_opt(name).await;
    let found = found.map_err(|error| Failure::from(error).verdict(format!("read Secret {name}")))?;
    found.map_or_else(|| Wait::WaitingForSecret.because(format!("there is no Secret {name}")), Ok)
}

/// One in the form of `kubernetes.io/tls`, with its roots if it has any.
pub(crate) async fn named_certificate(
    client: &Client,
    near: &impl ResourceExt,
    name: &str,
) -> Result<(Keyed, Option<Vec<Certificate>>), Verdict> {
    let secret = named(client, near, name).await?;
    let [chain, key, roots] = [CERTIFICATE, KEY, ROOTS].map(|key| value(&secret, key).unwrap_or_default());
    let roots = (!roots.is_empty()).then(|| Certificate::all_in(roots)).transpose();
    let roots = roots.or_else(|error| Stall::InvalidConfig.because(format!("{ROOTS} of Secret {name}: {error}")))?;
    let keyed = Keyed::read(chain, key)
        .or_else(|error| Stall::InvalidConfig.because(format!("{CERTIFICATE} and {KEY} of Secret {name}: {error}")))?;
    Ok((keyed, roots))
}

/// For a Secret that goes with its cluster.
pub(crate) fn of_cluster(cluster: &KafkaCluster, name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        namespace: cluster.namespace(),
        labels: Some(labels::of_cluster(&cluster.name_any())),
        owner_references: Some(vec![owner_reference(cluster)]),
        ..ObjectMeta::default()
    }
}

/// Fails if a Secret that is not ours has the name.
pub(crate) async fn claim(client: &Client, metadata: &ObjectMeta) -> Result<(), Verdict> {
    let wanted = Secret { metadata: metadata.clone(), ..Secret::default() };
    match named(client, &wanted, &wanted.name_any()).await {
        Ok(_) => Stall::NameConflict.because(format!("Secret {} exists and is not this resource's", wanted.name_any())),
        Err(Verdict::Waiting(Wait::WaitingForSecret, _)) => Ok(()),
        Err(verdict) => Err(verdict),
    }
}

/// Returns whether it had to write, which fails if `held` is no longer what is there.
pub(crate) async fn put(
    client: &Client,
    held: Option<&Secret>,
    metadata: ObjectMeta,
    files: Files,
) -> Result<bool, Verdict> {
    let data = Some(files.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))).collect());
    let wanted = Secret { metadata, data, ..Secret::default() };
    let (api, name) = (beside::<Secret>(client, &wanted), wanted.name_any());
    let params = PostParams { field_manager: Some(NAME.into()), ..PostParams::default() };
    let written = match held {
        Some(held) if held.data == wanted.data && held.owner_references() == wanted.owner_references() => {
            return Ok(false);
        }
        Some(held) => {
            let metadata = ObjectMeta { owner_references: wanted.metadata.owner_references, ..held.metadata.clone() };
            api.replace(&name, &params, &Secret { metadata, data: wanted.data, ..held.clone() }).await
        }
        None => {
            claim(client, &wanted.metadata).await?;
            api.create(&params, &wanted).await
        }
    };
    let written = written.map_err(|error| Failure::from(error).verdict(format!("write Secret {name}")))?;
    tracing::info!(namespace = written.namespace(), "wrote Secret {name}");
    Ok(true)
}
