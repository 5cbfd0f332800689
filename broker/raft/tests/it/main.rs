//! Whole quorums on a seeded clock, network and disk.

mod cluster;
mod random;
mod rules;
mod scenarios;
mod voters;
