//! Raises `metadata.version`, on request and last of all: after that an older image may no longer run.
//! Enables eligible leader replicas in a cluster that started without them.

use ottla_metadata::MetadataVersion;

use super::Pass;
use crate::topology::Topology;
use crate::{Action, Request, Stall, Verdict, Wait, properties};

/// Part of validation: the older image that a rollback brings with an older `metadataVersion` could not run.
pub(crate) fn check_metadata_version(topology: &Topology) -> Result<(), Verdict> {
    let current = topology.observed.live.quorum.as_ref().ok().and_then(|quorum| quorum.metadata_version);
    match current.zip(properties::metadata_version(topology)?) {
        Some((current, declared)) if current > declared => {
            Stall::ChangeBlocked.because(format!("metadataVersion is {current} already, and cannot fall to {declared}"))
        }
        _ => Ok(()),
    }
}

pub(super) fn raise(pass: &mut Pass) -> Result<(), Verdict> {
    let Some(wanted) = properties::metadata_version(pass.topology)? else { return Ok(()) };
    match pass.quorum()?.metadata_version {
        Some(found) if found == wanted => Ok(()),
        found => {
            if found.is_some() && pass.is_calm() {
                pass.disturb([Action::Kafka(Request::RaiseMetadataVersion(wanted))]);
            }
            Wait::Upgrading.because(format!("metadata.version is to become {wanted}"))
        }
    }
}

/// A cluster that was joined, or created at an old `metadata.version`, has the feature off (KIP-966). It stays off
/// during a join, since the foreign nodes may have to take the cluster back.
pub(super) fn enable_elr(pass: &mut Pass) -> Result<(), Verdict> {
    let quorum = pass.quorum()?;
    if quorum.has_elr || quorum.metadata_version < Some(MetadataVersion::ELR) || pass.topology.identity.join().is_some()
    {
        return Ok(());
    }
    if pass.is_calm() {
        pass.disturb([Action::Kafka(Request::EnableElr)]);
    }
    Wait::Upgrading.because("eligible.leader.replicas.version is to become 1")
}
