//! Running the package manager's programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Error, Result};
use crate::os::files::SYSTEM_DIRECTORIES;

/// In PATH, or else in a system directory.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(SYSTEM_DIRECTORIES.map(Into::into));
    let mut files = directories.map(|directory| directory.join(name));
    files.find(|file| file.is_absolute() && file.is_file())
}

pub fn require(name: &'static str) -> Result<PathBuf> {
    find(name).ok_or(Error::NoProgram(name))
}

/// Returns its output.
pub fn run(program: &Path, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
    run_allowing(program, arguments, &[0])
}

/// As `run`, for a program that answers with one of these exit statuses.
pub fn run_allowing(
    program: &Path,
    arguments: &[impl AsRef<OsStr>],
    statuses: &[i32],
) -> Result<Vec<u8>> {
    let mut command = Command::new(program);
    // A pipe, because a chroot may have no /dev/null.
    command.args(arguments).env("LC_ALL", "C").stdin(Stdio::piped());
    let output = command.output().map_err(Error::cannot("run", program))?;
    if output.status.code().is_some_and(|status| statuses.contains(&status)) {
        return Ok(output.stdout);
    }
    Err(Error::ProgramFailed {
        program: program.into(),
        status: output.status,
        said: output.stderr,
    })
}
