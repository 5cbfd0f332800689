//! The transaction APIs, one to a file.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod describe_transactions;
mod end_txn;
mod init_producer_id;
mod list_transactions;
mod txn_offset_commit;
mod write_txn_markers;

use std::sync::Arc;

use ottla_protocol::{ErrorCode, TopicPartition, messages};

use super::Transactions;
use crate::call::apis;

apis!(Transactions {
    messages::InitProducerIdRequest => init_producer_id::handle;
    messages::AddPartitionsToTxnRequest => add_partitions_to_txn::handle;
    messages::AddOffsetsToTxnRequest => add_offsets_to_txn::handle;
    messages::EndTxnRequest => end_txn::handle;
    messages::WriteTxnMarkersRequest => write_txn_markers::handle;
    messages::TxnOffsetCommitRequest => txn_offset_commit::handle;
    messages::DescribeTransactionsRequest => describe_transactions::handle;
    messages::ListTransactionsRequest => list_transactions::handle;
});

/// The version of most of these requests that brought PRODUCER_FENCED (KIP-588).
const FENCED_SINCE: i16 = 2;

fn partitions_of(topic: &str, indexes: &[i32]) -> impl Iterator<Item = TopicPartition> {
    let topic: Arc<str> = topic.into();
    indexes.iter().map(move |&index| TopicPartition::new(topic.clone(), index))
}

/// The code for a client that may be too old to know PRODUCER_FENCED.
fn code_for<T>(outcome: &Result<T, ErrorCode>, knows_fenced: bool) -> i16 {
    match outcome {
        Err(ErrorCode::ProducerFenced) if !knows_fenced => ErrorCode::InvalidProducerEpoch.code(),
        outcome => ottla_protocol::code_of(outcome),
    }
}
