//! Preparing a node's directories, as `kafka-storage.sh format` does.

use std::path::{Path, PathBuf};

use ottla_log::Disk;
use ottla_metadata::{Bootstrap, MetadataVersion};
use ottla_protocol::{DirectoryId, NodeId, Timestamp};
use ottla_raft::{KRAFT_VERSIONS, Membership, ReplicaKey, SnapshotId, Voter, Voters, snapshot};
use ottla_security::scram::parse_credential;
use ottla_settings::NodeSettings;

use super::backup::write_with_backup;
use super::properties::{self, MetaProperties};
use super::{BOOTSTRAP_FILE, QUORUM_CHECKPOINT_FILE, StorageError, directories, metadata_partition, snapshot_name};

#[derive(Clone, Debug, Default)]
pub struct FormatOptions {
    pub cluster_id: String,
    pub initial_voters: InitialVoters,
    pub ignore_formatted: bool,
    pub release_version: Option<String>,
    /// Each is `NAME=LEVEL`.
    pub features: Vec<String>,
    /// The first users, each as `--add-scram` takes it.
    pub scram: Vec<String>,
}

/// The first voters of a dynamic quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum InitialVoters {
    /// No flag: right for a broker, and for a static quorum.
    #[default]
    Unspecified,
    /// `--standalone`: this node alone.
    Standalone,
    /// `--initial-controllers`: `ID@HOST:PORT:DIRECTORY_ID` of each, with commas between.
    Listed(String),
    /// `--no-initial-controllers`: this controller joins a quorum that others began.
    Elsewhere,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Formatted {
    /// Those that were not formatted before.
    pub directories: Vec<PathBuf>,
    pub metadata_version: MetadataVersion,
}

/// Writes nothing unless all the options, and all the directories that are formatted already, are in order.
pub fn format(
    disk: &dyn Disk,
    settings: &NodeSettings,
    options: FormatOptions,
    random: &mut dyn FnMut() -> u128,
) -> Result<Formatted, StorageError> {
    let FormatOptions { cluster_id, initial_voters, ignore_formatted, release_version, features, scram } = options;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !(1..=255).contains(&cluster_id.len()) || !cluster_id.chars().all(is_plain) {
        return Err(refusal(format!("cluster id {cluster_id:?} is not 1 to 255 letters, digits, '-', '_' and '.'")));
    }
    let mut bootstrap = Bootstrap::new(release_version.as_deref(), &features)?;
    for argument in scram {
        let credential = parse_credential(&argument).map_err(|cause| refusal(format!("--add-scram: {cause}")))?;
        bootstrap.records.push(credential.into());
    }
    let voters = first_voters(settings, &initial_voters, bootstrap.kraft_version, random)?;

    let (mut blank, mut without_id) = (Vec::new(), Vec::new());
    // The metadata directory goes last, so that one that is formatted shows that all are.
    for dir in directories(settings).rev() {
        // Whoever deletes meta.properties and formats means to. With --ignore-formatted, which scripts and the operator
        // pass at every start, the backup stands in for it, and the node restores the file.
        let is_reformat = !ignore_formatted && disk.read(&dir.join(properties::FILE))?.is_none();
        let Some(existing) = MetaProperties::read(disk, dir, Some(settings.node_id))?.filter(|_| !is_reformat) else {
            blank.push(dir.to_owned());
            continue;
        };
        existing.check(dir, &cluster_id, settings.node_id)?;
        if !ignore_formatted {
            return Err(StorageError::AlreadyFormatted(dir.to_owned()));
        }
        without_id.extend(existing.directory_id.is_none().then(|| dir.to_owned()));
    }

    for dir in without_id.iter().chain(&blank) {
        let mut directory_id = None;
        if blank.contains(dir) {
            create_dir(disk, dir)?;
            if *dir == settings.metadata_log_dir {
                disk.remove(&dir.join(QUORUM_CHECKPOINT_FILE))?;
                write_bootstrap(disk, settings, &bootstrap, voters.as_ref())?;
                directory_id = voters.as_ref().and_then(|voters| voters.get(settings.node_id)?.key.directory);
            }
        }
        let directory_id = directory_id.or_else(|| Some(DirectoryId::from_random(random())));
        // Last, because it is what makes the directory count as formatted.
        MetaProperties { cluster_id: cluster_id.clone(), node_id: settings.node_id, directory_id }.write(disk, dir)?;
    }
    Ok(Formatted { directories: blank, metadata_version: bootstrap.metadata_version })
}

