//! TCP listeners, and sockets that send records straight from the page cache.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;

use ottla_client::{BoxFuture, Stream};
use ottla_log::{FileRange, OsDisk};
use ottla_node::{Acceptor, Part, Ports, Socket};
use ottla_protocol::Address;
use ottla_settings::Listener;
use rustix::net::{SendAncillaryBuffer, SendFlags, sockopt};
use tokio::io::{AsyncRead, Interest};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// Room for all the clients of a broker that has just died. The kernel caps it at `somaxconn`.
const BACKLOG: u32 = 4096;
/// Linux's `IOV_MAX`.
const SLICES_MAX: usize = 1024;

/// Claims a port, which refuses connections until it is listened on. An empty host is every interface, in
/// both IP families. So is 0.0.0.0, as in Java.
pub(crate) fn bind(address: &Address) -> io::Result<TcpSocket> {
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(address).map(|()| socket)
    };
    if address.host.is_empty() || address.host == "0.0.0.0" {
        let has_ipv6 = TcpSocket::new_v6().is_ok();
        let any: IpAddr = if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        return bind((any, address.port).into());
    }
    // As Java does, so that `localhost` is where clients look for it.
    let resolved = (address.host.as_str(), address.port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    bind(resolved.ok_or(io::ErrorKind::AddrNotAvailable)?)
}

pub(crate) fn listen(address: &Address) -> io::Result<TcpListener> {
    bind(address)?.listen(BACKLOG)
}

pub(crate) struct TcpPorts;

impl Ports for TcpPorts {
    fn listen(&self, listener: &Listener) -> io::Result<Box<dyn Acceptor>> {
        Ok(Box::new(TcpAcceptor(listen(&listener.address)?)))
    }
}

struct TcpAcceptor(TcpListener);

impl Acceptor for TcpAcceptor {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, IpAddr)>> {
        Box::pin(async {
            let (stream, peer) = self.0.accept().await?;
            OsDisk::note_descriptor(stream.as_fd());
            stream.set_nodelay(true)?;
            sockopt::set_socket_keepalive(&stream, true)?;
            Ok((Box::new(Plaintext(stream)) as Box<dyn Socket>, peer.ip().to_canonical()))
        })
    }
}

struct Plaintext(TcpStream);

impl Socket for Plaintext {
    fn incoming(&mut self) -> &mut (dyn AsyncRead + Send + Unpin) {
        &mut self.0
    }

    fn send<'a>(&'a mut self, mut parts: &'a [Part]) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            while let Some(first) = parts.first() {
                if let Part::File(range) = first {
                    self.send_file(range).await?;
                    parts = &parts[1..];
                    continue;
                }
                let in_memory = parts.iter().take(SLICES_MAX).map_while(|part| match part {
                    Part::Bytes(bytes) => Some(IoSlice::new(bytes)),
                    Part::File(_) => None,
                });
                let mut slices: Vec<_> = in_memory.collect();
                parts = &parts[slices.len()..];
                // A header goes out in the same packet as the records behind it.
                let more = if parts.is_empty() { SendFlags::empty() } else { SendFlags::MORE };
                self.send_slices(&mut slices, more | SendFlags::NOSIGNAL).await?;
            }
            Ok(())
        })
    }

    fn memory(&self) -> usize {
        0
    }

    fn into_stream(self: Box<Self>) -> Box<dyn Stream> {
        Box::new(self.0)
    }
}

impl Plaintext {
    async fn send_slices(&self, mut slices: &mut [IoSlice<'_>], flags: SendFlags) -> io::Result<()> {
        while !slices.is_empty() {
            let send = || Ok(rustix::net::sendmsg(&self.0, slices, &mut SendAncillaryBuffer::default(), flags)?);
            let sent = self.0.async_io(Interest::WRITABLE, send).await?;
            IoSlice::advance_slices(&mut slices, sent);
        }
        Ok(())
    }

    async fn send_file(&self, range: &FileRange) -> io::Result<()> {
        let (mut position, end) = (range.position, range.position + range.len as u64);
        while position < end {
            let left = (end - position) as usize;
            // For each call, so that a slow reader keeps no descriptor from being closed.
            let send = || Ok(rustix::fs::sendfile(&self.0, range.file.get_descriptor()?, Some(&mut position), left)?);
            if self.0.async_io(Interest::WRITABLE, send).await? == 0 {
                // The log has been truncated, and the frame can never be completed.
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcard_hosts_bind_both_ip_families() {
        for host in ["", "0.0.0.0"] {
            let socket = bind(&Address::new(host, 0)).unwrap();
            let is_dual_stack = socket.local_addr().unwrap().is_ipv6() && !sockopt::ipv6_v6only(&socket).unwrap();
            assert_eq!(is_dual_stack, TcpSocket::new_v6().is_ok(), "host {host:?}");
        }
    }
}
