//! What a step is given, and where it leaves its results.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use ottla_metadata::MetadataImage;
use ottla_protocol::{ErrorCode, Timestamp};
use ottla_settings::{ConsumerGroupSettings, Pace};

use crate::{JoinError, Joined, Record, Synced};

#[derive(Clone, Debug)]
pub struct Config {
    pub session_timeouts: RangeInclusive<Duration>,
    /// How long an empty group waits for further members before its first assignment.
    pub initial_rebalance_delay: Duration,
    pub members_max: usize,
    pub offset_metadata_bytes_max: usize,
    pub offsets_retention: Duration,
    pub consumer: ConsumerGroupSettings,
}

/// The shard's partition of `__consumer_offsets`.
pub trait Journal {
    /// Appends one batch, or nothing. The error is the one that the client is to see.
    fn append(&mut self, records: &[Record]) -> Result<(), ErrorCode>;
}

/// Pairs a join or a sync with its reply. The driver chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Join(Result<Joined, JoinError>),
    Sync(Result<Synced, ErrorCode>),
}

pub struct Context<'a> {
    pub config: &'a Config,
    pub image: &'a MetadataImage,
    pub now: Instant,
    pub wall: Timestamp,
    pub journal: &'a mut dyn Journal,
    /// The replies that this step made due, which may be to requests of earlier steps.
    pub replies: &'a mut Vec<(Ticket, Reply)>,
}

impl Context<'_> {
    pub(crate) fn pace(&self, group: &str) -> Pace {
        self.config.consumer.pace(self.image, group)
    }

    pub(crate) fn reply_to_join(&mut self, ticket: Option<Ticket>, result: Result<Joined, JoinError>) {
        self.replies.extend(ticket.map(|ticket| (ticket, Reply::Join(result))));
    }

    pub(crate) fn reply_to_sync(&mut self, ticket: Option<Ticket>, result: Result<Synced, ErrorCode>) {
        self.replies.extend(ticket.map(|ticket| (ticket, Reply::Sync(result))));
    }
}
