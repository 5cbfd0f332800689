//! ListGroups. Each broker lists only the groups that it coordinates, and the client joins the lists.

use ottla_coordinator::Listing;
use ottla_protocol::messages::list_groups_response::ListedGroup;
use ottla_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use ottla_protocol::{ErrorCode, StrBytes, text};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::groups::Groups;

pub(super) async fn handle(groups: &Groups, call: &Call, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], value: &str| {
        filter.is_empty() || filter.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(value))
    };
    let listings = match list(groups, call).await {
        Ok(listings) => listings.into_iter(),
        Err(error) => return ListGroupsResponse::default().with_error_code(error.code()),
    };
    let wanted = listings
        .filter(|group| passes(&request.states_filter, group.state) && passes(&request.types_filter, group.kind));
    let sees_all = call.may(Operation::Describe, Resource::Cluster);
    let listed = wanted
        .filter(|listing| sees_all || call.may(Operation::Describe, Resource::Group(&listing.group)))
        .map(|listing| {
            ListedGroup::default()
                .with_group_id(GroupId(listing.group.into()))
                .with_protocol_type(listing.protocol_type.into())
                .with_group_state(text(listing.state))
                .with_group_type(text(listing.kind))
        });
    ListGroupsResponse::default().with_groups(listed.collect())
}

async fn list(groups: &Groups, call: &Call) -> Result<Vec<Listing>, ErrorCode> {
    let shards: Vec<_> = groups.shards.all();
    let mut listings = Vec::new();
    for hosted in shards {
        let confirmed = hosted.confirm_leadership(call.received_at).await;
        let listed = confirmed.and_then(|()| hosted.step(|shard, _| shard.list().collect::<Vec<_>>()));
        match hosted.committed().await.and(listed) {
            Ok(listed) => listings.extend(listed),
            // The shard has just moved, and its new host lists it.
            Err(ErrorCode::NotCoordinator) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(listings)
}
