//! Ending a transaction: the decision is logged, markers take it to the partitions, and then it is complete.

use std::collections::BTreeSet;

use ottla_protocol::ErrorCode;
use ottla_protocol::transaction::{Outcome, Producer, Protocol};

use super::{Context, Shard, State, Transaction, bumped, is_exhausted};

impl Shard {
    /// Returns who the producer is from now on.
    pub fn end(
        &mut self,
        cx: &mut Context<'_>,
        id: &str,
        producer: Producer,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Result<Producer, ErrorCode> {
        let current = self.known(id)?;
        if current.has_been_ended_by(producer, protocol) {
            return match current.state {
                State::Complete(decided) if decided == outcome => Ok(current.producer),
                State::Prepare(decided) if decided == outcome => Err(ErrorCode::ConcurrentTransactions),
                // The coordinator aborted it, at its timeout or for a new producer, and the epoch bump makes this commit
                // look like a retry. Applications recover from being fenced, as under V1 (KAFKA-20785).
                _ if (protocol, outcome) == (Protocol::V2, Outcome::Commit) => Err(ErrorCode::ProducerFenced),
                _ => Err(ErrorCode::InvalidTxnState),
            };
        }
        let current = self.writable(id, producer)?;
        // A producer whose first write failed cannot know whether that began a transaction, so it may always abort.
        if current.state != State::Ongoing && (protocol, outcome) != (Protocol::V2, Outcome::Abort) {
            return Err(ErrorCode::InvalidTxnState);
        }
        let decided = current.decided(cx, outcome, protocol)?;
        let heir = decided.heir();
        self.write(cx, id, Some(decided)).map(|()| heir)
    }

    /// Aborts an open transaction with a new epoch, so that its producer can write no more.
    pub(super) fn fence(&mut self, cx: &mut Context<'_>, id: &str) -> Result<(), ErrorCode> {
        let mut decided = self.known(id)?.decided(cx, Outcome::Abort, cx.protocol)?;
        if cx.protocol == Protocol::V1 {
            (decided.last_epoch, decided.producer) = (Some(decided.producer.epoch), bumped(decided.producer));
        }
        self.write(cx, id, Some(decided))
    }

    /// Notes that every partition has the marker of the decision that was announced for `id`.
    pub fn complete(&mut self, cx: &mut Context<'_>, id: &str) -> Result<(), ErrorCode> {
        let Some(current @ &Transaction { state: State::Prepare(outcome), .. }) = self.transactions.get(id) else {
            panic!("transaction {id:?} is completed but not decided");
        };
        let (state, producer) = (State::Complete(outcome), current.heir());
        let next =
            Transaction { state, producer, next_id: None, partitions: BTreeSet::new(), ..current.successor(cx.wall) };
        self.write(cx, id, Some(next))
    }
}

impl Transaction {
    /// Whether the latest decision is about the transaction that `producer` means.
    fn has_been_ended_by(&self, producer: Producer, protocol: Protocol) -> bool {
        let has_moved_id =
            self.previous_id == Some(producer.id) && is_exhausted(producer.epoch) && self.producer.epoch.0 == 0;
        matches!(self.state, State::Prepare(_) | State::Complete(_))
            && match protocol {
                Protocol::V1 => self.producer == producer,
                Protocol::V2 => self.producer == bumped(producer) || has_moved_id,
            }
    }

    fn decided(&self, cx: &mut Context<'_>, outcome: Outcome, protocol: Protocol) -> Result<Self, ErrorCode> {
        let mut next = Self { state: State::Prepare(outcome), protocol, ..self.successor(cx.wall) };
        if self.state != State::Ongoing {
            next.started_at = Some(cx.wall);
        }
        if protocol == Protocol::V2 {
            next.next_id = is_exhausted(self.producer.epoch).then(|| cx.host.new_producer_id()).transpose()?;
            (next.last_epoch, next.producer) = (Some(self.producer.epoch), bumped(self.producer));
        }
        Ok(next)
    }
}
