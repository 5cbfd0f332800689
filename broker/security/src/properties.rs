//! The security settings of one listener, or of a client.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct ConfigError {
    pub key: String,
    pub problem: String,
}

impl ConfigError {
    pub fn new(key: &str, problem: impl Display) -> Self {
        Self { key: key.to_owned(), problem: problem.to_string() }
    }
}

/// By Kafka's names, without a listener's prefix.
#[derive(Clone, Default)]
pub struct Properties(BTreeMap<String, String>);

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let trimmed = |text: &str| text.trim().to_owned();
        Self(pairs.into_iter().map(|(key, value)| (trimmed(key.as_ref()), trimmed(value.as_ref()))).collect())
    }
}

impl Properties {
    /// An empty value counts as none.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn require(&self, key: &str) -> Result<&str, ConfigError> {
        self.get(key).ok_or_else(|| ConfigError::new(key, "it must be set"))
    }

    /// Not for secrets, which the error might quote.
    pub fn parse<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        self.get(key).map(|value| value.parse().map_err(|error| ConfigError::new(key, error))).transpose()
    }

    pub(crate) fn is_blank(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(String::is_empty)
    }

    pub(crate) fn list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    /// The settings in which those that begin with `prefix` have lost it, and win.
    pub(crate) fn under(&self, prefix: &str) -> Self {
        let own = self.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value)));
        self.0.iter().map(|(key, value)| (key.as_str(), value)).chain(own).collect()
    }
}
