//! The way back for a quorum that has lost a majority of its disks: the node with the longest log goes on alone.

use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use ottla_log::Disk;
use ottla_protocol::{EpochEnd, LeaderEpoch, Offset, Timestamp};
use ottla_raft::{Election, Voters};
use ottla_settings::NodeSettings;

use super::inspection::Inspection;
use super::store::Store;
use super::{election, raft_config};
use crate::storage::{Identity, StorageError, metadata_partition, read_directory_id};

/// Where a metadata log ends, written `EPOCH:OFFSET`. The later epoch is the longer log, whatever the offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogEnd(EpochEnd);

impl fmt::Display for LogEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.epoch, self.0.offset)
    }
}

impl FromStr for LogEnd {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once(':').and_then(|(epoch, offset)| epoch.parse().ok().zip(offset.parse().ok()));
        let (epoch, offset) = numbers.ok_or("expected EPOCH:OFFSET")?;
        Ok(Self(EpochEnd { epoch: LeaderEpoch(epoch), offset: Offset(offset) }))
    }
}

/// Where the part of the log ends that can be replayed. Only reads, so the node may be running.
pub fn log_end(disk: &dyn Disk, settings: &NodeSettings) -> Result<LogEnd, StorageError> {
    let log_dir = &settings.metadata_log_dir;
    disk.list(&metadata_partition(settings))?;
    Ok(LogEnd(Inspection::read(disk, log_dir, read_directory_id(disk, log_dir)?)?.history.end()))
}

/// Makes a stopped controller the only voter. `longest` is the furthest that any surviving node's log reaches. What a
/// damaged log had beyond that is given up.
pub fn recover(
    disk: Arc<dyn Disk>,
    settings: &NodeSettings,
    longest: LogEnd,
    now: Timestamp,
) -> Result<(), StorageError> {
    if !settings.roles.controller {
        return Err(StorageError::Options("only a controller can become the voter".into()));
    }
    let identity = Identity::load(&*disk, settings)?;
    let inspection = Inspection::read(&*disk, &settings.metadata_log_dir, identity.metadata_directory.id)?;
    let problem = match LogEnd(inspection.history.end()) {
        LogEnd(end) if end.offset == Offset(0) && inspection.findings.is_empty() => {
            "is empty: copy in the longest one".to_owned()
        }
        end if end < longest => format!("ends at {end}, short of {longest}: copy in the longest one"),
        end if end > longest => {
            format!("ends at {end}, past {longest}: it has been recovered, or the quorum still works")
        }
        _ => {
            let config = raft_config(settings, &identity);
            let is_sole_voter = inspection.is_sole_voter.unwrap_or_default();
            let (mut store, recovered) = Store::open_inspected(disk, settings, &config, inspection, is_sole_voter)?;
            let batch = ottla_raft::sole_voter_batch(now, &recovered.history, recovered.election, config.me);
            let election = Election { epoch: batch.header().leader_epoch, ..Election::default() };
            let mut write_batch = || {
                store.write_election(election, election::encode(election, 1, &Voters::default()))?;
                store.append(batch.bytes())?;
                // The quarantined files stay, as the only trace of what was given up.
                store.checkpoint.lost_end = None;
                store.sync(true)
            };
            return write_batch().map_err(|error| io::Error::other(error).into());
        }
    };
    Err(StorageError::Options(format!("this node's metadata log {problem}")))
}

/// Tells the operator of a sole voter what is lost, and how to go on.
pub(super) fn describe_remedy(inspection: &Inspection) -> String {
    let findings: Vec<_> = inspection.findings.iter().map(ToString::to_string).collect();
    let intact_end = LogEnd(inspection.history.end());
    format!(
        "{}. This node is the only voter, so it does not start, and its log is unchanged. If a broker has a longer log \
         than {intact_end} (`ottla quorum log-end FILE` prints its end), replace this directory with a copy of that \
         broker's and run `ottla quorum recover FILE --log-end EPOCH:OFFSET` with that end. To go on without the lost \
         records, run `ottla quorum recover FILE --log-end {intact_end}`. FILE is the node's server.properties",
        findings.join("; ")
    )
}
