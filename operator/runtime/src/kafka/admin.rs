//! A plan's requests, put to the active controller.

use ottla_client::Connection;
use ottla_client::admin::{AdminError, ConfigEdit, Move, Outcome, check};
use ottla_metadata::features::{ELR_VERSION, METADATA_VERSION};
use ottla_operator_plan::live::Quorum;
use ottla_operator_plan::{Edit, Request};
use ottla_protocol::messages::add_raft_voter_request::Listener;
use ottla_protocol::messages::update_features_request::FeatureUpdateKey;
use ottla_protocol::messages::{
    AddRaftVoterRequest, AlterPartitionReassignmentsRequest, BrokerId, RemoveRaftVoterRequest, UnregisterBrokerRequest,
    UnregisterControllerRequest, UpdateFeaturesRequest,
};
use ottla_protocol::{NodeId, TopicPartition, text};

use super::{Kafka, resource};

impl Kafka {
    pub(super) async fn active_controller(&self, quorum: Option<&Quorum>) -> Outcome<Connection> {
        self.connect(&quorum.ok_or(AdminError::Missing("there is no active controller"))?.address).await
    }

    pub(crate) async fn send(&self, quorum: Option<&Quorum>, request: &Request) -> Outcome {
        let mut controller = self.active_controller(quorum).await?;
        match request {
            Request::Configure(edits) => {
                controller.alter_configs(&Vec::from_iter(edits.iter().map(config_edit))).await?.into_iter().collect()
            }
            Request::Reassign { moves, resize } => {
                let moves = moves.iter().map(|step| Move {
                    partition: TopicPartition::new(step.topic.as_str(), step.index),
                    replicas: step.replicas.as_ref().map(|ids| ids.iter().copied().map(NodeId).collect()),
                });
                // The controllers of Kafka 4.0 have no such guard.
                let may_resize = *resize || controller.version::<AlterPartitionReassignmentsRequest>()? == 0;
                controller.reassign(&Vec::from_iter(moves), may_resize).await?.into_iter().collect()
            }
            Request::AddVoter { id, directory, listener, address } => {
                let listener = Listener::default().with_name(text(listener));
                let request = AddRaftVoterRequest::default()
                    .with_cluster_id(None)
                    .with_timeout_ms(controller.allowance_ms())
                    .with_voter_id(*id)
                    .with_voter_directory_id(directory.0)
                    .with_listeners(vec![listener.with_host(text(&address.host)).with_port(address.port)]);
                let response = controller.send(&request).await?;
                check(response.error_code, &response.error_message)
            }
            Request::RemoveVoter { id, directory } => {
                let request = RemoveRaftVoterRequest::default().with_cluster_id(None).with_voter_id(*id);
                let response = controller.send(&request.with_voter_directory_id(directory.0)).await?;
                check(response.error_code, &response.error_message)
            }
            Request::UnregisterBroker(id) => {
                let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(*id));
                let response = controller.send(&request).await?;
                check(response.error_code, &response.error_message)
            }
            Request::UnregisterController(id) => {
                let response = controller.send(&UnregisterControllerRequest::default().with_controller_id(*id)).await?;
                check(response.error_code, &response.error_message)
            }
            Request::RaiseMetadataVersion(version) => raise_feature(&mut controller, METADATA_VERSION, version.0).await,
            Request::EnableElr => raise_feature(&mut controller, ELR_VERSION, 1).await,
        }
    }
}

async fn raise_feature(controller: &mut Connection, feature: &str, level: i16) -> Outcome {
    let update = FeatureUpdateKey::default().with_feature(text(feature)).with_max_version_level(level);
    let request =
        UpdateFeaturesRequest::default().with_timeout_ms(controller.allowance_ms()).with_feature_updates(vec![update]);
    let response = controller.send(&request).await?;
    check(response.error_code, &response.error_message)
}

pub(super) fn config_edit(edit: &Edit) -> ConfigEdit {
    ConfigEdit { resource: resource(&edit.scope), values: edit.values.clone() }
}
