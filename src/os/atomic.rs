//! Writing a file that readers see either as it was or whole.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Gives `path` this mode and what `write` writes. After any failure it is as it was. A link stays, and
/// the file that it leads to is replaced.
pub fn replace(
    path: &Path,
    mode: u32,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let path = match path.canonicalize() {
        Err(error) if error.kind() == ErrorKind::NotFound => std::path::absolute(path)?,
        // A rename would put a regular file in the place of /dev/null.
        Ok(path) if !path.is_file() => return Err(io::Error::other("not a regular file")),
        resolved => resolved?,
    };
    // The draft's name starts with a dot and has no extension, so no engine takes it for a spec.
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    write(draft.as_file_mut())?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist(&path)?;
    Ok(())
}
