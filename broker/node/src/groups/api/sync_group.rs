//! SyncGroup.

use bytes::Bytes;
use ottla_coordinator::{Reply, Sync, Synced};
use ottla_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use ottla_protocol::{ErrorCode, StrBytes};
use ottla_security::Operation;

use super::caller;
use crate::call::Call;
use crate::groups::Groups;

const PROTOCOL_VERSION: i16 = 5;

pub(super) async fn handle(groups: &Groups, call: &Call, request: SyncGroupRequest) -> SyncGroupResponse {
    match sync(groups, call, &request).await {
        Ok(Synced { protocol_type, protocol, assignment }) => SyncGroupResponse::default()
            .with_protocol_type(Some(protocol_type.into()))
            .with_protocol_name(protocol.map(Into::into))
            .with_assignment(assignment),
        // A client that is in the middle of a rebalance starts it over on this code, and has no handling for the other.
        Err(ErrorCode::CoordinatorLoadInProgress) => refusal(ErrorCode::RebalanceInProgress),
        Err(error) => refusal(error),
    }
}

async fn sync(groups: &Groups, call: &Call, request: &SyncGroupRequest) -> Result<Synced, ErrorCode> {
    if call.version() >= PROTOCOL_VERSION && (request.protocol_type.is_none() || request.protocol_name.is_none()) {
        return Err(ErrorCode::InconsistentGroupProtocol);
    }
    let assignments = request.assignments.iter();
    let sync = Sync {
        caller: caller(&request.member_id, request.group_instance_id.as_ref(), request.generation_id),
        protocol_type: request.protocol_type.as_ref().map(StrBytes::to_string),
        protocol: request.protocol_name.as_ref().map(StrBytes::to_string),
        assignments: assignments.map(|to| (to.member_id.to_string(), Bytes::copy_from_slice(&to.assignment))).collect(),
    };
    let group = request.group_id.as_str();
    match groups
        .shard_for(call, Operation::Read, group)?
        .ask(|shard, cx, ticket| shard.sync(cx, group, ticket, sync))
        .await?
    {
        Reply::Sync(result) => result,
        Reply::Join(_) => unreachable!("a sync's ticket gets a sync's reply"),
    }
}

fn refusal(error: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse::default().with_error_code(error.code())
}
