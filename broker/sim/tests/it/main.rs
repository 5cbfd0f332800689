mod directories;
mod disks;
mod random;
mod replication;
mod requests;
mod scene;
mod stories;
mod tidy;
