//! Podman: a drop-in that gives the default runtime's name another path.
//!
//! The name stays, because podman stores it with each container, and knows by it what the runtime can
//! do. So a container gets the wrapper, or loses it, at its next start.

use std::path::{Path, PathBuf};

use toml_edit::Array;

use super::toml::{self, File};
use super::{Configuration, Edit, Engine, Error, OwnDropIn, Result, disk, wrapper};
use crate::runtime::record;

const VENDOR_CONFIG: &str = "/usr/share/containers/containers.conf";
/// In podman's order of preference.
const DEFAULT_RUNTIMES: [&str; 2] = ["crun", "runc"];
/// Where podman looks for a runtime, before PATH, unless `engine.runtimes` has a list for it.
const DEFAULT_DIRECTORIES: [&str; 8] = [
    "/usr/bin",
    "/usr/sbin",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/sbin",
    "/bin",
    "/usr/lib/cri-o-runc/sbin",
    "/run/current-system/sw/bin",
];

pub struct Podman {
    config: PathBuf,
    files: Vec<File>,
}

impl Podman {
    pub fn read(config: &Path, own: OwnDropIn) -> Result<Self> {
        let mut paths = vec![VENDOR_CONFIG.into(), config.into()];
        let drop_ins = disk::list(&disk::conf_directory(config))?.into_iter();
        paths.extend(drop_ins.filter(|path| path.extension().is_some_and(|end| end == "conf")));
        Ok(Self { config: config.into(), files: File::read_all(&paths, own)? })
    }

    fn runtime_name(&self) -> Result<&str> {
        let is_installed = |name: &&str| find(name, default_paths(name)).is_some();
        let configured = toml::last_string(&self.files, &["engine", "runtime"])?;
        let found = || DEFAULT_RUNTIMES.into_iter().find(is_installed);
        Ok(configured.or_else(found).unwrap_or(DEFAULT_RUNTIMES[0]))
    }
}

impl Configuration for Podman {
    fn runtime(&self) -> Result<String> {
        let name = self.runtime_name()?;
        if name.starts_with('/') {
            return Ok(name.into());
        }
        let keys = ["engine", "runtimes", name];
        let listed = toml::last_with(&self.files, &keys).map(|file| file.strings(&keys));
        let paths = match listed.transpose()?.flatten() {
            Some(listed) => listed.into_iter().map(String::from).collect(),
            None => default_paths(name),
        };
        find(name, paths).ok_or_else(|| record::Error::NoRuntime(name.into()).into())
    }

    fn edit_for(&self, wrapper: &str) -> Result<Edit> {
        let name = self.runtime_name()?;
        if name.starts_with('/') {
            let cause = "engine.runtime is a path; make it a name from [engine.runtimes]";
            let setter = toml::last_with(&self.files, &["engine", "runtime"]);
            return Err(Error::unsupported(setter.map_or(&self.config, |file| &file.path), cause));
        }
        let mut file = File::new_drop_in(&disk::conf_drop_in(&self.config));
        let setter = toml::last_with(&self.files, &["engine", "runtimes", name]);
        toml::check_comes_before(setter, &file.path)?;
        // Podman takes the first that exists, so containers still start if the wrapper is deleted.
        let paths = Array::from_iter([wrapper, &self.runtime()?]);
        file.table(&["engine", "runtimes"])?.insert(name, toml_edit::value(paths));
        file.into_drop_in(Engine::Podman)
    }
}

fn default_paths(name: &str) -> Vec<String> {
    DEFAULT_DIRECTORIES.iter().map(|directory| format!("{directory}/{name}")).collect()
}

fn find(name: &str, paths: Vec<String>) -> Option<String> {
    // A wrapper that cannot run is still what was configured.
    let is_it = |path: &String| Path::new(path).is_file() || wrapper::is_managed(path);
    paths.into_iter().find(is_it).or_else(|| Some(record::find(name)?.to_str()?.into()))
}
