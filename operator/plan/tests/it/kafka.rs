//! A model of Kafka. It takes its time, and panics at a request that would harm it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_metadata::MetadataVersion;
use ottla_operator_plan::Request;
use ottla_operator_plan::live::{Broker, Live, Metadata, Partition, Quorum, Replica, Scope, Settings, Topic};
use ottla_operator_plan::retention::{RecordCount, RecordQuery};
use ottla_protocol::{Address, DirectoryId, TopicId};

pub(crate) struct Process {
    pub(crate) directory: DirectoryId,
    pub(crate) is_broker: bool,
    pub(crate) rack: Option<String>,
    pub(crate) advertised: String,
    /// Its properties file, as it was when it started.
    pub(crate) properties: Settings,
}

#[derive(Default)]
pub(crate) struct Kafka {
    pub(crate) running: BTreeMap<i32, Process>,
    pub(crate) voters: BTreeMap<i32, DirectoryId>,
    pub(crate) leader: i32,
    /// Those that are registered, with their racks.
    pub(crate) brokers: BTreeMap<i32, Option<String>>,
    pub(crate) partitions: Vec<Partition>,
    pub(crate) settings: BTreeMap<Scope, Settings>,
    /// Brokers whose replicas do not catch up.
    pub(crate) slow: BTreeSet<i32>,
    pub(crate) metadata_version: Option<MetadataVersion>,
    pub(crate) is_elr_disabled: bool,
    /// The age of each record, the same in every partition.
    pub(crate) record_ages_ms: Vec<u64>,
}

impl Kafka {
    fn votes(&self, id: i32) -> bool {
        self.running.get(&id).is_some_and(|process| self.voters.get(&id) == Some(&process.directory))
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.voters.keys().filter(|&&id| self.votes(id)).count() > self.voters.len() / 2
    }

    pub(crate) fn takes_writes(&self) -> bool {
        self.has_quorum() && self.partitions.iter().all(|partition| partition.isr.len() >= 2)
    }

    pub(crate) fn stop(&mut self, id: i32) {
        self.running.remove(&id);
        self.partitions.iter_mut().for_each(|partition| partition.isr.retain(|&other| other != id));
    }

    /// Each replica that is behind catches up if `lucky` says so.
    pub(crate) fn advance(&mut self, mut lucky: impl FnMut() -> bool) {
        if !self.votes(self.leader) {
            self.leader = self.voters.keys().copied().find(|&id| self.votes(id)).unwrap_or(-1);
        }
        let brokers = self.running.iter().filter(|(_, process)| process.is_broker);
        self.brokers.extend(brokers.map(|(&id, process)| (id, process.rack.clone())));
        for Partition { leader, replicas, isr, adding, removing, .. } in &mut self.partitions {
            for id in replicas.iter() {
                if !isr.contains(id) && self.running.contains_key(id) && !self.slow.contains(id) && lucky() {
                    isr.push(*id);
                }
            }
            if replicas.iter().all(|id| isr.contains(id) || removing.contains(id)) {
                replicas.retain(|id| !removing.contains(id));
                isr.retain(|id| !removing.contains(id));
                (*adding, *removing) = (Vec::new(), Vec::new());
            }
            *leader = replicas.iter().copied().find(|id| isr.contains(id));
        }
        let running_brokers = Vec::from_iter(self.running.iter().filter(|(_, it)| it.is_broker).map(|(id, _)| *id));
        running_brokers.into_iter().for_each(|id| self.enforce_retention(id));
    }

    /// Deletes what the settings on one broker delete. All records have the same key.
    fn enforce_retention(&mut self, broker: i32) {
        let get_topic_value = |key: &str| self.settings.get(&Scope::Topic("t".into()))?.get(key).cloned();
        let get_node_value = |key: &str| {
            let dynamic = [Scope::Node(broker), Scope::Cluster].map(|scope| self.settings.get(&scope));
            dynamic.into_iter().flatten().chain([&self.running[&broker].properties]).find_map(|it| it.get(key)).cloned()
        };
        let get_value = |key: &str| get_topic_value(key).or_else(|| get_node_value(&format!("log.{key}")));
        let parse = |value: String| value.parse::<i64>().unwrap();
        let hours = get_node_value("log.retention.hours").map_or(168, parse);
        let retention_ms = get_value("retention.ms").map_or(hours * 3_600_000, parse);
        let retention_bytes = get_value("retention.bytes").map_or(-1, parse);
        let policy = get_value("cleanup.policy").unwrap_or("delete".into());
        if policy.contains("delete") {
            self.record_ages_ms.retain(|&age| retention_ms < 0 || age <= retention_ms as u64);
        }
        let is_too_large = |partition: &Partition| (0..partition.bytes as i64).contains(&retention_bytes);
        if policy.contains("compact") || policy.contains("delete") && self.partitions.iter().any(is_too_large) {
            self.record_ages_ms.truncate(1);
        }
    }

