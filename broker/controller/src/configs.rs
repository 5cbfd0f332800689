//! Changing the settings of topics, brokers and groups.

use ottla_metadata::records::{ConfigRecord, PartitionChangeRecord};
use ottla_metadata::{ConfigResource, Configs};
use ottla_protocol::{NodeId, PartitionId};
use ottla_settings::Definition;

use crate::draft::Draft;
use crate::election::Intent;
use crate::rejection::repeated;
use crate::{Controller, Decision, Rejection};

/// The longest string that any node reads from a record.
pub(crate) const TEXT_BYTES_MAX: usize = i16::MAX as usize;
const MIN_ISR: &str = "min.insync.replicas";
const CORDON: &str = "cordoned.log.dirs";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds items to a list.
    Append(String),
    /// Takes items from a list.
    Subtract(String),
}

#[derive(Clone, Debug)]
pub struct ConfigChange {
    pub resource: ConfigResource,
    pub edits: Vec<(String, Edit)>,
    /// Whether the settings that are not named are deleted, as AlterConfigs has it.
    pub replace: bool,
}

impl Controller {
    /// Each resource changes whole or not at all. The reply has their outcomes, in order.
    pub fn alter_configs(&self, changes: &[ConfigChange]) -> Decision<Vec<Result<(), Rejection>>> {
        let twice = repeated(changes.iter().map(|change| &change.resource));
        let mut draft = self.draft();
        let outcomes = changes.iter().map(|change| {
            if twice.contains(&change.resource) {
                return Err(Rejection::Repeated(format!("resource '{}'", change.resource.name)));
            }
            draft.alter_configs(change)
        });
        let outcomes = outcomes.collect();
        draft.atomic(outcomes)
    }
}

