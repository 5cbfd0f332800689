//! What to do about the KafkaTopics of one cluster. Replication factors are met by the cluster's own plan, which
//! makes every move.
//!
//! Invariant: a resource is validated whole before anything is applied. One that stalls changes nothing, adopts
//! nothing and deletes nothing.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use ottla_operator_api::{DeletionPolicy, KafkaCluster, KafkaTopic, KafkaTopicStatus, NodePool};
use ottla_protocol::TopicId;
use ottla_settings::check_topic_setting;

use crate::conditions::Conditions;
use crate::live::{Live, Metadata, Partition, Scope, Settings, Topic};
use crate::observed::is_going;
use crate::properties::MIN_ISR;
use crate::retention::{self, RecordQuery};
use crate::steps::THROTTLED_REPLICAS;
use crate::tenants::Tenancy;
use crate::verdict::list;
use crate::{Edit, Stall, Verdict, Wait};

/// The condition of a resource whose topic had another owner during its current generation. It outlasts that owner.
const DUPLICATE: &str = "Duplicate";

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Create {
        partitions: Option<i32>,
        factor: Option<i32>,
        settings: Settings,
    },
    AddPartitions {
        total: i32,
    },
    Configure(Edit),
    /// By id, so that a later topic of the same name is safe.
    Delete(TopicId),
}

pub struct Step<'a> {
    pub resource: &'a KafkaTopic,
    /// Whether the resource should have our finalizer.
    pub finalizer: bool,
    pub change: Option<Change>,
    pub verdict: Verdict,
    /// The resource changes its retention or cleanup policy, so the plan needs each broker's settings.
    pub changes_retention: bool,
    /// What the plan needs in [`Live::record_counts`], once it has each broker's settings.
    pub query: Option<RecordQuery>,
    /// The topic that the resource names, if it was seen and no other resource owns it.
    topic: Option<&'a Topic>,
    is_duplicate: bool,
}

/// What the resources of higher precedence have taken in this pass.
#[derive(Default)]
struct Allocations<'a> {
    /// By topic.
    owners: BTreeMap<String, &'a KafkaTopic>,
    /// The topics of new resources that could not be validated yet.
    undecided: BTreeSet<String>,
    /// By namespace.
    added_partitions: BTreeMap<Option<String>, usize>,
}

/// By topic, the replication factors of the resources whose current generation has been validated.
pub fn factors(resources: &[&KafkaTopic], cluster: &KafkaCluster) -> BTreeMap<String, usize> {
    let is_accepted = |resource: &KafkaTopic| {
        let accepted_reasons = [Verdict::Ready.reason(), format!("{:?}", Wait::ChangingTopic)];
        find_current_condition(resource, "Ready").is_some_and(|ready| accepted_reasons.contains(&ready.reason))
    };
    let mut managed = resources.to_vec();
    managed.retain(|it| known_id(it).is_some() && !is_going(*it) && is_accepted(it) && admit(it, cluster).is_ok());
    managed.sort_by_cached_key(|resource| get_precedence(resource));
    managed.into_iter().rev().filter_map(|it| Some((it.topic_name(), it.spec.replication_factor? as usize))).collect()
}

/// `cluster` is None if it does not exist, or is being deleted. `pools` are its NodePools.
pub fn plan<'a>(
    resources: &[&'a KafkaTopic],
    cluster: Option<(&KafkaCluster, &'a Live)>,
    pools: &[NodePool],
) -> Vec<Step<'a>> {
    let mut steps: Vec<_> = resources.iter().map(|resource| Step::new(resource)).collect();
    let mut ordered = Vec::from_iter(&mut steps);
    ordered.sort_by_cached_key(|step| get_precedence(step.resource));
    let mut allocations = Allocations::default();
    for step in ordered {
        let outcome = match cluster {
            Some((cluster, live)) => step.decide(cluster, pools, live, &mut allocations),
            None => Err(Verdict::no_cluster(&step.resource.spec.cluster_ref.name)),
        };
        step.verdict = outcome.err().unwrap_or(Verdict::Ready);
    }
    steps
}

