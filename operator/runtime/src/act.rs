//! Carries out a plan's actions, and tells of them in events.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, Preconditions};
use kube::runtime::events::{Event, EventType};
use kube::{Resource, ResourceExt};
use ottla_client::admin::AdminError;
use ottla_operator_api::KafkaCluster;
use ottla_operator_plan::{Action, Observed, RISK_CONDITIONS, Stall, Verdict, Wait};
use serde_json::json;

use crate::kafka::{self, Kafka};
use crate::observe::{beside, labelled};
use crate::{Context, apply};

/// Kubernetes takes no longer note.
const NOTE_BYTES_MAX: usize = 1024;

/// Why an action was not done.
pub(crate) struct Failure {
    message: String,
    /// Asking again is no use.
    is_final: bool,
}

impl Failure {
    pub(crate) fn verdict(&self, what: impl std::fmt::Display) -> Verdict {
        let message = format!("cannot {what}: {}", self.message);
        if self.is_final {
            Verdict::Stalled(Stall::Rejected, message)
        } else {
            Verdict::Waiting(Wait::Retrying, message)
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Failure { is_final: apply::is_refusal(status.code), message: status.message },
            error => Failure { message: error.to_string(), is_final: false },
        }
    }
}

impl From<AdminError> for Failure {
    fn from(error: AdminError) -> Self {
        Failure { message: error.to_string(), is_final: kafka::is_final(&error) }
    }
}

/// Returns the first obstacle.
pub(crate) async fn all(context: &Context, kafka: &Kafka, observed: &Observed, actions: &[Action]) -> Option<Verdict> {
    let (mut obstacle, mut kafka_failed) = (None, false);
    for action in actions {
        let is_request = matches!(action, Action::Kafka(_));
        if is_request && kafka_failed {
            continue;
        }
        match one(context, kafka, observed, action).await {
            Ok(()) => {
                context.metrics.note_action(action.reason());
                announce(context, &observed.cluster, EventType::Normal, action.reason(), &action.to_string()).await
            }
            Err(failure) => {
                kafka_failed |= is_request;
                obstacle.get_or_insert(failure.verdict(action));
            }
        }
    }
    obstacle
}

async fn one(context: &Context, kafka: &Kafka, observed: &Observed, action: &Action) -> Result<(), Failure> {
    let (client, cluster) = (&context.client, &observed.cluster);
    match action {
        Action::Restart { pod, uid, evict, .. } => {
            let params =
                DeleteParams::default().preconditions(Preconditions { uid: Some(uid.clone()), ..Default::default() });
            let pods = beside::<Pod>(client, cluster);
            if *evict && !is_half_evicted(context, observed, pod).await? {
                pods.evict(pod, &EvictParams { delete_options: Some(params), ..EvictParams::default() }).await?;
            } else {
                pods.delete(pod, &params).await?;
            }
        }
        Action::GrowVolume { claim, size } => {
            let patch = Patch::Merge(json!({ "spec": { "resources": { "requests": { "storage": size } } } }));
            beside::<PersistentVolumeClaim>(client, cluster).patch(claim, &PatchParams::default(), &patch).await?;
        }
        Action::Kafka(request) => kafka.send(observed.live.quorum.as_ref().ok(), request).await?,
    }
    Ok(())
}

/// An eviction that was cut short has charged the budget and left the pod. Another would be refused for two minutes.
async fn is_half_evicted(context: &Context, observed: &Observed, pod: &str) -> kube::Result<bool> {
    let cluster = &observed.cluster;
    let budgets = beside::<PodDisruptionBudget>(&context.client, cluster).list(&labelled(&cluster.name_any())).await?;
    let mut charged = budgets.iter().filter_map(|budget| budget.status.as_ref()?.disrupted_pods.as_ref());
    Ok(charged.any(|pods| pods.contains_key(pod)))
}

/// Records a Warning for each risk in `conditions` that the cluster's stored status does not have.
pub(crate) async fn announce_new_risks(context: &Context, cluster: &KafkaCluster, conditions: &[Condition]) {
    let is_risk = |it: &&Condition| RISK_CONDITIONS.contains(&it.type_.as_str()) && it.status == "True";
    for risk in conditions.iter().filter(is_risk) {
        let mut previous = cluster.status.iter().flat_map(|status| &status.conditions).filter(is_risk);
        if !previous.any(|known| known.type_ == risk.type_ && known.reason == risk.reason) {
            announce(context, cluster, EventType::Warning, &risk.type_, &risk.message).await;
        }
    }
}

/// To the log, and as an event of the resource.
pub(crate) async fn announce<K>(context: &Context, resource: &K, kind: EventType, reason: &str, note: &str)
where
    K: Resource<DynamicType = ()>,
{
    tracing::info!(
        namespace = resource.namespace(),
        name = resource.name_any(),
        reason,
        "{}",
        note.replace(char::is_control, " ")
    );
    let note = &note[..note.floor_char_boundary(NOTE_BYTES_MAX)];
    // Events of one action are counted as a series that keeps only its first note.
    let action = format!("{reason}-{}", ottla_operator_plan::fingerprint(note));
    let event = Event { type_: kind, reason: reason.into(), note: Some(note.into()), action, secondary: None };
    if let Err(error) = context.recorder.publish(&event, &resource.object_ref(&())).await {
        tracing::debug!("cannot record an event: {error}");
    }
}
