//! The response to a request that is refused as a whole, which each API has its own shape for.

use std::collections::BTreeSet;

use ottla_protocol::Request;
use ottla_protocol::messages::*;

pub(crate) trait Refusable: Request {
    /// The response in which every part has failed with `code`.
    fn refused(self, code: i16, version: i16) -> Self::Response;
}

impl Refusable for CreateTopicsRequest {
    fn refused(self, code: i16, _: i16) -> CreateTopicsResponse {
        let failure =
            create_topics_response::CreatableTopicResult::default().with_error_code(code).with_error_message(None);
        let topics = self.topics.into_iter().map(|topic| failure.clone().with_name(topic.name));
        CreateTopicsResponse::default().with_topics(topics.collect())
    }
}

impl Refusable for DeleteTopicsRequest {
    fn refused(self, code: i16, _: i16) -> DeleteTopicsResponse {
        let failure = delete_topics_response::DeletableTopicResult::default().with_error_code(code);
        let by_name = self.topic_names.into_iter().map(|name| failure.clone().with_name(Some(name)));
        let by_either =
            self.topics.into_iter().map(|topic| failure.clone().with_name(topic.name).with_topic_id(topic.topic_id));
        DeleteTopicsResponse::default().with_responses(by_name.chain(by_either).collect())
    }
}

impl Refusable for CreatePartitionsRequest {
    fn refused(self, code: i16, _: i16) -> CreatePartitionsResponse {
        let failure = create_partitions_response::CreatePartitionsTopicResult::default().with_error_code(code);
        let results = self.topics.into_iter().map(|topic| failure.clone().with_name(topic.name));
        CreatePartitionsResponse::default().with_results(results.collect())
    }
}

impl Refusable for IncrementalAlterConfigsRequest {
    fn refused(self, code: i16, _: i16) -> IncrementalAlterConfigsResponse {
        let responses = self.resources.into_iter().map(|resource| {
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(None)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
        });
        IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
    }
}

impl Refusable for AlterConfigsRequest {
    fn refused(self, code: i16, _: i16) -> AlterConfigsResponse {
        let responses = self.resources.into_iter().map(|resource| {
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(code)
                .with_error_message(None)
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name)
        });
        AlterConfigsResponse::default().with_responses(responses.collect())
    }
}

impl Refusable for AlterReplicaLogDirsRequest {
    fn refused(self, code: i16, _: i16) -> AlterReplicaLogDirsResponse {
        use alter_replica_log_dirs_response::*;
        let failure = AlterReplicaLogDirPartitionResult::default().with_error_code(code);
        let results = self.dirs.into_iter().flat_map(|directory| directory.topics).map(|topic| {
            let partitions = topic.partitions.iter().map(|&index| failure.clone().with_partition_index(index));
            AlterReplicaLogDirTopicResult::default().with_partitions(partitions.collect()).with_topic_name(topic.name)
        });
        AlterReplicaLogDirsResponse::default().with_results(results.collect())
    }
}

impl Refusable for ElectLeadersRequest {
    fn refused(self, code: i16, version: i16) -> ElectLeadersResponse {
        let failure = elect_leaders_response::PartitionResult::default().with_error_code(code).with_error_message(None);
        let topics = self.topic_partitions.into_iter().flatten().map(|topic| {
            let results = topic.partitions.iter().map(|&index| failure.clone().with_partition_id(index));
            elect_leaders_response::ReplicaElectionResult::default()
                .with_partition_result(results.collect())
                .with_topic(topic.topic)
        });
        ElectLeadersResponse::default()
            .with_error_code(if version > 0 { code } else { 0 })
            .with_replica_election_results(topics.collect())
    }
}

