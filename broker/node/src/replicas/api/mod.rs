//! The APIs that the replicas answer. Produce and Fetch are routed apart, since they must not copy records.

mod alter_replica_log_dirs;
mod delete_records;
mod describe_log_dirs;
mod describe_producers;
pub(crate) mod fetch;
pub(super) mod list_offsets;
mod offset_for_leader_epoch;
pub(crate) mod produce;

use std::path::{Path, PathBuf};

use ottla_protocol::messages::*;

use super::Replicas;
use crate::call::apis;

apis!(Replicas {
    AlterReplicaLogDirsRequest => alter_replica_log_dirs::handle, needs Alter;
    DeleteRecordsRequest => delete_records::handle;
    DescribeLogDirsRequest => describe_log_dirs::handle, needs Describe;
    DescribeProducersRequest => describe_producers::handle;
    ListOffsetsRequest => list_offsets::handle;
    OffsetForLeaderEpochRequest => offset_for_leader_epoch::handle;
});

/// A directory as admin clients name it.
fn absolute(directory: &Path) -> PathBuf {
    std::path::absolute(directory).unwrap_or_else(|_| directory.to_owned()).components().collect()
}
