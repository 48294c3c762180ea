//! Docker: an entry in daemon.json's `runtimes`, and its name as the `default-runtime`.
//!
//! Docker has no drop-ins. It stores the runtime's name with each container, and cannot start one whose
//! runtime has lost its entry.

use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Map, Value};

use super::undo::Undo;
use super::wrapper;
use super::{Configuration, Edit, Error, Result, daemons, disk};
use crate::runtime::record::NAME_PREFIX;

const DEFAULT_KEY: &str = "default-runtime";
const RUNTIMES_KEY: &str = "runtimes";
const STOCK_RUNTIME: &str = "runc";
const DEFAULT_DATA_ROOT: &str = "/var/lib/docker";
const RESTART: &str = "restart dockerd (a reload is not enough)";
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// dockerd refuses to start if one of these flags and its key in daemon.json are both given.
const CONFLICTING_FLAGS: [&str; 2] = ["--default-runtime", "--add-runtime"];
/// Where dockerd's flags are set, beside the drop-ins in `UNIT_DROP_INS`.
const FLAG_FILES: [&str; 5] = [
    "/usr/lib/systemd/system/docker.service",
    "/etc/systemd/system/docker.service",
    "/etc/default/docker",
    "/etc/sysconfig/docker",
    "/etc/conf.d/docker",
];
const UNIT_DROP_INS: &str = "/etc/systemd/system/docker.service.d";

pub struct Docker {
    path: PathBuf,
    /// `None` if the file does not exist.
    text: Option<String>,
    settings: Map<String, Value>,
}

pub fn config_of_daemon() -> Option<PathBuf> {
    daemons::running("dockerd").iter().find_map(|daemon| Some(daemon.flag("--config-file")?.into()))
}

