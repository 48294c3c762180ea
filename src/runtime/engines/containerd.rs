//! containerd, alone or in k3s: the `BinaryName` of the CRI plugin's default runtime.
//!
//! In older releases an imported file replaces a plugin's whole section, so a drop-in would lose
//! `SystemdCgroup`. There the key goes into the last file that has the section.

use std::path::{Path, PathBuf};

use toml_edit::{Array, Item, TableLike};

use super::toml::{self, File};
use super::undo::Undo;
use super::wrapper::{self, Wrapper};
use super::{Configuration, Edit, Engine, Error, OwnDropIn, Result, daemons, disk};
use crate::runtime::record;

type Version = (u32, u32);

/// The first release that merges an imported section key by key.
const MERGES_SINCE: Version = (2, 0);
/// The first release that reads version 3 of the format, and migrates older files.
const MIGRATES_SINCE: Version = (2, 0);

/// The plugin's name in each version of the file's format.
const PLUGIN_V1: &str = "cri";
const PLUGIN_V2: &str = "io.containerd.grpc.v1.cri";
const PLUGIN_V3: &str = "io.containerd.cri.v1.runtime";
const PLUGINS: [&str; 3] = [PLUGIN_V1, PLUGIN_V2, PLUGIN_V3];
const DEFAULT_RUNTIME: &str = "runc";
const DEFAULT_TYPE: &str = "io.containerd.runc.v2";
const BINARY_NAME: &str = "BinaryName";
/// containerd gives the runtime only those of a pod's annotations that this key lists.
const ANNOTATIONS_KEY: &str = "pod_annotations";
const OWN_ANNOTATIONS: &str = "iptables-shim.io/*";

pub struct Containerd {
    engine: Engine,
    release: Version,
    /// In the order that containerd reads them, so the main file is first.
    files: Vec<File>,
    /// The last pattern that they import.
    last_import: Option<PathBuf>,
    /// What containerd runs without a `BinaryName`.
    default_binary: String,
}

/// The engine that has started every running containerd, and writes its configuration.
fn owner() -> Option<Engine> {
    let owner_of = |daemon: &daemons::Daemon| match daemon.parent.as_str() {
        "dockerd" => Some(Engine::Docker),
        parent => parent.starts_with("k3s").then_some(Engine::K3s),
    };
    let owners: Option<Vec<_>> = daemons::running("containerd").iter().map(owner_of).collect();
    owners?.pop()
}

/// Whether containerd only works for Docker or k3s. Docker's packages disable its CRI plugin.
pub fn serves_another_engine() -> bool {
    let file = File::read(Engine::Containerd.default_config());
    owner().is_some() || file.and_then(|file| disables_cri(&file)).unwrap_or(false)
}

fn disables_cri(file: &File) -> Result<bool> {
    let disabled = file.strings(&["disabled_plugins"])?.unwrap_or_default();
    Ok(disabled.iter().any(|name| PLUGINS.contains(name)))
}

/// Refuses to go by the usual file if the running containerd does not.
pub fn check_daemon_reads_usual_file() -> Result {
    let usual = Engine::Containerd.default_config();
    let config = |daemon: &daemons::Daemon| {
        daemon.flag("--config").or(daemon.flag("-c")).map_or(usual.into(), PathBuf::from)
    };
    let configs: Vec<_> = daemons::running("containerd").iter().map(config).collect();
    match configs.first() {
        Some(other) if configs.iter().all(|config| config != usual) => {
            let cause = match owner() {
                Some(owner) => {
                    format!("this containerd is part of {owner}; name the engine {owner}")
                }
                None => "containerd runs with this file; to use it, name it with --config".into(),
            };
            Err(Error::unsupported(other, cause))
        }
        _ => Ok(()),
    }
}

impl Containerd {
    pub fn read(config: &Path, own: OwnDropIn) -> Result<Self> {
        let program = record::find("containerd").unwrap_or("containerd".into());
        Self::read_for(Engine::Containerd, &program, DEFAULT_RUNTIME.into(), config, own)
    }

