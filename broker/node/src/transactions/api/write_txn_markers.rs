//! WriteTxnMarkers: from a coordinator, or from an administrator who aborts a hanging transaction.

use ottla_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use ottla_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use ottla_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use ottla_protocol::transaction::{Marker, Outcome, Producer, Protocol};
use ottla_protocol::{ErrorCode, LeaderEpoch, TopicPartition, code_of};
use ottla_security::{Operation, Resource};

use super::partitions_of;
use crate::call::Call;
use crate::transactions::Transactions;

pub(super) async fn handle(cx: &Transactions, call: &Call, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let authorized = match call.may(Operation::Alter, Resource::Cluster) {
        true => Ok(()),
        false => call.authorize(Operation::ClusterAction, Resource::Cluster),
    };
    authorized.iter().for_each(|()| call.peer.throttle.exempt());
    let check =
        |asked: &WritableTxnMarker| authorized.and(is_valid(asked).then_some(()).ok_or(ErrorCode::InvalidRequest));
    let markers: Vec<_> = request.markers.iter().filter(|asked| check(asked).is_ok()).flat_map(markers_of).collect();
    let mut outcomes = cx.services.write_markers(markers.into_iter()).await.into_iter();
    let results = request.markers.iter().map(|asked| {
        let topics = asked.topics.iter().map(|topic| {
            let partitions = topic.partition_indexes.iter().map(|&index| {
                let outcome = check(asked).and_then(|()| outcomes.next().expect("one for each marker"));
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(index)
                    .with_error_code(code_of(&outcome))
            });
            WritableTxnMarkerTopicResult::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        WritableTxnMarkerResult::default().with_producer_id(asked.producer_id).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(results.collect())
}

fn is_valid(asked: &WritableTxnMarker) -> bool {
    asked.producer_id.0 >= 0 && asked.producer_epoch >= 0
}

fn markers_of(asked: &WritableTxnMarker) -> impl Iterator<Item = (TopicPartition, Marker, Protocol)> {
    let marker = Marker {
        producer: Producer::new(asked.producer_id.0, asked.producer_epoch),
        outcome: Outcome::from_wire(asked.transaction_result),
        coordinator_epoch: LeaderEpoch(asked.coordinator_epoch),
    };
    let protocol = Protocol::at_level(asked.transaction_version.into());
    let partitions = asked.topics.iter().flat_map(|topic| partitions_of(&topic.name, &topic.partition_indexes));
    partitions.map(move |partition| (partition, marker, protocol))
}
