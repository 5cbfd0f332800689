//! DescribeGroups.

use ottla_coordinator::Description;
use ottla_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use ottla_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use ottla_protocol::{ErrorCode, text};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::groups::Groups;

const GROUP_NOT_FOUND_VERSION: i16 = 6;

pub(super) async fn handle(groups: &Groups, call: &Call, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut answers = Vec::new();
    for group in request.groups {
        let dead = || DescribedGroup::default().with_group_state(text("Dead"));
        let mut answer = match groups
            .run_confirmed(call, Operation::Describe, &group, |shard, _| Ok(shard.describe(&group)))
            .await
        {
            Ok(Some(description)) => described(description),
            Ok(None) if call.version() < GROUP_NOT_FOUND_VERSION => dead(),
            Ok(None) => dead()
                .with_error_code(ErrorCode::GroupIdNotFound.code())
                .with_error_message(Some(format!("There is no classic group {}.", group.as_str()).into())),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        if request.include_authorized_operations && answer.error_code == 0 {
            answer.authorized_operations = call.operations(Resource::Group(&group));
        }
        answers.push(answer.with_group_id(group));
    }
    DescribeGroupsResponse::default().with_groups(answers)
}

fn described(Description { listing, protocol, members }: Description) -> DescribedGroup {
    let members = members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_member_metadata(member.subscription)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(text(listing.state))
        .with_protocol_type(listing.protocol_type.into())
        .with_protocol_data(protocol.into())
        .with_members(members.collect())
}
