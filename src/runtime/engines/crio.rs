//! CRI-O: a drop-in with the default runtime's table.
//!
//! A table in a drop-in replaces the earlier one as a whole, so ours repeats every other key. Without
//! `runtime_root`, for one, CRI-O would lose the containers that are running.

use std::path::{Path, PathBuf};

use super::toml::{self, File};
use super::{Configuration, Edit, Engine, Error, OwnDropIn, Result, daemons, disk};
use crate::runtime::record;

/// The first release whose default runtime is crun.
const CRUN_SINCE: (u32, u32) = (1, 31);

pub struct Crio {
    config: PathBuf,
    files: Vec<File>,
    /// The name of the default runtime's table.
    handler: String,
}

/// CRI-O reads every file below the directory, whatever its name.
fn add_files_below(directory: &Path, paths: &mut Vec<PathBuf>) -> Result {
    for path in disk::list(directory)? {
        if path.is_dir() && !path.is_symlink() {
            add_files_below(&path, paths)?;
        } else {
            paths.push(path);
        }
    }
    Ok(())
}

impl Crio {
    pub fn read(config: &Path, own: OwnDropIn) -> Result<Self> {
        let mut paths = vec![config.into()];
        add_files_below(&disk::conf_directory(config), &mut paths)?;
        let files = File::read_all(&paths, own)?;
        let handler = match toml::last_string(&files, &["crio", "runtime", "default_runtime"])? {
            Some(name) => name,
            None => match record::find("crio").and_then(|crio| daemons::version(&crio)) {
                Some(version) if version >= CRUN_SINCE => "crun",
                Some(_) => "runc",
                None => return Err(Error::unsupported(config, "set crio.runtime.default_runtime")),
            },
        };
        Ok(Self { config: config.into(), handler: handler.into(), files })
    }

    fn keys(&self) -> [&str; 4] {
        ["crio", "runtime", "runtimes", &self.handler]
    }

    fn setting(&self, key: &str) -> Result<Option<&str>> {
        let Some(file) = toml::last_with(&self.files, &self.keys()) else { return Ok(None) };
        file.string(&[&self.keys()[..], &[key]].concat())
    }
}

impl Configuration for Crio {
    fn runtime(&self) -> Result<String> {
        if let Some(path) = self.setting("runtime_path")? {
            return Ok(path.into());
        }
        // CRI-O searches its PATH once, and may give conmon none.
        let found = record::find(&self.handler).and_then(|path| path.to_str().map(String::from));
        found.ok_or_else(|| record::Error::NoRuntime(self.handler.clone().into()).into())
    }

    fn edit_for(&self, wrapper: &str) -> Result<Edit> {
        let keys = self.keys();
        let Some(setter) = toml::last_with(&self.files, &keys) else {
            let cause = format!(
                "no file has the table [{}], and its defaults differ between releases; \
                 copy it from `crio config --default` into a drop-in",
                keys.join(".")
            );
            return Err(Error::unsupported(&self.config, cause));
        };
        if self.setting("runtime_type")? == Some("vm") {
            return Err(Error::unsupported(&setter.path, "the default runtime is a VM's"));
        }
        let mut file = File::new_drop_in(&disk::conf_drop_in(&self.config));
        toml::check_comes_before(Some(setter), &file.path)?;
        let table = file.table(&keys)?;
        for (key, item) in setter.clone().table(&keys)?.iter() {
            // As a value, a nested table cannot end up above its parent.
            if let Ok(value) = item.clone().into_value() {
                table.insert(key, toml_edit::value(value.decorated(" ", "")));
            }
        }
        toml::set(table, "runtime_path", wrapper);
        file.into_drop_in(Engine::Crio)
    }
}
