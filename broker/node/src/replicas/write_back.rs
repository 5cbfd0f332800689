//! Paces the writing out of busy logs, and leaves the page cache to the replicas that are read.

use super::Replicas;
use super::directory::DirectoryIndex;

pub(super) async fn run(replicas: Replicas, at: DirectoryIndex) {
    loop {
        let partitions = replicas.directory(at).to_write_back.take().await;
        let write_back = move |replicas: &Replicas| {
            for partition in partitions {
                let mut replica = partition.lock();
                let (job, at) = (replica.log.begin_write_back(), replica.directory);
                let is_read = replica.leader(None).is_ok() || replica.settings.compact;
                drop(replica);
                let Some(job) = job else { continue };
                if replicas.attempt(at, |_| job.run()).is_some() && !is_read && !replicas.settings.reads_from_nearest {
                    job.evict();
                }
            }
        };
        replicas.on_disk_in(at, write_back).await;
    }
}
