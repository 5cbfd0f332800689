//! Certificates, and the replacement of their authority with no break in trust.
//!
//! Invariant: no client or clock here. Time and what the nodes were seen to do come in as arguments. No type that holds
//! a private key is `Debug`, and no error quotes its input.

mod authority;
mod ca;
mod certificate;

pub use authority::{Authority, Evidence, Policy, Source};
pub use ca::{Ca, Profile, Usage};
pub use certificate::{Certificate, Error, Keyed, bundle};
