//! LeaveGroup.

use ottla_protocol::messages::leave_group_response::MemberResponse;
use ottla_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use ottla_protocol::{StrBytes, code_of};
use ottla_security::Operation;

use crate::call::Call;
use crate::groups::Groups;

const BATCHED_VERSION: i16 = 3;

pub(super) async fn handle(groups: &Groups, call: &Call, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let (group, is_batched) = (request.group_id.as_str(), call.version() >= BATCHED_VERSION);
    let listed = request
        .members
        .iter()
        .map(|member| (member.member_id.to_string(), member.group_instance_id.as_ref().map(StrBytes::to_string)));
    let leavers = if is_batched { listed.collect() } else { vec![(request.member_id.to_string(), None)] };
    let outcomes = match groups.run(call, Operation::Read, group, |shard, cx| shard.leave(cx, group, &leavers)).await {
        Ok(outcomes) if is_batched => outcomes,
        Ok(outcomes) => return LeaveGroupResponse::default().with_error_code(code_of(&outcomes[0])),
        Err(error) => return LeaveGroupResponse::default().with_error_code(error.code()),
    };
    let members = request.members.into_iter().zip(outcomes).map(|(member, outcome)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code_of(&outcome))
    });
    LeaveGroupResponse::default().with_members(members.collect())
}
