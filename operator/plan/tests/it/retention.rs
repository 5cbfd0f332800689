//! Changes of retention and cleanup policy, against the topic `t`, which has 15 partitions of 10 records.

use expect_test::expect;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ottla_operator_api::KafkaTopic;
use ottla_operator_plan::live::{Partition, Scope};
use ottla_operator_plan::retention::CONFIRM_DELETION;
use ottla_operator_plan::topics::{self, Change};
use ottla_operator_plan::{Action, Request, Verdict};
use ottla_protocol::TopicId;
use serde_json::{Value, json};

use crate::joining::beside_kafka;
use crate::topics::resource;
use crate::world::{World, from};

const DAY_MS: u64 = 24 * 3_600_000;

impl World {
    /// Its records are 1 to 10 days old, and `config` is the cluster's.
    pub(crate) fn with_records(config: Value) -> World {
        let mut world = World::running();
        world.seen.cluster.spec.config = from(config);
        world.converge();
        world.kafka.record_ages_ms = (1..=10).map(|days| days * DAY_MS).collect();
        world.restarted.clear();
        world
    }

    /// One pass over KafkaTopics that all name `t`. Returns their verdicts.
    pub(crate) fn reconcile_topics(&mut self, resources: &mut [KafkaTopic]) -> Vec<Verdict> {
        let (cluster, mut live) = (&self.seen.cluster, self.seen.live.clone());
        let references = Vec::from_iter(resources.iter());
        let queries = topics::plan(&references, Some((cluster, &live)), &self.seen.pools)
            .into_iter()
            .filter_map(|step| step.query);
        live.record_counts = self.kafka.count_records(queries.collect());
        let mut results = Vec::new();
        for step in topics::plan(&references, Some((cluster, &live)), &self.seen.pools) {
            match step.change.clone() {
                Some(Change::Configure(edit)) => self.kafka.serve(Request::Configure(vec![edit])),
                Some(Change::AddPartitions { total }) => {
                    let template: Partition = self.kafka.partitions[0].clone();
                    self.kafka.partitions.resize(total as usize, template);
                }
                Some(Change::Delete(_)) => self.kafka.record_ages_ms.clear(),
                Some(change @ Change::Create { .. }) => panic!("topic t exists, but the plan has {change:?}"),
                None => {}
            }
            results.push((step.change.is_none().then(|| step.status(Timestamp::UNIX_EPOCH)), step.verdict));
        }
        for (resource, (status, _)) in resources.iter_mut().zip(&mut results) {
            resource.status = status.take().or(resource.status.take());
        }
        self.seen.factors = topics::factors(&Vec::from_iter(resources.iter()), cluster);
        self.advance();
        results.into_iter().map(|(_, verdict)| verdict).collect()
    }

    fn count_surviving_records(&mut self) -> usize {
        self.converge();
        self.kafka.record_ages_ms.len()
    }
}

fn create_world_with_unlimited_retention() -> World {
    World::with_records(json!({ "log.retention.hours": "-1" }))
}

