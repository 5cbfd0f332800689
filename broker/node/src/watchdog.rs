//! Detects a directory whose disk hangs, and a broker whose socket threads hang, which stalls every directory.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_protocol::DirectoryId;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use crate::storage::{Claimed, Identity};
use crate::{Env, Lane};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The directories whose current probe has exceeded [`STALL_TIMEOUT`].
pub(crate) type StalledDirectories = watch::Sender<BTreeSet<DirectoryId>>;

/// Keeps [`Env::get_stalled_directories`] up to date. The result says whether the broker must ask to be fenced: the metadata directory is
/// stalled, or every log directory that is online.
pub(crate) fn start(env: &Env, identity: &Identity) -> watch::Receiver<bool> {
    let wants_fence = watch::Sender::new(false);
    let directories = identity.log_directories.iter().chain([&identity.metadata_directory]);
    for directory in BTreeMap::from_iter(directories.map(|directory| (directory.id, directory.clone()))).into_values() {
        let (id, path) = (directory.id, directory.path.clone());
        let offline = identity.offline.clone();
        let (probing, identity, stalled, wants_fence) =
            (env.clone(), identity.clone(), env.get_stalled_directories().clone(), wants_fence.clone());
        let set_stalled = move |is_stalled: bool| {
            stalled.send_if_modified(|stalled| if is_stalled { stalled.insert(id) } else { stalled.remove(&id) });
            let stalled = stalled.borrow();
            wants_fence.send_replace(
                stalled.contains(&identity.metadata_directory.id)
                    || identity.online().all(|directory| stalled.contains(&directory.id)),
            );
        };
        env.spawn(Lane::Quorum, async move {
            loop {
                sleep(PROBE_INTERVAL).await;
                if offline.borrow().contains(&id) {
                    return;
                }
                let mut done = start_probe(&probing, directory.clone());
                if timeout(STALL_TIMEOUT, &mut done).await.is_err() {
                    tracing::error!(path = %path.display(), "the disk has completed nothing for {STALL_TIMEOUT:?}");
                    set_stalled(true);
                    // Repeated, since the failure of another directory can make this the last one.
                    while timeout(PROBE_INTERVAL, &mut done).await.is_err() {
                        set_stalled(true);
                    }
                    tracing::info!(path = %path.display(), "the disk works again");
                    set_stalled(false);
                }
            }
        });
    }
    wants_fence.subscribe()
}

/// Takes the way that a record takes. A disk that fails outright is noticed by those who need it.
fn start_probe(env: &Env, directory: Claimed) -> oneshot::Receiver<()> {
    let ((done, receiver), on_lane) = (oneshot::channel(), env.clone());
    env.spawn(Lane::Data, async move {
        let path = directory.path.clone();
        on_lane.on_disk_in(&path, move || directory.touch()).await;
        let _ = done.send(());
    });
    receiver
}
