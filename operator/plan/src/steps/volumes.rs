//! Grows volumes while their nodes run. This needs nothing of Kafka, which a full disk may have stopped.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::api::resource;
use kube::ResourceExt;
use ottla_operator_api::Quantity;

use super::Pass;
use crate::observed::is_going;
use crate::verdict::list;
use crate::{Action, Stall, Verdict, Wait};

pub(super) fn grow(pass: &mut Pass) -> Result<(), Verdict> {
    let (topology, mut growing, mut oversized, mut failing) = (pass.topology, Vec::new(), Vec::new(), Vec::new());
    for node in topology.nodes().filter(|node| node.stays) {
        let Some(claim) = topology.observed.claim(&node.name).filter(|claim| !is_going(*claim)) else { continue };
        let (size, requested) = (node.pool.spec.storage.size(), get_requested_bytes(claim));
        // Only a bound claim has a capacity, and only a bound one can be resized.
        match get_capacity_bytes(claim) {
            Some(capacity) if capacity < size.bytes() => {
                // This also lowers the request of an expansion that has failed.
                if requested != Some(size.bytes()) {
                    pass.chores.push(Action::GrowVolume { claim: claim.name_any(), size });
                }
                growing.push(claim.name_any());
            }
            Some(capacity) if requested > Some(capacity) && has_resize_error(claim) => failing.push(claim.name_any()),
            None if requested > Some(size.bytes()) => oversized.push(claim.name_any()),
            _ => {}
        }
    }
    if !oversized.is_empty() {
        return Stall::ChangeBlocked.because(format!(
            "these claims are unbound and request more than storage.size: {}. Delete them and their pods",
            list(oversized)
        ));
    }
    // Kubernetes lowers a request only to more than the capacity, which would grow the volume past storage.size.
    if !failing.is_empty() {
        return Stall::ChangeBlocked.because(format!(
            "these claims still try to expand past storage.size: {}. Set storage.size a little above their capacity",
            list(failing)
        ));
    }
    Wait::GrowingVolumes.until("smaller than declared", growing)
}

/// The size that a bound claim has both requested and got. A provisioner may round a request up, or fail to meet it.
pub(crate) fn get_volume_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    Some(get_capacity_bytes(claim)?.min(get_requested_bytes(claim)?))
}

fn has_resize_error(claim: &PersistentVolumeClaim) -> bool {
    let mut conditions = claim.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "ControllerResizeError")
}

fn get_capacity_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    bytes(claim.status.as_ref()?.capacity.as_ref()?)
}

fn get_requested_bytes(claim: &PersistentVolumeClaim) -> Option<u64> {
    bytes(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?)
}

fn bytes(resources: &BTreeMap<String, resource::Quantity>) -> Option<u64> {
    Some(Quantity::from(resources.get("storage")?.0.as_str()).bytes())
}