impl Docker {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, disk::read(path)?)
    }

    fn parse(path: &Path, text: Option<String>) -> Result<Self> {
        let settings = serde_json::from_str(json_of(text.as_deref()));
        let settings = settings.map_err(|cause| Error::malformed(path, cause))?;
        let docker = Self { path: path.into(), text, settings };
        let is_unset_or = |key, is_right: fn(&Value) -> bool| {
            docker.settings.get(key).is_none_or(|value| value.is_null() || is_right(value))
        };
        if !is_unset_or(DEFAULT_KEY, Value::is_string)
            || !is_unset_or(RUNTIMES_KEY, Value::is_object)
        {
            let cause = "default-runtime must be a string, and runtimes an object";
            return Err(Error::malformed(path, cause));
        }
        Ok(docker)
    }

    fn string(&self, key: &str) -> Option<&str> {
        self.settings.get(key)?.as_str().filter(|string| !string.is_empty())
    }

    fn default_name(&self) -> &str {
        self.string(DEFAULT_KEY).unwrap_or(STOCK_RUNTIME)
    }

    fn entry(&self, name: &str) -> Option<&Value> {
        self.settings.get(RUNTIMES_KEY)?.get(name)
    }

    /// The entries that `enable` made, by name.
    fn own_entries(&self) -> Vec<(&str, &Value)> {
        let entries =
            self.settings.get(RUNTIMES_KEY).and_then(Value::as_object).into_iter().flatten();
        let own =
            entries.filter(|(_, entry)| entry["path"].as_str().is_some_and(wrapper::is_managed));
        own.map(|(name, entry)| (name.as_str(), entry)).collect()
    }

    pub fn has_own_entries(&self) -> bool {
        !self.own_entries().is_empty()
    }

    fn is_own(&self, name: &str) -> bool {
        self.own_entries().iter().any(|(own, _)| *own == name)
    }

    /// The same file after `change`, with the rest of its text as it was.
    fn edited(&self, change: impl FnOnce(&CstObject)) -> Result<Self> {
        let root = CstRootNode::parse(json_of(self.text.as_deref()), &ParseOptions::default());
        let root = root.map_err(|cause| Error::malformed(&self.path, cause))?;
        let object = root.object_value_or_set();
        // Of two equal keys dockerd reads the last, and this would edit the first.
        if object.properties().len() != self.settings.len() {
            return Err(Error::malformed(&self.path, "it has a key twice"));
        }
        change(&object);
        Self::parse(&self.path, Some(root.to_string()))
    }

    /// Without the wrapper's entries, and with the default that one of them replaced.
    fn without_wrappers(self) -> Result<Self> {
        let own = self.own_entries();
        if own.is_empty() {
            return Ok(self);
        }
        self.edited(|object| {
            if self.is_own(self.default_name()) {
                match self.default_name().strip_prefix(NAME_PREFIX) {
                    Some(STOCK_RUNTIME) | None => remove(object, DEFAULT_KEY),
                    Some(replaced) => set(object, DEFAULT_KEY, replaced.into()),
                }
            }
            let runtimes = object.object_value_or_set(RUNTIMES_KEY);
            own.iter().for_each(|(name, _)| remove(&runtimes, name));
            if runtimes.properties().is_empty() {
                remove(object, RUNTIMES_KEY);
            }
        })
    }

    /// The edit that takes the wrapper out. If entries must stay, it comes with the reason, and with
    /// the edit that will undo those.
    pub fn edit_to_disable(&self, undo: Option<&Undo>) -> Result<(Edit, Option<(String, Edit)>)> {
        let original = Undo::original(undo, &self.path, self.text.clone());
        let restored = Self::parse(&self.path, original)?.without_wrappers()?;
        let Some(reason) = self.why_entries_stay()? else {
            return Ok((self.edit_to(&restored), None));
        };
        let with_entries = restored.edited(|object| {
            // On a reload, dockerd keeps its default unless the file names another.
            set(object, DEFAULT_KEY, restored.default_name().into());
            for (name, entry) in self.own_entries() {
                set(&object.object_value_or_set(RUNTIMES_KEY), name, input(entry));
            }
        })?;
        Ok((self.edit_to(&with_entries), Some((reason, restored.edit_to(&with_entries)))))
    }

    fn edit_to(&self, other: &Self) -> Edit {
        Edit { path: self.path.clone(), before: self.text.clone(), after: other.text.clone() }
    }

    fn why_entries_stay(&self) -> Result<Option<String>> {
        if !self.has_own_entries() {
            return Ok(None);
        }
        let daemons = daemons::running("dockerd");
        let of_daemon = daemons.iter().find_map(|daemon| daemon.flag("--data-root"));
        let data_root = of_daemon.or(self.string("data-root")).unwrap_or(DEFAULT_DATA_ROOT);
        let users = self.containers_with_wrapper(Path::new(data_root))?;
        if !users.is_empty() {
            return Ok(Some(format!(
                "these containers name it: {}. To free it, remove them or create them again, and {RESTART}",
                users.join(", ")
            )));
        }
        // A daemon that has not read the file since may still give the wrapper to new containers.
        let changed = self.path.metadata().and_then(|status| status.modified()).ok();
        let is_default = self.is_own(self.default_name());
        let may_use_it = daemons.iter().any(|daemon| is_default || daemon.started <= changed);
        Ok(may_use_it.then(|| format!("dockerd may still use it. To free it, {RESTART}")))
    }

    /// The names of the containers, running or not, that were created with the wrapper.
    fn containers_with_wrapper(&self, data_root: &Path) -> Result<Vec<String>> {
        let field = |file: PathBuf, key: &str| -> Result<Option<String>> {
            let json =
                disk::read(&file)?.and_then(|text| serde_json::from_str::<Value>(&text).ok());
            Ok(json.and_then(|json| json[key].as_str().map(String::from)))
        };
        let mut names = Vec::new();
        for directory in containers_in(data_root)? {
            let runtime = field(directory.join("hostconfig.json"), "Runtime")?;
            if runtime.is_some_and(|name| self.is_own(&name)) {
                let name = field(directory.join("config.v2.json"), "Name")?;
                let name = name.unwrap_or_else(|| directory.to_string_lossy().into());
                names.push(wrapper::base_name(&name).into());
            }
        }
        Ok(names)
    }
}

