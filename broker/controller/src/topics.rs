//! Creating topics, adding partitions to them and deleting them.

use std::collections::BTreeMap;
use std::fmt;

use ottla_metadata::records::{RemoveTopicRecord, TopicRecord};
use ottla_metadata::{Broker, ConfigResource, Configs, MetadataImage, Partition, Topic};
use ottla_protocol::{METADATA_TOPIC, NodeId, PartitionId, TopicId};
use ottla_settings::check_topic_setting;

use crate::configs::storable;
use crate::draft::Draft;
use crate::placement::{Placer, check_replicas, directory_on};
use crate::rejection::repeated;
use crate::tally::{Loads, metric_name};
use crate::{Controller, Decision, Rejection};

/// Kafka's limit too. It keeps a request to one batch, which commits whole or not at all.
pub const PARTITIONS_PER_REQUEST_MAX: usize = 10_000;
/// Every node keeps all partitions in memory, and a snapshot of this many is still far below the 2 GiB that one may have.
pub(crate) const PARTITIONS_MAX: usize = 2_000_000;
/// Leaves room for the partition's index in a directory name of 255 bytes.
const NAME_BYTES_MAX: usize = 249;

#[derive(Clone, Debug, Default)]
pub struct NewTopic {
    pub name: String,
    /// None for the default, or with an assignment.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    /// Each partition's index and replicas. Empty leaves that to the controller.
    pub assignment: Vec<(i32, Vec<NodeId>)>,
    pub configs: Vec<(String, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Created {
    pub id: TopicId,
    pub partitions: usize,
    pub replication_factor: usize,
    pub configs: Configs,
}

#[derive(Clone, Debug)]
pub struct Growth {
    pub topic: String,
    /// The new total.
    pub partitions: i32,
    /// The replicas of each new partition.
    pub assignment: Option<Vec<Vec<NodeId>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(String),
    Id(TopicId),
}

impl fmt::Display for TopicRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "topic '{name}'"),
            Self::Id(id) => write!(f, "topic {id}"),
        }
    }
}

/// A topic's name becomes part of a directory's, on every broker.
pub fn check_topic_name(name: &str) -> Result<(), Rejection> {
    let why = if matches!(name, "" | "." | "..") {
        "it must be more than nothing, '.' or '..'".to_owned()
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        "use only ASCII letters, digits, '.', '_' and '-'".to_owned()
    } else if name.len() > NAME_BYTES_MAX {
        format!("it is longer than {NAME_BYTES_MAX} characters")
    } else {
        return Ok(());
    };
    Err(Rejection::TopicName { name: name.to_owned(), why })
}

/// The state of one request that makes partitions.
struct Builder<'a> {
    controller: &'a Controller,
    draft: Draft<'a>,
    placer: Placer<'a>,
    random: fastrand::Rng,
    partitions_left: usize,
    /// The topics that this request has made, by [`metric_name`].
    names: BTreeMap<String, &'a str>,
}

impl Controller {
    /// The reply has each topic's outcome, in order.
    pub fn create_topics(&mut self, topics: &[NewTopic]) -> Decision<Vec<Result<Created, Rejection>>> {
        self.build(topics, |topic| &topic.name, Builder::create)
    }

    /// The reply has each topic's outcome, in order.
    pub fn create_partitions(&mut self, growths: &[Growth]) -> Decision<Vec<Result<(), Rejection>>> {
        self.build(growths, |growth| &growth.topic, Builder::grow)
    }

