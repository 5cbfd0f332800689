//! One connection, one request at a time, in the newest version that both sides know.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ottla_protocol::frame::{self, Header};
use ottla_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use ottla_protocol::wire::WireError;
use ottla_protocol::{Address, ApiKey, ErrorCode, Request, StrBytes, VersionRange, from_code};
use ottla_security::sasl::Login;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use crate::login::log_in;
use crate::{BoxFuture, FrameError, Frames, Network, Stream};

/// The first version that lists features whose range starts at 0, and the newest that Kafka 3.9 knows.
const API_VERSIONS_VERSION: i16 = 4;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect: {0}")]
    Connect(io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("no answer within {0:?}")]
    TimedOut(Duration),
    #[error("malformed message: {0}")]
    Wire(#[from] WireError),
    #[error("the peer serves no version of {0:?} that we can send")]
    Unsupported(ApiKey),
    #[error("the peer refused ApiVersions: {0}")]
    Handshake(ErrorCode),
    #[error("cannot log in: {0}")]
    Login(String),
}

impl ClientError {
    /// Whether the host answered that nothing listens, which shows that the process is gone.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Connect(error) if error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// Whether TLS or the login failed, which trying again seldom cures.
    pub fn is_distrust(&self) -> bool {
        match self {
            Self::Connect(error) | Self::Frame(FrameError::Io(error)) => error.kind() == io::ErrorKind::InvalidData,
            other => matches!(other, Self::Login(_)),
        }
    }
}

/// After any error but [`ClientError::Unsupported`], or a cancelled call, drop it: an answer may still be on its way.
pub struct Connection {
    stream: Box<dyn Stream>,
    frames: Frames,
    out: BytesMut,
    client_id: String,
    correlation_id: i32,
    timeout: Duration,
    api_versions: ApiVersionsResponse,
    /// The next login, and when it is due.
    login: Option<(Arc<Login>, Instant)>,
}

impl Connection {
    /// Connects, learns the peer's versions and logs in. `timeout` holds for the connect and for each request.
    pub async fn open(
        network: &dyn Network,
        address: &Address,
        client_id: &str,
        timeout: Duration,
    ) -> Result<Self, ClientError> {
        let connect = tokio::time::timeout(timeout, network.connect(address));
        let mut connection = Self {
            stream: connect.await.map_err(|_| ClientError::TimedOut(timeout))?.map_err(ClientError::Connect)?,
            frames: Frames::new(i32::MAX as usize),
            out: BytesMut::new(),
            client_id: client_id.to_owned(),
            correlation_id: 0,
            timeout,
            api_versions: ApiVersionsResponse::default(),
            login: None,
        };
        let request = ApiVersionsRequest::default()
            .with_client_software_name(StrBytes::from_static_str("ottla"))
            .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")));
        connection.api_versions = connection.send_as(&request, API_VERSIONS_VERSION).await?;
        from_code(connection.api_versions.error_code).map_err(ClientError::Handshake)?;
        if let Some(login) = network.login() {
            connection.log_in(login).await?;
        }
        Ok(connection)
    }

    /// A named type, since the future of a request cannot contain itself.
    fn log_in(&mut self, login: Arc<Login>) -> BoxFuture<'_, Result<(), ClientError>> {
        Box::pin(async move {
            let began = Instant::now();
            // Early, so that no request arrives after the end (KIP-368).
            self.login = log_in(self, &login).await?.map(|lifetime| (login, began + lifetime.mul_f64(0.8)));
            Ok(())
        })
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// What the peer said of its APIs and features when we connected.
    pub fn api_versions(&self) -> &ApiVersionsResponse {
        &self.api_versions
    }

    /// The newest version of `R` that both sides know.
    pub fn version<R: Request>(&self) -> Result<i16, ClientError> {
        let theirs = self.api_versions.api_keys.iter().find(|api| api.api_key == R::KEY);
        theirs
            .map(|api| R::VERSIONS.intersect(&VersionRange { min: api.min_version, max: api.max_version }))
            .filter(|common| !common.is_empty())
            .map(|common| common.max)
            .ok_or(ClientError::Unsupported(key_of::<R>()))
    }

    pub async fn send<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        self.send_as(request, self.version::<R>()?).await
    }

    pub async fn send_as<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, ClientError> {
        let body = self.exchange(key_of::<R>(), version, |out| frame::encode(request, version, out)).await?;
        Ok(frame::decode(body, version)?)
    }

    /// Sends the body that `write` appends, and returns the body of the answer.
    pub async fn exchange(
        &mut self,
        key: ApiKey,
        version: i16,
        write: impl FnOnce(&mut BytesMut) -> Result<(), WireError>,
    ) -> Result<Bytes, ClientError> {
        if let Some((login, _)) = self.login.take_if(|(_, due)| *due <= Instant::now()) {
            self.log_in(login).await?;
        }
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = Header { key, version, correlation_id: self.correlation_id };
        self.out.clear();
        let start = header.begin_request(&self.client_id, &mut self.out);
        write(&mut self.out)?;
        frame::finish(&mut self.out, start, 0);
        let timeout = self.timeout;
        let round_trip = async {
            self.stream.write_all(&self.out).await?;
            self.stream.flush().await?;
            self.frames.next(&mut self.stream).await
        };
        let frame = tokio::time::timeout(timeout, round_trip).await.map_err(|_| ClientError::TimedOut(timeout))??;
        Ok(header.response_body(&frame.freeze())?)
    }

    /// Waits until the peer closes a connection that has no request in flight. Cancelling it is harmless.
    pub async fn closed(&mut self) {
        // Bytes that nobody asked for end the connection just as well.
        let _ = self.frames.fill(&mut self.stream).await;
    }
}

fn key_of<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("every request type has a key")
}
