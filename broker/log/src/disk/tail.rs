//! The bytes last written to a file. Followers, consumers and the journal all want a small batch a moment after it
//! is appended, and each would otherwise make a system call for it.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Shared equally by the open files that have a tail, until each is down to the least. A share shrinks at its next write.
const BUDGET_BYTES: usize = 4 << 20;
const SHARE_BYTES_MIN: usize = 1 << 10;
/// Beside a copy of more than this, a system call costs little.
const SHARE_BYTES_MAX: usize = 16 << 10;

static SHARERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Default)]
pub(super) struct Tail {
    /// It is among the sharers once this has memory.
    bytes: VecDeque<u8>,
    /// The position in the file that follows `bytes`.
    end: u64,
}

impl Tail {
    pub(super) fn note_write(&mut self, bytes: &[u8], position: u64) {
        // In steps, so that files that come and go do not resize all the others.
        let sharers = SHARERS.load(Relaxed).next_power_of_two();
        let share = (BUDGET_BYTES / sharers).clamp(SHARE_BYTES_MIN, SHARE_BYTES_MAX);
        if bytes.is_empty() || bytes.len() > share {
            *self = Self::default();
            return;
        }
        if self.bytes.capacity() == 0 {
            SHARERS.fetch_add(1, Relaxed);
        }
        let kept = if position == self.end { self.bytes.len().min(share - bytes.len()) } else { 0 };
        self.bytes.drain(..self.bytes.len() - kept);
        self.bytes.extend(bytes);
        self.bytes.shrink_to(share);
        self.end = position + bytes.len() as u64;
    }

    /// Fills `buffer` and returns true, if it has all of those bytes.
    pub(super) fn read_at(&self, buffer: &mut [u8], position: u64) -> bool {
        let Some(skipped) = position.checked_sub(self.end - self.bytes.len() as u64) else { return false };
        let (front, back) = self.bytes.as_slices();
        let mut rest = match front.get(skipped as usize..) {
            Some(front) => front.chain(back),
            None => back.get(skipped as usize - front.len()..).unwrap_or_default().chain(&[][..]),
        };
        rest.read_exact(buffer).is_ok()
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        if self.bytes.capacity() > 0 {
            SHARERS.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_has_the_last_small_write_and_only_what_the_file_has(
            steps in prop::collection::vec((prop_oneof![1..900_usize, 1..20_000_usize], 0..8_usize, 0..20_000_usize), 1..60)
        ) {
            let (mut tail, mut file) = (Tail::default(), Vec::<u8>::new());
            for (turn, (len, kind, back)) in steps.into_iter().enumerate() {
                let earlier = file.len().saturating_sub(back);
                let position = if kind == 0 { earlier } else { file.len() };
                let bytes = Vec::from_iter((0..len).map(|at| (at % 251 + turn) as u8));
                file.splice(position..file.len().min(position + len), bytes.iter().copied());
                tail.note_write(&bytes, position as u64);
                prop_assert!(tail.bytes.capacity() <= SHARE_BYTES_MAX);

                let read = |from: usize, len| Some(vec![0; len]).and_then(|mut to| tail.read_at(&mut to, from as u64).then_some(to));
                prop_assert!(len > SHARE_BYTES_MIN || read(position, len) == Some(bytes));
                if let Some(found) = read(earlier, 1 + kind * 100) {
                    prop_assert_eq!(Some(&found[..]), file.get(earlier..earlier + found.len()));
                }
                prop_assert_eq!(read(file.len(), 1), None);
            }
        }
    }
}
