//! The reads that a controller answers from committed metadata, for tools that bootstrap from it (KIP-919).

use ottla_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use ottla_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use ottla_protocol::text;

use super::Controller;
use crate::admin::describe_cluster::{self, EndpointType};
use crate::admin::{describe_configs, list_partition_reassignments};
use crate::call::Call;

pub(super) async fn cluster(cx: &Controller, call: &Call, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let image = cx.quorum.metadata().borrow().clone();
    let nodes = image.controllers().filter_map(|controller| {
        let endpoint = controller.endpoints.iter().find(|endpoint| *endpoint.name == *call.peer.listener)?;
        let node = DescribeClusterBroker::default().with_broker_id(controller.id.into());
        Some(node.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
    });
    let leader = cx.quorum.status().borrow().leader;
    describe_cluster::answer(call, &request, EndpointType::Controller, &cx.cluster_id, nodes.collect(), leader)
}

pub(super) async fn configs(cx: &Controller, call: &Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let image = cx.quorum.metadata().borrow().clone();
    describe_configs::answer(call, &cx.settings, &image, request)
}

pub(super) async fn reassignments(
    cx: &Controller,
    _: &Call,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let image = cx.quorum.metadata().borrow().clone();
    list_partition_reassignments::answer(&image, &request)
}
