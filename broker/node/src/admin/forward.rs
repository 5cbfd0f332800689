//! Passes a client's request to the active controller in an Envelope (KIP-590).

use std::net::IpAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_protocol::frame;
use ottla_protocol::messages::*;
use ottla_protocol::wire::Writer;
use ottla_protocol::{ErrorCode, METADATA_TOPIC, Offset, from_code, text};
use ottla_security::Principal;
use tokio::time::timeout;

use super::Admin;
use crate::call::Call;
use crate::controller_channel::{ChannelError, ControllerRequest};
use crate::logger;
use crate::refusal::Refusable;
use crate::services::REQUEST_BYTES_MAX;

/// Just within the 30 s that clients wait by default, so that they hear why.
const TIMEOUT_MAX: Duration = Duration::from_secs(25);
/// Some clients ask for no wait at all, yet expect the request to be carried out.
const TIMEOUT_MIN: Duration = Duration::from_secs(5);
/// After this a write is answered, although this broker does not show it yet.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// What an envelope adds, besides the principal.
const ENVELOPE_BYTES_MAX: usize = 256;

pub(super) trait Forwarded: Refusable {
    fn timeout_ms(&self) -> i32 {
        i32::MAX
    }
}

pub(super) async fn read<R: Forwarded>(cx: &Admin, call: &Call, request: R) -> R::Response {
    forward::<R>(cx, call, request.timeout_ms())
        .await
        .unwrap_or_else(|error| request.refused(error.code(), call.version()))
}

/// Answers once this broker shows the write, so that a client can use at once what it has made.
pub(super) async fn write<R: Forwarded>(cx: &Admin, call: &Call, request: R) -> R::Response {
    match forward::<R>(cx, call, request.timeout_ms()).await {
        Ok(response) => {
            let _ = timeout(CATCH_UP_TIMEOUT, catch_up(cx)).await;
            response
        }
        Err(error) => request.refused(error.code(), call.version()),
    }
}

/// A logger is this node's own. The controller refuses it, and that part of its answer is replaced.
pub(super) async fn alter_configs(
    cx: &Admin,
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    logger::alter(&cx.env, cx.settings.node_id, call, &request, write(cx, call, request.clone())).await
}

/// No response carries an offset. But whatever has been answered lies below the quorum's high watermark.
async fn catch_up(cx: &Admin) -> Option<()> {
    let log = describe_quorum_request::TopicData::default()
        .with_topic_name(text(METADATA_TOPIC).into())
        .with_partitions(vec![Default::default()]);
    let quorum = send(cx, &DescribeQuorumRequest::default().with_topics(vec![log]), CATCH_UP_TIMEOUT).await.ok()?;
    let high_watermark = Offset(quorum.topics.first()?.partitions.first()?.high_watermark);
    cx.metadata.clone().wait_for(|image| image.end_offset() >= high_watermark).await.ok().map(drop)
}

/// It is the controller that authorizes the client.
async fn forward<R: Forwarded>(cx: &Admin, call: &Call, timeout_ms: i32) -> Result<R::Response, ErrorCode> {
    let timeout = Duration::from_millis(timeout_ms.max(0) as u64).clamp(TIMEOUT_MIN, TIMEOUT_MAX);
    let address = match call.peer.address.to_canonical() {
        IpAddr::V4(address) => Bytes::copy_from_slice(&address.octets()),
        IpAddr::V6(address) => Bytes::copy_from_slice(&address.octets()),
    };
    let principal = encode(&call.peer.subject().principal);
    if call.frame.len() + principal.len() + ENVELOPE_BYTES_MAX > REQUEST_BYTES_MAX {
        return Err(ErrorCode::InvalidRequest);
    }
    let envelope = EnvelopeRequest::default()
        .with_request_data(call.frame.clone())
        .with_request_principal(Some(principal))
        .with_client_host_address(address);
    let envelope = send(cx, &envelope, timeout).await.map_err(|error| match error {
        ChannelError::TimedOut => ErrorCode::RequestTimedOut,
        ChannelError::Unsupported(_) => ErrorCode::UnsupportedVersion,
    })?;
    from_code(envelope.error_code)?;
    let body = call.header.response_body(&envelope.response_data.unwrap_or_default());
    body.and_then(|body| frame::decode(body, call.version())).map_err(|_| ErrorCode::UnknownServerError)
}

/// Clients take turns, or each would open a connection to the one thread that the quorum has.
async fn send<R: ControllerRequest>(cx: &Admin, request: &R, limit: Duration) -> Result<R::Response, ChannelError> {
    let in_turn = async {
        let _turn = cx.forwarding.acquire().await;
        cx.channel.send(request, limit).await
    };
    timeout(limit, in_turn).await.unwrap_or(Err(ChannelError::TimedOut))
}

/// A version, the type, the name, and whether it came from a delegation token.
fn encode(principal: &Principal) -> Bytes {
    let ((kind, name), mut out) = (principal.parts(), BytesMut::new());
    let mut writer = Writer::new(&mut out, true);
    writer.i16(0);
    writer.string(kind);
    writer.string(name);
    writer.bool(false);
    writer.tags(0);
    out.freeze()
}

/// Each with its timeout, if it has one.
macro_rules! forwarded {
    ($($request:ty $(: $timeout:ident)?),* $(,)?) => {$(
        impl Forwarded for $request {
            $(fn timeout_ms(&self) -> i32 {
                self.$timeout
            })?
        }
    )*};
}

forwarded!(
    AddRaftVoterRequest: timeout_ms,
    AlterClientQuotasRequest,
    AlterConfigsRequest,
    AlterPartitionReassignmentsRequest: timeout_ms,
    AlterUserScramCredentialsRequest,
    CreateAclsRequest,
    CreatePartitionsRequest: timeout_ms,
    CreateTopicsRequest: timeout_ms,
    DeleteAclsRequest,
    DeleteTopicsRequest: timeout_ms,
    DescribeQuorumRequest,
    ElectLeadersRequest: timeout_ms,
    IncrementalAlterConfigsRequest,
    RemoveRaftVoterRequest,
    UnregisterBrokerRequest,
    UnregisterControllerRequest,
    UpdateFeaturesRequest: timeout_ms,
);
