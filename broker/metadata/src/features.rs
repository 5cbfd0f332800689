//! Feature levels (KIP-584): those that we support, and those that a new cluster starts with.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::MetadataRecord;
use crate::records::{FeatureLevelRecord, FeatureRange};

pub const METADATA_VERSION: &str = "metadata.version";
/// Its level lives in the quorum's control records, never in a [`FeatureLevelRecord`].
pub const KRAFT_VERSION: &str = "kraft.version";
pub const TRANSACTION_VERSION: &str = "transaction.version";
/// Level 1 is the consumer protocol (KIP-848).
pub const GROUP_VERSION: &str = "group.version";
pub const ELR_VERSION: &str = "eligible.leader.replicas.version";

/// Every feature of Kafka 4.4, and the levels of it that are whole here. Level 0 means off.
pub const SUPPORTED: &[(&str, RangeInclusive<i16>)] = &[
    (METADATA_VERSION, MetadataVersion::MIN.0..=MetadataVersion::MAX.0),
    (KRAFT_VERSION, 0..=1),
    (ELR_VERSION, 0..=1),
    (GROUP_VERSION, 0..=1),
    ("share.version", 0..=0),
    ("streams.version", 0..=0),
    (TRANSACTION_VERSION, 0..=2),
];

/// What a node announces. As in Kafka, a feature that can only be off is left out.
pub fn supported_ranges() -> impl Iterator<Item = FeatureRange> {
    let announced = SUPPORTED.iter().filter(|(_, levels)| *levels.end() > 0);
    announced.map(|(name, levels)| FeatureRange { name: (*name).to_owned(), min: *levels.start(), max: *levels.end() })
}

/// Whether this build can run in a cluster that has `name` at `level`.
pub fn check_supported(name: &str, level: i16) -> Result<(), FeatureError> {
    match SUPPORTED.iter().find(|(known, _)| *known == name) {
        Some((_, levels)) if levels.contains(&level) => Ok(()),
        Some((name, levels)) => Err(FeatureError::Level { name, level, min: *levels.start(), max: *levels.end() }),
        None => Err(FeatureError::Unknown(name.to_owned())),
    }
}

