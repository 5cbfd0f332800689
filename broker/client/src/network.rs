//! The way to other nodes.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;

use ottla_protocol::Address;
use ottla_security::sasl::Login;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::resolver::SYSTEM_RESOLVER;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// An ordered stream of bytes in both directions.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub trait Network: Send + Sync {
    /// Fails with [`io::ErrorKind::ConnectionRefused`] only if nothing listens on the host, or a firewall says so.
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;

    /// Starts to resolve `host` in the background, so that a later connect need not wait for DNS.
    fn prefetch_host(&self, _host: &str) {}

    /// What a connection logs in with, if the listeners use SASL.
    fn login(&self) -> Option<Arc<Login>> {
        None
    }
}

/// The operating system's network.
#[derive(Clone, Copy, Debug)]
pub struct Tcp;

impl Network for Tcp {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let stream = match address.host.parse::<IpAddr>() {
                Ok(ip) => TcpStream::connect((ip, address.port)).await?,
                Err(_) => SYSTEM_RESOLVER.connect(&address.host, address.port).await?,
            };
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Stream>)
        })
    }

    fn prefetch_host(&self, host: &str) {
        if host.parse::<IpAddr>().is_err() {
            SYSTEM_RESOLVER.start_lookup(host);
        }
    }
}
