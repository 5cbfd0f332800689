//! The planner against a model of Kubernetes and Kafka.

mod edits;
mod founding;
mod joining;
mod kafka;
mod objects;
mod operations;
mod retention;
mod reverts;
mod security;
mod spreading;
mod status;
mod topics;
mod upgrade;
mod world;
