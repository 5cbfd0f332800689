//! The group APIs, one to a file.

mod consumer_group_describe;
mod consumer_group_heartbeat;
mod delete_groups;
mod describe_groups;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_groups;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod sync_group;

use ottla_coordinator::Caller;
use ottla_metadata::features::GROUP_VERSION;
use ottla_protocol::{ErrorCode, StrBytes, messages};

pub(crate) use self::offset_commit::{having, readable};
use super::Groups;
use crate::call::{Call, apis};

apis!(Groups {
    messages::OffsetCommitRequest => offset_commit::handle;
    messages::OffsetFetchRequest => offset_fetch::handle;
    messages::FindCoordinatorRequest => find_coordinator::handle;
    messages::JoinGroupRequest => join_group::handle;
    messages::HeartbeatRequest => heartbeat::handle;
    messages::LeaveGroupRequest => leave_group::handle;
    messages::SyncGroupRequest => sync_group::handle;
    messages::DescribeGroupsRequest => describe_groups::handle;
    messages::ListGroupsRequest => list_groups::handle;
    messages::DeleteGroupsRequest => delete_groups::handle;
    messages::OffsetDeleteRequest => offset_delete::handle;
    messages::ConsumerGroupHeartbeatRequest => consumer_group_heartbeat::handle;
    messages::ConsumerGroupDescribeRequest => consumer_group_describe::handle;
});

/// As Java prints an address.
fn client_host(call: &Call) -> String {
    format!("/{}", call.peer.address)
}

/// Clients that can fall back on the classic protocol do so on this error.
fn check_consumer_protocol(groups: &Groups) -> Result<(), ErrorCode> {
    let is_on = groups.services.config.consumer.enabled && groups.image().feature_level(GROUP_VERSION) > 0;
    if is_on { Ok(()) } else { Err(ErrorCode::UnsupportedVersion) }
}

pub(crate) fn caller(member_id: &StrBytes, instance_id: Option<&StrBytes>, generation: i32) -> Caller {
    Caller { member_id: member_id.to_string(), instance_id: instance_id.map(StrBytes::to_string), generation }
}

/// The outcome for each item that a shard was given, in order. An error for the whole goes to each of them.
pub(crate) fn each(
    outcomes: Result<Vec<Result<(), ErrorCode>>, ErrorCode>,
) -> impl Iterator<Item = Result<(), ErrorCode>> {
    let shared = outcomes.as_ref().err().map(|error| Err(*error));
    outcomes.into_iter().flatten().chain(shared.into_iter().cycle())
}
