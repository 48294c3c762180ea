//! The record of what was in a directory before the shim, from which `uninstall` works.
//!
//! Users keep these files, so every later release must read versions 1 and 2. `docs/reference.md` has the
//! format.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Error;
use crate::model::{Tool, multi, text};

pub const FILE_NAME: &str = ".iptables-shim.json";
const VERSION: u64 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    /// The path from the directory to the shim that wrote this.
    pub shim: StoredPath,
    pub names: BTreeMap<String, Name>,
    /// The groups that `install --alternatives` registered with.
    pub alternatives: BTreeMap<String, Group>,
    /// The multi binaries whose place the shim has taken. Version 1 has none.
    #[serde(default)]
    pub binaries: BTreeMap<String, Binary>,
    /// Whether `install` has written its hook for apk.
    #[serde(default)]
    pub apk_hook: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binary {
    /// The path by which dpkg knows the file, if it is diverted.
    pub diversion: Option<StoredPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name {
    pub before: Before,
    /// The targets that mark the link as the shim's work: one, or two while it is being changed.
    pub ours: Vec<StoredPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Before {
    Nothing,
    Link(StoredPath),
    /// A file, now kept in the same directory under this name.
    Backup(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub shim: StoredPath,
    /// The shim was one of the group's choices already.
    pub was_registered: bool,
    /// The choice that had been set by hand, if the group was not in automatic mode.
    pub manual_choice: Option<StoredPath>,
}

/// A path: in JSON a string, or an array of bytes if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub struct StoredPath(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Spelling> for StoredPath {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}

impl From<StoredPath> for Spelling {
    fn from(StoredPath(path): StoredPath) -> Self {
        let text = path.into_os_string().into_string();
        text.map_or_else(|bytes| Self::Bytes(bytes.into_vec()), Self::Text)
    }
}

impl Record {
    /// A record that starts with what `old` holds.
    pub fn new(shim: PathBuf, old: Option<Self>) -> Self {
        let shim = StoredPath(shim);
        match old {
            Some(old) => Self { version: VERSION, shim, ..old },
            None => Self {
                version: VERSION,
                shim,
                names: BTreeMap::new(),
                alternatives: BTreeMap::new(),
                binaries: BTreeMap::new(),
                apk_hook: false,
            },
        }
    }

    /// The record in `directory`, if it has one.
    pub fn read(directory: &Path) -> Result<Option<Self>, Error> {
        let path = directory.join(FILE_NAME);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(Error::cannot("read", &path))?,
        };
        Self::parse(&bytes).map(Some).map_err(|problem| Error::BadRecord { path, problem })
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        let Head { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if !(1..=VERSION).contains(&version) {
            let why = format!("has version {version}; use the release of the shim that wrote it");
            return Err(why);
        }
        let record: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        // These become paths, and must not lead out of the directory.
        let is_tool = |name: &String| Tool::all().any(|tool| tool.to_string() == *name);
        let strays = |before: &Before| matches!(before, Before::Backup(file) if file.contains('/'));
        let mut names = record.names.keys().chain(record.alternatives.keys());
        let is_multi = |name: &String| multi::NAMES.contains(&name.as_str());
        if !names.all(is_tool)
            || record.names.values().any(|name| strays(&name.before))
            || !record.binaries.keys().all(is_multi)
        {
            return Err(damaged("it names a file that the shim does not manage"));
        }
        Ok(record)
    }
}

fn damaged(cause: impl ToString) -> String {
    let cause = text::printable(cause.to_string().as_bytes());
    format!("is damaged ({cause}); repair it, or remove it to give up what it recorded")
}
