//! A machine for tests of a node's parts: a disk in memory, and connections that speak the wire protocol to others.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use ottla_client::{BoxFuture, Frames, Network, Stream};
use ottla_log::{Disk, MemoryDisk};
use ottla_metadata::MetadataImage;
use ottla_protocol::{Address, ApiKey, NodeId, Timestamp};
use ottla_settings::NodeSettings;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::call::{Call, CallError, Peer};
use crate::controller::Controller;
use crate::quorum::Quorum;
use crate::storage::{FormatOptions, Identity, format};
use crate::{Env, Host, Lane, api_versions};

/// What listens on a port.
#[derive(Clone)]
pub(crate) enum Part {
    Quorum(Quorum),
    Controller(Controller),
}

impl Part {
    pub(crate) async fn serve(&self, call: &Call) -> Result<Bytes, CallError> {
        let introduce = |apis| api_versions::respond(call, apis, "", NodeId(0), &MetadataImage::default(), 0);
        match (self, call.header.key) {
            (Self::Quorum(_), ApiKey::ApiVersions) => introduce(Quorum::APIS),
            (Self::Controller(_), ApiKey::ApiVersions) => introduce(Controller::APIS),
            (Self::Quorum(quorum), _) => quorum.serve(call).await,
            (Self::Controller(controller), _) => controller.serve(call).await,
        }
    }
}

/// By port, whatever the host. A connection to any other is refused.
pub(crate) type Listeners = Arc<Mutex<BTreeMap<u16, (Arc<Machine>, Part)>>>;

pub(crate) struct Machine {
    disk: Arc<dyn Disk>,
    listeners: Listeners,
    /// None once the process has ended.
    tasks: Mutex<Option<JoinSet<()>>>,
    random: Mutex<u128>,
    halted: Mutex<Option<String>>,
}

impl Machine {
    /// Formats the disk, and joins the quorum.
    pub(crate) async fn boot(
        disk: MemoryDisk,
        listeners: Listeners,
        settings: Arc<NodeSettings>,
        options: FormatOptions,
    ) -> (Arc<Self>, Quorum) {
        let (tasks, random) = (Some(JoinSet::new()).into(), (settings.node_id.0 as u128).into());
        let machine = Arc::new(Self { disk: Arc::new(disk), listeners, tasks, random, halted: None.into() });
        format(&*machine.disk, &settings, options, &mut || machine.random()).unwrap();
        let identity = Identity::load(&*machine.disk, &settings).unwrap();
        (machine.clone(), Quorum::start(Env::new(machine), settings, &identity).await.unwrap())
    }

    pub(crate) fn listen(self: Arc<Self>, port: u16, part: Part) {
        self.listeners.lock().insert(port, (self.clone(), part));
    }

    /// Ends its tasks. Returns why it had halted, if it had.
    pub(crate) fn kill(&self) -> Option<String> {
        self.tasks.lock().take();
        self.halted.lock().take()
    }
}

impl Host for Machine {
    fn spawn(&self, _: Lane, task: BoxFuture<'static, ()>) {
        self.tasks.lock().as_mut().map(|tasks| tasks.spawn(task));
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }

    fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    fn network(&self) -> &dyn Network {
        self
    }

    fn wall_clock(&self) -> Timestamp {
        Timestamp(1)
    }

    fn random(&self) -> u128 {
        let mut random = self.random.lock();
        *random += 1 << 8;
        *random
    }

    fn halt(&self, cause: String) {
        eprintln!("halted: {cause}");
        *self.halted.lock() = Some(cause);
    }
}

impl Network for Machine {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let listener = self.listeners.lock().get(&address.port).cloned();
            let (machine, part) = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
            let (near, mut far) = tokio::io::duplex(1 << 16);
            let serve = async move {
                let (mut frames, open) = (Frames::new(1 << 20), watch::Sender::new(()));
                while let Ok(frame) = frames.next(&mut far).await {
                    let call = Call::parse(Peer::anonymous("CONTROLLER", &open), frame.freeze()).unwrap();
                    let _ = far.write_all(&part.serve(&call).await.unwrap()).await;
                }
            };
            machine.spawn(Lane::Quorum, Box::pin(serve));
            Ok(Box::new(near) as Box<dyn Stream>)
        })
    }
}