/// Whether the records of `version` can hold what `name` needs at `level`.
pub fn check_prerequisite(name: &str, level: i16, version: Option<MetadataVersion>) -> Result<(), FeatureError> {
    let needed = MetadataVersion::ELR;
    if name == ELR_VERSION && level > 0 && version < Some(needed) {
        return Err(FeatureError::TooEarly { name: name.to_owned(), level, needed });
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FeatureError {
    #[error("unknown feature {0:?}; the features are {names}", names = feature_names())]
    Unknown(String),
    #[error("{name} {level} is not supported: the levels are {min} to {max}")]
    Level { name: &'static str, level: i16, min: i16, max: i16 },
    #[error("release version {0:?} is not supported; use one of {names}", names = RELEASES.join(", "))]
    Release(String),
    #[error("{0:?} is not FEATURE=LEVEL")]
    Syntax(String),
    #[error("the level of {0} is given twice")]
    Repeated(String),
    #[error("{name} {level} needs release version {needed} or later")]
    TooEarly { name: String, level: i16, needed: MetadataVersion },
}

fn feature_names() -> String {
    SUPPORTED.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

/// A level of `metadata.version`, which fixes the versions of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MetadataVersion(pub i16);

/// The names of the levels from [`MetadataVersion::MIN`] up.
const RELEASES: [&str; 13] = [
    "3.9-IV0", "4.0-IV0", "4.0-IV1", "4.0-IV2", "4.0-IV3", "4.1-IV0", "4.1-IV1", "4.2-IV0", "4.2-IV1", "4.3-IV0",
    "4.4-IV0", "4.4-IV1", "4.4-IV2",
];

impl MetadataVersion {
    pub const MIN: Self = Self(21);
    pub const MAX: Self = Self(Self::MIN.0 + RELEASES.len() as i16 - 1);
    /// Partition records can hold eligible leader replicas.
    pub const ELR: Self = Self(23);
    const TRANSACTIONS_V2: Self = Self(24);
    const GROUPS_BY_DEFAULT: Self = Self(22);
    const ELR_BY_DEFAULT: Self = Self(26);
    pub const CORDONED_DIRECTORIES: Self = Self(30);
    pub const CIDR_ACLS: Self = Self(32);
    pub const UNREGISTER_CONTROLLER: Self = Self(33);
    /// The levels that changed what the log may hold. A cluster cannot go back across one.
    const NEW_RECORDS: [Self; 4] =
        [Self::ELR, Self::CORDONED_DIRECTORIES, Self::CIDR_ACLS, Self::UNREGISTER_CONTROLLER];

    /// The lowest level that holds all that this one does.
    pub fn downgrade_floor(self) -> Self {
        Self::NEW_RECORDS.into_iter().rfind(|level| *level <= self).unwrap_or(Self::MIN)
    }
}

impl fmt::Display for MetadataVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (Self::MIN.0..).zip(RELEASES).find(|&(level, _)| level == self.0) {
            Some((_, name)) => f.write_str(name),
            None => write!(f, "level {}", self.0),
        }
    }
}

impl FromStr for MetadataVersion {
    type Err = FeatureError;

    /// Takes a level's name, such as `4.0-IV1`, or a release, such as `4.0` or `4.0.1`, for its last level.
    fn from_str(text: &str) -> Result<Self, FeatureError> {
        let release = text.split('.').take(2).collect::<Vec<_>>().join(".");
        let matches = |name: &&str| *name == release || name.split('-').next() == Some(&release);
        let index = RELEASES.iter().rposition(matches).ok_or_else(|| FeatureError::Release(text.to_owned()))?;
        Ok(Self(Self::MIN.0 + index as i16))
    }
}

/// The feature levels that `format` gives a new cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Bootstrap {
    pub metadata_version: MetadataVersion,
    /// Only if it was asked for: otherwise it follows from how the voters are given.
    pub kraft_version: Option<i16>,
    /// What the first active controller writes to the empty log.
    pub records: Vec<MetadataRecord>,
}

impl Bootstrap {
    /// From `--release-version` and each `--feature NAME=LEVEL`.
    pub fn new(release: Option<&str>, features: &[String]) -> Result<Self, FeatureError> {
        let mut levels = std::collections::BTreeMap::new();
        if let Some(release) = release {
            levels.insert(METADATA_VERSION, release.parse::<MetadataVersion>()?.0);
        }
        for feature in features {
            let parsed =
                feature.split_once('=').and_then(|(name, level)| Some((name.trim(), level.trim().parse().ok()?)));
            let (name, level) = parsed.ok_or_else(|| FeatureError::Syntax(feature.clone()))?;
            check_supported(name, level)?;
            if levels.insert(name, level).is_some() {
                return Err(FeatureError::Repeated(name.to_owned()));
            }
        }
        let metadata_version = levels.remove(METADATA_VERSION).map_or(MetadataVersion::MAX, MetadataVersion);
        let kraft_version = levels.remove(KRAFT_VERSION);
        levels.entry(TRANSACTION_VERSION).or_insert(if metadata_version >= MetadataVersion::TRANSACTIONS_V2 {
            2
        } else {
            0
        });
        levels.entry(ELR_VERSION).or_insert((metadata_version >= MetadataVersion::ELR_BY_DEFAULT).into());
        levels.entry(GROUP_VERSION).or_insert((metadata_version >= MetadataVersion::GROUPS_BY_DEFAULT).into());
        levels.iter().try_for_each(|(name, level)| check_prerequisite(name, *level, Some(metadata_version)))?;
        let records = [(METADATA_VERSION, metadata_version.0)]
            .into_iter()
            .chain(levels.into_iter().filter(|&(_, level)| level > 0))
            .map(|(name, level)| FeatureLevelRecord { name: name.to_owned(), level }.into());
        Ok(Self { metadata_version, kraft_version, records: records.collect() })
    }
}

impl Default for Bootstrap {
    fn default() -> Self {
        Self::new(None, &[]).expect("the default levels are supported")
    }
}
