//! What a file held before `enable`, so that `disable` can give back the same bytes.
//!
//! Users keep these files, so every later release must read version 1.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Edit, Engine, Error, Result, disk};
use crate::runtime::record;

const VERSION: u64 = 1;
/// It holds a copy of the configuration, which may hold a registry's password.
const ROOT_ONLY: u32 = 0o600;

#[derive(Serialize, Deserialize)]
pub struct Undo {
    version: u64,
    /// The engine's main file.
    pub config: PathBuf,
    /// The file that was written: the main one, one that it imports, or a drop-in.
    pub file: PathBuf,
    before: Option<String>,
    after: Option<String>,
    /// The directories that were made for `file`, innermost first.
    made: Vec<PathBuf>,
}

impl Undo {
    /// For `edit`. If that carries on from the edit in `earlier`, this undoes both.
    pub fn new(config: &Path, edit: &Edit, earlier: Option<Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.file == edit.path);
        let before = Self::original(earlier.as_ref(), &edit.path, edit.before.clone());
        let mut made = disk::missing_directories(&edit.path);
        made.extend(earlier.into_iter().flat_map(|earlier| earlier.made));
        Self {
            version: VERSION,
            config: config.into(),
            file: edit.path.clone(),
            before,
            after: edit.after.clone(),
            made,
        }
    }

    /// What `file` held before, provided that nobody else has changed it since. Otherwise `now`.
    pub fn original(undo: Option<&Self>, file: &Path, now: Option<String>) -> Option<String> {
        match undo {
            Some(undo) if undo.file == file && undo.after == now => undo.before.clone(),
            _ => now,
        }
    }

    pub fn read(engine: Engine) -> Result<Option<Self>> {
        let path = path(engine);
        let Some(text) = disk::read(&path)? else { return Ok(None) };
        let cause = match serde_json::from_str::<Self>(&text) {
            Ok(undo) if undo.version == VERSION => return Ok(Some(undo)),
            Ok(undo) => format!("it has version {}", undo.version),
            Err(cause) => format!("it is damaged ({cause})"),
        };
        let remedy = "remove it, and disable will take out only the wrapper's own keys";
        Err(Error::unsupported(&path, format!("{cause}; {remedy}")))
    }

    pub fn write(&self, engine: Engine) -> Result {
        let path = path(engine);
        let json = serde_json::to_string_pretty(self);
        let json = json.map_err(|cause| Error::cannot("write", &path)(cause.into()))?;
        disk::write(&path, &(json + "\n"), ROOT_ONLY)
    }

    /// Once it has served.
    pub fn discard(&self, engine: Engine) -> Result {
        for directory in &self.made {
            // One that someone has put a file into stays.
            _ = std::fs::remove_dir(directory);
        }
        disk::remove(&path(engine))
    }
}

fn path(engine: Engine) -> PathBuf {
    Path::new(record::DIRECTORY).join(format!("{engine}.undo.json"))
}
