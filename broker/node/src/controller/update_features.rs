//! UpdateFeatures.

use ottla_controller::{Controller as Core, Decision, FeatureUpdate, QuorumFacts, Rejection};
use ottla_metadata::features::KRAFT_VERSION;
use ottla_metadata::records::NoOpRecord;
use ottla_protocol::messages::update_features_request::FeatureUpdateKey;
use ottla_protocol::messages::update_features_response::UpdatableFeatureResult;
use ottla_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use ottla_raft::ChangeError;

use super::{Controller, error_code, error_message};
use crate::call::Call;

/// The last version that lists the features in its answer.
const RESULTS_VERSION: i16 = 1;

pub(super) async fn handle(cx: &Controller, call: &Call, request: UpdateFeaturesRequest) -> UpdateFeaturesResponse {
    let outcome = cx.decide(|core| decide(cx, core, &request)).await;
    let listed = request.feature_updates.into_iter().filter(|_| outcome.is_ok() && call.version() <= RESULTS_VERSION);
    let results =
        listed.map(|update| UpdatableFeatureResult::default().with_feature(update.feature).with_error_message(None));
    UpdateFeaturesResponse::default()
        .with_results(results.collect())
        .with_error_code(error_code(&outcome))
        .with_error_message(error_message(&outcome))
}

fn decide(cx: &Controller, core: &Core, request: &UpdateFeaturesRequest) -> Result<Decision<bool>, Rejection> {
    let updates = request.feature_updates.iter().map(update).collect::<Result<Vec<_>, _>>()?;
    let status = cx.quorum.status().borrow().clone();
    let voters = status.voters.iter().map(|voter| voter.key.id).collect();
    let mut decision = core.update_features(&updates, &QuorumFacts { kraft_version: status.kraft_version, voters })?;
    if decision.reply {
        let raised = if request.validate_only { cx.quorum.check_dynamic() } else { cx.quorum.make_dynamic() };
        raised.map_err(|error| match error {
            ChangeError::NotLeader => Rejection::NotController,
            _ => Rejection::FeatureUpdate { feature: KRAFT_VERSION.to_owned(), level: 1, why: error.to_string() },
        })?;
        // The reply waits for this record, and so for the quorum's before it.
        decision.records.push(NoOpRecord {}.into());
    }
    Ok(decision.dry_run_if(request.validate_only))
}

fn update(asked: &FeatureUpdateKey) -> Result<FeatureUpdate, Rejection> {
    let (feature, level) = (asked.feature.to_string(), asked.max_version_level);
    match asked.upgrade_type {
        // No downgrade that loses metadata is made, so the safe and the unsafe kind are one.
        kind @ 1..=3 => Ok(FeatureUpdate { feature, level, downgrade: kind > 1 || asked.allow_downgrade }),
        _ => Err(Rejection::FeatureUpdate { feature, level, why: "the upgrade type is unknown".to_owned() }),
    }
}
