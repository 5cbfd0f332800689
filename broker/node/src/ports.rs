//! The way in: what a node needs in order to be reached.

use std::io;
use std::net::IpAddr;

use ottla_client::{BoxFuture, Stream};
use ottla_settings::Listener;
use tokio::io::{AsyncRead, AsyncWriteExt};

use crate::Part;

/// What is copied at a time: enough to repay a system call, and little enough to stay in the processor's cache.
const CHUNK_BYTES: usize = 64 << 10;

pub trait Ports: Send + Sync {
    /// Until this is called a connection must be refused, which tells the controller that the last process is gone.
    fn listen(&self, listener: &Listener) -> io::Result<Box<dyn Acceptor>>;
}

pub trait Acceptor: Send {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Socket>, IpAddr)>>;
}

pub trait Socket: Send {
    /// What the peer sends.
    fn incoming(&mut self) -> &mut (dyn AsyncRead + Send + Unpin);
    /// Sends all of `parts`.
    fn send<'a>(&'a mut self, parts: &'a [Part]) -> BoxFuture<'a, io::Result<()>>;
    /// The most that it holds of its own while a send is stalled.
    fn memory(&self) -> usize;
    fn into_stream(self: Box<Self>) -> Box<dyn Stream>;
}

/// A socket for a stream that cannot send from a file.
pub fn copying(stream: impl Stream + 'static) -> Box<dyn Socket> {
    Box::new(Copying(stream))
}

struct Copying<S>(S);

impl<S: Stream + 'static> Socket for Copying<S> {
    fn incoming(&mut self) -> &mut (dyn AsyncRead + Send + Unpin) {
        &mut self.0
    }

    fn send<'a>(&'a mut self, parts: &'a [Part]) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move {
            let (mut chunk, mut filled) = (vec![0; parts.iter().map(Part::len).sum::<usize>().min(CHUNK_BYTES)], 0);
            for part in parts {
                let mut from = 0;
                while from < part.len() {
                    let len = (part.len() - from).min(chunk.len() - filled);
                    part.read_at(&mut chunk[filled..filled + len], from)?;
                    (from, filled) = (from + len, filled + len);
                    if filled == chunk.len() {
                        self.0.write_all(&chunk[..std::mem::take(&mut filled)]).await?;
                    }
                }
            }
            self.0.write_all(&chunk[..filled]).await?;
            self.0.flush().await
        })
    }

    /// A chunk, the same again encrypted, and as much that was read ahead.
    fn memory(&self) -> usize {
        3 * CHUNK_BYTES
    }

    fn into_stream(self: Box<Self>) -> Box<dyn Stream> {
        Box::new(self.0)
    }
}
