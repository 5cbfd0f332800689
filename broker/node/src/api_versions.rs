//! ApiVersions, on either listener: the first request of every connection.

use std::collections::BTreeMap;

use bytes::Bytes;
use ottla_metadata::{MetadataImage, features};
use ottla_protocol::frame::Header;
use ottla_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use ottla_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use ottla_protocol::{ApiKey, ErrorCode, NodeId, text};

use crate::call::{Api, Call, CallError};

const API: Api = Api::of::<ApiVersionsRequest>();

/// Answers any version, even one from the future. `apis` need not hold ApiVersions itself.
pub(crate) fn respond(
    call: &Call,
    apis: &[Api],
    cluster_id: &str,
    node_id: NodeId,
    image: &MetadataImage,
    kraft_version: i16,
) -> Result<Bytes, CallError> {
    let refusal = |error: ErrorCode| ApiVersionsResponse::default().with_error_code(error.code());
    if !API.covers(call.header) {
        // Every client can read version 0, and learns from it which version to try next (KIP-511).
        let response = refusal(ErrorCode::UnsupportedVersion).with_api_keys(vec![advertised(&API)]);
        return Ok(Header { version: 0, ..call.header }.response(&response)?);
    }
    let response = match check(&call.decode()?, call.version(), cluster_id, node_id) {
        Ok(()) => describe(call.version(), apis, image, kraft_version),
        Err(error) => refusal(error),
    };
    Ok(call.header.response(&response)?)
}

fn check(request: &ApiVersionsRequest, version: i16, cluster_id: &str, node_id: NodeId) -> Result<(), ErrorCode> {
    let is_label = |label: &str| {
        let ends = [label.bytes().next(), label.bytes().next_back()];
        ends.iter().all(|end| end.is_some_and(|end| end.is_ascii_alphanumeric()))
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
    };
    if version >= 3 && !(is_label(&request.client_software_name) && is_label(&request.client_software_version)) {
        return Err(ErrorCode::InvalidRequest);
    }
    // A client may say whom it means to reach, since addresses pass from node to node (KIP-1242).
    match (request.cluster_id.as_deref(), NodeId::from_wire(request.node_id)) {
        (None, None) => Ok(()),
        (Some(cluster), Some(node)) if (cluster, node) == (cluster_id, node_id) => Ok(()),
        (Some(_), Some(_)) => Err(ErrorCode::RebootstrapRequired),
        _ => Err(ErrorCode::InvalidRequest),
    }
}

fn describe(version: i16, apis: &[Api], image: &MetadataImage, kraft_version: i16) -> ApiVersionsResponse {
    let by_key: BTreeMap<_, _> = apis.iter().chain([&API]).map(|api| (api.key, advertised(api))).collect();
    // Clients of before version 4 fail on a range that starts at 0 (KAFKA-17011).
    let supported = features::supported_ranges().filter(|range| version >= 4 || range.min > 0).map(|range| {
        SupportedFeatureKey::default()
            .with_name(range.name.into())
            .with_min_version(range.min)
            .with_max_version(range.max)
    });
    let levels = image.features().chain([(features::KRAFT_VERSION, kraft_version)]).filter(|&(_, level)| level > 0);
    let finalized = levels.map(|(name, level)| {
        FinalizedFeatureKey::default().with_name(text(name)).with_min_version_level(level).with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(by_key.into_values().collect())
        .with_supported_features(supported.collect())
        .with_finalized_features(finalized.collect())
        .with_finalized_features_epoch(image.end_offset().0 - 1)
}

fn advertised(api: &Api) -> ApiVersion {
    // Older librdkafka compresses only for a broker that lists Produce from 0, and never sends that (KAFKA-18659).
    let min = if api.is(ApiKey::Produce) { 0 } else { api.versions.min };
    ApiVersion::default().with_api_key(api.key).with_min_version(min).with_max_version(api.versions.max)
}
