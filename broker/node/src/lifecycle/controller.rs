//! A controller's registration (KIP-919), which tells the cluster its endpoints and the feature levels it supports.

use std::time::Duration;

use ottla_metadata::MetadataImage;
use ottla_metadata::features::supported_ranges;
use ottla_protocol::messages::ControllerRegistrationRequest;
use ottla_protocol::messages::controller_registration_request::{Feature, Listener};
use ottla_protocol::{IncarnationId, from_code, text};
use ottla_settings::NodeSettings;

use crate::controller_channel::ControllerChannel;
use crate::quorum::Quorum;
use crate::{Env, Lane};

const ATTEMPT_MAX: Duration = Duration::from_secs(5);
/// Long enough for a registration to come back through the log.
const PAUSE: Duration = Duration::from_secs(1);

/// Registers this process, and again whenever the image does not show it.
pub(crate) fn register_controller(env: &Env, settings: &NodeSettings, quorum: &Quorum) {
    let (id, incarnation) = (settings.node_id, IncarnationId::from_random(env.random()));
    let listeners = settings.controller_endpoints().map(|listener| {
        let address = &listener.address;
        Listener::default()
            .with_name(text(&listener.name))
            .with_host(text(&address.host))
            .with_port(address.port)
            .with_security_protocol(settings.security_protocols[&listener.name] as i16)
    });
    let features = supported_ranges().map(|range| {
        Feature::default()
            .with_name(text(&range.name))
            .with_min_supported_version(range.min)
            .with_max_supported_version(range.max)
    });
    let request = ControllerRegistrationRequest::default()
        .with_controller_id(id.0)
        .with_incarnation_id(incarnation.0)
        .with_listeners(listeners.collect())
        .with_features(features.collect());
    let channel = ControllerChannel::new(env.clone(), quorum.status(), &format!("controller-registration-{id}"));
    let mut metadata = quorum.metadata();
    let lacks_us = move |image: &MetadataImage| {
        image.metadata_version().is_some() && image.controller(id).is_none_or(|shown| shown.incarnation != incarnation)
    };
    env.spawn(Lane::Quorum, async move {
        while metadata.wait_for(|image| lacks_us(image)).await.is_ok() {
            if let Ok(response) = channel.send(&request, ATTEMPT_MAX).await
                && let Err(error) = from_code(response.error_code)
            {
                tracing::warn!("the active controller refused this controller's registration: {error:?}");
            }
            tokio::time::sleep(PAUSE).await;
        }
    });
}
