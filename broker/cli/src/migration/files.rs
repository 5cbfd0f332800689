//! A node's `server.properties` and directories. Nothing here writes or locks, so the node may be running.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use ottla_log::inspect::{self, Segment};
use ottla_log::{Disk, LogDir, OsDisk};
use ottla_metadata::records::FeatureRange;
use ottla_metadata::{ConfigResource, Configs, MetadataImage, MetadataRecord};
use ottla_node::Node;
use ottla_protocol::wire::Reader;
use ottla_protocol::{METADATA_TOPIC, NodeId, OFFSETS_TOPIC, Offset};
use ottla_records::Batch;
use ottla_settings::{NodeSettings, Providers, SettingsError, Warning, check_node_setting, read_node_file};

use super::{Obstacle, Survey, in_file};

/// The types of the records in `__consumer_offsets` that make a group one of these kinds.
const FOREIGN_GROUPS: [(i16, &str); 2] = [(11, "share"), (17, "streams")];

/// A `server.properties` with its variables filled in, less the lines that are refused.
struct NodeFile {
    lines: Configs,
    refused: Vec<SettingsError>,
}

impl NodeFile {
    fn read(path: &Path, overrides: &[String]) -> Result<Self> {
        let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut given = read_node_file(&text, overrides).with_context(|| path.display().to_string())?;
        let (providers, mut file) =
            (Providers::take_from(&mut given), Self { lines: Configs::new(), refused: Vec::new() });
        for (key, value) in given {
            match providers.resolve(&key, &value).and_then(|value| check_node_setting(&key, &value).map(|_| value)) {
                Ok(value) => drop(file.lines.insert(key, value)),
                Err(error) => file.refused.push(error),
            }
        }
        Ok(file)
    }
}

/// Reads a node's own file, whose config providers may read this machine's environment and files.
pub fn read_settings(path: &Path, overrides: &[String]) -> Result<(NodeSettings, Vec<Warning>)> {
    let NodeFile { lines, refused } = NodeFile::read(path, overrides)?;
    let settings = refused.into_iter().next().map_or_else(|| NodeSettings::from_pairs(lines), Err);
    settings.with_context(|| path.display().to_string())
}

/// Fails if Kafka ran last on this node's directories, and has left something there that we cannot take over.
///
/// Once the node has been ours it is not asked again: it could learn that an obstacle has gone only by starting.
pub fn refuse_obstacles(settings: &NodeSettings) -> Result<()> {
    // Directories that cannot be read are the node's own business.
    let Ok(image) = metadata_in(&settings.metadata_log_dir) else { return Ok(()) };
    let broker = image.broker(settings.node_id).filter(|_| settings.roles.broker).map(|broker| &broker.features);
    let registered = broker.or(image.controller(settings.node_id).map(|controller| &controller.features));
    if !registered.is_some_and(|features| FeatureRange::are_kafkas(features)) {
        return Ok(());
    }
    let readable = settings.log_dirs.iter().filter(|dir| fs::read_dir(dir).is_ok()).cloned().collect::<Vec<_>>();
    match &survey(&image, &readable, Some(settings))?.obstacles()[..] {
        [] => Ok(()),
        obstacles => bail!(
            "cannot take over from Apache Kafka, and has changed nothing. Start Kafka here again, and clear these: {}",
            Listed(obstacles)
        ),
    }
}

struct Listed<'a>(&'a [Obstacle]);

impl fmt::Display for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (1..).zip(self.0).try_for_each(|(number, it)| write!(f, "({number}) {}: `{}` ", it.what, it.remedy))
    }
}

pub(crate) fn of_node(path: &Path, overrides: &[String]) -> Result<Vec<Obstacle>> {
    let (NodeFile { lines, mut refused }, mut obstacles) = (NodeFile::read(path, overrides)?, Vec::new());
    let file = path.display().to_string();
    match NodeSettings::from_pairs(lines) {
        Ok((settings, _)) => {
            let image = metadata_in(&settings.metadata_log_dir)?;
            obstacles = survey(&image, &settings.log_dirs, Some(&settings))?.obstacles();
            obstacles.extend(Node::check_listeners(&settings).err().map(|error| in_file(&error, &file)));
        }
        Err(error) => refused.push(error),
    }
    obstacles.extend(refused.iter().map(|error| in_file(error, &file)));
    Ok(obstacles)
}

pub(crate) fn of_directory(dir: &Path) -> Result<Vec<Obstacle>> {
    ensure!(dir.join("meta.properties").is_file(), "{} is no data directory: it has no meta.properties", dir.display());
    Ok(survey(&metadata_in(dir)?, &[dir.to_owned()], None)?.obstacles())
}

