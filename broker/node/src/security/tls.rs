//! A server's side of TLS.

use std::io;
use std::time::Duration;

use ottla_client::ReadAhead;
use ottla_security::Principal;
use tokio_rustls::TlsAcceptor;

use super::Protection;
use crate::{Socket, copying};

/// A client that takes longer holds a seat for nothing.
const HANDSHAKE_MAX: Duration = Duration::from_secs(10);

impl Protection {
    /// Shakes hands if this is a TLS listener, and gives whom the client's certificate stands for.
    pub(crate) async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<(Box<dyn Socket>, Principal)> {
        let Some(config) = self.server() else { return Ok((socket, Principal::anonymous())) };
        // Boxed, or every connection's task would have room for a handshake.
        let handshake = Box::pin(TlsAcceptor::from(config).accept(ReadAhead::new(socket.into_stream())));
        let stream = tokio::time::timeout(HANDSHAKE_MAX, handshake).await??;
        // With SASL it is the login that counts.
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).filter(|_| self.sasl.is_none());
        let user = certificate.map(|certificate| self.names.user_of(certificate)).transpose();
        let user = user.map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        Ok((copying(stream), user.as_deref().map_or_else(Principal::anonymous, Principal::user)))
    }
}