impl Draft<'_> {
    /// The ELR is sound only if leaders and the controller agree on the minimum, so no file may decide it (KIP-966).
    pub(crate) fn pin_min_isr(&mut self) {
        let cluster = ConfigResource::cluster();
        let image = self.image.clone();
        let of_one_broker =
            image.configured().filter(|resource| resource.kind == cluster.kind && **resource != cluster);
        for broker in of_one_broker.filter(|broker| image.configs(broker).contains_key(MIN_ISR)) {
            self.set_config(broker, MIN_ISR, None);
        }
        if !image.configs(&cluster).contains_key(MIN_ISR) {
            let from_file = self.settings.min_insync_replicas(&self.image, "");
            self.set_config(&cluster, MIN_ISR, Some(&from_file.to_string()));
        }
    }

    pub(crate) fn replace_configs(&mut self, resource: &ConfigResource, new: &Configs) {
        let old = self.image.configs(resource).clone();
        for key in old.keys().filter(|key| !new.contains_key(*key)).chain(new.keys()) {
            if old.get(key) != new.get(key) {
                self.set_config(resource, key, new.get(key));
            }
        }
    }

    fn set_config(&mut self, resource: &ConfigResource, key: &str, value: Option<&String>) {
        let (resource_type, resource_name) = (resource.kind, resource.name.clone());
        self.push(ConfigRecord { resource_type, resource_name, name: key.to_owned(), value: value.cloned() });
    }

    fn alter_configs(&mut self, change: &ConfigChange) -> Result<(), Rejection> {
        let resource = &change.resource;
        self.check_resource(resource)?;
        if let Some(key) = repeated(change.edits.iter().map(|(key, _)| key)).first() {
            return Err(Rejection::Repeated(format!("setting {key}")));
        }
        let old = self.image.configs(resource).clone();
        let pinned = self.image.elr_enabled() && resource.kind == ConfigResource::BROKER;
        let mut new = old.clone();
        new.retain(|key, _| !change.replace || (pinned && key == MIN_ISR));
        for (key, edit) in &change.edits {
            let value = edited(resource, key, old.get(key), edit).map_err(|rejection| match rejection {
                Rejection::Setting(error) if resource.kind == ConfigResource::BROKER => Rejection::BrokerSetting(error),
                other => other,
            });
            match value? {
                Some(value) => new.insert(key.clone(), value),
                None => new.remove(key),
            };
        }
        let changed = |key| old.get(key) != new.get(key);
        if pinned && changed(MIN_ISR) && new.contains_key(MIN_ISR) != resource.name.is_empty() {
            let problem = "with eligible leader replicas it has one value for all brokers, which cannot be deleted";
            return Err(Rejection::Config { key: MIN_ISR.to_owned(), problem });
        }
        if *resource == ConfigResource::cluster() && new.contains_key(CORDON) {
            return Err(Rejection::Malformed("cordoned.log.dirs is set for one broker at a time."));
        }
        if resource.kind == ConfigResource::GROUP {
            self.settings.groups.consumer.check(&new)?;
        }
        self.replace_configs(resource, &new);
        if changed(MIN_ISR) {
            self.clear_elr(self.governed_by(resource));
        }
        if changed(UNCLEAN_ELECTION) {
            self.elect(self.governed_by(resource), &Intent::default());
        }
        Ok(())
    }

    fn check_resource(&self, ConfigResource { kind, name }: &ConfigResource) -> Result<(), Rejection> {
        match *kind {
            ConfigResource::TOPIC if self.image.topic_named(name).is_none() => {
                Err(Rejection::UnknownTopic(name.clone()))
            }
            ConfigResource::BROKER if !name.is_empty() => {
                let id = name.parse().ok().map(NodeId).filter(|id| id.to_string() == *name);
                let id = id.ok_or(Rejection::Malformed("A broker is named by its id, and all brokers by nothing."))?;
                let known = self.image.broker(id).is_some() || self.image.controller(id).is_some();
                if known { Ok(()) } else { Err(Rejection::UnknownBroker(id)) }
            }
            ConfigResource::GROUP if !(1..=TEXT_BYTES_MAX).contains(&name.len()) => {
                Err(Rejection::Malformed("A group is named by its id."))
            }
            ConfigResource::TOPIC | ConfigResource::BROKER | ConfigResource::GROUP => Ok(()),
            _ => Err(Rejection::Malformed("Only topics, brokers and groups have settings that can be changed.")),
        }
    }

    /// The partitions that a resource's settings bear on.
    fn governed_by(&self, resource: &ConfigResource) -> Vec<PartitionId> {
        match self.image.topic_named(&resource.name).filter(|_| resource.kind == ConfigResource::TOPIC) {
            Some(topic) => self.image.partitions_of(topic.id).map(|(id, _)| id).collect(),
            None => self.image.partitions().map(|(id, _)| id).collect(),
        }
    }

    /// Under another minimum a leader may commit without the ELR. Where nobody leads nothing commits, so it stays.
    fn clear_elr(&mut self, partitions: Vec<PartitionId>) {
        for id in partitions {
            if self.image.partition(id).is_some_and(|partition| partition.leader.is_some() && !partition.elr.is_empty())
            {
                let (index, topic_id, eligible_leader_replicas) = (id.index, id.topic, Some(Vec::new()));
                self.push(PartitionChangeRecord { index, topic_id, eligible_leader_replicas, ..Default::default() });
            }
        }
    }
}

/// The value to store.
fn edited(
    resource: &ConfigResource,
    key: &str,
    old: Option<&String>,
    edit: &Edit,
) -> Result<Option<String>, Rejection> {
    let define = || match resource.kind {
        ConfigResource::TOPIC => Definition::topic(key),
        ConfigResource::GROUP => Definition::group(key),
        _ => Definition::dynamic(key),
    };
    let check = |value: &str| define()?.check(value);
    let list = || {
        let definition = define()?;
        if !definition.kind.is_list() {
            return Err(Rejection::Config {
                key: key.to_owned(),
                problem: "only a list can be added to or taken from",
            });
        }
        Ok(old.map(String::as_str).or(definition.default.as_deref()).unwrap_or_default())
    };
    let value = match edit {
        // Any key can be deleted: a Java controller may have stored one that we would not take.
        Edit::Delete => return Ok(None),
        Edit::Set(value) => check(value)?,
        Edit::Append(items) => check(&format!("{},{items}", list()?))?,
        Edit::Subtract(items) => {
            let kept =
                list()?.split(',').filter(|old| !items.split(',').any(|item| item.trim().eq_ignore_ascii_case(old)));
            check(&kept.collect::<Vec<_>>().join(","))?
        }
    };
    storable(key, value).map(Some)
}

pub(crate) fn storable(key: &str, value: String) -> Result<String, Rejection> {
    if value.len() > TEXT_BYTES_MAX {
        return Err(Rejection::Config { key: key.to_owned(), problem: "a value holds at most 32767 bytes" });
    }
    Ok(value)
}
