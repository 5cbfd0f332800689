//! A cluster whose brokers do as a script says, around the controller that ships.

mod elections;
mod operations;
mod random;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use expect_test::Expect;
use ottla_metadata::records::Endpoint;
use ottla_metadata::{Bootstrap, Broker, ConfigResource, MetadataVersion, Partition, features};
use ottla_protocol::{BrokerEpoch, DirectoryId, IncarnationId, NodeId, PartitionId, TopicPartition};

use crate::*;

const HEARTBEAT: Duration = Duration::from_millis(500);

struct Cluster {
    controller: Controller,
    /// What a standby builds from the bytes in the log.
    standby: MetadataImage,
    now: Instant,
    /// The brokers that send heartbeats.
    running: BTreeSet<NodeId>,
    /// Those that have stopped applying metadata, and where.
    stalled: BTreeMap<NodeId, Offset>,
    random: fastrand::Rng,
}

fn nodes(list: &str) -> Vec<NodeId> {
    list.split(',').filter(|id| !id.is_empty()).map(|id| NodeId(id.parse().unwrap())).collect()
}

fn list(nodes: &[NodeId]) -> String {
    nodes.iter().map(NodeId::to_string).collect::<Vec<_>>().join(",")
}

impl Cluster {
    /// `options` holds node settings, and `elr=0` for a cluster without eligible leader replicas.
    fn new(options: &str) -> Self {
        let base = "node.id=0 process.roles=controller listeners=C://:1 controller.listener.names=C";
        let pairs = base.split(' ').chain(options.split(' ')).filter_map(|pair| pair.split_once('='));
        let settings = Arc::new(NodeSettings::from_pairs(pairs).unwrap().0);
        let now = Instant::now();
        let mut cluster = Self {
            controller: Controller::new(settings, MetadataImage::default(), now, 1),
            standby: MetadataImage::default(),
            now,
            running: BTreeSet::new(),
            stalled: BTreeMap::new(),
            random: fastrand::Rng::with_seed(1),
        };
        let bootstrap = Bootstrap::new(options.contains("elr=0").then_some("3.9"), &[]).unwrap();
        cluster.commit(cluster.controller.activate(&bootstrap.records));
        cluster
    }

    fn commit<T>(&mut self, decision: Decision<T>) -> T {
        for record in &decision.records {
            let bytes = record.encode(self.standby.metadata_version().unwrap_or(MetadataVersion::MAX));
            self.standby.replay(&MetadataRecord::decode(&bytes).unwrap()).unwrap();
            self.standby.advance_to(self.standby.end_offset() + 1);
        }
        if !decision.records.is_empty() {
            self.controller.replay(&decision.records, self.standby.end_offset(), self.now);
        }
        assert_eq!(self.controller.image(), &self.standby);
        decision.reply
    }

    fn epoch(&self, broker: NodeId) -> BrokerEpoch {
        self.standby.broker(broker).unwrap().epoch
    }

    /// The first partition of topic `t`, which the scripts are about.
    fn partition(&self) -> Option<(PartitionId, Arc<Partition>)> {
        self.standby.partition_named("t", 0).map(|(id, partition)| (id, partition.clone()))
    }

