//! Cuts a stream of bytes into size-prefixed frames.

use std::io;

use bytes::{Buf, BytesMut};
use ottla_protocol::frame::SIZE_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The room that a read gets when no frame's size is known yet.
const READ_BYTES_MIN: usize = 4 << 10;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {size} bytes is outside the limit of {limit}")]
    Size { size: i32, limit: usize },
    #[error("the peer closed the connection")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A receive buffer. Its memory is used again once the frames taken from it have been dropped.
#[derive(Debug)]
pub struct Frames {
    buffer: BytesMut,
    frame_bytes_max: usize,
    /// The most that the buffer has held since it was last shrunk.
    touched: usize,
}

impl Frames {
    pub fn new(frame_bytes_max: usize) -> Self {
        Self { buffer: BytesMut::new(), frame_bytes_max, touched: 0 }
    }

    pub fn set_limit(&mut self, frame_bytes_max: usize) {
        self.frame_bytes_max = frame_bytes_max;
    }

    /// The bytes that the first frame takes, its size included, once that is known.
    fn first_len(&self) -> Result<Option<usize>, FrameError> {
        let Some(size) = self.buffer.first_chunk().map(|size| i32::from_be_bytes(*size)) else { return Ok(None) };
        match usize::try_from(size) {
            Ok(len) if len <= self.frame_bytes_max => Ok(Some(SIZE_BYTES + len)),
            _ => Err(FrameError::Size { size, limit: self.frame_bytes_max }),
        }
    }

    /// The bytes that have arrived and not been taken.
    pub fn buffered(&self) -> usize {
        self.buffer.len()
    }

    /// Whether [`Self::take`] needs no more bytes for its answer.
    pub fn has_frame(&self) -> bool {
        self.first_len().map_or(true, |len| len.is_some_and(|len| len <= self.buffer.len()))
    }

    /// Takes the next frame, less its size, if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<BytesMut>, FrameError> {
        Ok(self.first_len()?.filter(|&len| len <= self.buffer.len()).map(|len| {
            self.buffer.advance(SIZE_BYTES);
            self.buffer.split_to(len - SIZE_BYTES)
        }))
    }

    /// The room that the next read gets. It grows with the bytes that have arrived, so a bare size reserves little.
    fn next_read(&self) -> usize {
        let arrived = self.buffer.len();
        let missing = self.first_len().ok().flatten().map_or(0, |len| len.saturating_sub(arrived));
        // Stopping just past this frame leaves little to move when the buffer is used again from its start.
        missing.min(arrived.max(self.touched - arrived)) + READ_BYTES_MIN
    }

    /// Reads once. Cancelling it loses nothing.
    pub async fn fill(&mut self, mut stream: impl AsyncRead + Unpin) -> Result<(), FrameError> {
        let wanted = self.next_read();
        self.buffer.reserve(wanted);
        match stream.read_buf(&mut bytes::BufMut::limit(&mut self.buffer, wanted)).await {
            Ok(0) => Err(FrameError::Closed),
            // Most peers close without telling TLS. Frames have sizes, so none can be cut short unnoticed.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(FrameError::Closed),
            Err(error) => Err(error.into()),
            Ok(_) => {
                self.touched = self.touched.max(self.buffer.len());
                Ok(())
            }
        }
    }

    /// About how much of the buffer may be resident after the next read.
    pub fn memory(&self) -> usize {
        self.touched.max(self.buffer.len() + self.next_read())
    }

    /// Waits for the next frame. Cancelling it loses nothing.
    pub async fn next(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> Result<BytesMut, FrameError> {
        loop {
            if let Some(frame) = self.take()? {
                return Ok(frame);
            }
            self.fill(&mut *stream).await?;
        }
    }

    /// Gives the memory of an idle connection back.
    pub fn shrink(&mut self) {
        self.buffer = BytesMut::from(&self.buffer[..]);
        self.touched = self.buffer.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn frames_come_out_whole_and_in_order() {
        let mut stream = &[0, 0, 0, 2, 1, 2, 0, 0, 0, 0, 0, 0, 0, 1, 3, 0, 0][..];
        let mut frames = Frames::new(2);
        for expected in [&[1, 2][..], &[], &[3]] {
            assert_eq!(frames.next(&mut stream).await.unwrap(), expected);
        }
        assert!(matches!(frames.next(&mut stream).await, Err(FrameError::Closed)));
    }

    #[tokio::test]
    async fn a_negative_or_oversized_frame_is_refused_on_its_size_alone() {
        for size in [-1, 3_i32] {
            let result = Frames::new(2).next(&mut &size.to_be_bytes()[..]).await;
            assert!(matches!(result, Err(FrameError::Size { .. })));
        }
    }
}
