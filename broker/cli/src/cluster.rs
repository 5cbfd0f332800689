//! A cluster from the outside: which node to ask, over which connection, and when to try again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ottla_client::admin::{AdminError, LogDir, Metadata, OffsetQuery, Outcome};
use ottla_client::{Address, ClientError, Connection, Security};
use ottla_protocol::{ErrorCode, NodeId, Offset, TopicPartition};
use tokio::time::{Instant, sleep};

const CLIENT_ID: &str = "ottla-cli";
/// A frozen node accepts a connection and then says nothing.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The head start that each broker gets over the next, when any will do.
const STAGGER: Duration = Duration::from_millis(200);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Cluster {
    security: Security,
    bootstrap: Vec<Address>,
    pub(crate) timeout: Duration,
    /// The brokers as last described, for when those that we began with are gone.
    known: RefCell<Vec<Address>>,
    idle: RefCell<BTreeMap<Address, Connection>>,
}

#[derive(Debug, thiserror::Error)]
#[error("no broker answers: {}", .0.join("; "))]
pub(crate) struct Unreachable(Vec<String>);

/// What is not so yet, but may be in a moment.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Pending(pub(crate) String);

impl Cluster {
    pub fn new(security: Security, bootstrap: Vec<Address>, timeout: Duration) -> Self {
        Self { security, bootstrap, timeout, known: RefCell::default(), idle: RefCell::default() }
    }

    /// Makes a call to one node, once.
    pub(crate) async fn at<T>(
        &self,
        address: &Address,
        call: impl AsyncFnOnce(&mut Connection) -> Outcome<T>,
    ) -> Result<T> {
        let connection = self.connect(address).await.map_err(AdminError::from).with_context(|| address.to_string())?;
        self.call(address, connection, call).await
    }

    /// Makes a call to whichever broker answers first, once. So a change is never made twice.
    pub(crate) async fn any<T>(&self, call: impl AsyncFnOnce(&mut Connection) -> Outcome<T>) -> Result<T> {
        let mut candidates = [&self.bootstrap[..], &self.known.borrow()].concat();
        candidates.sort_by_key(|address| !self.idle.borrow().contains_key(address));
        let turns = (0..).zip(&candidates).filter(|&(turn, address)| !candidates[..turn as usize].contains(address));
        let mut attempts: FuturesUnordered<_> = turns
            .map(async |(turn, address)| {
                sleep(STAGGER * turn).await;
                (address, self.connect(address).await)
            })
            .collect();
        let mut failures = Vec::new();
        while let Some((address, attempt)) = attempts.next().await {
            match attempt {
                Ok(connection) => {
                    drop(attempts);
                    return self.call(address, connection, call).await;
                }
                Err(error) => failures.push(format!("{address}: {error}")),
            }
        }
        Err(Unreachable(failures).into())
    }

    /// Asks any broker a question, and another if that fails.
    pub(crate) async fn ask<T>(&self, call: impl AsyncFn(&mut Connection) -> Outcome<T>) -> Result<T> {
        self.retry(async || self.any(&call).await).await
    }

    /// Makes a call that is safe to repeat to a group's coordinator, and follows it if it moves.
    pub(crate) async fn at_coordinator<T>(
        &self,
        group: &str,
        call: impl AsyncFn(&mut Connection) -> Outcome<T>,
    ) -> Result<T> {
        self.retry(async || {
            let coordinator = self.any(async |broker| broker.find_coordinator(group).await).await?;
            self.at(&coordinator, &call).await
        })
        .await
    }

