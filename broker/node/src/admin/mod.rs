//! What a broker tells clients about the cluster, and the changes that it passes on to the controller.
//!
//! Reads come from the image that the local replicas have applied, so a broker never names itself the leader of a
//! partition that it cannot serve yet.

mod auto_create;
mod describe_client_quotas;
pub(crate) mod describe_cluster;
pub(crate) mod describe_configs;
mod describe_topic_partitions;
mod forward;
mod list_config_resources;
pub(crate) mod list_partition_reassignments;
mod metadata;
mod view;

use std::sync::Arc;

use ottla_metadata::MetadataImage;
use ottla_protocol::messages::*;
use ottla_settings::NodeSettings;
use tokio::sync::{Semaphore, watch};

pub(crate) use self::auto_create::AutoCreator;
use crate::Env;
use crate::call::apis;
use crate::controller_channel::{ControllerChannel, IDLE_CONNECTIONS_MAX};

pub(crate) struct Admin {
    env: Env,
    settings: Arc<NodeSettings>,
    cluster_id: String,
    metadata: watch::Receiver<Arc<MetadataImage>>,
    channel: ControllerChannel,
    forwarding: Semaphore,
    auto_creator: AutoCreator,
}

apis!(Admin {
    MetadataRequest => metadata::handle;
    DescribeClusterRequest => describe_cluster::handle;
    DescribeTopicPartitionsRequest => describe_topic_partitions::handle;
    DescribeConfigsRequest => describe_configs::handle;
    DescribeClientQuotasRequest => describe_client_quotas::handle, needs DescribeConfigs;
    ListConfigResourcesRequest => list_config_resources::handle, needs DescribeConfigs;
    ListPartitionReassignmentsRequest => list_partition_reassignments::handle, needs Describe;
    CreateTopicsRequest => forward::write;
    DeleteTopicsRequest => forward::write;
    CreatePartitionsRequest => forward::write;
    IncrementalAlterConfigsRequest => forward::alter_configs;
    AlterConfigsRequest => forward::write;
    AlterPartitionReassignmentsRequest => forward::write;
    ElectLeadersRequest => forward::write;
    UpdateFeaturesRequest => forward::write;
    UnregisterBrokerRequest => forward::write;
    UnregisterControllerRequest => forward::write;
    AddRaftVoterRequest => forward::write;
    RemoveRaftVoterRequest => forward::write;
    CreateAclsRequest => forward::write;
    DeleteAclsRequest => forward::write;
    AlterUserScramCredentialsRequest => forward::write;
    AlterClientQuotasRequest => forward::write;
    DescribeQuorumRequest => forward::read;
});

impl Admin {
    pub(crate) fn new(
        env: Env,
        settings: Arc<NodeSettings>,
        cluster_id: &str,
        metadata: watch::Receiver<Arc<MetadataImage>>,
        channel: ControllerChannel,
    ) -> Self {
        let auto_creator = AutoCreator::new(env.clone(), settings.clone(), metadata.clone(), channel.clone());
        Self {
            env,
            settings,
            cluster_id: cluster_id.to_owned(),
            metadata,
            channel,
            forwarding: Semaphore::new(IDLE_CONNECTIONS_MAX),
            auto_creator,
        }
    }

    pub(crate) fn auto_creator(&self) -> AutoCreator {
        self.auto_creator.clone()
    }

    fn image(&self) -> Arc<MetadataImage> {
        self.metadata.borrow().clone()
    }
}

#[cfg(test)]
mod tests;
