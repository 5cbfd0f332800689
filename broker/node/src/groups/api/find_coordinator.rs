//! FindCoordinator.

use ottla_metadata::MetadataImage;
use ottla_protocol::messages::find_coordinator_response::Coordinator;
use ottla_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use ottla_protocol::{ErrorCode, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, text};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::groups::Groups;
use crate::hosting::coordinator_of;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const BATCHED_VERSION: i16 = 4;

pub(super) async fn handle(groups: &Groups, call: &Call, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let topic = match request.key_type {
        GROUP_KEY => Some(OFFSETS_TOPIC),
        TRANSACTION_KEY => Some(TRANSACTIONS_TOPIC),
        _ => None,
    };
    let keys = if call.version() >= BATCHED_VERSION {
        &request.coordinator_keys[..]
    } else {
        std::slice::from_ref(&request.key)
    };
    let resource = if request.key_type == GROUP_KEY { Resource::Group } else { Resource::TransactionalId };
    if let Some(topic) = topic.filter(|_| keys.iter().any(|key| call.may(Operation::Describe, resource(key)))) {
        groups.create_topic(topic).await;
    }
    let image = groups.image();
    let mut found = keys.iter().map(|key| match topic {
        Some(topic) => match call.authorize(Operation::Describe, resource(key)) {
            Ok(()) => locate(&image, &call.peer.listener, topic, key).unwrap_or_else(|| unavailable(topic)),
            Err(error) => refusal(error, "Authorization failed."),
        },
        // Clients give up on this code. On any that says "not now" they would try for ever.
        None => refusal(ErrorCode::InvalidRequest, "Ottla does not support share groups"),
    });
    if call.version() >= BATCHED_VERSION {
        return FindCoordinatorResponse::default()
            .with_coordinators(found.zip(keys).map(|(found, key)| found.with_key(key.clone())).collect());
    }
    let Coordinator { node_id, host, port, error_code, error_message, .. } = found.next().expect("there is one key");
    FindCoordinatorResponse::default()
        .with_error_code(error_code)
        .with_error_message(error_message)
        .with_node_id(node_id)
        .with_host(host)
        .with_port(port)
}

fn locate(image: &MetadataImage, listener: &str, topic: &str, key: &str) -> Option<Coordinator> {
    let leader = image.broker(coordinator_of(image, topic, key)?).filter(|broker| !broker.fenced)?;
    let endpoint = leader.endpoint(listener)?;
    let found = Coordinator::default().with_error_message(None).with_node_id(leader.id.into());
    Some(found.with_host(text(&endpoint.host)).with_port(endpoint.port.into()))
}

fn unavailable(topic: &str) -> Coordinator {
    let cause = format!("{topic} has no leader for this key, or too few brokers are up to create it");
    refusal(ErrorCode::CoordinatorNotAvailable, &cause)
}

fn refusal(error: ErrorCode, cause: &str) -> Coordinator {
    Coordinator::default()
        .with_error_code(error.code())
        .with_error_message(Some(text(cause)))
        .with_node_id((-1).into())
        .with_port(-1)
}