    /// k3s writes DATA/agent/etc/containerd/config.toml at each start, and has programs of its own.
    pub fn read_k3s(config: &Path, own: OwnDropIn) -> Result<Self> {
        if disk::read(config)?.is_none() {
            return Err(Error::unsupported(config, "k3s has not written it; start k3s first"));
        }
        let programs = config.ancestors().nth(4).unwrap_or(config).join("data/current/bin");
        let runc = programs.join(DEFAULT_RUNTIME).to_string_lossy().into();
        Self::read_for(Engine::K3s, &programs.join("containerd"), runc, config, own)
    }

    fn read_for(
        engine: Engine,
        program: &Path,
        default_binary: String,
        config: &Path,
        own: OwnDropIn,
    ) -> Result<Self> {
        let release = daemons::version(program).ok_or_else(|| {
            Error::unsupported(
                program,
                "cannot tell its version, on which its files' meaning depends",
            )
        })?;
        let (files, last_import) = read_with_imports(config, own)?;
        Ok(Self { engine, release, files, last_import, default_binary })
    }

    /// The version of the files' format. containerd 2.1 takes the last one that a file states for all of
    /// them, so a drop-in of another version would change what the others mean.
    fn format(&self) -> i64 {
        let stated = self.files.iter().rev().find_map(|file| file.get(&["version"])?.as_integer());
        let of_new_file = if self.release >= MIGRATES_SINCE { 3 } else { 2 };
        stated.unwrap_or(if self.files[0].text.is_some() { 1 } else { of_new_file })
    }

    /// The first file that has runtimes' settings under this name of the plugin.
    fn user_of(&self, plugin: &str) -> Option<&File> {
        self.files.iter().find(|file| file.get(&["plugins", plugin, "containerd"]).is_some())
    }

