//! Giving a transactional id to a new incarnation of its producer, which fences all earlier ones.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_protocol::transaction::{Producer, Protocol};
use ottla_protocol::{ErrorCode, ProducerEpoch};

use super::{Context, IDS_MAX, Shard, State, Transaction, bumped, check_id, is_exhausted};

impl Shard {
    /// A producer that recovers from an error says who it was, and is refused if another has taken over (KIP-360).
    pub fn init(
        &mut self,
        cx: &mut Context<'_>,
        id: &str,
        timeout_ms: i32,
        was: Option<Producer>,
    ) -> Result<Producer, ErrorCode> {
        check_id(id)?;
        if timeout_ms <= 0 || Duration::from_millis(timeout_ms as u64) > cx.config.timeout_max {
            return Err(ErrorCode::InvalidTransactionTimeout);
        }
        let current = self.transactions.get(id);
        let (producer, last_epoch) = match current {
            None if self.transactions.len() >= IDS_MAX => return Err(ErrorCode::PolicyViolation),
            None => (fresh(cx)?, None),
            Some(current) => {
                let is_retry = was.map_or(Ok(false), |was| current.has_just_succeeded(was))?;
                match current.state {
                    State::Prepare(_) => return Err(ErrorCode::ConcurrentTransactions),
                    State::Ongoing if is_retry => return Err(ErrorCode::ProducerFenced),
                    State::Ongoing => {
                        self.fence(cx, id)?;
                        // Whoever asked for the abort must not be the one whom it fences.
                        self.transactions.get_mut(id).expect("it was just written").last_epoch =
                            was.map(|was| was.epoch);
                        return Err(ErrorCode::ConcurrentTransactions);
                    }
                    _ if is_retry && current.producer.epoch.0 < i16::MAX => (current.producer, current.last_epoch),
                    _ if is_exhausted(current.producer.epoch) => (fresh(cx)?, was.map(|was| was.epoch)),
                    _ => (bumped(current.producer), was.map(|was| was.epoch)),
                }
            }
        };
        let next = Transaction {
            producer,
            // Whom a retry of this request will claim to be.
            previous_id: was.map(|was| was.id).or(current.map(|current| current.producer.id)),
            next_id: None,
            last_epoch,
            timeout_ms,
            state: State::Empty,
            partitions: BTreeSet::new(),
            started_at: None,
            updated_at: cx.wall,
            protocol: current.map_or(Protocol::V1, |current| current.protocol),
        };
        self.write(cx, id, Some(next)).map(|()| producer)
    }
}

fn fresh(cx: &mut Context<'_>) -> Result<Producer, ErrorCode> {
    Ok(Producer { id: cx.host.new_producer_id()?, epoch: ProducerEpoch(0) })
}

impl Transaction {
    /// False if `was` is the current producer, and true if that is its own next epoch, of which it has not heard.
    fn has_just_succeeded(&self, was: Producer) -> Result<bool, ErrorCode> {
        let is_same_line = was.id == self.producer.id || Some(was.id) == self.previous_id && is_exhausted(was.epoch);
        let is_ending = matches!(self.state, State::Prepare(_));
        if was == self.producer || is_ending && was == self.heir() {
            Ok(false)
        } else if is_same_line && Some(was.epoch) == self.last_epoch {
            Ok(true)
        } else {
            Err(ErrorCode::ProducerFenced)
        }
    }
}
