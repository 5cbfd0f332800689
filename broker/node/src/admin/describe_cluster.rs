//! DescribeCluster: the cluster's id, and the nodes of the listener's own kind.

use ottla_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use ottla_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use ottla_protocol::{ErrorCode, NodeId, text};

use super::Admin;
use super::view::{View, cluster_operations};
use crate::call::Call;

#[derive(Clone, Copy, Debug)]
pub(crate) enum EndpointType {
    Broker = 1,
    Controller = 2,
}

pub(super) async fn handle(cx: &Admin, call: &Call, request: DescribeClusterRequest) -> DescribeClusterResponse {
    let image = cx.image();
    let wanted = image.brokers().filter(|broker| request.include_fenced_brokers || !broker.fenced);
    let brokers = wanted.filter_map(|broker| {
        let endpoint = broker.endpoint(&call.peer.listener)?;
        let node = DescribeClusterBroker::default().with_broker_id(broker.id.into()).with_is_fenced(broker.fenced);
        Some(
            node.with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.as_deref().map(text)),
        )
    });
    let controller = View::new(&image, &call.peer.listener).controller();
    answer(call, &request, EndpointType::Broker, &cx.cluster_id, brokers.collect(), controller)
}

pub(crate) fn answer(
    call: &Call,
    request: &DescribeClusterRequest,
    ours: EndpointType,
    cluster_id: &str,
    nodes: Vec<DescribeClusterBroker>,
    controller: Option<NodeId>,
) -> DescribeClusterResponse {
    if request.endpoint_type != ours as i8 {
        let error = match request.endpoint_type {
            _ if call.version() == 0 => ErrorCode::InvalidRequest,
            1 | 2 => ErrorCode::MismatchedEndpointType,
            _ => ErrorCode::UnsupportedEndpointType,
        };
        let message = format!("This is a listener of type {ours:?}, and the request is for another.");
        return DescribeClusterResponse::default()
            .with_error_code(error.code())
            .with_error_message(Some(message.into()));
    }
    let controller = controller.filter(|&id| nodes.iter().any(|node| id == node.broker_id.into()));
    let mut response = DescribeClusterResponse::default()
        .with_endpoint_type(ours as i8)
        .with_cluster_id(text(cluster_id))
        .with_controller_id(NodeId::to_wire(controller).into())
        .with_brokers(nodes);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = cluster_operations(call);
    }
    response
}