    /// The name under which containerd looks for the plugin's section.
    fn plugin(&self) -> &'static str {
        match self.format() {
            1 if self.release < MIGRATES_SINCE => PLUGIN_V1,
            _ if self.release < MIGRATES_SINCE => PLUGIN_V2,
            // The newest name works here too, and the migration of an older section would overwrite it.
            2 if self.user_of(PLUGIN_V3).is_none() => PLUGIN_V2,
            _ => PLUGIN_V3,
        }
    }

    /// Refuses files that releases of one major version read in different ways.
    fn check_is_unambiguous(&self) -> Result {
        if self.release >= MIGRATES_SINCE {
            let mut other_names = PLUGINS.into_iter().filter(|&name| name != self.plugin());
            let Some(file) = other_names.find_map(|name| self.user_of(name)) else { return Ok(()) };
            let cause = "not every containerd 2 reads runtimes under this older name of the CRI plugin; \
                bring all of its files to one version of the format, 2 or later";
            return Err(Error::unsupported(&file.path, cause));
        }
        for file in &self.files {
            let patterns = file.strings(&["imports"])?.unwrap_or_default();
            if patterns.iter().any(|pattern| pattern.contains('*') && !pattern.starts_with('/')) {
                let cause = "not every containerd 1 follows a relative pattern in imports; make it absolute";
                return Err(Error::unsupported(&file.path, cause));
            }
        }
        Ok(())
    }

    /// The files whose section counts, the one that overrides the others first.
    fn sections(&self) -> impl Iterator<Item = &File> {
        let has_section = |file: &&File| file.get(&["plugins", self.plugin()]).is_some();
        let count = if self.release >= MERGES_SINCE { usize::MAX } else { 1 };
        self.files.iter().rev().filter(has_section).take(count)
    }

    /// A string below the section's `containerd` table.
    fn setting(&self, keys: &[&str]) -> Result<Option<&str>> {
        for file in self.sections() {
            let table =
                [&["plugins", self.plugin(), "containerd"], &keys[..keys.len() - 1]].concat();
            let table_item = file.get(&table).and_then(Item::as_table_like);
            if let Some(key) = table_item.and_then(|table| spelling(table, keys[keys.len() - 1])) {
                return file.string(&[&table[..], &[&key]].concat());
            }
        }
        Ok(None)
    }

    fn handler(&self) -> Result<&str> {
        Ok(self.setting(&["default_runtime_name"])?.unwrap_or(DEFAULT_RUNTIME))
    }

    /// The default runtime's type, if it is one that calls a `BinaryName`.
    fn runtime_type(&self) -> Result<&str> {
        let refuse = |cause: String| Err(Error::unsupported(&self.files[0].path, cause));
        for file in &self.files {
            if disables_cri(file)? {
                return refuse(
                    "it disables the CRI plugin; for Docker, name the engine docker".into(),
                );
            }
        }
        if self.setting(&["default_runtime", "runtime_type"])?.is_some() {
            return refuse("replace the deprecated default_runtime by default_runtime_name".into());
        }
        let handler = self.handler()?;
        match self.setting(&["runtimes", handler, "runtime_type"])? {
            Some(kind) if kind.starts_with("io.containerd.runc.") => Ok(kind),
            Some(kind) => refuse(format!("the default runtime is {kind}, which calls no runc")),
            None if handler == DEFAULT_RUNTIME => Ok(DEFAULT_TYPE),
            None => refuse(format!("the default runtime {handler} has no runtime_type")),
        }
    }

    fn pod_annotations(&self) -> Result<Vec<&str>> {
        let handler = self.handler()?;
        for file in self.sections() {
            let keys =
                ["plugins", self.plugin(), "containerd", "runtimes", handler, ANNOTATIONS_KEY];
            if let Some(patterns) = file.strings(&keys)? {
                return Ok(patterns);
            }
        }
        Ok(Vec::new())
    }

    /// Where a drop-in would be read last, and be merged.
    fn drop_in(&self) -> Option<PathBuf> {
        let pattern = self.last_import.as_ref().filter(|_| self.release >= MERGES_SINCE)?;
        let directory = pattern.parent().filter(|path| !path.to_string_lossy().contains('*'))?;
        pattern.ends_with("*.toml").then(|| disk::drop_in(directory, "toml"))
    }

    fn set_binary(&self, file: &mut File, wrapper: &str) -> Result {
        let runtime_type = self.runtime_type()?;
        let handler = ["plugins", self.plugin(), "containerd", "runtimes", self.handler()?];
        // A runtime's table replaces the built-in one, type and all.
        let table = file.table(&handler)?;
        if !table.contains_key("runtime_type") {
            toml::set(table, "runtime_type", runtime_type);
        }
        let mut annotations = self.pod_annotations()?;
        if !annotations.contains(&OWN_ANNOTATIONS) {
            annotations.push(OWN_ANNOTATIONS);
            table.insert(ANNOTATIONS_KEY, toml_edit::value(Array::from_iter(annotations)));
        }
        let options = file.table(&[&handler[..], &["options"]].concat())?;
        let key = spelling(options, BINARY_NAME).unwrap_or(BINARY_NAME.into());
        toml::set(options, &key, wrapper);
        Ok(())
    }
}

impl Configuration for Containerd {
    fn runtime(&self) -> Result<String> {
        self.check_is_unambiguous()?;
        self.runtime_type()?;
        let binary = self.setting(&["runtimes", self.handler()?, "options", BINARY_NAME])?;
        Ok(binary.unwrap_or(&self.default_binary).into())
    }

    fn edit_for(&self, wrapper: &str) -> Result<Edit> {
        let version = toml_edit::value(self.format());
        let is_in_place = wrapper::is_managed(&self.runtime()?);
        if let Some(path) = self.drop_in().filter(|_| !is_in_place) {
            toml::check_comes_before(self.sections().next(), &path)?;
            let mut file = File::new_drop_in(&path);
            file.document["version"] = version;
            self.set_binary(&mut file, wrapper)?;
            return file.into_drop_in(self.engine);
        }
        if self.engine == Engine::K3s {
            let cause = "k3s rewrites this file, and it imports no drop-ins. Upgrade k3s to a release \
                from March 2026 or later, and keep the base template's `imports` in your own template";
            return Err(Error::unsupported(&self.files[0].path, cause));
        }
        let mut file = self.sections().next().unwrap_or(&self.files[0]).clone();
        if file.text.is_none() {
            file.document["version"] = version;
        }
        self.set_binary(&mut file, wrapper)?;
        Ok(file.into_edit())
    }
}