fn refusal(cause: impl Into<String>) -> StorageError {
    StorageError::Options(cause.into())
}

fn first_voters(
    settings: &NodeSettings,
    initial: &InitialVoters,
    kraft_version: Option<i16>,
    random: &mut dyn FnMut() -> u128,
) -> Result<Option<Voters>, StorageError> {
    let is_dynamic = settings.quorum.voters.is_empty();
    if kraft_version.is_some_and(|level| (level > 0) != is_dynamic) {
        return Err(refusal(
            "kraft.version is 0 with controller.quorum.voters and 1 without; leave --feature out for it",
        ));
    }
    match initial {
        InitialVoters::Unspecified if is_dynamic && settings.roles.controller => Err(refusal(
            "a controller without controller.quorum.voters needs one of --standalone, --initial-controllers and \
             --no-initial-controllers",
        )),
        InitialVoters::Unspecified | InitialVoters::Elsewhere => Ok(None),
        _ if !is_dynamic => Err(refusal(
            "--standalone and --initial-controllers make a dynamic quorum: set controller.quorum.bootstrap.servers in \
             place of controller.quorum.voters",
        )),
        InitialVoters::Standalone if !settings.roles.controller => {
            Err(refusal("--standalone needs the controller role"))
        }
        InitialVoters::Standalone => {
            let key = ReplicaKey { id: settings.node_id, directory: Some(DirectoryId::from_random(random())) };
            let endpoints = settings.controller_endpoints().map(|at| (at.name.clone(), at.address.clone())).collect();
            Ok(Some([Voter { key, endpoints, kraft_versions: KRAFT_VERSIONS }].into_iter().collect()))
        }
        InitialVoters::Listed(list) => parse_voters(list, &settings.controller_listener_names[0]).map(Some),
    }
}

fn parse_voters(list: &str, listener: &str) -> Result<Voters, StorageError> {
    list.split(',').map(str::trim).try_fold(Voters::default(), |voters, entry| {
        let malformed = || refusal(format!("initial controller {entry:?} is not ID@HOST:PORT:DIRECTORY_ID"));
        let voter = parse_voter(entry, listener).ok_or_else(malformed)?;
        if voters.iter().any(|other| other.key.id == voter.key.id || other.key.directory == voter.key.directory) {
            return Err(refusal(format!("initial controller {entry:?} repeats the node or directory id of another")));
        }
        Ok(voters.with(voter))
    })
}

fn parse_voter(entry: &str, listener: &str) -> Option<Voter> {
    let (id, rest) = entry.split_once('@')?;
    let (address, directory) = rest.rsplit_once(':')?;
    let directory = directory.parse::<DirectoryId>().ok().filter(|id| !id.is_reserved())?;
    Some(Voter {
        key: ReplicaKey { id: NodeId::from_wire(id.parse().ok()?)?, directory: Some(directory) },
        endpoints: [(listener.to_owned(), address.parse().ok()?)].into(),
        kraft_versions: KRAFT_VERSIONS,
    })
}

/// Kafka 4.4 puts both the records and the voters in the all-zero snapshot. We keep them apart, as every release reads that.
fn write_bootstrap(
    disk: &dyn Disk,
    settings: &NodeSettings,
    bootstrap: &Bootstrap,
    voters: Option<&Voters>,
) -> Result<(), StorageError> {
    let zero = SnapshotId::default();
    let values = bootstrap.records.iter().map(|record| record.encode(bootstrap.metadata_version));
    let records = snapshot::write(zero, &Membership::default(), Timestamp(0), values);
    write_with_backup(disk, &settings.metadata_log_dir.join(BOOTSTRAP_FILE), &records)?;
    if voters.is_some() {
        let (dir, membership) =
            (metadata_partition(settings), Membership { kraft_version: 1, voters: voters.cloned() });
        create_dir(disk, &dir)?;
        disk.replace(&dir.join(snapshot_name(zero)), &snapshot::write(zero, &membership, Timestamp(0), []))?;
    }
    Ok(())
}

/// Makes a directory, and the way to it, durable.
fn create_dir(disk: &dyn Disk, dir: &Path) -> Result<(), StorageError> {
    let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && disk.list(dir).is_err();
    let missing: Vec<&Path> = dir.ancestors().take_while(is_missing).collect();
    disk.create_dir(dir)?;
    for parent in missing.iter().filter_map(|dir| dir.parent()) {
        disk.sync_dir(if parent.as_os_str().is_empty() { Path::new(".") } else { parent })?;
    }
    Ok(())
}