#[test]
fn topic_change_that_deletes_over_half_needs_confirmation() {
    let mut messages = Vec::new();
    for (current, desired, id) in [
        (json!({}), json!({ "retention.ms": 168 }), None),
        (json!({ "retention.ms": "-1" }), json!({ "retention.ms": 5 * DAY_MS - 1 }), Some(TopicId::ZERO)),
        (json!({}), json!({ "retention.bytes": 1 << 28 }), None),
        (json!({}), json!({ "cleanup.policy": "compact" }), None),
        (json!({ "cleanup.policy": "", "retention.ms": "5" }), json!({ "retention.ms": 5 }), Some(TopicId::ZERO)),
    ] {
        let mut world = create_world_with_unlimited_retention();
        world.kafka.settings.insert(Scope::Topic("t".into()), from(current));
        world.advance();
        let mut resources = [resource("t", json!({ "config": desired }), id)];
        let verdict = world.reconcile_topics(&mut resources).remove(0);
        messages.push(format!("{}: {}", verdict.reason(), verdict.message()));

        resources[0].annotations_mut().insert(CONFIRM_DELETION.into(), "retention.ms=1".into());
        world.kafka.record_ages_ms.push(10 * DAY_MS);
        assert_eq!(world.reconcile_topics(&mut resources)[0], verdict, "a new record must not change the status");
        assert_eq!(world.kafka.record_ages_ms.len(), 11);

        let confirmation = verdict.message().split_once(&format!("{CONFIRM_DELETION}=")).unwrap().1;
        resources[0].annotations_mut().insert(CONFIRM_DELETION.into(), confirmation.into());
        world.reconcile_topics(&mut resources);
        assert!(world.kafka.record_ages_ms.len() < 5);
    }
    expect![[r#"
        ConfirmationRequired: retention.ms=168 would delete up to 150 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okt/t --overwrite ottla.dev/confirm-deletion=retention.ms=168
        ConfirmationRequired: retention.ms=431999999 would delete up to 90 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okt/t --overwrite ottla.dev/confirm-deletion=retention.ms=431999999
        ConfirmationRequired: retention.bytes=268435456 would delete up to 105 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okt/t --overwrite ottla.dev/confirm-deletion=retention.bytes=268435456
        ConfirmationRequired: cleanup.policy=compact would delete up to 150 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okt/t --overwrite ottla.dev/confirm-deletion=cleanup.policy=compact
        ConfirmationRequired: retention.ms=5 would delete up to 150 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okt/t --overwrite ottla.dev/confirm-deletion=retention.ms=5"#]].assert_eq(&messages.join("\n"));
}

#[test]
fn topic_change_that_deletes_at_most_half_is_applied() {
    let mut world = create_world_with_unlimited_retention();
    let mut resources = [resource("t", json!({ "config": { "retention.ms": 5 * DAY_MS } }), None)];
    world.seen.live.metadata.as_mut().unwrap().topics.get_mut("t").unwrap().partitions[0].leader = None;
    world.kafka.partitions[0].leader = None;
    assert_eq!(world.reconcile_topics(&mut resources)[0].reason(), "CountingRecords");
    assert_eq!(world.kafka.record_ages_ms.len(), 10);
    world.reconcile_topics(&mut resources);
    assert_eq!(world.kafka.record_ages_ms.len(), 5);
}

#[test]
fn removing_a_topic_setting_is_checked_against_the_brokers_default() {
    let mut world = World::with_records(json!({ "log.retention.minutes": "60" }));
    world.kafka.settings.insert(Scope::Topic("t".into()), from(json!({ "retention.ms": "-1" })));
    world.advance();
    let verdict = world.reconcile_topics(&mut [resource("t", json!({}), Some(TopicId::ZERO))]).remove(0);
    assert!(verdict.message().starts_with("retention.ms=3600000 would delete up to 150 of"), "{verdict:?}");
}

#[test]
fn removing_a_topic_setting_is_checked_against_a_default_that_is_rolling_out() {
    let mut world = create_world_with_unlimited_retention();
    world.kafka.settings.insert(Scope::Topic("t".into()), from(json!({ "retention.ms": "-1" })));
    world.advance();
    world.seen.cluster.spec.config.insert("log.retention.hours".into(), "1".into());
    assert_eq!(world.pass().reason(), "Restarting");
    world.reconcile_topics(&mut [resource("t", json!({}), Some(TopicId::ZERO))]);
    assert_eq!(world.count_surviving_records(), 10);
}

#[test]
fn removing_a_topic_setting_is_checked_against_a_pool_default_that_is_rolling_out() {
    let mut world = create_world_with_unlimited_retention();
    world.kafka.settings.insert(Scope::Topic("t".into()), from(json!({ "retention.ms": "-1" })));
    world.advance();
    world.pool("b").spec.config.insert("log.retention.hours".into(), "1".into());
    let verdict = world.reconcile_topics(&mut [resource("t", json!({}), Some(TopicId::ZERO))]).remove(0);
    assert_eq!(verdict.reason(), "ConfirmationRequired");
}

#[test]
fn uncounted_records_do_not_block_the_growth_of_volumes() {
    let mut world = create_world_with_unlimited_retention();
    world.seen.cluster.spec.config.insert("log.retention.hours".into(), "1".into());
    world.pool("b").spec.storage = from(json!({ "size": "2Ti" }));
    let plan = ottla_operator_plan::plan(&world.seen, Default::default());
    assert_eq!(plan.verdict.reason(), "GrowingVolumes");
    assert!(plan.actions.iter().any(|action| matches!(action, Action::GrowVolume { .. })));
}

#[test]
fn switch_to_compaction_precedes_the_roll_that_shortens_retention() {
    let mut world = create_world_with_unlimited_retention();
    world.seen.cluster.spec.config = from(json!({ "log.cleanup.policy": "compact" }));
    world.seen.cluster.annotations_mut().insert(CONFIRM_DELETION.into(), "cleanup.policy=compact".into());
    world.pass();
    assert!(world.restarted.len() <= 1);
    assert_eq!(world.kafka.settings[&Scope::Cluster]["log.cleanup.policy"], "compact");
}

#[test]
fn cluster_change_that_deletes_over_half_needs_confirmation() {
    let mut world = create_world_with_unlimited_retention();
    world.pool("b").spec.config.insert("log.retention.ms".into(), "168".into());
    world.check_changes_nothing(expect!["ConfirmationRequired: retention.ms=168 would delete up to 150 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okc/k --overwrite ottla.dev/confirm-deletion=retention.ms=168"]);
    world.pool("b").spec.config.clear();
    world.seen.cluster.spec.config.insert("log.retention.hours".into(), "48".into());
    world.check_changes_nothing(expect!["ConfirmationRequired: retention.ms=172800000 would delete up to 120 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okc/k --overwrite ottla.dev/confirm-deletion=retention.ms=172800000"]);
    world.seen.cluster.annotations_mut().insert(CONFIRM_DELETION.into(), "retention.ms=172800000".into());
    assert_eq!(world.count_surviving_records(), 2);
}

#[test]
fn cluster_change_ignores_topics_with_their_own_retention() {
    let mut world = create_world_with_unlimited_retention();
    world.kafka.settings.insert(Scope::Topic("t".into()), from(json!({ "retention.ms": "-1" })));
    world.advance();
    world.seen.cluster.spec.config.insert("log.retention.ms".into(), "1".into());
    assert_eq!(world.count_surviving_records(), 10);
}

#[test]
fn default_set_with_other_tools_counts_as_current_retention() {
    let mut world = World::with_records(json!({ "log.retention.hours": "1" }));
    world.kafka.settings.get_mut(&Scope::Cluster).unwrap().insert("log.retention.ms".into(), "-1".into());
    world.advance();
    let mut world = world.with_pool("d", &["broker"], 1);
    assert_eq!(world.count_surviving_records(), 10);
    world.seen.cluster.spec.config.insert("log.retention.ms".into(), "7200000".into());
    assert_eq!(world.pass().reason(), "ConfirmationRequired");
}

#[test]
fn new_pool_with_shorter_retention_needs_confirmation() {
    let mut world = World::with_records(json!({ "log.retention.hours": "1" }));
    world.kafka.settings.insert(Scope::Topic("t".into()), from(json!({ "retention.ms": "-1" })));
    world.pool("b").spec.config.insert("log.retention.ms".into(), "-1".into());
    world.converge();
    world.kafka.settings.remove(&Scope::Topic("t".into()));
    world.advance();
    assert_eq!(world.with_pool("d", &["broker"], 3).pass().reason(), "ConfirmationRequired");
}

#[test]
fn reinstalled_cluster_starts_with_its_previous_retention() {
    let mut world = create_world_with_unlimited_retention();
    world.recreate();
    world.seen.cluster.spec.config.insert("log.retention.hours".into(), "1".into());
    world.check_later(expect!["ConfirmationRequired: retention.ms=3600000 would delete up to 150 of the 150 records of topic t. Revert the change, or confirm it: kubectl annotate -n ns okc/k --overwrite ottla.dev/confirm-deletion=retention.ms=3600000"]);
    assert_eq!((world.seen.pods.len(), world.kafka.record_ages_ms.len()), (6, 10));
}

#[test]
fn stopped_cluster_starts_with_a_longer_retention() {
    let mut world = World::with_records(json!({ "log.retention.hours": "1" }));
    world.recreate();
    world.seen.cluster.spec.config.insert("log.retention.hours".into(), "240".into());
    assert_eq!(world.count_surviving_records(), 10);
}

#[test]
fn cleanup_policy_waits_for_the_roll_that_extends_retention() {
    let mut world = World::with_records(json!({ "log.cleanup.policy": "", "log.retention.hours": "1" }));
    world.seen.cluster.spec.config = from(json!({ "log.cleanup.policy": "delete", "log.retention.hours": "-1" }));
    assert_eq!(world.count_surviving_records(), 10);
}

#[test]
fn join_with_shorter_retention_needs_confirmation() {
    let mut world = beside_kafka();
    world.kafka.record_ages_ms = vec![DAY_MS];
    world.seen.cluster.spec.config.insert("log.retention.hours".into(), "1".into());
    assert_eq!((world.pass().reason().as_str(), &world.seen.identity), ("ConfirmationRequired", &None));
}
