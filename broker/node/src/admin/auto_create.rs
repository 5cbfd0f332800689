//! Creates the topics that clients and coordinators need, and that nobody has made.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_controller::check_topic_name;
use ottla_metadata::MetadataImage;
use ottla_protocol::messages::CreateTopicsRequest;
use ottla_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ottla_protocol::{ErrorCode, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, from_code, is_internal_topic, text};
use ottla_settings::NodeSettings;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::controller_channel::ControllerChannel;
use crate::{Env, Lane};

/// Topics in the making at once. Clients ask again for any others.
const ATTEMPTS_MAX: usize = 1000;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client is kept waiting, to save it a backoff and a second request.
const CLIENT_WAIT: Duration = Duration::from_secs(1);
/// How long a topic that could not be made is left alone, however many clients ask.
const REST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Running,
    Resting,
}

#[derive(Clone)]
pub(crate) struct AutoCreator {
    env: Env,
    settings: Arc<NodeSettings>,
    metadata: watch::Receiver<Arc<MetadataImage>>,
    channel: ControllerChannel,
    attempts: watch::Sender<BTreeMap<String, Attempt>>,
}

impl AutoCreator {
    pub(super) fn new(
        env: Env,
        settings: Arc<NodeSettings>,
        metadata: watch::Receiver<Arc<MetadataImage>>,
        channel: ControllerChannel,
    ) -> Self {
        Self { env, settings, metadata, channel, attempts: watch::Sender::default() }
    }

    /// Sets about creating a topic, unless it exists or that is under way.
    pub(crate) fn request(&self, topic: &str) {
        self.begin(&[topic]);
    }

    /// Creates those of `topics` that do not exist, and waits a little for them to show.
    pub(super) async fn create(&self, topics: &[&str]) {
        let missing = self.begin(topics);
        if !missing.is_empty() {
            let mut attempts = self.attempts.subscribe();
            let ended = attempts.wait_for(|all| missing.iter().all(|&name| all.get(name) != Some(&Attempt::Running)));
            let _ = timeout(CLIENT_WAIT, ended).await;
        }
    }

    /// Returns the topics that are missing and can be made.
    fn begin<'a>(&self, topics: &[&'a str]) -> Vec<&'a str> {
        let image = self.metadata.borrow().clone();
        // The other internal topics need settings that only their own coordinators know.
        let creatable = |name: &&str| {
            check_topic_name(name).is_ok()
                && (matches!(*name, OFFSETS_TOPIC | TRANSACTIONS_TOPIC) || !is_internal_topic(name))
        };
        let missing = topics.iter().copied().filter(|name| image.topic_named(name).is_none()).filter(creatable);
        let missing: Vec<_> = missing.take(ATTEMPTS_MAX).collect();
        if missing.is_empty() {
            return missing;
        }
        let mut begun = Vec::new();
        self.attempts.send_modify(|attempts| {
            for &name in &missing {
                if attempts.len() < ATTEMPTS_MAX && !attempts.contains_key(name) {
                    attempts.insert(name.to_owned(), Attempt::Running);
                    begun.push(name.to_owned());
                }
            }
        });
        if !begun.is_empty() {
            self.env.spawn(Lane::Data, self.clone().attempt(begun));
        }
        missing
    }

    async fn attempt(mut self, topics: Vec<String>) {
        let made = self.ask_controller(&topics).await;
        let shown = self.metadata.wait_for(|image| made.iter().all(|name| image.topic_named(name).is_some()));
        let _ = timeout(ATTEMPT_TIMEOUT, shown).await;
        let failed: Vec<_> = topics.into_iter().filter(|name| !made.contains(name)).collect();
        self.attempts.send_modify(|attempts| {
            attempts.retain(|name, _| !made.contains(name));
            attempts.extend(failed.iter().map(|name| (name.clone(), Attempt::Resting)));
        });
        sleep(REST).await;
        self.attempts.send_modify(|attempts| attempts.retain(|name, _| !failed.contains(name)));
    }

    /// Returns the topics that now exist.
    async fn ask_controller(&self, topics: &[String]) -> Vec<String> {
        let request = CreateTopicsRequest::default()
            .with_topics(topics.iter().map(|name| self.creatable(name)).collect())
            .with_timeout_ms(ATTEMPT_TIMEOUT.as_millis() as i32);
        let response = self.channel.send(&request, ATTEMPT_TIMEOUT).await;
        let response = response.inspect_err(|error| tracing::warn!(?topics, "cannot create automatically: {error}"));
        let mut made = Vec::new();
        for result in response.into_iter().flat_map(|response| response.topics) {
            match from_code(result.error_code) {
                Ok(()) | Err(ErrorCode::TopicAlreadyExists) => made.push(result.name.to_string()),
                Err(error) => {
                    let why = result.error_message.map_or_else(|| error.to_string(), |message| message.to_string());
                    tracing::warn!(topic = result.name.as_str(), "cannot create automatically: {why}");
                }
            }
        }
        made
    }

    fn creatable(&self, name: &str) -> CreatableTopic {
        let (settings, topic) = (&self.settings, CreatableTopic::default().with_name(text(name).into()));
        let compacted = |partitions, factor, segment_bytes: u32, others: &[(&str, &str)]| {
            let segment_bytes = segment_bytes.to_string();
            let configs = [("cleanup.policy", "compact"), ("segment.bytes", &segment_bytes)]
                .into_iter()
                .chain(others.iter().copied());
            let configs = configs
                .map(|(key, value)| CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value))));
            topic
                .clone()
                .with_num_partitions(partitions)
                .with_replication_factor(factor)
                .with_configs(configs.collect())
        };
        if name == OFFSETS_TOPIC {
            let (own, others) = (&settings.groups, [("compression.type", "producer")]);
            return compacted(
                own.offsets_topic_partitions,
                own.offsets_topic_replication_factor,
                own.offsets_topic_segment_bytes,
                &others,
            );
        }
        if name == TRANSACTIONS_TOPIC {
            let (own, min_isr) = (&settings.transactions, settings.transactions.topic_min_isr.to_string());
            let others = [
                ("compression.type", "uncompressed"),
                ("min.insync.replicas", &min_isr),
                ("unclean.leader.election.enable", "false"),
            ];
            return compacted(own.topic_partitions, own.topic_replication_factor, own.topic_segment_bytes, &others);
        }
        // What this broker's file does not say is left to the controller's.
        let partitions = settings.is_set("num.partitions").then_some(settings.controller.default_partitions);
        let factor =
            settings.is_set("default.replication.factor").then_some(settings.controller.default_replication_factor);
        topic.with_num_partitions(partitions.unwrap_or(-1)).with_replication_factor(factor.unwrap_or(-1))
    }
}
