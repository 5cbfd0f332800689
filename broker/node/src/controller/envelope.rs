//! Envelope: a client's request, passed on by a broker (KIP-590).

use std::net::IpAddr;

use bytes::Bytes;
use ottla_client::BoxFuture;
use ottla_protocol::frame::SIZE_BYTES;
use ottla_protocol::messages::{EnvelopeRequest, EnvelopeResponse};
use ottla_protocol::wire::Reader;
use ottla_protocol::{ApiKey, ErrorCode};
use ottla_security::Principal;

use super::Controller;
use crate::call::{Call, CallError, Peer};

pub(super) async fn handle(cx: &Controller, call: &Call, request: EnvelopeRequest) -> EnvelopeResponse {
    match open(cx, call, request).await {
        Ok(frame) => EnvelopeResponse::default().with_response_data(Some(frame.slice(SIZE_BYTES..))),
        Err(error) => EnvelopeResponse::default().with_error_code(error.code()),
    }
}

async fn open(cx: &Controller, outer: &Call, request: EnvelopeRequest) -> Result<Bytes, ErrorCode> {
    let client =
        Peer::new(outer.peer.listener.clone(), address(&request.client_host_address)?, outer.peer.open.clone());
    let principal = principal(&request.request_principal.unwrap_or_default());
    client.identify(cx.env.security(), principal.ok_or(ErrorCode::PrincipalDeserializationFailure)?);
    let mut inner = Call::parse(client, request.request_data).map_err(|_| ErrorCode::InvalidRequest)?;
    let epoch = cx.active_epoch().ok_or(ErrorCode::NotController)?;
    // Only now, since an active controller has all that is committed.
    inner.acls = cx.quorum.metadata().borrow().acls().clone();
    let served = match inner.header.key {
        ApiKey::DescribeQuorum | ApiKey::AddRaftVoter => cx.quorum.serve(&inner).await,
        // A leader that has removed itself is no longer active, and its answer stands.
        ApiKey::RemoveRaftVoter => return cx.quorum.serve(&inner).await.map_err(code),
        ApiKey::CreateTopics
        | ApiKey::DeleteTopics
        | ApiKey::CreatePartitions
        | ApiKey::AlterConfigs
        | ApiKey::IncrementalAlterConfigs
        | ApiKey::AlterPartitionReassignments
        | ApiKey::CreateAcls
        | ApiKey::DeleteAcls
        | ApiKey::AlterUserScramCredentials
        | ApiKey::AlterClientQuotas
        | ApiKey::ElectLeaders
        | ApiKey::UpdateFeatures
        | ApiKey::UnregisterBroker
        | ApiKey::UnregisterController
        | ApiKey::ListPartitionReassignments
        | ApiKey::AllocateProducerIds => serve(cx, &inner).await,
        _ => return Err(ErrorCode::InvalidRequest),
    };
    // It is for the broker to find the next controller: its client cannot.
    if cx.active_epoch() != Some(epoch) {
        return Err(ErrorCode::NotController);
    }
    served.map_err(code)
}

fn address(bytes: &[u8]) -> Result<IpAddr, ErrorCode> {
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.map(|address| address.to_canonical()).map_err(|_| ErrorCode::InvalidRequest)
}

fn principal(bytes: &[u8]) -> Option<Principal> {
    let mut reader = Reader::new(bytes, true);
    reader.i16().ok().filter(|&version| version == 0)?;
    Some(Principal::new(reader.string().ok()?, reader.string().ok()?))
}

fn code(error: CallError) -> ErrorCode {
    match error {
        CallError::Malformed(_) => ErrorCode::InvalidRequest,
        CallError::Unsupported(_) => ErrorCode::UnsupportedVersion,
        CallError::Failed(_) | CallError::Abandoned => ErrorCode::UnknownServerError,
    }
}

/// A named type, since the future of `serve` cannot contain itself.
fn serve<'a>(cx: &'a Controller, call: &'a Call) -> BoxFuture<'a, Result<Bytes, CallError>> {
    Box::pin(cx.serve(call))
}
