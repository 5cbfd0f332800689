//! Checksummed copies of the files that only formatting writes, and that no peer has. Kafka ignores them.

use std::io;
use std::path::{Path, PathBuf};

use ottla_log::Disk;

/// `ottla.NAME.backup`, beside `NAME`.
pub(super) fn get_backup_path(path: &Path) -> PathBuf {
    path.with_file_name(format!("ottla.{}.backup", path.file_name().unwrap_or_default().display()))
}

fn encode_backup(content: &[u8]) -> Vec<u8> {
    [format!("#crc32c={:08x}\n", crc32c::crc32c(content)).as_bytes(), content].concat()
}

/// What `path` held when it was copied, unless the copy is missing or damaged.
pub(super) fn read_backup(disk: &dyn Disk, path: &Path) -> io::Result<Option<Vec<u8>>> {
    let bytes = disk.read(&get_backup_path(path))?.unwrap_or_default();
    let content = bytes.get(encode_backup(&[]).len()..);
    Ok(content.filter(|content| encode_backup(content) == bytes).map(<[u8]>::to_vec))
}

/// The copy goes first: were it the older of the two, a crash between them could undo the write.
pub(super) fn write_with_backup(disk: &dyn Disk, path: &Path, content: &[u8]) -> io::Result<()> {
    disk.replace(&get_backup_path(path), &encode_backup(content))?;
    disk.replace(path, content)
}

/// Makes both `path` and its copy hold `content`. The caller has that in memory, so a lack of resources can wait.
pub(super) fn maybe_restore_file(disk: &dyn Disk, path: &Path, content: &[u8]) -> io::Result<()> {
    let restore = || {
        if disk.read(path)?.as_deref() != Some(content) {
            let backup = get_backup_path(path);
            tracing::warn!(path = %path.display(), "restoring a damaged or missing file from {}", backup.display());
            disk.replace(path, content)?;
        }
        if read_backup(disk, path)?.as_deref() != Some(content) {
            disk.replace(&get_backup_path(path), &encode_backup(content))?;
        }
        Ok(())
    };
    match restore() {
        Err(error) if ottla_log::is_resource_error(&error) => {
            tracing::warn!(path = %path.display(), "cannot write the file or its backup yet: {error}");
            Ok(())
        }
        outcome => outcome,
    }
}
