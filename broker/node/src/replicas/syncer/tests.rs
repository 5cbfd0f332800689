//! Syncs beside a deletion that blocks. The simulator cannot show this, since it runs each disk job in one step.

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use ottla_client::{BoxFuture, Network};
use ottla_log::{DirEntry, Disk, File, Journal, MemoryDisk, Space};
use ottla_protocol::messages::CreateTopicsRequest;
use ottla_protocol::messages::create_topics_request::CreatableTopic;
use ottla_protocol::{LeaderEpoch, Timestamp, TopicPartition, text};
use ottla_records::BatchBuilder;
use ottla_settings::NodeSettings;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::controller::Controller;
use crate::controller_channel::ControllerChannel;
use crate::lifecycle::Lifecycle;
use crate::replicas::{self, Replicas};
use crate::storage::{FormatOptions, Identity, InitialVoters};
use crate::testing::{Listeners, Machine, Part};
use crate::{Env, Host, Lane};

/// Only a failing test waits this long.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Blocks the removal of each segment until the sender of `release` is dropped.
#[derive(Debug)]
struct BlockingDisk {
    inner: MemoryDisk,
    blocked: Notify,
    release: Mutex<mpsc::Receiver<()>>,
}

impl Disk for BlockingDisk {
    fn remove(&self, path: &Path) -> io::Result<()> {
        if path.extension().is_some_and(|extension| extension == "log") {
            self.blocked.notify_one();
            let _ = self.release.lock().recv();
        }
        self.inner.remove(path)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.inner.open(path)
    }

    fn open_or_create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.inner.open_or_create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        self.inner.list(dir)
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.inner.create_dir(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.inner.rename(from, to)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.inner.sync_dir(dir)
    }

    fn space(&self, dir: &Path) -> io::Result<Space> {
        self.inner.space(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.inner.lock(path)
    }
}

/// A [`Machine`] whose disk jobs run on real threads.
struct ThreadedHost {
    machine: Arc<Machine>,
    disk: Arc<dyn Disk>,
}

impl Host for ThreadedHost {
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>) {
        self.machine.spawn(lane, task);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }

    fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    fn network(&self) -> &dyn Network {
        self.machine.network()
    }

    fn wall_clock(&self) -> Timestamp {
        self.machine.wall_clock()
    }

    fn random(&self) -> u128 {
        self.machine.random()
    }

    fn halt(&self, cause: String) {
        self.machine.halt(cause);
    }
}

/// A broker that leads partition 0 of each of `topics`.
async fn start_broker(disk: Arc<BlockingDisk>, topics: [&str; 2]) -> Replicas {
    let file = "node.id=1\nprocess.roles=broker,controller\nlisteners=PLAINTEXT://b1:9092,CONTROLLER://b1:9093\n\
                controller.listener.names=CONTROLLER\nlog.dirs=/data\nbroker.session.timeout.ms=600000\n\
                offsets.topic.replication.factor=1";
    let settings = Arc::new(NodeSettings::parse(file.as_bytes(), &[]).unwrap().0);
    let options =
        FormatOptions { cluster_id: "ours".into(), initial_voters: InitialVoters::Standalone, ..Default::default() };
    let (machine, quorum) = Machine::boot(disk.inner.clone(), Listeners::default(), settings.clone(), options).await;
    let env = Env::new(Arc::new(ThreadedHost { machine: machine.clone(), disk }));
    machine.listen(9093, Part::Controller(Controller::start(env.clone(), settings.clone(), "ours", quorum.clone())));

    let identity = Identity::load(&**env.disk(), &settings).unwrap();
    let loaded = replicas::load(&env, &settings, &identity).await.unwrap();
    let lifecycle = Lifecycle::start(env.clone(), settings.clone(), &identity, quorum.clone(), None);
    lifecycle.caught_up().await;
    let (epoch, channel) =
        (lifecycle.epoch().borrow().unwrap(), ControllerChannel::new(env.clone(), quorum.status(), "test"));
    let replicas = Replicas::start(env, settings, loaded, epoch, quorum.metadata(), channel.clone()).await;
    lifecycle.unfence().await;

    let creatable = topics.map(|name| {
        CreatableTopic::default().with_name(text(name).into()).with_num_partitions(1).with_replication_factor(1)
    });
    channel.send(&CreateTopicsRequest::default().with_topics(creatable.into()), TIMEOUT).await.unwrap();
    replicas.applied().wait_for(|image| topics.iter().all(|name| image.topic_named(name).is_some())).await.unwrap();
    replicas
}

/// Appends with `acks=all`, and waits for the sync.
async fn commit_record(replicas: &Replicas, topic: &str, value_bytes: usize) {
    let mut batch = BatchBuilder::new(Timestamp(1));
    batch.push(None, Some(&vec![0; value_bytes]));
    let commit = replicas.append(&TopicPartition::new(topic, 0), LeaderEpoch(0), batch.finish()).unwrap();
    assert_eq!(commit.wait_until(Instant::now() + TIMEOUT).await, Ok(()), "{value_bytes} bytes to {topic}");
}

#[tokio::test]
async fn the_deletion_of_a_segment_holds_up_no_sync() {
    let (_release_on_drop, release) = mpsc::channel();
    let disk = Arc::new(BlockingDisk { inner: MemoryDisk::default(), blocked: Notify::new(), release: release.into() });
    let replicas = timeout(TIMEOUT, start_broker(disk.clone(), ["expiring", "other"])).await.unwrap();
    commit_record(&replicas, "expiring", 1).await;
    let partition = replicas.hosted.load().named("expiring", 0).unwrap().clone();
    replicas.step(&partition, |replica, now| replica.advance_start(replica.high_watermark, now)).unwrap();
    timeout(TIMEOUT, disk.blocked.notified()).await.unwrap();

    // The first size is synced in its segment, and the second through the journal.
    for value_bytes in [2 * Journal::BATCHES_BYTES_MAX, 1] {
        commit_record(&replicas, "expiring", value_bytes).await;
        commit_record(&replicas, "other", value_bytes).await;
    }
}
