//! The group coordinator. A broker hosts one shard for each partition of `__consumer_offsets` that it leads.

mod api;
mod hosted;
mod transactional;

use std::sync::Arc;
use std::time::Duration;

use ottla_coordinator::{Config, Context, Shard};
use ottla_metadata::MetadataImage;
use ottla_protocol::{ErrorCode, TopicPartition};
use ottla_security::{Operation, Resource};
use ottla_settings::{GroupSettings, NodeSettings};
use tokio::sync::watch;

pub(crate) use self::api::{caller, each, having, readable};
use self::hosted::{Active, Hosted};
use crate::admin::AutoCreator;
use crate::call::Call;
use crate::hosting::Shards;
use crate::replicas::Replicas;
use crate::{Env, Lane};

const CREATION_WAIT_MAX: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Groups {
    services: Arc<Services>,
    auto_creator: AutoCreator,
    shards: Arc<Shards<Active>>,
}

/// What all shards use.
struct Services {
    env: Env,
    settings: Arc<NodeSettings>,
    config: Config,
    metadata: watch::Receiver<Arc<MetadataImage>>,
}

impl Groups {
    pub(crate) fn start(
        env: Env,
        settings: Arc<NodeSettings>,
        metadata: watch::Receiver<Arc<MetadataImage>>,
        replicas: Replicas,
        auto_creator: AutoCreator,
    ) -> Self {
        let commit_timeout = settings.groups.commit_timeout;
        let services = Arc::new(Services { env: env.clone(), config: config(&settings.groups), settings, metadata });
        let shards = Shards::start(&env, &services.settings, replicas, services.clone(), commit_timeout);
        let groups = Self { services, auto_creator, shards };
        env.spawn(Lane::Data, groups.clone().follow_deletions());
        groups
    }

    async fn follow_deletions(self) {
        let mut metadata = self.services.metadata.clone();
        let mut before = metadata.borrow_and_update().clone();
        while metadata.changed().await.is_ok() {
            let image = metadata.borrow_and_update().clone();
            if !image.changes_since(&before).removed.is_empty() {
                self.shards.all().iter().for_each(|hosted| hosted.note_deleted_topics());
            }
            before = image;
        }
    }

    /// Visits each group's offset in each partition, under its shard's lock. Some may not be committed yet.
    pub(crate) fn visit_offsets(&self, mut visit: impl FnMut(&str, &TopicPartition, i64)) {
        for hosted in self.shards.all() {
            let _ = hosted.step(|shard, _| shard.all_offsets().for_each(|(group, at, it)| visit(group, at, it.offset)));
        }
    }

    fn image(&self) -> Arc<MetadataImage> {
        self.services.metadata.borrow().clone()
    }

    fn shard_of(&self, group: &str) -> Result<Arc<Hosted>, ErrorCode> {
        self.shards.of(&self.image(), group)
    }

    /// The shard, for a caller who may do `operation` to the group.
    fn shard_for(&self, call: &Call, operation: Operation, group: &str) -> Result<Arc<Hosted>, ErrorCode> {
        call.authorize(operation, Resource::Group(group)).and_then(|()| self.shard_of(group))
    }

    /// Creates a coordinator's topic if there is none, and waits a moment for it, which spares a client a back-off.
    pub(crate) async fn create_topic(&self, topic: &str) {
        if self.image().topic_named(topic).is_none() {
            self.auto_creator.request(topic);
            let mut metadata = self.services.metadata.clone();
            drop(
                tokio::time::timeout(CREATION_WAIT_MAX, metadata.wait_for(|image| image.topic_named(topic).is_some()))
                    .await,
            );
        }
    }

    /// Runs `step` on a group's shard, and returns once all that it may have seen or written is committed.
    async fn run<T>(
        &self,
        call: &Call,
        operation: Operation,
        group: &str,
        step: impl FnOnce(&mut Shard, &mut Context<'_>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let hosted = self.shard_for(call, operation, group)?;
        let result = hosted.step(step)?;
        hosted.committed().await.and(result)
    }

    /// Like [`Self::run`] for a step that may write nothing, which a deposed coordinator would answer from stale state.
    async fn run_confirmed<T>(
        &self,
        call: &Call,
        operation: Operation,
        group: &str,
        step: impl FnOnce(&mut Shard, &mut Context<'_>) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        let hosted = self.shard_for(call, operation, group)?;
        hosted.confirm_leadership(call.received_at).await?;
        let result = hosted.step(step)?;
        hosted.committed().await.and(result)
    }
}

fn config(settings: &GroupSettings) -> Config {
    Config {
        session_timeouts: settings.min_session_timeout..=settings.max_session_timeout,
        initial_rebalance_delay: settings.initial_rebalance_delay,
        members_max: settings.max_size,
        offset_metadata_bytes_max: settings.offset_metadata_max_bytes,
        offsets_retention: settings.offsets_retention,
        consumer: settings.consumer.clone(),
    }
}
