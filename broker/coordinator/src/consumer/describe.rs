//! A consumer group as administrators see it.

use ottla_settings::ConsumerGroupSettings;

use super::records::Member;
use super::{ConsumerGroup, Partitions};
use crate::Listing;
use crate::classic::CONSUMER;

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerDescription {
    pub state: &'static str,
    pub epoch: i32,
    pub assignment_epoch: i32,
    pub assignor: String,
    pub members: Vec<ConsumerMemberDescription>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumerMemberDescription {
    pub id: String,
    pub epoch: i32,
    pub member: Member,
    /// Those that it has yet to let go too.
    pub assigned: Partitions,
    pub target: Partitions,
}

impl ConsumerGroup {
    pub(crate) fn listing(&self) -> Listing {
        Listing { group: self.id.clone(), kind: "consumer", protocol_type: CONSUMER.to_owned(), state: self.state() }
    }

    pub(crate) fn describe(&self, settings: &ConsumerGroupSettings) -> ConsumerDescription {
        let members = self.members.iter().map(|(id, member)| ConsumerMemberDescription {
            id: id.clone(),
            epoch: self.holding(id).epoch,
            member: member.clone(),
            assigned: self.holding(id).partitions().copied().collect(),
            target: self.target(id).clone(),
        });
        ConsumerDescription {
            state: self.state(),
            epoch: self.group_epoch(),
            assignment_epoch: self.assignment_epoch(),
            assignor: self.assignor(settings).to_owned(),
            members: members.collect(),
        }
    }

    /// The one that most members ask for. A tie goes to the earlier in the settings.
    pub(super) fn assignor<'a>(&self, settings: &'a ConsumerGroupSettings) -> &'a str {
        let votes =
            |name: &&String| self.members.values().filter(|member| member.assignor.as_ref() == Some(name)).count();
        settings.assignors.iter().rev().max_by_key(votes).expect("the settings name an assignor")
    }

    fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.assignment_epoch() < self.group_epoch() {
            "Assigning"
        } else if self.members.keys().all(|id| self.holding(id).has_reached(self.assignment_epoch())) {
            "Stable"
        } else {
            "Reconciling"
        }
    }
}