fn survey(image: &MetadataImage, log_dirs: &[PathBuf], node: Option<&NodeSettings>) -> Result<Survey> {
    let concerns = |resource: &&ConfigResource| {
        let broker = resource.name.parse().ok().map(NodeId).filter(|_| resource.kind == ConfigResource::BROKER);
        broker.zip(node).is_none_or(|(broker, node)| broker == node.node_id)
    };
    let mirrored = image.topics().filter(|topic| image.partitions_of(topic.id).any(|(_, it)| it.replicas.len() == 2));
    let mut survey = Survey {
        features: image.features().map(|(name, level)| (name.to_owned(), level)).collect(),
        brokers: image.brokers().count(),
        files: node.map(|node| (node.node_id, node.given().clone())).into_iter().collect(),
        configs: image.configured().filter(concerns).map(|it| (it.clone(), image.configs(it).clone())).collect(),
        mirrored: mirrored.map(|topic| topic.name.to_string()).collect(),
        delegation_tokens: image.delegation_tokens(),
        ..Survey::default()
    };
    for dir in log_dirs {
        for entry in OsDisk.list(dir)?.into_iter().filter(|entry| entry.is_dir) {
            let Some((name, false)) = LogDir::partition_named(&entry.name) else { continue };
            let log = dir.join(entry.name);
            for segment in unless_gone(inspect::segments(&log))? {
                if unless_gone(is_ancient(&segment.path))? {
                    survey.ancient.insert(log.clone());
                } else if &*name.topic == OFFSETS_TOPIC {
                    walk(&segment, |batch| note_groups(batch, &mut survey.foreign_groups))?;
                }
            }
        }
    }
    Ok(survey)
}

/// A node that runs deletes files as we look at them.
fn unless_gone<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

/// Visits the batches of records, as far as they are sound: a torn tail is for recovery to deal with.
fn walk(segment: &Segment, mut visit: impl FnMut(Batch<'_>) -> Result<()>) -> Result<()> {
    let walked = segment.walk(|_, batch| if batch.header.is_control() { Ok(()) } else { visit(batch) });
    let is_end = |error: &io::Error| matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound);
    match walked {
        Err(error) if error.downcast_ref().is_some_and(is_end) => Ok(()),
        walked => walked.with_context(|| segment.path.display().to_string()),
    }
}

fn is_ancient(segment: &Path) -> io::Result<bool> {
    let mut prefix = Vec::new();
    fs::File::open(segment)?.take(17).read_to_end(&mut prefix)?;
    // The offset, the size, a checksum and the magic. A crash can leave zeros, which have no size.
    Ok(matches!(prefix[..], [.., magic] if prefix.len() == 17 && magic < 2 && prefix[8..12] != [0; 4]))
}

fn note_groups(batch: Batch<'_>, groups: &mut BTreeMap<String, &'static str>) -> Result<()> {
    for record in batch.records()?.iter() {
        let record = record?;
        let mut key = Reader::new(record.key.unwrap_or_default(), false);
        let record_type = key.i16().ok();
        if let Some(&(_, kind)) = FOREIGN_GROUPS.iter().find(|(known, _)| Some(*known) == record_type) {
            let id = key.string()?.to_owned();
            if record.value.is_some() {
                groups.insert(id, kind)
            } else {
                groups.remove(&id)
            };
        }
    }
    Ok(())
}

/// The cluster as the metadata log in `dir` ends, committed or not. It is empty if there is no such log.
fn metadata_in(dir: &Path) -> Result<MetadataImage> {
    let dir = dir.join(format!("{METADATA_TOPIC}-0"));
    let end_of = |name: &str| name.strip_suffix(".checkpoint")?.split_once('-')?.0.parse().ok().map(Offset);
    let snapshots = unless_gone(OsDisk.list(&dir))?.into_iter().filter_map(|it| Some((end_of(&it.name)?, it.name)));
    // The one from formatting may hold records that the log has too.
    let snapshot = snapshots.max().filter(|(end, _)| *end > Offset(0));
    let mut image = MetadataImage::default();
    let mut replay = |batch: Batch<'_>| {
        batch
            .records()?
            .iter()
            .try_for_each(|it| Ok(image.replay(&MetadataRecord::decode(it?.value.unwrap_or_default())?)?))
    };
    if let Some((_, name)) = &snapshot {
        inspect::segments(&dir.join(name))?.iter().try_for_each(|file| walk(file, &mut replay))?;
    }
    let from = snapshot.map_or(Offset(0), |(end, _)| end);
    for segment in unless_gone(inspect::segments(&dir))?.iter().filter(|segment| segment.may_reach(from)) {
        walk(segment, |batch| if batch.header.base_offset >= from { replay(batch) } else { Ok(()) })?;
    }
    Ok(image)
}
