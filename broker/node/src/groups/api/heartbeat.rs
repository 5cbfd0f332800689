//! Heartbeat. Its answer promises nothing durable, so it does not wait for replication.

use ottla_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use ottla_protocol::{ErrorCode, code_of};
use ottla_security::Operation;

use super::caller;
use crate::call::Call;
use crate::groups::Groups;

pub(super) async fn handle(groups: &Groups, call: &Call, request: HeartbeatRequest) -> HeartbeatResponse {
    let group = request.group_id.as_str();
    let caller = caller(&request.member_id, request.group_instance_id.as_ref(), request.generation_id);
    let outcome = groups
        .shard_for(call, Operation::Read, group)
        .and_then(|hosted| hosted.step(|shard, cx| shard.heartbeat(cx, group, &caller))?);
    // Sessions start afresh after loading, so the member is safe, and need not give up its partitions.
    let outcome = if outcome == Err(ErrorCode::CoordinatorLoadInProgress) { Ok(()) } else { outcome };
    HeartbeatResponse::default().with_error_code(code_of(&outcome))
}
