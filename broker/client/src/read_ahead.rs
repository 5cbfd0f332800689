//! rustls reads 4 KiB at a time, which would be a system call for each.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::Stream;

const BUFFER_BYTES: usize = 64 << 10;

/// Buffers reads. Unlike tokio's `BufReader`, it holds no memory while the peer is silent.
pub struct ReadAhead {
    stream: Box<dyn Stream>,
    buffer: BytesMut,
}

impl ReadAhead {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { stream, buffer } = self.get_mut();
        if buffer.is_empty() {
            let mut fresh = BytesMut::with_capacity(BUFFER_BYTES);
            ready!(pin!(stream.read_buf(&mut fresh)).poll(cx))?;
            *buffer = fresh;
        }
        let len = buffer.len().min(out.remaining());
        out.put_slice(&buffer[..len]);
        buffer.advance(len);
        if buffer.is_empty() {
            *buffer = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
