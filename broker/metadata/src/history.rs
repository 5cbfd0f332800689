//! Events that an image has replayed and that leave no trace in its state, so no snapshot holds them.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use ottla_protocol::{LeaderEpoch, PartitionId, TopicId};

use crate::MetadataImage;
use crate::records::UserScramCredentialRecord;

/// Bounds the memory of a node that runs for years. A forgotten deletion only keeps a stray directory.
const DELETED_TOPICS_MAX: usize = 100_000;

/// What was replayed since the image was loaded from a snapshot.
#[derive(Clone, Debug, Default)]
pub struct History {
    deleted_topics: OrdSet<TopicId>,
    unclean_elections: OrdMap<PartitionId, LeaderEpoch>,
    /// By user and mechanism, the first known credential of each user whose password has changed.
    pub(crate) first_scram_credentials: OrdMap<(String, i8), Arc<UserScramCredentialRecord>>,
}

/// Images with the same state are equal, whichever snapshot each started from.
impl PartialEq for History {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl History {
    pub fn was_deleted(&self, topic: TopicId) -> bool {
        self.deleted_topics.contains(&topic)
    }

    /// The latest leader epoch that is known to have begun with an unclean election.
    pub fn last_unclean_election(&self, partition: PartitionId) -> Option<LeaderEpoch> {
        self.unclean_elections.get(&partition).copied()
    }

    pub(crate) fn record_unclean_election(&mut self, partition: PartitionId, epoch: LeaderEpoch) {
        self.unclean_elections.insert(partition, epoch);
    }

    pub(crate) fn record_deletion(&mut self, topic: TopicId, partitions: &[PartitionId]) {
        if self.deleted_topics.len() == DELETED_TOPICS_MAX {
            self.deleted_topics.remove_min();
        }
        self.deleted_topics.insert(topic);
        partitions.iter().for_each(|partition| _ = self.unclean_elections.remove(partition));
    }
}

/// A SCRAM login. It survives a change of the user's password, and ends when the credential is deleted, also if a
/// user of the same name is created afterwards.
pub struct ScramSession {
    key: (String, i8),
    first_credential: Arc<UserScramCredentialRecord>,
    login_credential: Arc<UserScramCredentialRecord>,
}

impl ScramSession {
    /// None if the user has no credential for `mechanism`.
    pub fn begin(image: &MetadataImage, user: &str, mechanism: i8) -> Option<ScramSession> {
        let key = (user.to_owned(), mechanism);
        let first_credential = find_first_credential(image, &key)?.clone();
        Some(ScramSession { first_credential, login_credential: image.scram.get(&key)?.clone(), key })
    }

    /// An image that was loaded from a snapshot cannot tell a changed password from a new user, so both end the session.
    pub fn is_valid(&self, image: &MetadataImage) -> bool {
        find_first_credential(image, &self.key)
            .is_some_and(|first| *first == self.first_credential || *first == self.login_credential)
    }
}

fn find_first_credential<'a>(
    image: &'a MetadataImage,
    key: &(String, i8),
) -> Option<&'a Arc<UserScramCredentialRecord>> {
    image.history.first_scram_credentials.get(key).or_else(|| image.scram.get(key))
}
