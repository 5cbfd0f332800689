//! Raising and lowering feature levels (KIP-584), as far as every registered node can follow.

use ottla_metadata::MetadataVersion;
use ottla_metadata::features::{self, ELR_VERSION, KRAFT_VERSION, METADATA_VERSION};
use ottla_metadata::records::{FeatureLevelRecord, FeatureRange};
use ottla_protocol::NodeId;

use crate::rejection::repeated;
use crate::{Controller, Decision, Rejection};

#[derive(Clone, Debug)]
pub struct FeatureUpdate {
    pub feature: String,
    pub level: i16,
    pub downgrade: bool,
}

/// What is in no image, since only the quorum's own records hold it.
#[derive(Clone, Debug)]
pub struct QuorumFacts {
    pub kraft_version: i16,
    pub voters: Vec<NodeId>,
}

impl Controller {
    /// All change or none does. The reply says whether `kraft.version` is to rise, which is for the quorum to do.
    pub fn update_features(
        &self,
        updates: &[FeatureUpdate],
        quorum: &QuorumFacts,
    ) -> Result<Decision<bool>, Rejection> {
        if let Some(feature) = repeated(updates.iter().map(|update| &update.feature)).first() {
            return Err(Rejection::Repeated(format!("feature {feature}")));
        }
        let refusal = |FeatureUpdate { feature, level, .. }: &FeatureUpdate, why| Rejection::FeatureUpdate {
            feature: feature.clone(),
            level: *level,
            why,
        };
        let (mut draft, mut raises_kraft) = (self.draft(), false);
        // The metadata version goes first, since the others may depend on it.
        let (version, others) = updates.iter().partition::<Vec<_>, _>(|update| update.feature == METADATA_VERSION);
        for update in version.into_iter().chain(others) {
            let FeatureUpdate { feature, level, .. } = update;
            let current =
                if feature == KRAFT_VERSION { quorum.kraft_version } else { self.image.feature_level(feature) };
            check_direction(update, current)
                .and_then(|()| self.check_support(update, &quorum.voters))
                .and_then(|()| {
                    features::check_prerequisite(feature, *level, draft.image.metadata_version())
                        .map_err(|error| error.to_string())
                })
                .map_err(|why| refusal(update, why))?;
            if feature == KRAFT_VERSION {
                raises_kraft = *level > current;
            } else if *level != current {
                if feature == ELR_VERSION && *level > 0 {
                    draft.pin_min_isr();
                }
                draft.push(FeatureLevelRecord { name: feature.clone(), level: *level });
            }
        }
        Ok(draft.atomic(raises_kraft))
    }

    fn check_support(&self, update: &FeatureUpdate, voters: &[NodeId]) -> Result<(), String> {
        features::check_supported(&update.feature, update.level).map_err(|error| error.to_string())?;
        let others = |id: &NodeId| *id != self.settings.node_id;
        if let Some(voter) = voters.iter().copied().filter(others).find(|&id| self.image.controller(id).is_none()) {
            return Err(format!("controller {voter} has not registered, so what it supports is unknown"));
        }
        let brokers = self.image.brokers().map(|node| ("broker", node.id, &node.features));
        let controllers = self.image.controllers().filter(|node| others(&node.id));
        let mut nodes = brokers.chain(controllers.map(|node| ("controller", node.id, &node.features)));
        match nodes.find(|(_, _, ranges)| !FeatureRange::admit(ranges, &update.feature, update.level)) {
            Some((role, id, _)) => Err(format!("{role} {id} does not support it; upgrade or unregister that node")),
            None => Ok(()),
        }
    }
}

fn check_direction(update: &FeatureUpdate, current: i16) -> Result<(), String> {
    let floor = match update.feature.as_str() {
        METADATA_VERSION => MetadataVersion(current).downgrade_floor().0,
        KRAFT_VERSION => current,
        _ => 0,
    };
    match update.level {
        level if level > current && update.downgrade => Err(format!("it is at {current}, so that is no downgrade")),
        level if level < current && !update.downgrade => Err(format!("it is at {current}, so ask for a downgrade")),
        level if level < floor => Err(format!("levels below {floor} cannot hold what the cluster has stored")),
        _ => Ok(()),
    }
}
