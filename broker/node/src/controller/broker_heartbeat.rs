//! BrokerHeartbeat: a broker shows that it lives, and asks to serve or to stop.

use ottla_controller::Heartbeat;
use ottla_protocol::messages::{BrokerHeartbeatRequest, BrokerHeartbeatResponse};
use ottla_protocol::{BrokerEpoch, DirectoryId, Offset, Uuid};

use super::Controller;
use crate::call::Call;
use crate::env::now;

pub(super) async fn handle(cx: &Controller, call: &Call, request: BrokerHeartbeatRequest) -> BrokerHeartbeatResponse {
    let directories = |ids: Vec<Uuid>| ids.into_iter().map(DirectoryId).collect();
    let heartbeat = Heartbeat {
        broker: request.broker_id.into(),
        epoch: BrokerEpoch(request.broker_epoch),
        metadata_offset: Offset::from_wire(request.current_metadata_offset),
        want_fence: request.want_fence,
        want_shutdown: request.want_shut_down,
        offline_directories: directories(request.offline_log_dirs),
        cordoned_directories: request.cordoned_log_dirs.map(directories),
    };
    match cx.decide(|core| core.heartbeat(&heartbeat, now())).await {
        Ok(reply) => {
            cx.watch(heartbeat.broker, heartbeat.epoch, &call.peer.open);
            BrokerHeartbeatResponse::default()
                .with_is_caught_up(reply.caught_up)
                .with_is_fenced(reply.fenced)
                .with_should_shut_down(reply.should_shut_down)
        }
        Err(rejection) => BrokerHeartbeatResponse::default().with_error_code(rejection.code().code()),
    }
}