    /// The reply has each topic that is gone, in order.
    pub fn delete_topics(&self, topics: &[TopicRef]) -> Decision<Vec<Result<Topic, Rejection>>> {
        let find = |topic: &TopicRef| match topic {
            _ if !self.settings.controller.delete_topics => Err(Rejection::DeletionDisabled),
            TopicRef::Name(name) => self.image.topic_named(name).ok_or_else(|| Rejection::UnknownTopic(name.clone())),
            TopicRef::Id(id) => self.image.topic(*id).ok_or(Rejection::UnknownTopicId(*id)),
        };
        let twice = repeated(topics.iter().flat_map(find).map(|topic| topic.id));
        let mut draft = self.draft();
        let outcomes = topics.iter().map(|named| {
            let topic = find(named)?;
            if twice.contains(&topic.id) {
                return Err(Rejection::Repeated(named.to_string()));
            }
            draft.push(RemoveTopicRecord { topic_id: topic.id });
            Ok(topic.clone())
        });
        let outcomes = outcomes.collect();
        draft.divisible(outcomes)
    }

    fn build<'a, R, T>(
        &'a mut self,
        requests: &'a [R],
        name: impl Fn(&R) -> &String,
        build: impl Fn(&mut Builder<'a>, &'a R) -> Result<T, Rejection>,
    ) -> Decision<Vec<Result<T, Rejection>>> {
        let mut random = self.random.fork();
        let mut builder = Builder {
            controller: self,
            draft: self.draft(),
            placer: Placer::new(&self.image, self.tally.loads.clone(), random.fork()),
            random,
            partitions_left: PARTITIONS_PER_REQUEST_MAX,
            names: BTreeMap::new(),
        };
        let twice = repeated(requests.iter().map(&name));
        let outcomes = requests.iter().map(|request| match name(request) {
            name if twice.contains(name) => Err(Rejection::Repeated(format!("topic '{name}'"))),
            _ => build(&mut builder, request),
        });
        let outcomes = outcomes.collect();
        builder.draft.atomic(outcomes)
    }
}

impl<'a> Builder<'a> {
    fn create(&mut self, topic: &'a NewTopic) -> Result<Created, Rejection> {
        self.check_name(&topic.name)?;
        let configs = checked_configs(&topic.configs)?;
        let assignment = if topic.assignment.is_empty() { self.place(topic)? } else { self.assigned(topic)? };
        let id = TopicId::from_random(self.random.u128(..));
        self.names.insert(metric_name(&topic.name), &topic.name);
        self.draft.push(TopicRecord { name: topic.name.clone(), topic_id: id });
        self.draft.replace_configs(&ConfigResource::topic(&topic.name), &configs);
        let created = Created { id, partitions: assignment.len(), replication_factor: assignment[0].len(), configs };
        self.add_partitions(id, 0, assignment);
        Ok(created)
    }

    fn grow(&mut self, growth: &'a Growth) -> Result<(), Rejection> {
        let image = &self.controller.image;
        let topic = image.topic_named(&growth.topic).ok_or_else(|| Rejection::UnknownTopic(growth.topic.clone()))?;
        if growth.partitions <= topic.partition_count {
            return Err(Rejection::NoGrowth { has: topic.partition_count, wanted: growth.partitions });
        }
        let count = self.affordable((growth.partitions - topic.partition_count) as usize)?;
        let first = image.partitions_of(topic.id).next();
        let factor =
            first.map_or(1, |(_, first)| first.replicas.len().saturating_sub(first.adding_replicas.len()).max(1));
        let assignment = match &growth.assignment {
            Some(given) if given.len() != count => {
                return Err(Rejection::Assignment(format!("it has {} partitions, and {count} are added", given.len())));
            }
            Some(given) => check_assignment(image, given, factor).map(|()| given.clone())?,
            None => {
                let mut loads = Loads::default();
                image.partitions_of(topic.id).for_each(|(_, partition)| loads.add(&partition.replicas, 1));
                self.placer.place(count, factor, loads)?
            }
        };
        self.add_partitions(topic.id, topic.partition_count, assignment);
        Ok(())
    }

