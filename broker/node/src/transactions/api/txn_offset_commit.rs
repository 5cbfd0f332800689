//! TxnOffsetCommit, which goes to the group's coordinator. The offsets count once the transaction has committed.

use ottla_coordinator::{Caller, CommittedOffset};
use ottla_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use ottla_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use ottla_protocol::transaction::{Producer, Protocol};
use ottla_protocol::{ErrorCode, LeaderEpoch, TopicId, TopicPartition, code_of};
use ottla_security::{Operation, Resource};

use crate::call::Call;
use crate::groups::{caller, each, having, readable};
use crate::transactions::Transactions;
use crate::transactions::verify::Claim;

/// Earlier clients fail on COORDINATOR_LOAD_IN_PROGRESS (KAFKA-7296).
const LOADING_SINCE: i16 = 2;
const ABORTABLE_SINCE: i16 = 4;
const V2_SINCE: i16 = 5;
/// It also brought the errors of the consumer group protocol (KIP-1319).
const TOPIC_ID_SINCE: i16 = 6;

pub(super) async fn handle(cx: &Transactions, call: &Call, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let (image, now, version) = (cx.services.image(), cx.services.env.wall_clock(), call.version());
    let admitted = (call.authorize(Operation::Write, Resource::TransactionalId(&request.transactional_id)))
        .and_then(|()| call.authorize(Operation::Read, Resource::Group(&request.group_id)));
    let topics = Vec::from_iter(request.topics.iter().map(|named| {
        let id = (version >= TOPIC_ID_SINCE).then_some(TopicId(named.topic_id));
        admitted.and_then(|()| readable(call, &image, id, &named.name))
    }));
    let mut offsets = Vec::new();
    for (named, &topic) in request.topics.iter().zip(&topics) {
        for partition in &named.partitions {
            let Ok(topic) = having(topic, partition.partition_index) else { continue };
            let offset = CommittedOffset {
                offset: partition.committed_offset,
                leader_epoch: LeaderEpoch::from_wire(partition.committed_leader_epoch),
                metadata: partition.committed_metadata.as_deref().unwrap_or_default().to_owned(),
                committed_at: now,
                expires_at: None,
                topic_id: Some(topic.id),
            };
            offsets.push((TopicPartition::new(topic.name.clone(), partition.partition_index), offset));
        }
    }

    let claim = Claim {
        id: &request.transactional_id,
        producer: Producer::new(request.producer_id.0, request.producer_epoch),
        protocol: Protocol::v2_if(version >= V2_SINCE),
        knows_abortable: version >= ABORTABLE_SINCE,
    };
    let caller = caller(&request.member_id, request.group_instance_id.as_ref(), request.generation_id_or_member_epoch);
    let outcomes = async {
        admitted?;
        commit(cx, claim, &request.group_id, &caller, offsets).await
    }
    .await;
    let mut outcomes = each(outcomes.map_err(|error| client_error(error, version)));
    let topics = request.topics.iter().zip(topics).map(|(topic, known)| {
        let partitions = topic.partitions.iter().map(|partition| {
            let index = partition.partition_index;
            let outcome = having(known, index).and_then(|_| outcomes.next().expect("one for each offset"));
            TxnOffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code_of(&outcome))
        });
        let response =
            TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
        response.with_partitions(partitions.collect())
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    cx: &Transactions,
    claim: Claim<'_>,
    group: &str,
    caller: &Caller,
    offsets: Vec<(TopicPartition, CommittedOffset)>,
) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
    if claim.producer.id.0 < 0 {
        return Err(ErrorCode::InvalidProducerIdMapping);
    }
    let groups = &cx.services.groups;
    let permit = groups.draft_permit(group, claim.producer, claim.protocol)?;
    if let Some(permit) = &permit {
        cx.vouch(claim, std::slice::from_ref(&permit.partition)).await[0]?;
    }
    groups.commit_in_transaction(group, caller, claim.producer, permit, offsets).await
}

fn client_error(error: ErrorCode, version: i16) -> ErrorCode {
    use ErrorCode::*;
    match error {
        GroupIdNotFound | StaleMemberEpoch if version < TOPIC_ID_SINCE => IllegalGeneration,
        NetworkException | CoordinatorLoadInProgress | ConcurrentTransactions if version < LOADING_SINCE => {
            CoordinatorNotAvailable
        }
        NetworkException => CoordinatorLoadInProgress,
        ConcurrentTransactions if version < V2_SINCE => CoordinatorLoadInProgress,
        error => error,
    }
}
