//! AddOffsetsToTxn: adds the partition that holds a group's offsets.

use ottla_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use ottla_protocol::transaction::{Producer, Protocol};
use ottla_protocol::{ErrorCode, OFFSETS_TOPIC, TopicPartition};
use ottla_security::{Operation, Resource};

use super::{FENCED_SINCE, code_for};
use crate::call::Call;
use crate::hosting::home_of;
use crate::transactions::Transactions;

pub(super) async fn handle(cx: &Transactions, call: &Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    AddOffsetsToTxnResponse::default()
        .with_error_code(code_for(&add(cx, call, &request).await, call.version() >= FENCED_SINCE))
}

async fn add(cx: &Transactions, call: &Call, request: &AddOffsetsToTxnRequest) -> Result<(), ErrorCode> {
    call.authorize(Operation::Write, Resource::TransactionalId(&request.transactional_id))?;
    call.authorize(Operation::Read, Resource::Group(&request.group_id))?;
    cx.services.groups.create_topic(OFFSETS_TOPIC).await;
    let producer = Producer::new(request.producer_id.0, request.producer_epoch);
    let index =
        home_of(&cx.services.image(), OFFSETS_TOPIC, &request.group_id).ok_or(ErrorCode::CoordinatorLoadInProgress)?;
    cx.add(&request.transactional_id, producer, &[TopicPartition::new(OFFSETS_TOPIC, index)], Protocol::V1).await[0]
}
