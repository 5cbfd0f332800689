//! JoinGroup.

use std::time::Duration;

use bytes::Bytes;
use ottla_coordinator::{Join, JoinError, Joined, Protocol, Reply};
use ottla_protocol::messages::join_group_response::JoinGroupResponseMember;
use ottla_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use ottla_protocol::{ErrorCode, IncarnationId, StrBytes, text};
use ottla_security::Operation;

use super::client_host;
use crate::call::Call;
use crate::groups::Groups;

const INVITATION_VERSION: i16 = 4;
const NULL_PROTOCOL_VERSION: i16 = 7;
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

pub(super) async fn handle(groups: &Groups, call: &Call, request: JoinGroupRequest) -> JoinGroupResponse {
    let (error, member_id) = match join(groups, call, &request).await {
        Ok(joined) => return accepted(joined),
        Err(JoinError::MemberIdRequired(id)) => (ErrorCode::MemberIdRequired, id.into()),
        Err(JoinError::Refused(error @ ErrorCode::GroupAuthorizationFailed)) => (error, StrBytes::default()),
        Err(JoinError::Refused(error)) => (error, request.member_id),
    };
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_member_id(member_id)
        .with_protocol_name((call.version() < NULL_PROTOCOL_VERSION).then(StrBytes::default))
}

async fn join(groups: &Groups, call: &Call, request: &JoinGroupRequest) -> Result<Joined, JoinError> {
    let duration = |millis: i32| millis.try_into().ok().map(Duration::from_millis);
    let group = request.group_id.as_str();
    let hosted = groups.shard_for(call, Operation::Read, group)?;
    let session_timeout = duration(request.session_timeout_ms).ok_or(ErrorCode::InvalidSessionTimeout)?;
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.to_string(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    let join = Join {
        member_id: request.member_id.to_string(),
        instance_id: request.group_instance_id.as_ref().map(StrBytes::to_string),
        client_id: call.client_id.clone(),
        client_host: client_host(call),
        session_timeout,
        // Version 0 has none.
        rebalance_timeout: duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        nonce: IncarnationId::from_random(groups.services.env.random()).0,
        takes_invitation: call.version() >= INVITATION_VERSION,
        can_skip_assignment: call.version() >= SKIP_ASSIGNMENT_VERSION,
    };
    match hosted.ask(|shard, cx, ticket| shard.join(cx, group, ticket, join)).await? {
        Reply::Join(result) => result,
        Reply::Sync(_) => unreachable!("a join's ticket gets a join's reply"),
    }
}

fn accepted(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_metadata(member.subscription)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}
