//! How a pass ends. The variants' names are the reasons of status conditions, so users depend on them.

use std::fmt::Display;

/// Keeps a message readable when a whole large pool is in the same state.
const NAMES_MAX: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The manifest is wholly in effect.
    Ready,
    /// So it is, and it asks for no node to run.
    Hibernated,
    Paused,
    /// It will be in effect, with time.
    Waiting(Wait, String),
    /// It will not be until someone acts, as the message says.
    Stalled(Stall, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    WaitingForCluster,
    WaitingForPools,
    WaitingForVolumes,
    WaitingForPods,
    WaitingForQuorum,
    WaitingForBrokers,
    WaitingForAddresses,
    WaitingForSecret,
    Joining,
    ReplacingAuthority,
    Restarting,
    ChangingQuorum,
    Draining,
    RemovingNodes,
    Configuring,
    GrowingVolumes,
    Upgrading,
    Hibernating,
    CountingRecords,
    ChangingTopic,
    ChangingUser,
    Retrying,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stall {
    InvalidConfig,
    ScaleDownBlocked,
    ChangeBlocked,
    ConfirmationRequired,
    PodFailed,
    VolumeLost,
    IdentityLost,
    AuthoritiesLost,
    ClusterIdMismatch,
    NameConflict,
    NamespaceNotAllowed,
    NameNotAllowed,
    LimitExceeded,
    Rejected,
}

impl Verdict {
    pub fn no_cluster(name: &str) -> Verdict {
        Verdict::Waiting(Wait::WaitingForCluster, format!("there is no KafkaCluster {name} that this operator serves"))
    }

    pub fn is_stall(&self) -> bool {
        matches!(self, Verdict::Stalled(..))
    }

    /// The graver of the two, and of equals this one.
    pub fn or(self, other: Option<Verdict>) -> Verdict {
        other.filter(|other| self == Verdict::Ready || other.is_stall() && !self.is_stall()).unwrap_or(self)
    }

    pub fn reason(&self) -> String {
        match self {
            Verdict::Waiting(wait, _) => format!("{wait:?}"),
            Verdict::Stalled(stall, _) => format!("{stall:?}"),
            Verdict::Ready | Verdict::Hibernated | Verdict::Paused => format!("{self:?}"),
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Verdict::Ready => "all is as declared",
            Verdict::Hibernated => "every node is stopped, and the volumes are kept",
            Verdict::Paused => "the operator only renews certificates while the cluster's spec.paused is true",
            Verdict::Waiting(_, message) | Verdict::Stalled(_, message) => message,
        }
    }
}

impl Wait {
    pub fn because<T>(self, message: impl Into<String>) -> Result<T, Verdict> {
        Err(Verdict::Waiting(self, message.into()))
    }

    /// Unless there are no `items`.
    pub fn until(self, what: &str, items: impl IntoIterator<Item: Display>) -> Result<(), Verdict> {
        let items = list(items);
        if items.is_empty() { Ok(()) } else { self.because(format!("{what}: {items}")) }
    }
}

impl Stall {
    pub fn because<T>(self, message: impl Into<String>) -> Result<T, Verdict> {
        Err(Verdict::Stalled(self, message.into()))
    }
}

pub(crate) fn list(items: impl IntoIterator<Item: Display>) -> String {
    let mut items = items.into_iter().fuse();
    let shown = items.by_ref().take(NAMES_MAX).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
