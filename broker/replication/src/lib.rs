//! The leader and the followers of a partition: the ISR, the high watermark, truncation and fetch sessions.
//!
//! Invariant: no clock, socket, file or task here. Times and offsets come in, and decisions go out.

mod divergence;
mod leader;
mod session;

pub use divergence::{Continuity, LogEnd, continuity, truncation_point};
pub use leader::{Assignment, Leader, Proposal, Verdict};
pub use session::{FollowerSession, SessionStep};

#[cfg(test)]
mod tests;
