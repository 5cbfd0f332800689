//! Kafka's log on disk: segments, indexes, leader epochs, producers and their transactions, compaction, and a journal
//! that shares syncs.
//!
//! Nothing here knows a clock, a thread or another replica. Work that waits for the disk is handed out as a job
//! ([`SyncJob`], [`Flush`], [`ColdRead`], [`TimeSearch`], [`AbortedSearch`], [`Cleaning`],
//! [`SegmentCheck`], [`SegmentRepair`]), which the caller runs
//! without holding its lock on the log.

mod aborted;
mod check;
mod checkpoint;
mod cold;
mod compaction;
mod copy;
mod disk;
mod epochs;
mod flush;
mod gaps;
mod index;
pub mod inspect;
mod journal;
mod log;
mod log_dir;
mod loss;
mod manifest;
mod producer_recovery;
mod producers;
mod progress;
mod read;
mod recovery;
mod repair;
mod retention;
mod scan;
mod segment;
mod topic_id;
mod transactions;
mod truncation;
mod view;
mod write_back;

pub use aborted::{Aborted, AbortedSearch};
pub use check::{CheckOutcome, DamagedFiles, FileCheck, SegmentCheck};
pub use cold::ColdRead;
pub use compaction::{Cleaning, Compaction};
pub use copy::Lack;
pub use disk::{DirEntry, Disk, File, MemoryDisk, OsDisk, Resource, Space, is_out_of_space, is_resource_error};
pub use flush::{Flush, SyncJob};
pub use journal::Journal;
pub use log::{AppendError, Appended, Log, LogConfig};
pub use log_dir::{FutureLog, Loaded, LoadedLog, LogDir, MissingLogs, StrayLog};
pub use loss::Loss;
pub use producers::{ProducerDescription, SequenceError};
pub use progress::Progress;
pub use read::{FileRange, Found, Located, ReadLimit, TimeSearch};
pub use repair::SegmentRepair;
pub use retention::Retention;
pub use transactions::{TransactionError, Verification};
pub use view::find_failed_segment;
pub use write_back::WriteBack;
