//! A real quorum of one, its controller and a broker's admin listener, on memory. The test plays the brokers.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use ottla_log::MemoryDisk;
use ottla_metadata::{MetadataImage, features};
use ottla_protocol::frame::{self, Header, SIZE_BYTES};
use ottla_protocol::messages::broker_registration_request::{Feature, Listener};
use ottla_protocol::messages::*;
use ottla_protocol::{Request, Uuid, text};
use ottla_settings::NodeSettings;
use tokio::sync::watch;

use crate::Env;
use crate::admin::Admin;
use crate::call::{Call, CallError, Peer};
use crate::controller::Controller;
use crate::controller_channel::ControllerChannel;
use crate::quorum::Quorum;
use crate::storage::{FormatOptions, InitialVoters};
use crate::testing::{Listeners, Machine, Part};

pub(super) const CLUSTER: &str = "ours";
const CONTROLLER_PORT: u16 = 9093;
pub(super) const BROKER_PORT: u16 = 9092;

pub(super) fn call<R: Request>(listener: &str, open: &watch::Sender<()>, request: &R, version: i16) -> Call {
    let (header, mut out) = (Header { key: R::KEY.try_into().unwrap(), version, correlation_id: 7 }, BytesMut::new());
    header.begin_request("test", &mut out);
    frame::encode(request, version.min(R::VERSIONS.max), &mut out).unwrap();
    Call::parse(Peer::anonymous(listener, open), out.freeze().slice(SIZE_BYTES..)).unwrap()
}

pub(super) fn response<R: Request>(header: Header, frame: Result<Bytes, CallError>) -> R::Response {
    let frame = frame.unwrap_or_else(|error| panic!("{header:?}: {error}"));
    frame::decode(header.response_body(&frame.slice(SIZE_BYTES..)).unwrap(), header.version).unwrap()
}

pub(super) struct Rig {
    pub(super) quorum: Quorum,
    pub(super) controller: Controller,
    admin: Admin,
    pub(super) listeners: Listeners,
    /// The connection on which the test reaches the controller. Replacing it closes it.
    pub(super) connection: watch::Sender<()>,
}

impl Rig {
    /// With brokers 1 to 3 unfenced.
    pub(super) async fn start() -> Self {
        let file = "node.id=1\nprocess.roles=broker,controller\nlisteners=PLAINTEXT://b1:9092,CONTROLLER://b1:9093\n\
                    controller.listener.names=CONTROLLER\nlog.dirs=/data\nbroker.session.timeout.ms=600000";
        let settings = Arc::new(NodeSettings::parse(file.as_bytes(), &[]).unwrap().0);
        let options = FormatOptions {
            cluster_id: CLUSTER.into(),
            initial_voters: InitialVoters::Standalone,
            ..Default::default()
        };
        let listeners = Listeners::default();
        let (machine, quorum) =
            Machine::boot(MemoryDisk::default(), listeners.clone(), settings.clone(), options).await;
        let env = Env::new(machine.clone());
        let controller = Controller::start(env.clone(), settings.clone(), CLUSTER, quorum.clone());
        // The brokers' port only has to accept probes.
        machine.clone().listen(BROKER_PORT, Part::Quorum(quorum.clone()));
        machine.listen(CONTROLLER_PORT, Part::Controller(controller.clone()));
        let channel = ControllerChannel::new(env.clone(), quorum.status(), "test");
        let admin = Admin::new(env, settings, CLUSTER, quorum.metadata(), channel);
        quorum.status().wait_for(|status| status.active.is_some()).await.unwrap();

        let rig = Self { quorum, controller, admin, listeners, connection: watch::Sender::new(()) };
        for id in 1..=3 {
            let epoch = rig.ask_controller(&registration(id), 4).await.broker_epoch;
            assert!(!rig.ask_controller(&heartbeat(id, epoch), 1).await.is_fenced);
        }
        rig
    }

    pub(super) fn image(&self) -> Arc<MetadataImage> {
        self.admin.image()
    }

    pub(super) async fn ask<R: Request>(&self, request: &R, version: i16) -> R::Response {
        let call = call("PLAINTEXT", &self.connection, request, version);
        response::<R>(call.header, self.admin.serve(&call).await)
    }

    pub(super) async fn ask_controller<R: Request>(&self, request: &R, version: i16) -> R::Response {
        let call = call("CONTROLLER", &self.connection, request, version);
        response::<R>(call.header, self.controller.serve(&call).await)
    }
}

pub(super) fn registration(id: i32) -> BrokerRegistrationRequest {
    let listener =
        Listener::default().with_name(text("PLAINTEXT")).with_host(format!("b{id}").into()).with_port(BROKER_PORT);
    let features = features::supported_ranges().map(|range| {
        Feature::default()
            .with_name(range.name.into())
            .with_min_supported_version(range.min)
            .with_max_supported_version(range.max)
    });
    BrokerRegistrationRequest::default()
        .with_broker_id(id.into())
        .with_cluster_id(text(CLUSTER))
        .with_incarnation_id(Uuid::from_u128(id as u128))
        .with_listeners(vec![listener])
        .with_features(features.collect())
        .with_rack(Some(text("rack")))
        .with_log_dirs(vec![Uuid::from_u128(1000 + id as u128)])
}

pub(super) fn heartbeat(id: i32, epoch: i64) -> BrokerHeartbeatRequest {
    BrokerHeartbeatRequest::default()
        .with_broker_id(id.into())
        .with_broker_epoch(epoch)
        .with_current_metadata_offset(epoch)
}
