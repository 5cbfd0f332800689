//! What a plan does beyond applying objects. Each action is harmless to repeat.

use std::fmt;

use ottla_metadata::MetadataVersion;
use ottla_operator_api::Quantity;
use ottla_protocol::{Address, DirectoryId};

use crate::live::Scope;
use crate::verdict::list;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Removes the pod with this uid. One that serves goes by eviction, so that restarts and drains share one budget.
    Restart {
        pod: String,
        uid: String,
        evict: bool,
        why: &'static str,
    },
    GrowVolume {
        claim: String,
        size: Quantity,
    },
    Kafka(Request),
}

/// For the active controller. Each rests on those before it, so the first to fail ends the pass.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Configure(Vec<Edit>),
    /// Unless `resize` is set Kafka refuses to change a replication factor, which a stale view could lead us to.
    Reassign {
        moves: Vec<Reassignment>,
        resize: bool,
    },
    AddVoter {
        id: i32,
        directory: DirectoryId,
        listener: String,
        address: Address,
    },
    RemoveVoter {
        id: i32,
        directory: DirectoryId,
    },
    UnregisterBroker(i32),
    UnregisterController(i32),
    RaiseMetadataVersion(MetadataVersion),
    EnableElr,
}

/// Sets some settings of one scope, and deletes those that have no value.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub scope: Scope,
    pub values: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reassignment {
    pub topic: String,
    pub index: i32,
    /// None cancels the move that is under way.
    pub replicas: Option<Vec<i32>>,
}

impl Action {
    /// The reason of its event.
    pub fn reason(&self) -> &'static str {
        match self {
            Action::Restart { .. } => "Restart",
            Action::GrowVolume { .. } => "GrowVolume",
            Action::Kafka(Request::Configure(_)) => "Configure",
            Action::Kafka(Request::Reassign { .. }) => "Reassign",
            Action::Kafka(Request::AddVoter { .. }) => "AddVoter",
            Action::Kafka(Request::RemoveVoter { .. }) => "RemoveVoter",
            Action::Kafka(Request::UnregisterBroker(_) | Request::UnregisterController(_)) => "Unregister",
            Action::Kafka(Request::RaiseMetadataVersion(_)) => "RaiseMetadataVersion",
            Action::Kafka(Request::EnableElr) => "EnableElr",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Restart { pod, why, .. } => write!(f, "restart {pod}, as {why}"),
            Action::GrowVolume { claim, size } => write!(f, "grow {claim} to {size}"),
            Action::Kafka(Request::Configure(edits)) => {
                write!(f, "change the settings of {}", list(edits.iter().map(|edit| &edit.scope)))
            }
            Action::Kafka(Request::Reassign { moves, .. }) => {
                let verb = if moves.iter().any(|step| step.replicas.is_some()) { "move" } else { "stop moving" };
                write!(f, "{verb} {}", list(moves.iter().map(|step| format!("{}-{}", step.topic, step.index))))
            }
            Action::Kafka(Request::AddVoter { id, .. }) => write!(f, "add voter {id}"),
            Action::Kafka(Request::RemoveVoter { id, .. }) => write!(f, "remove voter {id}"),
            Action::Kafka(Request::UnregisterBroker(id)) => write!(f, "unregister broker {id}"),
            Action::Kafka(Request::UnregisterController(id)) => write!(f, "unregister controller {id}"),
            Action::Kafka(Request::RaiseMetadataVersion(version)) => write!(f, "raise metadata.version to {version}"),
            Action::Kafka(Request::EnableElr) => write!(f, "enable eligible leader replicas"),
        }
    }
}
