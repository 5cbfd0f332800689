//! Distinguishes an exhausted resource from a failed disk.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::AppendError;

/// Whether `error` is EMFILE, ENFILE, ENOSPC, EDQUOT or ENOMEM: the disk is healthy, and the operation may be retried.
///
/// A failed sync is never a resource error, whatever its errno, because the kernel may have dropped the data.
pub fn is_resource_error(error: &io::Error) -> bool {
    let cause = find_root_cause(error);
    is_out_of_space(cause) || is_out_of_descriptors(cause) || cause.kind() == ErrorKind::OutOfMemory
}

/// Whether `error` is ENOSPC or EDQUOT.
pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(find_root_cause(error).kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(find_root_cause(error)), Some(Errno::MFILE | Errno::NFILE))
}

fn find_root_cause(error: &io::Error) -> &io::Error {
    let Some(inner) = error.get_ref() else { return error };
    match (inner.downcast_ref(), inner.downcast_ref(), inner.downcast_ref::<io::Error>()) {
        (Some(PathError { cause, .. }), _, _) | (_, Some(AppendError::Io(cause)), _) | (_, _, Some(cause)) => {
            find_root_cause(cause)
        }
        _ => error,
    }
}

/// Keeps the errno, because EMFILE and ENFILE have no stable [`ErrorKind`].
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
struct PathError {
    path: PathBuf,
    cause: io::Error,
}

/// Adds the path, which the operating system's errors leave out.
pub(super) fn add_path<T>(path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|cause| io::Error::new(cause.kind(), PathError { path: path.to_owned(), cause }))
}

/// Drops the errno of a failed sync, so that no caller retries it as a resource error.
pub(super) fn to_sync_failure(cause: io::Error) -> io::Error {
    io::Error::other(format!("sync failed: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_errors_are_recognized_through_wrappers_except_from_a_sync() {
        let resources = [Errno::MFILE, Errno::NFILE, Errno::NOSPC, Errno::DQUOT, Errno::NOMEM];
        for errno in resources.into_iter().chain([Errno::IO, Errno::ROFS, Errno::NOENT]) {
            let with_path = add_path::<()>(Path::new("file"), Err(errno.into())).unwrap_err();
            let wrapped = io::Error::other(AppendError::Io(with_path));
            assert_eq!(is_resource_error(&wrapped), resources.contains(&errno), "{errno}");
            assert!(!is_resource_error(&to_sync_failure(errno.into())), "{errno}");
        }
    }
}
