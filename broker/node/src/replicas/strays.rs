//! Deletes a `*-stray` directory once the metadata proves that its records are no longer needed here.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ottla_log::StrayLog;

use super::Replicas;
use super::directory::Directory;

/// Even then it is kept for this long, in case the metadata is wrong.
const STRAY_RETENTION: Duration = Duration::from_hours(7 * 24);

pub(super) fn delete_obsolete_strays(replicas: &Replicas, directory: &Directory) -> io::Result<()> {
    let (image, ours) = (replicas.hosted.load().image.clone(), replicas.settings.node_id);
    let is_obsolete = |stray: &StrayLog| {
        let is_expired = stray.since.is_some_and(|since| replicas.env.wall_clock().since(since) > STRAY_RETENTION);
        let Some(id) = stray.id.filter(|_| is_expired) else { return false };
        let has_moved = image.partition(id).is_some_and(|described| match described.directory(ours) {
            Some(recorded) => !recorded.is_reserved() && recorded != directory.id && described.isr.contains(&ours),
            None => true,
        });
        has_moved || image.history().was_deleted(id.topic)
    };
    let strays = {
        let _listing = directory.listing.lock();
        directory.files.list_strays()?
    };
    let (obsolete, kept): (Vec<_>, Vec<_>) = strays.into_iter().partition(is_obsolete);
    directory.stray_count.store(kept.len(), Relaxed);
    obsolete.iter().try_for_each(|stray| replicas.env.disk().remove(&stray.path))
}
