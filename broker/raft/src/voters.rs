//! Who may vote, and where they listen.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ottla_protocol::{Address, DirectoryId, NodeId};

/// The levels of `kraft.version` that we implement.
pub const KRAFT_VERSIONS: RangeInclusive<i16> = 0..=1;

/// Addresses by listener name.
pub type Endpoints = BTreeMap<String, Address>;

/// A node and its disk. A node that lost its disk has forgotten its votes, so it is another replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReplicaKey {
    pub id: NodeId,
    /// Unknown for static voters, and in old message versions.
    pub directory: Option<DirectoryId>,
}

impl ReplicaKey {
    /// Whether `replica` is the one meant. A key without a directory means any disk of its node.
    pub fn names(self, replica: Self) -> bool {
        self.id == replica.id && (self.directory.is_none() || self.directory == replica.directory)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Voter {
    pub key: ReplicaKey,
    pub endpoints: Endpoints,
    pub kraft_versions: RangeInclusive<i16>,
}

/// A set of voters, at most one for each node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Voters(BTreeMap<NodeId, Voter>);

impl Voters {
    /// In order of node id.
    pub fn iter(&self) -> impl Iterator<Item = &Voter> {
        self.0.values()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, id: NodeId) -> Option<&Voter> {
        self.0.get(&id)
    }

    /// The voter that `replica` is, if it is one.
    pub fn find(&self, replica: ReplicaKey) -> Option<&Voter> {
        self.get(replica.id).filter(|voter| voter.key.names(replica))
    }

    /// The same set, with `voter` in place of any other of its node.
    pub fn with(&self, voter: Voter) -> Self {
        self.iter().cloned().chain([voter]).collect()
    }

    pub(crate) fn majority(&self) -> usize {
        self.len() / 2 + 1
    }

    /// The greatest value that a majority has reached.
    pub(crate) fn reached_by_majority<T: Ord>(&self, value: impl FnMut(&Voter) -> T) -> Option<T> {
        let mut values: Vec<T> = self.iter().map(value).collect();
        values.sort_unstable();
        values.into_iter().nth_back(self.majority() - 1)
    }
}

impl FromIterator<Voter> for Voters {
    fn from_iter<I: IntoIterator<Item = Voter>>(voters: I) -> Self {
        Self(voters.into_iter().map(|voter| (voter.key.id, voter)).collect())
    }
}

/// What the control records up to some offset say about the quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub kraft_version: i16,
    /// None at `kraft.version` 0, where the voters come from the settings.
    pub voters: Option<Voters>,
}
