//! Sees off the nodes that have handed over: their pods stop, and then Kafka forgets them.

use kube::ResourceExt;

use ottla_metadata::MetadataVersion;

use super::Pass;
use crate::{Action, Request, Verdict, Wait, join, pods};

pub(super) fn finish(pass: &mut Pass) -> Result<(), Verdict> {
    let topology = pass.topology;
    let should_run = |id: i32| topology.pools.iter().any(|pool| pool.ids.contains(&id));
    let stopping = topology.observed.pods.iter().filter(|pod| !pods::node_id(pod).is_some_and(should_run));
    Wait::RemovingNodes.until("stopping", stopping.map(ResourceExt::name_any))?;

    let identity = topology.identity;
    if topology.spec.join.is_none() && identity.join().is_some() {
        let remaining = join::remaining(identity, topology.observed).unwrap_or_default();
        Wait::RemovingNodes.until("join stays in force until these foreign nodes are empty and stopped", remaining)?;
    }
    // Until the join has ended, a foreign node may be on its way back.
    let is_gone = |id: i32| match identity.is_foreign(id) {
        true => identity.join().is_none(),
        false => !should_run(id) && identity.pool_of(id).is_some(),
    };
    // A controller's registration would hold back every later upgrade.
    let quorum = pass.quorum()?;
    if quorum.metadata_version >= Some(MetadataVersion::UNREGISTER_CONTROLLER) {
        let gone = quorum.controllers.keys().filter(|&&id| is_gone(id));
        pass.chores.extend(gone.map(|&id| Action::Kafka(Request::UnregisterController(id))));
    }
    let gone: Vec<_> = pass.metadata()?.brokers.iter().filter(|broker| is_gone(broker.id)).collect();
    let fenced = gone.iter().filter(|broker| broker.fenced);
    pass.chores.extend(fenced.map(|broker| Action::Kafka(Request::UnregisterBroker(broker.id))));
    Wait::RemovingNodes.until("still registered", gone.iter().map(|broker| broker.id))
}