    /// A new process, `how` being any of `unclean`, `blank`, `lost`, `java`, `old`, `copy` and `rack=NAME`.
    fn register(&mut self, id: NodeId, how: &[&str]) -> Result<(), Rejection> {
        let old = self.standby.broker(id);
        let disk =
            if how.contains(&"copy") { self.standby.brokers().next() } else { old.filter(|_| !how.contains(&"blank")) };
        let mut broker = Broker {
            id,
            incarnation: IncarnationId::from_random(self.random.u128(..)),
            endpoints: vec![Endpoint::default()],
            features: features::supported_ranges().collect(),
            rack: how.iter().find_map(|word| word.strip_prefix("rack=")).map(str::to_owned),
            log_dirs: disk.map_or(vec![DirectoryId::from_random(self.random.u128(..))], |old| old.log_dirs.clone()),
            ..Default::default()
        };
        broker.features[0].min = if how.contains(&"java") { 7 } else { broker.features[0].min };
        broker.features[0].max -= i16::from(how.contains(&"old"));
        let previous_epoch = old.map(|old| old.epoch).filter(|_| !how.contains(&"unclean"));
        let decision = self.controller.register_broker(Registration { broker, previous_epoch }, 1, self.now)?;
        let epoch = self.commit(decision);
        // As a broker does before it asks to serve.
        let directory = self.standby.broker(id).unwrap().log_dirs[0];
        let held = self.standby.partitions().filter(|(_, partition)| partition.replicas.contains(&id));
        let directory = if how.contains(&"lost") { DirectoryId::LOST } else { directory };
        let assignments: Vec<_> = held.map(|(partition, _)| (partition, directory)).collect();
        self.commit(self.controller.assign_directories(id, epoch, &assignments)?);
        Ok(())
    }

    fn heartbeat(&mut self, broker: NodeId, want_shutdown: bool) -> Result<HeartbeatReply, Rejection> {
        let metadata_offset = Some(*self.stalled.get(&broker).unwrap_or(&self.standby.end_offset()) + -1);
        let heartbeat =
            Heartbeat { broker, epoch: self.epoch(broker), metadata_offset, want_shutdown, ..Default::default() };
        let decision = self.controller.heartbeat(&heartbeat, self.now)?;
        Ok(self.commit(decision))
    }

    fn tick(&mut self) {
        let decision = self.controller.tick(self.now);
        self.commit(decision);
    }

    /// The leader proposes an ISR, `fault` being one of its beliefs that is wrong.
    fn propose(&mut self, isr: &[NodeId], fault: &str) -> Result<(), Rejection> {
        let (id, partition) = self.partition().unwrap();
        let leader = partition.leader.unwrap();
        let isr = isr.iter().map(|&id| (id, Some(BrokerEpoch(self.epoch(id).0 - i64::from(fault == "old-follower")))));
        let (leader_epoch, partition_epoch) = (partition.leader_epoch, partition.partition_epoch);
        let mut change =
            IsrChange { partition: id, leader_epoch, partition_epoch, isr: isr.collect(), recovering: false };
        change.leader_epoch.0 -= i32::from(fault == "old-leader-epoch");
        change.partition_epoch.0 +=
            i32::from(fault == "new-partition-epoch") - i32::from(fault == "old-partition-epoch");
        let epoch = BrokerEpoch(self.epoch(leader).0 - i64::from(fault == "old-leader"));
        let decision = self.controller.alter_partitions(leader, epoch, &[change])?;
        self.commit(decision).remove(0).map(drop)
    }

    /// Each edit is `KEY=VALUE`, `KEY+=ITEMS`, `KEY-=ITEMS`, or `KEY` to delete it.
    fn configure(&mut self, resource: &str, edits: &[&str], replace: bool) -> Result<String, Rejection> {
        let resource = match resource {
            "cluster" => ConfigResource::cluster(),
            name => name.parse().map_or(ConfigResource::topic(name), |id| ConfigResource::broker(NodeId(id))),
        };
        let edits = edits.iter().map(|edit| match edit.split_once('=') {
            Some((key, items)) if key.ends_with('+') => (key.replace('+', ""), Edit::Append(items.into())),
            Some((key, items)) if key.ends_with('-') => (key.replace('-', ""), Edit::Subtract(items.into())),
            Some((key, value)) => (key.into(), Edit::Set(value.into())),
            None => (edit.to_string(), Edit::Delete),
        });
        let change = ConfigChange { resource: resource.clone(), edits: edits.collect(), replace };
        self.commit(self.controller.alter_configs(&[change])).remove(0)?;
        Ok(format!("{:?}", self.standby.configs(&resource)))
    }