fn admit<'a>(resource: &KafkaTopic, cluster: &'a KafkaCluster) -> Result<Tenancy<'a>, Verdict> {
    let tenancy = Tenancy::of(cluster, resource)?;
    tenancy.admit(&resource.topic_name()).map(|()| tenancy)
}

/// A name stays with the resource that has it. Of new ones, the oldest wins.
fn get_precedence(resource: &KafkaTopic) -> impl Ord + use<> {
    (known_id(resource).is_none(), resource.creation_timestamp(), resource.name_any(), resource.namespace())
}

fn known_id(resource: &KafkaTopic) -> Option<TopicId> {
    resource.status.as_ref()?.topic_id.as_ref()?.parse().ok()
}

fn get_conditions(resource: &KafkaTopic) -> &[Condition] {
    resource.status.as_ref().map_or(&[], |status| &status.conditions)
}

fn find_current_condition<'a>(resource: &'a KafkaTopic, kind: &str) -> Option<&'a Condition> {
    let generation = resource.metadata.generation.unwrap_or(0);
    get_conditions(resource).iter().find(|it| it.type_ == kind && it.observed_generation == Some(generation))
}

impl<'a> Step<'a> {
    fn new(resource: &'a KafkaTopic) -> Step<'a> {
        Step {
            resource,
            // A resource that may not delete its topic must not keep its namespace from going.
            finalizer: false,
            change: None,
            verdict: Verdict::Ready,
            changes_retention: false,
            query: None,
            topic: None,
            is_duplicate: find_current_condition(resource, DUPLICATE).is_some(),
        }
    }

    fn decide(
        &mut self,
        cluster: &KafkaCluster,
        pools: &[NodePool],
        live: &'a Live,
        allocations: &mut Allocations<'a>,
    ) -> Result<(), Verdict> {
        let (resource, name) = (self.resource, self.resource.topic_name());
        let tenancy = admit(resource, cluster)?;
        if let Some(owner) = allocations.owners.get(&name) {
            self.is_duplicate = true;
            let owner = format!("{}/{}", owner.namespace().unwrap_or_default(), owner.name_any());
            return Stall::NameConflict.because(format!("topic {name} belongs to KafkaTopic {owner}"));
        }
        self.topic = live.metadata.as_ref().ok().and_then(|metadata| metadata.topics.get(&name));
        let added_partitions = allocations.added_partitions.entry(resource.namespace()).or_default();
        let mut outcome = self.validate(cluster, pools, live, &tenancy, added_partitions);
        if outcome.is_ok() && allocations.undecided.contains(&name) {
            outcome = Wait::WaitingForCluster.because(format!("an older KafkaTopic for {name} is being validated"));
        }
        let is_refused = outcome.as_ref().is_err_and(Verdict::is_stall);
        if outcome.is_ok() || known_id(resource).is_some() {
            allocations.owners.insert(name, resource);
        } else if !is_refused {
            allocations.undecided.insert(name);
        }
        self.finalizer = resource.spec.deletion_policy == DeletionPolicy::Delete && !is_refused;
        // Nothing but the id in the status proves that the resource has adopted this very topic.
        if outcome.is_err() && !self.is_adopted() {
            self.topic = self.topic.filter(|_| is_refused);
        }
        if is_going(resource) && live.metadata.is_ok() && !(self.finalizer && self.is_adopted()) {
            self.finalizer = false;
            return outcome.map(drop);
        }
        let change = outcome?;
        self.is_duplicate = false;
        self.change = if is_going(resource) { known_id(resource).map(Change::Delete) } else { change };
        if self.change.is_some() {
            return Wait::ChangingTopic.because("a change is on its way to Kafka");
        }
        match (self.count_partitions_to_resize(), resource.spec.replication_factor) {
            (0, _) | (_, None) => Ok(()),
            (left, Some(factor)) => {
                Wait::ChangingTopic.because(format!("{left} partitions have yet to get {factor} replicas"))
            }
        }
    }

    fn is_adopted(&self) -> bool {
        self.topic.is_some_and(|topic| known_id(self.resource) == Some(topic.id))
    }

    /// Checks the whole resource, and returns the first change that it needs. `added_partitions` counts those that
    /// the namespace's resources add in this pass.
    fn validate(
        &mut self,
        cluster: &KafkaCluster,
        pools: &[NodePool],
        live: &Live,
        tenancy: &Tenancy,
        added_partitions: &mut usize,
    ) -> Result<Option<Change>, Verdict> {
        let (resource, spec) = (self.resource, &self.resource.spec);
        let desired = parse_settings(resource)?;
        tenancy.check_retention(&desired)?;
        let metadata = live.metadata.as_ref().or_else(|cause| Wait::WaitingForCluster.because(cause))?;
        self.check_replication(cluster, metadata, &desired)?;
        let partition_count = self.topic.map_or(0, |topic| topic.partitions.len());
        let Some(added) = spec.partitions.map_or(Some(0), |total| (total as usize).checked_sub(partition_count)) else {
            return Stall::ChangeBlocked
                .because(format!("the topic has {partition_count} partitions, and Kafka cannot remove any"));
        };
        if added > 0 || self.topic.is_none() {
            tenancy.check_partitions(metadata, spec.partitions.map(|_| *added_partitions + added))?;
        }

        let change = if self.topic.is_some() {
            let scope = Scope::Topic(resource.topic_name());
            let Some(current) = live.settings.get(&scope) else {
                return Wait::WaitingForCluster.because("the topic's settings could not be read");
            };
            let edit = scope.edit(current, &desired, |key| !THROTTLED_REPLICAS.contains(&key));
            self.check_takeover(edit.is_some() || added > 0)?;
            if !self.is_adopted() {
                check_adoption(edit.as_ref())?;
            }
            self.check_retention(current, &desired, cluster, pools, live)?;
            let growth = spec.partitions.filter(|_| added > 0).map(|total| Change::AddPartitions { total });
            edit.map(Change::Configure).or(growth)
        } else {
            self.check_takeover(true)?;
            Some(Change::Create { partitions: spec.partitions, factor: spec.replication_factor, settings: desired })
        };
        *added_partitions += added;
        Ok(change)
    }

    fn check_replication(
        &self,
        cluster: &KafkaCluster,
        metadata: &Metadata,
        desired: &Settings,
    ) -> Result<(), Verdict> {
        let (declared, broker_count) = (self.resource.spec.replication_factor, metadata.brokers.len());
        if let Some(factor) = declared.filter(|&factor| factor as usize > broker_count) {
            return Stall::InvalidConfig
                .because(format!("replicationFactor is {factor}, but there are {broker_count} brokers"));
        }
        // The cluster's min.insync.replicas is not checked: Kafka caps it at each topic's replication factor.
        let Some(min_isr) = desired.get(MIN_ISR).and_then(|value| value.parse::<i32>().ok()) else { return Ok(()) };
        let existing = self.topic.and_then(|topic| topic.partitions.iter().map(|it| it.factor() as i32).min());
        let default = cluster.status.as_ref().and_then(|status| status.durability).map(|it| it.replication_factor);
        match declared.or(existing).or(default) {
            Some(factor) if min_isr > factor => {
                Stall::InvalidConfig.because(format!("{MIN_ISR} is {min_isr}, but the replication factor is {factor}"))
            }
            Some(_) => Ok(()),
            None => Wait::WaitingForCluster.because("the cluster has not reported its default replication factor"),
        }
    }

    /// Deleting a topic's owner must not put the spec of a forgotten duplicate into effect.
    fn check_takeover(&self, has_changes: bool) -> Result<(), Verdict> {
        let may_delete = self.resource.spec.deletion_policy == DeletionPolicy::Delete;
        if !self.is_duplicate || !(has_changes || may_delete || self.count_partitions_to_resize() > 0) {
            return Ok(());
        }
        Stall::NameConflict.because(format!(
            "topic {} belonged to another KafkaTopic, and this one could change or delete it: to take it over, edit \
             this resource's spec or create it again",
            self.resource.topic_name()
        ))
    }

    fn check_retention(
        &mut self,
        current: &Settings,
        desired: &Settings,
        cluster: &KafkaCluster,
        pools: &[NodePool],
        live: &Live,
    ) -> Result<(), Verdict> {
        self.changes_retention = retention::TOPIC_KEYS.iter().any(|key| current.get(*key) != desired.get(*key));
        if !self.changes_retention {
            return Ok(());
        }
        let Some(limits) = retention::diff_topic_limits(current, desired, &cluster.spec.config, pools, live)? else {
            return Ok(());
        };
        let (resource, name) = (self.resource, self.resource.topic_name());
        self.query = Some(limits.to_query(&name));
        retention::check_deletion(&[(name, limits)].into(), live, resource, "okt", get_conditions(resource))
    }

    fn count_partitions_to_resize(&self) -> usize {
        let Some((topic, factor)) = self.topic.zip(self.resource.spec.replication_factor) else { return 0 };
        // A partition that only moves has as many replicas going as coming.
        let has_factor = |it: &Partition| it.factor() == factor as usize && it.adding.len() == it.removing.len();
        topic.partitions.iter().filter(|partition| !has_factor(partition)).count()
    }

    /// Kafka did not carry out the change.
    pub fn record_failure(&mut self, verdict: Verdict) {
        self.finalizer &= !verdict.is_stall() || is_going(self.resource);
        (self.verdict, self.change) = (verdict, None);
    }

    /// The note of a Warning event, if the topic is not the one that the resource had adopted.
    pub fn describe_recreation(&self) -> Option<String> {
        let (old_id, topic) = (known_id(self.resource)?, self.topic?);
        let (name, new_id) = (self.resource.topic_name(), topic.id);
        (old_id != new_id).then(|| {
            format!("topic {name} was deleted and created again, without its records: id {old_id} is now {new_id}")
        })
    }

    pub fn status(&self, now: Timestamp) -> KafkaTopicStatus {
        let mut status = self.resource.status.clone().unwrap_or_default();
        let mut conditions = Conditions::new(&status.conditions, self.resource.metadata.generation, now, &self.verdict);
        if self.is_duplicate {
            conditions.push(DUPLICATE, true, "NameConflict", "the topic has or had another KafkaTopic as its owner");
            (status.topic_id, status.partitions, status.replication_factor) = (None, None, None);
        }
        (status.observed_generation, status.conditions) = (conditions.generation, conditions.all);
        if let Some(topic) = self.topic.filter(|_| self.is_adopted() || !self.verdict.is_stall()) {
            status.topic_id = Some(topic.id.to_string());
            status.partitions = Some(topic.partitions.len() as i32);
            status.replication_factor = topic.partitions.first().map(|partition| partition.factor() as i32);
        }
        status
    }
}

/// As Kafka stores them, so that another spelling is not taken for drift.
fn parse_settings(resource: &KafkaTopic) -> Result<Settings, Verdict> {
    let check = |(key, value): (&String, &String)| {
        if THROTTLED_REPLICAS.contains(&key.as_str()) {
            return Stall::InvalidConfig.because(format!("config must not set {key}, which follows from moves"));
        }
        let value = check_topic_setting(key, value).or_else(|error| Stall::InvalidConfig.because(error.to_string()))?;
        Ok((key.clone(), value))
    };
    resource.spec.config.iter().map(check).collect()
}

/// Resetting a setting that the manifest's author never saw, such as a long retention, could delete records.
fn check_adoption(edit: Option<&Edit>) -> Result<(), Verdict> {
    let dropped = edit.iter().flat_map(|edit| &edit.values).filter(|(_, value)| value.is_none());
    match list(dropped.map(|(key, _)| key)) {
        keys if keys.is_empty() => Ok(()),
        keys => {
            Stall::ChangeBlocked.because(format!("the topic exists with settings that config must name too: {keys}"))
        }
    }
}
