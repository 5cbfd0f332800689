//! A seeded property: applying an invalid or blocked edit, and then reverting it, leaves the data, the settings and
//! the credentials as they were.
//!
//! Each edit has one mistake and a random set of valid changes to the same resource, none of which may take effect.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kube::ResourceExt;
use ottla_operator_api::{KafkaTopic, KafkaUser};
use ottla_operator_plan::Verdict;
use ottla_operator_plan::users::{self, Account, Incarnations, Step};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::security::user;
use crate::topics::resource;
use crate::world::{World, from};

const SEED_COUNT: u64 = 4;
const EDITS_PER_SEED: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Cluster,
    Pool,
    Topic,
    /// A second KafkaTopic for the same topic, which exists only during the edit.
    DuplicateTopic,
    User,
}

/// Merge patches of a spec.
fn list_mistakes(target: Target) -> Value {
    match target {
        Target::Cluster => json!([
            { "config": { "log.retention.huors": 1 } },
            { "config": { "log.retention.ms": 168 } },
            { "config": { "log.retention.hours": 1 } },
            { "config": { "log.retention.bytes": 1024 } },
            { "config": { "log.cleanup.policy": "compact" } },
            { "durability": { "replicationFactor": 4 } },
            { "durability": { "minInSyncReplicas": 3 } },
            { "metadataVersion": "4.0" },
            { "metadataVersion": "9.9" },
            { "rebalance": { "throttlePerSecond": 1 } },
            { "tenants": [{ "namespace": "shop" }, { "namespace": "bank", "prefix": "s" }] },
        ]),
        Target::Pool => json!([
            { "replicas": 0 },
            { "replicas": 2 },
            { "storage": { "size": "1Gi" } },
            { "config": { "node.id": 1 } },
            { "config": { "log.retention.ms": 168 } },
        ]),
        Target::Topic => json!([
            { "partitions": 3 },
            { "replicationFactor": 4 },
            { "config": { "retention.ms": 168 } },
            { "config": { "retention.bytes": 1024 } },
            { "config": { "cleanup.policy": "compact" } },
            { "config": { "min.insync.replicas": 4 } },
            { "config": { "retension.ms": 1 } },
        ]),
        Target::DuplicateTopic => json!([{ "config": { "retention.ms": 1000 } }, { "partitions": 20 }]),
        Target::User => json!([
            { "listener": "none" },
            { "access": [{ "role": "Producer", "topic": "*" }] },
            { "acls": [{ "resource": "Cluster", "operations": ["Alter"] }] },
            { "quotas": { "producerBytesPerSecond": 0 } },
            { "quotas": { "producerBytesPerSecond": "1Gi" } },
        ]),
    }
}

/// Merge patches of a spec. Reverting most of them could not undo their effect.
fn list_valid_changes(target: Target) -> Value {
    match target {
        Target::Cluster => json!([
            { "config": { "log.retention.ms": 518_400_000 } },
            { "config": { "message.max.bytes": 5000 } },
            { "durability": { "minInSyncReplicas": 1 } },
            { "metadataVersion": "4.4" },
            { "image": "ottla:2" },
        ]),
        Target::Pool => json!([
            { "config": { "log.retention.ms": 518_400_000 } },
            { "config": { "num.partitions": 7 } },
            { "storage": { "size": "2Ti" } },
        ]),
        Target::Topic | Target::DuplicateTopic => json!([
            { "config": { "retention.ms": 518_400_000 } },
            { "config": { "segment.ms": 5 } },
            { "partitions": 18 },
            { "replicationFactor": 2 },
            { "deletionPolicy": "Delete" },
        ]),
        Target::User => json!([
            { "access": [{ "role": "Consumer", "topic": "shop.other" }] },
            { "quotas": { "requestPercent": 5 } },
        ]),
    }
}

fn merge_patch(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| merge_patch(&mut target[key], value)),
        None => *target = patch.clone(),
    }
}

fn patch_spec<T: Serialize + DeserializeOwned>(spec: &mut T, patch: &Value) {
    let mut value = json!(spec);
    merge_patch(&mut value, patch);
    *spec = from(value);
}

struct Model {
    world: World,
    topics: Vec<KafkaTopic>,
    user: KafkaUser,
    /// By principal. One that is revoked loses its password.
    accounts: BTreeMap<String, Account>,
    revocation_count: usize,
}

impl Model {
    fn new(seed: u64) -> Model {
        let mut world = World::with_records(json!({ "log.retention.hours": "-1" }));
        let limits = json!({ "quotas": { "producerBytesPerSecond": "1Mi" } });
        world.seen.cluster.spec.tenants = from(json!([{ "namespace": "shop", "limits": limits }]));
        world.chance = Some(Rng::with_seed(seed));
        let topics = vec![resource("t", json!({ "config": { "max.message.bytes": 9000 } }), None)];
        let user = user("shop", "a", json!({ "access": [{ "role": "Producer", "topic": "shop.t" }] }));
        let mut model = Model { world, topics, user, accounts: BTreeMap::new(), revocation_count: 0 };
        model.converge();
        model
    }

    fn reconcile_all(&mut self) -> Vec<Verdict> {
        let mut verdicts = vec![self.world.pass()];
        verdicts.extend(self.world.reconcile_topics(&mut self.topics));
        verdicts.push(self.reconcile_user());
        verdicts
    }