    /// `shape` is `PARTITIONSxREPLICAS`, `default`, or each partition's replicas with `/` between them.
    fn create(&mut self, names: &str, shape: &str, configs: &[&str]) -> Result<(), Rejection> {
        let configs = configs.iter().flat_map(|pair| pair.split_once('=')).map(|(k, v)| (k.into(), Some(v.into())));
        let mut topic = NewTopic { configs: configs.collect(), ..Default::default() };
        match shape.split_once('x') {
            Some((count, factor)) => {
                (topic.partitions, topic.replication_factor) = (count.parse().ok(), factor.parse().ok())
            }
            None if shape == "default" => {}
            None => topic.assignment = (0..).zip(shape.split('/').map(nodes)).collect(),
        }
        let topics: Vec<_> = names.split(',').map(|name| NewTopic { name: name.into(), ..topic.clone() }).collect();
        let decision = self.controller.create_topics(&topics);
        self.commit(decision).pop().unwrap().map(drop)
    }

    fn reassign(&mut self, target: Option<Vec<NodeId>>, may_change_factor: bool) -> Result<(), Rejection> {
        let reassignment = Reassignment { partition: TopicPartition::new("t", 0), target, may_change_factor };
        self.commit(self.controller.reassign(&[reassignment])).remove(0)
    }

