//! The running nodes, through Kafka's public APIs: reads from whoever knows, writes to the active controller.

mod accounts;
mod admin;
mod describe;
mod probe;
mod records;
mod topics;

use std::time::Duration;

use ottla_client::admin::{AdminError, Outcome, Resource};
use ottla_client::{Address, ClientError, Connection, Network, Security};
use ottla_operator_plan::Endpoints;
use ottla_operator_plan::live::Scope;
use ottla_protocol::{ErrorCode, NodeId};

pub(crate) use accounts::Accounts;
pub(crate) use probe::probe;

/// A node that is gone must not hold up a pass for long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds the size of a request or an answer that has an entry for each topic.
const TOPICS_PER_REQUEST: usize = 100;
/// Any broker knows all that we ask, so a few tries tell as much as many, and keep a pass short.
const BROKERS_ASKED_MAX: usize = 3;

/// The way to one cluster.
pub(crate) struct Kafka {
    pub(crate) security: Security,
    pub(crate) endpoints: Endpoints,
}

impl Kafka {
    async fn connect(&self, address: &Address) -> Outcome<Connection> {
        connect(&self.security, address).await
    }

    /// The answer of the first broker to give one.
    async fn ask_a_broker<T, F>(&self, ask: impl Fn(Connection) -> F) -> Result<T, String>
    where
        F: Future<Output = Outcome<T>>,
    {
        let mut failures = Vec::new();
        for broker in self.endpoints.brokers.iter().take(BROKERS_ASKED_MAX) {
            let answer = match self.connect(broker).await {
                Ok(connection) => ask(connection).await,
                Err(error) => Err(error),
            };
            match answer {
                Ok(answer) => return Ok(answer),
                Err(error) => failures.push(format!("{broker}: {error}")),
            }
        }
        Err(summary("broker", &failures))
    }
}

/// Whether the request itself is at fault, and not the moment at which it came.
pub(crate) fn is_final(error: &AdminError) -> bool {
    use ErrorCode::*;
    match error {
        AdminError::Client(error) => matches!(**error, ClientError::Unsupported(_)),
        AdminError::Refused { code, .. } => matches!(
            code,
            InvalidConfig | InvalidTopicException | InvalidUpdateVersion | PolicyViolation | TopicDeletionDisabled
        ),
        AdminError::Missing(_) => false,
    }
}

async fn connect(network: &dyn Network, address: &Address) -> Outcome<Connection> {
    let mut connection = Connection::open(network, address, crate::NAME, CONNECT_TIMEOUT).await?;
    connection.set_timeout(REQUEST_TIMEOUT);
    Ok(connection)
}

fn summary(role: &str, failures: &[String]) -> String {
    if failures.is_empty() { format!("no {role} is ready") } else { failures.join("; ") }
}

fn resource(scope: &Scope) -> Resource {
    match scope {
        Scope::Topic(name) => Resource::Topic(name.clone()),
        Scope::Node(id) => Resource::Node(NodeId(*id)),
        Scope::Cluster => Resource::Cluster,
    }
}
