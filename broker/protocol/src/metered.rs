//! Bounds what a request can take once it is decoded, where two bytes on the wire may become a hundred in memory.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::ByteBuf;

/// Runs dry after so many reads, however many bytes are left.
pub(crate) struct Metered {
    pub(crate) bytes: Bytes,
    pub(crate) reads_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        if self.reads_left > 0 { &self.bytes } else { &[] }
    }

    fn advance(&mut self, count: usize) {
        self.reads_left = self.reads_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Metered {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}