    pub(crate) fn count_records(&self, queries: Vec<RecordQuery>) -> BTreeMap<RecordQuery, Vec<RecordCount>> {
        let results = queries.into_iter().map(|query| {
            let expired = self.record_ages_ms.iter().filter(|&&age| query.retention_ms.is_some_and(|max| age > max));
            let count = RecordCount { stored: self.record_ages_ms.len() as u64, expired: expired.count() as u64 };
            (query, vec![count; self.partitions.len()])
        });
        results.filter(|_| self.partitions.iter().all(|partition| partition.leader.is_some())).collect()
    }

    pub(crate) fn serve(&mut self, request: Request) {
        match request {
            Request::Configure(edits) => edits.into_iter().for_each(|edit| {
                let settings = self.settings.entry(edit.scope).or_default();
                for (key, value) in edit.values {
                    settings.remove(&key);
                    settings.extend(value.map(|value| (key, value)));
                }
            }),
            Request::Reassign { moves, resize } => {
                moves.into_iter().for_each(|step| self.reassign(step.index as usize, step.replicas, resize));
            }
            Request::AddVoter { id, directory, .. } => assert_eq!(self.voters.insert(id, directory), None),
            Request::RemoveVoter { id, directory } => assert_eq!(self.voters.remove(&id), Some(directory)),
            Request::UnregisterBroker(id) => {
                assert!(self.partitions.iter().all(|partition| !partition.replicas.contains(&id)));
                self.brokers.remove(&id);
            }
            Request::UnregisterController(id) => assert!(!self.voters.contains_key(&id)),
            Request::RaiseMetadataVersion(version) => self.metadata_version = Some(version),
            Request::EnableElr => self.is_elr_disabled = false,
        }
    }

    fn reassign(&mut self, index: usize, target: Option<Vec<i32>>, resize: bool) {
        let Partition { replicas, isr, adding, removing, .. } = &mut self.partitions[index];
        replicas.retain(|id| !adding.contains(id));
        isr.retain(|id| !adding.contains(id));
        let target = target.unwrap_or_else(|| replicas.clone());
        assert!(resize || target.len() == replicas.len());
        *adding = target.iter().copied().filter(|id| !replicas.contains(id)).collect();
        *removing = replicas.iter().copied().filter(|id| !target.contains(id)).collect();
        *replicas = [target, removing.clone()].concat();
        for &id in adding.iter() {
            let throttled = &self.settings[&Scope::Topic("t".into())]["follower.replication.throttled.replicas"];
            assert!(throttled.contains(&format!("{index}:{id}")));
            assert!(self.settings[&Scope::Node(id)].contains_key("follower.replication.throttled.rate"));
        }
    }

    pub(crate) fn report(&self, cluster_id: &str) -> Live {
        if !self.has_quorum() {
            return Live::unknown("no leader");
        }
        let address = |id: i32| Address::new(format!("node-{id}"), 1);
        let replica = |id, directory, is_up: bool| Replica { id, directory, lag: is_up.then_some(Duration::ZERO) };
        let observers = self.running.iter().filter(|(id, _)| !self.votes(**id));
        let quorum = Quorum {
            leader: self.leader,
            address: address(self.leader),
            voters: self.voters.iter().map(|(&id, &directory)| replica(id, directory, self.votes(id))).collect(),
            observers: observers.map(|(&id, process)| replica(id, process.directory, true)).collect(),
            controllers: self
                .running
                .iter()
                .filter(|(_, it)| !it.is_broker)
                .map(|(&id, _)| (id, address(id)))
                .collect(),
            metadata_version: self.metadata_version,
            has_elr: !self.is_elr_disabled,
        };
        let brokers = self.brokers.iter().map(|(&id, rack)| Broker {
            id,
            address: address(id),
            rack: rack.clone(),
            fenced: !self.running.contains_key(&id),
        });
        let topics = [("t".into(), Topic { id: TopicId::ZERO, partitions: self.partitions.clone() })].into();
        let metadata = Metadata { cluster_id: cluster_id.into(), brokers: brokers.collect(), topics, sized: true };
        let scopes = self.running.keys().copied().map(Scope::Node).chain([Scope::Cluster, Scope::Topic("t".into())]);
        let settings = scopes.map(|scope| (scope.clone(), self.settings.get(&scope).cloned().unwrap_or_default()));
        let started = self.running.iter().map(|(&id, process)| (id, process.properties.clone()));
        Live {
            quorum: Ok(quorum),
            metadata: Ok(metadata),
            settings: settings.collect(),
            started: started.collect(),
            record_counts: [].into(),
        }
    }
}