    fn check_name(&self, name: &str) -> Result<(), Rejection> {
        check_topic_name(name)?;
        if name == METADATA_TOPIC {
            return Err(Rejection::Malformed("That name belongs to the metadata log."));
        } else if self.draft.image.topic_named(name).is_some() {
            return Err(Rejection::TopicExists(name.to_owned()));
        }
        let key = metric_name(name);
        match self.controller.tally.names.get(&key).map(|other| &**other).or(self.names.get(&key).copied()) {
            Some(other) => {
                let why = format!("it differs from topic '{other}' only in '.' and '_', which metrics write alike");
                Err(Rejection::TopicName { name: name.to_owned(), why })
            }
            None => Ok(()),
        }
    }

    fn affordable(&self, partitions: usize) -> Result<usize, Rejection> {
        if partitions > self.partitions_left {
            Err(Rejection::TooManyPartitions)
        } else if self.draft.image.partitions().len() + partitions > PARTITIONS_MAX {
            Err(Rejection::ClusterFull)
        } else {
            Ok(partitions)
        }
    }

    fn place(&mut self, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, Rejection> {
        let defaults = &self.controller.settings.controller;
        match (
            topic.partitions.unwrap_or(defaults.default_partitions),
            topic.replication_factor.unwrap_or(defaults.default_replication_factor),
        ) {
            (_, factor @ ..=0) => Err(Rejection::ReplicationFactor(factor)),
            (count @ ..=0, _) => Err(Rejection::PartitionCount(count)),
            (count, factor) => self.placer.place(self.affordable(count as usize)?, factor as usize, Loads::default()),
        }
    }

    fn assigned(&self, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, Rejection> {
        if topic.partitions.is_some() || topic.replication_factor.is_some() {
            return Err(Rejection::Malformed(
                "Give an assignment, or a partition count and replication factor; not both.",
            ));
        }
        self.affordable(topic.assignment.len())?;
        let mut assignment = topic.assignment.clone();
        assignment.sort();
        if !assignment.iter().zip(0..).all(|((index, _), expected)| *index == expected) {
            return Err(Rejection::Assignment("partitions must be numbered from 0, each once and without gaps".into()));
        }
        let assignment: Vec<_> = assignment.into_iter().map(|(_, replicas)| replicas).collect();
        check_assignment(&self.controller.image, &assignment, assignment[0].len())?;
        Ok(assignment)
    }

    fn add_partitions(&mut self, topic: TopicId, first_index: i32, assignment: Vec<Vec<NodeId>>) {
        self.partitions_left -= assignment.len();
        let broker = |id: &NodeId| self.controller.image.broker(*id).expect("replicas are on registered brokers");
        for (index, replicas) in (first_index..).zip(assignment) {
            let isr: Vec<_> = replicas.iter().copied().filter(|id| broker(id).is_active()).collect();
            let directories = replicas.iter().map(|&id| directory_on(&self.controller.image, id));
            let (leader, directories) = (isr.first().copied(), directories.collect());
            let partition = Partition { replicas, directories, isr, leader, ..Default::default() };
            self.draft.push(partition.to_record(PartitionId { topic, index }));
        }
    }
}

fn check_assignment(image: &MetadataImage, assignment: &[Vec<NodeId>], factor: usize) -> Result<(), Rejection> {
    for replicas in assignment {
        check_replicas(image, replicas, &[])?;
        let problem = if replicas.len() != factor {
            format!("one partition has {} replicas, and another {factor}", replicas.len())
        } else if !replicas.iter().any(|&id| image.broker(id).is_some_and(Broker::is_active)) {
            "a partition has no replica on a running broker".to_owned()
        } else {
            continue;
        };
        return Err(Rejection::Assignment(problem));
    }
    Ok(())
}

fn checked_configs(given: &[(String, Option<String>)]) -> Result<Configs, Rejection> {
    let checked = given.iter().map(|(key, value)| match value {
        Some(value) => Ok((key.clone(), storable(key, check_topic_setting(key, value)?)?)),
        None => Err(Rejection::Config { key: key.clone(), problem: "a value is needed" }),
    });
    checked.collect()
}
