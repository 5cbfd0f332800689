//! The node settings that are read anew from each image, other than throttles and the defaults of topics.

use std::path::Path;
use std::time::Duration;

use ottla_metadata::MetadataImage;

use crate::NodeSettings;
use crate::definition::items;

impl NodeSettings {
    /// Whether one of `log_dirs` is to get no new replicas (KIP-1066).
    pub fn is_cordoned(&self, image: &MetadataImage, log_dir: &Path) -> bool {
        let cordoned: String = self.current(image, "cordoned.log.dirs");
        items(&cordoned).any(|dir| dir == "*" || log_dir == Path::new(dir))
    }

    pub fn producer_id_expiration(&self, image: &MetadataImage) -> Duration {
        Duration::from_millis(self.current(image, "producer.id.expiration.ms"))
    }

    pub fn cleaner_backoff(&self, image: &MetadataImage) -> Duration {
        Duration::from_millis(self.current(image, "log.cleaner.backoff.ms"))
    }

    pub fn cleaner_memory_bytes(&self, image: &MetadataImage) -> usize {
        self.current(image, "log.cleaner.dedupe.buffer.size")
    }

    /// Whether a write of the old transaction protocol is checked with its coordinator (KIP-890).
    pub fn verifies_partitions(&self, image: &MetadataImage) -> bool {
        self.current(image, "transaction.partition.verification.enable")
    }
}
