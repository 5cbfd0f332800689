//! Produce with a transactional id. Only a batch that opens a transaction in its partition has to wait for anything.

use bytes::BytesMut;
use ottla_protocol::frame::Header;
use ottla_protocol::produce::{ProduceRequest, Rejected};
use ottla_protocol::transaction::{Producer, Protocol};
use ottla_protocol::{ErrorCode, TopicPartition};
use ottla_records::BatchHeader;
use ottla_security::{Operation, Resource};

use super::Transactions;
use super::verify::Claim;
use crate::call::{CallError, Peer};
use crate::connection::Begun;
use crate::replicas::produce::{self, Clearance, Written};
use crate::reply::Reply;

const ABORTABLE_SINCE: i16 = 11;
const V2_SINCE: i16 = 12;

impl Transactions {
    pub(crate) fn produce<'a>(
        &'a self,
        peer: &'a Peer,
        header: Header,
        id: String,
        request: ProduceRequest,
        mut body: BytesMut,
    ) -> Result<Begun<'a>, CallError> {
        let (replicas, protocol) = (&self.services.replicas, Protocol::v2_if(header.version >= V2_SINCE));
        let authorize = || {
            replicas.with_image(|image| {
                peer.subject().authorize(image.acls(), Operation::Write, Resource::TransactionalId(&id))
            })
        };
        let (authorized, mut sender) = (std::cell::LazyCell::new(authorize), None);
        let clearances = request.partitions.iter().map(|asked| {
            // What is wrong with any other batch is found, and named, when it is checked in full.
            let batch = BatchHeader::parse(&body[asked.records.clone()]).ok().filter(BatchHeader::is_transactional);
            let Some(batch) = batch.and_then(|batch| batch.sequenced) else { return Ok(None) };
            (*authorized)?;
            // Before the coordinator adds the partition to the transaction.
            replicas.authorize(peer, Operation::Write, &asked.topic)?;
            if *sender.get_or_insert(batch.sender()) != batch.sender() {
                return Err(ErrorCode::InvalidProducerIdMapping.into());
            }
            Ok(replicas.draft_permit(&asked.topic, asked.index, batch, protocol)?)
        });
        let mut clearances: Vec<Clearance> = clearances.collect();
        let Some(producer) = sender.filter(|_| clearances.iter().any(|clearance| matches!(clearance, Ok(Some(_)))))
        else {
            let written = produce::write(replicas, peer, header, request, &mut body, &clearances)?;
            return Ok(Written::pipelined(written, replicas, peer));
        };
        // The producer's later batches must not overtake this one.
        Ok(Begun::Exclusive(Box::pin(async move {
            self.clear(header.version, &id, producer, &mut clearances).await;
            match produce::write(replicas, peer, header, request, &mut body, &clearances)? {
                Some(written) => Ok(written.reply(replicas, peer).await),
                None => Ok(Reply::from(bytes::Bytes::new())),
            }
        })))
    }

    /// Withdraws the permits that the coordinator does not agree to.
    async fn clear(&self, version: i16, id: &str, producer: Producer, clearances: &mut [Clearance]) {
        let protocol = Protocol::v2_if(version >= V2_SINCE);
        let partitions: Vec<TopicPartition> =
            clearances.iter().flatten().flatten().map(|permit| permit.partition.clone()).collect();
        let outcomes = self
            .vouch(Claim { id, producer, protocol, knows_abortable: version >= ABORTABLE_SINCE }, &partitions)
            .await;
        for (clearance, outcome) in
            clearances.iter_mut().filter(|clearance| matches!(clearance, Ok(Some(_)))).zip(outcomes)
        {
            if let Err(error) = outcome {
                *clearance = Err(rejection(error, protocol));
            }
        }
    }
}

fn rejection(error: ErrorCode, protocol: Protocol) -> Rejected {
    use ErrorCode::*;
    let code = match error {
        // Every producer tries again after this one, and without fetching metadata.
        NetworkException | CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator => NotEnoughReplicas,
        ConcurrentTransactions if protocol == Protocol::V1 => NotEnoughReplicas,
        error => error,
    };
    let message = format!("the transaction's coordinator did not confirm this partition: {error:?}");
    Rejected { message: Some(message), ..code.into() }
}