    fn reconcile_user(&mut self) -> Verdict {
        let (observed, incarnations) = (&self.world.seen, Incarnations::default());
        let principal = incarnations.get_principal(&self.user);
        let mut account = self.accounts.get(&principal).cloned().unwrap_or_default();
        let step = users::plan(observed, &self.user, &incarnations, &account);
        let granted = BTreeSet::from_iter(self.accounts.keys().cloned());
        let entitled =
            users::entitled(&granted, &incarnations, &users::admin(&observed.cluster), [(&self.user, &step)]);
        self.revocation_count += granted.difference(&entitled).count();
        let (change, verdict) = match step {
            Step::Keep(desired) => (desired.change(&account), Verdict::Ready),
            Step::Hold(verdict, change) => (change, verdict),
            Step::Revoke(verdict) | Step::Refuse(verdict) => return verdict,
        };
        account.acls.extend(change.create);
        account.acls.retain(|acl| !change.delete.contains(acl));
        for (key, value) in change.quotas {
            account.quotas.remove(key);
            account.quotas.extend(value.map(|value| (key.into(), value)));
        }
        self.accounts.insert(principal, account);
        verdict
    }

    fn converge(&mut self) {
        let is_ready = (0..100).any(|_| self.reconcile_all().iter().all(|verdict| *verdict == Verdict::Ready));
        assert!(is_ready, "the verdicts stay at {:?}", self.reconcile_all());
        self.world.converge();
    }

    fn apply_edit(&mut self, target: Target, patch: &Value) {
        match target {
            Target::Cluster => patch_spec(&mut self.world.seen.cluster.spec, patch),
            Target::Pool => patch_spec(&mut self.world.pool("b").spec, patch),
            Target::Topic => patch_spec(&mut self.topics[0].spec, patch),
            Target::DuplicateTopic => {
                self.topics.push(resource("duplicate", json!({ "topicName": "t" }), None));
                patch_spec(&mut self.topics[1].spec, patch);
            }
            Target::User => patch_spec(&mut self.user.spec, patch),
        }
        self.increment_topic_generation();
    }

    fn increment_topic_generation(&mut self) {
        *self.topics[0].metadata.generation.get_or_insert(0) += 1;
        // The cluster's pass may run before the topics' pass has seen the edit.
        let topics = Vec::from_iter(&self.topics);
        self.world.seen.factors = ottla_operator_plan::topics::factors(&topics, &self.world.seen.cluster);
    }

    fn take_snapshot(&self) -> Value {
        let (kafka, seen, identity) = (&self.world.kafka, &self.world.seen, self.world.identity());
        let settings = kafka.settings.iter().filter(|(_, settings)| !settings.is_empty());
        json!({
            "records": kafka.record_ages_ms,
            "replicas": Vec::from_iter(kafka.partitions.iter().map(|partition| &partition.replicas)),
            "claims": Vec::from_iter(seen.claims.iter().map(|claim| json!([claim.uid(), claim.spec, claim.status]))),
            "dynamic settings": BTreeMap::from_iter(settings.map(|(scope, settings)| (scope.to_string(), settings))),
            "static settings": Vec::from_iter(kafka.running.values().map(|process| &process.properties)),
            "metadata.version": kafka.metadata_version.map(|version| version.0),
            "identity": [&identity["clusterId"], &identity["replication"]],
            "restarts": self.world.restarted,
            "accounts": format!("{:?}", self.accounts),
            "revocations": self.revocation_count,
        })
    }
}

#[test]
fn reverting_a_refused_edit_restores_data_settings_and_credentials() {
    use Target::*;
    for seed in 0..SEED_COUNT {
        let (mut model, mut prng) = (Model::new(seed), Rng::with_seed(seed));
        let expected = model.take_snapshot();
        for _ in 0..EDITS_PER_SEED {
            let target = prng.choice([Cluster, Cluster, Pool, Pool, Topic, Topic, DuplicateTopic, User]).unwrap();
            let (mut patch, valid_changes, mistakes) = (json!({}), list_valid_changes(target), list_mistakes(target));
            let mistake = prng.choice(mistakes.as_array().unwrap()).unwrap();
            // log.retention.ms overrides log.retention.hours, which would then be no mistake.
            let overrides_mistake = |change: &Value| {
                change["config"].get("log.retention.ms").is_some()
                    && mistake["config"].get("log.retention.hours").is_some()
            };
            let changes = valid_changes.as_array().unwrap().iter().filter(|it| prng.bool() && !overrides_mistake(it));
            changes.chain([mistake]).for_each(|change| merge_patch(&mut patch, change));
            let context = format!("seed {seed}, {target:?} {patch}");

            let (cluster, pools) = (model.world.seen.cluster.spec.clone(), model.world.seen.pools.clone());
            let (topic, user) = (model.topics[0].spec.clone(), model.user.spec.clone());
            model.apply_edit(target, &patch);
            for _ in 0..prng.usize(1..6) {
                let verdicts = model.reconcile_all();
                assert!(verdicts.iter().any(Verdict::is_stall), "{context}: {verdicts:?}");
            }
            assert_eq!(model.take_snapshot(), expected, "{context}: while it is refused");

            (model.world.seen.cluster.spec, model.world.seen.pools) = (cluster, pools);
            (model.topics[0].spec, model.user.spec) = (topic, user);
            if let Some(duplicate) = model.topics.get_mut(1) {
                duplicate.metadata.deletion_timestamp = from(json!("1970-01-01T00:00:00Z"));
                model.reconcile_all();
                model.topics.pop();
            }
            model.increment_topic_generation();
            model.converge();
            assert_eq!(model.take_snapshot(), expected, "{context}: after the revert");
        }
    }
}
