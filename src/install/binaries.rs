//! Taking the place of the multi binaries, and giving it back.
//!
//! Entry scripts, alternatives and package scripts rewrite the links on the way to these files, and
//! never the files. So with the shim in their place, every one of those links leads to it.
//!
//! dpkg's diversion is added last and removed first. Wherever a run is killed, an upgrade then writes
//! to the file that calls use.

use std::path::Path;

use super::directory::{Directory, Occupant};
use super::record::{Binary, StoredPath};
use super::{Result, dpkg};
use crate::exec::is_shim;
use crate::model::multi::kept_name;
use crate::model::text;

/// What stands under a multi binary's name.
#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The package's file. It is newer than any kept one.
    Real,
    /// A shim or a link to one, a link that leads nowhere, or nothing.
    Vacated,
    /// A link to some other file, or a directory.
    Foreign,
}

fn state(directory: &Directory, name: &str) -> Result<State> {
    let path = directory.path.join(name);
    Ok(match directory.occupant(name)? {
        Occupant::File if !is_shim(&path) => State::Real,
        Occupant::Directory => State::Foreign,
        _ if is_shim(&path) || !path.exists() => State::Vacated,
        _ => State::Foreign,
    })
}

/// The plan for one binary.
pub struct Takeover {
    pub name: &'static str,
    pub entry: Binary,
    /// Whether the file to keep still has the package's name.
    is_in_place: bool,
}

impl Takeover {
    /// `None` if the directory has no such binary of its own.
    pub fn plan(directory: &Directory, name: &'static str) -> Result<Option<Self>> {
        // Removing a package takes the link away, and leaves the kept file.
        let is_kept =
            directory.has(name)? && directory.occupant(&kept_name(name))? == Occupant::File;
        let is_in_place = match state(directory, name)? {
            State::Real => true,
            State::Vacated if is_kept => false,
            State::Vacated | State::Foreign => return Ok(None),
        };
        let diversion = dpkg::path_to_divert(&directory.path, name)?.map(StoredPath);
        Ok(Some(Self { name, entry: Binary { diversion }, is_in_place }))
    }

    pub fn describe(&self, directory: &Directory, shim: &Path) -> String {
        let path = text::path(&directory.path.join(self.name));
        let how = if self.entry.diversion.is_some() { "diverted to" } else { "kept as" };
        let kept = kept_name(self.name);
        format!("{path} -> {} (the real binary is {how} {kept})", text::path(shim))
    }

    /// `shim` is the path from the directory to the shim.
    pub fn apply(&self, directory: &Directory, shim: &StoredPath) -> Result {
        if self.is_in_place {
            directory.hard_link(self.name, &kept_name(self.name))?;
        }
        directory.set_link(self.name, shim)?;
        self.entry.diversion.iter().try_for_each(|StoredPath(path)| dpkg::divert(path))
    }

    /// Undoes `apply`, however far that came. `earlier` is what the record said before.
    pub fn undo(&self, directory: &Directory, earlier: Option<&Binary>) -> Result {
        if earlier.is_none_or(|earlier| earlier.diversion.is_none()) {
            self.entry.diversion.iter().try_for_each(|StoredPath(path)| dpkg::undivert(path))?;
        }
        // A file that an earlier run kept stays, since pinned links may lead to it.
        let is_new = self.is_in_place && earlier.is_none();
        if is_new {
            put_back(directory, self.name)?;
            drop_kept(directory, self.name)?;
        }
        Ok(())
    }
}

/// What `give_back` will do, or as an error why it will leave the name alone.
pub fn describe_return(directory: &Directory, name: &str) -> Result<Result<String, String>> {
    let path = text::path(&directory.path.join(name));
    let kept = kept_name(name);
    Ok(match state(directory, name)? {
        State::Real => Ok(format!("{path} is the package's, and stays")),
        State::Vacated if directory.has(&kept)? => Ok(format!("{path} restored from {kept}")),
        State::Vacated => Ok(format!("{path} removed, since its real binary is gone")),
        State::Foreign => Err(format!(
            "{path} has been changed since, and is left alone; the earlier file is still {kept}"
        )),
    })
}

/// Gives a binary its name back. Its kept name stays until `drop_kept`, since pinned links lead there.
pub fn give_back(directory: &Directory, name: &str, entry: &Binary) -> Result {
    entry.diversion.iter().try_for_each(|StoredPath(path)| dpkg::undivert(path))?;
    put_back(directory, name)
}

/// It is the same file, and so has its capabilities and labels.
fn put_back(directory: &Directory, name: &str) -> Result {
    let kept = kept_name(name);
    match state(directory, name)? {
        State::Vacated if directory.has(&kept)? => directory.hard_link(&kept, name),
        State::Vacated => directory.remove(name),
        State::Real | State::Foreign => Ok(()),
    }
}

pub fn drop_kept(directory: &Directory, name: &str) -> Result {
    let is_back = state(directory, name)? == State::Real;
    if is_back { directory.remove(&kept_name(name)) } else { Ok(()) }
}