    /// Repeats `attempt` while its failure may pass, for as long as the timeout allows. That counts from the first
    /// failure, since a node that has frozen takes a whole timeout to fail.
    pub(crate) async fn retry<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let mut failing_since = None;
        loop {
            match attempt().await {
                Err(error) if self.has_hope(&error, *failing_since.get_or_insert_with(Instant::now)) => {
                    sleep(RETRY_PAUSE).await
                }
                outcome => return outcome,
            }
        }
    }

    pub(crate) fn has_hope(&self, error: &anyhow::Error, failing_since: Instant) -> bool {
        self.may_pass(error) && failing_since.elapsed() < self.timeout
    }

    pub(crate) fn may_pass(&self, error: &anyhow::Error) -> bool {
        match error.downcast_ref() {
            Some(AdminError::Refused { code, .. }) => code.is_retriable(),
            Some(AdminError::Client(error)) => {
                !error.is_distrust() && !matches!(**error, ClientError::Unsupported(_) | ClientError::Wire(_))
            }
            Some(AdminError::Missing(_)) => false,
            None if error.is::<Pending>() => true,
            // A cluster that we have never reached is more likely misnamed than restarting.
            None => error.is::<Unreachable>() && !self.known.borrow().is_empty(),
        }
    }

    /// Describes these topics, which must exist, or else all.
    pub(crate) async fn metadata(&self, topics: Option<&[String]>) -> Result<Metadata> {
        self.retry(async || self.metadata_once(topics).await).await
    }

    pub(crate) async fn metadata_once(&self, topics: Option<&[String]>) -> Result<Metadata> {
        let metadata = self.any(async |broker| broker.metadata(topics).await).await?;
        self.known.replace(metadata.brokers.values().cloned().collect());
        match metadata.refused.first_key_value() {
            None => Ok(metadata),
            Some((name, ErrorCode::UnknownTopicOrPartition)) => Err(anyhow!("there is no topic {name:?}")),
            Some((name, &code)) => Err(AdminError::from(code)).with_context(|| format!("topic {name:?}")),
        }
    }

    pub(crate) async fn topic(&self, name: &str) -> Result<Metadata> {
        self.metadata(Some(&[name.to_owned()])).await
    }

    /// Asks each partition's leader, once. Only a search by time can find nothing.
    pub(crate) async fn offsets(
        &self,
        metadata: &Metadata,
        partitions: impl IntoIterator<Item = TopicPartition>,
        query: OffsetQuery,
    ) -> BTreeMap<TopicPartition, Outcome<Option<Offset>>> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        partitions.into_iter().for_each(|it| by_leader.entry(metadata.leader_address(&it)).or_default().push(it));
        let answers = by_leader.into_iter().map(async |(leader, partitions)| {
            let found = self.at_leader(leader, async |leader| leader.list_offsets(&partitions, query).await).await;
            let found = found.unwrap_or_else(|error| vec![Err(error); partitions.len()]);
            partitions.into_iter().zip(found)
        });
        join_all(answers).await.into_iter().flatten().collect()
    }

    /// The offsets that can be had now, for a display that must not wait for a partition in trouble.
    pub(crate) async fn known_offsets(
        &self,
        metadata: &Metadata,
        partitions: impl IntoIterator<Item = TopicPartition>,
        query: OffsetQuery,
    ) -> BTreeMap<TopicPartition, Offset> {
        let offsets = self.offsets(metadata, partitions, query).await.into_iter();
        offsets.filter_map(|(partition, offset)| Some((partition, offset.ok()??))).collect()
    }

    /// Like [`Self::at`], for partitions that may have no leader, and that share the outcome.
    pub(crate) async fn at_leader<T>(
        &self,
        leader: Option<&Address>,
        call: impl AsyncFnOnce(&mut Connection) -> Outcome<T>,
    ) -> Outcome<T> {
        let outcome = self.at(leader.ok_or(ErrorCode::LeaderNotAvailable)?, call).await;
        outcome.map_err(|error| error.downcast().expect("a call fails with an admin error"))
    }

    /// Asks each broker, once.
    pub(crate) async fn log_dirs(&self, metadata: &Metadata) -> BTreeMap<NodeId, Result<Vec<LogDir>>> {
        let brokers = metadata.brokers.iter();
        let answers = brokers.map(async |(&id, address)| (id, self.at(address, Connection::log_dirs).await));
        join_all(answers).await.into_iter().collect()
    }

    /// The bytes of each partition's largest replica, as far as the brokers say.
    pub(crate) async fn sizes(&self, metadata: &Metadata) -> BTreeMap<TopicPartition, u64> {
        let mut sizes = BTreeMap::new();
        let dirs = self.log_dirs(metadata).await.into_values().flatten().flatten();
        for (partition, bytes) in dirs.flat_map(|dir| dir.replicas) {
            sizes.entry(partition).and_modify(|most: &mut u64| *most = bytes.max(*most)).or_insert(bytes);
        }
        sizes
    }

    async fn connect(&self, address: &Address) -> Result<Connection, ClientError> {
        let idle = self.idle.borrow_mut().remove(address);
        if let Some(mut connection) = idle
            && connection.closed().now_or_never().is_none()
        {
            return Ok(connection);
        }
        let mut connection =
            Connection::open(&self.security, address, CLIENT_ID, CONNECT_TIMEOUT.min(self.timeout)).await?;
        connection.set_timeout(self.timeout);
        Ok(connection)
    }

    async fn call<T>(
        &self,
        address: &Address,
        mut connection: Connection,
        call: impl AsyncFnOnce(&mut Connection) -> Outcome<T>,
    ) -> Result<T> {
        match call(&mut connection).await {
            Err(error @ AdminError::Client(_)) => Err(error).with_context(|| address.to_string()),
            outcome => {
                self.idle.borrow_mut().insert(address.clone(), connection);
                Ok(outcome?)
            }
        }
    }
}

/// The outcome of a call that was about one thing.
pub(crate) fn only<T>(outcomes: Outcome<Vec<Outcome<T>>>) -> Outcome<T> {
    outcomes?.pop().expect("there is an outcome for each thing asked")
}

/// Fails with the first of `outcomes` that did, and says how many others there are.
pub(crate) fn all_succeeded(names: impl IntoIterator<Item: std::fmt::Display>, outcomes: Vec<Outcome>) -> Result<()> {
    let count = outcomes.len();
    let mut failures = names.into_iter().zip(outcomes).filter_map(|(name, outcome)| Some((name, outcome.err()?)));
    let Some((name, error)) = failures.next() else { return Ok(()) };
    let failed = 1 + failures.count();
    Err(error).context(if count == 1 { name.to_string() } else { format!("{failed} of {count} failed, first {name}") })
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_is_tried_again_but_not_for_ever() {
    let (cluster, mut attempts) = (Cluster::new(Security::default(), Vec::new(), Duration::from_secs(20)), 0);
    let frozen = async || -> Result<()> {
        attempts += 1;
        sleep(cluster.timeout).await;
        Err(AdminError::from(ClientError::TimedOut(cluster.timeout)).into())
    };
    assert!(cluster.retry(frozen).await.is_err());
    assert_eq!(attempts, 2);
}
