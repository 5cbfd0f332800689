//! A shard, driven as clients would drive it.

mod consumers;
mod harness;
mod membership;
mod offsets;
mod transactions;