    /// Carries out one command, and returns what it has to say.
    fn run(&mut self, command: &str) -> Result<String, Rejection> {
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["start", brokers, ref how @ ..] => {
                for broker in nodes(brokers) {
                    self.register(broker, how)?;
                    self.running.insert(broker);
                    self.heartbeat(broker, false)?;
                }
            }
            ["kill", brokers] => {
                let refused: Vec<_> = nodes(brokers).into_iter().map(|id| (id, self.epoch(id))).collect();
                self.running.retain(|id| !nodes(brokers).contains(id));
                self.commit(self.controller.refused_connections(&refused));
            }
            ["mute", brokers] => self.running.retain(|id| !nodes(brokers).contains(id)),
            ["unmute", brokers] => self.running.extend(nodes(brokers)),
            ["stall", broker] => drop(self.stalled.insert(nodes(broker)[0], self.standby.end_offset())),
            ["resume"] => self.stalled.clear(),
            ["stop", broker] => {
                self.running.remove(&nodes(broker)[0]);
                return Ok(if self.heartbeat(nodes(broker)[0], true)?.should_shut_down { "go" } else { "wait" }.into());
            }
            ["wait", millis] => {
                let until = self.now + Duration::from_millis(millis.parse().unwrap());
                while self.now < until {
                    self.now += HEARTBEAT;
                    for broker in self.running.clone() {
                        self.heartbeat(broker, false)?;
                        self.tick();
                    }
                    self.tick();
                }
            }
            ["freeze", millis] => self.now += Duration::from_millis(millis.parse().unwrap()),
            ["failover"] => {
                let settings = self.controller.settings.clone();
                self.controller = Controller::new(settings, self.standby.clone(), self.now, self.random.u64(..));
                self.commit(self.controller.activate(&[]));
            }
            ["report", broker, state] => {
                let (broker, (id, _)) = (nodes(broker)[0], self.partition().unwrap());
                let online = self.standby.broker(broker).unwrap().log_dirs[0];
                let assignment = [(id, if state == "lost" { DirectoryId::LOST } else { online })];
                self.commit(self.controller.assign_directories(broker, self.epoch(broker), &assignment)?).remove(0)?;
            }
            ["nominate", sender, nominee] => {
                let (sender, (id, partition)) = (nodes(sender)[0], self.partition().unwrap());
                let (leader_epoch, partition_epoch) = (partition.leader_epoch, partition.partition_epoch);
                let isr = vec![(nodes(nominee)[0], None)];
                let change = IsrChange { partition: id, leader_epoch, partition_epoch, isr, recovering: true };
                self.commit(self.controller.alter_partitions(sender, self.epoch(sender), &[change])?).remove(0)?;
            }
            ["isr", isr] => self.propose(&nodes(isr), "")?,
            ["isr", isr, fault] => self.propose(&nodes(isr), fault)?,
            ["set", resource, ref edits @ ..] => return self.configure(resource, edits, false),
            ["replace", resource, ref edits @ ..] => return self.configure(resource, edits, true),
            ["create", names, shape, ref configs @ ..] => self.create(names, shape, configs)?,
            ["grow", topic, count, ref assignment @ ..] => {
                let assignment = assignment.first().map(|given| given.split('/').map(nodes).collect());
                let growth = Growth { topic: topic.into(), partitions: count.parse().unwrap(), assignment };
                let decision = self.controller.create_partitions(&[growth]);
                self.commit(decision).remove(0)?;
            }
            ["delete", names] => {
                let topics: Vec<_> = names.split(',').map(|name| TopicRef::Name(name.into())).collect();
                self.commit(self.controller.delete_topics(&topics)).remove(0)?;
            }
            ["move" | "move-only", target] => self.reassign(Some(nodes(target)), !command.contains("only"))?,
            ["cancel"] => self.reassign(None, true)?,
            ["elect", kind] => {
                let election = if kind == "unclean" { Election::Unclean } else { Election::Preferred };
                self.commit(self.controller.elect_leaders(election, &[TopicPartition::new("t", 0)])).remove(0)?;
            }
            ["unregister", broker] => {
                self.running.remove(&nodes(broker)[0]);
                self.commit(self.controller.unregister_broker(nodes(broker)[0])?);
            }
            [direction @ ("upgrade" | "downgrade"), ref levels @ ..] => {
                let updates =
                    levels.iter().flat_map(|pair| pair.split_once('=')).map(|(feature, level)| FeatureUpdate {
                        feature: feature.replace("elr", features::ELR_VERSION),
                        level: level.parse().unwrap(),
                        downgrade: direction == "downgrade",
                    });
                let quorum = QuorumFacts { kraft_version: 1, voters: nodes("0") };
                self.commit(self.controller.update_features(&updates.collect::<Vec<_>>(), &quorum)?);
            }
            ["load"] => {
                let loads = self.standby.brokers().map(|broker| self.controller.tally.loads.of(broker.id));
                return Ok(loads
                    .map(|load| format!("{}/{}", load.leaders, load.replicas))
                    .collect::<Vec<_>>()
                    .join(" "));
            }
            _ => panic!("unknown command {command:?}"),
        }
        Ok(String::new())
    }

    fn state(&self) -> String {
        let Some((_, partition)) = self.partition() else { return String::new() };
        let leader = partition.leader.map_or("none".into(), |leader| leader.to_string());
        let mut state = format!("leader={leader} epoch={} isr={}", partition.leader_epoch, list(&partition.isr));
        let Partition { elr, last_known_elr, adding_replicas, removing_replicas, .. } = &*partition;
        for (name, nodes) in
            [("elr", elr), ("last", last_known_elr), ("adding", adding_replicas), ("removing", removing_replicas)]
        {
            if !nodes.is_empty() {
                write!(state, " {name}={}", list(nodes)).unwrap();
            }
        }
        state + if partition.recovering { " recovering" } else { "" }
    }
}

/// Runs a script, and shows each command with its answer and with partition `t-0` if that has changed.
fn check(options: &str, script: &str, expected: Expect) {
    let (mut cluster, mut transcript) = (Cluster::new(options), String::new());
    for command in script.split(';').map(str::trim) {
        let before = cluster.state();
        let answer = cluster.run(command).unwrap_or_else(|error| format!("{:?}: {error}", error.code()));
        let state = Some(cluster.state()).filter(|state| *state != before).unwrap_or_default();
        writeln!(transcript, "{}", format!("{command:<24} {}", format!("{answer} {state}").trim()).trim_end()).unwrap();
    }
    expected.assert_eq(&transcript);
}