/// The edits that take every wrapper of `enable`'s out again.
pub fn edits_to_disable(config: &Path, undo: Option<&Undo>) -> Result<Vec<Edit>> {
    let edit = |file: File| {
        let after = match Undo::original(undo, &file.path, file.text.clone()) {
            _ if disk::is_drop_in(&file.path) => None,
            text => without_wrappers(File::parse(&file.path, text)?)?,
        };
        Ok(Edit { path: file.path, before: file.text, after })
    };
    let (files, _) = read_with_imports(config, OwnDropIn::Read)?;
    files.into_iter().map(edit).collect()
}

/// The files in the order that containerd reads them, and the last pattern that they import.
fn read_with_imports(config: &Path, own: OwnDropIn) -> Result<(Vec<File>, Option<PathBuf>)> {
    let mut files = vec![File::read(config)?];
    let mut last_import = None;
    let mut next = 0;
    while let Some(importer) = files.get(next) {
        for pattern in imports(importer)? {
            let mut paths = expand(&pattern)?;
            paths.retain(|path| files.iter().all(|file| file.path != *path));
            files.extend(File::read_all(&paths, own)?);
            last_import = Some(pattern);
        }
        next += 1;
    }
    Ok((files, last_import))
}

/// A file's `imports`, as absolute patterns.
fn imports(file: &File) -> Result<Vec<PathBuf>> {
    let patterns = file.strings(&["imports"])?.unwrap_or_default();
    Ok(patterns.iter().map(|pattern| file.path.with_file_name("").join(pattern)).collect())
}

fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    let Some(text) = pattern.to_str().filter(|text| text.contains('*')) else {
        return Ok(vec![pattern.into()]);
    };
    let matches = glob::glob(text).map_err(|cause| Error::malformed(pattern, cause))?;
    let paths =
        matches.map(|path| path.map_err(|error| Error::cannot("read", pattern)(error.into())));
    paths.collect()
}

/// How a table spells a key. Go's decoders ignore case.
fn spelling(table: &dyn TableLike, key: &str) -> Option<String> {
    table.iter().map(|(name, _)| name).find(|name| name.eq_ignore_ascii_case(key)).map(String::from)
}

/// The file's text, with the real runtime wherever it names a wrapper of `enable`'s.
fn without_wrappers(mut file: File) -> Result<Option<String>> {
    let mut has_changed = false;
    for plugin in PLUGINS {
        let keys = ["plugins", plugin, "containerd", "runtimes"];
        if file.get(&keys).is_none() {
            continue;
        }
        for (_, handler) in file.table(&keys)?.iter_mut() {
            has_changed |= handler.as_table_like_mut().and_then(restore_handler).is_some();
        }
    }
    Ok(if has_changed { Some(file.render()) } else { file.text })
}

/// Returns `None`, and changes nothing, unless the runtime's table names a wrapper.
fn restore_handler(handler: &mut dyn TableLike) -> Option<()> {
    let options = handler.get_mut("options")?.as_table_like_mut()?;
    let key = spelling(options, BINARY_NAME)?;
    let binary = options.get(&key)?.as_str().filter(|binary| wrapper::is_managed(binary))?;
    match Wrapper::at(Path::new(binary)).runtime.as_str() {
        DEFAULT_RUNTIME => _ = options.remove(&key),
        runtime => toml::set(options, &key, runtime),
    }
    if let Some(patterns) = handler.get_mut(ANNOTATIONS_KEY).and_then(Item::as_array_mut) {
        patterns.retain(|pattern| pattern.as_str() != Some(OWN_ANNOTATIONS));
        if patterns.is_empty() {
            handler.remove(ANNOTATIONS_KEY);
        }
    }
    Some(())
}
