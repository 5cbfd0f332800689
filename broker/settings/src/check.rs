//! Judges one key and its value.

use std::fmt;

use crate::definition::{Definition, Effect};
use crate::foreign::{self, Verdict};
use crate::group::GROUP;
use crate::security::for_listener;
use crate::{node_table, topic_table};

/// Longer than any known name. Comparing names takes quadratic time, so a longer one gets no suggestion.
const NAME_BYTES_MAX: usize = 100;
const SECRET_BYTES_MIN: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error("not a properties file: {0}")]
    Syntax(String),
    #[error("{0} must be set")]
    Missing(&'static str),
    #[error("invalid value {value:?} for {key}: expected {expected}")]
    Invalid { key: String, value: String, expected: String },
    #[error("{key} asks for {what}, which Ottla does not have")]
    Lacking { key: String, what: String },
    #[error("{key}: cannot fill in ${{{variable}}}: {cause}")]
    Unresolved { key: String, variable: String, cause: String },
    #[error("{key}: {problem}")]
    Conflict { key: &'static str, problem: String },
    #[error("unknown setting {key}{}", Suggestion(*nearest))]
    Unknown { key: String, nearest: Option<&'static str> },
    #[error("{0} cannot be changed while the cluster runs: set it in the node's properties file")]
    Static(String),
}

/// A setting that is accepted, but that whoever set it should hear about.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    #[error("{key} has no effect: {why}")]
    NoEffect { key: String, why: &'static str },
    #[error("unknown setting {key} is ignored{}", Suggestion(*nearest))]
    Unknown { key: String, nearest: Option<&'static str> },
}

struct Suggestion(Option<&'static str>);

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |nearest| write!(f, "; the nearest known one is {nearest}"))
    }
}

fn nearest(key: &str, names: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    let key = (key.len() <= NAME_BYTES_MAX).then(|| key.to_ascii_lowercase())?;
    // A name that ends another is likely meant: `retention.ms` for `log.retention.ms`, or the other way round.
    let related = |name: &str| name.strip_prefix("log.") == Some(&key) || key.strip_prefix("log.") == Some(name);
    names.min_by_key(|name| if related(name) { 0 } else { strsim::damerau_levenshtein(&key, name) })
}

fn nearest_node_setting(key: &str) -> Option<&'static str> {
    nearest(key, node_table::NODE.iter().map(|definition| definition.name).chain(foreign::names()))
}

impl Definition {
    /// The value as it is stored.
    pub fn check(&self, value: &str) -> Result<String, SettingsError> {
        let key = self.name.to_owned();
        // Between -1, which is the codec's own choice, and the levels lies one that Kafka refuses.
        let gap = |value: &String| self.name == "compression.gzip.level" && value == "0";
        match (self.kind.canonical(value).filter(|value| !gap(value)), self.effect) {
            (None, _) => {
                Err(SettingsError::Invalid { key, value: value.to_owned(), expected: self.kind.expectation() })
            }
            (Some(value), Effect::Lacking(what)) if !value.is_empty() && self.default.as_deref() != Some(&value) => {
                Err(SettingsError::Lacking { key, what: what.to_owned() })
            }
            (Some(value), _) => Ok(value),
        }
    }
}

/// Checks one line of a `server.properties`, as far as can be done without the others.
pub fn check_node_setting(key: &str, value: &str) -> Result<Option<Warning>, SettingsError> {
    if let Some(definition) = node_table::find_for_any_listener(key) {
        definition.check(value)?;
        return Ok(
            (definition.effect == Effect::None).then(|| Warning::NoEffect { key: key.into(), why: definition.doc })
        );
    }
    // It must not reach the log as the name of an unknown setting.
    if key.len() >= SECRET_BYTES_MIN && !key.contains('.') {
        let cause = "a line looks like part of a key or certificate: end each line of a value with a backslash";
        return Err(SettingsError::Syntax(cause.to_owned()));
    }
    let (verdict, key) = (foreign::verdict(for_listener(key).unwrap_or(key)).or(foreign::verdict(key)), key.to_owned());
    match verdict {
        Some(Verdict::Lacking(_)) if value.trim().is_empty() => Ok(None),
        Some(Verdict::Lacking(what)) => Err(SettingsError::Lacking { key, what: what.to_owned() }),
        Some(Verdict::NoEffect(why)) => Ok(Some(Warning::NoEffect { key, why })),
        None => Ok(Some(Warning::Unknown { nearest: nearest_node_setting(&key), key })),
    }
}

/// Whether a node setting can be changed while the cluster runs.
pub fn is_dynamic(key: &str) -> bool {
    node_table::find(key).is_some_and(|definition| definition.dynamic)
}

/// Checks a setting for one running broker or for all, and returns the value to store.
pub fn check_dynamic_setting(key: &str, value: &str) -> Result<String, SettingsError> {
    Definition::dynamic(key)?.check(value)
}

/// Checks a setting for a topic, and returns the value to store.
pub fn check_topic_setting(key: &str, value: &str) -> Result<String, SettingsError> {
    Definition::topic(key)?.check(value)
}

impl Definition {
    pub fn topic(key: &str) -> Result<&'static Self, SettingsError> {
        topic_table::find(key).ok_or_else(|| SettingsError::Unknown {
            key: key.to_owned(),
            nearest: nearest(key, topic_table::TOPIC.iter().map(|definition| definition.name)),
        })
    }

    pub fn group(key: &str) -> Result<&'static Self, SettingsError> {
        GROUP.iter().find(|definition| definition.name == key).ok_or_else(|| match key.split('.').next() {
            Some("share" | "streams" | "errors") => {
                SettingsError::Lacking { key: key.into(), what: "share or streams groups".into() }
            }
            _ => SettingsError::Unknown {
                key: key.into(),
                nearest: nearest(key, GROUP.iter().map(|definition| definition.name)),
            },
        })
    }

    /// A node setting that can be changed while the cluster runs.
    pub fn dynamic(key: &str) -> Result<&'static Self, SettingsError> {
        match (node_table::find(key), foreign::verdict(key)) {
            (Some(definition), _) if definition.dynamic => Ok(definition),
            (None, Some(Verdict::Lacking(what))) => Err(SettingsError::Lacking { key: key.into(), what: what.into() }),
            (None, None) => Err(SettingsError::Unknown { key: key.into(), nearest: nearest_node_setting(key) }),
            _ => Err(SettingsError::Static(key.to_owned())),
        }
    }
}
