//! Reading files, and replacing them so that a crash leaves either the old one or the new.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};

use super::{Error, Result};
use crate::model::text;

/// A drop-in's name, before its extension. It sorts after the usual numbered ones.
const DROP_IN_STEM: &str = "zz-iptables-shim";
const DRAFT: &str = ".iptables-shim.new";
const MAX_FILE_BYTES: u64 = 1 << 20;
pub const READABLE_BY_ALL: u32 = 0o644;
pub const EXECUTABLE_BY_ALL: u32 = 0o755;

/// A change to one configuration file. `None` is no file.
#[derive(Debug)]
pub struct Edit {
    pub path: PathBuf,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Edit {
    pub(super) fn new(path: &Path, after: Option<String>) -> Result<Self> {
        Ok(Self { path: path.into(), before: read(path)?, after })
    }

    pub fn changes_something(&self) -> bool {
        self.before != self.after
    }

    pub fn unified_diff(&self) -> String {
        let name = |text: &Option<String>| match text {
            Some(_) => text::path(&self.path),
            None => "/dev/null".into(),
        };
        let before = self.before.as_deref().unwrap_or_default();
        let after = self.after.as_deref().unwrap_or_default();
        let diff = similar::TextDiff::from_lines(before, after);
        diff.unified_diff().header(&name(&self.before), &name(&self.after)).to_string()
    }

    pub(super) fn apply(&self) -> Result {
        if read(&self.path)? != self.before {
            return Err(Error::Changed(self.path.clone()));
        }
        match &self.after {
            _ if !self.changes_something() => Ok(()),
            None => remove(&self.path),
            Some(text) => self.write(text).map_err(Error::cannot("write", &self.path)),
        }
    }

    fn write(&self, text: &str) -> io::Result<()> {
        // A link stays a link, as configuration managers make them.
        let path =
            if self.path.is_symlink() { self.path.canonicalize()? } else { self.path.clone() };
        let old = self.before.as_ref().map(|_| path.metadata()).transpose()?;
        replace(&path, |draft| {
            let mode = old.as_ref().map_or(READABLE_BY_ALL, |old| old.mode());
            let owner = old.as_ref().map(|old| (old.uid(), old.gid()));
            create(draft, text, mode, owner)
        })
    }
}

pub fn drop_in(directory: &Path, extension: &str) -> PathBuf {
    directory.join(DROP_IN_STEM).with_extension(extension)
}

/// Where podman and CRI-O look for the drop-ins of a main file.
pub fn conf_directory(config: &Path) -> PathBuf {
    config.with_extension("conf.d")
}

pub fn conf_drop_in(config: &Path) -> PathBuf {
    drop_in(&conf_directory(config), "conf")
}

pub fn is_drop_in(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| stem == DROP_IN_STEM)
}

/// A text file, or `None` if there is none.
pub fn read(path: &Path) -> Result<Option<String>> {
    let status = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        status => status.map_err(Error::cannot("read", path))?,
    };
    if !status.is_file() || status.len() > MAX_FILE_BYTES {
        return Err(Error::malformed(path, "it is not a regular file of at most 1 MiB"));
    }
    let bytes = fs::read(path).map_err(Error::cannot("read", path))?;
    String::from_utf8(bytes).map(Some).map_err(|_| Error::malformed(path, "it is not UTF-8"))
}

/// What a directory holds, sorted by name. A missing directory holds nothing.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = match directory.read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(Error::cannot("read", directory))?,
    };
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.map_err(Error::cannot("read", directory))?;
    paths.sort();
    Ok(paths)
}

pub fn write(path: &Path, text: &str, mode: u32) -> Result {
    replace(path, |draft| create(draft, text, mode, None)).map_err(Error::cannot("write", path))
}

pub fn link(path: &Path, target: &Path) -> Result {
    replace(path, |draft| symlink(target, draft)).map_err(Error::cannot("write", path))
}

pub fn remove(path: &Path) -> Result {
    remove_if_present(path).map_err(Error::cannot("remove", path))
}

/// The directories above `path` that do not exist yet, innermost first.
pub fn missing_directories(path: &Path) -> Vec<PathBuf> {
    path.ancestors().skip(1).take_while(|above| !above.exists()).map(PathBuf::from).collect()
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome.and_then(|()| sync_parent(path)),
    }
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    for directory in missing_directories(path).iter().rev() {
        fs::create_dir(directory)?;
        // Whatever root's umask is, rootless podman must get in.
        fs::set_permissions(directory, Permissions::from_mode(EXECUTABLE_BY_ALL))?;
        sync_parent(directory)?;
    }
    // CRI-O reads every file in its drop-in directory, and would read half of a draft there too.
    let beside = if is_drop_in(path) { path.parent().unwrap_or(path) } else { path };
    let draft = beside.with_file_name(DRAFT);
    remove_if_present(&draft)?;
    let outcome = make(&draft).and_then(|()| fs::rename(&draft, path));
    outcome.inspect_err(|_| _ = fs::remove_file(&draft))?;
    sync_parent(path)
}

fn create(path: &Path, text: &str, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
    // A configuration may hold a registry's password.
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    if let Some((user, group)) = owner {
        fchown(&file, Some(user), Some(group))?;
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
