//! The principals that the operator has granted something, and the resources that they stand for.
//!
//! A tenant can strip its resources of their finalizers, so what must be revoked is recorded where it cannot reach.
//! Like the volumes, the record outlives the cluster.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use ottla_operator_plan::users::Incarnations;
use ottla_operator_plan::{Observed, Stall, Verdict, Wait, labels, retained};

use crate::act::Failure;
use crate::observe::beside;

/// Without the cluster's id: certificates outlive a cluster, as its authorities do.
const INCARNATIONS_KEY: &str = "incarnations";

pub(crate) struct Roster {
    api: Api<ConfigMap>,
    stored: ConfigMap,
    /// Holds the cluster's id, so that an earlier cluster's principals are not revoked in this one.
    key: String,
    pub(crate) granted: BTreeSet<String>,
    pub(crate) incarnations: Incarnations,
}

impl Roster {
    pub(crate) async fn read(client: &Client, observed: &Observed) -> Result<Roster, Verdict> {
        let (api, cluster) = (beside::<ConfigMap>(client, &observed.cluster), observed.cluster.name_any());
        let cluster_id = observed.cluster_id();
        let is_running = |id: &String| observed.live.metadata.iter().all(|metadata| metadata.cluster_id == *id);
        let Some(cluster_id) = cluster_id.filter(is_running) else {
            return Wait::WaitingForCluster
                .because(format!("ConfigMap {cluster}-identity lacks the brokers' cluster id"));
        };
        let (name, key) = (format!("{cluster}-users"), format!("of-{cluster_id}"));
        let stored =
            api.get_opt(&name).await.map_err(|error| Failure::from(error).verdict(format!("read ConfigMap {name}")))?;
        let (labels, annotations) = (Some(labels::of_cluster(&cluster)), Some(retained()));
        let metadata = ObjectMeta { name: Some(name.clone()), labels, annotations, ..ObjectMeta::default() };
        let stored = stored.unwrap_or(ConfigMap { metadata, ..ConfigMap::default() });
        if stored.labels().get(labels::CLUSTER) != Some(&cluster) {
            return Stall::NameConflict.because(format!("ConfigMap {name} exists and is not this cluster's"));
        }
        let lines = stored.data.iter().filter_map(|data| data.get(&key)).flat_map(|text| text.lines());
        let json = stored.data.as_ref().and_then(|data| data.get(INCARNATIONS_KEY));
        let incarnations = serde_json::from_str(json.map_or("{}", String::as_str))
            .or_else(|error| Stall::IdentityLost.because(format!("ConfigMap {name} is unreadable: {error}")))?;
        Ok(Roster { granted: lines.map(String::from).collect(), incarnations, api, stored, key })
    }

    /// False until the first write for this cluster id, before which `granted` says nothing about the certificates.
    pub(crate) fn is_stored(&self) -> bool {
        self.stored.data.as_ref().is_some_and(|data| data.contains_key(&self.key))
    }

    pub(crate) async fn store(&mut self, granted: BTreeSet<String>, incarnations: Incarnations) -> Result<(), Verdict> {
        if granted == self.granted && incarnations == self.incarnations {
            return Ok(());
        }
        let text = granted.iter().map(|name| format!("{name}\n")).collect();
        let json = serde_json::to_string(&incarnations).expect("incarnations are plain data");
        let data = [(self.key.clone(), text), (INCARNATIONS_KEY.into(), json)];
        let wanted = ConfigMap { data: Some(data.into()), ..self.stored.clone() };
        let (name, params) = (wanted.name_any(), PostParams::default());
        let written = match wanted.resource_version() {
            Some(_) => self.api.replace(&name, &params, &wanted).await,
            None => self.api.create(&params, &wanted).await,
        };
        self.stored = written.map_err(|error| Failure::from(error).verdict(format!("write ConfigMap {name}")))?;
        (self.granted, self.incarnations) = (granted, incarnations);
        Ok(())
    }
}
