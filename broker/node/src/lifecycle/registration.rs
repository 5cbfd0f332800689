//! A broker's registration, which gives this process its broker epoch.

use std::time::Duration;

use ottla_metadata::features::supported_ranges;
use ottla_protocol::messages::BrokerRegistrationRequest;
use ottla_protocol::messages::broker_registration_request::{Feature, Listener};
use ottla_protocol::{BrokerEpoch, ErrorCode, IncarnationId, from_code, text};
use ottla_settings::NodeSettings;

use crate::Env;
use crate::controller_channel::{ChannelError, ControllerChannel};
use crate::env::now;
use crate::storage::Identity;

/// The usual refusal is that our previous process is not fenced yet, which is often a matter of milliseconds.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// A connection that has gone silent is replaced after this long.
const ATTEMPT_MAX: Duration = Duration::from_secs(5);

pub(super) fn request(
    env: &Env,
    settings: &NodeSettings,
    identity: &Identity,
    previous_epoch: Option<BrokerEpoch>,
) -> BrokerRegistrationRequest {
    let listeners = settings.broker_endpoints().map(|listener| {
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
    BrokerRegistrationRequest::default()
        .with_broker_id(settings.node_id.into())
        .with_cluster_id(text(&identity.cluster_id))
        .with_incarnation_id(IncarnationId::from_random(env.random()).0)
        .with_listeners(listeners.collect())
        .with_features(features.collect())
        .with_rack(settings.rack.as_deref().map(text))
        .with_log_dirs(identity.online().map(|directory| directory.id.0).collect())
        .with_previous_broker_epoch(BrokerEpoch::to_wire(previous_epoch))
}

/// The error is the cause for halting.
pub(super) async fn register(
    channel: &ControllerChannel,
    request: &BrokerRegistrationRequest,
    timeout: Duration,
) -> Result<BrokerEpoch, String> {
    let (deadline, mut pause, mut reported) = (now() + timeout, PAUSE_MIN, String::new());
    loop {
        let obstacle = match channel.send(request, ATTEMPT_MAX.min(timeout)).await {
            Ok(response) => match from_code(response.error_code) {
                Ok(()) => return Ok(BrokerEpoch(response.broker_epoch)),
                Err(error) => {
                    passing_obstacle(error).map_err(|cause| format!("the controller refuses this broker: {cause}"))?
                }
            },
            Err(error @ ChannelError::TimedOut) => error.to_string(),
            Err(error @ ChannelError::Unsupported(_)) => return Err(error.to_string()),
        };
        if now() >= deadline {
            return Err(format!(
                "not registered within initial.broker.registration.timeout.ms ({timeout:?}): {obstacle}"
            ));
        }
        if obstacle != reported {
            tracing::info!("waiting to register: {obstacle}");
            reported = obstacle;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(PAUSE_MAX);
    }
}

/// A refusal in words. It is an error if trying again cannot help.
fn passing_obstacle(error: ErrorCode) -> Result<String, &'static str> {
    match error {
        ErrorCode::InconsistentClusterId => Err("its directory was formatted for another cluster"),
        ErrorCode::UnsupportedVersion => Err("the cluster uses a feature level that this build lacks"),
        ErrorCode::InvalidRegistration => Err("its listeners are invalid, or its directory id is another broker's"),
        ErrorCode::DuplicateBrokerRegistration => Ok("another process still holds this node.id".to_owned()),
        ErrorCode::ClusterAuthorizationFailed => {
            Ok("its principal is no super user, and lacks ClusterAction".to_owned())
        }
        error => Ok(format!("the controller answered {error:?}")),
    }
}