impl Configuration for Docker {
    fn runtime(&self) -> Result<String> {
        let name = self.default_name();
        match self.entry(name).and_then(|entry| entry["path"].as_str()) {
            Some(path) => Ok(path.into()),
            None if name == STOCK_RUNTIME => Ok(name.into()),
            None => Err(Error::unsupported(
                &self.path,
                format!("the default runtime {name} has no path, so the wrapper cannot call it"),
            )),
        }
    }

    fn edit_for(&self, wrapper: &str) -> Result<Edit> {
        check_flags()?;
        let replaced = self.default_name();
        if self.runtime()? == wrapper {
            return Ok(self.edit_to(self));
        }
        let name = format!("{NAME_PREFIX}{replaced}");
        // The copy keeps `runtimeArgs`.
        let mut entry =
            self.entry(replaced).and_then(Value::as_object).cloned().unwrap_or_default();
        entry.insert("path".into(), wrapper.into());
        let edited = self.edited(|object| {
            set(object, DEFAULT_KEY, name.as_str().into());
            set(&object.object_value_or_set(RUNTIMES_KEY), &name, input(&entry.into()));
        })?;
        Ok(self.edit_to(&edited))
    }
}

/// The containers' directories. With `userns-remap` they are one level down, in UID.GID.
fn containers_in(data_root: &Path) -> Result<Vec<PathBuf>> {
    let is_remapped = |path: &PathBuf| {
        path.extension().and_then(|gid| gid.to_str()?.parse::<u32>().ok()).is_some()
    };
    let mut directories = Vec::new();
    for root in disk::list(data_root)?.into_iter().filter(is_remapped).chain([data_root.into()]) {
        directories.extend(disk::list(&root.join("containers"))?);
    }
    directories.retain(|path| path.is_dir());
    Ok(directories)
}

fn check_flags() -> Result {
    let refuse = |place: &Path, flag: &str| {
        let cause = format!("it has {flag}, and would not start with runtimes in both places");
        Err(Error::unsupported(place, format!("{cause}; move that setting into daemon.json")))
    };
    let daemons = daemons::running("dockerd");
    let mut files = disk::list(Path::new(UNIT_DROP_INS))?;
    files.extend(FLAG_FILES.map(PathBuf::from));
    for flag in CONFLICTING_FLAGS {
        if daemons.iter().any(|daemon| daemon.flag(flag).is_some()) {
            return refuse(Path::new("dockerd"), flag);
        }
        for file in &files {
            let text = std::fs::read_to_string(file).unwrap_or_default();
            if text.lines().any(|line| line.contains(flag) && !line.trim_start().starts_with('#')) {
                return refuse(file, flag);
            }
        }
    }
    Ok(())
}

/// dockerd accepts a byte order mark, and an empty or missing file.
fn json_of(text: Option<&str>) -> &str {
    let json = text.unwrap_or_default().trim_start_matches(BYTE_ORDER_MARK);
    if json.trim().is_empty() { "{}\n" } else { json }
}

fn set(object: &CstObject, key: &str, value: CstInputValue) {
    match object.get(key) {
        Some(property) => property.set_value(value),
        None => _ = object.append(key, value),
    }
}

fn remove(object: &CstObject, key: &str) {
    if let Some(property) = object.get(key) {
        property.remove();
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(truth) => CstInputValue::Bool(*truth),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(string) => CstInputValue::String(string.clone()),
        Value::Array(values) => CstInputValue::Array(values.iter().map(input).collect()),
        Value::Object(map) => CstInputValue::Object(
            map.iter().map(|(key, value)| (key.clone(), input(value))).collect(),
        ),
    }
}
