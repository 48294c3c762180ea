//! The record of what was in a directory before the shim, from which `uninstall` works.
//!
//! Users keep these files, so every later release must read version 1. `docs/reference.md` has the
//! format.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::Tool;

pub const FILE_NAME: &str = ".iptables-shim.json";
const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u64,
    /// The path from the directory to the shim that wrote this.
    pub shim: StoredPath,
    pub names: BTreeMap<String, Name>,
    /// The groups that `install --alternatives` registered with.
    pub alternatives: BTreeMap<String, Group>,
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
        match path.to_str() {
            Some(text) => Self::Text(text.into()),
            None => Self::Bytes(path.as_os_str().as_bytes().into()),
        }
    }
}

impl Record {
    pub fn new(shim: PathBuf) -> Self {
        let (names, alternatives) = Default::default();
        Self { version: VERSION, shim: StoredPath(shim), names, alternatives }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        let damaged = |cause: &dyn std::fmt::Display| {
            let cause = crate::model::text::printable(cause.to_string().as_bytes());
            format!("is damaged ({cause}); repair it, or remove it to give up what it recorded")
        };
        let Head { version } = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        if version != VERSION {
            return Err(format!(
                "has version {version}; use the release of the shim that wrote it"
            ));
        }
        let record: Self = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
        // These become paths, and must not lead out of the directory.
        let is_tool = |name: &String| Tool::all().any(|tool| tool.to_string() == *name);
        let strays =
            |name: &Name| matches!(&name.before, Before::Backup(file) if file.contains('/'));
        if !record.names.keys().chain(record.alternatives.keys()).all(is_tool)
            || record.names.values().any(strays)
        {
            return Err(damaged(&"it names a file that the shim does not manage"));
        }
        Ok(record)
    }
}