impl Refusable for AlterPartitionReassignmentsRequest {
    fn refused(self, code: i16, _: i16) -> AlterPartitionReassignmentsResponse {
        use alter_partition_reassignments_response::{ReassignablePartitionResponse, ReassignableTopicResponse};
        let failure = ReassignablePartitionResponse::default().with_error_code(code);
        let topics = self.topics.into_iter().map(|topic| {
            let partitions =
                topic.partitions.iter().map(|asked| failure.clone().with_partition_index(asked.partition_index));
            ReassignableTopicResponse::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        AlterPartitionReassignmentsResponse::default().with_error_code(code).with_responses(topics.collect())
    }
}

impl Refusable for ListPartitionReassignmentsRequest {
    fn refused(self, code: i16, _: i16) -> ListPartitionReassignmentsResponse {
        use list_partition_reassignments_response::{OngoingPartitionReassignment, OngoingTopicReassignment};
        let topics = self.topics.into_iter().flatten().map(|topic| {
            let partitions = topic
                .partition_indexes
                .iter()
                .map(|&index| OngoingPartitionReassignment::default().with_partition_index(index));
            OngoingTopicReassignment::default().with_partitions(partitions.collect()).with_name(topic.name)
        });
        ListPartitionReassignmentsResponse::default().with_error_code(code).with_topics(topics.collect())
    }
}

impl Refusable for CreateAclsRequest {
    fn refused(self, code: i16, _: i16) -> CreateAclsResponse {
        let failure = create_acls_response::AclCreationResult::default().with_error_code(code);
        CreateAclsResponse::default().with_results(vec![failure; self.creations.len()])
    }
}

impl Refusable for DeleteAclsRequest {
    fn refused(self, code: i16, _: i16) -> DeleteAclsResponse {
        let failure = delete_acls_response::DeleteAclsFilterResult::default().with_error_code(code);
        DeleteAclsResponse::default().with_filter_results(vec![failure; self.filters.len()])
    }
}

impl Refusable for AlterUserScramCredentialsRequest {
    fn refused(self, code: i16, _: i16) -> AlterUserScramCredentialsResponse {
        let failure =
            alter_user_scram_credentials_response::AlterUserScramCredentialsResult::default().with_error_code(code);
        let deleted = self.deletions.into_iter().map(|deletion| deletion.name);
        let users: BTreeSet<_> = deleted.chain(self.upsertions.into_iter().map(|upsertion| upsertion.name)).collect();
        AlterUserScramCredentialsResponse::default()
            .with_results(users.into_iter().map(|user| failure.clone().with_user(user)).collect())
    }
}

impl Refusable for DescribeUserScramCredentialsRequest {
    fn refused(self, code: i16, _: i16) -> DescribeUserScramCredentialsResponse {
        let failure = describe_user_scram_credentials_response::DescribeUserScramCredentialsResult::default()
            .with_error_code(code);
        DescribeUserScramCredentialsResponse::default().with_error_code(code).with_results(vec![
            failure;
            self.users.map_or(
                0,
                |users| users.len()
            )
        ])
    }
}

impl Refusable for AlterClientQuotasRequest {
    fn refused(self, code: i16, _: i16) -> AlterClientQuotasResponse {
        use alter_client_quotas_response::{EntityData, EntryData};
        let entries = self.entries.into_iter().map(|entry| {
            let parts = entry.entity.into_iter().map(|part| {
                EntityData::default().with_entity_type(part.entity_type).with_entity_name(part.entity_name)
            });
            EntryData::default().with_error_code(code).with_entity(parts.collect())
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}

impl Refusable for DescribeClientQuotasRequest {
    fn refused(self, code: i16, _: i16) -> DescribeClientQuotasResponse {
        DescribeClientQuotasResponse::default().with_error_code(code).with_entries(None)
    }
}

/// For the responses that have one error code for all.
macro_rules! refusable_whole {
    ($($request:ty),* $(,)?) => {$(
        impl Refusable for $request {
            fn refused(self, code: i16, _: i16) -> Self::Response {
                Self::Response::default().with_error_code(code)
            }
        }
    )*};
}

refusable_whole!(
    AddRaftVoterRequest,
    AllocateProducerIdsRequest,
    AlterPartitionRequest,
    AssignReplicasToDirsRequest,
    BeginQuorumEpochRequest,
    BrokerHeartbeatRequest,
    BrokerRegistrationRequest,
    ControllerRegistrationRequest,
    DescribeAclsRequest,
    DescribeClusterRequest,
    DescribeLogDirsRequest,
    DescribeQuorumRequest,
    EndQuorumEpochRequest,
    EnvelopeRequest,
    FetchRequest,
    FetchSnapshotRequest,
    ListConfigResourcesRequest,
    RemoveRaftVoterRequest,
    UnregisterBrokerRequest,
    UnregisterControllerRequest,
    UpdateFeaturesRequest,
    UpdateRaftVoterRequest,
    VoteRequest,
);
