//! DeleteGroups.

use ottla_protocol::code_of;
use ottla_protocol::messages::delete_groups_response::DeletableGroupResult;
use ottla_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};
use ottla_security::Operation;

use crate::call::Call;
use crate::groups::Groups;

pub(super) async fn handle(groups: &Groups, call: &Call, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let mut names = request.groups_names;
    // A second deletion of one group would report that there is no such group.
    names.sort();
    names.dedup();
    let mut results = Vec::new();
    for group in names {
        let outcome =
            groups.run_confirmed(call, Operation::Delete, &group, |shard, cx| shard.delete_group(cx, &group)).await;
        results.push(DeletableGroupResult::default().with_group_id(group).with_error_code(code_of(&outcome)));
    }
    DeleteGroupsResponse::default().with_results(results)
}
